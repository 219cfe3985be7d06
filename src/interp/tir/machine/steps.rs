//! Runs statements.

use super::{Frame, Machine};
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::interp::tir::code::{Op, Place, Slot, Step, StepKind, Value};
use crate::interp::tir::eval::Outcome;
use crate::interp::tir::memory::DEFINED;

impl Machine<'_> {
    /// Runs `steps` in the threads `active`.
    pub fn run(&mut self, frame: &mut Frame, steps: &[Step], active: &[usize]) -> Outcome<()> {
        let mut remaining: Vec<usize>;
        for step in steps {
            let active = if frame.has_returned {
                remaining = active.iter().copied().filter(|&thread| frame.result(thread).is_none()).collect();
                &remaining
            } else {
                active
            };
            if active.is_empty() {
                break;
            }
            self.spend(active.len(), step.span)?;
            match (&step.kind, active) {
                (StepKind::Let(slot, value), _) => {
                    active.iter().try_for_each(|&thread| self.define(frame, *slot, value, thread))?
                }
                (StepKind::Store(place, value), _) => self.assign(frame, place, value, active)?,
                (StepKind::If(condition, then, otherwise), &[thread]) => {
                    let body = if self.decision(frame, condition, thread)? != 0 { then } else { otherwise };
                    if !body.is_empty() {
                        with_stack(|| self.run(frame, body, active))?;
                    }
                }
                _ => with_stack(|| self.step(frame, step, active))?,
            }
        }
        Ok(())
    }

    #[inline]
    fn spend(&mut self, steps: usize, span: Span) -> Outcome<()> {
        let too_long = "the program is still running after all the steps that it is allowed";
        let left = self.options.fuel.checked_sub(steps as u64);
        self.options.fuel = left.ok_or_else(|| Diagnostic::error(Code::LimitExceeded, span, too_long))?;
        if let Some(kernel) = &mut self.kernel {
            self.traffic.iter_mut().for_each(|traffic| traffic.end_statement());
            let now = kernel.order.tick();
            if kernel.depth == self.depth {
                kernel.order.statement = now;
            }
        }
        Ok(())
    }

    /// A value that decides what runs.
    #[inline]
    pub(super) fn decision(&mut self, frame: &mut Frame, value: &Value, thread: usize) -> Outcome<i128> {
        let outer = std::mem::replace(&mut self.taint, DEFINED);
        let decided = self.int(frame, value, thread)?;
        let taint = std::mem::replace(&mut self.taint, outer);
        self.depend_on(taint, value.span, "the value decides what runs here");
        Ok(decided)
    }

    pub(super) fn holding(
        &mut self,
        frame: &mut Frame,
        condition: &Value,
        active: &[usize],
    ) -> Outcome<[Vec<usize>; 2]> {
        let mut sides = [Vec::new(), Vec::new()];
        for &thread in active {
            sides[usize::from(self.decision(frame, condition, thread)? == 0)].push(thread);
        }
        Ok(sides)
    }

    #[inline(never)]
    fn assign(&mut self, frame: &mut Frame, place: &Place, value: &Value, active: &[usize]) -> Outcome<()> {
        let lanes = usize::from(value.dtype.lanes.count);
        // Nothing else can see a lone store happen.
        let is_alone = lanes == 1 && self.kernel.is_none();
        let mut pending = std::mem::take(&mut self.pending);
        for &thread in active {
            for lane in 0..lanes {
                self.taint = DEFINED;
                let Some(cell) = self.find(frame, place, thread, lane)? else { continue };
                let value = (self.eval(frame, value, thread, lane)?, self.taint);
                if is_alone { self.store(cell, place, thread, value) } else { pending.push((thread, cell, value)) }
            }
        }
        for &(thread, cell, value) in &pending {
            self.store(cell, place, thread, value);
            self.share(frame, cell, place, thread, value);
        }
        pending.clear();
        self.pending = pending;
        Ok(())
    }

    fn for_loop(
        &mut self,
        frame: &mut Frame,
        var: Slot,
        [min, extent]: [&Value; 2],
        body: &[Step],
        active: &[usize],
        (span, is_parallel): (Span, bool),
    ) -> Outcome<()> {
        let bounds =
            |&thread: &usize| Ok((thread, self.decision(frame, min, thread)?, self.decision(frame, extent, thread)?));
        let mut bounds = active.iter().map(bounds).collect::<Outcome<Vec<_>>>()?;
        let (mut running, mut shortest) = (Vec::with_capacity(active.len()), 0);
        if is_parallel {
            self.parallel.enter(span);
        }
        for iteration in 0.. {
            if iteration >= shortest || frame.has_returned {
                bounds.retain(|&(thread, _, extent)| iteration < extent && frame.result(thread).is_none());
                let Some(least) = bounds.iter().map(|&(_, _, extent)| extent).min() else { break };
                running.clear();
                running.extend(bounds.iter().map(|&(thread, ..)| thread));
                shortest = least;
            }
            self.spend(1, span)?;
            for &(thread, min, _) in &bounds {
                *frame.register(thread, var) = (Scalar::Int(min + iteration), DEFINED);
            }
            self.run(frame, body, &running)?;
            if is_parallel {
                self.parallel.next_iteration();
            }
        }
        if is_parallel && self.parallel.open.pop().is_some() && self.parallel.open.is_empty() {
            self.forget_accesses();
        }
        Ok(())
    }

    fn assert(
        &mut self,
        frame: &mut Frame,
        condition: &Value,
        message: &str,
        active: &[usize],
        span: Span,
    ) -> Outcome<()> {
        let Some(&thread) = self.holding(frame, condition, active)?[1].first() else { return Ok(()) };
        let message = format!("this assertion failed: {message}");
        let mut error = Diagnostic::error(Code::AssertionFailed, span, message.trim_end_matches([':', ' ']));
        let sides = if let Op::Binary(_, sides) = &condition.op { &sides[..] } else { &[] };
        for side in sides.iter().filter(|side| !matches!(side.op, Op::Constant(_))) {
            error = error.label(side.span, format!("this is {}", self.eval(frame, side, thread, 0)?));
        }
        Err(self.in_thread(error, thread))
    }

    #[inline(never)]
    fn step(&mut self, frame: &mut Frame, step: &Step, active: &[usize]) -> Outcome<()> {
        match &step.kind {
            // `run` does these itself, without the cost of this function.
            StepKind::Let(..) | StepKind::Store(..) => {}
            StepKind::Evaluate(value) => {
                active.iter().try_for_each(|&thread| self.eval(frame, value, thread, 0).map(drop))?
            }
            StepKind::Return(value) => {
                for &thread in active {
                    *frame.result(thread) = Some(self.eval(frame, value, thread, 0)?);
                }
                frame.has_returned = true;
            }
            StepKind::Assert(condition, message) => self.assert(frame, condition, message, active, step.span)?,
            StepKind::Allocate(allocation) => self.allocate(frame, allocation, active, step.span)?,
            StepKind::If(condition, then, otherwise) => {
                let [yes, no] = self.holding(frame, condition, active)?;
                self.run(frame, then, &yes)?;
                self.run(frame, otherwise, &no)?;
            }
            StepKind::While(condition, body) => {
                let mut active = active.to_vec();
                while !active.is_empty() {
                    self.spend(1, step.span)?;
                    [active, _] = self.holding(frame, condition, &active)?;
                    self.run(frame, body, &active)?;
                    active.retain(|&thread| frame.result(thread).is_none());
                }
            }
            StepKind::For { var, min, extent, body } => {
                self.for_loop(frame, *var, [min, extent], body, active, (step.span, false))?
            }
            StepKind::Parallel { var, min, extent, body } => {
                let is_watched = self.options.sanitize && self.kernel.is_none();
                self.for_loop(frame, *var, [min, extent], body, active, (step.span, is_watched))?
            }
            StepKind::Kernel { extents, body } => self.launch(frame, extents, body, step.span)?,
            StepKind::Bind { var, axis, min, extent, body } => {
                let mut within = Vec::with_capacity(active.len());
                for &thread in active {
                    let index = self.kernel.as_ref().map_or(0, |kernel| kernel.along(*axis, thread).into());
                    *frame.register(thread, *var) = (Scalar::Int(self.int(frame, min, thread)? + index), DEFINED);
                    within.extend(
                        (index < self.int(frame, extent, thread)? || frame.launched[*axis].is_some()).then_some(thread),
                    );
                }
                self.run(frame, body, &within)?;
            }
            StepKind::InTurn { axes, idle, body } => self.in_turn(frame, [axes, idle], body, active)?,
            StepKind::Barrier => self.barrier(frame, active, step.span),
            StepKind::GridBarrier => self.grid_barrier(frame, active, step.span)?,
            StepKind::WarpBarrier => self.warp_barrier(frame, active, step.span),
            StepKind::Call { result, function, args } => {
                self.call_together(frame, *result, (*function, args), active, step.span)?
            }
            StepKind::ActiveMask(slot) => Self::active_mask(frame, *slot, active),
            StepKind::Async(body) => {
                self.copies.are_starting = true;
                self.run(frame, body, active)?;
                self.copies.are_starting = false;
            }
            StepKind::Commit => active.iter().for_each(|&thread| self.copies.commit(thread)),
            StepKind::Wait(left) => {
                for &thread in active {
                    let left = self.decision(frame, left, thread)?.clamp(0, u32::MAX.into());
                    self.wait(thread, left as usize);
                }
            }
            StepKind::TensorCores(call) => self.tensor_cores(frame, call, active)?,
            StepKind::AllReduce(reduce) => self.all_reduce(frame, reduce, active)?,
        }
        Ok(())
    }
}
