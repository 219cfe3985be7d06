//! Operators that stretch several tensors to one shape, and combine them element by element.

use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::{accumulator, array};
use crate::base::scalar::{self, BinOp, Scalar};
use crate::base::{Code, DType, Tensor};
use crate::relay::ty::{Dim, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broadcast {
    Arithmetic(BinOp),
    Power,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    Where,
    BiasAdd,
    Prelu,
}

impl Broadcast {
    pub(super) fn implied(self, call: &Call) -> Option<TensorType> {
        matches!(self, Broadcast::BiasAdd | Broadcast::Prelu).then(|| call.channel_vector().ok())?
    }

    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let dtype = match self {
            Broadcast::BiasAdd | Broadcast::Prelu => return call.check_channel_vector(1).and(call.tensor(0).cloned()),
            Broadcast::Where => call.same_dtype(1, 2)?,
            Broadcast::Arithmetic(op) if op.is_comparison() => call.same_dtype(0, 1).and(Ok(DType::BOOL))?,
            _ => call.same_dtype(0, 1)?,
        };
        Ok(TensorType::new(common_shape(call)?, dtype))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let stretched = |index: usize| array::broadcast(job.inputs[index], &job.shape);
        let a = stretched(0)?;
        let b = match self {
            Broadcast::BiasAdd | Broadcast::Prelu => array::spread(job.inputs[1], job.data_axis()?, &job.shape)?,
            _ => stretched(1)?,
        };
        let dtype = a.dtype();
        let pairs = |apply: &dyn Fn(Scalar, Scalar) -> Scalar| {
            job.collect(a.scalars().zip(b.scalars()).map(|(a, b)| apply(a, b)))
        };
        let bits = |apply: fn(i128, i128) -> i128| {
            // TVM gives a type to such a call on floats, so only running it is an error.
            job.integers(0)?;
            pairs(&|a, b| match (a, b) {
                (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(scalar::wrap(apply(a, b), dtype)),
                _ => a,
            })
        };
        match self {
            Broadcast::Arithmetic(op) => arithmetic(job, op, &a, &b),
            Broadcast::BiasAdd => arithmetic(job, BinOp::Add, &a, &b),
            Broadcast::Power if dtype.is_integer() => bits(integer_power),
            Broadcast::Power => pairs(&|a, b| Scalar::Float(a.as_f64().powf(b.as_f64()))),
            Broadcast::ShiftLeft => bits(|a, b| a << shift_distance(b)),
            Broadcast::ShiftRight => bits(|a, b| a >> shift_distance(b)),
            Broadcast::BitAnd => bits(|a, b| a & b),
            Broadcast::BitOr => bits(|a, b| a | b),
            Broadcast::BitXor => bits(|a, b| a ^ b),
            Broadcast::Prelu => pairs(&|x, alpha| {
                scalar::binary(BinOp::Mul, dtype, x, alpha).filter(|_| x.as_f64() <= 0.0).unwrap_or(x)
            }),
            Broadcast::Where => {
                let mut result = stretched(2)?;
                array::copy_rows(&b, &mut result, 1, &|at| Ok((a.get(at).as_f64() != 0.0).then_some(at)))?;
                Ok(result)
            }
        }
    }
}

fn common_shape(call: &Call) -> Result<Vec<Dim>> {
    let mut shape = call.tensor(0)?.shape.to_vec();
    for index in 1..call.args.len() {
        let next = &call.tensor(index)?.shape;
        let (common, fits) = dims::broadcast(&shape, next);
        call.require(fits, || {
            let message = format!("cannot broadcast shapes {} and {} together", Shape(&shape), Shape(next));
            call.mismatch(&(0..=index).collect::<Vec<_>>(), message)
                .help("shapes are lined up from the right, and each pair of sizes must be equal or include a 1")
        })?;
        shape = common;
    }
    Ok(shape)
}

fn arithmetic(job: &Job, op: BinOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    fn zip(job: &Job, a: &Tensor, b: &Tensor, apply: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
        let mut result = job.zeros()?;
        for ((out, &a), &b) in result.elements_mut::<f32>().iter_mut().zip(a.elements()).zip(b.elements()) {
            *out = apply(a, b);
        }
        Ok(result)
    }
    match (op, a.dtype()) {
        (BinOp::Add, DType::FLOAT32) => zip(job, a, b, |a, b| a + b),
        (BinOp::Sub, DType::FLOAT32) => zip(job, a, b, |a, b| a - b),
        (BinOp::Mul, DType::FLOAT32) => zip(job, a, b, |a, b| a * b),
        (BinOp::Div, DType::FLOAT32) => zip(job, a, b, |a, b| a / b),
        _ if op.divides() && b.scalars().any(|divisor| divisor == Scalar::Int(0)) => {
            Err(job.error(Code::DivisionByZero, &[1], "divides an integer by zero"))
        }
        (BinOp::Max | BinOp::Min | BinOp::FloorDiv | BinOp::FloorMod, dtype) if dtype.is_float() => {
            let apply = |a, b| if op.divides() { floored(op, accumulator(dtype), a, b) } else { extreme_of(op, a, b) };
            job.collect(a.scalars().zip(b.scalars()).map(|(a, b)| Scalar::Float(apply(a.as_f64(), b.as_f64()))))
        }
        (_, dtype) => job.collect(a.scalars().zip(b.scalars()).map_while(|(a, b)| scalar::binary(op, dtype, a, b))),
    }
}

/// The `Max` or the `Min` of two floats. As in NumPy, it is NaN if either is.
pub(super) fn extreme_of(op: BinOp, a: f64, b: f64) -> f64 {
    let is_first = a.is_nan() || if op == BinOp::Max { a > b } else { a < b };
    if is_first { a } else { b }
}

/// The `FloorDiv` or the `FloorMod` of two floats of `dtype`. As in NumPy, both come from the exact remainder.
fn floored(op: BinOp, dtype: DType, a: f64, b: f64) -> f64 {
    let rest = a % b;
    let wraps = rest < 0.0 && b > 0.0 || rest > 0.0 && b < 0.0;
    match op {
        BinOp::FloorMod => scalar::round(rest + if wraps { b } else { 0.0 }, dtype),
        _ if b == 0.0 => a / b,
        _ => {
            let quotient = scalar::round(scalar::round(a - rest, dtype) / b, dtype);
            scalar::round(quotient.round_ties_even() - f64::from(wraps), dtype)
        }
    }
}

/// A negative distance, like one beyond the type's width, shifts every bit out.
fn shift_distance(distance: i128) -> i128 {
    if (0..64).contains(&distance) { distance } else { 64 }
}

/// Overflow wraps, and a negative power rounds towards zero.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let exponent = exponent.unsigned_abs();
    (0..u128::BITS - exponent.leading_zeros()).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}
