//! Runs TIR at any stage, blocks included, without lowering it.

mod code;
mod compile;
mod eval;
mod inputs;
mod intrinsics;
mod machine;
mod matrices;
mod memory;
mod missing;
mod packed;
mod races;

pub use inputs::complete;
pub use missing::missing_inputs;

use crate::base::{Diagnostic, Span, Tensor};
use crate::tir::analysis::signature::is_lowered;
use crate::tir::analysis::traffic::{Cost, Traffic};
use crate::tir::ir::{Function, Module, Name, Param};
use eval::Outcome;
use inputs::Bound;
use machine::Machine;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The name of what a function returns, among its results.
pub const RESULT: &str = "result";

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether to look for races, divergent barriers and reads of what was never written.
    pub sanitize: bool,
    pub as_written: AsWritten,
    /// How many statements it may run, counting each thread's.
    pub fuel: u64,
}

impl Options {
    /// A run without the sanitizer.
    pub fn plain(fuel: u64) -> Options {
        Options { sanitize: false, as_written: AsWritten::default(), fuel }
    }
}

/// The kinds of shared memory for which only the barriers in the program count. For the others, the
/// sanitizer takes every two statements to have one between them, as they may once barriers are inserted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct AsWritten {
    pub fixed: bool,
    pub dynamic: bool,
}

/// The name that an input or a result has for this parameter.
pub fn name_of(param: &Param) -> &Name {
    param.buffer.as_ref().map_or(&param.var.name, |buffer| &buffer.name)
}

/// Calls the function at `entry`, with a tensor for each parameter of its `signature`, or none for zeros. It gives each
/// buffer as it ends, and what the function returns as `result`, unless there is an error among the diagnostics.
pub fn run(
    module: &Module,
    entry: usize,
    signature: &Function,
    given: &[Option<Tensor>],
    options: Options,
) -> (Vec<(String, Tensor)>, Vec<Diagnostic>) {
    let Ran { results, findings, .. } = run_counted(module, entry, signature, given, options);
    (results, findings)
}

/// As [`run`], and gives what each access in its kernels has cost.
pub fn profile(
    module: &Module,
    entry: usize,
    signature: &Function,
    given: &[Option<Tensor>],
) -> Outcome<BTreeMap<Span, Cost>> {
    let mut machine = Machine::new(module, Options::plain(u64::MAX));
    machine.traffic = Some(Traffic::default());
    call(&mut machine, entry, signature, given).map(|_| machine.traffic.map(Traffic::costs).unwrap_or_default())
}

pub(super) struct Ran {
    pub results: Vec<(String, Tensor)>,
    pub findings: Vec<Diagnostic>,
    pub fuel_left: u64,
}

/// As [`run`], for a caller that goes on with the same fuel.
pub(super) fn run_counted(
    module: &Module,
    entry: usize,
    signature: &Function,
    given: &[Option<Tensor>],
    options: Options,
) -> Ran {
    let mut machine = Machine::new(module, options);
    let results = call(&mut machine, entry, signature, given);
    let results = results.map_err(|error| machine.findings.push(error)).unwrap_or_default();
    Ran { results, fuel_left: machine.options.fuel, findings: machine.findings }
}

fn call(
    machine: &mut Machine,
    entry: usize,
    signature: &Function,
    given: &[Option<Tensor>],
) -> Outcome<Vec<(String, Tensor)>> {
    let callee = &machine.module.functions[entry];
    let (function, code) = match is_lowered(callee) {
        true => (signature, Rc::new(compile::compile(machine.module, signature))),
        false => (callee, machine.code(entry)),
    };
    // The buffers become the machine's first memories.
    let Bound { mut frame, arguments, tensors: mut results } = inputs::bind(machine, function, &code, given, None)?;
    let returned = if is_lowered(callee) {
        machine.call_lowered(entry, &arguments, 0)?
    } else {
        machine.run(&mut frame, &code.body, &[0])?;
        *frame.result(0)
    };
    for ((_, tensor), memory) in results.iter_mut().zip(&machine.memories) {
        tensor.elements_mut::<u8>().copy_from_slice(&memory.bytes);
    }
    let returned = function.returns.as_ref().zip(returned).filter(|_| results.iter().all(|(name, _)| name != RESULT));
    let returned = returned.and_then(|(ty, value)| Tensor::from_scalars(ty.dtype(), Vec::new(), [value]).ok());
    results.extend(returned.map(|tensor| (RESULT.to_owned(), tensor)));
    Ok(results)
}
