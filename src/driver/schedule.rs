//! Replays a schedule's trace on a module, with each step shown and validated as a pass is.

use super::devices::Devices;
use super::validate::Validator;
use super::{Error, Goal, Job, Language, Module, Pass, Result, Runner, Validation, custom};
use crate::base::{Code, Diagnostic, SourceFile, Span, Target};
use crate::check::{self, Config, Scope};
use crate::relay::placement::Place;
use crate::tir::analysis::verify;
use crate::tir::ir::{self as tir, Buffer};
use crate::tir::schedule::trace::{self, Event, Listener, Primitive};
use crate::tir::schedule::{Schedule, auto};
use std::ops::ControlFlow;
use std::time::Instant;

/// How many of the last steps are looked at for the one to blame.
const MAX_BLAMED: usize = 200;

/// A schedule of `module`, in which blocks are looked for in the function `entry`, if there is one of that name.
pub fn start(module: &tir::Module, entry: Option<&str>) -> Schedule {
    let mut schedule = Schedule::new(tir::Module { is_lone_function: false, ..module.clone() });
    entry.into_iter().for_each(|entry| _ = schedule.work_on(entry));
    schedule
}

/// Whether the functions of both take tensors of the same layouts.
fn has_same_params(a: &tir::Module, b: &tir::Module) -> bool {
    fn buffers(module: &tir::Module) -> impl Iterator<Item = &Option<Buffer>> {
        module.functions.iter().flat_map(|function| &function.params).map(|param| &param.buffer)
    }
    buffers(a).eq(buffers(b))
}

/// The error for a schedule that leaves a buffer in memory that does not suit the threads which use it.
fn misplaced_memory(schedule: &Schedule, program: &SourceFile) -> Option<Diagnostic> {
    match schedule.examine_memory() {
        Ok(false) => None,
        Ok(true) => {
            let findings =
                check::tir(&schedule.module(), program, &Config { scope: Scope::Compiling, ..Config::default() });
            let found = findings
                .into_iter()
                .find(|found| found.is_error() && matches!(found.code, Code::DataRace | Code::UninitializedRead))?;
            let mut error = Diagnostic::error(Code::InvalidSchedule, schedule.step, &*found.message)
                .label(found.span, &*found.here);
            error.labels.extend(found.labels.iter().cloned());
            Some(error.help("a buffer's scope must suit the threads that use it: `local` for one thread, and `shared` for one block of them"))
        }
        Err(error) => Some(error),
    }
}

/// Replays the whole of `trace` on `schedule`, whose module is from `program`, and gives the errors.
///
/// Misplaced memory is an error only if no later step mends it. It is blamed on the step from which it lasts.
pub fn replay(
    trace: &SourceFile,
    program: &SourceFile,
    schedule: &mut Schedule,
    listener: Listener,
) -> Vec<Diagnostic> {
    let (mut start, mut count, mut is_whole) = (schedule.clone(), 0usize, true);
    let errors = trace::replay(trace, schedule, &mut |event, schedule| {
        count += usize::from(matches!(event, Event::Step(Primitive { is_change: true, .. }, _)));
        let flow = listener(event, schedule);
        is_whole &= flow.is_continue();
        flow
    });
    let Some(mut error) = (errors.is_empty() && is_whole).then(|| misplaced_memory(schedule, program)).flatten() else {
        return errors;
    };
    start.include_all();
    if misplaced_memory(&start, program).is_some() {
        // The program came with this fault, and `check` reports it there.
        return errors;
    }
    let mut since = None;
    trace::replay(trace, &mut start, &mut |event, schedule| {
        if let Event::Step(Primitive { is_change: true, .. }, span) = event {
            count -= 1;
            since =
                (count < MAX_BLAMED && misplaced_memory(schedule, program).is_some()).then(|| since.unwrap_or(span));
        }
        ControlFlow::Continue(())
    });
    error.span = since.unwrap_or(error.span);
    error.message = format!("from this step on, {}", error.message);
    vec![error]
}

