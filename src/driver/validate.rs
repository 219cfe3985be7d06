//! Runs a program on the same inputs before and after each pass, and compares the results.

use super::compare::{Coverage, Tolerance, compare_on};
use super::native_kernels::NativeKernels;
use super::table::THREAD_SYNC;
use super::{Given, Invocation, Module, Results, Sample};
use crate::base::{Code, Diagnostic, Span};
use crate::interp::{relay, tir};
use crate::runtime::random::Spread;
use crate::tir::analysis::signature::{is_lowered, signature};
use crate::tir::analysis::{calls, device};
use crate::tir::ir::Function;
use crate::tir::passes::scalar::assumptions;
use crate::tir::raise;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How many statements or calls one run may take. A longer program is not validated.
pub const FUEL: u64 = 40_000_000;

/// The inputs that the user gave for a function.
pub struct Supplied {
    pub entry: Arc<str>,
    pub given: Given,
}

pub struct Validator {
    entries: Vec<Entry>,
    /// The program that gave the entries their results.
    last: Module,
    /// The shared memory that has had its barriers inserted.
    synchronized: tir::AsWritten,
    /// Whether no function has been left out.
    is_whole: bool,
}

/// A function that can be run.
struct Entry {
    name: Arc<str>,
    /// Each with the results that it last gave.
    samples: Vec<(Sample, Results)>,
    /// Whether any of those is more than NaN.
    has_evidence: bool,
    /// What it took when its parameters last said so.
    signature: Option<Function>,
    /// Whether the sanitizer found nothing in it before any barrier was inserted.
    is_clean: bool,
    speed: Speed,
}

/// How the TIR functions that a graph calls are run.
enum Speed {
    /// In the interpreter. irc's own passes are not judged by irc's compiler.
    Interpreted,
    /// In the interpreter, until they take more steps than that is allowed.
    InterpretedIfShort,
    Native(NativeKernels),
}

fn entries(module: &Module) -> Vec<Arc<str>> {
    if let Some(relax) = &module.relax {
        return relax
            .entries()
            .map(|function| function.name.clone())
            .filter(|name| module.def(name).is_some())
            .collect();
    }
    if module.has_graph() {
        let is_entry = |name: &&Arc<str>| &***name == "main" || module.def("main").is_none();
        return module.defs.iter().map(|def| &def.name).filter(is_entry).cloned().collect();
    }
    let called = calls::called(&module.tir);
    let is_outermost = |function: &&Function| !device::is_kernel(function) && !called.contains(&function.name);
    module.tir.functions.iter().filter(is_outermost).map(|function| function.name.clone()).collect()
}

/// The program in the form that can be run. Packing loses the type of a result and may change names, so a function that
/// has been packed takes those from what it was among the `entries`.
fn runnable(program: &Module, entries: &[Entry]) -> Module {
    let mut raised = program.clone();
    raise::module(&mut raised.tir);
    let pairs = raised.tir.functions.iter_mut().zip(&program.tir.functions);
    for (function, _) in pairs.filter(|(_, written)| raise::has_ffi_arguments(written)) {
        let entry = entries.iter().find(|entry| entry.name == function.name);
        let Some(earlier) = entry.and_then(|entry| entry.signature.as_ref()) else { continue };
        function.returns = function.returns.take().and(earlier.returns.clone());
        super::entry::rename_params(function, earlier.params.iter().map(tir::name_of));
    }
    raised
}

/// A program to run, with the place of each TIR function.
struct Indexed<'p> {
    program: &'p Module,
    places: FxHashMap<&'p Arc<str>, usize>,
}

impl<'p> Indexed<'p> {
    fn new(program: &'p Module) -> Self {
        Indexed { program, places: program.tir.positions() }
    }
}

