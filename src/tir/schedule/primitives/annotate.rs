//! `annotate` and `unannotate`: notes on a loop or a block, for later passes.

use crate::base::text::listed;
use crate::tir::ir::{Attrs, Value};
use crate::tir::schedule::tree::Kind;
use crate::tir::schedule::{Id, Result, Schedule};

impl Schedule {
    fn annotations(&mut self, id: Id) -> &mut Attrs {
        match &mut self.node_mut(id).kind {
            Kind::Loop(node) => &mut node.annotations,
            Kind::Stage(stage) => &mut stage.block.annotations,
        }
    }

    /// A key that is there already keeps its value, as in TVM.
    pub fn annotate(&mut self, id: Id, key: &str, value: Value) {
        self.annotations(id).entry(key.into()).or_insert(value);
    }

    pub fn unannotate(&mut self, id: Id, key: &str) -> Result<()> {
        if self.annotations(id).remove(key).is_some() {
            return Ok(());
        }
        let known = listed(self.annotations(id).keys().take(20), "and");
        let label = if known.is_empty() { "it has none".to_owned() } else { format!("it has {known}") };
        Err(self.refuse_at(id, format!("{} has no annotation `{key}`", self.name(id)), label))
    }
}
