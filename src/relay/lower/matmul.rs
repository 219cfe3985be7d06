//! Products of matrices.

use super::LoweringJob;
use crate::base::DType;
use crate::relay::ops::matmul::Matmul;
use crate::relay::ops::operand_type;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// An operand of a product, in the type that its terms are added up in.
pub fn operand(formula: &Formula, result: DType) -> Formula {
    formula.cast(result).cast(operand_type(result))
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

pub fn lower(job: &mut LoweringJob, member: Matmul) -> Formula {
    let swaps = member.transposes(&job.call);
    // The axis that is summed over is last in `a`, and next to last in `b`.
    let [a, b] = [0, 1].map(|input| {
        let matrix = operand(&job.stages.stored("matrix", &job.inputs[input]), job.dtype);
        if swaps[input] { transposed(&matrix) } else { matrix }
    });
    // Both matrices have the length of the sum, and either may know it.
    let (in_a, in_b) = (&a.shape()[a.shape().len() - 1], &b.shape()[b.shape().len() - 2]);
    let (depth, shape) = (if in_a.is_open() && !in_b.is_open() { in_b } else { in_a }.clone(), &job.shape);
    // Only a batch may be stretched.
    let element = |matrix: &Formula, at: &[Expr]| {
        let (own, batch) = (matrix.shape(), usize::from(b.shape().len() > 2));
        matrix.stretched_at(&at[at.len() - own.len()..], &[&shape[..batch], &own[batch..]].concat())
    };
    let term = |at: &[Expr], step: &[Expr]| {
        let last = at.len() - 1;
        let in_b = [&at[..last.saturating_sub(1)], &[step[0].clone(), at[last].clone()]].concat();
        apply(BinOp::Mul, element(&a, &with(at, last, step[0].clone())), element(&b, &in_b))
    };
    job.stages.reduce((shape, &[depth]), (BinOp::Add, number(0.0, a.dtype())), term).cast(job.dtype)
}
