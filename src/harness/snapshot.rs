//! Runs one snapshot test, and compares what it gave with what is expected.

use super::expectations::{Reported, comment, compare_diagnostics, expectations};
use crate::base::Sources;
use crate::base::text::printable;
use crate::driver::Result;
use crate::driver::diff::unified_diff;
use crate::files::{self, Encoding, guard};
use std::path::{Path, PathBuf};

/// What a `RUN:` line may say.
pub struct Commands {
    pub exists: fn(name: &str) -> bool,
    /// Runs a line on the test's file, and adds to the capture. The error says why the test fails.
    pub run: fn(line: &str, file: &Path, Capture) -> std::result::Result<Capture, String>,
}

/// What a command did in a snapshot test, which writes no file.
#[derive(Default)]
pub struct Capture {
    pub output: String,
    /// The parts of `output` that show results in full, each with the short view that `irc run` gives of them.
    pub views: Vec<(std::ops::Range<usize>, String)>,
    /// What a test leaves unchecked, to be said beside its verdict.
    pub warnings: Vec<String>,
    pub diagnostics: Vec<Reported>,
    /// What relative paths start from.
    pub folder: PathBuf,
}

pub enum Ending {
    /// With what it leaves unchecked.
    Passed(Vec<String>),
    Blessed,
    Failed(String),
    /// The file has no `RUN:` line.
    NotATest,
}

/// The expected outputs in the folders among `paths` whose tests are gone.
pub fn orphans(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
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
fn is_mistyped(comment: &str, known: &Commands) -> bool {
    let text = comment.trim_start_matches(['#', '/', ' ', '\t']);
    let (word, rest) = text.split_at(text.find(|letter: char| !letter.is_alphabetic()).unwrap_or(text.len()));
    let words: Vec<&str> =
        rest.trim_start_matches([':', ';', '.', '-', '=', '：', ' ', '\t']).split_whitespace().collect();
    let has_colon = rest.trim_start().starts_with([':', '：']);
    let is_command = words.first().is_some_and(|name| (known.exists)(name));
    let is_near = word.len() > 1 && strsim::damerau_levenshtein(&word.to_ascii_uppercase(), "RUN") <= 1;
    // Prose also says "Run check to see it" and "Run: irc check FILE", so in lower case it must have a test's form.
    match word.chars().all(char::is_uppercase) {
        true => is_near && (is_command || words.first() == Some(&"irc") || word == "RUN" && has_colon),
        false => is_near && is_command && (has_colon || words.get(1).is_some_and(|flag| flag.starts_with('-'))),
    }
}

pub fn run_test(path: &Path, known: &Commands, bless: bool, color: bool) -> Result<Ending> {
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
            None if is_mistyped(body, known) && (!input.file.is_python || text.contains("prim_func")) => {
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
        capture = match (known.run)(command, path, capture) {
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
