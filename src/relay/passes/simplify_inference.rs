//! SimplifyInference: writes normalisations as plain arithmetic, and removes dropout.

use super::build::{self, Applied, Builder, ints};
use crate::relay::ir::*;
use crate::relay::ops::AttrValue;
use crate::relay::ty::TensorType;

pub fn run(module: &mut Module, keep: &[String]) {
    build::rewrite(module, keep, |build, call, field| match (call.name(), field) {
        ("nn.dropout", Some(0)) => Some(call.args[0]),
        ("nn.batch_norm", Some(0)) => batch_norm(build, call),
        ("nn.layer_norm" | "nn.instance_norm" | "nn.group_norm", _) => standard_norm(build, call),
        ("nn.l2_normalize", _) => l2_normalize(build, call),
        _ => None,
    });
}

/// On integers the operators round only once, which their parts would not.
fn float_data(build: &Builder, call: &Applied) -> Option<TensorType> {
    build.tensor(call.args[0]).filter(|data| data.dtype.is_float())
}

/// The square root of `variance` and the attribute `epsilon`.
fn deviation(build: &mut Builder, call: &Applied, variance: Id) -> Option<Id> {
    let epsilon = build.scalar(call.attrs.float("epsilon"), build.tensor(variance)?.dtype)?;
    let sum = build.binary("add", variance, epsilon)?;
    build.call("sqrt", &[sum], &[])
}

/// One multiplication and one addition, by vectors that FoldConstant can compute.
fn batch_norm(build: &mut Builder, call: &Applied) -> Option<Id> {
    let (&[data, gamma, beta, mean, variance], ty) = (&call.args[..], float_data(build, call)?) else { return None };
    let (one, deviation) = (build.scalar(1.0, ty.dtype)?, deviation(build, call, variance)?);
    let mut scale = build.binary("divide", one, deviation)?;
    if call.attrs.flag("scale") {
        scale = build.binary("multiply", scale, gamma)?;
    }
    let negated = build.call("negative", &[mean], &[])?;
    let mut shift = build.binary("multiply", negated, scale)?;
    if call.attrs.flag("center") {
        shift = build.binary("add", shift, beta)?;
    }
    let (rank, axis) = (ty.shape.len(), call.attrs.axis(ty.shape.len()));
    let (scale, shift) = (build.along(scale, axis, rank)?, build.along(shift, axis, rank)?);
    let scaled = build.binary("multiply", data, scale)?;
    build.binary("add", scaled, shift)
}

fn standard_norm(build: &mut Builder, call: &Applied) -> Option<Id> {
    let (data, ty) = (call.args[0], float_data(build, call)?);
    let (rank, axis) = (ty.shape.len(), call.attrs.axis(ty.shape.len()));
    let mut result = match call.name() {
        "nn.layer_norm" => standardised(build, call, data, ints([call.attrs.int("axis")]))?,
        "nn.instance_norm" => standardised(build, call, data, ints((1..rank).filter(|&other| other != axis)))?,
        _ => {
            // In a `newshape`, zero does not mean zero.
            let (sizes, groups) =
                (ty.sizes().filter(|sizes| !sizes.contains(&0))?, call.attrs.int("num_groups") as usize);
            let grouped = [&sizes[..axis], &[groups, sizes[axis] / groups], &sizes[axis + 1..]].concat();
            let grouped = build.call("reshape", &[data], &[("newshape", ints(grouped))])?;
            let result = standardised(build, call, grouped, ints(axis + 1..=rank))?;
            build.call("reshape", &[result], &[("newshape", ints(sizes))])?
        }
    };
    for (flag, op, vector) in [("scale", "multiply", call.args[1]), ("center", "add", call.args[2])] {
        if call.attrs.flag(flag) {
            let vector = build.along(vector, axis, rank)?;
            result = build.binary(op, result, vector)?;
        }
    }
    Some(result)
}

fn standardised(build: &mut Builder, call: &Applied, data: Id, axes: AttrValue) -> Option<Id> {
    // To a reduction, no axes mean all of them.
    axes.items().first()?;
    let attrs = [("axis", axes), ("keepdims", AttrValue::Bool(true))];
    let mean = build.call("mean", &[data], &attrs)?;
    let variance = build.call("variance", &[data, mean], &attrs)?;
    let (centred, deviation) = (build.binary("subtract", data, mean)?, deviation(build, call, variance)?);
    build.binary("divide", centred, deviation)
}

fn l2_normalize(build: &mut Builder, call: &Applied) -> Option<Id> {
    let (data, dtype) = (call.args[0], float_data(build, call)?.dtype);
    let squares = build.binary("multiply", data, data)?;
    let attrs = [("axis", call.attrs.get("axis").clone()), ("keepdims", AttrValue::Bool(true))];
    let (sum, least) = (build.call("sum", &[squares], &attrs)?, build.scalar(call.attrs.float("eps"), dtype)?);
    let bounded = build.binary("maximum", sum, least)?;
    let length = build.call("sqrt", &[bounded], &[])?;
    build.binary("divide", data, length)
}
