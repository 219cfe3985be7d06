//! The host's own memory, as a pool allocates it.

use super::device::{Buffer, Error, Memory, Result};
use rustc_hash::FxHashMap;

/// A cache line, which aligns a tensor as its buffer promises.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line([u64; 8]);

/// Zeros that hold `size` bytes, and at least one line.
pub fn lines(size: usize) -> Vec<Line> {
    vec![Line([0; 8]); size.div_ceil(size_of::<Line>()).max(1)]
}

/// A buffer's number is its address.
#[derive(Default)]
pub struct Host(FxHashMap<Buffer, Vec<Line>>);

impl Host {
    pub fn address(buffer: Buffer) -> u64 {
        buffer.0
    }

    fn bytes(&mut self, buffer: Buffer, size: usize) -> Result<&mut [u8]> {
        let bytes = self.0.get_mut(&buffer).and_then(|lines| bytemuck::cast_slice_mut(lines).get_mut(..size));
        bytes.ok_or_else(|| Error::Fault("a copy does not fit its buffer".to_owned()))
    }
}

impl Memory for Host {
    fn largest(&self) -> u64 {
        crate::base::Tensor::MAX_BYTES as u64
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        let mut memory = lines(size);
        let buffer = Buffer(memory.as_mut_ptr() as u64);
        self.0.insert(buffer, memory);
        Ok(buffer)
    }

    fn free(&mut self, buffer: Buffer) {
        self.0.remove(&buffer);
    }

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        self.bytes(to, bytes.len()).map(|memory| memory.copy_from_slice(bytes))
    }

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()> {
        self.bytes(from, bytes.len()).map(|memory| bytes.copy_from_slice(memory))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
