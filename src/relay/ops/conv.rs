//! Convolutions, in any layout. They are computed in the plain one, as products of matrices.

use super::array;
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::layout::Layout;
use super::matmul::{self, Number};
use super::window::{self, Window};
use crate::base::{DType, Tensor};
use crate::relay::ty::{Condition, Dim, TensorType};
use std::num::Wrapping;

/// Each holds the names that layouts give to the spatial axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conv {
    Forward(&'static str),
    Transposed(&'static str),
}

/// The attributes of a convolution, checked and filled in.
pub struct Geometry {
    pub transposed: bool,
    pub groups: i64,
    pub windows: Vec<Window>,
    pub data: Layout,
    pub kernel: Layout,
    pub out: Layout,
    /// Such as `NCHW`.
    pub plain_data: Layout,
    /// Such as `OIHW`, or `IOHW` if it is transposed. The second axis covers only one group.
    pub plain_kernel: Layout,
}

impl Conv {
    pub fn geometry(self, call: &Call) -> Result<Geometry> {
        let (Conv::Forward(spatial) | Conv::Transposed(spatial)) = self;
        let transposed = matches!(self, Conv::Transposed(_));
        let plain_data = Layout::plain(&format!("NC{spatial}"));
        let plain_kernel = Layout::plain(&format!("{}{spatial}", if transposed { "IO" } else { "OI" }));
        let out = if call.attrs.str("out_layout").is_empty() { "data_layout" } else { "out_layout" };
        Ok(Geometry {
            transposed,
            groups: call.at_least("groups", call.attrs.int("groups"), 1)?,
            windows: Window::all(call, spatial.len())?,
            data: Layout::like(call, "data_layout", &plain_data)?,
            kernel: Layout::like(call, "kernel_layout", &plain_kernel)?,
            out: Layout::like(call, out, &plain_data)?,
            plain_data,
            plain_kernel,
        })
    }

    pub(super) fn implied(self, call: &Call) -> Option<TensorType> {
        let geometry = self.geometry(call).ok()?;
        let (data, channels) = (geometry.data_shape(call).ok()?, call.size("channels").ok()??);
        let weight = geometry.weight_shape(call, &data[1], &channels, &geometry.kernel_size(call).ok()??).ok()?;
        let weight = geometry.plain_kernel.convert_shape(&weight, &geometry.kernel).ok()?;
        Some(TensorType::new(weight, call.tensor(0).ok()?.dtype))
    }

    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let geometry = self.geometry(call)?;
        let shape = geometry.plain_data.convert_shape(&geometry.out_shape(call)?, &geometry.out)?;
        Ok(TensorType::new(shape, call.attrs.dtype("out_dtype").unwrap_or(call.tensor(0)?.dtype)))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let geometry = self.geometry(job)?;
        let [data, weight] = matmul::operands(job)?;
        if data.count() == 0 || weight.count() == 0 {
            return job.zeros();
        }
        let data = geometry.data.convert(&data, &geometry.plain_data)?;
        let mut weight = geometry.kernel.convert(&weight, &geometry.plain_kernel)?;
        let groups = geometry.groups as usize;
        if geometry.transposed {
            let shape = weight.shape().to_vec();
            let grouped = weight.reshaped(vec![groups, shape[0] / groups, shape[1], shape[2..].iter().product()]);
            weight = array::permute(&grouped, &[0, 2, 1, 3])?.reshaped(shape);
        }
        let shape: Vec<usize> =
            geometry.out_shape(job)?.iter().filter_map(Dim::known).map(|size| size as usize).collect();
        let mut result = array::zeros(data.dtype(), &shape)?;
        let depth = weight.count() / shape[1];
        matmul::limit_products(job, depth)?;
        job.limit_work(&[result.count() / shape[1], groups, depth], Job::MAX_STEPS)?;
        match data.dtype() {
            DType::FLOAT32 => geometry.convolve::<f32>(&data, &weight, &mut result),
            DType::FLOAT64 => geometry.convolve::<f64>(&data, &weight, &mut result),
            _ => geometry.convolve::<Wrapping<i64>>(&data, &weight, &mut result),
        }
        geometry.plain_data.convert(&array::cast(&result, job.dtype)?, &geometry.out)
    }
}

