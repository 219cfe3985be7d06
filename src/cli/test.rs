//! `irc test`: snapshot tests, as docs/testing.md describes them.

use super::{Cli, Command, Console, Failure, Outcome, Verdict};
use crate::base::text::count;
use crate::files;
use crate::harness::snapshot::{Capture, Commands, Ending, orphans, run_test};
use clap::{Parser, Subcommand};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// Test files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Save each test's output as the expected one
    #[arg(long)]
    bless: bool,
}

const COMMANDS: Commands = Commands { exists: Command::has_subcommand, run: run_command };

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let orphans = orphans(&args.paths)?;
    let paths = files::expand(&args.paths, true)
        .or_else(|failure| if orphans.is_empty() { Err(failure) } else { Ok(Vec::new()) })?;
    let (color, paths) = (console.has_color(), Vec::from_iter(paths.into_iter().map(|path| (path, ()))));
    let endings = console.for_each("testing", &paths, |path, ()| run_test(path, &COMMANDS, args.bless, color));
    let endings = endings.into_iter().collect::<Result<Vec<Ending>, _>>()?;

    let mut report = String::new();
    let (mut passed, mut failed, mut blessed, mut skipped) = (0, 0, 0, 0);
    for ((path, ()), ending) in paths.iter().zip(endings) {
        let (counter, line) = match ending {
            Ending::Passed(warnings) => (
                &mut passed,
                warnings.iter().map(|warning| format!("warning: {}: {warning}\n", path.display())).collect(),
            ),
            Ending::Blessed => (&mut blessed, format!("blessed {}\n", path.display())),
            Ending::Failed(why) => (&mut failed, format!("FAILED {}\n{why}\n", path.display())),
            Ending::NotATest if files::is_python(path) && !args.paths.contains(path) => continue,
            Ending::NotATest => (&mut skipped, format!("skipped {}: it has no `RUN:` line\n", path.display())),
        };
        *counter += 1;
        report.push_str(&line);
    }
    for orphan in &orphans {
        failed += 1;
        report += &format!(
            "FAILED {}\nno test has this output: `{}` is not there\n\n",
            orphan.display(),
            orphan.with_extension("").display()
        );
    }
    let tests = passed + failed + blessed;
    if tests == 0 {
        return Err(Failure::usage("there are no tests there")
            .with_help("a test starts with a comment such as `# RUN: run-pass --pass SplitHostDevice`"));
    }
    let others = [(blessed, "blessed"), (skipped, "skipped")].into_iter().filter(|(number, _)| *number > 0);
    let others: String = others.map(|(number, what)| format!(", {number} {what}")).collect();
    report.push_str(&format!("{}: {passed} passed, {failed} failed{others}\n", count(tests, "test")));
    console.result(&report, None)?;
    Ok(Verdict::good_if(failed == 0))
}

/// Runs `irc <command>`, with the test's file as its first argument.
fn run_command(command: &str, path: &Path, capture: Capture) -> Result<Capture, String> {
    let words = shlex::split(command).ok_or("its `RUN:` line has a quote that is never closed\n")?;
    let words = words.strip_prefix(&["irc".to_owned()]).unwrap_or(&words);
    let (name, rest) = words.split_first().ok_or("its `RUN:` line has no command\n")?;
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
