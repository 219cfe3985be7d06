//! `irc fmt`.

use super::style::Style;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::text::count;
use crate::base::{Diagnostic, SourceFile, Sources};
use crate::driver::Language;
use crate::driver::diff::unified_diff;
use crate::files::{self, Encoding};
use crate::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - to format standard input to standard output
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write nothing: show what would change, and fail if anything would
    #[arg(long)]
    check: bool,
    /// Leave out what the settings exclude, even a file that is named here
    #[arg(long)]
    force_exclude: bool,
}

struct Formatted {
    sources: Sources,
    file: Arc<SourceFile>,
    encoding: Encoding,
    text: Result<String, Vec<Diagnostic>>,
}

fn format_file(path: &Path, style: &Style) -> Result<Formatted, Failure> {
    if files::is_python(path) || style.asks_for_python() {
        let refusal = Failure::usage(format!("`{}` is a Python file, which irc does not format", path.display()));
        return Err(refusal.with_help("use a Python formatter, or name it `.tir` if it holds only TVMScript"));
    }
    let mut sources = Sources::default();
    let input = files::read(path, &mut sources)?;
    let text = match (style.language(&input), input.refusal) {
        (_, Some(refusal)) => Err(vec![refusal]),
        (Language::Tir, None) => fmt::tir(&input.file),
        (Language::Relay, None) => fmt::relay(&input.file),
    };
    Ok(Formatted { sources, file: input.file, encoding: input.encoding, text })
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let paths = console.programs(&args.paths, false, args.force_exclude)?;
    let results = console.for_each("formatting", &paths, |path, _| format_file(path, &console.style));

    let (mut changed, mut broken, mut failures) = (0, 0, Vec::new());
    for ((path, _), result) in paths.iter().zip(results) {
        let delivered = result.and_then(|Formatted { sources, file, encoding, text }| {
            match text {
                Err(diagnostics) => {
                    broken += 1;
                    console.report(&sources, &diagnostics);
                }
                Ok(text) if !args.check && (files::is_stdin(path) || console.capture.is_some()) => {
                    console.result(&text, None)?;
                }
                Ok(text) if text == file.text => {}
                Ok(text) if args.check => {
                    changed += 1;
                    let diff = unified_diff(&file.text, &text, console.has_color());
                    console.result(&format!("--- {0}\n+++ {0}\n{diff}", file.name), None)?;
                }
                Ok(text) => {
                    files::replace(path, &encoding.encode(&text))?;
                    changed += 1;
                }
            }
            Ok(())
        });
        failures.extend(delivered.err());
    }
    console.finish();
    let counts = [(changed, if args.check { "would change" } else { "formatted" }), (broken, "skipped for errors")];
    let counts = counts.into_iter().filter(|(number, _)| *number > 0);
    let summary: Vec<String> = counts.map(|(number, what)| format!("{} {what}", count(number, "file"))).collect();
    if !summary.is_empty() {
        console.remark(&summary.join(", "));
    }
    let verdict = Verdict::good_if(broken == 0 && !(args.check && changed > 0));
    // The verdict holds even if nobody read the diff to its end.
    failures.retain(|failure| !matches!(failure, Failure::ClosedPipe));
    console.conclude(verdict, failures)
}
