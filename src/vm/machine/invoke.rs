//! Calls a kernel: checks its arguments, and passes them as its convention wants them.

use super::Machine;
use super::host::HostRun;
use crate::base::scalar::{self, Scalar};
use crate::base::text::listed;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::runtime::host::Host;
use crate::runtime::resident::Resident;
use crate::runtime::value::Value;
use crate::runtime::{raw, view};
use crate::tir::abi::{self, Tag};
use crate::vm::bytecode::word_of;
use crate::vm::executable::{Body, Convention, Kernel, Parameter, Word};
use crate::vm::{Error, Result, item, malformed};
use std::rc::Rc;

enum Argument {
    Tensor(Rc<Resident>),
    Scalar(Scalar),
}

/// Memory that the arguments of one call point into.
pub(super) trait Space {
    fn address(&mut self, tensor: &Resident) -> u64;

    /// Gives the address of a copy of `words`, which lasts as long as the call.
    fn hold(&mut self, words: Vec<u64>) -> u64;

    /// The first word that was held, as it is now.
    fn first_held(&self) -> u64;
}

#[derive(Default)]
struct Native(Vec<Vec<u64>>);

impl Space for Native {
    fn address(&mut self, tensor: &Resident) -> u64 {
        Host::address(tensor.lease.buffer)
    }

    fn hold(&mut self, words: Vec<u64>) -> u64 {
        self.0.push_mut(words).as_mut_ptr() as u64
    }

    fn first_held(&self) -> u64 {
        self.0[0][0]
    }
}

impl Parameter {
    /// The shape that it sees in a tensor that fits it. The lanes of a vector are one more dimension of the tensor.
    fn shape_of<'t>(&self, tensor: &'t Resident) -> Option<&'t [usize]> {
        let sizes = self.shape.as_ref()?;
        let (own, lanes) = tensor.shape.split_at_checked(sizes.len())?;
        let has_lanes =
            if self.dtype.is_scalar() { lanes.is_empty() } else { lanes == [usize::from(self.dtype.lanes.count)] };
        let has_sizes = sizes.iter().zip(own).all(|(known, size)| known.is_none_or(|known| known == *size));
        (tensor.dtype == self.dtype.element() && has_lanes && has_sizes).then_some(own)
    }
}

fn plain(kernel: &Kernel, words: &[Word], args: &[Argument], space: &mut dyn Space) -> Result<Vec<u64>> {
    let shape = |argument: usize| match args.get(argument) {
        Some(Argument::Tensor(tensor)) => kernel.params[argument].shape_of(tensor),
        _ => None,
    };
    let word = |word: &Word| match *word {
        Word::Argument(argument) => args.get(argument).map(|argument| match argument {
            Argument::Tensor(tensor) => space.address(tensor),
            Argument::Scalar(value) => word_of(*value),
        }),
        Word::Size { argument, axis } => Some(*shape(argument)?.get(axis)? as u64),
        Word::Stride { argument, axis } => Some(shape(argument)?.get(axis..)?.iter().skip(1).product::<usize>() as u64),
        Word::Zero => Some(0),
    };
    words.iter().map(word).collect::<Option<_>>().ok_or_else(|| malformed("argument"))
}

/// The words of a call, of which `result` is the place for what it returns. Machine code takes that last.
fn words(kernel: &Kernel, args: &[Argument], space: &mut dyn Space) -> Result<Vec<u64>> {
    let result = space.hold(vec![0]);
    let device = match &kernel.convention {
        Convention::Plain(words) => {
            return plain(kernel, words, args, space).map(|words| [words, vec![result]].concat());
        }
        Convention::Packed(device) => *device,
    };
    let (mut values, mut tags) = (Vec::new(), vec![0u64; args.len().div_ceil(2)]);
    for (position, (arg, param @ Parameter { dtype, .. })) in args.iter().zip(&kernel.params).enumerate() {
        let (tag, value) = match arg {
            Argument::Scalar(value) => (Tag::of(*dtype).0, word_of(*value)),
            Argument::Tensor(tensor) => {
                let shape = param.shape_of(tensor).unwrap_or_default();
                let (data, sizes) =
                    (space.address(tensor), space.hold(shape.iter().map(|&size| size as u64).collect()));
                (Tag::Tensor, space.hold(abi::tensor_words(data, device, *dtype, shape.len(), sizes).into()))
            }
        };
        bytemuck::cast_slice_mut(&mut tags)[position] = tag as i32;
        values.push(value);
    }
    Ok(vec![space.hold(values), space.hold(tags), args.len() as u64, result, space.hold(vec![0]), 0])
}

