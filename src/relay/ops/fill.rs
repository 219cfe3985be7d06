//! Operators that make a tensor out of scalars and shapes.

use super::array;
use super::call::{Call, Job, Result};
use crate::base::scalar::Scalar;
use crate::base::{DType, Tensor};
use crate::relay::ty::{Dim, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// The result has the shape that an attribute gives.
    Shaped(Filler),
    /// The result has the type of the first argument.
    Like(Filler),
    ShapeOf,
    Size,
    OneHot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filler {
    Zero,
    One,
    /// The last argument, which is a scalar.
    Argument,
}

impl Fill {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let natural = match self {
            Fill::Shaped(Filler::Argument) | Fill::Like(Filler::Argument) => call.scalar(call.args.len() - 1)?,
            _ => DType::FLOAT32,
        };
        let shape = match self {
            Fill::Like(_) => return call.tensor(0).cloned(),
            Fill::Shaped(_) => call.shape("shape")?,
            Fill::ShapeOf => vec![Dim::from(call.tensor(0)?.shape.len() as i64)],
            Fill::Size => call.tensor(0).and(Ok(Vec::new()))?,
            Fill::OneHot => {
                let mut shape = call.tensor(0)?.shape.to_vec();
                call.scalar(1).and(call.scalar(2))?;
                let depth = call.at_least("depth", call.attrs.int("depth"), 1)?;
                shape.insert(call.axis(call.attrs.int("axis"), shape.len() + 1)?, depth.into());
                shape
            }
        };
        Ok(TensorType::new(shape, call.attrs.dtype("dtype").unwrap_or(natural)))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let inputs = &job.inputs;
        match self {
            Fill::Shaped(filler) | Fill::Like(filler) => {
                let value = match filler {
                    Filler::Zero => Scalar::Int(0),
                    Filler::One => Scalar::Int(1),
                    Filler::Argument => inputs[inputs.len() - 1].get(0),
                };
                array::filled(job.dtype, &job.shape, value)
            }
            Fill::ShapeOf => job.collect(inputs[0].shape().iter().map(|&size| Scalar::Int(size as i128))),
            Fill::Size => job.collect([Scalar::Int(inputs[0].count() as i128)]),
            Fill::OneHot => {
                let [_, depth, inner] = array::around(&job.shape, job.axis(job.attrs.int("axis"), job.shape.len())?);
                job.collect((0..job.count()).map(|at| {
                    let index = inputs[0].get(at / inner / depth * inner + at % inner);
                    inputs[if index.as_f64() == (at / inner % depth) as f64 { 1 } else { 2 }].get(0)
                }))
            }
        }
    }
}
