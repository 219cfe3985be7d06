//! Operators whose every element is one of their argument's, at a position that the attributes decide.

use super::array::{self, Walk};
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::layout::Layout;
use crate::base::Tensor;
use crate::relay::ty::{Dim, Size, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Movement {
    Transpose,
    StridedSlice,
    SliceLike,
    Reverse,
    Repeat,
    Tile,
    BroadcastTo,
    BroadcastLike,
    LayoutTransform,
    Pad,
}

impl Movement {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let data = call.tensor(0)?;
        let mut shape = data.shape.to_vec();
        match self {
            Movement::Transpose => shape = permutation(call)?.into_iter().map(|axis| shape[axis].clone()).collect(),
            Movement::StridedSlice => {
                for slice in Slice::all(call)? {
                    shape[slice.axis] = dims::map(&shape[slice.axis], |size| slice.count(&size))?;
                }
            }
            Movement::SliceLike => slice_like(call, &mut shape)?,
            Movement::Reverse => drop(call.data_axis()?),
            Movement::Repeat => {
                let (axis, repeats) = (call.data_axis()?, call.at_least("repeats", call.attrs.int("repeats"), 1)?);
                shape[axis] = dims::times(&shape[axis], &call.size("repeats")?.unwrap_or(repeats.into()))?;
            }
            Movement::Tile => {
                let reps = call.shape("reps")?;
                shape.splice(..0, vec![Dim::from(1); reps.len().saturating_sub(shape.len())]);
                for (dim, times) in shape.iter_mut().rev().zip(reps.iter().rev()) {
                    *dim = dims::times(dim, times)?;
                }
            }
            Movement::BroadcastTo | Movement::BroadcastLike => {
                let like = self == Movement::BroadcastLike;
                shape = if like { call.tensor(1)?.shape.to_vec() } else { call.shape("shape")? };
                call.require(dims::stretches_to(&data.shape, &shape), || {
                    let message = format!("cannot stretch shape {} to {}", Shape(&data.shape), Shape(&shape));
                    let error = call.mismatch(&[0, 1][..call.args.len()], message);
                    error.help("shapes are lined up from the right, and only a size of 1 can grow")
                })?;
            }
            Movement::LayoutTransform => {
                let (from, to) = layouts(call)?;
                shape = from.convert_shape(from.shape_of(call, 0)?, &to)?;
            }
            Movement::Pad => pad_shape(call, &mut shape)?,
        }
        Ok(TensorType::new(shape, data.dtype))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let data = job.inputs[0];
        let (mut start, mut axes) = (0, array::walks(data.shape()));
        match self {
            Movement::Transpose => return array::permute(data, &permutation(job)?),
            Movement::BroadcastTo | Movement::BroadcastLike => return array::broadcast(data, &job.shape),
            Movement::LayoutTransform => return layouts(job).and_then(|(from, to)| from.convert(data, &to)),
            Movement::Pad => return pad(job),
            Movement::StridedSlice => {
                for slice in Slice::all(job)? {
                    let Walk { size, stride } = axes[slice.axis];
                    let (first, count) = slice.within(size as i128);
                    start += first as usize * stride as usize;
                    // A step that is never taken may be too large to multiply.
                    let step = if count > 1 { slice.step as isize } else { 0 };
                    axes[slice.axis] = Walk { size: count as usize, stride: stride * step };
                }
            }
            Movement::SliceLike => axes.iter_mut().zip(&job.shape).for_each(|(axis, &size)| axis.size = size),
            Movement::Reverse => {
                let axis = &mut axes[job.data_axis()?];
                start = (axis.size - 1) * axis.stride as usize;
                axis.stride = -axis.stride;
            }
            Movement::Repeat => {
                axes.insert(job.data_axis()? + 1, Walk { size: job.attrs.int("repeats") as usize, stride: 0 });
            }
            Movement::Tile => {
                axes.splice(..0, vec![Walk { size: 1, stride: 0 }; job.shape.len() - axes.len()]);
                let tiled = |(&axis, size): (&Walk, &usize)| [Walk { size: size / axis.size, stride: 0 }, axis];
                axes = axes.iter().zip(&job.shape).flat_map(tiled).collect();
            }
        }
        Ok(array::view(data, start, &axes)?.reshaped(job.shape.clone()))
    }
}

