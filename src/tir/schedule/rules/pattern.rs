//! What kind of computation a block is, as far as its loops and accesses show.

use super::draft::Draft;
use crate::base::DType;
use crate::tir::arith::Linear;
use crate::tir::ir::*;
use crate::tir::schedule::instances::{is_unit, value_of};
use crate::tir::schedule::{Id, Schedule};
use crate::tir::visit::uses_var;

/// What an open extent is taken to be when work is estimated.
const TYPICAL_EXTENT: i128 = 256;

/// An axis of the block, whose loop has the same name in the trace.
#[derive(Clone)]
pub struct Dimension {
    pub name: String,
    pub position: usize,
    pub extent: Option<i128>,
    var: Var,
}

/// A block in which each axis has a loop of its own.
pub struct Pattern {
    pub id: Id,
    /// In the order of the result's dimensions.
    pub spatial: Vec<Dimension>,
    pub reduced: Vec<Dimension>,
    reads: Vec<Region>,
    pub dtype: DType,
}

pub fn names<'d>(dimensions: impl IntoIterator<Item = &'d Dimension>) -> Vec<String> {
    dimensions.into_iter().map(|each| each.name.clone()).collect()
}

pub fn iterations<'d>(dimensions: impl IntoIterator<Item = &'d Dimension>) -> i128 {
    dimensions.into_iter().fold(1, |all, each| all.saturating_mul(each.extent.unwrap_or(TYPICAL_EXTENT)))
}

impl Dimension {
    /// The largest tile, of at most `most`, that divides it.
    pub fn divisor(&self, most: i128) -> Option<i128> {
        (1..=most).rev().find(|size| self.extent.is_some_and(|extent| extent % size == 0))
    }
}

