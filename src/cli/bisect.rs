//! `irc bisect`.
//!
//! The two levels differ in some steps of the pipeline. A trial takes the first few of those from the suspect level
//! and the rest from the good one, so two neighbouring trials differ in one pass.

use super::console::Capture;
use super::execute::{ExecuteArgs, Job};
use super::instruments::{PassArgs, Plan};
use super::subject::Subject;
use super::timer::Timer;
use super::{Console, Failure, Outcome, Verdict, bisect_dump, dump, results};
use crate::base::{Diagnostic, Sources, Target};
use crate::driver::{
    Coverage, Cut, LOWERING, Language, Planned, Program, Request, Results, Sample, Tolerance, compare, compare_on,
};
use crate::runtime::random::Spread;
use crate::tir::passes::retarget;
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(clap::Args)]
#[command(mut_arg("level", |level| level.default_value("4").help("The level that is in doubt")))]
pub struct Args {
    /// The program, or - for standard input. Or what TVM dumped: a folder of numbered files, or a PrintAfterAll log
    file: PathBuf,
    /// The level to compare with. --require-pass does not apply to it
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=4))]
    good: u8,
    #[command(flatten)]
    execute: ExecuteArgs,
    #[command(flatten)]
    options: PassArgs,
}

/// What one run of the program did.
struct Trial {
    results: Result<Results, Stopped>,
    /// What it printed.
    log: String,
}

enum Stopped {
    Errors(Vec<Diagnostic>, Sources),
    /// A fault in irc, as it would be shown.
    Fault(String),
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
            Err(Stopped::Errors(found, _)) => {
                found.iter().find(|each| each.is_error()).map_or("", |error| &error.message)
            }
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

struct Bisection<'b> {
    args: &'b Args,
    plan: Plan<'b>,
    subject: Subject,
    /// The inputs of the trials.
    sample: Sample,
    sources: Sources,
    console: &'b mut Console,
    /// By how many steps they take from the suspect level.
    trials: FxHashMap<usize, Rc<Trial>>,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let mut sources = Sources::default();
    sources.dialect = console.style.dialect;
    if let Some(stages) = dump::read(&console.resolve(&args.file), &mut sources)? {
        args.execute.refuse_for_dump()?;
        if args.options.report.is_some() || args.options.dump_dir.is_some() || !args.options.params.is_empty() {
            return Err(Failure::usage(
                "no pass runs on a dump, so `--report`, `--dump-dir` and `--params` have no use",
            ));
        }
        return bisect_dump::run(&stages, &sources, console);
    }
    args.execute.on_its_thread(|| {
        let (mut plan, inputs, mut sources) = (args.options.plan()?, args.execute.inputs(console)?, Sources::default());
        let Some(program) = args.execute.load(&args.file, &mut sources, console)? else {
            return Ok(Verdict::Bad);
        };
        let subject = Subject::new(program, inputs, &args.execute, &mut plan, console)?;
        let sample = subject.suited(Spread::Small);
        plan.saves = false;
        Bisection { args: &args, plan, subject, sample, sources, console, trials: FxHashMap::default() }.run()
    })
}

