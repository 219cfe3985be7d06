//! Finds the element that an access names, and loads or stores it.

use super::{Frame, MAX_BYTES, Machine};
use crate::base::scalar::{self, Scalar};
use crate::base::{Code, Diagnostic, text};
use crate::interp::tir::code::{Dimension, Place, Value};
use crate::interp::tir::eval::{Form, Outcome, int, unsupported};
use crate::interp::tir::memory::{self, DEFINED, NEVER_WRITTEN, Taint};
use crate::tir::analysis::traffic::{Space, Touch};

/// An element that has been found.
#[derive(Clone, Copy)]
pub struct Cell {
    pub memory: usize,
    pub offset: usize,
}

impl Machine<'_> {
    /// A quick way to [`Self::address`], for a plain place whose indices are within its shape.
    #[inline(always)]
    fn plain_address(&mut self, frame: &mut Frame, place: &Place, thread: usize) -> Option<i128> {
        let mut position = 0;
        for &(slot, size) in place.plain.as_deref()? {
            let (Scalar::Int(index), taint) = *frame.register(thread, slot) else { return None };
            position = position * u64::from(size) + u64::try_from(index).ok().filter(|&index| index < size.into())?;
            self.taint = self.taint.max(taint);
        }
        Some(int(frame.register(thread, place.data).0) + i128::from(position * u64::from(place.bytes)))
    }

    /// The pointer to one lane of an element.
    pub fn address(
        &mut self,
        frame: &mut Frame,
        place: &Place,
        thread: usize,
        lane: usize,
        is_checked: bool,
    ) -> Outcome<i128> {
        let own_lanes = usize::from(place.buffer.dtype.lanes.count);
        let (index_lane, inner_lane) = if own_lanes == 1 { (lane, 0) } else { (lane / own_lanes, lane % own_lanes) };
        // TVM's passes leave a flat buffer's size behind when they grow or reuse its memory.
        let is_flat = place.dims.len() == 1;
        let mut position: i64 = 0;
        for Dimension { index, size, stride } in &place.dims {
            let index: i64 = self.compute(frame, index, thread, index_lane)?;
            let size: i64 = if is_flat { 0 } else { self.compute(frame, size, thread, 0)? };
            if is_checked && !is_flat && !(0..size).contains(&index) {
                return Err(self.out_of_bounds(frame, place, thread, index_lane, None));
            }
            position = match stride {
                Some(stride) => position.saturating_add(index.saturating_mul(self.compute(frame, stride, thread, 0)?)),
                None => position.saturating_mul(size).saturating_add(index),
            };
        }
        if let Some(offset) = &place.offset {
            position = position.saturating_add(self.compute(frame, offset, thread, 0)?);
        }
        // Far enough out to be in no allocation, and near enough not to be in another.
        let element = position.clamp(-1 << 32, 1 << 32) * own_lanes as i64 + inner_lane as i64;
        let bytes = (element * i64::from(place.bytes)).clamp(-1 << 37, 1 << 37);
        Ok(int(frame.register(thread, place.data).0) + i128::from(bytes))
    }

    /// The element that one lane of an access touches, unless its predicate turns the lane off.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        frame: &mut Frame,
        place: &Place,
        thread: usize,
        lane: usize,
    ) -> Outcome<Option<Cell>> {
        if let Some(predicate) = &place.predicate
            && int(self.eval(frame, predicate, thread, lane)?) == 0
        {
            return Ok(None);
        }
        let (memory, offset) = memory::split(match self.plain_address(frame, place, thread) {
            Some(pointer) => pointer,
            None => self.address(frame, place, thread, lane, true)?,
        });
        let (offset, bytes) = (offset as i64, i64::from(place.bytes));
        if !place.is_storable || offset & (bytes - 1) != 0 {
            return Err(unsupported(&format!("this access to `{}` memory", place.buffer.dtype), place.span));
        }
        let size = self.memories.get(memory).map_or(0, |memory| memory.size as i64);
        if offset < 0 || offset + bytes > size {
            let dtype = place.buffer.dtype;
            let lane = lane / usize::from(dtype.lanes.count);
            return Err(self.out_of_bounds(frame, place, thread, lane, Some(i128::from(size) / dtype.bytes())));
        }
        if self.memories[memory].bytes.len() > MAX_BYTES {
            let message = format!("the threads' own copies of `{}` take more than 1 GiB", place.buffer.name);
            return Err(Diagnostic::error(Code::LimitExceeded, place.span, message));
        }
        if self.traffic.is_some() {
            self.count(place, Touch { thread, offset: offset as usize, bytes: bytes as usize });
        }
        Ok(Some(Cell { memory, offset: offset as usize }))
    }

    #[cold]
    fn count(&mut self, place: &Place, touch: Touch) {
        if let (Some(traffic), Some(_), Some(space)) = (&mut self.traffic, &self.kernel, Space::of(&place.buffer)) {
            traffic.add(place.span, space, false, [touch]);
        }
    }

    /// `held` is how many elements the memory has, if that is what the access passes.
    #[cold]
    fn out_of_bounds(
        &mut self,
        frame: &mut Frame,
        place: &Place,
        thread: usize,
        lane: usize,
        held: Option<i128>,
    ) -> Diagnostic {
        let mut shown = |value: &Value| {
            self.eval(frame, value, thread, lane).map_or("?".to_owned(), |value| int(value).to_string())
        };
        let (indices, sizes): (Vec<String>, Vec<String>) =
            place.dims.iter().map(|Dimension { index, size, .. }| (shown(index), shown(size))).unzip();
        let limit = held.map_or(format!("its shape is ({})", sizes.join(", ")), |held| {
            format!("its memory has {}", text::count(held as usize, "element"))
        });
        let error = Diagnostic::error(
            Code::OutOfBounds,
            place.span,
            format!("`{}[{}]` is out of bounds: {limit}", place.buffer.name, indices.join(", ")),
        );
        self.in_thread(error.label(place.buffer.span, "the buffer"), thread)
    }

    /// A lane that the predicate turns off is zero.
    #[inline(never)]
    pub fn load<F: Form>(&mut self, frame: &mut Frame, place: &Place, thread: usize, lane: usize) -> Outcome<F> {
        let Some(cell) = self.find(frame, place, thread, lane)? else {
            return Ok(F::of(scalar::cast(Scalar::Int(0), place.buffer.dtype)));
        };
        let memory = &mut self.memories[cell.memory];
        let at = memory.locate(cell.offset, self.kernel.as_ref().map(|_| thread));
        match memory.taints.as_ref().map_or(DEFINED, |taints| taints[at]) {
            NEVER_WRITTEN => self.taint = self.taint.max(self.undefined_read(cell, place, thread)),
            taint => self.taint = self.taint.max(taint),
        }
        if self.options.sanitize {
            self.watch(cell, place, thread, None);
        }
        Ok(F::of(memory::read(&self.memories[cell.memory].bytes[at..], place.buffer.dtype)))
    }

    #[inline]
    pub(super) fn store(&mut self, cell: Cell, place: &Place, thread: usize, (value, taint): (Scalar, Taint)) {
        let memory = &mut self.memories[cell.memory];
        let at = memory.locate(cell.offset, self.kernel.as_ref().map(|_| thread));
        let bytes = at..at + usize::from(place.bytes);
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let old = self.options.sanitize.then(|| word(&memory.bytes[bytes.clone()]));
        memory::write(&mut memory.bytes[at..], place.buffer.dtype, value);
        let is_change = old.map(|old| old != word(&memory.bytes[bytes.clone()]));
        let is_result = memory.is_argument;
        if let Some(taints) = &mut memory.taints {
            taints[bytes].fill(if is_result { DEFINED } else { taint });
        }
        if is_result {
            self.depend_on(taint, place.span, "the value is stored here");
        }
        if is_change.is_some() {
            self.watch(cell, place, thread, is_change);
        }
    }
}
