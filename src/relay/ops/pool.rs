//! Operators that summarise regions of each image.
//!
//! As in TVM, a result is in `layout`. `out_layout` only tells the passes that change layouts what to aim for.

use super::broadcast::extreme_of;
use super::call::{Call, Job, Result};
use super::layout::image_axes;
use super::reduce::{self, Total};
use super::window::{self, Window};
use super::{array, precision};
use crate::base::scalar::{BinOp, Scalar};
use crate::base::{DType, Tensor};
use crate::relay::ty::{Dim, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Max(Region),
    Average(Region),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    Sliding,
    Global,
    /// There are as many regions as `output_size` says, and together they cover the image.
    Adaptive,
}

/// The positions along one axis that one region covers, without its padding.
#[derive(Clone, Copy)]
struct Coverage {
    first: usize,
    count: usize,
    step: usize,
    /// The number that an average divides by. It may count the padding too.
    weight: i128,
}

impl Coverage {
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.first + index * self.step)
    }

    fn sliding(window: &Window, taps: i128, size: usize, position: usize, counts_padding: bool) -> Coverage {
        let start = window.source(position, 0);
        let taps_before = |limit: i128| ((limit - start + window.dilation - 1) / window.dilation).clamp(0, taps);
        let (skipped, size) = (taps_before(0), size as i128);
        let count = taps_before(size) - skipped;
        Coverage {
            first: (start + skipped * window.dilation) as usize,
            count: count as usize,
            step: window.dilation as usize,
            // Positions that `ceil_mode` adds beyond the padding never count.
            weight: if counts_padding { taps_before(size + window.after) } else { count },
        }
    }

    fn share(size: usize, parts: usize, position: usize) -> Coverage {
        let first = position * size / parts;
        let count = ((position + 1) * size).div_ceil(parts) - first;
        Coverage { first, count, step: 1, weight: count as i128 }
    }
}

/// The window and its number of elements, for each axis of an image.
pub fn windows(call: &Call) -> Result<Vec<(Window, i128)>> {
    let count = call.op.spatial_axes().len();
    Ok(Window::all(call, count)?.into_iter().zip(window::numbers(call, "pool_size", count, 1)?).collect())
}

/// A window of a sliding pool that holds no element of the input: the name of its axis, and its position along that.
pub fn empty_window(call: &Call) -> Option<(&'static str, usize)> {
    let (data, axes) = (call.tensor(0).ok()?, image_axes(call).ok()?);
    let names = ["depth", "height", "width"].into_iter().skip(3 - axes.len());
    windows(call).ok()?.into_iter().zip(axes).zip(names).find_map(|(((window, taps), axis), name)| {
        let size = data.shape[axis].known()? as usize;
        let count = window.positions(call, &data.shape[axis], &Dim::from(taps as i64)).ok()?.known()? as usize;
        let is_empty = |&position: &usize| Coverage::sliding(&window, taps, size, position, false).count == 0;
        [0, count.checked_sub(1)?].into_iter().find(is_empty).map(|position| (name, position))
    })
}

impl Pool {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let (Pool::Max(region) | Pool::Average(region)) = self;
        let data = call.tensor(0)?;
        let mut shape = data.shape.to_vec();
        for (index, axis) in image_axes(call)?.into_iter().enumerate() {
            shape[axis] = match region {
                Region::Sliding => {
                    let (window, taps) = windows(call)?[index];
                    window.positions(call, &shape[axis], &Dim::from(taps as i64))?
                }
                Region::Global => 1.into(),
                Region::Adaptive if call.attrs.ints("output_size").is_empty() => continue,
                Region::Adaptive => call
                    .per_axis("output_size", call.shape("output_size")?, call.op.spatial_axes().len())?
                    .swap_remove(index),
            };
        }
        Ok(TensorType::new(shape, data.dtype))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let (Pool::Max(region) | Pool::Average(region)) = self;
        let axes = image_axes(job)?;
        // An image with fewer than three axes is given more in front, each of one position.
        let added = 3 - axes.len();
        let [sizes, parts] = [job.inputs[0].shape(), &job.shape]
            .map(|shape| [0, 1, 2].map(|side: usize| side.checked_sub(added).map_or(1, |own| shape[axes[own]])));
        let windows = if region == Region::Sliding { windows(job)? } else { Vec::new() };
        let counts_padding = job.attrs.flag("count_include_pad");
        let coverage = |side: usize, position: usize| match side.checked_sub(added).and_then(|own| windows.get(own)) {
            Some((window, taps)) => Coverage::sliding(window, *taps, sizes[side], position, counts_padding),
            None => Coverage::share(sizes[side], parts[side], position),
        };
        let area: usize = parts.iter().product();
        let covered = |side: usize| (0..parts[side]).map(|position| coverage(side, position).count.max(1)).sum();
        job.limit_work(&[job.count() / area, covered(0), covered(1), covered(2)], Job::MAX_STEPS)?;

        let data = array::move_last(job.inputs[0], &axes)?;
        let floats = (job.dtype == DType::FLOAT32).then(|| data.elements::<f32>());
        let summary = |at: usize| {
            let planes = coverage(0, at / parts[2] / parts[1] % parts[0]);
            let (rows, columns) = (coverage(1, at / parts[2] % parts[1]), coverage(2, at % parts[2]));
            let inside =
                |own: Coverage, size: usize| move |outer: usize| own.positions().map(move |at| outer * size + at);
            let region = inside(planes, sizes[0])(at / area)
                .flat_map(inside(rows, sizes[1]))
                .flat_map(inside(columns, sizes[2]));
            let weight = (planes.weight * rows.weight * columns.weight).max(1);
            match (self, floats) {
                (Pool::Max(_), Some(floats)) => {
                    let greatest = region.map(|at| floats[at].into()).reduce(|a, b| extreme_of(BinOp::Max, a, b));
                    Scalar::Float(greatest.unwrap_or(f32::MIN.into()))
                }
                (Pool::Average(_), Some(floats)) => {
                    Scalar::Float(precision::sum(region.map(|at| floats[at].into())) / weight as f64)
                }
                (Pool::Max(_), None) => reduce::extreme(BinOp::Max, job.dtype, region.map(|at| data.get(at))),
                (Pool::Average(_), None) => Total::of(job.dtype).average(region.map(|at| data.get(at)), weight),
            }
        };
        let shape = [&data.shape()[..job.shape.len() - axes.len()], &parts[added..]].concat();
        array::move_back(&array::collect(job.dtype, &shape, (0..job.count()).map(summary))?, &axes)
    }
}
