//! Rules that schedule plain blocks for a target. They write a trace, so the choice can be printed and edited.
//!
//! A rule knows a block by its accesses, and proposes steps. It need not prove them legal: one that a primitive refuses
//! is left out, or makes way for a simpler form.

mod cpu;
mod draft;
mod gpu;
mod inline;
mod pattern;

use super::{Id, Schedule};
use crate::base::{Target, VectorUnit};
use crate::tir::ir::{ForKind, Function, Module};
use draft::{Draft, quoted};

/// The trace for the functions of `module`, each for the target that `target_of` gives.
///
/// A nest that has been scheduled already, or that holds more than one block, is left as it is.
pub fn trace(module: &Module, target_of: impl Fn(&Function) -> Target) -> String {
    let (mut schedule, mut text) = (Schedule::new(module.clone()), String::new());
    for (at, function) in module.functions.iter().enumerate() {
        let Some(root) = schedule.root(at) else { continue };
        let target = target_of(function);
        let mut draft = Draft::new(schedule.clone());
        if module.functions.len() > 1 {
            draft.step(format!("sch.work_on({})", quoted(&function.name)));
        }
        inline::cheap_stages(&mut draft, root, target.device().is_gpu());
        let mut done = Vec::new();
        while let Some(id) = draft
            .schedule()
            .get_child_blocks(root)
            .into_iter()
            .find(|id| !done.contains(id) && is_plain(draft.schedule(), *id))
        {
            done.push(id);
            draft.begin();
            match target.device().is_gpu() {
                true => gpu::schedule(&mut draft, id, &target),
                false => cpu::schedule(&mut draft, id, VectorUnit::of(&target)),
            }
        }
        let (own, after) = draft.finish();
        (text, schedule) = (text + &own, after);
    }
    text
}

fn is_plain(schedule: &Schedule, id: Id) -> bool {
    let is_bare = |each: Id| {
        schedule.header(each).kind == ForKind::Serial
            && schedule.header(each).annotations.is_empty()
            && schedule.children(each).len() == 1
    };
    schedule.children(id).is_empty() && schedule.get_loops(id).into_iter().all(is_bare)
}
