//! The rows for the passes that make a Relay program faster.

use crate::base::Target;
use crate::driver::request::Options;
use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::relay::ir::Module;
use crate::relay::passes::combine_parallel::Combine;
use crate::relay::passes::*;

const KEEP: PassOption = PassOption {
    name: "keep",
    kind: OptionKind::Strings,
    default: Some("[]"),
    doc: "The operators whose calls are left as they are.",
};

const BRANCHES: PassOption = PassOption {
    name: "min_num_branches",
    kind: OptionKind::Count,
    default: Some("3"),
    doc: "The fewest calls that are combined.",
};

const CHECK_VALUES: PassOption = PassOption {
    name: "check_values",
    kind: OptionKind::Bool,
    default: Some("False"),
    doc: "Moves a scale only into a constant weight of 32 or 64 bits that it cannot make overflow or underflow, and only past a constant bias that is at most 256 before and after. The pipeline sets it.",
};

const COMBINES: &str = "The calls must have static shapes and the same attributes, and be in the same branch of the program. Elementwise operators that follow every one of them are combined too. At most 64 calls become one.";

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "`nn.batch_norm` becomes a multiplication and an addition. `nn.layer_norm`, `nn.instance_norm`, `nn.group_norm` and `nn.l2_normalize` become reductions and arithmetic. For 16-bit data these are in `float32`.",
        options: &[
            KEEP,
            PassOption {
                name: "subtract_mean",
                kind: OptionKind::Bool,
                default: Some("False"),
                doc: "Has a batch norm subtract its mean before it scales, so that a large mean gives no noise. The pipeline sets it.",
            },
        ],
        changes_floats: true,
        ..pass(
            "SimplifyInference",
            "Writes normalisations as arithmetic, and removes dropout.",
            Run::Relay(|module, options, _| {
                simplify_inference::run(module, options.strings("keep"), options.flag("subtract_mean"))
            }),
        )
    },
    Pass {
        aliases: &["OpFusion"],
        level: 1,
        details: "A group is a function with `Primitive=1` and one result. A convolution, a product of matrices or a pool takes the elementwise operators after it, a reduction takes those before it, and operators that only move elements join each other. Nothing is fused across a let, a branch, `on_device`, `device_copy` or `annotation.stop_fusion`, which is removed. The `memory.*` and `vm.*` operators stay outside every group, and so does taking a field from a tuple of more than 256.",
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
    Pass {
        level: 2,
        details: "It joins casts, reshapes, transposes and layout transforms that follow each other, and additions or multiplications by constants. It drops `x + 0` and `x * 1`, uses a scalar for a filled operand, gives the `*_like` operators their static shapes, and knows `1 / sqrt(x)` and the square of a sum of integers.",
        options: &[PassOption {
            name: "reassociate_floats",
            kind: OptionKind::Bool,
            default: Some("True"),
            doc: "Also regroups the constants in `(x + a) + b`, `(x * a) * b` and `(x + a) * b` for floats, as TVM does. That can turn a finite result into infinity, zero or noise, so the pipeline turns it off.",
        }],
        changes_floats: true,
        ..pass(
            "SimplifyExpr",
            "Replaces operators in a row with fewer.",
            Run::Relay(|module, options, _| simplify_expr::run(module, options.flag("reassociate_floats"))),
        )
    },
    Pass {
        level: 3,
        details: "The scale must be a finite constant with one value, or one for each channel. It passes a bias, a sum of two such branches, and a ReLU if none of it is negative.",
        options: &[CHECK_VALUES],
        changes_floats: true,
        ..pass(
            "BackwardFoldScaleAxis",
            "Moves a scale that follows a convolution or a dense layer into its weight.",
            Run::Relay(|module, options, _| fold_scale_axis::backward(module, options.flag("check_values"))),
        )
    },
    Pass {
        level: 3,
        details: "The scale must be a finite constant with one value, or one for each channel, and every use of the product must lead to a weight. It passes a ReLU if none of it is negative, and a bias if none of it is near zero.",
        options: &[CHECK_VALUES],
        changes_floats: true,
        ..pass(
            "ForwardFoldScaleAxis",
            "Moves a scale that comes before a convolution or a dense layer into its weight.",
            Run::Relay(|module, options, _| fold_scale_axis::forward(module, options.flag("check_values"))),
        )
    },
    Pass {
        level: 3,
        details: "The pipeline lists the halves, and this name requires or disables both.",
        options: &[CHECK_VALUES],
        changes_floats: true,
        ..pass(
            "FoldScaleAxis",
            "Runs BackwardFoldScaleAxis, ForwardFoldScaleAxis and FoldConstant.",
            Run::Relay(|module, options, diagnostics| {
                fold_scale_axis::backward(module, options.flag("check_values"));
                fold_scale_axis::forward(module, options.flag("check_values"));
                diagnostics.extend(fold_constant::run(module).err());
            }),
        )
    },
    Pass {
        level: 3,
        details: "A float32 `nn.conv2d` on a CPU, with static shapes and either one group or one for each channel, becomes `nn.contrib_conv2d_NCHWc`. The block of output channels is the largest power of two that divides them, from 4 up to the width of a register tile (32 for AVX-512, 16 for AVX and NEON, 8 for SSE), and a call with no such block is left. That of input channels is chosen likewise, or else is all of them if there are under 16, or else 1. The layout is carried on as ConvertLayout does.",
        options: &[
            PassOption {
                name: "target",
                kind: OptionKind::Target,
                default: Some("'llvm'"),
                doc: "The target of the calls that no annotation places.",
            },
            KEEP,
        ],
        changes_floats: true,
        ..pass(
            "AlterOpLayout",
            "Puts the channels of convolutions in blocks that fill a CPU's vectors.",
            Run::Relay(|module, options, _| {
                layout::alter(module, options.target("target").unwrap_or(&Target::llvm()), options.strings("keep"))
            }),
        )
    },
    Pass {
        level: 3,
        details: "The new layout is carried on through elementwise operators, pools, reductions, norms, slices, `nn.pad`, `split` and `concatenate`, and is changed back where an operator needs the old one. Transforms that meet cancel or merge. A call is left if a block does not divide its axis.",
        options: &[
            PassOption {
                name: "desired_layouts",
                kind: OptionKind::Table,
                default: Some("{}"),
                doc: "For each convolution, pool or resize, the layout of its data and then of its kernel, as in `{'nn.conv2d': ['NHWC', 'default']}`.",
            },
            KEEP,
        ],
        changes_floats: true,
        ..pass(
            "ConvertLayout",
            "Gives operators the layouts that you name.",
            Run::Relay(|module, options, diagnostics| {
                diagnostics
                    .extend(layout::convert(module, options.table("desired_layouts"), options.strings("keep")).err())
            }),
        )
    },
    Pass {
        level: 3,
        options: &[KEEP],
        ..pass(
            "CanonicalizeOps",
            "Writes `nn.bias_add` as `add`.",
            Run::Relay(|module, options, _| canonicalize::ops(module, options.strings("keep"))),
        )
    },
    Pass {
        level: 3,
        details: "Each copy can then be fused with its user, so that only the narrow tensor is stored.",
        ..pass(
            "CanonicalizeCast",
            "Repeats a widening cast for each elementwise user.",
            Run::Relay(|module, _, _| canonicalize::casts(module)),
        )
    },
    Pass {
        level: 3,
        details: "Calls on different devices, or in branches of which neither holds the other, stay apart.",
        ..pass(
            "EliminateCommonSubexpr",
            "Computes equal calls once.",
            Run::Relay(|module, _, diagnostics| diagnostics.extend(common_subexpr::run(module).err())),
        )
    },
    Pass {
        level: 4,
        details: COMBINES,
        options: &[BRANCHES, KEEP],
        changes_floats: true,
        ..pass(
            "CombineParallelConv2D",
            "Makes one convolution of those that share their data.",
            Run::Relay(|module, options, _| combine(module, options, Combine::Conv2d)),
        )
    },
    Pass {
        level: 4,
        details: COMBINES,
        options: &[
            BRANCHES,
            PassOption {
                name: "to_batch",
                kind: OptionKind::Bool,
                default: Some("True"),
                doc: "Makes an `nn.batch_matmul` of layers with equal shapes, instead of one wider layer.",
            },
            KEEP,
        ],
        changes_floats: true,
        ..pass(
            "CombineParallelDense",
            "Makes one product of the dense layers that share their data.",
            Run::Relay(|module, options, _| {
                combine(module, options, if options.flag("to_batch") { Combine::DenseToBatch } else { Combine::Dense })
            }),
        )
    },
    Pass {
        level: 4,
        details: COMBINES,
        options: &[BRANCHES, KEEP],
        changes_floats: true,
        ..pass(
            "CombineParallelBatchMatmul",
            "Makes one `nn.batch_matmul` of those that share their first operand.",
            Run::Relay(|module, options, _| combine(module, options, Combine::BatchMatmul)),
        )
    },
    Pass {
        level: 4,
        options: &[KEEP],
        changes_floats: true,
        ..pass(
            "FastMath",
            "Uses the `fast_` forms of `exp`, `erf`, `tanh` and `nn.softmax`, which a back end may approximate.",
            Run::Relay(|module, options, _| canonicalize::fast_math(module, options.strings("keep"))),
        )
    },
    Pass {
        level: 1,
        ..pass(
            "ToBasicBlockNormalForm",
            "Gives a let to each value that is computed outside a branch or closure that uses it.",
            Run::Relay(|module, _, diagnostics| diagnostics.extend(to_basic_blocks::run(module).err())),
        )
    },
];

fn combine(module: &mut Module, options: &Options, how: Combine) {
    if options.strings("keep").iter().all(|name| name != how.op()) {
        combine_parallel::run(module, how, options.count("min_num_branches"));
    }
}
