//! Where the reader hands over to another language whose functions stand beside TIR's in a module, and whose sizes are
//! TIR's expressions.

use super::function::State;
use super::{Arg, Binding, Given, Object, Outcome, Reader, Val};
use crate::base::Span;
use crate::tir::ir::Module;
use irc_grammar::python::{BinaryOp, ExprId, List, Suite, UnaryOp};
use std::any::Any;
use std::sync::Arc;

/// What the guest makes of its functions.
pub type Functions = Arc<dyn Any + Send + Sync>;

/// One of the guest's values.
pub trait Item: Any {
    fn describe(&self) -> String;
    fn meaning(&self) -> super::Meaning;
}

/// A `def` with one of the guest's decorators.
#[derive(Clone)]
pub struct Definition<'t> {
    pub name: Binding<'t>,
    pub decorator: Arg,
    pub sizes: &'t [ExprId],
    pub params: &'t [ExprId],
    pub returns: Option<ExprId>,
    pub body: Suite<'t>,
}

pub trait Guest: Sync {
    /// `base.name`, if that is the guest's.
    fn member(&self, this: &mut Reader, base: &Arg, name: &str, at: Span) -> Option<Outcome<Val>>;
    fn call<'t>(&self, this: &mut Reader<'t>, callee: &Arg, given: Given<'t>) -> Outcome<Val>;
    fn subscript(&self, this: &mut Reader, base: &Arg, indices: List, span: Span) -> Outcome<Val>;
    fn unary(&self, this: &mut Reader, op: UnaryOp, operand: &Arg, span: Span) -> Outcome<Val>;
    fn binary(&self, this: &mut Reader, op: BinaryOp, operands: [&Arg; 2], span: Span) -> Outcome<Val>;
    /// The value of `metadata`, from the expression that a dump gives it if there is one.
    fn metadata(&self, this: &mut Reader, written: Option<ExprId>) -> Outcome<Val>;
    /// Reads the guest's functions, once TIR's are in `module`. It gives none if there is nothing of the guest's.
    fn functions<'t>(
        &self,
        this: &mut Reader<'t>,
        definitions: &[Definition<'t>],
        module: &Module,
        has_class: bool,
    ) -> Option<Functions>;
}

pub fn is_guest(arg: &Arg) -> bool {
    matches!(arg.val, Val::Object(Object::Guest(_)))
}

impl<'t> Reader<'t> {
    /// The guest, if one of `args` is its own.
    pub(super) fn guest_for(&self, args: &[&Arg]) -> Option<&'static dyn Guest> {
        self.language.guest.filter(|_| args.iter().any(|arg| is_guest(arg)))
    }

    /// Runs `read` in the scope of one of the guest's functions, and says whether it left nothing out.
    pub fn guest_function<T>(&mut self, definition: &Definition<'t>, read: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        let state = State { is_guest: true, depth: 1, ..State::default() };
        let (outer, first) = (std::mem::replace(&mut self.language.function, state), self.diagnostics.len());
        let (is_open, result) = self.scoped(|this| (this.open_signature(definition.sizes).is_ok(), this.scoped(read)));
        self.language.function = outer;
        let has_errors = crate::base::diagnostic::has_errors(&self.diagnostics[first..]);
        (result, !self.is_partial(first, definition.name.span) && is_open && !has_errors)
    }

    /// Runs `read` so that it leaves no diagnostics and tells an editor nothing.
    pub fn rehearse<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let (index, first) = (self.language.index.take(), self.diagnostics.len());
        let result = read(self);
        self.language.index = index;
        self.diagnostics.truncate(first);
        result
    }

    /// Gives a name of an inner scope to this one too. Its uses still lead an editor to its definition.
    pub fn carry_out(&mut self, binding: Binding<'t>, val: Val) {
        self.names.insert(binding.name, val);
        self.language.definitions.insert(binding.name, binding.span);
    }
}
