//! Turns the bounds test of a vectorized loop into a mask on its loads and stores.

use crate::base::DType;
use crate::tir::builtins::Intrinsic;
use crate::tir::effects::may_divide_by_zero;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};

/// `body`, acting only in the lanes where `condition` holds. That must be `index < limit`, and `body`
/// only stores, in which every access is at `index`.
pub fn masked(condition: &Expr, body: &Body) -> Option<Body> {
    let ExprKind::Binary(BinOp::Lt, index, limit) = &condition.kind else { return None };
    let (ExprKind::Ramp { base, stride }, ExprKind::Broadcast(limit)) = (&index.kind, &limit.kind) else { return None };
    let dtype = DType::BOOL.with_lanes(index.dtype.lanes);
    let mask = Expr::intrinsic(Intrinsic::GetActiveLaneMask, vec![base.clone(), limit.clone()], dtype, condition.span);
    let mut masker = Masker { index, mask, has_failed: stride.as_int() != Some(1) };
    Some(masker.body(body)).filter(|_| !masker.has_failed)
}

struct Masker<'m> {
    index: &'m Expr,
    mask: Expr,
    has_failed: bool,
}

impl Masker<'_> {
    fn access(&mut self, access: &Access) -> Access {
        self.has_failed |= access.indices.last() != Some(self.index) || !access.buffer.dtype.is_scalar();
        // The new mask would take the place of one that an inner test has given.
        self.has_failed |= access.predicate.is_some();
        Access { predicate: Some(self.mask.clone()), ..access.clone() }
    }
}

impl Rewrite for Masker<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let StmtKind::Store { access, value, target } = &rewrite_stmt(self, stmt).kind.clone() else {
            return self.has_failed = true;
        };
        out.push(Stmt::new(
            StmtKind::Store { access: self.access(access), value: value.clone(), target: *target },
            stmt.span,
        ));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match &expr.kind {
            ExprKind::Load(access) => return Expr::new(ExprKind::Load(self.access(access)), expr.dtype, expr.span),
            // The lanes that are off are computed too, and may divide by zero.
            _ => self.has_failed |= may_divide_by_zero(expr),
        }
        rewrite_expr(self, expr)
    }
}
