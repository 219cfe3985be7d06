//! Runs a program on seeded inputs before and after each pass, and compares the results.

use super::{Invocation, Program};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::interp::{relay, tir};
use crate::relay::ty::Type;
use crate::tir::analysis::signature::{is_lowered, signature};
use crate::tir::analysis::{calls, device};
use crate::tir::ir::Function;
use crate::tir::visit::for_each_expr;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const SEEDS: [u64; 2] = [1, 2];
/// How many statements or calls one run may take. A longer program is not validated.
pub(super) const FUEL: u64 = 40_000_000;

/// How far a float may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    Exact,
    /// As far as rounding in its own type would take it.
    Rounding,
    /// As far as rounding to 16 bits would, whatever its own type.
    HalfRounding,
}

impl Tolerance {
    /// For a change in how `program` rounds. A value that was once a half float stays no more precise than one.
    pub fn of(program: &Program) -> Tolerance {
        let mut has_halves = false;
        let mut note = |dtype: DType| has_halves |= dtype.is_float() && dtype.bits < 32;
        match program {
            Program::Tir(module) => {
                module.functions.iter().for_each(|function| for_each_expr(&function.body, |expr| note(expr.dtype)))
            }
            Program::Relay(module) => {
                for node in module.defs.iter().flat_map(|def| def.graph.nodes()) {
                    if let Type::Tensor(tensor) = &node.ty {
                        note(tensor.dtype);
                    }
                }
            }
        }
        if has_halves { Tolerance::HalfRounding } else { Tolerance::Rounding }
    }

    /// As a part of the largest value in a tensor of this type.
    fn share(self, dtype: DType) -> f64 {
        match self {
            Tolerance::Exact => 0.0,
            Tolerance::Rounding if dtype.bits >= 32 => 1e-3,
            _ => 2e-2,
        }
    }
}

type Results = Vec<(String, Tensor)>;

pub struct Validator {
    entries: Vec<Entry>,
    /// The program that gave the entries their results.
    last: Program,
    /// The shared memory that has had its barriers inserted.
    synchronized: tir::AsWritten,
}

/// A function that can be run.
struct Entry {
    name: Arc<str>,
    results: Results,
    /// What it took when its parameters last said so.
    signature: Option<Function>,
    /// Whether the sanitizer found nothing in it before any barrier was inserted.
    is_clean: bool,
}

fn entries(program: &Program) -> Vec<Arc<str>> {
    match program {
        Program::Tir(module) => {
            let called = calls::called(module);
            let outermost = module
                .functions
                .iter()
                .filter(|function| !device::is_kernel(function) && !called.contains(&function.name));
            outermost.map(|function| function.name.clone()).collect()
        }
        Program::Relay(module) => module
            .defs
            .iter()
            .filter(|def| &*def.name == "main" || module.def("main").is_none())
            .map(|def| def.name.clone())
            .collect(),
    }
}

/// A program to run, with the place of each TIR function.
struct Indexed<'p> {
    program: &'p Program,
    places: FxHashMap<&'p Arc<str>, usize>,
}

impl<'p> Indexed<'p> {
    fn new(program: &'p Program) -> Self {
        let places = if let Program::Tir(module) = program { module.positions() } else { FxHashMap::default() };
        Indexed { program, places }
    }
}

impl Entry {
    /// It gives nothing if the program has no such function.
    fn observe(&mut self, indexed: &Indexed, sanitize: Option<tir::AsWritten>) -> Option<Result<Results, Diagnostic>> {
        let once = |seed: u64| match indexed.program {
            Program::Tir(module) => {
                let index = *indexed.places.get(&self.name)?;
                let function = &module.functions[index];
                let earlier = self.signature.take().filter(|_| is_lowered(function));
                let signature = self.signature.insert(earlier.unwrap_or_else(|| signature(function)));
                let as_written = sanitize.unwrap_or_default();
                let options = tir::Options { sanitize: sanitize.is_some(), as_written, seed: Some(seed), fuel: FUEL };
                let (results, problems) =
                    tir::run(module, index, signature, &vec![None; signature.params.len()], options);
                Some(problems.into_iter().find(Diagnostic::is_error).map_or(Ok(results), Err))
            }
            Program::Relay(module) => {
                let args = relay::made_up_args(module.def(&self.name)?, seed);
                Some(
                    args.and_then(|args| relay::run(module, &self.name, args, FUEL / 100))
                        .map(|result| result.tensors()),
                )
            }
        };
        let runs: Result<Option<Vec<Results>>, Diagnostic> =
            SEEDS.into_iter().map(once).map(Option::transpose).collect();
        runs.map(|runs| Some(runs?.concat())).transpose()
    }
}

pub(super) fn not_validated(mut why: Diagnostic, entry: &str, when: &str) -> Diagnostic {
    why.message = format!("`{entry}` cannot be run {when}, so it is not validated: {}", why.message);
    why.into_warning()
}

