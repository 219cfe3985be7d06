//! Relay, TVM's graph-level language.

pub mod device;
pub mod effects;
pub mod equal;
pub mod infer;
pub mod ir;
pub mod kernels;
pub mod lower;
pub mod metadata;
pub mod ops;
pub mod parse;
pub mod passes;
pub mod placement;
pub mod print;
pub mod schedule;
pub mod ty;
mod unify;
pub mod written;
