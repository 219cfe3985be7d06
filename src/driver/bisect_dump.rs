//! Finds the pass at fault among the stages that TVM dumped.

use super::bisect::Finding;
use super::diff::short_diff;
use super::table::{BIND_TARGET, THREAD_SYNC};
use super::{Language, Module, Purpose, Runner, Validator};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::check::{Config, Scope};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::signature::is_lowered;
use crate::tir::ir::{Function, Name};
use crate::tir::print;
use indexmap::IndexMap;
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
struct Track {
    names: Vec<String>,
    params: Option<String>,
    validator: Validator,
    /// Each function as it last was, with the number of that stage.
    functions: IndexMap<Name, (Function, usize)>,
    last: usize,
}

impl Track {
    /// It adds a warning to `notes` for each function that cannot be run.
    fn start(program: Module, number: usize, notes: &mut Vec<Diagnostic>) -> Track {
        let ((names, params), validator) = (identity(&program), Validator::for_other_passes(&program, notes));
        let mut track = Track { names, params, validator, functions: IndexMap::new(), last: number };
        track.advance(program, number);
        track
    }

    fn outcome(&self) -> Outcome {
        match (self.validator.is_running(), self.validator.is_whole()) {
            (_, true) => Outcome::Compared,
            (true, _) => Outcome::ComparedInPart,
            _ => Outcome::NotCompared,
        }
    }

    fn has(&self, program: &Module, names: &[String], params: &Option<String>) -> bool {
        match names.is_empty() && !program.has_graph() {
            true => program.tir.functions.iter().all(|kernel| self.functions.contains_key(&kernel.name)),
            false => self.names == names && (params.is_none() || self.params == *params),
        }
    }

    /// TVM's last passes take the host code and the kernels separately. Either runs with the other as that last was.
    fn joined(&self, mut program: Module) -> Module {
        let has = |kernels: bool| program.tir.functions.iter().any(|function| is_kernel(function) == kernels);
        let (has_host, has_kernels) = (has(false) || program.has_graph(), has(true));
        let is_missing = |function: &&Function| if is_kernel(function) { !has_kernels } else { !has_host };
        let functions = self.functions.values().map(|(function, _)| function);
        program.tir.functions.extend(functions.filter(is_missing).cloned());
        program
    }

    /// The last stage that had the functions of `program`.
    fn before(&self, program: &Module) -> usize {
        let own = program.tir.functions.iter().filter_map(|function| self.functions.get(&function.name));
        own.map(|(_, number)| *number).max().unwrap_or(self.last)
    }

    fn advance(&mut self, program: Module, number: usize) {
        self.functions.extend(program.tir.functions.into_iter().map(|own| (own.name.clone(), (own, number))));
        self.last = number;
    }
}

/// The names of a program's functions, and their parameters unless an API pass has replaced those.
fn identity(module: &Module) -> (Vec<String>, Option<String>) {
    if let Some(relax) = &module.relax {
        // Passes add and remove functions, but they keep the model's own.
        let entry = relax
            .entries()
            .min_by_key(|function| (&*function.name != "main", &*function.name != "forward", &function.name));
        let params =
            entry.and_then(|entry| module.def(&entry.name)).and_then(|def| def.graph[def.graph.root()].function_type());
        return (
            params.iter().flat_map(|ty| &ty.params).map(ToString::to_string).chain(["relax".to_owned()]).collect(),
            None,
        );
    }
    if module.has_graph() {
        let main = module.def("main").and_then(|def| def.graph[def.graph.root()].function_type());
        return (main.iter().flat_map(|ty| &ty.params).map(ToString::to_string).collect(), None);
    }
    let functions = || module.tir.functions.iter().filter(|function| !is_kernel(function));
    let buffers = functions().flat_map(|function| function.buffers());
    let params = buffers
        .flat_map(|buffer| buffer.shape.iter().map(print::expr).chain([format!("{} {};", buffer.name, buffer.dtype)]));
    (
        functions().map(|function| function.name.to_string()).collect(),
        (!functions().any(is_lowered)).then(|| params.collect()),
    )
}

