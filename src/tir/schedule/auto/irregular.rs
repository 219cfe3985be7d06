//! TVM's own steps, for a block that is no one formula: one with several results, say, or with a condition.

use super::draft::Draft;
use crate::tir::ir::*;
use crate::tir::rules::Hardware;
use crate::tir::schedule::Id;

/// Less work than this is done before another thread could start.
const MIN_PARALLEL_WORK: i128 = 1 << 15;
const THREADS: i128 = 256;

/// Gives each axis a loop of its own, if the loops are split or fused.
pub fn give_own_loops(draft: &mut Draft, id: Id) {
    if !draft.schedule().has_own_loops(id) {
        let params = Vec::from_iter((0..draft.schedule().block(id).axes.len()).map(|at| format!("v{at}"))).join(", ");
        draft.step(format!("sch.transform_block_layout({}, lambda {params}: [{params}])", draft.block(id)));
        draft.begin();
    }
}

pub fn schedule(draft: &mut Draft, id: Id, hardware: Hardware) {
    let (schedule, loops) = (draft.schedule(), draft.schedule().get_loops(id));
    let is_reduced = |&at: &usize| {
        crate::tir::schedule::instances::feeds(schedule.block(id), &schedule.header(loops[at]).var, AxisKind::Reduce)
    };
    let (reduced, spatial): (Vec<usize>, Vec<usize>) = (0..loops.len()).partition(is_reduced);
    let extents = Vec::from_iter(loops.iter().map(|&each| schedule.header(each).range.extent.as_int()));
    let count =
        |all: &[usize]| all.iter().fold(1, |count: i128, &at| count.saturating_mul(extents[at].unwrap_or(THREADS)));
    let listed = |all: &[usize]| Vec::from_iter(all.iter().map(|at| format!("loops[{at}]"))).join(", ");
    draft.step(format!("block = {}\nloops = sch.get_loops(block)", draft.block(id)));
    let Hardware::Gpu(gpu) = hardware else {
        let is_worth = count(&spatial).saturating_mul(count(&reduced)) >= MIN_PARALLEL_WORK;
        let mut shared = spatial.iter().filter(|&&at| is_worth && extents[at] != Some(1));
        shared.find_map(|at| draft.step(format!("sch.parallel(loops[{at}])")));
        return;
    };
    let (order, threads) =
        (listed(&[&spatial[..], &reduced].concat()), count(&spatial).clamp(1, gpu.threads.min(THREADS)));
    let steps = format!(
        "sch.reorder({order})\ngroup, thread = sch.split(sch.fuse({}), [None, {threads}])\n\
        sch.bind(group, \"blockIdx.x\")\nsch.bind(thread, \"threadIdx.x\")",
        listed(&spatial)
    );
    // What has no independent iterations still has to run on the device.
    let longest =
        spatial.iter().max_by_key(|&&at| count(&[at])).map(|at| format!("sch.bind(loops[{at}], \"blockIdx.x\")"));
    if [steps].into_iter().chain(longest).all(|steps| draft.attempt(|draft| draft.step(steps)).is_none()) {
        draft.step("sch.bind(sch.add_unit_loop((loops + [block])[0]), \"blockIdx.x\")");
    }
}
