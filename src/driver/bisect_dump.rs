//! Finds the pass at fault among the stages that TVM dumped.

use super::bisect::Finding;
use super::diff::short_diff;
use super::{Language, Module, Purpose, Runner, Validator};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::signature::is_lowered;
use crate::tir::print;
use std::sync::Arc;

/// The program after one pass.
pub struct Stage {
    pub pass: String,
    /// For a log, its lines have the numbers that they have there.
    pub file: Arc<SourceFile>,
    /// Why the file is not text that can be read, if it is not.
    pub refusal: Option<Diagnostic>,
}

/// The name in a line such as `After Running Pass: ... name="tirx.Simplify"`, or in irc's own heading.
fn heading(line: &str) -> Option<&str> {
    if let Some((_, own)) = line.split_once(" ---- after ").filter(|(comment, _)| matches!(*comment, "#" | "//")) {
        return own.strip_suffix(" ----");
    }
    let (_, info) = line.split_once("After Running Pass:")?;
    let name = ["name=\"", "pass name: "].iter().find_map(|mark| info.split_once(mark)).map_or(info, |(_, rest)| rest);
    name.split(['"', ',']).next().map(str::trim)
}

/// The stages in the log of TVM's `PrintAfterAll`, or of irc's `--print-after-all`. Any other text has none.
pub fn stages_of_log(log: &SourceFile, sources: &mut Sources) -> Vec<Stage> {
    let lines: Vec<&str> = log.text.lines().collect();
    let starts: Vec<usize> = (0..lines.len()).filter(|&at| heading(lines[at]).is_some()).collect();
    let stage = |&start: &usize| {
        let is_end = |line: &&&str| {
            heading(line).is_some() || line.contains("Before Running Pass:") || line.starts_with("Traceback (")
        };
        let own: Vec<&str> = lines[start + 1..].iter().take_while(|line| !is_end(line)).copied().collect();
        let text = format!("{}{}\n", "\n".repeat(start + 1), own.join("\n"));
        let pass = heading(lines[start]).unwrap_or_default().to_owned();
        Stage { pass, file: sources.add(&*log.name, text), refusal: None }
    };
    starts.iter().map(stage).collect()
}

/// One program on its way through the passes. A log may have several, since some passes compile programs of their own.
struct Track<'s> {
    names: Vec<String>,
    params: Option<String>,
    validator: Validator,
    last: &'s Stage,
}

/// The names of a program's functions, and their parameters unless an API pass has replaced those.
fn identity(module: &Module) -> (Vec<String>, Option<String>) {
    if module.has_graph() {
        let main = module.def("main").and_then(|def| def.graph[def.graph.root()].function_type());
        return (main.iter().flat_map(|ty| &ty.params).map(ToString::to_string).collect(), None);
    }
    let functions = || module.tir.functions.iter().filter(|function| !is_kernel(function));
    let buffers = functions().flat_map(|function| &function.params).flat_map(|param| &param.buffer);
    let params = buffers
        .flat_map(|buffer| buffer.shape.iter().map(print::expr).chain([format!("{} {};", buffer.name, buffer.dtype)]));
    (
        functions().map(|function| function.name.to_string()).collect(),
        (!functions().any(is_lowered)).then(|| params.collect()),
    )
}

pub fn search(stages: &[Stage], runner: &mut Runner) -> Finding {
    let finding = |text: String, is_clear: bool| Finding { text, is_clear, faults: Vec::new() };
    let (mut tracks, mut skipped): (Vec<Track>, Vec<(&Stage, Diagnostic)>) = (Vec::new(), Vec::new());
    // For each stage, whether some function, and whether every one, gave the results of an earlier stage.
    let mut compared = vec![(false, false); stages.len()];
    for (number, stage) in stages.iter().enumerate() {
        if let Some(refusal) = &stage.refusal {
            runner.diagnostics.push(refusal.clone());
            return Finding::default();
        }
        runner.observer.progress(&format!("running the result of {}", stage.pass));
        let (program, mut errors) = Module::read(&stage.file, Language::of(&stage.file), Purpose::Transform);
        if let Some(reason) =
            errors.iter().find(|error| matches!(error.code, Code::Unsupported | Code::MissingMetadata))
        {
            skipped.push((stage, reason.clone()));
            continue;
        }
        errors.retain(Diagnostic::is_error);
        let mut blame = |earlier: Option<&Stage>, what: &str, errors: &[Diagnostic]| {
            runner.diagnostics.extend_from_slice(errors);
            let diff =
                earlier.map_or(String::new(), |earlier| short_diff(earlier.file.text.trim(), stage.file.text.trim()));
            let mut text = format!("{}, stage {} of {}, {what}\n", stage.pass, number + 1, stages.len());
            if let Some(earlier) = earlier.filter(|earlier| !std::ptr::eq(*earlier, &stages[number - 1])) {
                text += &format!(
                    "It is compared with the result of {}, so a pass between may be at fault.\n",
                    earlier.pass
                );
            }
            finding(text + &diff, false)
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
                let what = match stage.pass.ends_with(super::table::BIND_TARGET.name) {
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
        runner.diagnostics.push(reason.clone().into_note().note(note));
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
        return finding(text, false);
    }
    let scope = if gaps.is_empty() { "" } else { " among those that were compared" };
    let text = format!(
        "No pass is at fault{scope}. Of {total}, {whole} were run and gave the results of the one before.\n{gaps}"
    );
    finding(text, true)
}
