//! `irc diff`.

use super::console::Entry;
use super::{Console, Outcome, Verdict, files};
use crate::base::Sources;
use crate::pipeline::Purpose;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The first program
    a: PathBuf,
    /// The second program
    b: PathBuf,
    #[command(flatten)]
    entry: Entry,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let mut sources = Sources::default();
    // A Python file may be compared with a file that has no use for `--entry`.
    let (none, is_python) = (Entry::default(), [&args.a, &args.b].map(|path| files::is_python(path)));
    let [first, second] = is_python.map(|own| if own || !is_python.contains(&true) { &args.entry } else { &none });
    let (Some(a), Some(b)) = (
        console.load(&args.a, first, Purpose::Inspect, &mut sources)?,
        console.load(&args.b, second, Purpose::Inspect, &mut sources)?,
    ) else {
        return Ok(Verdict::Bad);
    };
    Ok(console.report(&sources, a.difference(&b).as_slice()))
}