/// What came of one stage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// There is no earlier stage of its program.
    First,
    /// It has no function, as the device's part of a program for a CPU has none.
    Empty,
    Compared,
    ComparedInPart,
    NotCompared,
}

/// Judges two programs as stages that follow one another. `after` has the barriers for the `scopes` of memory. The notes
/// are about each of the two, and the error is the end of a sentence that starts with the name of what made `after`.
pub fn judge_pair(
    before: Module,
    after: Module,
    scopes: &[&str],
    [of_before, of_after]: &mut [Vec<Diagnostic>; 2],
) -> Result<Outcome, String> {
    let (mut track, mut notes) = (Track::start(before, 0, of_before), Vec::new());
    let compared = track.validator.compare("the transformation", scopes, &track.joined(after), &mut notes);
    // The other warnings are of a race or a broken assumption that the earlier program has.
    for note in notes {
        if note.is_error() || is_unread(&note) { of_after.push(note) } else { of_before.push(note) }
    }
    compared.map(|()| track.outcome())
}

/// Whether an error says only that irc cannot read what TVM printed, which is no fault of a pass.
fn is_unread(error: &Diagnostic) -> bool {
    matches!(error.code, Code::Unsupported | Code::MissingMetadata | Code::LimitExceeded)
        || error.is_error() && error.message.ends_with("is not a builtin")
        || error.is_error() && error.message.ends_with("or a form of Relax")
}

/// The memory whose barriers the stage at `number` must have. TVM runs ThreadSync for one scope after another.
fn synchronized(stages: &[Stage], number: usize) -> &'static [&'static str] {
    let is_sync = |number: usize| stages.get(number).is_some_and(|stage| stage.pass.ends_with(THREAD_SYNC.name));
    match (is_sync(number), is_sync(number + 1)) {
        (true, true) => &["shared"],
        (true, false) => &["shared", "shared.dyn"],
        _ => &[],
    }
}

struct Search<'s> {
    stages: &'s [Stage],
    tracks: Vec<Track>,
    outcomes: Vec<Outcome>,
    /// The stages that irc could not read or run, each with the reason.
    skipped: Vec<(&'s Stage, Diagnostic)>,
}

/// A stage that is at fault.
struct Blame {
    earlier: Option<usize>,
    /// The end of a sentence that starts with the pass's name.
    what: String,
    errors: Vec<Diagnostic>,
}