impl Geometry {
    fn data_shape(&self, call: &Call) -> Result<Vec<Dim>> {
        self.data.convert_shape(self.data.shape_of(call, 0)?, &self.plain_data)
    }

    fn kernel_size(&self, call: &Call) -> Result<Option<Vec<Dim>>> {
        let sizes = || call.per_axis("kernel_size", call.shape("kernel_size")?, self.windows.len());
        call.attrs.has("kernel_size").then(sizes).transpose()
    }

    /// The plain shape of a weight between these numbers of channels.
    fn weight_shape(&self, call: &Call, inputs: &Dim, outputs: &Dim, taps: &[Dim]) -> Result<Vec<Dim>> {
        let per_group = |channels: &Dim, side: &str| {
            let refuse =
                || call.mismatch(&[0], format!("cannot divide {channels} {side} channels into {} groups", self.groups));
            call.require(dims::is_multiple(channels, self.groups), refuse)?;
            dims::divide(channels, self.groups)
        };
        let (group_inputs, group_outputs) = (per_group(inputs, "input")?, per_group(outputs, "output")?);
        let channels = if self.transposed { [inputs.clone(), group_outputs] } else { [outputs.clone(), group_inputs] };
        Ok([&channels, taps].concat())
    }

    /// The weight's shape in the plain layout. A depthwise weight may also be written as (input channels, outputs for
    /// each, ...), which holds the same elements in the same order.
    pub fn plain_weight_shape(&self, call: &Call) -> Result<Vec<Dim>> {
        let mut weight = self.kernel.convert_shape(self.kernel.shape_of(call, 1)?, &self.plain_kernel)?;
        let is_groups = |dim: &Dim| dim.size().map_or(false.into(), |size| size.equals(i128::from(self.groups)));
        let is_by_input = Condition::from(!self.transposed && self.groups > 1)
            & is_groups(&self.data_shape(call)?[1])
            & is_groups(&weight[0]);
        if is_by_input.may_hold() {
            let (first, second) = (weight[0].clone(), weight[1].clone());
            let moved = dims::map(&second, |size| is_by_input.select(size, 1))?;
            weight[0] = dims::times(&first, &moved)?;
            weight[1] = second.size().map_or(1.into(), |size| Dim::from(&is_by_input.select(1, size)));
        }
        Ok(weight)
    }

    /// Checks the weight, and gives the result's shape in the plain layout.
    pub fn out_shape(&self, call: &Call) -> Result<Vec<Dim>> {
        let (data, weight, groups) = (self.data_shape(call)?, self.plain_weight_shape(call)?, Dim::from(self.groups));
        let channels = match call.size("channels")? {
            Some(channels) => channels,
            None if self.transposed => dims::times(&weight[1], &groups)?,
            None => weight[0].clone(),
        };
        let taps = self.kernel_size(call)?.unwrap_or_else(|| weight[2..].to_vec());
        let wanted = self.weight_shape(call, &data[1], &channels, &taps)?;
        let (given_data, found) = (Shape(&call.tensor(0)?.shape), Shape(&call.tensor(1)?.shape));
        call.require(dims::all_equal(&wanted, &weight), || {
            let reason = match wanted.iter().zip(&weight).position(|(a, b)| !a.may_equal(b)) {
                Some(2..) => "its spatial sizes must be `kernel_size`",
                axis if axis == Some(self.transposed.into()) => "its axis `O` must agree with `channels`",
                _ => "its axis `I` must agree with the channels of the data",
            };
            let wanted = match self.plain_kernel.convert_shape(&wanted, &self.kernel) {
                Ok(wanted) => Shape(&wanted).to_string(),
                Err(error) => return error,
            };
            let message =
                format!("needs a weight of shape {wanted} for data of shape {given_data}, but is given {found}");
            let help = format!("the data is read as `{}` and the weight as `{}`, and {reason}", self.data, self.kernel);
            call.mismatch(&[0, 1], message).help(help)
        })?;
        let has_taps = Condition::all(taps.iter().map(|taps| dims::at_least(taps, 1)));
        call.require(has_taps, || call.needs(1, "a kernel with at least one element"))?;

        let mut shape = vec![data[0].clone(), channels];
        for (axis, (window, taps)) in self.windows.iter().zip(&taps).enumerate() {
            let size = &data[2 + axis];
            shape.push(if self.transposed {
                self.spread(call, axis, size, taps)?
            } else {
                window.positions(call, size, taps)?
            });
        }
        Ok(shape)
    }

