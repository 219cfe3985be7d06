//! `rfactor`: each iteration of a reduction's loop gets a partial result, and a second block combines those.

use crate::base::Span;
use crate::tir::analysis::reduction::{Reduction, recognise};
use crate::tir::build;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::instances::{feeds, value_of};
use crate::tir::schedule::nest::{element, new_buffer, variable};
use crate::tir::schedule::regions::update_regions;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{for_each_var, uses_var};

impl Schedule {
    /// The block that makes the partial results, whose buffers have the loop as their dimension `factor_axis`.
    pub fn rfactor(&mut self, level: Id, factor_axis: i128) -> Result<Id> {
        let (id, reduction) = self.reduction_along(level)?;
        let (loops, block, span) = (self.require_own_nest(id)?, self.block(id).clone(), self.span(id));
        let rank = reduction.outputs.iter().map(|output| output.access.indices.len()).min().unwrap_or(0) as i128;
        if !(-rank - 1..=rank).contains(&factor_axis) {
            return Err(self
                .refuse(format!("`factor_axis` must be from {} to {rank}, and is {factor_axis}", -rank - 1))
                .label(span, "for the result of this block"));
        }
        let at = factor_axis.rem_euclid(rank + 1) as usize;
        let For { var, range, .. } = self.header(level).clone();
        let inserted = |items: &[Expr], item: Expr| [&items[..at], &[item], &items[at..]].concat();
        let partials: Vec<Buffer> = reduction
            .outputs
            .iter()
            .map(|output| &output.access.buffer)
            .map(|total| {
                new_buffer(
                    total,
                    format!("{}_rf", total.name),
                    inserted(&total.shape, range.extent.clone()),
                    total.scope(),
                )
            })
            .collect();
        let axis_of = |node: &For, kind: AxisKind| Axis {
            var: variable(format!("v{}", node.var.name), node.var.dtype(), node.var.span),
            kind,
            domain: node.range.clone(),
            value: value_of(&node.var),
        };

        // A reduced axis that the loop feeds gives way to an axis for each of its loops.
        let (mut axes, mut values, mut parts) =
            (vec![axis_of(self.header(level), AxisKind::Spatial)], Substitution::default(), Substitution::default());
        parts.insert(var.clone(), value_of(&axes[0].var));
        for axis in &block.axes {
            if !uses_var(&axis.value, |used| *used == var) {
                let own = axis.var.fresh();
                values.insert(axis.var.clone(), value_of(&own));
                axes.push(Axis { var: own, ..axis.clone() });
                continue;
            }
            for_each_var(&axis.value, |used| {
                let node = loops.iter().map(|&each| self.header(each)).find(|node| node.var == *used);
                if let Some(node) = node.filter(|_| parts.expr(&value_of(used)).as_var() == Some(used)) {
                    axes.push(axis_of(node, AxisKind::Reduce));
                    parts.insert(used.clone(), value_of(&axes[axes.len() - 1].var));
                }
            });
            values.insert(axis.var.clone(), build::cast(parts.expr(&axis.value), axis.var.dtype()));
        }
        let places = |values: &mut Substitution, factor: &Var| -> Vec<Access> {
            let place = |(output, buffer): (&crate::tir::analysis::reduction::Output, &Buffer)| {
                let indices: Vec<Expr> = output.access.indices.iter().map(|index| values.expr(index)).collect();
                element(buffer, &inserted(&indices, value_of(factor) - range.min.clone()))
            };
            reduction.outputs.iter().zip(&partials).map(place).collect()
        };
        let (own, terms) = (
            places(&mut values, &axes[0].var),
            reduction.outputs.iter().map(|output| values.expr(&output.term)).collect(),
        );
        let is_reduction = axes.iter().any(|axis| axis.kind == AxisKind::Reduce);
        let stores = |values: Vec<Expr>| {
            own.iter().zip(values).map(|(place, value)| emit::store(place.clone(), value, span)).collect()
        };
        let (init, body) = match is_reduction {
            true => (Some(stores(reduction.reducer.identity.clone())), update(&reduction, &own, terms, span)),
            false => (None, stores(terms)),
        };
        let mut partial = Block { name: format!("{}_rf", block.name).into(), axes, init, body, ..block.clone() };
        update_regions(&mut partial);

        let factor = axis_of(self.header(level), AxisKind::Reduce);
        let read = places(&mut Substitution::default(), &factor.var)
            .into_iter()
            .map(|place| emit::load(place, span))
            .collect();
        let totals: Vec<Access> = reduction.outputs.iter().map(|output| output.access.clone()).collect();
        let axes = [factor]
            .into_iter()
            .chain(block.axes.iter().filter(|axis| axis.kind == AxisKind::Spatial).cloned())
            .collect();
        let mut total = Block { axes, body: update(&reduction, &totals, read, span), ..block.clone() };
        update_regions(&mut total);

        let kept: Vec<Id> = loops
            .iter()
            .copied()
            .filter(|&each| each == level || feeds(&block, &self.header(each).var, AxisKind::Spatial))
            .collect();
        total.predicate = self.first_step_predicate(id, &loops, &kept)?;
        let (scope, position) = self.detach(loops[0]);
        self.block_mut(scope).allocs.extend(partials);
        let new = self.add(partial.into(), span);
        *self.block_mut(id) = total;
        for (inner, around) in [(id, &kept), (new, &loops)] {
            let mut values = Substitution::default();
            let copies: Vec<Id> = around.iter().map(|&each| self.copy_loop(each, "", &mut values)).collect();
            self.rewrite_block(inner, &mut values);
            self.insert_nest(scope, position, &copies, inner);
        }
        loops.iter().for_each(|&each| self.retire(each));
        Ok(new)
    }

