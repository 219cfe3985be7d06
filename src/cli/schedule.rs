//! `irc schedule`.

use super::pass_args::{PassArgs, Work};
use super::watcher::Watch;
use super::{Console, Failure, Outcome};
use crate::base::{Sources, Target};
use crate::driver::{Goal, Job, Purpose, entry_name};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// The function whose blocks the trace names. Without it, main or the only one
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// The target that --auto schedules for. Without one, each function's own, or llvm
    #[arg(long, value_parser = Target::parse, requires = "auto")]
    target: Option<Target>,
    /// Write the steps that --auto takes, as a trace to edit, instead of their result
    #[arg(long, requires = "auto")]
    print_trace: bool,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    if args.options.trace.is_none() && !args.options.auto {
        return Err(Failure::usage("there are no steps to take")
            .with_help("give them with `--trace trace.py`, or let irc choose them with `--auto`"));
    }
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let mut loaded = console.load_to_call(&args.file, args.entry.as_deref(), Purpose::Transform, &mut sources)?;
    loaded.entry.iter().try_for_each(|entry| entry_name(&loaded.module, Some(entry)).map(drop))?;
    let job =
        Job { target: args.target, ..args.options.job(&loaded, (choices, Work::Transform), &mut sources, console)? };
    if args.print_trace && !loaded.module.tir.functions.is_empty() {
        return console.result(&job.chosen_trace(&loaded.module, Goal::Listing), args.output.as_deref());
    }
    Watch::new(&args.options).run(&sources, console, |runner| job.transform(&mut loaded.module, runner))?;
    console.program(loaded.module, args.output.as_deref())
}
