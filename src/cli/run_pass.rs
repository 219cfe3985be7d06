//! `irc run-pass`.

use super::load::Entry;
use super::pass_args::{PassArgs, Work};
use super::watcher::Watch;
use super::{Console, Outcome};
use crate::base::Sources;
use crate::driver::{Job, Purpose};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    entry: Entry,
    /// A pass, such as SplitHostDevice or "BindTarget(target='cuda', host='llvm')"; A,B is two
    #[arg(short, long = "pass", value_name = "PASS", required = true)]
    passes: Vec<String>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let first = args.options.named(&args.passes, &choices, true, console)?;
    let mut loaded = console.load(&args.file, &args.entry, Purpose::Transform, &mut sources)?;
    let job = Job { first, ..args.options.job(&loaded, (choices, Work::Transform), &mut sources, console)? };
    Watch::new(&args.options).run(&sources, console, |runner| job.transform(&mut loaded.module, runner))?;
    console.program(loaded.module, args.output.as_deref())
}
