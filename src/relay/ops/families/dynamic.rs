//! Operators whose result has a shape that other tensors hold.
//!
//! Each works out its sizes with ordinary operators, and [`Recipe::sized`] turns those into a shape.

use super::prelude::*;

const fn unset(name: &'static str) -> Attr {
    printed(optional(name, Form::Ints))
}

const FILLED: &[Attr] = &[unset("shape"), dtype("dtype", "")];
const RANGE: &[Attr] = &[
    printed(optional("start", Form::Any)),
    printed(optional("stop", Form::Any)),
    printed(optional("step", Form::Any)),
    printed(dtype("dtype", "float32")),
];
const SLICE: &[Attr] = &[unset("begin"), unset("end"), unset("strides"), STRIDED_SLICE[3], unset("axes")];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "arange"(start, stop, step) RANGE => &composed(Pattern::Injective, arange),
            "The numbers from `start` that are `step` apart and come before `stop`. Their count is known if all three are constants.";
        "dyn.reshape"(data, newshape) &[printed(list("newshape")), flag("allowzero", false)] => &composed(Pattern::Injective, reshape),
            "`reshape` to the sizes in a vector, where 0 copies a dimension and -1 is whatever is left. It copies nothing.";
        "dyn.broadcast_to"(data, shape) FILLED => &composed(Pattern::Broadcast, |recipe| stretched(recipe, recipe.arg(0))),
            "`broadcast_to` the sizes in a vector.";
        "dyn.full"(fill_value, shape) FILLED => &composed(Pattern::Broadcast, full), "`full`, with the sizes in a vector.";
        "dyn.zeros"(shape) FILLED => &composed(Pattern::Broadcast, |recipe| filled(recipe, 0)), "`zeros`, with the sizes in a vector.";
        "dyn.ones"(shape) FILLED => &composed(Pattern::Broadcast, |recipe| filled(recipe, 1)), "`ones`, with the sizes in a vector.";
        "dyn.tile"(data, reps) &[printed(list("reps"))] => &composed(Pattern::Injective, tile), "`tile`, with the repetitions in a vector.";
        "dyn.one_hot"(indices, on_value, off_value, depth) ONE_HOT => &composed(Pattern::Injective, one_hot),
            "`one_hot`, where `depth` is a tensor.";
        "dyn.strided_slice"(data, begin, end, strides) SLICE => &composed(Pattern::Injective, strided_slice),
            "`strided_slice`, with the bounds and the strides in vectors.";
        "irc.stretch"(data, sized) => &direct(Pattern::Injective, infer_stretch, stretch, lower_stretch),
            "irc's own: `broadcast_to` the shape of `sized` without its first size.";
        "irc.slice"(data, first, step, sized) &[required("axis", Form::Int), int("sized_axis", 0)]
            => &direct(Pattern::Injective, infer_slice, slice, lower_slice),
            "irc's own: as many slices along `axis` as `sized` has along `sized_axis`, from `first` and `step` apart.";
    }
};

fn infer_stretch(call: &Call) -> Result<Type> {
    let (data, shape) = (call.tensor(0)?, &call.at_least_rank(1, 1)?.shape[1..]);
    call.require(dims::stretches_to(&data.shape, shape), || {
        call.mismatch(&[0, 1], format!("cannot stretch shape {} to {}", Shape(&data.shape), Shape(shape)))
    })?;
    Ok(TensorType::new(shape.to_vec(), data.dtype).into())
}

fn stretch(job: &Job) -> Result<Data> {
    array::broadcast(job.inputs[0], &job.shape).map(Data::Tensor)
}

fn lower_stretch(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    job.inputs.truncate(1);
    job.presume_unstretched();
    Ok(vec![Formula::new(&job.shape, |at| job.inputs[0].stretched_at(at, &job.shape))])
}

