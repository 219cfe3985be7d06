//! The forms for a CPU.

mod loads;
mod loops;
mod prefetch;
mod squares;
mod tiles;
mod vectors;

pub use loops::MIN_PARALLEL_WORK;
pub use prefetch::Ahead;

use super::contraction::Contraction;
use super::nest::Nest;
use super::{Form, Run, Site, Within, code, computed_type};
use crate::base::VectorUnit;
use crate::tir::ir::{Access, Body, ForKind};
use crate::tir::stage::Stage;
use crate::tir::stage::address::{self};
use crate::tir::stage::values::typical;
use loops::Tiling;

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

pub fn candidates(site: &mut Site, run: &Run, unit: VectorUnit) -> Vec<Form> {
    let [stage] = &run.stages[..] else {
        let best = match has_contraction(run) {
            // The rows after the last whole block of an open count go one at a time, so they must be few.
            true if run.period().is_open() => 8,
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
    match tiles.is_empty() || vectors::is_long(site, &stage) {
        true => [lanes, lanes / 2, lanes * 2].map(|lanes| Form::VectorLoops { lanes }).into(),
        false => tiles,
    }
}

pub fn apply(site: &mut Site, run: &Run, form: Form, unit: VectorUnit) -> Result<Body, String> {
    match (form, &run.stages[..]) {
        (Form::RowBlocks { rows }, _) => Ok(row_blocks(site, run, rows, unit)),
        (Form::VectorLoops { lanes }, [stage]) => Ok(vectors::apply(site, stage, lanes, unit)),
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
            let (copies, reader) = tiles::packed(site, &found, &found.columns, lanes);
            ahead.push(copies);
            run.stages[at] = reader;
        }
    }
    let work = run.stages.iter().fold(0, |work: i128, stage| work.saturating_add(stage.work().most()));
    let kind = if site.is_whole_device() && work >= MIN_PARALLEL_WORK { ForKind::Parallel } else { ForKind::Serial };
    let ahead = Vec::from_iter(ahead.iter().map(|copies| site.helper(copies)));
    let blocks = code::repeat("rows", run.blocks(rows), kind, run.span(), |number| {
        site.inside(Within::Task, |site| run.block((&number, rows), |stages, results| site.inner(stages, results)))
    });
    code::join(ahead.into_iter().chain([blocks]))
}
