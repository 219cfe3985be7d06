//! Which functions call which.

use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::for_each_expr;
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

/// The functions of the module that `function` calls.
pub fn callees(function: &Function) -> FxHashSet<Name> {
    let mut names = FxHashSet::default();
    for_each_expr(&function.body, |expr| names.extend(expr.as_function_call().map(|(name, _)| name.clone())));
    names
}

/// The position of the function that an expression calls, by its name or its symbol, with the arguments that it is
/// given. For a call to something outside the module there is the name alone.
pub fn callee<'e>(module: &Module, call: &'e Expr) -> Option<(Result<usize, &'e Name>, &'e [Expr])> {
    use Intrinsic::{CallCpacked, CallExtern, CallPacked, CallPureExtern};
    let ExprKind::Call { callee, args } = &call.kind else { return None };
    let mut functions = module.functions.iter();
    match (callee, &args[..]) {
        (Callee::Function(name), args) => Some((functions.position(|own| own.name == *name).ok_or(name), args)),
        // A packed C call ends with a handle for the runtime.
        (Callee::Intrinsic(CallCpacked), [first, args @ .., _])
        | (Callee::Intrinsic(CallPacked | CallExtern | CallPureExtern), [first, args @ ..]) => {
            let ExprKind::Str(symbol) = &first.kind else { return None };
            Some((functions.position(|own| own.global_symbol() == Some(symbol)).ok_or(symbol), args))
        }
        _ => None,
    }
}

/// The positions of the `first` functions, and then of all that they call or launch, directly or not.
pub fn reached(module: &Module, first: impl IntoIterator<Item = usize>) -> IndexSet<usize> {
    let (mut all, mut next) = (IndexSet::from_iter(first), 0);
    while let Some(&position) = all.get_index(next) {
        let body = &module.functions[position].body;
        for_each_expr(body, |expr| all.extend(callee(module, expr).and_then(|(callee, _)| callee.ok())));
        next += 1;
    }
    all
}

/// The functions that some other function calls.
pub fn called(module: &Module) -> FxHashSet<Name> {
    let others =
        |function: &Function| callees(function).into_iter().filter(|name| *name != function.name).collect::<Vec<_>>();
    if module.functions.len() < 2 { FxHashSet::default() } else { module.functions.iter().flat_map(others).collect() }
}
