//! The rows for the passes that lower what threads do together.

use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::passes::gpu::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "A statement on which the virtual threads of a `vthread` launch differ is repeated for each of them, and the rest run once. An allocation whose contents differ gets a copy for each. If they may touch one another's elements, or such an allocation is not flat and of constant size, the launch becomes a serial loop. A `cthread` launch stays as it is.",
        needs: "no blocks inside the virtual threads",
        ..pass(
            "InjectVirtualThread",
            "Makes each thread do the work of its virtual threads.",
            Run::Module(|module, _, diagnostics| virtual_threads::run(module, diagnostics)),
        )
    },
    Pass {
        details: "Afterwards a block's threads give the results that they would in lock-step. A barrier parts a read from a write unless each thread stays with an element of its own, and parts two writes that different threads may make to one element. A store that reads what another thread overwrites in it is split around a barrier. Under a condition or in a loop on which a block's threads differ, no barrier can go, and one that is really needed there is a `divergent-barrier` error. `T.tvm_thread_invariant` promises that they agree. Two calls that are both handed pointers are parted only if one reads and the other writes.",
        options: &[PassOption {
            name: "storage_scope",
            kind: OptionKind::Choice(&["shared", "shared.dyn", "warp"]),
            default: None,
            doc: "The scope of the memory to guard.",
        }],
        needs: "no blocks inside the kernels that use that memory",
        ..pass(
            "ThreadSync",
            "Adds the barriers that shared memory needs.",
            Run::Function(|function, options, diagnostics| {
                thread_sync::run(function, options.choice("storage_scope"), diagnostics)
            }),
        )
    },
    Pass {
        details: "On CUDA, ROCm and Metal, neighbouring threads that fit a warp, or fill whole warps, use shuffles. Any other reduction is a tree in shared memory, with a barrier after each level. It is a `divergent-barrier` error if only some of the threads that must wait for one another reach the call.",
        needs: "a target, and constant extents for the threads of a block",
        changes_floats: true,
        ..pass(
            "LowerThreadAllreduce",
            "Replaces `T.tvm_thread_allreduce` with shuffles, shared memory and barriers.",
            Run::Function(|function, _, diagnostics| all_reduce::run(function, diagnostics)),
        )
    },
    Pass {
        details: "The elements are dealt out to the registers of the threads along `threadIdx.x`, and a read of another thread's element becomes a shuffle. If the target has no shuffles, or a thread writes another's element, or the owner may not reach a read, the memory becomes `shared` instead, with the barriers that it needs. The offsets that `T.ptx_mma`, `T.ptx_mma_sp`, `T.ptx_ldmatrix`, `T.mma_fill` and `T.mma_store` take become register numbers. Handing `warp` memory to any other call is an error.",
        needs: "a target, and flat buffers",
        ..pass(
            "LowerWarpMemory",
            "Replaces `warp` memory with registers and shuffles.",
            Run::Function(|function, _, diagnostics| warp_memory::run(function, diagnostics)),
        )
    },
    Pass {
        details: "It replaces a store to shared memory of 4, 8 or 16 contiguous, aligned bytes of global memory, or of `T.if_then_else` of those and zero. Other stores stay as they are, and the attribute is removed. The offsets of the call count the elements of its pointers.",
        ..pass(
            "InjectPTXAsyncCopy",
            "Turns the copies in an `async_scope` into `T.ptx_cp_async`.",
            Run::Function(|function, _, _| async_copy::run(function)),
        )
    },
];
