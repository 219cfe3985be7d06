//! Runs a module in the interpreter or compiled, or a saved executable.

use super::interface::{self, entry_name};
use super::operators::Statistics;
use super::sample::stand_in;
use super::{Error, Goal, Inputs, Job, Module, Result, Runner, Timer};
use crate::base::text::printable;
use crate::base::{Diagnostic, Sources, Tensor, diagnostic};
use crate::interp::{relay, tir};
use crate::runtime::value::Value;
use crate::tir::analysis::signature::signature;
use crate::vm::{self, Executable, Machine};
use bytes::Bytes;

/// For TIR each buffer as it ends and what is returned, and for a graph each field of its result.
pub type Outputs = Vec<(String, Value)>;

/// A run's arguments, checked against the parameters of an interface.
struct Arguments {
    values: Vec<Value>,
    /// For TIR, the name of each value that is a buffer.
    buffers: Vec<Option<String>>,
}

impl Arguments {
    fn new(interface: &Module, mut inputs: Inputs) -> std::result::Result<Arguments, Vec<Diagnostic>> {
        let Some(signature) = interface.tir.functions.first() else {
            return Ok(Arguments { values: inputs.for_def(&interface.defs[0])?, buffers: Vec::new() });
        };
        let given = inputs.for_signature(signature)?;
        let tensors = tir::complete(signature, &given, None).map_err(|error| vec![error])?;
        let buffers = signature.params.iter().map(|param| Some(param.buffer.as_ref()?.name.to_string())).collect();
        Ok(Arguments { values: tensors.into_iter().map(Value::Tensor).collect(), buffers })
    }

    fn outputs(&self, result: &Value, is_graph: bool) -> Outputs {
        if is_graph {
            return fields(result);
        }
        let is_free = !self.buffers.iter().flatten().any(|name| name == tir::RESULT);
        let names = self.buffers.iter().cloned().chain([is_free.then(|| tir::RESULT.to_owned())]);
        names.zip(result.flattened()).filter_map(|(name, value)| Some((name?, value))).collect()
    }
}

fn fields(result: &Value) -> Outputs {
    result
        .flattened()
        .into_iter()
        .zip(0..)
        .map(|(value, number): (_, usize)| (format!("output_{number}"), value))
        .collect()
}

impl Job {
    /// Runs the module in the interpreter, after the passes `first`.
    pub fn interpret(
        &self,
        mut module: Module,
        mut inputs: Inputs,
        sanitize: Option<tir::AsWritten>,
        timer: &mut Timer,
        runner: &mut Runner,
    ) -> Result<Outputs> {
        self.schedule(&mut module, Goal::Listing, false, runner)?;
        runner.report(module.problems(&self.file, &self.checks(crate::check::Scope::Interpreting, None)))?;
        let declared = interface::of(&module, &entry_name(&module, self.entry.as_deref())?);
        self.run_first(&mut module, runner)?;
        runner.observer.progress("running");
        let entry = entry_name(&module, self.entry.as_deref())?;
        let (outputs, mut findings) = if let Some(def) = module.def(&entry) {
            let args = runner.accept(inputs.for_def(def).map_err(vm::Error::Program))?;
            let mut statistics = Statistics::default();
            let is_watched = sanitize.is_some() || timer.statistics.is_some();
            let (outputs, mut findings) = timer.repeat(|| {
                statistics = Statistics::default();
                let watcher: relay::Watcher = &mut |computed| statistics.add(computed);
                match relay::run_watched(&module, &entry, args.clone(), u64::MAX, is_watched.then_some(watcher)) {
                    Ok(result) => (fields(&result), Vec::new()),
                    Err(error) => (Vec::new(), vec![error]),
                }
            });
            findings.extend(statistics.not_finite.take().filter(|_| sanitize.is_some()));
            timer.statistics = timer.statistics.as_ref().map(|_| statistics);
            (outputs, findings)
        } else {
            let position = module.tir.positions()[&entry];
            let function = &module.tir.functions[position];
            let signature = match declared.tir.functions.first().filter(|declared| declared.name == entry) {
                Some(declared) => interface::lowered_signature(function, declared),
                None => signature(function),
            };
            let given = runner.accept(inputs.for_signature(&signature).map_err(vm::Error::Program))?;
            let options =
                tir::Options { sanitize: sanitize.is_some(), as_written: sanitize.unwrap_or_default(), fuel: u64::MAX };
            let (buffers, findings) = timer.repeat(|| tir::run(&module.tir, position, &signature, &given, options));
            if timer.is_profiling && !diagnostic::has_errors(&findings) {
                let mut laid_out = module.clone();
                super::laid_out::lay_out(&mut laid_out, function.target().or(self.config.target.as_ref()), runner)?;
                let costs = tir::profile(&laid_out.tir, laid_out.tir.positions()[&entry], &signature, &given);
                timer.traffic = Some(runner.accept(costs.map_err(|error| vm::Error::Program(vec![error])))?);
            }
            (buffers.into_iter().map(|(name, tensor): (_, Tensor)| (name, Value::Tensor(tensor))).collect(), findings)
        };
        diagnostic::sort(&mut findings);
        runner.report(findings).map(|()| outputs)
    }

