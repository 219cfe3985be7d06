//! Reads what TVM dumped as it compiled: a folder of numbered files, or the log of its `PrintAfterAll`.

use super::{Failure, files};
use crate::base::{Diagnostic, SourceFile, Sources};
use std::path::Path;
use std::sync::Arc;

/// The program after one pass.
pub struct Stage {
    pub pass: String,
    /// For a log, its lines have the numbers that they have there.
    pub file: Arc<SourceFile>,
    /// Why the file is not text that can be read, if it is not.
    pub refusal: Option<Diagnostic>,
}

/// The name in a line such as `After Running Pass: ... name="tirx.Simplify"`, or in irc's own heading.
fn heading(line: &str) -> Option<&str> {
    if let Some((_, own)) = line.split_once(" ---- after ").filter(|(comment, _)| matches!(*comment, "#" | "//")) {
        return own.strip_suffix(" ----");
    }
    let (_, info) = line.split_once("After Running Pass:")?;
    let name = ["name=\"", "pass name: "].iter().find_map(|mark| info.split_once(mark)).map_or(info, |(_, rest)| rest);
    name.split(['"', ',']).next().map(str::trim)
}

/// The stages, if `path` is a folder or a log. Standard input is never one, since it can be read only once.
pub fn read(path: &Path, sources: &mut Sources) -> Result<Option<Vec<Stage>>, Failure> {
    // TVM names its stages `.py`, but each is one printed module, with its imports in comments.
    sources.is_python = Some(false);
    if path.is_dir() {
        return folder(path, sources).map(Some);
    }
    if files::is_stdin(path) {
        return Ok(None);
    }
    // The part before a bad byte is not the whole log. Reading the file as a program reports that byte.
    let files::Input { file: log, refusal: None, .. } = files::read(path, &mut Sources::default())? else {
        return Ok(None);
    };
    let lines: Vec<&str> = log.text.lines().collect();
    let starts: Vec<usize> = (0..lines.len()).filter(|&at| heading(lines[at]).is_some()).collect();
    let stage = |&start: &usize| {
        let is_end = |line: &&&str| {
            heading(line).is_some() || line.contains("Before Running Pass:") || line.starts_with("Traceback (")
        };
        let own: Vec<&str> = lines[start + 1..].iter().take_while(|line| !is_end(line)).copied().collect();
        let text = format!("{}{}\n", "\n".repeat(start + 1), own.join("\n"));
        let pass = heading(lines[start]).unwrap_or_default().to_owned();
        Stage { pass, file: sources.add(&*log.name, text), refusal: None }
    };
    Ok((!starts.is_empty()).then(|| starts.iter().map(stage).collect()))
}

fn folder(path: &Path, sources: &mut Sources) -> Result<Vec<Stage>, Failure> {
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let numbered = |entry: std::fs::DirEntry| {
        let path = entry.path();
        let stem = path.file_stem().filter(|_| path.is_file())?.to_str()?;
        let name = stem.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number: u64 = stem[..stem.len() - name.len()].parse().ok()?;
        let pass = name.strip_prefix(['_', '-', '.']).unwrap_or(name);
        Some((number, if pass.is_empty() { stem } else { pass }.to_owned(), entry.path()))
    };
    let mut found: Vec<_> =
        entries.map_err(|error| Failure::io("read", path, &error))?.into_iter().filter_map(numbered).collect();
    if found.is_empty() {
        let help = "a dump has a file for each pass, such as 003_tir.Simplify.py";
        return Err(Failure::usage(format!("`{}` has no numbered files", path.display())).with_help(help));
    }
    found.sort();
    let stage = |(_, pass, path): (u64, String, std::path::PathBuf)| {
        files::read(&path, sources).map(|input| Stage { pass, file: input.file, refusal: input.refusal })
    };
    found.into_iter().map(stage).collect()
}
