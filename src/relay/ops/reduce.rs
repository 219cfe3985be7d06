//! Operators that combine the elements along some axes into one.

use super::broadcast::extreme_of;
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::{array, precision};
use crate::base::scalar::{self, BinOp, Scalar};
use crate::base::{Code, DType, Tensor};
use crate::relay::ty::{Dim, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    Sum,
    Product,
    Mean,
    Variance,
    Max,
    Min,
    All,
    Any,
    ArgMax,
    ArgMin,
    CollapseLike,
    CollapseTo,
}

impl Reduce {
    /// The axes that are certain to be combined, in increasing order. A collapse also combines each axis whose
    /// open size in the result turns out to be 1.
    pub fn axes(self, call: &Call) -> Result<Vec<usize>> {
        let rank = call.tensor(0)?.shape.len();
        let Some(target) = self.target(call)? else { return listed_axes(call) };
        let added = rank - target.len();
        Ok((0..rank).filter(|&axis| axis < added || target[axis - added].known() == Some(1)).collect())
    }

    /// The shape that a collapse sums down to.
    fn target(self, call: &Call) -> Result<Option<Vec<Dim>>> {
        let target = match self {
            Reduce::CollapseLike => call.tensor(1)?.shape.to_vec(),
            Reduce::CollapseTo => call.integers(1).and(call.shape("shape"))?,
            _ => return Ok(None),
        };
        let shape = &call.tensor(0)?.shape;
        call.require(dims::stretches_to(&target, shape), || {
            call.mismatch(&[0, 1], format!("cannot sum shape {} down to {}", Shape(shape), Shape(&target)))
                .help("the second shape must be one that broadcasts to the first")
        })?;
        Ok(Some(target))
    }

    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let data = call.tensor(0)?;
        if let Some(target) = self.target(call)? {
            return Ok(TensorType::new(target, data.dtype));
        }
        if self == Reduce::Variance {
            let mean = &call.tensor(1)?.shape;
            call.require(dims::stretches_to(mean, &data.shape) & (mean.len() == data.shape.len()).into(), || {
                let message =
                    format!("cannot use a mean of shape {} for data of shape {}", Shape(mean), Shape(&data.shape));
                call.mismatch(&[0, 1], message).help("compute the mean with `keepdims=True`")
            })?;
            call.same_dtype(0, 1)?;
        }
        let dtype = match self {
            // TVM counts positions in the type that holds the first dimension.
            Reduce::ArgMax | Reduce::ArgMin if data.shape.first().is_some_and(dims::is_wide) => DType::INT64,
            Reduce::ArgMax | Reduce::ArgMin => DType::INT32,
            _ => data.dtype,
        };
        let (axes, keep) = (self.axes(call)?, call.attrs.flag("keepdims"));
        let left =
            |(axis, dim): (usize, &Dim)| if axes.contains(&axis) { keep.then(|| 1.into()) } else { Some(dim.clone()) };
        Ok(TensorType::new(data.shape.iter().enumerate().filter_map(left), dtype))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let axes = self.axes(job)?;
        let data = array::move_last(job.inputs[0], &axes)?;
        let (dtype, length) = (data.dtype(), data.count() / job.count());
        let positions = |row: usize| row * length..(row + 1) * length;
        let values = |row: usize| positions(row).map(|at| data.get(at));
        let each = |result: &dyn Fn(usize) -> Scalar| job.collect((0..job.count()).map(result));
        let total = Total::of(dtype);
        let divisor = length.saturating_sub(job.attrs.flag("unbiased").into());
        match self {
            Reduce::Mean | Reduce::Variance if divisor == 0 && dtype.is_integer() => {
                Err(job.error(Code::DivisionByZero, &[0], "has too few integers to average"))
            }
            Reduce::ArgMax | Reduce::ArgMin if length == 0 => Err(job.invalid(&[0], "has no elements to choose from")),
            Reduce::Sum | Reduce::CollapseLike | Reduce::CollapseTo => each(&|row| total.sum(values(row))),
            Reduce::Product => each(&|row| values(row).fold(total.number(1), |a, b| total.apply(BinOp::Mul, a, b))),
            Reduce::Mean => each(&|row| total.average(values(row), divisor as i128)),
            Reduce::Variance => {
                let mean = array::move_last(&array::broadcast(job.inputs[1], job.inputs[0].shape())?, &axes)?;
                let distance = |at| total.apply(BinOp::Sub, data.get(at), mean.get(at));
                let square = |value| total.apply(BinOp::Mul, value, value);
                each(&|row| total.average(positions(row).map(distance).map(square), divisor as i128))
            }
            Reduce::Max => each(&|row| extreme(BinOp::Max, dtype, values(row))),
            Reduce::Min => each(&|row| extreme(BinOp::Min, dtype, values(row))),
            Reduce::All => each(&|row| values(row).all(|value| value.as_f64() != 0.0).into()),
            Reduce::Any => each(&|row| values(row).any(|value| value.as_f64() != 0.0).into()),
            Reduce::ArgMax | Reduce::ArgMin => {
                let orders = if self == Reduce::ArgMax { [BinOp::Gt, BinOp::Ge] } else { [BinOp::Lt, BinOp::Le] };
                let wants_last = job.attrs.flag("select_last_index");
                // A NaN beats every number, and ties with another.
                let beats = |a: Scalar, b: Scalar| match a {
                    Scalar::Float(a) if a.is_nan() => wants_last || !b.as_f64().is_nan(),
                    _ => scalar::binary(orders[usize::from(wants_last)], dtype, a, b) == Some(true.into()),
                };
                each(&|row| {
                    let best =
                        values(row).enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
                    Scalar::Int(best.map_or(0, |(position, _)| position as i128))
                })
            }
        }
    }
}

