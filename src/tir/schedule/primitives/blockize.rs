//! `blockize`: a loop and the block inside it become the body of a new block, which computes one tile.

use super::decompose_reduction::reads_of_update;
use crate::tir::arith::Linear;
use crate::tir::build;
use crate::tir::conditions::all;
use crate::tir::ir::*;
use crate::tir::schedule::affine::{Bound, Size, Space, Sum, trimmed};
use crate::tir::schedule::instances::{predicate_clauses, value_of};
use crate::tir::schedule::nest::variable;
use crate::tir::schedule::redirect::rewritten;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;

impl Schedule {
    /// The new block.
    pub fn blockize(&mut self, level: Id, keeps_units: bool) -> Result<Id> {
        let refusal =
            |problem: &str| self.refuse_loop(level, format!("{} cannot become a block: {problem}", self.name(level)));
        let stages: Vec<Id> = self.stages(level).collect();
        let ([id], false) = (&stages[..], stages.iter().any(|&id| self.stage(id).is_bare)) else {
            return Err(refusal("it must hold exactly one block"));
        };
        let (id, span) = (*id, self.span(level));
        self.require_closed(id)?;
        let (block, inner, outer) = (self.block(id).clone(), self.loops_from(level, id), self.get_loops(level));
        let (inside, outside): (Vec<Expr>, Vec<Expr>) =
            predicate_clauses(&block).into_iter().partition(|clause| self.uses_loops(clause, &inner));
        let is_ragged = inner.iter().any(|&each| self.uses_loops(&self.header(each).range.end(), &outer));
        if is_ragged || inside.iter().any(|clause| self.uses_loops(clause, &outer)) {
            return Err(refusal("its tiles are not all of one size")
                .help("split by factors that divide, or `pad_einsum` first"));
        }
        let tiles = self.tile_extents(id, &inner, &inside).filter(|_| self.repeating(id, &inner).is_none());
        let tiles = tiles.ok_or_else(|| refusal("the instances inside it do not fill a box of the axes, each once"))?;

        let (mut space, mut counters) = (Space::default(), Space::default());
        inner.iter().map(|&each| self.header(each)).for_each(|node| space.add_range(&node.var, &node.range));
        inner.iter().map(|&each| self.header(each)).for_each(|node| {
            if keeps_units && node.range.min.as_int() == Some(0) {
                counters.add_counter(&node.var, &node.range.extent)
            } else {
                counters.add_range(&node.var, &node.range)
            }
        });
        let (mut outer_axes, mut inner_axes, mut values) = (Vec::new(), Vec::new(), Substitution::default());
        for (axis, tile) in block.axes.iter().zip(tiles) {
            // The inner binding keeps its loops of one iteration, unless that changes where the tile starts.
            let (dtype, plain) = (axis.var.dtype(), space.sum(&axis.value).unwrap_or_default());
            let sum = counters
                .sum(&axis.value)
                .filter(|own| own.offset.distance_from(&plain.offset) == Some(0))
                .unwrap_or(plain);
            let number = divided(&sum.offset, &tile).filter(|_| axis.domain.min.as_int() == Some(0));
            let number = number.ok_or_else(|| {
                refusal(&format!("its tiles of the axis `{}` do not start at multiples of their size", axis.var.name))
            })?;
            let size = tile.to_expr(dtype);
            let count = Size::of(&axis.domain.extent).over(&tile).map_or_else(
                || build::binary(BinOp::FloorDiv, axis.domain.extent.clone() + (size.clone() - 1), size.clone()),
                |count| count.to_expr(dtype),
            );
            let part = |suffix: &str, extent: &Expr, value: Expr| Axis {
                var: variable(format!("{}_{suffix}", axis.var.name), dtype, axis.var.span),
                kind: axis.kind,
                domain: Range::from_extent(extent.clone()),
                value,
            };
            let high = part("o", &count, number.to_expr(dtype));
            let low =
                (!tile.is_one()).then(|| part("i", &size, Sum { offset: Linear::default(), ..sum }.to_expr(dtype)));
            let is_dropped = count.as_int() == Some(1) && (low.is_some() || !keeps_units);
            let start = if is_dropped { Expr::int(0, dtype) } else { value_of(&high.var) * size };
            values.insert(axis.var.clone(), low.iter().fold(start, |start, low| start + value_of(&low.var)));
            outer_axes.push(high);
            inner_axes.extend(low);
        }

        let own = self.block_mut(id);
        (own.axes, own.predicate) = (inner_axes, all(inside));
        self.rewrite_all(id, &mut values);
        let header = Block {
            name: format!("{}_o", block.name).into(),
            axes: outer_axes,
            predicate: all(outside),
            ..Block::default()
        };
        let new = self.add(header.into(), span);
        let (parent, position) = self.detach(level);
        self.insert(parent, position, new);
        self.adopt(new, vec![level]);
        self.simplify_indices(id, &mut self.analyzer_keeping_units(id));
        self.block_mut(new).init = self.take_first_step(id, &inner)?;
        self.stage_mut(new).reads_neighbours = self.stage(id).reads_neighbours;
        self.update_regions(new);
        Ok(new)
    }

    /// For each axis, how many of its values the `loops` run.
    fn tile_extents(&self, id: Id, loops: &[Id], clauses: &[Expr]) -> Option<Vec<Size>> {
        let space = self.space(id, loops);
        let mut sums: Vec<Sum> =
            self.block(id).axes.iter().map(|axis| space.sum(&axis.value)).collect::<Option<_>>()?;
        let bounds: Vec<Bound> = clauses.iter().filter_map(|clause| Bound::of(clause, &space)).collect();
        trimmed(&mut sums, &bounds.iter().collect::<Vec<_>>(), |_| true);
        self.box_extents(id, &sums)
    }

    /// Takes the `T.init` from the block, as a nest that starts all the results which `loops` compute.
    fn take_first_step(&mut self, id: Id, loops: &[Id]) -> Result<Option<Body>> {
        let Some(body) = self.block_mut(id).init.take() else { return Ok(None) };
        let (block, span) = (self.block(id).clone(), self.span(id));
        self.block_mut(id).reads = reads_of_update(&block);

        let kept = self.loops_feeding(&block, loops, AxisKind::Spatial);
        let mut values = Substitution::default();
        let copies: Vec<Id> = kept.iter().map(|&each| self.copy_loop(each, "", &mut values)).collect();
        let predicate = self.first_step_predicate(id, loops, &kept)?;
        let mut first = Block { name: format!("{}_init", block.name).into(), body, predicate, ..Block::default() };
        for axis in block.axes {
            let var = variable(format!("{}_init", axis.var.name), axis.var.dtype(), axis.var.span);
            values.insert(
                axis.var.clone(),
                if axis.kind == AxisKind::Reduce { axis.domain.min.clone() } else { value_of(&var) },
            );
            first.axes.extend((axis.kind != AxisKind::Reduce).then_some(Axis { var, ..axis }));
        }
        let first = self.add(rewritten(first, &mut values).into(), span);
        self.update_regions(first);
        Ok(Some(self.chain(&copies, vec![first]).into_iter().map(|top| self.export(top)).collect()))
    }
}

/// `offset` over `size`, if the division is exact.
fn divided(offset: &Linear, size: &Size) -> Option<Linear> {
    let constant = if offset.constant == 0 { 0 } else { Size::from(offset.constant).over(size)?.as_int()? };
    offset.terms.iter().try_fold(Linear::constant(constant), |sum, (atom, scale)| {
        sum.plus(&Linear::of(&Size::of(atom).times(&(*scale).into()).over(size)?.to_expr(atom.dtype)), 1)
    })
}
