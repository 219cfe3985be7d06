//! `exp`, `log`, `erf`, `tanh`, `asin` and `acos` of `float32` as plain arithmetic. The C library's take one lane at a
//! time, and stop a loop from being vectorized. These are within two units in the last place.
//!
//! A polynomial is listed from its highest power. Each was fitted to have the least worst error in its function's result.

use super::Outcome;
use super::emitter::{Emitter, Value};
use crate::base::scalar::Scalar;
use crate::base::{DType, Span};
use inkwell::FloatPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E, PI};

/// Adding this rounds a small float to a whole number, and leaves that number in the sum's lowest bits.
const ROUNDER: f32 = (3 << 22) as f32;
/// The start of `ln 2`, short enough that its product with any exponent is exact.
const LN_2_HIGH: f64 = 710.0 / 1024.0;
/// Beyond these the result is zero and infinity.
const LIMITS: [f64; 2] = [-104.0, 89.0];

/// `erf(x) / x - 1` in `x * x`, below 1.
const ERF_NEAR_ZERO: &[f64] = &[
    7.853861129e-05,
    -8.010193688e-04,
    5.188327711e-03,
    -2.685381196e-02,
    1.128358515e-01,
    -3.761262582e-01,
    1.283791657e-01,
];
/// `log(1 - erf(x))` from 1 to 4, after which `erf` rounds to 1.
const ERF_TAIL: &[f64] = &[
    -2.169758925e-05,
    4.414723247e-04,
    -4.205282954e-03,
    2.521033438e-02,
    -1.084220902e-01,
    -6.332164064e-01,
    -1.129580306,
    1.884665985e-04,
];
/// `(tanh(x) / x - 1) / (x * x)` in `x * x`, below 0.625.
const TANH_NEAR_ZERO: &[f64] =
    &[-5.717042340e-03, 2.065058493e-02, -5.374349738e-02, 1.333149128e-01, -3.333328392e-01];
/// `(asin(x) / x - 1) / (x * x)` in `x * x`, up to 0.5.
const ASIN_NEAR_ZERO: &[f64] = &[4.221854614e-02, 2.414761186e-02, 4.547709712e-02, 7.495241777e-02, 1.666675393e-01];
/// `(log(1 + x) - x) / (x * x)`, with `1 + x` within a factor of the square root of 2 from 1.
const LOG_NEAR_ONE: &[f64] = &[
    -7.823381621e-02,
    1.300483858e-01,
    -1.320879707e-01,
    1.416346831e-01,
    -1.661115007e-01,
    2.000301563e-01,
    -2.500152206e-01,
    3.333330829e-01,
    -4.999998916e-01,
];

