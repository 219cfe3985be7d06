//! Products of matrices.

use super::Job;
use super::formula::Formula;
use super::movement::padded;
use super::stages::{Stages, Tiling};
use super::values::*;
use crate::base::DType;
use crate::relay::ops::matmul::Matmul;
use crate::tir::ir::{BinOp, Expr};

/// With fewer rows than this, rearranging the second matrix would cost more than it saves.
const MIN_ROWS_TO_PACK: i128 = 8;

/// An operand of a product, in the type that its terms are added up in.
pub fn operand(formula: &Formula, result: DType) -> Formula {
    formula.cast(result).cast(if result.is_bool() { DType::INT32 } else { accumulator(result) })
}

/// The start and the step of a sum of products.
pub fn multiply_add(total: Expr, a: Expr, b: Expr) -> [Expr; 2] {
    [number(0.0, total.dtype), apply(BinOp::Add, total, apply(BinOp::Mul, a, b))]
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
    fn depth(&self) -> i128 {
        self.a.shape()[self.a.shape().len() - 1]
    }

    /// The two elements that are multiplied at `step` for one element of the result.
    fn factors(&self, at: &[Expr], step: Expr) -> [Expr; 2] {
        let last = at.len() - 1;
        let in_b = [&at[..last.saturating_sub(1)], &[step.clone(), at[last].clone()]].concat();
        [self.a.stretched_at(&with(at, last, step)), self.b.stretched_at(&in_b)]
    }

    fn sum(&self, stages: &mut Stages, shape: &[i128], tiling: Tiling) -> Formula {
        stages.fold((shape, self.a.dtype()), &[self.depth()], tiling, |at, step, total| {
            let [a, b] = self.factors(at, step[0].clone());
            multiply_add(total, a, b)
        })
    }

    /// For a `b` whose columns lie side by side in memory. A panel of them stays in the cache for all the rows.
    fn by_columns(&self, stages: &mut Stages, shape: &[i128]) -> Formula {
        let last = shape.len() - 1;
        let rows = last.checked_sub(1).filter(|_| self.has_rows);
        let order = rows.map(|rows| (0..rows).chain([last, rows]).collect());
        self.sum(stages, shape, Tiling { rows, order, ..Tiling::along(Some(last)) })
    }

    /// For a `b` that is stored transposed: each lane takes every sixteenth step, and the lanes are added at the end.
    fn by_depth(&self, stages: &mut Stages, shape: &[i128]) -> Formula {
        let (lanes, rank, dtype) = (Tiling::LANES, shape.len(), self.a.dtype());
        let tiling = Tiling { rows: Some(rank - 1), ..Tiling::along(Some(rank)) };
        let parts =
            stages.fold((&[shape, &[lanes]].concat(), dtype), &[self.depth() / lanes], tiling, |at, step, total| {
                let [a, b] = self.factors(&at[..rank], step[0].clone() * lanes + at[rank].clone());
                multiply_add(total, a, b)
            });
        stages.fold((shape, dtype), &[lanes], Tiling::default(), |at, lane, total| {
            let step = lane[0].clone() + self.depth() / lanes * lanes;
            let total = apply(BinOp::Add, total, parts.at(&[at, lane].concat()));
            let [a, b] = self.factors(at, step.clone());
            let [start, with_rest] = multiply_add(total.clone(), a, b);
            [start, branch(index(BinOp::Lt, &step, self.depth()), with_rest, total)]
        })
    }
}

/// The same matrix, stored as panels of columns.
fn packed(stages: &mut Stages, matrix: &Formula) -> Formula {
    let (shape, lanes) = (matrix.shape(), Tiling::LANES);
    let (batch, last) = (shape.len() - 2, shape.len() - 1);
    let count = (shape[last] + lanes - 1) / lanes;
    let whole = padded(matrix, &with(shape, last, count * lanes), &vec![0; shape.len()], number(0.0, matrix.dtype()));
    let panels = Formula::new(&[&shape[..batch], &[count, shape[batch], lanes]].concat(), |at| {
        whole.at(&[&at[..batch], &[at[last].clone(), at[batch].clone() * lanes + at[last + 1].clone()]].concat())
    });
    let panels = stages.stored("packed", &panels);
    Formula::new(shape, |at| {
        panels
            .at(&[&at[..batch], &[quotient(&at[last], lanes), at[batch].clone(), remainder(&at[last], lanes)]].concat())
    })
}

pub fn lower(job: &mut Job, member: Matmul) -> Formula {
    let swaps = member.transposes(&job.call);
    let [a, b] = [0, 1].map(|input| {
        let matrix = operand(&job.stages.stored("matrix", &job.inputs[input]), job.dtype);
        if swaps[input] { transposed(&matrix) } else { matrix }
    });
    let (shape, stages) = (&job.shape, &mut *job.stages);
    let product = Product { has_rows: a.shape().len() > 1, a, b };
    let rows = if member == Matmul::Batched { shape[1] } else { shape[..shape.len() - 1].iter().product() };
    let result = match swaps[1] {
        _ if stages.is_gpu => {
            product.sum(stages, shape, Tiling { rows: shape.len().checked_sub(2), ..Tiling::default() })
        }
        _ if rows >= MIN_ROWS_TO_PACK => Product { b: packed(stages, &product.b), ..product }.by_columns(stages, shape),
        false => product.by_columns(stages, shape),
        true if product.depth() < Tiling::LANES || swaps[0] => product.sum(stages, shape, Tiling::default()),
        true => product.by_depth(stages, shape),
    };
    result.cast(job.dtype)
}
