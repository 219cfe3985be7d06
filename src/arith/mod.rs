//! Facts about integer expressions, and the simplifier that uses them.
//!
//! Arithmetic wraps around, and every answer holds for that, with one exception: signed arithmetic of
//! 32 bits or more on a function's parameters and sizes is taken not to overflow, as it is in TVM and in C.
//! A rewrite never makes something overflow that did not.

mod analyzer;
mod bounds;
mod compare;
mod divide;
mod fold;
mod interval;
mod linear;
mod modular;
mod pattern;
mod prove;
mod relax;
mod rules;
mod simplify;
mod sum;
#[cfg(test)]
mod tests;

pub use analyzer::{Analyzer, opposite};
pub use interval::Interval;
pub use linear::{Linear, extent_between};
pub use relax::{Domains, Extent, relax_given};
