//! Compares each access with the earlier ones to its element, by other threads, blocks or iterations.

use super::Probe;
use super::memory::{Located, Sharing};
use super::threads::coordinates;
use super::value::{Thread, Value};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::traffic::WARP;
use crate::tir::ir::*;
use rustc_hash::FxHashMap;

pub struct Race {
    pub diagnostic: Diagnostic,
    /// The memory. Only the first race on each is reported.
    pub memory: Var,
    /// The statement ahead of which a barrier would lie between the two accesses.
    pub barrier_before: Option<Span>,
}

#[derive(Clone, Copy)]
struct Touch {
    span: Span,
    clock: u32,
    /// The block, or the iteration of a parallel loop, as a position in [`Order::tasks`].
    task: u32,
    thread: Thread,
    is_write: bool,
}

/// The accesses to an element that a later one could race with.
#[derive(Default)]
pub struct Shadow {
    write: Option<(Touch, Value)>,
    /// Whether other threads may have written that same value, as all do in a statement outside their loop.
    is_common: bool,
    /// Whether the write is an asynchronous copy that has not been waited for.
    pub is_in_flight: bool,
    /// Two readers are enough: any third thread differs from one of them.
    reads: [Option<Touch>; 2],
}

impl Shadow {
    pub fn land(&mut self, clock: u32) {
        self.is_in_flight = false;
        self.write.iter_mut().for_each(|(touch, _)| touch.clock = clock);
    }
}

/// A statement that is under way.
pub struct Open {
    span: Span,
    began: u32,
    is_reached_by_all: bool,
}

/// Which earlier accesses are known to be over.
#[derive(Default)]
pub struct Order {
    /// It counts statements and barriers.
    pub clock: u32,
    /// When the launch or the parallel loop began, if one is under way.
    concurrent_since: Option<u32>,
    parallel_loop: Span,
    tasks: Vec<[i64; 3]>,
    last_barrier: u32,
    /// When the kernel's own current statement began. ThreadSync can put a barrier there, but none inside a call.
    statement: u32,
    pub open: Vec<Open>,
}

impl Order {
    fn tick(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    pub fn pass_barrier(&mut self) {
        self.last_barrier = self.tick();
    }

    /// Gives `false` if something concurrent is under way already.
    pub fn begin_launch(&mut self) -> bool {
        let is_outermost = self.concurrent_since.is_none();
        self.concurrent_since = self.concurrent_since.or(Some(self.tick()));
        is_outermost
    }

    pub fn begin_parallel(&mut self, span: Span) -> bool {
        let is_outermost = self.begin_launch();
        self.parallel_loop = if is_outermost { span } else { self.parallel_loop };
        is_outermost
    }

    pub fn begin_task(&mut self, position: [i64; 3]) {
        self.tasks.push(position);
    }

    pub fn end_tasks(&mut self) {
        self.concurrent_since = None;
    }
}

/// A `T.vectorized` loop that is under way. Its iterations go together, a statement at a time.
pub struct Vectorized {
    span: Span,
    pub iteration: i64,
    /// By memory, thread and offset: the iteration that wrote an element, its statement and its store.
    writes: FxHashMap<(u32, Thread, i64), (i64, Span, Span)>,
}

impl Vectorized {
    pub fn new(span: Span) -> Vectorized {
        Vectorized { span, iteration: 0, writes: FxHashMap::default() }
    }
}

fn verb(touch: &Touch) -> &'static str {
    if touch.is_write { "written" } else { "read" }
}

