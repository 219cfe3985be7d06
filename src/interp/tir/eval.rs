//! Computes one lane of a value, in one thread.

use super::code::{Op, Slot, Value};
use super::machine::{Frame, Machine};
use super::memory::{DEFINED, Taint};
use crate::base::dtype::Class;
use crate::base::scalar::{self, Scalar};
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::tir::ir::BinOp;

pub type Outcome<T> = Result<T, Diagnostic>;

#[inline]
pub fn int(value: Scalar) -> i128 {
    // Inline, this slow conversion would be made ahead of the test, for integers too.
    #[inline(never)]
    fn convert(value: f64) -> i128 {
        value as i128
    }
    match value {
        Scalar::Int(value) => value,
        Scalar::Float(value) => convert(value),
    }
}

/// How a value is handed from one operation to the next. Any can be a `Scalar`, but that goes through memory,
/// and a word stays in a register.
pub trait Form: Copy {
    fn of(value: Scalar) -> Self;
    fn scalar(self) -> Scalar;
}

impl Form for Scalar {
    fn of(value: Scalar) -> Scalar {
        value
    }

    fn scalar(self) -> Scalar {
        self
    }
}

impl Form for i64 {
    #[inline]
    fn of(value: Scalar) -> i64 {
        int(value) as i64
    }

    #[inline]
    fn scalar(self) -> Scalar {
        Scalar::Int(self.into())
    }
}

#[derive(Clone, Copy)]
struct FloatBits(u64);

impl Form for FloatBits {
    #[inline]
    fn of(value: Scalar) -> FloatBits {
        FloatBits(value.as_f64().to_bits())
    }

    #[inline]
    fn scalar(self) -> Scalar {
        Scalar::Float(f64::from_bits(self.0))
    }
}

#[inline]
fn fits_i64(dtype: DType) -> bool {
    dtype.class == Class::Int || dtype.class == Class::UInt && dtype.bits < 64
}

pub fn unsupported(what: &str, span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, format!("the interpreter cannot run {what}"))
}

