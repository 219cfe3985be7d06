//! Runs one snapshot test, and compares what it gave with what is expected.

use super::directives::Directives;
use super::expectations::{Reported, compare_diagnostics, expectations};
use super::{filecheck, tool};
use crate::base::{Diagnostic, SourceFile, Sources, render};
use crate::driver::diff::unified_diff;
use crate::driver::{Language, Module, Purpose, Result, entry};
use crate::files::settings::Settings;
use crate::files::{self, Encoding, Input, guard};
use indexmap::IndexMap;
use std::path::{Path, PathBuf};

/// What irc's own commands can do for a test.
pub struct Commands {
    pub exists: fn(name: &str) -> bool,
    /// Runs one on the test's file, and adds to the capture. The error says why the test fails.
    pub run: fn(name: &str, args: &[String], file: &Path, Capture) -> std::result::Result<Capture, String>,
    /// Whether the machine has a target, if there is one with that name.
    pub has_target: fn(name: &str) -> Option<bool>,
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
    /// The function or module that `EXPECT:` names, which is no part of the input.
    pub expected: Option<String>,
    /// Each program that was printed, after the name of the tool that printed it.
    pub programs: Vec<(String, String)>,
}

pub enum Ending {
    /// With what it leaves unchecked.
    Passed(Vec<String>),
    Blessed,
    Failed(String),
    /// With the reason that `XFAIL:` gives.
    FailedAsExpected(String),
    Skipped(String),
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

fn normal(text: &str) -> String {
    text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")
}

struct Test<'t> {
    path: &'t Path,
    input: &'t Input,
    /// With plain line ends.
    text: &'t str,
    directives: Directives<'t>,
    settings: Settings,
}

pub fn run_test(path: &Path, known: &Commands, bless: bool, color: bool) -> Result<Ending> {
    let input = &files::read(path, &mut Sources::default())?;
    if let Some(refusal) = input.refusal.as_ref().filter(|_| !input.file.is_python) {
        return Ok(Ending::Failed(format!("{}\n", refusal.message)));
    }
    let text = &normal(&input.file.text);
    // Python files have prose of all kinds, and few of them are tests.
    if input.file.is_python && !text.contains("prim_func") && !text.contains("RUN:") {
        return Ok(without_commands(path, input, None));
    }
    let settings = match Settings::of(path) {
        Ok(settings) => settings,
        Err(broken) => return Ok(Ending::Failed(render::human(&broken.sources, &broken.error, color))),
    };
    let directives = match Directives::of(text, &|name| (known.exists)(name) || settings.tools.contains_key(name)) {
        Ok(directives) if directives.commands.is_empty() => return Ok(without_commands(path, input, directives.first)),
        Ok(directives) => directives,
        Err(why) => return Ok(Ending::Failed(why)),
    };
    let has = Vec::from_iter(directives.targets.iter().map(|name| (name, (known.has_target)(name))));
    match has.iter().min_by_key(|(_, has)| *has) {
        Some((name, None)) => {
            return Ok(Ending::Failed(format!("`REQUIRES:` takes llvm, opencl or cuda, and not `{name}`\n")));
        }
        Some((name, Some(false))) => return Ok(Ending::Skipped(format!("it needs {name}"))),
        _ => {}
    }
    let failure = directives.failure;
    let test = Test { path, input, text, directives, settings };
    Ok(match (test.run(known, bless && failure.is_none(), color)?, failure) {
        (Ending::Failed(_), Some(why)) => Ending::FailedAsExpected(why.to_owned()),
        (_, Some(_)) => Ending::Failed("it passes, but `XFAIL:` says that it must fail\n".to_owned()),
        (ending, None) => ending,
    })
}

/// A file with no `RUN:` line fails if anything shows that it was meant for a test.
fn without_commands(path: &Path, input: &Input, directive: Option<usize>) -> Ending {
    let saved = path.with_added_extension("out");
    let expected = if input.file.is_python { Vec::new() } else { expectations(&input.file.text) };
    let idle = match (saved.exists(), expected.first(), directive.filter(|_| !input.file.is_python)) {
        (true, ..) => format!("is compared with {}", saved.display()),
        (_, Some(expected), _) => format!("looks for the {} on line {}", expected.kind, expected.line),
        (.., Some(line)) => format!("looks at line {line}"),
        _ => return Ending::NotATest,
    };
    Ending::Failed(format!("it has no `RUN:` line, so nothing {idle}\n"))
}

/// What a test's commands gave, and the output of irc and of each tool on its own.
type Captured = (Capture, IndexMap<String, String>);

