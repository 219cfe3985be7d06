//! What the expressions of a trace evaluate to.

use crate::tir::ir::{Expr, Name};
use crate::tir::schedule::{Id, IndexMap, Location};
use std::rc::Rc;

#[derive(Clone)]
pub enum Value {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Name),
    /// A list or a tuple.
    List(Rc<[Value]>),
    /// A symbolic extent, or an index inside an index map.
    Expr(Expr),
    Loop(Id),
    Block(Id),
    /// A sampled place that is not a loop.
    Location(Location),
    /// What `sch.get` gives for a loop.
    Header(Id),
    Map(Rc<IndexMap>),
    Schedule,
    /// The position of a `def` or a `lambda` among those met so far.
    Function(usize),
    /// A builtin, or something imported, by the last word of its path.
    Named(Name),
}

impl Value {
    /// Its kind, for a message.
    pub fn kind(&self) -> &'static str {
        match self {
            Value::None => "`None`",
            Value::Bool(_) => "a boolean",
            Value::Int(_) => "an integer",
            Value::Float(_) => "a float",
            Value::Str(_) => "a string",
            Value::List(_) => "a list",
            Value::Expr(_) => "a symbolic expression",
            Value::Loop(_) | Value::Header(_) => "a loop",
            Value::Block(_) => "a block",
            Value::Location(_) => "a place that is not a loop",
            Value::Map(_) | Value::Function(_) => "a function",
            Value::Schedule => "the schedule",
            Value::Named(_) => "something from outside the trace",
        }
    }

    pub(super) fn list(items: impl IntoIterator<Item = Value>) -> Value {
        Value::List(items.into_iter().collect())
    }

    pub(super) fn of_expr(expr: &Expr) -> Value {
        expr.as_int().map_or_else(|| Value::Expr(expr.clone()), Value::Int)
    }
}

impl From<()> for Value {
    fn from((): ()) -> Value {
        Value::None
    }
}
