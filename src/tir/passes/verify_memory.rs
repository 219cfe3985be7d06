//! VerifyMemory: reports host code that touches GPU memory.

use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver};
use crate::tir::analysis::device::place;
use crate::tir::analysis::unbound::{self, BIND_BY_HAND};
use crate::tir::ir::{Function, Module};

pub static VERIFY_MEMORY: PassOver<Module> = Pass {
    details: "It changes nothing. Functions with no target are not checked.",
    ..Pass::new("VerifyMemory", "Reports host code that touches GPU memory.", |module, _, diagnostics| {
        diagnostics.extend(unbound_accesses(module, |_| true))
    })
};

/// An error for each access to GPU memory that the `chosen` functions make on the host.
pub(super) fn unbound_accesses(module: &Module, chosen: impl Fn(&Function) -> bool) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for placed in place(module, None).filter(|placed| chosen(placed.function)) {
        for nest in unbound::find(&placed).nests {
            diagnostics.extend(nest.diagnostics(&placed).map(|diagnostic| diagnostic.help(BIND_BY_HAND)));
        }
    }
    diagnostics
}
