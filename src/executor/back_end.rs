//! What the executor asks of a place: memory, and calls to the functions of its units.

use super::Error;
use crate::codegen::c::{self, Dialect, Source};
use crate::interp::tir::call_on_device;
use crate::pipeline::{Place, Unit};
use crate::runtime::device::{self, Memory};
use crate::runtime::pool::{Lease, Pool, Resident};
use crate::runtime::{cuda, opencl};
use crate::tir::ir::{Function, Module};

pub trait BackEnd {
    fn take(&mut self, size: usize) -> device::Result<Lease>;

    fn memory(&mut self) -> &mut dyn Memory;

    /// The bytes that it has allocated, in use or idle.
    fn held(&self) -> usize;

    /// Compiles a unit, whose functions are numbered after all that came before. It gives the first number.
    fn load(&mut self, unit: Unit) -> Result<usize, Error>;

    /// The call may still be running when this returns.
    fn call(&mut self, function: usize, tensors: &[&Resident]) -> Result<(), Error>;
}

pub fn open(place: &Place) -> Result<Box<dyn BackEnd>, Error> {
    let (dialect, device) = match place.target.kind() {
        #[cfg(feature = "llvm")]
        "llvm" => return Ok(Box::new(super::cpu::Cpu::default())),
        #[cfg(not(feature = "llvm"))]
        "llvm" => return Err(device::Error::Unavailable(crate::codegen::NO_LLVM.to_owned()).into()),
        "opencl" => (Dialect::OpenCl, opencl::open(place.number)?),
        "cuda" => (Dialect::Cuda, cuda::open(place.number, place.target.option("arch"))?),
        kind => {
            let message = format!("irc cannot run `{kind}` code: add `--map-device {kind}=llvm`, `=opencl` or `=cuda`");
            return Err(device::Error::Unavailable(message).into());
        }
    };
    Ok(Box::new(Gpu { pool: Pool::new(device), dialect, units: Vec::new(), functions: Vec::new() }))
}

/// For each of a unit's signatures, the position of its function in the module.
pub fn positions(module: &Module, signatures: &[Function]) -> Vec<usize> {
    let by_name: rustc_hash::FxHashMap<_, usize> =
        module.functions.iter().map(|function| &function.name).zip(0..).collect();
    signatures.iter().map(|signature| by_name[&signature.name]).collect()
}

struct Gpu {
    pool: Pool,
    dialect: Dialect,
    /// Each with its source, and the number that its first kernel has on the device.
    units: Vec<(Module, Source, usize)>,
    /// The unit of each, and its position there.
    functions: Vec<(usize, usize)>,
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
        let source = c::emit(&module, self.dialect).map_err(|mut errors| errors.swap_remove(0))?;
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
