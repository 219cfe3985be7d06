//! Mistakes in a call to the tensor cores: its arguments, its bounds, and lanes of a warp that stay away.

use super::reached::Walker;
use super::witness::{Choice, loops_behind};
use crate::base::{Code, Diagnostic};
use crate::tir::analysis::memory::pointee_type;
use crate::tir::analysis::tensor_cores::{Call, Holder, LANES, Operand};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::*;

/// The memory that `pointer` points into, and how many of the pointer's elements come before it there.
fn start_of(pointer: &Expr) -> Option<(&Var, Expr)> {
    match (pointer.as_call_to(Intrinsic::AccessPtr), pointer.as_call_to(Intrinsic::AddressOf)) {
        (Some([_, data, offset, ..]), _) => Some((data.as_var()?, offset.clone())),
        (_, Some([element])) => {
            let ExprKind::Load(Access { buffer, indices, .. }) = &element.kind else { return None };
            let [index] = &indices[..] else { return None };
            (buffer.strides.is_empty() && buffer.elem_offset.as_int() == Some(0)).then(|| (&buffer.data, index.clone()))
        }
        _ => Some((pointer.as_var()?, emit::int(0))),
    }
    .filter(|(_, offset)| offset.dtype.is_integer() && offset.dtype.is_scalar())
}

impl Walker<'_> {
    pub(super) fn check_tensor_cores(&mut self, stmt: &Stmt) {
        match Call::of(stmt, &self.fragments) {
            None => {}
            // What irc cannot run may still be right.
            Some(Err(error)) => self.diagnostics.extend((error.code != Code::Unsupported).then_some(error)),
            Some(Ok(call)) => {
                self.check_whole_warp(&call);
                call.operands.iter().for_each(|operand| _ = self.check_operand(operand));
            }
        }
    }

    /// Only lanes along `threadIdx.x` are tried, since those are in one warp whatever the block's shape.
    fn check_whole_warp(&mut self, call: &Call) {
        let mut lanes = loops_behind(&self.path, &self.guards);
        lanes.retain(|var| self.along_x.contains(var));
        let others = [1, LANES as i128 - 1].map(Choice::Value);
        if !lanes.is_empty() {
            let message = format!("only some lanes of a warp reach this `{}`", call.name());
            let error = self.parted(Diagnostic::error(Code::DivergentBarrier, call.span, message), &lanes, others);
            self.diagnostics
                .extend(error.map(|error| error.help("all 32 lanes of a warp must make the call together")));
        }
    }

    /// Checks its first element and its last, as two accesses to a flat buffer.
    fn check_operand(&mut self, operand: &Operand) -> Option<()> {
        let ((memory, start), unit) = (start_of(&operand.pointer)?, pointee_type(&operand.pointer)?);
        let is_whole = operand.step % unit.bytes() == 0 && operand.element.bytes() == unit.bytes();
        (is_whole && !matches!(operand.holder, Holder::Rows(..LANES))).then_some(())?;
        let first = build::binary(BinOp::Add, start, operand.offset.clone() * (operand.step / unit.bytes()));
        let rest = operand.stride.clone() * (operand.rows as i128 - 1) + (operand.columns as i128 - 1);
        let (span, found) = (operand.pointer.span, self.diagnostics.len());
        let buffer = BufferData::new(memory.name.clone(), memory.clone(), unit, vec![emit::int(1)], span).into();
        for index in [build::binary(BinOp::Add, first.clone(), rest), first] {
            if self.diagnostics.len() == found {
                self.check_bounds(&emit::element(&buffer, index), span);
            }
        }
        Some(())
    }
}
