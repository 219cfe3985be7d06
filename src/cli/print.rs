//! `irc print`.

use super::load::Entry;
use super::{Console, Failure, Outcome};
use crate::base::{Dialect, Sources};
use crate::driver::Purpose;
use crate::relay::print::dot;
use crate::tir::dialect::unsayable;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program or a saved executable, or - for standard input
    file: PathBuf,
    /// Draw a Relay program for Graphviz, with its fused groups and its devices
    #[arg(long)]
    dot: bool,
    #[command(flatten)]
    entry: Entry,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Convert TVMScript to the dialect of TVM 0.19 or 0.27
    #[arg(long, value_name = "VERSION", value_parser = Dialect::of_version)]
    to: Option<Dialect>,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let mut sources = Sources::default();
    if let Some(saved) = console.load_saved(&args.file, &mut sources)? {
        if args.dot || args.to.is_some() || args.entry.entry.is_some() {
            return Err(Failure::usage(
                "`--dot`, `--to` and `--entry` are for a program's text, and this is an executable",
            ));
        }
        return console.result(&saved.listing(&sources)?, args.output.as_deref());
    }
    let mut module = console.load(&args.file, &args.entry, Purpose::Inspect, &mut sources)?.module;
    if let Some(dialect) = args.to {
        if module.relax.is_some() || module.has_graph() && module.tir.functions.is_empty() {
            return Err(Failure::usage(format!("`--to` is for TIR, and this is {}", module.language_name())));
        }
        console.require(&sources, &unsayable(&module.tir, dialect))?;
        module.tir.dialect = dialect;
    }
    match args.dot {
        true if module.has_graph() => console.result(&dot::module(&module), args.output.as_deref()),
        true => Err(Failure::usage("`--dot` draws Relay and Relax, and this program is TIR")),
        false => console.program(module, args.output.as_deref()),
    }
}
