//! Computes small integer expressions, for questions that are settled by trying every case.

use crate::base::scalar::{self, Scalar};
use crate::tir::ir::{Expr, ExprKind, Var};

/// The value of `expr` when `vars` have `values`. A float variable is compared as its integer is.
pub fn evaluate(expr: &Expr, vars: &[Var], values: &[i128]) -> Option<i128> {
    let inner = |part: &Expr| part.descend(|| evaluate(part, vars, values));
    let result = match &expr.kind {
        ExprKind::Int(value) => return Some(*value),
        ExprKind::Var(var) => return Some(values[vars.iter().position(|known| known == var)?]),
        ExprKind::Not(a) => return Some((inner(a)? == 0).into()),
        ExprKind::Select { condition, then, otherwise } => {
            return inner(if inner(condition)? != 0 { then } else { otherwise });
        }
        ExprKind::Cast(a) if a.dtype.is_integer() => scalar::cast(Scalar::Int(inner(a)?), expr.dtype),
        ExprKind::Binary(op, a, b) if expr.dtype.is_integer() => {
            let dtype = if a.dtype.is_integer() { a.dtype } else { crate::base::DType::INT32 };
            scalar::binary(*op, dtype, Scalar::Int(inner(a)?), Scalar::Int(inner(b)?))?
        }
        _ => return None,
    };
    if let Scalar::Int(value) = result { Some(value) } else { None }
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
