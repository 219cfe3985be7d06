//! `irc run`.

use super::instruments::PassArgs;
use super::network::{self, NetworkArgs, Order};
use super::run_tir::Call;
use super::tensors::Inputs;
use super::timer::Timer;
use super::{Console, Failure, Outcome, Verdict, cpu, lower, run_gpu, run_network, run_relay, run_tir};
use crate::base::{Diagnostic, Sources, Target, diagnostic};
use crate::interp::relay::{self, Value};
use crate::interp::tir;
use crate::pipeline::{Program, Purpose};
use crate::runtime::tensor_file;
use crate::tir::analysis::signature::{is_packed, signature};
use crate::tir::ir::{Name, Type};
use rustc_hash::FxHashMap;
use std::path::PathBuf;

/// As much as a main thread has, since LLVM recurses.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// What runs it: interp, or a target such as llvm, opencl or "cuda -arch=sm_80". Without it, interp, or llvm if
    /// --impl or --map-device is given
    #[arg(long, value_parser = Executor::parse)]
    target: Option<Executor>,
    /// The number of the GPU to use, as `irc devices` lists it
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// The function to call. It is main, or the only one, if left out
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// A file of named tensors: .npz, .safetensors or TVM's .params
    #[arg(long, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// One input, as NAME=FILE.npy or NAME=NUMBER
    #[arg(long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// Make up the inputs that are not given
    #[arg(long)]
    random_inputs: bool,
    /// The seed for --random-inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Save the results in a file of any of those kinds
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run it this many times, and report the times taken
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Look for races, divergent barriers and reads of memory never written. On Relay it changes nothing
    #[arg(long)]
    sanitize: bool,
    /// Count only the barriers that are in the program, and assume none for shared memory
    #[arg(long, requires = "sanitize")]
    as_written: bool,
    /// A pass to apply first, as for run-pass
    #[arg(short, long = "pass", value_name = "PASS")]
    passes: Vec<String>,
    #[command(flatten)]
    options: PassArgs,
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

pub fn run(mut args: Args, console: &mut Console) -> Outcome {
    let executor = args.target.take().unwrap_or(match args.network.is_given() {
        true => Executor::Native(Target::llvm()),
        false => Executor::Interpreter,
    });
    match &executor {
        Executor::Interpreter if args.network.is_given() => {
            return Err(Failure::usage("`--impl` and `--map-device` need `--target llvm`, `opencl` or `cuda`"));
        }
        Executor::Native(target) if target.device().is_gpu() => {}
        _ if args.device.is_some() && !args.network.maps_devices() => {
            return Err(Failure::usage("`--device` needs `--target opencl` or `--target cuda`"));
        }
        _ => {}
    }
    match &executor {
        // From inside the pool, this thread helps with a parallel loop instead of sleeping through it.
        Executor::Native(target) if !target.device().is_gpu() || args.network.maps_devices() => {
            rayon::scope(|_| stacker::grow(STACK_BYTES, || run_with(&executor, &args, console)))
        }
        _ => run_with(&executor, &args, console),
    }
}

