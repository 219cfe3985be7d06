//! Operators that rearrange the elements of tensors.

use super::Rule::Graph;
use super::{Builder, Failure, Operands, Result, Row, Value, int, ints, position, text};
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ty::{Dim, Size, TensorType};

/// The most parts that a tensor is split into.
const MAX_PARTS: usize = 1 << 12;

pub const ROWS: &[Row] = &[
    ("reshape", "x shape:shape", Graph(|b, call| b.reshape(call.tensor(0)?, call.shape(1)?))),
    ("flatten", "x", Graph(|b, call| flatten(b, call.tensor(0)?))),
    ("nn.batch_flatten", "data", Graph(|b, call| b.op("nn.batch_flatten", &[call.tensor(0)?], &[]))),
    ("permute_dims", "x axes:ints=None", Graph(|b, call| b.op("transpose", &[call.tensor(0)?], &call.attrs("axes")))),
    ("expand_dims", "x axis:ints", Graph(expand_dims)),
    ("squeeze", "x axis:ints=None", Graph(squeeze)),
    ("broadcast_to", "x shape:shape", Graph(|b, call| broadcast_to(b, call.tensor(0)?, call.shape(1)?))),
    ("concat", "tensors:tuple axis:int=0", Graph(|b, call| join(b, call, "concatenate"))),
    ("stack", "tensors:tuple axis:int=0", Graph(|b, call| join(b, call, "stack"))),
    ("split", "x indices_or_sections:sections axis:int=0", Graph(split)),
    ("flip", "data axis:int", Graph(|b, call| b.op("reverse", &[call.tensor(0)?], &call.attrs("axis")))),
    ("meshgrid", "tensors:tuple indexing:text=ij", Graph(meshgrid)),
    (
        "reverse_sequence",
        "data seq_lengths seq_axis:int=1 batch_axis:int=0",
        Graph(|b, call| {
            b.op("reverse_sequence", &[call.tensor(0)?, call.tensor(1)?], &call.attrs("seq_axis batch_axis"))
        }),
    ),
    ("nn.pixel_shuffle", "data upscale_factor:int", Graph(pixel_shuffle)),
    ("size", "expr", Graph(|b, call| b.op("ndarray_size", &[call.tensor(0)?], &[("dtype", text("int64"))]))),
    ("repeat", "data repeats:int axis:int=None", Graph(repeat)),
    ("tile", "data repeats:ints", Graph(|b, call| b.op("tile", &[call.tensor(0)?], &[("reps", call.attr("repeats"))]))),
    (
        "nn.pad",
        "data pad_width:ints pad_mode:text=constant pad_value:float=0.0 | pad_width pad_value pad_mode",
        Graph(pad),
    ),
];

pub fn flatten(b: &mut Builder, x: Id) -> Result<Id> {
    if b.rank(x)? == 1 { Ok(x) } else { b.op("reshape", &[x], &[("newshape", ints([-1]))]) }
}

fn expand_dims(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, written) = (call.tensor(0)?, call.ints("axis"));
    let rank = b.rank(x)? + written.len();
    let mut axes = written.into_iter().map(|axis| position(axis, rank)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(Failure::invalid("is given one axis twice"));
    }
    axes.into_iter().try_fold(x, |x, axis| b.expand(x, axis, 1))
}

fn squeeze(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, dims) = (call.tensor(0)?, b.dims(call.tensor(0)?)?);
    if call.attr("axis") == AttrValue::None && dims.iter().any(|dim| dim.known().is_none()) {
        return b.only_typed(
            TensorType::new(dims, b.dtype(x)?),
            "with no `axis`, of a tensor whose sizes are not all known,",
        );
    }
    // TVM leaves an axis that is known not to be 1.
    let axes = call.ints("axis").into_iter().map(|axis| position(axis, dims.len())).collect::<Result<Vec<_>>>()?;
    let axes = Vec::from_iter(axes.into_iter().filter(|&axis| dims[axis].known().is_none_or(|size| size == 1)));
    match call.attr("axis") {
        AttrValue::None => b.op("squeeze", &[x], &[]),
        _ if axes.is_empty() => Ok(x),
        _ => b.op("squeeze", &[x], &[("axis", ints(axes.into_iter().map(|axis| axis as i64)))]),
    }
}

pub fn broadcast_to(b: &mut Builder, x: Id, shape: &Value) -> Result<Id> {
    let (own, Value::Shape(wanted, _)) = (b.dims(x)?, shape) else { return Err(Failure::mismatch("needs a shape")) };
    let fits = |(own, wanted): (&Dim, &Dim)| own.known() == Some(1) || own.may_equal(wanted);
    if own.len() > wanted.len() || !own.iter().rev().zip(wanted.iter().rev()).all(fits) {
        return Err(Failure::mismatch("can stretch only dimensions of size 1"));
    }
    b.shaped("broadcast_to", &[x], shape, None)
}

fn join(b: &mut Builder, call: &Operands, name: &str) -> Result<Id> {
    let mut tensors = b.node(&call.values[0])?;
    if call.attr("axis") == AttrValue::None && name == "concatenate" {
        let flat =
            (0..b.ty(tensors).parts().count()).map(|index| b.field(tensors, index).and_then(|field| flatten(b, field)));
        let flat = flat.collect::<Result<_>>()?;
        tensors = b.tuple(flat);
    }
    b.op(name, &[tensors], &call.attrs("axis"))
}

