//! PlaceFunctions: decides which private functions belong to a GPU's host. BindTarget would give all to the device.

use crate::base::names::NameSupply;
use crate::base::pass::{Pass, PassOver};
use crate::tir::analysis::calls::{self, callees};
use crate::tir::analysis::device::{enters_device, is_kernel, runs_on_device};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::FxHashMap;

pub static PLACE_FUNCTIONS: PassOver<Module> = Pass {
    details: "A private function that nothing calls becomes public if it has buffers or threads. One that takes only \
        numbers, and is called by host code, gets a copy for the host named `<name>_host`. This pass is irc's own.",
    ..Pass::new("PlaceFunctions", "Keeps on the host the private functions that it needs.", |module, _, _| run(module))
};

pub fn run(module: &mut Module) {
    let has_threads = |function: &Function| function.body.contains(&mut |stmt| enters_device(stmt));
    let is_private = |function: &Function| function.global_symbol().is_none() && !is_kernel(function);
    if !module.functions.iter().any(is_private) {
        return;
    }
    let mut names = module.free_names();
    let called = calls::called(module);
    let symbols: Vec<Name> = module.functions.iter().filter_map(Function::global_symbol).cloned().collect();
    for function in module.functions.iter_mut().filter(|function| is_private(function)) {
        // Nothing else could launch its kernels, so it is an entry.
        if !called.contains(&function.name) && (has_threads(function) || function.params.iter().any(has_buffer)) {
            let symbol = if symbols.contains(&function.name) {
                names.fresh(&function.name).into()
            } else {
                function.name.clone()
            };
            function.set(key::GLOBAL_SYMBOL, Value::string(symbol));
        }
    }

    let is_helper = |function: &&Function| {
        let is_for_host =
            function.flag(key::IS_HOST_FUNC) || function.target().is_some_and(|own| !own.device().is_gpu());
        let takes_memory = function.params.iter().any(|param| param.var.dtype().is_handle());
        is_private(function) && !is_for_host && !takes_memory && !has_threads(function)
    };
    let helpers = module.functions.iter().filter(is_helper).map(|each| (each.name.clone(), each.clone())).collect();
    let mut host = HostCalls { helpers, names, copies: FxHashMap::default(), pending: Vec::new() };
    let is_entry = |function: &&mut Function| function.global_symbol().is_some() && !is_kernel(function);
    for function in module.functions.iter_mut().filter(is_entry).filter(|function| !callees(function).is_empty()) {
        function.body = host.body(&function.body);
    }
    while let Some(mut copy) = host.pending.pop() {
        copy.body = host.body(&copy.body);
        module.functions.push(copy);
    }
    if !host.copies.is_empty() {
        let called = calls::called(module);
        module
            .functions
            .retain(|function| !host.copies.contains_key(&function.name) || called.contains(&function.name));
        super::convert_ssa::run(module);
    }
}

fn has_buffer(param: &Param) -> bool {
    param.buffer.is_some()
}

/// Sends the calls that host code makes to copies of their callees for the host.
struct HostCalls {
    /// The functions that only compute with numbers, and so can run anywhere.
    helpers: FxHashMap<Name, Function>,
    names: NameSupply,
    copies: FxHashMap<Name, Name>,
    pending: Vec<Function>,
}

impl Rewrite for HostCalls {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(if runs_on_device(stmt) { stmt.clone() } else { rewrite_stmt(self, stmt) });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let call = rewrite_expr(self, expr);
        let Some((helper, args)) =
            call.as_function_call().and_then(|(name, args)| Some((self.helpers.get(name)?, args)))
        else {
            return call;
        };
        let name = self.copies.entry(helper.name.clone()).or_insert_with(|| {
            let mut copy =
                Function { name: self.names.fresh(&format!("{}_host", helper.name)).into(), ..helper.clone() };
            copy.attrs.remove(key::TARGET);
            copy.set(key::IS_HOST_FUNC, Value::bool(true));
            self.pending.push(copy.clone());
            copy.name
        });
        Expr::new(ExprKind::Call { callee: Callee::Function(name.clone()), args: args.into() }, call.dtype, call.span)
    }
}
