//! The rows of the pass table, a file for each family of passes.

mod blocks;
mod devices;
mod gpu;
mod loops;
mod relay;
mod relay_optimize;
mod scalar;
mod storage;
mod types;

use super::Pass;

pub(super) const GROUPS: &[&[Pass]] = &[
    blocks::PASSES,
    types::PASSES,
    scalar::PASSES,
    loops::PASSES,
    storage::PASSES,
    gpu::PASSES,
    devices::PASSES,
    relay::PASSES,
    relay_optimize::PASSES,
];
