//! What is known at one place in a program, and how it is learned.

use super::bounds::Origin;
use super::modular::Modular;
use super::sizes::Product;
use super::{Interval, Linear};
use crate::base::{ScopedMap, Span};
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::ir::{Axis, BinOp, Expr, ExprKind, Param, Range, Var};
use crate::tir::visit::for_each_var;

/// Answers questions about expressions. As a walk's [`Context`] it knows the loops, lets and
/// conditions around them.
#[derive(Default)]
pub struct Analyzer {
    vars: ScopedMap<Var, Known>,
    /// Sums that are not negative, other than those that only bound one variable.
    inequalities: Vec<Linear>,
    /// Conditions of other forms, each with its value.
    conditions: Vec<(Expr, bool)>,
    pub(super) products: Vec<Product>,
    /// The lengths of the three lists when each open scope began.
    marks: Vec<[usize; 3]>,
}

#[derive(Clone)]
pub(super) struct Known {
    pub interval: Interval,
    pub modular: Modular,
    pub origin: Origin,
    /// A small expression with no effects that always equals the variable.
    pub value: Option<Expr>,
}

/// The largest expression that is reasoned about. With the next limit, it keeps the work linear.
pub(super) const MAX_SIZE: u32 = 512;
/// How many of the latest facts of each kind are consulted.
pub(super) const RECENT: usize = 32;
/// The largest value that stands in for its variable.
const MAX_VALUE_SIZE: u32 = 100;

pub(super) fn is_timeless(expr: &Expr) -> bool {
    expr.size <= MAX_SIZE && effect(expr) == Effect::Pure
}

impl Context for Analyzer {
    fn enter(&mut self) {
        self.vars.enter();
        self.marks.push([self.inequalities.len(), self.conditions.len(), self.products.len()]);
    }

    fn leave(&mut self) {
        self.vars.leave();
        let [inequalities, conditions, products] = self.marks.pop().unwrap_or_default();
        self.inequalities.truncate(inequalities);
        self.conditions.truncate(conditions);
        self.products.truncate(products);
    }

    fn learn(&mut self, fact: Fact) {
        // Questions are asked about simplified expressions, so facts must be in the same terms.
        let mut simple = |expr: &Expr| if expr.size <= MAX_SIZE { self.simplify(expr) } else { expr.clone() };
        let (first, second) = match fact {
            Fact::Ranges(_, range) => (simple(&range.min), Some(simple(&range.extent))),
            Fact::Equals(_, value) if !value.dtype.is_integer() => (value.clone(), None),
            Fact::Equals(_, expr) | Fact::Holds(expr) | Fact::Fails(expr) => (simple(expr), None),
            Fact::Arguments(_) => return self.record(fact),
        };
        match (fact, second) {
            (Fact::Ranges(var, _), Some(extent)) => self.record(Fact::Ranges(var, &Range { min: first, extent })),
            (Fact::Equals(var, _), _) => self.record(Fact::Equals(var, &first)),
            (Fact::Holds(_), _) => self.record(Fact::Holds(&first)),
            _ => self.record(Fact::Fails(&first)),
        }
    }

    /// Nothing stops a program from binding an axis to a value outside its domain, so that has to be proved.
    fn learn_axis(&mut self, Axis { var, domain, value, .. }: &Axis) {
        let offset = self.form(value).plus(&self.form(&domain.min), -1);
        let room = offset.as_ref().and_then(|offset| self.form(&domain.extent).plus(offset, -1));
        if offset.zip(room).is_some_and(|(offset, room)| self.is_at_least(&offset, 0) && self.is_at_least(&room, 1)) {
            self.learn(Fact::Ranges(var, domain));
        } else {
            self.vars.insert(var.clone(), Known { interval: self.bounds(value), ..self.known(var) });
        }
    }
}

impl Analyzer {
    /// An analyzer that takes signed arithmetic of 32 bits or more on these parameters and their sizes not to
    /// overflow, as TVM does. Its answers can be wrong, so it is only for a pass that is asked for TVM's text.
    pub fn assuming_no_overflow(params: &[Param]) -> Analyzer {
        let mut analyzer = Analyzer::default();
        let mut assume = |var: &Var| {
            let known = Known { origin: Origin::Assumed, ..analyzer.known(var) };
            analyzer.vars.insert(var.clone(), known);
        };
        for param in params {
            assume(&param.var);
            param.buffer.iter().flat_map(|buffer| buffer.layout()).for_each(|part| for_each_var(part, &mut assume));
        }
        analyzer
    }

    /// An analyzer that knows what holds on entry to a function with these parameters.
    pub fn on_entry(params: &[Param]) -> Analyzer {
        let mut analyzer = Analyzer::default();
        analyzer.record_arguments(params);
        analyzer
    }

