//! The rows for the passes that decide where allocations live.

use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::passes::storage::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        level: 1,
        details: "An allocation moves to the start of its function, kernel or parallel loop, unless its size is not known there, and an unused one is removed. A later allocation reuses the memory of a dead one, and an elementwise result overwrites the input that it uses last. Reused shared memory relies on a later ThreadSync, so none is reused in a kernel that already has barriers, or where only some threads go. The allocations of a tagged scope, such as `local.L0A`, become one. Memory that is only accessed in whole, aligned vectors gets the vector as its element type.",
        options: &[PassOption {
            name: "merge_static_smem",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Reuses no dead memory, and leaves that to MergeSharedMemoryAllocations.",
        }],
        needs: "flat buffers and no blocks, or else it leaves their memory alone",
        ..pass(
            "StorageRewrite",
            "Moves allocations outwards, and reuses their memory.",
            Run::Function(|function, options, _| reuse::run(function, !options.flag("merge_static_smem"))),
        )
    },
    Pass {
        details: "The `shared.dyn` allocations of a kernel become one of bytes, in which those that are never live together overlap. The pass adds the barriers that the overlaps need. If one of them would be under a condition on which a block's threads differ, nothing in that kernel overlaps.",
        options: &[PassOption {
            name: "merge_static_smem",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Merges the `shared` allocations too, into one of their own.",
        }],
        ..pass(
            "MergeSharedMemoryAllocations",
            "Gives each kernel one allocation of dynamic shared memory.",
            Run::Function(|function, options, diagnostics| {
                merge_shared::run(function, options.flag("merge_static_smem"), diagnostics)
            }),
        )
    },
];
