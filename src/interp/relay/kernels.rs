//! The operators that call TIR functions and manage memory.

use super::{Machine, ill_typed};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::interp::tir;
use crate::relay::ir::{Graph, Id};
use crate::relay::kernels;
use crate::relay::ops::vm::VmOp;
use crate::runtime::device;
use crate::runtime::resident::{self, HOST};
use crate::runtime::value::Value;
use crate::tir::analysis::signature::signature;
use crate::tir::ir::{Module, Param};
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Moved;

fn blame(error: device::Error, span: Span) -> Diagnostic {
    let code = if let device::Error::Misuse(code, _) = error { code } else { Code::LimitExceeded };
    Diagnostic::error(code, span, error.to_string())
}

/// If the kernel writes to a tensor that it is given twice, the module in which both of its buffers are one. Each buffer
/// is copied in for the run, which would hide that a store to one changes the other.
fn aliased(
    module: &Module,
    position: usize,
    [inputs, outputs]: [&[Value]; 2],
    span: Span,
) -> Result<Option<Module>, Diagnostic> {
    let (function, mut changed) = (&module.functions[position], None::<Module>);
    let placed = inputs.iter().chain(outputs).zip(&function.params).enumerate().filter_map(|(at, pair)| match pair {
        (Value::Resident(own), Param { buffer: Some(buffer), .. }) if own.size() > 0 => Some((at, own, buffer)),
        _ => None,
    });
    let placed = Vec::from_iter(placed);
    for (number, (_, written, buffer)) in placed.iter().enumerate().filter(|(_, (at, ..))| *at >= inputs.len()) {
        for (_, other, earlier) in &placed[..number] {
            if (written.lease.buffer, written.dtype, &written.shape) == (other.lease.buffer, other.dtype, &other.shape)
            {
                let body = &mut changed.get_or_insert_with(|| module.clone()).functions[position].body;
                *body = Moved::onto([*earlier], [*buffer], Default::default()).body(body);
            } else if written.overlaps(other) {
                let (name, written, other) = (&function.name, &buffer.name, &earlier.name);
                let message = format!("`{name}` writes `{written}`, whose memory overlaps that of `{other}`");
                return Err(Diagnostic::error(Code::BadArgument, span, message));
            }
        }
    }
    Ok(changed)
}

impl Machine<'_> {
    /// The value with its tensors as they are now. A kernel may later change one that `memory.alloc_tensor` made.
    pub(super) fn fetch(&self, value: Value, span: Span) -> Result<Value, Diagnostic> {
        let places = &mut *self.places.borrow_mut();
        if places.0[HOST].held == 0 { Ok(value) } else { places.fetch(&value).map_err(|error| blame(error, span)) }
    }

    pub(super) fn tensor(&self, value: &Value, span: Span) -> Result<Tensor, Diagnostic> {
        if let Value::Tensor(tensor) = self.fetch(value.clone(), span)? { Ok(tensor) } else { Err(ill_typed(span)) }
    }

    /// The call at `id`, given the values of its arguments.
    pub(super) fn vm_operator(&self, graph: &Graph, id: Id, values: &[Value]) -> Result<Value, Diagnostic> {
        let (node, span) = (&graph[id], graph[id].span);
        let (member, args, attrs) = node.as_vm_call().ok_or_else(|| ill_typed(span))?;
        let at = |error| blame(error, span);
        let size = |value: &Value| resident::size(&self.tensor(value, span)?).map_err(at);
        let shape = |value: &Value| resident::sizes(&self.tensor(value, span)?).map_err(at);
        let value = match (member, values) {
            (VmOp::CallLowered, [_, inputs]) => {
                let mut results = self.call_kernel(graph, args[0], inputs, &[], span)?;
                if results.len() == 1 { results.remove(0) } else { Value::tuple(results) }
            }
            (VmOp::Invoke, [_, inputs, outputs]) => {
                let outputs = outputs.flattened();
                for (output, result) in outputs.iter().zip(self.call_kernel(graph, args[0], inputs, &outputs, span)?) {
                    let (Value::Resident(output), Value::Tensor(result)) = (output, result) else {
                        let message = "a kernel can write only to what `memory.alloc_tensor` has made";
                        return Err(Diagnostic::error(Code::BadArgument, span, message));
                    };
                    self.places.borrow_mut().0[HOST].device.copy_in(output.lease.buffer, result.bytes()).map_err(at)?;
                }
                Value::tuple(Vec::new())
            }
            (VmOp::Check, [value, failed]) => match self.tensor(failed, span)?.get(0) {
                Scalar::Int(0) => value.clone(),
                _ => return Err(kernels::failed_check(node).unwrap_or_else(|| ill_typed(span))),
            },
            (VmOp::AllocStorage, [bytes, ..]) => {
                let bytes = size(bytes)?;
                self.places.borrow_mut().storage(bytes, HOST).map_err(at)?.into()
            }
            (VmOp::AllocTensor, [Value::Resident(storage), offset, sizes]) => {
                let (offset, shape, dtype) = (size(offset)?, shape(sizes)?, attrs.dtype("dtype"));
                let placed = self.places.borrow_mut().tensor(storage, offset, dtype.unwrap_or(DType::FLOAT32), shape);
                placed.map_err(at)?.into()
            }
            (VmOp::ReshapeTensor, [data, sizes]) => resident::reshaped(data, shape(sizes)?).map_err(at)?,
            (VmOp::Kill, _) => Value::tuple(Vec::new()),
            _ => return Err(ill_typed(span)),
        };
        super::check_shape(&value, &node.ty, span).map(|()| value)
    }

    /// Runs the TIR function that `callee` names, and gives the buffers that follow its inputs. Those start as
    /// `outputs`, or else as zeros.
    fn call_kernel(
        &self,
        graph: &Graph,
        callee: Id,
        inputs: &Value,
        outputs: &[Value],
        span: Span,
    ) -> Result<Vec<Value>, Diagnostic> {
        let position = kernels::position(&self.kernels, self.module, graph, callee)?;
        let (signature, inputs) = (signature(&self.module.tir.functions[position]), inputs.flattened());
        let given = inputs.iter().chain(outputs).map(|value| self.tensor(value, span).map(Some));
        let mut given = given.collect::<Result<Vec<_>, _>>()?;
        given.resize(signature.params.len(), None);
        let aliased = aliased(&self.module.tir, position, [&inputs, outputs], span)?;
        let module = aliased.as_ref().unwrap_or(&self.module.tir);
        let shortened = self
            .shortcut
            .and_then(|shortcut| shortcut(&module.functions[position], &tir::complete(&signature, &given, None).ok()?));
        let tensors = shortened.unwrap_or_else(|| {
            let options = tir::Options::plain(self.fuel.get());
            let ran = tir::run_counted(module, position, &signature, &given, options);
            self.fuel.set(ran.fuel_left);
            let tensors = ran.results.into_iter().map(|(_, tensor)| tensor);
            ran.findings.into_iter().find(Diagnostic::is_error).map_or(Ok(tensors.collect()), Err)
        });
        match tensors {
            Err(error) if error.span == span => Err(error),
            Err(error) => Err(error.label(span, "in this call")),
            Ok(tensors) => Ok(tensors.into_iter().take(given.len()).skip(inputs.len()).map(Value::Tensor).collect()),
        }
    }
}
