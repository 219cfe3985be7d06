//! Operators that pick elements by another tensor's values. No index, however wrong, leaves its tensor.

use super::LoweringJob;
use crate::base::DType;
use crate::relay::ops::call::Result;
use crate::relay::ops::gather::{self, Gather};
use crate::relay::ty::Size;
use crate::tir::ir::Expr;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

pub fn lower(job: &mut LoweringJob, member: Gather) -> Result<Formula> {
    let (mut data, call) = (job.inputs[0].clone(), job.call);
    let indices = job.indices(1);
    let shape = job.shape.clone();
    let mut safe = |indices: Formula, size: &Size| -> Result<Formula> {
        let outside = |axis: &str| call.invalid(&[0, 1], format!("is given an index that is outside {axis}"));
        let mode = if *size == 0 { "" } else { call.attrs.str("mode") };
        if size.is_open() {
            job.require_unless_empty(size.at_least(1), || outside("an axis of size 0"))?;
        }
        if mode == "wrap" {
            return Ok(indices.map(|index| cast(remainder(&index, size), DType::INT32)));
        }
        if mode != "clip" {
            let error = outside(&size.known().map_or("its axis".to_owned(), |size| format!("an axis of size {size}")));
            job.require_all(&indices.map(|index| is_within(&index, size)), error);
        }
        let last = if *size == 0 { 0.into() } else { size - 1 };
        Ok(indices.map(|index| cast(clamp(&index, 0, last), DType::INT32)))
    };
    let rank = indices.shape().len();
    Ok(match member {
        Gather::Take => {
            let (mut axis, mut batch) = (0, 0);
            match call.attrs.has("axis") {
                true => (axis, batch) = (call.data_axis()?, gather::batch_dims(&call, rank)?),
                false => data = data.reshaped(&[data.count()]),
            }
            let indices = safe(indices, &data.shape()[axis])?;
            Formula::new(&shape, |at| {
                let (picks, rest) = at[axis..].split_at(rank - batch);
                data.at(&[&at[..axis], &[indices.at(&[&at[..batch], picks].concat())], rest].concat())
            })
        }
        Gather::Elements => {
            let axis = call.data_axis()?;
            let indices = safe(indices, &data.shape()[axis])?;
            Formula::new(&shape, |at| data.at(&with(at, axis, indices.at(at))))
        }
        Gather::Coordinates => {
            let batch = gather::batch_dims(&call, rank - 1)?;
            let coordinate = |number: i128| {
                let row = Formula::new(&indices.shape()[1..], |at| indices.at(&[&[int(number)], at].concat()));
                safe(row, &data.shape()[batch + number as usize])
            };
            let count = gather::coordinate_count(&call)?.unwrap_or(0);
            let coordinates: Vec<Formula> = (0..count.into()).map(coordinate).collect::<Result<_>>()?;
            Formula::new(&shape, |at| {
                let (picks, rest) = at.split_at(rank - 1);
                let picked: Vec<Expr> = coordinates.iter().map(|coordinate| coordinate.at(picks)).collect();
                data.at(&[&at[..batch], &picked, rest].concat())
            })
        }
    })
}
