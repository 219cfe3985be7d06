//! Operators that join a tuple of tensors into one, or cut one into a tuple.

use super::call::{Call, Job, Result};
use super::dims::{self, Shape};
use super::{Data, array};
use crate::base::{Code, Tensor};
use crate::relay::ty::{Dim, TensorType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Concatenate,
    Stack,
    Split,
}

/// The most fields that `split` gives.
const MAX_PARTS: i64 = 1 << 16;

impl Join {
    pub(super) fn infer(self, call: &Call) -> Result<Type> {
        if self == Join::Split {
            let (data, axis) = (call.tensor(0)?, call.data_axis()?);
            let part = |size| {
                let shape = [&data.shape[..axis], &[size], &data.shape[axis + 1..]].concat();
                TensorType::new(shape, data.dtype).into()
            };
            return Ok(Type::Tuple(part_sizes(call)?.into_iter().map(part).collect()));
        }

        let fields = call.fields(0).map_err(|error| {
            error.help(format!("put the tensors in parentheses of their own, as in `{}((%a, %b))`", call.op.name()))
        })?;
        let (first, others) = (fields[0], &fields[1..]);
        let stacks = self == Join::Stack;
        let axis = call.axis(call.attrs.int("axis"), first.shape.len() + usize::from(stacks))?;
        let mut shape = first.shape.to_vec();
        for field in others {
            if field.dtype != first.dtype {
                return Err(call.mismatch(&[0], format!("cannot mix `{}` and `{}` elements", first.dtype, field.dtype)));
            }
            let refuse = || {
                let help = if stacks {
                    "they must be the same".to_owned()
                } else {
                    format!("they may differ only in axis {axis}")
                };
                call.mismatch(&[0], format!("cannot join shapes {} and {}", Shape(&first.shape), Shape(&field.shape)))
                    .help(help)
            };
            if field.shape.len() != shape.len() {
                return Err(refuse());
            }
            for (position, (dim, other)) in shape.iter_mut().zip(&*field.shape).enumerate() {
                let adds = position == axis && !stacks;
                *dim = if adds {
                    dims::combine(dim, other, |a, b| a + b)?
                } else {
                    call.require(dims::equal(dim, other), refuse)?;
                    dims::unify(dim, other)
                };
            }
        }
        if stacks {
            shape.insert(axis, Dim::from(fields.len() as i64));
        }
        Ok(TensorType::new(shape, first.dtype).into())
    }
}

/// The size of each field of `split` along its axis.
pub fn part_sizes(call: &Call) -> Result<Vec<Dim>> {
    const NAME: &str = "indices_or_sections";
    let (shape, axis) = (&call.tensor(0)?.shape, call.data_axis()?);
    let refuse = |how: String| call.mismatch(&[0], format!("cannot cut axis {axis} of {} {how}", Shape(shape)));
    let (cuts, sections) = (call.attrs.ints(NAME), call.attrs.get(NAME).int());
    if sections.unwrap_or(cuts.len() as i64 + 1) > MAX_PARTS {
        return Err(call.error(Code::LimitExceeded, &[], format!("cannot give more than {MAX_PARTS} parts")));
    }
    if let Some(sections) = sections {
        let is_even = dims::is_multiple(&shape[axis], call.at_least(NAME, sections, 1)?);
        call.require(is_even, || refuse(format!("into {sections} equal parts")))?;
        return Ok(vec![dims::divide(&shape[axis], sections)?; sections as usize]);
    }
    let starts: Vec<i64> = std::iter::once(0).chain(cuts.iter().copied()).collect();
    let last = dims::map(&shape[axis], |size| size - i128::from(starts[cuts.len()].max(0)))?;
    call.require(dims::at_least(&last, 0) & starts.is_sorted().into(), || {
        refuse(format!("at {cuts:?}")).help("the positions must increase, and lie within the axis")
    })?;
    Ok(starts.windows(2).map(|pair| Dim::from(pair[1] - pair[0])).chain([last]).collect())
}

pub(super) fn join(job: &Job) -> Result<Tensor> {
    let [outer, ..] = array::around(&job.shape, job.axis(job.attrs.int("axis"), job.shape.len())?);
    let mut result = job.zeros()?;
    let out = result.elements_mut::<u8>();
    let (row_length, mut offset) = (out.len() / outer, 0);
    for bytes in job.inputs.iter().map(|input| input.bytes()).filter(|bytes| !bytes.is_empty()) {
        let length = bytes.len() / outer;
        for (row, part) in out.chunks_exact_mut(row_length).zip(bytes.chunks_exact(length)) {
            row[offset..offset + length].copy_from_slice(part);
        }
        offset += length;
    }
    Ok(result)
}

pub(super) fn split(job: &Job) -> Result<Data> {
    let (data, axis) = (job.inputs[0], job.data_axis()?);
    let (mut axes, mut start, mut parts) = (array::walks(data.shape()), 0, Vec::new());
    for size in part_sizes(job)?.iter().filter_map(Dim::known) {
        axes[axis].size = size as usize;
        parts.push(array::view(data, start, &axes)?);
        start += axes[axis].size * axes[axis].stride as usize;
    }
    Ok(Data::tuple(parts))
}
