//! Operators that order the elements along an axis. Equal elements keep their order, and NaN is the greatest.

use super::prelude::*;
use crate::tir::builtins::Intrinsic;
use std::cmp::Ordering;

const SORT: &[Attr] = &[int("axis", -1), flag("is_ascend", true), dtype("dtype", "")];
const ARGSORT: &[Attr] = &[SORT[0], SORT[1], printed(dtype("dtype", "int32"))];
const TOP: &[Attr] = &[
    printed(int("k", 1)),
    SORT[0],
    choice("ret_type", &["both", "values", "indices"]),
    flag("is_ascend", false),
    ARGSORT[2],
];
const DYNAMIC_TOP: &[Attr] = &[printed(optional("k", Form::Int)), TOP[1], TOP[2], TOP[3], TOP[4]];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "sort"(data) SORT => &composed(Pattern::Opaque, |recipe| all(recipe, "values")), "Puts the elements along `axis` in order.";
        "argsort"(data) ARGSORT => &composed(Pattern::Opaque, |recipe| all(recipe, "indices")),
            "The positions of the elements along `axis`, in their order.";
        "topk"(data) TOP => &direct(Pattern::Opaque, infer, eval, lower),
            "The first `k` elements in order along `axis`, or all if `k` is under 1, and their positions.";
        "dyn.topk"(data, k) DYNAMIC_TOP => &composed(Pattern::Opaque, dynamic), "`topk`, where `k` is a tensor.";
        "irc.topk"(data, sized) TOP.split_at(1).1 => &direct(Pattern::Opaque, infer, eval, lower),
            "irc's own: `topk`, where `k` is the second size of `sized`.";
    }
};

fn all<'r>(recipe: Recipe<'r>, wanted: &str) -> Result<Term<'r>> {
    let (dtype, is_ascend) =
        (recipe.attrs.dtype("dtype").unwrap_or(DType::INT32), recipe.attrs.get("is_ascend").clone());
    let changes =
        [("k", AttrValue::Int(0)), ("ret_type", text(wanted)), ("is_ascend", is_ascend), ("dtype", text(dtype))];
    Ok(recipe.call_alike("topk", &[recipe.arg(0)], &changes))
}

fn dynamic(recipe: Recipe) -> Result<Term> {
    let (data, count, axis) = (recipe.arg(0), recipe.integer(1)?, recipe.data_axis()?);
    let count = count.unless(count.with("greater", data.size(axis)), "is given a `k` that is more than its axis has");
    let sized = recipe.sized(count.except(count.with("less", 1), data.size(axis)).reshape(&[1]), &[-1]);
    let attrs = Vec::from_iter(recipe.attrs.all().skip(1).map(|(name, value)| (name, value.clone())));
    Ok(recipe.call("irc.topk", &[data, sized], &attrs))
}

/// Those of the values and the positions that a call gives.
fn wanted<T>(call: &Call, values: T, positions: T) -> Vec<T> {
    match call.attrs.str("ret_type") {
        "values" => vec![values],
        "indices" => vec![positions],
        _ => vec![values, positions],
    }
}

fn position_type(call: &Call) -> DType {
    call.attrs.dtype("dtype").unwrap_or(DType::INT32)
}

fn infer(call: &Call) -> Result<Type> {
    let (data, axis) = (call.tensor(0)?, call.data_axis()?);
    let count = match call.attrs.int("k") {
        _ if call.args.len() == 2 => call.ranked(1, 2)?.shape[1].clone(),
        ..1 => data.shape[axis].clone(),
        count => count.into(),
    };
    call.require(dims::compare(&count, &data.shape[axis], |count, size| count.at_most(size)), || {
        call.invalid(&[0], format!("cannot take {count} elements along axis {axis} of {}", Shape(&data.shape)))
    })?;
    let of = |dtype| Type::from(TensorType::new(values::with(&data.shape, axis, count.clone()), dtype));
    Ok(match &wanted(call, of(data.dtype), of(position_type(call)))[..] {
        [only] => only.clone(),
        both => Type::Tuple(both.into()),
    })
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a.cmp(&b),
        _ => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or_else(|| a.as_f64().is_nan().cmp(&b.as_f64().is_nan())),
    }
}