/// For each axis of the result of `transpose`, the axis of its argument.
pub fn permutation(call: &Call) -> Result<Vec<usize>> {
    let shape = &call.tensor(0)?.shape;
    match call.axes("axes")? {
        axes if axes.is_empty() => Ok((0..shape.len()).rev().collect()),
        axes if axes.len() == shape.len() => Ok(axes),
        axes => {
            Err(call.invalid(&[0], format!("needs every axis of {} in `axes`, but is given {axes:?}", Shape(shape))))
        }
    }
}

fn layouts(call: &Call) -> Result<(Layout, Layout)> {
    let from = Layout::of(call, "src_layout")?;
    let to = Layout::like(call, "dst_layout", &from)?;
    Ok((from, to))
}

/// What `strided_slice` takes along one axis.
pub struct Slice {
    pub axis: usize,
    pub begin: Option<i64>,
    pub end: Option<i64>,
    /// Whether `end` is a number of elements, where a negative one means all the rest.
    pub end_is_size: bool,
    pub step: i64,
}

impl Slice {
    pub fn all(call: &Call) -> Result<Vec<Slice>> {
        let shape = &call.tensor(0)?.shape;
        let axes = if call.attrs.has("axes") { call.axes("axes")? } else { (0..shape.len()).collect() };
        let [begin, end, strides] = ["begin", "end", "strides"].map(|name| call.attrs.ints(name));
        let most = begin.len().max(end.len()).max(if strides == [1] { 0 } else { strides.len() });
        if most > axes.len() {
            let message =
                format!("is given bounds for {most} axes, but slices only {} of {}", axes.len(), Shape(shape));
            return Err(call.invalid(&[0], message));
        }
        let end_is_size = call.attrs.str("slice_mode") == "size";
        if !end_is_size && strides.contains(&0) {
            return Err(call.invalid(&[], "cannot have a stride of 0"));
        }
        let slice = |(index, axis)| {
            let step = strides.get(index).filter(|_| !end_is_size).map_or(1, |&step| step);
            Slice { axis, begin: begin.get(index).copied(), end: end.get(index).copied(), end_is_size, step }
        };
        Ok(axes.into_iter().enumerate().map(slice).collect())
    }

    /// The position that an index stands for along an axis of this size. It may lie outside the axis.
    fn place(index: i64, size: &Size) -> Size {
        // No axis of a kernel's tensor is this long, and a smaller constant keeps its arithmetic in 32 bits.
        let reach = if size.is_open() { i32::MAX.into() } else { i128::MAX };
        let index = i128::from(index).clamp(-reach, reach);
        if index < 0 { size + index } else { index.into() }
    }

    /// The first position that is taken along an axis of this size, if any is.
    pub fn first(&self, size: &Size) -> Size {
        match (self.begin, self.step > 0) {
            (Some(begin), true) => Slice::place(begin, size).max(0),
            (Some(begin), false) => Slice::place(begin, size).min(size - 1),
            (None, true) => 0.into(),
            (None, false) => size - 1,
        }
    }

    /// How many positions are taken along an axis of this size.
    pub fn count(&self, size: &Size) -> Size {
        let first = self.first(size);
        let distance = match (self.end, self.step > 0) {
            (Some(count @ 0..), _) if self.end_is_size => (size - first).min(Slice::place(count, size)),
            (Some(end), true) if !self.end_is_size => Slice::place(end, size).min(size) - first,
            (Some(end), false) => first - Slice::place(end, size).max(-1),
            (_, true) => size - first,
            (None, false) => first + 1,
        };
        let step = i128::from(self.step).abs();
        distance.max(0).ceil_div(if size.is_open() { step.min(i32::MAX.into()) } else { step })
    }

