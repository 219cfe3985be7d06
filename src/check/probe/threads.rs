//! Launches, barriers and asynchronous copies.

use super::Probe;
use super::memory::{Located, Sharing};
use super::value::{Column, Thread, Value};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::device::threads;
use crate::tir::ir::*;

/// No GPU has more threads in a block, and `gpu-limit` says so.
const MAX_THREADS: i64 = 1024;

/// The block that is being followed.
pub struct Kernel {
    /// The extent along each of [`THREAD_TAGS`].
    extents: [i64; 6],
    block: [i64; 3],
    /// A bit for each axis of threads that the kernel has, and for each that the current statement is under.
    used: u8,
    bound: u8,
    /// How many calls are around the launch.
    pub depth: usize,
    /// Whether a copy to shared memory would be asynchronous here.
    pub is_asynchronous: bool,
    /// How many groups of copies each thread has closed.
    committed: Vec<i64>,
    in_flight: Vec<Copy>,
}

struct Copy {
    thread: Thread,
    group: i64,
    memory: u32,
    offset: i64,
}

pub fn coordinates([x, y, z]: [i64; 3]) -> String {
    if (y, z) == (0, 0) { x.to_string() } else { format!("({x}, {y}, {z})") }
}

impl Kernel {
    pub fn are_all_bound(&self) -> bool {
        self.used & !self.bound == 0
    }

    pub fn position(&self, thread: Thread) -> [i64; 3] {
        let (number, [.., x, y, _]) = (i64::from(thread), self.extents);
        [number % x, number / x % y, number / x / y]
    }

    pub fn has_blocks(&self) -> bool {
        self.extents[..3] != [1; 3]
    }
}

