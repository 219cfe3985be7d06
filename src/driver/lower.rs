//! The passes that take scheduled TIR down to host code and kernels.

use super::plan::Only::*;
use super::plan::Step;
use super::plan::When::*;
use super::table::*;

#[rustfmt::skip]
pub(super) static STEPS: &[Step] = &[
    (&LOWER_REALIZE, "",                              Any,  Needed("realized buffers must become allocations")),
    (&PLACE_FUNCTIONS, "",                            Gpu,  Needed("what the host calls must be compiled for the host")),
    (&BIND_TARGET, "",                                Any,  Needed("later passes ask for the target")),
    (&INLINE_PRIVATE_FUNCTIONS, "",                   Any,  OnRequest),
    (&DEFAULT_GPU_SCHEDULE, "",                       Gpu,  OnRequest),
    // It needs the blocks' axes and `T.init`, which the next three steps remove.
    (&LOWER_CROSS_THREAD_REDUCTION, "",               Gpu,  Needed("threads must combine their parts of a reduction")),
    (&LOWER_INIT_BLOCK, "",                           Any,  Needed("`T.init` must become a branch")),
    (&PLAN_AND_UPDATE_BUFFER_ALLOCATION_LOCATION, "", Any,  Needed("a thread's buffers must be allocated inside it")),
    (&CONVERT_BLOCKS_TO_OPAQUE, "",                   Any,  Needed("axes must become loop variables")),
    (&LIFT_THREAD_BINDING, "",                        Gpu,  Needed("each kernel must have its threads outermost")),
    // It sees which loops are threads, so it comes before they are unified.
    (&COMPACT_BUFFER_ALLOCATION, "",                  Any,  Needed("a thread's buffers must shrink to what it touches")),
    (&UNIFY_THREAD_BINDING, "",                       Any,  Needed("each thread tag must have one variable")),
    (&LOWER_MATCH_BUFFER, "",                         Any,  Needed("views must become accesses to their sources")),
    (&SIMPLIFY, "",                                   Any,  AtLevel),
    // It gives versions to the buffers that blocks allocate, which the next step removes.
    (&INJECT_SOFTWARE_PIPELINE, "",                   Any,  AtLevel),
    (&LOWER_OPAQUE_BLOCK, "",                         Any,  Needed("blocks must become allocations and branches")),
    // It needs each dimension's index, which the next step removes.
    (&INSERT_CHECKS, "",                              Any,  ForBackEnd),
    (&FLATTEN_BUFFER, "",                             Any,  Needed("each access must have one index")),
    (&BF16_COMPUTE_LEGALIZE, "keep_nan=True",         Any,  OnRequest),
    (&NARROW_DATA_TYPE, "target_bits=32",             Any,  AtLevel),
    (&SIMPLIFY, "",                                   Any,  AtLevel),
    (&LOOP_PARTITION, "",                             Any,  AtLevel),
    (&VECTORIZE_LOOP, "",                             Any,  AtLevel),
    (&INJECT_VIRTUAL_THREAD, "",                      Any,  Needed("virtual threads must become loops")),
    // It comes before unrolling, which would multiply the allocations that it plans.
    (&STORAGE_REWRITE, "",                            Any,  AtLevel),
    (&UNROLL_LOOP, "",                                Any,  AtLevel),
    (&SIMPLIFY, "",                                   Any,  AtLevel),
    (&REMOVE_NO_OP, "",                               Any,  AtLevel),
    (&REWRITE_UNSAFE_SELECT, "",                      Any,  Needed("a choice must not read memory for the value that it drops")),
    (&HOIST_IF_THEN_ELSE, "",                         Any,  AtLevel),
    // Nothing may simplify after it: that would put the named values back.
    (&COMMON_SUBEXPR_ELIM_TIR, "",                    Any,  AtLevel),
    (&SKIP_ASSERT, "",                                Any,  OnRequest),
    (&VERIFY_MEMORY, "",                              Gpu,  Needed("the host must not touch GPU memory")),
    (&ANNOTATE_ENTRY_FUNC, "",                        Any,  AtLevel),
    // Barriers come after every pass that moves or merges accesses to shared memory.
    (&THREAD_SYNC, "'shared'",                        Gpu,  Needed("threads that share memory need barriers")),
    (&THREAD_SYNC, "'shared.dyn'",                    Gpu,  Needed("threads that share memory need barriers")),
    (&THREAD_SYNC, "'warp'",                          Gpu,  Needed("threads that share memory need barriers")),
    (&INFER_FRAGMENT, "",                             Cuda, AtLevel),
    (&LOWER_THREAD_ALLREDUCE, "",                     Gpu,  Needed("an all-reduce must become shuffles or shared memory")),
    (&LOWER_WARP_MEMORY, "",                          Gpu,  Needed("`warp` memory must become registers or shared memory")),
    (&INJECT_PTX_ASYNC_COPY, "",                      Cuda, AtLevel),
    (&ANNOTATE_DEVICE_REGIONS, "",                    Any,  Needed("device code must be marked")),
    // The API passes still need the host function's device.
    (&SPLIT_HOST_DEVICE, "keep_target=True",          Any,  Needed("each kernel must be a function")),
    // A launch has one size for all of a kernel's dynamic shared memory.
    (&MERGE_SHARED_MEMORY_ALLOCATIONS, "",            Gpu,  Needed("a kernel has one piece of dynamic shared memory")),
    (&MAKE_UNPACKED_API, "",                          Any,  OnRequest),
    (&MAKE_PACKED_API, "",                            Any,  AtLevel),
    (&LOWER_DEVICE_KERNEL_LAUNCH, "",                 Any,  Needed("calls to kernels must become launches")),
];
