//! Operators that pick elements by position, or put them there.

use super::Rule::Graph;
use super::{Builder, Failure, Operands, Result, Row, Value, ints, position};
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ty::{Dim, Size};

pub const ROWS: &[Row] = &[
    ("take", "x indices axis:int=None mode:text=fast", Graph(take)),
    (
        "strided_slice",
        "x axes:prims begin:prims end:prims strides:prims=None assume_inbound:flag=False",
        Graph(strided_slice),
    ),
    ("dynamic_strided_slice", "x begin end strides", Graph(dynamic_strided_slice)),
    ("gather_elements", "data indices axis:int=0", Graph(gather_elements)),
    ("gather_nd", "data indices batch_dims:int=0", Graph(gather_nd)),
    ("index_tensor", "data indices:tuple", Graph(index_tensor)),
    ("scatter_elements", "data indices updates axis:int=0 reduction:text=update", Graph(scatter_elements)),
    ("slice_scatter", "input_tensor src start:prim end:prim step:prim axis:int=0", Graph(slice_scatter)),
    ("nonzero", "x", Graph(nonzero)),
    ("scatter_nd", "data indices updates reduction:text=update", Graph(scatter_nd)),
];

fn take(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, indices) = (call.tensor(0)?, call.tensor(1)?);
    if call.attr("axis") == AttrValue::None && b.rank(x)? != 1 {
        return Err(Failure::mismatch("needs an `axis`, unless `x` is a vector"));
    }
    if call.text("mode") == Some("nan") {
        let picked = b.op("take", &[x, indices], &call.attrs("axis"))?;
        return b.only_typed(b.tensor(picked)?, "in the mode `nan`");
    }
    b.op("take", &[x, indices], &call.attrs("axis mode"))
}

/// Whether it cannot be negative, given that no symbol is.
fn is_size(size: &Size) -> bool {
    use crate::tir::ir::{BinOp, ExprKind};
    let may_lower = |part: &crate::tir::ir::Expr| {
        !matches!(part.kind, ExprKind::Var(_) | ExprKind::Int(0..) | ExprKind::Binary(BinOp::Add | BinOp::Mul, ..))
    };
    !crate::tir::visit::any_part(&size.wide(), may_lower)
}

/// How many elements `begin:end:step` takes from `length`, for a positive step.
fn count([begin, end]: [&Size; 2], step: i128, length: &Size, is_inside: bool) -> Size {
    let place = |index: &Size| match index.known() {
        _ if is_inside || index == length => index.clone(),
        Some(0) => index.clone(),
        Some(0x7FFF_FFFF..) => length.clone(),
        Some(..0) => (length + index).max(0),
        _ if is_size(&(length - index)) => index.clone(),
        // A symbolic bound is a size, and so is not negative.
        _ => index.min(length),
    };
    let distance = place(end) - place(begin);
    (if is_inside || *begin == 0 || is_size(&distance) { distance } else { distance.max(0) }).ceil_div(step)
}

/// Takes `begin:end:step` along each of some axes. With `is_inside` the bounds are known to be within the tensor.
pub fn slice(b: &mut Builder, x: Id, slices: &[(usize, [Size; 3])], is_inside: bool) -> Result<Id> {
    let mut dims = b.dims(x)?;
    let column =
        |part: usize| slices.iter().map(|(_, own)| i64::try_from(own[part].known()?).ok()).collect::<Option<Vec<_>>>();
    let known = column(0).zip(column(1)).zip(column(2));
    for (axis, [begin, end, step]) in slices {
        let counted = dims[*axis].size().zip(step.known().filter(|step| *step > 0));
        dims[*axis] =
            counted.map_or(Dim::Any, |(length, step)| Dim::from(&count([begin, end], step, &length, is_inside)));
    }
    let Some(((begin, end), strides)) = known else {
        let mut all = vec![[0, i32::MAX.into(), 1].map(Size::Known); dims.len()];
        slices.iter().for_each(|(axis, own)| all[*axis] = own.clone());
        let mut args = vec![x];
        for part in 0..3 {
            args.push(b.stacked(&Vec::from_iter(all.iter().map(|own| own[part].wide())), false)?);
        }
        return b.op("dyn.strided_slice", &args, &[]).and_then(|id| b.refined(id, &dims));
    };
    let axes = ints(slices.iter().map(|(axis, _)| *axis as i64));
    let id = b.op(
        "strided_slice",
        &[x],
        &[("begin", ints(begin)), ("end", ints(end)), ("strides", ints(strides)), ("axes", axes)],
    )?;
    let exact = b
        .dims(id)?
        .into_iter()
        .zip(dims)
        .map(|(own, counted)| if own.known().is_some() || counted.size().is_none() { own } else { counted });
    b.sized(id, &Vec::from_iter(exact))
}

