//! The forms for a CPU.

mod loads;
mod loops;
mod prefetch;
mod tiles;

pub use prefetch::Ahead;

use super::contraction::Contraction;
use super::nest::Nest;
use super::{Form, Run, Site, Within, code, computed_type};
use crate::base::VectorUnit;
use crate::tir::context::branch_of;
use crate::tir::ir::{Access, BinOp, Body, Expr, ExprKind, ForKind};
use crate::tir::stage::Stage;
use crate::tir::stage::address::{self, is_contiguous, is_tested, uses};
use crate::tir::stage::formula::Axes;
use crate::tir::stage::values::{self, product_of, typical, typical_shape};
use crate::tir::visit::any_part;
use loops::{MIN_PARALLEL_WORK, MIN_TASKS, Tiling};

/// The fewest steps of a reduction that are worth a task.
const MIN_STEPS_IN_TASK: i128 = 1 << 14;
/// The most elements in a row that stays in the second-level cache with those of the other stages.
const MAX_ROW: i128 = 1 << 16;

fn has_contraction(run: &Run) -> bool {
    run.stages.iter().any(|stage| Contraction::of(stage).is_some_and(|found| !found.rows.axes.is_empty()))
}

/// The most steps that one stage takes for one row.
fn row_work(run: &Run) -> i128 {
    let steps = |stage: &Stage| stage.fold.as_ref().map_or(1, |fold| typical(&fold.length()));
    run.stages.iter().map(|stage| typical(&run.width(stage)).saturating_mul(steps(stage))).max().unwrap_or(1)
}

/// Whether the stages are faster together, a few rows at a time, than one after another.
pub fn suits(run: &Run) -> bool {
    let widest = run.stages.iter().map(|stage| typical(&run.width(stage))).max().unwrap_or(1);
    let is_shared = typical(&run.rows) >= 4 || row_work(run) <= MAX_ROW;
    // A product whose weight does not fit the cache wants many rows for each panel of it.
    let keeps_tiles = !has_contraction(run) || row_work(run) <= MAX_ROW && typical(&run.period()) >= 8;
    let has_long_stage = run.stages.iter().any(|stage| run.width(stage) != 1 || stage.fold.is_some());
    widest <= MAX_ROW && is_shared && keeps_tiles && has_long_stage
}

fn is_long(site: &mut Site, stage: &Stage) -> bool {
    site.is_long(stage, MIN_TASKS, 2 * MIN_STEPS_IN_TASK)
}

pub fn candidates(site: &mut Site, run: &Run, unit: VectorUnit) -> Vec<Form> {
    let [stage] = &run.stages[..] else {
        let best = match has_contraction(run) {
            true => 2 * unit.tile_rows(unit.tile_lanes(computed_type(&run.stages[0])), computed_type(&run.stages[0])),
            // A row of an open length may be long, and each open count of rows would need its own code for the rest.
            false if run.period().is_open() => 1,
            false => (4096 / row_work(run)).clamp(1, 16).min(typical(&run.rows) / 4).max(1),
        };
        let even =
            |most: i128| run.period().known().and_then(|period| (most / 2 + 1..=most).rfind(|size| period % size == 0));
        return [best, 4, 16, 64, 1].map(|most| Form::RowBlocks { rows: even(most).unwrap_or(most) }).into();
    };
    let (stage, lanes) = (stage.coalesced(), unit.tile_lanes(computed_type(stage)));
    let tiles = Contraction::of(&stage).map(|found| tiles::candidates(site, &found, unit)).unwrap_or_default();
    match tiles.is_empty() || is_long(site, &stage) {
        true => [lanes, lanes / 2, lanes * 2].map(|lanes| Form::VectorLoops { lanes }).into(),
        false => tiles,
    }
}

