//! The passes that fix how a public function is called.

pub mod packed;
mod tensors;
pub mod unpacked;

use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::analysis::device::is_kernel;
use crate::tir::ir::*;

/// The symbol, the target and the host of a function that needs an interface.
fn to_convert(function: &Function, diagnostics: &mut Vec<Diagnostic>) -> Option<(Name, Target, Target)> {
    let symbol = function.global_symbol().filter(|_| !function.flag(key::CALLING_CONV) && !is_kernel(function))?;
    let name = &function.name;
    let help = "write `T.target(..., host=\"llvm\")`, or run `BindTarget(target=..., host='llvm')` first";
    match function.target().map(|target| (target, target.host())) {
        Some((target, Some(host))) => return Some((symbol.clone(), target.clone(), host)),
        Some((target, None)) => {
            let message = format!("`{name}` is left as it is, because its target has no host");
            let warning = Diagnostic::error(Code::MissingTarget, function.span, message).into_warning();
            diagnostics.push(warning.label(target.span, "this has no host").help(help));
        }
        None => diagnostics
            .push(Diagnostic::error(Code::MissingTarget, function.span, format!("`{name}` has no target")).help(help)),
    }
    None
}

fn int(value: impl Into<i128>) -> Expr {
    crate::tir::emit::int(value.into())
}

/// A function's opening statements. An attribute among them lasts to the end of the function.
#[derive(Default)]
struct Prologue(Vec<Stmt>);

impl Prologue {
    fn push(&mut self, kind: StmtKind, span: Span) {
        self.0.push(Stmt::new(kind, span));
    }

    fn attribute(&mut self, node: Value, key: &str, value: Expr, span: Span) {
        self.push(StmtKind::Attr(Attr { node, key: key.into(), value, body: Body::default() }), span);
    }

    fn device(&mut self, id: Expr, target: &Target, span: Span) {
        self.attribute(Value::string("default"), crate::tir::abi::DEVICE_ID, id, span);
        self.attribute(Value::string("default"), crate::tir::abi::DEVICE_TYPE, int(target.device().code()), span);
    }

    /// Makes a body of these statements, then `body`, then `return 0`.
    fn before(mut self, body: &Body, span: Span) -> Body {
        let mut end = BodyBuilder::default();
        end.splice(body);
        end.push(Stmt::new(StmtKind::Return(int(0)), span));
        let mut rest = end.finish();
        while let Some(last) = self.0.iter().rposition(|stmt| matches!(stmt.kind, StmtKind::Attr(_))) {
            let body = self.0.drain(last + 1..).chain(rest.iter().cloned()).collect();
            if let Some(stmt) = self.0.pop()
                && let StmtKind::Attr(attr) = &stmt.kind
            {
                rest = Stmt::new(StmtKind::Attr(Attr { body, ..attr.clone() }), stmt.span).into();
            }
        }
        self.0.into_iter().chain(rest.iter().cloned()).collect()
    }
}
