//! The forms for a GPU.

mod choice;
mod elements;
mod products;
mod row_view;
mod rows;
mod staged;

use super::contraction::{Contraction, NOT_ONE};
use super::pack::{Packing, uncast};
use super::{Form, Gpu, Run, Site, Within, code};
use crate::base::Span;
use crate::tir::ir::{BinOp, Body, Expr, ForKind};
use crate::tir::size::Size;
use crate::tir::stage::Stage;
use crate::tir::stage::address::{is_contiguous, loads};
use crate::tir::stage::values::{self, int, product_of, typical, typical_shape};
use crate::tir::stage::versions::Case;
use crate::tir::{build, emit};

pub const WARP: i128 = 32;
/// The bytes of the widest access that one thread can make.
const VECTOR_BYTES: i128 = 16;
/// The least that is read from global memory at once.
const SECTOR_BYTES: i128 = 32;
/// The threads of a block that has several rows, or several stages, to compute.
const TEAM: i128 = 4 * WARP;
/// The rows of an attention that one block takes, which are those of its tiles.
const BLOCK_ROWS: i128 = 32;
/// The fewest steps of a reduction that threads share.
const MIN_SHARED_STEPS: i128 = 16;
/// About how many blocks, or else how many threads, keep a GPU busy.
const BUSY_BLOCKS: i128 = 1 << 10;
const BUSY_THREADS: i128 = 1 << 16;
/// A block, or a thread, that would have more steps than this leaves some to others while the GPU has room for those.
const FULL_BLOCK_STEPS: i128 = 1 << 13;
const FULL_THREAD_STEPS: i128 = 256;

/// Runs `body` for each of `blocks` and each thread, which it is given as its row and its place in that.
///
/// Within a block, the threads are those that are there already, and the blocks are a loop.
pub fn launch(
    site: &Site,
    blocks: Expr,
    [down, across]: [i128; 2],
    span: Span,
    body: impl FnOnce(Expr, [Expr; 2]) -> Body,
) -> Body {
    let bound = |name, tag: &str, extent, body: Box<dyn FnOnce(Expr) -> Body + '_>| {
        code::repeat(name, extent, ForKind::Thread(tag.into()), span, body)
    };
    if let Within::Block(thread) = &site.within {
        return code::repeat("part", blocks, ForKind::Serial, span, |number| body(number, thread.clone()));
    }
    let threads = |block: Expr| match down {
        1 => bound("thread", "threadIdx.x", int(across), Box::new(|x| body(block, [int(0), x]))),
        _ => code::repeat("warp", int(down), ForKind::Thread("threadIdx.y".into()), span, |y| {
            bound("thread", "threadIdx.x", int(across), Box::new(|x| body(block, [y, x])))
        }),
    };
    // A device refuses a launch of no blocks.
    let launch = code::repeat("block", blocks.clone(), ForKind::Thread("blockIdx.x".into()), span, threads);
    code::when(values::index(BinOp::Gt, &blocks, 0), launch, span)
}

fn barrier(span: Span) -> Body {
    emit::barrier("shared.dyn", span).into()
}

/// Whether the stages are faster in one kernel than in one each.
pub fn suits(site: &Site, run: &Run, gpu: Gpu) -> bool {
    row_view::length(run).is_some_and(|length| {
        // One block for each of a few long rows would leave the rest of the GPU idle.
        let is_spread = typical(&run.rows) >= WARP || typical(&length) <= 8 * FULL_BLOCK_STEPS;
        typical(&length) >= 4 && is_spread && row_view::is_along_memory(run)
    }) || site.is_whole_device() && fits_block(run, BLOCK_ROWS, gpu)
}

