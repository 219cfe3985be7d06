//! The `qnn.*` operators. An integer `q` of theirs stands for the number `scale * (q - zero_point)`.
//!
//! A change of scale is a product with a 31-bit multiplier and a shift, so it gives the same integers on every device.

use super::prelude::*;

const ROUNDINGS: &[&str] = &["None", "UPWARD", "TONEAREST"];
const REQUANTIZE: &[Attr] = &[
    int("axis", -1),
    choice("rounding", ROUNDINGS),
    choice("compute_dtype", &["None", "int64", "float32", "float64"]),
    printed(dtype("out_dtype", "int8")),
];
const BINARY: &[Attr] = &[int("lhs_axis", -1), int("rhs_axis", -1)];

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "qnn.quantize"(data, output_scale, output_zero_point) &[REQUANTIZE[3], REQUANTIZE[0]]
            => &composed(Pattern::Broadcast, quantize),
            "The nearest integers that stand for these numbers. A vector of scales or zero points lies along `axis`.";
        "qnn.dequantize"(data, input_scale, input_zero_point) &[printed(dtype("out_dtype", "float32")), REQUANTIZE[0]]
            => &composed(Pattern::Broadcast, dequantize), "The numbers that quantized integers stand for.";
        "qnn.requantize"(data, input_scale, input_zero_point, output_scale, output_zero_point) REQUANTIZE
            => &composed(Pattern::Broadcast, requantize),
            "The same numbers at another scale. A tie goes up, or with `TONEAREST` away from zero.";
        "qnn.add"(lhs, rhs, lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, output_scale, output_zero_point) BINARY
            => &composed(Pattern::Broadcast, |recipe| sum(recipe, "add")), "Brings both tensors to the output's scale, and adds them.";
        "qnn.subtract"(lhs, rhs, lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, output_scale, output_zero_point) BINARY
            => &composed(Pattern::Broadcast, |recipe| sum(recipe, "subtract")),
            "Brings both tensors to the output's scale, and subtracts `rhs`.";
        "qnn.mul"(lhs, rhs, lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, output_scale, output_zero_point) BINARY
            => &composed(Pattern::Broadcast, multiply), "Multiplies two tensors, and brings the product to the output's scale.";
        "qnn.concatenate"(data, input_scales, input_zero_points, output_scale, output_zero_point) &[int("axis", 0)]
            => &composed(Pattern::Injective, concatenate), "Brings a tuple of tensors to the output's scale, and joins them.";
        "qnn.dense"(data, weight, input_zero_point, weight_zero_point, input_scale, weight_scale) DENSE
            => &composed(Pattern::Anchor, |recipe| product(recipe, "nn.dense", [-1, 0])),
            "`nn.dense` of the distances from the zero points. Its scale is the product of the two.";
        "qnn.batch_matmul"(x, y, x_zero_point, y_zero_point, x_scale, y_scale) BATCH_MATMUL
            => &composed(Pattern::Anchor, |recipe| product(recipe, "nn.batch_matmul", [-1, -1])),
            "`nn.batch_matmul` of the distances from the zero points.";
        "qnn.conv2d"(data, weight, input_zero_point, weight_zero_point, input_scale, weight_scale) CONV2D
            => &composed(Pattern::Anchor, convolve), "`nn.conv2d` of the distances from the zero points.";
        "qnn.avg_pool2d"(data, input_scale, input_zero_point, output_scale, output_zero_point) AVG_POOL
            => &composed(Pattern::Anchor, average), "Brings a tensor to the output's scale, and averages each window.";
    }
};

/// A scale or a zero point, made to broadcast along `axis` of `data` if it has a number for each position there.
fn parameter<'r>(recipe: Recipe<'r>, given: Term<'r>, data: Term<'r>, axis: i64) -> Result<Term<'r>> {
    let (own, shape) = (given.shape(), data.shape());
    if own.iter().all(|dim| dim.known() == Some(1)) {
        return Ok(given.reshape(&[]));
    }
    let axis = recipe.axis(axis, shape.len())?;
    recipe.require(Condition::from(own.len() == 1) & dims::stretches_to(&own, &shape[axis..=axis]), || {
        let wanted =
            format!("one scale and zero point, or one for each position along axis {axis} of {}", Shape(&shape));
        recipe.mismatch(&[0], format!("needs {wanted}, but is given shape {}", Shape(&own)))
    })?;
    Ok(given.lying_along(axis, shape.len()))
}

/// Requires every tensor of an argument to have the element type `dtype`.
fn typed(recipe: Recipe, index: usize, dtype: DType) -> Result<Term> {
    let fits = crate::relay::ops::recipe::tensor_types(&recipe.args[index]).all(|ty| ty.dtype == dtype);
    if fits { Ok(recipe.arg(index)) } else { Err(recipe.needs(index, format!("of `{dtype}`"))) }
}

