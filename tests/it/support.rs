use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn command(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_irc"));
    command.args(args).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn irc_in(folder: &Path, args: &[&str], input: &str) -> Ran {
    let mut child = command(folder, args).spawn().unwrap();
    // A command that fails early never reads its input.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().expect("irc was killed"), out: text(output.stdout), err: text(output.stderr) }
}

pub fn irc(args: &[&str]) -> Ran {
    irc_in(Path::new(ROOT), args, "")
}

/// A folder of files that is removed at the end of the test.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| std::fs::write(folder.path(name), text).unwrap());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn irc(&self, args: &[&str]) -> Ran {
        irc_in(self.0.path(), args, "")
    }

    /// Runs a script of `sh`, in which `$IRC` is the program. A signal gives the status -1.
    #[cfg(target_os = "linux")]
    pub fn shell(&self, script: &str) -> Ran {
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-c", script]).env("IRC", env!("CARGO_BIN_EXE_irc")).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { status: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }
}

pub fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/examples/{name}")).unwrap()
}

/// The files under `folder` with one of these extensions.
pub fn files(folder: &str, extensions: &[&str]) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(format!("{ROOT}/{folder}")).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let found: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|own| extensions.iter().any(|wanted| own == *wanted)))
        .collect();
    assert!(!found.is_empty());
    found
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn assert_fails(ran: &Ran, status: i32, parts: &[&str]) {
    assert_eq!((ran.status, &*ran.out), (status, ""), "{}", ran.err);
    parts.iter().for_each(|part| assert_has(&ran.err, part));
}

/// Unlike `eprintln!`, this is shown for a test that passes.
pub fn say_skipped(needs: &str) {
    let test = std::thread::current();
    _ = writeln!(std::io::stderr(), "skipped {}: it needs {needs}", test.name().unwrap_or("a test"));
}
