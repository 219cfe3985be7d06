//! Names passes, and runs them.

mod lower;
mod optimize;
mod plan;
mod program;
mod request;
mod rows;
mod runner;
mod table;
mod validate;

pub use plan::{Planned, Request};
pub use program::{Language, Program, Purpose};
pub use request::{Invocation, Settings};
pub use runner::{Fault, Observer, Runner, Stop, Validation};
pub use table::Pass;
