//! Assignments: stores, lets, and names for other values.

use super::names::Binding;
use super::pending::Opened;
use super::val::{Arg, Namespace, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::tir::ir::*;
use irc_grammar::python::{self as py, ExprId};

impl<'t> Reader<'t> {
    pub(super) fn assignment(
        &mut self,
        target: ExprId,
        annotation: Option<ExprId>,
        value: Option<ExprId>,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<Option<Opened>> {
        if let Some(annotation) = annotation.filter(|_| self.is_tirx()) {
            let (value, annotation) = (value.map(|value| self.eval(value)), self.eval(annotation));
            if let Some(value @ Arg { val: Val::Object(Object::Pending(_)), .. }) = value {
                return self.assign(target, None, value, span, out);
            }
            let binding = self.binding(target)?;
            return self.annotated(binding, &annotation, value.as_ref(), span, out).map(|()| None);
        }
        let Some(value) = value else {
            let error = Diagnostic::error(Code::Unsupported, span, "a name with a type and no value is not supported");
            return Err(self.report(error.help("to declare a size, write `n = T.int32()`")));
        };
        let value = self.eval(value);
        let Some(annotation) = annotation else { return self.assign(target, None, value, span, out) };
        let annotation = self.eval(annotation);
        if let Val::Object(Object::Pending(_)) = value.val {
            return self.assign(target, None, value, span, out);
        }
        let (binding, ty) = (self.binding(target)?, self.ty(&annotation)?);
        self.note_hiding(binding, &value, false);
        out.push(Stmt::new(self.let_binding(binding, Some((ty, annotation.span)), &value)?, span));
        Ok(None)
    }

    /// `target = value`. `place` is the target's own value, if that has been evaluated.
    pub(super) fn assign(
        &mut self,
        target: ExprId,
        place: Option<Arg>,
        value: Arg,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<Option<Opened>> {
        if self.is_python() && matches!(self.tree[target].kind, py::ExprKind::Attribute { .. }) {
            return Err(self.unsupported(span, "an assignment to a member"));
        } else if let py::ExprKind::Subscript { .. } = self.tree[target].kind {
            let place = place.unwrap_or_else(|| self.eval(target));
            let access = self.place(&place)?;
            out.push(self.store(access, &value, place.span, span)?);
        } else if let Some(targets) = self.target_list(target) {
            if targets.iter().any(|&target| matches!(self.tree[target].kind, py::ExprKind::Starred(_))) {
                return Err(self.unsupported(self.span(target), "unpacking with `*` here"));
            }
            if let Val::Unknown(unknown) = &value.val {
                let each =
                    |&target: &ExprId| self.assign(target, None, unknown.leaf().at(value.span), span, out).map(drop);
                return targets.iter().try_for_each(each).map(|()| None);
            }
            if targets.len() != value.items().len() {
                let message =
                    format!("this gives {} to {}", count(targets.len(), "name"), count(value.items().len(), "value"));
                return Err(if let Val::Poison = value.val {
                    Reported
                } else {
                    self.error(Code::BadArgument, self.span(target), message)
                });
            }
            let items: Vec<Arg> = value.items().iter().map(|item| self.held(item, span, out)).collect();
            for (&target, item) in targets.iter().zip(items) {
                if with_stack(|| self.assign(target, None, item.clone(), span, out))?.is_some() {
                    return Err(self.error(Code::Misplaced, item.span, "this needs a line of its own"));
                }
            }
        } else {
            let binding = self.binding(target)?;
            match value.val {
                Val::Object(Object::Pending(pending)) => return self.open(*pending, binding, span, out),
                Val::Object(Object::Expr(_))
                | Val::Int(_)
                | Val::Float(_)
                | Val::Bool(_)
                | Val::Object(Object::Region(_))
                | Val::Poison => {
                    self.note_hiding(binding, &value, place.is_some());
                    if self.is_tirx() {
                        self.unannotated(binding, &value, span, out)?;
                    } else {
                        out.push(Stmt::new(self.let_binding(binding, None, &value)?, span));
                    }
                }
                Val::Unknown(ref unknown) => self.assign_unknown(binding, unknown, &value, span, out)?,
                Val::Object(Object::Namespace(Namespace::Tir)) => {
                    let error =
                        Diagnostic::error(Code::TypeMismatch, value.span, "expected a value, but this is a namespace");
                    return Err(self.report(error.help("go on with a dot and a name, as in `T.alloc_buffer(...)`")));
                }
                other => self.bind(binding, other),
            }
        }
        Ok(None)
    }

    /// `annotation` is the declared type, with where it is written.
    pub(super) fn let_binding(
        &mut self,
        binding: Binding<'t>,
        annotation: Option<(Type, Span)>,
        value: &Arg,
    ) -> Outcome<StmtKind> {
        let (value, ty) = match annotation {
            Some((ty, span)) => (self.value_for(&ty, value, span)?, ty),
            None => {
                let value = self.expr(value)?;
                let ty = value.as_var().map_or(Type::Prim(value.dtype), |var| var.ty.clone());
                (value, ty)
            }
        };
        Ok(StmtKind::Let { var: self.define(binding, ty), value })
    }

    /// `value`, which must have the type `ty` that is declared at `declared`.
    pub(super) fn value_for(&mut self, ty: &Type, value: &Arg, declared: Span) -> Outcome<Expr> {
        let wanted = ty.dtype();
        let expr = self.expr_like(value, wanted)?;
        if expr.dtype == wanted {
            return Ok(expr);
        }
        let error = Diagnostic::error(
            Code::TypeMismatch,
            value.span,
            format!("expected `{wanted}`, but this is `{}`", expr.dtype),
        );
        let error = error.label(declared, "the type is declared here");
        // A size that is not known may be of any width, and so may the loops up to it.
        if wanted.is_integer() && expr.dtype.is_integer() && self.language.function.stand_ins.has_sizes() {
            return Ok(crate::tir::build::cast(expr, wanted));
        }
        let castable = wanted.is_number() && expr.dtype.is_number();
        Err(self.report(if castable {
            error.help(format!("convert it with `T.Cast(\"{wanted}\", ...)`"))
        } else {
            error
        }))
    }
}
