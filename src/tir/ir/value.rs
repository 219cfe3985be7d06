//! The values of attributes and annotations.

use super::{Buffer, Expr, Name, Range, Var};
use crate::base::Target;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Attributes or annotations. They are sorted by key, which is also the order in which they are printed.
pub type Attrs = BTreeMap<Name, Value>;

#[derive(Clone, Debug)]
pub enum Value {
    None,
    /// Numbers, booleans and strings too.
    Expr(Expr),
    Buffer(Buffer),
    Target(Target),
    List(Arc<[Value]>),
    Dict(Arc<Attrs>),
    IterVar(Arc<IterVar>),
    Reducer(Arc<Reducer>),
}

/// A variable with how it iterates, as the subject of a pragma.
#[derive(Clone, Debug)]
pub struct IterVar {
    pub var: Var,
    pub domain: Option<Range>,
    /// TVM's name for the kind of iteration, such as `DataPar`.
    pub kind: Name,
    pub tag: Name,
}

/// A commutative way to combine two tuples of values.
#[derive(Clone, Debug)]
pub struct Reducer {
    /// The left tuple, then the right one.
    pub params: Vec<Var>,
    pub results: Vec<Expr>,
    pub identity: Vec<Expr>,
}

impl Value {
    pub fn string(text: impl Into<Name>) -> Value {
        Value::Expr(Expr::string(text, crate::base::Span::NONE))
    }

    pub fn int(value: i32) -> Value {
        Value::Expr(Expr::int(value.into(), crate::base::DType::INT32))
    }

    pub fn bool(value: bool) -> Value {
        Value::Expr(Expr::bool(value))
    }

    pub fn as_int(&self) -> Option<i128> {
        if let Value::Expr(expr) = self { expr.as_int() } else { None }
    }

    pub fn as_str(&self) -> Option<&Name> {
        match self {
            Value::Expr(expr) => match &expr.kind {
                super::ExprKind::Str(text) => Some(text),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn as_target(&self) -> Option<&Target> {
        if let Value::Target(target) = self { Some(target) } else { None }
    }
}

/// The attribute keys that irc acts on.
pub mod key {
    pub const TARGET: &str = "target";
    pub const GLOBAL_SYMBOL: &str = "global_symbol";
    pub const CALLING_CONV: &str = "calling_conv";
    pub const NO_ALIAS: &str = "tir.noalias";
    pub const IS_ENTRY_FUNC: &str = "tir.is_entry_func";
    pub const IS_GLOBAL_FUNC: &str = "tir.is_global_func";
    pub const IS_HOST_FUNC: &str = "tir.is_host_func";
    /// Marks a function that works out the shapes of another's results, on the host.
    pub const IS_SHAPE_FUNC: &str = "irc.is_shape_func";
    pub const KERNEL_LAUNCH_PARAMS: &str = "tir.kernel_launch_params";
    pub const DEVICE_SCOPE: &str = "device_scope";
    pub const PIPELINE_EXEC_SCOPE: &str = "pipeline_exec_scope";
    /// Lists `[buffer, dimension, factor, offset]`, where `buffer` is a position in a block's writes. As an attribute
    /// of a realized buffer, it is a tuple of the last three.
    pub const DIM_ALIGN: &str = "buffer_dim_align";
    pub const FRAGMENT_SHAPE: &str = "fragment_shape";
    pub const FRAGMENT_LAYOUT: &str = "fragment_layout";
    pub const FRAGMENT_MARKS: [&str; 2] = [FRAGMENT_SHAPE, FRAGMENT_LAYOUT];
}
