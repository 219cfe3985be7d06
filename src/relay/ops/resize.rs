//! Operators that resample images. The axes are done one after the other.

use super::call::{Call, Job, Result};
use super::layout::image_axes;
use super::matmul::Number;
use super::{AttrValue, Attrs, OpError, array, dims, real};
use crate::base::scalar::Scalar;
use crate::base::{DType, Tensor};
use crate::relay::ty::TensorType;
use std::num::Wrapping;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    ByScale,
    ToSize,
    /// To the last sizes of the second argument.
    ToShape,
}

impl Resize {
    pub(super) fn infer(self, call: &Call) -> Result<TensorType> {
        let data = call.tensor(0)?;
        let count = call.op.spatial_axes().len();
        let mut shape: Vec<_> = data.shape.iter().map(dims::narrow).collect();
        for (index, axis) in image_axes(call)?.into_iter().enumerate() {
            let (name, size) = (if index == 0 { "scale_h" } else { "scale_w" }, &shape[axis]);
            shape[axis] = match (self, call.attrs.float(name)) {
                (Resize::ToSize, _) => dims::narrow(&call.per_axis("size", call.shape("size")?, count)?[index]),
                (Resize::ToShape, _) => dims::narrow(&call.ranked(1, count + 1)?.shape[index + 1]),
                (_, scale) if scale > 0.0 => dims::map(size, |size| size.scaled(scale))?,
                (_, scale) => {
                    return Err(call.invalid(&[], format!("needs `{name}` to be positive, but is given {scale}")));
                }
            };
        }
        if self.coordinate_mode(call) == "tf_crop_and_resize" && call.attrs.get("roi").items().len() != 2 * count {
            return Err(call
                .wrong_length("roi", 2 * count)
                .help("they are the start of each axis and then the end of each, from 0 to 1"));
        }
        Ok(TensorType::new(shape, call.attrs.dtype("out_dtype").unwrap_or(data.dtype)))
    }

    fn coordinate_mode<'a>(self, call: &Call<'a>) -> &'a str {
        match self {
            Resize::ToSize | Resize::ToShape => call.attrs.str("coordinate_transformation_mode"),
            Resize::ByScale if call.attrs.flag("align_corners") => "align_corners",
            Resize::ByScale => "asymmetric",
        }
    }

    /// The rules for each axis of an image.
    pub fn rules<'a>(self, call: &Call<'a>) -> Result<Vec<SamplingRule<'a>>> {
        let (axes, mode, attrs) = (image_axes(call)?, self.coordinate_mode(call), call.attrs);
        let roi = |index: usize| attrs.get("roi").items().get(index).and_then(AttrValue::float).unwrap_or(0.0);
        let rule =
            |side: usize| SamplingRule { attrs, mode, axis: axes[side], crop: [roi(side), roi(side + axes.len())] };
        Ok((0..axes.len()).map(rule).collect())
    }

    /// The error for an image with no elements, when the result has some.
    pub fn empty_image(call: &Call) -> OpError {
        call.needs(0, "an image with at least one element")
    }

    pub(super) fn eval(self, job: &Job) -> Result<Tensor> {
        let mut image = job.inputs[0].clone();
        if image.count() == 0 {
            return Err(Resize::empty_image(job));
        }
        let samplings = Vec::from_iter(self.rules(job)?.into_iter().map(|rule| Sampling {
            rule,
            old: image.shape()[rule.axis],
            new: job.shape[rule.axis],
        }));
        let blend = Blend::of(job, image.dtype(), job.dtype);
        for sampling in &samplings {
            image = match (sampling.rule.width(), blend) {
                (Some(_), Blend::Float(_)) => {
                    sampling.blend(&array::cast(&image, DType::FLOAT64)?, blend, |weight| weight)?
                }
                (Some(_), _) => {
                    sampling.blend(&array::cast(&image, DType::INT64)?, blend, |weight| Wrapping(weight as i64))?
                }
                (None, _) => array::remap(&image, sampling.rule.axis, sampling.new, Scalar::Int(0), &|at| {
                    Some(sampling.nearest(at))
                })?,
            };
        }
        if let (Blend::FixedPoint { fraction }, Some(_)) = (blend, samplings[0].rule.width()) {
            image = array::map(&image, DType::FLOAT64, |sum: i64| {
                (sum / (1 << (samplings.len() as u32 * fraction))) as f64
            })?;
        }
        image = array::cast(&image, job.dtype)?;
        for sampling in samplings.iter().filter(|sampling| sampling.rule.crops()) {
            let outside = Scalar::Float(job.attrs.float("extrapolation_value"));
            image = array::remap(&image, sampling.rule.axis, sampling.new, outside, &|at| {
                sampling.is_inside(at).then_some(at)
            })?;
        }
        Ok(image)
    }
}

