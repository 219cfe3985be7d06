//! The values that TVMScript takes from the Python around it.

use super::bindings::Origin;
use super::scopes::{Found, Scopes};
use super::scripts::{Kind, Script, canonical};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::parse::Reader;
use crate::tir::parse::macros::Home;
use crate::tir::parse::names::mentioned;
use crate::tir::parse::val::{Namespace, Val};
use irc_grammar::Range;
use irc_grammar::python::{Part, StmtKind, Token};
use rustc_hash::{FxHashMap, FxHashSet};

/// The names that Python has without an import, apart from the capitalised ones and those that the reader knows.
const BUILTINS: &str = "aiter all anext any ascii bin bool breakpoint bytearray bytes callable chr classmethod compile \
    complex delattr dict dir divmod enumerate eval exec filter float format frozenset getattr globals hasattr hash \
    help hex id input int isinstance issubclass iter len list locals map memoryview next object oct open ord pow print \
    property repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip Ellipsis \
    NotImplemented Exception";

const COMPUTED: &str = "is computed by Python";

/// A binding that some script depends on, and whose text has to be parsed.
pub struct Needed<'s> {
    binding: usize,
    name: &'s str,
    pub text: Range,
    /// Whether a list in it could be changed in place.
    is_named_elsewhere: bool,
}

/// The assignments and macros that `scripts` depend on, each after those that it depends on itself.
pub fn needed<'s>(scopes: &Scopes<'s>, scripts: &[Script]) -> Vec<Needed<'s>> {
    let source = scopes.lines.source;
    let script_at = |offset: u32| {
        scripts.get(scripts.partition_point(|script| script.whole.end <= offset)).filter(|s| s.whole.start <= offset)
    };
    let mut pending: Vec<(Range, usize)> = scripts.iter().map(|script| (script.whole, script.line)).collect();
    let (mut seen, mut all) = (FxHashSet::default(), Vec::new());
    while let Some((text, line)) = pending.pop() {
        for name in mentioned(text.of(source)) {
            let Found::Binding(binding) = scopes.resolve(name, line) else { continue };
            let line = scopes.bindings[binding].line;
            let text = match scopes.bindings[binding].origin {
                _ if !seen.insert(binding) => continue,
                Origin::Assignment { value, .. } => {
                    pending.push((value, line));
                    value
                }
                Origin::Definition => match script_at(scopes.lines.all[line].range.start) {
                    Some(script) if script.kind == Kind::Macro => script.whole,
                    _ => continue,
                },
                _ => continue,
            };
            all.push(Needed { binding, name, text, is_named_elsewhere: false });
        }
    }

    let mut uses: FxHashMap<&str, usize> = all.iter().map(|needed| (needed.name, 0)).collect();
    for (_, word) in scopes.lines.tokens.iter().filter(|(token, _)| *token == Token::Name) {
        uses.get_mut(word.of(source)).filter(|_| script_at(word.start).is_none()).into_iter().for_each(|n| *n += 1);
    }
    for needed in &mut all {
        // `a = b = [1]` gives one list two names.
        let tokens = scopes.lines.tokens_of(scopes.bindings[needed.binding].line);
        let has_twin =
            tokens.iter().take_while(|(_, at)| at.start < needed.text.start).filter(|t| t.0 == Token::Assign);
        needed.is_named_elsewhere = uses[needed.name] > 1 || has_twin.count() > 1;
    }
    all.sort_by_key(|needed| (scopes.bindings[needed.binding].scope, needed.binding));
    all
}

/// Whether a value is what Python would have, and not the reader's stand-in for it.
fn is_plain(val: &Val) -> bool {
    match val {
        Val::List(items) | Val::Dict(items) => items.iter().all(|item| is_plain(&item.val)),
        // A variable here is a `TypeVar`.
        Val::Expr(expr) => expr.as_scalar().is_some() || expr.as_var().is_some(),
        Val::None | Val::Bool(_) | Val::Int(_) | Val::Float(_) | Val::Str(_) | Val::Target(_) => true,
        Val::Namespace(_) | Val::DType(_) | Val::Builtin(_) | Val::Macro(_) => true,
        _ => false,
    }
}

