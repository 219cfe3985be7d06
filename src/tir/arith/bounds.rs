//! The least and greatest value that an integer expression can have, and whether it can overflow.

use super::analyzer::MAX_SIZE;
use super::interval::binary;
use super::{Analyzer, Interval, Linear};
use crate::base::DType;
use crate::base::dtype::{Class, Lanes};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Callee, Expr, ExprKind};

/// The least predictable thing that a value is computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// Constants, and loops with constant bounds.
    Constant,
    /// A variable that was named to [`Analyzer::assuming_no_overflow`].
    Assumed,
    /// Any other variable, memory, or a call.
    Unknown,
}

impl Origin {
    /// Whether arithmetic of this origin and type is taken not to overflow.
    pub fn is_trusted(self, dtype: DType) -> bool {
        self == Origin::Assumed && dtype.class == Class::Int && dtype.bits >= 32
    }
}

#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub interval: Interval,
    pub origin: Origin,
    /// Whether the outermost operation gives what it would in unbounded integers.
    pub is_exact: bool,
}

impl Analyzer {
    /// An interval that holds every value of `expr`, in every lane if it is a vector.
    pub fn bounds(&self, expr: &Expr) -> Interval {
        let interval = self.measure(expr).interval;
        if expr.size > MAX_SIZE || !expr.dtype.is_integer() || !expr.dtype.is_scalar() {
            return interval;
        }
        self.range(&self.form(expr)).within(interval)
    }

    /// Bounds that may be wider than [`Analyzer::bounds`], and are quicker to find.
    pub fn rough_bounds(&self, expr: &Expr) -> Interval {
        self.measure(expr).interval
    }

    /// Whether the outermost operation may give a value other than it would in unbounded integers.
    pub fn may_overflow(&self, expr: &Expr) -> bool {
        let wraps = |part: &Expr| !self.measure(part).is_exact;
        // A total that is in range is reached by a second overflow if a partial sum has wrapped around.
        wraps(expr) || expr.kind.operands().any(|operand| as_sum(operand).is_some() && wraps(operand))
    }

    /// What follows from the bounds of the variables alone.
    pub(super) fn measure(&self, expr: &Expr) -> Measure {
        let all = Interval::of_type(expr.dtype);
        if let ExprKind::Int(value) = expr.kind
            && expr.dtype.is_integer()
            && (all.min..=all.max).contains(&value)
        {
            return Measure { interval: Interval::new(value, value), origin: Origin::Constant, is_exact: true };
        }
        let mut origin = Origin::Constant;
        let interval = if expr.dtype.is_integer() && expr.size <= MAX_SIZE {
            expr.descend(|| self.unbounded(expr, &mut origin))
        } else {
            origin = Origin::Unknown;
            None
        };
        match interval {
            Some(interval) if all.contains(interval) || origin.is_trusted(expr.dtype) && !is_cast(expr) => {
                Measure { interval: interval.within(all), origin, is_exact: true }
            }
            // What is computed from a value that has wrapped around is no index.
            Some(_) if !is_cast(expr) => Measure { interval: all, origin: Origin::Unknown, is_exact: false },
            _ => Measure { interval: all, origin, is_exact: false },
        }
    }

