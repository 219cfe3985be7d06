//! The clauses of a predicate, as bounds on sums.

use super::sum::{Source, Term, same_terms};
use super::{Size, Space, Sum};
use crate::base::DType;
use crate::tir::arith::Linear;
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// `terms < limit`, or else `limit <= terms`.
pub struct Bound {
    terms: Vec<Term>,
    pub limit: Linear,
    pub is_upper: bool,
}

impl Bound {
    pub fn of(clause: &Expr, space: &Space) -> Option<Bound> {
        let ExprKind::Binary(op, a, b) = &clause.kind else { return None };
        let (small, large, slack) = match op {
            BinOp::Lt => (a, b, 0),
            BinOp::Le => (a, b, 1),
            BinOp::Gt => (b, a, 0),
            BinOp::Ge => (b, a, 1),
            _ => return None,
        };
        let minus = Size::from(-1);
        let excess = space.sum(small).filter(|_| a.dtype.is_integer())?.plus(space.sum(large)?.times(&minus)?)?;
        let is_upper = excess.terms.first().is_none_or(|term| term.scale.constant > 0);
        Some(match is_upper {
            true => Bound { limit: excess.offset.times(-1)?.shifted(slack)?, terms: excess.terms, is_upper },
            false => {
                Bound { limit: excess.offset.clone().shifted(1 - slack)?, terms: excess.times(&minus)?.terms, is_upper }
            }
        })
    }

    /// Whether nothing in the clause varies.
    pub fn is_fixed(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether it holds at the first value of its terms, if it holds at any.
    pub fn trims_the_end(&self) -> bool {
        self.is_upper && self.terms.iter().all(Term::counts_up)
    }

    /// The bounded terms, if they count up from zero to a constant limit, with that limit.
    pub fn counter(&self) -> Option<(Sum, i128)> {
        let sum = Sum { terms: self.terms.clone(), offset: Linear::default() };
        let limit = self.limit.as_constant().filter(|&limit| limit > 0 && self.is_upper)?;
        self.terms.iter().all(|term| term.scale.constant > 0).then_some((sum, limit))
    }

    /// The same limit on the value of `sum`, if the bound is on all of its terms, or on the most significant ones.
    pub fn on(&self, sum: &Sum) -> Option<Linear> {
        if same_terms(&self.terms, &sum.terms) {
            return self.limit.clone().plus(&sum.offset, 1);
        }
        let (scale, rest) = self.within(sum)?;
        super::sum::reach(&rest)
            .filter(|reach| reach.is_at_most(&scale) && rest.iter().all(|t| t.scale.constant > 0))?;
        sum.offset.clone().plus(&self.limit, scale.as_int()?)
    }

    /// The scale at which the bounded terms are in `sum`, and its other terms.
    fn within(&self, sum: &Sum) -> Option<(Size, Vec<Term>)> {
        let first = self.terms.first()?;
        let scale = sum.terms.iter().find(|term| term.is_same_digit(first))?.scale.over(&first.scale)?;
        let is_bounded = |term: &&Term| {
            self.terms.iter().any(|own| own.is_same_digit(term) && own.scale.times(&scale) == term.scale)
        };
        let rest: Vec<Term> = sum.terms.iter().filter(|term| !is_bounded(term)).cloned().collect();
        (scale.constant > 0 && rest.len() + self.terms.len() == sum.terms.len()).then_some((scale, rest))
    }

    /// Makes the bounded terms one number with a smaller extent, wherever they are in `sum`, and says if they were.
    fn group(&self, sum: &mut Sum) -> bool {
        let mut is_found = false;
        for term in &mut sum.terms {
            if let Source::Sum(inner, _) = &mut term.source {
                is_found |= self.group(std::rc::Rc::make_mut(inner));
            }
        }
        let Some((scale, mut rest)) = self.within(sum) else { return is_found };
        let limit = Size::of(&self.limit.to_expr(DType::INT64));
        let grouped = Sum { terms: self.terms.clone(), offset: Linear::default() };
        rest.push(Term { scale, ..Term::whole(Source::Sum(grouped.into(), Some(limit))) });
        sum.terms = rest;
        true
    }
}

/// Takes into `sums` the bounds that trim a split which does not divide, and says for each whether it was taken.
///
/// `is_plain` says which limits may be the extent of a loop.
pub fn trimmed(sums: &mut [Sum], bounds: &[&Bound], is_plain: impl Fn(&Linear) -> bool) -> Vec<bool> {
    let mut taken = vec![false; bounds.len()];
    let copy = |bound: &&Bound| Sum { terms: bound.terms.clone(), offset: Linear::default() };
    let mut bounded: Vec<Sum> = bounds.iter().map(copy).collect();
    // A later split is inside an earlier one, and has the shorter clause.
    let mut order: Vec<usize> = (0..bounds.len()).collect();
    order.sort_by_cached_key(|&at| bounded[at].to_expr(DType::INT64).size);
    for (position, &at) in order.iter().enumerate() {
        let bound = Bound { terms: bounded[at].terms.clone(), limit: bounds[at].limit.clone(), is_upper: true };
        if bounds[at].is_upper && bound.limit.as_constant().is_none_or(|limit| limit > 0) && is_plain(&bound.limit) {
            sums.iter_mut().for_each(|sum| taken[at] |= bound.group(sum));
            order[position + 1..].iter().for_each(|&later| _ = bound.group(&mut bounded[later]));
        }
    }
    taken
}
