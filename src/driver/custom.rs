//! Runs a pass that a user of the library has written, and trusts nothing about its result.

use super::apply::Apply;
use super::validate::Validator;
use super::{Language, Module, Pass};
use crate::base::pass::{AnyOptions, NoOptions};
use crate::base::{Diagnostic, Sources, diagnostic};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// The passes that a program built on the library has added to the commands.
static ADDED: OnceLock<Vec<&'static Pass>> = OnceLock::new();

pub type Work = Box<dyn Fn(&mut Module) -> Vec<Diagnostic> + Sync>;

struct Added(Language, Work);

impl Apply for Added {
    fn language(&self) -> Language {
        self.0
    }

    fn apply(&self, module: &mut Module, _: &dyn AnyOptions, diagnostics: &mut Vec<Diagnostic>) {
        diagnostics.extend(self.1(module));
    }
}

/// An entry for the table of passes, which lasts as long as the process.
pub fn describe(name: &str, summary: &str, changes_floats: bool, language: Language, work: Work) -> &'static mut Pass {
    Box::leak(Box::new(crate::base::pass::Pass {
        name: name.to_owned().leak(),
        aliases: &[],
        part_of: None,
        level: 0,
        summary: summary.to_owned().leak(),
        details: "",
        options: &[],
        needs: "",
        changes_floats,
        read_options: |_| Ok(Box::new(NoOptions {})),
        run: Added(language, work),
    }))
}

/// Makes passes known by their names, once. The error says why one cannot be.
pub fn add(passes: Vec<&'static Pass>) -> Result<(), String> {
    for (at, pass) in passes.iter().enumerate() {
        let name = pass.name;
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(format!("`{name}` cannot be written after `--pass`: a pass's name is one word"));
        }
        if Pass::named(name).is_ok() || passes[..at].iter().any(|earlier| earlier.is(pass)) {
            return Err(format!("there is a pass `{name}` already"));
        }
    }
    ADDED.set(passes).map_err(|_| "passes have been added already".to_owned())
}

pub(super) fn added() -> impl Iterator<Item = &'static Pass> {
    ADDED.get().into_iter().flatten().copied()
}

/// Whether the message of a fault names a pass that was added.
pub fn is_blamed(message: &str) -> bool {
    added().any(|pass| message.starts_with(&super::Error::blame(pass.name, "")))
}

pub struct Custom<'c> {
    pub name: &'c str,
    pub changes_floats: bool,
    pub is_validated: bool,
}

impl Custom<'_> {
    /// The result stands unless there is an error among the diagnostics. A fault of the pass is given as the end of
    /// a sentence that starts with its name.
    pub fn run(
        &self,
        mut module: Module,
        apply: impl FnOnce(&mut Module) -> Vec<Diagnostic>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Module, String> {
        let validator = self.is_validated.then(|| Validator::new(&module, None, diagnostics));
        let mut found = apply(&mut module);
        diagnostic::sort(&mut found);
        diagnostics.extend(found.into_iter().map(|found| found.note(format!("found by the pass {}", self.name))));
        if diagnostic::has_errors(diagnostics) {
            return Ok(module);
        }
        let broken = module.settle(true);
        if !broken.is_empty() {
            diagnostics.extend(broken);
            return Err("made a program that is not well formed".to_owned());
        }
        reads_back(&module)?;
        if let Some(mut validator) = validator {
            validator.rerun(self.name, self.changes_floats, &module, diagnostics)?;
        }
        Ok(module)
    }
}

/// The reader checks more than the verifier does, such as the arguments of each intrinsic.
pub(super) fn reads_back(module: &Module) -> Result<(), String> {
    let why = match catch_unwind(AssertUnwindSafe(|| module.print(false))) {
        Ok(text) => module.read_back(&text, &mut Sources::default()).err().map(|why| why.message.clone()),
        Err(_) => Some("a node has the wrong operands".to_owned()),
    };
    why.map_or(Ok(()), |why| Err(format!("made a program that cannot be written: {why}")))
}
