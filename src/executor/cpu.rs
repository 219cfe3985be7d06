//! The executor's back end for the CPU.

use super::Error;
use super::back_end::{BackEnd, positions};
use crate::codegen::llvm::{self, Library, Words};
use crate::pipeline::Unit;
use crate::runtime::device::{self, Memory};
use crate::runtime::host::Host;
use crate::runtime::pool::{Lease, Pool, Resident};
use crate::tir::ir::Function;

impl From<llvm::Error> for Error {
    fn from(error: llvm::Error) -> Error {
        match error {
            llvm::Error::Program(diagnostic) => Error::Program(diagnostic),
            llvm::Error::Target(why) => device::Error::Unavailable(why).into(),
            llvm::Error::Internal(what) => device::Error::Fault(format!("the LLVM back end failed: {what}")).into(),
        }
    }
}

pub struct Cpu {
    pool: Pool<Host>,
    libraries: Vec<Library>,
    /// The library of each, its entry there, and its signature.
    functions: Vec<(usize, usize, Function)>,
}

impl Default for Cpu {
    fn default() -> Cpu {
        Cpu { pool: Pool::new(Box::default()), libraries: Vec::new(), functions: Vec::new() }
    }
}

impl BackEnd for Cpu {
    fn take(&mut self, size: usize) -> device::Result<Lease> {
        self.pool.take(size)
    }

    fn memory(&mut self) -> &mut dyn Memory {
        &mut *self.pool.device
    }

    fn held(&self) -> usize {
        self.pool.held
    }

    fn load(&mut self, Unit { place, module, signatures, .. }: Unit) -> Result<usize, Error> {
        let library = Library::compile(&module, &positions(&module, &signatures), &place.target)?;
        let first = self.functions.len();
        self.functions
            .extend(signatures.into_iter().zip(0..).map(|(signature, entry)| (self.libraries.len(), entry, signature)));
        self.libraries.push(library);
        Ok(first)
    }

    fn call(&mut self, function: usize, tensors: &[&Resident]) -> Result<(), Error> {
        let (library, entry, signature) = &self.functions[function];
        let (library, places) = (
            &self.libraries[*library],
            tensors.iter().map(|tensor| (Host::address(tensor.lease.buffer), &tensor.shape[..])),
        );
        Ok(library.call(*entry, &Words::new(library.entry(*entry), signature, places, |_| None))?)
    }
}
