//! Runs a pass that a user of the library has written, and trusts nothing about its result.

use super::Module;
use super::validate::Validator;
use crate::base::{Diagnostic, Sources, diagnostic};
use std::panic::{AssertUnwindSafe, catch_unwind};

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
        apply: impl FnOnce(&mut crate::tir::ir::Module) -> Vec<Diagnostic>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Module, String> {
        let validator = self.is_validated.then(|| Validator::new(&module, None, diagnostics));
        let mut found = apply(&mut module.tir);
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
        reads_back(&module).map_err(|why| format!("made a program that cannot be written: {why}"))?;
        if let Some(mut validator) = validator {
            validator.rerun(self.name, self.changes_floats, &module, diagnostics)?;
        }
        Ok(module)
    }
}

/// The reader checks more than the verifier does, such as the arguments of each intrinsic.
fn reads_back(module: &Module) -> Result<(), String> {
    let text = catch_unwind(AssertUnwindSafe(|| module.print(false))).map_err(|_| "a node has the wrong operands")?;
    module.read_back(&text, &mut Sources::default()).map_err(|why| why.message.clone())
}
