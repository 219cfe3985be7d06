//! Expressions.

use super::emitter::{Emitter, Value};
use super::{Error, Outcome, refuse};
use crate::base::scalar::Scalar;
use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::context::Fact;
use crate::tir::effects::can_move;
use crate::tir::ir::{BinOp, Callee, Expr, ExprKind, Var};
use inkwell::types::{BasicTypeEnum, VectorType};
use inkwell::values::{BasicValue, InstructionOpcode as Opcode};

fn may_fail(expr: &Expr) -> bool {
    expr.size > 64 || !can_move(expr)
}

impl<'c> Emitter<'c, '_> {
    pub fn var(&self, var: &Var) -> Outcome<Value<'c>> {
        self.frame.values.get(var).copied().ok_or_else(|| Error::Internal(format!("`{}` has no value", var.name)))
    }

    pub fn bind(&mut self, var: &Var, value: Value<'c>) {
        if value.as_instruction_value().is_some() && value.get_name().is_empty() {
            value.set_name(&var.name.replace('\0', ""));
        }
        self.frame.values.insert(var.clone(), value);
    }

    pub fn exprs(&mut self, exprs: &[Expr]) -> Outcome<Vec<Value<'c>>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// `expr` as another type of number.
    pub fn expr_as(&mut self, expr: &Expr, dtype: DType) -> Outcome<Value<'c>> {
        let value = self.expr(expr)?;
        let converted = self.cast(value, expr.dtype, dtype.with_lanes(expr.dtype.lanes), expr.span)?;
        if expr.dtype.is_scalar() { self.splat(converted, self.ty(dtype, expr.span)?) } else { Ok(converted) }
    }

    pub fn condition(&mut self, condition: &Expr) -> Outcome<Value<'c>> {
        let value = self.expr(condition)?;
        self.truth(value, condition.dtype)
    }

    /// A condition that decides what runs.
    pub fn decision(&mut self, condition: &Expr) -> Outcome<Value<'c>> {
        if condition.dtype.is_scalar() {
            self.condition(condition)
        } else {
            refuse("a branch on a vector", condition.span)
        }
    }

    pub fn expr(&mut self, expr: &Expr) -> Outcome<Value<'c>> {
        let (dtype, span) = (expr.dtype, expr.span);
        expr.descend(|| match &expr.kind {
            ExprKind::Int(value) => self.constant(Scalar::Int(*value), dtype, span),
            ExprKind::Float(value) => self.constant(Scalar::Float(*value), dtype, span),
            ExprKind::Str(text) => {
                let bytes = self.context.const_string(text.as_bytes(), true);
                Ok(self.global_constant(bytes.into(), "text", None))
            }
            ExprKind::Var(var) => self.var(var),
            ExprKind::Cast(inner) | ExprKind::Broadcast(inner) => self.expr_as(inner, dtype),
            // As in C, the second operand may rely on the first.
            ExprKind::Binary(op, a, b) if op.is_logical() && b.dtype.is_bool() && may_fail(b) => {
                let settled = build::broadcast(Expr::bool(*op == BinOp::Or), dtype.lanes);
                if *op == BinOp::And { self.choose(a, b, &settled) } else { self.choose(a, &settled, b) }
            }
            ExprKind::Binary(op, a, b) => {
                let value = self.binary(expr, *op, a, b)?;
                if op.is_logical() {
                    self.cast(value, DType::BOOL.with_lanes(dtype.lanes), dtype, span)
                } else {
                    Ok(value)
                }
            }
            ExprKind::Not(inner) => {
                let (holds, mask) = (self.condition(inner)?, DType::BOOL.with_lanes(dtype.lanes));
                self.cast(self.op(Opcode::Xor, holds, self.int(1, mask)?)?, mask, dtype, span)
            }
            ExprKind::Select { condition, then, otherwise } if may_fail(then) || may_fail(otherwise) => {
                self.choose(condition, then, otherwise)
            }
            ExprKind::Select { condition, then, otherwise } => {
                let (condition, then, otherwise) =
                    (self.condition(condition)?, self.expr(then)?, self.expr(otherwise)?);
                self.select(condition, then, otherwise)
            }
            ExprKind::Load(access) => self.load(access, dtype, span),
            ExprKind::Ramp { base, stride } if dtype.is_integer() => {
                let lanes = (0..dtype.lanes.count).map(|lane| self.int(lane.into(), dtype.element()));
                let lanes = VectorType::const_vector(&lanes.collect::<Outcome<Vec<_>>>()?);
                let (base, stride) = (self.expr_as(base, dtype)?, self.expr_as(stride, dtype)?);
                let lanes = if dtype.is_scalar() { self.int(0, dtype)? } else { lanes.into() };
                self.op(Opcode::Add, base, self.op(Opcode::Mul, stride, lanes)?)
            }
            ExprKind::Ramp { .. } => refuse("a ramp of floats", span),
            ExprKind::Shuffle { vectors, indices } => {
                let lanes: Option<Vec<i128>> = indices.iter().map(Expr::as_int).collect();
                let Some(lanes) = lanes else { return refuse("a shuffle whose lanes are not constants", span) };
                self.shuffle(vectors, &lanes, dtype, span)
            }
            ExprKind::Let { var, value, body } => {
                let computed = self.expr(value)?;
                self.scoped(Some(Fact::Equals(var, value)), |this| {
                    this.bind(var, computed);
                    this.expr(body)
                })
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => self.builtin(expr, *intrinsic, args),
            ExprKind::Call { callee: Callee::Function(name), args } => {
                match self.source.functions.iter().position(|function| function.name == *name) {
                    Some(callee) => self.call_function(callee, args, expr),
                    None => refuse(&format!("a call to `{name}`"), span),
                }
            }
        })
    }

    /// Computes `value` so that the lanes outside `mask` read no memory and cannot fail.
    fn masked(&mut self, mask: Value<'c>, value: &Expr) -> Outcome<Value<'c>> {
        let outer = self.frame.mask;
        self.frame.mask =
            Some(self.active(mask.get_type())?.map_or(Ok(mask), |active| self.op(Opcode::And, active, mask))?);
        let result = self.expr(value);
        self.frame.mask = outer;
        result
    }

    /// Which lanes of a value are wanted, as a `ty` of booleans, unless all are.
    pub fn active(&self, ty: BasicTypeEnum<'c>) -> Outcome<Option<Value<'c>>> {
        let fitted = |mask: Value<'c>| if mask.get_type() == ty { Ok(mask) } else { self.splat(self.any(mask)?, ty) };
        self.frame.mask.map(fitted).transpose()
    }

    /// Computes only the value that `condition` chooses.
    pub fn choose(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr) -> Outcome<Value<'c>> {
        let holds = self.condition(condition)?;
        if !condition.dtype.is_scalar() {
            let fails = self.op(Opcode::Xor, holds, self.int(1, DType::BOOL.with_lanes(condition.dtype.lanes))?)?;
            let (then, otherwise) = (self.masked(holds, then)?, self.masked(fails, otherwise)?);
            return self.select(holds, then, otherwise);
        }
        self.branch(holds, |this, holds| {
            let (fact, value) =
                if holds { (Fact::Holds(condition), then) } else { (Fact::Fails(condition), otherwise) };
            this.scoped(Some(fact), |this| this.expr(value).map(Some))
        })
    }

    /// These lanes of `vectors` laid end to end.
    pub fn shuffle(&mut self, vectors: &[Expr], lanes: &[i128], dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let values = self.exprs(vectors)?;
        let all = vectors
            .iter()
            .zip(values)
            .flat_map(|(vector, value)| (0..vector.dtype.lanes.count).map(move |lane| (value, lane)));
        let all: Vec<_> = all.collect();
        self.by_lanes(self.ty(dtype, span)?, |this, lane| {
            match lanes.get(lane).and_then(|&wanted| all.get(usize::try_from(wanted).ok()?)) {
                Some(&(value, lane)) => this.lane(value, lane.into()),
                None => refuse("a shuffle of a lane that its vectors do not have", span),
            }
        })
    }
}
