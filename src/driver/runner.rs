//! Runs passes in order, verifies the module after each, and collects the diagnostics.

use super::validate::{Supplied, Validator};
use super::{Error, Invocation, Language, Module, Pass, Result, custom};
use crate::base::{Code, Diagnostic, diagnostic};
use crate::relay::ty::Name;
use crate::tir::analysis::verify;
use crate::tir::ir::{Function, key};
use crate::vm;
use rustc_hash::FxHashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Sees the module around each pass.
pub trait Observer {
    fn before(&mut self, _pass: &'static Pass, _module: &Module) {}
    fn after(&mut self, _pass: &'static Pass, _module: &Module, _took: Duration) {}

    /// Whether it looks at the modules. If not, the steps of a schedule are taken without making one for each.
    fn wants_modules(&self) -> bool {
        false
    }

    /// Told of other work that may take long, in words such as "running".
    fn progress(&mut self, _doing: &str) {}

    /// The user's inputs, on which passes are validated as well as on made-up ones.
    fn supplied(&self) -> Option<&Supplied> {
        None
    }

    /// Told each time that the results of a pass have been compared with those before it.
    fn validated(&mut self) {}
}

impl Observer for () {}

/// Whether to run the program around each pass, and compare its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Validation {
    Off,
    /// With no warning about a program that cannot be run.
    IfRunnable,
    On,
}

pub struct Runner<'r> {
    pub verify: bool,
    pub validation: Validation,
    pub observer: &'r mut dyn Observer,
    pub diagnostics: &'r mut Vec<Diagnostic>,
}

