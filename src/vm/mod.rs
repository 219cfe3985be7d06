//! The virtual machine, which is the only thing that drives a back end.
//!
//! [`compile`] makes an [`Executable`] of a lowered module, [`file`] saves and reads one, and a [`Machine`] runs it.

mod bytecode;
pub mod compile;
pub mod disassemble;
mod executable;
pub mod file;
mod machine;
#[cfg_attr(not(feature = "llvm"), path = "native_missing.rs")]
pub mod native;
mod shared;

pub use executable::{Executable, Interface};
pub use machine::{Elements, Lent, Machine, Returned, Timing, Usage};
pub use shared::Shared;

use crate::base::Diagnostic;
use crate::runtime::device;

/// The stack that a thread needs to compile for a CPU: as much as a main thread has, since LLVM recurses.
pub const STACK_BYTES: usize = 8 << 20;

pub enum Error {
    Program(Vec<Diagnostic>),
    /// This machine, the saved file or irc is at fault.
    Device(device::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Diagnostic> for Error {
    fn from(error: Diagnostic) -> Error {
        Error::Program(vec![error])
    }
}

impl From<device::Error> for Error {
    fn from(error: device::Error) -> Error {
        Error::Device(error)
    }
}

/// The error for bytecode that names something which is not there, or is of another kind.
fn malformed(what: &str) -> Error {
    device::Error::Unavailable(format!("the executable is not well formed: it has a wrong {what}")).into()
}

fn item<'a, T>(items: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    items.get(index).ok_or_else(|| malformed(what))
}
