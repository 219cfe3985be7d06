//! The library's public surface. All of it must keep working in every later release, so it is small.

mod block;
mod compare;
mod diagnostic;
mod executable;
mod expr;
mod function;
pub mod graph;
pub mod pass;
mod stmt;
mod tensor;
mod tool;
mod value;

pub use compare::{Comparison, Verdict};
pub use diagnostic::{Diagnostic, Place};
pub use executable::{Argument, Executable, Options, Output, Parameter};
pub use expr::DType;
pub use tensor::Tensor;
pub use tool::Tool;

use crate::base::{self, SourceFile, Sources, Target, render};
use crate::check::Config;
use crate::driver::entry::{self, Picked};
use crate::driver::{self, Choices, Custom, Invocation, Job, Language, Purpose, Runner, Settings, Validation};
use diagnostic::wrap;
use std::fmt;
use std::sync::Arc;

/// A well-formed program. Its `Display` is the text that `irc print` gives.
#[derive(Clone)]
pub struct Program {
    program: driver::Module,
    file: Arc<SourceFile>,
    sources: Arc<Sources>,
    /// The function to schedule and to compile, if one was named.
    entry: Option<String>,
    is_validated: bool,
}

/// Why a program could not be read, transformed, compiled or run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The program is at fault. At least one of these is an error.
    Program(Vec<Diagnostic>),
    /// What was asked for makes no sense, as with a pass that does not exist, or needs what this machine lacks.
    Usage(String),
    /// A pass, which the message names, broke the program or changed a result. Unless it is your own, that is a fault in irc.
    Fault(String),
}

fn load(name: &str, text: &str) -> Result<(Arc<Sources>, Arc<SourceFile>), Vec<Diagnostic>> {
    let mut sources = Sources::default();
    let fits = text.len() <= SourceFile::MAX_BYTES;
    let file = sources.add(name, if fits { text } else { "" });
    if fits {
        Ok((Arc::new(sources), file))
    } else {
        Err(wrap(vec![base::Diagnostic::file_too_large(&file)], &Arc::new(sources)))
    }
}

fn target_of(text: Option<&str>) -> Result<Option<Target>, Error> {
    text.map(Target::parse).transpose().map_err(Error::Usage)
}

impl Error {
    /// `found` is what had been said of the program when the driver failed.
    fn of(error: driver::Error, found: Vec<base::Diagnostic>, sources: &Arc<Sources>) -> Error {
        match error {
            driver::Error::Rejected => Error::Program(wrap(found, sources)),
            driver::Error::Refused(reason) => Error::Program(wrap(vec![reason], sources)),
            driver::Error::Usage { message, help: Some(help) } => Error::Usage(format!("{message}\nhelp: {help}")),
            driver::Error::Usage { message, .. } | driver::Error::Limit(message) => Error::Usage(message),
            driver::Error::Fault(what) => {
                let first = found.iter().find(|each| each.is_error());
                let place = first.map_or(String::new(), |error| format!("\n{}", render::human(sources, error, false)));
                Error::Fault(format!("{what}{place}"))
            }
        }
    }
}

fn check_with(name: &str, text: &str, config: &Config) -> Vec<Diagnostic> {
    load(name, text).map_or_else(
        |refusal| refusal,
        |(sources, file)| wrap(driver::Module::check(&file, Language::of(&file), config), &sources),
    )
}

/// Every problem that `irc check` finds in `text`. The file's `name` gives its language.
pub fn check(name: &str, text: &str) -> Vec<Diagnostic> {
    check_with(name, text, &Config::default())
}

/// As [`check`], with a target, written as for `--target`, for the functions that name none.
pub fn check_for(name: &str, text: &str, target: &str) -> Result<Vec<Diagnostic>, Error> {
    Ok(check_with(name, text, &Config { target: target_of(Some(target))?, ..Config::default() }))
}

impl Program {
    /// Reads `text`. The file's `name` gives its language, and appears in diagnostics.
    pub fn parse(name: &str, text: &str) -> Result<Program, Error> {
        let (sources, file) = load(name, text).map_err(Error::Program)?;
        let (module, diagnostics) = driver::Module::read(&file, Language::of(&file), Purpose::Inspect);
        Program::of(Picked { module, function: None, diagnostics }, file, sources)
    }

    /// As [`Program::parse`], for what `--entry` would name: a module, or a function with those that it calls.
    pub fn parse_entry(name: &str, text: &str, entry: &str) -> Result<Program, Error> {
        let (sources, file) = load(name, text).map_err(Error::Program)?;
        match entry::read(&file, Language::of(&file), Purpose::Inspect, Some(entry), None) {
            Ok(picked) => Program::of(picked, file, sources),
            Err(why) => Err(Error::of(driver::Error::usage(why.message).with_help(why.help), Vec::new(), &sources)),
        }
    }

    fn of(picked: Picked, file: Arc<SourceFile>, sources: Arc<Sources>) -> Result<Program, Error> {
        if base::diagnostic::has_errors(&picked.diagnostics) {
            return Err(Error::Program(wrap(picked.diagnostics, &sources)));
        }
        let entry = picked.function.map(|name| name.to_string());
        Ok(Program { program: picked.module, file, sources, entry, is_validated: false })
    }

