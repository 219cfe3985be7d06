//! TensorIR, TVM's loop-level language, and TVMScript, its text form.

pub mod abi;
pub mod analysis;
pub mod arith;
pub mod build;
pub mod builtins;
pub mod conditions;
pub mod context;
pub mod dialect;
pub mod effects;
pub mod emit;
pub mod equal;
pub mod extents;
pub mod ir;
pub mod jumps;
pub mod library;
pub mod parallel;
pub mod parse;
pub mod passes;
pub mod print;
pub mod raise;
pub mod rewrite;
pub mod schedule;
pub mod substitute;
pub mod visit;
pub mod vocabulary;
