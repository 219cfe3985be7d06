//! Builds expressions as TVM's operators do: operands are converted to one type, and constants fold.
//!
//! `Expr` has `+`, `-` and `*` for index arithmetic in passes.

use super::builtins::Intrinsic;
use super::ir::{Access, Axis, BinOp, Block, Expr, ExprKind};
use crate::base::dtype::{Class, Lanes};
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span};

/// `value` in every lane of `dtype`.
pub fn constant(value: Scalar, dtype: DType, span: Span) -> Expr {
    let element = dtype.element();
    let value = if element.is_float() { Scalar::Float(value.as_f64()) } else { scalar::cast(value, element) };
    broadcast(Expr::scalar(value, element, span), dtype.lanes)
}

/// A scalar repeated to fill `lanes`.
pub fn broadcast(value: Expr, lanes: Lanes) -> Expr {
    if lanes == value.dtype.lanes {
        return value;
    }
    let (dtype, span) = (value.dtype.with_lanes(lanes), value.span);
    Expr::new(ExprKind::Broadcast(value), dtype, span)
}

/// `value` as `dtype`. It must be a scalar, or have the lanes of `dtype`.
pub fn cast(value: Expr, dtype: DType) -> Expr {
    if value.dtype == dtype {
        return value;
    }
    match (&value.kind, value.as_scalar()) {
        // Round first: a float constant may be written more precisely than its type.
        (_, Some(Scalar::Float(number))) if dtype.bits > value.dtype.bits || !dtype.is_float() => {
            constant(Scalar::Float(scalar::round(number, value.dtype)), dtype, value.span)
        }
        (_, Some(number)) if dtype.is_number() => constant(number, dtype, value.span),
        _ if value.dtype.is_scalar() && !dtype.is_scalar() => broadcast(cast(value, dtype.element()), dtype.lanes),
        (ExprKind::Broadcast(inner), _) => broadcast(cast(inner.clone(), dtype.element()), dtype.lanes),
        (ExprKind::Ramp { base, stride }, _) if dtype.class == Class::Int && dtype.bits >= value.dtype.bits => {
            let [base, stride] = [base, stride].map(|part| cast(part.clone(), dtype.element()));
            Expr::new(ExprKind::Ramp { base, stride }, dtype, value.span)
        }
        _ => Expr::new(ExprKind::Cast(value.clone()), dtype, value.span),
    }
}

/// The type that two operands are converted to, if there is one.
pub fn common_type(a: DType, b: DType) -> Option<DType> {
    if a == b {
        return Some(a);
    }
    let lanes = match (a.is_scalar(), b.is_scalar()) {
        (true, _) => b.lanes,
        (_, true) => a.lanes,
        _ => Some(a.lanes).filter(|&lanes| lanes == b.lanes)?,
    };
    let rank = |dtype: DType| match dtype.class {
        Class::Int => Some((0, dtype.bits, 0)),
        Class::UInt => Some((0, dtype.bits, 1)),
        Class::FloatE4M3 => Some((1, dtype.bits, 0)),
        Class::FloatE5M2 => Some((1, dtype.bits, 1)),
        Class::BFloat => Some((1, dtype.bits, 0)),
        Class::Float => Some((1, dtype.bits, 1)),
        Class::Handle | Class::Void => None,
    };
    Some(if rank(a)? >= rank(b)? { a } else { b }.with_lanes(lanes))
}

