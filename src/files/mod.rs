//! Finds, reads and writes files, and runs the linker. It prints nothing, and its errors are the driver's.

mod check;
pub mod dump;
mod encoding;
mod find;
pub mod guard;
mod link;
mod read;
pub mod settings;
mod write;

pub use check::check;
pub use encoding::Encoding;
pub use find::{expand, is_program, under};
pub use link::link;
pub use read::{Input, is_executable, map, project, read, read_program, read_records, read_tensors};
pub use write::{replace, write};

use crate::base::SourceFile;
use crate::driver::Error;
use std::path::Path;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn is_python(path: &Path) -> bool {
    SourceFile::is_named_python(&path.to_string_lossy())
}

/// `verb` is what could not be done to the file, such as "read".
pub fn failed(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    let reason = error.to_string();
    let reason = reason.split(" (os error").next().unwrap_or_default().to_lowercase();
    Error::usage(format!("cannot {verb} `{}`: {reason}", path.display()))
}

/// The error for a temporary file that cannot be made or written.
pub fn no_scratch(error: std::io::Error) -> Error {
    failed("write to", &std::env::temp_dir(), &error)
}