impl Search<'_> {
    fn judge(&mut self, number: usize) -> Result<Outcome, Blame> {
        let stage = &self.stages[number];
        let blame = |earlier, what: &str, errors| Err(Blame { earlier, what: what.to_owned(), errors });
        let (program, mut errors) = Module::read(&stage.file, Language::of(&stage.file), Purpose::Transform);
        errors.extend(program.refused().map(|(_, reason)| reason.clone()));
        if let Some(reason) = errors.iter().find(|error| is_unread(error)) {
            self.skipped.push((stage, reason.clone()));
            return Ok(Outcome::NotCompared);
        }
        errors.retain(Diagnostic::is_error);
        match number.checked_sub(1) {
            _ if errors.is_empty() => {}
            None => return blame(None, "is not well formed, and there is no stage before it.", errors),
            earlier => return blame(earlier, "gives a program that is not well formed.", errors),
        }
        if !program.has_graph() && program.tir.functions.is_empty() {
            return Ok(Outcome::Empty);
        }
        let ((names, params), mut notes) = (identity(&program), Vec::new());
        let mut unbound = program.problems(&stage.file, &Config { scope: Scope::Interpreting, ..Config::default() });
        unbound.retain(|problem| problem.is_error() && problem.code == Code::UnboundHostAccess);
        let outcome = match self.tracks.iter_mut().rev().find(|track| track.has(&program, &names, &params)) {
            None if !unbound.is_empty() => {
                return blame(None, "has an unbound access from the start, so no pass is to blame.", unbound);
            }
            None if names.is_empty() => Outcome::NotCompared,
            None => {
                self.tracks.push(Track::start(program, number, &mut notes));
                if number == 0 { Outcome::First } else { Outcome::NotCompared }
            }
            Some(track) if !unbound.is_empty() => {
                let what = match stage.pass.ends_with(BIND_TARGET.name) {
                    true => "gives a GPU target to a program that has an unbound access.",
                    false => "leaves an access unbound.",
                };
                return blame(Some(track.before(&program)), what, unbound);
            }
            Some(track) => {
                let (scopes, whole) = (synchronized(self.stages, number), track.joined(program.clone()));
                if let Err(what) = track.validator.compare(&stage.pass, scopes, &whole, &mut notes) {
                    notes.retain(Diagnostic::is_error);
                    return blame(Some(track.before(&program)), &what, notes);
                }
                track.advance(program, number);
                track.outcome()
            }
        };
        self.skipped.extend(notes.into_iter().next().map(|note| (stage, note)));
        Ok(outcome)
    }

    /// A line for each kind of outcome, with the passes that had it.
    fn coverage(&self) -> String {
        let titles = [
            ("Compared", Outcome::Compared),
            ("Compared only in part", Outcome::ComparedInPart),
            ("Not compared", Outcome::NotCompared),
            ("With no function", Outcome::Empty),
        ];
        let line = |(title, wanted): (&str, Outcome)| {
            let own = self.stages.iter().zip(&self.outcomes).filter(|(_, outcome)| **outcome == wanted);
            let passes: Vec<&str> = own.map(|(stage, _)| &*stage.pass).collect();
            (!passes.is_empty()).then(|| format!("{title}: {}.\n", passes.join(", ")))
        };
        titles.into_iter().filter_map(line).collect()
    }

    fn explain(&self, number: usize, Blame { earlier, what, .. }: &Blame) -> String {
        let stage = &self.stages[number];
        let mut text = format!("{}, stage {} of {}, {what}\n", stage.pass, number + 1, self.stages.len());
        let Some(earlier) = *earlier else { return text };
        if self.outcomes[earlier + 1..].contains(&Outcome::NotCompared) {
            let pass = &self.stages[earlier].pass;
            text += &format!("It is compared with the result of {pass}, so a pass between may be at fault.\n");
        }
        text + &self.coverage() + &short_diff(self.stages[earlier].file.text.trim(), stage.file.text.trim())
    }
}

pub fn search(stages: &[Stage], runner: &mut Runner) -> Finding {
    let finding = |text: String, is_clear: bool| Finding { text, is_clear, faults: Vec::new() };
    let mut search = Search { stages, tracks: Vec::new(), outcomes: Vec::new(), skipped: Vec::new() };
    for (number, stage) in stages.iter().enumerate() {
        if let Some(refusal) = &stage.refusal {
            runner.diagnostics.push(refusal.clone());
            return Finding::default();
        }
        runner.observer.progress(&format!("running the result of {}", stage.pass));
        match search.judge(number) {
            Ok(outcome) => search.outcomes.push(outcome),
            Err(blame) => {
                runner.diagnostics.extend_from_slice(&blame.errors);
                return finding(search.explain(number, &blame), false);
            }
        }
    }
    if let Some((stage, reason)) = search.skipped.first() {
        let all = count(search.skipped.len(), "stage");
        let note =
            format!("this is in the result of {}, the first of {all} that irc could not read or run", stage.pass);
        runner.diagnostics.push(reason.clone().into_note().note(note));
    }
    let having = |wanted: Outcome| search.outcomes.iter().filter(|outcome| **outcome == wanted).count();
    let (total, whole) = (count(stages.len(), "stage"), having(Outcome::Compared));
    if whole + having(Outcome::ComparedInPart) == 0 {
        return finding(format!("Nothing was compared. Of {total}, no two could be run on the same inputs.\n"), false);
    }
    let has_gaps = having(Outcome::ComparedInPart) + having(Outcome::NotCompared) > 0;
    let (scope, coverage) = (if has_gaps { " among those that were compared" } else { "" }, search.coverage());
    let text = format!(
        "No pass is at fault{scope}. Of {total}, {whole} were run and gave the results of the one before.\n{coverage}"
    );
    finding(text, true)
}
