//! The rows for the passes that change how loops run.

use crate::base::Diagnostic;
use crate::driver::request::Options;
use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::ir::{Function, Module};
use crate::tir::passes::loops::{unroll, vectorize};

pub(super) const PASSES: &[Pass] = &[
    Pass {
        level: 1,
        details: "A statement that has no vector form, such as an `if` on the loop's variable, gets a serial loop of its own. An allocation in the loop gets an element for each lane. The whole loop becomes serial if it has a `return` or a call with effects. It also does, with a warning, if its extent is not a constant or `T.vscale()` times one, or if two iterations may touch an element that one of them writes.",
        options: &[
            PassOption {
                name: "enable_vectorize",
                kind: OptionKind::Bool,
                default: Some("True"),
                doc: "If it is false, every vectorized loop becomes serial.",
            },
            PassOption {
                name: "enable_buffer_level_predication",
                kind: OptionKind::Bool,
                default: Some("None"),
                doc: "Turns `if index < limit` into a mask on the loads and stores at `index`. If it is not given, that is done on targets with SVE.",
            },
        ],
        needs: "no blocks inside the loops",
        ..pass(
            "VectorizeLoop",
            "Replaces each `T.vectorized` loop with operations on vectors.",
            Run::Function(vectorize),
        )
    },
    Pass {
        level: 1,
        details: "Every `T.unroll` loop is unrolled, and so is a serial loop that the options choose, if every loop in it is. The attributes `pragma_auto_unroll_max_step` and `pragma_unroll_explicit` set those options for their bodies, and are removed. A `T.unroll` loop whose extent is not a constant stays, with a warning. One that would add more than about four million nodes is an error.",
        options: &[
            PassOption {
                name: "auto_max_step",
                kind: OptionKind::Count,
                default: Some("0"),
                doc: "Chooses a loop that runs at most this many stores and calls in all.",
            },
            PassOption {
                name: "auto_max_depth",
                kind: OptionKind::Count,
                default: Some("8"),
                doc: "Chooses no loop that has unrolled loops nested deeper than this in it.",
            },
            PassOption {
                name: "auto_max_extent",
                kind: OptionKind::Count,
                default: Some("0"),
                doc: "Chooses a loop of at most this many iterations, whatever its body's size.",
            },
            PassOption {
                name: "explicit_unroll",
                kind: OptionKind::Bool,
                default: Some("True"),
                doc: "If it is false, a chosen loop is only marked `T.unroll`, for the back end to unroll.",
            },
            PassOption {
                name: "unroll_local_access",
                kind: OptionKind::Bool,
                default: Some("False"),
                doc: "Chooses every serial loop whose variable indexes `local` or `warp` memory.",
            },
        ],
        ..pass("UnrollLoop", "Replaces loops with a copy of the body for each iteration.", Run::Module(unroll))
    },
];

fn vectorize(function: &mut Function, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let options = vectorize::Options {
        is_enabled: options.flag("enable_vectorize"),
        uses_masks: options.optional_flag("enable_buffer_level_predication"),
    };
    vectorize::run(function, options, diagnostics);
}

fn unroll(module: &mut Module, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let options = unroll::Options {
        auto_max_step: options.count("auto_max_step") as i128,
        auto_max_depth: options.count("auto_max_depth"),
        auto_max_extent: options.count("auto_max_extent") as i128,
        explicit_unroll: options.flag("explicit_unroll"),
        unroll_local_access: options.flag("unroll_local_access"),
    };
    unroll::run(module, options, diagnostics);
}
