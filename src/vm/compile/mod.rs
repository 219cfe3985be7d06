//! Makes an executable of a module that has been through its passes.

mod graph;
mod host;
mod host_expr;
mod kernels;

use super::bytecode::{Function, Instruction, Register};
use super::executable::{Driver, Executable, Gpu};
use super::{Error, Result};
use crate::base::Tensor;
use crate::relay::ir::Module;
use crate::relay::placement::{Place, Placing};
use crate::runtime::device;
use crate::runtime::resident::HOST;
use crate::tir;
use bytes::Bytes;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether kernels check their divisors. InsertChecks has done the rest.
    pub has_checks: bool,
    /// Whether it is to be saved, and so must suit its target and not this machine.
    pub is_saved: bool,
}

/// The function at `entry` among the graphs of a module that has been through ManifestAlloc.
pub fn graph(module: &Module, entry: usize, placing: &Placing, options: Options) -> Result<Executable> {
    let mut builder = Builder::new(&module.tir, options);
    builder.executable.interface.is_graph = true;
    graph::add_functions(&mut builder, module, entry, placing)?;
    builder.finish()
}

/// A program of one call, to the TIR function at `entry`. Its result has each parameter and then what is returned.
pub fn function(
    module: &tir::ir::Module,
    entry: usize,
    signature: tir::ir::Function,
    place: &Place,
    options: Options,
) -> Result<Executable> {
    let (mut builder, span, count) = (Builder::new(module, options), signature.span, signature.params.len());
    let memory = builder.place(place)?;
    builder.executable.inputs =
        signature.params.iter().map(|param| Some((memory, param.buffer.as_ref()?.span))).collect();
    let mut main = Function { registers: count + 1, ..Function::new(&signature.name) };
    let (kernel, to) = (builder.kernel(entry, Some(place), || signature)?, Register(count));
    main.push(
        Instruction::Invoke { to, kernel, inputs: (0..count).map(Register).collect(), outputs: Vec::new() },
        span,
    );
    main.push(Instruction::Record { to, constructor: None, fields: (0..=count).map(Register).collect() }, span);
    main.push(Instruction::Return { value: to }, span);
    builder.executable.functions.push(main);
    builder.finish()
}

/// A TIR function that is invoked somewhere.
struct Wanted {
    signature: tir::ir::Function,
    /// A shape function has none.
    place: Option<Place>,
    memory: usize,
}

struct Builder<'m> {
    module: &'m tir::ir::Module,
    options: Options,
    executable: Executable,
    /// That of each of the executable's GPUs.
    gpus: Vec<Place>,
    /// By the position of the function and by its memory, in the order of the executable's kernels.
    wanted: IndexMap<(usize, usize), Wanted>,
    /// By the address of the elements, which the module keeps alive.
    blobs: FxHashMap<(*const u8, usize), usize>,
}

impl<'m> Builder<'m> {
    fn new(module: &'m tir::ir::Module, options: Options) -> Self {
        let (executable, gpus, wanted, blobs) = Default::default();
        Builder { module, options, executable, gpus, wanted, blobs }
    }

    /// The number of the place whose memory `place` works on. All CPUs share the host's.
    fn place(&mut self, place: &Place) -> Result<usize> {
        let driver = match place.target.kind() {
            "llvm" => return Ok(HOST),
            "opencl" => Driver::OpenCl,
            "cuda" => Driver::Cuda,
            kind => {
                let advice = format!("add `--map-device {kind}=llvm`, `=opencl` or `=cuda`");
                return Err(Error::Device(device::Error::Unavailable(format!(
                    "irc cannot run `{kind}` code: {advice}"
                ))));
            }
        };
        if !self.gpus.contains(place) {
            self.gpus.push(place.clone());
            let (images, kernels, faults) = Default::default();
            self.executable.gpus.push(Gpu { driver, number: place.number, images, kernels, faults });
        }
        Ok(1 + self.gpus.iter().take_while(|known| *known != place).count())
    }

    /// The number that the function at `position` has as a kernel on `place`.
    fn kernel(
        &mut self,
        position: usize,
        place: Option<&Place>,
        signature: impl FnOnce() -> tir::ir::Function,
    ) -> Result<usize> {
        let memory = place.map_or(Ok(HOST), |place| self.place(place))?;
        let entry = self.wanted.entry((position, memory));
        let number = entry.index();
        entry.or_insert_with(|| Wanted { signature: signature(), place: place.cloned(), memory });
        Ok(number)
    }

    fn blob(&mut self, tensor: &Tensor) -> usize {
        let add = || self.executable.add_blob(Bytes::from_owner(tensor.clone()));
        *self.blobs.entry((tensor.bytes().as_ptr(), tensor.bytes().len())).or_insert_with(add)
    }
}
