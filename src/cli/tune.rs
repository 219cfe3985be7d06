//! `irc tune`.

use super::pass_args::{NetworkArgs, PassArgs, Work};
use super::watcher::Watch;
use super::{Console, Failure, Outcome};
use crate::base::{Sources, Target};
use crate::driver::{Job, Purpose};
use crate::files;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program: a network, or TIR with plain blocks
    file: PathBuf,
    /// The function to tune, as for run
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// The target, such as llvm, cuda or opencl. Without one, it follows from the file
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// The number of the GPU, as `irc devices` lists it
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    #[command(flatten)]
    options: PassArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    if console.is_test() {
        return Err(Failure::usage("a snapshot test cannot tune, since times differ from run to run"));
    } else if args.options.trace.is_some() {
        return Err(Failure::usage("`irc tune` chooses the steps itself, so it takes no `--trace`"));
    }
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let loaded = console.load_to_call(&args.file, args.entry.as_deref(), Purpose::Transform, &mut sources)?;
    let path = args.options.records_path(&loaded).ok_or_else(|| {
        Failure::usage("records cannot be kept beside standard input").with_help("name their file with `--records`")
    })?;
    let job = Job {
        target: args.target,
        device: args.device,
        ..args.options.job(&loaded, (choices, Work::Tune), &mut sources, console)?
    };
    let job = args.network.added_to(job, &loaded.module, &mut sources, console)?;
    let cases = Watch::new(&args.options).run(&sources, console, |runner| job.cases(loaded.module, runner))?;

    // The file is replaced whole after each kernel, so an interruption loses only the one under way.
    let report = job.tune_all(&cases, &sources, &mut |records, outcome| {
        console.remark(outcome);
        files::replace(&path, records.text().as_bytes())
    })?;
    console.result(&report, None)
}
