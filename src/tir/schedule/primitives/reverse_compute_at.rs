//! `reverse_compute_at`: a consumer moves into a loop of its producer, and takes there what has been produced.

use crate::base::{DType, Diagnostic, Span};
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::conditions::all;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::dependence::buffers;
use crate::tir::schedule::instances::{bindings, is_unit, value_of, within};
use crate::tir::schedule::nest::Loops;
use crate::tir::schedule::redirect::rewritten;
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

/// What one read asks of the consumer's axes, for it to find its elements produced in this iteration.
struct Demand {
    producer: Id,
    buffer: Buffer,
    ranges: Vec<Option<Range>>,
    conditions: Vec<Expr>,
    /// What must hold for its elements to be produced in any iteration.
    is_produced: Vec<Expr>,
}

impl Schedule {
    pub fn reverse_compute_at(&mut self, id: Id, level: Id, keeps_units: bool, index: i128) -> Result<()> {
        self.require_destination(id, level)?;
        let (producers, consumers) = self.require_movable(id)?;
        if !producers.iter().any(|&producer| self.is_inside(producer, level)) {
            let message = format!("nothing inside {} writes what {} reads", self.name(level), self.name(id));
            return Err(self
                .refuse_loop(level, message)
                .help("`compute_at` moves a producer into a loop of its consumers"));
        }
        let position = self.insertion_point(level, &producers, &consumers, index)?;
        let mut conditions = self.require_whole_domain(id)?;

        let mut analyzer = self.analyzer(level);
        let Demand { producer, buffer, ranges, conditions: produced, is_produced } =
            self.demand(id, level, &mut analyzer)?;
        let block = self.block(id);
        let is_spread = block.reduced_axes().any(|axis| {
            !is_unit(&axis.domain) && produced.iter().any(|condition| uses_var(condition, |var| *var == axis.var))
        });
        if is_spread {
            self.require_once_each(id, level, (producer, &buffer), &consumers)?;
        }
        let ranges: Vec<Range> =
            block.axes.iter().zip(ranges).map(|(axis, range)| range.unwrap_or_else(|| axis.domain.clone())).collect();
        if !is_produced.is_empty() {
            let is_alone =
                self.get_loops(id).iter().all(|&each| self.children(each).len() == 1) && self.children(id).is_empty();
            let is_watched = consumers.iter().any(|&consumer| self.as_loop(self.common(consumer, producer)).is_some());
            if is_spread || !is_alone || is_watched || !block.allocs.is_empty() || !block.matches.is_empty() {
                return Err(self.lost_instances(id, producer, &buffer));
            }
            self.leave_border(id, &is_produced);
        }
        conditions.extend(is_produced.into_iter().chain(produced));
        self.move_block(
            id,
            level,
            position,
            &Loops { ranges: &ranges, conditions: &conditions, prefix: "ax", keeps_units },
            &mut analyzer,
        );

        let (scope, block) = (self.scope(id)?, self.block(id));
        let outer =
            producers.iter().filter(|&&producer| !self.is_inside(producer, level)).map(|&producer| (producer, id));
        for (writer, reader) in outer.chain(consumers.iter().map(|&consumer| (id, consumer))) {
            let is_shared = |buffer: &Buffer| regions_of(&self.block(reader).reads, buffer).next().is_some();
            for buffer in buffers(&self.block(writer).writes).into_iter().filter(is_shared) {
                self.require_written_first(reader, writer, &buffer, scope)?;
            }
        }
        self.require_still_independent(scope, &buffers(block.reads.iter().chain(&block.writes)))
    }

    /// The guards of a block. It refuses unless the block runs for all of its domain that passes them.
    pub(super) fn require_whole_domain(&self, id: Id) -> Result<Vec<Expr>> {
        let predicate = self.predicate(id);
        if predicate.fills_domain {
            return Ok(predicate.guards);
        }
        let message = format!("the loops of {} are not known to run all the values of its axes", self.name(id));
        Err(self.refuse_block(id, message))
    }

