//! Which memory a function may write, and so which expressions keep their value throughout it.

use super::accesses::{Accesses, MemoryAccess, Place, Usage};
use super::memory::Origins;
use crate::base::Span;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::*;
use crate::tir::visit::any_part;
use rustc_hash::FxHashSet;

pub struct Writes {
    origins: Origins,
    written: FxHashSet<Var>,
}

impl Writes {
    pub fn of(function: &Function) -> Writes {
        let origins = Origins::merging_aliases(function);
        // A pointer's mask is not trusted, and one that an attribute names, such as `volatile_scope`, counts as well.
        let may_write = |access: &MemoryAccess| {
            matches!((access.usage, access.place), (Usage::Write | Usage::Passed { .. }, _) | (_, Place::Pointer(_)))
        };
        let accesses = Accesses::without_scopes(&function.body, may_write);
        let written = accesses.iter().map(|access| origins.get(access.place.pointer()).clone()).collect();
        Writes { origins, written }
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

/// Where the function first stores to one of its first `count` parameters, directly or through a view.
pub fn first_store_to(function: &Function, count: usize) -> Option<Span> {
    let origins = Origins::of(function);
    let params = || function.params.iter().take(count);
    let is_param = |pointer: &Var| params().any(|own| own.buffer.as_ref().map_or(&own.var, |own| &own.data) == pointer);
    let stores = Accesses::without_scopes(&function.body, |access| access.usage == Usage::Write);
    stores.iter().find(|store| is_param(origins.get(store.place.pointer()))).map(|store| store.span)
}

/// The arguments of a call that are written as loads, but name an element without reading it.
pub fn named_elements(call: &Expr) -> std::ops::Range<usize> {
    if let Some(args) = call.as_call_to(Intrinsic::ThreadAllreduce) {
        let count = args.first().and_then(Expr::as_int).and_then(|count| usize::try_from(count).ok());
        return count.filter(|&count| count < args.len() / 2).map_or(0..0, |count| count + 2..2 * count + 2);
    }
    0..call.as_call_to(Intrinsic::AddressOf).map_or(0, <[Expr]>::len)
}
