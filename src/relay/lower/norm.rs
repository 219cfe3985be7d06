//! Operators that rescale a tensor by statistics along some of its axes.

use super::LoweringJob;
use super::reduce::{average, statistic};
use super::stages::Stages;
use crate::relay::ops::call::Result;
use crate::relay::ops::norm::Norm;
use crate::relay::ops::real;
use crate::relay::ty::Size;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// `a op b`, where `b` is stretched to the shape of `a`.
fn zip(op: BinOp, a: &Formula, b: &Formula) -> Formula {
    Formula::new(a.shape(), |at| apply(op, a.at(at), b.stretched_at(at, a.shape())))
}

fn root(value: Expr) -> Expr {
    call(Intrinsic::Sqrt, vec![value])
}

pub fn lower(job: &mut LoweringJob, member: Norm) -> Result<Formula> {
    let (mut axes, attrs, dtype) = (member.axes(&job.call)?, job.call.attrs, real(job.dtype));
    // Each statistic reads the data again.
    let is_read_again = member != Norm::Batch && job.inputs[0].source().is_none();
    let data =
        if is_read_again { job.stages.stored("data", &job.inputs[0]) } else { job.inputs[0].clone() }.cast(dtype);
    let deviation = |variance: Expr| root(against(BinOp::Add, variance, attrs.float("epsilon")));
    let channel = if job.inputs.len() > 1 { job.call.data_axis()? } else { 0 };
    let vector = |input: usize| job.inputs[input].cast(dtype).along(channel, &job.shape);
    let stages = &mut *job.stages;
    let mut result = match member {
        Norm::Softmax | Norm::LogSoftmax => {
            // Subtracting the greatest keeps the exponentials from overflowing.
            let shifted = zip(BinOp::Sub, &data, &statistic(stages, &data, &axes, BinOp::Max));
            let powers = stages.stored("exp", &shifted.map(|x| call(Intrinsic::Exp, vec![x])));
            let total = statistic(stages, &powers, &axes, BinOp::Add);
            match member {
                // The total is at least 1, so its reciprocal is safe, and one division serves the whole row.
                Norm::Softmax => {
                    zip(BinOp::Mul, &powers, &total.map(|total| apply(BinOp::Div, number(1.0, dtype), total)))
                }
                _ => zip(BinOp::Sub, &shifted, &total.map(|total| call(Intrinsic::Log, vec![total]))),
            }
        }
        Norm::Batch => zip(BinOp::Div, &zip(BinOp::Sub, &data, &vector(3)), &vector(4).map(deviation)),
        Norm::Layer | Norm::Instance | Norm::Group => {
            let mut shape = job.shape.clone();
            if member == Norm::Group {
                let groups = i128::from(attrs.int("num_groups"));
                shape.splice(channel..=channel, [groups.into(), job.shape[channel].floor_div(groups)]);
                axes.iter_mut().for_each(|axis| *axis += 1);
            }
            let data = data.reshaped(&shape);
            let count = Size::product(axes.iter().map(|&axis| &shape[axis])).expr();
            let mut mean =
                |of: &Formula| statistic(stages, of, &axes, BinOp::Add).map(|total| average(total, count.clone()));
            let centred = zip(BinOp::Sub, &data, &mean(&data));
            zip(BinOp::Div, &centred, &mean(&centred.map(square)).map(deviation)).reshaped(&job.shape)
        }
        Norm::L2 => {
            let squares = statistic(stages, &data.map(square), &axes, BinOp::Add);
            zip(
                BinOp::Div,
                &data,
                &squares.map(|total| root(merged(BinOp::Max, number(attrs.float("eps"), dtype), total))),
            )
        }
        Norm::LocalResponse => {
            let size = attrs.int("size");
            let divisors = neighbours(stages, &data.map(square), axes[0], size.into()).map(|total| {
                let scaled = against(BinOp::Div, against(BinOp::Mul, total, attrs.float("alpha")), size as f64);
                let base = against(BinOp::Add, scaled, attrs.float("bias"));
                call(Intrinsic::Pow, vec![base, number(attrs.float("beta"), dtype)])
            });
            zip(BinOp::Div, &data, &divisors)
        }
    };
    for (flag, input, op) in [("scale", 1, BinOp::Mul), ("center", 2, BinOp::Add)] {
        if job.inputs.len() > 1 && attrs.flag(flag) {
            result = zip(op, &result, &vector(input));
        }
    }
    Ok(result.cast(job.dtype))
}

/// For each element, the sum of the `size` that are around it along `axis`.
fn neighbours(stages: &mut Stages, data: &Formula, axis: usize, size: i128) -> Formula {
    const MAX_SHORT_REACH: i128 = 16;
    let extent = &data.shape()[axis];
    // No neighbour is further away than the axis is long. A short window keeps its known length all the same.
    let reach = |side: i128| if extent.is_open() && side <= MAX_SHORT_REACH { side.into() } else { extent.min(side) };
    let (before, after) = (reach(size / 2), reach((size + 1) / 2));
    let identity = number(0.0, data.dtype());
    let term = |at: &[Expr], step: &[Expr]| {
        let near = at[axis].clone() + step[0].clone() - &before;
        branch(is_within(&near, extent), data.at(&with(at, axis, near)), number(0.0, data.dtype()))
    };
    stages.reduce((data.shape(), &[&before + after]), (BinOp::Add, identity), term)
}
