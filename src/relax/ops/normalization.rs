//! Operators that scale a tensor by statistics of its own.

use super::Rule::Graph;
use super::{Builder, Failure, Operands, Result, Row, int, ints, position};
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;

const BATCH: &str = "data gamma beta moving_mean moving_var axis:int epsilon:float=1e-05 center:flag=True scale:flag=True \
    momentum:float=0.1 training:flag=True";
const LAYER: &str = "data gamma beta axes:ints epsilon:float=1e-05 center:flag=True scale:flag=True";
const INSTANCE: &str =
    "data gamma beta channel_axis:int axes:ints epsilon:float=1e-05 center:flag=True scale:flag=True";
const GROUP: &str =
    "data gamma beta num_groups:int channel_axis:int axes:ints epsilon:float=1e-05 center:flag=True scale:flag=True";
const SOFTMAX: super::Rule = Graph(|b, call| {
    b.floats(call.tensor(0)?).and_then(|_| b.op(call.call.name, &[call.tensor(0)?], &call.attrs("axis")))
});

pub const ROWS: &[Row] = &[
    ("nn.softmax", "data axis:int=-1", SOFTMAX),
    ("nn.log_softmax", "data axis:int=-1", SOFTMAX),
    ("nn.batch_norm", BATCH, Graph(batch_norm)),
    ("nn.layer_norm", LAYER, Graph(layer_norm)),
    ("nn.instance_norm", INSTANCE, Graph(instance_norm)),
    ("nn.group_norm", GROUP, Graph(group_norm)),
    ("nn.rms_norm", "data weight axes:ints=-1 epsilon:float=1e-05", Graph(rms_norm)),
];

fn axes_of(b: &Builder, call: &Operands) -> Result<Vec<usize>> {
    let rank = b.rank(call.tensor(0)?)?;
    call.ints("axes").into_iter().map(|axis| position(axis, rank)).collect()
}

fn over(axes: &[usize]) -> [(&'static str, AttrValue); 2] {
    [("axis", ints(axes.iter().map(|&axis| axis as i64))), ("keepdims", AttrValue::Bool(true))]
}

/// The argument at `index`, which must have the data's sizes along `axes`, laid along those and with the type of `like`.
fn weight(b: &mut Builder, call: &Operands, index: usize, axes: &[usize], like: Id) -> Result<Id> {
    let (data, own) = (b.tensor(call.tensor(0)?)?, b.tensor(call.tensor(index)?)?);
    let name = super::Operator::of(call.call).params[index].name;
    if own.shape.len() != axes.len()
        || !axes.iter().zip(own.shape.iter()).all(|(&axis, dim)| dim.may_equal(&data.shape[axis]))
    {
        return Err(Failure::mismatch(format!("needs `{name}` to have the sizes of the data along the axes {axes:?}")));
    }
    if own.dtype != data.dtype {
        return Err(Failure::mismatch(format!("cannot mix `{}` and `{}` elements", data.dtype, own.dtype)));
    }
    let wide = b.cast(call.tensor(index)?, b.dtype(like)?)?;
    b.along(wide, axes, data.shape.len())
}

/// The mean and the variance along `axes`.
fn moments(b: &mut Builder, x: Id, axes: &[usize]) -> Result<[Id; 2]> {
    let mean = b.op("mean", &[x], &over(axes))?;
    Ok([mean, b.op("variance", &[x, mean], &over(axes))?])
}

fn divided_by_root(b: &mut Builder, x: Id, square: Id, call: &Operands) -> Result<Id> {
    let scale = b.with_number("add", square, call.float("epsilon")).and_then(|square| b.op("rsqrt", &[square], &[]))?;
    b.op("multiply", &[x, scale], &[])
}

fn standardized(b: &mut Builder, x: Id, [mean, variance]: [Id; 2], call: &Operands) -> Result<Id> {
    let centered = b.op("subtract", &[x, mean], &[])?;
    divided_by_root(b, centered, variance, call)
}

/// Applies `gamma` and `beta`, which lie along `axes`, as far as the flags ask.
fn affine(b: &mut Builder, mut x: Id, call: &Operands, axes: &[usize]) -> Result<Id> {
    for (index, flag, name) in [(1, "scale", "multiply"), (2, "center", "add")] {
        let own = weight(b, call, index, axes, x)?;
        x = if call.flag(flag) { b.op(name, &[x, own], &[])? } else { x };
    }
    Ok(x)
}

fn batch_norm(b: &mut Builder, call: &Operands) -> Result<Id> {
    let args = (0..5).map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
    let inferring = b.op("nn.batch_norm", &args, &call.attrs("axis epsilon center scale"))?;
    if !call.flag("training") {
        return Ok(inferring);
    }
    let (rank, dtype, mut results) = (b.rank(args[0])?, b.dtype(args[0])?, Vec::new());
    let axis = position(call.int("axis"), rank)?;
    let others = Vec::from_iter((0..rank).filter(|other| *other != axis));
    let result = b.precisely(args[0], |b, x| {
        let own = moments(b, x, &others)?;
        for (moving, own) in args[3..].iter().zip(own) {
            let own = b.op("reshape", &[own], &[("newshape", ints([-1]))]).and_then(|own| b.cast(own, dtype))?;
            let kept = b.with_number("multiply", *moving, 1.0 - call.float("momentum"))?;
            let added = b.with_number("multiply", own, call.float("momentum"))?;
            results.push(b.op("add", &[kept, added], &[])?);
        }
        standardized(b, x, own, call).and_then(|x| affine(b, x, call, &[axis]))
    })?;
    Ok(b.tuple([vec![result], results].concat()))
}

fn layer_norm(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, axes) = (call.tensor(0)?, axes_of(b, call)?);
    if let [axis] = axes[..] {
        let attrs = [&call.attrs("epsilon center scale")[..], &[("axis", int(axis))]].concat();
        return b.floats(x).and_then(|_| b.op("nn.layer_norm", &[x, call.tensor(1)?, call.tensor(2)?], &attrs));
    }
    b.precisely(x, |b, x| {
        let own = moments(b, x, &axes)?;
        standardized(b, x, own, call).and_then(|x| affine(b, x, call, &axes))
    })
}