/// The axes that `axis` and `exclude` choose, in increasing order. Naming none chooses all.
pub fn listed_axes(call: &Call) -> Result<Vec<usize>> {
    let (named, exclude) = (call.axes("axis")?, call.attrs.flag("exclude"));
    Ok((0..call.tensor(0)?.shape.len()).filter(|axis| named.is_empty() || named.contains(axis) != exclude).collect())
}

/// The `Max` or `Min` of some values. That of none is the far end of the type's finite range.
pub(super) fn extreme(op: BinOp, dtype: DType, values: impl Iterator<Item = Scalar>) -> Scalar {
    let better = |a, b| match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => Scalar::Float(extreme_of(op, a, b)),
        _ => scalar::binary(op, dtype, a, b).unwrap_or(b),
    };
    values.reduce(better).unwrap_or_else(|| match (op, dtype.is_float()) {
        (BinOp::Max, true) => Scalar::Float(-dtype.float_max()),
        (_, true) => Scalar::Float(dtype.float_max()),
        (BinOp::Max, false) => Scalar::Int(*dtype.int_range().start()),
        (_, false) => Scalar::Int(*dtype.int_range().end()),
    })
}

/// The arithmetic of a running total. Floats are rounded only at the end, so that their order hardly matters.
#[derive(Clone, Copy)]
pub(super) struct Total(DType);

impl Total {
    pub fn of(dtype: DType) -> Total {
        Total(if dtype.is_float() { DType::FLOAT64 } else { dtype })
    }

    fn number(self, value: i128) -> Scalar {
        if self.0.is_float() { Scalar::Float(value as f64) } else { Scalar::Int(value) }
    }

    fn apply(self, op: BinOp, a: Scalar, b: Scalar) -> Scalar {
        scalar::binary(op, self.0, a, b).unwrap_or(a)
    }

    fn sum(self, values: impl Iterator<Item = Scalar>) -> Scalar {
        if self.0.is_float() {
            return Scalar::Float(precision::sum(values.map(Scalar::as_f64)));
        }
        // A sum of `bool`s is whether any is true, as in TVM, and not their parity.
        let add = if self.0.is_bool() { BinOp::Or } else { BinOp::Add };
        values.fold(self.number(0), |a, b| self.apply(add, a, b))
    }

    pub fn average(self, values: impl Iterator<Item = Scalar>, count: i128) -> Scalar {
        self.apply(BinOp::Div, self.sum(values), self.number(count))
    }
}
