//! Finds what a dialect has no way to say.

use crate::base::{Code, Diagnostic, Dialect, Span, diagnostic};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_function, walk_stmt};
use rustc_hash::FxHashSet;

/// An error at each thing in `module` that the TVM of `dialect` could not read, or would misread.
pub fn unsayable(module: &Module, dialect: Dialect) -> Vec<Diagnostic> {
    let mut finder =
        Finder { dialect, at: Span::NONE, buffers: FxHashSet::default(), is_packed: false, errors: Vec::new() };
    for function in &module.functions {
        (finder.at, finder.is_packed) = (function.span, false);
        walk_function(&mut finder, function);
    }
    diagnostic::sort(&mut finder.errors);
    finder.errors
}

struct Finder {
    dialect: Dialect,
    at: Span,
    /// The buffers that have already been checked.
    buffers: FxHashSet<Buffer>,
    /// Whether the function is known to unpack its own arguments, which is said once.
    is_packed: bool,
    errors: Vec<Diagnostic>,
}

impl Finder {
    /// Reports `what` if the dialect is `lacking`.
    fn refuse(&mut self, lacking: Dialect, span: Span, what: &str) {
        if self.dialect == lacking {
            let message = format!("the dialect of TVM {} has no way to say {what}", lacking.version());
            self.errors.push(Diagnostic::error(Code::Unsupported, span.or(self.at), message));
        }
    }
}

impl Visit for Finder {
    fn stmt(&mut self, stmt: &Stmt) {
        self.at = stmt.span.or(self.at);
        let what = match &stmt.kind {
            StmtKind::AllocateConst { .. } => Some("`T.allocate_const`"),
            StmtKind::Realize { .. } => Some("`T.realize`"),
            StmtKind::Assert { message, .. } if !matches!(message.kind, ExprKind::Str(_)) => {
                Some("a message that is not a string")
            }
            _ => None,
        };
        what.into_iter().for_each(|what| self.refuse(Dialect::Tirx, stmt.span, what));
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        use Intrinsic::*;
        if let ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. } = expr.kind {
            let name = intrinsic.signature().name;
            let is_moved = name.starts_with("ptx_") || name.contains("simdgroup");
            match intrinsic {
                BreakLoop => self.refuse(Dialect::Tir, expr.span, "`break`"),
                ContinueLoop => self.refuse(Dialect::Tir, expr.span, "`continue`"),
                StructGet | StructSet if !std::mem::replace(&mut self.is_packed, true) => {
                    self.refuse(Dialect::Tirx, expr.span, "0.19's layout of packed arguments")
                }
                _ if intrinsic.family_path().is_some() => {}
                _ if is_moved || matches!(intrinsic, CheckReturn | CreateBarriers) => {
                    self.refuse(Dialect::Tirx, expr.span, &format!("`T.{name}`"))
                }
                _ => {}
            }
        }
        walk_expr(self, expr);
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.define_buffer(buffer);
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        let what = match buffer.auto_broadcast {
            true => "`buffer_type=\"auto\"`",
            false if !buffer.axis_separators.is_empty() => "`axis_separators`",
            false => return,
        };
        if self.buffers.insert(buffer.clone()) {
            self.refuse(Dialect::Tirx, buffer.span, what);
        }
    }
}
