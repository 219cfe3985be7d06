//! The checks of `irc check` that go beyond whether a program is well formed.

mod barrier;
mod bind_loops;
mod bound_lines;
mod device_conflict;
mod division;
mod empty_window;
mod explain;
mod float_function;
mod gpu_limit;
mod out_of_bounds;
mod reached;
mod tensor_cores;
mod witness;
mod written_bounds;
mod written_input;

pub use explain::explanation;

use crate::base::{Diagnostic, Dialect, SourceFile, Target};
use crate::tir::analysis::device::{Placed, place};
use crate::tir::analysis::unbound;
use crate::tir::ir::Module;
use crate::tir::{jumps, parallel};
use std::borrow::Cow;

/// Checks a module as it was read from `file`. `default` is the target of functions that name none.
pub fn tir(module: &Module, file: &SourceFile, default: Option<&Target>) -> Vec<Diagnostic> {
    modules([module].into_iter(), file, default)
}

/// Checks a Relay module as it was read from `file`.
pub fn relay(module: &crate::relay::ir::Module, file: &SourceFile) -> Vec<Diagnostic> {
    let conflicts = device_conflict::relay(module, file).into_iter();
    conflicts.chain(empty_window::check(module)).chain(written_input::check(module)).collect()
}

/// Checks the several modules of a Python file, each as [`tir`] does.
pub fn modules<'m>(
    modules: impl Iterator<Item = &'m Module>,
    file: &SourceFile,
    default: Option<&Target>,
) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut binder = bind_loops::Binder::new(file);
    let mut modules: Vec<Cow<Module>> = modules.map(Cow::Borrowed).collect();
    for module in modules.iter_mut().filter(|module| module.dialect == Dialect::Tirx) {
        module.to_mut().functions.iter_mut().for_each(jumps::remove);
    }
    let functions: Vec<Placed> = modules.iter().flat_map(|module| place(module, default)).collect();
    let is_parallel = parallel::is_worthwhile(functions.iter().map(|placed| placed.function));
    let each = parallel::map(functions, is_parallel, |placed| {
        let mut found = Vec::new();
        gpu_limit::check(&placed, &mut found);
        reached::check(placed.function, &mut found);
        (found, unbound::find(&placed), placed)
    });
    for (found, nests, placed) in each {
        diagnostics.extend(found);
        diagnostics.extend(binder.report(&placed, nests));
    }
    diagnostics
}

/// The limits that a lowered module's kernels pass. The size of a block's buffer is not known before that.
pub fn lowered(module: &Module) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    place(module, None).for_each(|placed| gpu_limit::check(&placed, &mut found));
    found
}
