//! Passes over code that is not followed, by forgetting whatever the list of accesses says that it may change.

use super::Probe;
use super::value::{Column, UNKNOWN, Value};
use crate::tir::analysis::writes::Writes;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::visit::for_each_expr;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// What a statement may do.
#[derive(Default)]
pub struct Summary {
    /// The origin of each pointer that it writes through, and whether every such write only updates an element.
    written: FxHashMap<Var, bool>,
    /// Whether it has a barrier, a wait, or a call that may be one.
    synchronizes: bool,
    returns: bool,
    /// Whether it gives values to memory that is not an argument, so that every iteration says what is defined.
    pub fills_temporaries: bool,
}

/// Whether `value` is computed from `element` whatever else it reads, as in `A[i] += x`.
fn updates(element: &Access, value: &Expr) -> bool {
    match &value.kind {
        ExprKind::Load(access) => access == element,
        ExprKind::Cast(inner) => value.descend(|| updates(element, inner)),
        ExprKind::Binary(op, a, b) if !op.is_logical() => value.descend(|| updates(element, a) || updates(element, b)),
        _ => false,
    }
}

impl Probe<'_> {
    pub(super) fn summary(&mut self, stmt: &Stmt) -> Rc<Summary> {
        if let Some(known) = self.summaries.get(&(&**stmt as *const StmtNode)) {
            return known.clone();
        }
        let summary = Rc::new(self.summarize(stmt));
        self.summaries.insert(&**stmt, summary.clone());
        summary
    }

    fn summarize(&mut self, stmt: &Stmt) -> Summary {
        let (mut summary, body, mut size) = (Summary::default(), Body::from(stmt.clone()), 0);
        let (mut updating, mut own) = (FxHashSet::<*const Access>::default(), FxHashSet::default());
        body.for_each(|stmt| match &stmt.kind {
            StmtKind::Store { access, value, .. } if updates(access, value) => _ = updating.insert(access),
            StmtKind::Allocate(Allocate { var, .. }) | StmtKind::AllocateConst { var, .. } => {
                _ = own.insert(var.clone())
            }
            StmtKind::Block(block) => own.extend(block.allocs.iter().map(|buffer| buffer.data.clone())),
            StmtKind::Attr(attr) => summary.synchronizes |= attr.key.starts_with("async_"),
            kind => summary.returns |= matches!(kind, StmtKind::Return(_)),
        });
        for_each_expr(&body, |expr| {
            size += 4;
            summary.synchronizes |= match &expr.kind {
                ExprKind::Call { callee: Callee::Intrinsic(called), .. } => {
                    called.effect() == Effect::Opaque && !called.uses_tensor_cores()
                }
                kind => matches!(kind, ExprKind::Call { .. }),
            }
        });
        self.spend(size);
        let Some(writes) = self.frames.last().map(|frame| &frame.writes) else { return summary };
        for (pointer, element) in Writes::within(stmt) {
            let (origin, is_update) =
                (writes.origin(pointer), element.is_some_and(|own| updating.contains(&(own as *const _))));
            if !own.contains(origin) {
                *summary.written.entry(origin.clone()).or_insert(true) &= is_update;
                // With pointers that may be aliases, the origin is only one of them.
                if self.vars.contains_key(pointer) {
                    *summary.written.entry(pointer.clone()).or_insert(true) &= is_update;
                }
                summary.fills_temporaries |= !is_update && element.is_some() && self.allocations.contains_key(origin);
            }
        }
        summary
    }

    /// Takes `stmt` to have run any number of times, in any threads.
    pub(super) fn skip(&mut self, stmt: &Stmt) {
        let summary = self.summary(stmt);
        self.forget(&summary);
    }

    pub(super) fn pass_over(&mut self, expr: &Expr) -> Column {
        self.spend(expr.size as usize);
        if effect(expr) == Effect::Opaque {
            let summary = self.summarize(&Stmt::new(StmtKind::Evaluate(expr.clone()), expr.span));
            self.forget(&summary);
        }
        UNKNOWN
    }

    fn forget(&mut self, summary: &Summary) {
        for (pointer, &is_updated) in &summary.written {
            let column = self.var(pointer, 0);
            let values = match &column {
                Column::Same(value) => std::slice::from_ref(value),
                Column::Each(values) => values,
            };
            let memory = |value: &Value| if let Value::Pointer { memory, .. } = value { Some(*memory) } else { None };
            let mut memories: Vec<u32> = values.iter().filter_map(memory).collect();
            memories.dedup();
            if memories.is_empty() {
                self.forget_all_memory();
            }
            for memory in memories {
                let memory = &mut self.memories[memory as usize];
                let mut work = memory.forget(is_updated);
                // What was passed over may have written the copy that lowering gives this iteration of a parallel loop.
                if memory.is_movable && !is_updated && self.kernel.is_none() {
                    work += std::mem::take(&mut memory.shadows).len();
                }
                self.spend(work);
            }
        }
        if summary.synchronizes {
            self.land_all_copies();
            self.order.pass_barrier();
        }
        if summary.returns {
            self.stop();
        }
    }
}
