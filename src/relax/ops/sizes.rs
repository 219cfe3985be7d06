//! The nodes that compute symbolic sizes when the program runs.
//!
//! A size that says how much memory to take is computed on the host, and one that a kernel reads is computed where
//! that kernel runs. Nothing moves between the two unless it is told to, so each has nodes of its own.

use super::builder::{Builder, Failure, Source, Value};
use super::{Result, int, text};
use crate::base::scalar::{BinOp, Scalar};
use crate::base::{Code, DType, Span, with_stack};
use crate::relay::ir::Id;
use crate::relay::ty::{Dim, TensorType, Type};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{self as tir, Expr, ExprKind, Var};

/// How many of the last sizes are searched for one that is wanted again.
const REMEMBERED: usize = 64;

fn operator(op: BinOp) -> &'static str {
    match op {
        BinOp::Add => "add",
        BinOp::Sub => "subtract",
        BinOp::Mul => "multiply",
        BinOp::Div => "divide",
        BinOp::Mod => "mod",
        BinOp::FloorDiv => "floor_divide",
        BinOp::FloorMod => "floor_mod",
        BinOp::Min => "minimum",
        BinOp::Max => "maximum",
        BinOp::Eq => "equal",
        BinOp::Ne => "not_equal",
        BinOp::Lt => "less",
        BinOp::Le => "less_equal",
        BinOp::Gt => "greater",
        BinOp::Ge => "greater_equal",
        BinOp::And => "logical_and",
        BinOp::Or => "logical_or",
    }
}

impl Builder {
    /// A new symbol for a value that is known only when the program runs.
    pub fn symbol(&mut self, source: Source, dtype: DType) -> Expr {
        let var = Var::new("size", tir::Type::Prim(dtype), Span::NONE);
        self.symbols.insert(var.clone(), source);
        Expr::var(&var, Span::NONE)
    }

    /// The shape of a tensor, with a new symbol for each size that has no expression.
    pub fn shape_of(&mut self, x: Id) -> Result<Vec<Dim>> {
        let dims = self.dims(x)?;
        let dim = |(axis, dim): (usize, Dim)| match dim {
            Dim::Any | Dim::Symbol(_) if !self.is_typing => Dim::Expr(self.symbol(Source::Axis(x, axis), DType::INT64)),
            dim => dim,
        };
        Ok(dims.into_iter().enumerate().map(dim).collect::<Vec<_>>())
    }

    /// The shape that an integer vector holds.
    pub fn shape_in(&mut self, vector: Id) -> Result<Value> {
        let [length] = &self.dims(vector)?[..] else { return Err(Failure::mismatch("needs a vector")) };
        let rank = length.known().filter(|rank| *rank <= TensorType::MAX_RANK as i64);
        let rank = rank.ok_or_else(|| Failure::unsupported("with a shape whose length is not known"))? as usize;
        let known = self.graph[vector].as_tensor().cloned();
        let dim = |axis: usize| match known.as_ref().map(|tensor| tensor.get(axis)) {
            _ if self.is_typing => Dim::Any,
            Some(Scalar::Int(size @ 0..=0x7FFF_FFFF)) => Dim::from(size as i64),
            _ => Dim::Expr(self.symbol(Source::Element(vector, axis), DType::INT64)),
        };
        Ok(Value::Shape((0..rank).map(dim).collect(), Some(vector)))
    }

