//! Finds the inputs that a function reads although they were not given, for a run that is not interpreted.

use super::{Options, name_of, run};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::tir::analysis::calls;
use crate::tir::analysis::memory::{Origins, base_pointer};
use crate::tir::analysis::signature::signature;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::FxHashMap;

/// A program that ends within this many steps is interpreted, which gives the exact answer in a few milliseconds.
const FUEL: u64 = 200_000;
/// Nor is one interpreted whose buffers have more elements than this.
const MAX_ELEMENTS: i128 = 1 << 20;

pub(super) fn warning(name: &str, read: Span) -> Diagnostic {
    let message = format!("`{name}` is read before it is written, and was not given, so it starts as zeros");
    let warning = Diagnostic::error(Code::UninitializedRead, read, message).into_warning();
    warning.help("give it with `--input` or `--inputs`, or add `--random-inputs`")
}

/// The warnings that the interpreter would give. For a long program they come from the order of its text.
pub fn missing_inputs(module: &Module, entry: usize, given: &[Option<Tensor>]) -> Vec<Diagnostic> {
    let signature = signature(&module.functions[entry]);
    let elements = |(param, given): (&Param, &Option<Tensor>)| {
        let sizes = param.buffer.iter().flat_map(|buffer| &buffer.shape).filter_map(Expr::as_int);
        given.as_ref().map_or(sizes.fold(1, i128::saturating_mul), |tensor| tensor.count() as i128)
    };
    if signature.params.iter().zip(given).all(|param| elements(param) <= MAX_ELEMENTS) {
        let options = Options::plain(FUEL);
        let (_, findings) = run(module, entry, &signature, given, options);
        if !findings.iter().any(Diagnostic::is_error) {
            return findings;
        }
    }
    let first = first_accesses(module, entry, 0);
    let missing = signature.params.iter().zip(given).filter(|(_, given)| given.is_none());
    let origins = Origins::of(&module.functions[entry]);
    let read = |(param, _): (&Param, _)| match first.get(origins.get(&param.buffer.as_ref()?.data))? {
        First::Read(span) => Some(warning(name_of(param), *span)),
        First::Write => None,
    };
    missing.filter_map(read).collect()
}

#[derive(Clone, Copy)]
enum First {
    Read(Span),
    Write,
}

/// For each piece of memory, what a function does with it first. `depth` is how many calls deep the function is.
fn first_accesses(module: &Module, function: usize, depth: usize) -> FxHashMap<Var, First> {
    let function = &module.functions[function];
    let mut walker = Walker { module, depth, origins: Origins::of(function), first: FxHashMap::default() };
    walker.body(&function.body);
    walker.first
}

struct Walker<'m> {
    module: &'m Module,
    depth: usize,
    origins: Origins,
    first: FxHashMap<Var, First>,
}

impl Walker<'_> {
    fn note(&mut self, pointer: &Var, access: First) {
        self.first.entry(self.origins.get(pointer).clone()).or_insert(access);
    }
}

impl Visit for Walker<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Store { access, .. } => {
                walk_stmt(self, stmt);
                self.note(&access.buffer.data, First::Write);
            }
            // Either branch may be taken first, as where one starts a running sum and the other continues it.
            StmtKind::If { condition, then, otherwise: Some(otherwise) } => {
                self.expr(condition);
                let before = std::mem::take(&mut self.first);
                self.body(otherwise);
                let later = std::mem::take(&mut self.first);
                self.body(then);
                for (memory, access) in later {
                    let known = self.first.entry(memory).or_insert(access);
                    *known = if let First::Write = access { access } else { *known };
                }
                let inner = std::mem::replace(&mut self.first, before);
                inner.into_iter().for_each(|(memory, access)| self.note(&memory, access));
            }
            _ => walk_stmt(self, stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            _ if expr.dtype.is_handle() && base_pointer(expr).is_some() => return,
            ExprKind::Load(access) => self.note(&access.buffer.data, First::Read(expr.span)),
            _ => {}
        }
        expr.descend(|| walk_expr(self, expr));
        // A host function launches a kernel, which may call a helper. What is deeper than that is left unsaid.
        let Some((Ok(callee), args)) = calls::callee(self.module, expr) else { return };
        let inner =
            if self.depth < 2 { first_accesses(self.module, callee, self.depth + 1) } else { FxHashMap::default() };
        for (param, pointer) in self.module.functions[callee]
            .params
            .iter()
            .zip(args)
            .filter_map(|(param, arg)| Some((param, base_pointer(arg)?)))
        {
            self.note(pointer, inner.get(&param.var).copied().unwrap_or(First::Write));
        }
    }

    fn region(&mut self, _: &Region) {}
}
