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
    /// A function of the module, with the place of its definition if that is known.
    Function(Name, Span),
    /// A function of Relax, which may be a local one.
    Def {
        /// Such as `def main(x: R.Tensor) -> R.Tensor`.
        header: String,
        params: Vec<Span>,
        is_local: bool,
    },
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

impl Meaning {
    /// Whether it is written as `cls.name` or `Module.name`.
    pub fn is_of_module(&self) -> bool {
        matches!(self, Meaning::Function(..) | Meaning::Def { is_local: false, .. })
    }
}

fn meaning(val: &Val) -> Meaning {
    match val {
        Val::Object(Object::Expr(expr)) => {
            expr.as_var().map_or_else(|| Meaning::Other(val.describe()), |var| Meaning::Var(var.clone()))
        }
        Val::Object(Object::Buffer(buffer)) => Meaning::Buffer(buffer.clone()),
        Val::Object(Object::Thread(thread)) => Meaning::Thread(thread.tag.clone()),
        Val::Object(Object::Function(name)) => Meaning::Function(name.clone(), Span::NONE),
        Val::Object(Object::Builtin(builtin)) => Meaning::Builtin(*builtin),
        Val::Object(Object::DType(dtype)) => Meaning::DType(*dtype),
        Val::Object(Object::Namespace(namespace)) => Meaning::Namespace(*namespace),
        Val::Object(Object::Guest(item)) => item.meaning(),
        Val::Int(value) => Meaning::Other(format!("the constant {value}")),
        _ => Meaning::Other(val.describe()),
    }
}

/// What may follow a dot after `path`, whose first name means `root`. It leaves out the module's functions and the guest's names.
pub fn members(root: &Meaning, path: &[&str]) -> Vec<(String, Meaning)> {
    let step = |outer: Meaning, name: &&str| {
        if let Meaning::Namespace(namespace) = outer { namespace.member(name).as_ref().map(meaning) } else { None }
    };
    match path.iter().try_fold(root.clone(), step) {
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

    /// The modules of one Python file often have functions of the same names.
    fn function_key(&self, name: &str) -> String {
        format!("{}.{name}", self.language.script.as_ref().map_or(0, |current| current.script.whole.start))
    }

    pub(super) fn note_function(&mut self, name: &str, span: Span, defines: bool) {
        if self.language.index.is_some() {
            let meaning = Meaning::Function(name.into(), if defines { span } else { Span::NONE });
            self.note_keyed(self.function_key(name), span, meaning, defines);
        }
    }

    /// Says what a function of the guest is, once it has been read and `name` has been bound to it.
    pub fn note_def(&mut self, name: Binding, meaning: impl FnOnce() -> Meaning) {
        let Some(meaning) = self.language.index.is_some().then(meaning) else { return };
        let key = if meaning.is_of_module() { self.function_key(name.name) } else { name.span.start.to_string() };
        self.note_keyed(key, name.span, meaning, true);
    }

    /// Notes that the definitions at `earlier` and at `later` are of one variable, as those that end two branches are.
    pub fn note_same(&mut self, earlier: Span, later: Span) {
        if let Some(index) = &mut self.language.index {
            index.merge(&earlier.start.to_string(), &later.start.to_string());
        }
    }

    fn note_keyed(&mut self, key: String, span: Span, meaning: Meaning, defines: bool) {
        if let Some(index) = &mut self.language.index {
            index.add_keyed(key, span, meaning, defines);
        }
    }

    /// Notes the string in `n = TypeVar("n")` as a use of `n`, since the two must be renamed together.
    pub(super) fn note_type_var(&mut self, binding: Binding<'t>, call: Span) {
        let quoted = self.written(call).split(['"', '\'']).collect::<Vec<_>>();
        if let [before, name, _] = quoted[..]
            && name == binding.name
        {
            let start = call.start + before.len() as u32 + 1;
            self.note_use(binding.name, Span { start, end: start + name.len() as u32, ..call });
        }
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
