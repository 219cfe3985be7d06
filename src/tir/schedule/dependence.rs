//! Which blocks use a buffer, and whether the iterations of a loop depend on one another through it.

use super::affine::{Space, solve};
use super::instances::{feeds, is_unit, reduces};
use super::regions::regions_of;
use super::{Id, Result, Schedule, Tangle};
use crate::base::Diagnostic;
use crate::tir::analysis::reduction::recognise;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::visit::{for_each_expr, uses_var};

/// A stage that touches some buffer.
#[derive(Clone, Copy)]
pub(super) struct User {
    pub id: Id,
    pub reads: bool,
    pub writes: bool,
}

/// The buffers of `regions`, each once.
pub(super) fn buffers<'r>(regions: impl IntoIterator<Item = &'r Region>) -> Vec<Buffer> {
    let mut found: Vec<Buffer> = Vec::new();
    for Region { buffer, .. } in regions {
        if !found.contains(buffer) {
            found.push(buffer.clone());
        }
    }
    found
}

impl Schedule {
    /// The stages inside `level` that touch `buffer`, in order.
    pub(super) fn users(&self, level: Id, buffer: &Buffer) -> Vec<User> {
        let user = |id: Id| {
            let [reads, writes] =
                [&self.block(id).reads, &self.block(id).writes].map(|all| regions_of(all, buffer).next().is_some());
            (reads || writes).then_some(User { id, reads, writes })
        };
        self.stages(level).filter_map(user).collect()
    }