    /// What [`Analyzer::simplify`] writes in place of `var`, if anything.
    pub fn value_of(&self, var: &Var) -> Option<&Expr> {
        // A named condition reads better than its copies.
        self.definition(var).filter(|value| !value.dtype.is_bool() || value.kind.is_leaf())
    }

    pub(super) fn definition(&self, var: &Var) -> Option<&Expr> {
        self.vars.get(var)?.value.as_ref()
    }

    pub(super) fn known(&self, var: &Var) -> Known {
        self.vars.get(var).cloned().unwrap_or_else(|| {
            let interval = Interval::of_type(var.dtype());
            Known { interval, modular: Modular::ANY, origin: Origin::Unknown, value: None }
        })
    }

    pub(super) fn inequalities(&self) -> impl Iterator<Item = &Linear> {
        self.inequalities.iter().rev().take(RECENT)
    }

    /// The value of a condition that has been learned as it is written.
    pub(super) fn recall(&self, condition: &Expr) -> Option<bool> {
        let (wanted, is_same) = as_equality(condition);
        let is_swapped = |known: &Expr| match (&known.kind, &wanted.kind) {
            (ExprKind::Binary(BinOp::Eq, a, b), ExprKind::Binary(BinOp::Eq, c, d)) => a == d && b == c,
            _ => false,
        };
        let mut recent = self.conditions.iter().rev().take(RECENT);
        recent.find(|(known, _)| *known == wanted || is_swapped(known)).map(|(_, value)| *value == is_same)
    }

    /// Learns a fact whose expressions are simplified already.
    pub(super) fn record(&mut self, fact: Fact) {
        match fact {
            Fact::Ranges(var, range) => self.record_range(var, range),
            Fact::Equals(var, value) => self.record_value(var, value),
            Fact::Holds(condition) | Fact::Fails(condition) => {
                if condition.size <= MAX_SIZE && condition.dtype.is_scalar() {
                    self.record_condition(condition, matches!(fact, Fact::Holds(_)));
                }
            }
            Fact::Arguments(params) => self.record_arguments(params),
        }
    }

    fn record_value(&mut self, var: &Var, value: &Expr) {
        let measure = self.measure(value);
        let is_copy = value.kind.is_leaf() && !value.dtype.is_handle();
        let is_index = value.dtype.is_integer() && value.dtype.is_scalar() && value.size <= MAX_VALUE_SIZE;
        let stands_in = (is_copy || is_index && is_timeless(value)) && value.dtype == var.dtype();
        let known = Known {
            interval: measure.interval,
            modular: self.modular(value),
            origin: measure.origin,
            value: (stands_in && value.as_var() != Some(var)).then(|| value.clone()),
        };
        self.vars.insert(var.clone(), known);
    }

    fn record_range(&mut self, var: &Var, range: &Range) {
        if range.extent.as_int() == Some(1) && range.min.dtype == var.dtype() {
            return self.record_value(var, &range.min);
        }
        let (min, extent) = (self.measure(&range.min), self.measure(&range.extent));
        let mut last = min.interval.max + extent.interval.max.max(1) - 1;
        if range.min.as_int().is_none() && is_timeless(&range.min) && is_timeless(&range.extent) {
            // In `range(i, n)` the extent is `n - i`, and the two cancel.
            let end = self.form(&range.min).plus(&self.form(&range.extent), 1);
            last = end.map_or(last, |end| last.min(self.interval(&end).max - 1).max(min.interval.min));
        }
        let interval = Interval::new(min.interval.min, last);
        let origin = min.origin.max(extent.origin);
        let all = Interval::of_type(var.dtype());
        // The variable of a loop that runs past the end of its type wraps around.
        let is_sound = all.contains(interval) || origin.is_trusted(var.dtype());
        let interval = if is_sound { interval.within(all) } else { all };
        self.vars.insert(var.clone(), Known { interval, modular: Modular::ANY, origin, value: None });
        let is_constant = range.min.as_int().and(range.extent.as_int()).is_some();
        if is_sound && !is_constant && is_timeless(&range.min) {
            let offset = Linear::atom(&Expr::var(var, Span::NONE)).plus(&self.form(&range.min), -1);
            if let Some(offset) = offset.as_ref().filter(|_| is_timeless(&range.extent)) {
                self.record_inequality(self.form(&range.extent).plus(offset, -1).and_then(|left| left.shifted(-1)));
            }
            self.record_inequality(offset);
        }
    }

