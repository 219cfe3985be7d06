//! The rows for the passes that lower blocks and their buffers.

use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::passes::blocks::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "The outer loops of each nest, for as long as their iterations are shown to be independent, are fused and split into `blockIdx.x` and `threadIdx.x`. A block has at most the target's `max_num_threads`. Beyond 256 blocks, or with a symbolic size, each thread takes several iterations. A nest with no such loop runs in one thread. Nests that have a binding, functions marked `tir.is_scheduled` and functions for a CPU stay as they are.",
        needs: "a target on every function",
        ..pass(
            "DefaultGPUSchedule",
            "Binds the loops of unscheduled GPU functions to threads.",
            Run::Function(|function, _, diagnostics| default_gpu_schedule::run(function, diagnostics)),
        )
    },
    Pass {
        details: "Each thread reduces its own steps, `T.tvm_thread_allreduce` combines the threads' results, and the first thread stores the total where the block's `T.where` lets it start. A `local` result is stored by every thread. The update is `+`, `*`, `T.min`, `T.max`, `and`, `or`, or a choice by `T.Select` such as an argmax. Floats are combined in another order, a choice that does not break ties may settle one differently, and a reduction over a symbolic size of zero stores its starting value.",
        needs: "each such block last in its reduction's serial loops, with only threads and loops of one iteration among those",
        changes_floats: true,
        ..pass(
            "LowerCrossThreadReduction",
            "Turns reductions over `threadIdx` into all-reduces.",
            Run::Function(|function, _, diagnostics| lower_cross_thread_reduction::run(function, diagnostics)),
        )
    },
    Pass {
        needs: "no reduction across threads into `local` memory",
        ..pass(
            "LowerInitBlock",
            "Turns each `T.init` into a test that every reduction axis is at its start.",
            Run::Function(|function, _, diagnostics| lower_init_block::run(function, diagnostics)),
        )
    },
    Pass {
        details: "A buffer from `T.alloc_buffer` moves to the innermost loop or block around all its uses, and one with no use is removed. It enters a loop only if each read is shown to follow a write of its element in the same iteration, or if the iterations touch separate elements. It stays outside the loops of an opaque axis that indexes it, and a `global` buffer stays outside kernels. A call that is given a pointer is taken to touch what its block's `T.reads` and `T.writes` say.",
        ..pass(
            "PlanAndUpdateBufferAllocationLocation",
            "Moves each block's allocations inwards, to where they are used.",
            Run::Function(|function, _, _| plan_buffer_allocation::run(function)),
        )
    },
    Pass {
        details: "An axis whose value reads memory that the function writes becomes a let instead.",
        needs: "no `T.init`, and no reduction across threads",
        ..pass(
            "ConvertBlocksToOpaque",
            "Replaces the axes of every block with their values.",
            Run::Function(|function, _, diagnostics| convert_blocks_to_opaque::run(function, diagnostics)),
        )
    },
    Pass {
        details: "The `T.thread_binding` loops of a kernel that have one tag become one loop, in the innermost loop around them all, with all their annotations. It has the largest extent, and the body of a shorter loop gets a test. Virtual threads merge only where one is inside another.",
        ..pass(
            "LiftThreadBinding",
            "Binds each thread tag once, around all of its uses in a kernel.",
            Run::Function(|function, _, diagnostics| lift_thread_binding::run(function, diagnostics)),
        )
    },
    Pass {
        details: "Indices are shifted to match, and `buffer_dim_align` annotations become strides. A `shared` buffer keeps room for all the threads of a block. A dimension whose indices depend on written memory stays whole. A buffer with an alias stays as it is, and one whose pointer is passed to a call loses at most its end. A region that its block lists in `explicit_read_region` or `explicit_write_region` is trusted in place of the accesses.",
        options: &[PassOption {
            name: "is_strict",
            kind: OptionKind::Bool,
            default: Some("True"),
            doc: "Keeps the box within the old shape. Without it, a buffer grows to hold indices outside that shape.",
        }],
        ..pass(
            "CompactBufferAllocation",
            "Shrinks each allocated buffer to the box that its scope touches.",
            Run::Function(|function, options, _| compact_buffer_allocation::run(function, options.flag("is_strict"))),
        )
    },
    Pass {
        details: "Launches become `T.thread_binding` loops too. Each has the largest extent of its tag, and the body of a shorter loop gets a test. A loop's annotations stay in its place, on the loop inside it or on a new one of one iteration. A virtual thread does not move past other statements, and a plain `vthread` is not merged.",
        needs: "extents that do not depend on what the kernel computes",
        ..pass(
            "UnifyThreadBinding",
            "Binds each thread tag once, at the top of its kernel.",
            Run::Function(|function, _, diagnostics| unify_thread_binding::run(function, diagnostics)),
        )
    },
    Pass {
        details: "The matched buffer's pointer, and the variables in its shape, strides and offset, take their values from the source. A type, scope, size or stride that contradicts the source is an error.",
        ..pass(
            "LowerMatchBuffer",
            "Replaces each block's `T.match_buffer` with accesses to its source.",
            Run::Function(|function, _, diagnostics| lower_match_buffer::run(function, diagnostics)),
        )
    },
    Pass {
        details: "A block leaves its allocations, and its `T.where` as an `if`. A bound loop becomes `T.launch_thread`, a loop of one iteration with no annotations is removed, and each `pragma_` annotation becomes a `T.attr`. The other annotations of blocks and bound loops are dropped.",
        needs: "blocks with no axes, `T.init` or `T.match_buffer`",
        ..pass(
            "LowerOpaqueBlock",
            "Removes every block, and turns bound loops into launches.",
            Run::Function(|function, _, diagnostics| lower_opaque_block::run(function, diagnostics)),
        )
    },
    Pass {
        details: "Strides and offsets become part of the index, and each axis separator starts another dimension. Parameters keep their shapes, and are accessed through flat views. `bool` is stored as `int8`. A constant size beyond `int32` gets `int64` indices. Declarations of buffers are removed.",
        needs: "no `T.match_buffer` in a block",
        ..pass(
            "FlattenBuffer",
            "Gives every access one index.",
            Run::Function(|function, _, diagnostics| flatten_buffer::run(function, diagnostics)),
        )
    },
];