impl Pattern {
    /// Names the block `block` in the draft, and its loops after their axes.
    pub fn of(draft: &mut Draft, id: Id) -> Option<Pattern> {
        draft.step(format!("block = {}", draft.block(id)))?;
        let has_own_loops = |schedule: &Schedule| {
            let (loops, axes) = (schedule.get_loops(id), &schedule.block(id).axes);
            loops.len() == axes.len()
                && loops.iter().zip(axes).all(|(&each, axis)| axis.value.as_var() == Some(&schedule.header(each).var))
        };
        if !has_own_loops(draft.schedule()) {
            let params =
                (0..draft.schedule().block(id).axes.len()).map(|at| format!("v{at}")).collect::<Vec<_>>().join(", ");
            draft.step(format!("sch.transform_block_layout(block, lambda {params}: [{params}])"))?;
        }
        let block = draft.schedule().block(id).clone();
        let written = block.writes.first()?;
        let dimension = |(position, axis): (usize, &Axis)| Dimension {
            name: format!("{}{position}", if axis.kind == AxisKind::Reduce { 'k' } else { 'i' }),
            position,
            extent: axis.domain.extent.as_int(),
            var: axis.var.clone(),
        };
        let all: Vec<Dimension> = block.axes.iter().enumerate().map(dimension).collect();
        if !all.is_empty() {
            draft.step(format!(
                "{}{} = sch.get_loops(block)",
                names(&all).join(", "),
                if all.len() == 1 { "," } else { "" }
            ))?;
        }
        let (reduced, mut spatial): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|each| block.axes[each.position].kind == AxisKind::Reduce);
        // An axis with one value goes outermost, out of the way.
        spatial.sort_by_key(|each| {
            written
                .ranges
                .iter()
                .rposition(|range| uses_var(&range.min, |var| *var == each.var))
                .filter(|_| each.extent != Some(1))
        });
        Some(Pattern { id, spatial, reduced, reads: block.reads.clone(), dtype: written.buffer.dtype })
    }

    pub fn work(&self) -> i128 {
        iterations(self.spatial.iter().chain(&self.reduced))
    }

    fn uses(read: &Region, dimension: &Dimension) -> bool {
        read.ranges.iter().any(|range| uses_var(&range.min, |var| *var == dimension.var))
    }

    /// The last index of `read` that has more than one value.
    fn innermost(read: &Region) -> Option<&Range> {
        read.ranges.iter().zip(&read.buffer.shape).rfind(|(_, size)| size.as_int() != Some(1)).map(|(range, _)| range)
    }

    fn is_along(read: &Region, dimension: &Dimension) -> bool {
        Pattern::innermost(read)
            .is_some_and(|range| Linear::of(&range.min).coefficient(&value_of(&dimension.var)) == Some(1))
    }

    /// Whether the terms of the innermost sum are neighbours in all the operands that vary with it.
    pub fn sums_along_memory(&self) -> bool {
        self.reduced.last().is_some_and(|k| {
            self.reads.iter().filter(|read| Pattern::uses(read, k)).all(|read| Pattern::is_along(read, k))
        })
    }

    /// The rows and the columns, if this is a contraction: some operand is the same for all rows, and another for all columns.
    pub fn matrix(&self) -> Option<(&Dimension, &Dimension)> {
        let (columns, others) = self.spatial.split_last().filter(|_| !self.reduced.is_empty())?;
        let is_row = |rows: &&Dimension| {
            rows.extent != Some(1) && self.operand(columns, rows).is_some() && self.operand(rows, columns).is_some()
        };
        Some((others.iter().rfind(is_row)?, columns))
    }

    /// The position among the reads of the one that varies in the sum and along `own`, but not along `other`.
    pub fn operand(&self, own: &Dimension, other: &Dimension) -> Option<usize> {
        self.reads.iter().position(|read| {
            Pattern::uses(read, own)
                && !Pattern::uses(read, other)
                && self.reduced.iter().any(|k| Pattern::uses(read, k))
        })
    }

    /// An index map that makes `dimension` the last index of an operand, if each index of that is one axis.
    pub fn putting_last(&self, operand: usize, dimension: &Dimension) -> Option<Option<String>> {
        let ranges = &self.reads[operand].ranges;
        ranges.iter().all(|range| is_unit(range) && range.min.kind.is_leaf()).then_some(())?;
        let own = ranges.iter().position(|range| range.min.as_var() == Some(&dimension.var))?;
        let listed =
            |order: &mut dyn Iterator<Item = usize>| order.map(|at| format!("x{at}")).collect::<Vec<_>>().join(", ");
        let moved = listed(&mut (0..ranges.len()).filter(|&at| at != own).chain([own]));
        Some((own + 1 < ranges.len()).then(|| format!("lambda {}: ({moved})", listed(&mut (0..ranges.len())))))
    }

    /// The step that rounds these dimensions up to multiples.
    pub fn padding(&self, multiples: &[(&Dimension, i128)]) -> String {
        let size =
            |at: usize| multiples.iter().find(|(each, _)| each.position == at).map_or(1, |(_, size)| *size).to_string();
        format!(
            "sch.pad_einsum(block, [{}])",
            (0..self.spatial.len() + self.reduced.len()).map(size).collect::<Vec<_>>().join(", ")
        )
    }

    /// Makes the block sum into local memory, and names `result` the block that stores the sums. The elementwise
    /// blocks that follow become part of that one.
    pub fn sum_locally(&self, draft: &mut Draft) -> Option<()> {
        (draft.schedule().block(self.id).writes.len() == 1).then_some(())?;
        draft.step("result = sch.cache_write(block, 0, \"local\")")?;
        while draft.step("sch.reverse_compute_inline(*sch.get_consumers(result))").is_some() {}
        Some(())
    }
}

/// Joins `loops`, which are directly inside one another, into one named `name`.
pub fn join(draft: &mut Draft, name: &str, loops: &[String]) -> Option<()> {
    match loops {
        [] => draft.step(format!("{name} = sch.add_unit_loop((sch.get_loops(block) + [block])[0])")),
        [only] => draft.step(format!("{name} = {only}")),
        _ => draft.step(format!("{name} = sch.fuse({})", loops.join(", "))),
    }
}

pub fn reorder(draft: &mut Draft, loops: &[String]) -> Option<()> {
    if loops.len() < 2 { Some(()) } else { draft.step(format!("sch.reorder({})", loops.join(", "))) }
}
