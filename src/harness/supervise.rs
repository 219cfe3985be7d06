//! Runs `irc bisect` in a process of its own, since the native code of a trial may crash.
//!
//! That process writes down each trial before it runs it. After a crash the search starts again, and knows how that
//! trial ends. This costs nothing when no trial crashes, where a process for each would read the program each time.

use crate::driver::{Error, Result, bisect};
use crate::files::{failed, no_scratch};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Names the folder that the two processes share.
const VARIABLE: &str = "IRC_BISECT_JOURNAL";
/// The file there that has the name of the trial which is running. One with that name says how the trial crashed.
const RUNNING: &str = "running";

pub struct Journal(Option<PathBuf>);

impl Journal {
    pub fn inherited() -> Journal {
        Journal(std::env::var_os(VARIABLE).map(PathBuf::from))
    }

    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }
}

/// If the journal cannot be written, a crash is reported as one outside any trial.
impl bisect::Journal for Journal {
    fn begin(&mut self, trial: &str) -> Option<String> {
        let folder = self.0.as_ref()?;
        std::fs::read_to_string(folder.join(trial))
            .inspect_err(|_| _ = std::fs::write(folder.join(RUNNING), trial))
            .ok()
    }

    fn end(&mut self) {
        self.0.iter().for_each(|folder| _ = std::fs::remove_file(folder.join(RUNNING)));
    }
}

/// Runs this process's command line until it ends without a crash, and gives its exit status.
pub fn run_again(reads_stdin: bool) -> Result<u8> {
    let folder = tempfile::tempdir().map_err(no_scratch)?;
    let (input, running) = (folder.path().join("input"), folder.path().join(RUNNING));
    if reads_stdin {
        File::create(&input)
            .and_then(|mut copy| std::io::copy(&mut std::io::stdin(), &mut copy))
            .map_err(no_scratch)?;
    }
    let cannot_run = |error| failed("run", Path::new("irc"), &error);
    loop {
        let mut command = Command::new(std::env::current_exe().map_err(cannot_run)?);
        command.args(std::env::args_os().skip(1)).env(VARIABLE, folder.path());
        if reads_stdin {
            command.stdin(File::open(&input).map_err(no_scratch)?);
        }
        let status = command.status().map_err(cannot_run)?;
        match (status.code(), std::fs::read_to_string(&running)) {
            (Some(code), _) => return Ok(code as u8),
            (None, Err(_)) => return Err(Error::Fault(format!("irc crashed outside any trial ({status})"))),
            (None, Ok(trial)) => std::fs::write(folder.path().join(trial), status.to_string())
                .and_then(|()| std::fs::remove_file(&running))
                .map_err(no_scratch)?,
        }
    }
}
