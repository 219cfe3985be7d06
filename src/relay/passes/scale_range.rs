//! Whether a scale can be moved into a weight, or past a bias, and change no more than the last bits of a result.

use super::build::Applied;
use crate::base::{DType, Tensor};
use crate::relay::ir::{Graph, Id};
use crate::relay::ops::Data;

/// `(x + b) * s` is exact where `x` is close to `-b`, but `x * s + b * s` is left with the rounding of its two terms.
/// Up to this size, that is under 1e-4 in `float32`.
const MAX_BIAS: f64 = 256.0;
/// The most calls that lie between a value and the constants that it is made of.
const MAX_DEPTH: usize = 8;

/// The value of a constant that may have been reshaped or scaled since FoldConstant ran.
fn value(graph: &Graph, id: Id, depth: usize) -> Option<Tensor> {
    let Some(call) = Applied::of(&graph[id]) else { return graph[id].as_tensor().cloned() };
    let is_cheap = call.op.is_reshape() || matches!(call.name(), "broadcast_to" | "multiply" | "divide");
    let depth = depth.checked_sub(1).filter(|_| is_cheap)?;
    let args: Option<Vec<Data>> = call.args.iter().map(|&arg| value(graph, arg, depth).map(Data::Tensor)).collect();
    if let Ok(Data::Tensor(tensor)) = call.op.eval(&args?, &call.attrs) { Some(tensor) } else { None }
}

/// The least and the greatest magnitude among the values that are not zero.
fn magnitudes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let sizes = values.map(f64::abs).filter(|&size| size > 0.0);
    sizes.fold([f64::INFINITY, 0.0], |[least, most], size| [least.min(size), most.max(size)])
}

/// Whether both are known, and no product of their elements can overflow or lose precision by underflow. A weight of
/// 16 bits has too little range and precision to take any scale.
pub fn suits_weight(graph: &Graph, weight: Id, scale: Id) -> bool {
    let [Some(weight), Some(scale)] = [weight, scale].map(|id| value(graph, id, MAX_DEPTH)) else { return false };
    let ([least, most], least_normal) = match weight.dtype() {
        DType::FLOAT32 => (magnitudes(weight.elements::<f32>().iter().map(|&x| x.into())), f32::MIN_POSITIVE.into()),
        DType::FLOAT64 => (magnitudes(weight.elements().iter().copied()), f64::MIN_POSITIVE),
        _ => return false,
    };
    let [least_scale, most_scale] = magnitudes(scale.scalars().map(|x| x.as_f64()));
    least * least_scale >= least_normal && most * most_scale <= weight.dtype().float_max()
}

/// Whether it is known, and too small to turn a difference from it into noise.
pub fn is_small_bias(graph: &Graph, bias: Id) -> bool {
    value(graph, bias, MAX_DEPTH).is_some_and(|bias| bias.scalars().all(|x| x.as_f64().abs() <= MAX_BIAS))
}
