//! Refuses a call from outside in which a buffer that the function writes overlaps another.
//!
//! The passes take a function's buffers to be distinct when they reorder its accesses.

use super::Outcome;
use super::emitter::{Emitter, Value};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::ir::{Buffer, Expr, Function, Var};
use crate::tir::{build, extents};
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;

impl<'c> Emitter<'c, '_> {
    /// The address of a buffer's first byte, and that just past its last.
    fn extent_of(&mut self, buffer: &Buffer) -> Outcome<[Value<'c>; 2]> {
        let wide = |part: &Expr| build::cast(part.clone(), DType::INT64);
        let [offset, size] = [wide(&buffer.elem_offset), wide(&extents::wide_span(buffer))]
            .map(|count| self.expr(&(count * buffer.dtype.bytes())));
        let data = self.cast(self.var(&buffer.data)?, DType::HANDLE, DType::INT64, buffer.span)?;
        let start = self.op(Opcode::Add, data, offset?)?;
        Ok([start, self.op(Opcode::Add, start, size?)?])
    }

    pub fn refuse_overlap(&mut self, function: &Function, is_written: impl Fn(&Var) -> bool) -> Outcome<()> {
        // Strided views may interleave without sharing an element, so only compact buffers can be judged.
        let buffers = function.buffers().filter(|buffer| buffer.strides.is_empty());
        let mut earlier: Vec<(&Buffer, [Value<'c>; 2])> = Vec::new();
        for buffer in buffers {
            let ([start, end], mut overlaps) = (self.extent_of(buffer)?, None);
            let matters = |other: &Buffer| is_written(&buffer.data) || is_written(&other.data);
            for (_, [other_start, other_end]) in earlier.iter().filter(|(other, _)| matters(other)) {
                let ty = [start.get_type()];
                let first = self.intrinsic("llvm.umax", &ty, &[start, *other_start])?;
                let shared =
                    self.compare(IntPredicate::ULT, first, self.intrinsic("llvm.umin", &ty, &[end, *other_end])?)?;
                overlaps = Some(overlaps.map_or(Ok(shared), |any| self.op(Opcode::Or, any, shared))?);
            }
            if let Some(overlaps) = overlaps {
                let message = format!("`{}` overlaps an earlier buffer of `{}`", buffer.name, function.name);
                self.fail_if(overlaps, Diagnostic::error(Code::BadArgument, buffer.span, message))?;
            }
            earlier.push((buffer, [start, end]));
        }
        Ok(())
    }
}