/// An argument that has a number for each of some axes, as `int64`, and how many it has.
fn per_axis(recipe: Recipe, index: usize) -> Result<(Term, usize)> {
    let length = recipe.integers(index).and(recipe.ranked(index, 1))?.shape[0].known();
    let length = length.ok_or_else(|| recipe.needs(index, "a vector of known length"))? as usize;
    recipe.limit_rank(length)?;
    Ok((recipe.arg(index).cast(DType::INT64), length))
}

/// The sizes that the attribute `name` promises, with -1 for the others. TVM leaves it empty.
fn promised(recipe: Recipe, name: &str, rank: usize) -> Result<Vec<i64>> {
    match recipe.attrs.ints(name) {
        sizes if sizes.is_empty() => Ok(vec![-1; rank]),
        sizes if sizes.len() == rank => Ok(sizes.into_iter().map(|size| if size > 0 { size } else { -1 }).collect()),
        _ => Err(recipe.wrong_length(name, rank)),
    }
}

/// Stretches `data` to the sizes in the last argument.
fn stretched<'r>(recipe: Recipe<'r>, data: Term<'r>) -> Result<Term<'r>> {
    let (sizes, rank) = per_axis(recipe, recipe.args.len() - 1)?;
    Ok(data.with("irc.stretch", recipe.sized(sizes, &promised(recipe, "shape", rank)?)))
}

fn full(recipe: Recipe) -> Result<Term> {
    let dtype = recipe.attrs.dtype("dtype").unwrap_or(recipe.scalar(0)?);
    stretched(recipe, recipe.arg(0).reshape(&[]).cast(dtype))
}

fn filled(recipe: Recipe, value: i64) -> Result<Term> {
    stretched(recipe, recipe.number(value, recipe.attrs.dtype("dtype").unwrap_or(DType::FLOAT32)))
}

/// The length of a range, if its attributes hold all three numbers.
fn known_length(call: &Call) -> Result<Option<i64>> {
    let number = |name| match call.attrs.get(name) {
        AttrValue::Tensor(tensor) if tensor.count() == 1 => Some(tensor.get(0)),
        _ => None,
    };
    let [Some(start), Some(stop), Some(step)] = ["start", "stop", "step"].map(number) else { return Ok(None) };
    let length = match (start, stop, step) {
        _ if step.as_f64() == 0.0 => return Err(call.invalid(&[2], "cannot have a step of 0")),
        (Scalar::Int(start), Scalar::Int(stop), Scalar::Int(step)) => -scalar::floor_div(start - stop, step),
        _ => ((stop.as_f64() - start.as_f64()) / step.as_f64()).ceil() as i128,
    };
    Ok(Some(length.clamp(0, i64::MAX.into()) as i64))
}

fn arange(recipe: Recipe) -> Result<Term> {
    let is_whole = [recipe.scalar(0)?, recipe.scalar(1)?, recipe.scalar(2)?].iter().all(|dtype| dtype.is_integer());
    let [start, stop, step] = [0, 1, 2].map(|index| recipe.arg(index).reshape(&[]));
    let positions = if let Some(length) = known_length(&recipe)? {
        recipe.call("zeros", &[], &[("shape", ints([length])), ("dtype", text(DType::BOOL))]).positions(0)
    } else {
        let [start, stop, step] =
            [start, stop, step].map(|term| term.cast(if is_whole { DType::INT64 } else { DType::FLOAT64 }));
        let step = step.unless(step.with("equal", 0), "cannot have a step of 0");
        let length = match is_whole {
            true => (start - stop).with("floor_divide", step) * -1,
            false => ((stop - start) / step).apply("ceil", &[]).cast(DType::INT64),
        };
        recipe.sized(length.with("maximum", 0).reshape(&[1]), &[-1]).positions(1)
    };
    let dtype = recipe.attrs.dtype("dtype").unwrap_or(DType::FLOAT32);
    let wide = if dtype.is_bool() { DType::INT32 } else { accumulator(dtype) };
    Ok((start.cast(wide) + positions.cast(wide) * step.cast(wide)).cast(dtype))
}