    /// The first of `users` that keeps the block `id` from alone giving their buffer its values: another writer, or an
    /// earlier reader.
    pub(super) fn rival<'u>(&self, id: Id, users: &'u [User]) -> Option<&'u User> {
        users.iter().find(|user| user.id != id && (user.writes || self.precedes(user.id, id)))
    }

    pub(super) fn written_inside(&self, level: Id) -> Vec<Buffer> {
        buffers(self.stages(level).flat_map(|id| &self.block(id).writes))
    }

    /// Whether the block gives its results values that do not depend on what they held before.
    pub(super) fn defines(&self, id: Id, buffer: &Buffer) -> bool {
        let block = self.block(id);
        !self.stage(id).reads_neighbours && (block.init.is_some() || regions_of(&block.reads, buffer).next().is_none())
    }

    /// Whether different values of the block's spatial axes write different elements, and the other axes do not matter.
    pub(super) fn writes_apart(&self, id: Id, region: &Region) -> bool {
        let axes = &self.block(id).axes;
        let is_other = |var: &Var| {
            axes.iter().any(|axis| axis.var == *var && axis.kind != AxisKind::Spatial && !is_unit(&axis.domain))
        };
        let space = Space::of_axes(axes);
        let solution = solve(region.ranges.iter().filter_map(|range| Some((space.any_of(range)?, None))));
        let is_known =
            |axis: &Axis| axis.kind == AxisKind::Reduce || is_unit(&axis.domain) || solution.determines(&axis.var);
        !self.stage(id).is_open
            && axes.iter().all(is_known)
            && !region.ranges.iter().any(|range| uses_var(&range.min, is_other))
    }

    /// Whether different iterations of the loop `level` write different elements of `buffer` in the block.
    pub(super) fn writes_apart_along(&self, level: Id, id: Id, buffer: &Buffer) -> bool {
        let mut regions = regions_of(&self.block(id).writes, buffer);
        let only = regions.next().filter(|_| regions.next().is_none());
        only.is_some_and(|region| {
            self.solve(id, &self.loops_from(level, id), &region.ranges).determines(&self.header(level).var)
        })
    }

    /// Whether each element gets the same value, however often and in whatever order the block's instances run.
    pub(super) fn is_idempotent(&self, id: Id) -> bool {
        let block = self.block(id);
        block.reduced_axes().all(|axis| is_unit(&axis.domain))
            && block.writes.iter().all(|region| self.defines(id, &region.buffer) && self.writes_apart(id, region))
    }

    /// Whether the steps of the block's reduction may be taken in any order, but for rounding.
    pub(super) fn commutes(&self, id: Id) -> bool {
        let block = self.block(id);
        if !self.children(id).is_empty() {
            return self.stages(id).all(|inner| self.commutes(inner) && self.block(inner).init.is_none());
        }
        // `tensorize` matched the block with a sum before it put an intrinsic there.
        let is_intrinsic =
            !block.matches.is_empty() && block.body.iter().all(|stmt| matches!(stmt.kind, StmtKind::Evaluate(_)));
        is_intrinsic || recognise(block, self.span(id)).is_ok_and(|reduction| !reduction.depends_on_ties())
    }

    /// Whether each iteration of the loop could have a copy of `buffer` to itself.
    pub(super) fn is_private(&self, level: Id, buffer: &Buffer) -> Result<bool> {
        let scope = self.scope(level)?;
        let users = self.users(scope, buffer);
        let accumulates = |user: &User| {
            let mut outer = [level].into_iter().chain(self.get_loops(level)).map(|each| self.header(each));
            user.writes && outer.any(|node| !is_unit(&node.range) && reduces(self.block(user.id), &node.var))
        };
        Ok(self.block(scope).allocs.contains(buffer)
            && users.iter().all(|user| self.is_inside(user.id, level) && !accumulates(user))
            && users.first().is_some_and(|first| self.defines(first.id, buffer) && first.writes))
    }

    /// Refuses if what `users` do to `buffer` is not known well enough to change their order.
    pub(super) fn require_untangled(&self, buffer: &Buffer, users: &[User]) -> Result<()> {
        let name = &buffer.name;
        if let Some(user) = users.iter().find(|user| user.reads && user.writes && self.stage(user.id).reads_neighbours)
        {
            let message = format!("{} reads elements of `{name}` that its other instances write", self.name(user.id));
            return Err(self.dependence(message, buffer, user.id, user.id));
        }
        let Some(writer) = users.iter().find(|user| user.writes) else { return Ok(()) };
        let other = users.iter().find(|user| user.id != writer.id).map(|user| user.id);
        let message = match (self.tangled.get(&buffer.data), other) {
            (Some(Tangle::Aliased), _) => {
                format!("the memory of `{name}` has another name too, so its accesses may depend on one another")
            }
            (Some(Tangle::Carried), Some(_)) => {
                format!("one iteration of a loop may use elements of `{name}` that another writes")
            }
            _ => return Ok(()),
        };
        Err(self.dependence(message, buffer, writer.id, other.unwrap_or(writer.id)))
    }

    /// A refusal that shows where `writer` writes `buffer`, and where `other` uses it.
    pub(super) fn dependence(&self, message: String, buffer: &Buffer, writer: Id, other: Id) -> Diagnostic {
        let place =
            |id: Id, regions: &[Region]| regions_of(regions, buffer).next().map(|region| region.span.or(self.span(id)));
        let says = |id: Id, verb: &str| format!("{} {verb} `{}`", self.name(id), buffer.name);
        let error = self
            .refuse(message)
            .label(place(writer, &self.block(writer).writes).unwrap_or(self.span(writer)), says(writer, "writes"));
        match place(other, &self.block(other).reads) {
            Some(span) => error.label(span, says(other, "reads")),
            None if other != writer => error.label(self.span(other), says(other, "writes")),
            None => error,
        }
    }

    /// Refuses if a statement inside the loop does something that no region describes.
    pub(super) fn require_no_effects(&self, level: Id) -> Result<()> {
        let has_effect = |&id: &Id| {
            let block = self.block(id);
            let mut calls = false;
            if block.matches.is_empty() {
                for_each_expr(&block.body, |expr| {
                    calls |= matches!(expr.kind, ExprKind::Call { .. }) && effect(expr) == Effect::Opaque
                });
            }
            calls || block.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Return(_)))
        };
        match self.descendants(level).filter(|&id| self.as_loop(id).is_none()).find(has_effect) {
            Some(id) => Err(self.refuse_at(
                id,
                format!("{} makes a call or returns, so the order of its instances may matter", self.name(id)),
                "here",
            )),
            None => Ok(()),
        }
    }

    /// Refuses unless the iterations of the loop can run at once, as `kind` says, as far as `buffer` goes.
    ///
    /// With `cooperates`, all the threads of a GPU block may do the same work, which a later step shares out.
    pub(super) fn require_independent(
        &self,
        level: Id,
        kind: &ForKind,
        buffer: &Buffer,
        cooperates: bool,
    ) -> Result<()> {
        let For { var, range, .. } = self.header(level);
        let users = self.users(level, buffer);
        if is_unit(range) || !users.iter().any(|user| user.writes) {
            return Ok(());
        }
        self.require_untangled(buffer, &users)?;
        if self.is_private(level, buffer)? {
            return Ok(());
        }
        let tag = if let ForKind::Thread(tag) = kind { &**tag } else { "" };
        for writer in users.iter().filter(|user| user.writes).map(|user| user.id) {
            if self.writes_apart_along(level, writer, buffer) {
                continue;
            }
            let (block, loops) = (self.block(writer), self.loops_from(level, writer));
            let [is_spatial, is_reduced] = [AxisKind::Spatial, AxisKind::Reduce].map(|kind| feeds(block, var, kind));
            let is_in_block = tag.starts_with("threadIdx");
            if is_reduced
                && !is_spatial
                && is_in_block
                && self.commutes(writer)
                && self.repeating(writer, &loops).is_none()
                || cooperates && !is_spatial && !is_reduced && (is_in_block || is_virtual_thread(tag))
            {
                continue;
            }
            let what = match kind {
                ForKind::Thread(tag) => format!("be bound to {tag}"),
                ForKind::Vectorized => "be vectorized".to_owned(),
                _ => "run in parallel".to_owned(),
            };
            let why = if is_reduced {
                "its iterations all update one element of"
            } else {
                "two of its iterations may write one element of"
            };
            let error = self.dependence(
                format!("{} cannot {what}: {why} `{}`", self.name(level), buffer.name),
                buffer,
                writer,
                writer,
            );
            let error = error.label(self.span(level), "this is the loop");
            return Err(if is_reduced && !is_spatial {
                error.help("`rfactor` gives each iteration a partial result of its own")
            } else {
                error
            });
        }
        Ok(())
    }

    /// Refuses if a step has made the iterations of a parallel loop depend on one another through one of `buffers`.
    pub(super) fn require_still_independent(&self, scope: Id, buffers: &[Buffer]) -> Result<()> {
        for buffer in buffers {
            for writer in self.users(scope, buffer).iter().filter(|user| user.writes) {
                for level in self.get_loops(writer.id) {
                    let kind = &self.header(level).kind;
                    if !kind.is_sequential() {
                        self.require_independent(level, kind, buffer, true).map_err(|mut error| {
                            error.message = format!("after this step, {}", error.message);
                            error
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}