fn eval(job: &Job) -> Result<Data> {
    let (axis, ascends) = (job.data_axis()?, job.attrs.flag("is_ascend"));
    let (data, length, count) =
        (array::move_last(job.inputs[0], &[axis])?, job.inputs[0].shape()[axis], job.shape[axis]);
    let mut order: Vec<u32> = Vec::new();
    for first in (0..data.count()).step_by(length) {
        let mut row = Vec::from_iter((first..first + length).map(|at| (data.get(at), at as u32)));
        row.sort_by(|a, b| if ascends { compare(a.0, b.0) } else { compare(b.0, a.0) });
        order.extend(row[..count].iter().map(|&(_, at)| at));
    }
    let shape = values::with(data.shape(), job.shape.len() - 1, count);
    let result = |dtype, value: &dyn Fn(usize) -> Scalar| {
        array::move_back(&array::collect(dtype, &shape, order.iter().map(|&at| value(at as usize)))?, &[axis])
    };
    let (sorted, positions) = (
        || result(data.dtype(), &|at| data.get(at)),
        || result(position_type(job), &|at| Scalar::Int((at % length) as i128)),
    );
    let mut results = wanted::<&dyn Fn() -> Result<Tensor>>(job, &sorted, &positions)
        .into_iter()
        .map(|make| make())
        .collect::<Result<Vec<_>>>()?;
    Ok(if results.len() == 1 { Data::Tensor(results.remove(0)) } else { Data::tuple(results) })
}

/// An integer that is in the same order as the elements. It is an `int32` if they have at most 32 bits.
fn key(value: Expr) -> Expr {
    let signed = if value.dtype.bits > 32 { DType::INT64 } else { DType::INT32 };
    let (least, most) = (Expr::int(*signed.int_range().start(), signed), Expr::int(*signed.int_range().end(), signed));
    if matches!(value.dtype, DType::UINT32 | DType::UINT64) {
        return values::call(Intrinsic::BitwiseXor, vec![values::cast(value, signed), least]);
    }
    if value.dtype.is_integer() {
        return values::cast(value, signed);
    }
    let value = values::cast(value.clone(), accumulator(value.dtype));
    let bits = Expr::intrinsic(Intrinsic::Reinterpret, vec![value.clone()], signed, value.span);
    // The bits hold a sign and a size, and both zeros come to the same key.
    let number = values::select(
        values::against(BinOp::Lt, bits.clone(), 0.0),
        values::apply(BinOp::Sub, least, bits.clone()),
        bits,
    );
    values::select(values::is_nan(value), most, number)
}

fn lower(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    let (axis, data) = (job.call.data_axis()?, job.stages.stored("values", &job.inputs[0]));
    let mut keys = data.map(key);
    if !job.call.attrs.flag("is_ascend") {
        keys = keys.map(|key| values::call(Intrinsic::BitwiseNot, vec![key]));
    }
    let positions = match keys.shape()[axis].known() {
        Some(length) if job.stages.site.has_few_long_lines(keys.shape(), axis) => {
            super::merging::order(job.stages, &keys, axis, length)
        }
        _ => {
            job.limit_index(Size::product(&job.shape) * 8)?;
            let (buffers, body, positions) =
                job.stages.site.least_in_order(&keys, axis, &job.shape[axis], job.stages.span);
            job.stages.verbatim(&[&keys], &buffers, body);
            positions
        }
    };
    let positions = Formula::new(&job.shape, |at| positions.at(at));
    let sorted = Formula::new(&job.shape, |at| data.at(&values::with(at, axis, positions.at(at))));
    Ok(wanted(&job.call, sorted, positions.cast(position_type(&job.call))))
}
