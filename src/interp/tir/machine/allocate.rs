//! Gives an allocation its memory.

use super::{Frame, MAX_BYTES, Machine};
use crate::base::{Code, Diagnostic, Span, scalar};
use crate::interp::tir::code::{Allocation, Sharing};
use crate::interp::tir::eval::{Outcome, unsupported};
use crate::interp::tir::memory::{self, DEFINED, Memory, NEVER_WRITTEN};

impl Machine<'_> {
    /// The bytes of a new allocation, if there is room for them.
    pub fn zeros(&self, size: i128, span: Span) -> Outcome<Vec<u8>> {
        let allocated = self.memories.iter().filter(|memory| !memory.is_argument).map(|memory| memory.bytes.len());
        if size.saturating_add(allocated.sum::<usize>() as i128) > MAX_BYTES as i128 {
            let message = format!("this allocates {size} bytes, which takes the program past 1 GiB");
            return Err(Diagnostic::error(Code::LimitExceeded, span, message));
        }
        crate::base::memory::zeros(size as usize).map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
    }

    pub(super) fn allocate(
        &mut self,
        frame: &mut Frame,
        allocation: &Allocation,
        active: &[usize],
        span: Span,
    ) -> Outcome<()> {
        let mut size = 0;
        for &thread in active {
            let mut sizes = allocation.extents.iter().map(|extent| self.decision(frame, extent, thread));
            size = size.max(sizes.try_fold(
                allocation.dtype.element().bytes() * i128::from(allocation.dtype.lanes.count),
                |bytes, extent| Ok::<_, Diagnostic>(bytes.saturating_mul(extent?.max(0))),
            )?);
        }
        // An allocation that is reached again gets the same memory, as it does on a device.
        let (scratch, known) = frame.sites[allocation.site];
        if known.is_none_or(|known| self.memories[known].size as i128 != size) {
            let is_tracked = self.options.sanitize && allocation.values.is_empty();
            let bytes = self.zeros(size, span)?;
            // What a device function allocates is its own thread's, unless it is shared memory.
            let is_own = frame.exited.is_some() && allocation.sharing == Sharing::All && allocation.values.is_empty();
            let mut memory =
                Memory::new(bytes, if is_own { Sharing::Thread } else { allocation.sharing }, is_tracked, span);
            (memory.is_dynamic, memory.scratch) = (allocation.is_dynamic, scratch);
            let element = allocation.dtype.element();
            if !allocation.values.is_empty() && !memory::is_storable(element) {
                return Err(unsupported(&format!("constants of type `{element}`"), span));
            }
            memory
                .bytes
                .chunks_exact_mut(element.bytes() as usize)
                .zip(&allocation.values)
                .for_each(|(bytes, &value)| memory::write(bytes, element, scalar::cast(value, element)));
            match known {
                Some(known) => self.memories[known] = memory,
                None => self.memories.push(memory),
            }
        } else if let Some(taints) = known.and_then(|known| self.memories[known].taints.as_mut()) {
            taints.fill(NEVER_WRITTEN);
        }
        let index = *frame.sites[allocation.site].1.get_or_insert(self.memories.len() - 1);
        if self.kernel.is_none() && self.options.sanitize {
            // Each iteration of a parallel loop has its own copy of what is allocated inside it.
            self.memories[index].shadow = Default::default();
        }
        active.iter().for_each(|&thread| *frame.register(thread, allocation.var) = (memory::pointer(index), DEFINED));
        Ok(())
    }
}
