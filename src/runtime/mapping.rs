//! Maps a file into memory, so that the system reads its pages as they are needed and shares them between processes.
#![allow(unsafe_code)]

use bytes::Bytes;
use memmap2::{MmapAsRawDesc, MmapOptions};

pub fn map(file: impl MmapAsRawDesc) -> std::io::Result<Bytes> {
    // SAFETY: the file must not be changed in place while it is mapped, as for any library. irc itself replaces a file
    // by renaming. The pages are private and writable, so a kernel that writes to a constant harms only its own run.
    unsafe { MmapOptions::new().map_copy(file) }.map(Bytes::from_owner)
}
