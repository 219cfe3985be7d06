//! Products of matrices.

use super::array;
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use crate::base::{DType, Tensor};
use crate::relay::ty::{Dim, TensorType};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, LinalgScalar};
use std::num::Wrapping;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matmul {
    Dense,
    Plain,
    Batched,
}

impl Matmul {
    /// Whether each argument has its last two axes swapped before the product.
    pub fn transposes(self, call: &Call) -> [bool; 2] {
        [call.attrs.flag("transpose_a"), self == Matmul::Dense || call.attrs.flag("transpose_b")]
    }

    /// The shape of an argument once it is transposed.
    fn operand(self, call: &Call, index: usize) -> Result<Vec<Dim>> {
        let transposed = self.transposes(call)[index];
        let tensor = match (self, index) {
            (Matmul::Batched, _) => call.ranked(index, 3)?,
            (_, 0) => call.at_least_rank(0, 1 + usize::from(transposed))?,
            _ => call.ranked(1, 2)?,
        };
        let (mut shape, rank) = (tensor.shape.to_vec(), tensor.shape.len());
        if transposed {
            shape.swap(rank - 2, rank - 1);
        }
        Ok(shape)
    }

    pub(super) fn implied(self, call: &Call) -> Option<TensorType> {
        let mut shape = [self.operand(call, 0).ok()?.pop()?, call.size("units").ok()??];
        if self.transposes(call)[1] {
            shape.reverse();
        }
        Some(TensorType::new(shape, call.tensor(0).ok()?.dtype))
    }

    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let (mut shape, b) = (self.operand(call, 0)?, self.operand(call, 1)?);
        let (left, right) = (call.tensor(0)?, call.tensor(1)?);
        let refuse = |reason: String| {
            let message =
                format!("cannot multiply shapes {} and {}: {reason}", Shape(&left.shape), Shape(&right.shape));
            call.mismatch(&[0, 1], message)
        };
        let (last, depth, columns) = (shape.len() - 1, &b[b.len() - 2], &b[b.len() - 1]);
        call.require(dims::equal(&shape[last], depth), || {
            let sizes = [&shape[last], depth].map(dims::narrow);
            let error = refuse(format!("the axes that are summed over have sizes {} and {}", sizes[0], sizes[1]));
            match self {
                Matmul::Dense => error.help(format!("the weight has a row for each output: (units, {})", sizes[0])),
                _ if shape[last].may_equal(columns) => error.help("they would match with the opposite `transpose_b`"),
                _ => error,
            }
        })?;
        let units = call.size("units")?.unwrap_or_else(|| columns.clone());
        call.require(dims::equal(&units, columns), || {
            refuse(format!("that gives {columns} outputs, but `units` is {units}"))
        })?;
        shape[last] = units;
        if self == Matmul::Batched {
            let (batch, fits) = dims::broadcast(&shape[..1], &b[..1]);
            call.require(fits, || refuse("the batch sizes differ, and neither is 1".to_owned()))?;
            shape[0] = if shape[0] == Dim::Any || b[0] == Dim::Any { Dim::Any } else { batch[0].clone() };
        }
        Ok(TensorType::new(shape, call.attrs.dtype("out_dtype").unwrap_or(left.dtype)))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let [swap_a, swap_b] = self.transposes(job);
        let [mut a, b] = operands(job)?;
        if swap_a {
            a = array::move_last(&a, &[a.shape().len() - 2])?;
        }
        let (depth, columns) = (a.shape()[a.shape().len() - 1], job.shape[job.shape.len() - 1]);
        limit_products(job, depth)?;
        let batches = if self == Matmul::Batched { job.shape[0] } else { 1 };
        let sizes = [job.count() / batches / columns, depth, columns];
        let mut result = array::zeros(a.dtype(), &job.shape)?;
        match a.dtype() {
            _ if depth == 0 => {}
            DType::FLOAT32 => batched::<f32>(&a, &b, swap_b, sizes, &mut result),
            DType::FLOAT64 => batched::<f64>(&a, &b, swap_b, sizes, &mut result),
            _ => batched::<Wrapping<i64>>(&a, &b, swap_b, sizes, &mut result),
        }
        array::cast(&result, job.dtype)
    }
}

fn batched<T: Number>(a: &Tensor, b: &Tensor, swap_b: bool, [rows, depth, columns]: [usize; 3], result: &mut Tensor) {
    // Cycling stretches a batch of one.
    let pairs =
        a.elements::<T>().chunks_exact(rows * depth).cycle().zip(b.elements().chunks_exact(depth * columns).cycle());
    for (out, (a, b)) in result.elements_mut().chunks_exact_mut(rows * columns).zip(pairs) {
        multiply(a, b, swap_b, [rows, depth, columns], out);
    }
}

/// A type that sums of products are computed in: `f32`, `f64` or `Wrapping<i64>`.
pub(super) trait Number: LinalgScalar + bytemuck::Pod {}
impl<T: LinalgScalar + bytemuck::Pod> Number for T {}

/// The two arguments, cast to the result's type and then widened to a [`Number`].
pub(super) fn operands(job: &Job) -> Result<[Tensor; 2]> {
    let wide = match job.dtype {
        DType::FLOAT64 => DType::FLOAT64,
        dtype if dtype.is_float() => DType::FLOAT32,
        _ => DType::INT64,
    };
    let widen = |index: usize| array::cast(&array::cast(job.inputs[index], job.dtype)?, wide);
    Ok([widen(0)?, widen(1)?])
}

/// Refuses to sum `depth` products for each element of the result if that would take too long.
pub(super) fn limit_products(job: &Job, depth: usize) -> Result<()> {
    // Only floats have vectorised kernels.
    job.limit_work(&[job.count(), depth], Job::MAX_STEPS * if job.dtype.is_float() { 64 } else { 1 })
}

/// Sets `out` to the product of two row-major matrices. With `swap_b`, `b` holds its transpose.
pub(super) fn multiply<T: Number>(a: &[T], b: &[T], swap_b: bool, [rows, depth, columns]: [usize; 3], out: &mut [T]) {
    const SIZED: &str = "the slices have the sizes of their matrices";
    let a = ArrayView2::from_shape((rows, depth), a).expect(SIZED);
    let b = ArrayView2::from_shape(if swap_b { (columns, depth) } else { (depth, columns) }, b).expect(SIZED);
    let mut out = ArrayViewMut2::from_shape((rows, columns), out).expect(SIZED);
    pairwise(a, if swap_b { b.reversed_axes() } else { b }, &mut out);
}

/// The library keeps a running total of short blocks, so a very long sum is halved first.
fn pairwise<T: Number>(a: ArrayView2<T>, b: ArrayView2<T>, out: &mut ArrayViewMut2<T>) {
    const MAX_DEPTH: usize = 1 << 14;
    if a.ncols() <= MAX_DEPTH {
        return general_mat_mul(T::one(), &a, &b, T::zero(), out);
    }
    let (half, mut later) = (a.ncols() / 2, Array2::zeros(out.dim()));
    let ((a_first, a_later), (b_first, b_later)) = (a.split_at(Axis(1), half), b.split_at(Axis(0), half));
    pairwise(a_first, b_first, out);
    pairwise(a_later, b_later, &mut later.view_mut());
    out.zip_mut_with(&later, |sum, &term| *sum = *sum + term);
}