/// A pass that stands for one step, for observers to be told of.
fn describe(primitive: &'static Primitive, trace: &SourceFile, span: Span) -> &'static Pass {
    let name = format!("{} at line {}", primitive.name, trace.position(span.start).line);
    let pass = custom::describe(&name, "", false, Language::Tir, Box::new(|_| Vec::new()));
    pass.part_of = Some(primitive.name);
    pass
}

impl Job {
    /// The trace that irc's rules give for the job's target.
    pub fn chosen_trace(&self, module: &Module, goal: Goal) -> String {
        let (default, devices) = (self.default_target(module), Devices::default());
        let place = |target: &Target| Place { target: target.clone(), number: self.device };
        let target_of = |function: &tir::Function| {
            devices.target(&place(function.target().filter(|_| self.target.is_none()).unwrap_or(&default)), goal)
        };
        auto::trace(&module.tir, target_of, |target, run, site, forms| {
            self.tuning.choose(run, site, forms, (&devices, &place(target)))
        })
    }

    /// Applies the trace, if there is one. With `is_implied`, irc's rules choose it although the job does not ask for that.
    pub(super) fn schedule(
        &self,
        module: &mut Module,
        goal: Goal,
        is_implied: bool,
        runner: &mut Runner,
    ) -> Result<()> {
        let chosen = (self.is_auto || is_implied).then(|| SourceFile::generated(self.chosen_trace(module, goal)));
        let Some(trace) = chosen.as_ref().or(self.trace.as_deref()) else { return Ok(()) };
        if module.tir.functions.is_empty() {
            return Err(Error::usage("a trace schedules TIR functions, and this program has none"));
        }
        let mut schedule = start(&module.tir, self.entry.as_deref());
        schedule.target = self.target.clone();
        let mut outcome = Ok(());
        let errors = if runner.observer.wants_modules() || runner.validation != Validation::Off {
            let mut steps = Steps {
                module,
                trace,
                program: &self.file,
                validator: None,
                changes_floats: false,
                since: Instant::now(),
            };
            replay(trace, &self.file, &mut schedule, &mut |event, schedule| {
                if let Event::Step(primitive @ Primitive { is_change: true, .. }, span) = event {
                    outcome = steps.take(primitive, span, schedule, runner);
                }
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        } else {
            replay(trace, &self.file, &mut schedule, &mut |_, _| ControlFlow::Continue(()))
        };
        outcome.and_then(|()| runner.report(errors))?;
        let before = std::mem::replace(&mut module.tir, schedule.module()).functions;
        let broken = if runner.verify { verify::changes(before, &module.tir) } else { Vec::new() };
        runner
            .report(broken)
            .map_err(|_| Error::Fault("the schedule made a program that is not well formed".to_owned()))
    }

    /// Applies the trace at once if it changes the layout of a parameter, since inputs must then have the new one.
    pub fn settle_parameters(&mut self, module: &mut Module) {
        let Some(trace) = self.trace.as_ref().filter(|trace| trace.text.contains("transform_layout")) else { return };
        let mut schedule = start(&module.tir, self.entry.as_deref());
        let errors = replay(trace, &self.file, &mut schedule, &mut |_, _| ControlFlow::Continue(()));
        if errors.is_empty() && !has_same_params(&module.tir, &schedule.module()) {
            (module.tir, self.trace) = (schedule.module(), None);
        }
    }
}

/// Follows a trace step by step.
struct Steps<'s> {
    module: &'s mut Module,
    trace: &'s SourceFile,
    program: &'s SourceFile,
    validator: Option<Validator>,
    /// Whether a step since the last comparison may round differently.
    changes_floats: bool,
    /// When the last step ended.
    since: Instant,
}

impl Steps<'_> {
    fn take(
        &mut self,
        primitive: &'static Primitive,
        span: Span,
        schedule: &Schedule,
        runner: &mut Runner,
    ) -> Result<()> {
        let (took, pass, after) = (self.since.elapsed(), describe(primitive, self.trace, span), schedule.module());
        let mut notes = Vec::new();
        self.changes_floats |= primitive.changes_floats();
        self.module.tir.is_lone_function = false;
        runner.observer.before(pass, self.module);
        if self.validator.is_none() && runner.validation != Validation::Off {
            self.validator =
                Some(Validator::new(&self.module.tir.clone().into(), runner.observer.supplied(), &mut notes));
        }
        // Results in two layouts cannot be compared, so the next step is compared with this one's.
        self.validator.take_if(|_| !has_same_params(&self.module.tir, &after));
        self.module.tir = after;
        runner.observer.after(pass, self.module, took);
        // While memory is misplaced the program has no sense, so the step that mends it is compared with the last before.
        let validator = self.validator.as_mut().filter(|_| misplaced_memory(schedule, self.program).is_none());
        let compared = validator.map_or(Ok(()), |validator| {
            let compared = validator.after_step(
                pass.name,
                std::mem::take(&mut self.changes_floats),
                &self.module.tir.clone().into(),
                &mut notes,
            );
            if validator.is_running() {
                runner.observer.validated();
            }
            compared
        });
        runner
            .diagnostics
            .extend(notes.into_iter().filter(|note| runner.validation == Validation::On || note.is_error()));
        self.since = Instant::now();
        compared.map_err(|what| Error::Fault(format!("the step {} {what}", pass.name)))
    }
}