    fn unbounded(&self, expr: &Expr, origin: &mut Origin) -> Option<Interval> {
        if let Some((op, a, b)) = as_sum(expr) {
            // Only the total matters: a partial sum that wraps around comes back.
            let [a, b] = [a, b].map(|part| match as_sum(part) {
                Some(_) => part.descend(|| self.unbounded(part, origin)),
                None => {
                    let measure = self.measure(part);
                    *origin = measure.origin.max(*origin);
                    Some(measure.interval)
                }
            });
            return binary(op, a?, b?).filter(|total| FAR.contains(*total)).or_else(|| unknown(origin));
        }
        let mut of = |operand: &Expr| {
            let measure = self.measure(operand);
            *origin = measure.origin.max(*origin);
            measure.interval
        };
        Some(match &expr.kind {
            ExprKind::Int(value) => Interval::new(*value, *value),
            ExprKind::Var(var) => {
                let known = self.known(var);
                *origin = known.origin;
                known.interval
            }
            ExprKind::Cast(a) | ExprKind::Broadcast(a) if a.dtype.is_integer() => of(a),
            ExprKind::Select { then, otherwise, .. } => of(then).union(of(otherwise)),
            ExprKind::Ramp { base, stride } if !expr.dtype.lanes.scalable => {
                let lanes = Interval::new(0, i128::from(expr.dtype.lanes.count) - 1);
                binary(BinOp::Add, of(base), binary(BinOp::Mul, of(stride), lanes)?)?
            }
            ExprKind::Binary(BinOp::Mul, a, b) => {
                let product = binary(BinOp::Mul, of(a), of(b))?;
                self.max_of_product(expr).map_or(product, |max| product.within(Interval::new(0, max)))
            }
            ExprKind::Binary(op, a, b) if !op.is_comparison() => binary(*op, of(a), of(b))?,
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
                (Intrinsic::IfThenElse, [_, then, otherwise]) => of(then).union(of(otherwise)),
                (Intrinsic::BitwiseAnd, [a, b]) => {
                    Interval::new(0, [of(a), of(b)].into_iter().filter(|a| a.min >= 0).map(|a| a.max).min()?)
                }
                (Intrinsic::ShiftLeft | Intrinsic::ShiftRight, [a, b]) => {
                    let (a, b) = (of(a), of(b));
                    let b = Some(b).filter(|b| b.min >= 0 && b.max < expr.dtype.bits.into())?;
                    let op = if *intrinsic == Intrinsic::ShiftLeft { BinOp::Mul } else { BinOp::FloorDiv };
                    // Bits that are shifted out are lost on purpose, so no overflow is ruled out here.
                    binary(op, a, Interval::new(1 << b.min, 1 << b.max))
                        .filter(|result| Interval::of_type(expr.dtype).contains(*result))?
                }
                (Intrinsic::Vscale, _) => Interval::new(1, Lanes::MAX_VSCALE),
                _ => return unknown(origin),
            },
            _ => return unknown(origin),
        })
    }

    /// A sum whose value in unbounded integers is the value of `expr`.
    pub fn form(&self, expr: &Expr) -> Linear {
        if !expr.dtype.is_scalar() {
            return Linear::atom(expr);
        }
        let sum = Linear::expanding(expr, &mut |atom| match &atom.kind {
            ExprKind::Cast(inner) if widens(inner.dtype, atom.dtype) => Some(self.form(inner)),
            _ => None,
        });
        if self.is_exact(&sum, expr.dtype) { sum } else { Linear::atom(expr) }
    }

    /// Whether a sum that the program computes as a `dtype` has the value that it has on paper.
    pub(super) fn is_exact(&self, sum: &Linear, dtype: DType) -> bool {
        let origin = || sum.terms.iter().map(|(atom, _)| self.measure(atom).origin).max();
        self.fits(sum, dtype) || sum.is_written_in(dtype) && origin().is_some_and(|origin| origin.is_trusted(dtype))
    }

    /// Whether every value of `sum` is one of `dtype`, with nothing taken on trust.
    pub fn fits(&self, sum: &Linear, dtype: DType) -> bool {
        // Written with a constant that has wrapped around, it could later be trusted as another sum.
        sum.is_written_in(dtype) && Interval::of_type(dtype).contains(self.interval(sum))
    }

    /// The range of a sum, from the bounds of its atoms alone.
    pub fn interval(&self, sum: &Linear) -> Interval {
        let add = |total: Interval, (atom, coefficient): &(Expr, i128)| {
            let Interval { min, max } = self.measure(atom).interval;
            let (a, b) = (min.checked_mul(*coefficient)?, max.checked_mul(*coefficient)?);
            Some(Interval::new(total.min.checked_add(a.min(b))?, total.max.checked_add(a.max(b))?))
        };
        let total = sum.terms.iter().try_fold(Interval::new(sum.constant, sum.constant), add);
        total.filter(|total| FAR.contains(*total)).unwrap_or(Interval::new(-i128::MAX, i128::MAX))
    }
}

/// Beyond this, `i128` arithmetic on bounds could itself overflow.
const FAR: Interval = Interval { min: -(1 << 120), max: 1 << 120 };

/// The parts of a sum, a difference or a constant multiple.
pub(super) fn as_sum(expr: &Expr) -> Option<(BinOp, &Expr, &Expr)> {
    match &expr.kind {
        ExprKind::Binary(op @ (BinOp::Add | BinOp::Sub), a, b) => Some((*op, a, b)),
        ExprKind::Binary(BinOp::Mul, a, b) if a.as_int().or(b.as_int()).is_some() => Some((BinOp::Mul, a, b)),
        _ => None,
    }
}

fn unknown(origin: &mut Origin) -> Option<Interval> {
    *origin = Origin::Unknown;
    None
}

fn is_cast(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Cast(_))
}

/// Whether every integer of type `from` is one of type `to`.
pub(super) fn widens(from: DType, to: DType) -> bool {
    from.is_integer() && !from.is_bool() && to.is_integer() && Interval::of_type(to).contains(Interval::of_type(from))
}
