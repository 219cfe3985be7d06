//! LowerInitBlock: turns each `T.init` into a test for the first step of its reduction.

use super::{needs_pass, thread_index};
use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver};
use crate::tir::conditions::{all, guarded};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::visit::uses_var;

pub static LOWER_INIT_BLOCK: PassOver<Function> = Pass {
    needs: "no reduction across threads into `local` memory",
    ..Pass::new(
        "LowerInitBlock",
        "Turns each `T.init` into a test that every reduction axis is at its start.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    function.body = Lowerer { threads: Vec::new(), diagnostics }.body(&function.body);
}

struct Lowerer<'d> {
    /// The variables of the enclosing loops over several threads.
    threads: Vec<Var>,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Rewrite for Lowerer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let outer = self.threads.len();
        self.threads.extend(thread_index(stmt).cloned());
        let stmt = rewrite_stmt(self, stmt);
        self.threads.truncate(outer);
        let StmtKind::Block(block) = &stmt.kind else { return out.push(stmt) };
        let Some(init) = &block.init else { return out.push(stmt) };
        let is_across_threads =
            block.reduced_axes().any(|axis| uses_var(&axis.value, |var| self.threads.contains(var)));
        if is_across_threads && block.writes.iter().any(|region| region.buffer.scope() == "local") {
            let problem = "without its `T.init`, this reduction would leave each thread only its own part";
            self.diagnostics.push(needs_pass(stmt.span, problem, "LowerCrossThreadReduction"));
        }
        let condition = all([crate::tir::build::is_first_step(block, stmt.span)]);
        let mut body = BodyBuilder::default();
        body.splice(&guarded(condition, init.clone(), stmt.span));
        body.splice(&block.body);
        let block = Block { init: None, body: body.finish(), ..Block::clone(block) };
        out.push(Stmt::new(StmtKind::Block(Box::new(block)), stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