    /// The name of the language that it prints in: `TIR` or `Relay`.
    pub fn language(&self) -> &'static str {
        self.program.language_name()
    }

    /// From now on, runs the program on seeded inputs around each pass and compares the results, as `--validate` does.
    pub fn set_validation(&mut self, is_on: bool) {
        self.is_validated = is_on;
    }

    /// Runs passes, written as for `irc run-pass --pass`, and gives their warnings.
    ///
    /// After an error the program is as it was.
    pub fn run_passes(&mut self, passes: &str) -> Result<Vec<Diagnostic>, Error> {
        let invocations = Invocation::parse_list(passes, &Settings::default()).map_err(Error::Usage)?;
        self.transform(|program, runner| runner.run(program, &invocations))
    }

    /// Applies the steps of a trace, as `irc schedule` does, and gives their warnings. `name` appears in diagnostics.
    ///
    /// After an error the program is as it was.
    pub fn schedule(&mut self, name: &str, trace: &str) -> Result<Vec<Diagnostic>, Error> {
        if trace.len() > SourceFile::MAX_BYTES {
            return Err(Error::Usage(format!("`{name}` is larger than 1 GiB")));
        }
        let trace = Some(Arc::make_mut(&mut self.sources).add(name, trace));
        let job = Job { trace, ..self.job(2) };
        self.transform(|program, runner| job.transform(program, runner))
    }

    /// As [`Program::schedule`], with the steps that `--auto` takes for `target`, or else for each function's own.
    pub fn schedule_by_rules(&mut self, target: Option<&str>) -> Result<Vec<Diagnostic>, Error> {
        let job = Job { is_auto: true, target: target_of(target)?, ..self.job(2) };
        self.transform(|program, runner| job.transform(program, runner))
    }

    fn job(&self, level: u8) -> Job {
        Job { entry: self.entry.clone(), ..Job::new(self.file.clone(), Choices::at_level(level)) }
    }

    fn transform(
        &mut self,
        work: impl FnOnce(&mut driver::Module, &mut Runner) -> driver::Result<()>,
    ) -> Result<Vec<Diagnostic>, Error> {
        let (mut program, mut diagnostics) = (self.for_passes(), Vec::new());
        let validation = if self.is_validated { Validation::On } else { Validation::Off };
        match work(&mut program, &mut Runner { validation, ..Runner::new(&mut diagnostics) }) {
            Ok(()) | Err(driver::Error::Rejected) => self.conclude(program, diagnostics),
            Err(error) => Err(Error::of(error, diagnostics, &self.sources)),
        }
    }

    /// Runs a [pass of your own](pass) over every function, checks its result, and gives its warnings.
    ///
    /// After an error the program is as it was.
    pub fn run_pass(&mut self, pass: &mut dyn pass::Pass) -> Result<Vec<Diagnostic>, Error> {
        let name = pass.name().to_owned();
        if self.program.has_graph() && self.program.tir.functions.is_empty() {
            return Err(Error::Usage(format!("{name} is a TIR pass, and this program is Relay")));
        }
        self.run_custom(&name, pass.changes_floats(), |module| pass::apply(pass, &mut module.tir))
    }

    /// As [`Program::run_pass`], for a [pass over graphs](graph).
    pub fn run_graph_pass(&mut self, pass: &mut dyn graph::Pass) -> Result<Vec<Diagnostic>, Error> {
        let name = pass.name().to_owned();
        if !self.program.has_graph() {
            return Err(Error::Usage(format!("{name} is a Relay pass, and this program is TIR")));
        }
        self.run_custom(&name, pass.changes_floats(), |module| graph::apply(pass, module))
    }

    fn run_custom(
        &mut self,
        name: &str,
        changes_floats: bool,
        apply: impl FnOnce(&mut driver::Module) -> Vec<base::Diagnostic>,
    ) -> Result<Vec<Diagnostic>, Error> {
        let (custom, mut diagnostics) = (Custom { name, changes_floats, is_validated: self.is_validated }, Vec::new());
        match custom.run(self.for_passes(), apply, &mut diagnostics) {
            Ok(program) => self.conclude(program, diagnostics),
            Err(what) => Err(Error::of(driver::Error::in_pass(name, &what), diagnostics, &self.sources)),
        }
    }

    /// A copy without `break` and `continue`, which no pass knows of.
    fn for_passes(&self) -> driver::Module {
        let mut program = self.program.clone();
        program.tir.functions.iter_mut().for_each(crate::tir::jumps::remove);
        program
    }

    fn conclude(&mut self, program: driver::Module, found: Vec<base::Diagnostic>) -> Result<Vec<Diagnostic>, Error> {
        if base::diagnostic::has_errors(&found) {
            return Err(Error::Program(wrap(found, &self.sources)));
        }
        self.program = program;
        Ok(wrap(found, &self.sources))
    }

    /// Whether the two are the same up to local names, as `irc diff` decides.
    pub fn is_equivalent(&self, other: &Program) -> bool {
        self.program.difference(&other.program).is_none()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.program.print(false))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Program(diagnostics) => diagnostics.iter().try_for_each(|diagnostic| diagnostic.fmt(f)),
            Error::Usage(message) | Error::Fault(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}
