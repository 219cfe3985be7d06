//! `parallel`, `vectorize`, `bind` and `unroll`: how the iterations of a loop are run.

use crate::base::text::{did_you_mean, listed};
use crate::tir::ir::{ForKind, THREAD_TAGS};
use crate::tir::schedule::{Id, Result, Schedule};

const VIRTUAL_TAGS: [&str; 4] = ["vthread", "vthread.x", "vthread.y", "vthread.z"];

impl Schedule {
    pub fn set_loop_kind(&mut self, id: Id, kind: ForKind) -> Result<()> {
        let tags = || THREAD_TAGS.into_iter().chain(VIRTUAL_TAGS);
        if let ForKind::Thread(tag) = &kind
            && !tags().any(|known| known == &**tag)
        {
            let help = did_you_mean(tag, tags()).unwrap_or_else(|| format!("write {}", listed(tags(), "or")));
            return Err(self.refuse(format!("there is no thread axis `{tag}`")).help(help));
        }
        if !kind.is_sequential() {
            self.require_no_effects(id)?;
            self.written_inside(id).iter().try_for_each(|buffer| self.require_independent(id, &kind, buffer, false))?;
        }
        let is_thread = matches!(kind, ForKind::Thread(_));
        self.header_mut(id).kind = kind;
        if is_thread { self.require_distinct_tags(self.scope(id)?) } else { Ok(()) }
    }
}
