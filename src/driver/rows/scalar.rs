//! The rows for the passes that simplify expressions and conditions.

use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::passes::scalar::*;

const fn flag(name: &'static str, doc: &'static str) -> PassOption {
    PassOption { name, kind: OptionKind::Bool, default: Some("False"), doc }
}

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "Integer expressions take a canonical form, using the bounds of loops and the conditions around them. A branch whose condition is decided is dropped, and a let of a small integer expression is replaced by its value. Floats are folded but never reordered.",
        options: &[flag(
            "assume_no_overflow",
            "Takes signed arithmetic of 32 bits or more on the function's parameters not to overflow, as TVM does. That gives TVM's text, and changes a result that wraps around.",
        )],
        aliases: &["StmtSimplify"],
        ..pass(
            "Simplify",
            "Simplifies expressions and branches.",
            Run::Function(|function, options, _| simplify::run(function, options.flag("assume_no_overflow"))),
        )
    },
    Pass {
        details: "Those are loops with no iterations, empty loops and branches, values that are computed for no effect, a store of an element to itself, and lets that nothing uses.",
        ..pass(
            "RemoveNoOp",
            "Removes statements that do nothing.",
            Run::Function(|function, _, _| remove_no_op::run(function)),
        )
    },
    Pass {
        level: 2,
        details: "It splits at the comparisons in `T.likely`, or at all of them in a loop marked `pragma_loop_partition_hint`, and replaces each that a part decides with its value. Loops bound to threads are not split. It removes every `T.likely`.",
        options: &[
            flag("partition_const_loop", "Splits loops with constant bounds too."),
            flag("no_unroll_loop_with_extent_one", "Keeps a part with one iteration as a loop."),
        ],
        ..pass(
            "LoopPartition",
            "Splits a loop where a condition in it changes.",
            Run::Function(|function, options, _| {
                let options = loop_partition::Options {
                    splits_constant_loops: options.flag("partition_const_loop"),
                    keeps_single_iterations: options.flag("no_unroll_loop_with_extent_one"),
                };
                loop_partition::run(function, options)
            }),
        )
    },
    Pass {
        level: 2,
        details: "The branch must be all that those loops do, and its condition must read no memory and no thread's index. Simplify and RemoveNoOp are then applied.",
        ..pass(
            "HoistIfThenElse",
            "Moves a branch out of the loops that do not change its condition.",
            Run::Function(|function, _, _| hoist_if_then_else::run(function)),
        )
    },
    Pass {
        details: "A `T.Select` may compute both its values. It becomes a `T.if_then_else` if one of them reads memory, has an effect, or divides by an integer that is not a constant.",
        ..pass(
            "RewriteUnsafeSelect",
            "Makes a choice compute only the value that it chooses, where the other could fail.",
            Run::Function(|function, _, _| rewrite_unsafe_select::run(function)),
        )
    },
    Pass {
        level: 2,
        details: "Each gets a let named `cse_var_N`. Nothing that reads memory, calls a function or could divide by zero is named, and nothing leaves a loop or the only branch that computes it.",
        options: &[flag("identify_equiv_terms", "Takes two expressions to be the same if they simplify to the same.")],
        aliases: &["CommonSubexprElim"],
        ..pass(
            "CommonSubexprElimTIR",
            "Computes repeated arithmetic once.",
            Run::Function(|function, options, _| {
                common_subexpressions::run(function, options.flag("identify_equiv_terms"))
            }),
        )
    },
];
