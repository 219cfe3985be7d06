//! Relax: TVMScript's spelling of a graph.
//!
//! [`read`] gives the functions as they are written, binding by binding, which is what [`print`] needs. [`graph`] then
//! says the same with the nodes and the operators that Relay has too, and everything that runs or compiles takes that.

pub mod equal;
pub mod graph;
mod info;
mod metadata;
pub mod ops;
pub mod print;
pub mod read;

pub use crate::relay::written as ir;
