//! `irc lower`.

use super::load::Entry;
use super::pass_args::{NetworkArgs, PassArgs, Work};
use super::watcher::Watch;
use super::{Console, Outcome};
use crate::base::{Sources, Target};
use crate::driver::{Goal, Job, Purpose};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    entry: Entry,
    /// The target, such as llvm or cuda. It overrides those in the file, and is llvm if there are none
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let loaded = console.load(&args.file, &args.entry, Purpose::Transform, &mut sources)?;
    let job = Job { target: args.target, ..args.options.job(&loaded, (choices, Work::Lower), &mut sources, console)? };
    let job = args.network.added_to(job, &loaded.module, &mut sources, console)?;
    let lowered =
        Watch::new(&args.options).run(&sources, console, |runner| job.lower(loaded.module, Goal::Listing, runner))?;
    console.program(lowered.module.tir.into(), args.output.as_deref())
}
