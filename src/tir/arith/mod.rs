//! Facts about integer expressions, and the simplifier that uses them.
//!
//! Arithmetic wraps around, and every answer holds for that. A variable that nothing is known of may have any
//! value of its type. The one exception must be asked for by name: [`Analyzer::assuming_no_overflow`].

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
mod sizes;
mod sum;
#[cfg(test)]
mod tests;

pub use analyzer::{Analyzer, opposite};
pub use interval::Interval;
pub use linear::{Linear, extent_between};
pub use relax::{Domains, Extent, relax_given};
pub use sizes::{is_wide, max_elements, size_condition};
