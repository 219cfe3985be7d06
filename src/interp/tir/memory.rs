//! Allocations, and the pointers into them.

use super::code::{Scratch, Sharing};
use super::races::Shadow;
use crate::base::Span;
pub use crate::runtime::raw::{is_storable, pointer, read, split, write};
use rustc_hash::FxHashMap;

pub const WARP_SIZE: usize = 32;

const PAGE: usize = 256;

/// Where an undefined value came from: a position in the machine's list of such reads, from 2.
pub type Taint = u32;
pub const DEFINED: Taint = 0;
pub const NEVER_WRITTEN: Taint = 1;

pub struct Memory {
    pub size: usize,
    pub sharing: Sharing,
    pub is_argument: bool,
    /// Whether it is dynamic shared memory.
    pub is_dynamic: bool,
    pub span: Span,
    /// The host's copy, and then the pages that threads and blocks have touched of their own.
    pub bytes: Vec<u8>,
    /// For each byte, if it is kept.
    pub taints: Option<Vec<Taint>>,
    /// By owner and page. A scheduled kernel declares a whole tensor for each thread and touches little.
    pages: FxHashMap<(usize, usize), usize>,
    pub shadow: Shadow,
    pub scratch: Scratch,
}

impl Memory {
    pub fn new(bytes: Vec<u8>, sharing: Sharing, is_tracked: bool, span: Span) -> Memory {
        let taints = is_tracked.then(|| vec![NEVER_WRITTEN; bytes.len()]);
        Memory {
            size: bytes.len(),
            sharing,
            is_argument: false,
            is_dynamic: false,
            span,
            bytes,
            taints,
            pages: FxHashMap::default(),
            shadow: Shadow::default(),
            scratch: Scratch::No,
        }
    }

    /// Forgets the copies of the block that has just ended.
    pub fn end_block(&mut self) {
        if !self.pages.is_empty() {
            self.pages.clear();
            self.shadow = Shadow::default();
            self.bytes.truncate(self.size);
            self.taints.iter_mut().for_each(|taints| taints.truncate(self.size));
        }
    }

    /// Where in `bytes` the byte at `offset` is, for a thread of a kernel or else for the host.
    #[inline]
    pub fn locate(&mut self, offset: usize, thread: Option<usize>) -> usize {
        let owner = match (self.sharing, thread) {
            (Sharing::All, _) | (_, None) => return offset,
            (Sharing::Block, _) => 0,
            (Sharing::Warp, Some(thread)) => thread / WARP_SIZE,
            (Sharing::Thread, Some(thread)) => thread,
        };
        self.own_copy(owner, offset)
    }

    fn own_copy(&mut self, owner: usize, offset: usize) -> usize {
        let page = *self.pages.entry((owner, offset / PAGE)).or_insert_with(|| {
            let start = self.bytes.len();
            self.bytes.resize(start + PAGE.min(self.size), 0);
            self.taints.iter_mut().for_each(|taints| taints.resize(self.bytes.len(), NEVER_WRITTEN));
            start
        });
        page + offset % PAGE
    }
}
