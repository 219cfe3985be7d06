//! Times the candidates of each kernel on this machine's device, and checks what each computes.

use super::records::{Records, Tuning};
use super::{Error, Goal, Job, Module, Result, Runner, Tolerance, compare};
use crate::base::text::{count, printable};
use crate::base::{Sources, Span, Tensor, render};
use crate::relay::placement::Place;
use crate::runtime::random::{Maker, Needs, Spread};
use crate::runtime::value::Value;
use crate::tir::ir::{self, Buffer};
use crate::tir::rules::{Form, Run, Site};
use crate::vm::{self, Executable, Machine};
use rayon::prelude::*;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A kernel with fewer steps than this takes less time than can be told apart.
const MIN_WORK: i128 = 1 << 15;
/// The candidates take turns, so that a busy moment of the machine does not fall on one alone.
const ROUNDS: usize = 7;
const TURN: Duration = Duration::from_millis(3);
/// What a candidate must take, as a share of the first guess's time, to replace it. A smaller gain may be noise.
const WORTH: f64 = 0.97;

/// One kernel to tune.
pub struct Case {
    pub(super) key: String,
    pub(super) run: Run,
    pub(super) site: Site,
    pub(super) forms: Vec<Form>,
    pub(super) place: Place,
}

/// The kernels of a program, and why some are not to be timed.
#[derive(Default)]
pub struct Cases {
    pending: Vec<Case>,
    recorded: usize,
    open: usize,
    small: usize,
}

/// What came of timing one kernel.
struct Tuned {
    /// The times of the first guess and of the winner, in milliseconds.
    times: [f64; 2],
    summary: String,
}

/// A buffer that a kernel takes, with its value if that is known.
type Parameter = (Buffer, Option<Tensor>);

struct Trial {
    executable: Executable,
    args: Vec<Value>,
}

impl Job {
    /// The kernels that compiling `module` for this machine has a choice for.
    pub fn cases(&self, module: Module, runner: &mut Runner) -> Result<Cases> {
        let tuning = Arc::new(Tuning { records: self.tuning.records.clone(), seen: Some(Mutex::default()) });
        let job = Job { tuning: tuning.clone(), is_auto: !module.has_graph(), ..self.clone() };
        // Loading it says so if the device is missing, which would else look like a program with nothing to tune.
        let executable =
            job.lower(module, Goal::Run, runner).and_then(|lowered| job.executable(&lowered, Goal::Run, runner))?;
        runner.accept(Machine::load(&executable, 0).map(drop))?;
        let seen = tuning
            .seen
            .iter()
            .flat_map(|seen| std::mem::take(&mut *seen.lock().unwrap_or_else(PoisonError::into_inner)));
        let mut all: Vec<Case> = seen.collect();
        all.sort_by_cached_key(|case| (case.key.clone(), case.span().start));
        all.dedup_by(|a, b| a.key == b.key);
        // The largest come first, so that a run which is cut short has done what matters most.
        all.sort_by_cached_key(|case| std::cmp::Reverse(case.run.work()));
        let mut cases = Cases::default();
        for case in all {
            match case.run.work() {
                _ if tuning.records.find(&case.key, &case.forms).is_some() => cases.recorded += 1,
                None => cases.open += 1,
                Some(work) if work < MIN_WORK => cases.small += 1,
                Some(_) => cases.pending.push(case),
            }
        }
        Ok(cases)
    }

    /// Tunes each pending kernel, and gives a report. After each, `done` is given all the records and what came of it.
    pub fn tune_all(
        &self,
        cases: &Cases,
        sources: &Sources,
        done: &mut dyn FnMut(&Records, &str) -> Result<()>,
    ) -> Result<String> {
        let (mut records, mut totals, mut tuned) = (self.tuning.records.clone(), [0.0; 2], 0);
        for (case, number) in cases.pending.iter().zip(1..) {
            let (outcome, (file, start, _)) = (self.tune(case, &mut records)?, render::place(sources, case.span()));
            if let Some(Tuned { times, .. }) = &outcome {
                (totals, tuned) = ([0, 1].map(|at| totals[at] + times[at]), tuned + 1);
            }
            let untimed = || format!("{} was not timed, since it fails on made-up inputs", case.describe());
            let summary = outcome.map_or_else(untimed, |outcome| outcome.summary);
            done(&records, &format!("[{number}/{}] {file}:{}: {summary}", cases.pending.len(), start.line))?;
        }
        let mut report = match tuned {
            0 => "no kernel was timed\n".to_owned(),
            _ => format!("tuned {}, from {:.3} ms in all to {:.3} ms\n", count(tuned, "kernel"), totals[0], totals[1]),
        };
        let others = [
            (cases.recorded, "with a record already"),
            (cases.open, "with open sizes"),
            (cases.small, "too small to time"),
            (cases.pending.len() - tuned, "that made-up inputs do not suit"),
        ];
        for (number, why) in others.into_iter().filter(|(number, _)| *number > 0) {
            report += &format!("left out {} {why}\n", count(number, "kernel"));
        }
        Ok(report)
    }