    fn record_condition(&mut self, condition: &Expr, value: bool) {
        match (&condition.kind, condition.as_call_to(Intrinsic::Likely)) {
            (ExprKind::Int(_), _) => {}
            (_, Some([inner])) => self.record_condition(inner, value),
            (ExprKind::Not(inner), _) => self.record_condition(inner, !value),
            (ExprKind::Binary(op, a, b), _) if op.is_logical() && (*op == BinOp::And) == value => {
                condition.descend(|| [a, b].into_iter().for_each(|part| self.record_condition(part, value)));
            }
            // What is in memory may have changed by the time that it is next read.
            _ if !is_timeless(condition) => {}
            (ExprKind::Binary(op, a, b), _) if op.is_comparison() && a.dtype.is_integer() => {
                if !self.record_comparison(if value { *op } else { opposite(*op) }, a, b) {
                    self.remember(condition, value);
                }
            }
            (kind, _) => {
                self.remember(condition, value);
                if let ExprKind::Var(var) = kind
                    && let Some(definition) = self.definition(var).cloned().filter(|found| found.as_var().is_none())
                {
                    // One level only: a chain of named conditions could double at each step.
                    let names_another = crate::tir::visit::uses_var(&definition, |var| var.dtype().is_bool());
                    if !names_another {
                        self.record_condition(&definition, value);
                    }
                }
            }
        }
    }

    fn remember(&mut self, condition: &Expr, value: bool) {
        let (condition, is_same) = as_equality(condition);
        self.conditions.push((condition, value == is_same));
    }

    /// Gives `false` if inequalities cannot say it.
    fn record_comparison(&mut self, op: BinOp, a: &Expr, b: &Expr) -> bool {
        let Some(excess) = self.form(a).plus(&self.form(b), -1) else { return false };
        let (above, below) = (Some(excess.clone()), excess.times(-1));
        let strictly = |sum: Option<Linear>| sum?.shifted(-1);
        match op {
            BinOp::Ge => self.record_inequality(above),
            BinOp::Gt => self.record_inequality(strictly(above)),
            BinOp::Le => self.record_inequality(below),
            BinOp::Lt => self.record_inequality(strictly(below)),
            BinOp::Eq => {
                self.record_residue(a, b);
                [above, below].into_iter().for_each(|sum| self.record_inequality(sum));
            }
            _ => match [above, below].into_iter().flatten().find(|sum| self.is_at_least(sum, 0)) {
                Some(sum) => self.record_inequality(sum.shifted(-1)),
                None => return false,
            },
        }
        true
    }

    /// Learns from `var % modulus == residue`.
    fn record_residue(&mut self, a: &Expr, b: &Expr) {
        if let ExprKind::Binary(BinOp::FloorMod | BinOp::Mod, var, modulus) = &a.kind
            && let (Some(var), Some(modulus @ 2..), Some(residue)) = (var.as_var(), modulus.as_int(), b.as_int())
        {
            self.vars.insert(var.clone(), Known { modular: Modular::new(modulus, residue), ..self.known(var) });
        }
    }

    pub(super) fn record_inequality(&mut self, sum: Option<Linear>) {
        let Some(sum) = sum.map(Linear::reduced).filter(|sum| !sum.terms.is_empty()) else { return };
        match &sum.terms[..] {
            [(atom, sign)] if atom.as_var().is_some() => atom.as_var().into_iter().for_each(|var| {
                let known = self.known(var);
                let allowed = match sign {
                    1 => Interval::new(-sum.constant, i128::MAX),
                    _ => Interval::new(i128::MIN, sum.constant),
                };
                self.vars.insert(var.clone(), Known { interval: allowed.within(known.interval), ..known });
            }),
            _ => {
                let narrower = self.only_case(&sum);
                self.inequalities.push(sum);
                self.record_inequality(narrower);
            }
        }
    }

    /// From `i < max(n, 0)` it follows that `i < n`, if `i` is not negative.
    fn only_case(&self, sum: &Linear) -> Option<Linear> {
        sum.terms.iter().find_map(|(atom, coefficient)| {
            let [a, b] = self.cases(&sum.times(-1)?, atom, -coefficient)?;
            let possible = if self.interval(&a).min > 0 { b } else { Some(a).filter(|_| self.interval(&b).min > 0)? };
            possible.times(-1)
        })
    }
}

/// The comparison of integers that holds when `op` does not.
pub fn opposite(op: BinOp) -> BinOp {
    match op {
        BinOp::Eq => BinOp::Ne,
        BinOp::Ne => BinOp::Eq,
        BinOp::Lt => BinOp::Ge,
        BinOp::Le => BinOp::Gt,
        BinOp::Gt => BinOp::Le,
        _ => BinOp::Lt,
    }
}

/// `a != b` as `a == b`, with whether the result has the same value as `condition`.
fn as_equality(condition: &Expr) -> (Expr, bool) {
    match &condition.kind {
        ExprKind::Binary(BinOp::Ne, a, b) => (Expr::binary(BinOp::Eq, a.clone(), b.clone(), condition.span), false),
        _ => (condition.clone(), true),
    }
}
