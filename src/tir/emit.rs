//! Builds the statements that passes add, at the span of the one that needs them.

use crate::base::{DType, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;

pub fn int(value: i128) -> Expr {
    Expr::int(value, DType::INT32)
}

/// A pointer to nothing.
pub fn null(span: Span) -> Expr {
    Expr::intrinsic(Intrinsic::Reinterpret, vec![Expr::int(0, DType::UINT64)], DType::HANDLE, span)
}

pub fn barrier(scope: &str, span: Span) -> Stmt {
    let call = Expr::intrinsic(Intrinsic::StorageSync, vec![Expr::string(scope, span)], DType::INT32, span);
    Stmt::new(StmtKind::Evaluate(call), span)
}

/// The scope of the barrier that `stmt` is, if it is one.
pub fn barrier_scope(stmt: &Stmt) -> Option<&str> {
    let StmtKind::Evaluate(call) = &stmt.kind else { return None };
    let scope = call.as_call_to(Intrinsic::StorageSync)?.first()?;
    Some(if let ExprKind::Str(scope) = &scope.kind { scope } else { "shared" })
}

/// A flat buffer over a new pointer.
pub fn buffer(name: &str, dtype: DType, size: Expr, scope: &str, span: Span) -> Buffer {
    BufferData::new(name.into(), Var::new(name, Type::pointer(dtype, scope), span), dtype, vec![size], span).into()
}

pub fn allocate(buffer: &Buffer, span: Span) -> Stmt {
    let (var, dtype, extents) = (buffer.data.clone(), buffer.dtype, buffer.shape.clone());
    let node = Allocate { var, dtype, extents, condition: Expr::bool(true), annotations: Attrs::new() };
    Stmt::new(StmtKind::Allocate(node), span)
}

pub fn element(buffer: &Buffer, index: Expr) -> Access {
    Access { buffer: buffer.clone(), indices: [index].into(), predicate: None }
}

/// A load of `access`, whose indices must be scalars.
pub fn load(access: Access, span: Span) -> Expr {
    let dtype = access.buffer.dtype;
    Expr::new(ExprKind::Load(access), dtype, span)
}

pub fn store(access: Access, value: Expr, span: Span) -> Stmt {
    Stmt::new(StmtKind::Store { access, value, target: span }, span)
}

pub fn when(condition: Expr, then: Body, span: Span) -> Stmt {
    Stmt::new(StmtKind::If { condition, then, otherwise: None }, span)
}

/// Adds to `out` a let of `value`, and gives its variable.
pub fn named(value: &Expr, out: &mut Vec<Stmt>, span: Span) -> Expr {
    let var = Var::new("v", Type::Prim(value.dtype), span);
    out.push(Stmt::new(StmtKind::Let { var: var.clone(), value: value.clone() }, span));
    Expr::var(&var, value.span)
}

/// `stmt`, which is a loop, a launch or an attribute, with `first` at the start of its body.
pub fn prepend(stmt: &Stmt, first: impl IntoIterator<Item = Stmt>) -> Stmt {
    let mut kind = stmt.kind.clone();
    if let StmtKind::For(For { body, .. }) | StmtKind::Launch(Launch { body, .. }) | StmtKind::Attr(Attr { body, .. }) =
        &mut kind
    {
        *body = first.into_iter().chain(body.iter().cloned()).collect();
    }
    Stmt::new(kind, stmt.span)
}