    /// The first position and the number of positions, along an axis of a known size.
    pub fn within(&self, size: i128) -> (i128, i128) {
        let [first, count] = [self.first(&size.into()), self.count(&size.into())].map(|part| part.known().unwrap_or(0));
        (first.clamp(0, size), count)
    }
}

fn slice_like(call: &Call, shape: &mut [Dim]) -> Result<()> {
    let (data, like) = (&call.tensor(0)?.shape, &call.tensor(1)?.shape);
    let axes = if call.attrs.has("axes") { call.axes("axes")? } else { (0..data.len().min(like.len())).collect() };
    for axis in axes {
        let refuse = || {
            let message = format!("cannot cut shape {} down to {} along axis {axis}", Shape(data), Shape(like));
            call.mismatch(&[0, 1], message)
        };
        shape[axis] = like.get(axis).cloned().ok_or_else(refuse)?;
        call.require(dims::compare(&shape[axis], &data[axis], |size, limit| size.at_most(limit)), refuse)?;
    }
    Ok(())
}

/// How many elements `nn.pad` adds before and after each axis.
pub fn pad_widths(call: &Call) -> Vec<[i64; 2]> {
    let pairs = call.attrs.get("pad_width").items().iter();
    pairs.map(|pair| [0, 1].map(|side| pair.items()[side].int().unwrap_or(0))).collect()
}

fn pad_shape(call: &Call, shape: &mut [Dim]) -> Result<()> {
    let (widths, old, mode) = (pad_widths(call), Shape(&call.tensor(0)?.shape), call.attrs.str("pad_mode"));
    call.scalar(1)?;
    if widths.len() != shape.len() {
        let message = format!("needs a pair in `pad_width` for each axis of {old}, but is given {}", widths.len());
        return Err(call.invalid(&[0], message));
    }
    for (axis, (dim, [before, after])) in shape.iter_mut().zip(widths).enumerate() {
        let refuse =
            |reason| call.invalid(&[0], format!("cannot pad axis {axis} of {old} by [{before}, {after}]: {reason}"));
        match (mode, before.max(after)) {
            _ if [before, after] == [0, 0] => continue,
            ("edge", 1..) => call.require(dims::at_least(dim, 1), || refuse("it has no edge to repeat"))?,
            ("reflect", most @ 1..) => {
                let is_longer = dims::compare(dim, &most.into(), |size, most| size.at_least(most + 1));
                call.require(is_longer, || refuse("it is too short to reflect"))?;
            }
            ("symmetric", most @ 1..) => {
                call.require(dims::at_least(dim, most), || refuse("it is too short to mirror"))?
            }
            _ => {}
        }
        *dim = dims::map(dim, |size| size + (i128::from(before) + i128::from(after)))?;
        call.require(dims::at_least(dim, 0), || refuse("that removes more than there is"))?;
    }
    Ok(())
}

fn pad(job: &Job) -> Result<Tensor> {
    let (mut result, mode) = (job.inputs[0].clone(), job.attrs.str("pad_mode"));
    for (axis, [before, _]) in pad_widths(job).into_iter().enumerate().filter(|(_, widths)| *widths != [0, 0]) {
        let last = result.shape()[axis] as i128 - 1;
        let source = |position: usize| {
            let from = position as i128 - i128::from(before);
            let from = match mode {
                "edge" => from.min(last).max(0),
                "reflect" => last - (last - from.abs()).abs(),
                "symmetric" => from.max(-1 - from).min(2 * last + 1 - from),
                _ => from,
            };
            (0..=last).contains(&from).then_some(from as usize)
        };
        result = array::remap(&result, axis, job.shape[axis], job.inputs[1].get(0), &source)?;
    }
    Ok(result)
}
