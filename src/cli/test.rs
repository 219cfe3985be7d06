//! `irc test`: snapshot tests, as docs/testing.md describes them.

use super::style::Format;
use super::{Cli, Command, Console, Failure, Outcome, Verdict};
use crate::files;
use crate::harness::reports;
use crate::harness::snapshot::{Capture, Commands, Ending, orphans, run_test};
use clap::{Parser, Subcommand};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// Test files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Save each test's output as the expected one. No comment in a test is changed
    #[arg(long)]
    bless: bool,
    /// Run only the tests whose paths match this regular expression
    #[arg(long, value_name = "REGEX")]
    filter: Option<regex::Regex>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

const COMMANDS: Commands =
    Commands { exists: Command::has_subcommand, run: run_command, has_target: crate::driver::devices::has };

pub fn run(args: Args, console: &mut Console) -> Outcome {
    if matches!(console.style.format, Format::Sarif | Format::Github) {
        return Err(
            Failure::usage("the results of tests are not diagnostics").with_help("use `--junit` or `--format json`")
        );
    }
    let is_chosen = |path: &PathBuf| args.filter.as_ref().is_none_or(|own| own.is_match(&path.to_string_lossy()));
    let orphans = orphans(&args.paths)?;
    let paths = files::expand(&args.paths, true)
        .or_else(|failure| if orphans.is_empty() { Err(failure) } else { Ok(Vec::new()) })?;
    let (color, paths) =
        (console.has_color(), Vec::from_iter(paths.into_iter().filter(is_chosen).map(|path| (path, ()))));
    let outcomes = console.for_each("testing", &paths, |path, ()| {
        let start = Instant::now();
        let ending = run_test(path, &COMMANDS, args.bless, color && console.style.format != Format::Json)?;
        let is_other_python =
            matches!(ending, Ending::NotATest) && files::is_python(path) && !args.paths.iter().any(|own| own == path);
        Ok((!is_other_python).then(|| reports::Outcome {
            test: path.display().to_string(),
            ending,
            took: start.elapsed(),
        }))
    });
    let mut outcomes = outcomes.into_iter().filter_map(Result::transpose).collect::<crate::driver::Result<Vec<_>>>()?;
    outcomes.extend(orphans.into_iter().filter(is_chosen).map(|orphan| {
        let why = format!("no test has this output: `{}` is not there\n", orphan.with_extension("").display());
        reports::Outcome { test: orphan.display().to_string(), ending: Ending::Failed(why), took: Duration::ZERO }
    }));
    if outcomes.iter().all(|outcome| matches!(outcome.ending, Ending::NotATest)) {
        let which = args.filter.map_or(String::new(), |filter| format!(" that match `{filter}`"));
        return Err(Failure::usage(format!("there are no tests there{which}"))
            .with_help("a test starts with a comment such as `# RUN: run-pass --pass SplitHostDevice`"));
    }
    args.junit.iter().try_for_each(|path| console.result(&reports::junit(&outcomes), Some(path)).map(drop))?;
    let report =
        if console.style.format == Format::Json { reports::json(&outcomes) } else { reports::human(&outcomes) };
    console.result(&report, None)?;
    Ok(Verdict::good_if(reports::number(&outcomes, "failed") == 0))
}

/// Runs `irc <name>`, with the test's file as its first argument.
fn run_command(name: &str, rest: &[String], path: &Path, capture: Capture) -> Result<Capture, String> {
    let file = path.file_name().unwrap_or_default();
    let file = if file.as_encoded_bytes().starts_with(b"-") { Path::new(".").join(file) } else { file.into() };
    let arguments = ["irc".as_ref(), name.as_ref(), file.as_os_str()].into_iter().chain(rest.iter().map(AsRef::as_ref));
    let Cli { command, style } = Cli::try_parse_from(arguments).map_err(|error| error.to_string())?;
    if let Command::Test(_) = command {
        return Err("a test cannot run `irc test`\n".to_owned());
    }
    let mut console = Console::new(style, Some(capture));
    command.run_guarded(&mut console).map_err(|failure| failure.render(false))?;
    let mut capture = console.capture.take().unwrap_or_default();
    capture.warnings.extend(console.nothing_compared.map(|(_, error)| error.message.clone()));
    Ok(capture)
}