/// Whether the run has products, and a block can hold `rows` rows of all that passes between its stages.
fn fits_block(run: &Run, rows: i128, gpu: Gpu) -> bool {
    let widths = run.stages.iter().filter(|stage| run.internal.contains(&stage.buffer));
    let bytes = widths.map(|stage| Some(run.width(stage).known()?.saturating_mul(rows * stage.buffer.dtype.bytes())));
    let is_product =
        |stage: &&Stage| Contraction::of(stage).is_some_and(|found| choice::can_stage(&found) && run.width(stage) != 1);
    let (products, others): (Vec<&Stage>, Vec<&Stage>) = run.stages.iter().partition(is_product);
    let is_simple = |stage: &&Stage| stage.fold.is_none() || run.width(stage) == 1;
    let is_ready = !products.is_empty() && others.iter().all(is_simple) && run.internal.len() + 1 == run.stages.len();
    (is_ready && gpu.threads >= TEAM && run.period().known().is_some_and(|period| period >= rows / 2))
        && bytes.sum::<Option<i128>>().is_some_and(|bytes| bytes + choice::TEAM_TILE_BYTES <= gpu.shared)
}

/// Whether the threads of a block should take the terms of each result in turn.
fn shares_terms(site: &mut Site, stage: &Stage) -> bool {
    let Some(fold) = stage.fold.as_ref().filter(|fold| fold.merge.is_some()) else { return false };
    let row = fold.over.vars.last().zip(fold.over.extents.last());
    let is_adjacent = row.is_some_and(|(step, extent)| {
        let moves = |load: &_| stage.address(load).stride(step) == Some(1);
        extent.most() >= MIN_SHARED_STEPS
            && loads(&fold.term).iter().any(moves)
            && is_contiguous(&fold.term, step, &stage.all_axes())
    });
    let is_few = product_of(typical_shape(&stage.axes.extents)) < WARP;
    (is_adjacent || is_few) && site.version.is_for(Case::LongRows, fold.length().at_least(MIN_SHARED_STEPS))
}

pub fn candidates(site: &mut Site, run: &Run, gpu: Gpu) -> Vec<Form> {
    let by_rows = |site: &Site, run: &Run| {
        rows::candidates(site, run, gpu).into_iter().map(|threads| Form::ThreadRows { threads })
    };
    let [stage] = &run.stages[..] else {
        return match row_view::length(run) {
            Some(_) => by_rows(site, run).collect(),
            None => vec![Form::RowBlocks { rows: BLOCK_ROWS }],
        };
    };
    let stage = stage.coalesced();
    let staged = Contraction::of(&stage).map(|found| choice::candidates(site, &found, gpu)).unwrap_or_default();
    if !staged.is_empty() {
        return staged.into_iter().map(Form::StagedTiles).collect();
    }
    let stage = along_sum(&mut Site::like(site), &stage);
    match shares_terms(site, &stage) {
        true => by_rows(site, &Run::alone(&stage)).collect(),
        false => [256, 128, 64].map(|threads| Form::ThreadElements { threads: gpu.threads.min(threads) }).into(),
    }
}

/// The stage with each weight that it multiplies by stored along the sum, which is how every form reads one.
fn along_sum(site: &mut Site, stage: &Stage) -> Stage {
    [false, true].into_iter().fold(stage.clone(), |stage, is_rows| {
        let Some(found) = Contraction::of(&stage) else { return stage };
        let (operand, step) =
            (if is_rows { &found.rows } else { &found.columns }, &found.fold.over.vars[found.fold.over.vars.len() - 1]);
        let (is_strided, mut packing) =
            (!is_contiguous(&operand.value, step, &stage.all_axes()), Packing::new(&found, operand, None));
        packing.slack = slack(&found.fold.over.extents, uncast(&operand.value).0.dtype.bytes()).unwrap_or(0);
        let is_copied = !operand.axes.is_empty() && (is_strided || packing.slack > 0);
        is_copied.then(|| packing.when_compiling(site)).flatten().unwrap_or(stage)
    })
}

