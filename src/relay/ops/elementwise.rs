//! Operators that treat each element of one tensor by itself.

use super::broadcast::extreme_of;
use super::call::{Call, Job, Result};
use super::{Data, array, real};
use crate::base::DType;
use crate::base::scalar::{self, BinOp, Scalar};
use crate::relay::ty::{TensorType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elementwise {
    Math(Math),
    Negative,
    Abs,
    Sign,
    BitwiseNot,
    LogicalNot,
    Clip,
    Relu,
    LeakyRelu,
    Cast,
    CastLike,
    Copy,
    StopFusion,
    Dropout,
}

/// A function of real numbers. On integers, its result is cast back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Math {
    Exp,
    Log,
    Sqrt,
    Rsqrt,
    Sigmoid,
    Tanh,
    Erf,
    Sin,
    Cos,
    Tan,
    Atan,
    Log2,
    Log10,
    Asin,
    Acos,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Floor,
    Ceil,
    Trunc,
    Round,
}

impl Math {
    fn apply(self, x: f64) -> f64 {
        match self {
            Math::Exp => x.exp(),
            Math::Log => x.ln(),
            Math::Sqrt => x.sqrt(),
            Math::Rsqrt => 1.0 / x.sqrt(),
            Math::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Math::Tanh => x.tanh(),
            Math::Erf => libm::erf(x),
            Math::Sin => x.sin(),
            Math::Cos => x.cos(),
            Math::Tan => x.tan(),
            Math::Atan => x.atan(),
            Math::Log2 => x.log2(),
            Math::Log10 => x.log10(),
            Math::Asin => x.asin(),
            Math::Acos => x.acos(),
            Math::Sinh => x.sinh(),
            Math::Cosh => x.cosh(),
            Math::Asinh => libm::asinh(x),
            Math::Acosh => libm::acosh(x),
            Math::Atanh => libm::atanh(x),
            Math::Floor => x.floor(),
            Math::Ceil => x.ceil(),
            Math::Trunc => x.trunc(),
            Math::Round => x.round_ties_even(),
        }
    }
}

impl Elementwise {
    pub(super) fn infer(self, call: &Call) -> Result<Type> {
        let converted = |dtype| Ok(TensorType { dtype, ..call.tensor(0)?.clone() }.into());
        match self {
            Elementwise::StopFusion => Ok(call.args[0].clone()),
            Elementwise::Cast => converted(call.attrs.dtype("dtype").unwrap_or(call.tensor(0)?.dtype)),
            Elementwise::CastLike => converted(call.tensor(1)?.dtype),
            Elementwise::Dropout => Ok(Type::Tuple(vec![call.tensor(0)?.clone().into(); 2].into())),
            _ => Ok(call.tensor(0)?.clone().into()),
        }
    }

    pub(super) fn eval(self, job: &Job) -> Result<Data> {
        let (data, dtype) = (job.inputs[0], job.dtype);
        // Each rule is written for floats and for integers, since `f64` cannot hold every integer.
        let each = |float: &dyn Fn(f64) -> f64, int: &dyn Fn(i128) -> Scalar| match dtype {
            DType::FLOAT32 => array::map(data, dtype, |x: f32| float(x.into()) as f32),
            _ => job.collect(data.scalars().map(|x| match x {
                Scalar::Float(x) => Scalar::Float(float(x)),
                Scalar::Int(x) => int(x),
            })),
        };
        let result = match self {
            Elementwise::Math(Math::Floor | Math::Ceil | Math::Trunc | Math::Round) if dtype.is_integer() => {
                Ok(data.clone())
            }
            Elementwise::Math(math) => {
                each(&|x| math.apply(x), &|x| Scalar::Float(scalar::round(math.apply(x as f64), real(dtype))))
            }
            Elementwise::Negative => each(&|x| -x, &|x| Scalar::Int(-x)),
            Elementwise::Abs => each(&f64::abs, &|x| Scalar::Int(x.abs())),
            Elementwise::Sign => each(&|x| if x == 0.0 { 0.0 } else { x.signum() }, &|x| Scalar::Int(x.signum())),
            Elementwise::BitwiseNot => {
                job.integers(0).and_then(|_| each(&|x| x, &|x| Scalar::Int(scalar::wrap(!x, dtype))))
            }
            Elementwise::LogicalNot => each(&|x| f64::from(x == 0.0), &|x| (x == 0).into()),
            Elementwise::Clip => {
                let (low, high) = (job.attrs.float("a_min"), job.attrs.float("a_max"));
                let range = if dtype.is_integer() { dtype.int_range() } else { 0..=0 };
                let [least, most] = [low, high].map(|bound| (bound as i128).clamp(*range.start(), *range.end()));
                let clip = |x: f64| extreme_of(BinOp::Max, low, extreme_of(BinOp::Min, high, x));
                each(&clip, &|x| Scalar::Int(x.min(most).max(least)))
            }
            Elementwise::Relu => each(&|x| extreme_of(BinOp::Max, 0.0, x), &|x| Scalar::Int(x.max(0))),
            Elementwise::LeakyRelu => {
                let alpha = scalar::cast(Scalar::Float(job.attrs.float("alpha")), dtype).as_f64();
                let leak = |x: i128| Scalar::Int(if x > 0 { x } else { x.wrapping_mul(alpha as i128) });
                each(&|x| if x > 0.0 { x } else { x * alpha }, &leak)
            }
            Elementwise::Cast | Elementwise::CastLike | Elementwise::Copy | Elementwise::StopFusion => {
                array::cast(data, dtype)
            }
            Elementwise::Dropout => {
                return Ok(Data::tuple([data.clone(), array::filled(dtype, &job.shape, Scalar::Int(1))?]));
            }
        };
        result.map(Data::Tensor)
    }
}