impl Entry {
    /// It gives nothing if the program has no such function.
    fn observe(
        &mut self,
        indexed: &Indexed,
        sample: &Sample,
        sanitize: Option<tir::AsWritten>,
    ) -> Option<Result<Results, Diagnostic>> {
        let Some(&index) = indexed.places.get(&self.name) else {
            return self.observe_graph(indexed.program, sample);
        };
        let module = &indexed.program.tir;
        let function = &module.functions[index];
        let earlier = self.signature.take().filter(|_| is_lowered(function));
        let signature = self.signature.insert(earlier.unwrap_or_else(|| signature(function)));
        Some(sample.call(module, index, signature, sanitize, FUEL))
    }

    fn observe_graph(&mut self, program: &Module, sample: &Sample) -> Option<Result<Results, Diagnostic>> {
        if let Speed::Native(kernels) = &self.speed {
            let shortcut: relay::Shortcut = &|function, args| kernels.call(function, args);
            let run = |args| relay::run_with(program, &self.name, args, FUEL, shortcut);
            return Some(sample.for_def(program.def(&self.name)?).and_then(run).map(|result| result.tensors()));
        }
        let outcome = sample.interpret(program, &self.name, FUEL)?;
        let is_too_long = outcome.as_ref().is_err_and(|why| why.code == Code::LimitExceeded);
        if is_too_long && matches!(self.speed, Speed::InterpretedIfShort) && !program.tir.functions.is_empty() {
            self.speed = Speed::Native(NativeKernels::default());
            return self.observe_graph(program, sample);
        }
        Some(outcome)
    }

    /// A pass may rely on a `T.assume`, so inputs that break one say nothing against it.
    fn broken_assumption(&mut self, program: &Module, sample: &Sample) -> Option<Diagnostic> {
        let mut asserting = program.clone();
        asserting.tir.functions.iter_mut().for_each(assumptions::assert_all);
        self.observe(&Indexed::new(&asserting), sample, None)?.err()
    }

    /// Runs the function for the first time. It adds a warning to `notes` for whatever cannot be validated.
    fn start(
        indexed: &Indexed,
        name: Arc<str>,
        given: Option<&Given>,
        speed: Speed,
        notes: &mut Vec<Diagnostic>,
    ) -> Option<Entry> {
        let sample = |given: Given, seed, spread| match indexed.places.get(&name) {
            Some(&at) => Sample::for_function(&indexed.program.tir, at, given, seed, spread),
            None => Sample::suited(indexed.program, &name, given, seed, spread),
        };
        let mut entry = Entry {
            name: name.clone(),
            samples: Vec::new(),
            has_evidence: false,
            signature: None,
            is_clean: false,
            speed,
        };
        let mut attempt = |sample: Sample| match entry.observe(indexed, &sample, None)? {
            Ok(results) => {
                entry.samples.push((sample, results));
                None
            }
            Err(why) => Some(why),
        };
        let own =
            given.filter(|given| !given.is_empty()).and_then(|given| attempt(sample(given.clone(), 0, Spread::Small)));
        let (small, wide) =
            (attempt(sample(Given::default(), 1, Spread::Small)), sample(Given::default(), 2, Spread::Wide));
        // What cannot run on small inputs may still run on larger sizes, but not on larger values alone.
        let is_worthwhile = small.is_none() || wide.maker.as_ref().is_some_and(|maker| !maker.sizes.is_empty());
        let wide = if is_worthwhile { attempt(wide) } else { small.clone() };
        if small.is_none() && wide.is_some() {
            attempt(sample(Given::default(), 2, Spread::Small));
        }
        notes.extend(own.map(|why| partly_validated(why, &name, "on the inputs that were given")));
        notes.extend(match (small, wide) {
            (Some(why), Some(_)) if entry.samples.is_empty() => Some(not_validated(why, &name, "on made-up inputs")),
            (Some(why), Some(_)) => Some(partly_validated(why, &name, "on made-up inputs")),
            (_, wide) => wide.map(|why| partly_validated(why, &name, "on large values and sizes")),
        });
        let mut coverage = Coverage::default();
        entry.samples.iter().for_each(|(sample, results)| coverage.add(indexed.program, &name, sample, results));
        entry.has_evidence = coverage.has_evidence();
        if let Some(gap) = coverage.gap() {
            let span = indexed.program.span_of(&name)?;
            let message = format!("{gap} on the inputs that were tried, so that much of `{name}` is not validated");
            notes.push(Diagnostic::error(Code::Unsupported, span, message).into_warning());
        }
        (!entry.samples.is_empty()).then_some(entry)
    }
}

