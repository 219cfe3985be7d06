//! Finds a condition, on what is known ahead of a loop nest, under which a comparison holds throughout the nest.
//!
//! The analyzer is that of the place of the comparison, and what it proves may rest on the nest's own conditions.
//! That is sound, since the answer only has to be right if that place is reached.

use super::{long, wide};
use crate::base::{DType, with_stack};
use crate::tir::arith::{Analyzer, Interval, Linear};
use crate::tir::build;
use crate::tir::conditions::{as_inequality, clauses};
use crate::tir::context::{Context, Fact};
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::visit::{for_each_var, uses_var};
use indexmap::IndexMap;

/// Each term of a bound stays below this, so that the bound itself cannot overflow an `int64`.
const MAX_TERM: i128 = 1 << 56;
/// How many sums one comparison may bound.
const FUEL: u32 = 200;

pub struct Ranges<'a> {
    analyzer: &'a mut Analyzer,
    /// The variables that the nest defines, outermost first, each with its first and last value if those are known.
    inner: IndexMap<Var, Option<[Linear; 2]>>,
    /// Sums that the conditions around the current place keep from being negative.
    guards: Vec<Linear>,
    marks: Vec<usize>,
    /// What the bounds that have been found so far rely on.
    conditions: Vec<Expr>,
    /// The values that those conditions keep within 32 bits.
    narrow: Vec<Expr>,
    fuel: u32,
}

impl Context for Ranges<'_> {
    fn enter(&mut self) {
        self.analyzer.enter();
        self.marks.push(self.guards.len());
    }

    fn leave(&mut self) {
        self.analyzer.leave();
        self.guards.truncate(self.marks.pop().unwrap_or(0));
    }

    fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Ranges(var, range) => {
                let (first, extent) = (self.sum(&range.min), self.sum(&range.extent));
                let last = extent.plus(&first, 1).and_then(|end| end.shifted(-1));
                let ends = last.filter(|_| range.min.as_int() == Some(0) || !self.analyzer.may_overflow(&range.end()));
                self.inner.insert(var.clone(), ends.map(|last| [first, last]));
            }
            Fact::Holds(condition) | Fact::Fails(condition) if self.guards.len() < 32 => {
                for clause in clauses(condition, matches!(fact, Fact::Holds(_))).iter().filter(|each| can_move(each)) {
                    let margin = self.margin(clause);
                    self.guards.extend(margin);
                }
            }
            _ => {}
        }
        self.analyzer.learn(fact);
    }
}

impl<'a> Ranges<'a> {
    pub fn new(analyzer: &'a mut Analyzer) -> Self {
        let (inner, guards, marks, conditions, narrow) = Default::default();
        Ranges { analyzer, inner, guards, marks, conditions, narrow, fuel: 0 }
    }

    pub fn define(&mut self, var: &Var) {
        self.inner.shift_remove(var);
        self.inner.insert(var.clone(), None);
    }

    /// Clauses that name nothing in the nest, cannot fail, and together make `comparison` hold here.
    pub fn sufficient(&mut self, comparison: &Expr) -> Option<Vec<Expr>> {
        (self.conditions, self.narrow, self.fuel) = (Vec::new(), Vec::new(), FUEL);
        let margin = self.margin(comparison)?;
        let least = self.bound(&margin, false)?;
        self.require(&long(0), &least)?;
        Some(std::mem::take(&mut self.conditions))
    }

    fn sum(&mut self, value: &Expr) -> Linear {
        let simple = self.analyzer.simplify(value);
        self.analyzer.form(&simple)
    }

    /// A sum that is not negative exactly when `comparison` holds.
    fn margin(&mut self, comparison: &Expr) -> Option<Linear> {
        let (less, gap, greater) = as_inequality(comparison).filter(|(less, ..)| less.dtype.is_scalar())?;
        self.sum(greater).plus(&self.sum(less), -1)?.shifted(-gap)
    }

    /// Adds the condition `a <= b`. It gives nothing if that is certain to fail.
    fn require(&mut self, a: &Expr, b: &Expr) -> Option<()> {
        let clause = build::binary(BinOp::Le, a.clone(), b.clone());
        let simple = self.analyzer.simplify(&clause);
        match self.analyzer.decide(&simple) {
            Some(holds) => return holds.then_some(()),
            // Simplifying may bring in a name from the nest, or rely on one of its conditions to avoid a division.
            None => self.conditions.push(if self.varies(&simple) { clause } else { simple }),
        }
        Some(())
    }

    fn varies(&self, atom: &Expr) -> bool {
        !can_move(atom) || uses_var(atom, |var| self.inner.contains_key(var))
    }

    /// `value`, on the condition that it is no further from zero than `limit`.
    fn limited(&mut self, value: Expr, limit: i128) -> Option<Expr> {
        let is_narrow = limit >= 1 << 32 && self.narrow.contains(&value);
        if !is_narrow && !Interval::new(-limit, limit).contains(self.analyzer.rough_bounds(&value)) {
            self.require(&long(-limit), &value)?;
            self.require(&value, &long(limit))?;
        }
        Some(value)
    }

