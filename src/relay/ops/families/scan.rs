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
    let (dtype, axis) = (accumulator(job.dtype), job.call.attrs.axis(job.shape.len()));
    let (data, (op, start)) = (job.inputs[0].reshaped(&job.shape).cast(job.dtype).cast(dtype), arithmetic(op, dtype));
    let (result, is_exclusive) = (job.buffer(job.dtype, &job.shape)?, job.call.attrs.flag("exclusive"));
    let start = Some(values::number(start, dtype));
    let body = job.stages.site.along_lines((&job.shape, axis), start, job.stages.span, &|Line { at, total }| {
        let (buffer, slot) = total.expect("the lines have a start");
        let before = || values::cast(load(buffer, slot), dtype);
        let mut steps = [store(buffer, slot, values::apply(op, before(), data.at(at))), store(&result, at, before())];
        steps.rotate_left(is_exclusive.into());
        crate::tir::rules::join(steps)
    });
    job.stages.verbatim(&[&data], std::slice::from_ref(&result), body);
    Ok(vec![Formula::of(&result, &job.shape)])
}
