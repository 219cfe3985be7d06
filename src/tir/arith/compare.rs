//! The canonical form of a comparison of simplified integers.

use super::sum::{by_constant, write};
use super::{Analyzer, Linear};
use crate::base::scalar::gcd;
use crate::base::{DType, Span};
use crate::tir::ir::{BinOp, Expr};

impl Analyzer {
    /// `a op b`, where `op` is `<`, `<=`, `==` or `!=`, with less on each side.
    pub(super) fn compare(&self, op: BinOp, a: &Expr, b: &Expr, span: Span) -> Option<Expr> {
        let dtype = a.dtype;
        let sides = [a, b].map(Linear::of);
        if !sides.iter().all(|side| self.is_exact(side, dtype)) {
            return None;
        }
        let [mut left, mut right] = sides.clone();
        for (atom, on_left) in &sides[0].terms {
            if let Some(on_right) = right.coefficient(atom) {
                let shared = on_right.min(*on_left);
                left = left.plus(&Linear::atom(atom), -shared)?;
                right = right.plus(&Linear::atom(atom), -shared)?;
            }
        }
        let gap = std::mem::take(&mut right.constant) - std::mem::take(&mut left.constant);
        let (op, left, right) = match (left.terms.is_empty(), right.terms.is_empty()) {
            (true, true) => return None,
            (false, true) => self.against_constant(op, left, gap, true, dtype)?,
            (true, false) => self.against_constant(op, right, -gap, false, dtype)?,
            (false, false) => match (op, gap) {
                (_, 0) => (op, left, right),
                (BinOp::Lt, 1) => (BinOp::Le, left, right),
                (BinOp::Le, -1) => (BinOp::Lt, left, right),
                _ if sides.iter().any(|side| side.constant == 0) => {
                    (op, left.shifted(sides[0].constant)?, right.shifted(sides[1].constant)?)
                }
                (_, ..0) => (op, left.shifted(-gap)?, right),
                _ => (op, left, right.shifted(gap)?),
            },
        };
        let is_safe = |side: &Linear| {
            self.fits(side, dtype)
                || sides.iter().any(|old| old.distance_from(side) == Some(0))
                || shrinks(self, side, &sides)
        };
        (is_safe(&left) && is_safe(&right)).then(|| Expr::binary(op, write(&left, dtype), write(&right, dtype), span))
    }

    /// `sum op bound`, or `bound op sum` unless `is_left`.
    fn against_constant(
        &self,
        op: BinOp,
        mut sum: Linear,
        mut bound: i128,
        mut is_left: bool,
        dtype: DType,
    ) -> Option<(BinOp, Linear, Linear)> {
        if sum.terms.iter().all(|term| term.1 < 0) {
            (sum, bound, is_left) = (sum.times(-1)?, -bound, !is_left);
        }
        if matches!(op, BinOp::Eq | BinOp::Ne) {
            return Some((op, sum, Linear::constant(bound)));
        }
        // Each of the four forms asks on which side of `limit` the sum is: below it, or not.
        let adjustment = i128::from((op == BinOp::Le) == is_left);
        let mut limit = bound + adjustment;
        loop {
            let factor = sum.terms.iter().fold(0, |factor, term| gcd(factor, term.1));
            sum.terms.iter_mut().for_each(|term| term.1 /= factor);
            limit = -(-limit).div_euclid(factor);
            if !(op == BinOp::Lt && is_left && self.drop_low_terms(&mut sum, limit)) {
                break;
            }
        }
        while let Some((dividend, divisor)) = sum.as_atom().and_then(|atom| by_constant(atom, BinOp::FloorDiv)) {
            let mut inner = Linear::of(dividend);
            let wider = limit.checked_mul(divisor)?.checked_sub(inner.constant)?;
            let is_exact = self.is_exact(&inner, dtype);
            inner.constant = 0;
            if !is_exact || !self.fits(&inner, dtype) || !dtype.int_range().contains(&(wider - adjustment)) {
                break;
            }
            (sum, limit) = (inner, wider);
        }
        let bound = Linear::constant(limit - adjustment);
        Some(if is_left { (op, sum, bound) } else { (op, bound, sum) })
    }

    /// Drops the terms that cannot change a comparison, such as a `j` from 0 to 3 in `i * 4 + j < 12`. Returns whether
    /// any term was dropped.
    fn drop_low_terms(&self, sum: &mut Linear, limit: i128) -> bool {
        let (low, high): (Vec<_>, Vec<_>) = sum.terms.iter().cloned().partition(|term| term.1 == 1);
        let step = high.iter().fold(limit, |step, term| gcd(step, term.1));
        let low = self.interval(&Linear { terms: low, constant: 0 });
        let drops = (1..sum.terms.len()).contains(&high.len()) && low.min >= 0 && low.max < step;
        if drops {
            sum.terms = high;
        }
        drops
    }
}

/// Whether `side` is between zero and one of `sides`, and so overflows only if that does.
fn shrinks(analyzer: &Analyzer, side: &Linear, sides: &[Linear]) -> bool {
    let is_below = |old: &Linear| old.clone().plus(side, -1).is_some_and(|gap| analyzer.interval(&gap).min >= 0);
    analyzer.interval(side).min >= 0 && sides.iter().any(is_below)
}
