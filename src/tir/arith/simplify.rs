//! Simplifies an expression from its leaves up.

use super::analyzer::MAX_SIZE;
use super::bounds::as_sum;
use super::pattern::{Bindings, Compiled, Pattern, rules_for};
use super::rules::Guard;
use super::{Analyzer, Linear, fold};
use crate::base::dtype::Lanes;
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span, with_stack};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::{BinOp, Callee, Expr, ExprKind};
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_given};
use crate::tir::visit::any_part;

impl Analyzer {
    /// An expression with the same value here, in canonical form. Floats are never reordered.
    pub fn simplify(&mut self, expr: &Expr) -> Expr {
        Simplifier::new(self).expr(expr)
    }
}

pub(super) struct Simplifier<'a> {
    analyzer: &'a mut Analyzer,
    /// How many calls with effects have been passed. What contains one is not rearranged.
    effects: usize,
    /// How many more rules may be applied, since the result of one can match another.
    fuel: u32,
}

/// Where a rule is applied: what its constants, vectors and new nodes take after.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub integer: DType,
    pub lanes: Lanes,
    pub span: Span,
}

impl Context for Simplifier<'_> {
    fn enter(&mut self) {
        self.analyzer.enter();
    }

    fn leave(&mut self) {
        self.analyzer.leave();
    }

    fn learn(&mut self, fact: Fact) {
        self.analyzer.record(fact);
    }
}

impl Rewrite for Simplifier<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let effects = self.effects;
        let new = match &expr.kind {
            ExprKind::Var(var) => return self.analyzer.value_of(var).map_or(expr.clone(), |value| value.at(expr.span)),
            kind if kind.is_leaf() => return expr.clone(),
            ExprKind::Select { condition, then, otherwise } => {
                let condition = expr.descend(|| self.expr(condition));
                let then = expr.descend(|| self.selected(then, Fact::Holds(&condition)));
                let otherwise = expr.descend(|| self.selected(otherwise, Fact::Fails(&condition)));
                Expr::new(ExprKind::Select { condition, then, otherwise }, expr.dtype, expr.span)
            }
            ExprKind::Call { callee, .. } => {
                let is_harmless = matches!(callee, Callee::Intrinsic(called) if called.effect() != Effect::Opaque);
                self.effects += usize::from(!is_harmless);
                rewrite_expr(self, expr)
            }
            _ => rewrite_expr(self, expr),
        };
        self.fuel = Self::FUEL;
        let is_call = matches!(new.kind, ExprKind::Call { .. });
        let new = if is_call || self.effects == effects && new.size <= MAX_SIZE { self.reduce(new) } else { new };
        if new.size <= MAX_SIZE && new == *expr { expr.clone() } else { new }
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(self)
    }
}

impl<'a> Simplifier<'a> {
    const FUEL: u32 = 200;

    pub fn new(analyzer: &'a mut Analyzer) -> Self {
        Simplifier { analyzer, effects: 0, fuel: Self::FUEL }
    }

    /// A `T.Select` computes the value that it does not choose, so only one that cannot fail may rely on `fact`.
    fn selected(&mut self, value: &Expr, fact: Fact) -> Expr {
        let may_fail = |part: &Expr| match &part.kind {
            ExprKind::Binary(op, _, divisor) => op.divides() && divisor.as_scalar().is_none(),
            kind => matches!(kind, ExprKind::Load(_) | ExprKind::Call { .. }),
        };
        if value.size > MAX_SIZE || any_part(value, may_fail) {
            return self.expr(value);
        }
        rewrite_given(self, fact, |this| this.expr(value))
    }

