//! Takes a module through the pipelines, down to TIR that a back end takes or to an executable.

use super::interface::{self, entry_name};
use super::table::{DEFAULT_GPU_SCHEDULE, LOWER_TE};
use super::{Choices, Error, Goal, Input, Inputs, Invocation, Language, Module, OwnKernels, Planned, Request, Result};
use super::{Runner, kernels};
use crate::base::{Code, Diagnostic, SourceFile, Target};
use crate::check::{Config, Scope};
use crate::relay::ir::{Kind, Node};
use crate::relay::passes::bind_params;
use crate::relay::placement::{Place, Placing};
use crate::relay::ty::{Name, Type};
use crate::tir::ir::key;
use crate::tir::passes::retarget::{self, hosted};
use crate::vm::{self, Executable};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// What is wanted of one module.
#[derive(Clone)]
pub struct Job {
    /// The file that the module was read from.
    pub file: Arc<SourceFile>,
    /// The function to call. It is main, or the only one, if there is none.
    pub entry: Option<String>,
    pub choices: Choices,
    /// The schedule that is applied before any pass.
    pub trace: Option<Arc<SourceFile>>,
    /// Whether irc's rules choose the schedule instead.
    pub is_auto: bool,
    /// What chooses among the schedules that the rules offer.
    pub tuning: Arc<super::Tuning>,
    /// The passes that run ahead of the pipelines, or in their place.
    pub first: Vec<Invocation>,
    /// The target that overrides those in the module.
    pub target: Option<Target>,
    /// The number of the GPU, as `irc devices` lists it.
    pub device: usize,
    /// The target that stands in for a kind of device.
    pub map: Vec<(i32, Target)>,
    pub own_kernels: Arc<OwnKernels>,
    /// The tensors that become constants of a graph.
    pub params: Option<Inputs>,
    /// What the settings file says: the target where nothing else gives one, and how findings are weighed.
    pub config: Config,
    /// Whether generated source and assembly have marks that link their lines to the program.
    pub is_linked: bool,
}

/// A module that has been through every pass.
pub struct Lowered {
    pub module: Module,
    /// The entry as it was before the pipelines, with nothing but its parameters. There is none for a listing.
    pub interface: Module,
    placing: Placing,
}

pub(super) fn running(steps: Vec<Planned>) -> Vec<Invocation> {
    steps.into_iter().filter(|step| step.runs).map(|step| step.invocation).collect()
}

impl Job {
    pub fn new(file: Arc<SourceFile>, choices: Choices) -> Job {
        let (entry, trace, first, target, map, own_kernels, params, config) = Default::default();
        Job {
            file,
            entry,
            trace,
            is_auto: false,
            tuning: Arc::default(),
            choices,
            first,
            target,
            device: 0,
            map,
            own_kernels,
            params,
            config,
            is_linked: false,
        }
    }

    /// Applies the trace, binds the parameters, and runs the passes `first` alone.
    pub fn transform(&self, module: &mut Module, runner: &mut Runner) -> Result<()> {
        self.schedule(module, Goal::Listing, false, runner)?;
        self.run_first(module, runner)
    }

    pub(super) fn run_first(&self, module: &mut Module, runner: &mut Runner) -> Result<()> {
        self.bind_params(module, runner)?;
        runner.run(module, &self.first)
    }

    /// Gives the target of the settings to the TIR functions that name none.
    pub fn bind_default_target(&self, module: &mut Module, runner: &mut Runner) -> Result<()> {
        let is_needed = !module.has_graph() && module.tir.functions.iter().any(|function| function.target().is_none());
        let Some(target) = self.config.target.as_ref().filter(|_| is_needed).map(hosted) else { return Ok(()) };
        let mut steps = running(self.request(Language::Tir, Goal::Listing, &target).plan()?);
        steps.retain(|step| step.pass.is(&super::table::BIND_TARGET));
        runner.run_pipeline(module, &steps)
    }

    pub(super) fn checks(&self, scope: Scope, target: Option<&Target>) -> Config {
        Config { target: target.cloned(), scope, as_written: false, ..self.config.clone() }
    }

    /// Fails at the errors that `irc check` finds. `target` is for the functions that name none.
    pub(super) fn check(&self, module: &Module, target: Option<&Target>, runner: &mut Runner) -> Result<()> {
        runner.report(self.problems(module, &self.file, target))
    }

