//! LowerTE: the step between the pipeline for Relay and the one for TIR.

use crate::base::pass::{NoOptions, Pass, PassOver};
use crate::base::{Code, Diagnostic, Span};
use crate::relay::ir::Module;

pub static LOWER_TE: PassOver<Module> = Pass {
    details: "It is the step between the two pipelines. `irc lower --print-after LowerTE` shows the TIR as it is \
        scheduled, before any TIR pass.",
    needs: "It runs only in `irc lower`, `irc build` and `irc run`.",
    changes_floats: true,
    ..Pass::new("LowerTE", "Makes each group of operators a TIR function, scheduled for its target.", run)
};

fn run(module: &mut Module, _: &NoOptions, diagnostics: &mut Vec<Diagnostic>) {
    let span = module.defs.first().map_or(Span::NONE, |def| def.span);
    let error = Diagnostic::error(Code::Unsupported, span, "LowerTE changes the language, so it cannot run on its own");
    diagnostics.push(error.help("`irc lower --print-after LowerTE` shows its result"));
}
