//! Ranges of integers, and what the operators do to them.

use crate::base::DType;
use crate::base::scalar::floor_div;
use crate::tir::ir::BinOp;

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub min: i128,
    pub max: i128,
}

impl Interval {
    pub fn new(min: i128, max: i128) -> Interval {
        Interval { min, max }
    }

    /// Every value of `dtype`. A type that is not an integer gets those of `int64`.
    pub fn of_type(dtype: DType) -> Interval {
        let range = if dtype.is_integer() { dtype } else { DType::INT64 }.int_range();
        Interval::new(*range.start(), *range.end())
    }

    pub fn as_constant(self) -> Option<i128> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn union(self, other: Interval) -> Interval {
        Interval::new(self.min.min(other.min), self.max.max(other.max))
    }

    pub fn contains(self, other: Interval) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    /// What is in both. If nothing is, the code in question never runs, and any answer will do.
    pub fn within(self, other: Interval) -> Interval {
        Interval::new(self.min.clamp(other.min, other.max), self.max.clamp(other.min, other.max))
    }

    /// The values of `op`, which must be monotonic in each operand, over two intervals.
    pub(super) fn corners(self, other: Interval, op: fn(i128, i128) -> i128) -> Interval {
        let values =
            [op(self.min, other.min), op(self.min, other.max), op(self.max, other.min), op(self.max, other.max)];
        values
            .into_iter()
            .fold(Interval::new(values[0], values[0]), |all, value| all.union(Interval::new(value, value)))
    }
}

/// The results of `op` in unbounded integers.
pub(super) fn binary(op: BinOp, a: Interval, b: Interval) -> Option<Interval> {
    Some(match op {
        BinOp::Add => Interval::new(a.min.saturating_add(b.min), a.max.saturating_add(b.max)),
        BinOp::Sub => Interval::new(a.min.saturating_sub(b.max), a.max.saturating_sub(b.min)),
        BinOp::Mul if a.min >= 0 && b.min >= 0 => {
            Interval::new(a.min.saturating_mul(b.min), a.max.saturating_mul(b.max))
        }
        BinOp::Mul => a.corners(b, i128::saturating_mul),
        BinOp::Min => a.corners(b, i128::min),
        BinOp::Max => a.corners(b, i128::max),
        BinOp::Div if b.min > 0 || b.max < 0 => a.corners(b, i128::wrapping_div),
        BinOp::FloorDiv if b.min > 0 || b.max < 0 => a.corners(b, floor_div),
        // A divisor of zero stops the program, so it gives no value.
        BinOp::Div | BinOp::FloorDiv | BinOp::Mod | BinOp::FloorMod if b.min == 0 && b.max > 0 => {
            binary(op, a, Interval::new(1, b.max))?
        }
        BinOp::Mod | BinOp::FloorMod if a.min >= 0 && a.max < b.min => a,
        BinOp::FloorMod if b.min > 0 => Interval::new(0, if a.min >= 0 { a.max.min(b.max - 1) } else { b.max - 1 }),
        BinOp::Mod if b.min > 0 => Interval::new(a.min.clamp(1 - b.max, 0), a.max.clamp(0, b.max - 1)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scalar::{self, Scalar};

    #[test]
    fn every_result_is_within_its_bounds() {
        use BinOp::*;
        let intervals: Vec<_> = (-4..=4).flat_map(|min| (min..=4).map(move |max| Interval::new(min, max))).collect();
        let mut decided = 0;
        for op in [Add, Sub, Mul, Min, Max, Div, Mod, FloorDiv, FloorMod] {
            for (a, b) in intervals.iter().flat_map(|a| intervals.iter().map(move |b| (*a, *b))) {
                let Some(bounds) = binary(op, a, b) else { continue };
                decided += 1;
                for (x, y) in (a.min..=a.max).flat_map(|x| (b.min..=b.max).map(move |y| (x, y))) {
                    let Some(Scalar::Int(value)) = scalar::binary(op, DType::INT32, Scalar::Int(x), Scalar::Int(y))
                    else {
                        continue;
                    };
                    assert!((bounds.min..=bounds.max).contains(&value), "{x} {op:?} {y} is outside {bounds:?}");
                }
            }
        }
        assert!(decided > 12_000);
    }
}