fn run_with(executor: &Executor, args: &Args, console: &mut Console) -> Outcome {
    let mut timer = Timer::start(args.repeat.unwrap_or(1));
    let plan = args.options.plan()?;
    let first = plan.named(&args.passes, matches!(executor, Executor::Interpreter), console)?;
    let format = args.output.as_ref().map(|path| {
        let format = path.extension().and_then(|extension| tensor_file::Format::of_extension(extension.to_str()?));
        format.ok_or_else(|| format!("`{}` must end in .npz, .npy, .safetensors or .params", path.display()))
    });
    let format = format.transpose()?;
    let mut inputs = Inputs::from_files(&args.inputs, console)?;
    args.input.iter().try_for_each(|flag| inputs.add(flag, console))?;

    let mut sources = Sources::default();
    let Some(mut program) = console.load(&args.file, Purpose::Transform, &mut sources)? else {
        return Ok(Verdict::Bad);
    };
    let entry = args.entry.as_deref();
    let (results, mut findings) = match (executor, &program) {
        (Executor::Native(target), Program::Relay(module)) => {
            let place = (Some(target), args.device.unwrap_or(0));
            let Some(setup) = args.network.setup(module, entry, place, &mut sources, console)? else {
                return Ok(Verdict::Bad);
            };
            let (compiler, order) = (setup.compiler(&plan, true), Order { first, will_run: true });
            let compiled = network::compile(program, &compiler, order, &plan, &sources, console)?;
            let Some((network, units)) = compiled else { return Ok(Verdict::Bad) };
            console.progress.say(|| "running".to_owned());
            let seed = args.random_inputs.then_some(args.seed);
            match run_relay::arguments(run_relay::entry(&network.module, entry)?, &mut inputs, seed) {
                Ok(values) => run_network::run(&network, &compiler, units, values, &mut timer)?,
                Err(errors) => (Vec::new(), errors),
            }
        }
        _ => {
            args.network.refuse_for_tir()?;
            let returns = declared_returns(&program);
            let verdict = match executor {
                Executor::Native(_) if args.sanitize => {
                    return Err(Failure::usage("`--sanitize` needs `--target interp`"));
                }
                Executor::Native(target) => {
                    lower::for_back_end(&mut program, Some(target), &plan, first, &sources, console)?
                }
                Executor::Interpreter => {
                    let problems = sources.first().map_or(Vec::new(), |file| program.problems(file, None));
                    match console.report(&sources, &problems) {
                        Verdict::Good => plan.run(&mut program, entry, &first, &sources, console)?,
                        Verdict::Bad => Verdict::Bad,
                    }
                }
            };
            if verdict == Verdict::Bad {
                return Ok(Verdict::Bad);
            }
            console.progress.say(|| "running".to_owned());
            execute(&program, &returns, executor, args, &mut inputs, &mut timer)?
        }
    };
    diagnostic::sort(&mut findings);
    if console.report(&sources, &findings) == Verdict::Bad {
        return Ok(Verdict::Bad);
    }
    if args.repeat.is_some() {
        console.log(&timer.report());
    }
    let Some((path, format)) = args.output.as_ref().zip(format) else {
        let shown =
            |(name, value): &(String, Value)| format!("{name}: {}\n", run_relay::show(value, &mut 100).trim_end());
        return console.result(&results.iter().map(shown).collect::<String>(), None);
    };
    let tensor = |(name, value): (String, Value)| match value {
        Value::Tensor(tensor) => Ok((name, tensor)),
        _ => Err(format!("`{name}` is not a tensor, so it cannot be saved; without `--output` it is shown")),
    };
    let bytes = tensor_file::write(format, &results.into_iter().map(tensor).collect::<Result<Vec<_>, _>>()?)?;
    console.save(path, &bytes).map(|()| Verdict::Good)
}

/// The named results, and what went wrong or is worth a warning.
pub type Ran = (Vec<(String, Value)>, Vec<Diagnostic>);

/// What each function returns. Once it is packed, that shows only as a 64-bit number.
fn declared_returns(program: &Program) -> FxHashMap<Name, Type> {
    let Program::Tir(module) = program else { return FxHashMap::default() };
    let plain = module.functions.iter().filter(|function| !is_packed(function));
    plain.filter_map(|function| Some((function.name.clone(), function.returns.clone()?))).collect()
}

fn execute(
    program: &Program,
    returns: &FxHashMap<Name, Type>,
    executor: &Executor,
    args: &Args,
    inputs: &mut Inputs,
    timer: &mut Timer,
) -> Result<Ran, Failure> {
    let seed = args.random_inputs.then_some(args.seed);
    let ran = match program {
        Program::Tir(module) => {
            let entry = run_tir::entry(module, args.entry.as_deref())?;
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
            let call = Call { module, entry, signature, given: &given, seed };
            let (results, findings) = match executor {
                Executor::Interpreter => {
                    let as_written = tir::AsWritten { fixed: args.as_written, dynamic: args.as_written };
                    let options = tir::Options { sanitize: args.sanitize, as_written, seed, fuel: u64::MAX };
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
            let entry = run_relay::entry(module, args.entry.as_deref())?;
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