    /// What must hold of the axes of `reader` for `writer` to write, at one time or another, all that it reads in
    /// `region`. Only the chosen `dimensions` are looked at, and what always holds is left out.
    pub(super) fn produced_where(
        &self,
        reader: Id,
        region: &Region,
        writer: Id,
        dimensions: &[bool],
    ) -> Result<Vec<Expr>> {
        let buffer = &region.buffer;
        let all = self
            .tile(writer, buffer, &self.get_loops(writer))
            .ok_or_else(|| self.lost_instances(reader, writer, buffer))?;
        let [first, last] = corners(region);
        let mut conditions = [all.conditions_at(&first), all.conditions_at(&last)].concat();
        // A condition on sizes alone stops all of the writer or none, and so parts no instance of the reader from it.
        let is_on_sizes = |condition: &Expr| all.conditions_at(&region.buffer.shape).contains(condition);
        conditions.retain(|condition| !is_on_sizes(condition));
        for (at, written) in all.ranges.iter().enumerate().filter(|(at, _)| dimensions[*at]) {
            let axis = self.block(reader).axes.iter().find(|axis| first[at].as_var() == Some(&axis.var));
            if first[at] != last[at] || axis.is_none_or(|axis| axis.domain != *written) {
                let ([lower, _], [_, upper]) = (within(&first[at], written), within(&last[at], written));
                conditions.extend([lower, upper]);
            }
        }
        if !conditions.is_empty() {
            let mut analyzer = self.analyzer(reader);
            self.predicate(reader).guards.iter().for_each(|guard| analyzer.learn(Fact::Holds(guard)));
            conditions.retain(|condition| !analyzer.proves(condition));
        }
        if !conditions.is_empty() && first != last {
            return Err(self.lost_instances(reader, writer, buffer));
        }
        Ok(conditions)
    }

    pub(super) fn lost_instances(&self, reader: Id, writer: Id, buffer: &Buffer) -> Diagnostic {
        let message = format!(
            "{} may have instances for which {} writes no element of `{}`, and they would be lost",
            self.name(reader),
            self.name(writer),
            buffer.name
        );
        self.dependence(message, buffer, writer, reader)
    }

    /// Leaves a copy of the block where it is, for the instances that fail `conditions`, such as a padded border.
    fn leave_border(&mut self, id: Id, conditions: &[Expr]) {
        let mut border = self.block(id).clone();
        let outside =
            Expr::new(ExprKind::Not(bindings(&border).expr(&build::all(conditions.to_vec()))), DType::BOOL, Span::NONE);
        border.predicate = all(border.predicate.take().into_iter().chain([outside]));
        border.name = format!("{}_border", border.name).into();
        let mut values = Substitution::default();
        for axis in &mut border.axes {
            let var = axis.var.fresh();
            values.insert(std::mem::replace(&mut axis.var, var.clone()), value_of(&var));
        }
        let (copy, (parent, position)) =
            (self.add(rewritten(border, &mut values).into(), self.span(id)), self.detach(id));
        self.insert(parent, position, id);
        self.insert(parent, position, copy);
    }

    /// The demand that holds back the most, which must imply all the others.
    fn demand(&self, id: Id, level: Id, analyzer: &mut Analyzer) -> Result<Demand> {
        let mut demands = Vec::new();
        for read in &self.block(id).reads {
            let last = self.users(level, &read.buffer).into_iter().rfind(|user| user.writes);
            demands.extend(last.map(|producer| self.demand_of(id, read, producer.id, level, analyzer)).transpose()?);
        }
        demands.sort_by_key(|demand| demand.conditions.len());
        let strictest = demands.pop().ok_or_else(|| self.refuse("the block reads nothing that the loop produces"))?;
        match demands.iter().find(|other| {
            !other.conditions.iter().all(|condition| strictest.conditions.contains(condition))
                || !other.is_produced.iter().all(|condition| strictest.is_produced.contains(condition))
        }) {
            Some(other) => {
                let message = format!(
                    "{} needs elements of `{}` that other iterations of {} produce",
                    self.name(id),
                    other.buffer.name,
                    self.name(level)
                );
                Err(self.dependence(message, &other.buffer, other.producer, id))
            }
            None => Ok(strictest),
        }
    }

