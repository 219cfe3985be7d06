//! Calls to the tensor cores.

use super::Compiler;
use crate::base::{DType, Span};
use crate::interp::tir::code::{Op, StepKind, Value, WarpCall, WarpOperand};
use crate::tir::analysis::memory::base_pointer;
use crate::tir::analysis::tensor_cores::{Call, Operand, Operation};
use crate::tir::emit;
use crate::tir::ir::*;

impl Compiler<'_> {
    /// `None` if `stmt` is no call to the tensor cores.
    pub(super) fn tensor_cores(&mut self, stmt: &Stmt) -> Option<StepKind> {
        Some(match Call::of(stmt, &self.fragments)? {
            Ok(call) => {
                let operands = call.operands.iter().map(|operand| self.operand(operand, call.span)).collect();
                let filler = if let Operation::Fill(value) = &call.operation { Some(self.value(value)) } else { None };
                StepKind::TensorCores(Box::new(WarpCall { call, operands, filler }))
            }
            Err(error) => {
                StepKind::Evaluate(Value { op: Op::Fault(error), dtype: DType::INT32, span: stmt.span, is_deep: false })
            }
        })
    }

    fn operand(&mut self, operand: &Operand, call: Span) -> WarpOperand {
        let span = operand.pointer.span.or(call);
        // A profile leaves out what is `local`. The warp moves these elements together, so they are no accesses of threads.
        let mut buffer = emit::buffer(&operand.name(), operand.element, emit::int(1), "local", span);
        let declared = base_pointer(&operand.pointer).map_or(span, |var| var.span);
        buffer = BufferData { span: declared, ..BufferData::clone(&buffer) }.into();
        let index = Var::new("index", Type::Prim(DType::INT64), span);
        let mut place = self.place(&emit::element(&buffer, Expr::var(&index, span)), span);
        // The quick way to an element would take the buffer's shape for its bounds.
        place.plain = None;
        let [pointer, offset, stride] =
            [&operand.pointer, &operand.offset, &operand.stride].map(|part| self.value(part));
        WarpOperand { pointer, offset, stride, place, index: self.slot(&index) }
    }
}
