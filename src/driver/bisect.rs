//! Finds the pass that makes a program fail, or give other values, at one level and not at another.
//!
//! The two levels differ in some steps of the pipeline. A trial takes the first few of those from the suspect level
//! and the rest from the good one, so two neighbouring trials differ in one pass.

use super::compile::running;
use super::diff::short_diff;
use super::operators::first_changed;
use super::table::{BIND_TARGET, LOWER_TE};
use super::{
    Coverage, Cut, Error, Goal, Job, Language, Module, Observer, Pass, Planned, Request, Result, Results, Runner,
};
use super::{FUEL, Sample, Subject, Supplied, Timer, Tolerance, compare, compare_on, results};
use crate::base::{Code, Diagnostic, Sources};
use crate::check::Scope;
use crate::runtime::random::Spread;
use crate::tir::analysis::signature::signature;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::time::Duration;

/// What a search has found.
#[derive(Default)]
pub struct Finding {
    pub text: String,
    /// Whether something was compared, and no pass is at fault.
    pub is_clear: bool,
    /// The faults in irc that trials have met.
    pub faults: Vec<String>,
}

/// The line of a finding's text that says what is at fault.
pub fn verdict(text: &str) -> Option<&str> {
    text.lines().find(|line| !line.contains(ONLY_ROUNDING) && !line.starts_with("Not compared"))
}

const ONLY_ROUNDING: &str = "changes only the rounding";

const RACY: &str = "The program is nondeterministic, since it has a race, so no pass is to blame.\n";

fn is_race(found: &Diagnostic) -> bool {
    found.is_error() && found.code == Code::DataRace
}

/// How many times a compiled trial is run again before a pass is blamed for what it gave.
const RERUNS: usize = 3;

/// Remembers, for a later process, the trial that has ended this one.
pub trait Journal {
    /// How this trial crashed an earlier process, if it did. If not, it is about to run.
    fn begin(&mut self, trial: &str) -> Option<String>;

    fn end(&mut self);
}

/// What one run of the program did.
struct Trial {
    results: std::result::Result<Results, Stopped>,
}

enum Stopped {
    Errors(Vec<Diagnostic>),
    /// A fault in irc.
    Fault(String),
    /// By a signal. This is how the system describes it.
    Crashed(String),
}

/// Keeps the module around one run of one pass.
struct Witness<'w> {
    /// The pass, and how many times it runs before that in its pipeline.
    suspect: Option<(&'static Pass, usize)>,
    runs: usize,
    before: Option<Module>,
    /// The module before and after each of its runs.
    seen: Vec<[Module; 2]>,
    supplied: Option<&'w Supplied>,
}

/// What a pass can change of a module, as text.
pub fn text_for(pass: &Pass, module: &Module, inline_constants: bool) -> String {
    if pass.language() == Language::Tir {
        crate::tir::print::module(&module.tir)
    } else {
        module.print(inline_constants)
    }
}

impl Observer for Witness<'_> {
    fn before(&mut self, pass: &'static Pass, module: &Module) {
        let Some((suspect, earlier)) = self.suspect else { return };
        self.before = (pass.is(suspect) && self.runs == earlier).then(|| module.clone());
        self.runs += usize::from(pass.is(suspect));
        // The functions of each target have a pipeline of their own.
        if pass.is(&BIND_TARGET) && suspect.language() == Language::Tir && !pass.is(suspect) {
            self.runs = 0;
        }
    }

    fn after(&mut self, _: &'static Pass, module: &Module, _: Duration) {
        self.seen.extend(self.before.take().map(|before| [before, module.clone()]));
    }

    fn supplied(&self) -> Option<&Supplied> {
        self.supplied
    }
}

enum Change {
    None,
    Rounding(String),
    Values(String),
    Fails,
    Runs,
}