impl<'r> Runner<'r> {
    /// One that verifies, and is not watched.
    pub fn new(diagnostics: &'r mut Vec<Diagnostic>) -> Runner<'r> {
        // A `()` takes no memory, so nothing is lost.
        Runner { verify: true, validation: Validation::Off, observer: Box::leak(Box::new(())), diagnostics }
    }

    /// Keeps `found`, and fails if there is an error among them.
    pub fn report(&mut self, found: Vec<Diagnostic>) -> Result<()> {
        let is_rejected = diagnostic::has_errors(&found);
        self.diagnostics.extend(found);
        if is_rejected { Err(Error::Rejected) } else { Ok(()) }
    }

    /// Keeps the diagnostics, if those are why code could not be generated or run.
    pub fn accept<T>(&mut self, outcome: vm::Result<T>) -> Result<T> {
        outcome.map_err(|error| match error {
            vm::Error::Program(errors) => {
                self.diagnostics.extend(errors);
                Error::Rejected
            }
            vm::Error::Device(error) => error.into(),
        })
    }

    /// Runs passes that the user has named. `module` must be well formed. After an error it may be half changed.
    pub fn run(&mut self, module: &mut Module, invocations: &[Invocation]) -> Result<()> {
        self.run_all(module, invocations, true)
    }

    /// As [`Runner::run`], for the steps of a pipeline, many of which are expected to change nothing.
    pub(super) fn run_pipeline(&mut self, module: &mut Module, invocations: &[Invocation]) -> Result<()> {
        self.run_all(module, invocations, false)
    }

    fn run_all(&mut self, module: &mut Module, invocations: &[Invocation], are_named: bool) -> Result<()> {
        let mut has_tir = !module.has_graph() || !module.tir.functions.is_empty();
        for Invocation { pass, .. } in invocations {
            if let Some((_, reason)) = module.refused().next().filter(|_| pass.language() == Language::Relay) {
                return self.report(vec![reason.clone()]);
            }
            if !if pass.language() == Language::Tir { has_tir } else { module.has_graph() } {
                let (own, other) = (pass.language().name(), module.language_name());
                let error = Error::usage(format!("{} is a {own} pass, and this program is {other}", pass.name));
                return Err(if module.has_graph() {
                    error.with_help("`--pass LowerTE` makes TIR of its operators")
                } else {
                    error
                });
            }
            has_tir |= pass.is(&super::table::LOWER_TE);
        }
        module.tir.is_lone_function = false;
        let mut stretches = invocations.chunk_by(|a, b| a.pass.language() == b.pass.language());
        stretches.try_for_each(|stretch| self.run_without(module, stretch, &FxHashSet::default(), are_named))
    }

    /// Runs passes that are all for one language. Those for TIR leave alone the functions that are `left_out`, and
    /// shape functions.
    pub(super) fn run_without(
        &mut self,
        module: &mut Module,
        passes: &[Invocation],
        left_out: &FxHashSet<Name>,
        are_named: bool,
    ) -> Result<()> {
        let is_tir = passes.first().is_some_and(|first| first.pass.language() == Language::Tir);
        let is_left_out =
            |function: &Function| is_tir && (left_out.contains(&function.name) || function.flag(key::IS_SHAPE_FUNC));
        // A pass for TIR is judged by running the functions alone, and one for graphs by running the whole.
        let judged = |module: &Module| {
            let mut judged = if is_tir { Module::from(module.tir.clone()) } else { module.clone() };
            judged.tir.functions.retain(|function| !is_left_out(function));
            judged
        };
        let mut notes = Vec::new();
        let mut validator = (self.validation != Validation::Off && !passes.is_empty())
            .then(|| Validator::new(&judged(module), self.observer.supplied(), &mut notes));
        let outcome = passes.iter().try_for_each(|invocation @ Invocation { pass, options }| {
            let mut idle = None;
            self.step(module, pass, |module, found| {
                let aside: Vec<Function> =
                    module.tir.functions.extract_if(.., |function| is_left_out(function)).collect();
                let before = (are_named && is_tir).then(|| Module::from(module.tir.clone()));
                pass.run.apply(module, &**options, found);
                let is_idle =
                    |before: &Module| found.is_empty() && before.difference(&module.tir.clone().into()).is_none();
                idle = before.filter(is_idle);
                module.tir.functions.splice(0..0, aside);
            })?;
            self.diagnostics.extend(idle.and_then(|before| super::prerequisites::missing(invocation, &before)));
            let Some(validator) = &mut validator else { return Ok(()) };
            let compared = validator.after(invocation, &judged(module), &mut notes);
            if validator.is_running() {
                self.observer.validated();
            }
            compared.map_err(|what| Error::in_pass(pass.name, &what))
        });
        self.diagnostics.extend(notes.into_iter().filter(|note| self.validation == Validation::On || note.is_error()));
        outcome
    }

    /// Does the work of `pass` with `apply`, verifies the result, and shows it to the observer.
    pub(super) fn step(
        &mut self,
        module: &mut Module,
        pass: &'static Pass,
        apply: impl FnOnce(&mut Module, &mut Vec<Diagnostic>),
    ) -> Result<()> {
        self.observer.before(pass, module);
        let before = self.verify.then(|| module.tir.functions.clone());
        let (start, mut found) = (Instant::now(), Vec::new());
        let outcome = catch_unwind(AssertUnwindSafe(|| apply(module, &mut found)));
        let took = start.elapsed();
        outcome.map_err(|panic| {
            Error::in_pass(pass.name, &format!("failed: {}", crate::base::text::panic_message(&*panic)))
        })?;
        diagnostic::sort(&mut found);
        self.report(found.into_iter().map(|found| found.note(format!("found by the pass {}", pass.name))).collect())?;

        let mut broken = before.map_or(Vec::new(), |before| verify::changes(before, &module.tir));
        if pass.language() == Language::Relay {
            module.relax = None;
            broken.extend(module.settle_graphs(self.verify));
        }
        if let Some(limit) = broken.iter().find(|error| error.code == Code::LimitExceeded) {
            return self.report(vec![limit.clone().note(format!("this is in the result of the pass {}", pass.name))]);
        }
        if broken.is_empty() && self.verify && custom::added().any(|own| own.is(pass)) {
            custom::reads_back(module).map_err(|what| Error::in_pass(pass.name, &what))?;
        }
        self.observer.after(pass, module, took);
        if broken.is_empty() {
            return Ok(());
        }
        let note = format!("this is in the result of the pass {}, not in your program", pass.name);
        self.diagnostics.extend(broken.into_iter().map(|error| error.note(&*note)));
        Err(Error::in_pass(pass.name, "made a program that is not well formed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;
    use crate::base::pass::{NoOptions, PassOver, Run};
    use crate::driver::Purpose;
    use crate::driver::table::THREAD_SYNC;
    use crate::tir::ir::Function;

    fn run_faulty(run: Run<Function, NoOptions>) -> (Error, Vec<Diagnostic>) {
        let file = Sources::default().add(
            "f.tir",
            "@T.prim_func\ndef f(A: T.Buffer((2, 3), 'int32'), n: T.int32):\n    A[1, 1] = n\n    A[1, 2] = 70\n",
        );
        let (mut program, mut diagnostics) = Module::read(&file, Language::Tir, Purpose::Transform);
        let pass = Box::leak(Box::new(PassOver::new("Faulty", "", run)));
        let mut runner =
            Runner { verify: true, validation: Validation::On, observer: &mut (), diagnostics: &mut diagnostics };
        (runner.run(&mut program, &[Invocation::new(pass, NoOptions {})]).unwrap_err(), diagnostics)
    }

    #[test]
    fn a_pass_that_breaks_the_program_is_named() {
        let (stop, diagnostics) = run_faulty(|function, _, _| function.params.truncate(1));
        assert!(matches!(stop, Error::Fault(what) if what.starts_with("the pass Faulty made")));
        assert_eq!(diagnostics[0].message, "nothing gives `n` a value here");
        assert!(!diagnostics[0].span.is_none());
    }

    #[test]
    fn a_pass_that_changes_a_result_is_named_with_the_element() {
        let (stop, _) = run_faulty(|function, _, _| function.body = function.body[0].clone().into());
        let Error::Fault(what) = stop else { panic!("the pass is not named") };
        assert!(what.starts_with("the pass Faulty changed a result of `f`: `A[1, 2]` was 70 and is now "), "{what}");
    }

    #[test]
    fn a_barrier_that_is_left_out_is_found_although_the_results_agree() {
        let text = "@T.prim_func\ndef f(A: T.Buffer((8,), 'int32')):\n    t = T.launch_thread('threadIdx.x', 8)\n    \
            S = T.decl_buffer((8,), 'int32', scope='shared')\n    S[t] = A[t]\n    A[t] = S[7 - t]\n";
        let real = Invocation::parse_list("ThreadSync('shared')", &Default::default()).unwrap().remove(0);
        let idle = Box::leak(Box::new(PassOver::<Function, _> { run: |_, _, _| {}, ..THREAD_SYNC }));
        let [real, idle] = [real.clone(), Invocation { pass: idle, ..real }].map(|invocation| {
            let file = Sources::default().add("f.tir", text);
            let (mut program, mut diagnostics) = Module::read(&file, Language::Tir, Purpose::Transform);
            Runner { verify: true, validation: Validation::On, observer: &mut (), diagnostics: &mut diagnostics }
                .run(&mut program, &[invocation])
        });
        assert!(real.is_ok());
        assert!(
            matches!(idle, Err(Error::Fault(what)) if what.starts_with("the pass ThreadSync") && what.contains("no barrier"))
        );
    }

    #[test]
    fn a_pass_that_panics_is_named() {
        let (stop, _) = run_faulty(|_, _, _| panic!("on purpose"));
        assert!(matches!(stop, Error::Fault(what) if what.contains("Faulty failed: on purpose")));
    }
}
