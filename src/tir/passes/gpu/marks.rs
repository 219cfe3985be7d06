//! Writes barriers at the places that were chosen for them.

use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use rustc_hash::FxHashSet;

/// A place, by the number of a statement in the order of a walk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    Before(usize),
    /// Between the reads and the write of a store.
    Inside(usize),
    /// The barrier goes at the end of a `while` loop's body, before the condition is tested again.
    AtEnd(usize),
}

pub fn apply(kernel: &Stmt, marks: &FxHashSet<Mark>, scope: &str) -> Stmt {
    rewrite_stmt(&mut Marker { marks, scope, count: 1 }, kernel)
}

struct Marker<'m> {
    marks: &'m FxHashSet<Mark>,
    scope: &'m str,
    count: usize,
}

impl Rewrite for Marker<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let (number, span, scope) = (self.count, stmt.span, self.scope);
        self.count += 1;
        if self.marks.contains(&Mark::Before(number)) {
            out.push(emit::barrier(scope, span));
        }
        let new = rewrite_stmt(self, stmt);
        match &new.kind {
            StmtKind::Store { access, value, target } if self.marks.contains(&Mark::Inside(number)) => {
                let mut stmts = Vec::new();
                let mut read = |part: &Expr| match effect(part) {
                    Effect::Pure => part.clone(),
                    _ => emit::named(part, &mut stmts, span),
                };
                let (value, indices) = (read(value), access.indices.iter().map(&mut read).collect());
                let access =
                    Access { buffer: access.buffer.clone(), indices, predicate: access.predicate.as_ref().map(read) };
                stmts.extend([
                    emit::barrier(scope, span),
                    Stmt::new(StmtKind::Store { access, value, target: *target }, span),
                ]);
                out.splice(&stmts);
            }
            StmtKind::While { condition, body } if self.marks.contains(&Mark::AtEnd(number)) => {
                let body = body.iter().cloned().chain([emit::barrier(scope, span)]).collect();
                out.push(Stmt::new(StmtKind::While { condition: condition.clone(), body }, span));
            }
            _ => out.push(new),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
