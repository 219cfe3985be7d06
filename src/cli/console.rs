//! Where a command's results and diagnostics go: to the user, or to a snapshot test.

use super::progress::Progress;
use super::style::{Format, Style};
use super::{Failure, Outcome, Verdict};
use crate::base::text::count;
use crate::base::{Diagnostic, Severity, Sources, annotations, diagnostic, render};
use crate::driver::Module;
use crate::files;
use crate::harness::snapshot::Capture;
use clap::ColorChoice;
use rayon::prelude::*;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// More than this many diagnostics for one file would only bury the first.
pub const MAX_SHOWN: usize = 100;
/// The most that a command shows for all its files.
const MAX_SHOWN_IN_ALL: usize = 300;
/// The most files of which a command says that they cannot be read or written.
const MAX_FAILURES: usize = 20;

pub struct Console {
    pub style: Style,
    pub progress: Progress,
    pub capture: Option<Capture>,
    /// The error for a check that was asked for and had nothing to look at. The command goes on, and then fails.
    pub nothing_compared: Option<(Sources, Diagnostic)>,
    /// How many diagnostics have been shown, and how many left out.
    shown: usize,
    hidden: usize,
    has_shown_error: bool,
    has_warned: bool,
    /// The results of the SARIF document, until that is written.
    sarif: Option<Vec<serde_json::Value>>,
}

impl Console {
    /// Without a capture, it is the terminal.
    pub fn new(style: Style, capture: Option<Capture>) -> Console {
        let progress = if capture.is_some() { Progress::default() } else { Progress::start() };
        let (nothing_compared, shown, hidden, has_shown_error, has_warned) = Default::default();
        let sarif = (style.format == Format::Sarif && capture.is_none()).then(Vec::new);
        Console { style, progress, capture, nothing_compared, shown, hidden, has_shown_error, has_warned, sarif }
    }

    /// Whether there has been a warning, and `--deny` makes that a failure.
    pub fn has_denied(&self) -> bool {
        self.has_warned && self.style.deny.is_some()
    }

    /// The SARIF document of all that has been rendered, if that is the format. It is given once.
    pub fn document(&mut self) -> String {
        self.sarif.take().map(annotations::sarif_log).unwrap_or_default()
    }

    /// Whether the command is a part of a snapshot test.
    pub fn is_test(&self) -> bool {
        self.capture.is_some()
    }

    pub fn has_color(&self) -> bool {
        match self.style.color {
            _ if self.capture.is_some() => false,
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => {
                let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
                io::stderr().is_terminal() && !refused && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
            }
        }
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.capture.as_ref().map_or(path.to_owned(), |capture| capture.folder.join(path))
    }

    /// Writes to standard error. If that is closed, there is no one to tell.
    pub fn log(&mut self, text: &str) {
        match &mut self.capture {
            Some(capture) => capture.output.push_str(text),
            None => _ = self.progress.suspend(|| io::stderr().write_all(text.as_bytes())),
        }
    }

    /// Writes a remark that is for people alone.
    pub fn remark(&mut self, text: &str) {
        if self.capture.is_none() && self.style.format == Format::Human {
            self.log(&format!("{text}\n"));
        }
    }

    pub fn save(&self, path: &Path, bytes: &[u8]) -> Result<(), Failure> {
        if self.is_test() {
            Err(Failure::usage("a snapshot test cannot write files"))
        } else {
            Ok(files::write(path, bytes)?)
        }
    }

