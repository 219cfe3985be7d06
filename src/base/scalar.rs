//! What arithmetic means. Everything that computes with a program's values calls this.

use super::dtype::{Class, DType};

/// One value. Its type is known from context, and an `Int` is always within that type's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BinOp {
    Add,
    Sub,
    Mul,
    /// Float division, or integer division that rounds towards zero.
    Div,
    /// The remainder of `Div`, which has the sign of the dividend.
    Mod,
    FloorDiv,
    /// The remainder of `FloorDiv`, which has the sign of the divisor.
    FloorMod,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
}

impl BinOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, BinOp::Eq | BinOp::Ne | BinOp::Lt | BinOp::Le | BinOp::Gt | BinOp::Ge)
    }

    pub fn is_logical(self) -> bool {
        matches!(self, BinOp::And | BinOp::Or)
    }

    pub fn divides(self) -> bool {
        matches!(self, BinOp::Div | BinOp::Mod | BinOp::FloorDiv | BinOp::FloorMod)
    }
}

impl Scalar {
    #[inline]
    pub fn as_f64(self) -> f64 {
        // Inline, this slow conversion would be made ahead of the test, for floats too.
        #[inline(never)]
        fn convert(value: i128) -> f64 {
            value as f64
        }
        match self {
            Scalar::Int(value) => convert(value),
            Scalar::Float(value) => value,
        }
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Scalar::Int(value) => value.fmt(f),
            Scalar::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Scalar {
        Scalar::Int(value.into())
    }
}

/// Integer division that rounds down. The divisor must not be zero.
pub fn floor_div(a: i128, b: i128) -> i128 {
    // The processor can do the usual case itself.
    if let (Ok(a), Ok(b)) = (u64::try_from(a), u64::try_from(b)) {
        return (a / b).into();
    }
    let quotient = a.wrapping_div(b);
    quotient - i128::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}

/// The remainder of [`floor_div`].
pub fn floor_mod(a: i128, b: i128) -> i128 {
    a.wrapping_sub(floor_div(a, b).wrapping_mul(b))
}

pub fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// `value` in the integer type `dtype`: overflow wraps around.
#[inline]
pub fn wrap(value: i128, dtype: DType) -> i128 {
    let spare = 64 - u32::from(dtype.bits);
    match dtype.class {
        Class::Int => ((value as i64) << spare >> spare).into(),
        _ => ((value as u64) << spare >> spare).into(),
    }
}

/// The value of the float type `dtype` that is nearest to `value`, with ties going to even.
#[inline]
pub fn round(value: f64, dtype: DType) -> f64 {
    match (dtype.class, dtype.bits) {
        (Class::Float, 32) => f64::from(value as f32),
        (Class::Float, 64) => value,
        _ => round_narrow(value, dtype),
    }
}

fn round_narrow(value: f64, dtype: DType) -> f64 {
    // The bits of the fraction, and the exponent of the least normal value.
    let (fraction, least) = match dtype.class {
        Class::BFloat => (7, -126),
        Class::FloatE4M3 => (3, -6),
        Class::FloatE5M2 => (2, -14),
        _ => (10, -14),
    };
    let exponent = ((value.to_bits() >> 52 & 0x7FF) as i32 - 1023).max(least);
    let step = f64::from_bits(((exponent - fraction + 1023) as u64) << 52);
    let rounded = (value / step).round_ties_even() * step;
    match dtype.class {
        _ if rounded.is_nan() || rounded.abs() <= dtype.float_max() => rounded,
        // This type has no infinity.
        Class::FloatE4M3 => f64::NAN,
        _ => f64::INFINITY.copysign(value),
    }
}

/// Converts as C does, except that a float outside an integer type's range saturates.
pub fn cast(value: Scalar, to: DType) -> Scalar {
    match value {
        _ if to.is_bool() => (value.as_f64() != 0.0).into(),
        // Through `f64` this would round twice.
        Scalar::Int(value) if to.element() == DType::FLOAT32 => Scalar::Float(f64::from(value as f32)),
        _ if to.is_float() => Scalar::Float(round(value.as_f64(), to)),
        Scalar::Int(value) => Scalar::Int(wrap(value, to)),
        Scalar::Float(value) => {
            let range = to.int_range();
            Scalar::Int((value as i128).clamp(*range.start(), *range.end()))
        }
    }
}

/// Applies `op` to two values of type `dtype`. An integer division by zero gives `None`.
#[inline(always)]
pub fn binary(op: BinOp, dtype: DType, a: Scalar, b: Scalar) -> Option<Scalar> {
    let (Scalar::Int(a), Scalar::Int(b)) = (a, b) else {
        return Some(float_binary(op, dtype, round(a.as_f64(), dtype), round(b.as_f64(), dtype)));
    };
    let exact = match op {
        _ if b == 0 && op.divides() => return None,
        BinOp::Add => a.wrapping_add(b),
        BinOp::Sub => a.wrapping_sub(b),
        BinOp::Mul => a.wrapping_mul(b),
        BinOp::Div => a.wrapping_div(b),
        BinOp::Mod => a.wrapping_rem(b),
        BinOp::FloorDiv => floor_div(a, b),
        BinOp::FloorMod => floor_mod(a, b),
        BinOp::Min => a.min(b),
        BinOp::Max => a.max(b),
        BinOp::Eq => return Some((a == b).into()),
        BinOp::Ne => return Some((a != b).into()),
        BinOp::Lt => return Some((a < b).into()),
        BinOp::Le => return Some((a <= b).into()),
        BinOp::Gt => return Some((a > b).into()),
        BinOp::Ge => return Some((a >= b).into()),
        BinOp::And => return Some((a != 0 && b != 0).into()),
        BinOp::Or => return Some((a != 0 || b != 0).into()),
    };
    Some(Scalar::Int(wrap(exact, dtype)))
}

#[inline(always)]
fn float_binary(op: BinOp, dtype: DType, a: f64, b: f64) -> Scalar {
    let exact = match op {
        BinOp::Add => a + b,
        BinOp::Sub => a - b,
        BinOp::Mul => a * b,
        BinOp::Div => a / b,
        BinOp::Mod => a % b,
        BinOp::FloorDiv => round(a / b, dtype).floor(),
        BinOp::FloorMod => a - round(round(a / b, dtype).floor() * b, dtype),
        // A comparison and a select, as TVM generates them: with a NaN the result is `b`.
        BinOp::Min => [b, a][usize::from(a < b)],
        BinOp::Max => [b, a][usize::from(a > b)],
        BinOp::Eq => return (a == b).into(),
        BinOp::Ne => return (a != b).into(),
        BinOp::Lt => return (a < b).into(),
        BinOp::Le => return (a <= b).into(),
        BinOp::Gt => return (a > b).into(),
        BinOp::Ge => return (a >= b).into(),
        BinOp::And => return (a != 0.0 && b != 0.0).into(),
        BinOp::Or => return (a != 0.0 || b != 0.0).into(),
    };
    Scalar::Float(round(exact, dtype))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisions_differ_for_negative_values() {
        let apply = |op, a, b| binary(op, DType::INT32, Scalar::Int(a), Scalar::Int(b));
        let results = [BinOp::Div, BinOp::Mod, BinOp::FloorDiv, BinOp::FloorMod].map(|op| apply(op, -7, 2));
        assert_eq!(results, [-3, -1, -4, 1].map(|value| Some(Scalar::Int(value))));
        assert_eq!(apply(BinOp::FloorMod, 7, -2), Some(Scalar::Int(-1)));
        assert_eq!(apply(BinOp::FloorDiv, 1, 0), None);
        assert_eq!(apply(BinOp::Div, i32::MIN.into(), -1), Some(Scalar::Int(i32::MIN.into())));
    }

    #[test]
    fn narrow_floats_round_as_the_half_crate_does() {
        let (float16, bfloat16) = (DType::parse("float16").unwrap(), DType::parse("bfloat16").unwrap());
        for bits in (0..=u32::MAX).step_by(4096 * 3) {
            let value = f32::from_bits(bits);
            let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            assert!(same(round(value.into(), float16), half::f16::from_f32(value).into()), "{value}");
            assert!(same(round(value.into(), bfloat16), half::bf16::from_f32(value).into()), "{value}");
        }
    }
}
