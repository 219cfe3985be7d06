//! Operators that make each element from the elements at the same place, or from nothing.

use super::LoweringJob;
use crate::base::{Code, DType};
use crate::relay::ops::broadcast::Broadcast;
use crate::relay::ops::call::Result;
use crate::relay::ops::elementwise::{Elementwise, Math};
use crate::relay::ops::fill::{Fill, Filler};
use crate::relay::ops::{accumulator, real};
use crate::relay::ty::Size;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

fn math(function: Math, x: Expr) -> Expr {
    let intrinsic = match function {
        Math::Floor | Math::Ceil | Math::Trunc | Math::Round if x.dtype.is_integer() => return x,
        Math::Exp => Intrinsic::Exp,
        Math::Log => Intrinsic::Log,
        Math::Sqrt => Intrinsic::Sqrt,
        Math::Rsqrt => Intrinsic::Rsqrt,
        Math::Sigmoid => Intrinsic::Sigmoid,
        Math::Tanh => Intrinsic::Tanh,
        Math::Erf => Intrinsic::Erf,
        Math::Sin => Intrinsic::Sin,
        Math::Cos => Intrinsic::Cos,
        Math::Tan => Intrinsic::Tan,
        Math::Atan => Intrinsic::Atan,
        Math::Log2 => Intrinsic::Log2,
        Math::Log10 => Intrinsic::Log10,
        Math::Asin => Intrinsic::Asin,
        Math::Acos => Intrinsic::Acos,
        Math::Sinh => Intrinsic::Sinh,
        Math::Cosh => Intrinsic::Cosh,
        Math::Asinh => Intrinsic::Asinh,
        Math::Acosh => Intrinsic::Acosh,
        Math::Atanh => Intrinsic::Atanh,
        Math::Floor => Intrinsic::Floor,
        Math::Ceil => Intrinsic::Ceil,
        Math::Trunc => Intrinsic::Trunc,
        Math::Round => Intrinsic::Round,
    };
    let dtype = x.dtype;
    cast(call(intrinsic, vec![cast(x, real(dtype))]), dtype)
}

fn negated(x: Expr) -> Expr {
    // A float is multiplied by -1, since subtracting 0.0 from 0.0 would not give -0.0.
    if x.dtype.is_float() { against(BinOp::Mul, x, -1.0) } else { apply(BinOp::Sub, number(0.0, x.dtype), x) }
}

fn leaky(x: Expr, alpha: Expr) -> Expr {
    select(against(BinOp::Gt, x.clone(), 0.0), x.clone(), apply(BinOp::Mul, x, alpha))
}

pub fn unary(job: &LoweringJob, member: Elementwise) -> Result<Formula> {
    let (dtype, attrs) = (job.dtype, job.call.attrs);
    if member == Elementwise::BitwiseNot {
        job.call.integers(0)?;
    }
    Ok(job.inputs[0].map(|x| match member {
        Elementwise::Math(function) => math(function, x),
        Elementwise::Negative if dtype.is_bool() => x,
        Elementwise::Negative => negated(x),
        Elementwise::Abs if dtype.is_float() => call(Intrinsic::Fabs, vec![x]),
        Elementwise::Abs => select(against(BinOp::Lt, x.clone(), 0.0), negated(x.clone()), x),
        Elementwise::Sign => {
            let is = |op| against(op, x.clone(), 0.0);
            let unsigned = select(is(BinOp::Eq), number(0.0, dtype), x.clone());
            select(is(BinOp::Gt), number(1.0, dtype), select(is(BinOp::Lt), number(-1.0, dtype), unsigned))
        }
        Elementwise::BitwiseNot if !dtype.is_bool() => call(Intrinsic::BitwiseNot, vec![x]),
        Elementwise::BitwiseNot | Elementwise::LogicalNot => cast(against(BinOp::Eq, x, 0.0), dtype),
        Elementwise::Clip => {
            let bound = |name| match dtype.is_integer().then(|| dtype.int_range()) {
                Some(range) => Expr::int((attrs.float(name) as i128).clamp(*range.start(), *range.end()), dtype),
                None => number(attrs.float(name), dtype),
            };
            merged(BinOp::Max, bound("a_min"), merged(BinOp::Min, bound("a_max"), x))
        }
        Elementwise::Relu if dtype.is_float() => merged(BinOp::Max, number(0.0, dtype), x),
        Elementwise::Relu => against(BinOp::Max, x, 0.0),
        Elementwise::LeakyRelu => leaky(x, number(attrs.float("alpha"), dtype)),
        Elementwise::Cast | Elementwise::CastLike => cast(x, dtype),
        Elementwise::Copy | Elementwise::StopFusion | Elementwise::Dropout => x,
    }))
}

