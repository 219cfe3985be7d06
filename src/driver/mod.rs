//! Names passes, and runs them.

mod apply;
mod compare;
mod compiler;
mod custom;
mod lower;
mod network;
mod optimize;
mod own_kernel;
mod placing;
mod plan;
mod program;
pub mod python;
mod request;
mod runner;
mod sample;
pub mod table;
mod validate;
mod validate_kernel;

pub use apply::Pass;
pub use compare::{Coverage, Tolerance, compare, compare_on};
pub use compiler::{Callable, Compiler, LOWERING, Unit};
pub use custom::Custom;
pub use network::{Network, Wanted};
pub use placing::{Place, Placing};
pub use plan::{Cut, Planned, Request};
pub use program::{Language, Program, Purpose};
pub use request::{Invocation, Settings};
pub use runner::{Fault, Observer, Runner, Stop, Validation};
pub use sample::{Given, Input, Results, Sample};
pub use validate::{FUEL, Supplied, Validator};
