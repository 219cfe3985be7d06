//! `reorder`: the loops of one nest change places.

use crate::tir::ir::Buffer;
use crate::tir::schedule::dependence::User;
use crate::tir::schedule::instances::is_unit;
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule};

impl Schedule {
    /// Puts `loops` in this order, in the places that they have now. The loops between them stay where they are.
    pub fn reorder(&mut self, loops: &[Id]) -> Result<()> {
        if let Some((_, &twice)) = loops.iter().enumerate().find(|(at, id)| loops[..*at].contains(id)) {
            return Err(self.refuse_loop(twice, format!("{} is named twice", self.name(twice))));
        }
        let Some(&bottom) = loops.iter().max_by_key(|&&id| self.ancestors(id).count()) else { return Ok(()) };
        let mut old = [self.get_loops(bottom), vec![bottom]].concat();
        if let Some(&apart) = loops.iter().find(|id| !old.contains(id)) {
            let message = format!("{} and {} are not in one nest", self.name(apart), self.name(bottom));
            return Err(self.refuse_at(apart, message, self.name(apart)).label(self.span(bottom), self.name(bottom)));
        }
        old.drain(..old.iter().position(|id| loops.contains(id)).unwrap_or(0));
        if let Some(&shared) = old[..old.len() - 1].iter().find(|&&id| self.children(id).len() > 1) {
            let error = self.refuse_loop(shared, format!("{} holds more than the next loop", self.name(shared)));
            return Err(error.help("reorder the loops before anything is moved between them"));
        }
        let mut given = loops.iter().copied();
        let new: Vec<Id> =
            old.iter().filter_map(|&id| if loops.contains(&id) { given.next() } else { Some(id) }).collect();
        if new == old {
            return Ok(());
        }
        for (at, &id) in new.iter().enumerate() {
            let range = &self.header(id).range;
            if [&range.min, &range.extent].into_iter().any(|bound| self.uses_loops(bound, &new[at..])) {
                let message = format!("the range of {} depends on a loop that would be inside it", self.name(id));
                return Err(self.refuse_loop(id, message));
            }
        }
        self.require_no_effects(bottom)?;
        let written = self.written_inside(bottom);
        written.iter().try_for_each(|buffer| self.require_same_values(buffer, &old, &new))?;

        self.replace_loops(&old, &new);
        self.require_still_independent(self.scope(bottom)?, &written)
    }

    /// Refuses if the new order of the loops may leave other values in `buffer`.
    fn require_same_values(&self, buffer: &Buffer, old: &[Id], new: &[Id]) -> Result<()> {
        let bottom = old[old.len() - 1];
        let users = self.users(bottom, buffer);
        self.require_untangled(buffer, &users)?;
        if self.is_private(bottom, buffer)? {
            return Ok(());
        }
        for &User { id, .. } in users.iter().filter(|user| user.writes) {
            // Iterations that write one element differ only in the loops which the element does not determine.
            let loops = self.loops_from(old[0], id);
            let mut regions = regions_of(&self.block(id).writes, buffer);
            let solution = self.solve(
                id,
                &loops,
                regions.next().filter(|_| regions.next().is_none()).map_or(&[], |only| &only.ranges),
            );
            let matters =
                |each: &&Id| !is_unit(&self.header(**each).range) && !solution.determines(&self.header(**each).var);
            let Some((&was, &now)) =
                old.iter().filter(matters).zip(new.iter().filter(matters)).find(|(was, now)| was != now)
            else {
                continue;
            };
            let sees_only_totals = users.iter().all(|other| other.id == id || self.is_idempotent(other.id));
            if self.is_idempotent(id) || self.commutes(id) && self.repeating(id, &loops).is_none() && sees_only_totals {
                continue;
            }
            let message = format!(
                "{} cannot go outside {}: the order in which they write each element of `{}` matters",
                self.name(now),
                self.name(was),
                buffer.name
            );
            return Err(self.dependence(message, buffer, id, id));
        }
        Ok(())
    }
}
