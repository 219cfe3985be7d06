//! Reads, checks, prints and compares a module, in whichever language it is written.

use super::{Module, laid_out, python};
use crate::base::{Code, Diagnostic, SourceFile, Sources, Span};
use crate::check::{Config, Scope};
use crate::tir::parse::guest::Functions;
use crate::{check, relax, relay, tir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Tir,
    Relay,
}

impl Language {
    pub fn of_extension(extension: &str) -> Option<Language> {
        match &*extension.to_ascii_lowercase() {
            "tir" | "relax" => Some(Language::Tir),
            "relay" | "rly" => Some(Language::Relay),
            _ => None,
        }
    }

    /// By the file's extension, or else by its content.
    pub fn of(file: &SourceFile) -> Language {
        if file.is_python {
            return Language::Tir;
        }
        let starts = |marks: &[&str]| {
            file.text
                .split(['\n', '\r'])
                .any(|line| marks.iter().any(|mark| line.trim_start_matches(['\u{FEFF}', ' ', '\t']).starts_with(mark)))
        };
        let by_content = || match (!file.text.contains("prim_func") && !file.text.contains("R.function")
            || starts(&["#[tir]"]))
            && starts(&["#[version", "def @", "fn (", "fn(", "v0.0.", "free_var", "let %", "%"])
        {
            true => Language::Relay,
            false => Language::Tir,
        };
        file.name
            .rsplit_once('.')
            .and_then(|(_, extension)| Language::of_extension(extension))
            .unwrap_or_else(by_content)
    }

    pub fn name(self) -> &'static str {
        match self {
            Language::Tir => "TIR",
            Language::Relay => "Relay",
        }
    }

    /// A line that says what the text below it is, and is a comment of that text.
    pub fn heading(self, title: &str) -> String {
        format!("{} ---- {title} ----\n", if self == Language::Tir { "#" } else { "//" })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Language::Tir => "tir",
            Language::Relay => "relay",
        }
    }
}

/// Why a program is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To print or compare it as it is.
    Inspect,
    /// To say all that is wrong with it.
    Check,
    /// To run passes on it.
    Transform,
}

/// What the checks find in TIR that was read from `file`, before [`Config::gather`].
pub fn tir_findings(module: &tir::ir::Module, file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
    let mut found = check::tir(module, file, config);
    if config.scope == Scope::Everything && !config.has_stand_ins {
        found.extend(laid_out::shared_memory_limits(module, config.target.as_ref()));
    }
    found
}

impl Module {
    /// The module is well formed unless there is an error among the diagnostics.
    pub fn read(file: &SourceFile, language: Language, purpose: Purpose) -> (Module, Vec<Diagnostic>) {
        match language {
            Language::Tir if file.is_python => match python::pick(file, None, purpose) {
                Ok(picked) => (picked.module, picked.diagnostics),
                Err(failure) => {
                    (Module::default(), vec![Diagnostic::error(Code::Unsupported, file.span(0..0), failure.message)])
                }
            },
            Language::Tir if relax::read::is_mentioned(&file.text) => {
                let read = tir::parse::read_with(file, purpose == Purpose::Transform, &relax::read::Relax);
                let is_whole = purpose != Purpose::Check && !crate::base::diagnostic::has_errors(&read.diagnostics);
                (Module::of_script(read.module, read.guests, is_whole), read.diagnostics)
            }
            Language::Tir => {
                let (functions, diagnostics) = tir::parse::read(file, purpose == Purpose::Transform);
                (functions.into(), diagnostics)
            }
            Language::Relay => {
                let (module, mut diagnostics) = relay::parse::read(file);
                // Only the reader sees bindings, but these are matters for a check.
                diagnostics.retain(|each| {
                    purpose == Purpose::Check || !matches!(each.code, Code::Unused | Code::LostAssignment)
                });
                (module, diagnostics)
            }
        }
    }

    /// A module of TVMScript. Its Relax gets graphs only if it `is_to_run`, since no check needs them.
    pub fn of_script(functions: tir::ir::Module, relax: Option<Functions>, is_to_run: bool) -> Module {
        let mut module = Module::from(functions);
        match relax.and_then(relax::read::module) {
            Some(relax) if is_to_run => relax::graph::translate(&relax, &mut module),
            relax => module.relax = relax,
        }
        module
    }

    /// The Relax functions that cannot run, each with the reason.
    pub(super) fn refused(&self) -> impl Iterator<Item = &(tir::ir::Name, Diagnostic)> {
        self.relax.iter().flat_map(|relax| &relax.refused)
    }

