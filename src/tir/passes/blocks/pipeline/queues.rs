//! Which asynchronous statements are committed together, and where each group is waited for.
//!
//! Each stage has its own queue. A GPU has one for all of them, on which the same wait only waits for more.

use super::footprints::{Footprint, Uses};
use super::schedule::Schedule;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::ir::Var;

/// Statements that follow one another in a round, and have one stage.
pub struct Group {
    /// The position of each among the steps, with what it must first wait for.
    pub members: Vec<(usize, Vec<Wait>)>,
    pub stage: i128,
    /// Whether they are asynchronous. Any other statement is a group of its own.
    pub is_committed: bool,
}

/// A wait for the group that was committed for the waiting statement's own iteration.
pub struct Wait {
    pub queue: i128,
    /// How many groups the queue gets for each iteration, and how many of those follow the awaited one.
    pub per_iteration: i128,
    pub later: i128,
    /// How many have followed it while every round still commits.
    pub in_flight: i128,
}

/// Makes synchronous each statement whose copies no wait would make safe, with a warning. Only a copy from global to
/// shared memory can be late.
pub fn keep_safe(schedule: &Schedule, uses: &mut [Uses]) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for at in 0..uses.len() {
        if let Some((span, reason)) = uses[at].is_async.then(|| obstacle(schedule, uses, at)).flatten() {
            let message = format!("this copy is not made asynchronous, because {reason}");
            warnings.push(Diagnostic::error(Code::Unsupported, span, message).into_warning());
            uses[at].is_async = false;
        }
    }
    warnings
}

fn obstacle(schedule: &Schedule, uses: &[Uses], at: usize) -> Option<(Span, String)> {
    let own = &uses[at];
    let sources = || own.footprints.iter().filter(|each| !each.is_write && each.memory.scope() == "global");
    sources().next()?;
    let is_written = |memory: &Var| uses.iter().flat_map(Uses::writes).any(|write| write.memory == *memory);
    own.writes().filter(|write| write.memory.scope().starts_with("shared")).find_map(|write| {
        let Footprint { memory, span, .. } = write;
        let reason = if !schedule.allocs.iter().any(|buffer| buffer.data == *memory) {
            format!("`{}` outlives the iteration", memory.name)
        } else if !uses[at + 1..].iter().any(|later| later.touches(memory)) {
            format!("no later statement uses `{}`", memory.name)
        } else if write.repeats || own.footprints.iter().filter(|each| each.memory == *memory).count() > 1 {
            format!("its statement may touch an element of `{}` twice", memory.name)
        } else {
            format!("the loop writes `{}`", sources().find(|source| is_written(&source.memory))?.memory.name)
        };
        Some((*span, reason))
    })
}

/// The statements of a round, in their order.
pub fn plan(schedule: &Schedule, uses: &[Uses]) -> Vec<Group> {
    let needs = |user: usize, maker: usize| {
        maker < user && uses[maker].is_async && uses[maker].writes().any(|write| uses[user].touches(&write.memory))
    };
    let mut groups: Vec<Group> = Vec::new();
    for at in schedule.in_order() {
        let (stage, is_committed) = (schedule.steps[at].stage, uses[at].is_async);
        let can_join = |last: &&mut Group| {
            is_committed
                && last.is_committed
                && last.stage == stage
                && !last.members.iter().any(|(own, _)| needs(at, *own))
        };
        match groups.last_mut().filter(can_join) {
            Some(last) => last.members.push((at, Vec::new())),
            None => groups.push(Group { members: vec![(at, Vec::new())], stage, is_committed }),
        }
    }

    let mut queues = Vec::from_iter(groups.iter().filter(|group| group.is_committed).map(|group| group.stage));
    queues.sort();
    queues.dedup();
    for queue in queues {
        let commits =
            Vec::from_iter((0..groups.len()).filter(|&at| groups[at].is_committed && groups[at].stage == queue));
        let per_iteration = commits.len() as i128;
        // Statements of one stage run for the same iterations, so a wait also serves those that follow it.
        let mut awaited: Vec<(i128, usize)> = Vec::new();
        for at in 0..groups.len() {
            for member in 0..groups[at].members.len() {
                let (user, stage) = (groups[at].members[member].0, groups[at].stage);
                let is_needed = |&commit: &usize| groups[commit].members.iter().any(|(maker, _)| needs(user, *maker));
                let Some(last) = commits.iter().rposition(is_needed) else { continue };
                let later = per_iteration - 1 - last as i128;
                let still_to_come = commits.iter().filter(|&&commit| commit >= at).count() as i128;
                let in_flight = (stage - queue) * per_iteration + later - still_to_come;
                if in_flight >= 0 && !awaited.iter().any(|&(own, known)| own == stage && known >= last) {
                    awaited.push((stage, last));
                    groups[at].members[member].1.push(Wait { queue, per_iteration, later, in_flight });
                }
            }
        }
    }
    groups
}
