//! Follows a function with no data, to find races, overruns and reads of what was never written.
//!
//! Indices and conditions are evaluated for all the threads of a few blocks, and for a few iterations of each loop.
//! Whatever depends on data, or is passed over, only makes less known. So each finding has a witness that was evaluated,
//! and the work does not grow with the tensors. It shares no evaluation with the sanitizer, which tests it.

mod bounds;
mod eval;
mod loops;
mod memory;
mod races;
mod sizes;
mod skip;
mod steps;
mod threads;
mod value;

pub use races::Race;

use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::signature::is_packed;
use crate::tir::analysis::traffic::{Cost, Traffic};
use crate::tir::analysis::writes::Writes;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use memory::Memory;
use rustc_hash::FxHashMap;
use sizes::Sizes;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::OnceLock;
use value::{Column, Value};

/// The work that one trial aims to stay within, in operations of one thread. It takes about two milliseconds.
const BUDGET: usize = 600_000;
/// Code with no loops cannot be sampled, so a trial may go this far past its budget before it stops.
const MAX_WORK: usize = 8 * BUDGET;

/// The functions that calls are followed into.
pub struct Callees<'m> {
    module: &'m Module,
    /// By name, and by symbol.
    tables: OnceLock<[FxHashMap<&'m Name, &'m Function>; 2]>,
}

impl<'m> Callees<'m> {
    pub fn of(module: &'m Module) -> Self {
        Callees { module, tables: OnceLock::new() }
    }

    fn find<'e>(&self, callee: &Callee, args: &'e [Expr]) -> Option<(&'m Function, &'e [Expr])> {
        let [by_name, by_symbol] = self.tables.get_or_init(|| {
            let whole = || self.module.functions.iter().filter(|own| self.module.is_whole(own) && !is_packed(own));
            let symbols = whole().filter_map(|function| Some((function.global_symbol()?, function)));
            [whole().map(|function| (&function.name, function)).collect(), symbols.collect()]
        });
        match (callee, args) {
            (Callee::Function(name), _) => Some((by_name.get(name)?, args)),
            (Callee::Intrinsic(Intrinsic::CallPacked | Intrinsic::CallExtern), [symbol, args @ ..]) => {
                let ExprKind::Str(symbol) = &symbol.kind else { return None };
                Some((by_symbol.get(symbol)?, args))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether shared memory has only the barriers that are written, and not those that ThreadSync would add.
    pub as_written: bool,
    /// Whether a statement's reads of shared memory come before its writes, as irc's ThreadSync makes them. It warns of
    /// that itself.
    pub splits_statements: bool,
    /// A statement that is taken to have a barrier ahead of it, to try out a fix.
    pub barrier_before: Option<Span>,
}

#[derive(Default)]
pub struct Findings {
    pub races: Vec<Race>,
    /// Overruns that only some sizes show.
    pub sized: Vec<Diagnostic>,
    pub others: Vec<Diagnostic>,
    /// Whether it stopped short for want of time.
    pub is_cut_short: bool,
}

/// Why a trial has ended early.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// An assertion or an assumption rules these sizes out.
    Rejected,
    /// Nothing more is certain, or the program has failed.
    Lost,
}

/// A function that is being followed.
struct Frame<'m> {
    function: &'m Function,
    writes: Rc<Writes>,
    /// What each thread has returned. It is empty until one does.
    results: Vec<Option<Value>>,
}

struct Probe<'m> {
    callees: &'m Callees<'m>,
    options: Options,
    sizes: Sizes,
    frames: Vec<Frame<'m>>,
    /// The value of each variable, with a column for each lane of a vector.
    vars: FxHashMap<Var, smallvec::SmallVec<[Column; 1]>>,
    memories: Vec<Memory>,
    /// The memory of each allocation that has been reached.
    allocations: FxHashMap<Var, u32>,
    /// The threads of a block, or 1 outside a kernel.
    width: usize,
    kernel: Option<threads::Kernel>,
    order: races::Order,
    vectorized: Option<races::Vectorized>,
    /// The reads of what was never written. Each is reported only if its value comes to matter.
    undefined: Vec<(Span, Option<Diagnostic>)>,
    summaries: FxHashMap<*const StmtNode, Rc<skip::Summary>>,
    /// The stores that each `T.ptx_cp_async` stands for.
    copies: FxHashMap<*const StmtNode, Rc<[Stmt]>>,
    /// The work done, and the work at which the current loop or block should be over.
    work: usize,
    deadline: usize,
    /// How many serial loops are around the current statement, inside its kernel.
    loop_depth: usize,
    end: Option<End>,
    traffic: Option<Traffic>,
    found: Findings,
}

