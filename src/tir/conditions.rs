//! Conditions as lists of clauses that must all hold.

use crate::base::Span;
use crate::tir::arith::opposite;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::*;

/// The clauses that are all true exactly when `condition` is `wanted`.
pub fn clauses(condition: &Expr, wanted: bool) -> Vec<Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![(condition, wanted)]);
    while let Some((part, wanted)) = pending.pop() {
        match (&part.kind, part.as_call_to(Intrinsic::Likely), wanted) {
            (_, Some([inner]), _) => pending.push((inner, wanted)),
            (ExprKind::Not(inner), ..) => pending.push((inner, !wanted)),
            (ExprKind::Binary(BinOp::And, a, b), _, true) | (ExprKind::Binary(BinOp::Or, a, b), _, false) => {
                pending.extend([(b, wanted), (a, wanted)])
            }
            (_, _, true) => found.push(part.clone()),
            (_, _, false) => found.push(negation(part)),
        }
    }
    found
}

fn negation(clause: &Expr) -> Expr {
    match &clause.kind {
        // With a NaN, a comparison and its opposite are both false.
        ExprKind::Binary(op, a, b) if op.is_comparison() && a.dtype.is_integer() => {
            Expr::binary(opposite(*op), a.clone(), b.clone(), clause.span)
        }
        _ => Expr::new(ExprKind::Not(clause.clone()), clause.dtype, clause.span),
    }
}

/// The conjunction, unless there is nothing to test.
pub fn all(clauses: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    Some(build::all(clauses)).filter(|all| all.as_int() != Some(1))
}

/// A comparison of integers as `less + gap <= greater`, if it is an inequality.
pub fn as_inequality(comparison: &Expr) -> Option<(&Expr, i128, &Expr)> {
    match &comparison.kind {
        ExprKind::Binary(BinOp::Le, a, b) | ExprKind::Binary(BinOp::Ge, b, a) if a.dtype.is_integer() => {
            Some((a, 0, b))
        }
        ExprKind::Binary(BinOp::Lt, a, b) | ExprKind::Binary(BinOp::Gt, b, a) if a.dtype.is_integer() => {
            Some((a, 1, b))
        }
        _ => None,
    }
}

pub fn is_first(var: &Var, range: &Range, span: Span) -> Expr {
    build::binary(BinOp::Eq, Expr::var(var, span), range.min.clone())
}

/// `body`, under `condition` if there is one.
pub fn guarded(condition: Option<Expr>, body: Body, span: Span) -> Body {
    match condition {
        Some(condition) => emit::when(condition, body, span).into(),
        None => body,
    }
}
