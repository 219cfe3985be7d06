//! Keeps a device's memory for reuse, since a driver takes far longer to allocate than to launch.

use super::device::{Buffer, Device, Error, Result};
use bytes::Bytes;
use std::cell::RefCell;
use std::rc::Rc;

/// Idle memory beyond this is given back before more is asked for.
const MAX_IDLE_BYTES: usize = 256 << 20;

/// The buffers that nothing is using, each with its size.
type Idle = Rc<RefCell<Vec<(Buffer, usize)>>>;

pub struct Pool {
    pub device: Box<dyn Device>,
    idle: Idle,
    /// The bytes that are allocated, in use or idle.
    pub held: usize,
    /// How many buffers it has given out.
    pub taken: usize,
}

/// A buffer that goes back to its pool when the last clone is dropped. A kernel may still be using it then, which
/// is safe because the device runs its next user afterwards.
#[derive(Clone)]
pub struct Lease {
    pub buffer: Buffer,
    /// Whether it is a caller's memory, which no graph may write.
    pub is_lent: bool,
    _holder: Option<Rc<Holder>>,
}

impl Lease {
    /// The host's memory at `address`, which a caller owns.
    pub fn lent(address: usize) -> Lease {
        Lease { buffer: Buffer(address as u64), is_lent: true, _holder: None }
    }
}

struct Holder {
    buffer: Buffer,
    size: usize,
    idle: Idle,
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.idle.borrow_mut().push((self.buffer, self.size));
    }
}

impl Pool {
    pub fn new(device: Box<dyn Device>) -> Self {
        Pool { device, idle: Idle::default(), held: 0, taken: 0 }
    }

    /// A part of a buffer from [`Pool::take`], which keeps the whole from going back.
    pub fn view(&mut self, whole: &Lease, offset: usize, size: usize) -> Result<Lease> {
        let buffer =
            if offset == 0 || size == 0 { whole.buffer } else { self.device.view(whole.buffer, offset, size)? };
        Ok(Lease { buffer, ..whole.clone() })
    }

    /// A buffer that holds `bytes`, and is never written.
    pub fn constant(&mut self, bytes: &Bytes) -> Result<Lease> {
        if let Some(buffer) = self.device.borrow(bytes) {
            self.held += bytes.len();
            return Ok(Lease { buffer, is_lent: false, _holder: None });
        }
        self.copy_of(bytes)
    }

    pub fn copy_of(&mut self, bytes: &[u8]) -> Result<Lease> {
        let lease = self.take(bytes.len())?;
        if !bytes.is_empty() {
            self.device.copy_in(lease.buffer, bytes)?;
        }
        Ok(lease)
    }

    /// A buffer of at least `size` bytes, with undefined contents.
    pub fn take(&mut self, size: usize) -> Result<Lease> {
        // No driver allocates nothing.
        let size = size.max(1);
        self.taken += 1;
        let (buffer, size) = match self.reuse(size) {
            Some(found) => found,
            None => (self.allocate(size).inspect(|_| self.held += size)?, size),
        };
        let holder = Rc::new(Holder { buffer, size, idle: self.idle.clone() });
        Ok(Lease { buffer, is_lent: false, _holder: Some(holder) })
    }

    /// The smallest idle buffer that is large enough, unless more than half of it would be wasted.
    fn reuse(&mut self, size: usize) -> Option<(Buffer, usize)> {
        let mut idle = self.idle.borrow_mut();
        let fitting = (0..idle.len()).filter(|&at| (size..=size.saturating_mul(2)).contains(&idle[at].1));
        // The one that was freed last is the likeliest to be in a cache.
        let best = fitting.rev().min_by_key(|&at| idle[at].1)?;
        Some(idle.remove(best))
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        if size as u64 > self.device.largest() {
            return Err(Error::OutOfMemory);
        }
        if self.idle.borrow().iter().map(|(_, size)| size).sum::<usize>() > MAX_IDLE_BYTES {
            self.trim()?;
        }
        match self.device.allocate(size) {
            Err(Error::OutOfMemory) if !self.idle.borrow().is_empty() => {
                self.trim()?;
                self.device.allocate(size)
            }
            result => result,
        }
    }

    fn trim(&mut self) -> Result<()> {
        self.device.finish()?;
        for (buffer, size) in self.idle.take() {
            self.device.free(buffer);
            self.held -= size;
        }
        Ok(())
    }
}
