//! `irc diff`.

use super::execute::ExecuteArgs;
use super::load::Entry;
use super::pass_args::PassArgs;
use super::{Console, Failure, Outcome};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Sources};
use crate::driver::same_values::compare_values;
use crate::driver::{Module, Purpose, entry};
use crate::files;
use indexmap::IndexMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The first program. FILE::NAME is one function or module of a file
    a: PathBuf,
    /// The second program. ::NAME is another function or module of the first file
    b: PathBuf,
    /// Run both on the same inputs, at several sizes if those are symbolic, and compare the results
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    execute: ExecuteArgs,
}

/// A file, and the function or the module that is meant in it.
type Side<'a> = (&'a Path, Option<&'a str>);

fn split<'a>(written: &'a Path, console: &Console) -> Side<'a> {
    let parts = written.to_str().filter(|_| !console.resolve(written).exists()).and_then(|text| text.rsplit_once("::"));
    parts.map_or((written, None), |(file, name)| (Path::new(file), Some(name)))
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let (a, mut b) = (split(&args.a, console), split(&args.b, console));
    b.0 = if b.0.as_os_str().is_empty() { a.0 } else { b.0 };
    // A Python file may be compared with a file that has no use for `--entry`.
    let has_python = files::is_python(a.0) || files::is_python(b.0);
    let flagged = |path| args.execute.entry.as_deref().filter(|_| files::is_python(path) || !has_python);
    let sides = [a, b].map(|(path, name)| (path, name.or(flagged(path))));
    match args.values {
        true => args.execute.on_its_thread(|| by_value(sides, &args.execute, console)),
        false if args.execute.is_for_a_run() => Err(Failure::usage("a target or inputs need `--values`")),
        false => by_form(sides, console),
    }
}

fn by_value([a, b]: [Side; 2], execute: &ExecuteArgs, console: &mut Console) -> Outcome {
    let (mut sources, options) = (Sources::default(), PassArgs::none());
    let first = execute.load_like(a, None, (&options, &[]), &mut sources, console)?;
    let second = execute.load_like(b, Some(&first.1), (&options, &[]), &mut sources, console)?;
    console.progress.say(|| "running both programs".to_owned());
    let (text, found) = compare_values((&first.0, &first.1), (&second.0, &second.1))?;
    console.result(&text, None)?;
    Ok(console.report(&sources, &found))
}

fn by_form(sides: [Side; 2], console: &mut Console) -> Outcome {
    let mut sources = Sources::default();
    // Both are read, so that the problems of both are shown.
    let [a, b] = sides.map(|(path, name)| {
        console.load(path, &Entry { entry: name.map(str::to_owned) }, Purpose::Inspect, &mut sources)
    });
    let (a, mut b) = match (a, b) {
        (Err(Failure::Rejected), Err(failure)) => return Err(failure),
        (a, b) => (a?.module, b?.module),
    };
    if sides[0].1 != sides[1].1 {
        entry::match_function_names(&mut b, &a);
    }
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
