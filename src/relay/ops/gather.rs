//! Operators that pick elements at positions that another tensor holds.

use super::array;
use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use crate::base::Tensor;
use crate::base::scalar::Scalar;
use crate::relay::ty::{Condition, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gather {
    Take,
    Elements,
    Coordinates,
}

impl Gather {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        // Only `gather_nd` converts its indices from floats.
        let indices = if self == Gather::Coordinates { call.tensor(1)? } else { call.integers(1)? };
        let (data, indices) = (&call.tensor(0)?.shape, &indices.shape);
        let refuse = |reason: &str| {
            let message =
                format!("cannot index shape {} with indices of shape {}: {reason}", Shape(data), Shape(indices));
            call.mismatch(&[0, 1], message)
        };
        let shape = match self {
            Gather::Take if !call.attrs.has("axis") => indices.to_vec(),
            Gather::Take => {
                let (axis, batch) = (call.data_axis()?, batch_dims(call, indices.len())?);
                let fits = if batch > axis { false.into() } else { dims::all_equal(&data[..batch], &indices[..batch]) };
                call.require(fits, || refuse("the batch dimensions must be the same, and come before `axis`"))?;
                [&data[..axis], &indices[batch..], &data[axis + 1..]].concat()
            }
            Gather::Elements => {
                let axis = call.data_axis()?;
                let others = data.iter().zip(indices.iter()).enumerate().filter(|(other, _)| *other != axis);
                let fits = Condition::all(others.map(|(_, (a, b))| dims::equal(a, b)));
                call.require(fits & (data.len() == indices.len()).into(), || {
                    refuse(&format!("they may differ only in axis {axis}"))
                })?;
                indices.to_vec()
            }
            Gather::Coordinates => {
                let (first, picks) = (&call.at_least_rank(1, 1)?.shape[0], &indices[1..]);
                let Some(depth) = coordinate_count(call)? else {
                    return Err(refuse("the number of coordinates is not known").help("give it as `index_rank`"));
                };
                call.require(dims::equal(first, &depth.into()), || {
                    refuse(&format!("`index_rank` says that there are {depth} coordinates"))
                })?;
                let batch = batch_dims(call, picks.len())?;
                let rest = data.get(batch.saturating_add(depth as usize)..);
                let rest = rest.ok_or_else(|| refuse("there are more coordinates than axes"))?;
                let fits = dims::all_equal(&data[..batch], &picks[..batch]);
                call.require(fits, || refuse("the batch dimensions must be the same"))?;
                [picks, rest].concat()
            }
        };
        Ok(TensorType::new(shape, call.tensor(0)?.dtype))
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let (data, indices, mode) = (job.inputs[0], job.inputs[1], job.attrs.str("mode"));
        let index = |at: usize, size: usize| {
            let index = match indices.get(at) {
                Scalar::Int(index) => index,
                Scalar::Float(index) => index as i128,
            };
            let size = size as i128;
            match mode {
                "clip" if size > 0 => Ok(index.clamp(0, size - 1) as usize),
                "wrap" if size > 0 => Ok(index.rem_euclid(size) as usize),
                _ if (0..size).contains(&index) => Ok(index as usize),
                _ => Err(job
                    .invalid(&[0, 1], format!("is given the index {index}, which is outside an axis of size {size}"))),
            }
        };
        let mut result = job.zeros()?;
        let mut rows = |length, source: &dyn Fn(usize) -> Result<usize>| {
            array::copy_rows(data, &mut result, length, &|row| source(row).map(Some))
        };
        match self {
            Gather::Take if !job.attrs.has("axis") => rows(1, &|row| index(row, data.count()))?,
            Gather::Take => {
                let [outer, size, inner] = array::around(data.shape(), job.data_axis()?);
                let batches: usize = data.shape()[..batch_dims(job, indices.shape().len())?].iter().product();
                let picks = indices.count() / batches;
                rows(inner, &|row| {
                    let batch = row / picks / (outer / batches);
                    Ok(row / picks * size + index(batch * picks + row % picks, size)?)
                })?;
            }
            Gather::Elements => {
                let axis = job.data_axis()?;
                let ([_, picks, inner], size) = (array::around(&job.shape, axis), data.shape()[axis]);
                rows(1, &|at| Ok((at / inner / picks * size + index(at, size)?) * inner + at % inner))?;
            }
            Gather::Coordinates => {
                let [_, depth, picks] = array::around(indices.shape(), 0);
                let (batch, rest) = data.shape().split_at(batch_dims(job, indices.shape().len() - 1)?);
                let per_batch = picks / batch.iter().product::<usize>();
                rows(rest[depth..].iter().product(), &|pick| {
                    let step = |row, axis: usize| Ok(row * rest[axis] + index(axis * picks + pick, rest[axis])?);
                    (0..depth).try_fold(pick / per_batch, step)
                })?;
            }
        }
        Ok(result)
    }
}

/// How many coordinates `gather_nd` has for each slice that it picks, if that is known.
pub fn coordinate_count(call: &Call) -> Result<Option<i64>> {
    Ok(call.at_least_rank(1, 1)?.shape[0].known().or(call.size("index_rank")?.and_then(|rank| rank.known())))
}

/// How many leading dimensions the data and the indices share, of at most `rank`.
pub fn batch_dims(call: &Call, rank: usize) -> Result<usize> {
    let given = call.attrs.int("batch_dims");
    let count =
        usize::try_from(if given < 0 { given + rank as i64 } else { given }).ok().filter(|&count| count <= rank);
    count.ok_or_else(|| call.invalid(&[1], format!("cannot have `batch_dims={given}` with indices `{}`", call.args[1])))
}