impl Test<'_> {
    fn run_commands(&self, known: &Commands) -> std::result::Result<Captured, String> {
        let (folder, expected) = (self.path.parent().unwrap_or(Path::new("")), self.directives.expected);
        let mut capture =
            Capture { folder: folder.to_owned(), expected: expected.map(str::to_owned), ..Capture::default() };
        let mut outputs = IndexMap::<String, String>::new();
        for command in &self.directives.commands {
            let words = shlex::split(command).ok_or("its `RUN:` line has a quote that is never closed\n")?;
            let own = words.strip_prefix(&["irc".to_owned()]);
            let (name, args) = own.unwrap_or(&words).split_first().ok_or("its `RUN:` line has no command\n")?;
            let (start, is_tool) = (capture.output.len(), own.is_none() && self.settings.tools.contains_key(name));
            match (is_tool, (known.exists)(name)) {
                (true, true) => return Err(format!("the tool `{name}` has the name of one of irc's commands\n")),
                (true, false) => tool::run(&words, self.path, &self.input.file, &self.settings, &mut capture)?,
                (false, true) => capture = (known.run)(name, args, self.path, capture)?,
                (false, false) => {
                    return Err(format!(
                        "`{name}` is not a command of irc, and `[test.tools]` in irc.toml has no such tool\n"
                    ));
                }
            }
            if capture.output.len() > start {
                *outputs.entry(if is_tool { name } else { "irc" }.to_owned()).or_default() +=
                    &normal(&capture.output[start..]);
            }
        }
        Ok((capture, outputs))
    }

    /// Each tool must meet the checks by itself, or a right one would hide a wrong one.
    fn unmet_checks(&self, outputs: &IndexMap<String, String>) -> String {
        let of_tool = |(tool, output): (&String, &String)| match filecheck::problems(&self.directives.checks, output) {
            problems if outputs.len() > 1 && !problems.is_empty() => format!("in the output of `{tool}`, {problems}"),
            problems => problems,
        };
        if outputs.is_empty() {
            filecheck::problems(&self.directives.checks, "")
        } else {
            outputs.iter().map(of_tool).collect()
        }
    }

    /// How the programs that were printed differ from the one that `EXPECT:` names.
    fn unmet_expectation(
        &self,
        name: &str,
        programs: &[(String, String)],
        color: bool,
    ) -> std::result::Result<(), String> {
        let mut sources = Sources::default();
        let file: &SourceFile = &sources.add(&*self.input.file.name, &*self.input.file.text);
        let picked = entry::read(file, Language::of(file), Purpose::Inspect, Some(name), None);
        let picked = picked.map_err(|why| format!("`EXPECT: {name}` names nothing: {}\n", why.message))?;
        if let Some(error) = picked.diagnostics.iter().find(|own| own.is_error()) {
            return Err(render::human(&sources, error, color));
        }
        if programs.is_empty() {
            return Err(format!("no command printed a program, so nothing was compared with `{name}`\n"));
        }
        programs.iter().try_for_each(|(tool, text)| {
            let output = sources.add(format!("<output of {tool}>"), &**text);
            let (printed, _) = Module::read(&output, Language::of(&output), Purpose::Inspect);
            let mut expected = picked.module.clone();
            entry::match_function_names(&mut expected, &printed);
            let shown = |found: Diagnostic| {
                let diff = unified_diff(&expected.print(false), &printed.print(false), color);
                format!("the output of `{tool}` is not `{name}`:\n{}{diff}", render::human(&sources, &found, color))
            };
            expected.difference(&printed).map(shown).map_or(Ok(()), Err)
        })
    }

    fn run(&self, known: &Commands, bless: bool, color: bool) -> Result<Ending> {
        let saved = self.path.with_added_extension("out");
        if guard::is_same_file(self.path, &saved) {
            return Ok(Ending::Failed(format!("{} is the test itself\n", saved.display())));
        }
        let (mut capture, outputs) = match self.run_commands(known) {
            Ok(captured) => captured,
            Err(why) => return Ok(Ending::Failed(why)),
        };
        let Directives { checks, expected: named, .. } = &self.directives;
        let mut problems = compare_diagnostics(self.text, &self.input.file.name, &capture.diagnostics);
        problems += &self.unmet_checks(&outputs);
        problems.extend(named.and_then(|name| self.unmet_expectation(name, &capture.programs, color).err()));

        let stored = if saved.exists() { Some(files::read(&saved, &mut Sources::default())?) } else { None };
        let (expected, output) =
            (stored.as_ref().map_or(String::new(), |stored| normal(&stored.file.text)), normal(&capture.output));
        let differs = expected != output && (stored.is_some() || checks.is_empty() && named.is_none());
        if differs && bless && problems.is_empty() {
            let has_mark = stored.as_ref().is_some_and(|stored| stored.file.text.starts_with('\u{FEFF}'));
            let lines = output.replace('\n', stored.as_ref().unwrap_or(self.input).file.newline());
            let output = if has_mark { format!("\u{FEFF}{lines}") } else { lines };
            files::replace(&saved, &stored.map_or(Encoding::UTF_8, |stored| stored.encoding).encode(&output))?;
            return Ok(Ending::Blessed);
        }
        let mut warnings = std::mem::take(&mut capture.warnings);
        if differs && expected == normal(&with_short_views(&capture)) {
            warnings.push(
                "the elements that its `.out` file leaves out as `...` were not compared; bless it again".to_owned(),
            );
        } else if differs && !bless {
            let state = if stored.is_some() { "differs from" } else { "is missing from" };
            let diff = unified_diff(&expected, &output, color);
            problems += &format!("the output {state} {}; `--bless` saves it\n{diff}", saved.display());
        }
        Ok(if problems.is_empty() { Ending::Passed(warnings) } else { Ending::Failed(problems) })
    }
}

/// The output as `irc run` shows it to a person, who may have saved that as the expected one.
fn with_short_views(capture: &Capture) -> String {
    let mut text = capture.output.clone();
    capture.views.iter().rev().for_each(|(whole, short)| text.replace_range(whole.clone(), short));
    text
}
