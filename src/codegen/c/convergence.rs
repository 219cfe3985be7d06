//! Refuses what only CUDA's threads can do: wait for one warp alone, or leave before a barrier.
//!
//! In OpenCL every thread of a block must reach each barrier, and one that does not gives wrong values in silence.

use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::uniform::Uniformity;
use crate::tir::arith::Analyzer;
use crate::tir::context::Context;
use crate::tir::emit::barrier_scope;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, for_each_expr, walk_expr, walk_function, walk_stmt};
use rustc_hash::FxHashSet;

fn has_barrier(body: &Body, waiting: &FxHashSet<Name>) -> bool {
    let mut found = body.contains(&mut |stmt| barrier_scope(stmt).is_some());
    if !found && !waiting.is_empty() {
        for_each_expr(body, |expr| found |= expr.as_function_call().is_some_and(|(name, _)| waiting.contains(name)));
    }
    found
}

/// The functions that have a barrier, or call one that does.
pub fn waiting(module: &Module) -> FxHashSet<Name> {
    let mut found = FxHashSet::default();
    loop {
        let is_new = |function: &&Function| !found.contains(&function.name) && has_barrier(&function.body, &found);
        let more: Vec<Name> = module.functions.iter().filter(is_new).map(|function| function.name.clone()).collect();
        if more.is_empty() {
            return found;
        }
        found.extend(more);
    }
}

pub fn check(function: &Function, waiting: &FxHashSet<Name>) -> Option<Diagnostic> {
    let may_part = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Return(_)) || barrier_scope(stmt) == Some("warp");
    (waiting.contains(&function.name) && function.body.contains(&mut { may_part })).then_some(())?;
    let (analyzer, parted, left, error) = Default::default();
    let mut walker = Walker { uniformity: Uniformity::in_function(function), waiting, analyzer, parted, left, error };
    walk_function(&mut walker, function);
    walker.error
}

struct Walker<'w> {
    uniformity: Uniformity,
    waiting: &'w FxHashSet<Name>,
    analyzer: Analyzer,
    /// The condition that only some threads pass to get here.
    parted: Option<Span>,
    /// A `return` that only some threads may have taken by now.
    left: Option<Span>,
    error: Option<Diagnostic>,
}

impl Walker<'_> {
    fn wait(&mut self, span: Span, is_for_warp: bool) {
        let (cause, label, help) = match (self.left, self.parted) {
            (Some(left), _) => {
                (left, "some threads return here", "put the work under an `if`, and the barrier outside it")
            }
            (_, Some(parted)) if is_for_warp => {
                (parted, "threads differ on this", "OpenCL has no warps, so move the barrier out of the condition")
            }
            _ => return,
        };
        let message = "in OpenCL every thread of a block must reach this barrier, and some may not";
        self.error
            .get_or_insert(Diagnostic::error(Code::DivergentBarrier, span, message).label(cause, label).help(help));
    }
}

impl Visit for Walker<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        let (outer, had_left) = (self.parted, self.left.is_some());
        barrier_scope(stmt).into_iter().for_each(|scope| self.wait(stmt.span, scope == "warp"));
        self.parted = outer.or_else(|| self.uniformity.divergence(stmt, &mut self.analyzer));
        walk_stmt(self, stmt);
        self.parted = outer;
        match &stmt.kind {
            StmtKind::Return(_) if outer.is_some() => _ = self.left.get_or_insert(stmt.span),
            // The next iteration reaches the barriers that come before the `return`.
            StmtKind::For(For { kind: ForKind::Thread(_), .. }) => {}
            StmtKind::For(_) | StmtKind::While { .. } if !had_left && self.left.is_some() => walk_stmt(self, stmt),
            _ => {}
        }
    }

    fn expr(&mut self, expr: &Expr) {
        if expr.as_function_call().is_some_and(|(name, _)| self.waiting.contains(name)) {
            self.wait(expr.span, false);
        }
        walk_expr(self, expr);
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
