//! Calls to intrinsics.

use super::emitter::{Emitter, Value};
use super::{Outcome, refuse};
use crate::base::dtype::Class;
use crate::base::scalar::Scalar;
use crate::base::{DType, Span};
use crate::tir::abi;
use crate::tir::builtins::Intrinsic::{self, *};
use crate::tir::effects::check_of;
use crate::tir::ir::{Expr, ExprKind};
use inkwell::attributes::AttributeLoc;
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};

/// Where a float function comes from.
enum Provider {
    Llvm(&'static str),
    Libm,
}

fn provider(intrinsic: Intrinsic) -> Option<Provider> {
    Some(match intrinsic {
        Round | Nearbyint => Provider::Llvm("roundeven"),
        Exp2 | Log | Log2 | Log10 | Sqrt | Sin | Cos | Fabs | Floor | Ceil | Trunc | Pow | Copysign | Fma => {
            Provider::Llvm(intrinsic.signature().name)
        }
        Erf | Log1p | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Fmod | Atan2 | Hypot => {
            Provider::Libm
        }
        _ => return None,
    })
}

impl<'c> Emitter<'c, '_> {
    pub fn builtin(&mut self, call: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Outcome<Value<'c>> {
        let (dtype, span) = (call.dtype, call.span);
        let refused = || refuse(&format!("`{}` here", intrinsic.signature().path()), span);
        let lanes = |from: u16| (from..).take(dtype.lanes.count.into()).map(i128::from).collect::<Vec<_>>();
        match (intrinsic, args) {
            (Likely | ThreadInvariant, [inner]) => self.expr(inner),
            (Checked, _) => {
                let Some((condition, fault)) = check_of(call) else { return refused() };
                let (holds, yes) = (self.decision(condition)?, self.int(1, DType::BOOL)?);
                let mut fails = self.op(Opcode::Xor, holds, yes)?;
                if let Some(mask) = self.frame.mask {
                    fails = self.op(Opcode::And, fails, self.any(mask)?)?;
                }
                self.fail_if(fails, fault)?;
                Ok(if self.frame.mask.is_some() { holds } else { yes })
            }
            (IfThenElse, [condition, then, otherwise]) => self.choose(condition, then, otherwise),
            (Assume | Undef, _) => self.int(0, dtype),
            (Vectorlow | Vectorcombine, _) => self.shuffle(args, &lanes(0), dtype, span),
            (Vectorhigh, [vector]) => self.shuffle(args, &lanes(vector.dtype.lanes.count / 2), dtype, span),
            (AddressOf, [element]) => match &element.kind {
                ExprKind::Load(access) => self.address(access, span),
                _ => refused(),
            },
            (AccessPtr, [element, data, offset, ..]) if data.dtype.is_handle() && offset.dtype.is_scalar() => {
                let (pointer, offset) = (self.expr(data)?, self.expr_as(offset, DType::INT64)?);
                self.offset_by(pointer, self.op(Opcode::Mul, offset, self.int(element.dtype.bytes(), DType::INT64)?)?)
            }
            (Isnullptr, [pointer]) if pointer.dtype.is_handle() => {
                let pointer = self.expr(pointer)?;
                self.compare(IntPredicate::EQ, pointer, pointer.get_type().const_zero())
            }
            (Reinterpret, [inner]) if dtype.is_handle() || inner.dtype.is_handle() => self.expr_as(inner, dtype),
            (Reinterpret, [inner])
                if dtype.bytes() == inner.dtype.bytes() && !dtype.is_bool() && !inner.dtype.is_bool() =>
            {
                let value = self.expr(inner)?;
                self.convert(Opcode::BitCast, value, self.ty(dtype, span)?)
            }
            (StructGet, [of, index, field]) if of.dtype.is_handle() && dtype.is_scalar() => {
                let Some((offset, stored)) = abi::locate(index, field, dtype) else { return refused() };
                let base = self.expr(of)?;
                let place = self.offset_by(base, self.int(offset, DType::INT64)?)?;
                self.cast(self.read(place, stored, span)?, stored, dtype, span)
            }
            (CallExtern | CallPureExtern, [name, args @ ..]) => match &name.kind {
                ExprKind::Str(symbol) => self.call_symbol(symbol, args, call),
                _ => refused(),
            },
            (Isnan, [x]) if x.dtype.is_float() => {
                let x = self
                    .expr_as(x, if x.dtype.bits < 32 { DType::FLOAT32.with_lanes(x.dtype.lanes) } else { x.dtype })?;
                self.compare_floats(FloatPredicate::UNO, x, x)
            }
            (Isnan, [x]) if x.dtype.is_integer() => self.int(0, dtype),
            (Floor | Ceil | Trunc | Round | Nearbyint, [x]) if dtype.is_integer() => self.expr(x),
            _ if dtype.is_float() => self.float_function(intrinsic, args, dtype, span)?.map_or_else(refused, Ok),
            _ if dtype.is_integer() && args.iter().all(|arg| arg.dtype.is_integer()) => {
                self.integer_function(intrinsic, args, dtype, span)?.map_or_else(refused, Ok)
            }
            _ => refused(),
        }
    }

