//! `irc bisect` on the stages that TVM dumped.

use super::dump::Stage;
use super::watcher::short_diff;
use super::{Console, Outcome, Verdict};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Sources};
use crate::driver::{Language, Program, Purpose, Validator};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::signature::is_lowered;
use crate::tir::print;

/// One program on its way through the passes. A log may have several, since some passes compile programs of their own.
struct Track<'s> {
    names: Vec<String>,
    params: Option<String>,
    validator: Validator,
    last: &'s Stage,
}

/// The names of a program's functions, and their parameters unless an API pass has replaced those.
fn identity(program: &Program) -> (Vec<String>, Option<String>) {
    match program {
        Program::Tir(module) => {
            let functions = || module.functions.iter().filter(|function| !is_kernel(function));
            let buffers = functions().flat_map(|function| &function.params).flat_map(|param| &param.buffer);
            let params = buffers.flat_map(|buffer| {
                buffer.shape.iter().map(print::expr).chain([format!("{} {};", buffer.name, buffer.dtype)])
            });
            (
                functions().map(|function| function.name.to_string()).collect(),
                (!functions().any(is_lowered)).then(|| params.collect()),
            )
        }
        Program::Relay(module) => {
            let main = module.def("main").and_then(|def| def.graph[def.graph.root()].function_type());
            (main.iter().flat_map(|ty| &ty.params).map(ToString::to_string).collect(), None)
        }
    }
}

pub fn run(stages: &[Stage], sources: &Sources, console: &mut Console) -> Outcome {
    let (mut tracks, mut skipped): (Vec<Track>, Vec<(&Stage, Diagnostic)>) = (Vec::new(), Vec::new());
    // For each stage, whether some function, and whether every one, gave the results of an earlier stage.
    let mut compared = vec![(false, false); stages.len()];
    for (number, stage) in stages.iter().enumerate() {
        if let Some(refusal) = &stage.refusal {
            return Ok(console.report(sources, std::slice::from_ref(refusal)));
        }
        console.progress.say(|| format!("running the result of {}", stage.pass));
        let (program, mut errors) = Program::read(&stage.file, Language::of(&stage.file), Purpose::Transform);
        if let Some(reason) =
            errors.iter().find(|error| matches!(error.code, Code::Unsupported | Code::MissingMetadata))
        {
            skipped.push((stage, reason.clone()));
            continue;
        }
        errors.retain(Diagnostic::is_error);
        let mut blame = |earlier: Option<&Stage>, what: &str, errors: &[Diagnostic]| {
            console.report(sources, errors);
            let diff =
                earlier.map_or(String::new(), |earlier| short_diff(earlier.file.text.trim(), stage.file.text.trim()));
            let mut text = format!("{}, stage {} of {}, {what}\n", stage.pass, number + 1, stages.len());
            if let Some(earlier) = earlier.filter(|earlier| !std::ptr::eq(*earlier, &stages[number - 1])) {
                text += &format!(
                    "It is compared with the result of {}, so a pass between may be at fault.\n",
                    earlier.pass
                );
            }
            text += &diff;
            console.result(&text, None).map(|_| Verdict::Bad)
        };
        if !errors.is_empty() {
            return match number.checked_sub(1) {
                Some(earlier) => blame(Some(&stages[earlier]), "gives a program that is not well formed.", &errors),
                None => blame(None, "is not well formed, and there is no stage before it.", &errors),
            };
        }
        let (names, params) = identity(&program);
        let mut unbound = program.problems(&stage.file, None);
        unbound.retain(|problem| problem.is_error() && problem.code == Code::UnboundHostAccess);
        let is_same = |track: &&mut Track| track.names == names && (params.is_none() || track.params == params);
        let mut notes = Vec::new();
        match tracks.iter_mut().rev().find(is_same) {
            None if !unbound.is_empty() => {
                return blame(None, "has an unbound access from the start, so no pass is to blame.", &unbound);
            }
            None if names.is_empty() => {}
            None => {
                let validator = Validator::new(&program, None, &mut notes);
                tracks.push(Track { names, params, validator, last: stage });
            }
            Some(track) if !unbound.is_empty() => {
                let what = match stage.pass.ends_with(crate::driver::table::BIND_TARGET.name) {
                    true => "gives a GPU target to a program that has an unbound access.",
                    false => "leaves an access unbound.",
                };
                return blame(Some(track.last), what, &unbound);
            }
            Some(track) => {
                if let Err(what) = track.validator.compare(&stage.pass, &program, &mut notes) {
                    return blame(Some(track.last), &what, &[]);
                }
                compared[number] = (track.validator.is_running(), track.validator.is_whole());
                track.last = stage;
            }
        }
        skipped.extend(notes.into_iter().next().map(|note| (stage, note)));
    }
    if let Some((stage, reason)) = skipped.first() {
        let note = format!(
            "this is in the result of {}, the first of {} that irc could not read or run",
            stage.pass,
            count(skipped.len(), "stage")
        );
        console.report(sources, &[reason.clone().into_note().note(note)]);
    }
    let (total, whole) = (count(stages.len(), "stage"), compared.iter().filter(|(_, whole)| *whole).count());
    let named = |wanted: (bool, bool)| {
        let passes: Vec<&str> = stages
            .iter()
            .zip(&compared)
            .skip(1)
            .filter(|(_, own)| **own == wanted)
            .map(|(stage, _)| &*stage.pass)
            .collect();
        (!passes.is_empty()).then(|| passes.join(", "))
    };
    let gaps = [("Not compared", (false, false)), ("Compared only in part", (true, false))];
    let gaps: String =
        gaps.into_iter().filter_map(|(title, kind)| Some(format!("{title}: {}.\n", named(kind)?))).collect();
    if !compared.iter().any(|(some, _)| *some) {
        let text = format!("Nothing was compared. Of {total}, no two could be run on the same inputs.\n");
        return console.result(&text, None).map(|_| Verdict::Bad);
    }
    let scope = if gaps.is_empty() { "" } else { " among those that were compared" };
    let text = format!(
        "No pass is at fault{scope}. Of {total}, {whole} were run and gave the results of the one before.\n{gaps}"
    );
    console.result(&text, None)
}
