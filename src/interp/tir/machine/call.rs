//! Calls to the module's functions.

use super::{Frame, Machine};
use crate::base::scalar::{self, Scalar};
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir::code::{Slot, Value};
use crate::interp::tir::eval::Outcome;
use crate::interp::tir::memory::DEFINED;
use crate::interp::tir::packed::Argument;
use crate::tir::analysis::signature::is_packed;
use crate::tir::ir::axis_of;

const MAX_CALL_DEPTH: usize = 10_000;

impl Machine<'_> {
    pub fn call(
        &mut self,
        frame: &mut Frame,
        function: usize,
        args: &[Value],
        thread: usize,
        span: Span,
    ) -> Outcome<Scalar> {
        self.may_nest(span)?;
        let (code, callee) = (self.code(function), &self.module.functions[function]);
        if is_packed(callee) {
            let scalar = |arg: &Value| Ok(Argument::Scalar(self.eval(frame, arg, thread, 0)?, arg.dtype));
            let arguments = args.iter().map(scalar).collect::<Outcome<Vec<_>>>()?;
            let allocated = self.memories.len();
            self.depth += 1;
            self.call_lowered(function, &arguments, thread)?;
            self.depth -= 1;
            self.memories.truncate(allocated);
            return Ok(Scalar::Int(0));
        }
        let mut inner = Frame::new(&code, self.depth, span)?;
        self.pass_arguments(frame, &mut inner, function, args, thread)?;
        for (tag, size) in callee.launch_params().iter().zip(&args[code.params.len()..]) {
            if let Some(axis) = axis_of(tag) {
                inner.launched[axis] = Some(self.decision(frame, size, thread)?);
            }
        }
        let (allocated, taint) = (self.memories.len(), self.taint);
        self.depth += 1;
        self.run(&mut inner, &code.body, &[thread])?;
        (self.depth, self.taint) = (self.depth - 1, taint);
        self.memories.truncate(allocated);
        Ok(inner.result(thread).unwrap_or(Scalar::Int(0)))
    }

    /// Has the threads `active` run a function in lock-step, and puts what it returns to each in `result`.
    pub(super) fn call_together(
        &mut self,
        frame: &mut Frame,
        result: Slot,
        (function, args): (usize, &[Value]),
        active: &[usize],
        span: Span,
    ) -> Outcome<()> {
        let threads = frame.threads();
        if threads == 0 {
            for &thread in active {
                *frame.register(thread, result) = (self.call(frame, function, args, thread, span)?, DEFINED);
            }
            return Ok(());
        }
        self.may_nest(span)?;
        let code = self.code(function);
        // Every thread has the registers of every call so far.
        let mut inner = Frame::new(&code, (self.depth + 1) * threads, span)?;
        (inner.stride, inner.results) = (code.slots.max(1), vec![None; threads]);
        inner.registers.resize(inner.stride * threads, (Scalar::Int(0), DEFINED));
        inner.exited = Some((0..threads).map(|thread| frame.has_exited(thread)).collect());
        active.iter().try_for_each(|&thread| self.pass_arguments(frame, &mut inner, function, args, thread))?;
        let allocated = self.memories.len();
        self.depth += 1;
        self.run(&mut inner, &code.body, active)?;
        self.depth -= 1;
        self.memories.truncate(allocated);
        for &thread in active {
            *frame.register(thread, result) = (inner.result(thread).unwrap_or(Scalar::Int(0)), DEFINED);
        }
        Ok(())
    }

    fn may_nest(&self, span: Span) -> Outcome<()> {
        if self.depth < MAX_CALL_DEPTH {
            return Ok(());
        }
        Err(Diagnostic::error(
            Code::LimitExceeded,
            span,
            format!("calls are nested more than {MAX_CALL_DEPTH} deep here"),
        ))
    }

    fn pass_arguments(
        &mut self,
        frame: &mut Frame,
        inner: &mut Frame,
        function: usize,
        args: &[Value],
        thread: usize,
    ) -> Outcome<()> {
        let (code, callee) = (self.code(function), &self.module.functions[function]);
        for ((param, declared), arg) in code.params.iter().zip(&callee.params).zip(args) {
            let dtype = declared.var.dtype();
            for lane in 0..usize::from(dtype.lanes.count.min(arg.dtype.lanes.count)) {
                let (value, taint) = self.tainted(frame, arg, thread, lane)?;
                *inner.register(thread, param.var + lane) =
                    (if dtype.is_number() { scalar::cast(value, dtype) } else { value }, taint);
            }
        }
        Ok(())
    }
}
