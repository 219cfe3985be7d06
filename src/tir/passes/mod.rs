//! The passes over TIR. Each is declared beside its code, with its name, options and documentation.

pub mod annotate_device_regions;
pub mod annotations;
pub mod api;
pub mod blocks;
pub mod checks;
pub mod convert_ssa;
pub mod gpu;
pub mod inline_private_functions;
pub mod loops;
pub mod lower_device_kernel_launch;
pub mod place_functions;
mod reindex;
pub mod retarget;
pub mod scalar;
pub mod skip_assert;
pub mod split_host_device;
pub mod storage;
pub mod types;
pub mod verify_memory;
