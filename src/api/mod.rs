//! The library's public surface. All of it must keep working in every later release, so it is small.

mod block;
mod expr;
mod function;
pub mod graph;
pub mod pass;
mod stmt;
mod tool;
mod value;

pub use tool::Tool;

use crate::base::{self, Severity, SourceFile, Sources, render};
use crate::driver::{self, Choices, Custom, Invocation, Job, Language, Purpose, Runner, Settings, Validation};
use std::fmt;
use std::sync::Arc;

/// A well-formed program. Its `Display` is the text that `irc print` gives.
#[derive(Clone)]
pub struct Program {
    program: driver::Module,
    file: Arc<SourceFile>,
    sources: Arc<Sources>,
    is_validated: bool,
}

/// A problem in a program. Its `Display` is the message with the source lines that it points at.
#[derive(Clone)]
pub struct Diagnostic {
    diagnostic: base::Diagnostic,
    sources: Arc<Sources>,
}

/// Why a program could not be read, or a pass could not be run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The program is at fault. At least one of these is an error.
    Program(Vec<Diagnostic>),
    /// A pass or an option does not exist, or was written wrongly.
    Usage(String),
    /// A pass, which the message names, broke the program or changed a result. Unless it is your own, that is a fault in irc.
    Fault(String),
}

fn wrap(diagnostics: Vec<base::Diagnostic>, sources: &Arc<Sources>) -> Vec<Diagnostic> {
    diagnostics.into_iter().map(|diagnostic| Diagnostic { diagnostic, sources: sources.clone() }).collect()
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

/// Every problem that `irc check` finds in `text`. The file's `name` gives its language.
pub fn check(name: &str, text: &str) -> Vec<Diagnostic> {
    load(name, text).map_or_else(
        |refusal| refusal,
        |(sources, file)| wrap(driver::Module::check(&file, Language::of(&file), &Default::default()), &sources),
    )
}

impl Program {
    /// Reads `text`. The file's `name` gives its language, and appears in diagnostics.
    pub fn parse(name: &str, text: &str) -> Result<Program, Error> {
        let (sources, file) = load(name, text).map_err(Error::Program)?;
        match driver::Module::read(&file, Language::of(&file), Purpose::Inspect) {
            (_, diagnostics) if base::diagnostic::has_errors(&diagnostics) => {
                Err(Error::Program(wrap(diagnostics, &sources)))
            }
            (program, _) => Ok(Program { program, file, sources, is_validated: false }),
        }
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
        let job = Job { trace, ..Job::new(self.file.clone(), Choices::at_level(2)) };
        self.transform(|program, runner| job.transform(program, runner))
    }

    fn transform(
        &mut self,
        work: impl FnOnce(&mut driver::Module, &mut Runner) -> driver::Result<()>,
    ) -> Result<Vec<Diagnostic>, Error> {
        let (mut program, mut diagnostics) = (self.for_passes(), Vec::new());
        let validation = if self.is_validated { Validation::On } else { Validation::Off };
        match work(&mut program, &mut Runner { validation, ..Runner::new(&mut diagnostics) }) {
            Ok(()) | Err(driver::Error::Rejected) => self.conclude(program, diagnostics),
            Err(driver::Error::Usage { message, .. } | driver::Error::Limit(message)) => Err(Error::Usage(message)),
            Err(driver::Error::Fault(what)) => Err(self.fault(&what, &diagnostics)),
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
            Err(what) => Err(self.fault(&format!("the pass {name} {what}"), &diagnostics)),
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

    fn fault(&self, what: &str, found: &[base::Diagnostic]) -> Error {
        let first = found.iter().find(|each| each.is_error());
        let place = first.map_or(String::new(), |error| format!("\n{}", render::human(&self.sources, error, false)));
        Error::Fault(format!("{what}{place}"))
    }

    /// Whether the two are the same up to local names, as `irc diff` decides.
    pub fn is_equivalent(&self, other: &Program) -> bool {
        self.program.difference(&other.program).is_none()
    }
}

impl Diagnostic {
    /// The kind of problem, such as `undefined-name`.
    pub fn code(&self) -> &str {
        self.diagnostic.code.name()
    }

    /// Whether the problem is certain or only likely.
    pub fn severity(&self) -> Severity {
        self.diagnostic.severity
    }

    /// One sentence that says what is wrong.
    pub fn message(&self) -> &str {
        &self.diagnostic.message
    }

    /// The line where the problem starts, counted from 1.
    pub fn line(&self) -> usize {
        render::place(&self.sources, self.diagnostic.span).1.line
    }

    /// The column where the problem starts, counted in characters from 1.
    pub fn column(&self) -> usize {
        render::place(&self.sources, self.diagnostic.span).1.column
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

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&render::human(&self.sources, &self.diagnostic, false))
    }
}

impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(render::short(&self.sources, &self.diagnostic).trim_end())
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