    /// Writes to the file at `path`, or else to standard output.
    pub fn result(&mut self, text: &str, path: Option<&Path>) -> Outcome {
        match (&mut self.capture, path.filter(|path| !files::is_stdin(path))) {
            (_, Some(path)) => self.save(path, text.as_bytes())?,
            (Some(capture), None) => capture.output.push_str(text),
            (None, None) => {
                let written = self
                    .progress
                    .suspend(|| io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()));
                written.map_err(|error| match error.kind() {
                    io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
                    _ => files::failed("write", Path::new("standard output"), &error).into(),
                })?;
            }
        }
        Ok(Verdict::Good)
    }

    /// Prints a program as the result. In a snapshot test, that text must read back to the same program.
    pub fn program(&mut self, program: Module, path: Option<&Path>) -> Outcome {
        let text = program.print(self.style.inline_constants);
        if let Some(capture) = &mut self.capture {
            capture.programs.push(("irc".to_owned(), text.clone()));
            let mut sources = Sources::default();
            if let Err(problem) = program.read_back(&text, &mut sources) {
                return Err(Failure::fault(format!(
                    "the output does not read back: {}{text}",
                    render::short(&sources, &problem)
                )));
            }
        } else {
            // The process is about to end, and freeing a large program takes longer than printing it.
            std::mem::forget(program);
        }
        self.result(&text, path)
    }

    /// The text of `diagnostics` in the chosen format. A snapshot test keeps them instead.
    pub fn render(&mut self, sources: &Sources, diagnostics: &[Diagnostic]) -> String {
        self.has_warned |= diagnostics.iter().any(|each| each.severity == Severity::Warning);
        if let Some(capture) = &mut self.capture {
            for diagnostic in diagnostics {
                let (file, start, _) = render::place(sources, diagnostic.span);
                capture.diagnostics.push((
                    file.to_owned(),
                    start.line,
                    diagnostic.clone(),
                    render::human(sources, diagnostic, false),
                ));
            }
            return String::new();
        }
        match self.style.format {
            Format::Json => return diagnostics.iter().map(|each| render::json(sources, each)).collect(),
            Format::Github => return diagnostics.iter().map(|each| annotations::github(sources, each)).collect(),
            Format::Sarif => {
                self.sarif
                    .get_or_insert_default()
                    .extend(diagnostics.iter().map(|each| annotations::sarif_result(sources, each)));
                return String::new();
            }
            Format::Human | Format::Short => {}
        }
        // Warnings give way to errors, since those are why the command fails.
        let room = MAX_SHOWN.min(MAX_SHOWN_IN_ALL.saturating_sub(self.shown));
        let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
        let mut left = [room.saturating_sub(errors), if self.has_shown_error { room } else { room.max(1) }];
        let (mut text, color) = (String::new(), self.has_color());
        for diagnostic in diagnostics {
            let left = &mut left[usize::from(diagnostic.is_error())];
            if *left == 0 {
                self.hidden += 1;
                continue;
            }
            (*left, self.shown) = (*left - 1, self.shown + 1);
            self.has_shown_error |= diagnostic.is_error();
            text += &match self.style.format {
                Format::Short => render::short(sources, diagnostic),
                _ => render::human(sources, diagnostic, color),
            };
        }
        text
    }

    /// Writes what is held back until the end: the SARIF document, or how many diagnostics were left out.
    pub fn finish(&mut self) {
        let document = self.document();
        self.log(&document);
        if let hidden @ 1.. = std::mem::take(&mut self.hidden) {
            self.log(&format!("... and {} not shown; `--format json` gives them all\n", count(hidden, "diagnostic")));
        }
    }

    /// Does `work` on each file, in parallel. `doing` is a word such as "checking".
    pub fn for_each<T: Send, S: Sync>(
        &self,
        doing: &str,
        files: &[(PathBuf, S)],
        work: impl Fn(&Path, &S) -> T + Sync,
    ) -> Vec<T> {
        let one = |(path, settings): &(PathBuf, S)| {
            self.progress.say(|| format!("{doing} {}", path.display()));
            work(path, settings)
        };
        // Starting threads would take longer than one file does.
        if let [file] = files { vec![one(file)] } else { files.par_iter().map(one).collect() }
    }

    /// The outcome of a command that went on past `failures`.
    pub fn conclude(&mut self, verdict: Verdict, mut failures: Vec<Failure>) -> Outcome {
        let Some(last) = failures.pop() else { return Ok(verdict) };
        failures.iter().take(MAX_FAILURES - 1).for_each(|failure| self.log(&failure.render(self.has_color())));
        if failures.len() >= MAX_FAILURES {
            self.log(&format!("... and {} not shown\n", count(failures.len() + 1 - MAX_FAILURES, "failure")));
        }
        Err(last)
    }

    pub fn report(&mut self, sources: &Sources, diagnostics: &[Diagnostic]) -> Verdict {
        if !diagnostics.is_empty() {
            let text = self.render(sources, diagnostics);
            self.log(&text);
        }
        Verdict::good_if(!diagnostic::has_errors(diagnostics))
    }

    /// Shows diagnostics, and fails if there is an error among them.
    pub fn require(&mut self, sources: &Sources, diagnostics: &[Diagnostic]) -> Result<(), Failure> {
        if self.report(sources, diagnostics) == Verdict::Good { Ok(()) } else { Err(Failure::Rejected) }
    }
}
