//! Products of matrices.

use super::formula::Formula;
use super::movement::padded;
use super::reduction::Reduction;
use super::stages::{Panels, Stages, Tiling};
use super::values::*;
use super::versions::Case;
use super::{Hardware, LoweringJob};
use crate::base::{DType, Tensor};
use crate::relay::ops::matmul::Matmul;
use crate::relay::ty::Size;
use crate::tir::ir::{BinOp, Buffer, Expr};

/// With fewer rows than this, rearranging the second matrix would cost more than it saves.
const MIN_ROWS_TO_PACK: i128 = 8;

/// An operand of a product, in the type that its terms are added up in.
pub fn operand(formula: &Formula, result: DType) -> Formula {
    formula.cast(result).cast(if result.is_bool() { DType::INT32 } else { accumulator(result) })
}

fn transposed(matrix: &Formula) -> Formula {
    fn swapped<T: Clone>(items: &[T]) -> Vec<T> {
        let mut items = items.to_vec();
        items.reverse();
        items[..2].reverse();
        items.reverse();
        items
    }
    Formula::new(&swapped(matrix.shape()), |at| matrix.at(&swapped(at)))
}

/// Two matrices, or batches of them, with the axis that is summed over last in `a` and next to last in `b`.
struct Product {
    a: Formula,
    b: Formula,
    /// Whether the result has an axis of rows.
    has_rows: bool,
}

impl Product {
    /// The length of the sum. Both matrices have it, and either may know it.
    fn depth(&self) -> Size {
        let (in_a, in_b) = (&self.a.shape()[self.a.shape().len() - 1], &self.b.shape()[self.b.shape().len() - 2]);
        if in_a.is_open() && !in_b.is_open() { in_b } else { in_a }.clone()
    }

    fn sum(&self, stages: &mut Stages, shape: &[Size], tiling: Tiling, is_contiguous: bool) -> Formula {
        // Only a batch may be stretched.
        let element = |matrix: &Formula, at: &[Expr]| {
            let (own, batch) = (matrix.shape(), usize::from(self.b.shape().len() > 2));
            matrix.stretched_at(&at[at.len() - own.len()..], &[&shape[..batch], &own[batch..]].concat())
        };
        let term = |at: &[Expr], step: &[Expr]| {
            let last = at.len() - 1;
            let in_b = [&at[..last.saturating_sub(1)], &[step[0].clone(), at[last].clone()]].concat();
            apply(BinOp::Mul, element(&self.a, &with(at, last, step[0].clone())), element(&self.b, &in_b))
        };
        let (over, identity) = (&[self.depth()], number(0.0, self.a.dtype()));
        Reduction { shape, over, op: BinOp::Add, identity, term: &term, tiling, is_contiguous }.lower(stages)
    }

    /// Sums the products with vectors along the columns of `b`, which must lie side by side in memory.
    fn by_columns(&self, stages: &mut Stages, shape: &[Size], streamed: Option<Buffer>) -> Formula {
        let last = shape.len() - 1;
        let rows = last.checked_sub(1).filter(|_| self.has_rows);
        // Each matrix of a batch has panels of its own, so no band spans two.
        let mut panels = Panels::over(&self.a, vec![last]);
        panels.least_bands = product_of(self.b.shape()[..self.b.shape().len() - 2].iter().map(typical));
        self.sum(stages, shape, Tiling { rows, panels: Some(panels), streamed, ..Tiling::along(Some(last)) }, false)
    }
}

/// The panels of a matrix whose elements are known. With `is_transposed`, `tensor` has a row for each column.
fn packed_now(tensor: &Tensor, is_transposed: bool, lanes: usize) -> Option<Tensor> {
    let (&[rows, columns], size) = (tensor.shape(), tensor.dtype().bytes() as usize) else { return None };
    let (depth, width, [down, across]) =
        if is_transposed { (columns, rows, [1, columns]) } else { (rows, columns, [columns, 1]) };
    let mut panels =
        Tensor::zeros(tensor.dtype(), vec![width.div_ceil(lanes), depth, lanes]).ok().filter(|_| tensor.count() > 1)?;
    for (number, row) in panels.elements_mut::<u8>().chunks_exact_mut(lanes * size).enumerate() {
        let (first, step) = (number / depth * lanes, number % depth);
        for (column, element) in (first..width).zip(row.chunks_exact_mut(size)) {
            element.copy_from_slice(&tensor.bytes()[(step * down + column * across) * size..][..size]);
        }
    }
    Some(panels)
}

