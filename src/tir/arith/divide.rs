//! Floor division and remainder of simplified integers.

use super::sum::{Digit, by_constant, write};
use super::{Analyzer, Interval, Linear};
use crate::base::scalar::gcd;
use crate::base::{DType, Span, with_stack};
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// `sum` as `whole * divisor + rest`, where `whole` takes the terms that `divisor` divides.
fn split(sum: &Linear, divisor: i128) -> (Linear, Linear) {
    let (whole, rest): (Vec<_>, Vec<_>) = sum.terms.iter().cloned().partition(|term| term.1 % divisor == 0);
    let whole = whole.into_iter().map(|(atom, coefficient)| (atom, coefficient / divisor)).collect();
    let moved = if sum.constant % divisor == 0 { sum.constant } else { 0 };
    (Linear { terms: whole, constant: moved / divisor }, Linear { terms: rest, constant: sum.constant - moved })
}

fn operation(op: BinOp, dividend: &Expr, divisor: i128) -> Linear {
    Linear::atom(&Expr::binary(op, dividend.clone(), Expr::int(divisor, dividend.dtype), dividend.span))
}

/// TVM takes apart only the remainders of such sums, and users compare our text with its.
fn is_short(sum: &Linear) -> bool {
    sum.terms.len() <= 2
}

fn is_in(value: i128, dtype: DType) -> bool {
    dtype.int_range().contains(&value)
}

impl Analyzer {
    /// `dividend // divisor`, for a positive divisor.
    pub(super) fn quotient(&self, dividend: &Expr, divisor: i128) -> Linear {
        let sum = Linear::of(dividend);
        if divisor == 1 {
            return if sum.is_written_in(dividend.dtype) { sum } else { Linear::atom(dividend) };
        }
        let found = self.is_exact(&sum, dividend.dtype).then(|| {
            let (whole, rest) = split(&sum, divisor);
            let is_new = !whole.terms.is_empty() || whole.constant != 0;
            whole.plus(&with_stack(|| self.quotient_of_rest(&rest, divisor, dividend.dtype, is_new))?, 1)
        });
        found
            .flatten()
            .filter(|found| found.is_written_in(dividend.dtype))
            .unwrap_or_else(|| operation(BinOp::FloorDiv, dividend, divisor))
    }

    /// `is_new` says that the program did not compute `rest`, which might therefore overflow.
    fn quotient_of_rest(&self, rest: &Linear, divisor: i128, dtype: DType, is_new: bool) -> Option<Linear> {
        if let Some(period) = self.period(rest, divisor) {
            return Some(Linear::constant(period));
        }
        if let Some((step, high, _)) = self.split_off_low(rest, divisor, dtype)
            && (is_short(rest) || Linear::of(&high).terms.len() == 1)
        {
            return Some(self.quotient(&high, divisor / step));
        }
        if let Some((inner, lower)) = rest.as_atom().and_then(|atom| by_constant(atom, BinOp::FloorDiv))
            && let Some(both) = lower.checked_mul(divisor).filter(|&both| is_in(both, dtype))
        {
            return Some(self.quotient(inner, both));
        }
        (!is_new || self.fits(rest, dtype)).then(|| operation(BinOp::FloorDiv, &write(rest, dtype), divisor))
    }

    /// `dividend % divisor`, for a positive divisor.
    pub(super) fn remainder(&self, dividend: &Expr, divisor: i128) -> Linear {
        let (sum, dtype) = (Linear::of(dividend), dividend.dtype);
        // Wrapping around changes no remainder by a power of two.
        let ignores_overflow = divisor.count_ones() == 1;
        let found = (ignores_overflow || self.is_exact(&sum, dtype)).then(|| {
            let (_, rest) = split(&sum, divisor);
            if let Some(known) = self.modular_of_sum(&rest).remainder(divisor) {
                return Some(Linear::constant(known));
            }
            let mut least = Linear { constant: rest.constant.rem_euclid(divisor), ..rest.clone() };
            if is_short(&rest) {
                least.terms.iter_mut().filter(|term| term.1 > divisor).for_each(|term| term.1 %= divisor);
            }
            let simpler = |rest: &Linear| with_stack(|| self.remainder_of_rest(rest, divisor, dtype));
            simpler(&rest).or_else(|| simpler(&least)).or_else(|| {
                let safe = [least, rest].into_iter().find(|rest| ignores_overflow || self.fits(rest, dtype))?;
                Some(operation(BinOp::FloorMod, &write(&safe, dtype), divisor))
            })
        });
        found
            .flatten()
            .filter(|found| found.is_written_in(dtype))
            .unwrap_or_else(|| operation(BinOp::FloorMod, dividend, divisor))
    }

