//! The passes that lower what threads do together.

pub mod all_reduce;
pub mod async_copy;
pub(super) mod barriers;
pub(super) mod hazards;
pub mod infer_fragment;
pub(super) mod kernels;
mod marks;
mod reduction;
mod registers;
mod results;
pub mod thread_sync;
pub mod virtual_threads;
pub mod warp_memory;
