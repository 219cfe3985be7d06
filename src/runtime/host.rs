//! The host's own memory, as a pool allocates it.

use super::device::{Argument, Buffer, Device, Error, Grid, Image, Memory, Result};
use bytes::Bytes;
use std::collections::BTreeMap;

/// A cache line, which aligns a tensor as its buffer promises.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u64; 8]);

/// A buffer's number is its address.
#[derive(Default)]
pub struct Host {
    owned: BTreeMap<Buffer, Vec<Line>>,
    borrowed: BTreeMap<Buffer, Bytes>,
    lent: Vec<&'static [u8]>,
}

fn misfit() -> Error {
    Error::Fault("a copy does not fit its buffer".to_owned())
}

impl Host {
    pub fn address(buffer: Buffer) -> u64 {
        buffer.0
    }

    /// The start of an allocation or of a view.
    fn bytes(&mut self, buffer: Buffer, size: usize) -> Option<&mut [u8]> {
        let (start, lines) = self.owned.range_mut(..=buffer).next_back()?;
        bytemuck::cast_slice_mut(lines).get_mut((buffer.0 - start.0) as usize..)?.get_mut(..size)
    }
}

impl Memory for Host {
    fn largest(&self) -> u64 {
        crate::base::Tensor::MAX_BYTES as u64
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        let mut memory: Vec<Line> =
            crate::base::memory::zeros(size.div_ceil(size_of::<Line>())).map_err(|_| Error::OutOfMemory)?;
        let buffer = Buffer(memory.as_mut_ptr() as u64);
        self.owned.insert(buffer, memory);
        Ok(buffer)
    }

    fn free(&mut self, buffer: Buffer) {
        self.owned.remove(&buffer);
    }

    fn alignment(&self) -> usize {
        align_of::<Line>()
    }

    fn view(&mut self, whole: Buffer, offset: usize, _: usize) -> Result<Buffer> {
        Ok(Buffer(whole.0 + offset as u64))
    }

    fn borrow(&mut self, bytes: &Bytes) -> Option<Buffer> {
        let buffer = Buffer(bytes.as_ptr() as u64);
        let is_usable = !bytes.is_empty() && bytes.as_ptr().cast::<Line>().is_aligned();
        is_usable.then(|| *self.borrowed.entry(buffer).insert_entry(bytes.clone()).key())
    }

    fn lend(&mut self, bytes: &'static [u8]) {
        self.lent.push(bytes);
    }

    fn end_loans(&mut self) {
        self.lent.clear();
    }

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        self.bytes(to, bytes.len()).map(|memory| memory.copy_from_slice(bytes)).ok_or_else(misfit)
    }

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()> {
        let lent = self.lent.iter().find(|lent| lent.as_ptr() as u64 == from.0 && lent.len() >= bytes.len());
        let memory = match lent.copied().or_else(|| self.borrowed.get(&from).map(|borrowed| &borrowed[..])) {
            Some(borrowed) => borrowed.get(..bytes.len()),
            None => self.bytes(from, bytes.len()).map(|memory| &*memory),
        };
        memory.map(|memory| bytes.copy_from_slice(memory)).ok_or_else(misfit)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Code for the CPU is called, so there is nothing to load or launch.
impl Device for Host {
    fn load(&mut self, _: &[Image], _: &[&str]) -> Result<()> {
        Err(Error::Fault("the host was given a GPU's kernels".to_owned()))
    }

    fn launch(&mut self, _: usize, _: &[Argument], _: &Grid) -> Result<()> {
        Err(Error::Fault("a kernel was launched on the host".to_owned()))
    }
}
