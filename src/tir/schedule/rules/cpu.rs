//! The forms for a CPU: tiles that stay in the vector registers, inside a parallel loop.

use super::draft::Draft;
use super::pattern::{Dimension, Pattern, iterations, join, names, reorder};
use crate::base::VectorUnit;
use crate::tir::schedule::Id;

/// Less work than this is done before another thread could start.
const MIN_PARALLEL_WORK: i128 = 1 << 15;
/// With fewer panels than this to share among the threads, they share the rows.
const MIN_PANELS: i128 = 8;
/// With fewer rows than this, packing an operand costs more than it saves.
const MIN_ROWS_TO_PACK: i128 = 16;

type Form = fn(&mut Draft, &Pattern, VectorUnit) -> Option<()>;

pub fn schedule(draft: &mut Draft, id: Id, unit: VectorUnit) {
    let forms: [Form; 5] = [
        |draft, pattern, unit| tiles(draft, pattern, unit, true),
        |draft, pattern, unit| tiles(draft, pattern, unit, false),
        lanes_along_sum,
        lanes_along_result,
        parallel_only,
    ];
    forms
        .into_iter()
        .find_map(|form| draft.attempt(|draft| Pattern::of(draft, id).and_then(|pattern| form(draft, &pattern, unit))));
}

fn share(draft: &mut Draft, pattern: &Pattern, loops: &[String]) -> Option<()> {
    if pattern.work() < MIN_PARALLEL_WORK || loops.is_empty() {
        return Some(());
    }
    join(draft, "tasks", loops)?;
    draft.step("sch.parallel(tasks)")
}

/// A contraction. With `may_pad`, sizes that no good tile divides are rounded up.
fn tiles(draft: &mut Draft, pattern: &Pattern, unit: VectorUnit, may_pad: bool) -> Option<()> {
    let (rows, columns) = pattern.matrix()?;
    // A tile that divides is kept if it is over half as large as the best.
    let side = |dimension: &Dimension, most: i128, step: i128| match dimension.divisor(most) {
        Some(size)
            if !may_pad
                || size * 2 > most && size % step == 0
                || Some(size) == dimension.extent && size % step == 0 =>
        {
            Some(size)
        }
        _ => may_pad.then(|| dimension.extent.map_or(most, |extent| most.min((extent + step - 1) / step * step))),
    };
    let width = side(columns, unit.widest_tile(pattern.dtype), unit.lanes(pattern.dtype))?;
    let height = side(rows, unit.tile_rows(width, pattern.dtype).min(8), 1)?;
    if [(rows, height), (columns, width)]
        .iter()
        .any(|(dimension, size)| dimension.extent.is_none_or(|extent| extent % size != 0))
    {
        draft.step(pattern.padding(&[(rows, height), (columns, width)]))?;
    }
    draft.step(format!("down, row = sch.split({}, [None, {height}])", rows.name))?;
    draft.step(format!("across, column = sch.split({}, [None, {width}])", columns.name))?;
    let others: Vec<&Dimension> =
        pattern.spatial.iter().filter(|each| ![rows.position, columns.position].contains(&each.position)).collect();
    let panels = iterations(others.iter().copied()) * iterations([columns]) / width;
    let sums = names(&pattern.reduced);
    let outer = [names(others), vec!["across".into(), "down".into()]].concat();
    reorder(draft, &[&outer[..], &sums, &["row".into(), "column".into()]].concat())?;
    draft.step("sch.unroll(row)\nsch.vectorize(column)")?;
    pattern.sum_locally(draft)?;
    draft.step("sch.reverse_compute_at(result, down, preserve_unit_loops=True)")?;
    draft.step("sch.vectorize(sch.get_loops(result)[-1])");

    let operand = pattern.operand(columns, rows)?;
    if let Some(map) =
        pattern.putting_last(operand, columns).filter(|map| map.is_some() || iterations([rows]) >= MIN_ROWS_TO_PACK)
    {
        draft.step(format!("panel = sch.cache_read(block, {operand}, \"global\", [block])"))?;
        map.into_iter()
            .try_for_each(|map| draft.step(format!("sch.transform_layout(panel, (\"write\", 0), {map})")))?;
        draft.step("sch.compute_at(panel, across)")?;
        draft.step("sch.compute_inline(*sch.get_producers(panel))");
    }
    let shared = if panels >= MIN_PANELS { &outer[..outer.len() - 1] } else { &outer[outer.len() - 1..] };
    share(draft, pattern, shared)?;
    draft.step(format!("sch.decompose_reduction(block, {})", sums[0]))
}

/// A reduction whose terms are neighbours. Each lane keeps a partial result.
fn lanes_along_sum(draft: &mut Draft, pattern: &Pattern, unit: VectorUnit) -> Option<()> {
    let (last, lanes) =
        (pattern.reduced.last().filter(|_| pattern.sums_along_memory())?, unit.tile_lanes(pattern.dtype));
    (iterations([last]) >= 2 * lanes).then_some(())?;
    reorder(draft, &names(pattern.spatial.iter().chain(&pattern.reduced)))?;
    draft.step(format!("_, lane = sch.split({}, [None, {lanes}])\npartial = sch.rfactor(lane, -1)", last.name))?;
    draft.step("sch.set_scope(partial, 0, \"local\")");
    let count = pattern.spatial.len();
    draft.step("loops = sch.get_loops(partial)\nsch.vectorize(loops[-1])")?;
    if count > 0 {
        draft.step(format!("sch.reverse_compute_at(block, loops[{}])", count - 1))?;
    }
    share(draft, pattern, &(0..count).map(|at| format!("loops[{at}]")).collect::<Vec<_>>())?;
    draft.step(format!("sch.decompose_reduction(partial, loops[{count}])"));
    Some(())
}

/// Vectors along the last dimension of the result, inside any reduction.
fn lanes_along_result(draft: &mut Draft, pattern: &Pattern, unit: VectorUnit) -> Option<()> {
    let (last, others) = pattern.spatial.split_last()?;
    let most = unit.widest_tile(pattern.dtype);
    let width = last.divisor(most).filter(|&size| size >= unit.lanes(pattern.dtype) || Some(size) == last.extent);
    draft.step(format!(
        "across, lane = sch.split({}, [None, {}])",
        last.name,
        width.unwrap_or(unit.lanes(pattern.dtype))
    ))?;
    let (outer, sums) = ([names(others), vec!["across".into()]].concat(), names(&pattern.reduced));
    reorder(draft, &[&outer[..], &sums, &["lane".into()]].concat())?;
    draft.step("sch.vectorize(lane)")?;
    // Enough tasks come from the outer dimensions alone, if they are large, and then no index is divided in a row.
    let joined =
        if iterations(others) >= MIN_PANELS * MIN_PANELS && sums.is_empty() { others.len() } else { outer.len() };
    if !sums.is_empty() {
        draft.attempt(|draft| {
            pattern.sum_locally(draft)?;
            draft.step("sch.reverse_compute_at(result, across, preserve_unit_loops=True)\nsch.vectorize(sch.get_loops(result)[-1])")
        });
    }
    share(draft, pattern, &outer[..joined])?;
    sums.first().and_then(|first| draft.step(format!("sch.decompose_reduction(block, {first})")));
    Some(())
}

/// The outermost loop whose iterations are independent.
fn parallel_only(draft: &mut Draft, pattern: &Pattern, _: VectorUnit) -> Option<()> {
    let mut loops = pattern.spatial.iter().filter(|each| each.extent != Some(1) && pattern.work() >= MIN_PARALLEL_WORK);
    loops.find_map(|each| draft.step(format!("sch.parallel({})", each.name)))
}
