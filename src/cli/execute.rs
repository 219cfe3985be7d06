//! Compiles a program of either language for a target and runs it, for `irc run` and `irc bisect`.

use super::console::Loaded;
use super::instruments::Plan;
use super::network::{self, NetworkArgs};
use super::run_tir::Call;
use super::tensors::Inputs;
use super::timer::Timer;
use super::{Console, Failure, Outcome, Verdict, cpu, lower, run_gpu, run_network, run_relay, run_tir};
use crate::base::{Diagnostic, Sources, Target, diagnostic};
use crate::driver::{Invocation, Program, Purpose};
use crate::executor::STACK_BYTES;
use crate::interp::relay::{self, Value};
use crate::interp::tir;
use crate::tir::analysis::signature::{is_packed, signature};
use crate::tir::ir::{Name, Type};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The flags that say where a program runs, and on what.
#[derive(clap::Args)]
pub struct ExecuteArgs {
    /// What runs it: interp, or a target such as llvm, opencl or "cuda -arch=sm_80". Without it, interp, or llvm if
    /// --impl or --map-device is given
    #[arg(long, value_parser = Executor::parse)]
    target: Option<Executor>,
    /// The number of the GPU to use, as `irc devices` lists it
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// The function to call. It is main, or the only one, if left out. In a Python file it may be a module, or dotted
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[arg(skip)]
    called: OnceLock<Option<String>>,
    /// A file of named tensors: .npz, .safetensors or TVM's .params
    #[arg(long, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// One input, as NAME=FILE.npy or NAME=NUMBER
    #[arg(long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// The seed for the inputs that are made up
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Clone)]
enum Executor {
    Interpreter,
    Native(Target),
}

impl Executor {
    fn parse(text: &str) -> Result<Executor, String> {
        if text == "interp" {
            return Ok(Executor::Interpreter);
        }
        let target = Target::parse(text)?;
        match target.kind() {
            "llvm" | "opencl" | "cuda" => Ok(Executor::Native(target)),
            kind => Err(format!("irc cannot run `{kind}` code: it has interp, llvm, opencl and cuda")),
        }
    }
}

impl ExecuteArgs {
    fn executor(&self) -> Executor {
        let usual = || if self.network.is_given() { Executor::Native(Target::llvm()) } else { Executor::Interpreter };
        self.target.clone().unwrap_or_else(usual)
    }

    pub fn is_interpreted(&self) -> bool {
        matches!(self.executor(), Executor::Interpreter)
    }

    /// That of a back end, with its host.
    pub fn target(&self) -> Option<Target> {
        if let Executor::Native(target) = self.executor() {
            Some(crate::tir::passes::retarget::hosted(&target))
        } else {
            None
        }
    }

    /// Reads the program to run. In a Python file `--entry` picks it, and from then on names the function to call.
    pub fn load(&self, path: &Path, sources: &mut Sources, console: &mut Console) -> Result<Option<Program>, Failure> {
        let loaded = console.load_to_call(path, self.entry.as_deref(), Purpose::Transform, sources)?;
        Ok(loaded.map(|Loaded { program, entry, .. }| {
            self.called.get_or_init(|| entry);
            program
        }))
    }

    pub fn entry(&self) -> Option<&str> {
        self.called.get().unwrap_or(&self.entry).as_deref()
    }

    /// Does all of a command. From inside the pool, its thread helps with a parallel loop instead of sleeping.
    pub fn on_its_thread(&self, command: impl FnOnce() -> Outcome + Send) -> Outcome {
        let uses_cpu = self.target().is_some_and(|target| !target.device().is_gpu()) || self.network.maps_devices();
        if uses_cpu { rayon::scope(|_| stacker::grow(STACK_BYTES, command)) } else { command() }
    }

    pub fn refuse_for_dump(&self) -> Result<(), Failure> {
        if !self.is_interpreted() || self.entry.is_some() || !self.inputs.is_empty() || !self.input.is_empty() {
            let message = "each function of a dump is run in the interpreter, on inputs that are made up";
            return Err(Failure::usage(message).with_help("leave out `--target`, `--entry` and the inputs"));
        }
        Ok(())
    }

    /// Checks the flags against one another, and reads the inputs.
    pub fn inputs(&self, console: &Console) -> Result<Inputs, Failure> {
        let uses_gpu = self.target().is_some_and(|target| target.device().is_gpu()) || self.network.maps_devices();
        if self.is_interpreted() && self.network.is_given() {
            return Err(Failure::usage("`--impl` and `--map-device` need `--target llvm`, `opencl` or `cuda`"));
        }
        if self.device.is_some() && !uses_gpu {
            return Err(Failure::usage("`--device` needs `--target opencl` or `--target cuda`"));
        }
        let mut inputs = Inputs::from_files(&self.inputs, console)?;
        self.input.iter().try_for_each(|flag| inputs.add(flag, console))?;
        Ok(inputs)
    }
}

#[derive(Clone, Copy)]
pub struct Job<'j> {
    pub args: &'j ExecuteArgs,
    pub plan: &'j Plan<'j>,
    /// The passes that run before the pipeline, or with the interpreter in its place.
    pub first: &'j [Invocation],
    pub sanitize: Option<tir::AsWritten>,
    /// For the inputs that are not given.
    pub seed: Option<u64>,
}

