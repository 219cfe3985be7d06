//! The passes that take Relay to fused groups on their devices.

use super::plan::Only::*;
use super::plan::Step;
use super::plan::When::*;

/// The passes that leave arithmetic on weights for FoldConstant.
const CHANGE_WEIGHTS: &[&str] = &[
    "BackwardFoldScaleAxis",
    "ForwardFoldScaleAxis",
    "CombineParallelConv2D",
    "CombineParallelDense",
    "CombineParallelBatchMatmul",
    "AlterOpLayout",
];

#[rustfmt::skip]
pub(super) const STEPS: &[Step] = &[
    ("RemoveUnusedFunctions",                    Any, AtLevel),
    // It comes ahead of what changes which values are shared, which decides where a copy may go.
    ("PlanDevices",                              Any, Needed("every value must have a device")),
    ("Inline",                                   Any, AtLevel),
    ("DefuseOps",                                Any, OnRequest),
    // No later pass looks through a let, or through an annotation. PlanDevices drops those that say nothing new.
    ("ToGraphNormalForm(keep_captured=True)",    Any, AtLevel),
    ("PlanDevices",                              Any, After(&["Inline", "DefuseOps", "ToGraphNormalForm"])),
    ("SimplifyInference(subtract_mean=True)",    Any, AtLevel),
    // The passes that follow know a bias best as an `add`.
    ("CanonicalizeOps",                          Any, AtLevel),
    ("ConvertLayout",                            Any, OnRequest),
    ("EliminateCommonSubexpr",                   Any, AtLevel),
    // A scale can be moved only once its values are known.
    ("FoldConstant",                             Any, AtLevelOrFor(&["BackwardFoldScaleAxis", "ForwardFoldScaleAxis"])),
    ("BackwardFoldScaleAxis(check_values=True)", Any, AtLevel),
    ("ForwardFoldScaleAxis(check_values=True)",  Any, AtLevel),
    ("CombineParallelConv2D",                    Any, AtLevel),
    ("CombineParallelDense(to_batch=False)",     Any, AtLevel),
    ("CombineParallelBatchMatmul",               Any, AtLevel),
    // It comes after the passes that know only plain layouts.
    ("AlterOpLayout",                            Cpu, AtLevel),
    ("FoldConstant",                             Any, After(CHANGE_WEIGHTS)),
    // It joins the transforms that AlterOpLayout has added with the program's own.
    ("SimplifyExpr(reassociate_floats=False)",   Any, AtLevel),
    // It comes after EliminateCommonSubexpr, which would undo it.
    ("CanonicalizeCast",                         Any, AtLevel),
    ("FastMath",                                 Any, AtLevel),
    ("DeadCodeElimination",                      Any, OnRequest),
    ("ToBasicBlockNormalForm",                   Any, OnRequest),
    ("PlanDevices",                              Any, Needed("what the passes have added must have a device")),
    ("FuseOps",                                  Any, Needed("each operator must be in a group, which becomes a kernel")),
    ("LowerTE",                                  Any, Needed("the back ends take TIR")),
];
