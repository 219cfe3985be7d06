//! Simplify's rewrites of a whole condition: each part under the others, and the form of an `and` of `or`s.

use crate::base::{DType, Span};
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::{effect, may_divide_by_zero};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::visit::any_part;
use crate::tir::{build, conditions};

/// A larger condition is left as it is, since its parts are compared in pairs.
const MAX_SIZE: u32 = 256;
/// An `and` of `or`s can be exponentially longer than what it stands for.
const MAX_CLAUSES: usize = 32;

/// Rewrites the conditions in a simplified expression.
pub struct Booleans<'a> {
    pub analyzer: &'a mut Analyzer,
    pub uses_other_parts: bool,
    pub makes_and_of_ors: bool,
}

/// The parts of an `or`.
type Clause = Vec<Expr>;

fn as_logical(expr: &Expr) -> Option<(BinOp, &Expr, &Expr)> {
    let ExprKind::Binary(op, a, b) = &expr.kind else { return None };
    (op.is_logical() && expr.dtype == DType::BOOL).then_some((*op, a, b))
}

/// The operands of a chain of `op`, in order.
fn parts(expr: &Expr, op: BinOp) -> Vec<Expr> {
    match as_logical(expr) {
        Some((own, a, b)) if own == op => [parts(a, op), parts(b, op)].concat(),
        _ => vec![expr.clone()],
    }
}

fn joined(op: BinOp, parts: impl IntoIterator<Item = Expr>) -> Expr {
    parts.into_iter().fold(Expr::bool(op == BinOp::And), |all, part| build::binary(op, all, part))
}

fn clauses(expr: &Expr) -> Option<Vec<Clause>> {
    let all: Vec<Clause> = match as_logical(expr) {
        Some((BinOp::And, a, b)) => [clauses(a)?, clauses(b)?].concat(),
        Some((_, a, b)) => {
            let (left, right) = (clauses(a)?, clauses(b)?);
            left.iter().flat_map(|own| right.iter().map(move |other| [&own[..], other].concat())).collect()
        }
        None => vec![vec![expr.clone()]],
    };
    (all.len() <= MAX_CLAUSES).then_some(all)
}

impl Booleans<'_> {
    /// One part of a condition may guard another, as in `i < n and A[i] > 0`, and such a part must stay as it is.
    fn cannot_fail(&mut self, condition: &Expr) -> bool {
        let mut is_within = |index: &Expr, size: &Expr| {
            let zero = Expr::int(0, index.dtype.element());
            index.dtype.is_scalar()
                && self.analyzer.proves(&build::binary(BinOp::Le, zero, index.clone()))
                && self.analyzer.proves(&build::binary(BinOp::Lt, index.clone(), size.clone()))
        };
        effect(condition) != Effect::Opaque
            && !any_part(condition, |part| match &part.kind {
                ExprKind::Load(Access { buffer, indices, .. }) => {
                    !indices.iter().zip(&buffer.shape).all(|(index, size)| is_within(index, size))
                }
                _ => may_divide_by_zero(part),
            })
    }

    /// Simplifies each part for the case in which the others leave the result open.
    fn under_others(&mut self, condition: &Expr) -> Expr {
        let Some((op, ..)) = as_logical(condition) else {
            let simple = self.analyzer.simplify(condition);
            return self.analyzer.decide(&simple).map_or(simple, Expr::bool);
        };
        let mut parts = parts(condition, op);
        // Going backwards keeps the first of two parts that say the same.
        for at in (0..parts.len()).rev() {
            self.analyzer.enter();
            for other in parts[..at].iter().chain(&parts[at + 1..]) {
                self.analyzer.learn(if op == BinOp::And { Fact::Holds(other) } else { Fact::Fails(other) });
            }
            parts[at] = self.under_others(&parts[at]);
            self.analyzer.leave();
        }
        joined(op, parts)
    }

    fn and_of_ors(&mut self, condition: &Expr) -> Option<Expr> {
        let mut literals: Vec<Expr> = Vec::new();
        let mut number = |literal: Expr| {
            literals.iter().position(|known| *known == literal).unwrap_or_else(|| {
                literals.push(literal);
                literals.len() - 1
            })
        };
        let numbered = |clause: Clause| clause.into_iter().map(&mut number).collect();
        let mut clauses: Vec<Vec<usize>> = clauses(condition)?.into_iter().map(numbered).collect();
        let [if_true, if_false] = [true, false]
            .map(|value| Vec::from_iter(literals.iter().map(|literal| self.consequences(literal, value, &literals))));
        let implies = |literal: usize, clause: &[usize]| clause.iter().any(|&own| if_true[literal][own] == Some(true));
        clauses.retain(|clause| !clause.iter().any(|&a| clause.iter().any(|&b| if_false[a][b] == Some(true))));
        for at in (0..clauses.len()).rev() {
            for position in (0..clauses[at].len()).rev() {
                let mut rest = clauses[at].clone();
                let literal = rest.remove(position);
                // Wherever this literal alone would satisfy its clause, another clause fails.
                let is_ruled_out = |other: &Vec<usize>| {
                    other.iter().all(|&own| if_true[literal][own] == Some(false) || implies(own, &rest))
                };
                if implies(literal, &rest) || clauses.iter().any(is_ruled_out) {
                    clauses[at] = rest;
                }
            }
        }
        for at in (0..clauses.len()).rev() {
            let is_stronger = |other: usize| clauses[other].iter().all(|&own| implies(own, &clauses[at]));
            if (0..clauses.len()).any(|other| other != at && is_stronger(other)) {
                clauses.remove(at);
            }
        }
        let written = |clause: Vec<usize>| joined(BinOp::Or, clause.into_iter().map(|own| literals[own].clone()));
        Some(joined(BinOp::And, clauses.into_iter().map(written)))
    }

    /// What each of `others` must be when `literal` has this value.
    fn consequences(&mut self, literal: &Expr, value: bool, others: &[Expr]) -> Vec<Option<bool>> {
        let opposite = joined(BinOp::And, conditions::clauses(literal, false));
        let opposite = self.analyzer.simplify(&opposite);
        self.analyzer.enter();
        self.analyzer.learn(if value { Fact::Holds(literal) } else { Fact::Fails(literal) });
        // The analyzer keeps no fact about memory, but nothing is written within one condition.
        let of = |other: &Expr| match other {
            _ if other == literal => Some(value),
            _ if *other == opposite => Some(!value),
            _ => self.analyzer.decide(other),
        };
        let found = others.iter().map(of).collect();
        self.analyzer.leave();
        found
    }

    fn condition(&mut self, condition: &Expr, span: Span) -> Option<Expr> {
        let mut new = if self.uses_other_parts { self.under_others(condition) } else { condition.clone() };
        if self.makes_and_of_ors {
            new = self.and_of_ors(&new).unwrap_or(new);
        }
        (new != *condition && self.cannot_fail(&new)).then(|| new.at(span))
    }
}

impl Rewrite for Booleans<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let is_open = as_logical(expr).is_some() && expr.size <= MAX_SIZE && self.cannot_fail(expr);
        is_open.then(|| self.condition(expr, expr.span)).flatten().unwrap_or_else(|| rewrite_expr(self, expr))
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(self.analyzer)
    }
}
