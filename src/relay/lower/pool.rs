//! Operators that summarise regions of each image.

use super::LoweringJob;
use super::movement::padded;
use super::reduce::average;
use crate::relay::ops::accumulator;
use crate::relay::ops::call::Result;
use crate::relay::ops::layout::image_axes;
use crate::relay::ops::pool::{self, Pool, Region};
use crate::relay::ops::window::Window;
use crate::relay::ty::Size;
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// One axis of an image, and how it is divided into the regions that are pooled.
#[derive(Clone)]
struct PoolAxis {
    axis: usize,
    size: Size,
    /// How many regions there are.
    parts: Size,
    /// The most elements that a region has.
    taps: Size,
    /// The window of a sliding pool. If it is `None`, the regions share out the image.
    window: Option<Window>,
}

impl PoolAxis {
    fn first(&self, part: &Expr) -> Expr {
        match self.window {
            Some(window) => part.clone() * window.stride - window.before,
            None => quotient(&(part.clone() * &self.size), &self.parts),
        }
    }

    /// The position of one element of a region, and whether the region has it.
    fn element(&self, part: &Expr, tap: &Expr) -> (Expr, Expr) {
        let position = self.first(part) + tap.clone() * self.window.map_or(1, |window| window.dilation);
        let is_there = match self.window {
            Some(_) => is_within(&position, &self.size),
            None => build::binary(BinOp::Lt, tap.clone(), self.count(part, false)),
        };
        (position, is_there)
    }

    /// How many elements a region has. Positions that `ceil_mode` adds beyond the padding never count.
    fn count(&self, part: &Expr, with_padding: bool) -> Expr {
        let Some(Window { dilation, after, .. }) = self.window else {
            return quotient(&((part.clone() + 1) * &self.size + &(&self.parts - 1)), &self.parts) - self.first(part);
        };
        let before = |limit: Size| {
            clamp(&quotient(&((limit + (dilation - 1)).expr() - self.first(part)), dilation), 0, &self.taps)
        };
        if with_padding { before(&self.size + after) } else { before(self.size.clone()) - before(0.into()) }
    }
}