    /// Every problem in a file.
    pub fn check(file: &SourceFile, language: Language, config: &Config) -> Vec<Diagnostic> {
        if file.is_python {
            return python::check(file, config).0;
        }
        let (module, read) = Module::read(file, language, Purpose::Check);
        config.gather(file, read, module.findings(file, config))
    }

    /// What is wrong with a module as it was read from `file`, beyond what reading it finds.
    pub fn problems(&self, file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
        config.gather(file, Vec::new(), self.findings(file, config))
    }

    fn findings(&self, file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
        let mut found = if self.relax.is_some() { Vec::new() } else { check::relay(self, file) };
        if !self.tir.functions.is_empty() {
            found.extend(tir_findings(&self.tir, file, config));
        }
        found
    }

    /// The one whose passes it goes through first. Those of Relay take the graphs of Relax too.
    pub fn language(&self) -> Language {
        if self.has_graph() { Language::Relay } else { Language::Tir }
    }

    /// The one that it is printed in. Relay's text has a section for TIR functions, and Relax is TVMScript as TIR is.
    pub fn spelling(&self) -> Language {
        if self.relax.is_some() { Language::Tir } else { self.language() }
    }

    pub fn language_name(&self) -> &'static str {
        if self.relax.is_some() { "Relax" } else { self.language().name() }
    }

    /// `inline_constants` is for Relay: see [`relay::print::module`].
    pub fn print(&self, inline_constants: bool) -> String {
        match &self.relax {
            Some(relax) => relax::print::module(relax, &self.tir, relax::print::Style::Plain),
            None if self.has_graph() => relay::print::module(self, inline_constants),
            None => tir::print::module(&self.tir),
        }
    }

    /// The text for an editor, with marks that link its lines to the source.
    pub fn print_linked(&self) -> String {
        match &self.relax {
            Some(relax) => relax::print::module(relax, &self.tir, relax::print::Style::Linked),
            None if self.has_graph() => relay::print::with_marks(self, true, true),
            None => tir::print::with_marks(&self.tir, true),
        }
    }

    /// Types what a pass has added, and gives what is wrong with its result.
    pub fn settle(&mut self, verify: bool) -> Vec<Diagnostic> {
        let mut problems = self.settle_graphs(verify);
        problems.extend(if verify { tir::analysis::verify::module(&self.tir) } else { Vec::new() });
        problems
    }

    /// As [`Module::settle`], without a look at the TIR functions.
    pub(super) fn settle_graphs(&mut self, verify: bool) -> Vec<Diagnostic> {
        let mut problems = relay::infer::infer(self, true);
        problems.extend(self.defs.iter().filter_map(|def| relay::schedule::Schedule::of(&def.graph).err()));
        // Nothing can go on past a limit.
        problems.retain(|problem| verify || problem.code == Code::LimitExceeded);
        problems
    }

    /// The first place where two modules differ, if they do.
    pub fn difference(&self, other: &Module) -> Option<Diagnostic> {
        if self.language_name() != other.language_name() {
            let mut names = [self.language_name(), other.language_name()];
            names.sort_by_key(|name| *name != "TIR");
            return Some(Diagnostic::error(
                Code::Difference,
                Span::NONE,
                format!("one program is {} and the other is {}", names[0], names[1]),
            ));
        }
        let difference = match (&self.relax, &other.relax) {
            (Some(own), Some(others)) => {
                let kernels = |module: &Module, generated: &[tir::ir::Name]| {
                    let mut kernels = module.tir.clone();
                    kernels.functions.retain(|function| !generated.contains(&function.name));
                    Module::from(kernels)
                };
                let of_kernels = || {
                    relay::equal::compare_modules(&kernels(self, &own.generated), &kernels(other, &others.generated))
                };
                relax::equal::modules(own, others).and_then(|()| of_kernels()).err()?
            }
            _ => relay::equal::compare_modules(self, other).err()?,
        };
        let error = Diagnostic::error(Code::Difference, difference.left.or(difference.right), difference.what);
        Some(match difference.left.is_none() {
            true => error.here("in the second program"),
            false => error.here("in the first program").label(difference.right, "in the second program"),
        })
    }

    /// Whether the printed text reads back to an equal module. The error is in that text, which `sources` gets.
    pub fn read_back(&self, text: &str, sources: &mut Sources) -> Result<(), Diagnostic> {
        let (again, problems) = Module::read(&sources.add("<output>", text), self.spelling(), Purpose::Inspect);
        problems.into_iter().find(Diagnostic::is_error).or_else(|| again.difference(self)).map_or(Ok(()), Err)
    }
}
