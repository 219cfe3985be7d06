//! Reads, checks, transforms and prints Apache TVM's TVMScript (TIR and Relax) and Relay, without Python.
//!
//! ```
//! let source = r#"
//! @T.prim_func
//! def fill(A: T.Buffer((32,), "float32")):
//!     T.func_attr({"target": T.target("cuda", host="llvm")})
//!     i = T.launch_thread("threadIdx.x", 32)
//!     A[i] = 1.0
//! "#;
//! let mut program = irc::Program::parse("fill.tir", source)?;
//! program.run_passes("AnnotateDeviceRegions, SplitHostDevice")?;
//! assert!(program.to_string().contains("Module.fill_kernel(A.data)"));
//!
//! let problems = irc::check("fill.tir", &source.replace("A[i]", "B[i]"));
//! assert_eq!((problems[0].code(), problems[0].line()), ("undefined-name", 6));
//! # Ok::<(), irc::Error>(())
//! ```
//!
//! [`Program::compile`] gives an [`Executable`], which runs on your own memory.
//! The modules [`pass`] and [`graph`] are for writing passes of your own, and [`Tool`] puts those in the commands.

mod api;
mod base;
mod check;
#[doc(hidden)]
pub mod cli;
mod codegen;
mod driver;
mod files;
mod fmt;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod harness;
mod ide;
mod interp;
#[doc(hidden)]
#[path = "../lsp/mod.rs"]
pub mod lsp;
mod reduce;
mod relax;
mod relay;
mod runtime;
mod script;
mod tir;
mod vm;

pub use api::{
    Argument, Comparison, DType, Diagnostic, Error, Executable, Options, Output, Parameter, Place, Program, Tensor,
    Tool, Verdict, check, check_for, graph, pass,
};
pub use base::Severity;
