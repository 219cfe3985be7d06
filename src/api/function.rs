//! TIR functions, as a pass author sees them.

use super::expr::{Buffer, DType, Var};
use super::stmt::{Stmt, body, stmts};
use super::value::{self, Attrs};
use crate::base::{self, Span};
use crate::tir::ir;

/// A `T.prim_func`.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name in the module.
    pub name: String,
    /// What it takes.
    pub params: Vec<Param>,
    /// `T.func_attr`. It is private unless `global_symbol` is among them.
    pub attrs: Attrs,
    /// What it does.
    pub body: Vec<Stmt>,
    returns: Option<ir::Type>,
    without_s_tir: bool,
    span: Span,
}

/// A parameter of a [`Function`].
#[derive(Clone, Debug)]
pub struct Param(ir::Param);

impl Param {
    /// A number or a pointer.
    pub fn scalar(var: Var) -> Param {
        Param(ir::Param { var: var.0, buffer: None })
    }

    /// A tensor that must match `buffer`.
    pub fn tensor(Buffer(buffer): Buffer) -> Param {
        let var = ir::Var::new(format!("{}_handle", buffer.name), ir::Type::Prim(base::DType::HANDLE), Span::NONE);
        Param(ir::Param { var, buffer: Some(buffer) })
    }

    /// For a tensor, this is its handle.
    pub fn var(&self) -> Var {
        Var(self.0.var.clone())
    }

    /// Only a tensor has one.
    pub fn buffer(&self) -> Option<Buffer> {
        self.0.buffer.clone().map(Buffer)
    }
}

impl Function {
    /// A private function.
    pub fn new(name: &str, params: Vec<Param>, returns: Option<DType>, body: Vec<Stmt>) -> Function {
        let (name, returns) = (name.to_owned(), returns.map(|dtype| ir::Type::Prim(dtype.0)));
        Function { name, params, attrs: Attrs::new(), body, returns, without_s_tir: false, span: Span::NONE }
    }

    /// The type of its result, if it has one.
    pub fn returns(&self) -> Option<DType> {
        self.returns.as_ref().map(|ty| DType(ty.dtype()))
    }

    pub(super) fn of(
        ir::Function { name, params, returns, attrs, body, without_s_tir, span }: ir::Function,
    ) -> Function {
        let (name, params) = (name.to_string(), params.into_iter().map(Param).collect());
        Function { name, params, attrs: value::attrs_of(&attrs), body: stmts(&body), returns, without_s_tir, span }
    }

    /// A new function takes the place in the source of the one that it was made for.
    pub(super) fn inner(self, place: Span) -> ir::Function {
        ir::Function {
            name: self.name.into(),
            params: self.params.into_iter().map(|param| param.0).collect(),
            returns: self.returns,
            attrs: value::inner_attrs(self.attrs),
            body: body(self.body),
            without_s_tir: self.without_s_tir,
            span: self.span.or(place),
        }
    }
}