impl Validator {
    /// It adds a warning to `notes` for each function that cannot be run.
    pub fn new(program: &Program, notes: &mut Vec<Diagnostic>) -> Validator {
        let names = entries(program);
        if names.is_empty() {
            let message = "nothing is validated, since every function is a kernel or is called by another";
            notes.push(Diagnostic::error(Code::Unsupported, Span::NONE, message).into_warning());
        }
        let indexed = Indexed::new(program);
        let start = |name: Arc<str>| {
            let mut entry = Entry { name, results: Vec::new(), signature: None, is_clean: false };
            let outcome = entry.observe(&indexed, None)?;
            entry.results =
                outcome.map_err(|why| notes.push(not_validated(why, &entry.name, "on made-up inputs"))).ok()?;
            Some(entry)
        };
        let entries = names.into_iter().filter_map(start).collect();
        Validator { entries, last: program.clone(), synchronized: tir::AsWritten::default() }
    }

    /// Lock-step hides a missing barrier, so once barriers are inserted the sanitizer judges them.
    fn synchronize(&mut self, scope: &str, notes: &mut Vec<Diagnostic>) {
        let was_off = self.synchronized == tir::AsWritten::default();
        self.synchronized.fixed |= scope == "shared";
        self.synchronized.dynamic |= scope == "shared.dyn";
        let last = Indexed::new(&self.last);
        for entry in self.entries.iter_mut().filter(|_| was_off && scope.starts_with("shared")) {
            match entry.observe(&last, Some(tir::AsWritten::default())) {
                Some(Err(why)) => {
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
        program: &Program,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        let (pass, scope) = (invocation.pass, invocation.synchronized_scope());
        match scope {
            Some(scope) => self.synchronize(scope, notes),
            None if self.last.difference(program).is_none() => return Ok(()),
            None => {}
        }
        self.rerun(pass.name, pass.changes_floats, program, notes)
    }

    /// As [`Validator::after`], for a pass that is not irc's. Nothing says which of those may change floats, so all may.
    pub fn compare(&mut self, pass: &str, program: &Program, notes: &mut Vec<Diagnostic>) -> Result<(), String> {
        if self.last.difference(program).is_none() { Ok(()) } else { self.rerun(pass, true, program, notes) }
    }

    /// Whether any function can still be run.
    pub fn is_running(&self) -> bool {
        !self.entries.is_empty()
    }

    /// As [`Validator::after`], by a name. With `is_loose`, floats may differ by rounding.
    pub(super) fn rerun(
        &mut self,
        pass: &str,
        is_loose: bool,
        program: &Program,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<(), String> {
        let tolerance = if is_loose { Tolerance::of(&self.last) } else { Tolerance::Exact };
        self.last = program.clone();
        let indexed = Indexed::new(program);
        for mut entry in std::mem::take(&mut self.entries) {
            let name = entry.name.clone();
            match entry.observe(&indexed, entry.is_clean.then_some(self.synchronized)) {
                None => {}
                Some(Err(why)) if matches!(why.code, Code::Unsupported | Code::LimitExceeded) => {
                    notes.push(not_validated(why, &name, &format!("after {pass}")))
                }
                Some(Err(why)) => {
                    let what = format!("left `{name}` with a fault: {}", why.message);
                    notes.push(why.note(format!("this is in the result of the pass {pass}, not in your program")));
                    return Err(what);
                }
                Some(Ok(results)) => {
                    compare(&entry.results, &results, tolerance)
                        .map_err(|how| format!("changed a result of `{name}`: {how}"))?;
                    self.entries.push(Entry { results, ..entry });
                }
            }
        }
        Ok(())
    }
}

/// The error names the first element that differs.
pub fn compare(before: &Results, after: &Results, tolerance: Tolerance) -> Result<(), String> {
    if before.len() != after.len() {
        return Err("it has another number of tensors".to_owned());
    }
    for ((name, old), (new_name, new)) in before.iter().zip(after) {
        if (name, old.dtype(), old.shape()) != (new_name, new.dtype(), new.shape()) {
            return Err(format!(
                "`{name}`, a {} {:?}, is now `{new_name}`, a {} {:?}",
                old.dtype(),
                old.shape(),
                new.dtype(),
                new.shape()
            ));
        }
        let largest =
            old.scalars().map(|value| value.as_f64().abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
        let allowed = largest * tolerance.share(old.dtype());
        let agree = |pair: (Scalar, Scalar)| match pair {
            (Scalar::Float(a), Scalar::Float(b)) => a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= allowed,
            (a, b) => a == b,
        };
        if let Some(position) = old.scalars().zip(new.scalars()).position(|pair| !agree(pair)) {
            let shape = old.shape();
            let element: Vec<usize> = (0..shape.len())
                .map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
                .collect();
            return Err(format!("`{name}{element:?}` was {} and is now {}", old.get(position), new.get(position)));
        }
    }
    Ok(())
}
