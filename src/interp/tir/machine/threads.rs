//! Launches, and what the threads of a block do together.

use super::access::Cell;
use super::ordering::Barriers;
use super::{Frame, MAX_BYTES, Machine};
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir::code::{AllReduce, Axis, Place, Sharing, Slot, Step, Value};
use crate::interp::tir::eval::{Outcome, unsupported};
use crate::interp::tir::memory::{DEFINED, Memory, Taint, WARP_SIZE};
use crate::interp::tir::races::Touch;

const MAX_THREADS: i128 = 1 << 16;

/// The block that is running.
pub struct Kernel {
    pub block: [u32; 3],
    /// How many blocks of the launch came before it.
    pub number: u32,
    grid: [u32; 3],
    threads: [u32; 3],
    /// How many calls are around the launch.
    pub depth: usize,
    pub order: Barriers,
    /// The axes along which threads are taking turns in a reduction.
    in_turn: Vec<Axis>,
    /// The axes that such a reduction does not use, and when the current turn began.
    idle: (Vec<Axis>, u32),
}

fn coordinates(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [number % x, number / x % y, number / x / y]
}

impl Kernel {
    pub fn coordinates(&self, thread: usize) -> [u32; 3] {
        coordinates(thread as u32, self.threads)
    }

    /// Such as `thread (3, 1, 0) of block 1`.
    pub fn who(&self, touch: &Touch) -> String {
        let shown = |[x, y, z]: [u32; 3]| if (y, z) == (0, 0) { x.to_string() } else { format!("({x}, {y}, {z})") };
        format!(
            "thread {} of block {}",
            shown(self.coordinates(touch.thread.into())),
            shown(coordinates(touch.block, self.grid))
        )
    }

    /// Whether `thread` only repeats the turn in a reduction that made `earlier`. Lowering has each row of such
    /// threads reduce in registers, so they do not disturb one another.
    pub fn repeats(&self, earlier: &Touch, thread: usize) -> bool {
        let (idle, began) = &self.idle;
        let agrees =
            |axis: Axis| idle.contains(&axis) || self.along(axis, thread) == self.along(axis, earlier.thread.into());
        !self.in_turn.is_empty() && earlier.clock >= *began && (3..6).all(agrees)
    }

    pub fn along(&self, axis: Axis, thread: usize) -> u32 {
        if axis < 3 { self.block[axis] } else { self.coordinates(thread)[axis - 3] }
    }

    /// `threads` in groups, of those that agree along `axes` or else along all the others.
    fn grouped(&self, threads: &[usize], axes: &[Axis], agree: bool) -> Vec<Vec<usize>> {
        let mut groups = std::collections::BTreeMap::<[u32; 3], Vec<usize>>::new();
        for &thread in threads {
            groups
                .entry([5, 4, 3].map(|axis| if axes.contains(&axis) == agree { self.along(axis, thread) } else { 0 }))
                .or_default()
                .push(thread);
        }
        groups.into_values().collect()
    }
}

/// The threads of each warp, of some that are in order.
pub(super) fn warps(threads: &[usize]) -> impl Iterator<Item = &[usize]> {
    threads.chunk_by(|a, b| a / WARP_SIZE == b / WARP_SIZE)
}

