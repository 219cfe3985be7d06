//! Which variables the values of some sums determine, and how.

use super::sum::{Source, Term, reach};
use super::{Size, Sum};
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, Var};

/// What is known of the sources. Each has its value too, if the equations had theirs.
#[derive(Default)]
pub struct Solution {
    sources: Vec<(Source, Option<Expr>)>,
    digits: Vec<(Term, Option<Expr>)>,
}

/// Reads the digits out of each sum, most significant first, and puts the digits of each source together.
pub fn solve(equations: impl IntoIterator<Item = (Sum, Option<Expr>)>) -> Solution {
    let without_offset = |(sum, value): (Sum, Option<Expr>)| {
        let value = value.map(|value| value.clone() - sum.offset.to_expr(value.dtype));
        (sum.terms, value)
    };
    let mut pending: Vec<_> = equations.into_iter().map(without_offset).collect();
    let mut solution = Solution::default();
    loop {
        let known = solution.sources.len();
        pending.iter_mut().for_each(|(terms, value)| solution.read_digits(terms, value));
        for at in 0..solution.digits.len() {
            let source = &solution.digits[at].0.source;
            let Some(value) = solution.known(source).is_none().then(|| solution.spell(source)).flatten() else {
                continue;
            };
            if let Source::Sum(sum, _) = source {
                pending.push(without_offset((Sum::clone(sum), value.clone())));
            }
            solution.sources.push((source.clone(), value));
        }
        pending.retain(|(terms, _)| !terms.is_empty());
        if pending.is_empty() || solution.sources.len() == known {
            return solution;
        }
    }
}

impl Solution {
    pub fn determines(&self, var: &Var) -> bool {
        self.known(&Source::Var(var.clone(), None)).is_some()
    }

    /// How far `var` is from the start of its range.
    pub fn value(&self, var: &Var) -> Option<Expr> {
        Some(build::cast(self.known(&Source::Var(var.clone(), None))?.clone()?, var.dtype()))
    }

    fn known(&self, source: &Source) -> Option<&Option<Expr>> {
        self.sources.iter().find(|(known, _)| known == source).map(|(_, value)| value)
    }

    /// Takes from an equation the terms that are known, and those that are too large for the rest to add up to.
    fn read_digits(&mut self, terms: &mut Vec<Term>, value: &mut Option<Expr>) {
        let take = |value: &mut Option<Expr>, term: &Term, digit: Option<Expr>| {
            *value = value.take().zip(digit).map(|(all, digit)| all.clone() - digit * term.scale.to_expr(all.dtype));
        };
        terms.retain(|term| {
            let known = self.known(&term.source);
            known.into_iter().for_each(|source| take(value, term, source.clone().map(|source| term.digit(source))));
            known.is_none()
        });
        terms.sort_by_key(|term| term.scale.rank());
        while let Some((top, rest)) = terms.split_last()
            && reach(rest).is_some_and(|reach| reach.is_at_most(&top.scale.abs()))
        {
            let digit = value.clone().and_then(|all| top_digit(all, top, rest));
            take(value, top, digit.clone());
            self.digits.extend(terms.pop().map(|top| (top, digit)));
        }
    }

    /// The value of `source`, if its known digits are all that it has.
    fn spell(&self, source: &Source) -> Option<Option<Expr>> {
        let (mut lower, mut value, extent) = (Size::ONE, None::<Option<Expr>>, source.extent());
        loop {
            let is_next = |(term, _): &&(Term, _)| term.lower == lower && term.source == *source;
            let (term, digit) = self.digits.iter().find(is_next)?;
            let part = digit.clone().map(|digit| {
                let dtype = source.widened(digit.dtype);
                build::cast(digit, dtype) * lower.to_expr(dtype)
            });
            let sum = value.map_or(part.clone(), |below| part.zip(below).map(|(part, below)| part + below));
            match term.modulus.as_ref().map(|modulus| lower.times(modulus)) {
                Some(next) if next == lower => return None,
                Some(next) if !extent.as_ref().is_some_and(|extent| extent.is_at_most(&next)) => lower = next,
                _ => return Some(sum),
            }
            value = Some(sum);
        }
    }
}

/// The digit of `top` in a sum whose other terms are `rest`, and whose value is `all`.
fn top_digit(all: Expr, top: &Term, rest: &[Term]) -> Option<Expr> {
    let dtype = all.dtype;
    let is_negative = top.scale.constant < 0;
    let mut all = if is_negative { Expr::int(0, dtype) - all } else { all };
    // A term of the other sign would borrow from the digit, so it is counted from its far end.
    for term in rest.iter().filter(|term| (term.scale.constant < 0) != is_negative) {
        all = all + (term.extent()?.to_expr(dtype) - 1) * term.scale.abs().to_expr(dtype);
    }
    Some(build::binary(BinOp::FloorDiv, all, top.scale.abs().to_expr(dtype)))
}
