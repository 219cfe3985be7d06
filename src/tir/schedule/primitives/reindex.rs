//! `reindex`: a block gets a copy of a buffer that its own axes index directly.

use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::instances::{is_unit, value_of};
use crate::tir::schedule::nest::{element, elementwise, new_buffer};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule, Side};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

impl Schedule {
    /// The block that copies, which is before the block's loops for a read, and after them for a write.
    pub fn reindex(&mut self, id: Id, side: Side, index: i128) -> Result<Id> {
        let (buffer, (scope, position)) = (self.buffer_at(id, side, index)?, self.nest_position(id)?);
        self.require_closed(id)?;
        let mut found: Vec<Box<[Expr]>> = Vec::new();
        let mut note = |indices: &[Expr]| {
            found.push(indices.into());
            element(&buffer, indices)
        };
        crate::tir::schedule::redirect::rewritten(
            self.block(id).clone(),
            &mut Redirect { from: &buffer, change: Change::Access(&mut note) },
        );
        found.dedup();
        let regions = regions_of(&self.block(id).reads, &buffer).chain(regions_of(&self.block(id).writes, &buffer));
        let is_element =
            regions.into_iter().all(|region| region.ranges.iter().all(is_unit)) && self.children(id).is_empty();
        let ([indices], true) = (&found[..], is_element) else {
            let message = format!("{} does not access `{}` at the same indices each time", self.name(id), buffer.name);
            return Err(self.refuse_block(id, message));
        };
        if side == Side::Write {
            self.require_movable(id)?;
        } else {
            self.require_settled_inputs(id)?;
        }
        let is_obstacle = |user: &&crate::tir::schedule::dependence::User| {
            self.position_in(scope, user.id) == Some(position)
                && if side == Side::Read { user.writes } else { user.id != id }
        };
        if let Some(other) = self.users(scope, &buffer).iter().find(is_obstacle) {
            let message = format!(
                "`{}` is both written and read inside the loops of {}, so it cannot be copied outside them",
                buffer.name,
                self.name(id)
            );
            return Err(if side == Side::Read {
                self.dependence(message, &buffer, other.id, id)
            } else {
                self.dependence(message, &buffer, id, other.id)
            });
        }

        let is_used = |axis: &&Axis| indices.iter().any(|index| uses_var(index, |var| *var == axis.var));
        let axes: Vec<Axis> = self.block(id).axes.iter().filter(is_used).cloned().collect();
        let shape: Vec<Expr> = axes.iter().map(|axis| axis.domain.extent.clone()).collect();
        let copy = new_buffer(&buffer, format!("{}_reindex", buffer.name), shape.clone(), buffer.scope());
        let (span, name) =
            (self.span(id), if side == Side::Read { format!("{}_reindex", copy.name) } else { copy.name.to_string() });
        let block = elementwise(&name, &shape, span, |own| {
            let pair = |(axis, own): (&Axis, &Expr)| (axis.var.clone(), own.clone() + axis.domain.min.clone());
            let mut values: Substitution = axes.iter().zip(own).map(pair).collect();
            let original = element(&buffer, &indices.iter().map(|index| values.expr(index)).collect::<Vec<_>>());
            let (to, from) =
                if side == Side::Read { (element(&copy, own), original) } else { (original, element(&copy, own)) };
            (to, emit::load(from, span))
        });
        let new = self.insert_block(scope, position + usize::from(side == Side::Write), block, "ax", span);
        // The copy touches an element for every value of the axes, even where the block's conditions skip it.
        let is_unconditional = || {
            let (predicate, mut has_branch) = (self.predicate(id), false);
            let body = &self.block(id).body;
            crate::tir::visit::for_each_expr(body, |expr| has_branch |= crate::tir::context::branch_of(expr).is_some());
            predicate.fills_domain
                && predicate.guards.is_empty()
                && body.iter().all(|stmt| stmt.bodies().next().is_none())
                && (side == Side::Write || !has_branch)
        };
        if !is_unconditional() && (side == Side::Write || !self.cannot_fail(new, &[])) {
            let message = format!(
                "{} may skip some of its accesses to `{}`, and a copy would make them all",
                self.name(id),
                buffer.name
            );
            return Err(self.refuse_block(id, message));
        }
        let direct: Vec<Expr> = axes.iter().map(|axis| value_of(&axis.var) - axis.domain.min.clone()).collect();
        self.redirect(id, &mut Redirect { from: &buffer, change: Change::Access(&mut |_| element(&copy, &direct)) })?;
        self.block_mut(scope).allocs.push(copy);
        Ok(new)
    }
}
