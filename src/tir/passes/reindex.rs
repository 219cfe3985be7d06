//! A rewrite that changes the last index of loads and stores.

use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};

/// A rewrite that replaces indices. Its [`Rewrite`] methods must recurse through [`reindex_stmt`] and [`reindex_expr`].
pub trait Reindex: Rewrite {
    /// What replaces `index`, if anything. `buffer` is as it was, and `index` has been rewritten.
    fn index(&mut self, buffer: &Buffer, index: &Expr) -> Option<Expr>;
}

fn reindexed(r: &mut impl Reindex, old: &Access, new: &Access) -> Option<Access> {
    let (last, others) = new.indices.split_last()?;
    let last = r.index(&old.buffer, last)?;
    Some(Access { indices: others.iter().cloned().chain([last]).collect(), ..new.clone() })
}

pub fn reindex_stmt(r: &mut impl Reindex, stmt: &Stmt) -> Stmt {
    let new = rewrite_stmt(r, stmt);
    if let (StmtKind::Store { access: old, .. }, StmtKind::Store { access, value, target }) = (&stmt.kind, &new.kind)
        && let Some(access) = reindexed(r, old, access)
    {
        return Stmt::new(StmtKind::Store { access, value: value.clone(), target: *target }, stmt.span);
    }
    new
}

pub fn reindex_expr(r: &mut impl Reindex, expr: &Expr) -> Expr {
    let new = rewrite_expr(r, expr);
    if let (ExprKind::Load(old), ExprKind::Load(access)) = (&expr.kind, &new.kind)
        && let Some(access) = reindexed(r, old, access)
    {
        return Expr::new(ExprKind::Load(access), expr.dtype, expr.span);
    }
    new
}

/// Whether the buffer's one index counts its elements.
pub fn is_flat(buffer: &Buffer) -> bool {
    buffer.shape.len() == 1 && buffer.strides.iter().all(|stride| stride.as_int() == Some(1))
}

/// `index` with something added by `shift`, which is given only the start of a ramp.
pub fn shifted(index: &Expr, shift: impl FnOnce(Expr) -> Expr) -> Expr {
    let ExprKind::Ramp { base, stride } = &index.kind else { return shift(index.clone()) };
    let base = shift(base.clone());
    let (dtype, stride) = (base.dtype.with_lanes(index.dtype.lanes), build::cast(stride.clone(), base.dtype));
    Expr::new(ExprKind::Ramp { base, stride }, dtype, index.span)
}
