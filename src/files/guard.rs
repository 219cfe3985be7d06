//! Keeps a command from writing over a file that it reads, under any name that leads to that file.
//!
//! Every read and every write passes through here, so a new flag is guarded without a line of its own.

use super::is_stdin;
use crate::driver::{Error, Result};
use same_file::Handle;
use std::path::{Path, PathBuf, absolute};
use std::sync::{Mutex, MutexGuard, PoisonError};

struct Paths {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
}

/// Those of the one command that this process runs.
static PATHS: Mutex<Paths> = Mutex::new(Paths { inputs: Vec::new(), outputs: Vec::new() });

fn paths() -> MutexGuard<'static, Paths> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether writing to `output` would replace what is read from `input`. A pipe or a terminal holds nothing to lose.
pub fn is_same_file(input: &Path, output: &Path) -> bool {
    let file = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
    let Some(output) = file(output) else { return false };
    let input = if is_stdin(input) { Handle::stdin().ok() } else { file(input) };
    input == Some(output)
}

fn refusal(input: &Path, output: &Path) -> Error {
    let message = match input == output || is_stdin(input) {
        true => format!("`{}` is an input, so it cannot also be an output", output.display()),
        false => format!("`{}` is the input `{}`, so it cannot be an output", output.display(), input.display()),
    };
    Error::usage(message).with_help("give the output another name; `irc fmt` and `irc check --fix` work in place")
}

/// Notes the outputs that the flags name, so that a command which reads one stops before it has done any work.
pub fn will_write(outputs: Vec<PathBuf>) -> Result<()> {
    if let [first, second] = &outputs[..]
        && (absolute(first).ok() == absolute(second).ok() && !first.exists() || is_same_file(first, second))
    {
        return Err(Error::usage(format!("`{}` is named for two outputs", second.display())));
    }
    paths().outputs = outputs;
    Ok(())
}

/// Notes an input, and fails if it is an output.
pub fn reads(input: &Path) -> Result<()> {
    let mut paths = paths();
    paths.inputs.push(input.to_owned());
    paths.outputs.iter().find(|output| is_same_file(input, output)).map_or(Ok(()), |output| Err(refusal(input, output)))
}

/// Fails if `output` has been read.
pub fn may_write(output: &Path) -> Result<()> {
    paths().inputs.iter().find(|input| is_same_file(input, output)).map_or(Ok(()), |input| Err(refusal(input, output)))
}
