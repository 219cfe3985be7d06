//! SimplifyInference: writes normalisations as plain arithmetic, and removes dropout.

use super::KeptOps;
use super::build::{self, Applied, Builder, ints, text};
use crate::base::DType;
use crate::base::pass::{Pass, PassOver, options};
use crate::relay::ir::*;
use crate::relay::ops::{AttrValue, accumulator};

options! {
    pub struct Options {
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
        /// Has a batch norm subtract its mean before it scales, so that a large mean gives no noise. The pipeline sets
        /// it.
        subtract_mean: bool = "False",
    }
}

pub static SIMPLIFY_INFERENCE: PassOver<Module, Options> = Pass {
    details: "`nn.batch_norm` becomes a multiplication and an addition. `nn.layer_norm`, `nn.instance_norm`, \
        `nn.group_norm` and `nn.l2_normalize` become reductions and arithmetic. For 16-bit data these are in \
        `float32`.",
    changes_floats: true,
    ..Pass::new(
        "SimplifyInference",
        "Writes normalisations as arithmetic, and removes dropout.",
        |module, options, _| run(module, &options.keep.0, options.subtract_mean),
    )
};

/// With `subtract_mean`, a batch norm is `(x - mean) * scale + beta`. Without it, the mean is scaled and joins `beta`,
/// which gives noise where `x` is close to a large mean.
pub fn run(module: &mut Module, keep: &[String], subtract_mean: bool) {
    build::rewrite(module, keep, |build, call, field| match (call.name(), field) {
        ("nn.dropout", Some(0)) => Some(call.args[0]),
        ("nn.batch_norm", Some(0)) => widened(build, call, |build, call| batch_norm(build, call, subtract_mean)),
        ("nn.layer_norm" | "nn.instance_norm" | "nn.group_norm", _) => widened(build, call, standard_norm),
        ("nn.l2_normalize", _) => widened(build, call, l2_normalize),
        _ => None,
    });
}

/// What `expand` makes of a call on floats, in 32 bits at least: in 16, a square overflows from 256 on.
fn widened(build: &mut Builder, call: &Applied, expand: impl Fn(&mut Builder, &Applied) -> Option<Id>) -> Option<Id> {
    // On integers the operators round only once, which their parts would not.
    let dtype = build.tensor(call.args[0]).filter(|data| data.dtype.is_float())?.dtype;
    if accumulator(dtype) == dtype {
        return expand(build, call);
    }
    let cast = |build: &mut Builder, value: Id, to: DType| build.call("cast", &[value], &[("dtype", text(to))]);
    let args = call.args.iter().map(|&arg| cast(build, arg, accumulator(dtype))).collect::<Option<_>>()?;
    let result = expand(build, &Applied { args, ..call.clone() })?;
    cast(build, result, dtype)
}

/// The square root of `variance` and the attribute `epsilon`.
fn deviation(build: &mut Builder, call: &Applied, variance: Id) -> Option<Id> {
    let epsilon = build.scalar(call.attrs.float("epsilon"), build.tensor(variance)?.dtype)?;
    let sum = build.binary("add", variance, epsilon)?;
    build.call("sqrt", &[sum], &[])
}

/// Arithmetic with vectors that FoldConstant can compute.
fn batch_norm(build: &mut Builder, call: &Applied, subtract_mean: bool) -> Option<Id> {
    let (&[data, gamma, beta, mean, variance], ty) = (&call.args[..], build.tensor(call.args[0])?) else { return None };
    let (one, deviation) = (build.scalar(1.0, ty.dtype)?, deviation(build, call, variance)?);
    let mut scale = build.binary("divide", one, deviation)?;
    if call.attrs.flag("scale") {
        scale = build.binary("multiply", scale, gamma)?;
    }
    let (rank, axis) = (ty.shape.len(), call.attrs.axis(ty.shape.len()));
    let (mut data, mut shift) = (data, call.attrs.flag("center").then_some(beta));
    if subtract_mean {
        let mean = build.along(mean, axis, rank)?;
        data = build.binary("subtract", data, mean)?;
    } else {
        let negated = build.call("negative", &[mean], &[])?;
        let scaled = build.binary("multiply", negated, scale)?;
        shift = Some(shift.map_or(Some(scaled), |beta| build.binary("add", scaled, beta))?);
    }
    let scale = build.along(scale, axis, rank)?;
    let scaled = build.binary("multiply", data, scale)?;
    let Some(shift) = shift else { return Some(scaled) };
    let shift = build.along(shift, axis, rank)?;
    build.binary("add", scaled, shift)
}

fn standard_norm(build: &mut Builder, call: &Applied) -> Option<Id> {
    let (data, ty) = (call.args[0], build.tensor(call.args[0])?);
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
    let (data, dtype) = (call.args[0], build.tensor(call.args[0])?.dtype);
    let squares = build.binary("multiply", data, data)?;
    let attrs = [("axis", call.attrs.get("axis").clone()), ("keepdims", AttrValue::Bool(true))];
    let (sum, least) = (build.call("sum", &[squares], &attrs)?, build.scalar(call.attrs.float("eps"), dtype)?);
    let bounded = build.binary("maximum", sum, least)?;
    let length = build.call("sqrt", &[bounded], &[])?;
    build.binary("divide", data, length)
}
