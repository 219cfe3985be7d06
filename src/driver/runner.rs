//! Runs passes in order, and verifies the program after each.

use super::validate::{Supplied, Validator};
use super::{Invocation, Pass, Program};
use crate::base::{Diagnostic, diagnostic};
use crate::tir::analysis::verify;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Why the passes did not all run.
pub enum Stop {
    /// The program is at fault, and there is an error among the diagnostics.
    Rejected,
    /// The passes are not for this program's language.
    Usage(String),
    Fault(Fault),
}

/// A fault in irc itself.
pub struct Fault {
    pub pass: &'static str,
    pub what: String,
}

/// Sees the program around each pass.
pub trait Observer {
    fn before(&mut self, _pass: &'static Pass, _program: &Program) {}
    fn after(&mut self, _pass: &'static Pass, _program: &Program, _took: Duration) {}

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

impl Runner<'_> {
    /// `program` must be well formed. After a [`Stop`] it may be half changed.
    pub fn run(&mut self, program: &mut Program, invocations: &[Invocation]) -> Result<(), Stop> {
        let language = program.language();
        if let Some(Invocation { pass, .. }) = invocations.iter().find(|each| each.pass.language() != language) {
            return Err(Stop::Usage(format!(
                "{} is a {} pass, and this program is {}",
                pass.name,
                pass.language().name(),
                language.name()
            )));
        }
        if let Program::Tir(module) = program {
            module.is_lone_function = false;
        }
        let mut notes = Vec::new();
        let mut validator = (self.validation != Validation::Off && !invocations.is_empty())
            .then(|| Validator::new(program, self.observer.supplied(), &mut notes));
        let outcome = invocations.iter().try_for_each(|invocation| {
            self.run_one(program, invocation)?;
            let compared =
                validator.as_mut().map_or(Ok(()), |validator| validator.after(invocation, program, &mut notes));
            if validator.as_ref().is_some_and(Validator::is_running) {
                self.observer.validated();
            }
            compared.map_err(|what| Stop::Fault(Fault { pass: invocation.pass.name, what }))
        });
        self.diagnostics.extend(notes.into_iter().filter(|note| self.validation == Validation::On || note.is_error()));
        outcome
    }

    fn run_one(&mut self, program: &mut Program, invocation: &Invocation) -> Result<(), Stop> {
        let pass = invocation.pass;
        self.observer.before(pass, program);
        let before = if let (Program::Tir(module), true) = (&*program, self.verify) {
            module.functions.clone()
        } else {
            Vec::new()
        };
        let (start, mut found) = (Instant::now(), Vec::new());
        let outcome = catch_unwind(AssertUnwindSafe(|| pass.run.apply(program, &*invocation.options, &mut found)));
        let took = start.elapsed();
        let fault = |what: String| Stop::Fault(Fault { pass: pass.name, what });
        outcome.map_err(|panic| fault(format!("failed: {}", crate::base::text::panic_message(&*panic))))?;

        diagnostic::sort(&mut found);
        let rejected = diagnostic::has_errors(&found);
        self.diagnostics.extend(found.into_iter().map(|found| found.note(format!("found by the pass {}", pass.name))));
        if rejected {
            return Err(Stop::Rejected);
        }
        let broken = match program {
            Program::Tir(module) if self.verify => verify::changes(before, module),
            _ => program.settle(self.verify),
        };
        self.conclude(program, broken, pass, took)
    }

    /// Verifies what a pass has made, and shows it to the observer.
    pub(super) fn settle(&mut self, program: &mut Program, pass: &'static Pass, took: Duration) -> Result<(), Stop> {
        let broken = program.settle(self.verify);
        self.conclude(program, broken, pass, took)
    }

    fn conclude(
        &mut self,
        program: &Program,
        broken: Vec<Diagnostic>,
        pass: &'static Pass,
        took: Duration,
    ) -> Result<(), Stop> {
        if let Some(limit) = broken.iter().find(|error| error.code == crate::base::Code::LimitExceeded) {
            self.diagnostics.push(limit.clone().note(format!("this is in the result of the pass {}", pass.name)));
            return Err(Stop::Rejected);
        }
        self.observer.after(pass, program, took);
        if broken.is_empty() {
            return Ok(());
        }
        self.diagnostics.extend(
            broken.into_iter().map(|error| {
                error.note(format!("this is in the result of the pass {}, not in your program", pass.name))
            }),
        );
        Err(Stop::Fault(Fault { pass: pass.name, what: "made a program that is not well formed".to_owned() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;
    use crate::base::pass::{NoOptions, PassOver, Run};
    use crate::driver::table::THREAD_SYNC;
    use crate::driver::{Language, Purpose};
    use crate::tir::ir::Function;

    fn run_faulty(run: Run<Function, NoOptions>) -> (Stop, Vec<Diagnostic>) {
        let file = Sources::default().add(
            "f.tir",
            "@T.prim_func\ndef f(A: T.Buffer((2, 3), 'int32'), n: T.int32):\n    A[1, 1] = n\n    A[1, 2] = 70\n",
        );
        let (mut program, mut diagnostics) = Program::read(&file, Language::Tir, Purpose::Transform);
        let pass = Box::leak(Box::new(PassOver::new("Faulty", "", run)));
        let mut runner =
            Runner { verify: true, validation: Validation::On, observer: &mut (), diagnostics: &mut diagnostics };
        (runner.run(&mut program, &[Invocation::new(pass, NoOptions {})]).unwrap_err(), diagnostics)
    }

    #[test]
    fn a_pass_that_breaks_the_program_is_named() {
        let (stop, diagnostics) = run_faulty(|function, _, _| function.params.truncate(1));
        assert!(matches!(stop, Stop::Fault(Fault { pass: "Faulty", .. })));
        assert_eq!(diagnostics[0].message, "nothing gives `n` a value here");
        assert!(!diagnostics[0].span.is_none());
    }

    #[test]
    fn a_pass_that_changes_a_result_is_named_with_the_element() {
        let (stop, _) = run_faulty(|function, _, _| function.body = function.body[0].clone().into());
        let Stop::Fault(Fault { pass: "Faulty", what }) = stop else { panic!("the pass is not named") };
        assert!(what.starts_with("changed a result of `f`: `A[1, 2]` was 70 and is now "), "{what}");
    }

    #[test]
    fn a_barrier_that_is_left_out_is_found_although_the_results_agree() {
        let text = "@T.prim_func\ndef f(A: T.Buffer((8,), 'int32')):\n    t = T.launch_thread('threadIdx.x', 8)\n    \
            S = T.decl_buffer((8,), 'int32', scope='shared')\n    S[t] = A[t]\n    A[t] = S[7 - t]\n";
        let real = Invocation::parse_list("ThreadSync('shared')", &Default::default()).unwrap().remove(0);
        let idle = Box::leak(Box::new(PassOver::<Function, _> { run: |_, _, _| {}, ..THREAD_SYNC }));
        let [real, idle] = [real.clone(), Invocation { pass: idle, ..real }].map(|invocation| {
            let file = Sources::default().add("f.tir", text);
            let (mut program, mut diagnostics) = Program::read(&file, Language::Tir, Purpose::Transform);
            Runner { verify: true, validation: Validation::On, observer: &mut (), diagnostics: &mut diagnostics }
                .run(&mut program, &[invocation])
        });
        assert!(real.is_ok());
        assert!(matches!(idle, Err(Stop::Fault(Fault { pass: "ThreadSync", what })) if what.contains("no barrier")));
    }

    #[test]
    fn a_pass_that_panics_is_named() {
        let (stop, _) = run_faulty(|_, _, _| panic!("on purpose"));
        assert!(matches!(stop, Stop::Fault(Fault { pass: "Faulty", what }) if what.contains("on purpose")));
    }
}
