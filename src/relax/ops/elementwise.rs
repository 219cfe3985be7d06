//! Operators on each element, with broadcasting.

use super::Rule::Graph;
use super::{Builder, Failure, Operands, Result, Row, is_same, position};
use crate::base::DType;
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ty::Dim;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

const FLOAT: super::Rule = Graph(|b, call| b.floats(call.tensor(0)?).and_then(|_| same(b, call)));
const SAME: super::Rule = Graph(same);
const QUANTIZE: &str = "data scale zero_point axis:int=-1 out_dtype:type=int8 | out_dtype axis";
const DEQUANTIZE: &str = "data scale zero_point axis:int=-1 out_dtype:type=float32 | out_dtype axis";

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    ("abs", "x", SAME), ("negative", "x", SAME), ("sign", "x", SAME), ("bitwise_not", "x", SAME),
    ("logical_not", "x", SAME), ("isnan", "x", SAME), ("isinf", "x", SAME), ("isfinite", "x", SAME), ("nn.relu", "data", SAME),
    ("ceil", "x", Graph(rounded)), ("floor", "x", Graph(rounded)), ("round", "x", Graph(rounded)), ("trunc", "x", Graph(rounded)),
    ("exp", "x", FLOAT), ("log", "x", FLOAT), ("sqrt", "x", FLOAT), ("rsqrt", "x", FLOAT), ("erf", "x", FLOAT),
    ("sigmoid", "x", FLOAT), ("sin", "x", FLOAT), ("cos", "x", FLOAT), ("tan", "x", FLOAT), ("asin", "x", FLOAT),
    ("acos", "x", FLOAT), ("atan", "x", FLOAT), ("sinh", "x", FLOAT), ("cosh", "x", FLOAT), ("tanh", "x", FLOAT),
    ("asinh", "x", FLOAT), ("acosh", "x", FLOAT), ("atanh", "x", FLOAT),
    ("add", "x1 x2", SAME), ("subtract", "x1 x2", SAME), ("multiply", "x1 x2", SAME), ("divide", "x1 x2", SAME),
    ("floor_divide", "x1 x2", SAME), ("mod", "x1 x2", SAME), ("floor_mod", "x1 x2", SAME), ("power", "x1 x2", SAME),
    ("maximum", "x1 x2", SAME), ("minimum", "x1 x2", SAME), ("equal", "x1 x2", SAME), ("not_equal", "x1 x2", SAME),
    ("less", "x1 x2", SAME), ("less_equal", "x1 x2", SAME), ("greater", "x1 x2", SAME), ("greater_equal", "x1 x2", SAME),
    ("logical_and", "x1 x2", SAME), ("logical_or", "x1 x2", SAME), ("logical_xor", "x1 x2", SAME),
    ("bitwise_and", "x1 x2", SAME), ("bitwise_or", "x1 x2", SAME), ("bitwise_xor", "x1 x2", SAME),
    ("left_shift", "x1 x2", SAME), ("right_shift", "x1 x2", SAME),
    ("log_add_exp", "x1 x2", Graph(log_add_exp)),
    ("where", "condition x1 x2", Graph(choose)),
    ("square", "x", Graph(|b, call| b.op("multiply", &[call.tensor(0)?; 2], &[]))),
    ("ewise_fma", "x1 x2 x3", Graph(fused_multiply_add)),
    ("astype", "x dtype:type", Graph(|b, call| b.op("cast", &[call.tensor(0)?], &call.attrs("dtype")))),
    ("clip", "x min:prim max:prim", Graph(clip)),
    ("stop_lift_params", "x", Graph(|_, call| call.tensor(0))),
    ("builtin.stop_lift_params", "x", Graph(|_, call| call.tensor(0))),
    ("nn.relu6", "data", Graph(|b, call| between(b, call.tensor(0)?, 0.0, 6.0))),
    ("nn.leakyrelu", "data alpha:float=0.01", Graph(|b, call| b.op("nn.leaky_relu", &[call.tensor(0)?], &call.attrs("alpha")))),
    ("nn.prelu", "data alpha axis:int=1", Graph(prelu)),
    ("nn.silu", "data", Graph(|b, call| b.precisely(call.tensor(0)?, silu))),
    ("nn.gelu", "data", Graph(|b, call| b.precisely(call.tensor(0)?, gelu))),
    ("nn.gelu_tanh", "data", Graph(|b, call| b.precisely(call.tensor(0)?, gelu_tanh))),
    ("nn.selu", "data", Graph(|b, call| b.precisely(call.tensor(0)?, selu))),
    ("nn.softplus", "data beta:float=1.0 threshold:float=20.0", Graph(|b, call| b.precisely(call.tensor(0)?, |b, x| softplus(b, x, call)))),
    ("nn.dropout", "data rate:float=0.5", Graph(dropout)),
    ("quantize", QUANTIZE, Graph(quantize)),
    ("dequantize", DEQUANTIZE, Graph(dequantize)),
];

