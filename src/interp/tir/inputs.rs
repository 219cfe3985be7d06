//! Checks the inputs of a call against its parameters, and makes up those that are missing.

use super::code::{self, Op, Sharing};
use super::eval::{self, Outcome};
use super::machine::{Frame, Machine};
use super::memory::{self, DEFINED, Memory};
use super::packed::Argument;
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::runtime::random::{Maker, Spread};
use crate::tir::ir::{Expr, Function, Param};
use crate::tir::print;
use rustc_hash::FxHashSet;

fn made_up(name: &str, dtype: DType, shape: Vec<usize>, maker: &Maker, span: Span) -> Outcome<Tensor> {
    maker.tensor(name, dtype, shape).map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
}

/// Gives the scalar parameters and the symbolic sizes their values.
fn bind_scalars(
    frame: &mut Frame,
    function: &Function,
    code: &code::Code,
    given: &[Option<Tensor>],
    maker: Option<&Maker>,
) -> Outcome<()> {
    let mut bound = FxHashSet::default();
    let mut bind = |slot: usize, value: &mut dyn FnMut() -> Outcome<Scalar>| {
        if bound.insert(slot) {
            *frame.register(0, slot) = (value()?, DEFINED);
        }
        Ok::<_, Diagnostic>(())
    };
    let params = || function.params.iter().zip(&code.params).zip(given);
    let sizes = |param: &Param, own: &'_ code::Parameter| -> Vec<(usize, usize, Span)> {
        let layout = own
            .buffer
            .iter()
            .flat_map(|(_, layout)| layout)
            .take(param.buffer.as_ref().map_or(0, |buffer| buffer.shape.len()));
        layout
            .enumerate()
            .filter_map(|(axis, size)| if let Op::Var(slot) = size.op { Some((axis, slot, size.span)) } else { None })
            .collect()
    };
    for ((param, own), tensor) in params().filter_map(|(pair, tensor)| Some((pair, tensor.as_ref()?))) {
        if param.buffer.is_none() {
            bind(own.var, &mut || Ok(tensor.get(0)))?;
        }
        for (axis, slot, _) in sizes(param, own) {
            bind(slot, &mut || Ok(Scalar::Int(tensor.shape()[axis] as i128)))?;
        }
    }
    let open = params().flat_map(|((param, own), _)| sizes(param, own).into_iter().map(move |size| (param, size)));
    for (param, (axis, slot, span)) in open {
        let error = || {
            Diagnostic::error(Code::BadArgument, span, "no input says what this size is")
                .help("give a buffer that has it, or add `--random-inputs`")
        };
        let size = maker.map(|maker| Scalar::Int(maker.size(super::name_of(param), axis) as i128));
        bind(slot, &mut || size.ok_or_else(error))?;
    }
    for ((Param { var, .. }, own), _) in params().filter(|((param, _), _)| param.buffer.is_none()) {
        bind(own.var, &mut || match maker {
            _ if !Tensor::can_hold(var.dtype()) => Err(eval::unsupported(
                &format!("a function whose `{}` is neither a buffer nor a number", var.name),
                var.span,
            )),
            // It may be a count, and nothing is known of how a small one is used.
            Some(maker) if var.dtype().is_integer() && maker.spread == Spread::Small => {
                Ok(Scalar::Int(eval::int(made_up(&var.name, var.dtype(), Vec::new(), maker, var.span)?.get(0)).abs()))
            }
            Some(maker) => Ok(made_up(&var.name, var.dtype(), Vec::new(), maker, var.span)?.get(0)),
            None => {
                Err(Diagnostic::error(Code::BadArgument, var.span, format!("no value is given for `{}`", var.name))
                    .help(format!("add `--input {}=NUMBER` or `--random-inputs`", var.name)))
            }
        })?;
    }
    Ok(())
}

/// A function's first frame, with a memory for each buffer, in order.
pub(super) struct Bound {
    pub frame: Frame,
    pub arguments: Vec<Argument>,
    /// Each buffer as it starts.
    pub tensors: Vec<(String, Tensor)>,
}

