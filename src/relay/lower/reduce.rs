//! Operators that combine the elements along some axes.

use super::LoweringJob;
use super::stages::Stages;
use crate::base::{Code, DType};
use crate::relay::ops::accumulator;
use crate::relay::ops::call::Result;
use crate::relay::ops::reduce::Reduce;
use crate::relay::ty::{Condition, Size};
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// Parts the axes of a shape into those that are combined, which `axes` lists, and those that are kept.
struct AxisSplit<'d> {
    shape: &'d [Size],
    axes: &'d [usize],
}

impl AxisSplit<'_> {
    fn kept(&self) -> Vec<Size> {
        (0..self.shape.len()).filter(|axis| !self.axes.contains(axis)).map(|axis| self.shape[axis].clone()).collect()
    }

    fn combined(&self) -> Vec<Size> {
        self.axes.iter().map(|&axis| self.shape[axis].clone()).collect()
    }

    /// Interleaves the indices along the kept axes with those along the combined ones, to index the whole tensor.
    fn merge(&self, kept: &[Expr], combined: &[Expr]) -> Vec<Expr> {
        let (mut kept, mut combined) = (kept.iter(), combined.iter());
        let next = |axis| if self.axes.contains(&axis) { combined.next() } else { kept.next() };
        (0..self.shape.len()).filter_map(next).cloned().collect()
    }
}

/// Combines `data` with `op` along `axes`, which are in increasing order and are left out of the result.
fn combine(stages: &mut Stages, data: &Formula, axes: &[usize], op: BinOp) -> Formula {
    let (split, dtype) = (AxisSplit { shape: data.shape(), axes }, data.dtype());
    let identity = match op {
        BinOp::Max | BinOp::Min => far_end(op, dtype, data.is_empty()),
        BinOp::Mul | BinOp::And => number(1.0, dtype),
        _ => number(0.0, dtype),
    };
    // A sum of `bool`s is whether any is true.
    let op = if op == BinOp::Add && dtype.is_bool() { BinOp::Or } else { op };
    let (shape, over) = (&split.kept(), &split.combined());
    stages.reduce((shape, over), (op, identity), |at, step| data.at(&split.merge(at, step)))
}

/// Combines as [`combine`] does, but keeps each of the axes with a size of 1, so that the result broadcasts to `data`.
pub fn statistic(stages: &mut Stages, data: &Formula, axes: &[usize], op: BinOp) -> Formula {
    let shape = axes.iter().fold(data.shape().to_vec(), |shape, &axis| with(&shape, axis, 1.into()));
    let combined = combine(stages, data, axes, op);
    Formula::new(&shape, |at| {
        combined.at(&(0..at.len()).filter(|axis| !axes.contains(axis)).map(|axis| at[axis].clone()).collect::<Vec<_>>())
    })
}

/// `total / count`, where the count may be more than the total's type holds.
pub fn average(total: Expr, count: Expr) -> Expr {
    let dtype = total.dtype;
    let wide = if dtype.is_integer() && dtype.bits < 32 { DType::INT32 } else { dtype };
    cast(apply(BinOp::Div, cast(total, wide), cast(count, wide)), dtype)
}

