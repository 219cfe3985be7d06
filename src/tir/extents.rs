//! How much memory a buffer takes, with the padding that its strides leave.

use crate::base::{DType, Dialect};
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::ir::*;

/// Whether each step along a dimension passes all of the dimensions after it.
pub fn is_row_major(shape: &[Expr], strides: &[Expr]) -> bool {
    let mut analyzer = Analyzer::default();
    let spans = shape.iter().zip(strides).skip(1).map(|(size, stride)| size.clone() * stride.clone());
    let mut steps = strides.iter().zip(spans.chain([Expr::int(1, DType::INT32)]));
    steps.all(|(stride, inner)| analyzer.proves(&build::binary(BinOp::Le, inner, stride.clone())))
}

/// The [`span`] of a buffer, computed in `int64` so that it does not wrap around.
pub fn wide_span(BufferData { shape, strides, .. }: &BufferData) -> Expr {
    let wide = |part: &Expr| build::cast(part.clone(), DType::INT64);
    let [shape, strides] = [shape, strides].map(|all| Vec::from_iter(all.iter().map(wide)));
    span(&shape, &strides)
}

/// Whether different indices are certainly different elements.
pub fn is_injective(BufferData { shape, strides, .. }: &BufferData) -> bool {
    let mut dimensions: Vec<_> = shape.iter().cloned().zip(strides.iter().cloned()).collect();
    dimensions.retain(|(size, _)| size.as_int() != Some(1));
    dimensions.sort_by_key(|(_, stride)| std::cmp::Reverse(stride.as_int().unwrap_or(i128::MAX)));
    let (shape, strides): (Vec<_>, Vec<_>) = dimensions.into_iter().unzip();
    is_row_major(&shape, &strides)
}

/// How many elements there are from the first to the last, with any padding between them.
pub fn span(shape: &[Expr], strides: &[Expr]) -> Expr {
    match (shape.first(), strides.first()) {
        (Some(size), Some(stride)) if is_row_major(shape, strides) => stride.clone() * size.clone(),
        (Some(_), Some(_)) => {
            let steps = shape.iter().zip(strides).map(|(size, stride)| (size.clone() - 1) * stride.clone());
            steps.fold(Expr::int(1, DType::INT32), |sum, step| sum + step)
        }
        _ => build::product(shape),
    }
}

/// The extents of an allocation that holds `buffer`.
pub fn allocation_extents(buffer: &BufferData) -> Vec<Expr> {
    let BufferData { shape, strides, .. } = buffer;
    let divides = |pair: &[Expr]| match pair[1].as_int() {
        Some(inner) => {
            let Linear { terms, constant } = Linear::of(&pair[0]);
            inner > 0 && terms.iter().map(|term| term.1).chain([constant]).all(|part| part % inner == 0)
        }
        None => false,
    };
    if buffer.elem_offset.as_int() != Some(0) {
        vec![span(shape, strides) + buffer.elem_offset.clone()]
    } else if strides.is_empty() {
        shape.clone()
    } else if strides.last().and_then(Expr::as_int) == Some(1)
        && strides.windows(2).all(divides)
        && is_row_major(shape, strides)
    {
        let padded = strides.windows(2).map(|pair| build::binary(BinOp::Div, pair[0].clone(), pair[1].clone()));
        shape.iter().take(1).cloned().chain(padded).collect()
    } else {
        vec![span(shape, strides)]
    }
}

/// The extents that are allocated by a statement which also declares `buffer`. In TVM 0.19 they ignore its strides.
pub fn declared_extents(buffer: &BufferData, dialect: Dialect) -> Vec<Expr> {
    if dialect == Dialect::Tirx && !buffer.strides.is_empty() {
        allocation_extents(buffer)
    } else {
        buffer.shape.clone()
    }
}
