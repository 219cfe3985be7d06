//! `irc run-pass`.

use super::console::Entry;
use super::instruments::PassArgs;
use super::{Console, Outcome, Verdict};
use crate::base::Sources;
use crate::driver::Purpose;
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
    let plan = args.options.plan()?;
    let invocations = plan.named(&args.passes, true, console)?;
    let mut sources = Sources::default();
    let Some(mut program) = console.load(&args.file, &args.entry, Purpose::Transform, &mut sources)? else {
        return Ok(Verdict::Bad);
    };
    match plan.run(&mut program, None, &invocations, &sources, console)? {
        Verdict::Good => console.program(program, args.output.as_deref()),
        Verdict::Bad => Ok(Verdict::Bad),
    }
}
