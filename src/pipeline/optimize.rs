//! The passes that take Relay to fused groups on their devices.

use super::plan::Only::*;
use super::plan::Step;
use super::plan::When::*;

#[rustfmt::skip]
pub(super) const STEPS: &[Step] = &[
    ("RemoveUnusedFunctions",                 Any, AtLevel),
    ("Inline",                                Any, AtLevel),
    ("DefuseOps",                             Any, OnRequest),
    // No later pass looks through a let, or through an annotation. PlanDevices drops those that say nothing new.
    ("ToGraphNormalForm(keep_captured=True)", Any, AtLevel),
    ("PlanDevices",                           Any, Needed("every value must have a device")),
    ("SimplifyInference",                     Any, AtLevel),
    ("FoldConstant",                          Any, AtLevel),
    ("DeadCodeElimination",                   Any, OnRequest),
    ("PlanDevices",                           Any, Needed("what the passes have added must have a device")),
    ("FuseOps",                               Any, Needed("each operator must be in a group, which becomes a kernel")),
];
