//! `set_scope`: an intermediate buffer moves to another kind of memory.

use crate::base::text::{did_you_mean, listed};
use crate::tir::ir::*;
use crate::tir::schedule::nest::new_buffer;
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::{Id, Result, Schedule, Side};
use crate::tir::vocabulary::MEMORY_SCOPES;

impl Schedule {
    pub fn set_scope(&mut self, id: Id, index: i128, scope: &str) -> Result<()> {
        let old = self.buffer_at(id, Side::Write, index)?;
        if old.scope() == scope {
            return Ok(());
        }
        let new = self.in_scope(&old, scope)?;
        let Some(owner) = self.owner(id, &old) else {
            let message = format!("`{}` is not allocated by the function, so its scope cannot change", old.name);
            let error = self.refuse(message).label(old.span, "it is defined here");
            return Err(error.help("`cache_write` computes it in another scope, and then copies it"));
        };
        for user in self.users(owner, &old) {
            self.redirect(user.id, &mut Redirect { from: &old, change: Change::Buffer(&new) })?;
        }
        self.redefine(owner, &old, &new);
        Ok(())
    }

    /// A buffer of the same shape with memory of its own in `scope`, named after both.
    pub(super) fn in_scope(&self, buffer: &Buffer, scope: &str) -> Result<Buffer> {
        let known = || MEMORY_SCOPES.iter().copied();
        // What follows a dot is the target's to interpret.
        if !known().any(|each| each == scope || scope.strip_prefix(each).is_some_and(|tag| tag.starts_with('.'))) {
            let help = did_you_mean(scope, known()).unwrap_or_else(|| format!("write {}", listed(known(), "or")));
            return Err(self.refuse(format!("there is no storage scope `{scope}`")).help(help));
        }
        Ok(new_buffer(buffer, format!("{}_{scope}", buffer.name), buffer.shape.clone(), scope))
    }
}