fn instance_norm(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, axes) = (call.tensor(0)?, axes_of(b, call)?);
    let channels = position(call.int("channel_axis"), b.rank(x)?)?;
    b.precisely(x, |b, x| {
        let own = moments(b, x, &axes)?;
        standardized(b, x, own, call).and_then(|x| affine(b, x, call, &[channels]))
    })
}

fn group_norm(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, axes, groups) = (call.tensor(0)?, axes_of(b, call)?, call.int("num_groups"));
    let (dims, channels) = (b.dims(x)?, position(call.int("channel_axis"), b.rank(x)?)?);
    if axes.contains(&channels) || groups < 1 || dims[channels].known().is_some_and(|count| count % groups != 0) {
        return Err(Failure::invalid("needs `num_groups` to divide the channels, whose axis cannot be among `axes`"));
    }
    // The channels become two axes: the group, and the channel within it.
    let codes = |own: &[i64]| [("newshape", ints([&vec![0; channels], own, &[-2]].concat()))];
    let within = Vec::from_iter(axes.iter().map(|&axis| axis + usize::from(axis > channels)).chain([channels + 1]));
    b.precisely(x, |b, x| {
        let grouped = b.op("reshape", &[x], &codes(&[-4, groups, -1]))?;
        let own = moments(b, grouped, &within)?;
        let joined =
            standardized(b, grouped, own, call).and_then(|grouped| b.op("reshape", &[grouped], &codes(&[-3])))?;
        b.sized(joined, &dims).and_then(|x| affine(b, x, call, &[channels]))
    })
}

fn rms_norm(b: &mut Builder, call: &Operands) -> Result<Id> {
    let axes = axes_of(b, call)?;
    b.precisely(call.tensor(0)?, |b, x| {
        let square = b.op("multiply", &[x, x], &[]).and_then(|squares| b.op("mean", &[squares], &over(&axes)))?;
        let (scaled, weight) = (divided_by_root(b, x, square, call)?, weight(b, call, 1, &axes, x)?);
        b.op("multiply", &[scaled, weight], &[])
    })
}
