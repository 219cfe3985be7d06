//! `cache_write`: a block writes to a buffer in another scope, from which a new block copies the result.

use crate::tir::schedule::nest::Loops;
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::{Id, Result, Schedule, Side};

impl Schedule {
    /// The block that copies. Those readers of the buffer that are among `consumers` read the cache instead.
    pub fn cache_write(&mut self, id: Id, index: i128, storage: &str, consumers: &[Id]) -> Result<Id> {
        let (buffer, scope) = (self.buffer_at(id, Side::Write, index)?, self.scope(id)?);
        let cache = self.in_scope(&buffer, storage)?;
        let readers = self.require_sole_writer(id, &buffer)?;
        let (level, position) = match readers.first() {
            Some(&first) => {
                let level = self.around_all(id, readers.iter());
                (level, self.position_in(level, first).unwrap_or(0))
            }
            None => (scope, self.children(scope).len()),
        };
        if let Some(&first) = readers.first().filter(|_| self.position_in(level, id) >= Some(position)) {
            let message = format!(
                "`{}` is read at more than one level of its writer's loops, so one copy cannot serve",
                buffer.name
            );
            return Err(self.dependence(message, &buffer, id, first));
        }

        // What the block does not write must keep the value that it has, unless it never had one.
        let is_exact = !self.block(scope).allocs.contains(&buffer) || level != scope;
        let unknown = || {
            let message = format!(
                "which elements of `{}` are written is not known, so a copy could overwrite others",
                buffer.name
            );
            self.dependence(message, &buffer, id, id)
        };
        let tile =
            is_exact.then(|| self.tile(id, &buffer, &self.loops_below(level, id)).ok_or_else(unknown)).transpose()?;
        let ranges = tile
            .as_ref()
            .map_or_else(|| self.touched_within(level, &[id], &buffer, Side::Write), |tile| tile.ranges.clone());
        for user in [id].into_iter().chain(readers.iter().copied().filter(|reader| consumers.contains(reader))) {
            self.redirect(user, &mut Redirect { from: &buffer, change: Change::Buffer(&cache) })?;
        }
        self.block_mut(scope).allocs.push(cache.clone());
        let how = Loops { ranges: &ranges, conditions: &[], prefix: "ax", keeps_units: true };
        let copy = self.insert_copy((level, position), &cache.name, (&cache, &buffer), &how, tile.as_ref(), id);
        self.require_still_independent(scope, &[buffer, cache])?;
        Ok(copy)
    }
}