fn reshape(recipe: Recipe) -> Result<Term> {
    let (data, old_rank, (mut sizes, rank)) = (recipe.arg(0), recipe.tensor(0)?.shape.len(), per_axis(recipe, 1)?);
    if !recipe.attrs.flag("allowzero") {
        // A 0 past the last axis has nothing to copy, and becomes a size that is refused.
        let old = recipe.tuple(&[data.sizes(), recipe.vector(&[-2])]).apply("concatenate", &[]);
        let axes = recipe.vector(&Vec::from_iter((0..rank).map(|axis| axis.min(old_rank) as i64)));
        sizes = sizes.except(sizes.with("equal", 0), old.take(axes, 0));
    }
    let is_open = sizes.with("equal", -1);
    let (others, open) = (sizes.except(is_open, 1).apply("prod", &[]), is_open.cast(DType::INT64).apply("sum", &[]));
    let is_unclear = open.with("greater", others.with("not_equal", 0).cast(DType::INT64));
    let sizes = sizes.except(is_open, data.sizes().apply("prod", &[]) / others.with("maximum", 1));
    let sizes = sizes.unless(is_unclear, "cannot tell what -1 stands for beside another, or beside a size of 0");
    Ok(data.viewed(sizes, &promised(recipe, "newshape", rank)?))
}

fn tile(recipe: Recipe) -> Result<Term> {
    let (old_rank, (reps, length)) = (recipe.tensor(0)?.shape.len(), per_axis(recipe, 1)?);
    let rank = old_rank.max(length);
    let data =
        recipe.arg(0).apply("expand_dims", &[along(0), ("num_newaxis", AttrValue::Int((rank - old_rank) as i64))]);
    let reps = reps.unless(reps.with("less", 0), "is given a negative count").with("minimum", i64::from(i32::MAX));
    let reps = recipe.tuple(&[recipe.vector(&vec![1; rank - length]), reps]).apply("concatenate", &[]);
    // Each axis gets one in front for its repetitions, so that no index needs a division.
    let parted = (0..rank).fold(data, |data, axis| data.apply("expand_dims", &[along(2 * axis)]));
    let sizes = recipe.tuple(&[reps, data.sizes()]).apply("stack", &[along(1)]).reshape(&[-1]);
    let tiled = parted.with("irc.stretch", recipe.sized(sizes, &vec![-1; 2 * rank]));
    Ok(tiled.viewed(data.sizes() * reps, &vec![-1; rank]))
}

fn one_hot(recipe: Recipe) -> Result<Term> {
    let (indices, dtype) = (recipe.tensor(0)?, recipe.attrs.dtype("dtype").unwrap_or(DType::FLOAT32));
    let (axis, depth) = (recipe.axis(recipe.attrs.int("axis"), indices.shape.len() + 1)?, recipe.integer(3)?);
    recipe.scalar(1).and(recipe.scalar(2))?;
    let wide = if indices.dtype.is_float() { accumulator(indices.dtype) } else { DType::INT64 };
    let places = recipe.sized(depth.reshape(&[1]), &[-1]).positions(1).lying_along(axis, indices.shape.len() + 1);
    let is_hot = recipe.arg(0).cast(wide).apply("expand_dims", &[along(axis)]).with("equal", places.cast(wide));
    let [on, off] = [1, 2].map(|index| recipe.arg(index).reshape(&[]).cast(dtype));
    Ok(off.except(is_hot, on))
}

