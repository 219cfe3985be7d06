//! Running totals along an axis.

use super::prelude::*;
use crate::tir::rules::{Line, load, store};

const SCAN: &[Attr] = &[stored("Scanop", optional("axis", Form::Int)), dtype("dtype", ""), flag("exclusive", false)];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "cumsum"(data) SCAN => &direct(Pattern::Opaque, infer, |job| eval(job, BinOp::Add), |job| lower(job, BinOp::Add)),
            "The running sum along `axis`, or along the flattened tensor. With `exclusive`, each element is left out of its own.";
        "cumprod"(data) SCAN => &direct(Pattern::Opaque, infer, |job| eval(job, BinOp::Mul), |job| lower(job, BinOp::Mul)),
            "The running product, in the same way as `cumsum`.";
    }
};

fn infer(call: &Call) -> Result<Type> {
    let data = call.tensor(0)?;
    let shape = match call.attrs.has("axis") {
        true => call.data_axis().and(Ok(data.shape.to_vec()))?,
        false => vec![dims::product(data.shape.iter())?],
    };
    Ok(TensorType::new(shape, call.attrs.dtype("dtype").unwrap_or(data.dtype)).into())
}

/// The operation that stands for `op` on this type, and the total of no elements.
fn arithmetic(op: BinOp, dtype: DType) -> (BinOp, f64) {
    match op {
        BinOp::Add => (if dtype.is_bool() { BinOp::Or } else { op }, 0.0),
        _ => (if dtype.is_bool() { BinOp::And } else { op }, 1.0),
    }
}

fn eval(job: &Job, op: BinOp) -> Result<Data> {
    let [_, length, inner] = array::around(&job.shape, job.attrs.axis(job.shape.len()));
    let (dtype, is_exclusive) = (accumulator(job.dtype), job.attrs.flag("exclusive"));
    let (op, start) = arithmetic(op, dtype);
    let (start, mut totals) = (scalar::cast(Scalar::Float(start), dtype), vec![Scalar::Int(0); inner]);
    let running = job.inputs[0].scalars().enumerate().map(|(at, value)| {
        let before = if (at / inner).is_multiple_of(length) { start } else { totals[at % inner] };
        totals[at % inner] = scalar::binary(op, dtype, before, scalar::cast(value, job.dtype)).unwrap_or(before);
        if is_exclusive { before } else { totals[at % inner] }
    });
    job.collect(running).map(Data::Tensor)
}

fn lower(job: &mut LoweringJob, op: BinOp) -> Result<Vec<Formula>> {
    let (axis, is_exclusive) = (job.call.attrs.axis(job.shape.len()), job.call.attrs.flag("exclusive"));
    let data = job.inputs[0].reshaped(&job.shape).cast(job.dtype).cast(accumulator(job.dtype));
    Ok(vec![scan(job, (&data, axis), op, is_exclusive, 2)?.cast(job.dtype)])
}

/// A long line is cut into pieces, each of which starts from the total of those before it, at most `cuts` times over.
fn scan(
    job: &mut LoweringJob,
    (data, axis): (&Formula, usize),
    op: BinOp,
    is_exclusive: bool,
    cuts: u32,
) -> Result<Formula> {
    const PIECE: i128 = 128;
    let (shape, (merge, start)) = (data.shape(), arithmetic(op, data.dtype()));
    let start = values::number(start, data.dtype());
    // In another order, a product of floats could overflow or vanish on the way.
    if cuts == 0 || !job.stages.site.has_few_long_lines(shape, axis) || op == BinOp::Mul && data.dtype().is_float() {
        return in_order(job, (data, axis), (merge, &Formula::filled(shape, start)), is_exclusive);
    }
    let counts = values::with(shape, axis, shape[axis].ceil_div(PIECE));
    let pieces = Formula::new(&[&counts[..], &[PIECE.into()]].concat(), |at| {
        let position = at[axis].clone() * PIECE + at[shape.len()].clone();
        let element = data.at(&values::with(&at[..shape.len()], axis, position.clone()));
        values::branch(values::index(BinOp::Lt, &position, &shape[axis]), element, start.clone())
    });
    let totals =
        job.stages.reduce((&counts, &[PIECE.into()]), (merge, start), |at, step| pieces.at(&[at, step].concat()));
    let before = scan(job, (&totals, axis), op, true, cuts - 1)?;
    let starts = Formula::new(pieces.shape(), |at| before.at(&at[..shape.len()]));
    let running = in_order(job, (&pieces, shape.len()), (merge, &starts), is_exclusive)?;
    Ok(Formula::new(shape, |at| {
        let piece = values::with(at, axis, values::quotient(&at[axis], PIECE));
        running.at(&[piece, vec![values::remainder(&at[axis], PIECE)]].concat())
    }))
}

fn in_order(
    job: &mut LoweringJob,
    (data, axis): (&Formula, usize),
    (op, starts): (BinOp, &Formula),
    is_exclusive: bool,
) -> Result<Formula> {
    let result = job.buffer(data.dtype(), data.shape())?;
    let body =
        job.stages.site.along_lines((data.shape(), axis), Some(starts), job.stages.span, &|Line { at, total }| {
            let (buffer, slot) = total.expect("the lines have a start");
            let before = || values::cast(load(buffer, slot), data.dtype());
            let mut steps =
                [store(buffer, slot, values::apply(op, before(), data.at(at))), store(&result, at, before())];
            steps.rotate_left(is_exclusive.into());
            crate::tir::rules::join(steps)
        });
    job.stages.verbatim(&[data, starts], std::slice::from_ref(&result), body);
    Ok(Formula::of(&result, data.shape()))
}