    /// What `irc check` finds in a module from `file`, but for what a required pass will mend.
    pub(super) fn problems(&self, module: &Module, file: &SourceFile, target: Option<&Target>) -> Vec<Diagnostic> {
        let mut problems = module.problems(file, &self.checks(Scope::Compiling, target));
        if self.choices.required.contains(&DEFAULT_GPU_SCHEDULE.name) {
            problems.retain(|problem| problem.code != Code::UnboundHostAccess);
        }
        problems
    }

    fn bind_params(&self, module: &mut Module, runner: &mut Runner) -> Result<()> {
        let Some(mut inputs) = self.params.clone() else { return Ok(()) };
        if !module.has_graph() {
            return Err(Error::usage("`--params` is for Relay programs"));
        }
        let name = entry_name(module, self.entry.as_deref())?;
        inputs.rename_for(&Input::all(module, &name));
        let Some(def) = module.defs.iter_mut().find(|def| def.name == name) else { return Ok(()) };
        let (mut values, mut names, mut problems) = (FxHashMap::default(), Vec::new(), Vec::new());
        for &param in def.params() {
            let Node { kind: Kind::Var { name, .. }, ty: Type::Tensor(ty), span } = &def.graph[param] else { continue };
            names.push(name.to_string());
            match inputs.take(name, ty, *span) {
                Ok(tensor) => values.extend(tensor.map(|tensor| (param, tensor))),
                Err(error) => problems.push(error),
            }
        }
        // A checkpoint often holds more than the model uses.
        let unused = inputs.leftovers(&format!("@{name}"), &names, def.span);
        problems.extend(unused.map(|error| if values.is_empty() { error } else { error.into_warning() }));
        problems.extend(bind_params::run(def, &values).err());
        problems.extend(module.settle(true));
        runner.report(problems)
    }

    /// The target of what the module does not place, with its host.
    pub fn default_target(&self, module: &Module) -> Target {
        let own = || retarget::own_target(&module.tir);
        self.target
            .as_ref()
            .map(hosted)
            .or_else(own)
            .unwrap_or_else(|| hosted(&self.config.target.clone().unwrap_or_else(Target::llvm)))
    }

    pub(super) fn request<'r>(&'r self, language: Language, goal: Goal, target: &'r Target) -> Request<'r> {
        Request { goal, kept_ops: &self.own_kernels.operators, ..self.choices.request(language, Some(target)) }
    }

    /// Checks the module, and runs `first` and then the pipelines.
    pub fn lower(&self, mut module: Module, goal: Goal, runner: &mut Runner) -> Result<Lowered> {
        // The kernels of a Relax module come from TVM's operators with plain loops, for a compiler to schedule.
        let is_implied = module.relax.is_some() && !module.tir.functions.is_empty() && self.trace.is_none();
        self.schedule(&mut module, goal, is_implied, runner)?;
        self.lower_scheduled(module, goal, true, runner)
    }

    /// Lowers TIR that irc has made itself, to run it.
    pub(super) fn lower_unchecked(&self, module: Module, runner: &mut Runner) -> Result<Lowered> {
        self.lower_scheduled(module, Goal::Run, false, runner)
    }

    fn lower_scheduled(
        &self,
        mut module: Module,
        goal: Goal,
        is_checked: bool,
        runner: &mut Runner,
    ) -> Result<Lowered> {
        let default = Place { target: self.default_target(&module), number: self.device };
        let placing =
            Placing { default, overrides: self.target.is_some() && self.map.is_empty(), map: self.map.clone() };
        let (language, target) = (module.language(), &placing.default.target);
        if goal != Goal::Listing {
            crate::tir::raise::module(&mut module.tir);
        }
        if placing.overrides {
            retarget::run(&mut module.tir, target);
        }
        let request = self.request(language, goal, target);
        if language == Language::Tir {
            let passes = [self.first.clone(), running(request.plan()?)].concat();
            if is_checked {
                self.check(&module, Some(target), runner)?;
            }
            self.bind_params(&mut module, runner)?;
            let entry = goal.has_entry().then(|| entry_name(&module, self.entry.as_deref())).transpose()?;
            let interface = entry.map(|entry| interface::of(&module, &entry)).unwrap_or_default();
            runner.run_pipeline(&mut module, &passes)?;
            return Ok(Lowered { module, interface, placing });
        }
        let entry = entry_name(&module, self.entry.as_deref())?;
        // Any target may turn up in a program that keeps its devices.
        Request { target: request.target.filter(|_| placing.overrides), ..request }.plan()?;
        // Once memory is explicit, no pass may move what reads it.
        let is_manifest = |node: &Node| matches!(node.kind, Kind::Op { op, .. } if op.is_stateful());
        let is_manifest = module.defs.iter().flat_map(|def| def.graph.nodes()).any(is_manifest);
        let (level, maps_to_gpu) =
            (if is_manifest { 0 } else { request.level }, !placing.overrides && self.uses_opencl(&module));
        let mut passes =
            running(Request { entry: &entry, level, may_use_opencl: maps_to_gpu, ..request }.plan_relay()?);
        let for_vm = passes.split_off(passes.iter().take_while(|step| !step.pass.is(&LOWER_TE)).count());

        self.check(&module, Some(target), runner)?;
        self.bind_params(&mut module, runner)?;
        let interface = interface::of(&module, &entry);
        placing.prepare(&mut module);
        runner.run_pipeline(&mut module, &[&self.first[..], &passes].concat())?;
        kernels::lower(self, goal, &placing, &mut module, runner)?;
        runner.run_pipeline(&mut module, &for_vm[1..])?;
        self.lower_kernels(&mut module, goal, &placing, runner)?;
        Ok(Lowered { module, interface, placing })
    }