pub fn apply(site: &mut Site, run: &Run, form: Form, unit: VectorUnit) -> Result<Body, String> {
    match (form, &run.stages[..]) {
        (Form::RowBlocks { rows }, _) => Ok(row_blocks(site, run, rows, unit)),
        (Form::VectorLoops { lanes }, [stage]) => Ok(vector_loops(site, &stage.coalesced(), lanes, unit)),
        (Form::VectorLoops { .. }, _) => Ok(site.one_by_one(run)),
        (Form::RegisterTiles { rows, lanes }, [stage]) if let Some(found) = Contraction::of(&stage.coalesced()) => {
            Ok(tiles::apply(site, &found, [rows, lanes], unit))
        }
        (Form::RegisterTiles { .. }, _) => Err(super::contraction::NOT_ONE.to_owned()),
        _ => Err("is for a GPU, and the target is a CPU".to_owned()),
    }
}

fn nest(site: &Site, stage: &Stage, tiling: &Tiling) -> Body {
    Nest::of(loads::ahead_of_choices(stage).as_ref().unwrap_or(stage)).loops(tiling, site.is_whole_device())
}

fn row_blocks(site: &mut Site, run: &Run, rows: i128, unit: VectorUnit) -> Body {
    // What is the same for all blocks is packed once, ahead of them.
    let (mut run, mut ahead) = (run.clone(), Vec::new());
    for at in 0..run.stages.len() {
        let stage = run.stages[at].clone();
        let Some(found) = Contraction::of(&stage).filter(|_| run.width(&stage) != 1) else { continue };
        let is_inside = |load: &Access| run.stages.iter().any(|other| other.buffer == load.buffer);
        let is_outside = !address::loads(&found.columns.value).iter().any(is_inside);
        if let Some(&Form::RegisterTiles { lanes, .. }) =
            tiles::candidates(site, &found, unit).first().filter(|_| is_outside)
        {
            let (copy, reader) = tiles::packed(site, &found, &found.columns, lanes);
            ahead.extend(copy);
            run.stages[at] = reader;
        }
    }
    let work = run.stages.iter().fold(0, |work: i128, stage| work.saturating_add(stage.work().most()));
    let kind = if site.is_whole_device() && work >= MIN_PARALLEL_WORK { ForKind::Parallel } else { ForKind::Serial };
    let ahead = Vec::from_iter(ahead.iter().map(|copy| site.helper(copy)));
    let blocks = code::repeat("rows", run.blocks(rows), kind, run.span(), |number| {
        site.inside(Within::Task, |site| run.block((&number, rows), |stages, results| site.inner(stages, results)))
    });
    code::join(ahead.into_iter().chain([blocks]))
}

fn vector_loops(site: &mut Site, stage: &Stage, lanes: i128, unit: VectorUnit) -> Body {
    if is_long(site, stage) {
        let length = stage.fold.as_ref().map_or(0, |fold| typical(&fold.length()));
        return site.in_parts(stage, MIN_STEPS_IN_TASK.max(length / (4 * MIN_TASKS)));
    }
    if let Some(pieces) = pieces(stage) {
        return code::join(pieces.iter().map(|piece| site.alone(piece)));
    }
    let tiling = match &stage.fold {
        Some(_) => along_sum(stage, lanes, unit).unwrap_or_else(|| along_result(stage, lanes)),
        None => elementwise(stage, lanes, unit),
    };
    nest(site, stage, &tiling)
}

