//! Looks names up, and gives them their meanings.

use super::val::{Namespace, Object, Val};
use super::{Outcome, Reader};
use crate::base::diagnostic::MAX_SUGGESTIONS;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::{Expr, Type, Var};
use irc_grammar::python::{ExprId, ExprKind};

/// The names that need no import, since TVM's printer writes its imports as comments.
const UNIMPORTED: [(&str, Namespace); 4] =
    [("T", Namespace::Tir), ("I", Namespace::Ir), ("R", Namespace::Relax), ("tvm", Namespace::Tvm)];

/// The names of Python's own that mean something to TVMScript.
pub const BORROWED: [(&str, Form); 4] =
    [("range", Form::Serial), ("min", Form::Min), ("max", Form::Max), ("abs", Form::Abs)];

/// A name that a statement gives to something. A statement that gives none has an empty one.
#[derive(Clone, Copy)]
pub struct Binding<'t> {
    pub name: &'t str,
    pub span: Span,
}

impl<'t> Reader<'t> {
    pub(super) fn add_prelude(&mut self) {
        UNIMPORTED.into_iter().for_each(|(name, namespace)| self.names.insert(name, namespace.into()));
        let type_var = self.is_tirx().then_some(("TypeVar", Form::TypeVar));
        BORROWED
            .into_iter()
            .chain(type_var)
            .for_each(|(name, form)| self.names.insert(name, Builtin::Form(form).into()));
    }

    pub(super) fn lookup(&mut self, name: &'t str, span: Span) -> Outcome<Val> {
        self.note_use(name, span);
        if !self.language.function.hidings.is_empty() {
            self.note_hidden_use(name, span);
        }
        match self.names.get(&name) {
            Some(Val::Object(Object::Expr(expr))) => Ok(Val::from(expr.at(span))),
            Some(val) => Ok(val.clone()),
            None if self.language.functions.contains_key(name) => Ok(Val::Object(Object::Function(name.into()))),
            None if self.is_quoted_earlier(name, span) => self.quoted_name(Binding { name, span }),
            None if let Some(val) = self.defined(name).cloned().or_else(|| self.builtin(name)) => Ok(val),
            None if let Some(guest) =
                self.language.guest.filter(|_| self.language.function.is_guest && name == "metadata") =>
            {
                guest.metadata(self, None)
            }
            None if name == "relax" && self.language.function.is_guest => Ok(Namespace::Relax.into()),
            None if !self.language.function.undefined.insert(name) => Ok(Val::Poison),
            None if name == "metadata" && self.is_tirx() => Err(self.unsupported(span, "a reference to `metadata`")),
            None => {
                let diagnostic = self.undefined(name, span);
                Err(self.report(diagnostic))
            }
        }
    }

    fn undefined(&self, name: &str, span: Span) -> Diagnostic {
        let error = Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not defined"));
        if self.diagnostics.len() >= MAX_SUGGESTIONS {
            return error;
        }
        if let Some(earlier) = self.language.function.bindings.iter().rfind(|binding| binding.name == name) {
            return error
                .here("used outside its scope")
                .label(earlier.span, "this definition ends with the body that it is in")
                .help(match self.language.function.is_guest {
                    true => {
                        "only what `R.output` names leaves a dataflow block, and only its last binding leaves a branch"
                    }
                    false => "to carry a value out of a loop or a branch, store it in a buffer",
                });
        }
        let qualified =
            (Builtin::named(name).is_some() || crate::base::DType::parse(name).is_some()).then(|| format!("T.{name}"));
        let python = [("true", "True"), ("false", "False")].iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        let near = || nearest(name, self.names.keys().chain(self.language.functions.keys()).copied());
        error.suggest(span, qualified.as_deref().or(python).or_else(near))
    }

    pub fn bind(&mut self, binding: Binding<'t>, val: Val) {
        if !binding.name.is_empty() {
            self.note_definition(binding, &val);
            self.names.insert(binding.name, val);
            self.language.function.bindings.push(binding);
        }
    }

    /// Binds the variable that a loop, a let or the like defines.
    ///
    /// If the name was declared ahead, as in `i = T.int32()`, this is that variable's definition.
    pub fn define(&mut self, binding: Binding<'t>, ty: Type) -> Var {
        let declared = match self.names.get(&binding.name) {
            Some(Val::Object(Object::Expr(expr))) => {
                expr.as_var().filter(|var| var.ty == ty && self.language.function.awaits_definition(var))
            }
            _ => None,
        };
        let var = match declared.cloned() {
            Some(var) => {
                self.language.function.defined.insert(var.clone(), ());
                var
            }
            None => Var::new(if binding.name.is_empty() { "v" } else { binding.name }, ty, binding.span),
        };
        self.bind(binding, Val::from(Expr::var(&var, binding.span)));
        var
    }

    /// The name of a definition or a parameter.
    pub fn binding_at(&self, name: irc_grammar::Range) -> Binding<'t> {
        Binding { name: name.of(self.tree.source), span: self.at(name) }
    }

    pub fn binding(&mut self, target: ExprId) -> Outcome<Binding<'t>> {
        match self.tree[target].kind {
            ExprKind::Name => Ok(Binding { name: self.tree.text(target), span: self.span(target) }),
            ExprKind::Paren(inner) => crate::base::with_stack(|| self.binding(inner)),
            _ => Err(self.error(Code::SyntaxError, self.span(target), "expected a single name here")),
        }
    }

    /// The parts of `a, b` or `[a, b]`, if `target` is such a list.
    pub fn target_list(&self, mut target: ExprId) -> Option<&'t [ExprId]> {
        loop {
            match self.tree[target].kind {
                ExprKind::Paren(inner) => target = inner,
                ExprKind::Tuple(items) | ExprKind::List(items) => return Some(&self.tree[items]),
                _ => return None,
            }
        }
    }

    /// Marks the names in `target` as those of something that could not be read.
    pub fn poison(&mut self, target: ExprId) {
        let mut targets = vec![target];
        while let Some(target) = targets.pop() {
            match self.tree[target].kind {
                ExprKind::Name => self.names.insert(self.tree.text(target), Val::Poison),
                _ => targets.extend(self.target_list(target).unwrap_or_default()),
            }
        }
    }

    /// Runs `read` in a scope of its own.
    pub fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.names.enter();
        self.language.function.defined.enter();
        self.language.function.buffers.enter();
        self.language.definitions.enter();
        let result = read(self);
        self.language.definitions.leave();
        self.language.function.buffers.leave();
        self.language.function.defined.leave();
        self.names.leave();
        result
    }
}