impl Machine<'_> {
    /// The usual operations have small functions of their own, which cost less to enter than `compound`.
    #[inline(always)]
    pub fn compute<F: Form>(&mut self, frame: &mut Frame, value: &Value, thread: usize, lane: usize) -> Outcome<F> {
        if let Op::Var(slot) = value.op {
            let lane = if lane == 0 || value.dtype.is_scalar() { 0 } else { lane };
            let (value, taint) = frame.register(thread, slot + lane);
            self.taint = self.taint.max(*taint);
            return Ok(F::of(*value));
        }
        match &value.op {
            Op::Constant(constant) => Ok(F::of(*constant)),
            Op::Binary(op, operands) if !value.is_deep => self.binary(frame, *op, operands, thread, lane, value),
            Op::Load(place) if !value.is_deep => self.load(frame, place, thread, lane),
            _ => self.any(frame, value, thread, lane),
        }
    }

    #[inline]
    pub fn eval(&mut self, frame: &mut Frame, value: &Value, thread: usize, lane: usize) -> Outcome<Scalar> {
        self.compute(frame, value, thread, lane)
    }

    #[inline]
    pub fn int(&mut self, frame: &mut Frame, value: &Value, thread: usize) -> Outcome<i128> {
        match fits_i64(value.dtype) {
            true => self.compute::<i64>(frame, value, thread, 0).map(i128::from),
            false => self.any(frame, value, thread, 0).map(int),
        }
    }

    /// A value, and where it became undefined if it did.
    #[inline]
    pub fn tainted(
        &mut self,
        frame: &mut Frame,
        value: &Value,
        thread: usize,
        lane: usize,
    ) -> Outcome<(Scalar, Taint)> {
        let outer = std::mem::replace(&mut self.taint, DEFINED);
        let value = self.eval(frame, value, thread, lane)?;
        Ok((value, std::mem::replace(&mut self.taint, outer)))
    }

    /// Gives every lane of a variable its value.
    #[inline]
    pub fn define(&mut self, frame: &mut Frame, slot: Slot, value: &Value, thread: usize) -> Outcome<()> {
        for lane in 0..usize::from(value.dtype.lanes.count) {
            *frame.register(thread, slot + lane) = match value.op {
                Op::Var(source) => *frame.register(thread, source + lane),
                _ => self.tainted(frame, value, thread, lane)?,
            };
        }
        Ok(())
    }

    #[inline(never)]
    fn any<F: Form>(&mut self, frame: &mut Frame, value: &Value, thread: usize, lane: usize) -> Outcome<F> {
        let mut work = || self.compound(frame, value, thread, lane);
        if value.is_deep { with_stack(work) } else { work() }.map(F::of)
    }

    #[inline(never)]
    fn binary<F: Form>(
        &mut self,
        frame: &mut Frame,
        op: BinOp,
        operands: &[Value; 2],
        thread: usize,
        lane: usize,
        whole: &Value,
    ) -> Outcome<F> {
        match operands[0].dtype {
            dtype if fits_i64(dtype) => self.binary_of::<i64, F>(frame, op, operands, thread, lane, whole),
            dtype if dtype.is_float() => self.binary_of::<FloatBits, F>(frame, op, operands, thread, lane, whole),
            _ => self.binary_of::<Scalar, F>(frame, op, operands, thread, lane, whole),
        }
    }

    #[inline(always)]
    fn binary_of<Operand: Form, F: Form>(
        &mut self,
        frame: &mut Frame,
        op: BinOp,
        [left, right]: &[Value; 2],
        thread: usize,
        lane: usize,
        whole: &Value,
    ) -> Outcome<F> {
        let a = self.compute::<Operand>(frame, left, thread, lane)?.scalar();
        // As in C, the second operand may rely on the first, as in `i < n and A[i] > 0`.
        if op.is_logical() && (int(a) != 0) == (op == BinOp::Or) {
            return Ok(F::of(a));
        }
        let b = self.compute::<Operand>(frame, right, thread, lane)?.scalar();
        scalar::binary(op, left.dtype, a, b).map(F::of).ok_or_else(|| self.division_by_zero(int(a), thread, whole.span))
    }

    #[cold]
    fn division_by_zero(&self, dividend: i128, thread: usize, span: Span) -> Diagnostic {
        self.in_thread(
            Diagnostic::error(Code::DivisionByZero, span, format!("this divides {dividend} by zero")),
            thread,
        )
    }

    #[inline(never)]
    fn compound(&mut self, frame: &mut Frame, value: &Value, thread: usize, lane: usize) -> Outcome<Scalar> {
        let dtype = value.dtype;
        Ok(match &value.op {
            Op::Constant(_) | Op::Var(_) => self.eval(frame, value, thread, lane)?,
            Op::Binary(op, operands) => self.binary(frame, *op, operands, thread, lane, value)?,
            Op::Load(place) => self.load(frame, place, thread, lane)?,
            Op::Cast(inner) if dtype.is_handle() => self.eval(frame, inner, thread, lane)?,
            Op::Cast(inner) => scalar::cast(self.eval(frame, inner, thread, lane)?, dtype),
            Op::Not(inner) => (int(self.eval(frame, inner, thread, lane)?) == 0).into(),
            Op::Select(parts) => {
                let holds = int(self.eval(frame, &parts[0], thread, lane)?) != 0;
                self.eval(frame, &parts[if holds { 1 } else { 2 }], thread, lane)?
            }
            Op::Address(place) => Scalar::Int(self.address(frame, place, thread, 0, false)?),
            Op::Ramp(parts) if dtype.is_float() => {
                let (base, stride) = (self.eval(frame, &parts[0], thread, 0)?, self.eval(frame, &parts[1], thread, 0)?);
                let distance = scalar::round(stride.as_f64() * lane as f64, dtype.element());
                scalar::cast(Scalar::Float(base.as_f64() + distance), dtype.element())
            }
            Op::Ramp(parts) => Scalar::Int(scalar::wrap(
                self.int(frame, &parts[0], thread)? + self.int(frame, &parts[1], thread)? * lane as i128,
                dtype,
            )),
            Op::Broadcast(inner) => self.eval(frame, inner, thread, 0)?,
            Op::Shuffle { vectors, indices } => {
                let index = self.int(frame, &indices[lane.min(indices.len() - 1)], thread)?;
                self.lane_of(frame, vectors, index, thread, value.span)?
            }
            Op::Let(slot, parts) => {
                self.define(frame, *slot, &parts[0], thread)?;
                self.eval(frame, &parts[1], thread, lane)?
            }
            Op::Intrinsic(intrinsic, args) => self.intrinsic(frame, value, *intrinsic, args, thread, lane)?,
            Op::Call { function, args } => self.call(frame, *function, args, thread, value.span)?,
            Op::Fault(error) => return Err(error.clone()),
            Op::Refused(what) => return Err(unsupported(what, value.span)),
        })
    }

    /// Lane `index` of `vectors` laid end to end.
    pub fn lane_of(
        &mut self,
        frame: &mut Frame,
        vectors: &[Value],
        index: i128,
        thread: usize,
        span: Span,
    ) -> Outcome<Scalar> {
        let mut rest = index;
        for vector in vectors {
            if (0..vector.dtype.lanes.count.into()).contains(&rest) {
                return self.eval(frame, vector, thread, rest as usize);
            }
            rest -= i128::from(vector.dtype.lanes.count);
        }
        Err(Diagnostic::error(Code::OutOfBounds, span, format!("these vectors have no lane {index}")))
    }
}