/// The graph's operator of the same name.
fn same(b: &mut Builder, call: &Operands) -> Result<Id> {
    let args = (0..call.values.len()).map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
    let result = b.op(call.call.name, &args, &[])?;
    // TVM knows a size only where it can tell which argument's it is.
    let (dims, shapes) = (b.dims(result)?, args.iter().map(|&arg| b.dims(arg)).collect::<Result<Vec<_>>>()?);
    let is_certain = |(back, dim): (usize, &Dim)| {
        shapes
            .iter()
            .filter_map(|shape| shape.iter().nth_back(back))
            .all(|own| own.known() == Some(1) || is_same(own, dim))
    };
    if b.is_typing && !dims.iter().rev().enumerate().all(is_certain) {
        b.sized(result, &vec![Dim::Any; dims.len()])
    } else {
        Ok(result)
    }
}

fn rounded(b: &mut Builder, call: &Operands) -> Result<Id> {
    if b.dtype(call.tensor(0)?)?.is_float() { same(b, call) } else { call.tensor(0) }
}

fn choose(b: &mut Builder, call: &Operands) -> Result<Id> {
    if b.dtype(call.tensor(0)?)?.is_bool() {
        same(b, call)
    } else {
        Err(Failure::mismatch("needs `condition` to be of `bool`"))
    }
}

/// Only the smaller operand's distance from the larger is raised to a power, so nothing overflows.
fn log_add_exp(b: &mut Builder, call: &Operands) -> Result<Id> {
    let args = [call.tensor(0)?, call.tensor(1)?];
    let (larger, smaller) = (b.op("maximum", &args, &[])?, b.op("minimum", &args, &[])?);
    let are_equal = b.op("equal", &args, &[])?;
    b.precisely(larger, |b, larger| {
        let smaller = b.cast(smaller, b.dtype(larger)?)?;
        // Two equal infinities have no difference.
        let differences = [b.number(0.0, larger)?, b.op("subtract", &[smaller, larger], &[])?];
        let difference = b.op("where", &[are_equal, differences[0], differences[1]], &[])?;
        let sum = b.op("exp", &[difference], &[]).and_then(|power| b.with_number("add", power, 1.0))?;
        let logarithm = b.op("log", &[sum], &[])?;
        b.op("add", &[larger, logarithm], &[])
    })
}

fn fused_multiply_add(b: &mut Builder, call: &Operands) -> Result<Id> {
    let product = b.op("multiply", &[call.tensor(0)?, call.tensor(1)?], &[])?;
    b.op("add", &[product, call.tensor(2)?], &[])
}

fn between(b: &mut Builder, x: Id, least: f64, most: f64) -> Result<Id> {
    b.op("clip", &[x], &[("a_min", AttrValue::Float(least)), ("a_max", AttrValue::Float(most))])
}

fn clip(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, bounds) = (call.tensor(0)?, [call.prim(1)?, call.prim(2)?]);
    if let [Some(least), Some(most)] = bounds.map(|bound| bound.as_scalar().map(|value| value.as_f64()))
        && least <= most
        && (b.dtype(x)?.is_float() || least.abs().max(most.abs()) < 1e15)
    {
        return between(b, x, least, most);
    }
    [("minimum", bounds[1]), ("maximum", bounds[0])].into_iter().try_fold(x, |x, (name, bound)| {
        let bound = b.scalar(bound, false).and_then(|bound| b.cast(bound, b.dtype(x)?))?;
        b.op(name, &[x, bound], &[])
    })
}

fn prelu(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, slope) = (call.tensor(0)?, call.tensor(1)?);
    if !matches!(&b.dims(slope)?[..], [one] if one.known() == Some(1)) {
        return b.op("nn.prelu", &[x, slope], &call.attrs("axis"));
    }
    let (is_positive, scaled) = (b.with_number("greater", x, 0.0)?, b.op("multiply", &[x, slope], &[])?);
    b.op("where", &[is_positive, x, scaled], &[])
}

fn silu(b: &mut Builder, x: Id) -> Result<Id> {
    let gate = b.op("sigmoid", &[x], &[])?;
    b.op("multiply", &[x, gate], &[])
}

/// `x * (1 + curve) / 2`.
fn gated(b: &mut Builder, x: Id, curve: Id) -> Result<Id> {
    let gate = b.with_number("add", curve, 1.0).and_then(|gate| b.with_number("multiply", gate, 0.5))?;
    b.op("multiply", &[x, gate], &[])
}

