//! The sizes of a function's arguments, which are the one thing that is known of them.
//!
//! Whatever calls a function tests [`size_condition`] for each of its buffers, so an analyzer may rely on it.

use super::{Analyzer, Linear};
use crate::base::dtype::Class;
use crate::base::scalar::Scalar;
use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, ExprKind, Param, Var};

/// The most elements of a buffer that is indexed by `int32`. The margin lets a size be rounded up to whole tiles.
const MAX_NARROW: i128 = (1 << 31) - (1 << 20);
/// The most elements of a buffer that is indexed by `int64`. It leaves room to multiply a size by any tile or stride
/// that a machine can hold.
const MAX_WIDE: i128 = 1 << 40;

fn fixed_part(shape: &[Expr]) -> i128 {
    shape.iter().filter_map(Expr::as_int).fold(1, |all, size| all.saturating_mul(size.max(1)))
}

fn symbolic(shape: &[Expr]) -> impl Iterator<Item = &Expr> {
    shape.iter().filter(|size| size.as_int().is_none())
}

/// Whether the position of an element of this shape needs 64 bits.
pub fn is_wide(shape: &[Expr]) -> bool {
    fixed_part(shape) > i32::MAX.into() || symbolic(shape).any(|size| size.dtype.bits > 32)
}

/// The most elements that a buffer of this symbolic shape may have.
pub fn max_elements(shape: &[Expr]) -> i128 {
    if is_wide(shape) { MAX_WIDE } else { MAX_NARROW }
}

/// The most that the symbolic sizes of `shape` may multiply to.
fn max_product(shape: &[Expr]) -> i128 {
    (max_elements(shape) / fixed_part(shape)).max(1)
}

/// `size` as a sum in unbounded integers. In a narrow or unsigned type it is meant to wrap, and stays whole.
fn unbounded(size: &Expr) -> Linear {
    if size.dtype.class == Class::Int && size.dtype.bits >= 32 { Linear::of(size) } else { Linear::atom(size) }
}

/// Holds if no size of `shape` is negative or has wrapped around, and they give at most [`max_elements`].
/// A size of zero counts as one there. It is computed in `float64`, which cannot overflow and is exact that far.
pub fn size_condition(shape: &[Expr]) -> Expr {
    let number = |value: i128| build::constant(Scalar::Int(value), DType::FLOAT64, Span::NONE);
    let sizes: Vec<Expr> = symbolic(shape).map(|size| unbounded(size).to_expr(DType::FLOAT64)).collect();
    let factors = sizes.iter().map(|size| build::binary(BinOp::Max, size.clone(), number(1)));
    let fits = factors.reduce(|a, b| a * b).map(|all| build::binary(BinOp::Le, all, number(max_product(shape))));
    build::all(sizes.into_iter().map(|size| build::binary(BinOp::Le, number(0), size)).chain(fits))
}

/// Variables whose product, or that of any of them, is at most `max`.
pub(super) struct Product {
    vars: Vec<Var>,
    max: i128,
}

impl Analyzer {
    pub(super) fn record_arguments(&mut self, params: &[Param]) {
        for shape in params.iter().flat_map(|param| &param.buffer).map(|buffer| &buffer.shape) {
            let max = max_product(shape);
            let mut vars = Vec::new();
            for size in symbolic(shape).filter(|size| super::analyzer::is_timeless(size)) {
                let sum = unbounded(size);
                match &sum.terms[..] {
                    [(atom, scale)] if atom.as_var().is_some() => {
                        vars.extend(atom.as_var().filter(|_| *scale > 0 && sum.constant == 0).cloned());
                        self.record_inequality(Linear::constant(max).plus(&sum, -1));
                    }
                    _ => {}
                }
                self.record_inequality(Some(sum));
            }
            if vars.len() > 1 && !self.products.iter().any(|known| known.vars == vars && known.max <= max) {
                self.products.push(Product { vars, max });
            }
        }
    }

    /// The most that `product` can be, if it multiplies sizes of one argument.
    pub(super) fn max_of_product(&self, product: &Expr) -> Option<i128> {
        fn take(factor: &Expr, left: &mut Vec<Var>) -> Option<()> {
            match &factor.kind {
                ExprKind::Var(var) => _ = left.swap_remove(left.iter().position(|size| size == var)?),
                ExprKind::Cast(inner) if super::bounds::widens(inner.dtype, factor.dtype) => take(inner, left)?,
                ExprKind::Binary(BinOp::Mul, a, b) => take(a, left).and_then(|()| take(b, left))?,
                _ => return None,
            }
            Some(())
        }
        let recent = self.products.iter().rev().take(super::analyzer::RECENT).filter(|_| product.size < 16);
        recent.filter(|known| take(product, &mut known.vars.clone()).is_some()).map(|known| known.max).min()
    }
}
