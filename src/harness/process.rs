//! Runs another program, which may crash, never end, or write without end.

use crate::driver::Result;
use crate::files::{failed, no_scratch};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// A program that writes more than this is ended.
pub const MAX_OUTPUT: u64 = 64 << 20;

#[derive(Clone, PartialEq)]
pub enum Ending {
    Status(i32),
    /// By a signal. This is how the system describes it.
    Killed(String),
    TimedOut,
    WroteTooMuch,
}

pub struct Ran {
    pub ending: Ending,
    pub out: String,
    pub err: String,
}

/// Ends the processes that `child` has started too, such as those of a shell script.
#[cfg(target_os = "linux")]
fn kill_descendants(child: u32) {
    let threads = std::fs::read_dir(format!("/proc/{child}/task")).into_iter().flatten().flatten();
    let lists = String::from_iter(threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))));
    for descendant in lists.split_whitespace().flat_map(str::parse::<u32>) {
        kill_descendants(descendant);
        let id = rustix::process::Pid::from_raw(descendant as i32);
        id.into_iter().for_each(|id| _ = rustix::process::kill_process(id, rustix::process::Signal::KILL));
    }
}

fn end(child: &mut Child) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    kill_descendants(child.id());
    child.kill().and_then(|()| child.wait()).map(drop)
}

fn text(mut file: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.take(MAX_OUTPUT).read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Its output goes to files, so nothing waits on a pipe that a process which it left behind keeps open.
pub fn run(mut command: Command, timeout: Duration) -> Result<Ran> {
    let (out, err) = (tempfile::tempfile().map_err(no_scratch)?, tempfile::tempfile().map_err(no_scratch)?);
    command
        .stdin(Stdio::null())
        .stdout(out.try_clone().map_err(no_scratch)?)
        .stderr(err.try_clone().map_err(no_scratch)?);
    let program = command.get_program().to_owned();
    let cannot_run = |error| failed("run", Path::new(&program), &error);
    let (start, mut child) = (Instant::now(), command.spawn().map_err(cannot_run)?);
    let ending = loop {
        let is_full = [&out, &err].iter().any(|file| file.metadata().is_ok_and(|own| own.len() > MAX_OUTPUT));
        match child.try_wait().map_err(cannot_run)? {
            Some(status) if !is_full => {
                break status.code().map_or_else(|| Ending::Killed(status.to_string()), Ending::Status);
            }
            _ if is_full || start.elapsed() > timeout => {
                end(&mut child).map_err(cannot_run)?;
                break if is_full { Ending::WroteTooMuch } else { Ending::TimedOut };
            }
            _ => {
                std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(20)))
            }
        }
    };
    Ok(Ran { ending, out: text(out).map_err(no_scratch)?, err: text(err).map_err(no_scratch)? })
}
