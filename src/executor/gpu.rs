//! The executor's back end for OpenCL and CUDA.

use super::Error;
use super::back_end::{BackEnd, positions};
use crate::base::Target;
use crate::codegen::c::{self, Dialect, Source};
use crate::driver::Unit;
use crate::interp::tir::call_on_device;
use crate::runtime::device::{self, Device, Memory};
use crate::runtime::pool::{Lease, Pool, Resident};
use crate::runtime::{cuda, opencl};
use crate::tir::ir::Module;

/// The language of a target's kernels, if irc can run them.
pub fn dialect(target: &Target) -> device::Result<Dialect> {
    match target.kind() {
        "opencl" => Ok(Dialect::OpenCl),
        "cuda" => Ok(Dialect::Cuda),
        kind => Err(device::Error::Unavailable(format!(
            "irc cannot run `{kind}` code: add `--map-device {kind}=llvm`, `=opencl` or `=cuda`"
        ))),
    }
}

/// `number` is as `irc devices` lists it.
pub fn open(target: &Target, number: usize) -> device::Result<Box<dyn Device>> {
    match dialect(target)? {
        Dialect::OpenCl => opencl::open(number),
        Dialect::Cuda => cuda::open(number, target.option("arch")),
    }
}

pub(super) struct Gpu {
    pool: Pool,
    dialect: Dialect,
    /// Each with its source, and the number that its first kernel has on the device.
    units: Vec<(Module, Source, usize)>,
    /// The unit of each, and its position there.
    functions: Vec<(usize, usize)>,
}

impl Gpu {
    pub fn new(dialect: Dialect, device: Box<dyn Device>) -> Gpu {
        Gpu { pool: Pool::new(device), dialect, units: Vec::new(), functions: Vec::new() }
    }
}

impl BackEnd for Gpu {
    fn take(&mut self, size: usize) -> device::Result<Lease> {
        self.pool.take(size)
    }

    fn memory(&mut self) -> &mut dyn Memory {
        &mut *self.pool.device
    }

    fn held(&self) -> usize {
        self.pool.held
    }

    fn load(&mut self, Unit { module, signatures, .. }: Unit) -> Result<usize, Error> {
        let source = c::emit(&module, self.dialect, true).map_err(|mut errors| errors.swap_remove(0))?;
        let symbols: Vec<&str> = source.kernels.iter().map(|kernel| &*kernel.symbol).collect();
        let first_kernel = if symbols.is_empty() { 0 } else { self.pool.device.build(&source.text, &symbols)? };
        let first = self.functions.len();
        self.functions.extend(positions(&module, &signatures).into_iter().map(|position| (self.units.len(), position)));
        self.units.push((module, source, first_kernel));
        Ok(first)
    }

    fn call(&mut self, function: usize, tensors: &[&Resident]) -> Result<(), Error> {
        let (unit, position) = self.functions[function];
        let (module, source, first_kernel) = &self.units[unit];
        call_on_device(module, position, (source, *first_kernel), &mut self.pool, tensors)
    }
}