/// Whether a run stopped for want of a feature or of fuel, which says nothing against the program.
pub(super) fn is_beyond_interpreter(problem: &Diagnostic) -> bool {
    matches!(problem.code, Code::Unsupported | Code::LimitExceeded)
}

pub(super) fn not_validated(mut why: Diagnostic, entry: &str, when: &str) -> Diagnostic {
    why.message = format!("`{entry}` cannot be run {when}, so it is not validated: {}", why.message);
    why.into_warning()
}

fn partly_validated(mut why: Diagnostic, entry: &str, when: &str) -> Diagnostic {
    why.message = format!("`{entry}` cannot be run {when}, so those are not validated: {}", why.message);
    why.into_warning()
}

impl Validator {
    /// It adds a warning to `notes` for each function that cannot be run.
    pub fn new(program: &Module, supplied: Option<&Supplied>, notes: &mut Vec<Diagnostic>) -> Validator {
        Validator::start(program, supplied, || Speed::Interpreted, notes)
    }

    /// As [`Validator::new`], for passes that are not irc's. The kernels of a large model then run as native code.
    pub(super) fn for_other_passes(program: &Module, notes: &mut Vec<Diagnostic>) -> Validator {
        Validator::start(program, None, || Speed::InterpretedIfShort, notes)
    }

    fn start(
        program: &Module,
        supplied: Option<&Supplied>,
        speed: fn() -> Speed,
        notes: &mut Vec<Diagnostic>,
    ) -> Validator {
        let program = &runnable(program, &[]);
        let (mut names, indexed) = (entries(program), Indexed::new(program));
        let exists = |name: &Arc<str>| program.span_of(name).is_some();
        let chosen = supplied.map(|supplied| &supplied.entry).filter(|name| exists(name) && !names.contains(name));
        names.extend(chosen.cloned());
        if names.is_empty() {
            let message = "nothing is validated, since every function is a kernel or is called by another";
            notes.push(Diagnostic::error(Code::Unsupported, Span::NONE, message).into_warning());
        }
        let count = names.len();
        let start = |name: Arc<str>| {
            let given = supplied.filter(|supplied| supplied.entry == name).map(|supplied| &supplied.given);
            Entry::start(&indexed, name, given, speed(), notes)
        };
        let entries: Vec<Entry> = names.into_iter().filter_map(start).collect();
        let is_whole = entries.iter().filter(|entry| entry.has_evidence).count() == count;
        Validator { entries, last: program.clone(), synchronized: tir::AsWritten::default(), is_whole }
    }

    /// Lock-step hides a missing barrier, so once barriers are inserted the sanitizer judges them.
    fn synchronize(&mut self, scope: &str, notes: &mut Vec<Diagnostic>) {
        let was_off = self.synchronized == tir::AsWritten::default();
        self.synchronized.fixed |= scope == "shared";
        self.synchronized.dynamic |= scope == "shared.dyn";
        let last = Indexed::new(&self.last);
        for entry in self.entries.iter_mut().filter(|_| was_off && scope.starts_with("shared")) {
            let samples: Vec<Sample> = entry.samples.iter().map(|(sample, _)| sample.clone()).collect();
            match samples.iter().find_map(|sample| entry.observe(&last, sample, Some(tir::AsWritten::default()))?.err())
            {
                Some(why) => {
                    let note = format!("no pass is to blame, so the barriers of `{}` are not validated", entry.name);
                    notes.push(why.into_warning().note(note));
                }
                _ => entry.is_clean = true,
            }
        }
    }

