//! Memory that LowerTVMBuiltin takes from TVM's runtime becomes an allocation again.

use crate::base::DType;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::FxHashSet;

pub fn raised(body: &Body) -> Body {
    Workspaces::default().body(body)
}

/// The pointers of those that have been found.
#[derive(Default)]
struct Workspaces(FxHashSet<Var>);

impl Workspaces {
    fn has(&self, pointer: &Expr) -> bool {
        pointer.as_var().is_some_and(|pointer| self.0.contains(pointer))
    }
}

impl Rewrite for Workspaces {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Let { var, value } = &stmt.kind
            && let Type::Pointer { element: dtype, .. } = var.ty
            && let Some([_, _, bytes, ..]) = value.as_call_to(Intrinsic::AllocWorkspace)
            && dtype.is_number()
        {
            let each = Expr::int(dtype.bytes(), DType::INT64);
            let extents = vec![build::binary(BinOp::FloorDiv, build::cast(bytes.clone(), DType::INT64), each)];
            let (var, condition, annotations) = (var.clone(), Expr::bool(true), Attrs::new());
            self.0.insert(var.clone());
            let allocation = Allocate { var, dtype, extents, condition, annotations };
            return out.push(Stmt::new(StmtKind::Allocate(allocation), stmt.span));
        }
        let new = rewrite_stmt(self, stmt);
        // An allocation reports its own failure, so the branch that would throw is never taken.
        if !matches!(&new.kind, StmtKind::If { condition, otherwise: None, .. } if condition.as_int() == Some(0)) {
            out.push(new);
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match (expr.as_call_to(Intrinsic::Isnullptr), expr.as_call_to(Intrinsic::FreeWorkspace)) {
            (Some([pointer]), _) | (_, Some([_, _, pointer])) if self.has(pointer) => Expr::int(0, expr.dtype),
            _ => {
                let new = rewrite_expr(self, expr);
                match &new.kind {
                    ExprKind::Binary(op, a, b) if !new.same(expr) => build::fold(*op, a, b, new.span).unwrap_or(new),
                    _ => new,
                }
            }
        }
    }
}
