//! RemoveAssume, and the check of assumptions that validation needs.

use super::remove_no_op;
use crate::base::pass::{Pass, PassOver};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

pub static REMOVE_ASSUME: PassOver<Function> = Pass {
    details: "RemoveNoOp is then applied.",
    ..Pass::new("RemoveAssume", "Removes every `T.assume`.", |function, _, _| {
        function.body = Assumptions { are_asserted: false }.body(&function.body);
        remove_no_op::run(function)
    })
};

/// Turns each assumption into an assertion.
pub fn assert_all(function: &mut Function) {
    function.body = Assumptions { are_asserted: true }.body(&function.body);
}

struct Assumptions {
    are_asserted: bool,
}

impl Rewrite for Assumptions {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Evaluate(call) if let Some([condition]) = call.as_call_to(Intrinsic::Assume) => {
                if self.are_asserted {
                    let message = Expr::string("this `T.assume` does not hold", stmt.span);
                    out.push(Stmt::new(StmtKind::Assert { condition: condition.clone(), message }, stmt.span));
                }
            }
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
