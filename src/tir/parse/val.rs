//! The values that expressions have while a file is being read.

use super::pending::Pending;
use crate::base::{DType, Span, Target};
use crate::tir::builtins::Builtin;
use crate::tir::ir::*;
use irc_grammar::python::{ExprId, List};
use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub enum Val {
    /// What failed, and has been reported.
    Poison,

    // Python's own values. They get a TIR type from where they are used.
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Name),
    /// A list or a tuple.
    List(Items),
    /// Keys and values in turn.
    Dict(Items),
    Lambda(List, ExprId),

    Expr(Expr),
    Buffer(Buffer),
    Region(Rc<Region>),
    Range(Range),
    Target(Rc<Target>),
    IterVar(Arc<IterVar>),
    Reducer(Arc<Reducer>),
    Thread(Rc<Thread>),
    Pending(Box<Pending>),

    Namespace(Namespace),
    /// A name such as `T.int32`.
    DType(DType),
    Builtin(Builtin),
    Method(Method, Rc<Arg>),
    /// A function of the module.
    Function(Name),
    /// A macro, identified by its position among the file's macros.
    Macro(usize),
    /// A name in a Python file whose value is not certain, with words that follow the name to say why.
    Python(&'static str),
}

/// A value with the place where it was written.
#[derive(Clone)]
pub struct Arg {
    pub val: Val,
    pub span: Span,
}

/// The contents of a list or a dictionary.
#[derive(Clone)]
pub struct Items {
    items: Rc<[Arg]>,
    /// How many values it holds and how deeply, counting their parts too.
    pub weight: usize,
    pub depth: usize,
}

impl Items {
    pub const MAX_WEIGHT: usize = 1 << 22;
    pub const MAX_DEPTH: usize = 100;
}

impl FromIterator<Arg> for Items {
    fn from_iter<I: IntoIterator<Item = Arg>>(items: I) -> Items {
        let items: Rc<[Arg]> = items.into_iter().collect();
        let (mut weight, mut depth) = (items.len(), 1);
        for item in items.iter() {
            weight = weight.saturating_add(item.val.weight());
            if let Val::List(inner) | Val::Dict(inner) = &item.val {
                depth = depth.max(inner.depth + 1);
            }
        }
        Items { items, weight, depth }
    }
}

impl std::ops::Deref for Items {
    type Target = [Arg];
    fn deref(&self) -> &[Arg] {
        &self.items
    }
}

/// What `T.env_thread` gives. Its variable is made at its first use, because TVM's dumps do not
/// say what type it has, and the extent that it is launched with does.
pub struct Thread {
    pub name: Name,
    pub tag: Name,
    pub span: Span,
    pub var: OnceCell<Var>,
}

impl Thread {
    pub fn var(&self, dtype: DType) -> &Var {
        self.var.get_or_init(|| Var::new(self.name.clone(), Type::Prim(dtype), self.span))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Namespace {
    Tvm,
    Script,
    Tir,
    Axis,
    /// Some of one device's intrinsics, such as `T.cuda`.
    Family(&'static str),
    Ir,
    /// The decorator of a module's class.
    IrModule,
    /// The class of the module that is being read.
    Module,
    Relax,
    /// Any other Python package.
    Foreign,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    AccessPtr,
    Vload,
    Vstore,
    Scope,
    Astype,
    View,
}

impl Val {
    /// How many parts it has besides itself. Sixteen bytes of a string count as one.
    #[inline]
    pub fn weight(&self) -> usize {
        match self {
            Val::List(items) | Val::Dict(items) => items.weight,
            Val::Expr(expr) => (expr.size as usize).saturating_sub(1),
            Val::Str(text) => text.len() / 16,
            _ => 0,
        }
    }

    pub fn as_pending(&self) -> Option<&Pending> {
        if let Val::Pending(pending) = self { Some(pending) } else { None }
    }

    /// What this is, to finish a sentence such as "expected a buffer, but this is ...".
    pub fn describe(&self) -> String {
        let text = match self {
            Val::Expr(expr) if expr.dtype == DType::VOID => "a call that gives no value",
            Val::Expr(expr) => return format!("a value of type `{}`", expr.dtype),
            Val::Builtin(builtin) => {
                return format!("the builtin `{}` itself, not a call to it", builtin.signature().path());
            }
            Val::Poison => "an error",
            Val::None => "`None`",
            Val::Bool(_) => "a boolean",
            Val::Int(_) => "an integer",
            Val::Float(_) => "a float",
            Val::Str(_) => "a string",
            Val::List(_) => "a list",
            Val::Dict(_) => "a dictionary",
            Val::Lambda(..) => "a lambda",
            Val::Buffer(_) => "a whole buffer",
            Val::Region(_) => "a region of a buffer",
            Val::Range(_) => "a range",
            Val::Target(_) => "a target",
            Val::IterVar(_) => "an iteration variable",
            Val::Reducer(_) => "a reducer",
            Val::Thread(_) => "a thread index",
            Val::Pending(pending) => pending.describe(),
            Val::Namespace(_) => "a namespace",
            Val::DType(_) => "a type",
            Val::Method(..) => "a method that has not been called",
            Val::Macro(_) => "a macro",
            Val::Python(_) => "a value of the Python around it",
            Val::Function(_) => "a function that has not been called",
        };
        text.to_owned()
    }
}
