//! InlinePrivateFunctions: replaces a call to a private function with that function's body.
//!
//! Only a call that is a whole statement is replaced, and only if the callee has the caller's
//! target, takes no buffers, has no blocks, does not return early and does not call itself.

use super::convert_ssa;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, Target, callees_first};
use crate::tir::analysis::calls::{called, callees};
use crate::tir::analysis::captures::Captures;
use crate::tir::analysis::device::{is_kernel, marked_target};
use crate::tir::analysis::size::{Size, size_of};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use rustc_hash::FxHashMap;

pub static INLINE_PRIVATE_FUNCTIONS: PassOver<Module> = Pass {
    details: "A call is replaced if it is a whole statement and the callee has the caller's target, takes no buffers, \
        has no blocks or `return`, and is not recursive. A function is removed once its last call is.",
    ..Pass::new(
        "InlinePrivateFunctions",
        "Replaces calls to private functions with their bodies.",
        |module, _, diagnostics| run(module, diagnostics),
    )
};

pub fn run(module: &mut Module, diagnostics: &mut Vec<Diagnostic>) {
    let were_called = called(module);
    let mut done: FxHashMap<Name, (Function, Size)> = FxHashMap::default();
    let mut budget = Size::MAX_GROWTH;
    for (index, is_recursive) in order(module) {
        let function = &mut module.functions[index];
        let target = function.target().map(Target::without_host);
        function.body =
            Inliner { done: &done, target, budget: &mut budget, depth: 0, diagnostics }.body(&function.body);
        if !is_recursive && can_be_inlined(function) {
            done.insert(function.name.clone(), (function.clone(), size_of(&function.body)));
        }
    }
    let still_called = called(module);
    module.functions.retain(|Function { name, .. }| {
        !(done.contains_key(name) && were_called.contains(name)) || still_called.contains(name)
    });
    convert_ssa::run(module);
}

fn can_be_inlined(function: &Function) -> bool {
    let has_buffers = function.params.iter().any(|param| param.buffer.is_some());
    let obstacle = &mut |stmt: &Stmt| matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Return(_));
    function.global_symbol().is_none() && !is_kernel(function) && !has_buffers && !function.body.contains(obstacle)
}

fn order(module: &Module) -> Vec<(usize, bool)> {
    let indices = module.positions();
    callees_first(module.functions.len(), |index| {
        let mut next: Vec<usize> =
            callees(&module.functions[index]).iter().filter_map(|name| indices.get(name).copied()).collect();
        next.sort_unstable();
        next
    })
}

struct Inliner<'i> {
    done: &'i FxHashMap<Name, (Function, Size)>,
    target: Option<Target>,
    /// How many more nodes the module may gain.
    budget: &'i mut usize,
    depth: usize,
    diagnostics: &'i mut Vec<Diagnostic>,
}

impl Rewrite for Inliner<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Evaluate(call) = &stmt.kind
            && let Some((name, args)) = call.as_function_call()
            && let Some((callee, size)) = self.done.get(name)
            && callee.target().is_none_or(|own| Some(own.without_host()) == self.target)
        {
            if let Some(left) =
                self.budget.checked_sub(size.nodes).filter(|_| self.depth + size.depth <= Size::MAX_DEPTH)
            {
                *self.budget = left;
                return out.splice(&instantiate(callee, args, stmt));
            }
            if std::mem::take(self.budget) > 0 {
                self.diagnostics.push(Diagnostic::error(
                    Code::LimitExceeded,
                    stmt.span,
                    format!("inlining `{name}` here would make the program too large"),
                ));
            }
        }
        let outer = marked_target(stmt).map(|target| self.target.replace(target.without_host()));
        self.depth += 1;
        out.push(rewrite_stmt(self, stmt));
        self.depth -= 1;
        if let Some(outer) = outer {
            self.target = outer;
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// The body of `callee`, with `args` for its parameters.
fn instantiate(callee: &Function, args: &[Expr], call: &Stmt) -> Body {
    let mut values = Substitution::default();
    let mut out = BodyBuilder::default();
    let mut pointers = Vec::new();
    for (Param { var, .. }, arg) in callee.params.iter().zip(args) {
        let value = build::cast(arg.clone(), var.dtype());
        let is_pure = effect(&value) == Effect::Pure;
        if is_pure
            && if var.dtype().is_handle() {
                value.as_var().is_some_and(|given| given.ty == var.ty)
            } else {
                value.size <= 16
            }
        {
            values.insert(var.clone(), value);
            continue;
        }
        let own = var.fresh();
        values.insert(var.clone(), Expr::var(&own, call.span));
        let binding = Stmt::new(StmtKind::Let { var: own.clone(), value }, call.span);
        // What reads memory or has effects must be computed before the body can change anything.
        if is_pure { pointers.push((own, binding)) } else { out.push(binding) }
    }
    for stmt in values.body(&callee.body).iter() {
        if !pointers.is_empty() {
            let used = Captures::of(std::slice::from_ref(stmt)).vars;
            pointers.extract_if(.., |(var, _)| used.contains(var)).for_each(|(_, binding)| out.push(binding));
        }
        out.push(stmt.clone());
    }
    out.finish()
}