pub fn broadcast(job: &mut LoweringJob, member: Broadcast) -> Result<Formula> {
    if !matches!(member, Broadcast::BiasAdd | Broadcast::Prelu) {
        job.presume_unstretched();
    }
    let (a, mut b, dtype) = (job.inputs[0].clone(), job.inputs[1].clone(), job.dtype);
    match member {
        Broadcast::BiasAdd | Broadcast::Prelu => b = b.along(job.call.data_axis()?, &job.shape),
        Broadcast::Arithmetic(op) if op.divides() && dtype.is_integer() && b.value.as_int().is_none_or(|b| b == 0) => {
            let error = job.call.error(Code::DivisionByZero, &[1], "divides an integer by zero");
            job.require_all(&b.map(truth), error);
            b = b.map(|b| select(truth(b.clone()), b, number(1.0, dtype)));
        }
        Broadcast::Power if dtype.is_integer() => return Ok(integer_power(job)),
        Broadcast::ShiftLeft | Broadcast::ShiftRight | Broadcast::BitAnd | Broadcast::BitOr | Broadcast::BitXor => {
            job.call.integers(0)?;
        }
        _ => {}
    }
    Ok(Formula::new(&job.shape, |at| {
        let (a, b) = (a.stretched_at(at, &job.shape), b.stretched_at(at, &job.shape));
        let bits = |intrinsic| call(intrinsic, vec![a.clone(), b.clone()]);
        match member {
            Broadcast::Arithmetic(op) if op.is_logical() => cast(apply(op, truth(a), truth(b)), dtype),
            Broadcast::Arithmetic(op @ (BinOp::FloorDiv | BinOp::FloorMod)) if dtype.is_float() => {
                cast(floored(op, cast(a, accumulator(dtype)), cast(b, accumulator(dtype))), dtype)
            }
            Broadcast::Arithmetic(op) => merged(op, a, b),
            Broadcast::BiasAdd => apply(BinOp::Add, a, b),
            Broadcast::Prelu => leaky(a, b),
            Broadcast::Power => cast(call(Intrinsic::Pow, vec![cast(a, real(dtype)), cast(b, real(dtype))]), dtype),
            Broadcast::ShiftLeft => bits(Intrinsic::ShiftLeft),
            Broadcast::ShiftRight => bits(Intrinsic::ShiftRight),
            Broadcast::BitAnd => bits(Intrinsic::BitwiseAnd),
            Broadcast::BitOr => bits(Intrinsic::BitwiseOr),
            Broadcast::BitXor => bits(Intrinsic::BitwiseXor),
            Broadcast::Where => select(truth(a), b, job.inputs[2].stretched_at(at, &job.shape)),
        }
    }))
}

/// `FloorDiv` or `FloorMod` of floats, from the remainder, which is exact. TIR's own start from the rounded quotient,
/// whose error can be many times the divisor.
fn floored(op: BinOp, a: Expr, b: Expr) -> Expr {
    let (rest, dtype) = (apply(BinOp::Mod, a.clone(), b.clone()), a.dtype);
    // The remainder has the sign of `a`, and is wanted with that of `b`.
    let is_opposed = |order| all([against(order, rest.clone(), 0.0), apply(order, number(0.0, dtype), b.clone())]);
    let wraps = apply(BinOp::Or, is_opposed(BinOp::Lt), is_opposed(BinOp::Gt));
    if op == BinOp::FloorMod {
        return apply(BinOp::Add, rest.clone(), select(wraps, b, number(0.0, dtype)));
    }
    let multiple = select(truth(b.clone()), apply(BinOp::Sub, a.clone(), rest), a);
    apply(BinOp::Sub, call(Intrinsic::Round, vec![apply(BinOp::Div, multiple, b)]), cast(wraps, dtype))
}

/// Squares and multiplies, from the exponent's highest bit. Overflow wraps, and a negative power rounds to zero.
fn integer_power(job: &mut LoweringJob) -> Formula {
    let (base, exponent, dtype) = (&job.inputs[0], &job.inputs[1], job.dtype);
    let (bits, one) = (i128::from(dtype.bits), number(1.0, dtype));
    let power = job.stages.fold((&job.shape, dtype), &[bits.into()], |at, step, total| {
        let distance = cast(int(bits - 1) - step[0].clone(), dtype);
        let bit = call(
            Intrinsic::BitwiseAnd,
            vec![call(Intrinsic::ShiftRight, vec![exponent.stretched_at(at, &job.shape), distance]), one.clone()],
        );
        let factor = select(truth(bit), base.stretched_at(at, &job.shape), one.clone());
        [one.clone(), apply(BinOp::Mul, apply(BinOp::Mul, total.clone(), total), factor)]
    });
    Formula::new(&job.shape, |at| {
        // A power of 1 or -1 depends only on the exponent's lowest bit, so it is right for a negative exponent too.
        let is_not = |value| against(BinOp::Ne, base.stretched_at(at, &job.shape), value);
        let vanishes = all([against(BinOp::Lt, exponent.stretched_at(at, &job.shape), 0.0), is_not(1.0), is_not(-1.0)]);
        select(vanishes, number(0.0, dtype), power.at(at))
    })
}

pub fn fill(job: &LoweringJob, member: Fill) -> Formula {
    let (inputs, dtype) = (&job.inputs, job.dtype);
    let size = |size: &Size| cast(size.expr_of(DType::INT64), dtype);
    Formula::new(&job.shape, |at| match member {
        Fill::Shaped(filler) | Fill::Like(filler) => match filler {
            Filler::Zero => number(0.0, dtype),
            Filler::One => number(1.0, dtype),
            Filler::Argument => cast(inputs[inputs.len() - 1].scalar(), dtype),
        },
        Fill::ShapeOf => {
            inputs[0].shape().iter().zip(0..).fold(size(&0.into()), |others, (extent, axis): (_, i128)| {
                select(index(BinOp::Eq, &at[0], axis), size(extent), others)
            })
        }
        Fill::Size => size(&inputs[0].count()),
        Fill::OneHot => {
            let mut at = at.to_vec();
            let place = at.remove(job.call.attrs.axis(at.len()));
            let hot = inputs[0].at(&at);
            let wide = if hot.dtype.is_float() { real(hot.dtype) } else { DType::INT64 };
            let [on, off] = [1, 2].map(|input| cast(inputs[input].scalar(), dtype));
            select(apply(BinOp::Eq, cast(hot, wide), cast(place, wide)), on, off)
        }
    })
}