type Results = Option<Vec<(String, Value)>>;

impl Job<'_> {
    /// It gives nothing if it has reported an error.
    pub fn run(
        &self,
        program: Program,
        inputs: Inputs,
        timer: &mut Timer,
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Results, Failure> {
        let Some((results, mut findings)) = self.compile_and_call(program, inputs, timer, sources, console)? else {
            return Ok(None);
        };
        diagnostic::sort(&mut findings);
        Ok((console.report(sources, &findings) == Verdict::Good).then_some(results))
    }

    fn compile_and_call(
        &self,
        mut program: Program,
        mut inputs: Inputs,
        timer: &mut Timer,
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Option<Ran>, Failure> {
        let Job { args, plan, first, seed, .. } = *self;
        if let (Executor::Native(target), Program::Relay(module)) = (args.executor(), &program) {
            let place = (Some(&target), args.device.unwrap_or(0));
            let Some(setup) = args.network.setup(module, args.entry(), place, sources, console)? else {
                return Ok(None);
            };
            let compiler = setup.compiler(plan, true);
            let Some((network, units)) = network::compile(program, &compiler, first.to_vec(), plan, sources, console)?
            else {
                return Ok(None);
            };
            console.progress.say(|| "running".to_owned());
            return match run_relay::arguments(run_relay::entry(network.module(), args.entry())?, &mut inputs, seed) {
                Ok(values) => run_network::run(&network, &compiler, units, values, timer).map(Some),
                Err(errors) => Ok(Some((Vec::new(), errors))),
            };
        }
        args.network.refuse_for_tir()?;
        let returns = declared_returns(&program);
        let verdict = match args.executor() {
            Executor::Native(_) if self.sanitize.is_some() => {
                return Err(Failure::usage("`--sanitize` needs `--target interp`"));
            }
            Executor::Native(target) => {
                lower::for_back_end(&mut program, Some(&target), plan, first.to_vec(), sources, console)?
            }
            Executor::Interpreter => {
                let problems = sources.first().map_or(Vec::new(), |file| program.problems(file, None));
                match console.report(sources, &problems) {
                    Verdict::Good => plan.run(&mut program, args.entry(), first, sources, console)?,
                    Verdict::Bad => Verdict::Bad,
                }
            }
        };
        console.progress.say(|| "running".to_owned());
        (verdict == Verdict::Good).then(|| call(&program, &returns, self, &mut inputs, timer)).transpose()
    }
}

/// The named results, and what went wrong or is worth a warning.
pub type Ran = (Vec<(String, Value)>, Vec<Diagnostic>);

/// What each function returns. Once it is packed, that shows only as a 64-bit number.
fn declared_returns(program: &Program) -> FxHashMap<Name, Type> {
    let Program::Tir(module) = program else { return FxHashMap::default() };
    let plain = module.functions.iter().filter(|function| !is_packed(function));
    plain.filter_map(|function| Some((function.name.clone(), function.returns.clone()?))).collect()
}

fn call(
    program: &Program,
    returns: &FxHashMap<Name, Type>,
    job: &Job,
    inputs: &mut Inputs,
    timer: &mut Timer,
) -> Result<Ran, Failure> {
    let Job { args, sanitize, seed, .. } = *job;
    let ran = match program {
        Program::Tir(module) => {
            let entry = run_tir::entry(module, args.entry())?;
            let function = &module.functions[entry];
            let mut signature = signature(function);
            if is_packed(function) && signature.returns.is_some() {
                signature.returns = returns.get(&function.name).cloned().or(signature.returns);
            }
            let signature = &signature;
            let given = match run_tir::arguments(signature, inputs) {
                Ok(given) => given,
                Err(errors) => return Ok((Vec::new(), errors)),
            };
            let call =
                Call { module, entry, signature, given: &given, seed, has_checks: job.plan.choices.has_checks() };
            let (results, findings) = match &args.executor() {
                Executor::Interpreter => {
                    let as_written = sanitize.unwrap_or_default();
                    let options = tir::Options { sanitize: sanitize.is_some(), as_written, seed, fuel: u64::MAX };
                    timer.repeat(|| tir::run(module, entry, signature, &given, options))
                }
                Executor::Native(target) if target.device().is_gpu() => {
                    run_gpu::run(&call, target, args.device, timer)?
                }
                Executor::Native(target) => cpu::run(&call, target, timer)?,
            };
            Ok((results.into_iter().map(|(name, tensor)| (name, Value::Tensor(tensor))).collect(), findings))
        }
        Program::Relay(module) => {
            let entry = run_relay::entry(module, args.entry())?;
            run_relay::arguments(entry, inputs, seed).map(|values| {
                timer.repeat(|| match relay::run(module, &entry.name, values.clone(), u64::MAX) {
                    Ok(result) => (run_relay::outputs(&result), Vec::new()),
                    Err(error) => (Vec::new(), vec![error]),
                })
            })
        }
    };
    Ok(ran.unwrap_or_else(|errors| (Vec::new(), errors)))
}
