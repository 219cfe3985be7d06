//! What the interpreter has to say about a run on a back end.

use super::subject::Subject;
use crate::base::{Code, Diagnostic};
use crate::driver::{FUEL, Program, Results, Sample, Tolerance, compare_on};
use crate::interp::tir;

/// For `--validate`: an error if the program as it was written gives other results on the same inputs.
pub fn difference(subject: &Subject, sample: &Sample, results: &Results) -> Option<Diagnostic> {
    let Subject { program, entry, span, .. } = subject;
    match sample.interpret(program, entry, FUEL)? {
        Ok(expected) => {
            compare_on(sample, &named_as(results, expected), results, Tolerance::of(program)).err().map(|how| {
                let message = format!("the compiled `{entry}` does not give the interpreter's results: {how}");
                Diagnostic::error(Code::Difference, *span, message)
                    .help("`--target interp --sanitize` finds a race, and `irc bisect` a pass")
            })
        }
        Err(mut why) if matches!(why.code, Code::Unsupported | Code::LimitExceeded) => {
            why.message =
                format!("the compiled `{entry}` is not validated, since it cannot be interpreted: {}", why.message);
            Some(why.into_warning())
        }
        Err(why) => Some(why.note("the interpreter finds this in the program as it was written")),
    }
}

/// `irc run` names the tensors inside a Relay data type after the whole value.
fn named_as(others: &Results, mut results: Results) -> Results {
    results.iter_mut().zip(others).for_each(|((own, _), (name, _))| own.clone_from(name));
    results
}

/// A warning for each buffer that was not given, and is read before it is written.
pub fn missing_inputs(subject: &Subject) -> Vec<Diagnostic> {
    let Program::Tir(module) = &subject.program else { return Vec::new() };
    let entry = module.functions.iter().position(|function| function.name == subject.entry);
    let given: Vec<_> = subject.params.iter().map(|param| subject.given.get(&param.name).cloned()).collect();
    entry.filter(|_| given.contains(&None)).map_or(Vec::new(), |entry| tir::missing_inputs(module, entry, &given))
}
