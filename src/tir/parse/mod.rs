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
mod pieces;
mod shares;
mod sizes;
mod stmt;
mod tirx;
mod val;

use crate::base::source::FileId;
use crate::base::{Code, Diagnostic, Dialect, Index, ScopedMap, SourceFile, Span, diagnostic};
use crate::tir::ir::{Module, Type};
use irc_grammar::python::{self, ExprId, Tree};
pub use noting::{Meaning, members};
pub use pieces::Piece;
use rustc_hash::{FxHashMap, FxHashSet};
use val::Val;

/// Reads a file. If there is no error among the diagnostics, the module is well formed. Otherwise
/// it holds the statements that could be read.
///
/// TVM's passes see `global` in a pointer type that names no scope, and so with `for_passes` do ours.
/// Otherwise it is left out, so that a dump prints as it was.
pub fn read(file: &SourceFile, for_passes: bool) -> (Module, Vec<Diagnostic>) {
    read_pieces(file, &pieces(file), for_passes)
}

/// The functions of a file and the text between them. A syntax error in one does not reach into the next.
pub fn pieces(file: &SourceFile) -> Vec<Piece> {
    pieces::split(&pasted::program(&file.text))
}

/// As [`read`], with only some of the file's functions. `pieces` must have all that lies between them.
pub fn read_pieces(file: &SourceFile, pieces: &[Piece], for_passes: bool) -> (Module, Vec<Diagnostic>) {
    let text = pasted::program(&file.text);
    let read = |pieces: &[Piece]| read_noting(file, &text, pieces, for_passes, None);
    match refusal(file) {
        Some(refusal) => (Module::default(), vec![refusal]),
        None => shares::read(&text, pieces, read).unwrap_or_else(|| read(pieces)),
    }
}

/// Why a file is not read at all.
fn refusal(file: &SourceFile) -> Option<Diagnostic> {
    module::other_language(file).or_else(|| Some(Diagnostic::from_syntax(file.id, python::too_long(&file.text)?)))
}

/// Reads as much of the module as it can, and records what each name in it stands for.
pub fn index(file: &SourceFile, probe: Option<u32>) -> (Module, Index<Meaning>) {
    let mut index = Index::new(probe);
    if file.is_python {
        let functions =
            host::read(file, false, Some(&mut index)).all.into_iter().flat_map(|each| each.module.functions);
        return (Module { functions: functions.collect(), dialect: file.dialect(), ..Module::default() }, index);
    }
    let read = || read_noting(file, &pasted::program(&file.text), &pieces(file), false, Some(&mut index)).0;
    (refusal(file).is_none().then(read).unwrap_or_default(), index)
}

fn read_noting(
    file: &SourceFile,
    text: &str,
    pieces: &[Piece],
    for_passes: bool,
    index: Option<&mut Index<Meaning>>,
) -> (Module, Vec<Diagnostic>) {
    let ranges = Vec::from_iter(pieces.iter().map(|piece| piece.range));
    let (tree, parts) = python::parse_parts(text, [&ranges[..]].into_iter());
    let errors = parts.into_iter().flat_map(|part| part.errors);
    let mut reader = Reader::new(file, &tree, for_passes);
    reader.index = index.map(|index| &mut *index);
    reader.diagnostics.extend(errors.map(|error| Diagnostic::from_syntax(file.id, error)));
    let module = reader.module(tree.top_level());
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
