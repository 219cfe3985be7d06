//! Finds the kernels of a function, and says what their targets can do.

use crate::base::target::DeviceKind;
use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::analysis::device::{marked_target, threads};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

/// Replaces each outermost launch with what `change` makes of it and its target.
pub fn map_kernels(function: &mut Function, change: impl FnMut(&Stmt, Option<&Target>) -> Stmt) {
    function.body = Kernels { target: function.target().cloned(), change }.body(&function.body);
}

struct Kernels<F> {
    target: Option<Target>,
    change: F,
}

impl<F: FnMut(&Stmt, Option<&Target>) -> Stmt> Rewrite for Kernels<F> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if threads(stmt).is_some() {
            return out.push((self.change)(stmt, self.target.as_ref()));
        }
        let outer = marked_target(stmt).map(|target| self.target.replace(target.clone()));
        out.push(rewrite_stmt(self, stmt));
        if let Some(outer) = outer {
            self.target = outer;
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// How many threads can read one another's registers, on a target that has shuffles.
pub fn warp_size(target: &Target) -> Option<i128> {
    let usual = match target.device() {
        DeviceKind::Cuda => 32,
        DeviceKind::Rocm => 64,
        DeviceKind::Metal => 16,
        _ => return None,
    };
    Some(target.number("thread_warp_size").unwrap_or(usual).into()).filter(|size| (2..=1024).contains(size))
}

pub fn missing_target(what: &str, span: Span) -> Diagnostic {
    Diagnostic::error(
        Code::MissingTarget,
        span,
        format!("how {what} is lowered depends on the target, and there is none"),
    )
    .help("add one with `T.func_attr`, or run BindTarget first")
}
