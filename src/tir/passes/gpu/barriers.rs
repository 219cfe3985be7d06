//! Puts barriers in a kernel, so that its threads give the results that they would in lock-step.
//!
//! Each body is a list of steps, and a barrier goes just before the first step that clashes with an
//! access made since the last one. Statements are numbered in the order of a walk.

use super::hazards::{BarrierPolicy, Pending, PendingAccess, Summary};
use super::marks::{self, Mark};
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::tir::analysis::accesses::Accesses;
use crate::tir::analysis::addresses::{AddressFinder, Definition, FlatAccess};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::overlap::{Question, Solver};
use crate::tir::analysis::uniform::{Uniformity, block_shape, thread_axis};
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::emit::{self, barrier_scope};
use crate::tir::ir::*;
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// No GPU has more threads than this along an axis.
const MAX_THREADS: i128 = 1024;

/// `kernel` with the barriers that `policy` asks for.
pub fn insert(kernel: &Stmt, origins: &Origins, policy: BarrierPolicy) -> Result<Stmt, Vec<Diagnostic>> {
    let accesses =
        Accesses::without_scopes(std::slice::from_ref(kernel), |each| each.usage.may_read() || each.usage.may_write());
    if !accesses.iter().any(|access| (policy.guards)(origins.get(access.place.pointer()))) {
        return Ok(kernel.clone());
    }
    let mut finder = AddressFinder::new(origins, policy.guards);
    finder.around.locals = Some(Vec::new());
    let lanes = block_shape(kernel).map(|extent| {
        let lane = Var::new("thread", Type::Prim(DType::INT32), Span::NONE);
        let count = extent.as_int().unwrap_or(Analyzer::default().bounds(&extent).max.min(MAX_THREADS));
        finder.around.define(&lane, Definition { depth: 0, values: Interval::new(0, count - 1) });
        lane
    });
    let (solver, marks, in_flight, errors) = Default::default();
    let uniformity = Uniformity::of(kernel);
    let mut planner = Planner {
        policy,
        finder,
        uniformity,
        lanes,
        solver,
        marks,
        in_flight,
        errors,
        count: 0,
        open_binders: 0,
        divergence: None,
        is_trusting: false,
    };
    planner.sequence(Vec::new(), &kernel.clone().into(), Repeat::Once);
    if !planner.errors.is_empty() {
        return Err(planner.errors);
    }
    Ok(marks::apply(kernel, &planner.marks, policy.scope))
}

/// One step of a body: a statement, or what a loop or a branch reads before its own body runs.
struct SequenceItem {
    /// Where a barrier before this step would go; `None` if there is no such place.
    mark: Option<Mark>,
    summary: Summary,
}

#[derive(Clone, Copy)]
enum Repeat<'s> {
    Once,
    /// A `for` loop, with the variable that tells its iterations apart if it has one.
    For(Option<&'s Var>),
    /// A `while` loop, with the number of its statement and its condition.
    While(usize, &'s Expr),
}

struct Planner<'p> {
    policy: BarrierPolicy<'p>,
    finder: AddressFinder<'p>,
    uniformity: Uniformity,
    /// The index of a thread along each axis.
    lanes: [Var; 3],
    solver: Solver,
    marks: FxHashSet<Mark>,
    /// The writes of asynchronous copies, which land as late as the next wait.
    in_flight: Vec<PendingAccess>,
    errors: Vec<Diagnostic>,
    /// The number of statements that have been reached.
    count: usize,
    /// The number of scopes that the statements of the current body have left open.
    open_binders: usize,
    /// What keeps some threads from the current statement.
    divergence: Option<Span>,
    /// Whether the current statement says that it has all its barriers.
    is_trusting: bool,
}

