//! Reads TVMScript: gives a syntax tree its meaning, by evaluating it as Python would.
//!
//! [`crate::script`] evaluates the Python, and this part the values of TIR. A `T.*` call that makes a statement evaluates
//! to a [`Pending`](pending::Pending), which the statement around it carries out.

mod access;
mod arguments;
mod assign;
mod block;
mod buffer;
mod convert;
mod expressions;
mod forms;
mod fragments;
mod function;
pub mod guest;
mod hiding;
pub mod host;
mod intrinsic;
mod language;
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
mod stand_in;
mod stmt;
mod tirx;
mod val;

use crate::base::{Code, Diagnostic, Dialect, Index, ScopedMap, SourceFile, Span, diagnostic};
use crate::script::{Evaluator, Outcome, Reported, Texts};
use crate::tir::ir::{Module, Type};
pub use arguments::{Given, declared};
use guest::{Functions, Guest};
use irc_grammar::python::{self};
pub use names::Binding;
pub use noting::{Meaning, members};
pub use pieces::Piece;
use rustc_hash::{FxHashMap, FxHashSet};
pub use val::{Arg, Namespace, Object, Val};

/// Reads a file. If there is no error among the diagnostics, the module is well formed. Otherwise
/// it holds the statements that could be read.
///
/// TVM's passes see `global` in a pointer type that names no scope, and so with `for_passes` do ours.
/// Otherwise it is left out, so that a dump prints as it was.
pub fn read(file: &SourceFile, for_passes: bool) -> (Module, Vec<Diagnostic>) {
    read_pieces(file, &pieces(file), for_passes)
}

/// As [`read`], for a file that may have the functions of `guest` too.
pub fn read_with(file: &SourceFile, for_passes: bool, guest: &'static dyn Guest) -> Reading {
    match refusal(file) {
        Some(refusal) => Reading { diagnostics: vec![refusal], ..Reading::default() },
        None => read_noting(file, &pasted::program(&file.text), &pieces(file), for_passes, Some(guest), None),
    }
}

#[derive(Default)]
pub struct Reading {
    pub module: Module,
    pub guests: Option<Functions>,
    pub diagnostics: Vec<Diagnostic>,
}

/// The functions of a file and the text between them. A syntax error in one does not reach into the next.
pub fn pieces(file: &SourceFile) -> Vec<Piece> {
    pieces::split(&pasted::program(&file.text))
}

/// As [`read`], with only some of the file's functions. `pieces` must have all that lies between them.
pub fn read_pieces(file: &SourceFile, pieces: &[Piece], for_passes: bool) -> (Module, Vec<Diagnostic>) {
    let text = pasted::program(&file.text);
    let read = |pieces: &[Piece]| {
        let Reading { module, diagnostics, .. } = read_noting(file, &text, pieces, for_passes, None, None);
        (module, diagnostics)
    };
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
pub fn index(file: &SourceFile, guest: &'static dyn Guest, probe: Option<u32>) -> (Module, Index<Meaning>) {
    let mut index = Index::new(probe);
    if file.is_python {
        let scripts = host::read(file, false, guest, Some(&mut index)).all;
        let functions = scripts.iter().flat_map(|each| each.general().program.module.functions.iter().cloned());
        return (Module { functions: functions.collect(), dialect: file.dialect(), ..Module::default() }, index);
    }
    let read = || read_noting(file, &pasted::program(&file.text), &pieces(file), false, Some(guest), Some(&mut index));
    (refusal(file).is_none().then(read).unwrap_or_default().module, index)
}

fn read_noting(
    file: &SourceFile,
    text: &str,
    pieces: &[Piece],
    for_passes: bool,
    guest: Option<&'static dyn Guest>,
    index: Option<&mut Index<Meaning>>,
) -> Reading {
    let ranges = Vec::from_iter(pieces.iter().map(|piece| piece.range));
    let ((tree, errors), texts) = (python::parse_ranges(text, &ranges), Texts::default());
    let mut reader = Reader::new(Tir::new(file, for_passes, guest, index.map(|index| &mut *index)), file, &tree);
    reader.read_defines(&texts);
    reader.add_prelude();
    reader.diagnostics.extend(errors.into_iter().map(|error| Diagnostic::from_syntax(file.id, error)));
    let (module, guests) = reader.module(tree.top_level());
    diagnostic::sort(&mut reader.diagnostics);
    Reading { module, guests, diagnostics: std::mem::take(&mut reader.diagnostics) }
}

pub type Reader<'t> = Evaluator<'t, Tir<'t>>;

/// What the reader knows beyond the Python.
pub struct Tir<'t> {
    dialect: Dialect,
    /// The functions of the module, each with its result type.
    functions: FxHashMap<&'t str, Option<Type>>,
    /// The names that have been given to a `TypeVar` outside any function.
    type_vars: FxHashSet<&'t str>,
    /// The function that is being read.
    function: function::State<'t>,
    for_passes: bool,
    index: Option<&'t mut Index<Meaning>>,
    /// Where each name in scope is defined. It is filled only while an index is being made.
    definitions: ScopedMap<&'t str, Span>,
    macros: macros::Macros<'t>,
    /// The script that is being read, if the file is a Python file.
    script: Option<host::Current<'t>>,
    guest: Option<&'static dyn Guest>,
    /// What the guest knows of the module that is being read.
    pub guest_state: Option<Box<dyn std::any::Any>>,
}

impl<'t> Tir<'t> {
    fn new(
        file: &SourceFile,
        for_passes: bool,
        guest: Option<&'static dyn Guest>,
        index: Option<&'t mut Index<Meaning>>,
    ) -> Self {
        let (functions, type_vars, function, definitions, macros, script, guest_state) = Default::default();
        Tir {
            dialect: file.dialect(),
            functions,
            type_vars,
            function,
            for_passes,
            index,
            definitions,
            macros,
            script,
            guest,
            guest_state,
        }
    }
}

impl Reader<'_> {
    /// Says that something is outside the construct that it needs, unless that construct may be a
    /// line that could not be read.
    fn misplaced(&mut self, span: Span, message: impl Into<String>) -> Reported {
        if self.language.function.broken_headers > 0 { Reported } else { self.error(Code::Misplaced, span, message) }
    }
}
