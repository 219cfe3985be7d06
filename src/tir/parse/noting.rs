//! Notes what each name stands for, when an editor asks.

use super::Reader;
use super::members::BUFFER_MEMBERS;
use super::names::Binding;
use super::val::{Namespace, Object, Val};
use crate::base::{DType, Span};
use crate::tir::builtins::Builtin;
use crate::tir::ir::{Buffer, Name, Var};

#[derive(Clone)]
pub enum Meaning {
    Var(Var),
    Buffer(Buffer),
    /// A thread variable that `T.env_thread` made, with its tag.
    Thread(Name),
    Function(Name),
    Builtin(Builtin),
    DType(DType),
    Namespace(Namespace),
    /// A value of Relax, with its type.
    Value(String),
    /// An operator or a form of Relax, with how it is called.
    Operator(String),
    /// One of Python's own values, in words.
    Other(String),
}

fn meaning(val: &Val) -> Meaning {
    match val {
        Val::Object(Object::Expr(expr)) => {
            expr.as_var().map_or_else(|| Meaning::Other(val.describe()), |var| Meaning::Var(var.clone()))
        }
        Val::Object(Object::Buffer(buffer)) => Meaning::Buffer(buffer.clone()),
        Val::Object(Object::Thread(thread)) => Meaning::Thread(thread.tag.clone()),
        Val::Object(Object::Function(name)) => Meaning::Function(name.clone()),
        Val::Object(Object::Builtin(builtin)) => Meaning::Builtin(*builtin),
        Val::Object(Object::DType(dtype)) => Meaning::DType(*dtype),
        Val::Object(Object::Namespace(namespace)) => Meaning::Namespace(*namespace),
        Val::Object(Object::Guest(item)) => item.meaning(),
        Val::Int(value) => Meaning::Other(format!("the constant {value}")),
        _ => Meaning::Other(val.describe()),
    }
}

/// What may follow a dot after `path`, whose first name means `root`. `functions` are the module's.
pub fn members<'n>(root: &Meaning, path: &[&str], functions: impl Iterator<Item = &'n Name>) -> Vec<(String, Meaning)> {
    let step = |outer: Meaning, name: &&str| {
        if let Meaning::Namespace(namespace) = outer { namespace.member(name).as_ref().map(meaning) } else { None }
    };
    match path.iter().try_fold(root.clone(), step) {
        Some(Meaning::Namespace(Namespace::Module)) => {
            functions.map(|name| (name.to_string(), Meaning::Function(name.clone()))).collect()
        }
        Some(Meaning::Namespace(namespace)) => {
            let builtins = Builtin::all().filter_map(|builtin| builtin.signature().name.rsplit('.').next());
            let names: std::collections::BTreeSet<&str> =
                builtins.chain(DType::COMMON_NAMES.iter().copied()).chain(["axis", "ir_module"]).collect();
            names.into_iter().filter_map(|name| Some((name.to_owned(), meaning(&namespace.member(name)?)))).collect()
        }
        Some(Meaning::Buffer(_)) => {
            BUFFER_MEMBERS.map(|name| (name.to_owned(), Meaning::Other("a part of the buffer".to_owned()))).into()
        }
        _ => Vec::new(),
    }
}

impl<'t> Reader<'t> {
    pub(super) fn note_definition(&mut self, binding: Binding<'t>, val: &Val) {
        let is_own = !self.is_imported();
        let Some(index) = self.language.index.as_mut().filter(|_| is_own) else { return };
        // A loop may define the variable that was declared ahead of it.
        let is_declared = matches!((val, self.names.get(&binding.name)), (Val::Object(Object::Expr(new)), Some(Val::Object(Object::Expr(old)))) if new == old);
        let definition =
            self.language.definitions.get(&binding.name).copied().filter(|_| is_declared).unwrap_or(binding.span);
        self.language.definitions.insert(binding.name, definition);
        index.add_keyed(definition.start.to_string(), binding.span, meaning(val), true);
    }

    pub(super) fn note_use(&mut self, name: &'t str, span: Span) {
        let is_own = !self.is_imported();
        let Some(index) = self.language.index.as_mut().filter(|_| is_own) else { return };
        match (self.language.definitions.get(&name), self.names.get(&name)) {
            (Some(definition), Some(val)) => index.add_keyed(definition.start.to_string(), span, meaning(val), false),
            (None, Some(Val::Poison | Val::Unknown(_))) => {}
            (None, Some(val)) => index.add_builtin(span, meaning(val)),
            (_, None) if self.language.functions.contains_key(name) => self.note_function(name, span, false),
            (_, None) => {}
        }
    }

    pub(super) fn note_function(&mut self, name: &str, span: Span, defines: bool) {
        self.language
            .index
            .iter_mut()
            .for_each(|index| index.add_keyed(name.to_owned(), span, Meaning::Function(name.into()), defines));
    }

    pub(super) fn note_member(&mut self, span: Span, val: &Val) {
        match val {
            _ if self.is_imported() || self.is_plain_python() => {}
            Val::Object(Object::Function(name)) => self.note_function(name, span, false),
            Val::Object(Object::Builtin(_) | Object::DType(_) | Object::Namespace(_) | Object::Guest(_)) => {
                self.language.index.iter_mut().for_each(|index| index.add_builtin(span, meaning(val)))
            }
            _ => {}
        }
    }

    /// Notes the names in scope, if the statement at `span` is the one that the editor asks about.
    pub fn note_scope(&mut self, span: Span) {
        let is_own = !self.is_imported();
        if let Some(index) = self.language.index.as_mut().filter(|index| is_own && index.is_probed(span)) {
            let known = self.names.keys().filter_map(|name| {
                Some((name, self.names.get(name).filter(|val| !matches!(val, Val::Poison | Val::Unknown(_)))?))
            });
            index.visible = known.map(|(name, val)| ((*name).to_owned(), meaning(val))).collect();
        }
    }
}
