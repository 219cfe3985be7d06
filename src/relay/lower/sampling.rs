//! The tables that say where each position of a resampled axis comes from.
//!
//! For known sizes they are constants. For open sizes the kernel fills them first, with the same roundings, since a
//! coordinate that is off by one bit could pick the other neighbour.

use super::LoweringJob;
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Tensor};
use crate::relay::ops::call::Result;
use crate::relay::ops::resize::{Blend, Float, Rounding, Sampling, SamplingRule};
use crate::relay::ty::Size;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// A float in a kernel, each of whose operations is rounded on its own.
#[derive(Clone)]
struct Rounded(Expr);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl std::ops::$trait for Rounded {
            type Output = Rounded;
            fn $method(self, other: Rounded) -> Rounded {
                Rounded(apply(BinOp::$trait, self.0, other.0))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Div div);

impl std::ops::Mul for Rounded {
    type Output = Rounded;
    /// The `Min` changes no finite product, and keeps a back end from fusing it with the addition that follows.
    fn mul(self, other: Rounded) -> Rounded {
        Rounded(apply(BinOp::Min, far_end(BinOp::Min, self.0.dtype, true), apply(BinOp::Mul, self.0, other.0)))
    }
}

impl Float for Rounded {
    fn like(&self, value: f64) -> Rounded {
        Rounded(number(value, self.0.dtype))
    }

    fn if_at_most_one(&self, then: Rounded, otherwise: Rounded) -> Rounded {
        Rounded(select(against(BinOp::Le, self.0.clone(), 1.0), then.0, otherwise.0))
    }
}

fn floor(value: Expr) -> Expr {
    call(Intrinsic::Floor, vec![value])
}

/// The nearest whole number, where a tie goes away from zero.
fn round(value: Expr) -> Expr {
    let whole = call(Intrinsic::Trunc, vec![value.clone()]);
    let doubled_fraction = against(BinOp::Mul, apply(BinOp::Sub, value, whole.clone()), 2.0);
    apply(BinOp::Add, whole, call(Intrinsic::Trunc, vec![doubled_fraction]))
}

/// A whole float as an index. One that lies far outside any axis, or is NaN, still gives an index outside it.
fn as_index(value: Expr) -> Expr {
    cast(against(BinOp::Min, against(BinOp::Max, value, -4.0), 1.5 * Tensor::MAX_BYTES as f64), DType::INT32)
}

/// One axis of an image, which goes from `old` positions to `new`. Each table has a row for each new position.
pub struct Tables<'a> {
    pub rule: SamplingRule<'a>,
    pub old: Size,
    pub new: Size,
}

