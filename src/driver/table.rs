//! The list of all passes, in the order of `irc passes` and the reference page.

use super::Pass;
use crate::relay::passes as relay;
use crate::tir::passes as tir;

/// Lists each pass, and makes its static a name in this module.
macro_rules! passes {
    ($($pass:path,)*) => {
        $(#[allow(unused_imports)] pub use $pass;)*

        pub(super) static ALL: &[&Pass] = &[$(&$pass),*];
    };
}

passes! {
    tir::blocks::default_gpu_schedule::DEFAULT_GPU_SCHEDULE,
    tir::blocks::lower_cross_thread_reduction::LOWER_CROSS_THREAD_REDUCTION,
    tir::blocks::lower_init_block::LOWER_INIT_BLOCK,
    tir::blocks::plan_buffer_allocation::PLAN_AND_UPDATE_BUFFER_ALLOCATION_LOCATION,
    tir::blocks::convert_blocks_to_opaque::CONVERT_BLOCKS_TO_OPAQUE,
    tir::blocks::lift_thread_binding::LIFT_THREAD_BINDING,
    tir::blocks::compact_buffer_allocation::COMPACT_BUFFER_ALLOCATION,
    tir::blocks::unify_thread_binding::UNIFY_THREAD_BINDING,
    tir::blocks::lower_match_buffer::LOWER_MATCH_BUFFER,
    tir::blocks::lower_opaque_block::LOWER_OPAQUE_BLOCK,
    tir::blocks::flatten_buffer::FLATTEN_BUFFER,
    tir::types::narrow_data_type::NARROW_DATA_TYPE,
    tir::types::bf16_compute_legalize::BF16_COMPUTE_LEGALIZE,
    tir::types::bf16_storage_legalize::BF16_STORAGE_LEGALIZE,
    tir::scalar::simplify::SIMPLIFY,
    tir::scalar::remove_no_op::REMOVE_NO_OP,
    tir::scalar::loop_partition::LOOP_PARTITION,
    tir::scalar::hoist_if_then_else::HOIST_IF_THEN_ELSE,
    tir::scalar::rewrite_unsafe_select::REWRITE_UNSAFE_SELECT,
    tir::scalar::common_subexpressions::COMMON_SUBEXPR_ELIM_TIR,
    tir::loops::vectorize::VECTORIZE_LOOP,
    tir::loops::unroll::UNROLL_LOOP,
    tir::storage::reuse::STORAGE_REWRITE,
    tir::storage::merge_shared::MERGE_SHARED_MEMORY_ALLOCATIONS,
    tir::gpu::virtual_threads::INJECT_VIRTUAL_THREAD,
    tir::gpu::thread_sync::THREAD_SYNC,
    tir::gpu::all_reduce::LOWER_THREAD_ALLREDUCE,
    tir::gpu::warp_memory::LOWER_WARP_MEMORY,
    tir::gpu::async_copy::INJECT_PTX_ASYNC_COPY,
    tir::annotations::BIND_TARGET,
    tir::place_functions::PLACE_FUNCTIONS,
    tir::checks::INSERT_CHECKS,
    tir::verify_memory::VERIFY_MEMORY,
    tir::annotations::ANNOTATE_ENTRY_FUNC,
    tir::annotations::DECORATE_DEVICE_SCOPE,
    tir::annotate_device_regions::ANNOTATE_DEVICE_REGIONS,
    tir::split_host_device::SPLIT_HOST_DEVICE,
    tir::api::packed::MAKE_PACKED_API,
    tir::api::unpacked::MAKE_UNPACKED_API,
    tir::lower_device_kernel_launch::LOWER_DEVICE_KERNEL_LAUNCH,
    tir::inline_private_functions::INLINE_PRIVATE_FUNCTIONS,
    tir::convert_ssa::CONVERT_SSA,
    tir::skip_assert::SKIP_ASSERT,
    relay::infer_type::INFER_TYPE,
    relay::plan_devices::PLAN_DEVICES,
    relay::lower_te::LOWER_TE,
    relay::manifest_alloc::MANIFEST_ALLOC,
    relay::memory_plan::MEMORY_PLAN,
    relay::manifest_lifetimes::MANIFEST_LIFETIMES,
    relay::fold_constant::FOLD_CONSTANT,
    relay::dead_code::DEAD_CODE_ELIMINATION,
    relay::remove_unused_functions::REMOVE_UNUSED_FUNCTIONS,
    relay::inline::INLINE,
    relay::to_a_normal_form::TO_A_NORMAL_FORM,
    relay::dead_code::TO_GRAPH_NORMAL_FORM,
    relay::simplify_inference::SIMPLIFY_INFERENCE,
    relay::fuse_ops::FUSE_OPS,
    relay::defuse_ops::DEFUSE_OPS,
    relay::simplify_expr::SIMPLIFY_EXPR,
    relay::fold_scale_axis::BACKWARD_FOLD_SCALE_AXIS,
    relay::fold_scale_axis::FORWARD_FOLD_SCALE_AXIS,
    relay::fold_scale_axis::FOLD_SCALE_AXIS,
    relay::layout::ALTER_OP_LAYOUT,
    relay::layout::CONVERT_LAYOUT,
    relay::canonicalize::CANONICALIZE_OPS,
    relay::canonicalize::CANONICALIZE_CAST,
    relay::common_subexpr::ELIMINATE_COMMON_SUBEXPR,
    relay::combine_parallel::COMBINE_PARALLEL_CONV2D,
    relay::combine_parallel::COMBINE_PARALLEL_DENSE,
    relay::combine_parallel::COMBINE_PARALLEL_BATCH_MATMUL,
    relay::canonicalize::FAST_MATH,
    relay::to_basic_blocks::TO_BASIC_BLOCK_NORMAL_FORM,
}
