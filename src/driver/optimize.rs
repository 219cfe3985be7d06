//! The passes that take Relay to fused groups on their devices, and on to what the virtual machine runs.

use super::plan::Only::*;
use super::plan::Step;
use super::plan::When::*;
use super::table::*;

/// The passes that leave arithmetic on weights for FoldConstant.
static CHANGE_WEIGHTS: &[&super::Pass] = &[
    &BACKWARD_FOLD_SCALE_AXIS,
    &FORWARD_FOLD_SCALE_AXIS,
    &COMBINE_PARALLEL_CONV2D,
    &COMBINE_PARALLEL_DENSE,
    &COMBINE_PARALLEL_BATCH_MATMUL,
    &ALTER_OP_LAYOUT,
];

#[rustfmt::skip]
pub(super) static STEPS: &[Step] = &[
    (&REMOVE_UNUSED_FUNCTIONS, "",                   Any, AtLevel),
    // It comes ahead of what changes which values are shared, which decides where a copy may go.
    (&PLAN_DEVICES, "",                              Any, Needed("every value must have a device")),
    (&INLINE, "",                                    Any, AtLevel),
    (&DEFUSE_OPS, "",                                Any, OnRequest),
    // No later pass looks through a let, or through an annotation. PlanDevices drops those that say nothing new.
    (&TO_GRAPH_NORMAL_FORM, "keep_captured=True",    Any, AtLevel),
    (&PLAN_DEVICES, "",                              Any, After(&[&INLINE, &DEFUSE_OPS, &TO_GRAPH_NORMAL_FORM])),
    (&SIMPLIFY_INFERENCE, "subtract_mean=True",      Any, AtLevel),
    // The passes that follow know a bias best as an `add`.
    (&CANONICALIZE_OPS, "",                          Any, AtLevel),
    (&CONVERT_LAYOUT, "",                            Any, OnRequest),
    (&ELIMINATE_COMMON_SUBEXPR, "",                  Any, AtLevel),
    // A scale can be moved only once its values are known.
    (&FOLD_CONSTANT, "",                             Any, AtLevelOrFor(&[&BACKWARD_FOLD_SCALE_AXIS, &FORWARD_FOLD_SCALE_AXIS])),
    (&BACKWARD_FOLD_SCALE_AXIS, "check_values=True", Any, AtLevel),
    (&FORWARD_FOLD_SCALE_AXIS, "check_values=True",  Any, AtLevel),
    (&COMBINE_PARALLEL_CONV2D, "",                   Any, AtLevel),
    (&COMBINE_PARALLEL_DENSE, "to_batch=False",      Any, AtLevel),
    (&COMBINE_PARALLEL_BATCH_MATMUL, "",             Any, AtLevel),
    // It comes after the passes that know only plain layouts.
    (&ALTER_OP_LAYOUT, "",                           Any, AtLevel),
    (&FOLD_CONSTANT, "",                             Any, After(CHANGE_WEIGHTS)),
    // It joins the transforms that AlterOpLayout has added with the program's own.
    (&SIMPLIFY_EXPR, "reassociate_floats=False",     Any, AtLevel),
    // It comes after EliminateCommonSubexpr, which would undo it.
    (&CANONICALIZE_CAST, "",                         Any, AtLevel),
    (&FAST_MATH, "",                                 Any, AtLevel),
    (&DEAD_CODE_ELIMINATION, "",                     Any, OnRequest),
    (&TO_BASIC_BLOCK_NORMAL_FORM, "",                Any, OnRequest),
    (&PLAN_DEVICES, "",                              Any, Needed("what the passes have added must have a device")),
    (&FUSE_OPS, "",                                  Any, Needed("each operator must be in a group, which becomes a kernel")),
    (&LOWER_TE, "",                                  Any, Needed("the back ends take TIR")),
    (&TO_A_NORMAL_FORM, "",                          Any, ForVm(&Always("each value must have a variable, so that it can be freed"))),
    (&MANIFEST_ALLOC, "",                            Any, ForVm(&Needed("each result must have its memory"))),
    // It works out the shapes that ManifestAlloc has asked of tensors whose sizes are known.
    (&FOLD_CONSTANT, "",                             Any, ForVm(&AtLevel)),
    (&MEMORY_PLAN, "",                               Any, ForVm(&AtLevel)),
    (&MANIFEST_LIFETIMES, "",                        Any, ForVm(&Always("memory must be freed after its last use"))),
];
