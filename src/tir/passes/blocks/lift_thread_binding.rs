//! LiftThreadBinding: binds each tag once, at the innermost loop around all of its uses in a kernel.

use super::kernel_threads::{Destination, merge};
use crate::base::pass::{Pass, PassOver};
use crate::tir::ir::Function;

pub static LIFT_THREAD_BINDING: PassOver<Function> = Pass {
    details: "The `T.thread_binding` loops of a kernel that have one tag become one loop, in the innermost loop around \
        them all, with all their annotations. It has the largest extent, and the body of a shorter loop gets a test. \
        Virtual threads merge only where one is inside another.",
    ..Pass::new(
        "LiftThreadBinding",
        "Binds each thread tag once, around all of its uses in a kernel.",
        |function, _, diagnostics| merge(function, Destination::CommonLoop, diagnostics),
    )
};
