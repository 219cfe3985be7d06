//! The symbolic sizes of the newer dialect: type variables, and quoted dimensions of parameters.

use super::arguments::Given;
use super::names::Binding;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::{Code, DType, Span};
use crate::tir::ir::*;
use irc_grammar::python::{self as py, ExprId, Tree};

/// The longest quoted dimension, which bounds how deeply one can nest.
const MAX_QUOTED: usize = 1000;

impl<'t> Reader<'t> {
    /// Gives the function its own copy of each `TypeVar`, and the sizes of `def f[n](...)`.
    pub(super) fn open_signature(&mut self, sizes: &[ExprId]) -> Outcome<()> {
        let copy = |&name: &&'t str| match self.names.get(&name)? {
            Val::Object(Object::Expr(expr)) => Some((name, expr.as_var()?.fresh())),
            _ => None,
        };
        // In a Python file, only the names that the script mentions are in scope.
        let outer: Vec<_> = match self.is_python() {
            true => self.names.keys().filter_map(copy).collect(),
            false => self.language.type_vars.iter().filter_map(copy).collect(),
        };
        for (name, var) in outer {
            self.names.insert(name, Val::from(Expr::var(&var, var.span)));
        }
        for &size in sizes {
            let span = self.span(size);
            self.needs_tirx(span, "a type parameter")?;
            match self.tree[size].kind {
                py::ExprKind::Param { name, annotation, default: None }
                    if annotation.is_none_or(|bound| self.tree.text(bound) == "int") =>
                {
                    let binding = self.binding_at(name);
                    self.define(binding, Type::Prim(DType::INT64));
                }
                _ => return Err(self.unsupported(span, "a type parameter that is not a plain size")),
            }
        }
        Ok(())
    }

    /// A dimension such as `"n"` or `"n * 2"`. A name that is new in it is a new variable.
    pub fn quoted_size(&mut self, arg: &Arg, text: &str) -> Outcome<Arg> {
        // Its names must be slices of the file, so it is read from there.
        let written = self.source.get(arg.span.range()).and_then(|all| all.get(1..all.len().checked_sub(1)?));
        let is_plain = |written: &&str| written.replace("\\\"", "\"") == text && text.len() <= MAX_QUOTED;
        let Some(written) = written.filter(is_plain) else {
            return Err(self.unsupported(arg.span, "a quoted size that is not one short, plain string"));
        };
        // TVM escapes the quotes in `T.Cast("int64", n)`. A space for each backslash keeps every name in its place.
        let piece = |(at, piece): (usize, &str)| if at % 2 == 0 { piece.to_owned() } else { format!(" \"{piece}\" ") };
        let unescaped = String::from_iter(written.split("\\\"").enumerate().map(piece));
        let (tree, errors) = py::parse(&unescaped);
        match tree.top_level().flattened() {
            [py::Stmt { kind: py::StmtKind::Expr(id), .. }] if errors.is_empty() => {
                self.quoted_part(&tree, *id, arg.span.start + 1)
            }
            _ => {
                Err(self.error(Code::SyntaxError, arg.span, "a quoted size must be an expression, such as `\"n + 1\"`"))
            }
        }
    }

    fn quoted_part(&mut self, tree: &Tree, id: ExprId, offset: u32) -> Outcome<Arg> {
        let range = tree[id].range;
        let span = Span { file: self.file, start: range.start + offset, end: range.end + offset };
        let part = |this: &mut Self, id: ExprId| crate::base::with_stack(|| this.quoted_part(tree, id, offset));
        let val = match tree[id].kind {
            py::ExprKind::Name => self.quoted_name(Binding { name: &self.source[span.range()], span })?,
            py::ExprKind::Int => py::literal::int(tree.text(id))
                .map(Val::Int)
                .ok_or_else(|| self.unsupported(span, "an integer as large as this"))?,
            py::ExprKind::Float if let Some(value) = py::literal::float(tree.text(id)) => Val::Float(value),
            py::ExprKind::Str => Val::Str(tree.text(id).trim_matches(['"', '\'']).into()),
            py::ExprKind::Paren(inner) => part(self, inner)?.val,
            py::ExprKind::Unary(op, operand) => {
                part(self, operand).and_then(|operand| self.unary(op, &operand, span))?
            }
            py::ExprKind::Binary(op, a, b) => {
                let (a, b) = (part(self, a)?, part(self, b)?);
                self.operator(op, &a, &b, span)?
            }
            py::ExprKind::Attribute { base, name } => {
                part(self, base).and_then(|base| self.attribute(&base, name.of(tree.source), span, span))?
            }
            py::ExprKind::Call { callee, args } => {
                let callee = part(self, callee)?;
                let positional = tree[args].iter().map(|&arg| part(self, arg)).collect::<Outcome<_>>()?;
                let given = Given { positional, keywords: Vec::new(), callee: callee.span, span };
                self.call(callee, given)?
            }
            _ => return Err(self.unsupported(span, "this in a quoted size")),
        };
        Ok(Arg { val, span })
    }

    /// Whether the annotation that is being read has quoted `name` ahead of `span`, as in `("n", n)`.
    pub(super) fn is_quoted_earlier(&self, name: &str, span: Span) -> bool {
        let text =
            self.language.function.annotation.and_then(|start| self.source.get(start as usize..span.start as usize));
        let mut quoted = text.unwrap_or_default().split(['"', '\'']).skip(1).step_by(2);
        self.is_tirx()
            && quoted.any(|size| size.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name))
    }

    pub(super) fn quoted_name(&mut self, binding: Binding<'t>) -> Outcome<Val> {
        // A parameter that is still to come gives the type, and hides any outer name.
        let later = self.language.function.unread_params.get(binding.name).copied();
        let is_known = self.language.function.quoted.contains_key(binding.name)
            || later.is_none() && self.names.contains(&binding.name);
        if is_known {
            return self.lookup(binding.name, binding.span);
        }
        let named = later.and_then(|annotation| DType::parse(self.tree.text(annotation).rsplit('.').next()?));
        let usual = if self.language.function.is_guest { DType::INT64 } else { DType::INT32 };
        let var = self.define(binding, Type::Prim(named.unwrap_or(usual)));
        self.language.function.quoted.insert(binding.name, var.clone());
        Ok(Val::from(Expr::var(&var, binding.span)))
    }

    /// The variable of a quoted size, if `binding` with the type `ty` only names it again.
    pub fn quoted_earlier(&mut self, binding: Binding<'t>, ty: &Type) -> Outcome<Option<Var>> {
        match self.language.function.quoted.remove(binding.name) {
            Some(var) if var.ty != *ty => {
                let message = format!("`{}` is `{}` where it is quoted as a size", var.name, var.dtype());
                Err(self.error(Code::TypeMismatch, binding.span, message))
            }
            var => Ok(var),
        }
    }
}
