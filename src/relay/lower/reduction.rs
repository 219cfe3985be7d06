//! Reductions whose terms may be merged in any order, and how a long one is shared among threads and vector lanes.
//!
//! Sharing makes a stage of partial totals, and a second, shorter reduction over those. How it is done depends on the
//! shapes and the target alone, so a result does not change with the number of threads that run it.

use super::Hardware;
use super::formula::Formula;
use super::schedule::MIN_TASKS;
use super::stages::{Merge, Stages, Tiling};
use super::values::*;
use super::versions::Case;
use crate::relay::ty::{Condition, Size};
use crate::tir::ir::{BinOp, Expr};

/// The fewest steps that are worth a task on a CPU.
const MIN_STEPS_IN_TASK: i128 = 1 << 14;
/// The fewest steps that are worth a vector lane.
const MIN_STEPS_IN_LANE: i128 = 4;
/// With more results than this, a partial total for each lane of each would take too much memory.
const MAX_RESULTS_BY_LANES: i128 = 1 << 22;
/// The fewest steps that the threads of a GPU's block share.
const MIN_STEPS_IN_BLOCK: i128 = 128;
/// A block that would have more steps than this leaves some to other blocks, while the GPU has room for those.
const FULL_BLOCK_STEPS: i128 = 1 << 13;
/// About how many blocks, or else how many threads, keep a GPU busy.
const BUSY_BLOCKS: i128 = 1 << 10;
const BUSY_THREADS: i128 = 1 << 16;
/// The fewest steps that are worth a thread of a GPU, and a second kernel.
const MIN_STEPS_IN_THREAD: i128 = 256;
/// How many adjacent elements a GPU reads at once.
const WARP: i128 = 32;

/// Cuts a nest of loops into blocks: each has `size` positions along `axis`, and all those of the axes after it.
pub struct Blocking {
    pub axis: usize,
    pub size: i128,
}

impl Blocking {
    /// Cuts the nest into blocks of at most `most` steps. Blocks that are all equal are preferred.
    pub fn of(extents: &[i128], most: i128) -> Blocking {
        let inside = |axis: usize| product_of(extents[axis + 1..].iter().copied());
        let axis = (0..extents.len()).find(|&axis| inside(axis) <= most).unwrap_or(0);
        let size = most / inside(axis).max(1);
        let even = (size / 2 + 1..=size).rev().take(1 << 12).find(|size| extents[axis] % size == 0);
        Blocking { axis, size: even.unwrap_or(size) }
    }

    /// Cuts a nest whose extents may be open. A block that holds a whole open axis may have any number of steps.
    fn of_sizes(extents: &[Size], most: i128) -> Blocking {
        /// The fewest steps in the known axes that make it worth cutting the open axis before them.
        const MIN_INSIDE: i128 = 64;
        let first_known = extents.iter().rposition(Size::is_open).map_or(0, |open| open + 1);
        let known: Vec<i128> = extents[first_known..].iter().filter_map(Size::known).collect();
        let inside = product_of(known.iter().copied()).max(1);
        match first_known.checked_sub(1).filter(|_| inside <= most) {
            None => {
                let Blocking { axis, size } = Blocking::of(&known, most);
                Blocking { axis: first_known + axis, size }
            }
            Some(open) if inside >= MIN_INSIDE || extents[..open].iter().all(|extent| *extent == 1) => {
                Blocking { axis: open, size: most / inside }
            }
            Some(open) => Blocking { axis: open - 1, size: 1 },
        }
    }
}

/// For each element of a tensor of `shape`, the terms at the positions of `over`, merged by `op`.
#[derive(Clone)]
pub struct Reduction<'r> {
    pub shape: &'r [Size],
    pub over: &'r [Size],
    pub op: BinOp,
    /// The value that gives any term back when it is merged with that term.
    pub identity: Expr,
    /// Gives a term, from the element's indices and a position in `over`.
    pub term: &'r dyn Fn(&[Expr], &[Expr]) -> Expr,
    pub tiling: Tiling,
    /// Whether the terms along the last axis of `over` are adjacent in memory.
    pub is_contiguous: bool,
}