fn is_quantized(dtype: DType) -> bool {
    dtype.is_integer() && (8..=16).contains(&dtype.bits) || dtype == DType::INT32
}

fn quantized(recipe: Recipe, index: usize) -> Result<Term> {
    let fits = is_quantized(recipe.tensor(index)?.dtype);
    if fits {
        Ok(recipe.arg(index))
    } else {
        Err(recipe.needs(index, "a tensor of 8-bit or 16-bit integers, or of `int32`"))
    }
}

fn out_dtype(recipe: Recipe) -> Result<DType> {
    let dtype = recipe.attrs.dtype("out_dtype").filter(|&dtype| is_quantized(dtype));
    dtype.ok_or_else(|| recipe.invalid(&[], "needs an `out_dtype` of 8-bit or 16-bit integers, or `int32`"))
}

#[derive(Clone, Copy)]
struct Grid<'r> {
    scale: Term<'r>,
    zero: Term<'r>,
}

impl<'r> Grid<'r> {
    /// The scale that is argument `index` and the zero point after it, for `data`.
    fn at(recipe: Recipe<'r>, index: usize, data: Term<'r>, axis: i64) -> Result<Grid<'r>> {
        recipe.tensor(index).and(recipe.tensor(index + 1))?;
        Grid::of(recipe, [typed(recipe, index, DType::FLOAT32)?, typed(recipe, index + 1, DType::INT32)?], data, axis)
    }

    fn of(recipe: Recipe<'r>, [scale, zero]: [Term<'r>; 2], data: Term<'r>, axis: i64) -> Result<Grid<'r>> {
        Ok(Grid { scale: parameter(recipe, scale, data, axis)?, zero: parameter(recipe, zero, data, axis)? })
    }

    /// That of the result, which is the last two arguments.
    fn output(recipe: Recipe<'r>) -> Result<Grid<'r>> {
        let index = recipe.args.len() - 2;
        recipe.scalar(index).and(recipe.scalar(index + 1))?;
        Grid::at(recipe, index, recipe.arg(index), -1)
    }

    fn centred(self, data: Term<'r>) -> Term<'r> {
        data.cast(DType::INT32) - self.zero
    }
}

/// Brings `int32` distances from a zero point from the scale `from` to the scale `to`, as `int64`.
fn rescaled<'r>(recipe: Recipe<'r>, centred: Term<'r>, from: Term<'r>, to: Term<'r>) -> Term<'r> {
    let (ratio, one) = (from.cast(DType::FLOAT64) / to.cast(DType::FLOAT64), recipe.number(1, DType::INT64));
    let exponent = ratio.apply("abs", &[]).apply("log2", &[]).apply("floor", &[]).cast(DType::INT32);
    let shift = (exponent.clamp(-32, 29) * -1 + 30).cast(DType::INT64).kept();
    let multiplier = (ratio * one.with("left_shift", shift).cast(DType::FLOAT64) + 0.5).apply("floor", &[]);
    let multiplier = multiplier.clamp(-(1_i64 << 31), 1_i64 << 31).cast(DType::INT64).kept();
    let mut product = centred.cast(DType::INT64) * multiplier;
    if recipe.attrs.str("rounding") == "TONEAREST" {
        product = product - centred.with("less", 0).cast(DType::INT64);
    }
    (product + one.with("left_shift", shift - 1)).with("right_shift", shift)
}

/// Adds the zero point, and gives the nearest values that `dtype` has.
fn saturated<'r>(centred: Term<'r>, zero: Term<'r>, dtype: DType) -> Term<'r> {
    let range = dtype.int_range();
    (centred + zero.cast(centred.dtype())).clamp(*range.start() as i64, *range.end() as i64).cast(dtype)
}

fn quantize(recipe: Recipe) -> Result<Term> {
    let data = recipe.tensor(0).and(typed(recipe, 0, DType::FLOAT32))?;
    let grid = Grid::at(recipe, 1, data, recipe.attrs.int("axis"))?;
    Ok(saturated((data / grid.scale).apply("round", &[]), grid.zero, out_dtype(recipe)?))
}

fn dequantize(recipe: Recipe) -> Result<Term> {
    let (data, dtype) = (quantized(recipe, 0)?, recipe.attrs.dtype("out_dtype").filter(|dtype| dtype.is_float()));
    let dtype = dtype.ok_or_else(|| recipe.invalid(&[], "needs an `out_dtype` of floats"))?;
    let grid = Grid::at(recipe, 1, data, recipe.attrs.int("axis"))?;
    Ok((grid.centred(data).cast(DType::FLOAT32) * grid.scale).cast(dtype))
}

fn moved<'r>(recipe: Recipe<'r>, data: Term<'r>, from: Grid<'r>, dtype: DType) -> Result<Term<'r>> {
    let to = Grid::output(recipe)?;
    Ok(saturated(rescaled(recipe, from.centred(data), from.scale, to.scale), to.zero, dtype))
}

