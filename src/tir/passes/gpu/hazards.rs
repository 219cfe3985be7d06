//! Whether two accesses of a kernel need a barrier between them.

use crate::tir::analysis::addresses::FlatAccess;
use crate::tir::analysis::overlap::{Overlap, Question, Solver};
use crate::tir::ir::Var;
use crate::tir::visit::uses_var;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// How many bytes after the first memory the second starts, if they overlap.
pub type Shift<'s> = &'s dyn Fn(&Var, &Var) -> Option<i128>;

/// What the barriers are for.
#[derive(Clone, Copy)]
pub struct BarrierPolicy<'p> {
    /// The scope of the barriers that are added.
    pub scope: &'p str,
    /// The memories that they guard.
    pub guards: &'p dyn Fn(&Var) -> bool,
    /// Whether to part every read from a write of other elements too, as TVM does, where that is possible.
    pub is_generous: bool,
    /// For memories that are about to share their bytes. Then only that sharing is guarded.
    pub merged: Option<Shift<'p>>,
}

impl BarrierPolicy<'_> {
    /// Whether accesses to two memories can clash. Dynamic shared memory is all one allocation in the end.
    fn is_pooled(&self) -> bool {
        self.merged.is_some() || self.is_generous && self.scope == "shared.dyn"
    }

    /// How many bytes after `earlier` the memory `later` starts, if the two meet and that is to be guarded.
    fn shift(&self, earlier: &Var, later: &Var) -> Option<i128> {
        match self.merged {
            Some(shift) if earlier != later => shift(earlier, later),
            Some(_) => None,
            None => (earlier == later).then_some(0),
        }
    }
}

/// Whether two threads can really touch one byte.
fn races(earlier: &FlatAccess, later: &FlatAccess, solver: &mut Solver, question: Question) -> bool {
    // Intrinsics that share a memory, such as atomic ones, are left to order themselves.
    let are_ordered = earlier.is_by_intrinsic && later.is_by_intrinsic && earlier.memory == later.memory;
    !are_ordered && solver.overlap(earlier, later, question) != Overlap::No
}

/// Whether each thread plainly stays with one element of its own.
fn is_own_element(earlier: &FlatAccess, later: &FlatAccess, question: &Question) -> bool {
    let (Some(first), Some(second)) = (&earlier.address, &later.address) else { return false };
    let is_inner = |var: &Var| question.around.definition(var).depth > question.around.depth();
    first.index == second.index
        && !first.is_vector
        && uses_var(&first.index, |var| question.lanes.contains(var))
        && !uses_var(&first.index, is_inner)
}

/// An access that a barrier may have to separate from a later one.
#[derive(Clone)]
pub struct PendingAccess {
    pub touch: Rc<FlatAccess>,
    /// If it fills the idle half of a double buffer, the depth of the loop that swaps the halves.
    pub swapped_at: Option<usize>,
}

/// The accesses of a piece of code that can clash with those before or after it.
#[derive(Default)]
pub struct Summary {
    /// The accesses that can come before its first barrier, and after its last.
    pub head: Vec<PendingAccess>,
    pub tail: Vec<PendingAccess>,
    pub always_waits: bool,
}

impl Summary {
    pub fn of(uses: Vec<PendingAccess>) -> Summary {
        Summary { head: uses.clone(), tail: uses, always_waits: false }
    }

    pub fn barrier() -> Summary {
        Summary { always_waits: true, ..Summary::default() }
    }

    pub fn then(&mut self, next: Summary) {
        if !self.always_waits {
            self.head.extend(next.head);
        }
        if next.always_waits {
            self.tail.clear();
        }
        self.tail.extend(next.tail);
        self.always_waits |= next.always_waits;
    }

    /// One of the two runs.
    pub fn or(mut self, other: Summary) -> Summary {
        for (all, more) in [(&mut self.head, other.head), (&mut self.tail, other.tail)] {
            let known: FxHashSet<_> = all.iter().map(|each| Rc::as_ptr(&each.touch)).collect();
            all.extend(more.into_iter().filter(|each| !known.contains(&Rc::as_ptr(&each.touch))));
        }
        Summary { always_waits: self.always_waits && other.always_waits, ..self }
    }
}

/// The accesses since the last barrier: for each memory, the reads and the writes.
#[derive(Default)]
pub struct Pending(IndexMap<Var, [Vec<PendingAccess>; 2]>);

impl Pending {
    pub fn extend(&mut self, uses: &[PendingAccess]) {
        for each in uses {
            let known = &mut self.0.entry(each.touch.memory.clone()).or_default()[usize::from(each.touch.is_write)];
            let alike = known.iter().filter(|other| other.swapped_at == each.swapped_at);
            if !each.touch.repeats(alike.map(|other| &*other.touch)) {
                known.push(each.clone());
            }
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// One of these and one of `uses` that a barrier is to part. Unless `may_add`, they really race.
    pub fn clash(
        &self,
        uses: &[PendingAccess],
        policy: &BarrierPolicy,
        may_add: bool,
        solver: &mut Solver,
        question: Question,
    ) -> Option<[Rc<FlatAccess>; 2]> {
        let (is_generous, is_carried) = (may_add && policy.is_generous, question.depth < question.around.depth());
        for later in uses.iter().map(|each| &each.touch) {
            let own = self.0.get_key_value(&later.memory).filter(|_| !policy.is_pooled());
            for (memory, [reads, writes]) in
                own.into_iter().chain(policy.is_pooled().then(|| self.0.iter()).into_iter().flatten())
            {
                let shift = policy.shift(memory, &later.memory);
                if shift.is_none() && !is_generous {
                    continue;
                }
                for PendingAccess { touch: earlier, swapped_at } in
                    writes.iter().chain(if later.is_write { &reads[..] } else { &[] })
                {
                    let is_swapped = *swapped_at == Some(question.depth) && !is_carried && !later.is_write;
                    let is_wanted = is_generous && earlier.is_write != later.is_write && !is_swapped;
                    if is_wanted && !is_own_element(earlier, later, &question)
                        || shift.is_some_and(|shift| races(earlier, later, solver, Question { shift, ..question }))
                    {
                        return Some([earlier.clone(), later.clone()]);
                    }
                }
            }
        }
        None
    }
}