impl<'a> Tables<'a> {
    fn known(&self) -> Option<Sampling<'a>> {
        Some(Sampling { rule: self.rule, old: self.old.known()? as usize, new: self.new.known()? as usize })
    }

    fn coordinate(&self, position: &Expr) -> Expr {
        let [at, old, new] =
            [position.clone(), self.old.expr(), self.new.expr()].map(|value| Rounded(cast(value, DType::FLOAT32)));
        self.rule.coordinate(at, old, new).0
    }

    /// A table that the kernel fills, with `entry` for each position and column.
    fn computed(
        &self,
        job: &mut LoweringJob,
        name: &str,
        width: usize,
        entry: impl FnOnce(&Expr, &Expr) -> Expr,
    ) -> Formula {
        let table = Formula::new(&[self.new.clone(), (width as i128).into()], |at| entry(&at[0], &at[1]));
        job.stages.stored(name, &table)
    }

    /// The position of the nearest neighbour. It may have to be clamped to the axis.
    pub fn nearest(&self, job: &mut LoweringJob) -> Result<Formula> {
        if let Some(sampling) = self.known() {
            return constant(job, &sampling, 1, DType::INT32, |at| vec![sampling.nearest(at) as f64]);
        }
        Ok(self.computed(job, "nearest", 1, |position, _| {
            let at = self.coordinate(position);
            as_index(match self.rule.rounding() {
                Rounding::Nearest => round(at),
                Rounding::Even => call(Intrinsic::Round, vec![at]),
                Rounding::Floor(offset) => floor(against(BinOp::Add, at, offset.into())),
                Rounding::Ceil(offset) => call(Intrinsic::Ceil, vec![against(BinOp::Add, at, offset.into())]),
            })
        }))
    }

    /// Whether a position lies inside the image.
    pub fn is_inside(&self, job: &mut LoweringJob) -> Result<Formula> {
        if let Some(sampling) = self.known() {
            return constant(job, &sampling, 1, DType::BOOL, |at| vec![sampling.is_inside(at).into()]);
        }
        Ok(self.computed(job, "is_inside", 1, |position, _| {
            let (at, last) = (self.coordinate(position), cast((&self.old - 1).expr(), DType::FLOAT32));
            all([against(BinOp::Ge, at.clone(), 0.0), apply(BinOp::Le, at, last)])
        }))
    }

    /// The positions of the `width` neighbours that are blended, which may have to be clamped, and their weights.
    pub fn taps(&self, job: &mut LoweringJob, width: usize, blend: Blend) -> Result<[Formula; 2]> {
        if let Some(sampling) = self.known() {
            let taps = |at| sampling.taps(at, blend).into_iter();
            return Ok([
                constant(job, &sampling, width, DType::INT32, |at| taps(at).map(|tap| tap.0 as f64).collect())?,
                constant(job, &sampling, width, blend.dtype(), |at| taps(at).map(|tap| tap.1).collect())?,
            ]);
        }
        let (first, dtype) =
            (self.rule.offsets().start, if let Blend::Float(dtype) = blend { dtype } else { DType::FLOAT64 });
        let coordinates = self.computed(job, "coordinates", 1, |position, _| self.coordinate(position));
        let coordinate = |position: &Expr| coordinates.at(&[position.clone(), int(0)]);
        let sources = self.computed(job, "sources", width, |position, tap| {
            as_index(floor(coordinate(position))) + tap.clone() + i128::from(first)
        });
        let mut weights = self.computed(job, "weights", width, |position, tap| {
            let at = cast(coordinate(position), dtype);
            let place = apply(BinOp::Add, floor(at.clone()), cast(tap.clone() + i128::from(first), dtype));
            let weight = self.rule.weight(Rounded(call(Intrinsic::Fabs, vec![apply(BinOp::Sub, place, at)]))).0;
            let is_counted = is_within(&sources.at(&[position.clone(), tap.clone()]), &self.old);
            if self.rule.is_inside_only() { select(is_counted, weight, number(0.0, dtype)) } else { weight }
        });
        // The sum of the weights in one row of a table, up to the column `end`.
        let total = |weights: &Formula, position: &Expr, end: Expr| {
            (0..width as i128).fold(number(0.0, dtype), |total, tap| {
                let weight = weights.at(&[position.clone(), int(tap)]);
                apply(BinOp::Add, total, select(index(BinOp::Gt, &end, tap), weight, number(0.0, dtype)))
            })
        };
        if self.rule.is_inside_only() {
            weights = self.computed(job, "shares", width, |position, tap| {
                let (weight, total) = (weights.at(&[position.clone(), tap.clone()]), total(&weights, position, int(4)));
                select(truth(weight.clone()), apply(BinOp::Div, weight.clone(), total), weight)
            });
        }
        if let Blend::FixedPoint { fraction } = blend {
            // Rounding the running total, and not each weight, keeps their sum.
            weights = self.computed(job, "fixed_point", width, |position, tap| {
                let reached =
                    |end| round(against(BinOp::Mul, total(&weights, position, end), f64::from(1 << fraction)));
                cast(apply(BinOp::Sub, reached(tap.clone() + 1), reached(tap.clone())), blend.dtype())
            });
        }
        Ok([sources, weights])
    }
}

/// A constant table with `width` values for each position. Zeros fill a `row` that is shorter.
fn constant(
    job: &mut LoweringJob,
    sampling: &Sampling,
    width: usize,
    dtype: DType,
    row: impl Fn(usize) -> Vec<f64>,
) -> Result<Formula> {
    let padded = |position| row(position).into_iter().chain(std::iter::repeat(0.0)).take(width);
    let tensor =
        Tensor::from_scalars(dtype, vec![sampling.new, width], (0..sampling.new).flat_map(padded).map(Scalar::Float));
    let tensor = tensor.map_err(|why| job.call.error(Code::LimitExceeded, &[], format!("needs a table, and {why}")))?;
    Ok(job.stages.constant(tensor))
}