fn imported(path: &str) -> Option<Val> {
    if path == "typing.TypeVar" {
        return Some(Val::Builtin(Builtin::Form(Form::TypeVar)));
    }
    let path = canonical(path).or_else(|| (path == "tvm").then(|| path.to_owned()))?;
    path.split('.').skip(1).try_fold(Val::Namespace(Namespace::Tvm), |outer, part| match outer {
        Val::Namespace(outer) => outer.member(part),
        _ => None,
    })
}

impl<'t> Reader<'t> {
    /// Gives `name` the meaning that it has at a line of the Python.
    pub(in crate::tir::parse) fn bind_from_python(&mut self, name: &'t str, line: usize) {
        let Some(host) = &self.host else { return };
        self.names.revert(name, 0);
        self.definitions.revert(name, 0);
        let val = match host.scopes.resolve(name, line) {
            Found::Binding(binding) => match (host.values.get(&binding), &host.scopes.bindings[binding].origin) {
                (Some(val), _) => val.clone(),
                (_, Origin::Import(path)) => imported(path).unwrap_or(Val::Python("is imported")),
                (_, Origin::Parameter) => Val::Python("is a parameter of the Python around it"),
                (_, Origin::Definition) => Val::Python("is defined in Python"),
                _ => Val::Python(COMPUTED),
            },
            Found::Uncertain(why) => Val::Python(why),
            Found::Unbound | Found::Open if self.names.contains(&name) => return,
            Found::Open => Val::Python("may come from `import *` or the like"),
            Found::Unbound if name.starts_with("__") || BUILTINS.split(' ').any(|builtin| builtin == name) => {
                Val::Python("is one of Python's builtins")
            }
            Found::Unbound => return,
        };
        self.names.insert(name, val);
    }

    /// Runs `read` with the names in `text` bound as they are at `line`.
    pub(super) fn at_line<T>(&mut self, text: Range, line: usize, read: impl FnOnce(&mut Self) -> T) -> T {
        self.function = Default::default();
        self.scoped(|this| {
            mentioned(text.of(this.tree.source)).into_iter().for_each(|name| this.bind_from_python(name, line));
            read(this)
        })
    }

    /// Works out a value for [`Self::bind_from_python`]. What goes wrong is for Python to judge, and is not reported.
    pub(super) fn evaluate(&mut self, scopes: &Scopes, needed: &Needed, part: &Part) {
        let binding = &scopes.bindings[needed.binding];
        let mut suite = self.tree.suite(part);
        let read = |this: &mut Self| match (suite.next()?.0.kind, &binding.origin) {
            (StmtKind::Decorator(id), _) => Some(this.take_macro(id, &mut suite, Home::Python(binding.line))?.1),
            (StmtKind::Expr(id), Origin::Assignment { item, .. }) => match (this.eval(id).val, *item) {
                (val, None) => Some(val),
                (Val::List(items), Some((at, count))) if items.len() == count => Some(items[at].val.clone()),
                _ => None,
            },
            _ => None,
        };
        let val = part.errors.is_empty().then(|| self.at_line(needed.text, binding.line, read)).flatten();
        let is_clean = std::mem::take(&mut self.diagnostics).is_empty();
        let is_mutable = || needed.text.of(self.tree.source).contains(['[', '{']);
        let val = match val.filter(|val| is_clean && is_plain(val)) {
            Some(Val::List(_) | Val::Dict(_)) if needed.is_named_elsewhere && is_mutable() => {
                Val::Python("may be changed in place")
            }
            Some(val) => val,
            None if binding.origin == Origin::Definition => Val::Python("is a macro that cannot be read"),
            None => Val::Python(COMPUTED),
        };
        self.host.iter_mut().for_each(|host| _ = host.values.insert(needed.binding, val.clone()));
    }
}