impl Probe<'_> {
    pub(super) fn begin(&mut self, stmt: &Stmt, active: &[Thread]) {
        if self.options.barrier_before == Some(stmt.span) {
            self.barrier(stmt.span, active);
        }
        let began = self.order.tick();
        if self.kernel.as_ref().is_some_and(|kernel| kernel.depth == self.frames.len()) {
            self.order.statement = began;
        }
        self.order.open.push(Open { span: stmt.span, began, is_reached_by_all: active.len() == self.width });
        self.traffic.iter_mut().for_each(|traffic| traffic.end_statement());
    }

    /// Records an access. A write comes with the element's old value and its new one.
    #[inline]
    pub(super) fn watch(&mut self, located: &Located, thread: Thread, write: Option<(Value, Value)>) {
        let Value::Pointer { memory: number, offset } = located.pointers.at(thread) else { return };
        if self.vectorized.is_some() {
            self.watch_lane(located, (number, thread, offset), write.is_some());
        }
        let (order, memory) = (&self.order, &mut self.memories[number as usize]);
        let Some(since) = order.concurrent_since else { return };
        let ordered_before = match memory.sharing {
            _ if self.kernel.is_none() => u32::MAX,
            Sharing::Thread | Sharing::Warp => return,
            Sharing::Block if !self.options.as_written => order.last_barrier.max(order.statement),
            _ => order.last_barrier,
        };
        self.work += 6;
        let task = order.tasks.len() as u32 - 1;
        let touch = Touch { span: located.span, clock: order.clock, task, thread, is_write: write.is_some() };
        let is_unordered = |earlier: &Touch| {
            earlier.clock >= since
                && (earlier.task != task || earlier.thread != thread && earlier.clock >= ordered_before)
        };
        let shadow = memory.shadows.entry(offset).or_default();
        let (last, was_in_flight) = (shadow.write, shadow.is_in_flight);
        let rival = last.filter(|(earlier, _)| is_unordered(earlier));
        let reads = shadow.reads.map(|read| read.filter(is_unordered));
        let found = match write {
            None => {
                // A reader from another block races with every later write, so it is kept.
                if reads[0].is_none() || reads[1].is_none_or(|other| other.task == task) {
                    shadow.reads[usize::from(reads[0].is_some())] = Some(touch);
                }
                rival.filter(|_| !shadow.is_common).or(last.filter(|_| was_in_flight)).map(|(earlier, _)| earlier)
            }
            Some((old, new)) => {
                let is_change = new.differs(old) || rival.is_some_and(|(_, value)| new.differs(value));
                shadow.is_common = !is_change && (rival.is_some() || shadow.is_common);
                shadow.write = Some((touch, new));
                // Lowering gives each iteration its own copy of a block's buffer, if it writes that before it reads it.
                let is_harmful = is_change && (self.kernel.is_some() || !memory.is_movable);
                let is_split = self.options.splits_statements
                    && memory.sharing == Sharing::Block
                    && self.kernel.as_ref().is_some_and(|kernel| kernel.depth == self.frames.len());
                let reads = if is_split { [None; 2] } else { reads };
                rival.map(|(earlier, _)| earlier).or(reads[0]).or(reads[1]).filter(|_| is_harmful)
            }
        };
        if let Some(earlier) = found {
            self.race(located, number, [earlier, touch], was_in_flight && write.is_none());
        }
    }

    fn is_reported(&self, memory: u32) -> bool {
        self.found.races.iter().any(|race| race.memory == self.memories[memory as usize].var)
    }

    #[cold]
    fn race(&mut self, located: &Located, memory: u32, [earlier, later]: [Touch; 2], is_copy: bool) {
        // A block of several warps whose threads exchange values only within each warp is written for lockstep.
        let is_in_one_statement = self.order.open.last().is_some_and(|open| open.began <= earlier.clock);
        let is_in_one_warp =
            earlier.task == later.task && usize::from(earlier.thread) / WARP == usize::from(later.thread) / WARP;
        let is_lockstep = self.width > WARP
            && is_in_one_warp
            && is_in_one_statement
            && earlier.is_write != later.is_write
            && !is_copy;
        // Code that irc generates has no lockstep to rely on.
        let is_lockstep = is_lockstep && !self.options.splits_statements;
        let var = &self.memories[memory as usize].var;
        self.found.races.retain(|race| is_lockstep || race.memory != *var || race.diagnostic.is_error());
        if self.is_reported(memory) {
            return;
        }
        let [first, second] =
            [earlier, later].map(|own| self.thread_of(own.thread, self.order.tasks[own.task as usize]));
        let (element, when) = (located.element(later.thread), self.sizes.when(!0));
        let is_in_one_block = self.kernel.is_some() && earlier.task == later.task;
        let between = self.order.open.iter().find(|open| open.began > earlier.clock && is_in_one_block && !is_copy);
        let barrier_before = between.filter(|open| open.is_reached_by_all).map(|open| open.span);
        let (message, help) = match &self.kernel {
            _ if is_copy => (
                format!("{second} reads {element}{when}, while a copy to it may still be under way"),
                "close its group with `T.ptx_commit_group()`, and wait for that with `T.ptx_wait_group`",
            ),
            Some(kernel) if is_in_one_block => {
                let [a, b] = [earlier, later].map(|own| coordinates(kernel.position(own.thread)));
                let help = match between {
                    Some(_) => "put `T.tvm_storage_sync(\"shared\")` between the two",
                    None => "no barrier can order these: give each thread its own elements",
                };
                (format!("threads {a} and {b} both touch {element}{when}, with no barrier between"), help)
            }
            Some(_) => (
                format!("{first} and {second} both touch {element}{when}"),
                "nothing orders two blocks: give each its own elements, or use two kernels",
            ),
            None => {
                let [a, b] = [earlier, later].map(|own| self.order.tasks[own.task as usize][0]);
                (
                    format!("iterations {a} and {b} of a parallel loop both touch {element}{when}"),
                    "make the loop serial, or give each iteration its own elements",
                )
            }
        };
        let by = if self.kernel.is_some() { "by" } else { "in" };
        let error =
            Diagnostic::error(Code::DataRace, later.span, message).here(format!("{} {by} {second}", verb(&later)));
        let mut diagnostic = error.label(earlier.span, format!("{} {by} {first}", verb(&earlier))).help(help);
        if is_lockstep {
            diagnostic = diagnostic.into_warning().note(
                "they are in one warp, so this works for as long as its lanes run in lockstep, which no GPU promises",
            );
        }
        if self.kernel.is_none() {
            diagnostic = diagnostic.label(self.order.parallel_loop, "its iterations may run at once");
        }
        self.found.races.push(Race { diagnostic, memory: self.memories[memory as usize].var.clone(), barrier_before });
    }

    /// In vectors, a read no longer follows an earlier iteration's write in its own statement or a later one.
    fn watch_lane(&mut self, located: &Located, key @ (memory, thread, _): (u32, Thread, i64), is_write: bool) {
        let (Some(lanes), Some(statement)) = (&mut self.vectorized, self.order.open.last().map(|open| open.span))
        else {
            return;
        };
        if is_write {
            lanes.writes.insert(key, (lanes.iteration, statement, located.span));
            return;
        }
        let (span, now) = (lanes.span, lanes.iteration);
        let Some(&(then, written_in, write)) = lanes.writes.get(&key) else { return };
        if then != now && written_in >= statement && self.frames.len() == 1 && !self.is_reported(memory) {
            let message =
                format!("iterations {then} and {now} of a vectorized loop both touch {}", located.element(thread));
            let diagnostic = Diagnostic::error(Code::DataRace, located.span, message + &self.sizes.when(!0))
                .into_warning()
                .here(format!("read in iteration {now}"))
                .label(write, format!("written in iteration {then}"))
                .label(span, "its iterations are to run at once")
                .help("make the loop serial: irc keeps it so, and TVM computes other values");
            self.found.races.push(Race {
                diagnostic,
                memory: self.memories[memory as usize].var.clone(),
                barrier_before: None,
            });
        }
    }
}
