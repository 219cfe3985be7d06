//! MakeUnpackedAPI: a public function takes a pointer for each buffer, and returns a status.

use super::{Prologue, int, to_convert};
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::analysis::captures::Captures;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::visit::for_each_var;
use rustc_hash::FxHashMap;

pub static MAKE_UNPACKED_API: PassOver<Module> = Pass {
    details: "Nothing is checked at run time, so each size of a buffer must be a constant or a parameter. A public \
        function whose target has no host is left alone, with a warning.",
    needs: "a target with a host",
    ..Pass::new(
        "MakeUnpackedAPI",
        "Makes public functions take plain pointers and return a status.",
        |module, _, diagnostics| run(module, diagnostics),
    )
};

pub fn run(module: &mut Module, diagnostics: &mut Vec<Diagnostic>) {
    let mut symbols = FxHashMap::default();
    for function in &mut module.functions {
        let Some((symbol, target, host)) = to_convert(function, diagnostics) else { continue };
        symbols.insert(function.name.clone(), symbol);
        diagnostics.extend(lost_size(function));
        for param in &mut function.params {
            param.var = param.buffer.take().map_or(param.var.clone(), |buffer| buffer.data.clone());
        }
        let mut prologue = Prologue::default();
        prologue.device(int(0), &target, function.span);
        function.body = prologue.before(&function.body, function.span);
        function.returns.get_or_insert(Type::Prim(DType::INT32));
        function.set(key::TARGET, Value::Target(host));
    }
    let mut calls = Calls(symbols);
    module.functions.iter_mut().for_each(|function| function.body = calls.body(&function.body));
}

/// An error if the body needs a size that only a tensor's header could give.
fn lost_size(function: &Function) -> Option<Diagnostic> {
    let Captures { mut vars, buffers, .. } = Captures::of(&function.body);
    buffers
        .iter()
        .flat_map(|buffer| buffer.layout())
        .for_each(|part| for_each_var(part, |var| _ = vars.insert(var.clone())));
    function.params.iter().for_each(|param| _ = vars.swap_remove(&param.var));
    function.buffers().find_map(|buffer| {
        let size = buffer.layout().filter_map(Expr::as_var).find(|var| vars.contains(*var))?;
        let message = format!("a plain pointer to `{}` cannot say what `{}` is", buffer.name, size.name);
        let error = Diagnostic::error(Code::Unsupported, buffer.span, message);
        Some(error.help(format!("make `{}` a parameter of the function, or use MakePackedAPI", size.name)))
    })
}

/// Makes each call to a converted function a call to its symbol.
struct Calls(FxHashMap<Name, Name>);

impl Rewrite for Calls {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        let Some((symbol, args)) = expr.as_function_call().and_then(|(name, args)| Some((self.0.get(name)?, args)))
        else {
            return expr;
        };
        let args = [Expr::string(symbol.clone(), expr.span)].into_iter().chain(args.iter().cloned()).collect();
        Expr::intrinsic(Intrinsic::CallExtern, args, expr.dtype, expr.span)
    }
}
