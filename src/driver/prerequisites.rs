//! Finds the earlier passes without which a pass that the user named has nothing to do.
//!
//! It tries them on a copy, so what it says is so of this program, and a new pass needs no entry here.

use super::{Choices, Invocation, Language, Module, Planned};
use crate::base::text::listed;
use crate::base::{Code, Diagnostic, Target};
use crate::tir::analysis::device::threads;
use crate::tir::passes::retarget::{hosted, own_target};

/// So many functions are tried, which bounds the time that a large module takes.
const MAX_FUNCTIONS: usize = 8;

/// Gives nothing if a pass fails.
fn after<'i>(module: &Module, passes: impl IntoIterator<Item = &'i Invocation>) -> Option<Module> {
    let (mut module, mut found) = (module.clone(), Vec::new());
    for Invocation { pass, options } in passes {
        pass.run.apply(&mut module, &**options, &mut found);
        if found.iter().any(Diagnostic::is_error) {
            return None;
        }
    }
    Some(module)
}

/// The steps ahead of `idle` that no program can be lowered without. An optimisation waits for none.
fn earlier_steps(idle: &Invocation, module: &Module) -> Option<Vec<Planned>> {
    let has_threads = module.tir.functions.iter().any(|own| own.body.contains(&mut |stmt| threads(stmt).is_some()));
    let usual = || Target::parse(if has_threads { "cuda" } else { "llvm" }).ok().map(|target| hosted(&target));
    let target = own_target(&module.tir).or_else(usual)?;
    let choices = Choices::at_level(0);
    let mut steps = choices.request(Language::Tir, Some(&target)).plan().ok()?;
    let position = steps.iter().position(|step| step.invocation.pass.is(idle.pass))?;
    if !steps[position].is_needed && idle.pass.needs.is_empty() {
        return None;
    }
    steps.truncate(position);
    steps.retain(|step| step.runs && step.is_needed);
    Some(steps)
}

/// A warning, if `idle` changed nothing in `module` and would after some of the pipeline's earlier passes.
pub fn missing(idle: &Invocation, module: &Module) -> Option<Diagnostic> {
    let mut module = Module::from(module.tir.clone());
    module.tir.functions.truncate(MAX_FUNCTIONS);
    let mut steps = earlier_steps(idle, &module)?;
    let give_work = |steps: &[Planned], left_out: Option<usize>| {
        let kept = (0..steps.len()).filter(|&at| Some(at) != left_out).map(|at| &steps[at].invocation);
        after(&module, kept)
            .is_some_and(|ready| after(&ready, [idle]).is_some_and(|done| done.difference(&ready).is_some()))
    };
    if !give_work(&steps, None) {
        return None;
    }
    // A step may be needed only to undo the work of another, so each is tried again once others have gone.
    let mut count = usize::MAX;
    while std::mem::replace(&mut count, steps.len()) > steps.len() {
        for at in (0..steps.len()).rev() {
            if give_work(&steps, Some(at)) {
                steps.remove(at);
            }
        }
    }
    let (name, span) = (idle.pass.name, module.tir.functions.first()?.span);
    let earlier = listed(steps.iter().map(|step| step.invocation.pass.name), "and").replace('`', "");
    let flag = steps.iter().map(|step| &*step.text).collect::<Vec<_>>().join(",");
    let flag = if flag.contains('(') { format!("\"{flag}\"") } else { flag };
    let warning =
        Diagnostic::error(Code::MissingPass, span, format!("{name} did nothing, since it needs {earlier} first"));
    (!steps.is_empty()).then(|| warning.into_warning().help(format!("add `--pass {flag}` ahead of it")))
}
