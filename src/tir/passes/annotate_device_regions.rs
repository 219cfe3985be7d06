//! AnnotateDeviceRegions: marks the parts of a function that run on its device.

use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic, Target};
use crate::tir::analysis::device::{enters_device, is_kernel, marked_target};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

pub static ANNOTATE_DEVICE_REGIONS: PassOver<Function> = Pass {
    details: "Each outermost `T.launch_thread`, `device_scope` or `pipeline_exec_scope` region is wrapped in \
        `T.attr(target, \"target\", 0)`. A region that is already marked stays as it is.",
    needs: "a target with a host, and threads written as `T.launch_thread`",
    ..Pass::new(
        "AnnotateDeviceRegions",
        "Marks the parts of a function that run on its device.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    match function.target() {
        _ if is_kernel(function) => {}
        Some(target) if target.host().is_some() => {
            function.body = Marker { device: target.without_host(), diagnostics, warned: false }.body(&function.body);
        }
        // Saying nothing here would look like success.
        target if function.global_symbol().is_some() && has_unmarked_region(&function.body) => {
            let (lacking, span) = target.map_or(("no target", function.span), |target| {
                ("a target with no host", target.span.or(function.span))
            });
            let message = format!("`{}` has {lacking}, so its device code is not marked", function.name);
            let help = "give it one, such as `T.target(\"cuda\", host=\"llvm\")`, or run `BindTarget(target='cuda', host='llvm')` first";
            diagnostics.push(Diagnostic::error(Code::MissingTarget, span, message).into_warning().help(help));
        }
        _ => {}
    }
}

fn has_unmarked_region(body: &Body) -> bool {
    body.contains(&mut |stmt| enters_device(stmt)) && !body.contains(&mut |stmt| marked_target(stmt).is_some())
}

struct Marker<'d> {
    device: Target,
    diagnostics: &'d mut Vec<Diagnostic>,
    warned: bool,
}

impl Rewrite for Marker<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(match &stmt.kind {
            _ if marked_target(stmt).is_some() => stmt.clone(),
            _ if !enters_device(stmt) => rewrite_stmt(self, stmt),
            StmtKind::For(_) => {
                if !std::mem::replace(&mut self.warned, true) {
                    let message =
                        "AnnotateDeviceRegions does not mark a `T.thread_binding` loop, so this stays with the host";
                    let warning = Diagnostic::error(Code::Unsupported, stmt.span, message).into_warning();
                    self.diagnostics
                        .push(warning.help("LowerOpaqueBlock turns these loops into `T.launch_thread`; `irc pipeline` lists the passes ahead of that"));
                }
                rewrite_stmt(self, stmt)
            }
            _ => {
                let (node, value) = (Value::Target(self.device.clone()), Expr::int(0, DType::INT32));
                Stmt::new(
                    StmtKind::Attr(Attr { node, key: key::TARGET.into(), value, body: stmt.clone().into() }),
                    stmt.span,
                )
            }
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
