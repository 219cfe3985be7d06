//! The intrinsics that have a value.

use super::Outcome;
use super::arithmetic::Known;
use super::expr::{lane, lanes_of};
use super::function::Emitter;
use super::library::{computed, is_short_float, unsigned};
use super::text::{Pointee, Space, Text};
use crate::base::DType;
use crate::tir::builtins::Intrinsic::{self, *};
use crate::tir::effects::check_of;
use crate::tir::ir::*;

/// The function of C's maths library that an intrinsic is.
fn maths_function(intrinsic: Intrinsic) -> Option<&'static str> {
    match intrinsic {
        Round | Nearbyint => Some("rint"),
        Exp | Exp2 | Exp10 | Erf | Log | Log2 | Log10 | Log1p | Sqrt | Sin | Cos | Tan | Asin | Acos | Atan | Sinh
        | Cosh | Tanh | Asinh | Acosh | Atanh | Fabs | Floor | Ceil | Trunc | Pow | Fmod | Atan2 | Hypot | Copysign
        | Nextafter | Ldexp | Fma => Some(intrinsic.signature().name),
        _ => None,
    }
}

impl Emitter<'_, '_> {
    pub fn intrinsic(&mut self, call: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Outcome<Vec<Text>> {
        let (dtype, count) = (call.dtype, lanes_of(call.dtype));
        let are_all = |test: fn(DType) -> bool| args.iter().all(|arg| test(arg.dtype));
        let is_whole_number = dtype.is_integer() && !dtype.is_bool() && are_all(DType::is_integer);
        Ok(match (intrinsic, args) {
            (IfThenElse, [condition, then, otherwise]) => self.choice(condition, then, otherwise)?,
            (Likely | ThreadInvariant, [inner]) => self.value(inner)?,
            (Checked, _) => {
                let (condition, fault) = check_of(call).ok_or_else(|| self.refuse("this `T.checked`", call.span))?;
                let holds = self.scalar_as(condition, DType::BOOL)?;
                vec![self.reporting_zero(holds, DType::BOOL, &fault)]
            }
            (Undef, _) => vec![self.library().zero(dtype); count],
            (Vectorlow, [vector]) => self.value(vector)?.into_iter().take(count).collect(),
            (Vectorhigh, [vector]) => self.value(vector)?.split_off(lanes_of(vector.dtype) / 2),
            (Vectorcombine, _) => self.joined(args)?,
            (Reinterpret, [inner]) => self.reinterpret(call, inner)?,
            (AddressOf, [element]) => match &element.kind {
                ExprKind::Load(access) => vec![self.address(access, element.span)?],
                _ => return Err(self.refuse("the address of what is not an element of a buffer", call.span)),
            },
            (AccessPtr, [unit, data, offset, ..]) => vec![self.offset_pointer(data, unit.dtype, offset)?],
            (Isnullptr, [pointer]) => vec![self.pointer(pointer)?.0.infix("==", &Text::name(0))],
            (CallExtern | CallPureExtern, _) => vec![self.call_for_value(call)?],
            (WarpActivemask, []) | (WarpShuffle | WarpShuffleUp | WarpShuffleDown, [_, _, _, _, _]) => {
                self.warp_operation(call, intrinsic, args)?
            }
            (GetActiveLaneMask, [base, limit]) if dtype.is_integer() => {
                let (base, limit) = (self.scalar_as(base, DType::INT64)?, self.scalar_as(limit, DType::INT64)?);
                let (base, limit) = (self.share(base, DType::INT64), self.share(limit, DType::INT64));
                (0..count).map(|at| self.library().cast(base.plus(at).infix("<", &limit), DType::BOOL, dtype)).collect()
            }
            (Dp4a, [a, b, rest @ ..]) if is_whole_number && a.dtype.lanes == b.dtype.lanes => {
                vec![self.dot_product(a, b, rest.first())?]
            }
            (QMultiplyShift, [_, _, _, _]) if are_all(|own| own.element() == DType::INT32) => {
                self.each_lane(call, args, |this, values| this.library().fixed_point_product(values))?
            }
            (BitwiseAnd | BitwiseOr | BitwiseXor, [_, _]) if are_all(DType::is_integer) => {
                let operator = [(BitwiseAnd, "&"), (BitwiseOr, "|")].into_iter().find(|(own, _)| *own == intrinsic);
                let operator = operator.map_or("^", |(_, operator)| operator);
                self.each_lane(call, args, |_, values| values[0].infix(operator, &values[1]))?
            }
            (BitwiseNot, [_]) if dtype.is_bool() => self.each_lane(call, args, |_, values| values[0].prefix("!"))?,
            (BitwiseNot, [_]) if is_whole_number => self.each_lane(call, args, |this, values| match dtype.bits {
                ..32 => values[0].prefix("~").cast(this.library().ty(dtype)),
                _ => values[0].prefix("~"),
            })?,
            (ShiftLeft | ShiftRight, [a, b]) if is_whole_number => {
                let (known, is_left) = (self.known(call, a, b, true), intrinsic == ShiftLeft);
                self.each_lane(call, args, |this, values| {
                    this.library().shift(is_left, dtype, &values[0], &values[1], known)
                })?
            }
            (Popcount | Clz, [x]) if is_whole_number && !x.dtype.is_bool() => {
                self.each_lane(call, args, |this, values| {
                    let bits = values[0].cast(this.library().ty(unsigned(x.dtype.bits)));
                    this.syntax.count_bits(intrinsic, &bits, x.dtype.bits).cast(this.library().ty(dtype))
                })?
            }
            (Isnan, [x]) if x.dtype.is_number() => self.each_lane(call, args, |this, values| {
                let ty = this.library().ty(x.dtype);
                let name = format!("irc_is_nan_{}", computed(x.dtype));
                let test = this.library().function(name, "bool", &format!("{ty} x"), |_| "return x != x;".into());
                Text::call(&test, values)
            })?,
            (Floor | Ceil | Trunc | Round | Nearbyint, [x]) if dtype.is_integer() => self.value(x)?,
            (Nextafter, _) if is_short_float(dtype) => {
                return Err(self.refuse(format!("`T.nextafter` of a `{}`", dtype.element()), call.span));
            }
            _ if (matches!(intrinsic, Rsqrt | Sigmoid) || maths_function(intrinsic).is_some())
                && (dtype.is_number() && !args.is_empty() && are_all(DType::is_number)) =>
            {
                self.each_lane(call, args, |this, values| this.maths(intrinsic, dtype, args, values))?
            }
            _ => return Err(self.refuse(format!("`{}`", intrinsic.signature().path()), call.span)),
        })
    }

    fn each_lane(
        &mut self,
        call: &Expr,
        args: &[Expr],
        mut apply: impl FnMut(&mut Self, &[Text]) -> Text,
    ) -> Outcome<Vec<Text>> {
        let values = args.iter().map(|arg| self.value(arg)).collect::<Outcome<Vec<_>>>()?;
        let operands = |at: usize| values.iter().map(|value| lane(value, at).clone()).collect::<Vec<_>>();
        Ok((0..lanes_of(call.dtype)).map(|at| apply(self, &operands(at))).collect())
    }

    /// A function of integers is computed in doubles, as the interpreter does.
    fn maths(&mut self, intrinsic: Intrinsic, dtype: DType, args: &[Expr], values: &[Text]) -> Text {
        let (library, real) = (self.library(), if dtype.is_float() { computed(dtype) } else { DType::FLOAT64 });
        let mut operands = Vec::new();
        for (at, (value, arg)) in values.iter().zip(args).enumerate() {
            let is_exponent = intrinsic == Ldexp && at == 1;
            let through = if is_exponent && arg.dtype.element() == DType::INT32 { DType::INT32 } else { real };
            let value = library.cast(value.clone(), arg.dtype, through);
            operands.push(if is_exponent { library.cast(value, through, DType::INT32) } else { value });
        }
        let one = library.literal(crate::base::scalar::Scalar::Int(1), real);
        let result = match maths_function(intrinsic) {
            Some(name) => Text::call(&library.maths(name, real), &operands),
            None if intrinsic == Rsqrt => one.infix("/", &Text::call(&library.maths("sqrt", real), &operands)),
            None => {
                let (ty, exp) = (library.ty(real), library.maths("exp", real));
                let body = match real {
                    DType::FLOAT64 => "return 1.0 / (1.0 + exp(-x));".to_owned(),
                    // That formula overflows a float while its result, worked out in doubles, is still above zero.
                    _ => format!("{ty} e = {exp}(x < 0 ? x : -x);\nreturn (x < 0 ? e : {one}) / ({one} + e);"),
                };
                Text::call(
                    &library.function(format!("irc_sigmoid_{real}"), ty, &format!("{ty} x"), |_| body),
                    &operands,
                )
            }
        };
        library.cast(result, real, dtype)
    }

    fn dot_product(&mut self, a: &Expr, b: &Expr, start: Option<&Expr>) -> Outcome<Text> {
        let (int, known) = (DType::INT32, Known::nothing(DType::INT32));
        let mut sum = self.scalar_as(start.unwrap_or(&Expr::int(0, int)), int)?;
        let wide = int.with_lanes(a.dtype.lanes);
        for (x, y) in self.value_as(a, wide)?.iter().zip(&self.value_as(b, wide)?) {
            let may_overflow = a.dtype.bits + b.dtype.bits >= 32;
            let product = self.library().binary(BinOp::Mul, int, x, y, Known { may_overflow, ..known });
            sum = self.library().binary(BinOp::Add, int, &sum, &product, known);
        }
        Ok(sum)
    }

    fn reinterpret(&mut self, call: &Expr, inner: &Expr) -> Outcome<Vec<Text>> {
        let (from, to) = (inner.dtype, call.dtype);
        let is_plain = |dtype: DType| dtype.is_handle() || dtype.is_number() && !dtype.is_bool();
        if from == to {
            return self.value(inner);
        } else if !is_plain(from) || !is_plain(to) || from.bytes() != to.bytes() {
            return Err(self.refuse(format!("`T.reinterpret` from `{from}` to `{to}`"), call.span));
        }
        let (source, result) = (unsigned(from.bits), unsigned(to.bits));
        let mut parts = Vec::new();
        for value in self.value(inner)? {
            let library = self.library();
            let bits = if from.is_handle() { value.cast(library.ty(source)) } else { library.bits_of(value, from) };
            parts.push(if from.bits > to.bits { self.share(bits, source) } else { bits });
        }
        let library = self.library();
        let shifted = |value: Text, operator: &str, by: usize| {
            if by == 0 { value } else { value.infix(operator, &Text::name(by)) }
        };
        let (from_bits, to_bits, ty) = (usize::from(from.bits), usize::from(to.bits), library.ty(result));
        // The first lane has the least significant bits.
        let lane = |at: usize| {
            let first = at * to_bits / from_bits;
            let bits = match from_bits.cmp(&to_bits) {
                std::cmp::Ordering::Equal => parts[at].clone(),
                std::cmp::Ordering::Greater => shifted(parts[first].clone(), ">>", at * to_bits % from_bits).cast(ty),
                std::cmp::Ordering::Less => (1..to_bits / from_bits).fold(parts[first].cast(ty), |all, part| {
                    all.infix("|", &shifted(parts[first + part].cast(ty), "<<", part * from_bits))
                }),
            };
            let anything = Pointee { is_punned: true, ..Pointee::new(Space::Global, DType::VOID) };
            match to.is_handle() {
                true => bits.cast(&library.pointer_type(anything)).pointing_to(anything),
                false => library.with_bits(bits, to),
            }
        };
        Ok((0..lanes_of(to)).map(lane).collect())
    }
}
