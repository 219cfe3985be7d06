//! Reads, transforms, compiles, runs and bisects modules, with no terminal and no files.
//!
//! The commands, the language server and the library only ask it. A [`Job`] says what is wanted, and a [`Runner`]
//! collects what there is to say about the program.

mod apply;
pub mod bisect;
pub mod bisect_dump;
pub mod call;
mod compare;
mod compile;
pub mod custom;
pub mod devices;
pub mod diff;
pub mod emit;
pub mod entry;
mod error;
pub mod execute;
mod expected;
mod inputs;
pub mod instruments;
mod interface;
mod kernels;
mod lacking;
pub mod laid_out;
mod lower;
mod module;
mod native_kernels;
pub mod operators;
mod optimize;
mod own_kernel;
mod plan;
mod prerequisites;
pub mod python;
mod records;
pub mod reference;
#[cfg(test)]
pub mod reference_tests;
pub mod report;
mod request;
pub mod results;
mod runner;
pub mod same_values;
mod sample;
pub mod schedule;
mod subject;
pub mod table;
mod timer;
pub mod traced;
#[cfg(test)]
mod traffic_tests;
mod tune;
mod validate;
mod validate_kernel;

pub use crate::relay::ir::Module;
pub use apply::Pass;
pub use compare::{Coverage, Tolerance, compare, compare_on, compare_with_saved};
pub use compile::Job;
pub use custom::Custom;
pub use error::{Error, Result};
pub use inputs::Inputs;
pub use interface::entry_name;
pub use kernels::OwnKernels;
pub use module::{Language, Purpose, tir_findings};
pub use plan::{Choices, Cut, Goal, Planned, Request};
pub use records::{Records, Tuning};
pub use request::{Invocation, Settings};
pub use runner::{Observer, Runner, Validation};
pub use sample::{Given, Input, Results, Sample};
pub use subject::Subject;
pub use timer::Timer;
pub use validate::{FUEL, Supplied, Validator};
