//! Operators that make a tensor from a shape or from a few numbers.

use super::Rule::Graph;
use super::{Builder, Failure, Operands, Result, Row, text};
use crate::base::DType;
use crate::base::scalar::Scalar;
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ty::{Dim, Size, TensorType};

/// A longer range is computed when the program runs, and not kept as a constant.
const MAX_CONSTANT: i128 = 1 << 16;

const FILLED: super::Rule = Graph(|b, call| b.shaped(call.call.name, &[], call.shape(0)?, call.dtype("dtype")));

pub const ROWS: &[Row] = &[
    ("zeros", "shape:shape dtype:type", FILLED),
    ("ones", "shape:shape dtype:type", FILLED),
    ("full", "shape:shape fill_value dtype:type=None", Graph(full)),
    ("zeros_like", "x dtype:type=None", Graph(like)),
    ("ones_like", "x dtype:type=None", Graph(like)),
    ("full_like", "x fill_value dtype:type=None", Graph(like)),
    ("arange", "start:prim end:prim=None step:prim=1 dtype:type=None", Graph(arange)),
    ("one_hot", "indices on_value:prim off_value:prim depth:int axis:int=-1", Graph(one_hot)),
    ("eye_like", "x k:prim=0 dtype:type=None", Graph(eye_like)),
    ("tril", "x k:prim=0", Graph(triangle)),
    ("triu", "x k:prim=0", Graph(triangle)),
];

fn filler(b: &mut Builder, value: Id, dtype: DType) -> Result<Id> {
    if b.rank(value)? == 0 { b.cast(value, dtype) } else { Err(Failure::mismatch("needs `fill_value` to be a scalar")) }
}

fn full(b: &mut Builder, call: &Operands) -> Result<Id> {
    let dtype = call.dtype("dtype").map_or(b.dtype(call.tensor(1)?), Ok)?;
    let value = filler(b, call.tensor(1)?, dtype)?;
    b.shaped("full", &[value], call.shape(0)?, Some(dtype))
}

fn like(b: &mut Builder, call: &Operands) -> Result<Id> {
    let dtype = call.dtype("dtype").map_or(b.dtype(call.tensor(0)?), Ok)?;
    let mut args = vec![b.cast(call.tensor(0)?, dtype)?];
    if call.values.len() > 1 {
        args.push(filler(b, call.tensor(1)?, dtype)?);
    }
    b.op(call.call.name, &args, &[])
}

fn arange(b: &mut Builder, call: &Operands) -> Result<Id> {
    let ([start, end, step], dtype) =
        ([call.prim(0)?, call.prim(1)?, call.prim(2)?], call.dtype("dtype").unwrap_or(DType::INT64));
    let (known, are_integers) = (
        [start, end, step].map(|value| value.as_scalar()),
        [start, end, step].iter().all(|own| own.dtype.is_integer()),
    );
    let length = match (known, step.as_int()) {
        ([_, _, Some(step)], _) if step.as_f64() == 0.0 => return Err(Failure::invalid("cannot take a step of 0")),
        (_, Some(step)) if are_integers => {
            let distance = (Size::of_expr(end) - Size::of_expr(start)) * step.signum();
            let length = distance.ceil_div(step.abs());
            Dim::from(&length.known().map_or(length, |length| Size::Known(length.clamp(0, i64::MAX.into()))))
        }
        ([Some(start), Some(end), Some(step)], _) => {
            Dim::from(((end.as_f64() - start.as_f64()) / step.as_f64()).ceil().max(0.0) as i64)
        }
        _ => Dim::Any,
    };
    match (known, length.known().map(i128::from)) {
        _ if b.is_typing => Ok(b.placeholder(TensorType::new([length], dtype).into())),
        ([Some(start), _, Some(step)], Some(length @ ..=MAX_CONSTANT)) => {
            let value = |at: i128| match (start, step) {
                (Scalar::Int(start), Scalar::Int(step)) => Scalar::Int(start + at * step),
                _ => Scalar::Float(start.as_f64() + at as f64 * step.as_f64()),
            };
            b.constants(dtype, vec![length as usize], (0..length).map(value))
        }
        _ => {
            let exact = if are_integers { DType::INT64 } else { dtype };
            let bounds = [start, end, step].map(|value| b.scalar(value, false).and_then(|value| b.cast(value, exact)));
            let range = b.op("arange", &bounds.into_iter().collect::<Result<Vec<_>>>()?, &[("dtype", text(exact))])?;
            b.refined(range, &[length]).and_then(|range| b.cast(range, dtype))
        }
    }
}

fn one_hot(b: &mut Builder, call: &Operands) -> Result<Id> {
    let dtype = call.prim(1)?.dtype;
    if dtype != call.prim(2)?.dtype {
        return Err(Failure::mismatch("needs `on_value` and `off_value` to have one type"));
    }
    let args = [call.tensor(0)?, b.scalar(call.prim(1)?, false)?, b.scalar(call.prim(2)?, false)?];
    b.op("one_hot", &args, &[&call.attrs("depth axis")[..], &[("dtype", text(dtype))]].concat())
}

fn triangle(b: &mut Builder, call: &Operands) -> Result<Id> {
    let diagonal = b.scalar(call.prim(1)?, false)?;
    b.op("trilu", &[call.tensor(0)?, diagonal], &[("upper", AttrValue::Bool(call.call.name == "triu"))])
}

fn eye_like(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, diagonal) = (call.tensor(0)?, b.scalar(call.prim(1)?, false)?);
    if b.rank(x)? != 2 {
        return Err(Failure::mismatch("needs a matrix"));
    }
    let like = b.cast(x, call.dtype("dtype").map_or(b.dtype(x), Ok)?)?;
    let ones = b.op("ones_like", &[like], &[])?;
    [true, false]
        .into_iter()
        .try_fold(ones, |x, upper| b.op("trilu", &[x, diagonal], &[("upper", AttrValue::Bool(upper))]))
}
