//! Launches, and what the threads of a block do together.

use super::access::Cell;
use super::{Frame, MAX_BYTES, Machine};
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir::code::{AllReduce, Axis, Place, Sharing, Step, Value};
use crate::interp::tir::eval::{Outcome, unsupported};
use crate::interp::tir::memory::{Memory, Taint};

const MAX_THREADS: i128 = 1 << 16;

/// The block that is running.
pub struct Kernel {
    pub launch: u32,
    pub block: [u32; 3],
    threads: [u32; 3],
    pub barriers: u64,
    /// Barriers, and the statements between which one could be put.
    pub statements: u64,
    /// The axes along which threads are taking turns in a reduction.
    in_turn: Vec<Axis>,
}

impl Kernel {
    pub fn coordinates(&self, thread: usize) -> [u32; 3] {
        let ([x, y, _], thread) = (self.threads, thread as u32);
        [thread % x, thread / x % y, thread / x / y]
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

    fn pass_barrier(&mut self) {
        (self.barriers, self.statements) = (self.barriers + 1, self.statements + 1);
    }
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
        if self.offload.is_some() {
            let message = "these threads cannot run on the device, because no host function launches them";
            return Err(Diagnostic::error(Code::InvalidLaunch, span, message).help("`--target interp` runs them"));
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
        self.launches += 1;
        let blocks = (0..sizes[2]).flat_map(|z| (0..sizes[1]).flat_map(move |y| (0..sizes[0]).map(move |x| [x, y, z])));
        for block in blocks.take(if sizes.contains(&0) { 0 } else { usize::MAX }) {
            self.kernel = Some(Kernel {
                launch: self.launches,
                block,
                threads: [sizes[3], sizes[4], sizes[5]],
                barriers: 0,
                statements: 0,
                in_turn: Vec::new(),
            });
            (frame.results, frame.has_returned) = (vec![None; all.len()], false);
            self.run(frame, body, &all)?;
            self.memories.iter_mut().for_each(Memory::end_block);
        }
        (self.kernel, frame.registers, frame.stride, frame.results, frame.has_returned) =
            (None, host, 0, vec![None], false);
        Ok(())
    }

    /// Runs `body` for one position along `axes` at a time.
    pub(super) fn in_turn(&mut self, frame: &mut Frame, axes: &[Axis], body: &[Step], active: &[usize]) -> Outcome<()> {
        for turn in self.kernel.as_ref().map_or(Vec::new(), |kernel| kernel.grouped(active, axes, true)) {
            self.kernel.iter_mut().for_each(|kernel| axes.clone_into(&mut kernel.in_turn));
            self.run(frame, body, &turn)?;
            self.kernel.iter_mut().for_each(Kernel::pass_barrier);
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

    pub(super) fn barrier(&mut self, frame: &mut Frame, active: &[usize], span: Span) {
        let absent = (0..frame.threads())
            .find(|&thread| active.binary_search(&thread).is_err() && frame.result(thread).is_none());
        let Some(kernel) = &mut self.kernel else { return };
        kernel.pass_barrier();
        if let Some(thread) = absent.filter(|_| self.options.sanitize && self.reported.insert([span; 2])) {
            let error = Diagnostic::error(
                Code::DivergentBarrier,
                span,
                format!("only {} of a block's {} threads reach this barrier", active.len(), frame.threads()),
            );
            let [x, y, z] = kernel.coordinates(thread);
            self.findings.push(
                error
                    .note(format!("thread ({x}, {y}, {z}) does not"))
                    .help("move it out of the condition or the loop that differs between threads"),
            );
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
