//! `irc schedule`.

use super::pass_args::PassArgs;
use super::watcher::Watch;
use super::{Console, Failure, Outcome};
use crate::base::Sources;
use crate::driver::{Purpose, entry_name};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// The function whose blocks the trace names. Without it, main or the only one
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    if args.options.trace.is_none() {
        return Err(Failure::usage("there are no steps to take").with_help("give them with `--trace trace.py`"));
    }
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let mut loaded = console.load_to_call(&args.file, args.entry.as_deref(), Purpose::Transform, &mut sources)?;
    loaded.entry.iter().try_for_each(|entry| entry_name(&loaded.module, Some(entry)).map(drop))?;
    let job = args.options.job(&loaded, choices, &mut sources, console)?;
    Watch::new(&args.options).run(&sources, console, |runner| job.transform(&mut loaded.module, runner))?;
    console.program(loaded.module, args.output.as_deref())
}
