//! Decides conditions, by subtracting known inequalities from the one in question.

use super::analyzer::{MAX_SIZE, opposite};
use super::{Analyzer, Interval, Linear};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// How many inequalities one proof may combine, and how many sums a search for one may try.
const DEPTH: u32 = 4;
const FUEL: u32 = 60;

impl Analyzer {
    /// Whether `condition` certainly holds. For a vector, in every lane.
    pub fn proves(&mut self, condition: &Expr) -> bool {
        let simple = self.simplify(condition);
        self.decide(simple.lane()) == Some(true)
    }

    /// The value of a simplified condition, if that is certain.
    pub fn decide(&self, condition: &Expr) -> Option<bool> {
        self.decide_through(condition, 2)
    }

    /// `names` is how many named conditions deep it may look.
    fn decide_through(&self, condition: &Expr, names: u32) -> Option<bool> {
        let inner = |part: &Expr| part.descend(|| self.decide_through(part, names));
        let found = match (&condition.kind, condition.as_call_to(Intrinsic::Likely)) {
            _ if condition.size > MAX_SIZE => return None,
            (ExprKind::Int(value), _) => return Some(*value != 0),
            (_, Some([part])) => inner(part),
            (ExprKind::Not(part), _) => inner(part).map(|value| !value),
            (ExprKind::Var(var), _) if names > 0 => {
                self.definition(var).and_then(|value| self.decide_through(value, names - 1))
            }
            (ExprKind::Binary(op, a, b), _) if op.is_logical() => {
                let settles = Some(*op == BinOp::Or);
                let (a, b) = (inner(a), inner(b));
                if a == settles || b == settles { settles } else { a.and(b) }
            }
            (ExprKind::Binary(op, a, b), _) if op.is_comparison() && a.dtype.is_integer() => {
                self.decide_comparison(*op, a, b)
            }
            _ => None,
        };
        found.or_else(|| self.recall(condition))
    }

    pub(super) fn decide_comparison(&self, op: BinOp, a: &Expr, b: &Expr) -> Option<bool> {
        let excess = self.form(a).plus(&self.form(b), -1)?;
        let deficit = excess.times(-1)?;
        // A sum that is taken not to overflow can have a wider range than its type.
        let (left, right) = (self.measure(a).interval, self.measure(b).interval);
        let above = |by: i128| left.min - right.max >= by || self.is_at_least(&excess, by);
        let below = |by: i128| right.min - left.max >= by || self.is_at_least(&deficit, by);
        let holds = |op: BinOp| match op {
            BinOp::Lt => below(1),
            BinOp::Le => below(0),
            BinOp::Gt => above(1),
            BinOp::Ge => above(0),
            BinOp::Eq => above(0) && below(0),
            _ => above(1) || below(1) || a.dtype.is_scalar() && self.modular_of_sum(&excess).excludes_zero(),
        };
        if holds(op) { Some(true) } else { holds(opposite(op)).then_some(false) }
    }

    pub(super) fn is_at_least(&self, sum: &Linear, bound: i128) -> bool {
        // Short proofs first, so that the fuel is not all spent on one long dead end.
        [1, DEPTH].into_iter().any(|depth| self.least(sum, bound, depth, &mut { FUEL }) >= bound)
    }

    /// The range of a sum, given the conditions too.
    pub(super) fn range(&self, sum: &Linear) -> Interval {
        let interval = self.interval(sum);
        let is_plain = |(atom, _): &(Expr, i128)| atom.as_var().is_some_and(|var| self.definition(var).is_none());
        if self.inequalities().next().is_none() && sum.terms.iter().all(is_plain) {
            return interval;
        }
        let least = |sum: &Linear| self.least(sum, i128::MAX, 2, &mut { FUEL });
        let (min, max) = (least(sum), sum.times(-1).map_or(interval.max, |negated| -least(&negated)));
        Interval::new(min, max.max(min)).within(interval)
    }

    /// A lower bound of `sum`. The search ends as soon as it has one that reaches `goal`.
    fn least(&self, sum: &Linear, goal: i128, depth: u32, fuel: &mut u32) -> i128 {
        let Interval { min: mut best, max } = self.interval(sum);
        if best >= goal || depth == 0 || max < goal && goal != i128::MAX {
            return best;
        }
        for (atom, coefficient) in &sum.terms {
            let own = self.inequalities_of(atom);
            for known in self.inequalities().chain(&own) {
                let Some(share) = known.coefficient(atom).filter(|share| share.signum() == coefficient.signum()) else {
                    continue;
                };
                if *fuel == 0 {
                    return best;
                }
                *fuel -= 1;
                // `sum * scale` is `rest` plus something that is not negative.
                let scale = share.abs();
                let Some(rest) = sum.times(scale).and_then(|sum| sum.plus(known, -coefficient.abs())) else { continue };
                let goal_of_rest =
                    if goal == i128::MAX { goal } else { (goal - 1).saturating_mul(scale).saturating_add(1) };
                let bound = self.least(&rest, goal_of_rest, depth - 1, fuel);
                if bound > -i128::MAX {
                    best = best.max(-(-bound).div_euclid(scale));
                }
                if best >= goal {
                    return best;
                }
            }
            if let Some(cases) = self.cases(sum, atom, *coefficient).filter(|_| *fuel > 0) {
                *fuel -= 1;
                let [a, b] = cases.map(|case| self.least(&case, goal, depth - 1, fuel));
                best = best.max(a.min(b));
            }
        }
        best
    }

    /// The two sums that `sum` may equal, if `atom` is a choice whose least value is wanted.
    pub(super) fn cases(&self, sum: &Linear, atom: &Expr, coefficient: i128) -> Option<[Linear; 2]> {
        let ExprKind::Binary(op, a, b) = &atom.kind else { return None };
        if !atom.dtype.is_scalar() || *op != if coefficient > 0 { BinOp::Min } else { BinOp::Max } {
            return None;
        }
        let rest = sum.clone().plus(&Linear::atom(atom), -coefficient)?;
        Some([rest.clone().plus(&self.form(a), coefficient)?, rest.plus(&self.form(b), coefficient)?])
    }

    /// The sums that are not negative because of what `atom` is.
    fn inequalities_of(&self, atom: &Expr) -> Vec<Linear> {
        let own = Linear::atom(atom);
        let under = |other: &Expr| self.form(other).plus(&own, -1);
        let over = |other: &Expr| under(other)?.times(-1);
        let found = match &atom.kind {
            _ if !atom.dtype.is_scalar() => return Vec::new(),
            ExprKind::Var(var) => match self.definition(var) {
                Some(value) => [under(value), over(value)],
                None => return Vec::new(),
            },
            ExprKind::Binary(BinOp::Min, a, b) => [under(a), under(b)],
            ExprKind::Binary(BinOp::Max, a, b) => [over(a), over(b)],
            ExprKind::Binary(op @ (BinOp::FloorDiv | BinOp::Div), a, b) => match b.as_int() {
                Some(divisor @ 1..) if *op == BinOp::FloorDiv || self.measure(a).interval.min >= 0 => {
                    let remainder = self.form(a).plus(&own, -divisor);
                    let room = remainder.as_ref().and_then(|remainder| remainder.times(-1)?.shifted(divisor - 1));
                    [remainder, room]
                }
                _ => return Vec::new(),
            },
            ExprKind::Binary(BinOp::FloorMod, _, b) if b.as_int().is_none() && self.measure(b).interval.min >= 0 => {
                [under(b).and_then(|room| room.shifted(-1)), None]
            }
            _ => return Vec::new(),
        };
        found.into_iter().flatten().collect()
    }
}
