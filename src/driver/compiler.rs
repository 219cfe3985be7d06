//! Takes a Relay program through its own passes, and each of its groups of operators through TIR's.

use super::network::{Network, Wanted};
use super::own_kernel::{self, Finding, Trial, Trials};
use super::placing::{Place, Placing};
use super::validate_kernel::KernelValidator;
use super::{Invocation, Language, Pass, Program, Request, Runner, Stop, Validation};
use crate::base::names::NameSupply;
use crate::base::{Code, Diagnostic, SourceFile, Span, Target, Tensor, diagnostic};
use crate::interp::relay::Value;
use crate::relay::ir::Graph;
use crate::relay::lower::{self, Custom, Customs, Group, Hardware, Kernel, Use};
use crate::relay::ty::Type;
use crate::tir::ir::Function;
use crate::tir::passes::retarget;
use crate::{check, interp, runtime, tir};
use indexmap::IndexMap;
use rayon::prelude::*;
use std::sync::Arc;

/// The last step of the Relay pipeline, which [`Compiler::lower`] does.
pub const LOWERING: &str = super::table::LOWER_TE.name;
/// How many groups are lowered in parallel before those that repeat are dropped.
const AT_ONCE: usize = 256;

type Calls = Vec<(Wanted, Callable)>;

/// The kernels for one place.
pub struct Unit {
    pub place: Place,
    pub module: tir::ir::Module,
    /// Each function that can be called, with the parameters that it had before it was lowered.
    pub signatures: Vec<Function>,
    pub calls: Calls,
}

/// How to call a group. Its function takes what a [`Kernel`]'s does.
pub struct Callable {
    /// Its position among the unit's signatures.
    pub function: usize,
    pub constants: Vec<Tensor>,
    pub result: Type,
    pub checks: Vec<Diagnostic>,
}

/// The way to run a unit of one call on its device, with each of some lists of arguments.
type CallEach = fn(Unit, Vec<Vec<Value>>) -> Result<Vec<Value>, interp::tir::Stop>;

pub struct Compiler<'c> {
    pub request: Request<'c>,
    pub placing: &'c Placing,
    pub customs: &'c [Custom],
    /// The file that each of `customs` is from.
    pub custom_files: &'c [Arc<SourceFile>],
    /// For a kernel of the user's that is too long for the interpreter.
    pub call_each: CallEach,
    /// Whether the program will run on this machine's devices, whose limits then count. A call with open sizes is then
    /// compiled once they are known.
    pub will_run: bool,
}

