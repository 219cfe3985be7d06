//! Finds the pass that makes a program fail, or give other values, at one level and not at another.
//!
//! The two levels differ in some steps of the pipeline. A trial takes the first few of those from the suspect level
//! and the rest from the good one, so two neighbouring trials differ in one pass.

use super::compile::running;
use super::diff::short_diff;
use super::table::{BIND_TARGET, LOWER_TE};
use super::{
    Coverage, Cut, Error, Goal, Job, Language, Module, Observer, Pass, Planned, Request, Result, Results, Runner,
};
use super::{Sample, Subject, Supplied, Timer, Tolerance, compare, compare_on, results};
use crate::base::Diagnostic;
use crate::runtime::random::Spread;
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

/// What one run of the program did.
struct Trial {
    results: std::result::Result<Results, Stopped>,
}

enum Stopped {
    Errors(Vec<Diagnostic>),
    /// A fault in irc.
    Fault(String),
}

/// Keeps the diff of one run of one pass.
struct Witness<'w> {
    /// The pass, and how many times it runs before that in its pipeline.
    suspect: Option<(&'static Pass, usize)>,
    runs: usize,
    before: Option<String>,
    diff: String,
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
        self.before = (pass.is(suspect) && self.runs == earlier).then(|| text_for(pass, module, false));
        self.runs += usize::from(pass.is(suspect));
        // The functions of each target have a pipeline of their own.
        if pass.is(&BIND_TARGET) && suspect.language() == Language::Tir && !pass.is(suspect) {
            self.runs = 0;
        }
    }

    fn after(&mut self, pass: &'static Pass, module: &Module, _: Duration) {
        let Some(before) = self.before.take() else { return };
        let changes = short_diff(&before, &text_for(pass, module, false));
        let title = format!("{} {}", pass.name, if changes.is_empty() { "changed nothing" } else { "changed" });
        self.diff += &(pass.language().heading(&title) + &changes);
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
            Err(Stopped::Fault(text)) => text.trim().lines().next().unwrap_or_default(),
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
}

/// Searches between the job's level and `good`. The runner gets the errors of the trials that fail, and sees no pass.
pub fn search(job: Job, good: u8, subject: &Subject, runner: &mut Runner) -> Result<Finding> {
    let (sample, (trials, faults)) = (subject.suited(Spread::Small), Default::default());
    let mut bisection = Bisection { job, good, subject, sample, runner, trials, faults };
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

    /// The trial, and the diff of the `suspect`.
    fn attempt(&mut self, taken: usize, suspect: Option<(&'static Pass, usize)>) -> Result<(Trial, String)> {
        self.runner.observer.progress(&format!("trial {}", self.trials.len() + 1));
        self.steps(taken)?;
        let Runner { verify, validation, observer, .. } = &*self.runner;
        let mut witness =
            Witness { suspect, runs: 0, before: None, diff: String::new(), supplied: observer.supplied() };
        let mut found = Vec::new();
        let mut runner =
            Runner { verify: *verify, validation: *validation, observer: &mut witness, diagnostics: &mut found };
        let results = match run_once(&self.job, self.subject, &self.sample, &mut runner) {
            Ok(results) => Ok(results),
            Err(Error::Rejected) => Err(Stopped::Errors(found)),
            Err(Error::Fault(what)) => Err(Stopped::Fault(what)),
            Err(error) => return Err(error),
        };
        Ok((Trial { results }, witness.diff))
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
            Ok(_) => {}
        }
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
        self.judge(&suspect, &cuts, &format!("{from} and {to}"))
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
            let line = format!("The program fails at both {levels}, so no level is to blame.\n");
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
            text += &match change {
                Change::None => continue,
                Change::Rounding(how) if step.invocation.pass.changes_floats => {
                    text += &format!("{name} changes only the rounding, and is marked inexact: {how}\n");
                    continue;
                }
                Change::Rounding(how) if self.job.target.is_some() => {
                    text += &format!(
                        "{name} changes only the rounding, as the back end then orders or fuses the arithmetic otherwise: {how}\n"
                    );
                    continue;
                }
                Change::Rounding(how) | Change::Values(how) => format!("{name} changes a result: {how}\n"),
                Change::Fails => format!("{name} makes the program fail.\n"),
                Change::Runs => format!("{name} makes the program run, where it failed.\n"),
            };
            [before, after].iter().for_each(|trial| self.show_failure(trial));
            text += &self.diff(at, if runs { cuts[high] } else { cuts[low] })?;
            return Ok((text, false));
        }
        Ok((text, true))
    }

    /// What the step at `position` does in a trial in which it runs.
    fn diff(&mut self, position: usize, taken: usize) -> Result<String> {
        let steps = self.steps(taken)?;
        let pass = steps[position].invocation.pass;
        let earlier = steps[..position].iter().filter(|step| step.runs && step.invocation.pass.is(pass)).count();
        Ok(self.attempt(taken, Some((pass, earlier)))?.1)
    }
}
