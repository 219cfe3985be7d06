//! Whether the iterations of a loop may run side by side.

use crate::base::Span;
use crate::tir::analysis::accesses::Accesses;
use crate::tir::analysis::addresses::{AddressFinder, FlatAccess};
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::overlap::{Overlap, Question, Solver};
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

/// A write in one iteration, and an access to what may be the same element in another.
pub struct Dependence {
    pub name: Name,
    pub write: Span,
    pub other: Span,
}

/// `var` takes the values of `range` in `body`. What is not proved to be independent is a dependence.
pub fn find(var: &Var, range: &Range, body: &Body, origins: &Origins) -> Option<Dependence> {
    let (mut inner, mut has_loop) = (FxHashSet::default(), false);
    body.for_each(|stmt| {
        has_loop |= matches!(stmt.kind, StmtKind::For(_) | StmtKind::While { .. });
        if let StmtKind::Allocate(node) = &stmt.kind {
            inner.insert(node.var.clone());
        }
    });
    let is_outer = |memory: &Var| !inner.contains(memory);
    let mut finder = AddressFinder::new(origins, &is_outer);
    finder.around.learn(Fact::Ranges(var, range));
    Accesses::of(body).replay(&mut finder);

    // Each memory has its distinct accesses, and the number of its accesses with the repeats.
    let mut by_memory = IndexMap::<&Var, (Vec<&FlatAccess>, usize)>::new();
    for touch in &finder.touches {
        let (touches, count) = by_memory.entry(&touch.memory).or_default();
        *count += 1;
        if !touch.repeats(touches.iter().copied()) {
            touches.push(touch);
        }
    }
    let lanes = std::slice::from_ref(var);
    let question = Question { around: &finder.around, lanes, uniformity: None, depth: 0, iteration: None, shift: 0 };
    let mut solver = Solver::default();
    for (touches, count) in by_memory.values() {
        // A lone scatter stores its lanes in order, but in a loop the steps of the lanes would interleave.
        let is_alone = *count == 1 && !touches[0].is_by_call && !has_loop;
        for (position, write) in touches.iter().enumerate().filter(|(_, touch)| touch.is_write) {
            let earlier_reads = touches[..position].iter().filter(|touch| !touch.is_write);
            for other in earlier_reads.chain(&touches[position..]) {
                let depends = match solver.overlap(write, other, question) {
                    Overlap::No => false,
                    Overlap::Maybe if !solver.is_spent() => !is_alone,
                    _ => true,
                };
                if depends {
                    return Some(Dependence { name: write.name.clone(), write: write.span, other: other.span });
                }
            }
        }
    }
    None
}
