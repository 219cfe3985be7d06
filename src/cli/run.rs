//! `irc run`.

use super::execute::{ExecuteArgs, Job};
use super::instruments::PassArgs;
use super::timer::Timer;
use super::{Console, Outcome, Verdict, run_relay};
use crate::base::Sources;
use crate::interp::relay::Value;
use crate::interp::tir::AsWritten;
use crate::runtime::tensor_file;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// Make up the inputs that are not given
    #[arg(long)]
    random_inputs: bool,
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
    execute: ExecuteArgs,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    args.execute.on_its_thread(|| run_here(&args, console))
}

fn run_here(args: &Args, console: &mut Console) -> Outcome {
    let mut timer = Timer::start(args.repeat.unwrap_or(1));
    let plan = &args.options.plan()?;
    let first = &plan.named(&args.passes, args.execute.is_interpreted(), console)?;
    let format = args.output.as_ref().map(|path| {
        let format = path.extension().and_then(|extension| tensor_file::Format::of_extension(extension.to_str()?));
        format.ok_or_else(|| format!("`{}` must end in .npz, .npy, .safetensors or .params", path.display()))
    });
    let format = format.transpose()?;
    let inputs = args.execute.inputs(console)?;

    let mut sources = Sources::default();
    let Some(program) = args.execute.load(&args.file, &mut sources, console)? else { return Ok(Verdict::Bad) };
    let sanitize = args.sanitize.then_some(AsWritten { fixed: args.as_written, dynamic: args.as_written });
    let job = Job { args: &args.execute, plan, first, sanitize, seed: args.random_inputs.then_some(args.execute.seed) };
    let Some(results) = job.run(program, inputs, &mut timer, &mut sources, console)? else { return Ok(Verdict::Bad) };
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