    /// The `int64` vector of a shape's sizes.
    pub fn vector(&mut self, shape: &Value, on_host: bool) -> Result<Id> {
        let Value::Shape(dims, vector) = shape else { return Err(Failure::mismatch("needs a shape")) };
        if let Some(sizes) = dims.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            return self.constants(
                DType::INT64,
                vec![sizes.len()],
                sizes.into_iter().map(|size| Scalar::Int(size.into())),
            );
        }
        let exprs = dims.iter().map(|dim| Some(dim.size()?.wide()));
        match (vector, exprs.collect::<Option<Vec<_>>>()) {
            (Some(vector), _) => self.cast(*vector, DType::INT64),
            (None, Some(exprs)) if !self.is_typing => self.stacked(&exprs, on_host),
            _ => self.only_typed(
                TensorType::new([Dim::from(dims.len() as i64)], DType::INT64),
                "with a shape that is not known",
            ),
        }
    }

    pub(super) fn stacked(&mut self, values: &[Expr], on_host: bool) -> Result<Id> {
        let each = |value: &Expr| self.scalar(&crate::tir::build::cast(value.clone(), DType::INT64), on_host);
        let scalars = values.iter().map(each).collect::<Result<_>>()?;
        let scalars = self.tuple(scalars);
        self.op("stack", &[scalars], &[])
    }

    /// The scalar that has the value of an expression of symbols.
    pub fn scalar(&mut self, value: &Expr, on_host: bool) -> Result<Id> {
        if let Some(known) = value.as_scalar() {
            return self.constants(value.dtype, Vec::new(), [known]);
        }
        if self.is_typing {
            return Ok(self.placeholder(Type::scalar(value.dtype)));
        }
        let is_it = |(own, is_on_host, _): &&(Expr, bool, Id)| *is_on_host == on_host && own == value;
        if let Some((_, _, id)) = self.computed.iter().rev().take(REMEMBERED).find(is_it) {
            return Ok(*id);
        }
        let mut of = |parts: &[&Expr]| {
            parts.iter().map(|part| with_stack(|| self.scalar(part, on_host))).collect::<Result<Vec<_>>>()
        };
        let id = match (&value.kind, value.as_call_to(Intrinsic::IfThenElse)) {
            (ExprKind::Var(var), _) => self.value_of(var, on_host)?,
            (ExprKind::Cast(inner), _) => of(&[inner])?[0],
            (ExprKind::Not(inner), _) => of(&[inner]).and_then(|args| self.op("logical_not", &args, &[]))?,
            (ExprKind::Binary(op, a, b), _) => of(&[a, b]).and_then(|args| self.op(operator(*op), &args, &[]))?,
            (ExprKind::Select { condition, then, otherwise }, _) | (_, Some([condition, then, otherwise])) => {
                of(&[condition, then, otherwise]).and_then(|args| self.op("where", &args, &[]))?
            }
            _ => return Err(Failure::unsupported(&format!("with `{}` in a size", crate::tir::print::expr(value)))),
        };
        let id = self.cast(id, value.dtype)?;
        self.computed.push((value.clone(), on_host, id));
        Ok(id)
    }

    fn value_of(&mut self, var: &Var, on_host: bool) -> Result<Id> {
        let undefined = || Failure {
            code: Code::UndefinedName,
            predicate: format!("needs `{}`, to which nothing gives a value", var.name),
        };
        let (vector, at) = match *self.symbols.get(var).ok_or_else(undefined)? {
            Source::Scalar(id) => return Ok(id),
            Source::Element(vector, at) => (vector, at),
            Source::Axis(x, axis) => {
                (self.op(if on_host { "vm.shape_of" } else { "shape_of" }, &[x], &[("dtype", text("int64"))])?, axis)
            }
        };
        let at = self.constants(DType::INT32, Vec::new(), [Scalar::Int(at as i128)])?;
        self.op("take", &[vector, at], &[("axis", int(0))])
    }

    /// `value`, or an error when the program runs if the two sizes differ.
    pub fn require_equal(&mut self, value: Id, [a, b]: [&Expr; 2], message: &str) -> Result<Id> {
        let [a, b] = [a, b].map(|size| crate::tir::build::cast(size.clone(), DType::INT64));
        let failed = self.scalar(&Expr::binary(BinOp::Ne, a, b, Span::NONE), false)?;
        self.op("vm.check", &[value, failed], &[("code", text(Code::TypeMismatch.name())), ("message", text(message))])
    }

    /// Forgets the sizes that were computed after the first `count`, whose nodes are in a scope that has ended.
    pub fn forget_sizes(&mut self, count: usize) {
        self.computed.truncate(count);
    }

    pub fn computed_sizes(&self) -> usize {
        self.computed.len()
    }
}
