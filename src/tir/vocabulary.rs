//! The strings to which TVM gives a meaning. Completion offers them, and the checks compare near misses with them.

pub const MEMORY_SCOPES: &[&str] = &[
    "global",
    "shared",
    "shared.dyn",
    "local",
    "warp",
    "wmma.matrix_a",
    "wmma.matrix_b",
    "wmma.accumulator",
    "m16n8k8.matrixA",
    "m16n8k8.matrixB",
    "m16n8k8.matrixC",
    "metal.simdgroup",
    "global.texture",
];

/// What `T.tvm_storage_sync` takes.
pub const BARRIER_SCOPES: &[&str] = &["shared", "shared.dyn", "warp", "global"];

/// The keys of `T.func_attr`. The newer dialect writes `tirx.` for `tir.`.
pub const FUNCTION_KEYS: &[&str] = &[
    "target",
    "global_symbol",
    "calling_conv",
    "op_pattern",
    "layout_free_buffers",
    "tir.noalias",
    "tir.is_scheduled",
    "tir.is_entry_func",
    "tir.is_global_func",
    "tir.is_host_func",
    "tir.kernel_launch_params",
];

/// The keys of `T.attr`.
pub const STATEMENT_KEYS: &[&str] = &[
    "target",
    "thread_extent",
    "virtual_thread",
    "device_scope",
    "device_id",
    "device_type",
    "compute_scope",
    "extern_scope",
    "reduce_scope",
    "volatile_scope",
    "storage_alignment",
    "double_buffer_scope",
    "async_scope",
    "barriers_placed",
    "async_commit_queue_scope",
    "async_wait_queue_scope",
    "async_wait_inflight_count",
    "fragment_shape",
    "fragment_layout",
    "pragma_auto_unroll_max_step",
    "pragma_unroll_explicit",
    "pragma_loop_partition_hint",
    "pragma_import_c",
    "pragma_import_llvm",
];

/// The keys among the annotations of loops and blocks.
pub const ANNOTATION_KEYS: &[&str] = &[
    "pragma_auto_unroll_max_step",
    "pragma_unroll_explicit",
    "pragma_loop_partition_hint",
    "software_pipeline_stage",
    "software_pipeline_order",
    "software_pipeline_async_stages",
    "buffer_dim_align",
    "double_buffer_scope",
    "permuted_layout",
    "schedule_rule",
    "tir.manifest_shared_memory_local_stage",
];