/// The same matrix, stored as panels of `lanes` columns. Those are `known` if the matrix is.
fn packed(stages: &mut Stages, matrix: &Formula, lanes: i128, known: Option<Tensor>) -> Formula {
    let shape = matrix.shape();
    let (batch, last) = (shape.len() - 2, shape.len() - 1);
    let count = shape[last].ceil_div(lanes);
    let whole = padded(matrix, &with(shape, last, &count * lanes), &vec![0; shape.len()], number(0.0, matrix.dtype()));
    let panels = Formula::new(&[&shape[..batch], &[count, shape[batch].clone(), lanes.into()]].concat(), |at| {
        whole.at(&[&at[..batch], &[at[last].clone(), at[batch].clone() * lanes + at[last + 1].clone()]].concat())
    });
    let panels = match known {
        Some(tensor) => operand(&stages.constant(tensor), matrix.dtype()),
        None => stages.stored("packed", &panels),
    };
    Formula::new(shape, |at| {
        panels
            .at(&[&at[..batch], &[quotient(&at[last], lanes), at[batch].clone(), remainder(&at[last], lanes)]].concat())
    })
}

pub fn lower(job: &mut LoweringJob, member: Matmul) -> Formula {
    let swaps = member.transposes(&job.call);
    let [a, b] = [0, 1].map(|input| {
        let matrix = operand(&job.stages.stored("matrix", &job.inputs[input]), job.dtype);
        if swaps[input] { transposed(&matrix) } else { matrix }
    });
    let known = match job.stages.hardware {
        // A panel of a narrow matrix would be mostly padding.
        Hardware::Cpu(unit) if b.shape()[b.shape().len() - 1].most() * 2 > unit.tile_lanes(b.dtype()) => {
            let weight = job.stages.value_of(&job.inputs[1]).filter(|weight| weight.dtype() == job.dtype);
            weight.and_then(|weight| packed_now(&weight, swaps[1], unit.tile_lanes(b.dtype()) as usize))
        }
        _ => None,
    };
    let (shape, stages) = (&job.shape, &mut *job.stages);
    let product = Product { has_rows: a.shape().len() > 1, a, b };
    let rows = if member == Matmul::Batched { shape[1].clone() } else { Size::product(&shape[..shape.len() - 1]) };
    let is_stored_along_sum = swaps == [false, true];
    let rows_matter = is_stored_along_sum || matches!(stages.hardware, Hardware::Cpu(_));
    let has_few_rows =
        rows_matter && known.is_none() && stages.version.is_for(Case::FewRows, rows.at_most(MIN_ROWS_TO_PACK - 1));
    // With few rows and a `b` that is stored transposed, both operands are read along the sum.
    let is_along_sum = has_few_rows && is_stored_along_sum;
    let result = match stages.hardware {
        Hardware::Gpu { .. } => {
            product.sum(stages, shape, Tiling { rows: shape.len().checked_sub(2), ..Tiling::default() }, is_along_sum)
        }
        Hardware::Cpu(unit) if !has_few_rows => {
            let is_known = known.is_some();
            let b = packed(stages, &product.b, unit.tile_lanes(product.b.dtype()), known);
            let streamed = b.source().filter(|_| is_known);
            Product { b, ..product }.by_columns(stages, shape, streamed)
        }
        Hardware::Cpu(_) if swaps[1] => {
            product.sum(stages, shape, Tiling { rows: Some(shape.len() - 1), ..Tiling::default() }, is_along_sum)
        }
        Hardware::Cpu(_) => product.by_columns(stages, shape, None),
    };
    result.cast(job.dtype)
}