    /// Whether a program that keeps its devices may have a part on OpenCL.
    fn uses_opencl(&self, module: &Module) -> bool {
        module.has_devices() || self.map.iter().any(|(_, target)| target.kind() == "opencl")
    }

    /// Takes the functions of each target through that target's pipeline.
    fn lower_kernels(&self, module: &mut Module, goal: Goal, placing: &Placing, runner: &mut Runner) -> Result<()> {
        let mut targets: Vec<(Target, FxHashSet<Name>)> = Vec::new();
        let is_split = module.tir.functions.iter().any(crate::tir::analysis::device::is_kernel);
        for function in module.tir.functions.iter().filter(|function| !function.flag(key::IS_SHAPE_FUNC)) {
            // Host code that launches kernels no longer names their target, and must stay with them.
            let own = function.target().filter(|_| !is_split).map(hosted);
            let target = own.unwrap_or_else(|| {
                if is_split { self.gpu_target(module, placing) } else { placing.default.target.clone() }
            });
            match targets.iter_mut().find(|(known, _)| *known == target) {
                Some((_, names)) => _ = names.insert(function.name.clone()),
                None => targets.push((target, FxHashSet::from_iter([function.name.clone()]))),
            }
        }
        for (target, names) in targets {
            // A pass that is only for GPUs may be required of a program that also has a part on the CPU.
            let request = self.request(Language::Relay, goal, &target);
            let is_usable =
                |name: &&'static str| placing.overrides || Request { required: &[name], ..request }.plan().is_ok();
            let required: Vec<&'static str> = request.required.iter().copied().filter(is_usable).collect();
            let others =
                module.tir.functions.iter().map(|function| function.name.clone()).filter(|name| !names.contains(name));
            let others = others.collect();
            runner.run_without(module, &running(Request { required: &required, ..request }.plan()?), &others, false)?;
        }
        Ok(())
    }

    fn gpu_target(&self, module: &Module, placing: &Placing) -> Target {
        retarget::own_target(&module.tir).unwrap_or_else(|| placing.default.target.clone())
    }

    /// The module must have been lowered for [`Goal::Run`] or [`Goal::Save`].
    pub fn executable(&self, lowered: &Lowered, goal: Goal, runner: &mut Runner) -> Result<Executable> {
        let Lowered { module, interface, placing } = lowered;
        let options = vm::compile::Options { has_checks: self.choices.has_checks(), is_saved: goal == Goal::Save };
        let (name, lost) = (entry_name(interface, None)?, || Error::usage("a pass has removed the function to call"));
        runner.observer.progress("generating code");
        let compiled = match interface.tir.functions.first() {
            Some(declared) => {
                let entry = module.tir.functions.iter().position(|function| function.name == name).ok_or_else(lost)?;
                let signature = interface::lowered_signature(&module.tir.functions[entry], declared);
                vm::compile::function(&module.tir, entry, signature, &placing.default, options)
            }
            None => vm::compile::graph(
                module,
                module.defs.iter().position(|def| def.name == name).ok_or_else(lost)?,
                placing,
                options,
            ),
        };
        runner.accept(compiled)
    }
}