impl Machine<'_> {
    pub(super) fn launch(
        &mut self,
        frame: &mut Frame,
        extents: &[Option<Value>; 6],
        body: &[Step],
        span: Span,
    ) -> Outcome<()> {
        if self.kernel.is_some() {
            return Err(unsupported("a kernel that a kernel launches", span));
        }
        let mut sizes = [1; 6];
        for (axis, extent) in extents.iter().enumerate() {
            let own = extent.as_ref().map_or(Ok(1), |extent| self.decision(frame, extent, 0))?;
            sizes[axis] = frame.launched[axis].unwrap_or(own).clamp(0, u32::MAX.into());
        }
        let (threads, slots) = (sizes[3..].iter().product::<i128>(), frame.registers.len());
        if threads > MAX_THREADS || threads * (slots * size_of::<(Scalar, Taint)>()) as i128 > MAX_BYTES as i128 {
            return Err(Diagnostic::error(
                Code::LimitExceeded,
                span,
                format!("a block of {threads} threads is more than the interpreter runs"),
            ));
        }
        let (host, all, sizes): (_, Vec<usize>, _) =
            (std::mem::take(&mut frame.registers), (0..threads as usize).collect(), sizes.map(|size| size as u32));
        (frame.registers, frame.stride) = (host.repeat(all.len()), slots);
        self.forget_accesses();
        let blocks = (0..sizes[2]).flat_map(|z| (0..sizes[1]).flat_map(move |y| (0..sizes[0]).map(move |x| [x, y, z])));
        for (number, block) in blocks.take(if sizes.contains(&0) { 0 } else { usize::MAX }).enumerate() {
            self.kernel = Some(Kernel {
                block,
                number: number as u32,
                grid: [sizes[0], sizes[1], sizes[2]],
                threads: [sizes[3], sizes[4], sizes[5]],
                depth: self.depth,
                order: Barriers::default(),
                in_turn: Vec::new(),
                idle: Default::default(),
            });
            self.copies = Default::default();
            (frame.results, frame.has_returned) = (vec![None; all.len()], false);
            self.run(frame, body, &all)?;
            self.memories.iter_mut().for_each(Memory::end_block);
        }
        self.forget_accesses();
        (self.kernel, frame.registers, frame.stride, frame.results, frame.has_returned) =
            (None, host, 0, vec![None], false);
        Ok(())
    }

    /// Runs `body` for one position along `axes` at a time.
    pub(super) fn in_turn(
        &mut self,
        frame: &mut Frame,
        [axes, idle]: [&[Axis]; 2],
        body: &[Step],
        active: &[usize],
    ) -> Outcome<()> {
        for turn in self.kernel.as_ref().map_or(Vec::new(), |kernel| kernel.grouped(active, axes, true)) {
            if let Some(kernel) = &mut self.kernel {
                (kernel.in_turn, kernel.idle) = (axes.to_vec(), (idle.to_vec(), kernel.order.tick()));
            }
            self.run(frame, body, &turn)?;
            self.kernel.iter_mut().for_each(|kernel| kernel.order.pass());
            self.kernel.iter_mut().for_each(|kernel| kernel.in_turn.clear());
        }
        Ok(())
    }

    /// In a reduction across threads, a running value in a thread's own memory is that of them all.
    pub(super) fn share(&mut self, frame: &Frame, cell: Cell, place: &Place, thread: usize, value: (Scalar, Taint)) {
        let Some(kernel) = self
            .kernel
            .as_ref()
            .filter(|kernel| !kernel.in_turn.is_empty() && self.memories[cell.memory].sharing == Sharing::Thread)
        else {
            return;
        };
        let is_partner = |other: &usize| {
            (3..6)
                .all(|axis| kernel.in_turn.contains(&axis) || kernel.along(axis, *other) == kernel.along(axis, thread))
        };
        (0..frame.threads())
            .filter(is_partner)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|other| self.store(cell, place, other, value));
    }

    pub(super) fn barrier(&mut self, frame: &Frame, active: &[usize], span: Span) {
        self.kernel.iter_mut().for_each(|kernel| kernel.order.pass());
        self.expect_all(frame, ("block", 0..frame.threads()), active, span);
    }

    /// Blocks run one after another, so they cannot wait for each other.
    pub(super) fn grid_barrier(&mut self, frame: &Frame, active: &[usize], span: Span) -> Outcome<()> {
        if self.kernel.as_ref().is_some_and(|kernel| kernel.grid != [1; 3]) {
            return Err(unsupported("a barrier between blocks", span).help("use two kernels"));
        }
        self.barrier(frame, active, span);
        Ok(())
    }

    /// Each warp meets by itself, so whole warps may stay away.
    pub(super) fn warp_barrier(&mut self, frame: &Frame, active: &[usize], span: Span) {
        for lanes in warps(active) {
            let warp = lanes[0] / WARP_SIZE;
            self.kernel.iter_mut().for_each(|kernel| kernel.order.pass_in(warp));
            self.expect_all(
                frame,
                ("warp", warp * WARP_SIZE..frame.threads().min((warp + 1) * WARP_SIZE)),
                lanes,
                span,
            );
        }
    }

    /// Reports a barrier that a thread of a block or a warp does not reach, unless that thread has ended.
    fn expect_all(
        &mut self,
        frame: &Frame,
        (unit, threads): (&str, std::ops::Range<usize>),
        active: &[usize],
        span: Span,
    ) {
        let Some(kernel) = self.kernel.as_ref().filter(|_| self.options.sanitize) else { return };
        let absent =
            threads.clone().find(|&thread| active.binary_search(&thread).is_err() && !frame.has_exited(thread));
        if let Some(thread) = absent.filter(|_| self.reported.insert([span; 2])) {
            let message = format!("only {} of a {unit}'s {} threads reach this barrier", active.len(), threads.len());
            let [x, y, z] = kernel.coordinates(thread);
            self.findings.push(
                Diagnostic::error(Code::DivergentBarrier, span, message)
                    .note(format!("thread ({x}, {y}, {z}) does not"))
                    .help("move it out of the condition or the loop that differs between threads"),
            );
        }
    }

    pub(super) fn active_mask(frame: &mut Frame, slot: Slot, active: &[usize]) {
        for lanes in warps(active) {
            let mask = lanes.iter().fold(0, |mask, thread| mask | 1 << (thread % WARP_SIZE));
            lanes.iter().for_each(|&thread| *frame.register(thread, slot) = (Scalar::Int(mask), DEFINED));
        }
    }

    pub(super) fn all_reduce(&mut self, frame: &mut Frame, reduce: &AllReduce, active: &[usize]) -> Outcome<()> {
        let groups =
            self.kernel.as_ref().map_or(vec![active.to_vec()], |kernel| kernel.grouped(active, &reduce.axes, false));
        groups.iter().try_for_each(|group| self.reduce_group(frame, reduce, group))
    }

    fn reduce_group(&mut self, frame: &mut Frame, reduce: &AllReduce, group: &[usize]) -> Outcome<()> {
        let all = |this: &mut Self, frame: &mut Frame, values: &[Value], thread: usize| {
            values.iter().map(|value| this.tainted(frame, value, thread, 0)).collect::<Outcome<Vec<_>>>()
        };
        let mut total = all(self, frame, &reduce.identity, group[0])?;
        for thread in std::mem::take(&mut self.holding(frame, &reduce.condition, group)?[0]) {
            let operands = total.into_iter().chain(all(self, frame, &reduce.values, thread)?);
            reduce.params.iter().zip(operands).for_each(|(&slot, value)| *frame.register(thread, slot) = value);
            total = all(self, frame, &reduce.combined, thread)?;
        }
        for (&thread, (place, &value)) in
            group.iter().flat_map(|thread| reduce.results.iter().zip(&total).map(move |result| (thread, result)))
        {
            self.find(frame, place, thread, 0)?.into_iter().for_each(|cell| self.store(cell, place, thread, value));
        }
        Ok(())
    }
}
