//! The passes over Relay, one to a file. `pipeline::table` gives them their names and options.
//!
//! A pass need not type what it adds: the runner infers types after each.

pub mod bind_params;
mod build;
pub mod canonicalize;
pub mod combine_parallel;
pub mod common_subexpr;
pub mod dead_code;
pub mod defuse_ops;
pub mod fold_constant;
pub mod fold_scale_axis;
pub mod fuse_ops;
pub mod inline;
pub mod layout;
pub mod plan_devices;
pub mod remove_unused_functions;
pub mod simplify_expr;
pub mod simplify_inference;
pub mod to_a_normal_form;
pub mod to_basic_blocks;
