//! Runs a command on the candidates of `irc reduce`, and says whether each does what the first did.
//!
//! Even irc's own commands get a process of their own, since a candidate may crash or never end.

use crate::driver::{Error, Result};
use crate::files::{failed, no_scratch};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Output past this is not searched.
const MAX_OUTPUT: u64 = 16 << 20;
const FAULT: i32 = 70;

#[derive(Clone, PartialEq)]
enum Ending {
    Status(i32),
    /// By a signal. This is how the system describes it.
    Killed(String),
    TimedOut,
}

struct Ran {
    ending: Ending,
    output: String,
}

/// A diagnostic, or a fault in irc.
#[derive(Clone)]
struct Finding {
    /// Such as `error[data-race]`.
    kind: String,
    message: String,
}

impl Finding {
    /// The numbers in a message change as the program shrinks, and so do the suffixes of its names.
    fn is_like(&self, other: &Finding) -> bool {
        let words = |text: &str| -> Vec<String> {
            let letters = text
                .split(|letter: char| !letter.is_alphabetic())
                .filter(|word| word.len() > 1 || word.chars().any(char::is_uppercase));
            letters.map(str::to_owned).collect()
        };
        self.kind == other.kind && words(&self.message) == words(&other.message)
    }
}

impl Ran {
    fn findings(&self) -> Vec<Finding> {
        let fault = self
            .output
            .lines()
            .find_map(|line| line.trim().strip_prefix("× "))
            .filter(|_| self.ending == Ending::Status(FAULT));
        // What follows the colon is the element and its values.
        let fault = fault.map(|text| Finding {
            kind: "the fault".to_owned(),
            message: text.split(':').next().unwrap_or(text).to_owned(),
        });
        let diagnostic = |line: &str| {
            let json: serde_json::Value = serde_json::from_str(line).ok()?;
            let kind = format!("{}[{}]", json["severity"].as_str()?, json["code"].as_str()?);
            Some(Finding { kind, message: json["message"].as_str()?.to_owned() })
        };
        let mut found: Vec<Finding> = self.output.lines().filter_map(diagnostic).collect();
        found.sort_by_key(|finding| !finding.kind.starts_with("error"));
        fault.into_iter().chain(found).collect()
    }
}

enum Wanted {
    /// That finding, and no error of a kind that is not among these.
    Finding(Finding, Vec<String>),
    /// That ending, and this in the output.
    Ending(Ending, String),
}

pub struct Judge {
    program: PathBuf,
    args: Vec<String>,
    is_irc: bool,
    timeout: Duration,
    file: PathBuf,
    folder: tempfile::TempDir,
    wanted: Wanted,
}

impl Judge {
    /// With `is_irc`, the words are arguments for this program. `{}` stands for the file.
    pub fn new(mut words: Vec<String>, is_irc: bool, extension: &str, timeout: Duration) -> Result<Judge> {
        let folder = tempfile::tempdir().map_err(no_scratch)?;
        let file = folder.path().join(format!("candidate.{extension}"));
        let program = match is_irc {
            true => std::env::current_exe().map_err(|error| failed("find", Path::new("irc"), &error))?,
            false => words.remove(0).into(),
        };
        if !words.iter().any(|word| word.contains("{}")) {
            words.push("{}".to_owned());
        }
        words.extend(is_irc.then(|| "--format=json".to_owned()));
        let args = words.iter().map(|word| word.replace("{}", &file.to_string_lossy())).collect();
        Ok(Judge {
            program,
            args,
            is_irc,
            timeout,
            file,
            folder,
            wanted: Wanted::Ending(Ending::TimedOut, String::new()),
        })
    }

    fn run(&self, text: &str) -> Result<Ran> {
        use std::io::Read;
        std::fs::write(&self.file, format!("{}\n", text.trim_end())).map_err(no_scratch)?;
        let path = self.folder.path().join("output");
        let log = std::fs::File::create(&path).map_err(no_scratch)?;
        let mut command = Command::new(&self.program);
        command.args(&self.args).stdin(Stdio::null()).stdout(log.try_clone().map_err(no_scratch)?).stderr(log);
        let cannot_run = |error| failed("run", &self.program, &error);
        let (start, mut child) = (Instant::now(), command.spawn().map_err(cannot_run)?);
        let ending = loop {
            match child.try_wait().map_err(cannot_run)? {
                Some(status) => break status.code().map_or_else(|| Ending::Killed(status.to_string()), Ending::Status),
                None if start.elapsed() > self.timeout => {
                    child.kill().and_then(|()| child.wait()).map_err(cannot_run)?;
                    break Ending::TimedOut;
                }
                None => std::thread::sleep(
                    (start.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(50)),
                ),
            }
        };
        let mut bytes = Vec::new();
        std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_OUTPUT).read_to_end(&mut bytes))
            .map_err(no_scratch)?;
        Ok(Ran { ending, output: String::from_utf8_lossy(&bytes).into_owned() })
    }

    /// Runs the command on the whole program, and describes what is to be kept. `part` must be in that.
    pub fn learn(&mut self, text: &str, part: Option<&str>) -> Result<String> {
        let start = Instant::now();
        let (ran, part) = (self.run(text)?, part.unwrap_or_default());
        if self.is_irc && ran.ending != Ending::TimedOut {
            // A candidate that takes far longer than the whole program has most likely lost the end of a loop.
            self.timeout = self.timeout.min(start.elapsed() * 10 + Duration::from_secs(1));
        }
        let findings = if self.is_irc { ran.findings() } else { Vec::new() };
        if let Some(finding) =
            findings.iter().find(|finding| finding.kind.contains(part) || finding.message.contains(part))
        {
            self.wanted =
                Wanted::Finding(finding.clone(), findings.iter().map(|finding| finding.kind.clone()).collect());
            return Ok(format!("{}: {}", finding.kind, finding.message));
        }
        let described = match &ran.ending {
            Ending::Status(2) if self.is_irc => {
                return Err(Error::usage(format!("the command cannot run:\n{}", ran.output.trim_end())));
            }
            _ if !ran.output.contains(part) => {
                return Err(Error::usage(format!("`{part}` is not in what the command says of this program")));
            }
            Ending::Status(_) if self.is_irc => {
                let help = "name what goes wrong with `--validate`, `--pass`, `--irc` or a command after `--`";
                return Err(
                    Error::usage(format!("`irc {}` finds nothing in this program", self.args[0])).with_help(help)
                );
            }
            Ending::Status(status) => format!("the exit status {status}"),
            Ending::Killed(how) => format!("the crash ({how})"),
            Ending::TimedOut => format!("a run of more than {} s", self.timeout.as_secs()),
        };
        self.wanted = Wanted::Ending(ran.ending, part.to_owned());
        Ok(if part.is_empty() { described } else { format!("{described}, with `{part}` in the output") })
    }

    pub fn agrees(&self, text: &str) -> Result<bool> {
        let ran = self.run(text)?;
        Ok(match &self.wanted {
            Wanted::Ending(ending, part) => ran.ending == *ending && ran.output.contains(part),
            Wanted::Finding(wanted, kinds) => {
                let found = ran.findings();
                let is_new_error =
                    |finding: &Finding| finding.kind.starts_with("error") && !kinds.contains(&finding.kind);
                found.iter().any(|finding| finding.is_like(wanted)) && !found.iter().any(is_new_error)
            }
        })
    }
}
