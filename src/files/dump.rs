//! Reads what TVM dumped as it compiled: a folder of numbered files, or the log of its `PrintAfterAll`.

use super::{Input, failed, is_stdin};
use crate::base::Sources;
use crate::driver::bisect_dump::{Stage, stages_of_log};
use crate::driver::{Error, Result};
use std::path::Path;

/// The stages, if `path` is a folder or a log. Standard input is never one, since it can be read only once.
pub fn read(path: &Path, sources: &mut Sources) -> Result<Option<Vec<Stage>>> {
    // TVM names its stages `.py`, but each is one printed module, with its imports in comments.
    sources.is_python = Some(false);
    if path.is_dir() {
        return folder(path, sources).map(Some);
    }
    if is_stdin(path) {
        return Ok(None);
    }
    // The part before a bad byte is not the whole log. Reading the file as a program reports that byte.
    let Input { file: log, refusal: None, .. } = super::read(path, &mut Sources::default())? else {
        return Ok(None);
    };
    Ok(Some(stages_of_log(&log, sources)).filter(|stages| !stages.is_empty()))
}

fn folder(path: &Path, sources: &mut Sources) -> Result<Vec<Stage>> {
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let numbered = |entry: std::fs::DirEntry| {
        let path = entry.path();
        let stem = path.file_stem().filter(|_| path.is_file())?.to_str()?;
        let name = stem.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number: u64 = stem[..stem.len() - name.len()].parse().ok()?;
        let pass = name.strip_prefix(['_', '-', '.']).unwrap_or(name);
        Some((number, if pass.is_empty() { stem } else { pass }.to_owned(), entry.path()))
    };
    let mut found: Vec<_> =
        entries.map_err(|error| failed("read", path, &error))?.into_iter().filter_map(numbered).collect();
    if found.is_empty() {
        let help = "a dump has a file for each pass, such as 003_tir.Simplify.py";
        return Err(Error::usage(format!("`{}` has no numbered files", path.display())).with_help(help));
    }
    found.sort();
    let stage = |(_, pass, path): (u64, String, std::path::PathBuf)| {
        super::read(&path, sources).map(|input| Stage { pass, file: input.file, refusal: input.refusal })
    };
    found.into_iter().map(stage).collect()
}