    /// Simplifies a node whose operands are simplified.
    fn reduce(&mut self, expr: Expr) -> Expr {
        let simpler = match &expr.kind {
            ExprKind::Binary(op, a, b) => self.binary(&expr, *op, a, b),
            ExprKind::Cast(value) => self.cast(value, expr.dtype, expr.span),
            ExprKind::Not(_) => self.decided(&expr).or_else(|| self.apply_rules(&expr)),
            ExprKind::Select { condition, then, otherwise } => match self.analyzer.decide(condition.lane()) {
                Some(value) => Some(if value { then } else { otherwise }.clone()),
                None => (then == otherwise).then(|| then.clone()),
            },
            ExprKind::Ramp { base, stride } if stride.as_int() == Some(0) => {
                Some(build::broadcast(base.clone(), expr.dtype.lanes))
            }
            ExprKind::Let { var, value, body } => {
                let is_used = any_part(body, |part| match &part.kind {
                    ExprKind::Load(access) => access.buffer.data == *var,
                    _ => part.as_var() == Some(var),
                });
                (!is_used && value.dtype.is_number()).then(|| body.clone())
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => fold::call(&expr, *intrinsic, args),
            _ => None,
        };
        simpler.map_or(expr.clone(), |simpler| if simpler.span.is_none() { simpler.at(expr.span) } else { simpler })
    }

    fn decided(&self, condition: &Expr) -> Option<Expr> {
        let value = self.analyzer.decide(condition)?;
        Some(build::constant(value.into(), condition.dtype, condition.span))
    }

    fn cast(&mut self, value: &Expr, dtype: DType, span: Span) -> Option<Expr> {
        match &value.kind {
            _ if value.dtype == dtype => Some(value.clone()),
            _ if value.as_scalar().is_some() && dtype.is_number() => Some(build::cast(value.clone(), dtype)),
            ExprKind::Broadcast(inner) => {
                let inner = self.reduce(Expr::new(ExprKind::Cast(inner.clone()), dtype.element(), span));
                Some(build::broadcast(inner, dtype.lanes))
            }
            _ if is_index(value.dtype) && is_index(dtype) => Some(self.analyzer.convert(value, dtype)),
            _ => None,
        }
    }

    fn binary(&mut self, expr: &Expr, op: BinOp, a: &Expr, b: &Expr) -> Option<Expr> {
        let (dtype, span) = (a.dtype, expr.span);
        let mut node = |op: BinOp, a: &Expr, b: &Expr| self.reduce(Expr::binary(op, a.clone(), b.clone(), span));
        match (op, &a.kind, &b.kind) {
            (BinOp::Gt, ..) => return Some(node(BinOp::Lt, b, a)),
            (BinOp::Ge, ..) => return Some(node(BinOp::Le, b, a)),
            (_, ExprKind::Broadcast(a), ExprKind::Broadcast(b)) => {
                return Some(build::broadcast(node(op, a, b), dtype.lanes));
            }
            _ => {}
        }
        if let (Some(left), Some(right)) = (a.as_scalar(), b.as_scalar()) {
            return Some(Expr::scalar(scalar::binary(op, dtype, left, right)?, expr.dtype, span));
        }
        let is = |value: &Expr, number: f64| value.lane().as_scalar().map(Scalar::as_f64) == Some(number);
        match op {
            BinOp::Mul | BinOp::Div if is(b, 1.0) => return Some(a.clone()),
            BinOp::Mul if is(a, 1.0) => return Some(b.clone()),
            // Adding zero to a float changes the sign of -0.0.
            BinOp::Add | BinOp::Sub if dtype.is_integer() && is(b, 0.0) => return Some(a.clone()),
            BinOp::And | BinOp::Or => return self.logical(expr, op, a, b),
            _ if op.is_comparison() => return self.decided(expr).or_else(|| self.comparison(expr, op, a, b)),
            _ => {}
        }
        self.apply_rules(expr).or_else(|| match op {
            _ if !is_index(dtype) => None,
            BinOp::Add | BinOp::Sub | BinOp::Mul => Some(self.analyzer.canonical(op, a, b, span).at(span)),
            _ if op.divides() => self.analyzer.divide(op, a, b, span).map(|result| result.at(span)),
            _ => None,
        })
    }

    fn comparison(&mut self, expr: &Expr, op: BinOp, a: &Expr, b: &Expr) -> Option<Expr> {
        let canonical = is_index(a.dtype).then(|| self.analyzer.compare(op, a, b, expr.span)).flatten();
        match canonical.filter(|canonical| canonical != expr) {
            // A condition may have been learned in this form.
            Some(canonical) => self.decided(&canonical).or_else(|| self.apply_rules(&canonical)).or(Some(canonical)),
            None => self.apply_rules(expr),
        }
    }

    fn logical(&mut self, expr: &Expr, op: BinOp, a: &Expr, b: &Expr) -> Option<Expr> {
        let settles = op == BinOp::Or;
        for (known, other) in [(a, b), (b, a)] {
            if let Some(value) = known.lane().as_int() {
                return Some(if (value != 0) == settles { known } else { other }.clone());
            }
        }
        let needs_second = if settles { Fact::Fails(a) } else { Fact::Holds(a) };
        if rewrite_given(self, needs_second, |this| this.analyzer.decide(b)) == Some(settles) {
            return Some(build::constant(settles.into(), expr.dtype, expr.span));
        }
        let recalled = self.analyzer.recall(expr).map(|value| build::constant(value.into(), expr.dtype, expr.span));
        recalled.or_else(|| self.apply_rules(expr))
    }

    fn apply_rules(&mut self, expr: &Expr) -> Option<Expr> {
        rules_for(expr).iter().find_map(|rule| self.apply(rule, expr))
    }

    pub fn apply(&mut self, rule: &Compiled, expr: &Expr) -> Option<Expr> {
        let mut result = None;
        rule.pattern.matches(expr, Bindings::default(), &mut |bound| {
            let integer = bound.iter().flatten().next().map_or(expr.dtype, |first| first.dtype);
            let site = Site { integer, lanes: expr.dtype.lanes, span: expr.span };
            self.fuel = self.fuel.saturating_sub(1);
            if self.fuel > 0 && rule.guards.iter().all(|(guard, pattern)| self.allows(*guard, pattern, &bound, site)) {
                result = instantiate(&rule.result, &bound, site, &mut |node| with_stack(|| self.reduce(node)));
            }
            result.is_some()
        });
        result
    }

    fn allows(&mut self, guard: Guard, pattern: &Pattern, bound: &Bindings, site: Site) -> bool {
        match guard {
            Guard::Proven(_) => {
                // The comparison itself is only decided: to simplify it could lead back to this rule.
                let mut reduce =
                    |node: Expr| if node.dtype.is_bool() { node } else { with_stack(|| self.reduce(node)) };
                let condition = instantiate(pattern, bound, site, &mut reduce);
                condition.is_some_and(|condition| self.analyzer.decide(&condition) == Some(true))
            }
            Guard::Exact(_) => instantiate(pattern, bound, site, &mut |node| node).is_some_and(|part| {
                // Reordering a sum may have made a partial sum that overflows, so none is taken on trust.
                let is_whole = |operand: &Expr| {
                    as_sum(operand).is_none() || self.analyzer.fits(&Linear::of(operand), operand.dtype)
                };
                self.analyzer.measure(&part).is_exact && (!part.dtype.is_scalar() || part.kind.operands().all(is_whole))
            }),
        }
    }
}

/// The expression that `pattern` stands for, with `finish` applied to each new node.
pub(super) fn instantiate(
    pattern: &Pattern,
    bound: &Bindings,
    site: Site,
    finish: &mut dyn FnMut(Expr) -> Expr,
) -> Option<Expr> {
    let mut inner = |pattern: &Pattern| instantiate(pattern, bound, site, finish);
    let node = match pattern {
        Pattern::Hole(hole) => return bound[*hole].cloned(),
        Pattern::Int(value) => return Some(Expr::int(*value, site.integer)),
        Pattern::Last => {
            let last = i128::from(site.lanes.count) - 1;
            let is_known = !site.lanes.scalable && site.integer.int_range().contains(&last);
            return is_known.then(|| Expr::int(last, site.integer));
        }
        Pattern::Not(part) => {
            let part = inner(part)?;
            Expr::new(ExprKind::Not(part.clone()), part.dtype, site.span)
        }
        Pattern::Broadcast(part) => build::broadcast(inner(part)?, site.lanes),
        Pattern::Ramp(parts) => {
            let (base, stride) = (inner(&parts[0])?, inner(&parts[1])?);
            let dtype = Some(base.dtype).filter(|&dtype| dtype == stride.dtype)?.with_lanes(site.lanes);
            Expr::new(ExprKind::Ramp { base, stride }, dtype, site.span)
        }
        Pattern::Binary(op, parts) => {
            let (a, b) = (inner(&parts[0])?, inner(&parts[1])?);
            (a.dtype == b.dtype).then(|| Expr::binary(*op, a, b, site.span))?
        }
    };
    Some(finish(node))
}

fn is_index(dtype: DType) -> bool {
    dtype.is_integer() && !dtype.is_bool() && dtype.is_scalar()
}
