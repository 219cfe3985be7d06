//! The values that expressions have while a file is being read.

use super::pending::Pending;
use crate::base::{DType, Span, Target};
use crate::script;
use crate::tir::builtins::Builtin;
use crate::tir::ir::*;
use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

/// Python's own values get a TIR type from where they are used.
pub type Val = script::Value<Object>;
pub type Arg = script::Arg<Object>;
pub type Unknown = script::Unknown<Object>;

#[derive(Clone)]
pub enum Object {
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
    Utility(Utility),
    /// What `tvm.DataType` gives.
    DataType(DType),
    Method(Method, Rc<Arg>),
    /// A function of the module.
    Function(Name),
    /// A macro, identified by its position among the file's macros.
    Macro(usize),
    Guest(Rc<dyn super::guest::Item>),
}

macro_rules! values {
    ($($variant:ident($type:ty),)*) => {$(
        impl From<$type> for Val {
            fn from(object: $type) -> Val {
                Val::Object(Object::$variant(object.into()))
            }
        }
    )*};
}

values! {
    Expr(Expr), Buffer(Buffer), Region(Region), Range(Range), Target(Target), IterVar(IterVar), Reducer(Reducer),
    Thread(Thread), Pending(Pending), Namespace(Namespace), DType(DType), Builtin(Builtin), Utility(Utility),
}

/// A function of TVM's Python package that is not part of TVMScript, and that people use in and around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Utility {
    Const,
    Convert,
    DataType,
    Var,
    SizeVar,
    LlvmIntrinsic,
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
    /// `tvm.tir`, which has the expressions of `T` under the same names.
    Operations,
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
    pub fn as_pending(&self) -> Option<&Pending> {
        if let Val::Object(Object::Pending(pending)) = self { Some(pending) } else { None }
    }

    pub fn as_expr(&self) -> Option<&Expr> {
        if let Val::Object(Object::Expr(expr)) = self { Some(expr) } else { None }
    }

    /// The expression that it is, or that it is like but for its type.
    pub fn as_any_expr(&self) -> Option<&Expr> {
        match self {
            Val::Unknown(unknown) if let script::Term::Like(Object::Expr(expr)) = &unknown.term => Some(expr),
            val => val.as_expr(),
        }
    }
}

impl script::Object for Object {
    fn describe(&self) -> String {
        let text = match self {
            Object::Expr(expr) if expr.dtype == DType::VOID => "a call that gives no value",
            Object::Expr(expr) => return format!("a value of type `{}`", expr.dtype),
            Object::Builtin(builtin) => {
                return format!("the builtin `{}` itself, not a call to it", builtin.signature().path());
            }
            Object::Guest(item) => return item.describe(),
            Object::Buffer(_) => "a whole buffer",
            Object::Region(_) => "a region of a buffer",
            Object::Range(_) => "a range",
            Object::Target(_) => "a target",
            Object::IterVar(_) => "an iteration variable",
            Object::Reducer(_) => "a reducer",
            Object::Thread(_) => "a thread index",
            Object::Pending(pending) => pending.describe(),
            Object::Namespace(_) => "a namespace",
            Object::DType(_) | Object::DataType(_) => "a type",
            Object::Method(..) => "a method that has not been called",
            Object::Macro(_) => "a macro",
            Object::Function(_) | Object::Utility(_) => "a function that has not been called",
        };
        text.to_owned()
    }

    fn advice(&self) -> Option<String> {
        match self {
            Object::Buffer(buffer) => {
                let element =
                    if buffer.shape.is_empty() { "()".to_owned() } else { vec!["0"; buffer.shape.len()].join(", ") };
                Some(format!("`{0}[{element}]` is an element of it, and `{0}.data` is its pointer", buffer.name))
            }
            Object::Pending(_) => {
                Some("put it on a line of its own, and use the name that it is given there".to_owned())
            }
            _ => None,
        }
    }

    #[inline]
    fn weight(&self) -> usize {
        if let Object::Expr(expr) = self { (expr.size as usize).saturating_sub(1) } else { 0 }
    }

    fn is_same(&self, other: &Object) -> bool {
        match (self, other) {
            (Object::Expr(a), Object::Expr(b)) => a == b,
            (Object::Buffer(a), Object::Buffer(b)) => a == b,
            (Object::Target(a), Object::Target(b)) => a.to_json() == b.to_json(),
            (Object::Namespace(a), Object::Namespace(b)) => a == b,
            (Object::DType(a), Object::DType(b)) | (Object::DataType(a), Object::DataType(b)) => a == b,
            (Object::Builtin(a), Object::Builtin(b)) => a == b,
            (Object::Utility(a), Object::Utility(b)) => a == b,
            (Object::Macro(a), Object::Macro(b)) => a == b,
            (Object::Guest(a), Object::Guest(b)) => Rc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn is_constant(&self) -> bool {
        match self {
            Object::Expr(expr) => expr.as_scalar().is_some(),
            Object::Target(_) | Object::Namespace(_) | Object::DType(_) | Object::DataType(_) => true,
            Object::Builtin(_) | Object::Utility(_) | Object::Macro(_) | Object::Guest(_) => true,
            _ => false,
        }
    }

    /// The only variable that a call gives is a `TypeVar`.
    fn is_portable(&self) -> bool {
        match self {
            Object::Expr(expr) if expr.as_var().is_some() => true,
            Object::Pending(pending) => matches!(**pending, Pending::Decorator { .. } | Pending::Buffer(_)),
            _ => self.is_constant(),
        }
    }

    fn as_int(&self) -> Option<i128> {
        if let Object::Expr(expr) = self { expr.as_int() } else { None }
    }

    fn text(&self) -> Option<String> {
        if let Object::DataType(dtype) = self { Some(dtype.to_string()) } else { None }
    }
}