    /// Times the candidates of `case`, and adds the winner to `records`. It gives nothing if made-up inputs do not suit
    /// the kernel, as when they are indices.
    fn tune(&self, case: &Case, records: &mut Records) -> Result<Option<Tuned>> {
        let forms = [&[Form::plainest(case.site.hardware)], &case.forms[..]].concat();
        let compiled: Vec<Result<_>> = forms.par_iter().map(|&form| self.compile_alone(case, form)).collect();
        let mut trials = Vec::new();
        for each in compiled {
            let (executable, params) = each?;
            trials.push(Trial { executable, args: case.arguments(params)? });
        }
        let results = case.run.results().len();
        let mut machines = Vec::new();
        let mut expected = None;
        for (Trial { executable, args }, form) in trials.iter().zip(&forms) {
            let mut start = || -> vm::Result<_> {
                let mut machine = Machine::load(executable, 0)?;
                let sent = machine.send(args)?;
                let found = machine.run(&sent).and_then(|result| machine.receive(&result))?.flattened();
                machines.push((machine, sent));
                let tensor = |value: &Value| {
                    if let Value::Tensor(tensor) = value { Some(("result".to_owned(), tensor.clone())) } else { None }
                };
                Ok(Vec::from_iter(found[..results].iter().filter_map(tensor)))
            };
            let step = form.step("blocks");
            match (start(), &expected) {
                (Ok(found), None) => expected = Some(found),
                (Ok(found), Some(expected)) => {
                    let has_halves =
                        case.run.inputs().iter().any(|buffer| buffer.dtype.is_float() && buffer.dtype.bits < 32);
                    compare(expected, &found, if has_halves { Tolerance::HalfRounding } else { Tolerance::Rounding })
                        .map_err(|what| Error::Fault(format!("`{step}` changes {}: {what}", case.describe())))?;
                }
                (Err(vm::Error::Device(error)), _) => return Err(error.into()),
                (Err(_), None) => return Ok(None),
                (Err(vm::Error::Program(errors)), Some(_)) => {
                    let why = errors.first().map_or("", |error| &error.message);
                    return Err(Error::Fault(format!("`{step}` fails on {}: {why}", case.describe())));
                }
            }
        }
        let mut times = vec![Vec::new(); case.forms.len()];
        for _ in 0..ROUNDS {
            for ((machine, sent), times) in machines[1..].iter_mut().zip(&mut times) {
                let (start, mut least) = (Instant::now(), Duration::MAX);
                while least == Duration::MAX || start.elapsed() < TURN {
                    let before = Instant::now();
                    machine
                        .run(sent)
                        .map_err(|_| Error::Fault(format!("{} failed when it was run again", case.describe())))?;
                    least = least.min(before.elapsed());
                }
                times.push(least);
            }
        }
        let median = |mut times: Vec<Duration>| (times.sort(), times[ROUNDS / 2].as_secs_f64() * 1e3).1;
        let times: Vec<f64> = times.into_iter().map(median).collect();
        let best = (0..times.len())
            .min_by(|&a, &b| times[a].total_cmp(&times[b]))
            .filter(|&best| times[best] < WORTH * times[0]);
        let best = best.unwrap_or(0);
        let summary = format!("{}: {:.3} ms, and {:.3} ms for the first guess", case.describe(), times[best], times[0]);
        records.insert(case.key.clone(), &summary, case.forms[best]);
        Ok(Some(Tuned { times: [times[0], times[best]], summary }))
    }

    /// The kernel in one form as a program of its own, and its parameters.
    fn compile_alone(&self, case: &Case, form: Form) -> Result<(Executable, Vec<Parameter>)> {
        let mut site = Site::like(&case.site);
        let body = site.apply(&case.run, form).map_err(|why| Error::Fault(format!("a candidate {why}")))?;
        let mut buffers = [case.run.results(), case.run.inputs()].concat();
        buffers.extend(site.constants.iter().map(|(buffer, _)| buffer.clone()));
        let module = ir::Module {
            functions: vec![ir::Function::taking("main", &buffers, body, case.span())],
            ..Default::default()
        };
        let (target, choices) = (Some(case.place.target.clone()), self.choices.clone());
        let (job, mut problems) =
            (Job { target, device: case.place.number, ..Job::new(self.file.clone(), choices) }, Vec::new());
        let runner = &mut Runner::new(&mut problems);
        let compiled =
            job.lower_unchecked(module.into(), runner).and_then(|lowered| job.executable(&lowered, Goal::Run, runner));
        let executable = compiled.map_err(|error| match problems.first() {
            Some(problem) => Error::Fault(format!("`{}` does not compile: {}", form.step("blocks"), problem.message)),
            None => error,
        })?;
        Ok((executable, buffers.into_iter().map(|buffer| (buffer.clone(), site.value_of(&buffer).cloned())).collect()))
    }
}

impl Case {
    fn span(&self) -> Span {
        self.run.stages[0].value.span.or(self.run.stages[0].buffer.span)
    }

    /// Such as "dense [128, 1536] over 384".
    fn describe(&self) -> String {
        let stage = self.run.stages.iter().max_by_key(|stage| stage.work().most()).expect("a run has a stage");
        let sizes = Vec::from_iter(stage.axes.extents.iter().map(ToString::to_string));
        let steps = stage.fold.as_ref().map_or(String::new(), |fold| format!(" over {}", fold.length()));
        let name = stage.absorbed.last().filter(|_| stage.fold.is_some()).unwrap_or(&stage.buffer);
        format!("{} [{}]{steps}", printable(&name.name), sizes.join(", "))
    }

    /// Floats are positive, so that a root or a logarithm gives numbers to compare, and integers are 0 or 1.
    fn arguments(&self, params: Vec<Parameter>) -> Result<Vec<Value>> {
        let made = |(at, (buffer, known)): (usize, Parameter)| {
            let (mut maker, name) = (Maker::new(1, Spread::Small), at.to_string());
            maker.needs.insert(name.clone(), if buffer.dtype.is_float() { Needs::POSITIVE } else { Needs::index(2) });
            let shape = buffer.shape.iter().map(|size| size.as_int().unwrap_or(0) as usize).collect();
            known.map_or_else(|| maker.tensor(&name, buffer.dtype, shape), Ok).map(Value::Tensor).map_err(Error::usage)
        };
        params.into_iter().enumerate().map(made).collect()
    }
}