    fn demand_of(&self, id: Id, read: &Region, producer: Id, level: Id, analyzer: &mut Analyzer) -> Result<Demand> {
        let buffer = &read.buffer;
        let loops = self.loops_sharing(level, producer, buffer);
        let outer: Vec<Id> = self.get_loops(producer).into_iter().filter(|each| !loops.contains(each)).collect();
        let refusal = |problem: &str| {
            self.dependence(format!("{} {problem}", self.name(id)), buffer, producer, id)
                .label(self.span(level), "this is the loop")
        };
        let tile = self
            .tile(producer, buffer, &loops)
            .ok_or_else(|| refusal("cannot move there: which elements each iteration produces is not known"))?;
        let simple =
            |range: &Range| Range { min: analyzer.simplify(&range.min), extent: analyzer.simplify(&range.extent) };
        let produced: Vec<Range> = tile.ranges.iter().map(simple).collect();
        let varies: Vec<bool> = produced
            .iter()
            .map(|range| self.uses_loops(&range.min, &outer) || self.uses_loops(&range.extent, &outer))
            .collect();

        let [first, last] = corners(read);
        let mut conditions = tile.conditions_at(&first);
        conditions.retain(|condition| self.uses_loops(condition, &outer));
        let is_box = conditions.is_empty();
        for (at, (own, range)) in read.ranges.iter().zip(&produced).enumerate().filter(|(at, _)| varies[*at] || !is_box)
        {
            // A window that straddles two tiles is whole in neither iteration.
            let is_aligned = |size: i128| {
                [&own.min, &range.min, &range.extent]
                    .into_iter()
                    .map(Linear::of)
                    .all(|sum| sum.constant % size == 0 && sum.terms.iter().all(|term| term.1 % size == 0))
            };
            if !is_unit(own)
                && (!own.extent.as_int().is_some_and(|size| size > 0 && is_aligned(size))
                    || !is_box && tile.conditions_at(&last) != tile.conditions_at(&first))
            {
                return Err(refusal(&format!("needs elements of `{}` that different iterations produce", buffer.name))
                    .help("`compute_at` on the producer computes all that each iteration needs"));
            }
            conditions.extend(within(&own.min, range).into_iter().filter(|_| varies[at]));
        }
        let matters: Vec<bool> = varies.iter().map(|&varies| varies || !is_box).collect();
        let is_produced = self.produced_where(id, read, producer, &matters)?;
        let wanted: Vec<Option<&Range>> =
            produced.iter().zip(&varies).map(|(range, &varies)| varies.then_some(range)).collect();
        let ranges = self.axes_meeting(id, read, &wanted, analyzer);
        Ok(Demand { producer, buffer: buffer.clone(), ranges, conditions, is_produced })
    }

    /// Refuses unless a reduction can take its terms from the iterations of `level`, as they are produced.
    fn require_once_each(&self, id: Id, level: Id, (producer, buffer): (Id, &Buffer), consumers: &[Id]) -> Result<()> {
        let (loops, around) = (self.get_loops(producer), [self.get_loops(level), vec![level]].concat());
        let solution =
            self.solve(producer, &loops, self.written_whole(producer, buffer).map_or(&[], |region| &region.ranges));
        let is_once = around
            .iter()
            .map(|&each| self.header(each))
            .all(|node| is_unit(&node.range) || solution.determines(&node.var));
        // `T.init` runs with the first term, which must be the first to be produced.
        let is_rising = |range: &Range| {
            Linear::of(&range.min).terms.iter().all(|(atom, scale)| *scale > 0 && atom.as_var().is_some())
        };
        let is_in_order = regions_of(&self.block(id).reads, buffer).all(|region| region.ranges.iter().all(is_rising));
        let is_unwatched = !consumers.iter().any(|&consumer| self.is_inside(consumer, around[0]));
        let is_unshared = self.loops_sharing(level, producer, buffer).iter().all(|each| !around.contains(each));
        if is_once && is_in_order && is_unwatched && is_unshared && self.commutes(id) {
            return Ok(());
        }
        let message = format!(
            "{} reduces elements of `{}` from several iterations, and would not take each once and in order",
            self.name(id),
            buffer.name
        );
        Err(self.dependence(message, buffer, producer, id).label(self.span(level), "this is the loop"))
    }
}

/// The first and the last element of a region.
fn corners(region: &Region) -> [Vec<Expr>; 2] {
    let last = |range: &Range| range.min.clone() + (range.extent.clone() - 1);
    [region.ranges.iter().map(|range| range.min.clone()).collect(), region.ranges.iter().map(last).collect()]
}
