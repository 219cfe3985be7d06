//! The values of TIR's attributes and annotations, as a pass author sees them.

use super::block::Range;
use super::expr::{Buffer, Expr, Var, unwrapped, wrapped};
use crate::base;
use crate::tir::ir;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Attributes or annotations, by their keys.
pub type Attrs = BTreeMap<String, Value>;

/// The value of an attribute or an annotation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// `None`.
    None,
    /// An expression, which numbers, booleans and strings are too.
    Expr(Expr),
    /// A buffer.
    Buffer(Buffer),
    /// `T.target`.
    Target(Target),
    /// A list.
    List(Vec<Value>),
    /// A dictionary.
    Dict(Attrs),
    /// `T.iter_var`, the subject of a pragma.
    IterVar {
        /// The variable.
        var: Var,
        /// The values that it takes.
        domain: Option<Range>,
        /// TVM's name for the kind of iteration, such as `DataPar`.
        kind: String,
        /// The tag of its threads, which may be empty.
        tag: String,
    },
    /// `T.comm_reducer`.
    Reducer {
        /// The left tuple, then the right one.
        params: Vec<Var>,
        /// The two combined.
        results: Vec<Expr>,
        /// The tuple that changes no other.
        identity: Vec<Expr>,
    },
}

/// What a function is compiled for.
#[derive(Clone, Debug)]
pub struct Target(base::Target);

impl Target {
    /// One that is written as for `--target`, such as `cuda -arch=sm_80`. The error says why that is none.
    pub fn parse(text: &str) -> Result<Target, String> {
        base::Target::parse(text).map(Target)
    }

    /// Such as `llvm` or `cuda`.
    pub fn kind(&self) -> &str {
        self.0.kind()
    }

    /// The value of an option such as `arch`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.0.option(name)
    }
}

pub(super) fn attrs_of(attrs: &ir::Attrs) -> Attrs {
    attrs.iter().map(|(key, value)| (key.to_string(), Value::of(value))).collect()
}

pub(super) fn inner_attrs(attrs: Attrs) -> ir::Attrs {
    attrs.into_iter().map(|(key, value)| (key.into(), value.inner())).collect()
}

impl Value {
    pub(super) fn of(value: &ir::Value) -> Value {
        match value {
            ir::Value::None => Value::None,
            ir::Value::Expr(expr) => Value::Expr(Expr(expr.clone())),
            ir::Value::Buffer(buffer) => Value::Buffer(Buffer(buffer.clone())),
            ir::Value::Target(target) => Value::Target(Target(target.clone())),
            ir::Value::List(items) => Value::List(items.iter().map(Value::of).collect()),
            ir::Value::Dict(attrs) => Value::Dict(attrs_of(attrs)),
            ir::Value::IterVar(own) => Value::IterVar {
                var: Var(own.var.clone()),
                domain: own.domain.as_ref().map(Range::of),
                kind: own.kind.to_string(),
                tag: own.tag.to_string(),
            },
            ir::Value::Reducer(own) => Value::Reducer {
                params: own.params.iter().cloned().map(Var).collect(),
                results: wrapped(&own.results),
                identity: wrapped(&own.identity),
            },
        }
    }

    pub(super) fn inner(self) -> ir::Value {
        match self {
            Value::None => ir::Value::None,
            Value::Expr(expr) => ir::Value::Expr(expr.0),
            Value::Buffer(buffer) => ir::Value::Buffer(buffer.0),
            Value::Target(target) => ir::Value::Target(target.0),
            Value::List(items) => ir::Value::List(items.into_iter().map(Value::inner).collect()),
            Value::Dict(attrs) => ir::Value::Dict(Arc::new(inner_attrs(attrs))),
            Value::IterVar { var: Var(var), domain, kind, tag } => ir::Value::IterVar(Arc::new(ir::IterVar {
                var,
                domain: domain.map(Range::inner),
                kind: kind.into(),
                tag: tag.into(),
            })),
            Value::Reducer { params, results, identity } => {
                let params = params.into_iter().map(|param| param.0).collect();
                ir::Value::Reducer(Arc::new(ir::Reducer {
                    params,
                    results: unwrapped(results),
                    identity: unwrapped(identity),
                }))
            }
        }
    }
}
