//! Traces: schedules as text, in the Python that TVM prints them in and that people type. None of it is executed.

mod arguments;
mod builtins;
mod expressions;
mod statements;
mod table;
mod value;

pub use table::{PRIMITIVES, Primitive};
pub use value::Value;

use super::Schedule;
use crate::base::{Code, Diagnostic, SourceFile, Span};
use irc_grammar::python::{self as py, Suite, Tree};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;

/// The most statements and expressions that one trace may evaluate, and the most steps that it may take.
const MAX_WORK: usize = 1_000_000;
const MAX_STEPS: usize = 20_000;

/// What happens while a trace is replayed.
pub enum Event<'e> {
    /// The statement is about to be evaluated.
    Statement(Span),
    /// The step has been taken.
    Step(&'static Primitive, Span),
    /// A name has been given this value.
    Definition(Span, &'e Value),
    /// A name has been found to have this value.
    Use(Span, &'e Value),
}

/// It may end the replay early, which is no error.
pub type Listener<'l> = &'l mut dyn FnMut(Event, &Schedule) -> ControlFlow<()>;

/// Why the evaluation does not go on to the next statement.
enum Stop {
    Error(Diagnostic),
    Listener,
    Return(Value),
    Break,
    Continue,
}

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Stop {
        Stop::Error(error)
    }
}

type Outcome<T> = Result<T, Stop>;

/// The names of one call, or of the top level.
#[derive(Default)]
struct Frame<'t> {
    names: FxHashMap<&'t str, Value>,
    outer: Option<usize>,
}

/// A `def` or a `lambda`.
#[derive(Clone)]
struct Function<'t> {
    name: &'t str,
    params: &'t [py::ExprId],
    body: Result<Suite<'t>, py::ExprId>,
    /// Where it was defined.
    frame: usize,
    is_called: bool,
}

struct Evaluator<'t> {
    file: &'t SourceFile,
    tree: &'t Tree<'t>,
    schedule: &'t mut Schedule,
    listener: Listener<'t>,
    frames: Vec<Frame<'t>>,
    frame: usize,
    functions: Vec<Function<'t>>,
    work: usize,
    steps: usize,
    depth: usize,
    /// Whether an index map is being evaluated, in which numbers have types.
    is_in_map: bool,
}

/// Takes the steps of the trace in `file`, up to the first that fails. It gives that error, or else the syntax errors.
pub fn replay(file: &SourceFile, schedule: &mut Schedule, listener: Listener) -> Vec<Diagnostic> {
    let (tree, errors) = py::parse(&file.text);
    let errors: Vec<Diagnostic> = errors.into_iter().map(|error| Diagnostic::from_syntax(file.id, error)).collect();
    let mut evaluator = Evaluator {
        file,
        tree: &tree,
        schedule,
        listener,
        frames: vec![Frame { names: builtins::globals(), outer: None }],
        frame: 0,
        functions: Vec::new(),
        work: 0,
        steps: 0,
        depth: 0,
        is_in_map: false,
    };
    // The lines before a syntax error are still replayed, for an editor to show while the next is being typed.
    match evaluator.suite(tree.top_level()).and_then(|()| evaluator.call_entry()) {
        Err(Stop::Error(error)) if errors.is_empty() => vec![error],
        _ => errors,
    }
}

impl Evaluator<'_> {
    fn span(&self, id: py::ExprId) -> Span {
        Span::new(self.file.id, self.tree[id].range)
    }

    fn tell(&mut self, event: Event) -> Outcome<()> {
        if (self.listener)(event, self.schedule).is_break() { Err(Stop::Listener) } else { Ok(()) }
    }

    fn spend(&mut self, work: usize, span: Span) -> Outcome<()> {
        self.work = self.work.saturating_add(work);
        if self.work > MAX_WORK || self.steps > MAX_STEPS {
            let message = format!("the trace takes over {MAX_STEPS} steps, or over {MAX_WORK} operations to evaluate");
            return Err(Diagnostic::error(Code::LimitExceeded, span, message).into());
        }
        Ok(())
    }

    /// Calls the function that holds the steps, unless the top level has taken them itself.
    fn call_entry(&mut self) -> Outcome<()> {
        let required = |function: &Function| {
            let is_required =
                |&&param: &&py::ExprId| !matches!(self.tree[param].kind, py::ExprKind::Param { default: Some(_), .. });
            function.params.iter().filter(is_required).count()
        };
        let is_candidate = |function: &Function| {
            function.frame == 0 && function.body.is_ok() && !function.is_called && required(function) == 1
        };
        let named =
            |name: &str| self.functions.iter().rposition(|function| is_candidate(function) && function.name == name);
        let usual = named("apply_trace").or_else(|| named("schedule"));
        let Some(entry) = usual.or_else(|| self.functions.iter().rposition(is_candidate).filter(|_| self.steps == 0))
        else {
            return Ok(());
        };
        let span = self.span(self.functions[entry].params[0]);
        self.call_function(entry, vec![(None, Value::Schedule, span)], span).map(drop)
    }
}

fn mismatch(span: Span, message: impl Into<String>) -> Stop {
    Diagnostic::error(Code::TypeMismatch, span, message).into()
}

fn unsupported(span: Span, what: &str) -> Stop {
    Diagnostic::error(Code::Unsupported, span, format!("a trace cannot use {what}")).into()
}