fn requantize(recipe: Recipe) -> Result<Term> {
    if let name @ ("float32" | "float64") = recipe.attrs.str("compute_dtype") {
        let error = recipe.error(Code::Unsupported, &[], format!("with `compute_dtype=\"{name}\"` is not supported"));
        return Err(error.help("leave it out, and the scale is changed in `int64`"));
    }
    let data = quantized(recipe, 0)?;
    moved(recipe, data, Grid::at(recipe, 1, data, recipe.attrs.int("axis"))?, out_dtype(recipe)?)
}

/// The distances of an operand of `qnn.add` or its like from its zero point, and their scale.
fn operand(recipe: Recipe, index: usize) -> Result<[Term; 2]> {
    let data = quantized(recipe, index)?;
    let grid = Grid::at(recipe, 2 + 2 * index, data, recipe.attrs.int(["lhs_axis", "rhs_axis"][index]))?;
    Ok([grid.centred(data), grid.scale])
}

fn sum<'r>(recipe: Recipe<'r>, op: &str) -> Result<Term<'r>> {
    let (dtype, to) = (recipe.same_dtype(0, 1)?, Grid::output(recipe)?);
    let [a, b] =
        [operand(recipe, 0)?, operand(recipe, 1)?].map(|[data, scale]| rescaled(recipe, data, scale, to.scale));
    Ok(saturated(a.with(op, b), to.zero, dtype))
}

fn multiply(recipe: Recipe) -> Result<Term> {
    let (dtype, to) = (recipe.same_dtype(0, 1)?, Grid::output(recipe)?);
    let ([a, a_scale], [b, b_scale]) = (operand(recipe, 0)?, operand(recipe, 1)?);
    Ok(saturated(rescaled(recipe, a * b, a_scale * b_scale, to.scale), to.zero, dtype))
}

fn concatenate(recipe: Recipe) -> Result<Term> {
    let types = recipe.fields(0)?;
    if types.iter().any(|ty| ty.dtype != types[0].dtype) || !is_quantized(types[0].dtype) {
        return Err(recipe.needs(0, "a tuple of quantized tensors with one element type"));
    }
    for index in [1, 2] {
        if recipe.fields(index)?.len() != types.len() {
            return Err(recipe.needs(index, "a tuple with a field for each tensor"));
        }
    }
    let (scales, zeros) = (typed(recipe, 1, DType::FLOAT32)?.fields(), typed(recipe, 2, DType::INT32)?.fields());
    let mut parts = Vec::new();
    for ((data, scale), zero) in recipe.arg(0).fields().into_iter().zip(scales).zip(zeros) {
        parts.push(moved(recipe, data, Grid::of(recipe, [scale, zero], data, -1)?, types[0].dtype)?);
    }
    Ok(recipe.call_alike("concatenate", &[recipe.tuple(&parts)], &[]))
}

/// Applies `op` to the distances from the zero points. A vector of those lies along its tensor's one of `axes`.
fn product<'r>(recipe: Recipe<'r>, op: &str, axes: [i64; 2]) -> Result<Term<'r>> {
    let centred = |index: usize| {
        let (data, zero) =
            (quantized(recipe, index)?, recipe.tensor(2 + index).and(typed(recipe, 2 + index, DType::INT32))?);
        typed(recipe, 4 + index, DType::FLOAT32)?;
        Ok(data.cast(DType::INT32) - parameter(recipe, zero, data, axes[index])?)
    };
    let dtype = recipe.attrs.dtype("out_dtype").unwrap_or(DType::INT32);
    Ok(recipe.call_alike(op, &[centred(0)?, centred(1)?], &[("out_dtype", text(DType::INT32))]).cast(dtype))
}

fn convolve(recipe: Recipe) -> Result<Term> {
    let axis =
        |name, letter| Ok(crate::relay::ops::layout::Layout::of(&recipe, name)?.position(letter).unwrap_or(0) as i64);
    product(recipe, "nn.conv2d", [axis("data_layout", 'C')?, axis("kernel_layout", 'O')?])
}

fn average(recipe: Recipe) -> Result<Term> {
    let data = recipe.scalar(1).and(recipe.scalar(2)).and(quantized(recipe, 0))?;
    let wide = moved(recipe, data, Grid::at(recipe, 1, data, -1)?, DType::INT32)?;
    Ok(saturated(recipe.call_alike("nn.avg_pool2d", &[wide], &[]), recipe.number(0, DType::INT32), data.dtype()))
}
