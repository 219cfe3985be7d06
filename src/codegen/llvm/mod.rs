//! The back end for CPUs.
//!
//! A function takes a pointer for each buffer and its scalars, then the sizes, strides and offsets that
//! its buffers leave open, then a pointer for its result if it has one. It returns a status: 0, or the
//! negative number of a check that failed. One that an API pass has lowered keeps its own interface.

mod arithmetic;
mod bfloat;
mod division;
mod elementary;
mod emitter;
mod expr;
mod features;
mod function;
mod header;
mod intrinsics;
mod jit;
mod lines;
mod loader;
mod machine;
mod memory;
mod network;
mod outline;
mod overlap;
mod start;
mod stmt;
mod tvm_ffi;

pub use features::{features_of, host_features};
pub use header::HEADER_START;
pub use jit::{Entry, Linked, Object, compile};
pub use machine::{Built, Format, build, host_cpu};

use crate::base::Diagnostic;

pub enum Error {
    /// The program has something that this back end refuses.
    Program(Diagnostic),
    /// The target cannot be used.
    Target(String),
    /// A fault in irc.
    Internal(String),
}

impl From<inkwell::builder::BuilderError> for Error {
    fn from(error: inkwell::builder::BuilderError) -> Error {
        Error::Internal(error.to_string())
    }
}

impl From<inkwell::support::LLVMString> for Error {
    fn from(message: inkwell::support::LLVMString) -> Error {
        Error::Internal(message.to_string())
    }
}

type Outcome<T> = Result<T, Error>;

fn refuse<T>(what: &str, span: crate::base::Span) -> Outcome<T> {
    let message = format!("the LLVM back end cannot compile {what}");
    Err(Error::Program(Diagnostic::error(crate::base::Code::Unsupported, span, message)))
}
