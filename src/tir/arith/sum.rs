//! The canonical form of a sum, which is also the form that TVM prints.

use super::bounds::widens;
use super::{Analyzer, Linear};
use crate::base::{DType, Span};
use crate::tir::ir::{BinOp, Expr, ExprKind};
use std::cmp::Reverse;

/// `base % upper // lower`, where either step may be missing.
pub(super) struct Digit<'e> {
    pub base: &'e Expr,
    pub lower: i128,
    pub upper: Option<i128>,
}

/// The dividend and the divisor, if `expr` is `op` by a positive constant.
pub(super) fn by_constant(expr: &Expr, op: BinOp) -> Option<(&Expr, i128)> {
    match &expr.kind {
        ExprKind::Binary(found, a, b) if *found == op => Some((a, b.as_int().filter(|&divisor| divisor > 0)?)),
        _ => None,
    }
}

impl Digit<'_> {
    pub fn of(atom: &Expr) -> Digit<'_> {
        let (inner, lower) = by_constant(atom, BinOp::FloorDiv).unwrap_or((atom, 1));
        match by_constant(inner, BinOp::FloorMod) {
            Some((base, upper)) => Digit { base, lower, upper: Some(upper) },
            None => Digit { base: inner, lower, upper: None },
        }
    }
}

/// `sum` with its most significant terms first.
pub(super) fn write(sum: &Linear, dtype: DType) -> Expr {
    let mut sum = sum.clone();
    sum.terms.sort_by_key(|(atom, coefficient)| {
        let Digit { lower, upper, .. } = Digit::of(atom);
        let is_choice = *coefficient == 1 && matches!(atom.kind, ExprKind::Binary(BinOp::Min | BinOp::Max, ..));
        Reverse((*coefficient, lower, upper.unwrap_or(i128::MAX), is_choice))
    });
    sum.to_expr(dtype)
}

fn weight(sum: &Linear) -> u32 {
    sum.terms.iter().map(|(atom, _)| atom.size + 1).sum()
}

impl Analyzer {
    /// `a op b` for `+`, `-` or `*` of two simplified integers.
    pub(super) fn canonical(&self, op: BinOp, a: &Expr, b: &Expr, span: Span) -> Expr {
        let whole = match (op, &a.kind, b.as_int()) {
            // The constant of a product goes last, where it is the term's coefficient.
            (BinOp::Mul, ExprKind::Binary(BinOp::Mul, a, factor), None) if factor.as_int().is_some() => {
                Expr::binary(op, Expr::binary(op, a.clone(), b.clone(), span), factor.clone(), span)
            }
            _ => Expr::binary(op, a.clone(), b.clone(), span),
        };
        let sum = self.join_digits(Linear::of(&whole));
        if sum.is_written_in(a.dtype) { write(&sum, a.dtype) } else { whole }
    }

    /// Puts the digits of a number back together, as in `x // 4 * 4 + x % 4`.
    pub(super) fn join_digits(&self, mut sum: Linear) -> Linear {
        while let Some(shorter) = sum.terms.iter().find_map(|term| self.join_with(&sum, term)) {
            sum = shorter;
        }
        sum
    }

    fn join_with(&self, sum: &Linear, (atom, coefficient): &(Expr, i128)) -> Option<Linear> {
        let (dividend, divisor) = by_constant(atom, BinOp::FloorDiv)?;
        let below = sum.terms.iter().map(|(other, _)| Digit::of(other)).filter(|digit| digit.upper == Some(divisor));
        // `x - x // 4 * 4` has no lower digit, but becomes one.
        let lowers = below.map(|digit| digit.lower).chain((*coefficient < 0).then_some(1));
        let mut lowers = lowers.filter(|&lower| divisor % lower == 0 && coefficient % (divisor / lower) == 0);
        lowers.find_map(|lower| {
            // With `c` a multiple of `l`: `x // c * (c / l)` is `x // l - x % c // l`.
            let times = coefficient / (divisor / lower);
            let remainder = write(&self.remainder(dividend, divisor), atom.dtype);
            let joined = sum.clone().plus(&Linear::atom(atom), -coefficient)?;
            let joined = joined.plus(&self.quotient(dividend, lower), times)?;
            joined
                .plus(&self.quotient(&remainder, lower), -times)
                .filter(|joined| joined.terms.len() < sum.terms.len() && weight(joined) < weight(sum))
        })
    }

    /// A simplified integer as another type of integer, with the conversion moved to its variables.
    pub(super) fn convert(&self, value: &Expr, dtype: DType) -> Expr {
        let cast = |value: &Expr| Expr::new(ExprKind::Cast(value.clone()), dtype, value.span);
        let keeps = |sum: &Linear| widens(value.dtype, dtype) || self.fits(sum, dtype);
        let sum = Linear::of(value);
        if !self.is_exact(&sum, value.dtype)
            || !keeps(&sum)
            || !sum.terms.iter().all(|term| keeps(&Linear::atom(&term.0)))
        {
            return cast(value);
        }
        let convert_atom = |atom: &Expr| match &atom.kind {
            ExprKind::Cast(inner) if inner.dtype == dtype && widens(dtype, atom.dtype) => inner.clone(),
            ExprKind::Cast(inner) if widens(inner.dtype, atom.dtype) => cast(inner),
            ExprKind::Binary(op @ (BinOp::FloorDiv | BinOp::FloorMod), a, b)
                if by_constant(atom, *op).is_some() && [a, b].into_iter().all(|part| keeps(&Linear::atom(part))) =>
            {
                let [a, b] = [a, b].map(|part| atom.descend(|| self.convert(part, dtype)));
                Expr::binary(*op, a, b, atom.span)
            }
            _ => cast(atom),
        };
        let add = |total: Linear, (atom, times): &(Expr, i128)| total.plus(&Linear::of(&convert_atom(atom)), *times);
        sum.terms
            .iter()
            .try_fold(Linear::constant(sum.constant), add)
            .filter(|sum| sum.is_written_in(dtype))
            .map_or_else(|| cast(value), |sum| write(&sum, dtype))
    }
}
