//! The state of a run. The threads of a block go in lock-step: each statement is run by all that reach
//! it, and all of them read before any writes.

mod access;
mod allocate;
mod call;
mod copies;
mod ordering;
mod sanitize;
mod steps;
mod tensor_cores;
mod threads;

use super::Options;
use super::code::{self, Scratch, Slot};
use super::compile::compile;
use super::memory::{DEFINED, Memory, Taint};
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::tir::analysis::traffic::Traffic;
use crate::tir::ir::Module;
use access::Cell;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use threads::Kernel;

/// The most bytes that all allocations, or the registers of a block, may take.
const MAX_BYTES: usize = Tensor::MAX_BYTES;

/// One call of a function.
#[derive(Clone)]
pub struct Frame {
    registers: Vec<(Scalar, Taint)>,
    /// How far apart two threads' registers are. It is 0 where there is one thread.
    stride: usize,
    /// The memory of each allocation that has been reached.
    sites: Vec<(Scratch, Option<usize>)>,
    /// What each thread has returned.
    results: Vec<Option<Scalar>>,
    has_returned: bool,
    /// In a function that threads call together, which have left the kernel. The others are all still in it.
    exited: Option<Vec<bool>>,
    /// The sizes that the caller launched it with.
    launched: [Option<i128>; 6],
}

impl Frame {
    /// For a call at `span` that has `depth` others around it, which are taken to be as large.
    pub fn new(code: &code::Code, depth: usize, span: Span) -> Result<Frame, Diagnostic> {
        if (depth + 1).saturating_mul(code.slots * size_of::<(Scalar, Taint)>()) > MAX_BYTES {
            return Err(Diagnostic::error(Code::LimitExceeded, span, "the variables in use here take more than 1 GiB"));
        }
        Ok(Frame {
            registers: vec![(Scalar::Int(0), DEFINED); code.slots],
            stride: 0,
            sites: code.sites.iter().map(|&scratch| (scratch, None)).collect(),
            exited: None,
            results: vec![None],
            has_returned: false,
            launched: [None; 6],
        })
    }

    #[inline]
    pub fn register(&mut self, thread: usize, slot: Slot) -> &mut (Scalar, Taint) {
        &mut self.registers[thread * self.stride + slot]
    }

    /// How many threads have registers here. In a function that one thread called, none has its own.
    pub fn threads(&self) -> usize {
        if self.stride == 0 { 0 } else { self.results.len() }
    }

    fn has_exited(&self, thread: usize) -> bool {
        self.exited.as_ref().map_or_else(|| self.results[thread].is_some(), |exited| exited[thread])
    }

    pub fn result(&mut self, thread: usize) -> &mut Option<Scalar> {
        &mut self.results[if self.stride == 0 { 0 } else { thread }]
    }
}

pub struct Machine<'m> {
    pub module: &'m Module,
    code: FxHashMap<usize, Rc<code::Code>>,
    pub options: Options,
    pub memories: Vec<Memory>,
    kernel: Option<Kernel>,
    /// That of the value being computed.
    pub taint: Taint,
    /// The reads of memory that was never written. Each is reported only if its value comes to matter.
    undefined: Vec<(Span, Option<Diagnostic>)>,
    reported: FxHashSet<[Span; 2]>,
    pub findings: Vec<Diagnostic>,
    /// The accesses that the sanitizer has seen.
    sites: Vec<Span>,
    parallel: ordering::ParallelLoops,
    copies: copies::Copies,
    depth: usize,
    /// What the kernels' accesses have cost, if that is wanted.
    pub traffic: Option<Traffic>,
    /// Where the stores of one statement wait until every thread has read.
    pending: Vec<(usize, Cell, (Scalar, Taint))>,
}

impl<'m> Machine<'m> {
    pub fn new(module: &'m Module, options: Options) -> Self {
        let (memories, undefined, findings, pending) = Default::default();
        Machine {
            module,
            code: FxHashMap::default(),
            options,
            memories,
            kernel: None,
            taint: DEFINED,
            undefined,
            reported: FxHashSet::default(),
            findings,
            sites: Vec::new(),
            parallel: Default::default(),
            copies: Default::default(),
            depth: 0,
            traffic: None,
            pending,
        }
    }

    pub fn code(&mut self, function: usize) -> Rc<code::Code> {
        self.code
            .entry(function)
            .or_insert_with(|| Rc::new(compile(self.module, &self.module.functions[function])))
            .clone()
    }

    pub fn in_thread(&self, error: Diagnostic, thread: usize) -> Diagnostic {
        let Some(kernel) = &self.kernel else { return error };
        let ([x, y, z], [a, b, c]) = (kernel.coordinates(thread), kernel.block);
        error.note(format!("in thread ({x}, {y}, {z}) of block ({a}, {b}, {c})"))
    }
}
