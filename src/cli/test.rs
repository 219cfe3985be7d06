//! `irc test`: snapshot tests, as docs/testing.md describes them.

use super::console::Capture;
use super::encoding::Encoding;
use super::{Cli, Command, Console, Failure, Outcome, Verdict, files, guard};
use crate::base::Sources;
use crate::base::text::{count, printable};
use crate::driver::diff::unified_diff;
use crate::driver::expectations::{comment, compare_diagnostics, expectations};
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

enum Ending {
    /// With what it leaves unchecked.
    Passed(Vec<String>),
    Blessed,
    Failed(String),
    /// The file has no `RUN:` line.
    NotATest,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let orphans = orphans(&args.paths)?;
    let paths = files::expand(&args.paths, true)
        .or_else(|failure| if orphans.is_empty() { Err(failure) } else { Ok(Vec::new()) })?;
    let color = console.has_color();
    let endings = console.for_each("testing", &paths, |path| run_test(path, args.bless, color));
    let endings = endings.into_iter().collect::<Result<Vec<Ending>, Failure>>()?;

    let mut report = String::new();
    let (mut passed, mut failed, mut blessed, mut skipped) = (0, 0, 0, 0);
    for (path, ending) in paths.iter().zip(endings) {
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

/// The expected outputs in the folders among `paths` whose tests are gone.
fn orphans(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let is_orphan = |path: &Path| {
        let test = path.with_extension("");
        path.extension().is_some_and(|own| own == "out") && files::is_program(&test, true) && !test.is_file()
    };
    let mut found = Vec::new();
    for folder in paths.iter().filter(|path| path.is_dir()) {
        found.extend(files::under(folder, is_orphan)?);
    }
    Ok(found)
}

/// Whether a comment that is no `RUN:` line looks as if it was meant for one, as `RUN print` and `Run: print` do.
fn is_mistyped(comment: &str) -> bool {
    let text = comment.trim_start_matches(['#', '/', ' ', '\t']);
    let (word, rest) = text.split_at(text.find(|letter: char| !letter.is_alphabetic()).unwrap_or(text.len()));
    let words: Vec<&str> =
        rest.trim_start_matches([':', ';', '.', '-', '=', '：', ' ', '\t']).split_whitespace().collect();
    let has_colon = rest.trim_start().starts_with([':', '：']);
    let is_command = words.first().is_some_and(|name| Command::has_subcommand(name));
    let is_near = word.len() > 1 && strsim::damerau_levenshtein(&word.to_ascii_uppercase(), "RUN") <= 1;
    // Prose also says "Run check to see it" and "Run: irc check FILE", so in lower case it must have a test's form.
    match word.chars().all(char::is_uppercase) {
        true => is_near && (is_command || words.first() == Some(&"irc") || word == "RUN" && has_colon),
        false => is_near && is_command && (has_colon || words.get(1).is_some_and(|flag| flag.starts_with('-'))),
    }
}

fn run_test(path: &Path, bless: bool, color: bool) -> Result<Ending, Failure> {
    let input = files::read(path, &mut Sources::default())?;
    if let Some(refusal) = input.refusal.as_ref().filter(|_| !input.file.is_python) {
        return Ok(Ending::Failed(format!("{}\n", refusal.message)));
    }
    let normal = |text: &str| text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    let text = &normal(&input.file.text);
    let mut commands = Vec::new();
    for (body, line) in text.lines().zip(1..).filter_map(|(line, number)| Some((comment(line.trim_start())?, number))) {
        match body.trim_start().strip_prefix("RUN:") {
            Some(command) => commands.push(command),
            // Python files have prose of all kinds, and few of them are tests.
            None if is_mistyped(body) && (!input.file.is_python || text.contains("prim_func")) => {
                return Ok(Ending::Failed(format!(
                    "line {line} is not run: it must start with `RUN:`, and has `{}`\n",
                    printable(body.trim())
                )));
            }
            None => {}
        }
    }
    let expected_path = path.with_added_extension("out");
    if commands.is_empty() {
        return Ok(match (expected_path.exists(), expectations(text).first().filter(|_| !input.file.is_python)) {
            (true, _) => Ending::Failed(format!(
                "it has no `RUN:` line, so nothing is compared with {}\n",
                expected_path.display()
            )),
            (_, Some(expected)) => Ending::Failed(format!(
                "it has no `RUN:` line, so nothing looks for the {} on line {}\n",
                expected.kind, expected.line
            )),
            _ => Ending::NotATest,
        });
    }
    if guard::is_same_file(path, &expected_path) {
        return Ok(Ending::Failed(format!("{} is the test itself\n", expected_path.display())));
    }
    let mut capture = Capture { folder: path.parent().unwrap_or(Path::new("")).to_owned(), ..Capture::default() };
    for command in commands {
        capture = match run_command(command, path, capture) {
            Ok(capture) => capture,
            Err(why) => return Ok(Ending::Failed(why)),
        };
    }
    let mut problems = compare_diagnostics(text, &input.file.name, &capture.diagnostics);

    let stored =
        if expected_path.exists() { Some(files::read(&expected_path, &mut Sources::default())?) } else { None };
    let (expected, output) =
        (stored.as_ref().map_or(String::new(), |stored| normal(&stored.file.text)), normal(&capture.output));
    if expected != output && bless && problems.is_empty() {
        let mark = if stored.as_ref().is_some_and(|stored| stored.file.text.starts_with('\u{FEFF}')) {
            "\u{FEFF}"
        } else {
            ""
        };
        let output = mark.to_owned() + &output.replace('\n', stored.as_ref().unwrap_or(&input).file.newline());
        files::replace(&expected_path, &stored.map_or(Encoding::UTF_8, |stored| stored.encoding).encode(&output))?;
        return Ok(Ending::Blessed);
    }
    let mut warnings = std::mem::take(&mut capture.warnings);
    let is_check = |line: &str| {
        comment(line.trim_start())
            .and_then(|body| body.trim_start().split_once(':'))
            .is_some_and(|(word, _)| word == "CHECK" || word.starts_with("CHECK-"))
    };
    warnings.extend(text.lines().any(is_check).then(|| "its `CHECK` lines were not looked at".to_owned()));
    if expected != output && expected == normal(&with_short_views(&capture)) {
        warnings
            .push("the elements that its `.out` file leaves out as `...` were not compared; bless it again".to_owned());
    } else if expected != output && !bless {
        let state = if stored.is_some() { "differs from" } else { "is missing from" };
        problems += &format!(
            "the output {state} {}; `--bless` saves it\n{}",
            expected_path.display(),
            unified_diff(&expected, &output, color)
        );
    }
    Ok(if problems.is_empty() { Ending::Passed(warnings) } else { Ending::Failed(problems) })
}

/// The output as `irc run` shows it to a person, who may have saved that as the expected one.
fn with_short_views(capture: &Capture) -> String {
    let mut text = capture.output.clone();
    capture.views.iter().rev().for_each(|(whole, short)| text.replace_range(whole.clone(), short));
    text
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
