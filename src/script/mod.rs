//! The Python that TVMScript is written in, and the Python around it, evaluated without running any.
//!
//! This part gives Python's own values their meaning, and hands every other value to a [`Language`]. Whatever fails in a
//! script is reported once and becomes [`Value::Poison`], which fails again in silence. Whatever cannot be known becomes
//! [`Value::Unknown`], which spoils only the expressions that use it.

mod builtins;
mod call;
mod collections;
mod entries;
mod expression;
mod fate;
mod find;
mod frame;
mod imports;
mod instances;
mod methods;
mod operators;
mod statement;
mod unit;
mod unknown;
mod value;

pub use call::{Given, Keyword};
pub use fate::Fate;
pub use find::{Kind, Script};
pub use instances::{Captured, Instance, Read};
pub use unit::{Texts, Unit, mentioned};
pub use unknown::{Term, Unknown};
pub use value::{Arg, Items, Object, Value};

use crate::base::source::FileId;
use crate::base::{Code, Diagnostic, ScopedMap, SourceFile, Span};
use irc_grammar::Range;
use irc_grammar::python::{BinaryOp, ExprId, List, Tree, UnaryOp};
use std::rc::Rc;

/// Proof that a failure already has its diagnostic.
#[derive(Clone, Copy, Debug)]
pub struct Reported;

pub type Outcome<T> = Result<T, Reported>;

type Val<'t, L> = Value<<L as Language<'t>>::Object>;
type ArgOf<'t, L> = Arg<<L as Language<'t>>::Object>;

/// A language that is embedded in Python. Its methods get the operations on values that are not Python's own.
pub trait Language<'t>: Sized {
    type Object: Object;
    /// What one reading of a script gives.
    type Program;

    /// What a decorator with this full dotted path makes of a definition.
    fn decorator(path: &str) -> Option<Kind>;
    /// The value of an import's full dotted path, if it is the language's own.
    fn imported(path: &str) -> Option<Value<Self::Object>>;
    /// The path of a name that may be used with no import.
    fn unimported(name: &str) -> Option<&'static str>;

    /// A name in a script.
    fn lookup(this: &mut Evaluator<'t, Self>, name: &'t str, span: Span) -> Outcome<Val<'t, Self>>;
    /// `base.name`, whose name is written at `at`. It gives none for an unknown base that may have any member.
    fn member(
        this: &mut Evaluator<'t, Self>,
        base: &ArgOf<'t, Self>,
        name: &str,
        at: Span,
        span: Span,
    ) -> Option<Outcome<Val<'t, Self>>>;
    fn call(
        this: &mut Evaluator<'t, Self>,
        callee: ArgOf<'t, Self>,
        given: Given<'t, Self::Object>,
    ) -> Outcome<Val<'t, Self>>;
    /// Python's `min`, `max` or `abs`, of values that are not all Python's own.
    fn builtin(name: &str) -> Option<Value<Self::Object>>;
    fn subscript(
        this: &mut Evaluator<'t, Self>,
        base: ArgOf<'t, Self>,
        indices: List,
        span: Span,
    ) -> Outcome<Val<'t, Self>>;
    fn unary(
        this: &mut Evaluator<'t, Self>,
        op: UnaryOp,
        operand: &ArgOf<'t, Self>,
        span: Span,
    ) -> Outcome<Val<'t, Self>>;
    fn binary(
        this: &mut Evaluator<'t, Self>,
        op: BinaryOp,
        operands: [&ArgOf<'t, Self>; 2],
        span: Span,
    ) -> Outcome<Val<'t, Self>>;
    /// `b if a else c`, for the parts `[a, b, c]`.
    fn conditional(this: &mut Evaluator<'t, Self>, parts: [&ArgOf<'t, Self>; 3], span: Span) -> Outcome<Val<'t, Self>>;
    /// The value of a subscript that the language reads without evaluating its base.
    fn special_subscript(this: &Evaluator<'t, Self>, text: &str) -> Option<Val<'t, Self>>;

    /// Reads a function or a module, in which the Python around it has given names these values.
    fn read(
        this: &mut Evaluator<'t, Self>,
        script: &'t Script,
        captured: &Captured<'t, Self::Object>,
        is_general: bool,
    ) -> Self::Program;
    /// The value of a macro.
    fn define(
        this: &mut Evaluator<'t, Self>,
        script: &'t Script,
        captured: Captured<'t, Self::Object>,
    ) -> Val<'t, Self>;
}

