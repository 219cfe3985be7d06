//! Sends loads, stores and regions to other elements.

use crate::tir::build;
use crate::tir::ir::*;

/// Each method gives nothing for what stays where it is.
pub trait Relocate {
    fn access(&mut self, access: &Access) -> Option<Access>;
    fn region(&mut self, region: &Region) -> Option<Region>;

    /// `stmt` with its own places moved, and not those of its expressions or bodies.
    fn relocate_stmt(&mut self, stmt: Stmt) -> Stmt {
        let kind = match &stmt.kind {
            StmtKind::Store { access, value, target } => {
                self.access(access).map(|access| StmtKind::Store { access, value: value.clone(), target: *target })
            }
            StmtKind::Prefetch(region) => self.region(region).map(StmtKind::Prefetch),
            StmtKind::Block(block) => {
                let mut block = block.clone();
                let sources = block.matches.iter_mut().map(|each| &mut each.source);
                for region in sources.chain(&mut block.reads).chain(&mut block.writes) {
                    if let Some(moved) = self.region(region) {
                        *region = moved;
                    }
                }
                Some(StmtKind::Block(block))
            }
            _ => None,
        };
        kind.map_or(stmt.clone(), |kind| Stmt::new(kind, stmt.span))
    }

    /// `expr`, moved if it is itself a load.
    fn relocate_expr(&mut self, expr: Expr) -> Expr {
        let ExprKind::Load(access) = &expr.kind else { return expr };
        let Some(access) = self.access(access) else { return expr };
        let dtype = build::access_type(&access).unwrap_or(expr.dtype);
        Expr::new(ExprKind::Load(access), dtype, expr.span)
    }
}
