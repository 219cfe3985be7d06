//! The rows for the passes that make a Relay program faster.

use crate::pipeline::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::relay::passes::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "`nn.batch_norm` becomes a multiplication and an addition. `nn.layer_norm`, `nn.instance_norm`, `nn.group_norm` and `nn.l2_normalize` become reductions and arithmetic.",
        changes_floats: true,
        ..pass(
            "SimplifyInference",
            "Writes normalisations as arithmetic, and removes dropout.",
            Run::Relay(|module, _, _| simplify_inference::run(module)),
        )
    },
    Pass {
        aliases: &["OpFusion"],
        level: 1,
        details: "A group is a function with `Primitive=1` and one result. A convolution, a product of matrices or a pool takes the elementwise operators after it, a reduction takes those before it, and operators that only move elements join each other. Nothing is fused across a let, a branch, `on_device`, `device_copy` or `annotation.stop_fusion`, which is removed. The `memory.*` and `vm.*` operators stay outside every group.",
        options: &[
            PassOption {
                name: "fuse_opt_level",
                kind: OptionKind::Level,
                default: Some("-1"),
                doc: "At 0 each operator is a group of its own. -1 stands for the `-O` level.",
            },
            PassOption {
                name: "max_depth",
                kind: OptionKind::Count,
                default: Some("256"),
                doc: "The most operators, tuples and scalars in one group.",
            },
        ],
        ..pass(
            "FuseOps",
            "Puts operators into groups that each become one kernel.",
            Run::Relay(|module, options, diagnostics| {
                let max_size = if options.level("fuse_opt_level") == 0 { 1 } else { options.count("max_depth") };
                diagnostics.extend(fuse_ops::run(module, max_size).err());
            }),
        )
    },
    Pass {
        level: 3,
        details: "A call whose arguments have effects is left, since those must keep their order.",
        ..pass(
            "DefuseOps",
            "Replaces each fused group with its operators.",
            Run::Relay(|module, _, _| defuse_ops::run(module)),
        )
    },
];
