//! `irc diff`.

use super::console::Entry;
use super::{Console, Failure, Outcome};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Sources};
use crate::driver::{Module, Purpose};
use crate::files;
use indexmap::IndexMap;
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
    // Both are read, so that the problems of both are shown.
    let [a, b] = [(&args.a, first), (&args.b, second)]
        .map(|(path, entry)| console.load(path, entry, Purpose::Inspect, &mut sources));
    let (a, b) = match (a, b) {
        (Err(Failure::Rejected), Err(failure)) => return Err(failure),
        (a, b) => (a?.module, b?.module),
    };
    Ok(console.report(&sources, a.difference(&b).or_else(|| not_compared(&a)).as_slice()))
}

/// A warning, if the program has constants whose values are not in its text.
fn not_compared(module: &Module) -> Option<Diagnostic> {
    let nodes = module.defs.iter().flat_map(|def| def.graph.nodes());
    let opaque: IndexMap<_, _> = nodes.filter_map(|node| Some((node.opaque_index()?, node.span))).collect();
    let (span, constants) = (*opaque.first()?.1, count(opaque.len(), "constant"));
    let message = format!("the programs have the same form, but the values of {constants} were not compared");
    let warning = Diagnostic::error(Code::MissingMetadata, span, message).into_warning();
    Some(warning.help("print both with their `#[metadata]`, as `mod.astext(show_meta_data=True)` does"))
}
