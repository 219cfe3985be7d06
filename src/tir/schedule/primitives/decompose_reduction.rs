//! `decompose_reduction`: the first step of a reduction becomes a block of its own, ahead of one of its loops.

use crate::tir::ir::*;
use crate::tir::schedule::instances::reduces;
use crate::tir::schedule::redirect::rewritten;
use crate::tir::schedule::regions::{inferred, regions_of};
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;

/// What a reduction reads once its `T.init` has been taken out, which includes its own results.
pub(super) fn reads_of_update(block: &Block) -> Vec<Region> {
    let unread = block.writes.iter().filter(|written| regions_of(&block.reads, &written.buffer).next().is_none());
    unread.chain(&block.reads).cloned().collect()
}

impl Schedule {
    /// The block that initialises. `id` goes on to mean the update.
    pub fn decompose_reduction(&mut self, id: Id, level: Id) -> Result<Id> {
        let scope = self.scope(id)?;
        let (block, around) = (self.block(id).clone(), self.get_loops(id));
        let Some(at) = around.iter().position(|&each| each == level) else {
            let message = format!("{} is not one of the loops of {}", self.name(level), self.name(id));
            return Err(self.refuse_loop(level, message).label(self.span(id), "this is the block"));
        };
        let Some(init) = &block.init else {
            return Err(self.refuse_block(id, format!("{} has no `T.init` to take out", self.name(id))));
        };
        let (outer, inner) = around.split_at(at);
        let is_reducing = |&&each: &&Id| reduces(&block, &self.header(each).var);
        if let Some(&higher) = outer.iter().find(is_reducing) {
            let message = format!(
                "{} is part of the reduction, so each of its iterations would start the result again",
                self.name(higher)
            );
            return Err(self.refuse_loop(higher, message).help("decompose at that loop, or further out"));
        }
        self.require_closed(id)?;
        if let Some(again) = self.repeating(id, inner) {
            let message = format!(
                "{} may compute one result in several iterations, and each needs it to be started again",
                self.name(again)
            );
            return Err(self.refuse_loop(again, message));
        }
        let mut first = Block {
            name: format!("{}_init", block.name).into(),
            body: init.clone(),
            init: None,
            predicate: None,
            annotations: block.annotations.clone(),
            allocs: Vec::new(),
            ..block.clone()
        };
        (first.reads, first.writes) = inferred(&first, self.buffers_around(id));
        self.require_early_start(id, level, &first)?;

        let kept = self.loops_feeding(&block, inner, AxisKind::Spatial);
        first.predicate = self.first_step_predicate(id, inner, &kept)?;
        let mut values = Substitution::default();
        let loops: Vec<Id> = kept.iter().map(|&each| self.copy_loop(each, "_init", &mut values)).collect();
        for axis in std::mem::take(&mut first.axes) {
            if axis.kind == AxisKind::Reduce {
                values.insert(axis.var, axis.domain.min);
            } else {
                let var = axis.var.fresh();
                values.insert(axis.var.clone(), Expr::var(&var, var.span));
                first.axes.push(Axis { var, ..axis });
            }
        }
        let mut first = rewritten(first, &mut values);
        let nested = first
            .body
            .contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_)))
            .then(|| std::mem::take(&mut first.body));
        let new = self.add(first.into(), init.first().map_or(self.span(id), |stmt| stmt.span));
        let parent = self.parent(level).unwrap_or(scope);
        self.insert_nest(parent, self.position_in(parent, level).unwrap_or(0), &loops, new);
        nested.into_iter().for_each(|body| self.import(new, &body));

        let update = self.block_mut(id);
        (update.name, update.init) = (format!("{}_update", block.name).into(), None);
        update.reads = reads_of_update(&block);
        self.require_still_independent(scope, &crate::tir::schedule::dependence::buffers(&block.writes))?;
        Ok(new)
    }

    /// Refuses unless `first`, the first step of the block `id`, can be taken for all its results before `level`.
    fn require_early_start(&self, id: Id, level: Id, first: &Block) -> Result<()> {
        let block = self.block(id);
        if !block.allocs.is_empty() || !block.matches.is_empty() {
            return Err(self
                .unsupported("decomposing a block that defines buffers")
                .label(self.span(id), "this is the block"));
        }
        if let Some(axis) = self.late_axis(id) {
            let message = format!(
                "the loops may not start `{}` at the beginning of its domain, where `T.init` runs",
                axis.var.name
            );
            return Err(self.refuse_block(id, message));
        }
        for Region { buffer, .. } in &first.reads {
            if let Some(writer) = self.users(level, buffer).iter().find(|user| user.writes) {
                let message = format!("`T.init` reads `{}`, which is written inside {}", buffer.name, self.name(level));
                return Err(self.dependence(message, buffer, writer.id, id));
            }
        }
        for region in &block.writes {
            let users = self.users(level, &region.buffer);
            self.require_untangled(&region.buffer, &users)?;
            let other = self.rival(id, &users).map(|user| user.id);
            if other.is_some() || !self.writes_apart(id, region) {
                let message = format!(
                    "`{}` is used inside {} before the reduction starts on it",
                    region.buffer.name,
                    self.name(level)
                );
                return Err(self.dependence(message, &region.buffer, id, other.unwrap_or(id)));
            }
        }
        Ok(())
    }
}