fn split(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, written) = (call.tensor(0)?, call.attr("indices_or_sections"));
    let axis = position(call.int("axis"), b.rank(x)?)?;
    let length = b.shape_of(x)?[axis].size();
    let points: Vec<Size> = match (written.int(), &length) {
        (Some(..=0), _) => return Err(Failure::invalid("needs a positive number of sections")),
        (Some(count), _) if count > MAX_PARTS as i64 => {
            return Err(Failure::invalid(format!("cannot make more than {MAX_PARTS} parts")));
        }
        (Some(count), Some(length)) => {
            (1..count).map(|part| length.ceil_div(count.into()) * i128::from(part)).collect()
        }
        (Some(count), None) => vec![Size::Known(1); count as usize - 1],
        (None, _) => {
            call.ints("indices_or_sections").into_iter().map(|point| Size::Known(point.max(0).into())).collect()
        }
    };
    if points.is_empty() {
        return Ok(x);
    }
    let known: Option<Vec<i64>> = [&Size::Known(0)]
        .into_iter()
        .chain(&points)
        .chain(&length)
        .map(|point| point.known()?.try_into().ok())
        .collect();
    if let Some(all) = known.filter(|all| length.is_some() && all.is_sorted_by(|a, b| a < b)) {
        return b.op(
            "split",
            &[x],
            &[("indices_or_sections", ints(all[1..all.len() - 1].iter().copied())), ("axis", int(axis))],
        );
    }
    let bounds = Vec::from_iter([Size::Known(0)].into_iter().chain(points).chain([Size::Known(i64::MAX.into())]));
    let part = |(number, pair): (usize, &[Size])| {
        let part = super::indexing::slice(b, x, &[(axis, [pair[0].clone(), pair[1].clone(), Size::Known(1)])], false)?;
        let (Some(length), Some(_), mut dims) = (length.clone().filter(Size::is_open), written.int(), b.dims(part)?)
        else {
            return Ok(part);
        };
        dims[axis] = Dim::from(&(if number + 2 == bounds.len() { length } else { pair[1].clone() } - &pair[0]));
        b.sized(part, &dims)
    };
    let parts = bounds.windows(2).enumerate().map(part).collect::<Result<_>>()?;
    Ok(b.tuple(parts))
}

fn meshgrid(b: &mut Builder, call: &Operands) -> Result<Id> {
    let vectors = b.node(&call.values[0])?;
    b.op("meshgrid", &[vectors], &call.attrs("indexing"))
}

fn pixel_shuffle(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, attrs) = (call.tensor(0)?, [("block_size", call.attr("upscale_factor")), ("mode", text("CRD"))]);
    match b.rank(x)? {
        ..3 => Err(Failure::mismatch("needs channels, a height and a width")),
        3 => {
            let shuffled = b.expand(x, 0, 1).and_then(|batch| b.op("nn.depth_to_space", &[batch], &attrs))?;
            b.op("squeeze", &[shuffled], &[("axis", ints([0]))])
        }
        4 => b.op("nn.depth_to_space", &[x], &attrs),
        _ => Err(Failure::unsupported("with more than one batch dimension")),
    }
}

fn repeat(b: &mut Builder, call: &Operands) -> Result<Id> {
    let x = if call.attr("axis") == AttrValue::None { flatten(b, call.tensor(0)?)? } else { call.tensor(0)? };
    b.op("repeat", &[x], &[("repeats", call.attr("repeats")), ("axis", AttrValue::Int(call.int("axis")))])
}

fn pad(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, widths) = (call.tensor(0)?, call.ints("pad_width"));
    if widths.len() != 2 * b.rank(x)? {
        return Err(Failure::mismatch("needs two widths for each dimension"));
    }
    let mode = match call.text("pad_mode").unwrap_or_default() {
        "replicate" => "edge",
        "circular" => {
            return widths
                .chunks(2)
                .enumerate()
                .try_fold(x, |x, (axis, pair)| wrap_around(b, x, axis, [pair[0], pair[1]]));
        }
        mode => mode,
    };
    let (pairs, value) =
        (widths.chunks(2).map(|pair| ints(pair.iter().copied())).collect(), b.number(call.float("pad_value"), x)?);
    b.op("nn.pad", &[x, value], &[("pad_width", AttrValue::List(pairs)), ("pad_mode", text(mode))])
}

/// Pads one axis with the elements from its other end.
fn wrap_around(b: &mut Builder, x: Id, axis: usize, [before, after]: [i64; 2]) -> Result<Id> {
    if (before, after) == (0, 0) {
        return Ok(x);
    }
    let mut dims = b.dims(x)?;
    let Some(length) = dims[axis]
        .known()
        .filter(|length| *length > 0 && length.saturating_add(before).saturating_add(after) < 1 << 24)
    else {
        dims[axis] =
            dims[axis].size().map_or(Dim::Any, |size| Dim::from(&(size + i128::from(before) + i128::from(after))));
        return b.only_typed(
            TensorType::new(dims, b.dtype(x)?),
            "in the mode `circular`, along an axis whose size is not known,",
        );
    };
    let positions = Vec::from_iter(
        (before.saturating_neg()..length + after)
            .map(|at| crate::base::scalar::Scalar::Int(at.rem_euclid(length).into())),
    );
    let positions = b.constants(crate::base::DType::INT32, vec![positions.len()], positions)?;
    b.op("take", &[x, positions], &[("axis", int(axis))])
}
