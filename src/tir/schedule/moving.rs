//! What must be true of a block for it to run at another time, or for its result to be computed elsewhere.

use super::dependence::buffers;
use super::instances::{is_unit, value_of};
use super::{Id, Result, Schedule};
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::ir::*;

impl Schedule {
    /// The buffers that the block reads and does not write.
    pub(super) fn inputs(&self, id: Id) -> Vec<Buffer> {
        let Block { reads, writes, .. } = self.block(id);
        buffers(reads.iter().filter(|read| writes.iter().all(|write| write.buffer != read.buffer)))
    }

    /// Refuses unless the block is described by its axes alone.
    pub(super) fn require_closed(&self, id: Id) -> Result<()> {
        let is_odd = |axis: &Axis| !matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce);
        let problem = match () {
            () if self.stage(id).is_open => "uses a loop's variable directly, and not through an axis",
            () if self.block(id).axes.iter().any(is_odd) => "has an axis that is neither spatial nor a reduction",
            () if self.block(id).axes.iter().any(|axis| self.uses_loops(&axis.domain.end(), &self.get_loops(id))) => {
                "has an axis whose domain depends on a loop"
            }
            () => return Ok(()),
        };
        Err(self.refuse_block(id, format!("{} {problem}", self.name(id))))
    }

    /// The stages that read what the block writes in `buffer`. It refuses unless the block alone gives it its values.
    pub(super) fn require_sole_writer(&self, id: Id, buffer: &Buffer) -> Result<Vec<Id>> {
        let users = self.users(self.scope(id)?, buffer);
        self.require_untangled(buffer, &users)?;
        let (block, name) = (self.name(id), &buffer.name);
        if let Some(other) = self.rival(id, &users) {
            let what = if other.writes {
                "is not the only one that writes"
            } else {
                "writes over what an earlier one reads of"
            };
            return Err(self.dependence(format!("{block} {what} `{name}`"), buffer, id, other.id));
        }
        if !self.defines(id, buffer) {
            let error =
                self.dependence(format!("{block} updates `{name}` in place, and has no `T.init`"), buffer, id, id);
            return Err(error);
        }
        Ok(users.iter().map(|user| user.id).filter(|&user| user != id).collect())
    }

    /// The stages that write what the block reads. It refuses if one of them comes after it.
    pub(super) fn require_settled_inputs(&self, id: Id) -> Result<Vec<Id>> {
        let (scope, mut producers) = (self.scope(id)?, Vec::new());
        for buffer in self.inputs(id) {
            let users = self.users(scope, &buffer);
            self.require_untangled(&buffer, &users)?;
            for writer in users.iter().filter(|user| user.writes) {
                if !self.precedes(writer.id, id) {
                    let message = format!("{} reads `{}` before a later block changes it", self.name(id), buffer.name);
                    return Err(self.dependence(message, &buffer, writer.id, id));
                }
                producers.push(writer.id);
            }
        }
        Ok(producers)
    }

    /// The block's producers and its consumers. It refuses unless the block's results depend only on its inputs.
    pub(super) fn require_movable(&self, id: Id) -> Result<(Vec<Id>, Vec<Id>)> {
        let scope = self.scope(id)?;
        self.require_closed(id)?;
        let mut consumers = Vec::new();
        for region in &self.block(id).writes {
            consumers.extend(self.require_sole_writer(id, &region.buffer)?);
            if !self.writes_apart(id, region) {
                let message =
                    format!("two instances of {} may write one element of `{}`", self.name(id), region.buffer.name);
                return Err(self.dependence(message, &region.buffer, id, id));
            }
        }
        if let Some(repeating) = self.block(id).init.as_ref().and_then(|_| self.repeated_sum(id)) {
            let message =
                format!("{} adds the same terms again in each iteration of {}", self.name(id), self.name(repeating));
            return Err(self.refuse_loop(repeating, message));
        }
        let leading =
            || self.children(scope).iter().take_while(|&&top| self.as_loop(top).is_none() && self.is_binder(top));
        if let Some(binder) =
            self.stages(scope).find(|&other| self.is_binder(other) && leading().all(|&top| top != other))
        {
            return Err(self
                .unsupported("moving blocks past a binding or an assertion")
                .label(self.span(binder), "this one")
                .help("move it to the top of the function, or into a block"));
        }
        Ok((self.require_settled_inputs(id)?, consumers))
    }

    /// A loop inside a reduction's outermost one that runs some of its steps twice.
    pub(super) fn repeated_sum(&self, id: Id) -> Option<Id> {
        let loops = self.get_loops(id);
        let reduces = |&each: &Id| {
            !is_unit(&self.header(each).range)
                && super::instances::feeds(self.block(id), &self.header(each).var, AxisKind::Reduce)
        };
        self.repeating(id, &loops[loops.iter().position(reduces)?..])
    }

    /// Refuses if the block writes something that outlives its scope.
    pub(super) fn require_intermediate(&self, id: Id, consequence: &str) -> Result<()> {
        let allocs = &self.block(self.scope(id)?).allocs;
        match self.block(id).writes.iter().find(|region| !allocs.contains(&region.buffer)) {
            Some(Region { buffer, .. }) => {
                let message = format!("{} writes the output `{}`, so {consequence}", self.name(id), buffer.name);
                Err(self.dependence(message, buffer, id, id))
            }
            None => Ok(()),
        }
    }

    /// Refuses if `reader` shares a loop with `writer`, and may read there what another iteration writes of `buffer`.
    pub(super) fn require_written_first(&self, reader: Id, writer: Id, buffer: &Buffer, scope: Id) -> Result<()> {
        if self.common(reader, writer) == scope || self.stays_within(reader, writer, buffer) {
            return Ok(());
        }
        let message = format!("{} would read elements of `{}` before they are written", self.name(reader), buffer.name);
        Err(self.dependence(message, buffer, writer, reader))
    }

    /// Refuses unless the block can move into `level`.
    pub(super) fn require_destination(&self, id: Id, level: Id) -> Result<()> {
        let problem = match () {
            () if self.scope(id)? != self.scope(level)? => "is in another scope than",
            () if self.is_inside(id, level) => "is already inside",
            () => return Ok(()),
        };
        Err(self.refuse_loop(level, format!("{} {problem} {}", self.name(id), self.name(level))))
    }

    /// Where in the body of `level` a block goes: after its producers and before its consumers.
    ///
    /// An `index` of -1 is the last such place, and -2 the first.
    pub(super) fn insertion_point(&self, level: Id, producers: &[Id], consumers: &[Id], index: i128) -> Result<usize> {
        let placed = |&id: &Id| Some((self.position_in(level, id)?, id));
        let last_producer = producers.iter().filter_map(placed).max_by_key(|(at, _)| *at);
        let first = last_producer.map_or(0, |(at, _)| at + 1);
        let last = consumers.iter().filter_map(placed).map(|(at, _)| at).min().unwrap_or(self.children(level).len());
        let late = producers.iter().copied().find(|&id| self.precedes(level, id));
        if let Some(producer) = late.or(last_producer.map(|(_, id)| id).filter(|_| first > last)) {
            let message = format!(
                "there is no place in {} at which {} has produced the block's input",
                self.name(level),
                self.name(producer)
            );
            return Err(self
                .refuse_at(producer, message, "this is the producer")
                .label(self.span(level), "this is the loop"));
        }
        match index {
            -1 => Ok(last),
            -2 => Ok(first),
            _ => usize::try_from(index).ok().filter(|at| (first..=last).contains(at)).ok_or_else(|| {
                let message = format!("the block cannot go at index {index} of {}", self.name(level));
                self.refuse(message)
                    .help(format!("its producers and consumers allow {first} to {last}; -1 is the last of those"))
            }),
        }
    }

    /// For each axis of the block, a range that has all its values at which `region` meets `wanted`, if one is known.
    pub(super) fn axes_meeting(
        &self,
        id: Id,
        region: &Region,
        wanted: &[Option<&Range>],
        analyzer: &mut Analyzer,
    ) -> Vec<Option<Range>> {
        let axes = &self.block(id).axes;
        let is_axis = |var: &Var| axes.iter().any(|axis| axis.var == *var);
        let pairs = || region.ranges.iter().zip(wanted).filter_map(|(own, wanted)| Some((own, (*wanted)?)));
        let quotient = |a: Expr, b: Expr| build::binary(BinOp::FloorDiv, a, b);
        let mut solve = |axis: &Axis| {
            let value = value_of(&axis.var);
            let digit = |wanted_op: BinOp| {
                pairs().find_map(|(own, wanted)| match &own.min.kind {
                    ExprKind::Binary(op, a, by)
                        if *op == wanted_op && *a == value && is_unit(own) && by.as_int() > Some(0) =>
                    {
                        Some((wanted, by.clone()))
                    }
                    _ => None,
                })
            };
            let scaled = pairs().find_map(|(own, wanted)| {
                let index = Linear::of(&own.min);
                let scale = index.coefficient(&value).filter(|&scale| scale > 0)?;
                let rest = index.plus(&Linear::atom(&value), -scale)?.to_expr(value.dtype);
                (![&rest, &own.extent].into_iter().any(|part| crate::tir::visit::uses_var(part, is_axis)))
                    .then_some(())?;
                if scale == 1 && is_unit(own) {
                    return Some(Range { min: wanted.min.clone() - rest, extent: wanted.extent.clone() });
                }
                let scale = Expr::int(scale, value.dtype);
                let min = analyzer.simplify(&quotient(
                    wanted.min.clone() - rest.clone() - own.extent.clone() + scale.clone(),
                    scale.clone(),
                ));
                let last = analyzer.simplify(&quotient(wanted.end() - rest - 1, scale));
                Some(Range { extent: last - min.clone() + 1, min })
            });
            let divided = || {
                let (high, by) = digit(BinOp::FloorDiv)?;
                Some(match digit(BinOp::FloorMod).filter(|(_, modulus)| *modulus == by && is_unit(high)) {
                    Some((low, _)) => {
                        Range { min: high.min.clone() * by + low.min.clone(), extent: low.extent.clone() }
                    }
                    None => Range { min: high.min.clone() * by.clone(), extent: high.extent.clone() * by },
                })
            };
            scaled.or_else(divided)
        };
        axes.iter().map(&mut solve).collect()
    }
}