pub struct Evaluator<'t, L: Language<'t>> {
    pub language: L,
    /// The tree of the code that is being evaluated, which may be that of an imported file.
    pub tree: &'t Tree<'t>,
    /// The text that spans point into.
    pub source: &'t str,
    pub file: FileId,
    pub diagnostics: Vec<Diagnostic>,
    /// The names of the script that is being read.
    pub names: ScopedMap<&'t str, Val<'t, L>>,
    /// The unknown value for which the current operation has a guess. What goes wrong may be the fault of the guess.
    pub doubt: Option<Rc<Unknown<L::Object>>>,
    /// Whether the script that is being read has taken both sides of a condition that is not known.
    pub has_forked: bool,

    /// The file that `tree` is of, if that is any Python.
    unit: Option<&'t Unit<'t>>,
    /// The place of everything in an imported file: that of the use which led there.
    pinned: Option<Span>,
    scopes: frame::Scopes<'t, L::Object>,
    host: instances::Host<'t, L>,
    depth: usize,
    copied_items: usize,
    repeated_parts: usize,
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    /// One for a file that is all TVMScript.
    pub fn new(language: L, file: &'t SourceFile, tree: &'t Tree<'t>) -> Self {
        Evaluator {
            language,
            tree,
            source: tree.source,
            file: file.id,
            diagnostics: Vec::new(),
            names: ScopedMap::default(),
            doubt: None,
            has_forked: false,
            unit: None,
            pinned: None,
            scopes: frame::Scopes::default(),
            host: instances::Host::new(&file.project),
            depth: 0,
            copied_items: 0,
            repeated_parts: 0,
        }
    }

    /// Whether the file is any Python, with TVMScript somewhere in it.
    pub fn is_python(&self) -> bool {
        self.unit.is_some()
    }

    /// Whether the code that is being evaluated is in another file than the one that spans point into.
    pub fn is_imported(&self) -> bool {
        self.pinned.is_some()
    }

    pub fn at(&self, range: Range) -> Span {
        self.pinned.unwrap_or(Span::new(self.file, range))
    }

    pub fn span(&self, id: ExprId) -> Span {
        self.at(self.tree[id].range)
    }

    /// The text at a span.
    pub fn written(&self, span: Span) -> &'t str {
        self.source.get(span.range()).unwrap_or_default()
    }

    pub fn report(&mut self, diagnostic: Diagnostic) -> Reported {
        let may_be_guess = matches!(diagnostic.code, Code::TypeMismatch | Code::BadArgument | Code::DivisionByZero);
        match self.doubt.clone().filter(|_| may_be_guess) {
            Some(unknown) if diagnostic.is_error() => self.not_known(&unknown, diagnostic.span),
            Some(_) => Reported,
            None => self.report_certain(diagnostic),
        }
    }

    /// Reports what holds whatever the unknown values are. Plain Python is still not irc's to judge, so what goes wrong
    /// there only keeps it from being followed.
    pub fn report_certain(&mut self, mut diagnostic: Diagnostic) -> Reported {
        if self.is_python() && self.scopes.current.is_some() {
            if !diagnostic.is_error() {
                return Reported;
            }
            (diagnostic.code, diagnostic.fixes) = (Code::Unsupported, Vec::new());
        }
        self.diagnostics.push(diagnostic);
        Reported
    }

    pub fn error(&mut self, code: Code, span: Span, message: impl Into<String>) -> Reported {
        self.report(Diagnostic::error(code, span, message))
    }

    pub fn unsupported(&mut self, span: Span, what: &str) -> Reported {
        self.error(Code::Unsupported, span, format!("{what} is not supported"))
    }

    /// Says that nothing can be done at `span` without the value of `unknown`.
    pub fn not_known(&mut self, unknown: &Unknown<L::Object>, span: Span) -> Reported {
        self.report_certain(Diagnostic::error(Code::Unsupported, span, unknown.cause()))
    }

    pub fn expected(&mut self, what: &str, found: &ArgOf<'t, L>) -> Reported {
        let mut error = match &found.val {
            Value::Poison => return Reported,
            Value::Unknown(unknown) => return self.not_known(unknown, found.span),
            val => {
                let message = format!("expected {what}, but this is {}", val.describe());
                Diagnostic::error(Code::TypeMismatch, found.span, message)
            }
        };
        error.help = found.val.as_object().and_then(Object::advice);
        self.report_certain(error)
    }
}
