//! What a piece of a program takes from around it.

use crate::base::{ScopedMap, Span};
use crate::tir::ir::*;
use crate::tir::visit::Visit;
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

/// The variables and buffers that a body names and does not define, in order of first use.
#[derive(Default)]
pub struct Captures {
    pub vars: IndexSet<Var>,
    /// Those of `vars` that are needed for more than the first dimension of a buffer.
    pub evaluated: FxHashSet<Var>,
    pub buffers: IndexSet<Buffer>,
    is_in_bound: bool,
    /// The identities of the variables and buffers in scope.
    defined: ScopedMap<usize, ()>,
}

impl Captures {
    pub fn of(stmts: &[Stmt]) -> Captures {
        let mut captures = Captures::default();
        stmts.iter().for_each(|stmt| captures.stmt(stmt));
        captures
    }
}

impl Visit for Captures {
    fn value(&mut self, value: &Value, span: Span) {
        // A pragma on an iteration variable needs no value for it.
        if !matches!(value, Value::IterVar(_)) {
            crate::tir::visit::walk_value(self, value, span);
        }
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        if !self.defined.contains(&var.id()) {
            self.vars.insert(var.clone());
            self.evaluated.extend((!self.is_in_bound).then(|| var.clone()));
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        if !self.defined.contains(&buffer.id()) {
            self.buffers.insert(buffer.clone());
            self.use_var(&buffer.data, span);
            let outer = self.is_in_bound;
            for (position, field) in buffer.layout().enumerate() {
                self.is_in_bound = outer || position == 0 && !buffer.shape.is_empty();
                self.expr(field);
            }
            self.is_in_bound = outer;
        }
    }

    fn define_var(&mut self, var: &Var) {
        self.defined.insert(var.id(), ());
    }

    fn match_var(&mut self, var: &Var) {
        // Whether this defines it depends on what is in scope around the body.
        self.use_var(var, Span::NONE);
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        self.defined.insert(buffer.id(), ());
    }

    fn enter(&mut self) {
        self.defined.enter();
    }

    fn leave(&mut self) {
        self.defined.leave();
    }
}