    /// The error is the end of a sentence that starts with the pass's name.
    pub fn after(
        &mut self,
        invocation: &Invocation,
        program: &Module,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        let program = &runnable(program, &self.entries);
        let (pass, scope) =
            (invocation.pass, invocation.options_of(&THREAD_SYNC).map(|options| options.storage_scope.0));
        match scope {
            Some(scope) => self.synchronize(scope, notes),
            None if self.last.difference(program).is_none() => return Ok(()),
            None => {}
        }
        self.rerun(pass.name, pass.changes_floats, program, notes)
    }

    /// As [`Validator::after`], for a pass that is not irc's. Nothing says which of those may change floats, so all may.
    /// It has inserted the barriers for the `scopes` of memory.
    pub fn compare(
        &mut self,
        pass: &str,
        scopes: &[&str],
        program: &Module,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        let program = &runnable(program, &self.entries);
        scopes.iter().for_each(|scope| self.synchronize(scope, notes));
        if scopes.is_empty() && self.last.difference(program).is_none() {
            Ok(())
        } else {
            self.rerun(pass, true, program, notes)
        }
    }

    /// As [`Validator::after`], for a step of a schedule.
    pub(super) fn after_step(
        &mut self,
        step: &str,
        is_loose: bool,
        program: &Module,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        self.rerun(step, is_loose, &runnable(program, &self.entries), notes)
    }

    /// Whether any function can still be run, and gives more than NaN.
    pub fn is_running(&self) -> bool {
        self.entries.iter().any(|entry| entry.has_evidence)
    }

    /// Whether that is so of every function.
    pub fn is_whole(&self) -> bool {
        self.is_whole && self.is_running()
    }

    /// As [`Validator::after`], by a name. With `is_loose`, floats may differ by rounding.
    pub(super) fn rerun(
        &mut self,
        pass: &str,
        is_loose: bool,
        program: &Module,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        let tolerance = if is_loose { Tolerance::of(&self.last) } else { Tolerance::Exact };
        let earlier = std::mem::replace(&mut self.last, program.clone());
        let indexed = Indexed::new(program);
        for mut entry in std::mem::take(&mut self.entries) {
            let (name, samples) = (entry.name.clone(), std::mem::take(&mut entry.samples));
            let mut lost = None;
            for (sample, old) in samples {
                match entry.observe(&indexed, &sample, entry.is_clean.then_some(self.synchronized)) {
                    None => {
                        lost = Some(Diagnostic::error(Code::Unsupported, Span::NONE, "it is no longer in the module"))
                    }
                    Some(Err(why)) if is_beyond_interpreter(&why) => lost = Some(why),
                    Some(outcome) => {
                        let agreed = outcome.map(|new| compare_on(&sample, &old, &new, tolerance).map(|()| new));
                        match agreed {
                            Ok(Ok(results)) => entry.samples.push((sample, results)),
                            _ if let Some(why) = entry.broken_assumption(&earlier, &sample) => lost = Some(why),
                            Ok(Err(how)) => return Err(format!("changed a result of `{name}`: {how}")),
                            Err(why) => {
                                let what = format!("left `{name}` with a fault: {}", why.message);
                                let place = format!("this is in the result of the pass {pass}, not in your program");
                                notes.push(why.note(place));
                                return Err(what);
                            }
                        }
                    }
                }
            }
            let is_left_out = entry.samples.is_empty();
            notes.extend(lost.map(|why| match is_left_out {
                true => not_validated(why, &name, &format!("after {pass}")),
                false => partly_validated(why, &name, &format!("after {pass} on some of its inputs")),
            }));
            self.is_whole &= !is_left_out;
            self.entries.extend((!is_left_out).then_some(entry));
        }
        Ok(())
    }
}
