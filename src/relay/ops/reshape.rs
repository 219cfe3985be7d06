//! Operators that give the same elements, in the same order, another shape.

use super::AttrValue;
use super::call::{Call, Result};
use super::dims::{self, Shape};
use crate::relay::ty::{Dim, TensorType};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reshape {
    To,
    Like,
    Squeeze,
    ExpandDims,
    BatchFlatten,
}

impl Reshape {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let data = call.tensor(0)?;
        let old = &data.shape[..];
        let new = match self {
            Reshape::To => decode(call, old)?,
            Reshape::Like => {
                let like = &call.tensor(1)?.shape;
                let (replaced, taken) =
                    (range(call, 0, "lhs_begin", "lhs_end")?, range(call, 1, "rhs_begin", "rhs_end")?);
                [&old[..replaced.start], &like[taken], &old[replaced.end..]].concat()
            }
            Reshape::Squeeze => squeeze(call, old)?,
            Reshape::ExpandDims => {
                let axis = call.axis(call.attrs.int("axis"), old.len() + 1)?;
                let count = call.at_least("num_newaxis", call.attrs.int("num_newaxis"), 0)? as usize;
                call.limit_rank(old.len() + count)?;
                [&old[..axis], &vec![Dim::from(1); count], &old[axis..]].concat()
            }
            Reshape::BatchFlatten => vec![call.at_least_rank(0, 1)?.shape[0].clone(), dims::product(&old[1..])?],
        };
        call.limit_rank(new.len())?;
        let (before, after) = (dims::product(old)?, dims::product(&new)?);
        call.require(dims::equal(&before, &after), || {
            let change = match before.known().zip(after.known()) {
                Some((before, after)) => format!("would go from {before} to {after}"),
                None => "must stay the same".to_owned(),
            };
            let message =
                format!("cannot turn shape {} into {}: the number of elements {change}", Shape(old), Shape(&new));
            call.mismatch(&(0..call.args.len()).collect::<Vec<_>>(), message)
        })?;
        Ok(TensorType::new(new, data.dtype))
    }
}

/// A range of the axes of one argument.
fn range(call: &Call, index: usize, begin: &str, end: &str) -> Result<Range<usize>> {
    let rank = call.tensor(index)?.shape.len() as i64;
    let position =
        |name, unset| call.attrs.get(name).int().map_or(unset, |axis| if axis < 0 { axis + rank } else { axis });
    match (position(begin, 0), position(end, rank)) {
        (from, to) if 0 <= from && from <= to && to <= rank => Ok(from as usize..to as usize),
        (from, to) => Err(call.invalid(
            &[index],
            format!("cannot use axes {from} to {to} of `{}`, as `{begin}` and `{end}` ask", call.args[index]),
        )),
    }
}

fn squeeze(call: &Call, old: &[Dim]) -> Result<Vec<Dim>> {
    if !call.attrs.has("axis") {
        if old.iter().any(|dim| dim.known().is_none()) {
            let error = call.mismatch(&[0], format!("cannot tell which sizes of {} are 1", Shape(old)));
            return Err(error.help("name the axes to remove, as in `axis=[0]`"));
        }
        return Ok(old.iter().filter(|dim| dim.known() != Some(1)).cloned().collect());
    }
    let axes = call.axes("axis")?;
    for &axis in &axes {
        call.require(dims::is_one(&old[axis]), || {
            call.mismatch(&[0], format!("cannot remove axis {axis} of {}, since its size is not 1", Shape(old)))
        })?;
    }
    Ok((0..old.len()).filter(|axis| !axes.contains(axis)).map(|axis| old[axis].clone()).collect())
}

/// The shape that `newshape` and its codes stand for.
fn decode(call: &Call, old: &[Dim]) -> Result<Vec<Dim>> {
    let refuse = |reason: &str| {
        call.mismatch(
            &[0],
            format!("cannot turn shape {} into {:?}: {reason}", Shape(old), call.attrs.ints("newshape")),
        )
    };
    let next_old = |position: &mut usize| {
        *position += 1;
        old.get(*position - 1).ok_or_else(|| refuse("a code refers to a dimension past the last"))
    };
    // A part is made of the attribute's own sizes, so it is always known.
    let quotient = |whole: &Dim, part: &Dim| match part.known().unwrap_or(0) {
        0 => Err(refuse("-1 could stand for anything beside a size of 0")),
        1 => Ok(whole.clone()),
        size => {
            let refuse = || refuse(&format!("{} is not a multiple of {size}", dims::narrow(whole)));
            call.require(dims::is_multiple(whole, size), refuse)?;
            dims::combine(whole, part, |whole, part| whole.floor_div(part))
        }
    };

    let mut codes = call.attrs.get("newshape").items().iter().filter_map(AttrValue::dim);
    let (mut new, mut position, mut open) = (Vec::new(), 0, None);
    // The size that -1 stands for is computed without the dimensions that are copied over, since those may be `?`.
    let (mut not_carried, mut literal) = (Vec::new(), Vec::new());
    while let Some(code) = codes.next() {
        match code.known().unwrap_or(-1) {
            0 if !call.attrs.flag("allowzero") => new.push(next_old(&mut position)?.clone()),
            size @ -1.. => {
                if size >= 0 {
                    literal.push(code.clone());
                } else if open.replace(new.len()).is_some() {
                    return Err(refuse("only one size may be -1"));
                }
                not_carried.extend(old.get(position));
                position += 1;
                new.push(code);
            }
            -2 => {
                new.extend(old.iter().skip(position).cloned());
                position = old.len();
            }
            -3 => new.push(dims::times(next_old(&mut position)?, next_old(&mut position)?)?),
            -4 => {
                let whole = next_old(&mut position)?;
                let halves = codes.next().zip(codes.next());
                new.extend(match halves.map(|(a, b)| (a.known(), b.known(), a, b)) {
                    Some((Some(-1), Some(0..), _, b)) => [quotient(whole, &b)?, b],
                    Some((Some(0..), Some(-1), a, _)) => [a.clone(), quotient(whole, &a)?],
                    Some((Some(0..), Some(0..), a, b)) => [a, b],
                    _ => return Err(refuse("-4 must be followed by two sizes, of which one may be -1")),
                });
            }
            _ => return Err(refuse("the only codes are 0, -1, -2, -3 and -4")),
        }
    }
    if let Some(open) = open {
        not_carried.extend(old.iter().skip(position));
        new[open] = quotient(&dims::product(not_carried)?, &dims::product(&literal)?)?;
    }
    Ok(new)
}
