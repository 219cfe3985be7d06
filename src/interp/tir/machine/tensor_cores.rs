//! Runs a call to the tensor cores in each warp: finds its operands, reads them, and writes its result.

use super::threads::warps;
use super::{Frame, Machine};
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir::code::{Sharing, WarpCall, WarpOperand};
use crate::interp::tir::eval::Outcome;
use crate::interp::tir::matrices::{self, Element};
use crate::interp::tir::memory::{self, DEFINED};
use crate::runtime::raw::advanced;
use crate::tir::analysis::tensor_cores::{Holder, LANES, Operand};
use crate::tir::analysis::traffic::{Space, Touch};

/// An element of an operand.
struct Spot {
    memory: usize,
    /// Its position in the memory, in elements.
    index: i128,
    /// The thread that is taken to access it.
    thread: usize,
}

impl Machine<'_> {
    pub(super) fn tensor_cores(&mut self, frame: &mut Frame, call: &WarpCall, active: &[usize]) -> Outcome<()> {
        for lanes in warps(active) {
            if lanes.len() != LANES {
                return Err(self.partial_warp(frame, call, lanes));
            }
            let (mut operands, mut sources) = (call.call.operands.iter().zip(&call.operands), Vec::new());
            let Some((operand, to)) = operands.next() else { continue };
            if let Some(filler) = &call.filler {
                let values = lanes.iter().map(|&thread| self.tainted(frame, filler, thread, 0));
                let values: Vec<Element> = values.collect::<Outcome<_>>()?;
                let differs = |value: &Element| value.0.as_f64().to_bits() != values[0].0.as_f64().to_bits();
                if let Some(lane) = values.iter().position(differs) {
                    return Err(self.disagreement("value", filler.span, lanes[lane]));
                }
                sources.push(values);
            }
            for (operand, from) in operands {
                let spots = self.spots(frame, operand, from, lanes)?;
                sources.push(spots.iter().map(|spot| self.read(frame, from, spot)).collect::<Outcome<_>>()?);
            }
            let spots = self.spots(frame, operand, to, lanes)?;
            for (spot, value) in spots.iter().zip(matrices::result(&call.call, &sources, spots.len())) {
                point(frame, to, spot);
                let cell = self.find(frame, &to.place, spot.thread, 0)?;
                cell.into_iter().for_each(|cell| self.store(cell, &to.place, spot.thread, value));
            }
        }
        Ok(())
    }

    #[cold]
    fn partial_warp(&self, frame: &Frame, WarpCall { call, .. }: &WarpCall, lanes: &[usize]) -> Diagnostic {
        let (name, first) = (call.name(), lanes[0] / LANES * LANES);
        let Some(kernel) = self.kernel.as_ref().filter(|_| first + LANES <= frame.threads()) else {
            let message = format!("`{name}` needs a warp of 32 threads, and this one has {}", lanes.len());
            let error = Diagnostic::error(Code::InvalidLaunch, call.span, message);
            return error.help("launch a multiple of 32 threads in each block, as with 32 along `threadIdx.x`");
        };
        let [x, y, z] = kernel.coordinates((first..).find(|thread| !lanes.contains(thread)).unwrap_or(first));
        let message = format!("only {} of a warp's 32 lanes reach this `{name}`", lanes.len());
        Diagnostic::error(Code::DivergentBarrier, call.span, message)
            .note(format!("thread ({x}, {y}, {z}) does not"))
            .help("all 32 lanes of a warp must make the call together")
    }

    #[cold]
    fn disagreement(&self, what: &str, span: Span, thread: usize) -> Diagnostic {
        let message = format!("every lane of a warp must give the same {what} here");
        self.in_thread(Diagnostic::error(Code::BadArgument, span, message), thread)
    }

    /// The address of each row of an operand.
    fn rows(&mut self, frame: &mut Frame, operand: &Operand, own: &WarpOperand, lanes: &[usize]) -> Outcome<Vec<i128>> {
        let naming = if let Holder::Rows(count) = operand.holder { &lanes[..count] } else { lanes };
        let mut given = Vec::with_capacity(LANES);
        for &thread in naming {
            let [pointer, offset, stride] =
                [&own.pointer, &own.offset, &own.stride].map(|part| self.decision(frame, part, thread));
            given.push((advanced(pointer?, offset?, operand.step), stride?));
        }
        let ((start, stride), span) = (given[0], own.place.span);
        if let Holder::Registers | Holder::Rows(_) = operand.holder {
            let is_shared = self.memories.get(memory::split(start).0).is_some_and(|own| own.sharing == Sharing::Warp);
            if is_shared && (given[1].0 - start).abs() < operand.row_bytes() {
                let message = format!("the registers of two lanes overlap in `{}`", operand.name());
                let help = "add the lane's own part to the offset, or give the buffer the scope `local`";
                return Err(Diagnostic::error(Code::BadArgument, span, message).help(help));
            }
            return Ok(given.into_iter().map(|(start, _)| start).collect());
        }
        if let Some(lane) = given.iter().position(|other| *other != given[0]) {
            return Err(self.disagreement(&format!("part of `{}`", operand.name()), span, lanes[lane]));
        } else if stride < 0 {
            let error = Diagnostic::error(Code::OutOfBounds, own.stride.span.or(span), "a stride cannot be negative");
            return Err(self.in_thread(error, lanes[0]));
        }
        Ok((0..operand.rows as i128).map(|row| advanced(start, row * stride, operand.element.bytes())).collect())
    }

    /// The elements of an operand, row by row.
    fn spots(
        &mut self,
        frame: &mut Frame,
        operand: &Operand,
        own: &WarpOperand,
        lanes: &[usize],
    ) -> Outcome<Vec<Spot>> {
        let (mut spots, bytes) = (Vec::new(), operand.element.bytes());
        for (row, start) in self.rows(frame, operand, own, lanes)?.into_iter().enumerate() {
            let (memory, offset) = memory::split(start);
            if offset % operand.align != 0 {
                let error = Diagnostic::error(Code::BadArgument, own.place.span, operand.misalignment());
                return Err(self.in_thread(error.here(format!("one starts at byte {offset}")), lanes[0]));
            }
            if let (Holder::Rows(_), Some(traffic)) = (operand.holder, &mut self.traffic) {
                let touch = Touch { thread: lanes[row], offset: offset as usize, bytes: operand.row_bytes() as usize };
                traffic.add(own.place.span, Space::Shared, false, [touch]);
            }
            let lane = |column: usize| match operand.holder {
                // The first lane's copy of a fragment stands for the warp's.
                Holder::Fragment(_) => 0,
                Holder::Rows(_) => matrices::holder(row, column * bytes as usize / 2),
                Holder::Registers | Holder::Warp => row,
                // Nothing says which lane moves an element, so a barrier must come between this and any plain access.
                Holder::Tile => matrices::holder(row, column),
            };
            let spot =
                |column: usize| Spot { memory, index: offset / bytes + column as i128, thread: lanes[lane(column)] };
            spots.extend((0..operand.columns).map(spot));
        }
        Ok(spots)
    }

    fn read(&mut self, frame: &mut Frame, from: &WarpOperand, spot: &Spot) -> Outcome<Element> {
        point(frame, from, spot);
        self.taint = DEFINED;
        Ok((self.load(frame, &from.place, spot.thread, 0)?, self.taint))
    }
}

/// Makes the operand's place name `spot`.
fn point(frame: &mut Frame, operand: &WarpOperand, spot: &Spot) {
    *frame.register(spot.thread, operand.place.data) = (memory::pointer(spot.memory), DEFINED);
    *frame.register(spot.thread, operand.index) = (Scalar::Int(spot.index), DEFINED);
}
