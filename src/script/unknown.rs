//! Values that only running the Python would give, and what is known of them all the same.

use super::{Arg, Items, Object, Value};
use crate::base::Span;
use irc_grammar::python::{BinaryOp, UnaryOp};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

/// The most operations in one term. A larger one is forgotten.
const MAX_WEIGHT: usize = 500;

pub const PARAMETER: &str = "is a parameter of the Python around it";
pub const COMPUTED: &str = "is computed by Python";
pub const BRANCHED: &str = "depends on a condition that is not known";

pub struct Unknown<O> {
    pub term: Term<O>,
    /// Whether it is settled before a script is read, and so the same wherever the script uses it.
    pub is_fixed: bool,
    pub(super) weight: usize,
    /// The text that it all goes back to, and the words that follow that to say why it is not known.
    root: (Rc<str>, &'static str),
    /// The first name that it was given.
    name: OnceCell<Rc<str>>,
    /// Its members and items so far, each with the count of the changes in the file at that time.
    pub(super) parts: RefCell<FxHashMap<String, (usize, Value<O>)>>,
}

/// How an unknown value follows from others.
pub enum Term<O> {
    /// Nothing more is known.
    Leaf,
    /// A module or a name in one, by its dotted path from a folder, or else from where Python searches.
    Import(Option<PathBuf>, String),
    /// A fixture of TVM's tests, which takes each of these values in turn.
    Fixture(Items<O>),
    Unary(UnaryOp, Arg<O>),
    Binary(BinaryOp, Arg<O>, Arg<O>),
    /// A condition, the value if it holds, and the value if it does not.
    Choice([Arg<O>; 3]),
    /// This object, but for its type, which is a guess.
    Like(O),
}

impl<O: Object> Unknown<O> {
    pub fn new(subject: &str, why: &'static str, term: Term<O>, is_fixed: bool) -> Rc<Self> {
        let subject = subject.lines().next().unwrap_or_default();
        let root = (subject[..subject.floor_char_boundary(60)].into(), why);
        Rc::new(Unknown { term, is_fixed, weight: 0, root, name: OnceCell::new(), parts: RefCell::default() })
    }

    /// Another that is unknown because this one is.
    pub fn derive(&self, term: Term<O>, is_fixed: bool) -> Value<O> {
        let weight = match &term {
            Term::Unary(_, operand) => 1 + operand.val.weight(),
            Term::Binary(_, a, b) => 1 + a.val.weight() + b.val.weight(),
            Term::Choice(parts) => 1 + parts.iter().map(|part| part.val.weight()).sum::<usize>(),
            _ => 0,
        };
        let (term, weight) = if weight > MAX_WEIGHT { (Term::Leaf, 0) } else { (term, weight) };
        let (root, name, parts) = (self.root.clone(), OnceCell::new(), RefCell::default());
        Value::Unknown(Rc::new(Unknown { term, is_fixed, weight, root, name, parts }))
    }

    /// Another of which nothing is known, such as a part of this one.
    pub fn leaf(&self) -> Value<O> {
        self.derive(Term::Leaf, self.is_fixed)
    }

    pub(super) fn give_name(&self, name: &str) {
        self.name.get_or_init(|| name.into());
    }

    pub fn name(&self) -> &str {
        self.name.get().unwrap_or(&self.root.0)
    }

    /// Why it is not known, as a sentence with no full stop.
    pub fn cause(&self) -> String {
        match &self.root {
            (subject, why) if self.name() == &**subject => format!("`{subject}` {why}"),
            (_, COMPUTED) => format!("`{}` {COMPUTED}", self.name()),
            (subject, why) => format!("`{}` comes from `{subject}`, which {why}", self.name()),
        }
    }

    /// Whether it cannot be a tuple, a string or the like.
    pub fn is_number(&self) -> bool {
        let is_number = |arg: &Arg<O>| match &arg.val {
            Value::Unknown(unknown) => unknown.is_number(),
            val => val.as_float().is_some() || val.as_object().is_some(),
        };
        match &self.term {
            Term::Like(_) | Term::Unary(..) => true,
            // A tuple can be repeated and joined to another, and a string can be filled in.
            Term::Binary(BinaryOp::Mul, a, b) => !self.is_fixed || is_number(a) && is_number(b),
            Term::Binary(BinaryOp::Add, a, b) => is_number(a) || is_number(b),
            Term::Binary(BinaryOp::Mod, a, _) => !self.is_fixed || is_number(a),
            Term::Binary(..) => true,
            Term::Choice([_, a, b]) => is_number(a) && is_number(b),
            Term::Leaf | Term::Import(..) | Term::Fixture(_) => false,
        }
    }
}

/// A value of which only the name is known.
pub fn named<O: Object>(name: &str, why: &'static str) -> Value<O> {
    Value::Unknown(Unknown::new(name, why, Term::Leaf, true))
}

/// The value that is `a` or `b`, as `condition` has it.
pub fn either<O: Object>(condition: &Rc<Unknown<O>>, a: &Value<O>, b: &Value<O>, span: Span) -> Value<O> {
    match (a, b) {
        _ if a.is_same(b, false) => a.clone(),
        (Value::Poison, _) | (_, Value::Poison) => Value::Poison,
        // The length of a shape is worth keeping.
        (Value::List(a), Value::List(b)) if a.len() == b.len() && !a.is_mutable && !b.is_mutable => Value::List(
            a.iter().zip(b.iter()).map(|(a, b)| either(condition, &a.val, &b.val, span).at(a.span)).collect(),
        ),
        _ if condition.is_fixed && a.is_fixed() && b.is_fixed() => condition.leaf(),
        _ => {
            let parts = [Value::Unknown(condition.clone()), a.clone(), b.clone()];
            condition.derive(Term::Choice(parts.map(|val| val.at(span))), false)
        }
    }
}
