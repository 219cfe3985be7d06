//! The executor's back end for the CPU.

use super::back_end::{BackEnd, positions};
use super::{Error, STACK_BYTES};
use crate::codegen::llvm::{self, Library, Words};
use crate::driver::Unit;
use crate::runtime::device::{self, Memory};
use crate::runtime::host::Host;
use crate::runtime::pool::{Lease, Pool, Resident};
use crate::tir::analysis::calls;
use crate::tir::ir::{Function, Module};
use rayon::prelude::*;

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
        let (first, entries) = (self.functions.len(), positions(&module, &signatures));
        // A library costs a few milliseconds of its own, so each thread gets a few and not one for each function.
        let share = entries.len().div_ceil(4 * rayon::current_num_threads()).max(1);
        let called = calls::called(&module);
        let helpers: Vec<&Function> = module.functions.iter().filter(|each| called.contains(&each.name)).collect();
        let compile = |entries: &[usize]| {
            let functions = entries.iter().map(|&entry| &module.functions[entry]).chain(helpers.iter().copied());
            let part = Module { functions: functions.cloned().collect(), ..Module::default() };
            Library::compile(&part, &Vec::from_iter(0..entries.len()), &place.target, true)
        };
        let libraries: Vec<_> =
            entries.par_chunks(share).map(|entries| stacker::grow(STACK_BYTES, || compile(entries))).collect();
        for (library, signatures) in libraries.into_iter().zip(signatures.chunks(share)) {
            let number = self.libraries.len();
            self.libraries.push(library?);
            self.functions
                .extend(signatures.iter().zip(0..).map(|(signature, entry)| (number, entry, signature.clone())));
        }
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