impl<'m> Probe<'m> {
    fn new(callees: &'m Callees<'m>, options: Options, sizes: Sizes) -> Self {
        let (frames, vars, memories, allocations, order, undefined, summaries, copies, found) = Default::default();
        Probe {
            callees,
            options,
            sizes,
            frames,
            vars,
            memories,
            allocations,
            width: 1,
            kernel: None,
            order,
            vectorized: None,
            undefined,
            summaries,
            copies,
            work: 0,
            deadline: BUDGET,
            loop_depth: 0,
            end: None,
            traffic: None,
            found,
        }
    }

    fn follow(mut self, function: &'m Function) -> Self {
        self.frames.push(Frame { function, writes: Rc::new(Writes::of(function)), results: Vec::new() });
        self.bind_arguments(function);
        self.body(&function.body, &[0]);
        self
    }

    /// Counts an operation of some threads. The constant stands for the cost of getting to it.
    fn spend(&mut self, threads: usize) {
        self.work += threads + 12;
        if self.work > MAX_WORK {
            (self.end, self.found.is_cut_short) = (Some(End::Lost), true);
        }
    }

    fn stop(&mut self) {
        self.end.get_or_insert(End::Lost);
    }

    /// Adds a finding, unless its place has one of that kind.
    fn report(&mut self, finding: Diagnostic) {
        if !self.found.others.iter().any(|known| (known.code, known.span) == (finding.code, finding.span)) {
            self.found.others.push(finding);
        }
    }
}

/// The trial with the first sizes that the function's assertions allow.
fn trial<'m>(function: &'m Function, start: impl Fn(Sizes) -> Probe<'m>) -> Option<Probe<'m>> {
    let mut trials = Sizes::to_try(function).into_iter().map(|sizes| start(sizes).follow(function));
    trials.find(|probe| probe.end != Some(End::Rejected))
}

/// Whether the function has anything of which the other checks cannot judge.
fn is_worthwhile(function: &Function) -> bool {
    let is_open = |size: &Expr| size.as_int().is_none();
    function.buffers().any(|buffer| buffer.shape.iter().any(is_open))
        || function.body.contains(&mut |stmt| match &stmt.kind {
            StmtKind::For(node) => !node.kind.is_sequential(),
            StmtKind::Block(block) => !block.allocs.is_empty(),
            kind => matches!(kind, StmtKind::Launch(_) | StmtKind::Allocate(_) | StmtKind::Evaluate(_)),
        })
}

pub fn findings<'m>(function: &'m Function, callees: &'m Callees<'m>, options: Options) -> Findings {
    if is_packed(function) || !is_worthwhile(function) {
        return Findings::default();
    }
    let start = |sizes| Probe::new(callees, options, sizes);
    let mut found = trial(function, start).map(|probe| probe.found).unwrap_or_default();
    if let Some(sizes) = Sizes::to_overflow(function).filter(|_| found.sized.is_empty()) {
        let overruns = start(sizes).follow(function).found.sized.into_iter();
        found.sized.extend(overruns.filter(|each| each.code == Code::OutOfBounds && !each.notes.is_empty()));
    }
    found
}

/// What the accesses of a function's kernels cost, in the blocks and the iterations that are followed.
pub fn traffic(function: &Function, module: &Module) -> BTreeMap<Span, Cost> {
    let callees = Callees::of(module);
    let start = |sizes| Probe { traffic: Some(Traffic::default()), ..Probe::new(&callees, Options::default(), sizes) };
    trial(function, start).and_then(|probe| probe.traffic).map(Traffic::costs).unwrap_or_default()
}