/// How much longer the first axis of a weight's sum should be, if every other row would start in the middle of a sector
/// of memory. Each read of such a row costs one more sector.
fn slack(steps: &[Size], bytes: i128) -> Option<i128> {
    let steps = steps.iter().map(Size::known).collect::<Option<Vec<_>>>()?;
    let spare = |more: i128| product_of(steps[1..].iter().copied().chain([steps[0] + more, bytes])) % SECTOR_BYTES;
    (spare(0) == VECTOR_BYTES).then(|| (1..=VECTOR_BYTES).find(|&more| spare(more) == 0))?
}

pub fn apply(site: &mut Site, run: &Run, form: Form, gpu: Gpu) -> Result<Body, String> {
    let too_many =
        |threads: i128| Err(format!("needs {threads} threads in a block, and the target allows {}", gpu.threads));
    let only = if let [stage] = &run.stages[..] { Some(along_sum(site, &stage.coalesced())) } else { None };
    let is_cut = |site: &mut Site, count_below, steps: i128, parts: i128| {
        let stage = only.as_ref().filter(|stage| site.is_long(stage, count_below, 4 * steps))?;
        let work =
            product_of(typical_shape(&stage.axes.extents)).saturating_mul(typical(&stage.fold.as_ref()?.length()));
        Some(site.in_parts(stage, steps.max(work / parts)))
    };
    match (form, &only) {
        (Form::ThreadElements { threads } | Form::ThreadRows { threads }, _) if threads > gpu.threads => {
            too_many(threads)
        }
        (Form::ThreadElements { threads }, Some(stage)) => {
            Ok(is_cut(site, BUSY_THREADS / 4, FULL_THREAD_STEPS, BUSY_THREADS)
                .unwrap_or_else(|| elements::apply(site, stage, threads)))
        }
        (Form::ThreadElements { .. }, None) => Ok(site.one_by_one(run)),
        (Form::ThreadRows { threads }, _) => {
            let run = only.as_ref().map_or(run.clone(), Run::alone);
            let length = row_view::length(&run)
                .ok_or("needs reductions along rows of one length, and stages that map those rows")?;
            if threads.count_ones() != 1 {
                return Err("needs a power of two for its threads".to_owned());
            }
            Ok(is_cut(site, BUSY_BLOCKS / 4, FULL_BLOCK_STEPS, BUSY_BLOCKS)
                .unwrap_or_else(|| rows::apply(site, &run, &length, threads, gpu)))
        }
        (Form::StagedTiles(staging), Some(stage)) if let Some(found) = Contraction::of(stage) => {
            choice::examine(&found, staging, gpu).map(|()| staged::apply(site, &found, staging, gpu))
        }
        (Form::StagedTiles(_), _) => Err(NOT_ONE.to_owned()),
        (Form::RowBlocks { rows }, _) if fits_block(run, rows, gpu) => Ok(row_blocks(site, run, rows)),
        (Form::RowBlocks { .. }, _) => {
            Err("needs a product among its blocks, one result, and rows of known sizes that fit in shared memory"
                .to_owned())
        }
        _ => Err("is for a CPU, and the target is a GPU".to_owned()),
    }
}

/// A block for some rows, which keeps what passes between the stages in shared memory. ThreadSync parts the stages.
fn row_blocks(site: &mut Site, run: &Run, rows: i128) -> Body {
    let period = run.period().known().expect("the rows that fit a block are known");
    // The rows that are left over get a kernel of their own, since PoCL miscompiles barriers on both sides of an `if`.
    let kernels = [(period / rows, rows, 0), ((period % rows).min(1), period % rows, period / rows * rows)];
    code::join(kernels.into_iter().filter(|(count, ..)| *count > 0).map(|(count, size, first)| {
        let grid = [run.periods().expr(), int(count)];
        launch(&Site::like(site), build::product(&grid), [TEAM / WARP, WARP], run.span(), |number, thread| {
            let at = values::unflatten(&number, &grid);
            let stages = run.localised([&at[0], &(at[1].clone() * size + first)], size, "shared.dyn");
            site.inside(Within::Block(thread), |site| site.inner(stages, &run.results()))
        })
    }))
}
