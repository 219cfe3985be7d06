//! Where a command's results and diagnostics go: to the user, or to a snapshot test.

use super::progress::Progress;
use super::{Failure, Outcome, Verdict};
use crate::base::source::Project;
use crate::base::text::count;
use crate::base::{Diagnostic, Dialect, Severity, SourceFile, Sources, annotations, diagnostic, render};
use crate::check::Config;
use crate::driver::entry::{self, Picked};
use crate::driver::execute::Saved;
use crate::driver::{Inputs, Language, Module, Purpose};
use crate::files::settings::Settings;
use crate::files::{self, Input};
use crate::harness::snapshot::Capture;
use clap::{ColorChoice, ValueEnum};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// More than this many diagnostics for one file would only bury the first.
pub const MAX_SHOWN: usize = 100;
/// The most that a command shows for all its files.
const MAX_SHOWN_IN_ALL: usize = 300;
/// The most files of which a command says that they cannot be read or written.
const MAX_FAILURES: usize = 20;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Everywhere")]
pub struct Style {
    /// How diagnostics look
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Format,
    /// Fail on these too, as on errors
    #[arg(long, global = true, value_enum, value_name = "WHAT")]
    deny: Option<Denied>,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value_t)]
    color: ColorChoice,
    /// The language of the input, whatever its name
    #[arg(long, global = true, value_enum)]
    lang: Option<Lang>,
    /// The dialect of TVMScript that the input is in, 0.19 or 0.27, whatever it looks like
    #[arg(long, global = true, value_name = "VERSION", value_parser = Dialect::of_version)]
    pub dialect: Option<Dialect>,
    /// Give a name in the Python around a script this value, such as n=128 or dtype=float16
    #[arg(long, short = 'D', global = true, value_name = "NAME=VALUE", value_parser = Project::define)]
    define: Vec<(String, String)>,
    /// Print Relay's devices and small constants in place, which TVM cannot read
    #[arg(long, global = true)]
    pub inline_constants: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// With the source lines
    #[default]
    Human,
    /// One line each
    Short,
    /// One JSON object a line
    Json,
    /// One SARIF 2.1.0 document, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

