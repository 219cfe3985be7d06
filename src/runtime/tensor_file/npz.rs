//! NumPy's zip archive of `.npy` files.

use super::{about, npy, printable};
use crate::base::Tensor;
use crate::base::ndarray::{Entry, Error, damaged};
use rayon::prelude::*;
use std::io::{Cursor, Read, Write};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// The most that an archive may unpack to.
const MAX_BYTES: u64 = 2 << 30;

/// An archive that unpacks to less than this is read by one thread, since starting others would take longer.
const MIN_PARALLEL_BYTES: u64 = 4 << 20;

fn unreadable(error: ZipError) -> String {
    let cause = printable(&error.to_string());
    match error {
        ZipError::InvalidArchive(_) | ZipError::Io(_) => format!("the .npz archive is cut short or damaged ({cause})"),
        _ => format!("the .npz archive is not packed as NumPy packs one ({cause})"),
    }
}

pub fn read(bytes: &[u8]) -> Result<Vec<(String, Entry)>, Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let (mut packed, mut unpacked) = (0u64, 0u64);
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(unreadable)?;
        packed = packed.saturating_add(member.compressed_size());
        unpacked = unpacked.saturating_add(member.size());
    }
    if unpacked > MAX_BYTES {
        return Err(Error::limit(format!("the .npz archive unpacks to more than {} GiB", MAX_BYTES >> 30)));
    }
    // Members that overlap would have the same bytes unpacked again and again.
    if packed > bytes.len() as u64 {
        return Err("the .npz archive claims to hold more bytes than it has".into());
    }
    let (count, read_one) = (archive.len(), |index| read_member(&mut archive.clone(), index));
    let members: Vec<_> = match unpacked < MIN_PARALLEL_BYTES {
        true => return (0..count).filter_map(|index| read_one(index).transpose()).collect(),
        false => (0..count).into_par_iter().map(read_one).collect(),
    };
    members.into_iter().filter_map(Result::transpose).collect()
}

/// The name and the array of one member of the archive, unless that is a folder.
fn read_member(archive: &mut ZipArchive<Cursor<&[u8]>>, index: usize) -> Result<Option<(String, Entry)>, Error> {
    let mut member = archive.by_index(index).map_err(unreadable)?;
    if member.is_dir() {
        return Ok(None);
    }
    let (file, size) = (member.name().map_err(unreadable)?.into_owned(), member.size());
    let name = file.strip_suffix(".npy").unwrap_or(&file);
    if name.ends_with(".pkl") {
        return Err("the archive holds pickled Python objects, which irc does not read".into());
    }
    let tensor = npy::read(&mut member, size).map_err(|problem| about(name, problem))?;
    // Reading past the end is also what has the checksum compared.
    if tensor.is_ok() && member.read(&mut [0]).map_err(|error| about(name, damaged(error)))? > 0 {
        return Err(about(name, "the data does not have the size that the archive claims"));
    }
    Ok(Some((name.to_owned(), tensor)))
}

pub fn write(tensors: &[(String, Tensor)]) -> Result<Vec<u8>, String> {
    let unwritable = |error: ZipError| format!("the .npz archive cannot be made: {error}");
    // A fixed date, so that the same tensors give the same file.
    let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in tensors {
        let header = npy::header(tensor);
        let stored = options.compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), stored).map_err(unwritable)?;
        for part in [&header, tensor.bytes()] {
            archive.write_all(part).map_err(|error| unwritable(error.into()))?;
        }
    }
    Ok(archive.finish().map_err(unwritable)?.into_inner())
}
