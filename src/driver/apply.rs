//! Applies a pass to the part of a module that it is written for.

use super::{Language, Module};
use crate::base::Diagnostic;
use crate::base::pass::{AnyOptions, Options, Run};
use crate::tir::{self, parallel};
use std::any::Any;

/// A pass over any IR, with any options.
pub type Pass = crate::base::pass::Pass<dyn Apply>;

/// The work of a pass, with the types of its IR and its options hidden.
pub trait Apply: Sync {
    fn language(&self) -> Language;

    /// `options` must be those of this pass.
    fn apply(&self, module: &mut Module, options: &dyn AnyOptions, diagnostics: &mut Vec<Diagnostic>);
}

impl Pass {
    pub fn language(&self) -> Language {
        self.run.language()
    }
}

fn typed<O: Options>(options: &dyn AnyOptions) -> &O {
    (options as &dyn Any).downcast_ref().expect("an invocation holds the options of its own pass")
}

impl<O: Options> Apply for Run<Module, O> {
    fn language(&self) -> Language {
        Language::Relay
    }

    fn apply(&self, module: &mut Module, options: &dyn AnyOptions, diagnostics: &mut Vec<Diagnostic>) {
        self(module, typed(options), diagnostics);
    }
}

impl<O: Options> Apply for Run<tir::ir::Module, O> {
    fn language(&self) -> Language {
        Language::Tir
    }

    fn apply(&self, module: &mut Module, options: &dyn AnyOptions, diagnostics: &mut Vec<Diagnostic>) {
        self(&mut module.tir, typed(options), diagnostics);
    }
}

/// The functions are changed in parallel, and their diagnostics are joined in the functions' order.
impl<O: Options> Apply for Run<tir::ir::Function, O> {
    fn language(&self) -> Language {
        Language::Tir
    }

    fn apply(&self, module: &mut Module, options: &dyn AnyOptions, diagnostics: &mut Vec<Diagnostic>) {
        let module = &mut module.tir;
        let is_parallel = parallel::is_worthwhile(module.functions.iter());
        let found = parallel::map(module.functions.iter_mut().collect(), is_parallel, |function| {
            let mut found = Vec::new();
            self(function, typed(options), &mut found);
            found
        });
        diagnostics.extend(found.into_iter().flatten());
    }
}
