//! The passes that take scheduled TIR down to host code and kernels.

use super::plan::Only::*;
use super::plan::Step;
use super::plan::When::*;

#[rustfmt::skip]
pub(super) const STEPS: &[Step] = &[
    ("PlaceFunctions",                        Gpu,  Needed("what the host calls must be compiled for the host")),
    ("BindTarget",                            Any,  Needed("later passes ask for the target")),
    ("InlinePrivateFunctions",                Any,  OnRequest),
    ("DefaultGPUSchedule",                    Gpu,  OnRequest),
    // It needs the blocks' axes and `T.init`, which the next three steps remove.
    ("LowerCrossThreadReduction",             Gpu,  Needed("threads must combine their parts of a reduction")),
    ("LowerInitBlock",                        Any,  Needed("`T.init` must become a branch")),
    ("PlanAndUpdateBufferAllocationLocation", Any,  Needed("a thread's buffers must be allocated inside it")),
    ("ConvertBlocksToOpaque",                 Any,  Needed("axes must become loop variables")),
    ("LiftThreadBinding",                     Gpu,  Needed("each kernel must have its threads outermost")),
    // It sees which loops are threads, so it comes before they are unified.
    ("CompactBufferAllocation",               Any,  Needed("a thread's buffers must shrink to what it touches")),
    ("UnifyThreadBinding",                    Any,  Needed("each thread tag must have one variable")),
    ("LowerMatchBuffer",                      Any,  Needed("views must become accesses to their sources")),
    ("Simplify",                              Any,  AtLevel),
    ("LowerOpaqueBlock",                      Any,  Needed("blocks must become allocations and branches")),
    // It needs each dimension's index, which the next step removes.
    ("InsertChecks",                          Any,  ForBackEnd),
    ("FlattenBuffer",                         Any,  Needed("each access must have one index")),
    ("BF16ComputeLegalize(keep_nan=True)",    Any,  OnRequest),
    ("NarrowDataType(target_bits=32)",        Any,  AtLevel),
    ("Simplify",                              Any,  AtLevel),
    ("LoopPartition",                         Any,  AtLevel),
    ("VectorizeLoop",                         Any,  AtLevel),
    ("InjectVirtualThread",                   Any,  Needed("virtual threads must become loops")),
    // It comes before unrolling, which would multiply the allocations that it plans.
    ("StorageRewrite",                        Any,  AtLevel),
    ("UnrollLoop",                            Any,  AtLevel),
    ("Simplify",                              Any,  AtLevel),
    ("RemoveNoOp",                            Any,  AtLevel),
    ("RewriteUnsafeSelect",                   Any,  Needed("a choice must not read memory for the value that it drops")),
    ("HoistIfThenElse",                       Any,  AtLevel),
    // Nothing may simplify after it: that would put the named values back.
    ("CommonSubexprElimTIR",                  Any,  AtLevel),
    ("SkipAssert",                            Any,  OnRequest),
    ("VerifyMemory",                          Gpu,  Needed("the host must not touch GPU memory")),
    ("AnnotateEntryFunc",                     Any,  AtLevel),
    // Barriers come after every pass that moves or merges accesses to shared memory.
    ("ThreadSync('shared')",                  Gpu,  Needed("threads that share memory need barriers")),
    ("ThreadSync('shared.dyn')",              Gpu,  Needed("threads that share memory need barriers")),
    ("ThreadSync('warp')",                    Gpu,  Needed("threads that share memory need barriers")),
    ("LowerThreadAllreduce",                  Gpu,  Needed("an all-reduce must become shuffles or shared memory")),
    ("LowerWarpMemory",                       Gpu,  Needed("`warp` memory must become registers or shared memory")),
    ("InjectPTXAsyncCopy",                    Cuda, OnRequest),
    ("AnnotateDeviceRegions",                 Any,  Needed("device code must be marked")),
    // The API passes still need the host function's device.
    ("SplitHostDevice(keep_target=True)",     Any,  Needed("each kernel must be a function")),
    // A launch has one size for all of a kernel's dynamic shared memory.
    ("MergeSharedMemoryAllocations",          Gpu,  Needed("a kernel has one piece of dynamic shared memory")),
    ("MakeUnpackedAPI",                       Any,  OnRequest),
    ("MakePackedAPI",                         Any,  AtLevel),
    ("LowerDeviceKernelLaunch",               Any,  Needed("calls to kernels must become launches")),
];
