//! SkipAssert: removes every assertion, other than those of InsertChecks.

use crate::base::pass::{Pass, PassOver};
use crate::tir::effects::check_of;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

pub static SKIP_ASSERT: PassOver<Function> =
    Pass::new("SkipAssert", "Removes the program's assertions.", |function, _, _| run(function));

pub fn run(function: &mut Function) {
    function.body = Skip.body(&function.body);
}

struct Skip;

impl Rewrite for Skip {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if !matches!(&stmt.kind, StmtKind::Assert { condition, .. } if check_of(condition).is_none()) {
            out.push(rewrite_stmt(self, stmt));
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