fn strided_slice(b: &mut Builder, call: &Operands) -> Result<Id> {
    let sizes = |value: &Value| match value {
        Value::Tuple(fields) => fields.iter().map(|field| field.as_prim().map(Size::of_expr)).collect(),
        _ => Err(Failure::unsupported("with bounds that are not written out")),
    };
    let (x, lists) = (call.tensor(0)?, call.values[1..].iter().map(sizes).collect::<Result<Vec<Vec<Size>>>>()?);
    if lists.iter().any(|list| list.len() != lists[0].len()) {
        return Err(Failure::invalid("needs as many of `begin`, `end` and `strides` as it has axes"));
    }
    let rank = b.rank(x)?;
    let each = |(at, axis): (usize, &Size)| {
        let axis = axis
            .known()
            .and_then(|axis| i64::try_from(axis).ok())
            .ok_or_else(|| Failure::invalid("needs constant axes"))?;
        let step = lists.get(3).map_or(Size::Known(1), |steps| steps[at].clone());
        Ok((position(axis, rank)?, [lists[1][at].clone(), lists[2][at].clone(), step]))
    };
    slice(b, x, &lists[0].iter().enumerate().map(each).collect::<Result<Vec<_>>>()?, call.flag("assume_inbound"))
}

fn dynamic_strided_slice(b: &mut Builder, call: &Operands) -> Result<Id> {
    let id = b.op("dyn.strided_slice", &[call.tensor(0)?, call.tensor(1)?, call.tensor(2)?, call.tensor(3)?], &[])?;
    b.sized(id, &vec![Dim::Any; b.rank(id)?])
}

fn gather_elements(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (mut x, indices) = (call.tensor(0)?, call.tensor(1)?);
    let (dims, picked, axis) = (b.dims(x)?, b.dims(indices)?, position(call.int("axis"), b.rank(x)?)?);
    // The indices may be shorter than the data along the other axes.
    let is_shorter =
        |&other: &usize| other != axis && dims.len() == picked.len() && !super::is_same(&dims[other], &picked[other]);
    let shorter = Vec::from_iter((0..dims.len()).filter(is_shorter).map(|other| other as i64));
    if !shorter.is_empty() {
        x = b.op("slice_like", &[x, indices], &[("axes", ints(shorter))])?;
    }
    b.op("gather", &[x, indices], &call.attrs("axis"))
}

/// Relax has each element's coordinates along the last axis of the indices, and the graph along the first.
fn coordinates_first(b: &mut Builder, indices: Id) -> Result<Id> {
    let last =
        b.rank(indices)?.checked_sub(1).ok_or_else(|| Failure::mismatch("needs `indices` to have a dimension"))?;
    b.transpose(indices, std::iter::once(last).chain(0..last))
}

fn gather_nd(b: &mut Builder, call: &Operands) -> Result<Id> {
    let indices = coordinates_first(b, call.tensor(1)?)?;
    b.op("gather_nd", &[call.tensor(0)?, indices], &call.attrs("batch_dims"))
}

fn index_tensor(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (indices, mut all) = (b.node(&call.values[1])?, vec![call.tensor(0)?]);
    for index in 0..b.ty(indices).parts().count() {
        all.push(b.field(indices, index)?);
    }
    let all = b.tuple(all);
    b.op("adv_index", &[all], &[])
}

fn scatter_elements(b: &mut Builder, call: &Operands) -> Result<Id> {
    let args = [call.tensor(0)?, call.tensor(1)?, call.tensor(2)?];
    if call.text("reduction") == Some("mean") {
        let updated = b.op("scatter_elements", &args, &call.attrs("axis"))?;
        return b.only_typed(b.tensor(updated)?, "with the reduction `mean`");
    }
    b.op("scatter_elements", &args, &call.attrs("axis reduction"))
}

fn scatter_nd(b: &mut Builder, call: &Operands) -> Result<Id> {
    let indices = coordinates_first(b, call.tensor(1)?)?;
    b.op("scatter_nd", &[call.tensor(0)?, indices, call.tensor(2)?], &[("mode", call.attr("reduction"))])
}

fn slice_scatter(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, updates) = (call.tensor(0)?, call.tensor(1)?);
    let (rank, bounds) = (b.rank(x)?, [call.prim(2)?, call.prim(3)?, call.prim(4)?].map(Size::of_expr));
    let axis = position(call.int("axis"), rank)?;
    let all = b.op("irc.positions", &[x], &[("axis", super::int(axis))])?;
    let picked = slice(b, all, &[(0, bounds)], false).and_then(|picked| b.expand(picked, 0, 1))?;
    let order = Vec::from_iter(std::iter::once(axis).chain((0..rank).filter(|&other| other != axis)));
    if b.rank(updates)? != rank {
        return Err(Failure::mismatch("needs `src` to have as many dimensions as `input_tensor`"));
    }
    let args = [b.transpose(x, order.clone())?, picked, b.transpose(updates, order.clone())?];
    let scattered = b.op("scatter_nd", &args, &[])?;
    b.transpose(scattered, (0..rank).map(|own| order.iter().position(|&other| other == own).unwrap_or(own)))
}

fn nonzero(b: &mut Builder, call: &Operands) -> Result<Id> {
    let x = b.expand(call.tensor(0)?, 0, usize::from(b.rank(call.tensor(0)?)? == 0))?;
    let rows = b.op("argwhere", &[x], &[]).and_then(|rows| b.cast(rows, crate::base::DType::INT64))?;
    b.transpose(rows, [1, 0])
}
