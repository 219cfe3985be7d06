//! Evaluates one lane of an expression, in some threads.

use super::value::{Column, Thread, UNKNOWN, Value};
use super::{Frame, Probe};
use crate::base::scalar::wrap;
use crate::tir::analysis::writes::Writes;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::*;
use std::rc::Rc;

/// Calls are followed this deep, and never into a function that is already being followed.
const MAX_CALL_DEPTH: usize = 16;
/// A longer vector is not followed, since each lane is evaluated by itself.
pub const MAX_LANES: usize = 64;

pub fn lanes(expr: &Expr) -> Option<usize> {
    Some(usize::from(expr.dtype.lanes.count)).filter(|&count| count <= MAX_LANES && !expr.dtype.lanes.scalable)
}

impl<'m> Probe<'m> {
    pub(super) fn eval(&mut self, expr: &Expr, lane: usize, active: &[Thread]) -> Column {
        match &expr.kind {
            _ if active.is_empty() => UNKNOWN,
            ExprKind::Int(value) if expr.dtype.is_integer() => Column::int(*value as i64),
            ExprKind::Float(value) => Column::Same(Value::float(*value)),
            ExprKind::Var(var) => self.var(var, lane),
            ExprKind::Int(_) | ExprKind::Str(_) => UNKNOWN,
            _ if self.end.is_some() => UNKNOWN,
            _ => {
                let column = expr.descend(|| self.compound(expr, lane, active));
                self.spend(if let Column::Same(_) = column { 0 } else { active.len() });
                column
            }
        }
    }

    pub(super) fn var(&self, var: &Var, lane: usize) -> Column {
        self.vars.get(var).and_then(|columns| columns.get(lane).or(columns.first())).cloned().unwrap_or(UNKNOWN)
    }

    pub(super) fn set(&mut self, var: &Var, column: Column) {
        self.vars.insert(var.clone(), [column].into());
    }

    pub(super) fn define(&mut self, var: &Var, value: &Expr, active: &[Thread]) {
        self.sizes.derive(var, [value]);
        let Some(count) = lanes(value) else {
            self.pass_over(value);
            return self.set(var, UNKNOWN);
        };
        let (from, to) = (value.dtype, var.dtype());
        let lane = |lane: usize| match self.eval(value, lane, active) {
            column if from == to => column,
            column => column.map(active, |own| own.cast(from, to)),
        };
        let columns = (0..count).map(lane).collect();
        self.vars.insert(var.clone(), columns);
    }

    fn compound(&mut self, expr: &Expr, lane: usize, active: &[Thread]) -> Column {
        let dtype = expr.dtype;
        match &expr.kind {
            ExprKind::Cast(inner) => self.eval(inner, lane, active).map(active, |own| own.cast(inner.dtype, dtype)),
            ExprKind::Not(inner) => {
                self.eval(inner, lane, active).map(active, |own| Value::binary(BinOp::Eq, dtype, own, Value::Int(0)))
            }
            ExprKind::Binary(BinOp::And, a, b) => self.choose([a, b, &Expr::bool(false)], lane, active),
            ExprKind::Binary(BinOp::Or, a, b) => self.choose([a, &Expr::bool(true), b], lane, active),
            ExprKind::Binary(op, a, b) => {
                let (left, right) = (self.eval(a, lane, active), self.eval(b, lane, active));
                if op.divides() && right.find(active, |divisor| divisor == Value::Int(0)).is_some() {
                    self.stop();
                }
                // With the usual operations spelled out, each gets a loop of its own.
                match op {
                    BinOp::Add => left.zip(&right, active, |x, y| Value::binary(BinOp::Add, dtype, x, y)),
                    BinOp::Mul => left.zip(&right, active, |x, y| Value::binary(BinOp::Mul, dtype, x, y)),
                    _ => left.zip(&right, active, |x, y| Value::binary(*op, a.dtype, x, y)),
                }
            }
            ExprKind::Select { condition, then, otherwise } => self.choose([condition, then, otherwise], lane, active),
            ExprKind::Load(access) => self.load(access, expr.span, lane, active),
            ExprKind::Ramp { base, stride } => {
                let (base, stride) = (self.eval(base, 0, active), self.eval(stride, 0, active));
                let offset = |step| Value::binary(BinOp::Mul, dtype, step, Value::Int(lane as i64));
                base.zip(&stride, active, |start, step| Value::binary(BinOp::Add, dtype, start, offset(step)))
            }
            ExprKind::Broadcast(inner) => self.eval(inner, 0, active),
            ExprKind::Let { var, value, body } => {
                self.define(var, value, active);
                self.eval(body, lane, active)
            }
            ExprKind::Call { callee, args } if let Some((function, args)) = self.callees.find(callee, args) => {
                self.call(expr, function, args, active)
            }
            ExprKind::Call { callee: Callee::Intrinsic(called), args } => {
                self.intrinsic(expr, *called, args, lane, active)
            }
            _ => self.pass_over(expr),
        }
    }

