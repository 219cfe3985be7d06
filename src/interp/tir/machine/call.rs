//! Calls to the module's functions.

use super::{Frame, Machine};
use crate::base::scalar::{self, Scalar};
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir::code::Value;
use crate::interp::tir::eval::Outcome;
use crate::interp::tir::packed::Argument;
use crate::tir::analysis::signature::is_packed;
use crate::tir::ir::THREAD_TAGS;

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
        if self.depth >= MAX_CALL_DEPTH {
            return Err(Diagnostic::error(
                Code::LimitExceeded,
                span,
                format!("calls are nested more than {MAX_CALL_DEPTH} deep here"),
            ));
        }
        if self.offer(frame, function, args, span)? {
            return Ok(Scalar::Int(0));
        }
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
        for ((param, declared), arg) in code.params.iter().zip(&callee.params).zip(args) {
            let dtype = declared.var.dtype();
            for lane in 0..usize::from(dtype.lanes.count.min(arg.dtype.lanes.count)) {
                let (value, taint) = self.tainted(frame, arg, thread, lane)?;
                *inner.register(0, param.var + lane) =
                    (if dtype.is_number() { scalar::cast(value, dtype) } else { value }, taint);
            }
        }
        for (tag, size) in callee.launch_params().iter().zip(&args[code.params.len()..]) {
            if let Some(axis) = THREAD_TAGS.iter().position(|known| tag.as_str().is_some_and(|tag| **tag == **known)) {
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
}
