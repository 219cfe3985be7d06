//! Tests of single elements, and the arithmetic that is a short formula of other operators.

use super::prelude::*;

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "isnan"(data) => &composed(Pattern::Elementwise, is_nan), "Whether each element is NaN.";
        "isinf"(data) => &composed(Pattern::Elementwise, is_infinite), "Whether each element is an infinity.";
        "isfinite"(data) => &composed(Pattern::Elementwise, is_finite),
            "Whether each element is neither NaN nor an infinity.";
        "logical_xor"(lhs, rhs) => &composed(Pattern::Broadcast, logical_xor),
            "Whether just one of each pair of elements is true.";
        "trunc_divide"(lhs, rhs) => &composed(Pattern::Broadcast, trunc_divide),
            "Divides `lhs` by `rhs`, and rounds towards zero.";
    }
};

fn is_nan(recipe: Recipe) -> Result<Term> {
    Ok(recipe.arg(0).with("not_equal", recipe.arg(0)))
}

/// Compares the size of each element with infinity. Every integer is within the range of a `float32`.
fn against_infinity<'r>(recipe: Recipe<'r>, comparison: &str) -> Result<Term<'r>> {
    let dtype = Some(recipe.tensor(0)?.dtype).filter(|dtype| dtype.is_float()).map_or(DType::FLOAT32, accumulator);
    Ok(recipe.arg(0).cast(dtype).apply("abs", &[]).with(comparison, f64::INFINITY))
}

fn is_infinite(recipe: Recipe) -> Result<Term> {
    against_infinity(recipe, "equal")
}

fn is_finite(recipe: Recipe) -> Result<Term> {
    against_infinity(recipe, "less")
}

fn logical_xor(recipe: Recipe) -> Result<Term> {
    let dtype = recipe.same_dtype(0, 1)?;
    Ok(recipe.arg(0).cast(DType::BOOL).with("not_equal", recipe.arg(1).cast(DType::BOOL)).cast(dtype))
}

fn trunc_divide(recipe: Recipe) -> Result<Term> {
    Ok((recipe.arg(0) / recipe.arg(1)).apply("trunc", &[]))
}