    /// The size of a transposed convolution's result along a spatial axis.
    fn spread(&self, call: &Call, axis: usize, size: &Dim, taps: &Dim) -> Result<Dim> {
        let (window, extra) =
            (self.windows[axis], window::numbers(call, "output_padding", self.windows.len(), 0)?[axis]);
        let trimmed = window.before + window.after;
        let spread =
            dims::combine(size, taps, |size, taps| (size - 1) * window.stride + window.reach(&taps) + extra - trimmed)?;
        let shape = Shape(&call.tensor(0)?.shape);
        call.require(dims::at_least(&spread, 0), || {
            call.mismatch(&[0], format!("has more padding, {trimmed}, than its result for shape {shape} can lose"))
        })?;
        Ok(spread)
    }

    /// The offset in an input image of what one tap of the kernel reads for one output position.
    fn source(&self, [image, kernel, out]: [&[usize]; 3], mut tap: usize, mut position: usize) -> Option<usize> {
        let (mut offset, mut stride) = (0, 1);
        for (axis, window) in self.windows.iter().enumerate().rev() {
            let (at, step) = (position % out[axis], tap % kernel[axis]);
            let from = if self.transposed {
                let distance = at as i128 - window.source(0, step);
                (distance % window.stride == 0).then(|| distance / window.stride)?
            } else {
                window.source(at, step)
            };
            offset += usize::try_from(from).ok().filter(|&from| from < image[axis])? * stride;
            (stride, position, tap) = (stride * image[axis], position / out[axis], tap / kernel[axis]);
        }
        Some(offset)
    }

    /// Unrolls the windows into the columns of a matrix, a band of output positions at a time to bound the memory.
    /// The weight's elements are ordered by output channel, input channel and tap.
    fn convolve<T: Number>(&self, data: &Tensor, weight: &Tensor, result: &mut Tensor) {
        const BAND_ELEMENTS: usize = 1 << 19;
        let (groups, out_shape) = (self.groups as usize, result.shape().to_vec());
        let spatial = [&data.shape()[2..], &weight.shape()[2..], &out_shape[2..]];
        let [area, taps, positions] = spatial.map(|sizes| sizes.iter().product::<usize>());
        let (inputs, outputs) = (data.shape()[1] / groups, out_shape[1] / groups);
        let depth = inputs * taps;
        let band = (BAND_ELEMENTS / depth.max(outputs)).clamp(1, positions);
        let (mut columns, mut products) = (vec![T::zero(); depth * band], vec![T::zero(); outputs * band]);
        let out = result.elements_mut::<T>();

        for first in (0..positions).step_by(band) {
            let width = band.min(positions - first);
            let (columns, products) = (&mut columns[..depth * width], &mut products[..outputs * width]);
            let source =
                |at: usize| self.source(spatial, at / width, first + at % width).map_or(u32::MAX, |at| at as u32);
            let sources: Vec<u32> = (0..taps * width).map(source).collect();
            let kernels = weight.elements::<T>().chunks_exact(outputs * depth).cycle();
            let images = data.elements::<T>().chunks_exact(inputs * area);
            for ((images, kernel), out) in images.zip(kernels).zip(out.chunks_exact_mut(outputs * positions)) {
                for (image, rows) in images.chunks_exact(area).zip(columns.chunks_exact_mut(taps * width)) {
                    for (element, &source) in rows.iter_mut().zip(&sources) {
                        *element = image.get(source as usize).map_or(T::zero(), |&value| value);
                    }
                }
                matmul::multiply(kernel, columns, false, [outputs, depth, width], products);
                for (image, row) in out.chunks_exact_mut(positions).zip(products.chunks_exact(width)) {
                    image[first..first + width].copy_from_slice(row);
                }
            }
        }
    }
}
