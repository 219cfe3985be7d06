//! Removes the stages that cost less to compute again than to store.

use super::draft::Draft;
use crate::tir::ir::*;
use crate::tir::schedule::instances::{invert, is_unit};
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Schedule};
use crate::tir::visit::for_each_expr;

/// The most nodes in a value that is computed more than once.
const MAX_CHEAP: usize = 8;

pub fn cheap_stages(draft: &mut Draft, root: Id, is_gpu: bool) {
    for id in draft.schedule().get_child_blocks(root) {
        let schedule = draft.schedule();
        let consumers = schedule.get_consumers(id).unwrap_or_default();
        let is_cheap = |consumer: Id| {
            // A CPU's inner loop has no time for a test, and a GPU's operands are staged anyway.
            (is_gpu || schedule.block(consumer).reduced_axes().next().is_none()) && only_moves(schedule.block(id))
        };
        let is_worth = match consumers[..] {
            [only] => reads_once(schedule, only, id) || is_cheap(only),
            _ => consumers.iter().all(|&consumer| is_cheap(consumer)),
        };
        if is_worth && [id].iter().chain(&consumers).all(|&each| schedule.is_plain(each)) {
            draft.step(format!("sch.compute_inline({})", draft.block(id)));
            draft.begin();
        }
    }
}

/// Whether the block computes little more than an index.
fn only_moves(block: &Block) -> bool {
    let (mut loads, mut operations) = (0, 0);
    for_each_expr(&block.body, |expr| match &expr.kind {
        ExprKind::Load(_) => loads += 1,
        ExprKind::Call { .. } if crate::tir::context::branch_of(expr).is_none() => operations += MAX_CHEAP,
        ExprKind::Binary(..) if expr.dtype.is_float() => operations += MAX_CHEAP / 2,
        _ => {}
    });
    loads <= 1 && operations < MAX_CHEAP
}

/// Whether no two instances of `consumer` read one element that `producer` writes.
fn reads_once(schedule: &Schedule, consumer: Id, producer: Id) -> bool {
    let block = schedule.block(consumer);
    let is_apart = |read: &Region| {
        let indices: Vec<Expr> = read.ranges.iter().map(|range| range.min.clone()).collect();
        read.ranges.iter().all(is_unit) && invert(&block.axes, &indices, &indices).iter().all(Option::is_some)
    };
    schedule.block(producer).writes.iter().all(|written| regions_of(&block.reads, &written.buffer).all(is_apart))
}