impl Bisection<'_> {
    /// Every step of the trial that takes this many from the suspect level.
    fn steps(&mut self, taken: usize) -> Result<Vec<Planned>, Failure> {
        self.plan.choices.cut = Some(Cut { steps: taken, level: self.args.good });
        let Subject { program, entry, .. } = &self.subject;
        let own = if let Program::Tir(module) = program { retarget::own_target(module) } else { None };
        let target = self.args.execute.target().or(own).unwrap_or_else(|| retarget::hosted(&Target::llvm()));
        let request = self.plan.choices.request(program.language(), Some(&target));
        let request = Request { is_for_back_end: true, entry, ..request };
        let mut steps = if request.language == Language::Relay { request.plan_relay()? } else { Vec::new() };
        match request.language == Language::Relay && self.args.execute.is_interpreted() {
            true => steps.retain(|step| step.invocation.pass.name != LOWERING),
            false => steps.extend(request.plan()?),
        }
        Ok(steps)
    }

    fn attempt(&mut self, taken: usize) -> Result<Trial, Failure> {
        self.console.progress.say(|| format!("trial {}", self.trials.len() + 1));
        let steps = self.steps(taken)?.into_iter().filter(|step| step.runs && self.args.execute.is_interpreted());
        let first: Vec<_> = steps.map(|step| step.invocation).collect();
        let execute = &self.args.execute;
        let job = Job { args: execute, plan: &self.plan, first: &first, sanitize: None, seed: Some(execute.seed) };
        let (mut console, mut sources) = (self.console.for_trial(), self.sources.clone());
        let (program, inputs) = (self.subject.program.clone(), self.subject.inputs(&self.sample));
        let outcome = job.run(program, inputs, &mut Timer::start(1), &mut sources, &mut console);
        let Capture { output, diagnostics, .. } = console.capture.unwrap_or_default();
        let results = match outcome {
            Ok(Some(results)) => Ok(results::tensors(&results)),
            Ok(None) => Err(Stopped::Errors(diagnostics.into_iter().map(|found| found.2).collect(), sources)),
            Err(fault @ Failure::Fault(_)) => Err(Stopped::Fault(fault.render(false))),
            Err(failure) => return Err(failure),
        };
        Ok(Trial { results, log: output })
    }

    fn trial(&mut self, taken: usize) -> Result<Rc<Trial>, Failure> {
        if !self.trials.contains_key(&taken) {
            let trial = Rc::new(self.attempt(taken)?);
            self.trials.insert(taken, trial);
        }
        Ok(self.trials[&taken].clone())
    }

    fn show_failure(&mut self, trial: &Trial) {
        match &trial.results {
            Err(Stopped::Errors(errors, sources)) => _ = self.console.report(sources, errors),
            Err(Stopped::Fault(text)) => self.console.log(text),
            Ok(_) => {}
        }
    }

    fn run(mut self) -> Outcome {
        let (good, suspect) = (self.steps(0)?, self.steps(usize::MAX)?);
        let differs =
            |&at: &usize| good[at].runs != suspect[at].runs || suspect[at].runs && good[at].text != suspect[at].text;
        // The trials, each as the number of steps that it takes from the suspect level.
        let cuts: Vec<usize> = std::iter::once(0).chain((0..good.len()).filter(differs).map(|at| at + 1)).collect();
        let required = self.plan.choices.required.iter().map(|name| format!(" --require-pass {name}"));
        let (from, to) =
            (format!("-O{}", self.args.good), format!("-O{}{}", self.plan.choices.level, required.collect::<String>()));
        if cuts.len() == 1 {
            let help = "choose two levels that differ with `--good` and `-O`, or add `--require-pass`";
            return Err(Failure::usage(format!("{from} and {to} run the same passes, so there is nothing to compare"))
                .with_help(help));
        }
        let outcome = self.judge(&suspect, &cuts, &format!("{from} and {to}"))?;
        if self.args.options.report.is_some() || self.args.options.dump_dir.is_some() {
            (self.plan.saves, self.plan.suspect) = (true, None);
            self.attempt(usize::MAX)?;
        }
        Ok(outcome)
    }

    /// Searches with small inputs, and then with large ones if any are made up. `levels` names the two.
    fn judge(&mut self, suspect: &[Planned], cuts: &[usize], levels: &str) -> Outcome {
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
                (Ok(results), _) => coverage.add(&self.subject.program, &self.subject.entry, &self.sample, results),
                _ => {}
            }
            has_run = true;
            // On a back end no pass is blamed for rounding, and those that change it have been listed once.
            let change = first.change_to(&last, &self.sample, Tolerance::of(&self.subject.program));
            if !text.is_empty() && !self.args.execute.is_interpreted() && matches!(change, Change::Rounding(_)) {
                continue;
            }
            let (found, verdict) = self.search(suspect, cuts)?;
            if verdict == Verdict::Bad {
                return self.console.result(&found, None).map(|_| verdict);
            }
            text = if text.is_empty() { found } else { text };
        }
        if let Some(trial) = failed.filter(|_| !has_run) {
            self.show_failure(&trial);
            let line = format!("The program fails at both {levels}, so no level is to blame.\n");
            return self.console.result(&line, None).map(|_| Verdict::Bad);
        }
        if let Some(gap) = coverage.gap() {
            gaps +=
                &format!("Not compared: {gap} at both levels. Give inputs that suit the program with `--inputs`.\n");
        }
        if !coverage.has_evidence() {
            return self.console.result(&format!("{gaps}Nothing was compared.\n"), None).map(|_| Verdict::Bad);
        }
        let how = if text.is_empty() { "give the same results" } else { "agree, up to rounding" };
        self.console.result(&format!("{text}{gaps}{levels} {how}.\n"), None)
    }

    /// Looks for the pass at fault. The text names it, and each before it that changes only the rounding.
    fn search(&mut self, suspect: &[Planned], cuts: &[usize]) -> Result<(String, Verdict), Failure> {
        // The earliest range comes off first, so the first pass that is found to be wrong is the first that is.
        let (mut ranges, mut text) = (vec![(0, cuts.len() - 1)], String::new());
        while let Some((low, high)) = ranges.pop() {
            let (before, after) = (self.trial(cuts[low])?, self.trial(cuts[high])?);
            let change = before.change_to(&after, &self.sample, Tolerance::of(&self.subject.program));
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
                Change::Rounding(how) if !self.args.execute.is_interpreted() => {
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
            return Ok((text, Verdict::Bad));
        }
        Ok((text, Verdict::Good))
    }

    /// What the step at `position` does in a trial in which it runs.
    fn diff(&mut self, position: usize, taken: usize) -> Result<String, Failure> {
        let steps = self.steps(taken)?;
        let name = steps[position].invocation.pass.name;
        let earlier = steps[..position].iter().filter(|step| step.runs && step.invocation.pass.name == name).count();
        self.plan.suspect = Some((name, earlier));
        Ok(self.attempt(taken)?.log)
    }
}
