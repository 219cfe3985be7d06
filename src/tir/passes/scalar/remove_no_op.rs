//! RemoveNoOp: drops the statements that do nothing, and the lets and declarations that nothing uses.

use crate::base::pass::{Pass, PassOver};
use crate::base::with_stack;
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Effect;
use crate::tir::context::Context;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_body, rewrite_function, rewrite_stmt};
use crate::tir::visit::for_each_var;
use rustc_hash::FxHashSet;

pub static REMOVE_NO_OP: PassOver<Function> = Pass {
    details: "Those are loops with no iterations, empty loops and branches, values that are computed for no effect, a \
        store of an element to itself, and lets that nothing uses.",
    ..Pass::new("RemoveNoOp", "Removes statements that do nothing.", |function, _, _| run(function))
};

pub fn run(function: &mut Function) {
    rewrite_function(&mut Idle(Analyzer::default()), function);
    function.body = Unused::default().body(&function.body);
}

fn acts(expr: &Expr) -> bool {
    effect(expr) == Effect::Opaque
}

/// Drops what has no effect.
struct Idle(Analyzer);

impl Rewrite for Idle {
    fn body(&mut self, body: &Body) -> Body {
        let body = rewrite_body(self, body);
        let is_needed = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Let { value, .. } => acts(value),
            StmtKind::Allocate(node) => node.extents.iter().any(acts),
            kind => !matches!(kind, StmtKind::DeclBuffer(_) | StmtKind::AllocateConst { .. }),
        };
        let length = body.iter().rposition(is_needed).map_or(0, |last| last + 1);
        if length == body.len() { body } else { body[..length].iter().cloned().collect() }
    }

    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        let evaluated: Vec<&Expr> = match &stmt.kind {
            StmtKind::Evaluate(value) => vec![value],
            StmtKind::Store { access, value, .. } if matches!(&value.kind, ExprKind::Load(from) if from == access) => {
                access.indices.iter().collect()
            }
            StmtKind::For(For { range, body, .. }) if body.is_empty() || self.0.bounds(&range.extent).max <= 0 => {
                vec![&range.min, &range.extent]
            }
            StmtKind::Launch(Launch { extent: value, body, .. }) | StmtKind::Attr(Attr { value, body, .. })
                if body.is_empty() && !is_signal(&stmt) =>
            {
                vec![value]
            }
            StmtKind::If { condition, then, otherwise } => {
                let (condition, then) = match (then.is_empty(), otherwise.as_ref().filter(|body| !body.is_empty())) {
                    (true, None) if !acts(condition) => return,
                    (true, Some(otherwise)) => (
                        Expr::new(ExprKind::Not(condition.clone()), condition.dtype, condition.span),
                        otherwise.clone(),
                    ),
                    (_, None) if otherwise.is_some() => (condition.clone(), then.clone()),
                    _ => return out.push(stmt),
                };
                return out.push(Stmt::new(StmtKind::If { condition, then, otherwise: None }, stmt.span));
            }
            _ => return out.push(stmt),
        };
        for value in evaluated.into_iter().filter(|value| acts(value)) {
            out.push(Stmt::new(StmtKind::Evaluate(value.clone()), stmt.span));
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.0)
    }
}

/// Whether this attribute becomes a commit or a wait, and so matters even with nothing in it.
fn is_signal(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Attr(attr) if attr.key.starts_with("async_commit") || attr.key.starts_with("async_wait"))
}

/// Goes backwards, so that all the uses of a name have been seen when its definition is.
#[derive(Default)]
struct Unused {
    vars: FxHashSet<Var>,
    buffers: FxHashSet<Buffer>,
}

impl Rewrite for Unused {
    fn body(&mut self, body: &Body) -> Body {
        let keep = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Let { var, value } if !self.vars.contains(var) => {
                acts(value).then(|| Stmt::new(StmtKind::Evaluate(self.expr(value)), stmt.span))
            }
            StmtKind::DeclBuffer(buffer) if !self.buffers.contains(buffer) && !self.vars.contains(&buffer.data) => None,
            _ => Some(with_stack(|| rewrite_stmt(self, stmt))),
        };
        let kept: Vec<Stmt> = body.iter().rev().filter_map(keep).collect();
        kept.into_iter().rev().collect()
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.vars.insert(var.clone());
        var.clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        if self.buffers.insert(buffer.clone()) {
            self.vars.insert(buffer.data.clone());
            buffer.layout().for_each(|part| for_each_var(part, |var| _ = self.vars.insert(var.clone())));
        }
        buffer.clone()
    }
}