    fn float_function(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Expr],
        dtype: DType,
        span: Span,
    ) -> Outcome<Option<Value<'c>>> {
        if !args.iter().all(|arg| arg.dtype.is_number()) {
            return Ok(None);
        }
        // A 16-bit float is computed as a `float32`, and rounded once.
        let wide = if dtype.bits < 32 { DType::FLOAT32.with_lanes(dtype.lanes) } else { dtype };
        let ty = self.ty(wide, span)?;
        let values = args.iter().map(|arg| self.expr_as(arg, wide)).collect::<Outcome<Vec<_>>>()?;
        let number = |value: f64| self.constant(Scalar::Float(value), wide, span);
        let exp = |x: Value<'c>| {
            if wide.bits == 32 { self.exponential(x, wide, span) } else { self.intrinsic("llvm.exp", &[ty], &[x]) }
        };
        let result = match (intrinsic, &values[..], provider(intrinsic)) {
            (Exp, &[x], _) => exp(x)?,
            (Log, &[x], _) if wide.bits == 32 => self.logarithm(x, wide, span)?,
            (Erf, &[x], _) if wide.bits == 32 => self.error_function(x, wide, span)?,
            (Tanh, &[x], _) if wide.bits == 32 => self.hyperbolic_tangent(x, wide, span)?,
            (Asin, &[x], _) if wide.bits == 32 => self.inverse_sine(x, wide, span)?,
            (Acos, &[x], _) if wide.bits == 32 => self.inverse_cosine(x, wide, span)?,
            (Rsqrt, &[x], _) => self.op(Opcode::FDiv, number(1.0)?, self.intrinsic("llvm.sqrt", &[ty], &[x])?)?,
            (Exp10, &[x], _) => self.intrinsic("llvm.pow", &[ty], &[number(10.0)?, x])?,
            (Sigmoid, &[x], _) => {
                // `exp(-x)` would overflow while the result is still above zero.
                let is_negative = self.compare_floats(FloatPredicate::OLT, x, number(0.0)?)?;
                let decay = exp(self.select(is_negative, x, self.op(Opcode::FSub, number(0.0)?, x)?)?)?;
                let above = self.select(is_negative, decay, number(1.0)?)?;
                self.op(Opcode::FDiv, above, self.op(Opcode::FAdd, number(1.0)?, decay)?)?
            }
            (Ldexp, &[x, power], _) => {
                let power = self.cast(power, wide, DType::INT32.with_lanes(wide.lanes), span)?;
                self.libm("ldexp", &[x, power], wide, span)?
            }
            (.., Some(Provider::Llvm(name))) => self.intrinsic(&format!("llvm.{name}"), &[ty], &values)?,
            (.., Some(Provider::Libm)) => self.libm(intrinsic.signature().name, &values, wide, span)?,
            (Nextafter, ..) if wide == dtype => self.libm("nextafter", &values, wide, span)?,
            _ => return Ok(None),
        };
        self.cast(result, wide, dtype, span).map(Some)
    }

    fn libm(&mut self, name: &str, args: &[Value<'c>], dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let (name, element) =
            (format!("{name}{}", if dtype.bits == 32 { "f" } else { "" }), self.ty(dtype.element(), span)?);
        self.by_lanes(self.ty(dtype, span)?, |this, lane| {
            let args = args.iter().map(|&arg| this.lane(arg, lane)).collect::<Outcome<Vec<_>>>()?;
            let function = this.external(&name, Some(element), &args);
            // Nothing reads `errno`, so the call may be moved or dropped.
            ["memory", "nounwind", "willreturn"]
                .into_iter()
                .for_each(|name| this.mark(function, AttributeLoc::Function, name, 0));
            this.call(function, &args)
        })
    }

    fn integer_function(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Expr],
        dtype: DType,
        span: Span,
    ) -> Outcome<Option<Value<'c>>> {
        let wide = DType::INT64.with_lanes(dtype.lanes);
        let all_as = |this: &mut Self, dtype: DType| {
            args.iter().map(|arg| this.expr_as(arg, dtype)).collect::<Outcome<Vec<_>>>()
        };
        let own = match (intrinsic, args.first()) {
            (Clz, Some(first)) => first.dtype,
            (QMultiplyShift | GetActiveLaneMask, _) => wide,
            (Dp4a, _) => return self.dot_product(args).map(Some),
            _ => dtype,
        };
        let values = all_as(self, own)?;
        let (ty, int) = (self.ty(own, span)?, |value: i128| self.int(value, own));
        let result = match (intrinsic, &values[..]) {
            (BitwiseAnd, &[x, y]) => self.op(Opcode::And, x, y)?,
            (BitwiseOr, &[x, y]) => self.op(Opcode::Or, x, y)?,
            (BitwiseXor, &[x, y]) => self.op(Opcode::Xor, x, y)?,
            (BitwiseNot, &[x]) => self.op(Opcode::Xor, x, int(-1)?)?,
            (Popcount, &[x]) => self.intrinsic("llvm.ctpop", &[ty], &[x])?,
            (Clz, &[x]) => self.intrinsic("llvm.ctlz", &[ty], &[x, self.int(0, DType::BOOL)?])?,
            (ShiftLeft | ShiftRight, &[x, y]) => {
                // In LLVM a shift by the width or more has no value. Here it shifts everything out.
                let last = int(i128::from(own.bits) - 1)?;
                let is_inside = self.compare(IntPredicate::ULE, y, last)?;
                match (intrinsic, own.class) {
                    (ShiftRight, Class::Int) => self.op(Opcode::AShr, x, self.select(is_inside, y, last)?)?,
                    (ShiftRight, _) => self.select(is_inside, self.op(Opcode::LShr, x, y)?, int(0)?)?,
                    _ => self.select(is_inside, self.op(Opcode::Shl, x, y)?, int(0)?)?,
                }
            }
            (QMultiplyShift, &[x, y, point, shift]) => {
                let (product, right) = (self.op(Opcode::Mul, x, y)?, self.op(Opcode::Sub, point, shift)?);
                // A shift by 64 or more has no value, so each is chosen only where its count is less.
                let (halves, left) = (self.op(Opcode::Sub, right, int(1)?)?, self.op(Opcode::Sub, shift, point)?);
                let is_short = |count| self.compare(IntPredicate::ULT, count, int(64)?);
                let rounded = self.op(Opcode::Add, self.op(Opcode::AShr, product, halves)?, int(1)?)?;
                let larger = self.select(is_short(left)?, self.op(Opcode::Shl, product, left)?, int(0)?)?;
                self.select(is_short(halves)?, self.op(Opcode::AShr, rounded, int(1)?)?, larger)?
            }
            (GetActiveLaneMask, &[base, limit]) => {
                let lanes = self.by_lanes(ty, |this, lane| this.int(lane as i128, DType::INT64))?;
                let active = self.compare(IntPredicate::SLT, self.op(Opcode::Add, base, lanes)?, limit)?;
                return self.cast(active, DType::BOOL.with_lanes(dtype.lanes), dtype, span).map(Some);
            }
            _ => return Ok(None),
        };
        self.cast(result, own, dtype, span).map(Some)
    }

    fn dot_product(&mut self, args: &[Expr]) -> Outcome<Value<'c>> {
        let [a, b, start @ ..] = args else { return refuse("this `T.dp4a`", Span::NONE) };
        if a.dtype.lanes != b.dtype.lanes {
            return refuse("a dot product of unequal vectors", a.span);
        }
        let wide = DType::INT32.with_lanes(a.dtype.lanes);
        let (a, b) = (self.expr_as(a, wide)?, self.expr_as(b, wide)?);
        let products = self.op(Opcode::Mul, a, b)?;
        let first = if let [start] = start { self.expr_as(start, DType::INT32)? } else { self.status(0).into() };
        (0..wide.lanes.count.into()).try_fold(first, |sum, lane| self.op(Opcode::Add, sum, self.lane(products, lane)?))
    }
}
