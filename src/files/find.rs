//! Finds the programs in folders.

use super::is_python;
use crate::driver::{Error, Language, Result};
use std::path::{Path, PathBuf};

/// Whether a file with this name is taken for a program when it is found in a folder.
pub fn is_program(path: &Path, with_python: bool) -> bool {
    path.extension().and_then(|extension| Language::of_extension(extension.to_str()?)).is_some()
        || with_python && is_python(path)
}

/// The wanted files in a folder, in a fixed order. Hidden ones and virtual environments are left out.
pub fn under(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let visible = |entry: &walkdir::DirEntry| {
        let is_environment = || entry.file_type().is_dir() && entry.path().join("pyvenv.cfg").exists();
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_environment()
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry.map_err(|error| Error::usage(format!("cannot list `{}`: {error}", folder.display())))?;
        files.extend((is_wanted(entry.path()) && entry.path().is_file()).then(|| entry.into_path()));
    }
    Ok(files)
}

/// The files named, and the programs in the folders named, in a fixed order.
pub fn expand(paths: &[PathBuf], with_python: bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => files.extend(under(path, |path| is_program(path, with_python))?),
            false => files.push(path.clone()),
        }
    }
    let mut seen = rustc_hash::FxHashSet::default();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    if files.is_empty() {
        let kinds = if with_python { "`.tir`, `.relax`, `.relay` or `.py`" } else { "`.tir`, `.relax` or `.relay`" };
        return Err(Error::usage(format!("there are no {kinds} files there")));
    }
    Ok(files)
}
