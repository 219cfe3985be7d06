//! The rows for Relay's passes.

use crate::base::{Code, Diagnostic, Span, Target};
use crate::driver::request::Options;
use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::relay::ir::Module;
use crate::relay::passes::dead_code::Inline;
use crate::relay::passes::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "irc infers types when it reads a program and after every pass, so this changes nothing.",
        ..pass("InferType", "Gives every expression its type.", Run::Relay(|_, _, _| {}))
    },
    Pass {
        details: "Devices come from `on_device`, `device_copy`, the attributes of functions, and the default. Afterwards every parameter and function names its device, and a fixed `on_device` marks each value that is not on the device of what is around it. Running it twice changes nothing.",
        options: &[
            PassOption {
                name: "targets",
                kind: OptionKind::Targets,
                default: Some("['llvm', 'cuda', 'opencl']"),
                doc: "One target for each kind of device.",
            },
            PassOption {
                name: "default",
                kind: OptionKind::Target,
                default: Some("None"),
                doc: "The target of values that nothing places. It is the first of `targets` if left out.",
            },
        ],
        ..pass("PlanDevices", "Gives every value a device, and copies where devices meet.", Run::Relay(plan_devices))
    },
    Pass {
        details: "It is the step between the two pipelines. `irc lower --print-after LowerTE` shows the TIR as it is scheduled, before any TIR pass.",
        needs: "It runs only in `irc lower`, `irc build` and `irc run`.",
        changes_floats: true,
        ..pass(
            "LowerTE",
            "Makes each group of operators a TIR function, scheduled for its target.",
            Run::Relay(lower_te),
        )
    },
    Pass {
        level: 2,
        details: "It sees constants under `on_device` and keeps the annotation, picks the branch of a constant condition, and folds shapes and sizes from types. It leaves alone calls with no arguments, stateful operators, `device_copy`, primitive functions, calls that would fail, and results over 64 MiB that are larger than their arguments.",
        changes_floats: true,
        ..pass(
            "FoldConstant",
            "Computes what does not depend on the inputs.",
            Run::Relay(|module, _, diagnostics| diagnostics.extend(fold_constant::run(module).err())),
        )
    },
    Pass {
        level: 1,
        details: "A let whose value may touch a reference or a stateful operator is kept.",
        options: &[PassOption {
            name: "inline_once",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Also replaces a variable that is used once with its value.",
        }],
        ..pass(
            "DeadCodeElimination",
            "Removes the lets that nothing uses.",
            Run::Relay(|module, options, diagnostics| {
                diagnostics.extend(
                    dead_code::run(module, if options.flag("inline_once") { Inline::UsedOnce } else { Inline::None })
                        .err(),
                );
            }),
        )
    },
    Pass {
        level: 1,
        options: &[PassOption {
            name: "entry_functions",
            kind: OptionKind::Strings,
            default: Some("['main']"),
            doc: "The functions to start from.",
        }],
        ..pass(
            "RemoveUnusedFunctions",
            "Removes the functions that the entry cannot reach.",
            Run::Relay(|module, options, diagnostics| {
                diagnostics.extend(remove_unused_functions::run(module, options.strings("entry_functions")).err());
            }),
        )
    },
    Pass {
        level: 1,
        details: "A function that is recursive, or that calls one which is not inlined, is left.",
        ..pass(
            "Inline",
            "Inlines the functions that have `Inline=1`.",
            Run::Relay(|module, _, diagnostics| diagnostics.extend(inline::run(module).err())),
        )
    },
    Pass {
        level: 1,
        ..pass(
            "ToANormalForm",
            "Gives every computed value a let of its own.",
            Run::Relay(|module, _, diagnostics| diagnostics.extend(to_a_normal_form::run(module).err())),
        )
    },
    Pass {
        level: 1,
        details: "A let stays if it is recursive or its value has an effect.",
        options: &[PassOption {
            name: "keep_captured",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Also keeps a let that a closure uses, so that its value is not computed at every call.",
        }],
        ..pass(
            "ToGraphNormalForm",
            "Replaces lets with their values.",
            Run::Relay(|module, options, diagnostics| {
                let inline = if options.flag("keep_captured") { Inline::Uncaptured } else { Inline::All };
                diagnostics.extend(dead_code::run(module, inline).err());
            }),
        )
    },
];

fn lower_te(module: &mut Module, _: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let span = module.defs.first().map_or(Span::NONE, |def| def.span);
    let error = Diagnostic::error(Code::Unsupported, span, "LowerTE changes the language, so it cannot run on its own");
    diagnostics.push(error.help("`irc lower --print-after LowerTE` shows its result"));
}

fn plan_devices(module: &mut Module, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let targets = options.targets("targets");
    let default = options.target("default").or(targets.first()).cloned().unwrap_or_else(Target::llvm);
    diagnostics.extend(plan_devices::run(module, targets, &default).err().unwrap_or_default());
}