impl Trial {
    /// Why it failed, in one line.
    fn reason(&self) -> &str {
        match &self.results {
            Err(Stopped::Errors(found)) => found.iter().find(|each| each.is_error()).map_or("", |error| &error.message),
            Err(Stopped::Fault(text) | Stopped::Crashed(text)) => text.trim().lines().next().unwrap_or_default(),
            Ok(_) => "",
        }
    }

    fn change_to(&self, later: &Trial, sample: &Sample, rounding: Tolerance) -> Change {
        match (&self.results, &later.results) {
            (Ok(old), Ok(new)) => match (compare(old, new, Tolerance::Exact), compare_on(sample, old, new, rounding)) {
                (Ok(()), _) => Change::None,
                (Err(how), Ok(())) => Change::Rounding(how),
                (_, Err(how)) => Change::Values(how),
            },
            (Ok(_), Err(_)) => Change::Fails,
            (Err(_), Ok(_)) => Change::Runs,
            (Err(Stopped::Errors(_)), Err(Stopped::Crashed(_))) => Change::Fails,
            (Err(_), Err(_)) => Change::None,
        }
    }
}

struct Bisection<'b, 'r> {
    /// It runs in the interpreter if it has no target.
    job: Job,
    /// The level to compare with.
    good: u8,
    subject: &'b Subject,
    /// The inputs of the trials.
    sample: Sample,
    runner: &'b mut Runner<'r>,
    /// By how many steps they take from the suspect level.
    trials: FxHashMap<usize, Rc<Trial>>,
    faults: Vec<String>,
    sources: &'b Sources,
    journal: &'b mut dyn Journal,
}

/// Searches between the job's level and `good`. The runner gets the errors of the trials that fail, and sees no pass.
pub fn search(
    job: Job,
    good: u8,
    (subject, sources): (&Subject, &Sources),
    journal: &mut dyn Journal,
    runner: &mut Runner,
) -> Result<Finding> {
    let (sample, (trials, faults)) = (subject.suited(Spread::Small), Default::default());
    let mut bisection = Bisection { job, good, subject, sample, runner, trials, faults, sources, journal };
    let (text, is_clear) = bisection.run()?;
    Ok(Finding { text, is_clear, faults: bisection.faults })
}

/// Every step that the job would take the subject through.
fn steps(job: &Job, subject: &Subject) -> Result<Vec<Planned>> {
    let (target, language) = (job.default_target(&subject.module), subject.module.language());
    let request = Request { entry: &subject.entry, ..job.request(language, Goal::Run, &target) };
    let mut steps = if language == Language::Relay { request.plan_relay()? } else { Vec::new() };
    match language == Language::Relay && job.target.is_none() {
        true => steps.truncate(steps.iter().take_while(|step| !step.invocation.pass.is(&LOWER_TE)).count()),
        false => steps.extend(request.plan()?),
    }
    Ok(steps)
}

/// Runs the subject after the passes that the job chooses: compiled, or with no target in the interpreter.
pub fn run_once(job: &Job, subject: &Subject, sample: &Sample, runner: &mut Runner) -> Result<Results> {
    let (module, inputs, timer) = (subject.module.clone(), subject.inputs(sample), &mut Timer::start(1));
    let outputs = match job.target {
        Some(_) => job.run(module, inputs, timer, runner),
        None => {
            Job { first: running(steps(job, subject)?), ..job.clone() }.interpret(module, inputs, None, timer, runner)
        }
    };
    outputs.map(|outputs| results::tensors(&outputs))
}

impl Bisection<'_, '_> {
    /// Every step of the trial that takes this many from the suspect level.
    fn steps(&mut self, taken: usize) -> Result<Vec<Planned>> {
        self.job.choices.cut = Some(Cut { steps: taken, level: self.good });
        steps(&self.job, self.subject)
    }

