//! `transform_block_layout`: a block gets new axes, and a loop for each.

use crate::tir::conditions::all;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::instances::{invert, is_unit, value_of};
use crate::tir::schedule::nest::spatial_axis;
use crate::tir::schedule::{Id, IndexMap, Result, Schedule};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

impl Schedule {
    pub fn transform_block_layout(&mut self, id: Id, map: &IndexMap) -> Result<()> {
        let loops = self.require_own_nest(id)?;
        self.require_closed(id)?;
        let (old, span) = (self.block(id).axes.clone(), self.span(id));
        let mapping = self.apply_map(id, &old, map, &format!("instances of {}", self.name(id)))?;
        if !mapping.is_onto {
            return Err(self.refuse_block(id, "the index map leaves gaps, for which the block has no instances"));
        }
        let guards = self.require_whole_domain(id)?;
        if let Some(lost) = self.repeating(id, &loops).filter(|_| !self.is_idempotent(id)) {
            let message =
                format!("{} may run an instance more than once, and this step would replace it", self.name(lost));
            return Err(self.refuse_loop(lost, message));
        }

        let mut axes = Vec::new();
        for (at, (index, extent)) in mapping.indices.iter().zip(&mapping.shape).enumerate() {
            let has =
                |kind: AxisKind| old.iter().any(|axis| axis.kind == kind && uses_var(index, |var| *var == axis.var));
            if has(AxisKind::Spatial) && has(AxisKind::Reduce) {
                return Err(self.refuse_block(
                    id,
                    format!("result {at} of the index map mixes a spatial axis with a reduction's"),
                ));
            }
            let kind = if has(AxisKind::Reduce) { AxisKind::Reduce } else { AxisKind::Spatial };
            axes.push(Axis { kind, ..spatial_axis(format!("v{at}"), extent, span) });
        }
        self.require_free_order(id, &loops, &mapping.indices)?;

        let found = invert(&old, &mapping.indices, &axes.iter().map(|axis| value_of(&axis.var)).collect::<Vec<_>>());
        self.block_mut(id).axes = axes;
        self.block_mut(id).predicate = None;
        let mut analyzer = self.analyzer_keeping_units(id);
        let simple = |(axis, value): (&Axis, Option<Expr>)| Some((axis.var.clone(), analyzer.simplify(&value?)));
        let mut values: Substitution = old.iter().zip(found).filter_map(simple).collect();
        self.rewrite_all(id, &mut values);
        self.simplify_indices(id, &mut analyzer);
        // With no axis left to reduce, every instance is a first step.
        let block = self.block_mut(id);
        if let Some(init) = block.init.clone().filter(|_| block.reduced_axes().next().is_none()) {
            (block.init, block.body) = (None, init.iter().chain(block.body.iter()).cloned().collect());
            self.update_regions(id);
        }

        let (parent, position) = self.detach(loops.first().copied().unwrap_or(id));
        loops.iter().for_each(|&each| self.retire(each));
        let new = self.bind_axes(id, "ax");
        let mut bound = crate::tir::schedule::instances::bindings(self.block(id));
        self.block_mut(id).predicate = all(guards.iter().map(|guard| bound.expr(&values.expr(guard))));
        self.insert_nest(parent, position, &new, id);
        Ok(())
    }

    /// Refuses unless the block's instances may run in the order of `indices`.
    fn require_free_order(&self, id: Id, loops: &[Id], indices: &[Expr]) -> Result<()> {
        let block = self.block(id);
        loops.first().into_iter().try_for_each(|&top| self.require_no_effects(top))?;
        let reduced: Vec<&Axis> = block.reduced_axes().filter(|axis| !is_unit(&axis.domain)).collect();
        let is_reduced = |index: &&Expr| uses_var(index, |var| reduced.iter().any(|axis| axis.var == *var));
        let is_kept =
            indices.iter().filter(is_reduced).map(Expr::as_var).eq(reduced.iter().map(|axis| Some(&axis.var)))
                && loops
                    .iter()
                    .map(|&each| &self.header(each).var)
                    .filter(|var| reduced.iter().any(|axis| uses_var(&axis.value, |used| used == *var)))
                    .map(Some)
                    .eq(reduced.iter().map(|axis| axis.value.as_var()));
        for region in &block.writes {
            if self.stage(id).reads_neighbours || !self.writes_apart(id, region) || !is_kept && !self.commutes(id) {
                let message = format!("the order in which {} writes `{}` matters", self.name(id), region.buffer.name);
                return Err(self.dependence(message, &region.buffer, id, id));
            }
        }
        Ok(())
    }
}
