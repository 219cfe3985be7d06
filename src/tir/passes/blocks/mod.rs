//! The passes that lower blocks and their buffers.

pub mod compact_buffer_allocation;
pub mod convert_blocks_to_opaque;
pub mod default_gpu_schedule;
pub mod flatten_buffer;
pub mod lift_thread_binding;
pub mod lower_cross_thread_reduction;
pub mod lower_init_block;
pub mod lower_match_buffer;
pub mod lower_opaque_block;
pub mod pipeline;
pub mod plan_buffer_allocation;
pub mod storage_flatten;
pub mod unify_thread_binding;

mod all_reduce;
mod allocations;
mod carried;
mod cursor;
mod filled;
mod flat_index;
mod kernel_threads;
mod layout;
mod places;
mod scopes;

use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::device::threads;
use crate::tir::ir::{For, Launch, Stmt, StmtKind, Var};

/// The error for something that an earlier pass removes.
fn needs_pass(span: Span, problem: &str, pass: &str) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, problem).help(format!("run {pass} first"))
}

/// The variable of a statement that may run its body in more than one thread.
fn thread_index(stmt: &Stmt) -> Option<&Var> {
    let (StmtKind::For(For { var, .. }) | StmtKind::Launch(Launch { var, .. })) = &stmt.kind else { return None };
    threads(stmt).filter(|(_, extent)| extent.as_int() != Some(1)).map(|_| var)
}

/// Gives a `Rewrite` the methods that apply its field `values`, a `Substitution`.
macro_rules! substitutes {
    () => {
        fn expr(&mut self, expr: &Expr) -> Expr {
            self.values.expr(expr)
        }

        fn use_var(&mut self, var: &Var) -> Var {
            self.values.use_var(var)
        }

        fn buffer(&mut self, buffer: &Buffer) -> Buffer {
            self.values.buffer(buffer)
        }
    };
}
use substitutes;
