//! The expressions that formulas are made of. Constants fold in arithmetic on indices, and arithmetic on elements is
//! kept as it is written.

use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span};
use crate::tir::build;
pub use crate::tir::build::all;
use crate::tir::builtins::Intrinsic;
pub use crate::tir::emit::int;
use crate::tir::ir::{BinOp, Expr, ExprKind};
use crate::tir::size::{Condition, Size};

pub fn number(value: f64, dtype: DType) -> Expr {
    Expr::scalar(scalar::cast(Scalar::Float(value), dtype), dtype, Span::NONE)
}

/// `a op b`, for two values of one type.
pub fn apply(op: BinOp, a: Expr, b: Expr) -> Expr {
    Expr::binary(op, a, b, Span::NONE)
}

pub fn call(intrinsic: Intrinsic, args: Vec<Expr>) -> Expr {
    let dtype = args[0].dtype;
    Expr::intrinsic(intrinsic, args, dtype, Span::NONE)
}

pub fn cast(value: Expr, dtype: DType) -> Expr {
    match value.as_scalar() {
        Some(number) => Expr::scalar(scalar::cast(number, dtype), dtype, value.span),
        None => build::cast(value, dtype),
    }
}

/// Tests for NaN by a comparison, since a loop over lanes can vectorize that.
pub fn is_nan(value: Expr) -> Expr {
    apply(BinOp::Ne, value.clone(), value)
}

/// `a op b` as the graph's operators mean it, where the greater or the lesser of a NaN and a number is NaN.
///
/// TIR's `Max` and `Min` give their second operand unless the first beats it, so only a NaN in the first needs a test.
pub fn merged(op: BinOp, a: Expr, b: Expr) -> Expr {
    let constant = |value: &Expr| value.as_scalar().map(Scalar::as_f64).filter(|value| !value.is_nan());
    match op {
        BinOp::Max | BinOp::Min if a.dtype.is_float() && constant(&a).is_none() => match constant(&b) {
            // Swapping the operands could turn 0.0 into -0.0, so a zero keeps its place.
            Some(value) if value != 0.0 => apply(op, b, a),
            _ => select(is_nan(a.clone()), a.clone(), apply(op, a, b)),
        },
        _ => apply(op, a, b),
    }
}

/// Whether `value` is not zero.
pub fn truth(value: Expr) -> Expr {
    if value.dtype == DType::BOOL { value } else { against(BinOp::Ne, value, 0.0) }
}

/// `value op constant`.
pub fn against(op: BinOp, value: Expr, constant: f64) -> Expr {
    let constant = number(constant, value.dtype);
    apply(op, value, constant)
}

/// Chooses between two values. Both may be computed, so neither may read outside its tensor.
pub fn select(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let dtype = then.dtype;
    Expr::new(ExprKind::Select { condition, then, otherwise }, dtype, Span::NONE)
}

/// The same as [`select`], for a condition on sizes.
pub fn select_if(condition: &Condition, then: Expr, otherwise: Expr) -> Expr {
    match condition.known() {
        Some(true) => then,
        Some(false) => otherwise,
        None => select(condition.expr(), then, otherwise),
    }
}

/// Only the value that is chosen is computed, so the other may be outside its tensor.
pub fn branch(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let dtype = then.dtype;
    match condition.as_int() {
        Some(0) => otherwise,
        Some(_) => then,
        None => Expr::intrinsic(Intrinsic::IfThenElse, vec![condition, then, otherwise], dtype, Span::NONE),
    }
}

/// `index op size`.
pub fn index(op: BinOp, index: &Expr, size: impl Into<Size>) -> Expr {
    build::binary(op, index.clone(), size.into().expr_of(index.dtype))
}

pub fn quotient(value: &Expr, divisor: impl Into<Size>) -> Expr {
    index(BinOp::FloorDiv, value, divisor)
}

pub fn remainder(value: &Expr, divisor: impl Into<Size>) -> Expr {
    index(BinOp::FloorMod, value, divisor)
}

pub fn clamp(value: &Expr, least: i128, most: impl Into<Size>) -> Expr {
    index(BinOp::Max, &index(BinOp::Min, value, most), least)
}

/// Whether `position` is one of the first `size`.
pub fn is_within(position: &Expr, size: &Size) -> Expr {
    all([index(BinOp::Ge, position, 0), index(BinOp::Lt, position, size)])
}

pub fn exprs(sizes: &[Size]) -> Vec<Expr> {
    sizes.iter().map(Size::expr).collect()
}

/// The row-major position of an element.
pub fn flatten(indices: &[Expr], shape: &[Expr]) -> Expr {
    indices.iter().zip(shape).fold(int(0), |position, (index, size)| position * size.clone() + index.clone())
}

/// The element at a row-major position. No open size of the shape may be 0 where the result is computed.
pub fn unflatten(position: &Expr, shape: &[Expr]) -> Vec<Expr> {
    let divisor = |size: Expr| size.as_int().map_or(size, |size| int(size.max(1)));
    let part = |axis: usize| {
        let (inner, count) = (&shape[axis + 1..], build::product(&shape[axis + 1..]));
        let divide = |dividend: Expr, size: &Expr| build::binary(BinOp::FloorDiv, dividend, divisor(size.clone()));
        // Dividing by one open size at a time lets the axes share their quotients, and the simplifier undo them.
        let within = match count.as_int() {
            Some(_) => divide(position.clone(), &count),
            None => inner.iter().rev().fold(position.clone(), divide),
        };
        let is_outermost = axis == 0 && shape[0].as_int().is_none_or(|size| size > 1);
        if is_outermost { within } else { build::binary(BinOp::FloorMod, within, divisor(shape[axis].clone())) }
    };
    (0..shape.len()).map(part).collect()
}

/// The value that a schedule expects a size to have, when it must fit a tile or a band to it before it is known.
pub fn typical(size: &Size) -> i128 {
    size.known().unwrap_or_else(|| size.given(&|_| 32).max(1))
}

/// The sizes that a schedule expects a tensor to have, when it counts the work that there is to share among threads.
/// An open size in front is usually a batch, which is often 1. Any other is the length of a sequence or of an image.
pub fn typical_shape(shape: &[Size]) -> Vec<i128> {
    let size = |(axis, size): (usize, &Size)| {
        size.known().unwrap_or_else(|| size.given(&|_| if axis == 0 { 1 } else { 128 }).max(1))
    };
    shape.iter().enumerate().map(size).collect()
}

/// The product of some counts, which saturates.
pub fn product_of(counts: impl IntoIterator<Item = i128>) -> i128 {
    counts.into_iter().fold(1, i128::saturating_mul)
}

/// A copy of `items` that has `item` at `position`.
pub fn with<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    let mut changed = items.to_vec();
    changed[position] = item;
    changed
}

/// The value that `Max` or `Min` starts from: an infinity, or with `is_finite` the far end of the type's range.
pub fn far_end(op: BinOp, dtype: DType, is_finite: bool) -> Expr {
    if dtype.is_integer() {
        let range = dtype.int_range();
        return Expr::int(if op == BinOp::Max { *range.start() } else { *range.end() }, dtype);
    }
    let size = if is_finite { dtype.float_max() } else { f64::INFINITY };
    number(if op == BinOp::Max { -size } else { size }, dtype)
}

pub fn square(value: Expr) -> Expr {
    apply(BinOp::Mul, value.clone(), value)
}