pub fn lower(job: &mut LoweringJob, member: Reduce) -> Result<Formula> {
    let (call, mut axes, mut data) = (job.call, member.axes(&job.call)?, job.inputs[0].clone());
    if matches!(member, Reduce::CollapseLike | Reduce::CollapseTo) {
        (data, axes) = with_open_axes_parted(&data, &axes, &job.shape);
    }
    let wide = data.cast(accumulator(data.dtype()));
    let length = Size::product(axes.iter().map(|&axis| &data.shape()[axis]));
    let divisor = (&length - i128::from(call.attrs.flag("unbiased"))).max(0);
    let needed = match member {
        Reduce::Mean | Reduce::Variance if data.dtype().is_integer() => {
            Some((divisor.at_least(1), call.error(Code::DivisionByZero, &[0], "has too few integers to average")))
        }
        Reduce::ArgMax | Reduce::ArgMin => {
            Some((length.at_least(1), call.invalid(&[0], "has no elements to choose from")))
        }
        _ => None,
    };
    if let Some((has_enough, error)) = needed {
        job.require_unless_empty(has_enough.clone(), || error)?;
        if !has_enough.may_hold() {
            return Ok(job.zeros());
        }
    }
    // The extreme of no floats is the far end of their finite range, though a search for one starts from an infinity.
    let has_no_terms = Condition::from(data.dtype().is_float()) & length.equals(0);
    let finite =
        |op, extremes: Formula| extremes.map(|value| select_if(&has_no_terms, far_end(op, value.dtype, true), value));
    let mut along = |data: &Formula, op| combine(job.stages, data, &axes, op);
    let result = match member {
        Reduce::Sum | Reduce::CollapseLike | Reduce::CollapseTo => along(&wide, BinOp::Add),
        Reduce::Product => along(&wide, BinOp::Mul),
        Reduce::Mean => along(&wide, BinOp::Add).map(|total| average(total, divisor.expr())),
        Reduce::Variance => {
            let mean = job.inputs[1].cast(wide.dtype());
            let distances =
                Formula::new(data.shape(), |at| apply(BinOp::Sub, wide.at(at), mean.stretched_at(at, data.shape())));
            along(&distances.map(square), BinOp::Add).map(|total| average(total, divisor.expr()))
        }
        Reduce::Max => finite(BinOp::Max, along(&wide, BinOp::Max).cast(data.dtype())),
        Reduce::Min => finite(BinOp::Min, along(&wide, BinOp::Min).cast(data.dtype())),
        Reduce::All => along(&data.map(truth), BinOp::And),
        Reduce::Any => along(&data.map(truth), BinOp::Or),
        Reduce::ArgMax => position(job, &axes, BinOp::Max),
        Reduce::ArgMin => position(job, &axes, BinOp::Min),
    };
    Ok(result.cast(job.dtype).reshaped(&job.shape))
}

/// Prepares `data` to be summed down to `target`, and gives the axes to sum along, of which `axes` are certain.
///
/// An open size of the target may turn out to be 1, or to be that of the data. Such an axis becomes two: one that is
/// kept, and one that is summed. One of the two has the data's size, and the other has size 1.
fn with_open_axes_parted(data: &Formula, axes: &[usize], target: &[Size]) -> (Formula, Vec<usize>) {
    let added = data.shape().len() - target.len();
    let (mut shape, mut summed, mut sources) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, size) in data.shape().iter().enumerate() {
        let (first, is_summed) = (shape.len(), axes.contains(&axis));
        let kept = if is_summed { size } else { &target[axis - added] };
        summed.extend(is_summed.then_some(first));
        shape.push(kept.clone());
        if kept.is_open() && kept != size {
            summed.push(first + 1);
            shape.push(kept.equals(1).select(size, 1));
        }
        sources.push(first..shape.len());
    }
    if shape == data.shape() {
        return (data.clone(), summed);
    }
    let sum = |indices: &[Expr]| indices.iter().cloned().fold(int(0), |sum, index| sum + index);
    (Formula::new(&shape, |at| data.at(&sources.into_iter().map(|parts| sum(&at[parts])).collect::<Vec<_>>())), summed)
}

/// Finds the extreme value, and then the first or the last position that has it. A NaN beats every number.
fn position(job: &mut LoweringJob, axes: &[usize], op: BinOp) -> Formula {
    let data = job.stages.stored("values", &job.inputs[0]).cast(accumulator(job.inputs[0].dtype()));
    let (best, sizes) = (statistic(job.stages, &data, axes, op), AxisSplit { shape: data.shape(), axes }.combined());
    let choice = if job.call.attrs.flag("select_last_index") { BinOp::Max } else { BinOp::Min };
    let positions = Formula::new(data.shape(), |at| {
        let mut is_best = apply(BinOp::Eq, data.at(at), best.stretched_at(at, data.shape()));
        if data.dtype().is_float() {
            is_best = apply(BinOp::Or, is_best, is_nan(data.at(at)));
        }
        let step: Vec<Expr> = axes.iter().map(|&axis| at[axis].clone()).collect();
        select(is_best, flatten(&step, &exprs(&sizes)), far_end(choice, DType::INT32, true))
    });
    combine(job.stages, &positions, axes, choice)
}