    /// The trial, and the module around the `suspect`.
    fn attempt(&mut self, taken: usize, suspect: Option<(&'static Pass, usize)>) -> Result<(Trial, Vec<[Module; 2]>)> {
        self.runner.observer.progress(&format!("trial {}", self.trials.len() + 1));
        self.steps(taken)?;
        let Runner { verify, validation, observer, .. } = &*self.runner;
        let mut witness = Witness { suspect, runs: 0, before: None, seen: Vec::new(), supplied: observer.supplied() };
        let mut found = Vec::new();
        let mut runner =
            Runner { verify: *verify, validation: *validation, observer: &mut witness, diagnostics: &mut found };
        if let Some(how) = self.journal.begin(&format!("{taken} {}", self.sample.is_wide())) {
            if suspect.is_some() {
                self.job.lower(self.subject.module.clone(), Goal::Run, &mut runner)?;
            }
            return Ok((Trial { results: Err(Stopped::Crashed(how)) }, witness.seen));
        }
        let outcome = run_once(&self.job, self.subject, &self.sample, &mut runner);
        self.journal.end();
        let results = match outcome {
            Ok(results) => Ok(results),
            Err(Error::Rejected) => Err(Stopped::Errors(found)),
            Err(Error::Fault(what)) => Err(Stopped::Fault(what)),
            Err(error) => return Err(error),
        };
        Ok((Trial { results }, witness.seen))
    }

    fn trial(&mut self, taken: usize) -> Result<Rc<Trial>> {
        if !self.trials.contains_key(&taken) {
            let trial = Rc::new(self.attempt(taken, None)?.0);
            self.trials.insert(taken, trial);
        }
        Ok(self.trials[&taken].clone())
    }

    fn show_failure(&mut self, trial: &Trial) {
        match &trial.results {
            Err(Stopped::Errors(errors)) => self.runner.diagnostics.extend_from_slice(errors),
            Err(Stopped::Fault(what)) => self.faults.push(what.clone()),
            Ok(_) | Err(Stopped::Crashed(_)) => {}
        }
    }

    /// How a trial differs from itself when it runs again, by more than rounding. The interpreter never does.
    fn variation(&mut self, taken: usize) -> Result<Option<String>> {
        let first = self.trial(taken)?;
        for _ in 0..if self.job.target.is_some() { RERUNS } else { 0 } {
            let again = self.attempt(taken, None)?.0;
            match first.change_to(&again, &self.sample, Tolerance::of(&self.subject.module)) {
                Change::None | Change::Rounding(_) => {}
                Change::Values(how) => return Ok(Some(how)),
                Change::Fails | Change::Runs => {
                    return Ok(Some(format!("one failed: {}{}", first.reason(), again.reason())));
                }
            }
        }
        Ok(None)
    }

    /// What to say, and whether no pass is at fault.
    fn run(&mut self) -> Result<(String, bool)> {
        let (good, suspect) = (self.steps(0)?, self.steps(usize::MAX)?);
        let differs =
            |&at: &usize| good[at].runs != suspect[at].runs || suspect[at].runs && good[at].text != suspect[at].text;
        // The trials, each as the number of steps that it takes from the suspect level.
        let cuts: Vec<usize> = std::iter::once(0).chain((0..good.len()).filter(differs).map(|at| at + 1)).collect();
        let required = self.job.choices.required.iter().map(|name| format!(" --require-pass {name}"));
        let (from, to) =
            (format!("-O{}", self.good), format!("-O{}{}", self.job.choices.level, required.collect::<String>()));
        if cuts.len() == 1 {
            let help = "choose two levels that differ with `--good` and `-O`, or add `--require-pass`";
            return Err(Error::usage(format!("{from} and {to} run the same passes, so there is nothing to compare"))
                .with_help(help));
        }
        if let Some(race) = self.race() {
            self.runner.diagnostics.push(race);
            return Ok((RACY.to_owned(), false));
        }
        self.judge(&suspect, &cuts, &format!("{from} and {to}"))
    }

    /// A race that the sanitizer sees early in a run of TIR. Compiled trials could all agree by luck.
    fn race(&self) -> Option<Diagnostic> {
        let module = &self.subject.module.tir;
        let at = *module.positions().get(&self.subject.entry).filter(|_| self.job.target.is_some())?;
        let found =
            self.sample.call(module, at, &signature(&module.functions[at]), Some(Default::default()), FUEL / 100);
        self.job
            .checks(Scope::Everything, None)
            .gather(&self.job.file, Vec::new(), Vec::from_iter(found.err()))
            .into_iter()
            .find(is_race)
    }

    /// Searches with small inputs, and then with large ones if any are made up. `levels` names the two.
    fn judge(&mut self, suspect: &[Planned], cuts: &[usize], levels: &str) -> Result<(String, bool)> {
        let (mut text, mut gaps, mut coverage) = (String::new(), String::new(), Coverage::default());
        let (mut failed, mut has_run) = (None, false);
        let wide = self.subject.missing().next().is_some().then(|| self.subject.suited(Spread::Wide));
        for sample in [self.sample.clone()].into_iter().chain(wide) {
            (self.sample, self.trials) = (sample, FxHashMap::default());
            let (first, last) = (self.trial(0)?, self.trial(cuts[cuts.len() - 1])?);
            match (&first.results, &last.results) {
                (Err(Stopped::Errors(_)), Err(Stopped::Crashed(_))) => {}
                (Err(_), Err(_)) => {
                    let inputs = if self.sample.is_wide() { "large" } else { "small" };
                    gaps += &format!(
                        "Not compared: on {inputs} made-up inputs, the program fails at both levels: {}\n",
                        first.reason()
                    );
                    failed = failed.or(Some(first));
                    continue;
                }
                (Ok(results), _) => coverage.add(&self.subject.module, &self.subject.entry, &self.sample, results),
                _ => {}
            }
            has_run = true;
            // On a back end no pass is blamed for rounding, and those that change it have been listed once.
            let change = first.change_to(&last, &self.sample, Tolerance::of(&self.subject.module));
            if !text.is_empty() && self.job.target.is_some() && matches!(change, Change::Rounding(_)) {
                continue;
            }
            let (found, is_clear) = self.search(suspect, cuts)?;
            if !is_clear {
                return Ok((found, false));
            }
            text = if text.is_empty() { found } else { text };
        }
        if let Some(trial) = failed.filter(|_| !has_run) {
            self.show_failure(&trial);
            let line = match &trial.results {
                Err(Stopped::Errors(found)) if found.iter().any(is_race) => RACY.to_owned(),
                Err(Stopped::Crashed(how)) => {
                    format!("The program crashes at both {levels}, so no level is to blame: {how}\n")
                }
                _ => format!("The program fails at both {levels}, so no level is to blame.\n"),
            };
            return Ok((line, false));
        }
        if let Some(gap) = coverage.gap() {
            gaps +=
                &format!("Not compared: {gap} at both levels. Give inputs that suit the program with `--inputs`.\n");
        }
        if !coverage.has_evidence() {
            return Ok((format!("{gaps}Nothing was compared.\n"), false));
        }
        let how = if text.is_empty() { "give the same results" } else { "agree, up to rounding" };
        Ok((format!("{text}{gaps}{levels} {how}.\n"), true))
    }

    /// Looks for the pass at fault. The text names it, and each before it that changes only the rounding.
    fn search(&mut self, suspect: &[Planned], cuts: &[usize]) -> Result<(String, bool)> {
        // The earliest range comes off first, so the first pass that is found to be wrong is the first that is.
        let (mut ranges, mut text) = (vec![(0, cuts.len() - 1)], String::new());
        while let Some((low, high)) = ranges.pop() {
            let (before, after) = (self.trial(cuts[low])?, self.trial(cuts[high])?);
            let change = before.change_to(&after, &self.sample, Tolerance::of(&self.subject.module));
            if high - low > 1 && !matches!(change, Change::None) {
                ranges.extend([(low.midpoint(high), high), (low, low.midpoint(high))]);
                continue;
            }
            let Some(at) = cuts[high].checked_sub(1) else { continue };
            let (step, runs) = (&suspect[at], suspect[at].runs);
            let name = if runs { step.text.clone() } else { format!("Leaving out {}", step.text) };
            let blame = match change {
                Change::None => continue,
                Change::Rounding(how) if step.invocation.pass.changes_floats => {
                    text += &format!("{name} {ONLY_ROUNDING}, and is marked inexact: {how}\n");
                    continue;
                }
                Change::Rounding(how) if self.job.target.is_some() => {
                    text += &format!(
                        "{name} {ONLY_ROUNDING}, as the back end then orders or fuses the arithmetic otherwise: {how}\n"
                    );
                    continue;
                }
                Change::Rounding(how) | Change::Values(how) => format!("{name} changes a result: {how}\n"),
                Change::Fails if let Err(Stopped::Crashed(how)) = &after.results => {
                    format!("{name} makes the program crash: {how}\n")
                }
                Change::Runs if let Err(Stopped::Crashed(how)) = &before.results => {
                    format!("{name} makes the program run, where it crashed: {how}\n")
                }
                Change::Fails => format!("{name} makes the program fail.\n"),
                Change::Runs => format!("{name} makes the program run, where it failed.\n"),
            };
            let diff = self.diff(at, if runs { cuts[high] } else { cuts[low] })?;
            let varies = [self.variation(cuts[low])?, self.variation(cuts[high])?];
            let unsteady = match (varies, &diff) {
                ([Some(how), _], _) => Some(format!(
                    "The program is nondeterministic, so no pass is to blame. Two runs of one trial differ: {how}\n"
                )),
                (_, None) => Some(
                    "The program is nondeterministic, so no pass is to blame. Two trials with the same code differ.\n"
                        .to_owned(),
                ),
                ([_, Some(how)], Some(diff)) => {
                    Some(format!("{name} makes the program nondeterministic. Two runs after it differ: {how}\n{diff}"))
                }
                _ => None,
            };
            [before, after].iter().for_each(|trial| self.show_failure(trial));
            text += &unsteady.unwrap_or(blame + &diff.unwrap_or_default());
            return Ok((text, false));
        }
        Ok((text, true))
    }

    /// What the step at `position` does in a trial in which it runs. It gives nothing if that is known to be nothing.
    fn diff(&mut self, position: usize, taken: usize) -> Result<Option<String>> {
        let steps = self.steps(taken)?;
        let pass = steps[position].invocation.pass;
        let earlier = steps[..position].iter().filter(|step| step.runs && step.invocation.pass.is(pass)).count();
        let seen = self.attempt(taken, Some((pass, earlier)))?.1;
        let shown = |[before, after]: &[Module; 2]| {
            let (heading, tolerance) =
                (pass.language().heading(&format!("{} changed", pass.name)), Tolerance::of(before));
            let in_graph = (pass.language() == Language::Relay)
                .then(|| first_changed([before, after], &self.subject.entry, &self.sample, tolerance, self.sources));
            let whole = || (String::new(), short_diff(&text_for(pass, before, false), &text_for(pass, after, false)));
            let (operator, changes) = in_graph.flatten().filter(|(_, part)| !part.is_empty()).unwrap_or_else(whole);
            if changes.is_empty() && before.difference(after).is_none() {
                String::new()
            } else {
                operator + &heading + &changes
            }
        };
        let diff = String::from_iter(seen.iter().map(shown));
        // A step that has options of its own at each level does one thing in this trial and another in its neighbour.
        let is_idle = diff.is_empty()
            && !seen.is_empty()
            && self.steps(position)?[position].runs != self.steps(position + 1)?[position].runs;
        Ok((!is_idle).then_some(diff))
    }
}