fn gelu(b: &mut Builder, x: Id) -> Result<Id> {
    let curve = b.with_number("multiply", x, FRAC_1_SQRT_2).and_then(|scaled| b.op("erf", &[scaled], &[]))?;
    gated(b, x, curve)
}

fn gelu_tanh(b: &mut Builder, x: Id) -> Result<Id> {
    let square = b.op("multiply", &[x, x], &[])?;
    let factor = b.with_number("multiply", square, 0.044715).and_then(|term| b.with_number("add", term, 1.0))?;
    let inner =
        b.with_number("multiply", x, FRAC_2_PI.sqrt()).and_then(|scaled| b.op("multiply", &[scaled, factor], &[]))?;
    let curve = b.op("tanh", &[inner], &[])?;
    gated(b, x, curve)
}

fn selu(b: &mut Builder, x: Id) -> Result<Id> {
    let below = b.op("exp", &[x], &[]).and_then(|power| b.with_number("subtract", power, 1.0))?;
    let (is_positive, below) =
        (b.with_number("greater", x, 0.0)?, b.with_number("multiply", below, 1.673_263_242_354_377_2)?);
    b.op("where", &[is_positive, x, below], &[])
        .and_then(|chosen| b.with_number("multiply", chosen, 1.050_700_987_355_480_5))
}

fn softplus(b: &mut Builder, x: Id, call: &Operands) -> Result<Id> {
    let scaled = b.with_number("multiply", x, call.float("beta"))?;
    let sum = b.op("exp", &[scaled], &[]).and_then(|power| b.with_number("add", power, 1.0))?;
    let soft = b.op("log", &[sum], &[]).and_then(|log| b.with_number("divide", log, call.float("beta")))?;
    let is_linear = b.with_number("greater", scaled, call.float("threshold"))?;
    b.op("where", &[is_linear, x, soft], &[])
}

fn dropout(b: &mut Builder, call: &Operands) -> Result<Id> {
    let mask = b.op("ones_like", &[call.tensor(0)?], &[])?;
    Ok(b.tuple(vec![call.tensor(0)?, mask]))
}

/// A scale or a zero point as a `dtype`, laid along the axis if it has more than one element.
fn per_channel(b: &mut Builder, call: &Operands, index: usize, dtype: DType) -> Result<Id> {
    let (data, own) = (b.dims(call.tensor(0)?)?, b.cast(call.tensor(index)?, dtype)?);
    match &b.dims(own)?[..] {
        [] => Ok(own),
        dims if dims.iter().all(|dim| dim.known() == Some(1)) => {
            b.op("reshape", &[own], &[("newshape", super::ints::<i64>([]))])
        }
        [length] if length.may_equal(&data[position(call.int("axis"), data.len())?]) => {
            b.along(own, &[position(call.int("axis"), data.len())?], data.len())
        }
        _ => {
            Err(Failure::mismatch("needs one scale and one zero point, or one of each for each position along `axis`"))
        }
    }
}

fn quantize(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, wanted) = (call.tensor(0)?, call.dtype("out_dtype").unwrap_or(DType::INT32));
    let dtype = if b.floats(x)? == b.floats(call.tensor(1)?)? { b.dtype(x)? } else { DType::FLOAT32 };
    if !wanted.is_integer() {
        return Err(Failure::unsupported("to a type of floats"));
    }
    let (x, scale, zero) =
        (b.cast(x, dtype)?, per_channel(b, call, 1, dtype)?, per_channel(b, call, 2, DType::FLOAT32)?);
    let steps = b.op("divide", &[x, scale], &[]).and_then(|steps| b.op("round", &[steps], &[]))?;
    let steps = b.cast(steps, DType::FLOAT32).and_then(|steps| b.op("add", &[steps, zero], &[]))?;
    let (least, most) = wanted.int_range().into_inner();
    between(b, steps, least as f64, most as f64).and_then(|steps| b.cast(steps, wanted))
}

fn dequantize(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, wanted) = (call.tensor(0)?, call.dtype("out_dtype").unwrap_or(DType::FLOAT32));
    let exact = if b.dtype(x)?.is_float() { DType::FLOAT32 } else { DType::INT32 };
    let (x, scale, zero) =
        (b.cast(x, exact)?, per_channel(b, call, 1, DType::FLOAT32)?, per_channel(b, call, 2, exact)?);
    let steps = b.op("subtract", &[x, zero], &[]).and_then(|steps| b.cast(steps, DType::FLOAT32))?;
    let mut value = b.op("multiply", &[steps, scale], &[])?;
    if wanted.is_float() && wanted.bits < 32 {
        value = between(b, value, -wanted.float_max(), wanted.float_max())?;
    }
    b.cast(value, wanted)
}
