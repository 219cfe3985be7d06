//! Which memory a function may write, and so which expressions keep their value throughout it.

use super::accesses::{Accesses, MemoryAccess, Place, Usage};
use super::calls::callee;
use super::memory::{Origins, base_pointer};
use crate::base::Span;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::*;
use crate::tir::visit::{any_part, for_each_expr};
use rustc_hash::FxHashSet;

pub struct Writes {
    origins: Origins,
    written: FxHashSet<Var>,
}

/// A pointer's mask is not trusted, and one that an attribute names, such as `volatile_scope`, counts as well.
fn may_write(access: &MemoryAccess) -> bool {
    matches!((access.usage, access.place), (Usage::Write | Usage::Passed { .. }, _) | (_, Place::Pointer(_)))
}

impl Writes {
    pub fn of(function: &Function) -> Writes {
        let origins = Origins::merging_aliases(function);
        let accesses = Accesses::without_scopes(&function.body, may_write);
        let written = accesses.iter().map(|access| origins.get(access.place.pointer()).clone()).collect();
        Writes { origins, written }
    }

    /// Each pointer through which `stmt` may write, with the element if the write is a store.
    pub fn within(stmt: &Stmt) -> Vec<(&Var, Option<&Access>)> {
        let accesses = Accesses::without_scopes(std::slice::from_ref(stmt), may_write).into_iter();
        let described = accesses.map(|access| match (access.usage, access.place) {
            (Usage::Write, Place::Element(element)) => (&element.buffer.data, Some(element)),
            (_, place) => (place.pointer(), None),
        });
        described.collect()
    }

    /// The pointer that stands for all those that may point into the same memory as `pointer`.
    pub fn origin<'v>(&'v self, pointer: &'v Var) -> &'v Var {
        self.origins.get(pointer)
    }

    /// Whether two pointers may point into one memory.
    pub fn aliases(&self, a: &Var, b: &Var) -> bool {
        self.origins.get(a) == self.origins.get(b)
    }

    /// Whether the memory that `pointer` points into may be written.
    pub fn has(&self, pointer: &Var) -> bool {
        self.written.contains(self.origins.get(pointer))
    }

    /// Whether `expr` has no effect, and has the same value wherever its variables are in scope.
    pub fn is_stable(&self, expr: &Expr) -> bool {
        !any_part(expr, |part| match &part.kind {
            ExprKind::Load(access) => self.has(&access.buffer.data),
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. } => intrinsic.effect() != Effect::Pure,
            kind => matches!(kind, ExprKind::Call { .. }),
        })
    }

    /// Whether a copy of `value` may stand at each use of the variable that it defines.
    pub fn can_inline(&self, value: &Expr) -> bool {
        // Copies of copies would otherwise grow exponentially.
        const MAX_SIZE: u32 = 1000;
        value.size <= MAX_SIZE && self.is_stable(value)
    }
}

/// Where `function` stores to one of its first `count` parameters: directly, through a view, or in a function of
/// `module` that it passes one to.
pub fn store_to_input(module: &Module, function: &Function, count: usize) -> Option<Span> {
    let (mut pending, mut seen) = (vec![(function, Vec::from_iter(0..count))], FxHashSet::default());
    while let Some((function, positions)) = pending.pop() {
        let (origins, params) = (Origins::of(function), positions.iter().flat_map(|&at| function.params.get(at)));
        let inputs: FxHashSet<&Var> = params.map(Param::passed).collect();
        let is_input = |pointer: &Var| inputs.contains(origins.get(pointer));
        let stores = Accesses::without_scopes(&function.body, |access| access.usage == Usage::Write);
        if let Some(store) = stores.iter().find(|store| is_input(store.place.pointer())) {
            return Some(store.span);
        }
        for_each_expr(&function.body, |expr| {
            if let Some((Ok(position), args)) = callee(module, expr) {
                let passed = (0..args.len()).filter(|&at| base_pointer(&args[at]).is_some_and(is_input));
                let new: Vec<usize> = passed.filter(|&at| seen.insert((position, at))).collect();
                pending.extend((!new.is_empty()).then(|| (&module.functions[position], new)));
            }
        });
    }
    None
}

/// The arguments of a call that are written as loads, but name an element without reading it.
pub fn named_elements(call: &Expr) -> std::ops::Range<usize> {
    if let Some(args) = call.as_call_to(Intrinsic::ThreadAllreduce) {
        let count = args.first().and_then(Expr::as_int).and_then(|count| usize::try_from(count).ok());
        return count.filter(|&count| count < args.len() / 2).map_or(0..0, |count| count + 2..2 * count + 2);
    }
    0..call.as_call_to(Intrinsic::AddressOf).map_or(0, <[Expr]>::len)
}
