//! What computing an expression may do.

use crate::base::{Code, Diagnostic, with_stack};
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::{BinOp, Callee, Expr, ExprKind};
use crate::tir::visit::any_part;

pub fn effect(expr: &Expr) -> Effect {
    let (own, inner) = match (&expr.kind, expr.as_call_to(Intrinsic::AddressOf)) {
        (kind, _) if kind.is_leaf() => return Effect::Pure,
        (_, Some([element])) => (Effect::Pure, element),
        (ExprKind::Load(_), _) => (Effect::Reads, expr),
        (ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. }, _) => (intrinsic.effect(), expr),
        (ExprKind::Call { .. }, _) => (Effect::Opaque, expr),
        _ => (Effect::Pure, expr),
    };
    with_stack(|| inner.kind.operands().map(effect).fold(own, Effect::max))
}

/// Whether this node itself is an integer division by something that may be zero.
pub fn may_divide_by_zero(expr: &Expr) -> bool {
    let ExprKind::Binary(op, _, divisor) = &expr.kind else { return false };
    let is_safe = match &divisor.lane().kind {
        ExprKind::Binary(BinOp::Max, _, least) => least.as_int().is_some_and(|least| least > 0),
        kind => matches!(kind, ExprKind::Int(value) if *value != 0),
    };
    op.divides() && divisor.dtype.is_integer() && !is_safe
}

/// Whether `expr` gives the same value, and cannot fail, wherever its variables are in scope.
pub fn can_move(expr: &Expr) -> bool {
    effect(expr) == Effect::Pure && !any_part(expr, may_divide_by_zero)
}

/// The condition of a `T.checked`, and its error.
pub fn check_of(call: &Expr) -> Option<(&Expr, Diagnostic)> {
    let [condition, code, message] = call.as_call_to(Intrinsic::Checked)? else { return None };
    let (ExprKind::Str(code), ExprKind::Str(message)) = (&code.kind, &message.kind) else { return None };
    let error = Diagnostic::error(Code::from_name(code)?, call.span, &**message);
    let help = "`--target interp` also gives the index and the buffer's shape";
    condition
        .dtype
        .is_scalar()
        .then(|| (condition, if error.code == Code::OutOfBounds { error.help(help) } else { error }))
}