/// What a call has left in the place for its result.
fn stored_result(kernel: &Kernel, space: &dyn Space) -> Option<Scalar> {
    let own = kernel.result?;
    let stored = if let Convention::Packed(_) = kernel.convention { Tag::of(own).1 } else { own };
    raw::is_storable(stored).then(|| raw::read(&space.first_held().to_ne_bytes(), stored))
}

impl<'e> Machine<'e> {
    /// `site` is the place of the call. The arguments from `first_output` on are written, so no copy of them will do.
    pub(super) fn invoke(
        &mut self,
        number: usize,
        values: Vec<Value>,
        first_output: usize,
        site: Span,
    ) -> Result<Value> {
        let kernel = item(&self.executable.kernels, number, "kernel")?;
        if values.len() != kernel.params.len() {
            return Err(malformed("number of arguments"));
        }
        if kernel.is_shape_function && kernel.result.is_none() {
            let call = |machine: &mut Self| machine.call_kernel(number, &values, first_output, site).map(drop);
            return self
                .recalled(number, values.split_at(first_output).into(), call)
                .map(|()| Value::tuple(Vec::new()));
        }
        self.call_kernel(number, &values, first_output, site)
    }

    fn call_kernel(&mut self, number: usize, values: &[Value], first_output: usize, site: Span) -> Result<Value> {
        let kernel = &self.executable.kernels[number];
        let argument = |(position, (value, param))| self.argument(kernel, param, value, position >= first_output, site);
        let args = values.iter().zip(&kernel.params).enumerate().map(argument).collect::<Result<Vec<_>>>()?;
        // Compiled code takes its buffers to be apart, and a plan of memory that was read from a file may be wrong.
        let overlaps = |at: usize| {
            args[..at].iter().any(
                |earlier| matches!((earlier, &args[at]), (Argument::Tensor(a), Argument::Tensor(b)) if a.overlaps(b)),
            )
        };
        if self.executable.interface.is_graph && (first_output..args.len()).any(overlaps) {
            let message = format!("`{}` would write to memory that another of its arguments has", kernel.name);
            return Err(Diagnostic::error(Code::BadArgument, site, message).into());
        }
        if let Some((function, words)) = &kernel.guard {
            let words = plain(kernel, words, &args, &mut Native::default())?;
            if self.last_calls[number].guarded.as_ref() != Some(&words) {
                let outcome = HostRun::new(self, kernel.place, site).call(*function, &words);
                outcome.map_err(|error| blame_site(error, site))?;
                self.last_calls[number].guarded = Some(words);
            }
        }
        let result = match &kernel.body {
            Body::Native { object, .. } => self.call_native(number, *object, &args, site)?,
            Body::Host(function) if kernel.is_shape_function => {
                let outcome = self.call_host(kernel, *function, &args, site);
                outcome.map_err(|error| self.explain_shapes(error, kernel, &values[..first_output], site))?
            }
            Body::Host(function) => self.call_host(kernel, *function, &args, site)?,
        };
        let tensor = |(dtype, value): (DType, _)| Tensor::from_scalars(dtype, Vec::new(), [value]).ok();
        Ok(kernel.result.zip(result).and_then(tensor).map_or_else(|| Value::tuple(Vec::new()), Value::Tensor))
    }

