//! The checks on a call to the tensor cores: that each operand is inside its memory, and aligned.

use super::pointers::Pointers;
use super::{checked, long, wide};
use crate::base::Code;
use crate::tir::analysis::device::launched;
use crate::tir::analysis::tensor_cores::{Call, Holder, LANES, Operand};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;

/// A thread's number in its warp, if `stmt` launches whole warps along `threadIdx.x`.
pub fn lane(stmt: &Stmt) -> Option<Expr> {
    let (var, _, range, _) = launched(stmt).filter(|(_, tag, ..)| &***tag == "threadIdx.x")?;
    let index = wide(&Expr::var(var, stmt.span)) - wide(&range.min);
    (range.extent.as_int()? % LANES as i128 == 0).then(|| build::binary(BinOp::FloorMod, index, long(LANES as i128)))
}

/// The checks that must pass for `call` to be made. `lane` is the thread's number in its warp, where that is known.
pub fn conditions(call: &Call, pointers: &Pointers, lane: Option<&Expr>, analyzer: &mut Analyzer) -> Vec<Expr> {
    let mut checks: Vec<Expr> = Vec::new();
    for operand in &call.operands {
        let is_ignored = match (operand.holder, lane) {
            (Holder::Rows(count @ ..LANES), Some(lane)) => build::binary(BinOp::Le, long(count as i128), lane.clone()),
            (Holder::Rows(..LANES), None) => continue,
            _ => Expr::bool(false),
        };
        for (code, message, clauses) in requirements(operand, pointers).into_iter().flatten() {
            let unproved: Vec<Expr> = clauses.into_iter().filter(|clause| !analyzer.proves(clause)).collect();
            if !unproved.is_empty() {
                let condition = build::binary(BinOp::Or, is_ignored.clone(), build::all(unproved));
                let check = checked(condition, code, message, operand.pointer.span.or(call.span));
                checks.extend((!checks.contains(&check)).then_some(check));
            }
        }
    }
    checks
}

/// Each error that an operand may have, with the clauses that rule it out.
fn requirements(operand: &Operand, pointers: &Pointers) -> Option<[(Code, String, Vec<Expr>); 2]> {
    let [before, after] = pointers.of_value(&operand.pointer)?.bytes();
    let (first, last) = (operand.row_start(0), operand.row_start(operand.rows - 1));
    [&before, &last].into_iter().all(|part| effect(part) != Effect::Opaque).then_some(())?;
    let at_most = |a: Expr, b: Expr| build::binary(BinOp::Le, a, b);
    let inside = vec![
        at_most(long(0), before.clone() + first.clone()),
        at_most(long(0), wide(&operand.stride)),
        at_most(last + operand.row_bytes(), after),
    ];
    let is_aligned =
        |bytes: Expr| build::binary(BinOp::Eq, build::binary(BinOp::FloorMod, bytes, long(operand.align)), long(0));
    let between_rows = (operand.rows > 1).then(|| wide(&operand.stride) * operand.element.bytes());
    let aligned = [before + first].into_iter().chain(between_rows).map(is_aligned).collect();
    Some([
        (Code::OutOfBounds, format!("this operand is out of the bounds of `{}`", operand.name()), inside),
        (Code::BadArgument, operand.misalignment(), aligned),
    ])
}
