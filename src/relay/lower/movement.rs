//! Operators that only move elements.

use super::LoweringJob;
use super::stages::Stages;
use crate::relay::ops::call::Result;
use crate::relay::ops::join::{self, Join};
use crate::relay::ops::layout::Layout;
use crate::relay::ops::movement::{self, Movement, Slice};
use crate::relay::ty::{Dim, Size};
use crate::tir::build::binary;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::rules::Hardware;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// The most nodes that one GPU kernel joins. Each tensor takes two or more, and OpenCL may allow only 128 arguments.
const MAX_JOINED: u32 = 200;

pub fn lower(job: &LoweringJob, member: Movement) -> Result<Formula> {
    let (data, call) = (&job.inputs[0], &job.call);
    let sizes = data.shape();
    let moved = |source: &dyn Fn(&[Expr]) -> Vec<Expr>| Formula::new(&job.shape, |at| data.at(&source(at)));
    Ok(match member {
        Movement::Transpose => {
            let order = movement::permutation(call)?;
            moved(&|at| order.iter().zip(at).fold(at.to_vec(), |from, (&axis, index)| with(&from, axis, index.clone())))
        }
        Movement::StridedSlice => {
            let slices = Slice::all(call)?;
            let take = |at: Vec<Expr>, slice: &Slice| {
                // A step that is never taken may be too large for an index.
                let is_taken = job.shape[slice.axis].most() > 1 && i32::try_from(slice.step).is_ok();
                let step = if is_taken { slice.step.into() } else { 0 };
                with(&at, slice.axis, at[slice.axis].clone() * step + &slice.first(&sizes[slice.axis]))
            };
            moved(&|at| slices.iter().fold(at.to_vec(), take))
        }
        Movement::SliceLike => moved(&<[Expr]>::to_vec),
        Movement::Reverse => {
            let axis = call.data_axis()?;
            moved(&|at| with(at, axis, (&sizes[axis] - 1).expr() - at[axis].clone()))
        }
        Movement::Repeat => {
            let axis = call.data_axis()?;
            moved(&|at| with(at, axis, quotient(&at[axis], i128::from(call.attrs.int("repeats")))))
        }
        Movement::Tile => moved(&|at| {
            at[at.len() - sizes.len()..].iter().zip(sizes).map(|(index, size)| remainder(index, size)).collect()
        }),
        Movement::BroadcastTo | Movement::BroadcastLike => {
            Formula::new(&job.shape, |at| data.stretched_at(at, &job.shape))
        }
        Movement::LayoutTransform => relaid(data, &Layout::of(call, "src_layout")?, &Layout::of(call, "dst_layout")?),
        Movement::Pad => {
            let widths = movement::pad_widths(call);
            for (&[before, _], size) in widths.iter().zip(&job.shape) {
                job.limit_index((size + i128::from(before).abs()) * 2)?;
            }
            let before: Vec<i128> = widths.iter().map(|pair| pair[0].into()).collect();
            let mode = call.attrs.str("pad_mode");
            let inside = |(axis, index): (usize, &Expr)| {
                let (from, last) = (index.clone() - before[axis], &sizes[axis] - 1);
                let (greater, lesser) = (|a, b| binary(BinOp::Max, a, b), |a, b| binary(BinOp::Min, a, b));
                let distance = |value: Expr| greater(int(0) - value.clone(), value);
                let mirrored = match mode {
                    _ if widths[axis] == [0, 0] => from,
                    "reflect" => last.expr() - distance(last.expr() - distance(from)),
                    "symmetric" => lesser(greater(int(-1) - from.clone(), from.clone()), (&last * 2 + 1).expr() - from),
                    _ => from,
                };
                clamp(&mirrored, 0, last)
            };
            match mode {
                "edge" | "reflect" | "symmetric" => Formula::new(&job.shape, |at| {
                    let source = Vec::from_iter(at.iter().enumerate().map(inside));
                    let is_cut = |&last: &usize| widths[last] != [0, 0] && !sizes[last].is_open();
                    let Some(last) = at.len().checked_sub(1).filter(is_cut) else { return data.at(&source) };
                    // The middle of a row is written apart from its ends, so that it can be read in vectors.
                    let middle = data.at(&with(&source, last, at[last].clone() - before[last]));
                    let rest =
                        branch(index(BinOp::Lt, &at[last], &sizes[last] + before[last]), middle, data.at(&source));
                    branch(index(BinOp::Lt, &at[last], before[last]), data.at(&source), rest)
                }),
                _ => padded(data, &job.shape, &before, cast(job.inputs[1].scalar(), job.dtype)),
            }
        }
    })
}

/// A tensor of `shape` that has `data` from the position `before`, and `filler` elsewhere.
pub fn padded(data: &Formula, shape: &[Size], before: &[i128], filler: Expr) -> Formula {
    Formula::new(shape, |at| {
        let from: Vec<Expr> = at.iter().zip(before).map(|(index, &before)| index.clone() - before).collect();
        branch(all(from.iter().zip(data.shape()).map(|(index, size)| is_within(index, size))), data.at(&from), filler)
    })
}

