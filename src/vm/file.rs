//! The `.ircx` file. docs/executables.md describes its layout.

use super::Executable;
use crate::base::source::Position;
use crate::base::text::printable;
use crate::base::{Sources, Span, render};
use crate::runtime::resident::BUFFER_ALIGNMENT;
use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

pub const EXTENSION: &str = "ircx";
/// As in PNG, a transfer that changes line ends or drops the high bit spoils it.
pub const MAGIC: [u8; 8] = *b"\x89IRCX\r\n\x1a";
const VERSION: u32 = 1;
/// The checksum covers all that follows it.
const CHECKED_FROM: usize = 16;
const HEADER_BYTES: usize = 32;

/// The JSON that follows the header.
#[derive(Serialize, Deserialize)]
struct Description<E> {
    executable: E,
    /// The offset of each blob from the first, and its size.
    blobs: Vec<[usize; 2]>,
    /// The file's name, the start and the end of each span. No source is saved.
    locations: Vec<(Span, (String, Position, Position))>,
}

fn checksum(bytes: &[u8]) -> u32 {
    let part = |part: &[u8]| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(part);
        hasher
    };
    let parts: Vec<_> = bytes.par_chunks(4 << 20).map(part).collect();
    let mut whole = crc32fast::Hasher::new();
    parts.iter().for_each(|part| whole.combine(part));
    whole.finalize()
}

/// Writes the length and the checksum into the header.
pub fn seal(file: &mut [u8]) {
    if file.len() >= HEADER_BYTES {
        let length = file.len() as u64;
        file[16..24].copy_from_slice(&length.to_le_bytes());
        let checksum = checksum(&file[CHECKED_FROM..]);
        file[12..16].copy_from_slice(&checksum.to_le_bytes());
    }
}

pub fn write(executable: &Executable, sources: &Sources) -> Vec<u8> {
    let mut end = 0usize;
    let extent = |blob: &Bytes| {
        let start = end.next_multiple_of(BUFFER_ALIGNMENT);
        end = start + blob.len();
        [start, blob.len()]
    };
    let blobs = executable.blobs.iter().map(extent).collect();
    let location = |span: Span| {
        let (path, start, end) = render::place(sources, span);
        // The folders of the machine that built it are nobody else's business.
        (span, (path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned(), start, end))
    };
    let spans: BTreeSet<Span> = executable.spans().filter(|span| !span.is_none()).collect();
    let description = Description { executable, blobs, locations: spans.into_iter().map(location).collect() };
    let json = serde_json::to_vec(&description).expect("the description has no map, and no value that JSON lacks");

    let mut file = Vec::with_capacity(HEADER_BYTES + json.len() + BUFFER_ALIGNMENT + end);
    file.extend([&MAGIC[..], &VERSION.to_le_bytes(), &[0; 12], &(json.len() as u64).to_le_bytes(), &json].concat());
    for blob in &executable.blobs {
        file.resize(file.len().next_multiple_of(BUFFER_ALIGNMENT), 0);
        file.extend_from_slice(blob);
    }
    seal(&mut file);
    file
}

/// The constants stay in `file`, and `sources` learns where the spans are. The error is the cause, as a clause.
pub fn read(file: &Bytes, sources: &mut Sources) -> Result<Executable, String> {
    let start = &file[..file.len().min(MAGIC.len())];
    if !MAGIC.starts_with(start) {
        return Err(match start.get(1..5) {
            Some(b"IRCX") => "it was changed as if it were text; copy it as binary data".to_owned(),
            _ => "it is not an executable that irc saved".to_owned(),
        });
    }
    let header = file.first_chunk::<HEADER_BYTES>().ok_or(format!("it is cut short, at {} bytes", file.len()))?;
    let number =
        |at: usize, size: usize| header[at..at + size].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
    let (version, length) = (number(8, 4), number(16, 8));
    if version != u64::from(VERSION) {
        return Err(format!("it is in version {version} of the format, and this irc reads {VERSION}; update irc"));
    }
    if (file.len() as u64) < length {
        return Err(format!("it is cut short: it has {} of its {length} bytes", file.len()));
    }
    if file.len() as u64 > length || u64::from(checksum(&file[CHECKED_FROM..])) != number(12, 4) {
        return Err("it is damaged: its checksum does not match".to_owned());
    }
    let json = usize::try_from(number(24, 8)).ok().and_then(|size| file[HEADER_BYTES..].get(..size));
    let json = json.ok_or("it is not well formed: its description goes past its end")?;
    let Description::<Executable> { mut executable, blobs, locations } = serde_json::from_slice(json)
        .map_err(|why| format!("it is not well formed: {}", printable(&why.to_string())))?;
    let data = file.slice((HEADER_BYTES + json.len()).next_multiple_of(BUFFER_ALIGNMENT).min(file.len())..);
    let blob = |[start, size]: [usize; 2]| data.get(start..)?.get(..size).map(|_| data.slice(start..start + size));
    executable.blobs =
        blobs.into_iter().map(blob).collect::<Option<_>>().ok_or("it is not well formed: a blob goes past its end")?;
    sources.absent.extend(locations);
    Ok(executable)
}
