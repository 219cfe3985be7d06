//! `cache_read`: blocks read a copy of a buffer, which a new block makes in another scope.

use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::schedule::instances::value_of;
use crate::tir::schedule::nest::{Loops, element, elementwise};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::regions::{Tile, regions_of};
use crate::tir::schedule::{Id, Result, Schedule, Side};

impl Schedule {
    /// The block that copies. All the readers of the buffer use the copy, unless `consumers` names some.
    pub fn cache_read(&mut self, id: Id, index: i128, storage: &str, consumers: &[Id]) -> Result<Id> {
        let (buffer, scope) = (self.buffer_at(id, Side::Read, index)?, self.scope(id)?);
        let cache = self.in_scope(&buffer, storage)?;
        let users = self.users(scope, &buffer);
        self.require_untangled(&buffer, &users)?;
        let is_chosen = |user: Id| consumers.is_empty() || consumers.contains(&user);
        let readers: Vec<Id> = users
            .iter()
            .filter(|user| user.reads && (!user.writes || user.id == id) && is_chosen(user.id))
            .map(|user| user.id)
            .collect();
        let writers: Vec<Id> = users.iter().filter(|user| user.writes).map(|user| user.id).collect();
        let Some(&first) = readers.first() else {
            return Err(self.refuse(format!("none of `consumer_blocks` reads `{}`", buffer.name)));
        };
        let level = if writers.is_empty() { scope } else { self.around_all(first, writers.iter().chain(&readers)) };
        // A copy of what nothing writes goes first, but after the bindings that its shape may use.
        let is_bare = |&&top: &&Id| self.as_loop(top).is_none() && self.stage(top).is_bare && self.precedes(top, first);
        let start = self.children(scope).iter().take_while(is_bare).count();
        let position = if writers.is_empty() { start } else { self.position_in(level, first).unwrap_or(0) };
        if let Some(&late) = writers.iter().find(|&&writer| self.position_in(level, writer) >= Some(position)) {
            let message = format!(
                "`{}` is still being written when it is read, so a copy of it would be out of date",
                buffer.name
            );
            return Err(self.dependence(message, &buffer, late, first));
        }

        let is_intermediate = self.block(scope).allocs.contains(&buffer);
        let ranges = match () {
            () if writers.is_empty() && self.parent(scope).is_none() => Region::whole(&buffer, buffer.span).ranges,
            () if is_intermediate && !writers.is_empty() => self.touched_within(level, &writers, &buffer, Side::Write),
            () => self.touched_within(level, &readers, &buffer, Side::Read),
        };
        for &reader in &readers {
            self.redirect(reader, &mut Redirect { from: &buffer, change: Change::Buffer(&cache) })?;
        }
        self.block_mut(scope).allocs.push(cache.clone());
        let how = Loops { ranges: &ranges, conditions: &[], prefix: "ax", keeps_units: true };
        let copy = self.insert_copy((level, position), &cache.name, (&buffer, &cache), &how, None, id);
        self.require_still_independent(scope, &[cache])?;
        Ok(copy)
    }

    /// The nearest loop or block that is around `first` and all of `others`.
    pub(super) fn around_all<'i>(&self, first: Id, others: impl Iterator<Item = &'i Id>) -> Id {
        others.fold(self.parent(first).unwrap_or(first), |level, &other| {
            if self.is_inside(other, level) { level } else { self.common(level, other) }
        })
    }

    /// Ranges that hold what `blocks` read or write of `buffer` in one iteration of `level`.
    pub(super) fn touched_within(&self, level: Id, blocks: &[Id], buffer: &Buffer, side: Side) -> Vec<Range> {
        let regions = |&id: &Id| {
            let all = if side == Side::Read { &self.block(id).reads } else { &self.block(id).writes };
            regions_of(all, buffer).map(move |region| (id, region, self.loops_below(level, id)))
        };
        self.joint_hull(buffer, blocks.iter().flat_map(regions))
    }

    /// Adds a block that copies `from` to `to`, at a position in a body. It has the place in the source of `origin`.
    /// If a tile is given, it copies `only` the elements that are in it.
    pub(super) fn insert_copy(
        &mut self,
        (level, position): (Id, usize),
        name: &str,
        (from, to): (&Buffer, &Buffer),
        how: &Loops,
        only: Option<&Tile>,
        origin: Id,
    ) -> Id {
        let span = self.span(origin);
        let block =
            elementwise(name, &to.shape, span, |axes| (element(to, axes), emit::load(element(from, axes), span)));
        let axes: Vec<Expr> = block.axes.iter().map(|axis| value_of(&axis.var)).collect();
        let conditions = only.map_or(Vec::new(), |tile| tile.conditions_at(&axes));
        let copy = self.add(block.into(), span);
        self.place(level, position, copy, &Loops { conditions: &conditions, ..*how }, &mut self.analyzer(level));
        copy
    }
}