pub fn lower(job: &mut LoweringJob, member: Pool) -> Result<Formula> {
    let (Pool::Max(region) | Pool::Average(region)) = member;
    let windows = if region == Region::Sliding { pool::windows(&job.call)? } else { Vec::new() };
    let mut sides = Vec::new();
    for (side, axis) in image_axes(&job.call)?.into_iter().enumerate() {
        let (size, parts) = (job.inputs[0].shape()[axis].clone(), job.shape[axis].clone());
        let (window, taps) = match windows.get(side) {
            Some(&(window, taps)) => (Some(window), taps.into()),
            None if size == parts => (None, 1.into()),
            None => (None, size.floor_div(&parts) + size.floor_mod(&parts).equals(0).select(0, 2)),
        };
        job.limit_index(window.map_or((&size + 1) * &parts, |window| {
            &size + (window.before + window.after + window.stride + window.dilation)
        }))?;
        sides.push(PoolAxis { axis, size, parts, taps, window });
    }
    job.limit_index(Size::product(sides.iter().map(|side| &side.taps)))?;
    let last = sides.len() - 1;
    let is_max = matches!(member, Pool::Max(_));
    let mut data = job.stages.stored("image", &job.inputs[0]).cast(accumulator(job.dtype));
    let dtype = data.dtype();
    let (identity, op) = match member {
        Pool::Max(_) => (far_end(BinOp::Max, dtype, false), BinOp::Max),
        Pool::Average(_) => (number(0.0, dtype), if dtype.is_bool() { BinOp::Or } else { BinOp::Add }),
    };
    // A window that reaches past the edge also holds the edge, and seeing an element twice changes no maximum.
    let has_edge = |side: &PoolAxis| {
        // A window that fits in the padding alone may be given an image with no elements.
        let fits_in_padding = |window: Window| window.before + window.after + window.stride > side.taps.most();
        side.window.is_some_and(|window| window.dilation == 1 && !(side.size.is_open() && fits_in_padding(window)))
    };
    let repeats_edge = is_max && sides.iter().all(has_edge);
    let is_known =
        |side: &PoolAxis| side.window.is_some() && !side.size.is_open() && !side.parts.is_open() && side.size != 0;
    let has_rows = sides.iter().all(is_known) && sides[last].axis + 1 == job.shape.len();
    let (counted, is_wide) = (sides.clone(), sides[last].parts.most() >= 16);
    // The rows of a tall window are combined first, in whole vectors. That repays its pass if it leaves fewer rows, or
    // spares comparisons of single elements.
    for (at, side) in counted[..last].iter().enumerate() {
        let shrinks = |times: i128| side.parts.most().saturating_sub(1).saturating_mul(times) < side.size.most();
        if has_rows && side.taps.most() >= 3 && shrinks(if is_max && !is_wide { 1 } else { 2 }) {
            let shape = with(data.shape(), side.axis, side.parts.clone());
            data = job.stages.reduce((&shape, std::slice::from_ref(&side.taps)), (op, identity.clone()), |at, tap| {
                let (row, has_row) = side.element(&at[side.axis], &tap[0]);
                match repeats_edge {
                    true => data.at(&with(at, side.axis, clamp(&row, 0, &side.size - 1))),
                    false => branch(has_row, data.at(&with(at, side.axis, row)), identity.clone()),
                }
            });
            let window = Some(Window { stride: 1, dilation: 1, before: 0, after: 0 });
            sides[at] = PoolAxis { size: side.parts.clone(), taps: 1.into(), window, ..side.clone() };
        }
    }
    // Vectors along a row of the image can neither clamp nor test their positions, so that image is padded.
    let is_padded = has_rows && is_wide;
    let (mut shape, mut before) = (data.shape().to_vec(), vec![0; job.shape.len()]);
    for (side, window) in sides.iter().filter_map(|side| Some((side, side.window?))) {
        shape[side.axis] = (&side.parts - 1) * window.stride + window.reach(&side.taps);
        before[side.axis] = window.before;
    }
    let is_padded = is_padded && Size::product(&shape).most() <= 4 * data.count().most().min(1 << 24);
    let whole = is_padded.then(|| padded(&data, &shape, &before, identity.clone()));
    let whole = whole.map(|whole| if whole.source().is_some() { whole } else { job.stages.stored("padded", &whole) });
    let term = &|at: &[Expr], taps: &[Expr]| {
        let (mut source, mut conditions) = (at.to_vec(), Vec::new());
        for (side, tap) in sides.iter().zip(taps) {
            let (position, is_there) = side.element(&at[side.axis], tap);
            source[side.axis] = match whole {
                Some(_) => position + before[side.axis],
                None if repeats_edge => clamp(&position, 0, &side.size - 1),
                None => position,
            };
            conditions.push(is_there);
        }
        match &whole {
            Some(whole) => whole.at(&source),
            None if repeats_edge => data.at(&source),
            None => branch(all(conditions), data.at(&source), identity.clone()),
        }
    };
    let (shape, over) = (&job.shape, &Vec::from_iter(sides.iter().map(|side| side.taps.clone())));
    let totals = job.stages.reduce((shape, over), (op, identity.clone()), term);
    Ok(Formula::new(&job.shape, |at| {
        let with_padding = job.call.attrs.flag("count_include_pad");
        let counts = Vec::from_iter(counted.iter().map(|side| side.count(&at[side.axis], with_padding)));
        match member {
            Pool::Max(_) => {
                let has_any = all(counts.iter().map(|count| index(BinOp::Gt, count, 0)));
                select(has_any, cast(totals.at(at), job.dtype), far_end(BinOp::Max, job.dtype, true))
            }
            Pool::Average(_) => cast(average(totals.at(at), index(BinOp::Max, &build::product(&counts), 1)), job.dtype),
        }
    }))
}