    /// Compiles the module for this machine, and runs it.
    pub fn run(&self, module: Module, inputs: Inputs, timer: &mut Timer, runner: &mut Runner) -> Result<Outputs> {
        let lowered = self.lower(module, Goal::Run, runner)?;
        let args = runner.accept(Arguments::new(&lowered.interface, inputs).map_err(vm::Error::Program))?;
        let executable = self.executable(&lowered, Goal::Run, runner)?;
        runner.observer.progress("running");
        runner.accept(call(&executable, 0, &args, timer))
    }

    /// The bytes of a saved executable. `sources` has the files that its spans point into.
    pub fn save(&self, module: Module, sources: &Sources, runner: &mut Runner) -> Result<Vec<u8>> {
        Ok(vm::file::write(&self.build(module, runner)?.executable, sources))
    }

    /// An executable that can be saved.
    pub fn build(&self, module: Module, runner: &mut Runner) -> Result<Saved> {
        let (written, lowered) = (module.clone(), self.lower(module, Goal::Save, runner)?);
        // A parameter that no file can give is refused now, and not at each run.
        let params = lowered.interface.defs.iter().flat_map(|def| def.params().iter().map(|&param| &def.graph[param]));
        let any = &mut |_: &str, _: &_, span| stand_in(span);
        runner.report(
            params.filter_map(|param| relay::assemble(param.name(), &param.ty, param.span, any).err()).collect(),
        )?;
        let mut executable = self.executable(&lowered, Goal::Save, runner)?;
        executable.interface = interface::to_save(&lowered.interface, &written);
        Ok(Saved { executable, interface: lowered.interface })
    }
}

fn call(executable: &Executable, first_gpu: usize, args: &Arguments, timer: &mut Timer) -> vm::Result<Outputs> {
    let mut machine = Machine::load(executable, first_gpu)?;
    let sent = machine.send(&args.values)?;
    // A later run of TIR starts from what the one before has left in its buffers, so the first gives the results.
    let result = timer.time(|| machine.run(&sent)).and_then(|result| machine.receive(&result))?;
    while timer.wants_more() {
        timer.time(|| machine.run(&sent))?;
    }
    timer.usage = executable.interface.is_graph.then(|| machine.usage());
    while timer.wants_profile() {
        timer.profiles.push(machine.profile(&sent)?);
    }
    Ok(args.outputs(&result, executable.interface.is_graph))
}

/// An executable that has been read from its file, or is ready for one.
pub struct Saved {
    pub executable: Executable,
    /// A module of one function, which takes what the entry does.
    pub interface: Module,
}

impl Saved {
    /// `name` is that of the file. `sources` learns the places that the executable's errors point at.
    pub fn read(name: &str, bytes: &Bytes, sources: &mut Sources) -> Result<Saved> {
        let refused = |why: &str| Error::usage(format!("cannot load `{name}`: {why}"));
        let executable = vm::file::read(bytes, sources).map_err(|why| refused(&why))?;
        let interface = interface::from_saved(&executable.interface, name, sources);
        Ok(Saved {
            interface: interface.ok_or_else(|| refused("it is not well formed: its interface cannot be read"))?,
            executable,
        })
    }

    /// What it takes, and then its constants, kernels and bytecode.
    pub fn listing(&self, sources: &Sources) -> Result<String> {
        let inputs = super::Input::all(&self.interface, &interface::entry_name(&self.interface, None)?);
        let line = |input: &super::Input| format!("input {}: {}\n", printable(&input.name), input.ty);
        Ok(inputs.iter().map(line).collect::<String>() + &vm::disassemble::text(&self.executable, sources))
    }

    /// `first_gpu` is the device for what was compiled for device 0.
    pub fn run(&self, inputs: Inputs, first_gpu: usize, timer: &mut Timer, runner: &mut Runner) -> Result<Outputs> {
        let is_left_out = |name: &str| inputs.maker.is_none() && !inputs.has(name);
        let needed = self.executable.interface.needed.iter().filter(|(name, _)| is_left_out(name));
        let warnings = needed.map(|(_, warning)| Diagnostic::from(warning).into_warning()).collect();
        let args = runner.accept(Arguments::new(&self.interface, inputs).map_err(vm::Error::Program))?;
        let outputs = runner.accept(call(&self.executable, first_gpu, &args, timer))?;
        runner.report(warnings).map(|()| outputs)
    }
}