/// The arithmetic in which neighbours are blended.
#[derive(Clone, Copy)]
pub enum Blend {
    Float(DType),
    /// Narrow integers are blended in `int64`, with weights that have `fraction` bits after the point and add up to
    /// exactly 1. In floats, a patch that is all 255 could come to just under that, and become 254 on some devices.
    FixedPoint {
        fraction: u32,
    },
}

impl Blend {
    pub fn of(call: &Call, data: DType, result: DType) -> Blend {
        // The passes each multiply by a weight, and a cubic's overshoot and the sign need four bits more.
        let is_tame = call.attrs.float("cubic_alpha").abs() <= 2.0;
        match data.is_integer() && data.bits <= 16 && result.is_integer() && !result.is_bool() && is_tame {
            true => {
                Blend::FixedPoint { fraction: (60 - u32::from(data.bits)) / call.op.spatial_axes().len().max(2) as u32 }
            }
            false => Blend::Float(if result == DType::FLOAT64 { result } else { real(data) }),
        }
    }

    pub fn dtype(self) -> DType {
        if let Blend::Float(dtype) = self { dtype } else { DType::INT64 }
    }
}

/// A float that positions and weights are computed in: a number, or an expression that a kernel evaluates.
pub trait Float: Clone + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// `value`, with the same precision as this.
    fn like(&self, value: f64) -> Self;
    /// `then` if this is at most 1, and else `otherwise`.
    fn if_at_most_one(&self, then: Self, otherwise: Self) -> Self;
}

macro_rules! floats {
    ($($ty:ty),*) => {$(
        impl Float for $ty {
            fn like(&self, value: f64) -> $ty {
                value as $ty
            }

            fn if_at_most_one(&self, then: $ty, otherwise: $ty) -> $ty {
                if *self <= 1.0 { then } else { otherwise }
            }
        }
    )*};
}

floats!(f32, f64);

/// How a coordinate becomes the position of its nearest neighbour.
pub enum Rounding {
    /// A tie goes away from zero.
    Nearest,
    /// A tie goes to the even position.
    Even,
    /// Down, after this is added.
    Floor(f32),
    /// Up, after this is added.
    Ceil(f32),
}

/// How the positions along one axis of the result map to those of the argument, whatever the two sizes are.
#[derive(Clone, Copy)]
pub struct SamplingRule<'a> {
    attrs: &'a Attrs,
    mode: &'a str,
    pub axis: usize,
    crop: [f64; 2],
}

impl SamplingRule<'_> {
    /// Where position `at` of `new` lies among the `old` positions. It must be computed in `float32`, as in TVM, since
    /// that rounding decides which neighbour is the nearest.
    pub fn coordinate<T: Float>(&self, at: T, old: T, new: T) -> T {
        let [zero, half, one, from, to] = [0.0, 0.5, 1.0, self.crop[0], self.crop[1]].map(|value| at.like(value));
        let (ratio, old_span, new_span) = (old.clone() / new.clone(), old - one.clone(), new.clone() - one);
        let centre = (at.clone() + half.clone()) * ratio.clone();
        match self.mode {
            "align_corners" => new.if_at_most_one(zero, old_span / new_span * at),
            "asymmetric" => ratio * at,
            "tf_half_pixel_for_nn" => centre,
            "tf_crop_and_resize" => new.if_at_most_one(
                half * (from.clone() + to.clone()) * old_span.clone(),
                from.clone() * old_span.clone() + at * (to - from) * old_span / new_span,
            ),
            "pytorch_half_pixel" => new.if_at_most_one(zero, centre - half),
            _ => centre - half,
        }
    }

    pub fn rounding(&self) -> Rounding {
        // The slack keeps a coordinate that should be whole from falling to the wrong side.
        const SLACK: f32 = 1e-5;
        match (self.attrs.str("rounding_method"), self.mode) {
            ("round", _) | ("", "align_corners") => Rounding::Nearest,
            ("round_to_even", _) => Rounding::Even,
            ("round_prefer_floor", _) => Rounding::Ceil(-0.5),
            ("round_prefer_ceil", _) => Rounding::Floor(0.5),
            ("ceil", _) => Rounding::Ceil(-SLACK),
            _ => Rounding::Floor(SLACK),
        }
    }

    /// Whether positions outside the image get `extrapolation_value`.
    pub fn crops(&self) -> bool {
        self.mode == "tf_crop_and_resize"
    }

    /// The most neighbours that are blended, unless only the nearest is taken.
    pub fn width(&self) -> Option<usize> {
        match self.attrs.str("method") {
            "nearest_neighbor" => None,
            "linear" | "bilinear" => Some(2),
            _ => Some(4),
        }
    }

    fn is_cubic(&self) -> bool {
        self.width() == Some(4)
    }

    /// The offsets of the neighbours that are blended, from the coordinate rounded down.
    pub fn offsets(&self) -> std::ops::Range<i32> {
        if self.is_cubic() { -1..3 } else { 0..2 }
    }

    /// Whether neighbours past an edge are left out. Otherwise they repeat the edge.
    pub fn is_inside_only(&self) -> bool {
        self.is_cubic() && self.attrs.int("cubic_exclude") != 0
    }

    /// The weight of a neighbour at this distance, which is at most 2. The cubic is Keys' convolution kernel.
    pub fn weight<T: Float>(&self, distance: T) -> T {
        let alpha = self.attrs.get("cubic_alpha").float().unwrap_or(-0.5);
        let (number, x) = (|value| distance.like(value), || distance.clone());
        if !self.is_cubic() {
            return number(1.0) - x();
        }
        distance.if_at_most_one(
            (number(alpha + 2.0) * x() - number(alpha + 3.0)) * x() * x() + number(1.0),
            number(alpha) * (x() - number(1.0)) * ((x() - number(2.0)) * (x() - number(2.0))),
        )
    }
}

