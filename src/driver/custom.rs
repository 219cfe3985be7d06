//! Runs a pass that a user of the library has written, and trusts nothing about its result.

use super::validate::Validator;
use super::{Language, Program, Purpose};
use crate::base::{Diagnostic, Sources, diagnostic};
use crate::tir::ir::Module;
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
        apply: impl FnOnce(&mut Module) -> Vec<Diagnostic>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Program, String> {
        let validator = self.is_validated.then(|| Validator::new(&Program::Tir(module.clone()), None, diagnostics));
        let mut found = apply(&mut module);
        diagnostic::sort(&mut found);
        diagnostics.extend(found.into_iter().map(|found| found.note(format!("found by the pass {}", self.name))));
        let mut program = Program::Tir(module);
        if diagnostic::has_errors(diagnostics) {
            return Ok(program);
        }
        let broken = program.settle(true);
        if !broken.is_empty() {
            diagnostics.extend(broken);
            return Err("made a program that is not well formed".to_owned());
        }
        reads_back(&program).map_err(|why| format!("made a program that cannot be written: {why}"))?;
        if let Some(mut validator) = validator {
            validator.rerun(self.name, self.changes_floats, &program, diagnostics)?;
        }
        Ok(program)
    }
}

/// The reader checks more than the verifier does, such as the arguments of each intrinsic.
fn reads_back(program: &Program) -> Result<(), String> {
    let text = catch_unwind(AssertUnwindSafe(|| program.print(false))).map_err(|_| "a node has the wrong operands")?;
    let (again, mut problems) = Program::read(&Sources::default().add("", text), Language::Tir, Purpose::Inspect);
    problems.retain(Diagnostic::is_error);
    problems.into_iter().next().or_else(|| again.difference(program)).map_or(Ok(()), |why| Err(why.message.clone()))
}
