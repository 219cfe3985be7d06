//! Turns an object file into a shared library.

use super::{failed, no_scratch};
use crate::driver::emit::Emitted;
use crate::driver::{Error, Result};
use std::path::Path;

/// Makes a shared library with the system's C compiler, which knows where its libraries are.
pub fn link(built: &Emitted) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().map_err(no_scratch)?;
    let (object, library) = (folder.path().join("irc.o"), folder.path().join("irc.so"));
    std::fs::write(&object, &built.bytes).map_err(no_scratch)?;
    // As for make, `CC` is a command with its flags.
    let words = std::env::var("CC").ok().and_then(|command| shlex::split(&command)).unwrap_or_default();
    let (compiler, flags) = words.split_first().map_or(("cc", &[][..]), |(first, rest)| (first, rest));
    let help = "set `CC` to a C compiler for the target, or use `--emit obj`";
    let mut command = std::process::Command::new(compiler);
    let linked = command.args(flags).args(["-shared", "-o"]).args([&library, &object]).args(&built.libraries).output();
    let linked = linked.map_err(|error| failed("run", Path::new(compiler), &error).with_help(help))?;
    if !linked.status.success() {
        return Err(Error::usage(format!("the linker failed: {}", String::from_utf8_lossy(&linked.stderr).trim()))
            .with_help(help));
    }
    std::fs::read(&library).map_err(no_scratch)
}
