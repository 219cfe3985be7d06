//! `irc bisect`.
//!
//! The two levels differ in some steps of the pipeline. A trial takes the first few of those from the suspect level
//! and the rest from the good one, so two neighbouring trials differ in one pass.

use super::console::Capture;
use super::execute::{ExecuteArgs, Job};
use super::instruments::{PassArgs, Plan};
use super::tensors::Inputs;
use super::timer::Timer;
use super::{Console, Failure, Outcome, Verdict, bisect_dump, dump, run_relay};
use crate::base::{Diagnostic, Sources, Target, Tensor};
use crate::pipeline::{Cut, LOWERING, Language, Planned, Program, Request, Tolerance, compare};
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
    results: Result<Vec<(String, Tensor)>, Stopped>,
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
    fn change_to(&self, later: &Trial, rounding: Tolerance) -> Change {
        match (&self.results, &later.results) {
            (Ok(old), Ok(new)) => match (compare(old, new, Tolerance::Exact), compare(old, new, rounding)) {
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
    program: Program,
    inputs: Inputs,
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
        return bisect_dump::run(&stages, &sources, console);
    }
    args.execute.on_its_thread(|| {
        let (plan, inputs, mut sources) = (args.options.plan()?, args.execute.inputs(console)?, Sources::default());
        let Some(program) = args.execute.load(&args.file, &mut sources, console)? else {
            return Ok(Verdict::Bad);
        };
        Bisection { args: &args, plan, program, inputs, sources, console, trials: FxHashMap::default() }.run()
    })
}

impl Bisection<'_> {
    /// Every step of the trial that takes this many from the suspect level.
    fn steps(&mut self, taken: usize) -> Result<Vec<Planned>, Failure> {
        self.plan.choices.cut = Some(Cut { steps: taken, level: self.args.good });
        let (own, entry) = match &self.program {
            Program::Tir(module) => (retarget::own_target(module), "main".into()),
            Program::Relay(module) => (None, run_relay::entry(module, self.args.execute.entry())?.name.clone()),
        };
        let target = self.args.execute.target().or(own).unwrap_or_else(|| retarget::hosted(&Target::llvm()));
        let request = self.plan.choices.request(self.program.language(), Some(&target));
        let request = Request { is_for_back_end: true, entry: &entry, ..request };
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
        let capture = Capture { is_trial: true, folder: self.console.resolve("".as_ref()), ..Capture::default() };
        let (mut console, mut sources) = (Console::captured(self.console.style, capture), self.sources.clone());
        let outcome =
            job.run(self.program.clone(), self.inputs.clone(), &mut Timer::start(1), &mut sources, &mut console);
        let Capture { output, diagnostics, .. } = console.capture.unwrap_or_default();
        let results = match outcome {
            Ok(Some(results)) => Ok(results
                .iter()
                .flat_map(|(name, value)| value.tensors().into_iter().map(|(_, tensor)| (name.clone(), tensor)))
                .collect()),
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
        let (first, last) = (self.trial(0)?, self.trial(cuts[cuts.len() - 1])?);
        if first.results.is_err() && last.results.is_err() {
            self.show_failure(&first);
            self.console
                .result(&format!("The program fails at both {from} and {to}, so no level is to blame.\n"), None)?;
            return Ok(Verdict::Bad);
        }

        // The earliest range comes off first, so the first pass that is found to be wrong is the first that is.
        let (mut ranges, mut text) = (vec![(0, cuts.len() - 1)], String::new());
        while let Some((low, high)) = ranges.pop() {
            let (before, after) = (self.trial(cuts[low])?, self.trial(cuts[high])?);
            let change = before.change_to(&after, Tolerance::of(&self.program));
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
            self.console.result(&text, None)?;
            return Ok(Verdict::Bad);
        }
        let how = if text.is_empty() { "give the same results" } else { "agree, up to rounding" };
        self.console.result(&format!("{text}{from} and {to} {how}.\n"), None)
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
