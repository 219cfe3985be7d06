//! `irc test`: snapshot tests, as docs/testing.md describes them.

use super::console::{Capture, MAX_SHOWN};
use super::encoding::Encoding;
use super::watcher::unified_diff;
use super::{Cli, Command, Console, Failure, Outcome, Verdict, files};
use crate::base::text::count;
use crate::base::{Diagnostic, Sources};
use clap::Parser;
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
    Passed,
    Blessed,
    Failed(String),
    /// The file has no `RUN:` line.
    NotATest,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let paths = files::expand(&args.paths, true)?;
    let color = console.has_color();
    let endings = console.for_each("testing", &paths, |path| run_test(path, args.bless, color));
    let endings = endings.into_iter().collect::<Result<Vec<Ending>, Failure>>()?;

    let mut report = String::new();
    let (mut passed, mut failed, mut blessed, mut skipped) = (0, 0, 0, 0);
    for (path, ending) in paths.iter().zip(endings) {
        let (counter, line) = match ending {
            Ending::Passed => (&mut passed, String::new()),
            Ending::Blessed => (&mut blessed, format!("blessed {}\n", path.display())),
            Ending::Failed(why) => (&mut failed, format!("FAILED {}\n{why}\n", path.display())),
            Ending::NotATest if files::is_python(path) && !args.paths.contains(path) => continue,
            Ending::NotATest => (&mut skipped, format!("skipped {}: it has no `RUN:` line\n", path.display())),
        };
        *counter += 1;
        report.push_str(&line);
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

fn run_test(path: &Path, bless: bool, color: bool) -> Result<Ending, Failure> {
    let input = files::read(path, &mut Sources::default())?;
    if let Some(refusal) = input.refusal.as_ref().filter(|_| !input.file.is_python) {
        return Ok(Ending::Failed(format!("{}\n", refusal.message)));
    }
    let normal = |text: &str| text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    let text = &normal(&input.file.text);
    let commands: Vec<&str> =
        text.lines().filter_map(|line| comment(line.trim_start())?.trim_start().strip_prefix("RUN:")).collect();
    if commands.is_empty() {
        return Ok(Ending::NotATest);
    }
    let mut capture = Capture { folder: path.parent().unwrap_or(Path::new("")).to_owned(), ..Capture::default() };
    for command in commands {
        capture = match run_command(command, path, capture) {
            Ok(capture) => capture,
            Err(why) => return Ok(Ending::Failed(why)),
        };
    }
    let mut problems = compare_diagnostics(text, &input.file.name, &capture);

    let expected_path = path.with_added_extension("out");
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
        files::write(&expected_path, &stored.map_or(Encoding::Utf8, |stored| stored.encoding).encode(&output))?;
        return Ok(Ending::Blessed);
    }
    if expected != output && !bless {
        let state = if stored.is_some() { "differs from" } else { "is missing from" };
        problems += &format!(
            "the output {state} {}; `--bless` saves it\n{}",
            expected_path.display(),
            unified_diff(&expected, &output, color)
        );
    }
    Ok(if problems.is_empty() { Ending::Passed } else { Ending::Failed(problems) })
}

fn comment(text: &str) -> Option<&str> {
    text.strip_prefix('#').or(text.strip_prefix("//"))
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
    let mut console = Console::captured(style, capture);
    command.run_guarded(&mut console).map_err(|failure| failure.render(false))?;
    Ok(console.capture.take().unwrap_or_default())
}

/// A comment such as `# error[undefined-name]: is not defined`.
struct Expectation<'t> {
    line: usize,
    /// Such as `error[undefined-name]`.
    kind: &'t str,
    /// A part of the message.
    words: &'t str,
}

impl Expectation<'_> {
    fn is_met_by(&self, line: usize, diagnostic: &Diagnostic) -> bool {
        let kind = format!("{}[{}]", diagnostic.severity.name(), diagnostic.code.name());
        line == self.line && kind == self.kind && diagnostic.message.contains(self.words)
    }
}

fn expectations(text: &str) -> Vec<Expectation<'_>> {
    let mut all = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let body = |at: usize| {
            Some((at, comment(&line[at..])?.trim_start()))
                .filter(|(_, body)| ["error[", "warning[", "note["].iter().any(|kind| body.starts_with(kind)))
        };
        let mut end = line.len();
        for (at, body) in line.rmatch_indices(['#', '/']).filter_map(|(at, _)| body(at)) {
            let own = &body[..body.len() - (line.len() - end)];
            let (kind, words) = own.split_once(':').unwrap_or((own, ""));
            all.push(Expectation { line: index + 1, kind: kind.trim(), words: words.trim() });
            end = at;
        }
    }
    all
}

/// A description of each diagnostic that was not expected, and each that was and did not come.
fn compare_diagnostics(text: &str, name: &str, capture: &Capture) -> String {
    let expected = expectations(text);
    let mut is_met = vec![false; expected.len()];
    let mut problems = Vec::new();
    let mut seen = rustc_hash::FxHashSet::default();
    for (file, line, diagnostic, shown) in &capture.diagnostics {
        // Two `RUN:` lines may both report it.
        let repeats = !seen.insert(shown);
        let fits = |at: &usize| {
            !is_met[*at] && Path::new(file) == Path::new(name) && expected[*at].is_met_by(*line, diagnostic)
        };
        match (0..expected.len()).filter(fits).max_by_key(|&at| expected[at].words.len()) {
            _ if repeats => {}
            Some(at) => is_met[at] = true,
            None => problems.push(format!("this was not expected:\n{shown}")),
        }
    }
    for (Expectation { line, kind, words }, _) in expected.iter().zip(is_met).filter(|(_, is_met)| !is_met) {
        problems.push(format!("{name}:{line}: this was expected, and did not come: {kind} {words}\n"));
    }
    if problems.len() > MAX_SHOWN {
        let hidden = problems.split_off(MAX_SHOWN).len();
        problems.push(format!("... and {} not shown\n", count(hidden, "problem")));
    }
    problems.concat()
}
