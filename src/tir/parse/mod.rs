//! Reads TVMScript: gives a syntax tree its meaning, by evaluating it as Python would.
//!
//! No user code is run. An expression evaluates to a [`Val`], and a `T.*` call that makes a
//! statement evaluates to a [`Pending`](pending::Pending), which the statement around it carries
//! out. Whatever fails is reported once and becomes [`Val::Poison`], which fails again in silence,
//! so one mistake gives one diagnostic.

mod access;
mod arguments;
mod assign;
mod block;
mod buffer;
mod convert;
mod eval;
mod expressions;
mod forms;
mod fragments;
mod function;
mod hiding;
pub mod host;
mod intrinsic;
mod locals;
mod loops;
mod macros;
mod members;
mod module;
mod names;
mod noting;
mod operators;
mod pasted;
mod pending;
mod sizes;
mod stmt;
mod tirx;
mod val;

use crate::base::source::FileId;
use crate::base::{Code, Diagnostic, Dialect, Index, ScopedMap, SourceFile, Span, diagnostic};
use crate::tir::ir::{Module, Type};
use irc_grammar::python::{self, ExprId, Tree};
pub use noting::{Meaning, members};
use rustc_hash::{FxHashMap, FxHashSet};
use val::Val;

/// Reads a file. If there is no error among the diagnostics, the module is well formed. Otherwise
/// it holds the statements that could be read.
///
/// TVM's passes see `global` in a pointer type that names no scope, and so with `for_passes` do ours.
/// Otherwise it is left out, so that a dump prints as it was.
pub fn read(file: &SourceFile, for_passes: bool) -> (Module, Vec<Diagnostic>) {
    read_noting(file, for_passes, None, None)
}

/// Where a function is written, without its decorator.
#[derive(Clone, Copy)]
pub struct Extent {
    pub whole: Span,
    pub name: Span,
    pub returns: Option<Span>,
}

/// Given a file's functions in order, says of each whether to read it.
pub type Choose<'c> = &'c mut dyn FnMut(&[Extent]) -> Vec<bool>;

/// Reads a module as [`read`] does, but leaves out the functions that are not chosen, and does not verify calls to
/// them.
pub fn read_chosen(file: &SourceFile, choose: Choose) -> (Module, Vec<Diagnostic>) {
    read_noting(file, false, None, Some(choose))
}

/// Reads as much of the module as it can, and records what each name in it stands for.
pub fn index(file: &SourceFile, probe: Option<u32>) -> (Module, Index<Meaning>) {
    let mut index = Index::new(probe);
    if file.is_python {
        let functions =
            host::read(file, false, Some(&mut index)).all.into_iter().flat_map(|each| each.module.functions);
        return (Module { functions: functions.collect(), dialect: file.dialect(), ..Module::default() }, index);
    }
    (read_noting(file, false, Some(&mut index), None).0, index)
}

fn read_noting(
    file: &SourceFile,
    for_passes: bool,
    index: Option<&mut Index<Meaning>>,
    choose: Option<Choose>,
) -> (Module, Vec<Diagnostic>) {
    if let Some(refusal) = module::other_language(file) {
        return (Module::default(), vec![refusal]);
    }
    let text = pasted::program(&file.text);
    let (tree, errors) = python::parse(&text);
    let mut reader = Reader::new(file, &tree, for_passes);
    reader.index = index.map(|index| &mut *index);
    reader.diagnostics.extend(errors.into_iter().map(|error| Diagnostic::from_syntax(file.id, error)));
    let module = reader.module(tree.top_level(), choose);
    diagnostic::sort(&mut reader.diagnostics);
    (module, reader.diagnostics)
}

/// Proof that a failure already has its diagnostic.
#[derive(Clone, Copy, Debug)]
struct Reported;

type Outcome<T> = Result<T, Reported>;

struct Reader<'t> {
    tree: &'t Tree<'t>,
    file: FileId,
    dialect: Dialect,
    diagnostics: Vec<Diagnostic>,
    names: ScopedMap<&'t str, Val>,
    /// The functions of the module, each with its result type.
    functions: FxHashMap<&'t str, Option<Type>>,
    /// The names that have been given to a `TypeVar` outside any function.
    type_vars: FxHashSet<&'t str>,
    /// The function that is being read.
    function: function::State<'t>,
    expr_depth: usize,
    copied_items: usize,
    repeated_parts: usize,
    for_passes: bool,
    index: Option<&'t mut Index<Meaning>>,
    /// Where each name in scope is defined. It is filled only while an index is being made.
    definitions: ScopedMap<&'t str, Span>,
    macros: macros::Macros<'t>,
    /// The Python code around the TVMScript, if the file is a Python file.
    host: Option<host::Host<'t>>,
}

impl<'t> Reader<'t> {
    fn new(file: &SourceFile, tree: &'t Tree<'t>, for_passes: bool) -> Self {
        let dialect = file.dialect();
        Reader {
            tree,
            file: file.id,
            dialect,
            diagnostics: Vec::new(),
            names: names::prelude(dialect),
            functions: FxHashMap::default(),
            type_vars: FxHashSet::default(),
            function: function::State::default(),
            expr_depth: 0,
            copied_items: 0,
            repeated_parts: 0,
            for_passes,
            index: None,
            definitions: ScopedMap::default(),
            macros: macros::Macros::default(),
            host: None,
        }
    }

    fn span(&self, id: ExprId) -> Span {
        Span::new(self.file, self.tree[id].range)
    }

    fn report(&mut self, diagnostic: Diagnostic) -> Reported {
        self.diagnostics.push(diagnostic);
        Reported
    }

    fn error(&mut self, code: Code, span: Span, message: impl Into<String>) -> Reported {
        self.report(Diagnostic::error(code, span, message))
    }

    /// Says that something is outside the construct that it needs, unless that construct may be a
    /// line that could not be read.
    fn misplaced(&mut self, span: Span, message: impl Into<String>) -> Reported {
        if self.function.broken_headers > 0 { Reported } else { self.error(Code::Misplaced, span, message) }
    }

    fn unsupported(&mut self, span: Span, what: &str) -> Reported {
        self.error(Code::Unsupported, span, format!("{what} is not supported"))
    }
}