impl Reduction<'_> {
    pub fn lower(&self, stages: &mut Stages) -> Formula {
        self.scheduled(stages, false)
    }

    /// `is_part` says that this is one of the reductions that a longer one has been cut into.
    fn scheduled(&self, stages: &mut Stages, is_part: bool) -> Formula {
        let [count, length] = [self.shape, self.over].map(Size::product);
        let (dtype, row) = (self.identity.dtype, self.over.last().filter(|_| self.is_contiguous));
        let row = row.cloned().unwrap_or(0.into());
        // In another order, a product of floats could overflow or vanish on the way.
        if count == 0 || self.op == BinOp::Mul && dtype.is_float() {
            return self.whole(stages, false);
        }
        // Each version of a kernel adds to the time that it takes to compile. So a part whose sizes are open is not cut
        // again, nor is a reduction with both its count and its length open, and a part has no version for short rows.
        let is_cut = |stages: &mut Stages, count_below: i128, least_length: i128| {
            let condition = count.at_most(count_below - 1) & length.at_least(least_length);
            if is_part || count.is_open() && length.is_open() {
                condition.known() == Some(true)
            } else {
                stages.version.is_for(Case::FewLongSums, condition)
            }
        };
        let is_long = |stages: &mut Stages, condition: Condition| match is_part && !count.is_open() {
            true => condition.may_hold(),
            false => stages.version.is_for(Case::LongRows, condition),
        };
        let (typical_count, typical_length) = (product_of(typical_shape(self.shape)), typical(&length));
        let work = typical_length.saturating_mul(typical_count);
        let hardware = stages.hardware;
        match hardware {
            Hardware::Cpu(_) if is_cut(stages, MIN_TASKS, 2 * MIN_STEPS_IN_TASK) => {
                self.by_blocks(stages, MIN_STEPS_IN_TASK.max(typical_length / (4 * MIN_TASKS)))
            }
            Hardware::Cpu(unit)
                if typical_count <= MAX_RESULTS_BY_LANES
                    && is_long(stages, row.at_least(MIN_STEPS_IN_LANE * unit.tile_lanes(dtype))) =>
            {
                self.by_lanes(stages, unit.tile_lanes(dtype))
            }
            Hardware::Cpu(_) => self.whole(stages, false),
            Hardware::Gpu { .. } if !is_long(stages, length.at_least(MIN_STEPS_IN_BLOCK)) => self.whole(stages, false),
            Hardware::Gpu { .. } if typical(&row) >= WARP || typical_count < WARP => {
                match is_cut(stages, BUSY_BLOCKS / 4, 2 * FULL_BLOCK_STEPS + 1) {
                    true => self.by_blocks(stages, FULL_BLOCK_STEPS.max(work / BUSY_BLOCKS)),
                    false => self.whole(stages, true),
                }
            }
            // Neighbouring elements read neighbouring terms here, so each keeps a thread of its own.
            Hardware::Gpu { .. } if is_cut(stages, BUSY_THREADS / 4, 4 * MIN_STEPS_IN_THREAD) => {
                self.by_blocks(stages, MIN_STEPS_IN_THREAD.max(work / BUSY_THREADS))
            }
            Hardware::Gpu { .. } => self.whole(stages, false),
        }
    }

    /// Lowers it as one stage.
    fn whole(&self, stages: &mut Stages, is_shared: bool) -> Formula {
        let (result, merge) = ((self.shape, self.identity.dtype), Merge { op: self.op, is_shared });
        stages.fold(result, (self.over, Some(merge)), self.tiling.clone(), |at, step, total| {
            [self.identity.clone(), merged(self.op, total, (self.term)(at, step))]
        })
    }

    /// Lowers it with a partial total for each block of at most `most` steps.
    fn by_blocks(&self, stages: &mut Stages, most: i128) -> Formula {
        let Blocking { axis, size } = Blocking::of_sizes(self.over, most);
        let blocks = with(&self.over[..=axis], axis, self.over[axis].floor_div(size));
        let term = |at: &[Expr], step: &[Expr]| {
            let (block, at) = at.split_at(axis + 1);
            (self.term)(at, &[&block[..axis], &[block[axis].clone() * size + step[0].clone()], &step[1..]].concat())
        };
        let (shape, over) = ([&blocks, self.shape].concat(), with(&self.over[axis..], 0, size.into()));
        let tiling = self.tiling.after(blocks.len());
        let parts =
            Reduction { shape: &shape, over: &over, term: &term, tiling, ..self.clone() }.scheduled(stages, true);
        self.of_parts(stages, &blocks, &|at, block| parts.at(&[block, at].concat()), (axis, size))
    }

    /// Lowers it with a partial total for each of `lanes`, which take the steps along the last axis in turn.
    fn by_lanes(&self, stages: &mut Stages, lanes: i128) -> Formula {
        let (rank, last) = (self.shape.len(), self.over.len() - 1);
        let term = |at: &[Expr], step: &[Expr]| {
            (self.term)(&at[..rank], &with(step, last, step[last].clone() * lanes + at[rank].clone()))
        };
        let (shape, over) =
            ([self.shape, &[lanes.into()]].concat(), with(self.over, last, self.over[last].floor_div(lanes)));
        let tiling = Tiling { rows: self.tiling.rows, ..Tiling::along(Some(rank)) };
        let parts = Reduction { shape: &shape, over: &over, term: &term, tiling, ..self.clone() }.whole(stages, false);
        self.of_parts(stages, &[lanes.into()], &|at, lane| parts.at(&[at, lane].concat()), (last, lanes))
    }

    /// Merges the partial totals, and the steps along `axis` that are left after the last multiple of `size`.
    fn of_parts(
        &self,
        stages: &mut Stages,
        over: &[Size],
        part: &dyn Fn(&[Expr], &[Expr]) -> Expr,
        (axis, size): (usize, i128),
    ) -> Formula {
        let left = self.over[axis].floor_mod(size);
        let rest = (left != 0).then(|| {
            let first = self.over[axis].floor_div(size) * size;
            let term = |at: &[Expr], step: &[Expr]| (self.term)(at, &with(step, axis, step[axis].clone() + &first));
            Reduction { over: &with(self.over, axis, left), term: &term, ..self.clone() }.scheduled(stages, true)
        });
        let tiling = Tiling::default();
        let total =
            Reduction { over, term: part, tiling, is_contiguous: false, ..self.clone() }.scheduled(stages, true);
        match rest {
            Some(rest) => Formula::new(self.shape, |at| merged(self.op, total.at(at), rest.at(at))),
            None => total,
        }
    }
}
