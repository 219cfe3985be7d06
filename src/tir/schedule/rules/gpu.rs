//! The forms for a GPU: a block of threads for each tile or long row, and else a thread for each element.

use super::draft::Draft;
use super::pattern::{Dimension, Pattern, iterations, join, names, reorder};
use crate::base::Target;
use crate::tir::schedule::Id;

const THREADS: i128 = 256;
/// A block's tile of a contraction: its side, the steps of the sum that it stages at once, and a thread's side.
const SIDE: i128 = 64;
const DEPTH: i128 = 16;
const OWN_SIDE: i128 = 4;
/// The fewest neighbouring terms that the threads of a block share.
const MIN_SHARED_TERMS: i128 = 128;

type Form = fn(&mut Draft, &Pattern, i128) -> Option<()>;

pub fn schedule(draft: &mut Draft, id: Id, target: &Target) {
    let limits = ["max_num_threads", "max_threads_per_block"].into_iter().filter_map(|key| target.number(key));
    let threads = limits.map(i128::from).fold(THREADS, i128::min).max(1);
    let forms: [Form; 3] = [staged_tiles, block_for_each, thread_for_each];
    let found = forms.into_iter().find_map(|form| {
        draft.attempt(|draft| Pattern::of(draft, id).and_then(|pattern| form(draft, &pattern, threads)))
    });
    // What has no independent iterations still has to run on the device.
    if found.is_none() {
        draft.step(format!("block = {}", draft.block(id)));
        join(draft, "alone", &[]).and_then(|()| draft.step("sch.bind(alone, \"blockIdx.x\")"));
    }
}

/// A contraction of matrices. A block stages its rows and columns in shared memory, and each thread sums a small square.
fn staged_tiles(draft: &mut Draft, pattern: &Pattern, threads: i128) -> Option<()> {
    let ((rows, columns), [depth]) = (pattern.matrix()?, &pattern.reduced[..]) else { return None };
    (threads >= THREADS && iterations([rows]).min(iterations([columns])) >= SIDE / 4).then_some(())?;
    let operands = [pattern.operand(rows, columns)?, pattern.operand(columns, rows)?];
    let multiples = [(rows, SIDE), (columns, SIDE), (depth, DEPTH)];
    if multiples.iter().any(|(dimension, size)| dimension.extent.is_none_or(|extent| extent % size != 0)) {
        draft.step(pattern.padding(&multiples))?;
    }
    // A thread's rows and columns are interleaved with its neighbours', so that a warp's accesses are adjacent.
    let factors = format!("[None, {OWN_SIDE}, {}]", SIDE / OWN_SIDE);
    draft.step(format!(
        "down, row, y = sch.split({}, {factors})\nacross, column, x = sch.split({}, {factors})",
        rows.name, columns.name
    ))?;
    draft.step(format!("stage, step = sch.split({}, [None, {DEPTH}])", depth.name))?;
    let others: Vec<&Dimension> =
        pattern.spatial.iter().filter(|each| ![rows.position, columns.position].contains(&each.position)).collect();
    let outer = [names(others), vec!["down".into(), "across".into()]].concat();
    reorder(draft, &[&outer[..], &["row", "column", "y", "x", "stage", "step"].map(String::from)].concat())?;
    join(draft, "tiles", &outer)?;
    draft.step("sch.bind(tiles, \"blockIdx.x\")\nsch.bind(row, \"vthread.y\")\nsch.bind(column, \"vthread.x\")")?;
    draft.step("sch.bind(y, \"threadIdx.y\")\nsch.bind(x, \"threadIdx.x\")\nsch.unroll(step)")?;
    pattern.sum_locally(draft)?;
    draft.step("sch.reverse_compute_at(result, x)")?;
    for operand in operands {
        draft.step(format!(
            "staged = sch.cache_read(block, {operand}, \"shared\", [block])\nsch.compute_at(staged, stage)"
        ))?;
        draft.step(format!(
            "_, by_y, by_x = sch.split(sch.fuse(*sch.get_loops(staged)[6:]), [None, {0}, {0}])",
            SIDE / OWN_SIDE
        ))?;
        draft.step("sch.bind(by_y, \"threadIdx.y\")\nsch.bind(by_x, \"threadIdx.x\")")?;
        // An odd stride puts the rows in different banks.
        draft.step("sch.storage_align(staged, 0, -2, 2, 1)");
        draft.step("sch.compute_inline(*sch.get_producers(staged))");
    }
    draft.step("sch.decompose_reduction(block, stage)")
}

/// A long reduction. The threads of a block take its terms in turn.
fn block_for_each(draft: &mut Draft, pattern: &Pattern, threads: i128) -> Option<()> {
    let terms = iterations(&pattern.reduced);
    (terms >= MIN_SHARED_TERMS && pattern.sums_along_memory()).then_some(())?;
    reorder(draft, &names(pattern.spatial.iter().chain(&pattern.reduced)))?;
    join(draft, "terms", &names(&pattern.reduced))?;
    join(draft, "results", &names(&pattern.spatial))?;
    draft.step(format!("_, thread = sch.split(terms, [None, {}])", 1 << (terms / 4).min(threads).ilog2()))?;
    draft.step("sch.bind(results, \"blockIdx.x\")\nsch.bind(thread, \"threadIdx.x\")")
}

fn thread_for_each(draft: &mut Draft, pattern: &Pattern, threads: i128) -> Option<()> {
    reorder(draft, &names(pattern.spatial.iter().chain(&pattern.reduced)))?;
    join(draft, "elements", &names(&pattern.spatial))?;
    let count = if pattern.spatial.iter().all(|each| each.extent.is_some()) {
        iterations(&pattern.spatial).clamp(1, threads)
    } else {
        threads
    };
    draft.step(format!("group, thread = sch.split(elements, [None, {count}])"))?;
    draft.step("sch.bind(group, \"blockIdx.x\")\nsch.bind(thread, \"threadIdx.x\")")?;
    if !pattern.reduced.is_empty() {
        draft.attempt(|draft| {
            pattern.sum_locally(draft).and_then(|()| draft.step("sch.reverse_compute_at(result, thread)"))
        });
    }
    Some(())
}