    /// The most that `sum` can be in the nest if `is_upper`, and else the least, as an `int64`.
    fn bound(&mut self, sum: &Linear, is_upper: bool) -> Option<Expr> {
        self.fuel = self.fuel.checked_sub(1)?;
        // The innermost variable goes first, since its range may cancel against those outside it.
        let depth = |(atom, _): &&(Expr, i128)| {
            let mut deepest = 0;
            for_each_var(atom, |var| deepest = deepest.max(self.inner.get_index_of(var).unwrap_or(0)));
            deepest
        };
        let Some((atom, scale)) = sum.terms.iter().filter(|term| self.varies(&term.0)).max_by_key(depth).cloned()
        else {
            let add = |total: Expr, (atom, scale): &(Expr, i128)| {
                (atom.dtype != DType::UINT64).then_some(())?;
                Some(total + self.limited(wide(atom), MAX_TERM / scale.abs())? * *scale)
            };
            return sum.terms.iter().try_fold(long(Some(sum.constant).filter(|by| by.abs() <= MAX_TERM)?), add);
        };
        let sign = if is_upper { 1 } else { -1 };
        let cancelled = self.guards.iter().rev().find_map(|guard| {
            let own = guard.coefficient(&atom).filter(|own| scale % own == 0 && scale / own * sign < 0)?;
            sum.clone().plus(guard, -scale / own).filter(|rest| rest.terms.iter().all(|term| !self.varies(&term.0)))
        });
        let by_guard = cancelled.and_then(|rest| self.attempt(|this| this.bound(&rest, is_upper)));
        let by_range = self.attempt(|this| {
            let end = with_stack(|| this.end_of(&atom, is_upper == (scale > 0)))?;
            this.bound(&sum.clone().plus(&Linear::atom(&atom), -scale)?.plus(&end, scale)?, is_upper)
        });
        tighter(by_guard, by_range, is_upper)
    }

    /// Does `work`, and forgets its conditions if it fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Option<Expr>) -> Option<Expr> {
        let (conditions, narrow) = (self.conditions.len(), self.narrow.len());
        work(self).or_else(|| {
            self.conditions.truncate(conditions);
            self.narrow.truncate(narrow);
            None
        })
    }

    fn bound_of(&mut self, value: &Expr, is_upper: bool) -> Option<Expr> {
        self.attempt(|this| this.bound(&this.analyzer.form(value), is_upper))
    }

    /// The value of something that is the same throughout the nest.
    fn fixed(&mut self, value: &Expr) -> Option<Expr> {
        (!self.varies(value)).then(|| self.bound_of(value, true))?
    }

    /// One end of the values of a term that varies. It may still name variables further out in the nest.
    fn end_of(&mut self, atom: &Expr, is_upper: bool) -> Option<Linear> {
        let end = match &atom.kind {
            ExprKind::Var(var) => return Some(self.inner.get(var)?.as_ref()?[usize::from(is_upper)].clone()),
            ExprKind::Cast(inner) if inner.dtype.is_integer() => {
                self.unwrapped(atom.dtype, is_upper, |this, is_upper| this.bound_of(inner, is_upper))?
            }
            ExprKind::Binary(BinOp::Add | BinOp::Sub | BinOp::Mul, ..) if Linear::of(atom).as_atom().is_none() => {
                self.unwrapped(atom.dtype, is_upper, |this, is_upper| this.bound(&Linear::of(atom), is_upper))?
            }
            ExprKind::Binary(BinOp::Mul, a, b) => self.unwrapped(atom.dtype, is_upper, |this, is_upper| {
                let mut factor = |value: &Expr| {
                    let least = this.bound_of(value, false)?;
                    this.require(&long(0), &least)?;
                    let end = this.bound_of(value, is_upper)?;
                    this.limited(end, 1 << 31)
                };
                Some(factor(a)? * factor(b)?)
            })?,
            ExprKind::Binary(op @ (BinOp::Min | BinOp::Max), a, b) => {
                let (a, b) = (self.bound_of(a, is_upper), self.bound_of(b, is_upper));
                if is_upper == (*op == BinOp::Min) { tighter(a, b, is_upper)? } else { build::binary(*op, a?, b?) }
            }
            ExprKind::Binary(op, a, divisor) if op.divides() => {
                let divisor = self.fixed(divisor)?;
                self.require(&long(1), &divisor)?;
                if matches!(op, BinOp::Div | BinOp::Mod) {
                    let least = self.bound_of(a, false)?;
                    self.require(&long(0), &least)?;
                }
                match op {
                    BinOp::Mod | BinOp::FloorMod if is_upper => divisor - 1,
                    BinOp::Mod | BinOp::FloorMod => long(0),
                    // The test must not itself divide by zero.
                    _ => {
                        let divisor = build::binary(BinOp::Max, divisor, long(1));
                        let quotient = build::binary(BinOp::FloorDiv, self.bound_of(a, is_upper)?, divisor);
                        return Some(Linear::atom(&quotient));
                    }
                }
            }
            _ => return None,
        };
        Some(Linear::atom(&end))
    }

    /// One of the two `ends` of a result in unbounded integers, on the condition that both are within `dtype`.
    fn unwrapped(
        &mut self,
        dtype: DType,
        is_upper: bool,
        ends: impl Fn(&mut Self, bool) -> Option<Expr>,
    ) -> Option<Expr> {
        let (least, most) = (ends(self, false)?, ends(self, true)?);
        let Interval { min, max } = Interval::of_type(dtype).within(Interval::of_type(DType::INT64));
        self.require(&long(min), &least)?;
        self.require(&most, &long(max))?;
        self.narrow.extend([least.clone(), most.clone()].into_iter().filter(|_| dtype.bits <= 32));
        Some(if is_upper { most } else { least })
    }
}

fn tighter(a: Option<Expr>, b: Option<Expr>, is_upper: bool) -> Option<Expr> {
    a.into_iter().chain(b).reduce(|a, b| build::binary(if is_upper { BinOp::Min } else { BinOp::Max }, a, b))
}