/// A rule, applied to an axis whose sizes are known.
pub struct Sampling<'a> {
    pub rule: SamplingRule<'a>,
    pub old: usize,
    pub new: usize,
}

impl Sampling<'_> {
    fn coordinate(&self, position: usize) -> f32 {
        self.rule.coordinate(position as f32, self.old as f32, self.new as f32)
    }

    pub fn nearest(&self, position: usize) -> usize {
        let at = self.coordinate(position);
        let rounded = match self.rule.rounding() {
            Rounding::Nearest => at.round(),
            Rounding::Even => at.round_ties_even(),
            Rounding::Floor(offset) => (at + offset).floor(),
            Rounding::Ceil(offset) => (at + offset).ceil(),
        };
        (rounded as usize).min(self.old - 1)
    }

    pub fn is_inside(&self, position: usize) -> bool {
        (0.0..=(self.old - 1) as f32).contains(&self.coordinate(position))
    }

    /// The neighbours of a position, with their weights.
    pub fn taps(&self, position: usize, blend: Blend) -> Vec<(usize, f64)> {
        let (at, inside_only) = (f64::from(self.coordinate(position)), self.rule.is_inside_only());
        let places = self.rule.offsets().map(|offset| at.floor() + f64::from(offset));
        let places = places.filter(|place| !inside_only || (0.0..self.old as f64).contains(place));
        let taps = places.map(|place| ((place as usize).min(self.old - 1), self.rule.weight((place - at).abs())));
        let total = if inside_only { taps.clone().map(|(_, weight)| weight).sum() } else { 1.0 };
        let taps = taps.map(|(from, weight)| (from, weight / total));
        let Blend::FixedPoint { fraction } = blend else { return taps.collect() };
        // Rounding the running total, and not each weight, keeps their sum.
        let (one, mut reached) = (f64::from(1 << fraction), 0.0);
        let fixed = |(from, weight): (usize, f64)| {
            let before = (reached * one).round();
            reached += weight;
            (from, (reached * one).round() - before)
        };
        taps.map(fixed).collect()
    }

    /// `T` is the type of the image's elements.
    fn blend<T: Number>(&self, image: &Tensor, blend: Blend, convert: fn(f64) -> T) -> Result<Tensor> {
        let axis = self.rule.axis;
        let ([outer, _, inner], mut shape) = (array::around(image.shape(), axis), image.shape().to_vec());
        shape[axis] = self.new;
        let mut result = array::zeros(image.dtype(), &shape)?;
        let (source, out) = (image.elements::<T>(), result.elements_mut::<T>());
        for position in 0..self.new {
            for (from, weight) in self.taps(position, blend) {
                for row in 0..outer {
                    let sums = &mut out[(row * self.new + position) * inner..][..inner];
                    let values = &source[(row * self.old + from) * inner..][..inner];
                    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = *sum + convert(weight) * value);
                }
            }
        }
        Ok(result)
    }
}
