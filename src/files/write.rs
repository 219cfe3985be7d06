//! Writes files so that a failure never leaves half of one.

use super::{failed, guard};
use crate::driver::Result;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Where a chain of symbolic links ends, even if there is no file there yet.
fn followed(path: &Path) -> io::Result<PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let end = std::iter::successors(Some(path.to_owned()), next).take(40).find(|path| !path.is_symlink());
    end.ok_or_else(|| io::Error::other("there are too many levels of symbolic links"))
}

/// Writes an output, as [`replace`] does, unless it is also an input.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    guard::may_write(path).and_then(|()| replace(path, bytes))
}

/// Writes a file whole or not at all. One that exists keeps its permissions and owner, and a link its target.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let existing = std::fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // A device or a pipe, which must not be replaced.
            return std::fs::write(path, bytes);
        }
        if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
            return Err(io::Error::other("the file is read-only"));
        }
        let real = followed(path)?;
        let folder = real.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new()
            .prefix(".irc-")
            .make_in(folder, |draft| std::fs::File::create_new(draft))
            .map_err(|error| io::Error::from(error.kind()))?;
        if let Some(metadata) = existing {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away, and others may choose among their own groups.
                _ = fchown(draft.as_file(), None, Some(metadata.gid()));
                _ = fchown(draft.as_file(), Some(metadata.uid()), None);
            }
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_data()?;
        draft.persist(&real).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|error| failed("write", path, &error))
}
