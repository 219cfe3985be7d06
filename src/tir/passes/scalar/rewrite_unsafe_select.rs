//! RewriteUnsafeSelect: a `T.Select` whose unchosen value could fail becomes a `T.if_then_else`.

use crate::base::pass::{Pass, PassOver};
use crate::base::with_stack;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::may_divide_by_zero;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};

pub static REWRITE_UNSAFE_SELECT: PassOver<Function> = Pass {
    details: "A `T.Select` may compute both its values. It becomes a `T.if_then_else` if one of them reads memory, has \
        an effect, or divides by an integer that is not a constant.",
    ..Pass::new(
        "RewriteUnsafeSelect",
        "Makes a choice compute only the value that it chooses, where the other could fail.",
        |function, _, _| run(function),
    )
};

pub fn run(function: &mut Function) {
    function.body = Selects.body(&function.body);
}

struct Selects;

impl Rewrite for Selects {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        match &expr.kind {
            ExprKind::Select { condition, then, otherwise }
                if condition.dtype.is_scalar() && (is_unsafe(then) || is_unsafe(otherwise)) =>
            {
                let args = vec![condition.clone(), then.clone(), otherwise.clone()];
                Expr::intrinsic(Intrinsic::IfThenElse, args, expr.dtype, expr.span)
            }
            _ => expr,
        }
    }
}

fn is_unsafe(expr: &Expr) -> bool {
    with_stack(|| match &expr.kind {
        ExprKind::Call { callee: Callee::Intrinsic(Intrinsic::AddressOf), args } => {
            args.iter().flat_map(|element| element.kind.operands()).any(is_unsafe)
        }
        ExprKind::Call { callee: Callee::Intrinsic(called), args } if called.effect() == Effect::Pure => {
            args.iter().any(is_unsafe)
        }
        ExprKind::Load(_) | ExprKind::Call { .. } => true,
        // It was looked at first, and would not still be a `T.Select` if its values could fail.
        ExprKind::Select { condition, .. } if condition.dtype.is_scalar() => is_unsafe(condition),
        kind => may_divide_by_zero(expr) || kind.operands().any(is_unsafe),
    })
}
