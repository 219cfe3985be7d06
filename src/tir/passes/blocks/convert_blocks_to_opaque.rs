//! ConvertBlocksToOpaque: replaces each axis of a block with its value.

use super::{needs_pass, substitutes, thread_index};
use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver};
use crate::tir::analysis::device::no_threads_on_cpu;
use crate::tir::analysis::reduction;
use crate::tir::analysis::writes::Writes;
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

pub static CONVERT_BLOCKS_TO_OPAQUE: PassOver<Function> = Pass {
    details: "An axis whose value reads memory that the function writes becomes a let instead.",
    needs: "no `T.init`, and no reduction across threads",
    ..Pass::new(
        "ConvertBlocksToOpaque",
        "Replaces the axes of every block with their values.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let (values, threads) = Default::default();
    let is_on_cpu = function.target().is_some_and(|target| !target.device().is_gpu());
    let mut converter = Converter { values, writes: Writes::of(function), threads, is_on_cpu, diagnostics };
    function.body = converter.body(&function.body);
}

struct Converter<'d> {
    values: Substitution,
    writes: Writes,
    /// The variables of the enclosing loops over several threads.
    threads: Vec<Var>,
    is_on_cpu: bool,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Converter<'_> {
    fn block(&mut self, block: &Block, stmt: &Stmt) -> Body {
        let mut out = BodyBuilder::default();
        let mut is_across_threads = false;
        for axis in &block.axes {
            let value = build::cast(self.expr(&axis.value), axis.var.dtype());
            is_across_threads |= axis.kind == AxisKind::Reduce && uses_var(&value, |var| self.threads.contains(var));
            if self.writes.can_inline(&value) {
                self.values.insert(axis.var.clone(), value);
            } else {
                out.push(Stmt::new(StmtKind::Let { var: axis.var.clone(), value }, stmt.span));
            }
        }
        if is_across_threads && reduction::accumulates(block) {
            let problem = "this block reduces across threads, which would race without its axes";
            self.diagnostics.push(match self.is_on_cpu {
                true => no_threads_on_cpu(stmt.span),
                false => needs_pass(stmt.span, problem, "LowerCrossThreadReduction"),
            });
        } else if block.init.is_some() {
            let problem = "this block's `T.init` needs its axes to tell when it runs";
            self.diagnostics.push(needs_pass(stmt.span, problem, "LowerInitBlock"));
        }
        let opaque = Block { axes: Vec::new(), ..block.clone() };
        out.push(rewrite_stmt(self, &Stmt::new(StmtKind::Block(Box::new(opaque)), stmt.span)));
        block.axes.iter().for_each(|axis| self.values.remove(&axis.var));
        out.finish()
    }
}

impl Rewrite for Converter<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Block(block) if !block.axes.is_empty() => out.splice(&self.block(block, stmt)),
            _ => {
                let outer = self.threads.len();
                self.threads.extend(thread_index(stmt).cloned());
                out.push(rewrite_stmt(self, stmt));
                self.threads.truncate(outer);
            }
        }
    }

    substitutes!();
}