    fn argument(
        &mut self,
        kernel: &Kernel,
        param: &Parameter,
        value: &Value,
        is_output: bool,
        site: Span,
    ) -> Result<Argument> {
        let Some(sizes) = &param.shape else {
            let first = self.tensor(value)?.scalars().next().filter(|_| param.dtype.is_number());
            return Ok(Argument::Scalar(scalar::cast(first.ok_or_else(|| malformed("scalar"))?, param.dtype)));
        };
        if is_output && !matches!(value, Value::Resident(own) if own.place == kernel.place && !own.lease.is_lent) {
            let message =
                format!("`{}` can write only to what `memory.alloc_tensor` has made on its device", kernel.name);
            return Err(Diagnostic::error(Code::BadArgument, site, message).into());
        }
        let tensor = self.on(value, kernel.place)?;
        if param.shape_of(&tensor).is_none() {
            let sizes: Vec<String> =
                sizes.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string())).collect();
            let (wanted, given) = (format!("{} ({})", param.dtype, sizes.join(", ")), view::tuple(&tensor.shape));
            let message = format!("`{}` needs a {wanted}, but was given a {} {given}", kernel.name, tensor.dtype);
            return Err(Diagnostic::error(Code::TypeMismatch, site, message).into());
        }
        Ok(Argument::Tensor(tensor))
    }

    fn call_native(&mut self, number: usize, object: usize, args: &[Argument], site: Span) -> Result<Option<Scalar>> {
        let (executable, mut space) = (self.executable, Native::default());
        let (kernel, faults) = (&executable.kernels[number], &item(&executable.objects, object, "object")?.faults);
        let words = words(kernel, args, &mut space)?;
        let status = self.timed((&kernel.name, site), kernel.place, |machine| {
            let code = machine.linked.as_ref().zip(machine.entries[number]).ok_or_else(|| malformed("object"))?;
            Ok(code.0.call(code.1, &words))
        })?;
        match usize::try_from(-1 - status).ok().and_then(|position| faults.clone().nth(position)) {
            Some(fault) => Err(executable.fault(fault)),
            None if status == 0 => Ok(stored_result(kernel, &space)),
            None => Err(Diagnostic::error(
                Code::AssertionFailed,
                site,
                format!("the function returned the status {status}"),
            )
            .into()),
        }
    }

    fn call_host(&mut self, kernel: &Kernel, function: usize, args: &[Argument], site: Span) -> Result<Option<Scalar>> {
        // A network's layers share their host code, so its launches are told apart by the call that led to them.
        let call = if self.executable.interface.is_graph { site } else { Span::NONE };
        let mut run = HostRun::new(self, kernel.place, call);
        let words = words(kernel, args, &mut run)?;
        let returned = run.call(function, &words)?;
        Ok(if let Convention::Packed(_) = kernel.convention { stored_result(kernel, &run) } else { returned })
    }

    /// Adds the shapes that a shape function has refused to its error.
    fn explain_shapes(&mut self, error: Error, kernel: &Kernel, shapes: &[Value], site: Span) -> Error {
        let mut errors = match if site == kernel.span { error } else { blame_site(error, site) } {
            Error::Program(errors) => errors,
            other => return other,
        };
        let shown =
            |shape: &Value| Some(view::tuple(&crate::runtime::resident::sizes(&self.tensor(shape).ok()?).ok()?));
        let note =
            format!("the inputs of its kernel have the shapes {}", listed(shapes.iter().filter_map(shown), "and"));
        errors.iter_mut().for_each(|error| error.notes.push(note.clone()));
        Error::Program(errors)
    }
}

/// Layers that are alike share a function, whose spans are those of the first.
fn blame_site(mut error: Error, site: Span) -> Error {
    if let Error::Program(errors) = &mut error {
        errors.iter_mut().for_each(|error| error.span = site);
    }
    error
}
