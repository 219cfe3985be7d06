//! What the executor asks of a place: memory, and calls to the functions of its units.

use super::Error;
use super::gpu::{self, Gpu};
use crate::driver::{Place, Unit};
use crate::runtime::device::{self, Memory};
use crate::runtime::pool::{Lease, Resident};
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
    match place.target.kind() {
        #[cfg(feature = "llvm")]
        "llvm" => Ok(Box::new(super::cpu::Cpu::default())),
        #[cfg(not(feature = "llvm"))]
        "llvm" => Err(device::Error::Unavailable(crate::codegen::NO_LLVM.to_owned()).into()),
        _ => Ok(Box::new(Gpu::new(gpu::dialect(&place.target)?, gpu::open(&place.target, place.number)?))),
    }
}

/// For each of a unit's signatures, the position of its function in the module.
pub fn positions(module: &Module, signatures: &[Function]) -> Vec<usize> {
    let by_name = module.positions();
    signatures.iter().map(|signature| by_name[&signature.name]).collect()
}
