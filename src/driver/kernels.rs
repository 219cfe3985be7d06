//! LowerTE as a pipeline runs it: for the limits of the devices, with the user's own kernels, and validated.

use super::devices::Devices;
use super::own_kernel::{self, Finding, Trial, Trials};
use super::table::LOWER_TE;
use super::validate_kernel::KernelValidator;
use super::{Error, Goal, Job, Language, Module, Purpose, Result, Runner, Validation};
use crate::base::{Diagnostic, SourceFile, Target, diagnostic};
use crate::relay::ir::{Def, Function, Graph, Kind, UNTYPED};
use crate::relay::lower::{Custom, Customs, Group, Scheduling, Use};
use crate::relay::ops::Op;
use crate::relay::passes::lower_te::{self, Call, Lowered};
use crate::relay::placement::{Place, Placing};
use crate::runtime::value::Value;
use crate::tir::passes::retarget;
use crate::tir::rules::{Chooser, Hardware};
use crate::{tir, vm};
use indexmap::IndexMap;
use std::sync::Arc;

/// The user's TIR for some operators.
#[derive(Default)]
pub struct OwnKernels {
    pub(super) operators: Vec<String>,
    all: Vec<Custom>,
    /// The file that each is from.
    files: Vec<Arc<SourceFile>>,
    /// Whether they are being compared with their operators, so that nothing is to compare them again.
    are_on_trial: bool,
}

impl OwnKernels {
    /// Adds the functions of a file as kernels for `op`, and gives what is wrong with them.
    pub fn add(&mut self, op: Op, file: Arc<SourceFile>) -> Result<Vec<Diagnostic>> {
        if Language::of(&file) != Language::Tir {
            return Err(Error::usage(format!("`--impl` takes TIR, and `{}` is Relay", file.name)));
        }
        let (module, mut problems) = Module::read(&file, Language::Tir, Purpose::Transform);
        for function in module.tir.functions {
            self.all.extend(Custom::new(op, function).map_err(|error| problems.push(error)));
        }
        self.files.resize(self.all.len(), file);
        self.operators.push(op.name().to_owned());
        Ok(problems)
    }
}

pub(super) fn lower(job: &Job, goal: Goal, placing: &Placing, module: &mut Module, runner: &mut Runner) -> Result<()> {
    let (own, validation, devices) = (&*job.own_kernels, runner.validation, Devices::default());
    let lower = |module: &Module, call: &Call, passed_over: &[_]| {
        let hardware = Hardware::of(&devices.target(&call.place, goal));
        let choose: Chooser = &|run, site, forms| job.tuning.choose(run, site, forms, (&devices, &call.place));
        let scheduling = Scheduling { hardware, choose, allows_winograd: job.choices.level >= 3 };
        call.lower(module, scheduling, Customs { all: &own.all, passed_over })
    };
    let (mut checked, mut trials, mut notes, mut fault) = (IndexMap::new(), Trials::default(), Vec::new(), None);
    let mut differs = |used: &Use, place: &Place| {
        let problems = checked.entry(used.custom).or_insert_with(|| check_own(job, used, &place.target));
        let trial = Trial { custom: &own.all[used.custom], call: used };
        let run = || trial.run(&|inputs| call_alone(job, used, place, inputs));
        !diagnostic::has_errors(problems)
            && matches!(trials.finding(used, run), Finding::Differs(_) | Finding::Races(_))
    };
    let review = |module: &Module, call: &Call, mut lowered: Lowered, is_new: bool| {
        let mut passed_over = Vec::new();
        while let Some(used) =
            lowered.kernel.customs.iter().find(|used| !own.are_on_trial && differs(used, &call.place))
        {
            passed_over.push((used.custom, used.call));
            lowered = lower(module, call, &passed_over)?;
        }
        if validation != Validation::Off && fault.is_none() && (is_new || !passed_over.is_empty()) {
            match KernelValidator::new(module, call, &own.all).run(&lowered.kernel) {
                Ok(note) => notes.extend(note.filter(|note| validation == Validation::On || note.is_error())),
                Err(error) => fault = Some(error),
            }
        }
        Ok(lowered)
    };
    let mut review = Some(review);
    let outcome = runner.step(module, &LOWER_TE, |module, found| {
        let lower = |module: &Module, call: &Call| lower(module, call, &[]);
        found.extend(review.take().into_iter().flat_map(|review| lower_te::run(module, placing, &lower, review)));
    });
    notes.extend(checked.into_values().flatten().chain(trials.diagnostics()));
    diagnostic::sort(&mut notes);
    let reported = runner.report(notes);
    fault.map_or(outcome.and(reported), Err)
}

/// Compiles one of the user's kernels with nothing fused to it, and calls it on its device with each list of arguments.
fn call_alone(
    job: &Job,
    used: &Use,
    place: &Place,
    inputs: Vec<Vec<Value>>,
) -> Option<std::result::Result<Vec<Value>, Diagnostic>> {
    let (Custom { op, function }, mut graph) = (&job.own_kernels.all[used.custom], Graph::default());
    let body = Group::add_call(&mut graph, *op, &used.attrs, (&used.args, used.result.clone()), used.span);
    let main = Function { params: graph[body].kind.operands().to_vec(), body, attrs: Vec::new(), device: None };
    graph.add(Kind::Function(Box::new(main)), UNTYPED, used.span);
    let mut module = Module { defs: vec![Def { name: "main".into(), graph, span: used.span }], ..Module::default() };
    module.settle(true).is_empty().then_some(())?;

    let (all, files) = (vec![Custom { op: *op, function: function.clone() }], Vec::new());
    let own_kernels = Arc::new(OwnKernels { operators: vec![op.name().to_owned()], all, files, are_on_trial: true });
    let (target, choices) = (Some(place.target.clone()), job.choices.clone());
    let job = Job { target, device: place.number, own_kernels, ..Job::new(job.file.clone(), choices) };
    // What stops the kernel here will stop it again, and be reported, when its group is compiled.
    let mut ignored = Vec::new();
    let runner = &mut Runner::new(&mut ignored);
    let executable =
        job.lower(module, Goal::Run, runner).and_then(|lowered| job.executable(&lowered, Goal::Run, runner)).ok()?;
    let run = |mut machine: vm::Machine| {
        let call = |args: &Vec<Value>| {
            let result = machine.send(args).and_then(|sent| machine.run(&sent))?;
            machine.receive(&result)
        };
        inputs.iter().map(call).collect()
    };
    match vm::Machine::load(&executable, 0).and_then(run) {
        Ok(results) => Some(Ok(results)),
        Err(vm::Error::Program(errors)) => errors.into_iter().next().map(Err),
        Err(vm::Error::Device(_)) => None,
    }
}

/// What `irc check` finds in one of the user's kernels on this target.
fn check_own(job: &Job, used: &Use, target: &Target) -> Vec<Diagnostic> {
    let custom @ Custom { function, .. } = &job.own_kernels.all[used.custom];
    let mut module = tir::ir::Module { functions: vec![function.clone()], ..Default::default() };
    retarget::run(&mut module, target);
    let found = job.problems(&module.into(), &job.own_kernels.files[used.custom], Some(target));
    let labelled = |mut problem: Diagnostic| {
        if function.target().is_none() && problem.fixes.iter().any(|fix| fix.safe) {
            problem =
                problem.note(format!("the kernel names no target, so `irc check` needs `--target {}`", target.kind()));
        }
        own_kernel::used(custom, used.span, problem)
    };
    found.into_iter().map(labelled).collect()
}
