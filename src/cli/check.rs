//! `irc check`.

use super::{Console, Outcome, Verdict};
use crate::base::text::count;
use crate::base::{Severity, Target};
use crate::check::Config;
use crate::driver::python::Tally;
use crate::files::{self, guard};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The target of the functions that name none, such as cuda
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// Count only the barriers that are in the program, and assume none for shared memory
    #[arg(long)]
    as_written: bool,
    /// Leave out what the settings exclude, even a file that is named here
    #[arg(long)]
    force_exclude: bool,
    /// Apply the fixes that are safe. With standard input, the result goes to standard output
    #[arg(long)]
    fix: bool,
    /// Write the diagnostics here
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let paths = console.programs(&args.paths, true, args.force_exclude)?;
    // No file is fixed before all are known not to be the output.
    paths.iter().try_for_each(|(path, _)| guard::reads(path))?;
    let results = console.for_each("checking", &paths, |path, own| {
        let (target, as_written) =
            (args.target.clone().or(own.config.target.clone()), args.as_written || own.config.as_written);
        let (config, style) = (Config { target, as_written, ..own.config.clone() }, &console.style);
        Ok(files::check(path, &config, args.fix, |sources| style.apply_to(sources), |input| style.language(input))?)
    });

    let (mut report, mut failures) = (String::new(), Vec::new());
    let (mut errors, mut warnings, mut notes, mut fixes, mut printed_text) = (0, 0, 0, 0, false);
    let (mut tally, mut plain) = (Tally::default(), 0);
    for ((path, _), result) in paths.iter().zip(results) {
        let saved = result.and_then(|checked| {
            match &checked.text {
                Some((text, _)) if files::is_stdin(path) || console.capture.is_some() => {
                    printed_text = true;
                    console.result(text, None)?;
                }
                Some((text, encoding)) if checked.fixes > 0 => files::replace(path, &encoding.encode(text))?,
                _ => {}
            }
            Ok(checked)
        });
        let Ok(checked) = saved.map_err(|failure| failures.push(failure)) else { continue };
        report.push_str(&console.render(&checked.sources, &checked.diagnostics));
        for diagnostic in &checked.diagnostics {
            match diagnostic.severity {
                Severity::Error => errors += 1,
                Severity::Warning => warnings += 1,
                Severity::Note => notes += 1,
            }
        }
        fixes += checked.fixes;
        plain += usize::from(!checked.has_program);
        tally.add(checked.tally);
    }
    report += &console.document();
    if args.output.is_some() || console.style.format.is_for_tools() && !printed_text {
        console.result(&report, args.output.as_deref())?;
    } else {
        console.log(&report);
    }
    console.finish();
    let counts = [
        (errors, count(errors, "error")),
        (warnings, count(warnings, "warning")),
        (notes, count(notes, "note")),
        (fixes, count(fixes, "fix") + " applied"),
    ];
    let found = Vec::from_iter(counts.iter().filter(|(number, _)| *number > 0).map(|(_, text)| &**text)).join(", ");
    let checked = paths.len() - failures.len() - plain;
    if !found.is_empty() || checked == 0 && plain > 0 || !tally.is_empty() {
        let mut sentences =
            vec![format!("{} checked{}{found}", count(checked, "file"), if found.is_empty() { "" } else { ": " })];
        sentences.extend((!tally.is_empty()).then(|| tally.to_string()));
        sentences
            .extend((plain > 0).then(|| format!("Not checked: {} with no TVMScript", count(plain, "Python file"))));
        console.remark(&sentences.join(". "));
    }
    console.conclude(Verdict::good_if(errors == 0), failures)
}
