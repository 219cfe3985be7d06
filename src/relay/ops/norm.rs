//! Operators that rescale a tensor by statistics along some of its axes. All are computed in `f64`.

use super::broadcast::extreme_of;
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::precision::{real, sum};
use super::{Data, array, reduce};
use crate::base::scalar::BinOp;
use crate::base::{DType, Tensor};
use crate::relay::ty::{TensorType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    Softmax,
    LogSoftmax,
    Batch,
    Layer,
    Instance,
    Group,
    L2,
    LocalResponse,
}

impl Norm {
    pub(super) fn implied(self, call: &Call) -> Option<TensorType> {
        call.channel_vector().ok()
    }

    /// The axes that a statistic is taken along. For `Group` the first is cut into groups.
    pub fn axes(self, call: &Call) -> Result<Vec<usize>> {
        let rank = call.tensor(0)?.shape.len();
        match self {
            Norm::L2 => reduce::listed_axes(call),
            Norm::Batch => call.data_axis().map(|_| Vec::new()),
            Norm::Instance => call.data_axis().map(|channel| (1..rank).filter(|&axis| axis != channel).collect()),
            Norm::Group => Ok((call.data_axis()?..rank).collect()),
            Norm::Softmax | Norm::LogSoftmax | Norm::Layer | Norm::LocalResponse => Ok(vec![call.data_axis()?]),
        }
    }

    pub(super) fn infer(self, call: &Call) -> Result<Type> {
        let (data, axes) = (call.tensor(0)?, self.axes(call)?);
        (1..call.args.len()).try_for_each(|index| call.check_channel_vector(index))?;
        match self {
            Norm::Batch => {
                let vector = Type::from(call.channel_vector()?);
                return Ok(Type::Tuple([data.clone().into(), vector.clone(), vector].into()));
            }
            Norm::Group => {
                let groups = call.at_least("num_groups", call.attrs.int("num_groups"), 1)?;
                call.require(dims::is_multiple(&data.shape[axes[0]], groups), || {
                    let message =
                        format!("cannot divide axis {} of {} into {groups} groups", axes[0], Shape(&data.shape));
                    call.mismatch(&[0], message)
                })?;
            }
            Norm::LocalResponse => drop(call.at_least("size", call.attrs.int("size"), 1)?),
            _ => {}
        }
        Ok(data.clone().into())
    }

    pub(super) fn eval(self, job: &Job) -> Result<Data> {
        let result = if job.count() == 0 {
            job.zeros()?
        } else {
            array::cast(&array::cast(&self.normalise(job)?, real(job.dtype))?, job.dtype)?
        };
        Ok(match self {
            Norm::Batch => Data::tuple([result, job.inputs[3].clone(), job.inputs[4].clone()]),
            _ => Data::Tensor(result),
        })
    }

    fn normalise(self, job: &Job) -> Result<Tensor> {
        let (axes, attrs) = (self.axes(job)?, job.attrs);
        let mut moved = array::cast(&array::move_last(job.inputs[0], &axes)?, DType::FLOAT64)?;
        let length =
            axes.iter().map(|&axis| job.shape[axis]).product::<usize>() / attrs.int("num_groups").max(1) as usize;
        let rows = moved.elements_mut::<f64>().chunks_exact_mut(length);
        match self {
            Norm::Batch => {}
            Norm::Softmax | Norm::LogSoftmax => rows.for_each(|row| softmax(row, self == Norm::LogSoftmax)),
            Norm::Layer | Norm::Instance | Norm::Group => rows.for_each(|row| standardise(row, attrs.float("epsilon"))),
            Norm::L2 => rows.for_each(|row| {
                let norm = extreme_of(BinOp::Max, attrs.float("eps"), squares(row)).sqrt();
                row.iter_mut().for_each(|x| *x /= norm);
            }),
            Norm::LocalResponse => {
                let size = attrs.int("size") as usize;
                job.limit_work(&[job.count(), size.min(length)], Job::MAX_STEPS)?;
                let [bias, alpha, beta] = ["bias", "alpha", "beta"].map(|name| attrs.float(name));
                for row in rows {
                    let old = row.to_vec();
                    for (at, x) in row.iter_mut().enumerate() {
                        let near = &old[at.saturating_sub(size / 2)..length.min(at + size.div_ceil(2))];
                        *x /= (bias + alpha * squares(near) / size as f64).powf(beta);
                    }
                }
            }
        }
        let mut result = array::move_back(&moved, &axes)?;
        drop(moved);
        if job.inputs.len() > 1 {
            self.scale_channels(job, result.elements_mut())?;
        }
        Ok(result)
    }

    /// Applies `gamma` and `beta`, after the given statistics if there are any.
    fn scale_channels(self, job: &Job, values: &mut [f64]) -> Result<()> {
        let [_, channels, inner] = array::around(&job.shape, job.data_axis()?);
        let (scale, center, epsilon) = (job.attrs.flag("scale"), job.attrs.flag("center"), job.attrs.float("epsilon"));
        for (index, run) in values.chunks_exact_mut(inner).enumerate() {
            let vector = |used: bool, input: usize| used.then(|| job.inputs[input].get(index % channels).as_f64());
            let deviation = vector(self == Norm::Batch, 4).map_or(1.0, |variance| (variance + epsilon).sqrt());
            let (mean, shift) = (vector(self == Norm::Batch, 3).unwrap_or(0.0), vector(center, 2).unwrap_or(0.0));
            let factor = vector(scale, 1).unwrap_or(1.0) / deviation;
            run.iter_mut().for_each(|x| *x = (*x - mean) * factor + shift);
        }
        Ok(())
    }
}

fn squares(row: &[f64]) -> f64 {
    sum(row.iter().map(|x| x * x))
}

fn softmax(row: &mut [f64], logarithm: bool) {
    // Subtracting the greatest keeps the exponentials from overflowing.
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total = sum(row.iter().map(|x| (x - greatest).exp()));
    for x in row {
        *x = if logarithm { *x - greatest - total.ln() } else { (*x - greatest).exp() / total };
    }
}

fn standardise(row: &mut [f64], epsilon: f64) {
    let mean = sum(row.iter().copied()) / row.len() as f64;
    row.iter_mut().for_each(|x| *x -= mean);
    let deviation = (squares(row) / row.len() as f64 + epsilon).sqrt();
    row.iter_mut().for_each(|x| *x /= deviation);
}
