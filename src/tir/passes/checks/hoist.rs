//! Takes checks out of loops by versioning: one test ahead of a nest picks a copy of it that has none.
//!
//! The test may fail although no access would. The copy that keeps its checks then runs, so an error comes
//! from the access that the interpreter would stop at, and never from the test.

use super::ranges::Ranges;
use crate::tir::analysis::device::{is_device_code, runs_on_device};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::Context;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_function, rewrite_stmt};
use crate::tir::visit::for_each_expr;

/// Each loop walks its whole nest, so only those at most this deep are tried.
const MAX_DEPTH: usize = 12;
/// The most clauses in the test ahead of one nest.
const MAX_CLAUSES: usize = 256;

/// Gives whether any nest was copied. The two copies then define the same variables.
pub fn run(function: &mut Function) -> bool {
    // Two copies inside a kernel would double its shared memory, and might part its threads at a barrier.
    if is_device_code(function) {
        return false;
    }
    let mut hoister = Hoister { analyzer: Analyzer::default(), depth: 0, has_copied: false };
    rewrite_function(&mut hoister, function);
    hoister.has_copied
}

struct Hoister {
    analyzer: Analyzer,
    depth: usize,
    has_copied: bool,
}

impl Hoister {
    /// Goes on to the loops inside `nest`.
    fn inner(&mut self, nest: &Stmt) -> Stmt {
        if runs_on_device(nest) || self.depth == MAX_DEPTH {
            return nest.clone();
        }
        self.depth += 1;
        let new = rewrite_stmt(self, nest);
        self.depth -= 1;
        new
    }
}

impl Rewrite for Hoister {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if !runs_on_device(stmt) && !matches!(stmt.kind, StmtKind::For(_)) {
            return out.push(rewrite_stmt(self, stmt));
        }
        let mut has_checks = false;
        for_each_expr(&stmt.clone().into(), |expr| has_checks |= expr.as_call_to(Intrinsic::Checked).is_some());
        if !has_checks {
            return out.push(stmt.clone());
        }
        let mut remover = Remover { ranges: Ranges::new(&mut self.analyzer), clauses: Vec::new() };
        let (fast, clauses) = (rewrite_stmt(&mut remover, stmt), remover.clauses);
        let then = self.inner(&fast);
        if clauses.is_empty() {
            return out.push(then);
        }
        self.has_copied = true;
        let (condition, otherwise) = (build::all(clauses), Some(Plain.body(&stmt.clone().into())));
        out.push(Stmt::new(StmtKind::If { condition, then: then.into(), otherwise }, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

/// Removes from a nest what a test ahead of it can stand for.
struct Remover<'a> {
    ranges: Ranges<'a>,
    clauses: Vec<Expr>,
}

impl Remover<'_> {
    /// What is left to check of `condition` once the test has passed.
    fn rest(&mut self, condition: &Expr) -> Expr {
        if let ExprKind::Binary(BinOp::And, a, b) = &condition.kind {
            return condition.descend(|| build::binary(BinOp::And, self.rest(a), self.rest(b)));
        }
        let needed = self.ranges.sufficient(condition);
        let Some(needed) = needed.filter(|needed| self.clauses.len() + needed.len() <= MAX_CLAUSES) else {
            return condition.clone();
        };
        needed.into_iter().for_each(|clause| {
            if !self.clauses.contains(&clause) {
                self.clauses.push(clause);
            }
        });
        Expr::bool(true)
    }
}

fn unmasked(access: &Access) -> Option<Access> {
    let is_full = access.predicate.as_ref()?.lane().as_int() == Some(1);
    is_full.then(|| Access { predicate: None, ..access.clone() })
}

impl Rewrite for Remover<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        out.push(match &stmt.kind {
            StmtKind::Store { access, value, target } => unmasked(access).map_or(stmt.clone(), |access| {
                Stmt::new(StmtKind::Store { access, value: value.clone(), target: *target }, stmt.span)
            }),
            _ => stmt,
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        match (&expr.kind, expr.as_call_to(Intrinsic::Checked)) {
            (_, Some([condition, why @ ..])) => match self.rest(condition) {
                rest if rest.as_int() == Some(1) => rest,
                rest => Expr::intrinsic(Intrinsic::Checked, [&[rest], why].concat(), expr.dtype, expr.span),
            },
            (ExprKind::Load(access), _) => {
                unmasked(access).map_or(expr.clone(), |access| Expr::new(ExprKind::Load(access), expr.dtype, expr.span))
            }
            _ => expr,
        }
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.ranges.define(var);
        var.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.ranges)
    }
}

/// The copy that keeps its checks seldom runs, so it is neither unrolled nor vectorized.
struct Plain;

impl Rewrite for Plain {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        out.push(match &stmt.kind {
            StmtKind::For(node @ For { kind: ForKind::Unrolled | ForKind::Vectorized, .. }) => {
                Stmt::new(StmtKind::For(For { kind: ForKind::Serial, ..node.clone() }), stmt.span)
            }
            _ => stmt,
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
