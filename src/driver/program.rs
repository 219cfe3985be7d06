//! A program in either language, and what can be done with any.

use super::python;
use crate::base::{Code, Diagnostic, SourceFile, Target, diagnostic};
use crate::{check, relay, tir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Tir,
    Relay,
}

impl Language {
    pub fn of_extension(extension: &str) -> Option<Language> {
        match &*extension.to_ascii_lowercase() {
            "tir" => Some(Language::Tir),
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
        let by_content = || match !file.text.contains("prim_func")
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
    /// To print, compare or check it as it is.
    Inspect,
    /// To run passes on it.
    Transform,
}

#[derive(Clone)]
pub enum Program {
    Tir(tir::ir::Module),
    Relay(relay::ir::Module),
}

impl Program {
    /// The program is well formed unless there is an error among the diagnostics.
    pub fn read(file: &SourceFile, language: Language, purpose: Purpose) -> (Program, Vec<Diagnostic>) {
        match language {
            Language::Tir if file.is_python => match python::pick(file, None, purpose) {
                Ok(picked) => (Program::Tir(picked.module), picked.diagnostics),
                Err(failure) => {
                    let error = Diagnostic::error(Code::Unsupported, file.span(0..0), failure.message);
                    (Program::Tir(Default::default()), vec![error])
                }
            },
            Language::Tir => {
                let (module, diagnostics) = tir::parse::read(file, purpose == Purpose::Transform);
                (Program::Tir(module), diagnostics)
            }
            Language::Relay => {
                let (module, diagnostics) = relay::parse::read(file);
                (Program::Relay(module), diagnostics)
            }
        }
    }

    /// Every problem in a file. `target` is for the functions that name none.
    pub fn check(file: &SourceFile, language: Language, target: Option<&Target>) -> Vec<Diagnostic> {
        if file.is_python {
            return python::check(file, target);
        }
        let (program, mut diagnostics) = Program::read(file, language, Purpose::Inspect);
        diagnostics.extend(program.problems(file, target));
        diagnostic::sort(&mut diagnostics);
        diagnostics
    }

    /// What is wrong with a program as it was read from `file`, beyond what reading it finds.
    pub fn problems(&self, file: &SourceFile, target: Option<&Target>) -> Vec<Diagnostic> {
        match self {
            Program::Tir(module) => check::tir(module, file, target),
            Program::Relay(module) => check::relay(module, file),
        }
    }

    pub fn language(&self) -> Language {
        match self {
            Program::Tir(_) => Language::Tir,
            Program::Relay(_) => Language::Relay,
        }
    }

    /// `inline_constants` is for Relay: see [`relay::print::module`].
    pub fn print(&self, inline_constants: bool) -> String {
        match self {
            Program::Tir(module) => tir::print::module(module),
            Program::Relay(module) => relay::print::module(module, inline_constants),
        }
    }

    /// Types what a pass has added, and gives what is wrong with its result.
    pub fn settle(&mut self, verify: bool) -> Vec<Diagnostic> {
        match self {
            Program::Tir(module) if verify => tir::analysis::verify::module(module),
            Program::Tir(_) => Vec::new(),
            Program::Relay(module) => {
                let mut problems = relay::infer::infer(module, true);
                problems.extend(module.defs.iter().filter_map(|def| relay::schedule::Schedule::of(&def.graph).err()));
                // Nothing can go on past a limit.
                problems.retain(|problem| verify || problem.code == Code::LimitExceeded);
                problems
            }
        }
    }

    /// The first place where two programs differ, if they do.
    pub fn difference(&self, other: &Program) -> Option<Diagnostic> {
        let difference = match (self, other) {
            (Program::Tir(a), Program::Tir(b)) => tir::equal::compare_modules(a, b).err()?,
            (Program::Relay(a), Program::Relay(b)) => relay::equal::compare_modules(a, b).err()?,
            _ => {
                return Some(Diagnostic::error(
                    Code::Difference,
                    crate::base::Span::NONE,
                    "one program is TIR and the other is Relay",
                ));
            }
        };
        let error = Diagnostic::error(Code::Difference, difference.left.or(difference.right), difference.what);
        Some(match difference.left.is_none() {
            true => error.here("in the second program"),
            false => error.here("in the first program").label(difference.right, "in the second program"),
        })
    }
}
