//! `irc print`.

use super::console::Entry;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::{Dialect, Sources};
use crate::driver::{Program, Purpose};
use crate::relay::print::dot;
use crate::tir::dialect::unsayable;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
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
    let Some(mut program) = console.load(&args.file, &args.entry, Purpose::Inspect, &mut sources)? else {
        return Ok(Verdict::Bad);
    };
    if let Some(dialect) = args.to {
        let Program::Tir(module) = &mut program else {
            return Err(Failure::usage("`--to` is for TVMScript, and this is Relay"));
        };
        if console.report(&sources, &unsayable(module, dialect)) == Verdict::Bad {
            return Ok(Verdict::Bad);
        }
        module.dialect = dialect;
    }
    match program {
        Program::Relay(module) if args.dot => console.result(&dot::module(&module), args.output.as_deref()),
        _ if args.dot => Err(Failure::usage("`--dot` draws Relay, and this program is TIR")),
        program => console.program(program, args.output.as_deref()),
    }
}