pub(super) fn bind(
    machine: &mut Machine,
    function: &Function,
    code: &code::Code,
    given: &[Option<Tensor>],
    maker: Option<&Maker>,
) -> Outcome<Bound> {
    let mut frame = Frame::new(code, 0, function.span)?;
    bind_scalars(&mut frame, function, code, given, maker)?;
    let (mut tensors, mut arguments) = (Vec::new(), Vec::new());
    for ((param, own), tensor) in function.params.iter().zip(&code.params).zip(given) {
        let (Some(buffer), Some((data, layout))) = (&param.buffer, &own.buffer) else {
            arguments.push(Argument::Scalar(frame.register(0, own.var).0, param.var.dtype()));
            continue;
        };
        let (name, span, rank) = (&buffer.name, buffer.span, buffer.shape.len());
        let declared = || buffer.shape.iter().map(print::expr).collect::<Vec<_>>().join(", ");
        let holds = |(size, &given): (&Expr, &usize)| {
            size.as_var().is_none() || size.dtype.int_range().contains(&(given as i128))
        };
        let is_held = tensor.iter().flat_map(|tensor| buffer.shape.iter().zip(tensor.shape())).all(holds);
        if !is_held || own.fits.as_ref().map_or(Ok(1), |fits| machine.int(&mut frame, fits, 0))? == 0 {
            let message = format!(
                "with these inputs, a size in the shape [{}] of `{name}` is negative, or too large for its type",
                declared()
            );
            return Err(Diagnostic::error(Code::LimitExceeded, span, message));
        }
        let mut shape = layout[..rank]
            .iter()
            .map(|size| Ok(machine.int(&mut frame, size, 0)?.max(0) as usize))
            .collect::<Outcome<Vec<usize>>>()?;
        for (axis, stride) in layout[rank..layout.len() - 1].iter().enumerate() {
            let compact =
                Scalar::Int(shape[axis + 1..].iter().fold(1, |all: i128, &size| all.saturating_mul(size as i128)));
            match stride.op {
                Op::Var(slot) => *frame.register(0, slot) = (compact, DEFINED),
                _ if shape[axis] <= 1 || machine.eval(&mut frame, stride, 0, 0)? == compact => {}
                _ => return Err(eval::unsupported(&format!("a function whose `{name}` is not compact"), span)),
            }
        }
        let pointer = memory::pointer(machine.memories.len());
        arguments.push(Argument::Tensor { pointer, dtype: buffer.dtype, shape: shape.clone() });
        shape.extend((!buffer.dtype.is_scalar()).then_some(usize::from(buffer.dtype.lanes.count)));
        let start = match (tensor, maker) {
            (Some(tensor), _) if tensor.shape() == shape => tensor.clone(),
            (Some(tensor), _) => {
                let message = format!(
                    "`{name}` must have the shape [{}], which is {shape:?} here, but the one given has {:?}",
                    declared(),
                    tensor.shape()
                );
                return Err(Diagnostic::error(Code::TypeMismatch, span, message));
            }
            _ if !Tensor::can_hold(buffer.dtype.element()) => {
                return Err(eval::unsupported(&format!("a function that takes `{}` memory", buffer.dtype), span));
            }
            (None, Some(maker)) => made_up(name, buffer.dtype.element(), shape, maker, span)?,
            (None, None) => Tensor::zeros(buffer.dtype.element(), shape)
                .map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))?,
        };
        *frame.register(0, *data) = (pointer, DEFINED);
        let mut memory = Memory::new(start.bytes().to_vec(), Sharing::All, tensor.is_none() && maker.is_none(), span);
        memory.is_argument = true;
        machine.memories.push(memory);
        tensors.push((name.to_string(), start));
    }
    Ok(Bound { frame, arguments, tensors })
}

/// A tensor for each parameter, checked against the signature: those that are `given`, and for the rest what `maker`
/// makes up, or else zeros.
pub fn complete(signature: &Function, given: &[Option<Tensor>], maker: Option<&Maker>) -> Outcome<Vec<Tensor>> {
    let module = crate::tir::ir::Module::default();
    let options = super::Options::plain(0);
    let code = super::compile::compile(&module, signature);
    let Bound { arguments, tensors, .. } = bind(&mut Machine::new(&module, options), signature, &code, given, maker)?;
    let mut buffers = tensors.into_iter().map(|(_, tensor)| tensor);
    let tensor = |argument| match argument {
        Argument::Scalar(value, dtype) => Tensor::from_scalars(dtype, Vec::new(), [value]).ok(),
        Argument::Tensor { .. } => buffers.next(),
    };
    Ok(arguments.into_iter().filter_map(tensor).collect())
}
