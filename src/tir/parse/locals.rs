//! Assignments to names in the newer dialect, where only `T.let` makes one that cannot change.

use super::names::Binding;
use super::pending::Pending;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::{DType, Span};
use crate::tir::builtins::{Builtin, Effect, Form};
use crate::tir::effects::effect;
use crate::tir::emit;
use crate::tir::ir::*;

impl<'t> Reader<'t> {
    /// `name: annotation = value`.
    pub(super) fn annotated(
        &mut self,
        binding: Binding<'t>,
        annotation: &Arg,
        value: Option<&Arg>,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<()> {
        let ty = match (&annotation.val, annotation.val.as_pending()) {
            (Val::Object(Object::Builtin(Builtin::Form(Form::LetType))), _) => None,
            (_, Some(Pending::LetType(ty))) => Some(ty.clone()),
            _ => match self.ty(annotation)? {
                Type::Prim(dtype) if dtype.is_number() => return self.local(binding, dtype, value, span, out),
                ty => Some(ty),
            },
        };
        let Some(value) = value else { return Err(self.misplaced(span, "a name that cannot change needs a value")) };
        out.push(Stmt::new(self.let_binding(binding, ty.map(|ty| (ty, annotation.span)), value)?, span));
        Ok(())
    }

    /// The memory of the local that `name` stands for.
    pub(super) fn local_named(&self, name: &'t str) -> Option<&Buffer> {
        let buffer = match self.names.get(&name)? {
            Val::Object(Object::Buffer(buffer)) => buffer,
            val if let ExprKind::Load(access) = &val.as_any_expr()?.kind => &access.buffer,
            _ => return None,
        };
        matches!(&buffer.shape[..], [size] if size.as_int() == Some(1)).then_some(buffer)
    }

    /// `name = value`, which stores to a local if the name is one, and else makes one.
    pub(super) fn unannotated(
        &mut self,
        binding: Binding<'t>,
        value: &Arg,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<()> {
        if let Some(buffer) = self.local_named(binding.name) {
            let access = emit::element(buffer, emit::int(0));
            self.note_use(binding.name, binding.span);
            out.push(self.store(access, value, binding.span, span)?);
            return Ok(());
        }
        // TVM's printer declares a let's variable ahead of it if a block's `T.reads` names that.
        let declared = match self.names.get(&binding.name) {
            Some(Val::Object(Object::Expr(expr))) => {
                expr.as_var().filter(|var| self.language.function.awaits_definition(var)).cloned()
            }
            _ => None,
        };
        if let Some(var) = declared {
            let kind = self.let_binding(binding, Some((var.ty.clone(), var.span)), value)?;
            out.push(Stmt::new(kind, span));
            return Ok(());
        }
        match self.expr(value)?.dtype {
            dtype if dtype.is_number() => self.local(binding, dtype, Some(value), span, out),
            _ => self.let_binding(binding, None, value).map(|kind| out.push(Stmt::new(kind, span))),
        }
    }

    /// One of several values that are assigned together. It is read before any is stored, as `a, b = b, a` needs.
    pub(super) fn held(&self, item: &Arg, span: Span, out: &mut BodyBuilder) -> Arg {
        match &item.val {
            Val::Object(Object::Expr(value)) if self.is_tirx() && effect(value) != Effect::Pure => {
                let mut lets = Vec::new();
                let val = Val::from(emit::named(value, &mut lets, span));
                lets.into_iter().for_each(|stmt| out.push(stmt));
                Arg { val, span: item.span }
            }
            _ => item.clone(),
        }
    }

    /// A local is one element of memory, and its name stands for a load of that.
    fn local(
        &mut self,
        binding: Binding<'t>,
        dtype: DType,
        value: Option<&Arg>,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<()> {
        let data = Var::new(binding.name, Type::pointer(dtype.stored(), "local"), binding.span);
        let buffer = Buffer::from(BufferData::new(binding.name.into(), data, dtype, vec![emit::int(1)], binding.span));
        let access = emit::element(&buffer, emit::int(0));
        let store = value.map(|value| self.store(access.clone(), value, binding.span, span)).transpose()?;
        self.language.function.buffers.insert(buffer.data.clone(), buffer.clone());
        self.bind(binding, Val::from(emit::load(access, binding.span)));
        let allocation = [emit::allocate(&buffer, span), Stmt::new(StmtKind::DeclBuffer(buffer), span)];
        allocation.into_iter().chain(store).for_each(|stmt| out.push(stmt));
        Ok(())
    }
}
