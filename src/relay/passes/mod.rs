//! The passes over Relay, one to a file. Each file declares its pass's name, options and documentation.
//!
//! A pass need not type what it adds: the runner infers types after each.

pub mod bind_params;
pub mod build;
pub mod canonicalize;
pub mod combine_parallel;
pub mod common_subexpr;
pub mod dead_code;
pub mod defuse_ops;
mod expose_sizes;
pub mod fold_constant;
pub mod fold_scale_axis;
pub mod fuse_ops;
pub mod infer_type;
pub mod inline;
pub mod layout;
pub mod lower_te;
pub mod manifest_alloc;
pub mod manifest_lifetimes;
pub mod memory_plan;
pub mod plan_devices;
pub mod remove_unused_functions;
mod scale_range;
pub mod shape_function;
pub mod simplify_expr;
pub mod simplify_inference;
pub mod to_a_normal_form;
pub mod to_basic_blocks;

use super::ir::{Def, Graph, Module};
use crate::base::pass::OptionType;
use crate::tir::parallel;

/// The operators whose calls a pass must leave as they are. A pipeline adds those that the user has a kernel for.
#[derive(Clone)]
pub struct KeptOps(pub Vec<String>);

impl OptionType for KeptOps {
    fn read(name: &str, value: &serde_json::Value, level: u8) -> Result<KeptOps, String> {
        OptionType::read(name, value, level).map(KeptOps)
    }
}

/// The fewest nodes in a module for which threads are worth starting.
const MIN_PARALLEL: usize = 1_000;

/// Replaces the graph of each definition, which `change` is also given the position of. The definitions are changed
/// in parallel, and the error is that of the first which has one.
fn each_graph<E: Send>(
    module: &mut Module,
    change: impl Fn(usize, &Graph) -> Result<Graph, E> + Sync,
) -> Result<(), E> {
    let nodes: usize = module.defs.iter().map(|def| def.graph.nodes().len()).sum();
    let one = |(position, def): (usize, &mut Def)| change(position, &def.graph).map(|new| def.graph = new);
    let is_parallel = module.defs.len() > 1 && nodes >= MIN_PARALLEL;
    parallel::map(module.defs.iter_mut().enumerate().collect(), is_parallel, one).into_iter().collect()
}
