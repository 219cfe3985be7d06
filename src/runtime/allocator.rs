//! The `irc` program's allocator.
#![allow(unsafe_code)]

use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout};

/// mimalloc, since the IR is many small nodes. When the system has no more memory, Rust would abort; this calls
/// `exhausted`, which must allocate nothing.
pub struct Allocator {
    pub(crate) exhausted: fn() -> !,
}

impl Allocator {
    #[inline(always)]
    fn checked(&self, memory: *mut u8) -> *mut u8 {
        if memory.is_null() && !crate::base::memory::may_fail() { (self.exhausted)() } else { memory }
    }
}

// SAFETY: each method hands its caller's promises to mimalloc, and gives back its answer or does not return.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.checked(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.checked(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.checked(unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
