//! Looks names up, and gives them their meanings.

use super::val::{Namespace, Val};
use super::{Outcome, Reader};
use crate::base::diagnostic::MAX_SUGGESTIONS;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Dialect, ScopedMap, Span};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::{Expr, Type, Var};
use irc_grammar::python::{self, ExprId, ExprKind, Token};

/// Python's own functions that people reach for, and TVMScript lacks.
const PYTHON_BUILTINS: &[&str] =
    &["len", "int", "float", "bool", "str", "sum", "print", "zip", "enumerate", "list", "tuple", "round", "pow"];

/// The names that need no import, since TVM's printer writes its imports as comments.
pub fn prelude<'t>(dialect: Dialect) -> ScopedMap<&'t str, Val> {
    let mut names = ScopedMap::default();
    for (name, namespace) in
        [("T", Namespace::Tir), ("I", Namespace::Ir), ("R", Namespace::Relax), ("tvm", Namespace::Tvm)]
    {
        names.insert(name, Val::Namespace(namespace));
    }
    for (name, form) in [("range", Form::Serial), ("min", Form::Min), ("max", Form::Max), ("abs", Form::Abs)] {
        names.insert(name, Val::Builtin(Builtin::Form(form)));
    }
    if dialect == Dialect::Tirx {
        names.insert("TypeVar", Val::Builtin(Builtin::Form(Form::TypeVar)));
    }
    names
}

/// The names that `text` may look up, each once. A quoted size has its names inside a string.
pub fn mentioned(text: &str) -> Vec<&str> {
    let (mut names, mut previous) = (Vec::new(), Token::Newline);
    for (token, range) in python::tokens(text) {
        match (token, range.of(text)) {
            (Token::Name, name) if previous != Token::Dot => names.push(name),
            (Token::Str, quoted) if !quoted.contains('\n') => {
                names.extend(quoted.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()))
            }
            _ => {}
        }
        previous = token;
    }
    names.sort_unstable();
    names.dedup();
    names
}

/// A name that a statement gives to something. A statement that gives none has an empty one.
#[derive(Clone, Copy)]
pub struct Binding<'t> {
    pub name: &'t str,
    pub span: Span,
}

impl<'t> Reader<'t> {
    pub(super) fn lookup(&mut self, name: &'t str, span: Span) -> Outcome<Val> {
        self.note_use(name, span);
        if !self.function.hidings.is_empty() {
            self.note_hidden_use(name, span);
        }
        match self.names.get(&name) {
            Some(Val::Expr(expr)) => Ok(Val::Expr(expr.at(span))),
            Some(&Val::Python(why)) => Err(self.error(Code::Unsupported, span, format!("`{name}` {why}"))),
            Some(val) => Ok(val.clone()),
            None if self.functions.contains_key(name) => Ok(Val::Function(name.into())),
            None if self.is_quoted_earlier(name, span) => self.quoted_name(Binding { name, span }),
            None if !self.function.undefined.insert(name) => Ok(Val::Poison),
            None if name == "metadata" && self.is_tirx() => Err(self.unsupported(span, "a reference to `metadata`")),
            None if PYTHON_BUILTINS.contains(&name) => Err(self.unsupported(span, &format!("Python's `{name}`"))),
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
        if let Some(earlier) = self.function.bindings.iter().rfind(|binding| binding.name == name) {
            return error
                .here("used outside its scope")
                .label(earlier.span, "this definition ends with the body that it is in")
                .help("to carry a value out of a loop or a branch, store it in a buffer");
        }
        let qualified =
            (Builtin::named(name).is_some() || crate::base::DType::parse(name).is_some()).then(|| format!("T.{name}"));
        let python = [("true", "True"), ("false", "False")].iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        let near = || nearest(name, self.names.keys().chain(self.functions.keys()).copied());
        error.suggest(span, qualified.as_deref().or(python).or_else(near))
    }

    pub(super) fn bind(&mut self, binding: Binding<'t>, val: Val) {
        if !binding.name.is_empty() {
            self.note_definition(binding, &val);
            self.names.insert(binding.name, val);
            self.function.bindings.push(binding);
        }
    }

    /// Binds the variable that a loop, a let or the like defines.
    ///
    /// If the name was declared ahead, as in `i = T.int32()`, this is that variable's definition.
    pub(super) fn define(&mut self, binding: Binding<'t>, ty: Type) -> Var {
        let declared = match self.names.get(&binding.name) {
            Some(Val::Expr(expr)) => expr.as_var().filter(|var| var.ty == ty && self.function.awaits_definition(var)),
            _ => None,
        };
        let var = match declared.cloned() {
            Some(var) => {
                self.function.defined.insert(var.clone(), ());
                var
            }
            None => Var::new(if binding.name.is_empty() { "v" } else { binding.name }, ty, binding.span),
        };
        self.bind(binding, Val::Expr(Expr::var(&var, binding.span)));
        var
    }

    pub(super) fn binding(&mut self, target: ExprId) -> Outcome<Binding<'t>> {
        match self.tree[target].kind {
            ExprKind::Name => Ok(Binding { name: self.tree.text(target), span: self.span(target) }),
            ExprKind::Paren(inner) => crate::base::with_stack(|| self.binding(inner)),
            _ => Err(self.error(Code::SyntaxError, self.span(target), "expected a single name here")),
        }
    }

    /// The parts of `a, b` or `[a, b]`, if `target` is such a list.
    pub(super) fn target_list(&self, mut target: ExprId) -> Option<&'t [ExprId]> {
        loop {
            match self.tree[target].kind {
                ExprKind::Paren(inner) => target = inner,
                ExprKind::Tuple(items) | ExprKind::List(items) => return Some(&self.tree[items]),
                _ => return None,
            }
        }
    }

    /// Marks the names in `target` as those of something that could not be read.
    pub(super) fn poison(&mut self, target: ExprId) {
        let mut targets = vec![target];
        while let Some(target) = targets.pop() {
            match self.tree[target].kind {
                ExprKind::Name => self.names.insert(self.tree.text(target), Val::Poison),
                _ => targets.extend(self.target_list(target).unwrap_or_default()),
            }
        }
    }

    /// Runs `read` in a scope of its own.
    pub(super) fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.names.enter();
        self.function.defined.enter();
        self.function.buffers.enter();
        self.definitions.enter();
        let result = read(self);
        self.definitions.leave();
        self.function.buffers.leave();
        self.function.defined.leave();
        self.names.leave();
        result
    }
}
