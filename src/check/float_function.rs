//! `type-mismatch`: a function of floats that is given an integer. TVM reads that, and fails when it generates code.

use super::reached::Walker;
use crate::base::{Code, Diagnostic};
use crate::tir::builtins::Intrinsic::*;
use crate::tir::builtins::Returns;
use crate::tir::ir::{Callee, Expr, ExprKind};
use crate::tir::visit::any_part;

impl Walker<'_> {
    pub(super) fn check_float_function(&mut self, call: &Expr) {
        let ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } = &call.kind else { return };
        // An integer is its own rounding, and has an absolute value.
        let takes_integers = matches!(intrinsic, Floor | Ceil | Trunc | Round | Nearbyint | Fabs);
        if call.dtype.is_integer() && !takes_integers && (intrinsic.returns() == Returns::Number || *intrinsic == Ldexp)
        {
            let message =
                format!("`{}` is a function of floats, but this is `{}`", intrinsic.signature().path(), call.dtype);
            let span = args.first().map_or(call.span, |first| first.span.or(call.span));
            self.diagnostics.push(
                Diagnostic::error(Code::TypeMismatch, span, message).help("convert it with `T.Cast(\"float32\", ...)`"),
            );
        }
    }

    /// Checks every call in `expr`. This is for the parts of a program that the checks on values do not visit.
    pub(super) fn check_float_functions(&mut self, expr: &Expr) {
        any_part(expr, |part| {
            self.check_float_function(part);
            false
        });
    }
}
