//! Operators that choose each element by its position.

use super::prelude::*;

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "irc.positions"(data) &[required("axis", Form::Int)] => &direct(Pattern::Injective, infer_positions, positions, lower_positions),
            "irc's own: the `int32` vector 0, 1, 2 and so on, which is as long as `axis`.";
        "trilu"(data, k) &[stored("Trilu", flag("upper", true))] => &composed(Pattern::Injective, trilu),
            "Keeps a triangle of each matrix, from the diagonal `k` above the main one, and has zeros elsewhere.";
        "adv_index"(inputs) => &composed(Pattern::Injective, advanced_index),
            "NumPy's `data[i, j, ...]`, for a tuple of the data and tensors of indices, which are broadcast together.";
        "meshgrid"(data) &[choice("indexing", &["ij", "xy"])] => &composed(Pattern::Injective, meshgrid),
            "Stretches each vector of a tuple along an axis of its own, to the grid of them all.";
        "reverse_sequence"(data, seq_lengths) &[int("seq_axis", 1), int("batch_axis", 0)]
            => &direct(Pattern::Injective, infer_reversed, reversed, lower_reversed),
            "Reverses as many of the first elements of each sequence as its length says.";
        "nn.mirror_pad"(data) &[choice("mode", &["SYMMETRIC", "REFLECT"]), required("pad_width", Form::Pairs)]
            => &composed(Pattern::Injective, mirror_pad),
            "Pads each axis with its mirror image, which repeats the edge if it is `SYMMETRIC`.";
    }
};

fn infer_positions(call: &Call) -> Result<Type> {
    Ok(TensorType::new([call.tensor(0)?.shape[call.data_axis()?].clone()], DType::INT32).into())
}

fn positions(job: &Job) -> Result<Data> {
    job.collect((0..).map(Scalar::Int)).map(Data::Tensor)
}

fn lower_positions(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    Ok(vec![Formula::new(&job.shape, |at| at[0].clone())])
}

fn trilu(recipe: Recipe) -> Result<Term> {
    let (data, rank) = (recipe.arg(0), recipe.at_least_rank(0, 2)?.shape.len());
    let diagonal = recipe.integer(1)?.clamp(-i64::from(i32::MAX), i64::from(i32::MAX)).cast(DType::INT32);
    let above = data.positions(rank - 1) - data.positions(rank - 2).lying_along(0, 2);
    Ok(data.except(above.with(if recipe.attrs.flag("upper") { "less" } else { "greater" }, diagonal), 0))
}

/// Stretches the tensors to the shape that they broadcast to.
fn broadcast_together<'r>(terms: &[Term<'r>]) -> Vec<Term<'r>> {
    let Some(all) = terms.iter().map(|term| term.cast(DType::BOOL)).reduce(|a, b| a.with("logical_or", b)) else {
        return Vec::new();
    };
    terms.iter().map(|term| term.with("broadcast_to_like", all)).collect()
}

fn advanced_index(recipe: Recipe) -> Result<Term> {
    let types = recipe.fields(0)?;
    let has_indices = (2..=types[0].shape.len() + 1).contains(&types.len());
    if !has_indices || types[1..].iter().any(|ty| !ty.dtype.is_integer() || ty.dtype.is_bool()) {
        return Err(recipe.needs(0, "a tensor, and then a tensor of integers for each of its first axes"));
    }
    let fields = recipe.arg(0).fields();
    let mut indices = Vec::new();
    for (axis, &given) in fields[1..].iter().enumerate() {
        let index = given.cast(DType::INT64);
        indices.push(index.except(given.with("less", 0), index + fields[0].size(axis)));
    }
    let coordinates = recipe.tuple(&broadcast_together(&indices)).apply("stack", &[]);
    Ok(fields[0].with("gather_nd", coordinates))
}

fn meshgrid(recipe: Recipe) -> Result<Term> {
    let types = recipe.fields(0)?;
    recipe.limit_rank(types.len())?;
    if types.iter().any(|ty| ty.shape.len() > 1 || ty.dtype != types[0].dtype) {
        return Err(recipe.needs(0, "a tuple of vectors with one element type"));
    }
    let swaps = recipe.attrs.str("indexing") == "xy" && types.len() > 1;
    let mut vectors = Vec::new();
    for (number, field) in recipe.arg(0).fields().into_iter().enumerate() {
        let vector = if field.shape().is_empty() { field.reshape(&[1]) } else { field };
        vectors.push(vector.lying_along(if swaps && number < 2 { 1 - number } else { number }, types.len()));
    }
    Ok(recipe.tuple(&broadcast_together(&vectors)))
}

/// The axis of the sequences and that of the batch.
fn sequence_axes(call: &Call) -> Result<[usize; 2]> {
    let rank = call.tensor(0)?.shape.len();
    Ok([call.axis(call.attrs.int("seq_axis"), rank)?, call.axis(call.attrs.int("batch_axis"), rank)?])
}

fn infer_reversed(call: &Call) -> Result<Type> {
    let (data, lengths, [sequence, batch]) = (call.tensor(0)?, call.integers(1)?, sequence_axes(call)?);
    if sequence == batch {
        return Err(call.invalid(&[], "needs `seq_axis` and `batch_axis` to differ"));
    }
    call.require(dims::all_equal(&lengths.shape, &data.shape[batch..=batch]), || {
        call.needs(1, format!("a vector that is as long as axis {batch} of {}", Shape(&data.shape)))
    })?;
    Ok(data.clone().into())
}

fn reversed(job: &Job) -> Result<Data> {
    let ([sequence, batch], mut result) = (sequence_axes(job)?, job.zeros()?);
    let (outer, inner) = job.shape.split_at(sequence.max(batch) + 1);
    let ([_, size, step], [_, batches, period]) = (array::around(outer, sequence), array::around(outer, batch));
    array::copy_rows(job.inputs[0], &mut result, inner.iter().product(), &|row| {
        let (at, length) = (row / step % size, (job.inputs[1].get(row / period % batches).as_f64() as usize).min(size));
        Ok(Some(if at < length { row - at * step + (length - 1 - at) * step } else { row }))
    })?;
    Ok(Data::Tensor(result))
}

fn lower_reversed(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    let [sequence, batch] = sequence_axes(&job.call)?;
    let lengths =
        job.indices(1).map(|length| values::cast(values::clamp(&length, 0, &job.shape[sequence]), DType::INT32));
    Ok(vec![Formula::new(&job.shape, |at| {
        let (own, length) = (at[sequence].clone(), lengths.at(&at[batch..=batch]));
        let from = values::select(values::apply(BinOp::Lt, own.clone(), length.clone()), length - 1 - own.clone(), own);
        job.inputs[0].at(&values::with(at, sequence, from))
    })])
}

fn mirror_pad(recipe: Recipe) -> Result<Term> {
    let attrs = [
        ("pad_width", recipe.attrs.get("pad_width").clone()),
        ("pad_mode", text(recipe.attrs.str("mode").to_lowercase())),
    ];
    Ok(recipe.call("nn.pad", &[recipe.arg(0), recipe.number(0, recipe.tensor(0)?.dtype)], &attrs))
}
