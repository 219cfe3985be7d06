//! Intrinsics whose value is known from their arguments.

use crate::base::scalar::{self, Scalar};
use crate::tir::builtins::Intrinsic::{self, *};
use crate::tir::ir::{Expr, ExprKind};

/// A simpler expression for a call with these simplified arguments.
///
/// Of the float functions only the roundings are folded: the others may differ between devices.
pub(super) fn call(call: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Option<Expr> {
    let dtype = call.dtype;
    let value = match (intrinsic, args) {
        (Likely, [condition]) => return condition.as_int().map(|_| condition.clone()),
        (Checked, [condition, ..]) => return (condition.as_int()? != 0).then(|| Expr::bool(true)),
        (IfThenElse, [condition, then, otherwise]) => {
            return Some(if condition.as_int()? != 0 { then } else { otherwise }.clone());
        }
        (Floor | Ceil | Trunc | Round | Nearbyint | Fabs, [x]) => {
            let ExprKind::Float(x) = x.kind else { return None };
            let x = scalar::round(x, dtype);
            Scalar::Float(match intrinsic {
                Floor => x.floor(),
                Ceil => x.ceil(),
                Trunc => x.trunc(),
                Fabs => x.abs(),
                _ => x.round_ties_even(),
            })
        }
        (BitwiseNot, [x]) => Scalar::Int(scalar::wrap(!x.as_int()?, dtype)),
        (BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight, [x, y]) => {
            let (x, y) = (x.as_int()?, y.as_int()?);
            let shift = Some(y).filter(|y| (0..dtype.bits.into()).contains(y));
            let exact = match intrinsic {
                BitwiseAnd => x & y,
                BitwiseOr => x | y,
                BitwiseXor => x ^ y,
                ShiftLeft => x << shift?,
                _ => x >> shift?,
            };
            Scalar::Int(scalar::wrap(exact, dtype))
        }
        _ => return None,
    };
    Some(Expr::scalar(value, dtype, call.span))
}
