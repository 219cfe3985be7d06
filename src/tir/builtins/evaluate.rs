//! What the intrinsics compute that need nothing but one lane of each argument.

use super::Intrinsic::{self, *};
use crate::base::DType;
use crate::base::scalar::{self, Scalar};

fn float_function(intrinsic: Intrinsic, [x, y, z]: [f64; 3]) -> Option<f64> {
    Some(match intrinsic {
        Exp => x.exp(),
        Exp2 => x.exp2(),
        Exp10 => libm::exp10(x),
        Erf => libm::erf(x),
        Log => x.ln(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Fabs => x.abs(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round | Nearbyint => x.round_ties_even(),
        Pow => x.powf(y),
        Fmod => x % y,
        Atan2 => x.atan2(y),
        Hypot => x.hypot(y),
        Copysign => x.copysign(y),
        Ldexp => libm::ldexp(x, y as i32),
        Fma => x.mul_add(y, z),
        _ => return None,
    })
}

impl Intrinsic {
    /// Whether [`Intrinsic::evaluate`] knows it. This tries it, on values that every one of them takes.
    pub fn is_evaluated(self) -> bool {
        self.evaluate([Scalar::Int(1); 4], DType::INT32, DType::INT32, 0).is_some()
    }

    /// One lane of a call that gives `dtype`, and whose first argument is an `operand`. It is `None` for an intrinsic
    /// of another kind.
    #[inline]
    pub fn evaluate(self, values: [Scalar; 4], operand: DType, dtype: DType, lane: usize) -> Option<Scalar> {
        let whole = |value: Scalar| if let Scalar::Int(value) = value { value } else { 0 };
        let ([x, y, z, w], bits) = (values.map(whole), u32::from(operand.bits));
        // A shift by the width or more is undefined in C. Here it shifts everything out.
        let shift = u32::try_from(y).map_or(bits, |shift| shift.min(bits));
        let unsigned = x as u128 & ((1 << bits) - 1);
        Some(Scalar::Int(scalar::wrap(
            match self {
                _ if !dtype.is_number() => return None,
                BitwiseAnd => x & y,
                BitwiseOr => x | y,
                BitwiseXor => x ^ y,
                BitwiseNot => !x,
                ShiftLeft => x << shift,
                ShiftRight => x >> shift,
                Popcount => unsigned.count_ones().into(),
                Clz => (unsigned.leading_zeros() - (128 - bits)).into(),
                Isnan => values[0].as_f64().is_nan().into(),
                Isnullptr => (x == 0).into(),
                GetActiveLaneMask if dtype.is_integer() => (x + (lane as i128) < y).into(),
                QMultiplyShift => match z - w {
                    right @ 1..=127 => ((x.wrapping_mul(y) >> (right - 1)).wrapping_add(1)) >> 1,
                    right @ -127..=0 => x.wrapping_mul(y) << -right,
                    _ => 0,
                },
                Floor | Ceil | Trunc | Round | Nearbyint if dtype.is_integer() => x,
                _ => {
                    let result = float_function(self, [0, 1, 2].map(|position| values[position].as_f64()))?;
                    return Some(scalar::cast(Scalar::Float(result), dtype));
                }
            },
            dtype,
        )))
    }
}