impl Probe<'_> {
    /// The largest extent of each axis, if all are known ahead of the launch.
    fn extents(&mut self, stmt: &Stmt) -> Option<[Option<i64>; 6]> {
        let mut all = Vec::new();
        Body::from(stmt.clone()).for_each(|inner| {
            self.spend(0);
            all.extend(threads(inner).map(|(tag, extent)| (axis_of(tag), extent.clone())));
            // What an earlier launch of this kernel left in its variables says nothing of this one.
            match &inner.kind {
                StmtKind::Let { var, .. } | StmtKind::For(For { var, .. }) | StmtKind::Launch(Launch { var, .. }) => {
                    _ = self.vars.remove(var)
                }
                _ => {}
            }
        });
        let mut extents = [None; 6];
        for (axis, extent) in all {
            let value = self.eval(&extent, 0, &[0]).at(0).int()?;
            extents[axis?] = extents[axis?].max(Some(value.max(0)));
        }
        Some(extents)
    }

    /// Follows the first block, its neighbour along each axis, and the last.
    pub(super) fn launch(&mut self, stmt: &Stmt) {
        let Some(given) = self.extents(stmt).filter(|_| self.order.begin_launch()) else { return self.skip(stmt) };
        let extents = given.map(|extent| extent.unwrap_or(1));
        let width = extents[3..].iter().fold(1, |all: i64, extent| all.saturating_mul(*extent));
        let mut blocks = vec![[0; 3], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 2].map(|axis| extents[axis] - 1)];
        blocks.retain(|block| {
            (0..3).all(|axis| (0..extents[axis]).contains(&block[axis])) && (1..=MAX_THREADS).contains(&width)
        });
        blocks.dedup();
        let used = (3..6).fold(0, |bits, axis| bits | u8::from(given[axis].is_some()) << axis);
        let mut followed = 0;
        self.with_share(3, 4, |this| {
            for (number, &block) in blocks.iter().enumerate() {
                if this.end.is_some() || number > 0 && this.work > this.deadline {
                    break;
                }
                let (committed, depth) = (vec![0; width as usize], this.frames.len());
                this.kernel = Some(Kernel {
                    extents,
                    block,
                    used,
                    bound: 0,
                    depth,
                    is_asynchronous: false,
                    committed,
                    in_flight: Vec::new(),
                });
                this.width = width as usize;
                // The blocks mostly do the same, so the first gets the most time.
                this.with_share(2, 2 + (blocks.len() - number - 1), |this| this.block_of_threads(stmt, block));
                followed += 1;
            }
        });
        (self.kernel, self.width) = (None, 1);
        self.order.end_tasks();
        if extents[..3].iter().fold(1, |all: i64, extent| all.saturating_mul(*extent)) > followed {
            let was_over = self.end;
            self.skip(stmt);
            // A `return` in a kernel ends only its own thread.
            self.end = was_over;
        }
        self.memories
            .iter_mut()
            .filter(|memory| memory.sharing != Sharing::All)
            .for_each(|memory| _ = memory.forget(false));
    }

    fn block_of_threads(&mut self, stmt: &Stmt, block: [i64; 3]) {
        self.spend(self.memories.len());
        for memory in self.memories.iter_mut().filter(|memory| memory.sharing != Sharing::All) {
            memory.renew();
            memory.shadows.clear();
        }
        self.order.begin_task(block);
        self.body(std::slice::from_ref(stmt), &Vec::from_iter(0..self.width as Thread));
        self.frames.last_mut().into_iter().for_each(|frame| frame.results.clear());
    }

    pub(super) fn bind_threads(
        &mut self,
        stmt: &Stmt,
        (var, tag, range): (&Var, &Name, &Range),
        body: &Body,
        active: &[Thread],
    ) {
        let Some(axis) = axis_of(tag) else {
            // A virtual thread inside another with its tag is that same thread, and not a loop.
            let is_again = |inner: &Stmt| crate::tir::analysis::device::launched(inner).is_some_and(|own| own.1 == tag);
            return match tag.contains('.') && body.contains(&mut { is_again }) {
                true => self.skip(stmt),
                false => self.iterate(stmt, (var, range, &ForKind::Serial), body, active),
            };
        };
        let bounds = self.decision(&range.min, active).zip(self.decision(&range.extent, active));
        let (Some((min, extent)), Some(kernel)) = (bounds, &mut self.kernel) else { return self.skip(stmt) };
        let index = match axis {
            0..3 => Column::int(kernel.block[axis]),
            _ => Column::of(active, |thread| Value::Int(kernel.position(thread)[axis - 3])),
        };
        let (outer, dtype) = (kernel.bound, var.dtype());
        kernel.bound |= 1 << axis;
        self.sizes.derive(var, [&range.min, &range.extent]);
        self.set(var, min.zip(&index, active, |min, index| Value::binary(BinOp::Add, dtype, min, index)));
        let [within, _] =
            index.zip(&extent, active, |index, extent| Value::Int((index.int() < extent.int()).into())).sides(active);
        self.spend(active.len() * 3);
        self.body(body, &within);
        self.kernel.iter_mut().for_each(|kernel| kernel.bound = outer);
    }

    /// Such as `thread 3 of block 1`, in a kernel.
    pub(super) fn who(&self, thread: Thread) -> Option<String> {
        let kernel = self.kernel.as_ref()?;
        Some(self.thread_of(thread, kernel.block))
    }

    pub(super) fn thread_of(&self, thread: Thread, block: [i64; 3]) -> String {
        let Some(kernel) = &self.kernel else { return format!("iteration {}", block[0]) };
        let thread = format!("thread {}", coordinates(kernel.position(thread)));
        if kernel.has_blocks() { format!("{thread} of block {}", coordinates(block)) } else { thread }
    }

    pub(super) fn read_by(&self, thread: Thread) -> String {
        self.who(thread).map_or(String::new(), |who| format!("read by {who}"))
    }

    /// A thread of the block that is not among `active`, and has not left the kernel.
    pub(super) fn absent(&self, active: &[Thread]) -> Option<Thread> {
        let results = &self.frames.get(self.kernel.as_ref()?.depth - 1)?.results;
        let is_absent = |own: &Thread| {
            active.binary_search(own).is_err() && results.get(usize::from(*own)).is_none_or(Option::is_none)
        };
        (active.len() < self.width).then(|| (0..self.width as Thread).find(is_absent)).flatten()
    }

    pub(super) fn barrier(&mut self, span: Span, active: &[Thread]) {
        self.order.pass_barrier();
        if let Some((reaches, misses)) =
            self.who(active[0]).zip(self.absent(active).and_then(|thread| self.who(thread)))
        {
            let message = format!("only some threads of a block reach this barrier{}", self.sizes.when(!0));
            let error = Diagnostic::error(Code::DivergentBarrier, span, message)
                .here(format!("{reaches} does, and {misses} does not"));
            self.report(error.help(crate::check::barrier::HELP));
        }
    }

    pub(super) fn asynchronously(&mut self, body: &[Stmt], active: &[Thread]) {
        let outer = self.kernel.as_mut().map(|kernel| std::mem::replace(&mut kernel.is_asynchronous, true));
        self.body(body, active);
        self.kernel.iter_mut().for_each(|kernel| kernel.is_asynchronous = outer == Some(true));
    }

    pub(super) fn start_copy(&mut self, located: &Located, thread: Thread) {
        if let (Some(kernel), Value::Pointer { memory, offset }) = (&mut self.kernel, located.pointers.at(thread)) {
            kernel.in_flight.push(Copy { thread, group: kernel.committed[usize::from(thread)], memory, offset });
            self.memories[memory as usize].shadows.entry(offset).or_default().is_in_flight = true;
        }
    }

    pub(super) fn commit(&mut self, active: &[Thread]) {
        self.kernel
            .iter_mut()
            .for_each(|kernel| active.iter().for_each(|&thread| kernel.committed[usize::from(thread)] += 1));
    }

    pub(super) fn wait(&mut self, unfinished: &Expr, active: &[Thread]) {
        let Some(left) = self.decision(unfinished, active) else { return self.land_all_copies() };
        let Some(committed) = self.kernel.as_ref().map(|kernel| kernel.committed.clone()) else { return };
        self.land(|copy| {
            let groups = left.at(copy.thread).int().unwrap_or(0).max(0);
            active.binary_search(&copy.thread).is_ok()
                && copy.group.saturating_add(groups) < committed[usize::from(copy.thread)]
        });
    }

    pub(super) fn land_all_copies(&mut self) {
        self.land(|_| true);
    }

    /// Other threads see a copy only after a barrier that follows the wait, so its write is dated now.
    fn land(&mut self, has_landed: impl Fn(&Copy) -> bool) {
        let Some(kernel) = &mut self.kernel else { return };
        self.work += kernel.in_flight.len() * 4;
        for Copy { memory, offset, .. } in kernel.in_flight.extract_if(.., |copy| has_landed(copy)) {
            self.memories[memory as usize]
                .shadows
                .get_mut(&offset)
                .into_iter()
                .for_each(|shadow| shadow.land(self.order.clock));
        }
    }
}