    /// The one block inside the loop, and its reduction. It refuses unless the loop runs some of the reduction's steps.
    fn reduction_along(&self, level: Id) -> Result<(Id, Reduction)> {
        let (stages, var) = (self.stages(level).collect::<Vec<_>>(), &self.header(level).var);
        let refusal = |problem: &str| self.refuse_loop(level, format!("{} {problem}", self.name(level)));
        let [id] = stages[..] else { return Err(refusal("must hold exactly one block")) };
        let block = self.block(id);
        if block.init.is_none() {
            return Err(refusal("holds no reduction with a `T.init`"));
        }
        if feeds(block, var, AxisKind::Spatial) || !feeds(block, var, AxisKind::Reduce) {
            return Err(
                refusal("is not one of the reduction's own loops").help("name a loop that only a reduced axis uses")
            );
        }
        let loops = self.get_loops(id);
        let is_mixed = |&&each: &&Id| {
            [AxisKind::Spatial, AxisKind::Reduce].into_iter().all(|kind| feeds(block, &self.header(each).var, kind))
        };
        let is_ragged = |&&each: &&Id| self.uses_loops(&self.header(each).range.end(), &loops);
        let is_shared = |axis: &&Axis| {
            !uses_var(&axis.value, |used| used == var)
                && block.reduced_axes().any(|other| {
                    uses_var(&other.value, |used| used == var)
                        && uses_var(&axis.value, |own| uses_var(&other.value, |used| used == own))
                })
        };
        if loops.iter().any(|each| is_mixed(&each) || is_ragged(&each))
            || self.repeating(id, &loops).is_some()
            || self.late_axis(id).is_some()
            || block.reduced_axes().any(|axis| is_shared(&axis))
        {
            return Err(refusal(
                "is in a nest whose loops do not take each step of the reduction once, apart from the spatial ones",
            ));
        }
        if !self.header(level).kind.is_sequential() {
            return Err(refusal("is not serial"));
        }
        self.require_movable(id)?;
        let reduction = recognise(block, self.span(id))
            .ok()
            .filter(|reduction| !reduction.depends_on_ties() && self.children(id).is_empty());
        let unknown = || {
            self.refuse_at(
                id,
                format!("the order of the steps of {} may matter", self.name(id)),
                "this is not a sum, a product, a minimum or a maximum",
            )
        };
        Ok((id, reduction.ok_or_else(unknown)?))
    }
}

/// One step of the reduction: each of `places` is combined with its term.
fn update(reduction: &Reduction, places: &[Access], terms: Vec<Expr>, span: Span) -> Body {
    let running = places.iter().map(|place| emit::load(place.clone(), span));
    let mut values: Substitution = reduction.reducer.params.iter().cloned().zip(running.chain(terms)).collect();
    let results: Vec<Expr> = reduction.reducer.results.iter().map(|result| values.expr(result)).collect();
    if let ([place], [result]) = (places, &results[..]) {
        return emit::store(place.clone(), result.clone(), span).into();
    }
    // Every result is computed from the old values before any is stored.
    let names: Vec<Var> =
        places.iter().map(|place| variable(format!("v_{}", place.buffer.name), place.buffer.dtype, span)).collect();
    let lets = names.iter().zip(results).map(|(var, value)| Stmt::new(StmtKind::Let { var: var.clone(), value }, span));
    lets.chain(places.iter().zip(&names).map(|(place, var)| emit::store(place.clone(), value_of(var), span))).collect()
}