    fn remainder_of_rest(&self, rest: &Linear, divisor: i128, dtype: DType) -> Option<Linear> {
        if let Some(period) = self.period(rest, divisor) {
            return rest.clone().plus(&Linear::constant(period), -divisor);
        }
        if let Some((step, high, low)) = self.split_off_low(rest, divisor, dtype).filter(|_| is_short(rest)) {
            return self.remainder(&high, divisor / step).times(step)?.plus(&low, 1);
        }
        let Digit { base, lower, upper } = Digit::of(rest.as_atom()?);
        let span = lower.checked_mul(divisor).filter(|&span| is_in(span, dtype))?;
        if upper.map_or(lower == 1, |upper| upper % span != 0) {
            return None;
        }
        Some(self.quotient(&write(&self.remainder(base, span), dtype), lower))
    }

    /// `sum // divisor`, if that is always the same.
    fn period(&self, sum: &Linear, divisor: i128) -> Option<i128> {
        let within_one =
            |Interval { min, max }| Some(min.div_euclid(divisor)).filter(|&q| q == max.div_euclid(divisor));
        let has_conditions = self.inequalities().next().is_some();
        within_one(self.interval(sum)).or_else(|| has_conditions.then(|| within_one(self.range(sum)))?)
    }

    /// `sum` as `high * step + low`, with `low` from 0 up to `step`, which divides `divisor`.
    fn split_off_low(&self, sum: &Linear, divisor: i128, dtype: DType) -> Option<(i128, Expr, Linear)> {
        let mut steps: Vec<i128> = sum.terms.iter().map(|term| gcd(term.1, divisor)).filter(|&step| step > 1).collect();
        steps.sort_unstable();
        steps.dedup();
        steps.into_iter().rev().find_map(|step| {
            let (high, low) = split(sum, step);
            let carry = self.period(&low, step)?;
            let (high, low) = (high.shifted(carry)?, low.plus(&Linear::constant(carry), -step)?);
            // `high` is `sum // step`, so it is within the type if `sum` is.
            (self.fits(&high, dtype) || self.fits(sum, dtype)).then(|| (step, write(&high, dtype), low))
        })
    }

    /// `a op b` for any of the four integer divisions.
    pub(super) fn divide(&self, op: BinOp, a: &Expr, b: &Expr, span: Span) -> Option<Expr> {
        let is_quotient = matches!(op, BinOp::Div | BinOp::FloorDiv);
        let truncates = matches!(op, BinOp::Div | BinOp::Mod);
        if truncates && b.as_int() != Some(1) && !self.is_at_least(&self.form(a), 0) {
            return None;
        }
        let result = match b.as_int() {
            Some(divisor @ 1..) if is_quotient => self.quotient(a, divisor),
            Some(divisor @ 1..) => self.remainder(a, divisor),
            Some(_) => return None,
            None => self.divide_by_size(a, b, is_quotient, span)?,
        };
        // A truncating division is the cheaper one, so it stays unless none is left.
        let is_division = |atom: &Expr| matches!(atom.kind, ExprKind::Binary(BinOp::FloorDiv | BinOp::FloorMod, ..));
        (!truncates || !result.terms.iter().any(|term| is_division(&term.0))).then(|| write(&result, a.dtype))
    }

    /// Divides `i * n + j` by `n`, given that `j` is from 0 up to `n`.
    fn divide_by_size(&self, dividend: &Expr, size: &Expr, is_quotient: bool, span: Span) -> Option<Linear> {
        let sum = Some(Linear::of(dividend)).filter(|sum| self.is_exact(sum, dividend.dtype))?;
        let (mut whole, mut rest) = (Linear::default(), Linear::constant(sum.constant));
        for (atom, coefficient) in &sum.terms {
            match self.without_factor(atom, size, span) {
                Some(other) => whole = whole.plus(&Linear::of(&other), *coefficient)?,
                None => rest = rest.plus(&Linear::atom(atom), *coefficient)?,
            }
        }
        let room = self.form(size).plus(&rest, -1)?;
        let is_small = rest.as_constant() == Some(0) || self.is_at_least(&rest, 0) && self.is_at_least(&room, 1);
        is_small.then_some(if is_quotient { whole } else { rest })
    }

    fn without_factor(&self, product: &Expr, factor: &Expr, span: Span) -> Option<Expr> {
        if product == factor {
            return Some(Expr::int(1, factor.dtype));
        }
        let ExprKind::Binary(BinOp::Mul, a, b) = &product.kind else { return None };
        let times = |part: Option<Expr>, other: &Expr| Some(self.canonical(BinOp::Mul, &part?, other, span));
        self.measure(product).is_exact.then_some(())?;
        product.descend(|| {
            times(self.without_factor(b, factor, span), a).or_else(|| times(self.without_factor(a, factor, span), b))
        })
    }
}
