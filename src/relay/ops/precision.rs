//! The types that operators compute in, which the evaluators and the lowering must agree on, and long sums.

use crate::base::DType;

/// The type in which values of `dtype` are added up. Sixteen bits would lose small terms.
pub fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits < 32 { DType::FLOAT32 } else { dtype }
}

/// The type in which the terms of a sum of products are computed, for a result of `dtype`. `bool`s are counted, since
/// their own sum would be a parity.
pub fn operand_type(dtype: DType) -> DType {
    if dtype.is_bool() { DType::INT32 } else { accumulator(dtype) }
}

/// The type in which a function of real numbers is computed for values of `dtype`: the narrowest that holds them all,
/// since some devices have no `float64`.
pub fn real(dtype: DType) -> DType {
    match dtype.is_float() {
        true => accumulator(dtype),
        false if dtype.bits <= 16 => DType::FLOAT32,
        false => DType::FLOAT64,
    }
}

/// Adds `terms` up in blocks, so that the error does not grow with their number as that of a running total does.
pub(super) fn sum(mut terms: impl Iterator<Item = f64>) -> f64 {
    const BLOCK: usize = 1 << 12;
    std::iter::from_fn(|| terms.by_ref().take(BLOCK).reduce(|a, b| a + b)).fold(0.0, |a, b| a + b)
}
