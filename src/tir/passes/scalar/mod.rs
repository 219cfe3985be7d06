//! The passes that simplify expressions and conditions.

pub mod assumptions;
pub mod common_subexpressions;
pub mod hoist_if_then_else;
pub mod loop_partition;
pub mod remove_no_op;
pub mod rewrite_unsafe_select;
pub mod simplify;

mod booleans;
mod known_values;