/// What `a op b` is replaced by, if constants decide it. The operands have one type.
///
/// The reader folds an operator exactly when this does, so the printer asks it whether an
/// operator would read back.
pub fn fold(op: BinOp, a: &Expr, b: &Expr, span: Span) -> Option<Expr> {
    let (left, right) = (a.as_scalar(), b.as_scalar());
    let dtype = a.dtype;
    if let (Some(left), Some(right)) = (left, right) {
        let is_remainder = matches!(op, BinOp::Mod | BinOp::FloorMod);
        let narrow = dtype.class != Class::Float || dtype.bits < 32;
        let keeps = op.divides() && right.as_f64() == 0.0
            || dtype.is_float() && (is_remainder || narrow && !op.is_comparison());
        let result_type = if op.is_comparison() { DType::BOOL } else { dtype };
        let result = scalar::binary(op, dtype, left, right).filter(|_| !keeps)?;
        return Some(Expr::scalar(result, result_type, span));
    }
    let is = |value: Option<Scalar>, number: u8| match value {
        Some(Scalar::Int(value)) => value == i128::from(number),
        Some(Scalar::Float(value)) => value == f64::from(number),
        None => false,
    };
    let integer = dtype.is_integer();
    match op {
        BinOp::Add if is(left, 0) => Some(b.clone()),
        BinOp::Add | BinOp::Sub if is(right, 0) => Some(a.clone()),
        BinOp::Mul if is(left, 1) || is(right, 0) => Some(b.clone()),
        BinOp::Mul | BinOp::Div if is(left, 0) || is(right, 1) => Some(a.clone()),
        BinOp::FloorDiv if is(left, 0) || integer && is(right, 1) => Some(a.clone()),
        BinOp::Mod | BinOp::FloorMod if integer && is(left, 0) => Some(a.clone()),
        BinOp::Mod | BinOp::FloorMod if integer && is(right, 1) => Some(Expr::int(0, dtype).at(span)),
        BinOp::And if is(left, 1) || is(right, 0) => Some(b.clone()),
        BinOp::And if is(left, 0) || is(right, 1) => Some(a.clone()),
        BinOp::Or if is(left, 0) || is(right, 1) => Some(b.clone()),
        BinOp::Or if is(left, 1) || is(right, 0) => Some(a.clone()),
        _ => None,
    }
}

/// `a op b` for two numbers, converted to one type and folded.
pub fn binary(op: BinOp, a: Expr, b: Expr) -> Expr {
    let dtype = common_type(a.dtype, b.dtype).unwrap_or(a.dtype);
    let span = a.span.or(b.span);
    let (a, b) = (cast(a, dtype), cast(b, dtype));
    fold(op, &a, &b, span).unwrap_or_else(|| Expr::binary(op, a, b, span))
}

/// The type of the value that an access loads or stores, unless it has too many lanes.
pub fn access_type(access: &Access) -> Option<DType> {
    let index_lanes = access.indices.last().map_or(Lanes::ONE, |index| index.dtype.lanes);
    Some(access.buffer.dtype.with_lanes(index_lanes.times(access.buffer.dtype.lanes)?))
}

/// A number of lanes, as it is written: `4` or `T.vscale() * 4`.
pub fn lane_count(lanes: Lanes) -> Expr {
    let count = Expr::int(lanes.count.into(), DType::INT32);
    if !lanes.scalable {
        return count;
    }
    Expr::binary(
        BinOp::Mul,
        Expr::intrinsic(Intrinsic::Vscale, Vec::new(), DType::INT32, Span::NONE),
        count,
        Span::NONE,
    )
}

/// The conjunction of `conditions`, which is true if there are none.
pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    conditions.into_iter().reduce(|a, b| binary(BinOp::And, a, b)).unwrap_or_else(|| Expr::bool(true))
}

/// The product of `factors`, which is 1 if there are none.
pub fn product(factors: &[Expr]) -> Expr {
    factors.iter().cloned().reduce(|a, b| a * b).unwrap_or_else(|| Expr::int(1, DType::INT32))
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl std::ops::$trait for Expr {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr {
                binary(BinOp::$trait, self, other)
            }
        }

        impl std::ops::$trait<i128> for Expr {
            type Output = Expr;
            fn $method(self, other: i128) -> Expr {
                let other = constant(Scalar::Int(other), self.dtype, Span::NONE);
                binary(BinOp::$trait, self, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul);

/// The condition under which a block runs its `init`: each of its reduction axes is at its start.
pub fn is_first_step(block: &Block, span: Span) -> Expr {
    let is_first = |axis: &Axis| binary(BinOp::Eq, Expr::var(&axis.var, span), axis.domain.min.clone());
    all(block.reduced_axes().map(is_first))
}
