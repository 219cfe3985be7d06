//! Computes small integer expressions, for questions that are settled by trying every case.

use crate::base::DType;
use crate::base::scalar::{self, Scalar};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{Callee, Expr, ExprKind, Var};

/// The value of `expr` when its variables have `values`. A float variable is compared as its integer is.
pub fn evaluate(expr: &Expr, values: &[(Var, i128)]) -> Option<i128> {
    let dtype = expr.dtype;
    let part = |part: &Expr| expr.descend(|| evaluate(part, values));
    let choose = |condition: &Expr, a: &Expr, b: &Expr| part(if part(condition)? != 0 { a } else { b });
    let bits = |count: &Expr| u32::try_from(part(count)?).ok().filter(|&count| count < dtype.bits.into());
    let integer = |value: Scalar| if let Scalar::Int(value) = value { Some(value) } else { None };
    Some(match &expr.kind {
        _ if !dtype.is_scalar() => return None,
        ExprKind::Var(var) => values.iter().find(|(known, _)| known == var)?.1,
        ExprKind::Select { condition, then, otherwise } => choose(condition, then, otherwise)?,
        _ if !dtype.is_integer() => return None,
        ExprKind::Int(value) => *value,
        ExprKind::Not(a) => (part(a)? == 0).into(),
        ExprKind::Cast(a) if a.dtype.is_integer() => integer(scalar::cast(Scalar::Int(part(a)?), dtype))?,
        ExprKind::Binary(op, a, b) => {
            let operands = if a.dtype.is_integer() { a.dtype } else { DType::INT32 };
            integer(scalar::binary(*op, operands, Scalar::Int(part(a)?), Scalar::Int(part(b)?))?)?
        }
        ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
            (Intrinsic::Likely, [a]) => part(a)?,
            (Intrinsic::IfThenElse, [condition, a, b]) => choose(condition, a, b)?,
            (Intrinsic::BitwiseAnd, [a, b]) => part(a)? & part(b)?,
            (Intrinsic::BitwiseOr, [a, b]) => part(a)? | part(b)?,
            (Intrinsic::BitwiseXor, [a, b]) => part(a)? ^ part(b)?,
            (Intrinsic::ShiftLeft, [a, b]) => scalar::wrap(part(a)? << bits(b)?, dtype),
            (Intrinsic::ShiftRight, [a, b]) => part(a)? >> bits(b)?,
            _ => return None,
        },
        _ => return None,
    })
}

/// Every combination of values from `ranges`. Their number must fit in a `usize`.
pub fn combinations(ranges: &[std::ops::Range<i128>]) -> impl Iterator<Item = Vec<i128>> {
    let lengths: Vec<usize> = ranges.iter().map(|range| (range.end - range.start).max(0) as usize).collect();
    (0..lengths.iter().product()).map(move |mut rest: usize| {
        let digit = |(range, length): (&std::ops::Range<i128>, &usize)| {
            let value = range.start + (rest % length) as i128;
            rest /= length;
            value
        };
        ranges.iter().zip(&lengths).map(digit).collect()
    })
}
