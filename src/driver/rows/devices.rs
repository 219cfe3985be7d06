//! The rows for the passes that give functions their targets, and split host from device.

use crate::base::Diagnostic;
use crate::check::{self, unbound};
use crate::driver::request::Options;
use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::analysis::device::marked_target;
use crate::tir::ir::{Function, Module};
use crate::tir::passes::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        details: "A public function gets the target with its host, and a private one gets it without. A function that has a target keeps it, and if it is public gains the host that it lacks. One marked `tir.is_host_func` gets the host.",
        options: &[
            PassOption { name: "target", kind: OptionKind::Target, default: None, doc: "The target." },
            PassOption { name: "host", kind: OptionKind::Target, default: Some("None"), doc: "Its host." },
        ],
        ..pass("BindTarget", "Gives every function a target.", Run::Module(bind_target))
    },
    Pass {
        details: "A private function that nothing calls becomes public if it has buffers or threads. One that takes only numbers, and is called by host code, gets a copy for the host named `<name>_host`. This pass is irc's own.",
        ..pass(
            "PlaceFunctions",
            "Keeps on the host the private functions that it needs.",
            Run::Module(|module, _, _| place_functions::run(module)),
        )
    },
    Pass {
        details: "An access that is not proved in bounds gets a `T.checked` as its predicate, and a symbolic size an assertion that it fits. Where one test ahead of a loop nest or a launch can stand for the checks in it, that test picks a copy with none. A private function or a kernel may gain parameters for the sizes of its memory. This pass is irc's own.",
        needs: "no blocks, and buffers that have not been flattened if each dimension is to be checked",
        ..pass(
            "InsertChecks",
            "Makes native code check its accesses and sizes.",
            Run::Module(|module, _, _| checks::run(module)),
        )
    },
    Pass {
        details: "It changes nothing. Functions with no target are not checked.",
        ..pass(
            "VerifyMemory",
            "Reports host code that touches GPU memory.",
            Run::Module(|module, _, diagnostics| diagnostics.extend(unbound_accesses(module, |_| true))),
        )
    },
    pass(
        "AnnotateEntryFunc",
        "Marks the only function, or the only public one, as the entry.",
        Run::Module(|module, _, _| annotations::annotate_entry_func(module)),
    ),
    pass(
        "DecorateDeviceScope",
        "Marks the whole of every function as device code.",
        Run::Function(|function, _, _| annotations::decorate_device_scope(function)),
    ),
    Pass {
        details: "Each outermost `T.launch_thread`, `device_scope` or `pipeline_exec_scope` region is wrapped in `T.attr(target, \"target\", 0)`. A region that is already marked stays as it is.",
        needs: "a target with a host, and threads written as `T.launch_thread`",
        ..pass(
            "AnnotateDeviceRegions",
            "Marks the parts of a function that run on its device.",
            Run::Function(|function, _, diagnostics| annotate_device_regions::run(function, diagnostics)),
        )
    },
    Pass {
        details: "The kernel is private and is named `<caller>_kernel`. Its parameters are the region's free variables, handles first and then by name. A kernel for a CPU-like device returns a status, which the caller asserts. The caller takes its target's host as its own target, or `llvm` if there is none. That hides unbound accesses from later checks, so the pass warns about those that it leaves.",
        options: &[PassOption {
            name: "keep_target",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Leaves the caller's target alone, as TVM 0.19 does.",
        }],
        needs: "regions marked by AnnotateDeviceRegions",
        ..pass("SplitHostDevice", "Moves each marked region into a kernel function.", Run::Module(split_host_device))
    },
    Pass {
        details: "The function then takes an array of tagged values, and asserts each one's type, shape, strides and device before it binds its buffers. Calls to it become `T.call_cpacked`. A public function whose target has no host is left alone, with a warning.",
        needs: "a target with a host",
        ..pass(
            "MakePackedAPI",
            "Gives public functions the calling convention of TVM's runtime.",
            Run::Module(|module, _, diagnostics| api::packed::run(module, diagnostics)),
        )
    },
    Pass {
        details: "Nothing is checked at run time, so each size of a buffer must be a constant or a parameter. A public function whose target has no host is left alone, with a warning.",
        needs: "a target with a host",
        ..pass(
            "MakeUnpackedAPI",
            "Makes public functions take plain pointers and return a status.",
            Run::Module(|module, _, diagnostics| api::unpacked::run(module, diagnostics)),
        )
    },
    Pass {
        details: "A call to another kind of device becomes `T.call_packed`, with the arguments, then a size for each thread tag, then the bytes of dynamic shared memory. A call to the same kind of device under another target becomes `T.call_extern`.",
        needs: "a target on every caller and callee",
        ..pass(
            "LowerDeviceKernelLaunch",
            "Turns calls to kernels into launches.",
            Run::Module(|module, _, diagnostics| lower_device_kernel_launch::run(module, diagnostics)),
        )
    },
    Pass {
        details: "A call is replaced if it is a whole statement and the callee has the caller's target, takes no buffers, has no blocks or `return`, and is not recursive. A function is removed once its last call is.",
        ..pass(
            "InlinePrivateFunctions",
            "Replaces calls to private functions with their bodies.",
            Run::Module(|module, _, diagnostics| inline_private_functions::run(module, diagnostics)),
        )
    },
    pass(
        "ConvertSSA",
        "Gives every definition a variable of its own.",
        Run::Module(|module, _, _| convert_ssa::run(module)),
    ),
    pass("SkipAssert", "Removes every assertion.", Run::Function(|function, _, _| skip_assert::run(function))),
];

fn bind_target(module: &mut Module, options: &Options, _: &mut Vec<Diagnostic>) {
    if let Some(target) = options.target("target") {
        let with_host = options.target("host").map(|host| target.with_host(Some(host.clone())));
        annotations::bind_target(module, with_host.as_ref().unwrap_or(target));
    }
}

fn split_host_device(module: &mut Module, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let is_split = |function: &Function| function.body.contains(&mut |stmt| marked_target(stmt).is_some());
    diagnostics.extend(unbound_accesses(module, is_split).into_iter().map(Diagnostic::into_warning));
    split_host_device::run(module, options.flag("keep_target"));
}

fn unbound_accesses(module: &Module, chosen: impl Fn(&Function) -> bool) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for placed in check::place(module, None).filter(|placed| chosen(placed.function)) {
        for nest in unbound::find(&placed).nests {
            diagnostics.extend(nest.diagnostics(&placed).map(|diagnostic| diagnostic.help(check::BIND_BY_HAND)));
        }
    }
    diagnostics
}