impl Compiler<'_> {
    fn request_for<'r>(&'r self, target: &'r Target) -> Request<'r> {
        Request { language: Language::Relay, target: Some(target), ..self.request }
    }

    /// The Relay passes that run. It fails at once if either pipeline cannot do what is asked.
    pub fn relay_passes(&self) -> Result<Vec<Invocation>, String> {
        let request = self.request_for(&self.placing.default.target);
        // Any target may turn up in a program that keeps its devices.
        Request { target: request.target.filter(|_| self.placing.overrides), ..request }.plan()?;
        let steps = request.plan_relay()?.into_iter().filter(|step| step.runs).map(|step| step.invocation);
        Ok(steps.filter(|step| step.pass.name != LOWERING).collect())
    }

    /// Runs `passes`, which end with [`Compiler::relay_passes`], on a Relay program.
    pub fn optimize(&self, runner: &mut Runner, mut program: Program, passes: &[Invocation]) -> Result<Network, Stop> {
        if let Program::Relay(module) = &mut program {
            self.placing.prepare(module);
        }
        runner.run(&mut program, passes)?;
        let module = if let Program::Relay(module) = program { module } else { Default::default() };
        Network::new(module, self.placing).map_err(|error| {
            runner.diagnostics.push(error);
            Stop::Rejected
        })
    }

    /// A unit for each place that is wanted. No two of their functions have one name.
    pub fn lower(&self, runner: &mut Runner, network: &Network, wanted: Vec<Wanted>) -> Result<Vec<Unit>, Stop> {
        let mut places: Vec<(Place, Vec<Wanted>)> = Vec::new();
        for call in wanted {
            match places.iter_mut().find(|(place, _)| *place == call.place) {
                Some((_, calls)) => calls.push(call),
                None => places.push((call.place.clone(), vec![call])),
            }
        }
        let mut names = NameSupply::default();
        places.into_iter().map(|(place, calls)| self.unit(runner, network, place, calls, &mut names)).collect()
    }

    fn unit(
        &self,
        runner: &mut Runner,
        network: &Network,
        place: Place,
        wanted: Vec<Wanted>,
        names: &mut NameSupply,
    ) -> Result<Unit, Stop> {
        let (pass, start) = (Pass::named(LOWERING).map_err(Stop::Usage)?, std::time::Instant::now());
        runner.observer.before(pass, &network.program);
        let (functions, calls) = self.functions(runner, network, &place, wanted)?;
        let (mut program, signatures) = named(functions, names);
        runner.settle(&mut program, pass, start.elapsed())?;
        Ok(Unit { module: self.run_tir_passes(runner, program, &place)?, place, signatures, calls })
    }

    fn run_tir_passes(
        &self,
        runner: &mut Runner,
        mut program: Program,
        place: &Place,
    ) -> Result<tir::ir::Module, Stop> {
        // A pass that is only for GPUs may be required of a program that also has a part on the CPU.
        let request = self.request_for(&place.target);
        let is_usable =
            |name: &&'static str| self.placing.overrides || Request { required: &[name], ..request }.plan().is_ok();
        let required: Vec<&'static str> = request.required.iter().copied().filter(is_usable).collect();
        let steps = Request { required: &required, ..request }.plan().map_err(Stop::Usage)?;
        let passes: Vec<Invocation> = steps.into_iter().filter(|step| step.runs).map(|step| step.invocation).collect();
        runner.run(&mut program, &passes)?;
        Ok(if let Program::Tir(module) = program { module } else { Default::default() })
    }

    fn hardware(&self, place: &Place) -> Hardware {
        // Every CUDA device allows the blocks that irc chooses.
        let devices = (self.will_run && place.target.kind() == "opencl").then(runtime::opencl::list);
        let limits = devices.and_then(|devices| Some(devices.ok()?.get(place.number)?.limits));
        Hardware::of(
            &place.target,
            limits.and_then(|limits| limits.threads_in_all.min(limits.threads[0]).try_into().ok()),
        )
    }

    /// The distinct functions that the calls need, and how to make each call.
    fn functions(
        &self,
        runner: &mut Runner,
        network: &Network,
        place: &Place,
        wanted: Vec<Wanted>,
    ) -> Result<(Vec<Function>, Calls), Stop> {
        let hardware = self.hardware(place);
        let lowered = |call: &Wanted, passed_over: &[_]| {
            let customs = Customs { all: self.customs, passed_over };
            Some(lower::lower(&network.group(call.group)?, &call.args, hardware, customs).map(|kernel| {
                let module = tir::ir::Module { functions: vec![kernel.function.clone()], ..Default::default() };
                (tir::print::module(&module), kernel)
            }))
        };
        let kernels =
            wanted.chunks(AT_ONCE).flat_map(|some| some.par_iter().map(|call| lowered(call, &[])).collect::<Vec<_>>());
        let validator = (runner.validation != Validation::Off).then(|| KernelValidator::new(network, self.customs));
        // By their text, so that the layers of a network that are alike share one function.
        let mut functions: IndexMap<String, Function> = IndexMap::new();
        let (mut calls, mut found, mut checked, mut trials) =
            (Vec::new(), Vec::new(), IndexMap::new(), Trials::default());
        let mut differs = |used: &&Use| {
            let problems =
                checked.entry(used.custom).or_insert_with(|| self.check_custom(used.custom, used.span, &place.target));
            let trial = Trial { custom: &self.customs[used.custom], call: used };
            let run = || trial.run(&|inputs| self.call_alone(used, place, inputs));
            !diagnostic::has_errors(problems)
                && matches!(trials.finding(used, run), Finding::Differs(_) | Finding::Races(_))
        };
        for (call, mut outcome) in wanted.iter().zip(kernels) {
            let mut passed_over = Vec::new();
            while let Some(Ok((_, kernel))) = &outcome
                && let Some(used) = kernel.customs.iter().find(&mut differs)
            {
                passed_over.push((used.custom, used.call));
                outcome = lowered(call, &passed_over);
            }
            let Some(Ok((text, kernel))) = outcome.map(|outcome| outcome.map_err(|error| found.push(error))) else {
                continue;
            };
            if let Some(validator) = validator.as_ref().filter(|_| !functions.contains_key(&text)) {
                let notes = validator.run(call, &kernel).map_err(Stop::Fault)?;
                found.extend(notes.filter(|note| runner.validation == Validation::On || note.is_error()));
            }
            let Kernel { function, constants, result, checks, notes, .. } = kernel;
            found.extend(notes);
            let entry = functions.entry(text);
            calls.push((call.clone(), Callable { function: entry.index(), constants, result, checks }));
            entry.or_insert(function);
        }
        found.extend(checked.into_values().flatten().chain(trials.diagnostics()));
        diagnostic::sort(&mut found);
        let is_rejected = diagnostic::has_errors(&found);
        runner.diagnostics.extend(found);
        if is_rejected { Err(Stop::Rejected) } else { Ok((functions.into_values().collect(), calls)) }
    }

    /// Compiles one of the user's kernels with nothing fused to it, and calls it on its device.
    fn call_alone(&self, used: &Use, place: &Place, inputs: Vec<Vec<Value>>) -> Option<Result<Vec<Value>, Diagnostic>> {
        let (custom, mut graph) = (&self.customs[used.custom], Graph::default());
        let call = Group::add_call(&mut graph, custom.op, &used.attrs, (&used.args, used.result.clone()), used.span);
        let customs = Customs { all: std::slice::from_ref(custom), passed_over: &[] };
        let Kernel { function, constants, result, checks, .. } =
            lower::lower(&Group::at(&graph, call)?, &used.args, self.hardware(place), customs).ok()?;
        // What stops the kernel here will stop it again, and be reported, when its group is compiled.
        let runner =
            &mut Runner { verify: false, validation: Validation::Off, observer: &mut (), diagnostics: &mut Vec::new() };
        let (program, signatures) = named(vec![function], &mut NameSupply::default());
        let module = self.run_tir_passes(runner, program, place).ok()?;
        let wanted = Wanted { group: (0, call), args: used.args.clone(), place: place.clone() };
        let calls = vec![(wanted, Callable { function: 0, constants, result, checks })];
        match (self.call_each)(Unit { place: place.clone(), module, signatures, calls }, inputs) {
            Ok(results) => Some(Ok(results)),
            Err(interp::tir::Stop::Program(error)) => Some(Err(error)),
            Err(interp::tir::Stop::Device(_)) => None,
        }
    }

    /// What `irc check` finds in one of the user's kernels on this target.
    fn check_custom(&self, position: usize, call: Span, target: &Target) -> Vec<Diagnostic> {
        let custom @ Custom { function, .. } = &self.customs[position];
        let mut module = tir::ir::Module { functions: vec![function.clone()], ..Default::default() };
        retarget::run(&mut module, target);
        let mut found = check::tir(&module, &self.custom_files[position], Some(target));
        if self.request.required.contains(&super::table::DEFAULT_GPU_SCHEDULE.name) {
            found.retain(|problem| problem.code != Code::UnboundHostAccess);
        }
        let used = |mut problem: Diagnostic| {
            if function.target().is_none() && problem.fixes.iter().any(|fix| fix.safe) {
                problem = problem
                    .note(format!("the kernel names no target, so `irc check` needs `--target {}`", target.kind()));
            }
            own_kernel::used(custom, call, problem)
        };
        found.into_iter().map(used).collect()
    }
}

/// A module in which each function has a symbol of its own, and the functions' signatures.
fn named(mut functions: Vec<Function>, names: &mut NameSupply) -> (Program, Vec<Function>) {
    for function in &mut functions {
        function.name = names.fresh(&function.name).into();
        function.set(tir::ir::key::GLOBAL_SYMBOL, tir::ir::Value::string(function.name.clone()));
    }
    let signatures = functions.iter().map(tir::analysis::signature::signature).collect();
    (Program::Tir(tir::ir::Module { functions, ..Default::default() }), signatures)
}
