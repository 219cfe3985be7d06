//! The loops that the evaluators share. Those that only move elements go by width, not by type.

use super::OpError;
use super::call::Result;
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Tensor};

pub fn too_large(message: String) -> OpError {
    OpError::new(Code::LimitExceeded, &[], message)
}

pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Tensor::zeros(dtype, shape.to_vec()).map_err(too_large)
}

pub fn collect(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = Scalar>) -> Result<Tensor> {
    // Behind `dyn`, the loop is compiled once for each element type, and not again for each caller.
    let values: &mut dyn Iterator<Item = Scalar> = &mut values.into_iter();
    Tensor::from_scalars(dtype, shape.to_vec(), values).map_err(too_large)
}

pub fn filled(dtype: DType, shape: &[usize], value: Scalar) -> Result<Tensor> {
    broadcast(&collect(dtype, &[], [value])?, shape)
}

pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    match (tensor.dtype(), dtype) {
        (from, to) if from == to => Ok(tensor.clone()),
        (DType::FLOAT32, DType::FLOAT64) => map(tensor, dtype, |value: f32| f64::from(value)),
        (DType::FLOAT64, DType::FLOAT32) => map(tensor, dtype, |value: f64| value as f32),
        _ => collect(dtype, tensor.shape(), tensor.scalars()),
    }
}

/// `A` and `B` are the Rust types of the two tensors' elements.
pub fn map<A: bytemuck::Pod, B: bytemuck::Pod>(
    tensor: &Tensor,
    dtype: DType,
    apply: impl Fn(A) -> B,
) -> Result<Tensor> {
    let mut result = zeros(dtype, tensor.shape())?;
    for (out, &value) in result.elements_mut::<B>().iter_mut().zip(tensor.elements::<A>()) {
        *out = apply(value);
    }
    Ok(result)
}

/// The number of elements before `axis`, along it and after it.
pub fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// One axis of a [`view`].
#[derive(Clone, Copy)]
pub struct Walk {
    pub size: usize,
    /// How many of the source's elements lie between neighbours along it.
    pub stride: isize,
}

/// The axes of a compact tensor.
pub fn walks(shape: &[usize]) -> Vec<Walk> {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
    shape.iter().enumerate().map(|(axis, &size)| Walk { size, stride: stride(axis) }).collect()
}

/// The elements that `axes` reach from position `start`, which must all be inside the tensor.
pub fn view(tensor: &Tensor, start: usize, axes: &[Walk]) -> Result<Tensor> {
    let shape: Vec<usize> = axes.iter().map(|axis| axis.size).collect();
    if Tensor::size_in_bytes(tensor.dtype(), &shape).map_err(too_large)? == 0 {
        return zeros(tensor.dtype(), &shape);
    }
    let mut merged: Vec<Walk> = Vec::new();
    for &axis in axes.iter().filter(|axis| axis.size > 1) {
        match merged.last_mut() {
            Some(outer) if outer.stride == axis.stride * axis.size as isize => {
                *outer = Walk { size: outer.size * axis.size, stride: axis.stride };
            }
            _ => merged.push(axis),
        }
    }
    if matches!(merged[..], [] | [Walk { stride: 1, .. }]) && shape.iter().product::<usize>() == tensor.count() {
        return Ok(tensor.reshaped(shape));
    }
    let mut result = zeros(tensor.dtype(), &shape)?;
    match tensor.dtype().bytes() {
        1 => copy::<u8>(tensor.elements(), start, &merged, result.elements_mut()),
        2 => copy::<u16>(tensor.elements(), start, &merged, result.elements_mut()),
        4 => copy::<u32>(tensor.elements(), start, &merged, result.elements_mut()),
        _ => copy::<u64>(tensor.elements(), start, &merged, result.elements_mut()),
    }
    Ok(result)
}

fn copy<T: Copy>(source: &[T], start: usize, axes: &[Walk], out: &mut [T]) {
    let at = |index: usize, stride: isize| start.wrapping_add_signed(index as isize * stride);
    match *axes {
        [] | [Walk { stride: 0, .. }] => out.fill(source[start]),
        [Walk { size, stride: 1 }] => out.copy_from_slice(&source[start..start + size]),
        [Walk { stride, .. }] => out.iter_mut().enumerate().for_each(|(index, out)| *out = source[at(index, stride)]),
        [Walk { size, stride }, ref inner @ ..] => {
            for (index, part) in out.chunks_exact_mut(out.len() / size).enumerate() {
                copy(source, at(index, stride), inner, part);
            }
        }
    }
}

/// Axis `i` of the result is axis `order[i]` of the tensor.
pub fn permute(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    let axes = walks(tensor.shape());
    view(tensor, 0, &order.iter().map(|&axis| axes[axis]).collect::<Vec<_>>())
}

fn order_ending_in(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

/// Makes `axes` the innermost, so that the elements along them are adjacent.
pub fn move_last(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    permute(tensor, &order_ending_in(axes, tensor.shape().len()))
}

/// Undoes [`move_last`].
pub fn move_back(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let order = order_ending_in(axes, tensor.shape().len());
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    permute(tensor, &inverse)
}

pub fn broadcast(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut axes: Vec<Walk> = shape.iter().map(|&size| Walk { size, stride: 0 }).collect();
    for (axis, own) in axes.iter_mut().rev().zip(walks(tensor.shape()).into_iter().rev()) {
        axis.stride = if own.size == 1 { 0 } else { own.stride };
    }
    view(tensor, 0, &axes)
}

/// Stretches a vector that lies along `axis` of `shape`.
pub fn spread(vector: &Tensor, axis: usize, shape: &[usize]) -> Result<Tensor> {
    let walk = |(position, &size)| Walk { size, stride: isize::from(position == axis) };
    view(vector, 0, &shape.iter().enumerate().map(walk).collect::<Vec<_>>())
}

/// Fills `out` with rows of `length` elements. `source` gives the row of `tensor` for each, or `None` to skip it.
pub fn copy_rows(
    tensor: &Tensor,
    out: &mut Tensor,
    length: usize,
    source: &dyn Fn(usize) -> Result<Option<usize>>,
) -> Result<()> {
    let (bytes, width) = (tensor.bytes(), length.max(1) * tensor.dtype().bytes() as usize);
    for (index, row) in out.elements_mut::<u8>().chunks_exact_mut(width).enumerate() {
        if let Some(from) = source(index)? {
            row.copy_from_slice(&bytes[from * width..][..width]);
        }
    }
    Ok(())
}

/// Gives `axis` a new size. `source` says where each position along it comes from, or `None` for `fill`.
pub fn remap(
    tensor: &Tensor,
    axis: usize,
    size: usize,
    fill: Scalar,
    source: &dyn Fn(usize) -> Option<usize>,
) -> Result<Tensor> {
    let [_, old_size, inner] = around(tensor.shape(), axis);
    let mut shape = tensor.shape().to_vec();
    shape[axis] = size;
    let mut result = filled(tensor.dtype(), &shape, fill)?;
    copy_rows(tensor, &mut result, inner, &|row| Ok(source(row % size).map(|from| row / size * old_size + from)))?;
    Ok(result)
}
