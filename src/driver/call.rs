//! Calls an executable on a caller's own tensors, which are checked against its parameters first.

use super::execute::Saved;
use super::inputs::number;
use super::{Error, Input, Inputs, Module, Result, entry_name};
use crate::base::scalar::Scalar;
use crate::base::text::{count, listed};
use crate::base::{Code, DType, Diagnostic, Tensor, with_stack};
use crate::relay::ty::Type;
use crate::tir::analysis::evaluate::evaluate;
use crate::tir::ir::{Expr, Function, Var};
use crate::vm::{self, Elements, Lent, Returned, Shared};

/// What a caller gives for one [`Input`].
pub enum Argument<'a> {
    Tensor(DType, &'a [usize], Elements<'a>),
    Number(Scalar),
}

pub struct Callable {
    pub shared: Shared,
    pub inputs: Vec<Input>,
    interface: Module,
    /// Whether a buffer declares strides or an offset.
    has_layouts: bool,
}

impl Callable {
    pub fn new(Saved { executable, interface }: Saved) -> Result<Callable> {
        let inputs = Input::all(&interface, &entry_name(&interface, None)?);
        if executable.interface.written.iter().flatten().any(|&position| position >= inputs.len()) {
            return Err(Error::usage("the executable is not well formed: it writes a parameter that it lacks"));
        }
        let mut buffers = interface.tir.functions.iter().flat_map(|own| &own.params).flat_map(|param| &param.buffer);
        let has_layouts = buffers.any(|buffer| !buffer.strides.is_empty() || buffer.elem_offset.as_int() != Some(0));
        Ok(Callable { shared: Shared::new(executable), inputs, interface, has_layouts })
    }

    pub fn is_graph(&self) -> bool {
        self.interface.has_graph()
    }

    /// Whether a call may write the input at `position`.
    pub fn writes(&self, position: usize) -> bool {
        let is_buffer = || self.interface.tir.functions.iter().any(|own| own.params[position].buffer.is_some());
        self.shared.executable().interface.written.as_ref().map_or_else(is_buffer, |all| all.contains(&position))
    }

    pub fn call<'a>(&self, args: impl ExactSizeIterator<Item = Argument<'a>>) -> vm::Result<Returned> {
        if args.len() != self.inputs.len() {
            return Err(self.wrong_count(args.len()).into());
        }
        let (mut sizes, mut lent) = (Inputs::default(), Vec::with_capacity(args.len()));
        for (position, arg) in args.enumerate() {
            lent.push(self.admit(position, arg, &mut sizes)?);
        }
        if let Some(function) = self.interface.tir.functions.first().filter(|_| self.has_layouts) {
            require_compact(function, &lent)?;
        }
        if let Some(def) = self.interface.defs.first() {
            let mut leaves = lent.into_iter();
            lent = def.params().iter().filter_map(|&param| grouped(&def.graph[param].ty, &mut leaves)).collect();
        }
        self.shared.run(lent)
    }

    fn wrong_count(&self, given: usize) -> Diagnostic {
        let name = entry_name(&self.interface, None).unwrap_or_default();
        let message = format!("`{name}` takes {}, but is given {given}", count(self.inputs.len(), "argument"));
        let error = Diagnostic::error(Code::BadArgument, self.interface.span_of(&name).unwrap_or_default(), message);
        let names = listed(self.inputs.iter().take(20).map(|input| &input.name), "and");
        if self.inputs.is_empty() { error } else { error.help(format!("it takes {names}")) }
    }

    fn admit<'a>(&self, position: usize, arg: Argument<'a>, sizes: &mut Inputs) -> vm::Result<Lent<'a>> {
        let Input { name, ty, span } = &self.inputs[position];
        let refuse = |code, why: &str| Err(Diagnostic::error(code, *span, format!("`{name}` {why}")).into());
        let (dtype, shape, elements) = match arg {
            Argument::Tensor(dtype, shape, elements) => (dtype, shape, elements),
            Argument::Number(_) if self.writes(position) || !ty.shape.is_empty() => {
                return refuse(Code::TypeMismatch, &format!("must be `{ty}`, but is given a number"));
            }
            Argument::Number(value) => return Ok(Lent::Number(number(name, ty, *span, value)?)),
        };
        sizes.admit(name, ty, *span, dtype, shape)?;
        let bytes = elements.bytes();
        match Tensor::size_in_bytes(dtype, shape) {
            Err(why) => refuse(Code::LimitExceeded, &format!("cannot be given: {why}")),
            Ok(size) if size != bytes.len() => {
                refuse(Code::BadArgument, &format!("needs {size} bytes for its shape, but is given {}", bytes.len()))
            }
            Ok(1..) if !bytes.as_ptr().addr().is_multiple_of(dtype.bytes() as usize) => {
                refuse(Code::BadArgument, &format!("is not aligned to the {} bytes of an element", dtype.bytes()))
            }
            _ if matches!(elements, Elements::Read(_)) && self.writes(position) => {
                refuse(Code::BadArgument, "may be written, but the tensor given is read-only")
            }
            _ => Ok(Lent::Tensor(dtype, shape, elements)),
        }
    }
}

/// The argument for a graph's parameter, which may be a tuple.
fn grouped<'a>(ty: &Type, leaves: &mut impl Iterator<Item = Lent<'a>>) -> Option<Lent<'a>> {
    let Type::Tuple(fields) = ty else { return leaves.next() };
    with_stack(|| fields.iter().map(|field| grouped(field, leaves)).collect::<Option<_>>().map(Lent::Tuple))
}

/// Fails unless the strides and offsets that the buffers declare are those of compact tensors. Otherwise the code would
/// reach past the memory that it is given.
fn require_compact(function: &Function, args: &[Lent]) -> std::result::Result<(), Diagnostic> {
    let (mut known, mut buffers) = (Vec::<(Var, i128)>::new(), Vec::new());
    for (param, arg) in function.params.iter().zip(args) {
        match (&param.buffer, arg) {
            (Some(buffer), Lent::Tensor(_, shape, _)) => buffers.push((buffer, &shape[..buffer.shape.len()])),
            (Some(buffer), _) => buffers.push((buffer, &[])),
            (None, Lent::Number(tensor)) if let Scalar::Int(value) = tensor.get(0) => {
                known.push((param.var.clone(), value))
            }
            (None, _) => {}
        }
    }
    // A variable has its value from a scalar, or else from the first size, stride or offset that it is.
    let mut agrees = |declared: &Expr, actual: usize| {
        let is_free = |var: &&Var| known.iter().all(|(own, _)| own != *var);
        let is_scalar = |var: &&Var| function.params.iter().any(|param| param.var == **var);
        let free = declared.as_var().filter(is_free).filter(|var| !is_scalar(var));
        known.extend(free.map(|var| (var.clone(), actual as i128)));
        evaluate(declared, &known) == Some(actual as i128)
    };
    for (buffer, shape) in &buffers {
        // The executable itself reports sizes that disagree.
        buffer.shape.iter().zip(*shape).for_each(|(declared, &size)| _ = agrees(declared, size));
    }
    for (buffer, shape) in buffers {
        let mut strides = buffer.strides.iter().zip(0..shape.len());
        let is_compact =
            strides.all(|(stride, axis)| agrees(stride, shape[axis + 1..].iter().product()) || shape[axis] <= 1);
        if !is_compact || !agrees(&buffer.elem_offset, 0) {
            let message = format!("`{}` has strides or an offset that a compact tensor has not", buffer.name);
            return Err(Diagnostic::error(Code::Unsupported, buffer.span, message));
        }
    }
    Ok(())
}