    /// Each thread computes only the value that it chooses, and neither if the data decide.
    fn choose(&mut self, [condition, then, otherwise]: [&Expr; 3], lane: usize, active: &[Thread]) -> Column {
        let decided = self.eval(condition, lane, active);
        if let Column::Same(Value::Int(holds)) = decided {
            return self.eval(if holds != 0 { then } else { otherwise }, lane, active);
        }
        let [yes, no] = decided.sides(active);
        let sizes = self.sizes.enter_branch(condition);
        let (first, second) = (self.eval(then, lane, &yes), self.eval(otherwise, lane, &no));
        self.sizes.leave_branch(sizes);
        if yes.len() + no.len() < active.len() {
            [then, otherwise].into_iter().for_each(|side| _ = self.pass_over(side));
        }
        Column::of(active, |thread| match decided.at(thread) {
            Value::Int(0) => second.at(thread),
            Value::Int(_) => first.at(thread),
            open => open.combine(Value::Int(condition.span.start.into()), 0),
        })
    }

    fn intrinsic(&mut self, call: &Expr, called: Intrinsic, args: &[Expr], lane: usize, active: &[Thread]) -> Column {
        use Intrinsic::*;
        let dtype = call.dtype;
        match (called, args) {
            (Likely | ThreadInvariant, [inner]) => self.eval(inner, lane, active),
            (IfThenElse, [condition, then, otherwise]) => self.choose([condition, then, otherwise], lane, active),
            (Reinterpret, [inner]) if dtype.is_handle() && inner.dtype.is_handle() => self.eval(inner, 0, active),
            (AddressOf, [element]) if let ExprKind::Load(access) = &element.kind => self.address(access, 0, active).0,
            (AccessPtr, [unit, pointer, offset, ..]) => {
                let (pointer, offset, bytes) =
                    (self.eval(pointer, 0, active), self.eval(offset, 0, active), unit.dtype.bytes());
                pointer.zip(&offset, active, |own, by| own.moved(by.int().and_then(|by| by.checked_mul(bytes as i64))))
            }
            (BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight, [a, b]) => {
                let (a, b) = (self.eval(a, lane, active), self.eval(b, lane, active));
                a.zip(&b, active, |a, b| {
                    let (Value::Int(x), Value::Int(y)) = (a, b) else { return a.combine(b, called as u64) };
                    let x = Value::wide(x, dtype);
                    let exact = match called {
                        BitwiseAnd => x & i128::from(y),
                        BitwiseOr => x | i128::from(y),
                        BitwiseXor => x ^ i128::from(y),
                        _ if !(0..dtype.bits.into()).contains(&y) => return Value::Unknown,
                        ShiftLeft => x << y,
                        _ => x >> y,
                    };
                    Value::Int(wrap(exact, dtype) as i64)
                })
            }
            _ if called.effect() == Effect::Pure && dtype.is_float() && args.iter().all(|arg| arg.dtype == dtype) => {
                args.iter().fold(Column::int(0), |all, arg| {
                    all.zip(&self.eval(arg, lane, active), active, |a, b| a.combine(b, called as u64))
                })
            }
            _ => self.pass_over(call),
        }
    }

    fn call(&mut self, call: &Expr, function: &'m Function, args: &[Expr], active: &[Thread]) -> Column {
        let is_open = self.frames.iter().any(|frame| std::ptr::eq(frame.function, function));
        let is_plain = call.dtype.lanes.count <= 1 && function.params.iter().all(|param| param.buffer.is_none());
        if is_open || !is_plain || self.frames.len() > MAX_CALL_DEPTH || args.len() < function.params.len() {
            return self.pass_over(call);
        }
        function.params.iter().zip(args).for_each(|(param, arg)| self.define(&param.var, arg, active));
        let mut size = 0;
        function.body.for_each(|_| size += 8);
        self.spend(size);
        self.frames.push(Frame { function, writes: Rc::new(Writes::of(function)), results: Vec::new() });
        self.body(&function.body, active);
        let results = self.frames.pop().map(|frame| frame.results).unwrap_or_default();
        Column::of(active, |thread| results.get(usize::from(thread)).copied().flatten().unwrap_or(Value::Unknown))
    }
}
