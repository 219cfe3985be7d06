//! The marks on an allocation of wmma fragments, which the newer dialect keeps as its annotations.

use crate::tir::ir::*;

/// If `stmt` marks the allocation that starts its body, that body with the marks as the allocation's annotations.
pub fn annotated(mut stmt: &Stmt) -> Option<Vec<Stmt>> {
    let (mut marks, mut marked, mut body) = (Attrs::new(), None, None);
    while let StmtKind::Attr(Attr { node: Value::Expr(node), key, value, body: inner }) = &stmt.kind
        && key::FRAGMENT_MARKS.contains(&&**key)
        && body.is_none_or(|outer: &Body| outer.len() == 1)
        && *marked.get_or_insert(node) == node
    {
        marks.insert(key.clone(), Value::Expr(value.clone()));
        (stmt, body) = (inner.first()?, Some(inner));
    }
    let StmtKind::Allocate(node) = &stmt.kind else { return None };
    (marked?.as_var() == Some(&node.var)).then_some(())?;
    marks.extend(node.annotations.clone());
    let first = Stmt::new(StmtKind::Allocate(Allocate { annotations: marks, ..node.clone() }), stmt.span);
    Some(std::iter::once(first).chain(body?.iter().skip(1).cloned()).collect())
}