impl<'c> Emitter<'c, '_> {
    fn multiply_add(&self, a: Value<'c>, b: Value<'c>, c: Value<'c>) -> Outcome<Value<'c>> {
        self.intrinsic("llvm.fmuladd", &[a.get_type()], &[a, b, c])
    }

    fn polynomial(&self, coefficients: &[f64], x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        coefficients[1..]
            .iter()
            .try_fold(number(coefficients[0])?, |sum, &next| self.multiply_add(sum, x, number(next)?))
    }

    /// An odd function that is `x + x * near(x * x)` below `limit`, and `far(|x|)` from there on.
    fn odd(
        &self,
        x: Value<'c>,
        limit: Value<'c>,
        near: impl Fn(Value<'c>) -> Outcome<Value<'c>>,
        far: impl Fn(Value<'c>) -> Outcome<Value<'c>>,
    ) -> Outcome<Value<'c>> {
        let size = self.intrinsic("llvm.fabs", &[x.get_type()], &[x])?;
        let small = self.multiply_add(size, near(self.op(Opcode::FMul, x, x)?)?, size)?;
        // A NaN fails the test, and so stays.
        let chosen = self.select(self.compare_floats(FloatPredicate::OGE, size, limit)?, far(size)?, small)?;
        self.intrinsic("llvm.copysign", &[x.get_type()], &[chosen, x])
    }

    pub fn error_function(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        let far = |size: Value<'c>| {
            let size =
                self.select(self.compare_floats(FloatPredicate::OLT, size, number(4.0)?)?, size, number(4.0)?)?;
            self.op(
                Opcode::FSub,
                number(1.0)?,
                self.exponential(self.polynomial(ERF_TAIL, size, dtype, span)?, dtype, span)?,
            )
        };
        self.odd(x, number(1.0)?, |square| self.polynomial(ERF_NEAR_ZERO, square, dtype, span), far)
    }

    pub fn hyperbolic_tangent(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        let near =
            |square: Value<'c>| self.op(Opcode::FMul, square, self.polynomial(TANH_NEAR_ZERO, square, dtype, span)?);
        let far = |size: Value<'c>| {
            let below = self.op(
                Opcode::FAdd,
                self.exponential(self.op(Opcode::FAdd, size, size)?, dtype, span)?,
                number(1.0)?,
            )?;
            self.op(Opcode::FSub, number(1.0)?, self.op(Opcode::FDiv, number(2.0)?, below)?)
        };
        self.odd(x, number(0.625)?, near, far)
    }

    /// Whether `|x|` is over 0.5, and then half of `acos(|x|)`, or else `asin(|x|)`. One polynomial gives both.
    fn small_angle(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<[Value<'c>; 2]> {
        let (ty, number) = (x.get_type(), |value: f64| self.constant(Scalar::Float(value), dtype, span));
        let size = self.intrinsic("llvm.fabs", &[ty], &[x])?;
        let is_far = self.compare_floats(FloatPredicate::OGT, size, number(0.5)?)?;
        let halved = self.multiply_add(size, number(-0.5)?, number(0.5)?)?;
        let square = self.select(is_far, halved, self.op(Opcode::FMul, x, x)?)?;
        let sine = self.select(is_far, self.intrinsic("llvm.sqrt", &[ty], &[halved])?, size)?;
        let excess = self.op(Opcode::FMul, square, self.polynomial(ASIN_NEAR_ZERO, square, dtype, span)?)?;
        Ok([is_far, self.multiply_add(sine, excess, sine)?])
    }

    /// `turn + factor * angle`, with the part of `turn` that a `float32` cannot hold added last.
    fn turned(&self, turn: f64, [factor, angle]: [Value<'c>; 2], dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let (high, number) = (f64::from(turn as f32), |value: f64| self.constant(Scalar::Float(value), dtype, span));
        self.op(Opcode::FAdd, self.multiply_add(factor, angle, number(high)?)?, number(turn - high)?)
    }

    pub fn inverse_sine(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let [is_far, angle] = self.small_angle(x, dtype, span)?;
        let far = self.turned(FRAC_PI_2, [self.constant(Scalar::Float(-2.0), dtype, span)?, angle], dtype, span)?;
        self.intrinsic("llvm.copysign", &[x.get_type()], &[self.select(is_far, far, angle)?, x])
    }

    pub fn inverse_cosine(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        let [is_far, angle] = self.small_angle(x, dtype, span)?;
        let is_negative = self.compare_floats(FloatPredicate::OLT, x, number(0.0)?)?;
        let near =
            self.turned(FRAC_PI_2, [self.select(is_negative, number(1.0)?, number(-1.0)?)?, angle], dtype, span)?;
        let behind = self.turned(PI, [number(-2.0)?, angle], dtype, span)?;
        self.select(is_far, self.select(is_negative, behind, self.op(Opcode::FAdd, angle, angle)?)?, near)
    }

    /// With `x = 2**n * (1 + f)`, the result is `n * ln 2 + log(1 + f)`.
    pub fn logarithm(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let (ty, whole) = (x.get_type(), DType::INT32.with_lanes(dtype.lanes));
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        let is = |test: FloatPredicate, bound: f64| self.compare_floats(test, x, number(bound)?);
        // A number below the normal floats is scaled into them first.
        let is_tiny = is(FloatPredicate::OLT, f32::MIN_POSITIVE.into())?;
        let normal = self.select(is_tiny, self.op(Opcode::FMul, x, number((1 << 23).into())?)?, x)?;
        let bits = self.convert(Opcode::BitCast, normal, self.ty(whole, span)?)?;
        let from_least = self.op(Opcode::Sub, bits, self.int((FRAC_1_SQRT_2 as f32).to_bits().into(), whole)?)?;
        let exponent = self.op(Opcode::AShr, from_least, self.int(23, whole)?)?;
        let mantissa = self.op(Opcode::Sub, bits, self.op(Opcode::Shl, exponent, self.int(23, whole)?)?)?;
        let f = self.op(Opcode::FSub, self.convert(Opcode::BitCast, mantissa, ty)?, number(1.0)?)?;
        let n = self.op(
            Opcode::FSub,
            self.convert(Opcode::SIToFP, exponent, ty)?,
            self.select(is_tiny, number(23.0)?, number(0.0)?)?,
        )?;

        let low = self.op(Opcode::FMul, n, number(LN_2 - LN_2_HIGH)?)?;
        let rest =
            self.multiply_add(self.op(Opcode::FMul, f, f)?, self.polynomial(LOG_NEAR_ONE, f, dtype, span)?, low)?;
        let result = self.multiply_add(n, number(LN_2_HIGH)?, self.op(Opcode::FAdd, f, rest)?)?;
        let at_or_below_zero =
            self.select(is(FloatPredicate::OEQ, 0.0)?, number(f64::NEG_INFINITY)?, number(f64::NAN)?)?;
        let finite = self.select(is(FloatPredicate::OGT, 0.0)?, result, at_or_below_zero)?;
        self.select(is(FloatPredicate::OEQ, f64::INFINITY)?, x, finite)
    }

    /// With `x = n * ln 2 + r`, the result is `2**n` times the Taylor series of `exp(r)`.
    pub fn exponential(&self, x: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let (ty, whole) = (x.get_type(), DType::INT32.with_lanes(dtype.lanes));
        let number = |value: f64| self.constant(Scalar::Float(value), dtype, span);
        let fused = |a: Value<'c>, b: Value<'c>, c: Value<'c>| self.multiply_add(a, b, c);

        // A NaN fails both tests, and so stays.
        let [least, most] = [number(LIMITS[0])?, number(LIMITS[1])?];
        let x = self.select(self.compare_floats(FloatPredicate::OLT, x, least)?, least, x)?;
        let x = self.select(self.compare_floats(FloatPredicate::OGT, x, most)?, most, x)?;

        let rounded = fused(x, number(LOG2_E)?, number(ROUNDER.into())?)?;
        let n = self.op(Opcode::FSub, rounded, number(ROUNDER.into())?)?;
        let r = fused(n, number(LN_2_HIGH - LN_2)?, fused(n, number(-LN_2_HIGH)?, x)?)?;
        let series =
            self.polynomial(&[5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0].map(f64::recip), r, dtype, span)?;

        // `2**n` is applied in two halves, since it may be outside the normal floats when the result is not.
        let bits = self.convert(Opcode::BitCast, rounded, self.ty(whole, span)?)?;
        let exponent = self.op(Opcode::Sub, bits, self.int(ROUNDER.to_bits().into(), whole)?)?;
        let half = self.op(Opcode::AShr, exponent, self.int(1, whole)?)?;
        [half, self.op(Opcode::Sub, exponent, half)?].into_iter().try_fold(series, |result, part| {
            let biased =
                self.op(Opcode::Shl, self.op(Opcode::Add, part, self.int(127, whole)?)?, self.int(23, whole)?)?;
            self.op(Opcode::FMul, result, self.convert(Opcode::BitCast, biased, ty)?)
        })
    }
}
