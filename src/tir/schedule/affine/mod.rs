//! Quasi-affine expressions: sums of the digits of loop variables, which is what splitting and fusing loops makes.
//!
//! A [`Space`] says which variables vary, and reads an expression as a [`Sum`] of them. [`solve`] says which variables
//! the values of some sums determine, and [`box_extents`] whether those values fill a box.

mod bound;
mod cover;
mod size;
mod solve;
mod space;
mod sum;

pub use bound::{Bound, trimmed};
pub use cover::box_extents;
pub use size::Size;
pub use solve::{Solution, solve};
pub use space::Space;
pub use sum::Sum;