fn strided_slice(recipe: Recipe) -> Result<Term> {
    let (data, rank) = (recipe.arg(0), recipe.tensor(0)?.shape.len());
    let [(begin, count), (end, ends), (steps, strides)] =
        [per_axis(recipe, 1)?, per_axis(recipe, 2)?, per_axis(recipe, 3)?];
    let axes = if recipe.attrs.has("axes") { recipe.axes("axes")? } else { (0..count.min(rank)).collect() };
    if [count, ends] != [axes.len(); 2] || strides != count && strides != 1 {
        let message =
            format!("needs a bound of each kind and a stride for each of the {} axes that it cuts", axes.len());
        return Err(recipe.invalid(&[1, 2, 3], message));
    }
    if axes.is_empty() {
        return Ok(data);
    }
    let sizes = data.sizes().take(recipe.vector(&Vec::from_iter(axes.iter().map(|&axis| axis as i64))), 0);
    let end_is_size = recipe.attrs.str("slice_mode") == "size";
    // No axis is longer than this, so a longer stride takes one element too.
    let steps = if end_is_size { recipe.vector(&[1]) } else { steps.clamp(-i64::from(i32::MAX), i64::from(i32::MAX)) };
    let steps = steps.unless(steps.with("equal", 0), "cannot have a stride of 0");
    let least = steps.with("minimum", 0).with("maximum", -1);
    let [first, last] =
        [begin, end].map(|bound| bound.except(bound.with("less", 0), bound + sizes).clamp(least, sizes + least));
    let (distance, stride) = match end_is_size {
        true => (end.except(end.with("less", 0), sizes).with("minimum", sizes - first), steps),
        false => ((last - first) * steps.apply("sign", &[]), steps.apply("abs", &[])),
    };
    let sized = recipe.sized((distance.with("maximum", 0) + stride - 1) / stride, &vec![-1; count]);
    Ok(axes.into_iter().enumerate().fold(data, |data, (number, axis)| {
        let args = [data, first.item(number), steps.item(number), sized];
        recipe.call("irc.slice", &args, &[along(axis), ("sized_axis", AttrValue::Int(number as i64 + 1))])
    }))
}

fn infer_slice(call: &Call) -> Result<Type> {
    let (data, axis, sized) = (call.tensor(0)?, call.data_axis()?, &call.tensor(3)?.shape);
    [1, 2].into_iter().try_for_each(|index| call.integers(index).and(call.scalar(index)).map(drop))?;
    let count = sized[call.axis(call.attrs.int("sized_axis"), sized.len())?].clone();
    call.require(dims::compare(&count, &data.shape[axis], |count, size| count.at_most(size)), || {
        call.invalid(&[0, 3], format!("cannot take {count} elements along axis {axis} of {}", Shape(&data.shape)))
    })?;
    Ok(TensorType::new(values::with(&data.shape, axis, count), data.dtype).into())
}

fn slice(job: &Job) -> Result<Data> {
    let (data, axis) = (job.inputs[0], job.data_axis()?);
    let [first, step] = [1, 2].map(|input| scalar::cast(job.inputs[input].get(0), DType::INT32).as_f64() as i64);
    let source = |at: usize| Some((first + at as i64 * step).clamp(0, data.shape()[axis] as i64 - 1) as usize);
    array::remap(data, axis, job.shape[axis], Scalar::Int(0), &source).map(Data::Tensor)
}

fn lower_slice(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    use values::{against, cast, clamp, index};
    let (data, axis) = (&job.inputs[0], job.call.data_axis()?);
    let ([first, step], size) =
        ([1, 2].map(|input| cast(job.inputs[input].scalar(), DType::INT32)), &data.shape()[axis]);
    Ok(vec![Formula::new(&job.shape, |at| {
        let [wide_first, wide_step, position] = [&first, &step, &at[axis]].map(|part| cast(part.clone(), DType::INT64));
        let any = data.at(&values::with(
            at,
            axis,
            cast(clamp(&(wide_first + position * wide_step), 0, size - 1), DType::INT32),
        ));
        if axis + 1 < at.len() {
            return any;
        }
        // A run of neighbours that is all inside the row can be read in vectors.
        let is_inside = [index(BinOp::Ge, &first, 0), index(BinOp::Le, &first, size - &job.shape[axis])];
        let is_run = values::all(is_inside.into_iter().chain([against(BinOp::Eq, step.clone(), 1.0)]));
        values::branch(is_run, data.at(&values::with(at, axis, first.clone() + at[axis].clone())), any)
    })])
}
