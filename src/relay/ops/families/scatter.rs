//! Operators that change a copy of a tensor at positions that another tensor holds. The updates of one element are
//! made in their order on every device.

use super::prelude::*;
use crate::relay::ops::broadcast::extreme_of;
use crate::tir::rules::{FIRST_GUESS, Line, join, load, store};
use crate::tir::stage::{Producer, Stage};

const MERGES: &[&str] = &["update", "add", "mul", "min", "max"];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "scatter_elements"(data, indices, updates) &[stored("ScatterElements", int("axis", 0)), choice("reduction", MERGES)]
            => &direct(Pattern::Opaque, infer_elements, elements, lower_elements),
            "Merges each update into the element whose position along `axis` is its index.";
        "scatter_nd"(data, indices, updates) &[stored("ScatterND", choice("mode", MERGES))]
            => &direct(Pattern::Opaque, infer_slices, slices, lower_slices),
            "Merges slices of `updates` in at coordinates, which lie along the first axis of `indices`.";
    }
};

/// How an update is merged with the element that is there, unless it replaces that.
fn merge(call: &Call, dtype: DType) -> Option<BinOp> {
    let name = call.attrs.str(if call.attrs.has("mode") { "mode" } else { "reduction" });
    Some(match (name, dtype.is_bool()) {
        ("add" | "max", true) => BinOp::Or,
        ("mul" | "min", true) => BinOp::And,
        ("add", _) => BinOp::Add,
        ("mul", _) => BinOp::Mul,
        ("min", _) => BinOp::Min,
        ("max", _) => BinOp::Max,
        _ => return None,
    })
}

fn misfit(call: &Call, reason: &str) -> crate::relay::ops::OpError {
    let [data, indices, updates] = [0, 1, 2].map(|at| Shape(call.args[at].as_tensor().map_or(&[], |ty| &ty.shape)));
    call.mismatch(
        &[0, 1, 2],
        format!("cannot update shape {data} with indices {indices} and updates {updates}: {reason}"),
    )
}

fn infer_elements(call: &Call) -> Result<Type> {
    let (data, indices, updates) = (call.tensor(0)?, &call.integers(1)?.shape, &call.tensor(2)?.shape);
    let axis = call.same_dtype(0, 2).and(call.data_axis())?;
    call.require(dims::all_equal(indices, updates), || misfit(call, "there must be an index for each update"))?;
    let others = indices.iter().zip(data.shape.iter()).enumerate().filter(|(other, _)| *other != axis);
    let fits = Condition::all(others.map(|(_, (own, most))| dims::compare(own, most, |own, most| own.at_most(most))));
    call.require(fits & (indices.len() == data.shape.len()).into(), || {
        misfit(call, &format!("they need the same axes, and may exceed the data only along axis {axis}"))
    })?;
    Ok(data.clone().into())
}

/// How many coordinates each slice has.
fn depth(call: &Call) -> Result<usize> {
    let (data, picks, updates) = (call.tensor(0)?, call.at_least_rank(1, 1)?.shape.len() - 1, call.tensor(2)?);
    let depth = (data.shape.len() + picks).checked_sub(updates.shape.len()).filter(|&depth| depth <= data.shape.len());
    depth.ok_or_else(|| misfit(call, "there must be a slice of the data for each place"))
}

fn infer_slices(call: &Call) -> Result<Type> {
    let (data, indices, depth) = (call.tensor(0)?, &call.integers(1)?.shape, depth(call)?);
    call.same_dtype(0, 2)?;
    let fits = dims::all_equal(&[&indices[1..], &data.shape[depth..]].concat(), &call.tensor(2)?.shape);
    call.require(fits & dims::equal(&indices[0], &(depth as i64).into()), || {
        misfit(call, "there must be a slice of the data for each place")
    })?;
    Ok(data.clone().into())
}

/// The position that the index at `at` stands for along an axis of this size.
fn position(job: &Job, at: usize, size: usize) -> Result<usize> {
    let index = job.inputs[1].get(at).as_f64();
    let position =
        Some(if index < 0.0 { index + size as f64 } else { index }).filter(|at| (0.0..size as f64).contains(at));
    let outside =
        || job.invalid(&[0, 1], format!("is given the index {index}, which is outside an axis of size {size}"));
    position.map(|position| position as usize).ok_or_else(outside)
}