/// The index or the size along the whole axis `name`, from `parts`, which has one for each axis of the layout. If the
/// axis has a block, `join` is given the outer part, the size of the block and the inner part.
fn whole<T: Clone>(layout: &Layout, parts: &[T], name: char, join: impl Fn(T, i128, T) -> T) -> Option<T> {
    let outer = parts[layout.position(name)?].clone();
    let block =
        layout.axes.iter().zip(parts).find_map(|(axis, part)| Some((axis.block.filter(|_| axis.name == name)?, part)));
    Some(block.map_or(outer.clone(), |(size, inner)| join(outer, size.into(), inner.clone())))
}

pub fn whole_index(layout: &Layout, at: &[Expr], name: char) -> Expr {
    whole(layout, at, name, |outer, size, inner| outer * size + inner).unwrap_or(int(0))
}

pub fn whole_size(layout: &Layout, shape: &[Size], name: char) -> Size {
    whole(layout, shape, name, |outer, size, _| outer * size).unwrap_or(1.into())
}

/// The tensor in another layout with the same capitals. Zeros fill a partial block.
pub fn relaid(data: &Formula, from: &Layout, to: &Layout) -> Formula {
    if from == to {
        return data.clone();
    }
    let size = |name| whole_size(from, data.shape(), name);
    let block = |layout: &Layout, name| layout.block(name).map_or(1, i128::from);
    let blocks = |name| size(name).ceil_div(block(to, name));
    let shape: Vec<Size> = to
        .axes
        .iter()
        .map(|axis| axis.block.map_or_else(|| blocks(axis.name), |size| i128::from(size).into()))
        .collect();
    Formula::new(&shape, |at| {
        let source = from.axes.iter().map(|axis| {
            let split = if axis.block.is_some() { remainder } else { quotient };
            split(&whole_index(to, at, axis.name), block(from, axis.name))
        });
        let partial =
            to.axes.iter().filter(|axis| axis.block.is_some() && size(axis.name).floor_mod(block(to, axis.name)) != 0);
        let is_filled = all(partial.map(|axis| index(BinOp::Lt, &whole_index(to, at, axis.name), size(axis.name))));
        branch(is_filled, data.at(&source.collect::<Vec<_>>()), number(0.0, data.dtype()))
    })
}

pub fn join(job: &mut LoweringJob, member: Join) -> Formula {
    let (axis, mut end) = (job.call.attrs.axis(job.shape.len()), Size::from(0));
    let place = |input: &Formula| {
        let part = match member {
            Join::Stack => {
                let shape = [&job.shape[..axis], &job.shape[axis + 1..]].concat();
                input.with_shape(&shape).reshaped(&with(&job.shape, axis, 1.into()))
            }
            _ => input.with_shape(&with(&job.shape, axis, input.shape()[axis].clone())),
        };
        let first = end.clone();
        end = &first + &part.shape()[axis];
        (first, part)
    };
    let parts: Vec<(Size, Formula)> = job.inputs.iter().filter(|input| !input.is_empty()).map(place).collect();
    joined(job.stages, &parts, axis)
}

/// Joins tensors along `axis`. Each comes with the position along that axis at which it starts.
fn joined(stages: &mut Stages, parts: &[(Size, Formula)], axis: usize) -> Formula {
    let size: u32 = parts.iter().map(|(_, part)| part.value.size).sum();
    let mut parts = parts.to_vec();
    if matches!(stages.site.hardware, Hardware::Gpu(_)) && size > MAX_JOINED && parts.len() > 2 {
        let piece = |some: &[(Size, Formula)]| {
            let piece = joined(stages, some, axis);
            (some[0].0.clone(), stages.stored("piece", &piece))
        };
        parts = parts.chunks(parts.len().div_ceil(16).max(2)).map(piece).collect();
    }
    let ((first, _), (last, final_part)) = (&parts[0], &parts[parts.len() - 1]);
    let shape = with(final_part.shape(), axis, last + &final_part.shape()[axis] - first);
    Formula::new(&shape, |at| search(&parts, axis, &with(at, axis, at[axis].clone() + first)))
}

/// The element at `at`, from the part that a binary search finds it in.
fn search(parts: &[(Size, Formula)], axis: usize, at: &[Expr]) -> Expr {
    if let [(first, part)] = parts {
        return part.at(&with(at, axis, at[axis].clone() - first));
    }
    let (early, late) = parts.split_at(parts.len() / 2);
    branch(index(BinOp::Lt, &at[axis], &late[0].0), search(early, axis, at), search(late, axis, at))
}

pub fn split(job: &LoweringJob) -> Result<Vec<Formula>> {
    let (data, axis, mut end) = (&job.inputs[0], job.call.data_axis()?, Size::from(0));
    let part = |size: Size| {
        let first = end.clone();
        end = &first + &size;
        Formula::new(&with(data.shape(), axis, size), |at| data.at(&with(at, axis, at[axis].clone() + &first)))
    };
    Ok(join::part_sizes(&job.call)?.iter().filter_map(Dim::size).map(part).collect())
}
