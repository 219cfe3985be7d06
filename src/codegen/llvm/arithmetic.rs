//! Operators and casts, with the values that `base::scalar` gives them.

use super::emitter::{Emitter, Value};
use super::{Outcome, refuse};
use crate::base::dtype::Class;
use crate::base::scalar::Scalar;
use crate::base::{DType, Span};
use crate::tir::ir::{BinOp, Expr};
use inkwell::values::{BasicValue, FastMathFlags, InstructionOpcode as Opcode};
use inkwell::{FloatPredicate, IntPredicate};

fn predicate(op: BinOp, is_signed: bool) -> IntPredicate {
    use IntPredicate::*;
    let (signed, unsigned) = match op {
        BinOp::Eq => (EQ, EQ),
        BinOp::Ne => (NE, NE),
        BinOp::Lt | BinOp::Min => (SLT, ULT),
        BinOp::Le => (SLE, ULE),
        BinOp::Gt | BinOp::Max => (SGT, UGT),
        _ => (SGE, UGE),
    };
    if is_signed { signed } else { unsigned }
}

impl<'c> Emitter<'c, '_> {
    pub fn binary(&mut self, expr: &Expr, op: BinOp, left: &Expr, right: &Expr) -> Outcome<Value<'c>> {
        let (a, b, dtype) = (self.expr(left)?, self.expr(right)?, left.dtype);
        let is_signed = dtype.class == Class::Int;
        let opcode = match op {
            _ if dtype.class == Class::Float => return self.float_binary(op, a, b, dtype, expr.span),
            _ if dtype.class == Class::BFloat => return self.bfloat_binary(op, a, b, dtype, expr.span),
            _ if op.is_comparison() && !dtype.is_float() => return self.compare(predicate(op, is_signed), a, b),
            _ if !dtype.is_integer() => return refuse(&format!("arithmetic on `{dtype}`"), expr.span),
            _ if op.divides() => return self.divide(op, [left, right], [a, b], expr.span),
            BinOp::Min | BinOp::Max => return self.select(self.compare(predicate(op, is_signed), a, b)?, a, b),
            BinOp::And => return self.op(Opcode::And, self.truth(a, dtype)?, self.truth(b, dtype)?),
            BinOp::Or => return self.op(Opcode::Or, self.truth(a, dtype)?, self.truth(b, dtype)?),
            BinOp::Add => Opcode::Add,
            BinOp::Sub => Opcode::Sub,
            _ => Opcode::Mul,
        };
        let result = self.op(opcode, a, b)?;
        // This lets LLVM widen a loop's indices, which is most of what makes their addresses cheap.
        if let Some(instruction) =
            result.as_instruction_value().filter(|_| is_signed && !self.analyzer.may_overflow(expr))
        {
            _ = instruction.set_no_signed_wrap_flag(true);
        }
        Ok(result)
    }

    fn float_binary(&mut self, op: BinOp, a: Value<'c>, b: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        use FloatPredicate::*;
        if dtype.bits == 16 && !dtype.is_scalar() && (op.is_comparison() || matches!(op, BinOp::Min | BinOp::Max)) {
            let float = DType::FLOAT32.with_lanes(dtype.lanes);
            let result = self.float_binary(
                op,
                self.cast(a, dtype, float, span)?,
                self.cast(b, dtype, float, span)?,
                float,
                span,
            )?;
            return if op.is_comparison() { Ok(result) } else { self.cast(result, float, dtype, span) };
        }
        let floor_div = || self.intrinsic("llvm.floor", &[a.get_type()], &[self.op(Opcode::FDiv, a, b)?]);
        let opcode = match op {
            BinOp::Add => Opcode::FAdd,
            BinOp::Sub => Opcode::FSub,
            BinOp::Mul => Opcode::FMul,
            BinOp::Div => return self.op(Opcode::FDiv, a, b),
            BinOp::Mod => return self.op(Opcode::FRem, a, b),
            BinOp::FloorDiv => return floor_div(),
            BinOp::FloorMod => return self.op(Opcode::FSub, a, self.op(Opcode::FMul, floor_div()?, b)?),
            BinOp::Min => return self.select(self.compare_floats(OLT, a, b)?, a, b),
            BinOp::Max => return self.select(self.compare_floats(OGT, a, b)?, a, b),
            BinOp::Eq => return self.compare_floats(OEQ, a, b),
            BinOp::Ne => return self.compare_floats(UNE, a, b),
            BinOp::Lt => return self.compare_floats(OLT, a, b),
            BinOp::Le => return self.compare_floats(OLE, a, b),
            BinOp::Gt => return self.compare_floats(OGT, a, b),
            BinOp::Ge => return self.compare_floats(OGE, a, b),
            BinOp::And | BinOp::Or => return refuse("`and` or `or` of floats", span),
        };
        let result = self.op(opcode, a, b)?;
        if let Some(instruction) = result.as_instruction_value().filter(|_| dtype.bits >= 32) {
            _ = instruction.set_fast_math_flags(FastMathFlags::AllowContract);
        }
        Ok(result)
    }

    fn bfloat_binary(&mut self, op: BinOp, a: Value<'c>, b: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let float = DType::FLOAT32.with_lanes(dtype.lanes);
        let (x, y) = (self.cast(a, dtype, float, span)?, self.cast(b, dtype, float, span)?);
        let result = match op {
            _ if op.is_comparison() || op.is_logical() => return self.float_binary(op, x, y, float, span),
            BinOp::FloorDiv => {
                let quotient = self.bfloat_binary(BinOp::Div, a, b, dtype, span)?;
                self.intrinsic("llvm.floor", &[x.get_type()], &[self.cast(quotient, dtype, float, span)?])?
            }
            BinOp::FloorMod => {
                let quotient = self.bfloat_binary(BinOp::FloorDiv, a, b, dtype, span)?;
                let whole = self.bfloat_binary(BinOp::Mul, quotient, b, dtype, span)?;
                return self.bfloat_binary(BinOp::Sub, a, whole, dtype, span);
            }
            _ => self.float_binary(op, x, y, float, span)?,
        };
        self.cast(result, float, dtype, span)
    }

    fn divide(
        &mut self,
        op: BinOp,
        [left, right]: [&Expr; 2],
        [a, mut b]: [Value<'c>; 2],
        span: Span,
    ) -> Outcome<Value<'c>> {
        let (dtype, is_quotient) = (left.dtype, matches!(op, BinOp::Div | BinOp::FloorDiv));
        let (dividend, divisor) = (self.analyzer.rough_bounds(left), self.analyzer.rough_bounds(right));
        let (zero, one) = (self.int(0, dtype)?, self.int(1, dtype)?);
        if divisor.min <= 0 && divisor.max >= 0 {
            if let Some(active) = self.active(self.ty(DType::BOOL.with_lanes(dtype.lanes), span)?)? {
                b = self.select(active, b, one)?;
            }
            let is_zero = self.compare(IntPredicate::EQ, b, zero)?;
            match self.has_checks {
                true => self.fail_if(is_zero, crate::codegen::division_by_zero(span))?,
                // The processor would end the program.
                false => b = self.select(is_zero, one, b)?,
            }
        }
        if dividend.min >= 0 && divisor.min >= 0 {
            return Ok(self.truncated(a, b, false)?[usize::from(!is_quotient)]);
        }
        let floors = matches!(op, BinOp::FloorDiv | BinOp::FloorMod);
        if let Some(power) = divisor.as_constant().filter(|&divisor| floors && divisor > 0 && divisor.count_ones() == 1)
        {
            return match is_quotient {
                true => self.op(Opcode::AShr, a, self.int(power.trailing_zeros().into(), dtype)?),
                false => self.op(Opcode::And, a, self.int(power - 1, dtype)?),
            };
        }
        if divisor.min <= -1 && divisor.max >= -1 {
            // The least integer over -1 traps. It wraps around to itself, as it does over 1.
            let is_least = self.compare(IntPredicate::EQ, a, self.int(*dtype.int_range().start(), dtype)?)?;
            let overflows = self.op(Opcode::And, is_least, self.compare(IntPredicate::EQ, b, self.int(-1, dtype)?)?)?;
            b = self.select(overflows, one, b)?;
        }
        let [quotient, remainder] = self.truncated(a, b, true)?;
        let truncated = if is_quotient { quotient } else { remainder };
        if !floors {
            return Ok(truncated);
        }
        let signs_differ = self.compare(IntPredicate::SLT, self.op(Opcode::Xor, remainder, b)?, zero)?;
        let was_rounded_up = self.op(Opcode::And, self.compare(IntPredicate::NE, remainder, zero)?, signs_differ)?;
        let floored =
            if is_quotient { self.op(Opcode::Sub, quotient, one)? } else { self.op(Opcode::Add, remainder, b)? };
        self.select(was_rounded_up, floored, truncated)
    }

    /// The quotient that is rounded towards zero, and its remainder.
    fn truncated(&self, a: Value<'c>, b: Value<'c>, is_signed: bool) -> Outcome<[Value<'c>; 2]> {
        if let (Value::IntValue(dividend), Value::IntValue(divisor)) = (a, b)
            && !divisor.is_const()
        {
            let quotient = self.hidden_quotient(dividend, divisor, is_signed)?;
            return Ok([quotient, self.op(Opcode::Sub, a, self.op(Opcode::Mul, quotient, b)?)?]);
        }
        let opcodes = if is_signed { [Opcode::SDiv, Opcode::SRem] } else { [Opcode::UDiv, Opcode::URem] };
        Ok([self.op(opcodes[0], a, b)?, self.op(opcodes[1], a, b)?])
    }

    /// Whether `value` is not zero.
    pub fn truth(&self, value: Value<'c>, dtype: DType) -> Outcome<Value<'c>> {
        match dtype.class {
            _ if dtype.is_bool() => Ok(value),
            Class::BFloat => self.cast(value, dtype, DType::BOOL.with_lanes(dtype.lanes), Span::NONE),
            Class::Float => self.compare_floats(FloatPredicate::UNE, value, value.get_type().const_zero()),
            _ => self.compare(IntPredicate::NE, value, value.get_type().const_zero()),
        }
    }

    pub fn cast(&self, value: Value<'c>, from: DType, to: DType, span: Span) -> Outcome<Value<'c>> {
        use Class::*;
        let ty = self.ty(to, span)?;
        let opcode = match (from.class, to.class) {
            _ if from == to => return Ok(value),
            (BFloat, _) => {
                let float = DType::FLOAT32.with_lanes(from.lanes);
                return self.cast(self.bfloat_to_float(value, float, span)?, float, to, span);
            }
            (Int | UInt | Float, BFloat) => return self.nearest_bfloat(value, from, to, span),
            (Int | UInt | Float | Handle, _) if to.is_bool() => return self.truth(value, from),
            (Int | UInt, Int | UInt) if to.bits == from.bits => return Ok(value),
            (Int | UInt, Int | UInt) if to.bits < from.bits => Opcode::Trunc,
            (Int, Int | UInt) => Opcode::SExt,
            (UInt, Int | UInt) => Opcode::ZExt,
            (Int, Float) => Opcode::SIToFP,
            (UInt, Float) => Opcode::UIToFP,
            (Float, Float) if to.bits < from.bits => Opcode::FPTrunc,
            // LLVM would move a comparison back to the half floats, and then do that a lane at a time.
            (Float, Float) if from.bits == 16 && !from.is_scalar() => {
                let wide = self.builder.build_cast(Opcode::FPExt, value, ty, "")?;
                return self.intrinsic("llvm.arithmetic.fence", &[ty], &[wide]);
            }
            (Float, Float) => Opcode::FPExt,
            // LLVM would make a saturating cast a lane at a time.
            (Float, Int | UInt) if from.bits >= 32 && !from.is_scalar() => {
                let opcode = if to.class == Int || to.bits < 32 { Opcode::FPToSI } else { Opcode::FPToUI };
                let wide = if to.bits < 32 { DType::INT32.with_lanes(to.lanes) } else { to };
                let (mut whole, range) = (self.convert(opcode, value, self.ty(wide, span)?)?, to.int_range());
                for (test, bound, result) in [
                    (FloatPredicate::OGE, range.end() + 1, *range.end()),
                    (FloatPredicate::OLE, *range.start(), *range.start()),
                    (FloatPredicate::UNO, 0, 0),
                ] {
                    let bound = self.constant(Scalar::Float(bound as f64), from, span)?;
                    whole = self.select(self.compare_floats(test, value, bound)?, self.int(result, wide)?, whole)?;
                }
                return self.cast(whole, wide, to, span);
            }
            (Float, Int | UInt) => {
                let name = if to.class == Int { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
                return self.intrinsic(name, &[ty, value.get_type()], &[value]);
            }
            (Int | UInt, Handle) => Opcode::IntToPtr,
            (Handle, Int | UInt) => Opcode::PtrToInt,
            _ => return refuse(&format!("a cast from `{from}` to `{to}`"), span),
        };
        self.convert(opcode, value, ty)
    }
}