impl Format {
    /// Whether it is for programs, which get every diagnostic.
    pub fn is_for_tools(self) -> bool {
        !matches!(self, Format::Human | Format::Short)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Denied {
    Warnings,
}

#[derive(Clone, Copy, ValueEnum)]
enum Lang {
    Tir,
    Relay,
    /// Any Python, with TVMScript in it
    Python,
}

impl Style {
    pub fn asks_for_relay(&self) -> bool {
        matches!(self.lang, Some(Lang::Relay))
    }

    pub fn asks_for_python(&self) -> bool {
        matches!(self.lang, Some(Lang::Python))
    }

    /// Has `sources` take the files that are added to it as the flags say.
    pub fn apply_to(&self, sources: &mut Sources) {
        (sources.dialect, sources.project.defines) = (self.dialect, self.define.clone());
        sources.is_python = self.lang.map(|_| self.asks_for_python());
    }

    pub fn language(&self, input: &Input) -> Language {
        match self.lang {
            Some(Lang::Tir | Lang::Python) => Language::Tir,
            Some(Lang::Relay) => Language::Relay,
            None => Language::of(&input.file),
        }
    }
}

/// Which program of a file a command is about.
#[derive(clap::Args, Default)]
pub struct Entry {
    /// The function or module to take, with those that it calls, such as kernel, Module.main or make.kernel
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
}

pub struct Loaded {
    pub module: Module,
    pub file: Arc<SourceFile>,
    /// The file as it was named, unless it is standard input.
    pub path: Option<PathBuf>,
    /// The function to call, if one was named.
    pub entry: Option<String>,
    /// From the settings file.
    pub config: Config,
}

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

    /// The settings for the program at `path`. A settings file with a mistake is shown, and ends the command.
    pub fn settings(&mut self, path: &Path) -> Result<Settings, Failure> {
        Settings::of(path).map_err(|broken| {
            self.report(&broken.sources, std::slice::from_ref(&broken.error));
            Failure::usage(format!("the settings in `{}` cannot be used", broken.path.display()))
        })
    }

    /// The programs at `paths`, each with its settings. What those exclude is left out of folders, and with `is_forced`
    /// out of the files that are named too.
    pub fn programs(
        &mut self,
        paths: &[PathBuf],
        with_python: bool,
        is_forced: bool,
    ) -> Result<Vec<(PathBuf, Arc<Settings>)>, Failure> {
        let named = Vec::from_iter(paths.iter().map(|path| self.resolve(path)));
        let (mut programs, mut of_folders) = (Vec::new(), FxHashMap::default());
        let is_named: FxHashSet<&PathBuf> = named.iter().filter(|_| !is_forced).collect();
        for path in files::expand(&named, with_python)? {
            let folder = path.parent().map(Path::to_owned);
            if !of_folders.contains_key(&folder) {
                of_folders.insert(folder.clone(), Arc::new(self.settings(&path)?));
            }
            let settings = of_folders[&folder].clone();
            programs.extend((is_named.contains(&path) || !settings.excludes(&path)).then_some((path, settings)));
        }
        if programs.is_empty() {
            self.remark("note: the settings exclude every file, so none was read");
        }
        Ok(programs)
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

    /// Reads a program and reports its problems. It fails if that is not well formed.
    pub fn load(
        &mut self,
        path: &Path,
        Entry { entry }: &Entry,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        self.read(path, entry.as_deref(), true, purpose, sources)
    }

    /// As [`Self::load`], but the other functions of a module stay, and `entry` only says which to call.
    pub fn load_to_call(
        &mut self,
        path: &Path,
        entry: Option<&str>,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        let loaded = self.read(path, entry, false, purpose, sources)?;
        self.require(sources, entry::refusal(&loaded.module, loaded.entry.as_deref()).as_slice()).map(|()| loaded)
    }

    fn read(
        &mut self,
        path: &Path,
        entry: Option<&str>,
        is_alone: bool,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        self.progress.say(|| format!("reading {}", path.display()));
        self.style.apply_to(sources);
        let input = files::read(&self.resolve(path), sources)?;
        // `--lang` is not about the files that are read after this one.
        sources.is_python = None;
        self.require(sources, input.refusal.as_slice())?;
        let (language, expected) =
            (self.style.language(&input), self.capture.as_ref().and_then(|own| own.expected.as_deref()));
        let picked = entry.filter(|_| is_alone || entry::has_scripts(&input.file, language, entry));
        let Picked { module, function, diagnostics } =
            entry::read(&input.file, language, purpose, picked, expected.filter(|_| entry.is_none()))
                .map_err(|failure| Failure::usage(failure.message).with_help(failure.help))?;
        let entry = if picked.is_some() { function.as_deref() } else { entry }.map(str::to_owned);
        let config = self.settings(&self.resolve(path))?.config;
        self.require(sources, &config.gather(&input.file, diagnostics, Vec::new()))?;
        Ok(Loaded { module, file: input.file, path: (!files::is_stdin(path)).then(|| path.into()), entry, config })
    }

    /// The executable at `path`, unless that is a program's text.
    pub fn load_saved(&self, path: &Path, sources: &mut Sources) -> Result<Option<Saved>, Failure> {
        let resolved = self.resolve(path);
        let read = || Ok(Saved::read(&path.display().to_string(), &files::map(&resolved)?, sources)?);
        files::is_executable(&resolved).then(read).transpose()
    }

    /// The named tensors of some files.
    pub fn tensors(&self, paths: &[PathBuf]) -> Result<Inputs, Failure> {
        let mut inputs = Inputs::default();
        for path in paths {
            let (format, tensors) = files::read_tensors(&self.resolve(path))?;
            if format == crate::runtime::tensor_file::Format::Npy {
                return Err(Failure::usage(format!("`{}` holds one tensor with no name", path.display()))
                    .with_help(format!("write `--input NAME={}`", path.display())));
            }
            inputs.add_tensors(tensors);
        }
        Ok(inputs)
    }
}
