//! UnifyThreadBinding: binds each tag once, at the top of its kernel.

use super::kernel_threads::{Destination, merge};
use crate::base::pass::{Pass, PassOver};
use crate::tir::ir::Function;

pub static UNIFY_THREAD_BINDING: PassOver<Function> = Pass {
    details: "Launches become `T.thread_binding` loops too. Each has the largest extent of its tag, and the body of a \
        shorter loop gets a test. A loop's annotations stay in its place, on the loop inside it or on a new one of one \
        iteration. A virtual thread does not move past other statements, and a plain `vthread` is not merged.",
    needs: "extents that do not depend on what the kernel computes",
    ..Pass::new(
        "UnifyThreadBinding",
        "Binds each thread tag once, at the top of its kernel.",
        |function, _, diagnostics| merge(function, Destination::Top, diagnostics),
    )
};