/// An elementwise stage in two, if its value is one of two by a test of the last axis, as a concatenation's is.
fn pieces(stage: &Stage) -> Option<[Stage; 2]> {
    /// More pieces than would fit in this many nodes cost more to compile than they save.
    const MAX_NODES: u32 = 200;
    let (last, mut middle) = (stage.axes.vars.len().checked_sub(1).filter(|_| stage.fold.is_none())?, None);
    let extent =
        stage.axes.extents[last].known().filter(|_| stage.value.size <= MAX_NODES && stage.work().most() >= 1 << 12)?;
    any_part(&stage.value, |part| {
        if let Some([condition, ..]) = branch_of(part)
            && let ExprKind::Binary(BinOp::Lt | BinOp::Le, a, b) = &condition.kind
        {
            let is_strict = i128::from(matches!(condition.kind, ExprKind::Binary(BinOp::Lt, ..)));
            let own = |side: &Expr| side.as_var() == Some(&stage.axes.vars[last]);
            let limits = [
                b.as_int().filter(|_| own(a)).map(|b| b + 1 - is_strict),
                a.as_int().filter(|_| own(b)).map(|a| a + is_strict),
            ];
            middle = limits.into_iter().flatten().find(|limit| (8..=extent - 8).contains(limit));
        }
        middle.is_some()
    });
    Some([(0, middle?), (middle?, extent)].map(|(first, end)| {
        let axes = Axes::new("i", &values::with(&stage.axes.extents, last, (end - first).into()));
        let old = values::with(&axes.indices(), last, axes.indices()[last].clone() + first);
        stage.along(axes, &old)
    }))
}

/// Lanes that share a reduction whose terms are neighbours.
fn along_sum(stage: &Stage, most: i128, unit: VectorUnit) -> Option<Tiling> {
    /// The fewest neighbours that repay merging the lanes.
    const MIN_LENGTH: i128 = 8;
    let fold = stage.fold.as_ref().filter(|fold| fold.merge.is_some())?;
    let (step, length) = (fold.over.vars.last()?, fold.over.extents.last()?.most());
    let is_run = length >= MIN_LENGTH && uses(&fold.term, step) && is_contiguous(&fold.term, step, &stage.all_axes());
    let lanes = 1 << most.min(length).max(1).ilog2();
    // Several rows hide the latency of each one's additions, and may share an operand.
    let rows =
        stage.axes.vars.len().checked_sub(1).map(|axis| (axis, unit.tile_rows(lanes, fold.total.dtype()).min(4)));
    is_run.then_some(Tiling { sum_lanes: Some(lanes), rows, ..Tiling::default() })
}

/// A reduction for each lane, along the last axis of the result.
fn along_result(stage: &Stage, lanes: i128) -> Tiling {
    let (Some(fold), Some(last)) = (&stage.fold, stage.axes.vars.len().checked_sub(1)) else {
        return Tiling::default();
    };
    let vars = &stage.axes.vars;
    let has_stride = |load: &_| stage.address(load).stride(&vars[last]).is_some();
    let is_vector = !is_tested(&fold.term, &vars[last]) && address::loads(&fold.term).iter().all(has_stride);
    let is_few = product_of(typical_shape(&stage.axes.extents)) / lanes < 4 * MIN_TASKS;
    let rows = last.checked_sub(1).filter(|&axis| is_vector && !is_few && !is_tested(&fold.term, &vars[axis]));
    Tiling { lanes: is_vector.then_some((last, lanes)), rows: rows.map(|axis| (axis, 4)), ..Tiling::default() }
}

fn elementwise(stage: &Stage, lanes: i128, unit: VectorUnit) -> Tiling {
    let Some(last) = stage.axes.vars.len().checked_sub(1) else { return Tiling::default() };
    let (vars, extent) = (&stage.axes.vars, stage.axes.extents[last].known());
    if let Some(across) = super::transposed_axis(stage) {
        // A square of elements uses each line of the cache whole, on both sides.
        let side = unit.lanes(stage.value.dtype).min(lanes);
        return Tiling { lanes: Some((last, side)), rows: Some((across, side)), ..Tiling::default() };
    }
    // LLVM finds the vectors in a long innermost loop by itself, but would unroll a short one.
    let is_short = extent.is_some_and(|extent| (4..=lanes).contains(&extent) && extent.count_ones() == 1);
    let is_regular =
        extent.is_some_and(|extent| extent >= 4) && is_contiguous(&stage.value, &vars[last], &[&stage.axes]);
    Tiling { lanes: (is_short || is_regular).then_some((last, lanes)), ..Tiling::default() }
}