/// `place` gives the position in the data of each update.
fn scatter(job: &Job, place: &dyn Fn(usize) -> Result<usize>) -> Result<Data> {
    let (mut changed, merge) = (rustc_hash::FxHashMap::default(), merge(job, job.dtype));
    for (at, update) in job.inputs[2].scalars().enumerate() {
        let place = place(at)?;
        let old: &mut Scalar = changed.entry(place).or_insert_with(|| job.inputs[0].get(place));
        *old = match merge {
            Some(op @ (BinOp::Max | BinOp::Min)) if job.dtype.is_float() => {
                Scalar::Float(extreme_of(op, old.as_f64(), update.as_f64()))
            }
            _ => merge.and_then(|op| scalar::binary(op, job.dtype, *old, update)).unwrap_or(update),
        };
    }
    job.collect(job.inputs[0].scalars().enumerate().map(|(at, old)| *changed.get(&at).unwrap_or(&old)))
        .map(Data::Tensor)
}

fn elements(job: &Job) -> Result<Data> {
    let (axis, own, walks) = (job.data_axis()?, array::walks(job.inputs[1].shape()), array::walks(&job.shape));
    scatter(job, &|at| {
        let picked = position(job, at, job.shape[axis])?;
        let index =
            |other: usize| if other == axis { picked } else { at / own[other].stride as usize % own[other].size };
        Ok(walks.iter().enumerate().map(|(other, walk)| index(other) * walk.stride as usize).sum())
    })
}

fn slices(job: &Job) -> Result<Data> {
    let (picked, rest) = job.shape.split_at(depth(job)?);
    let (picks, length) = (job.inputs[1].shape()[1..].iter().product::<usize>(), rest.iter().product::<usize>());
    scatter(job, &|at| {
        let step = |row, (axis, &size)| Ok(row * size + position(job, axis * picks + at / length, size)?);
        Ok(picked.iter().enumerate().try_fold(0, step)? * length + at % length)
    })
}

/// The positions that `indices` stand for. However wrong one is, its position is inside the axis.
fn positions(job: &mut LoweringJob, indices: Formula, size: &Size) -> Formula {
    let wrapped = |index: Expr| {
        values::select(values::against(BinOp::Lt, index.clone(), 0.0), values::index(BinOp::Add, &index, size), index)
    };
    let (indices, error) =
        (indices.map(wrapped), job.call.invalid(&[0, 1], "is given an index that is outside its axis"));
    job.require_all(&indices.map(|index| values::is_within(&index, size)), error);
    indices.map(|index| values::cast(values::clamp(&index, 0, (size - 1).max(0)), DType::INT32))
}

/// Goes through `updates` in order along `axis`. `place` gives the element that each changes, by reading `indices`.
fn lower(
    job: &mut LoweringJob,
    (updates, axis): (&Formula, usize),
    indices: &[Formula],
    place: &dyn Fn(&[Expr]) -> Vec<Expr>,
) -> Result<Vec<Formula>> {
    let (result, merge) = (job.buffer(job.dtype, &job.shape)?, merge(&job.call, job.dtype));
    let (written, copy) = ([result.clone()], Producer::Stage(Stage::copying(&result, &job.inputs[0])));
    let copy = job.stages.site.schedule(vec![copy], &written, FIRST_GUESS, &mut Vec::new());
    let changes =
        job.stages.site.along_lines((updates.shape(), axis), None, job.stages.span, &|Line { at, .. }| {
            let (place, update) = (place(at), updates.at(at));
            store(&result, &place, merge.map_or(update.clone(), |op| values::merged(op, load(&result, &place), update)))
        });
    let changes = crate::tir::rules::when((!job.is_empty()).expr(), changes, job.stages.span);
    let reads = Vec::from_iter([&job.inputs[0], updates].into_iter().chain(indices));
    job.stages.verbatim(&reads, &written, join([copy, changes]));
    Ok(vec![Formula::of(&result, &job.shape)])
}

fn lower_elements(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    let (axis, updates) = (job.call.data_axis()?, job.inputs[2].clone());
    let indices = [positions(job, job.indices(1).with_shape(updates.shape()), &job.shape[axis].clone())];
    lower(job, (&updates, axis), &indices, &|at| values::with(at, axis, indices[0].at(at)))
}

fn lower_slices(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    let (depth, all, shape) = (depth(&job.call)?, job.indices(1), job.shape.clone());
    let picks = Size::product(&all.shape()[1..]);
    let updates = job.inputs[2].reshaped(&[std::slice::from_ref(&picks), &shape[depth..]].concat());
    let coordinate = |axis: usize| {
        let row = Formula::new(&all.shape()[1..], |at| all.at(&[&[values::int(axis as i128)], at].concat()));
        positions(job, row.reshaped(std::slice::from_ref(&picks)), &shape[axis])
    };
    let indices = Vec::from_iter((0..depth).map(coordinate));
    lower(job, (&updates, 0), &indices, &|at| {
        indices.iter().map(|row| row.at(&at[..1])).chain(at[1..].iter().cloned()).collect()
    })
}