impl Planner<'_> {
    fn take(&mut self) -> Vec<PendingAccess> {
        self.finder.touches.drain(..).map(|touch| PendingAccess { touch: Rc::new(touch), swapped_at: None }).collect()
    }

    fn reads<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<PendingAccess> {
        exprs.into_iter().for_each(|expr| Accesses::of_expr(expr).replay(&mut self.finder));
        self.take()
    }

    /// A clash with `pending`, which is from an earlier iteration of the innermost loop if `carried` says so.
    fn clash(
        &mut self,
        pending: &Pending,
        uses: &[PendingAccess],
        carried: Repeat,
        is_generous: bool,
    ) -> Option<[Rc<FlatAccess>; 2]> {
        (!self.is_trusting).then_some(())?;
        let around = &self.finder.around;
        let (depth, iteration) = match carried {
            Repeat::Once => (around.depth(), None),
            Repeat::For(var) => (around.depth() - 1, var),
            Repeat::While(..) => (around.depth() - 1, None),
        };
        let uniformity = Some(&self.uniformity);
        let question = Question { around, lanes: &self.lanes, uniformity, depth, iteration, shift: 0 };
        pending.clash(uses, &self.policy, is_generous && self.divergence.is_none(), &mut self.solver, question)
    }

    /// Asks for a barrier between two accesses.
    fn part(&mut self, [earlier, later]: [Rc<FlatAccess>; 2], mark: Option<Mark>) {
        self.marks.extend(mark);
        let Some(cause) = self.divergence else { return };
        let (this, other) =
            (["read", "write"][usize::from(later.is_write)], ["read", "write"][usize::from(earlier.is_write)]);
        let message =
            format!("this {this} of `{}` needs a barrier, but only some threads of a block get here", later.name);
        let error = Diagnostic::error(Code::DivergentBarrier, later.span.or(cause), message)
            .label(earlier.span, format!("another thread may {other} the same element here"))
            .label(cause, "threads differ on this")
            .help("put the two accesses under separate tests, so that every thread passes between them");
        self.errors.push(error);
    }

    /// Plans `body`, which follows the accesses `first`.
    fn sequence(&mut self, first: Vec<PendingAccess>, body: &Body, repeat: Repeat) -> Summary {
        let mut steps = vec![SequenceItem { mark: None, summary: Summary::of(first) }];
        self.steps(body, &mut steps);
        if let Repeat::While(number, condition) = repeat {
            steps.push(SequenceItem { mark: Some(Mark::AtEnd(number)), summary: Summary::of(self.reads([condition])) });
        }
        let mut pending = Pending::default();
        for step in &steps {
            if let Some(pair) = self.clash(&pending, &step.summary.head, Repeat::Once, true) {
                self.part(pair, step.mark);
                pending.clear();
            } else if step.summary.always_waits {
                pending.clear();
            }
            pending.extend(&step.summary.tail);
        }
        for step in steps.iter().skip(1).filter(|_| !matches!(repeat, Repeat::Once)) {
            if step.mark.is_some_and(|mark| self.marks.contains(&mark)) {
                break;
            }
            if let Some(pair) = self.clash(&pending, &step.summary.head, repeat, true) {
                self.part(pair, step.mark);
                break;
            }
            if step.summary.always_waits {
                break;
            }
        }
        let mut whole = Summary::default();
        for step in steps {
            if step.mark.is_some_and(|mark| self.marks.contains(&mark)) {
                whole.then(Summary::barrier());
            }
            whole.then(step.summary);
        }
        whole
    }

    fn steps(&mut self, body: &Body, steps: &mut Vec<SequenceItem>) {
        let outer = std::mem::take(&mut self.open_binders);
        with_stack(|| body.iter().for_each(|stmt| self.step(stmt, steps)));
        (0..std::mem::replace(&mut self.open_binders, outer)).for_each(|_| self.finder.around.leave());
    }

    fn given<T>(&mut self, fact: Fact, work: impl FnOnce(&mut Self) -> T) -> T {
        self.finder.around.enter();
        self.finder.around.learn(fact);
        let result = work(self);
        self.finder.around.leave();
        result
    }

    fn step(&mut self, stmt: &Stmt, steps: &mut Vec<SequenceItem>) {
        let number = self.count;
        self.count += 1;
        let mark = Some(Mark::Before(number));
        let (outer, own) = (self.divergence, self.uniformity.divergence(stmt, &mut self.finder.around.analyzer));
        self.divergence = outer.or(own);
        let summary = match (&stmt.kind, launched(stmt)) {
            (_, Some((var, tag, range, body))) if !is_virtual_thread(tag) => {
                self.finder.around.enter();
                let around = &mut self.finder.around;
                match thread_axis(tag) {
                    Some(axis) => around.launch(var, &range, &self.lanes[axis]),
                    None => around.fix(var, &range),
                }
                let narrow = own.map(|_| self.sequence(Vec::new(), body, Repeat::Once));
                if narrow.is_none() {
                    self.steps(body, steps);
                }
                self.finder.around.leave();
                narrow
            }
            (_, Some((var, _, range, body))) => Some(self.for_loop(var, &range, body)),
            (StmtKind::For(node), _) => Some(self.for_loop(&node.var, &node.range, &node.body)),
            (StmtKind::While { condition, body }, _) => {
                let first = self.reads([condition]);
                let turn = Var::new("turn", Type::Prim(DType::INT32), Span::NONE);
                let turns = Range::from_extent(emit::int(i32::MAX.into()));
                let repeat = Repeat::While(number, condition);
                let inner = self.given(Fact::Ranges(&turn, &turns), |this| {
                    this.given(Fact::Holds(condition), |this| this.sequence(first.clone(), body, repeat))
                });
                Some(inner.or(Summary::of(first)))
            }
            (StmtKind::If { condition, then, otherwise }, _) => {
                Some(self.branch(condition, then, otherwise, own.is_some()))
            }
            (StmtKind::Attr(attr), _) => self.attr(attr, mark, steps),
            (StmtKind::Scope(body), _) => {
                self.steps(body, steps);
                None
            }
            (StmtKind::Block(_) | StmtKind::Realize { .. }, _) => {
                let error = Diagnostic::error(
                    Code::Unsupported,
                    stmt.span,
                    "barriers cannot be chosen while a kernel has blocks",
                );
                self.errors.push(error.help("run LowerOpaqueBlock and FlattenBuffer first"));
                None
            }
            _ => Some(self.leaf(stmt, number)),
        };
        steps.extend(summary.map(|summary| SequenceItem { mark, summary }));
        self.divergence = outer;
    }

    fn for_loop(&mut self, var: &Var, range: &Range, body: &Body) -> Summary {
        let first = self.reads([&range.min, &range.extent]);
        let repeat = Repeat::For(self.uniformity.agrees_on(&range.min).then_some(var));
        let always_runs = self.finder.around.analyzer.bounds(&range.extent).min > 0;
        let inner = self.given(Fact::Ranges(var, range), |this| this.sequence(first.clone(), body, repeat));
        if always_runs { inner } else { inner.or(Summary::of(first)) }
    }

    fn branch(&mut self, condition: &Expr, then: &Body, otherwise: &Option<Body>, diverges: bool) -> Summary {
        let first = self.reads([condition]);
        let then = self.given(Fact::Holds(condition), |this| this.sequence(first.clone(), then, Repeat::Once));
        let otherwise = match otherwise {
            Some(body) => self.given(Fact::Fails(condition), |this| this.sequence(first, body, Repeat::Once)),
            None => Summary::of(first),
        };
        // In lock-step the threads that take the first branch go first.
        if diverges && let Some(pair) = self.race(&then.tail, &otherwise.head) {
            self.part(pair, None);
        }
        then.or(otherwise)
    }

    fn race(&mut self, earlier: &[PendingAccess], later: &[PendingAccess]) -> Option<[Rc<FlatAccess>; 2]> {
        let mut pending = Pending::default();
        pending.extend(earlier);
        self.clash(&pending, later, Repeat::Once, false)
    }

    /// Plans an attribute's body. Returns `None` if its statements have been added to `steps` instead.
    fn attr(&mut self, attr: &Attr, mark: Option<Mark>, steps: &mut Vec<SequenceItem>) -> Option<Summary> {
        let first = self.reads([&attr.value]);
        if &*attr.key == "double_buffer_write" {
            let (mut summary, depth) = (self.sequence(first, &attr.body, Repeat::Once), self.finder.around.depth());
            summary.tail.iter_mut().filter(|each| each.touch.is_write).for_each(|each| each.swapped_at = Some(depth));
            return Some(summary);
        }
        if &*attr.key == "barriers_placed" && self.policy.merged.is_none() {
            let outer = std::mem::replace(&mut self.is_trusting, true);
            let summary = self.sequence(first, &attr.body, Repeat::Once);
            self.is_trusting = outer;
            return Some(summary);
        }
        steps.push(SequenceItem { mark, summary: Summary::of(first) });
        if &*attr.key == "async_wait_inflight_count" {
            steps.push(SequenceItem { mark: None, summary: self.wait() });
        }
        let start = steps.len();
        self.steps(&attr.body, steps);
        if &*attr.key == "async_scope" {
            steps[start..].iter().flat_map(|step| &step.summary.tail).for_each(|each| self.send(each));
        }
        None
    }

    /// Notes an access of an asynchronous copy.
    fn send(&mut self, access: &PendingAccess) {
        let alike = self.in_flight.iter().filter(|other| other.swapped_at == access.swapped_at);
        if access.touch.is_write && !access.touch.repeats(alike.map(|other| &*other.touch)) {
            self.in_flight.push(access.clone());
        }
    }

    fn wait(&self) -> Summary {
        Summary { tail: self.in_flight.clone(), ..Summary::default() }
    }

    fn leaf(&mut self, stmt: &Stmt, number: usize) -> Summary {
        // A warp's barrier does not wait for the rest of the block.
        if barrier_scope(stmt).is_some_and(|scope| scope != "warp" || self.policy.scope == "warp") {
            return Summary::barrier();
        }
        // The scope that a let or an assertion opens lasts to the end of the body, so it is left open here.
        self.open_binders += Accesses::of(std::slice::from_ref(stmt)).replay_without_closing(&mut self.finder);
        let uses = self.take();
        match (&stmt.kind, uses.split_last()) {
            (StmtKind::Evaluate(call), _) if call.as_call_to(Intrinsic::PtxWaitGroup).is_some() => return self.wait(),
            (StmtKind::Evaluate(call), _) if call.as_call_to(Intrinsic::PtxCpAsync).is_some() => {
                uses.iter().for_each(|each| self.send(each));
            }
            // In lock-step every thread reads before any writes.
            (StmtKind::Store { .. }, Some((write, reads))) if write.touch.is_write && !write.touch.is_by_call => {
                let write = std::slice::from_ref(write);
                if let Some(pair) = self.race(reads, write) {
                    self.part(pair, Some(Mark::Inside(number)));
                    return Summary { head: reads.to_vec(), tail: write.to_vec(), always_waits: true };
                }
            }
            _ => {}
        }
        Summary::of(uses)
    }
}
