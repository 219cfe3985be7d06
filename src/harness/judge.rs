//! Runs a command on the candidates of `irc reduce`, and says whether each does what the first did.
//!
//! Even irc's own commands get a process of their own, since a candidate may crash or never end.

use super::process::{self, Ending, Ran};
use crate::driver::{Error, Result, bisect};
use crate::files::{failed, no_scratch};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const FAULT: i32 = 70;

/// A diagnostic, a fault in irc, or the verdict of `irc bisect`.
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
    fn says(&self, part: &str) -> bool {
        self.out.contains(part) || self.err.contains(part)
    }

    fn findings(&self, command: &str) -> Vec<Finding> {
        let (kind, line) = match self.ending {
            Ending::Status(FAULT) => ("the fault", self.err.lines().find_map(|line| line.trim().strip_prefix("× "))),
            Ending::Status(1) if command == "bisect" => ("the verdict", bisect::verdict(&self.out)),
            _ => ("", None),
        };
        // What follows the colon is the element and its values.
        let fault = line
            .map(|text| Finding { kind: kind.to_owned(), message: text.split(':').next().unwrap_or(text).to_owned() });
        let diagnostic = |line: &str| {
            let json: serde_json::Value = serde_json::from_str(line).ok()?;
            let kind = format!("{}[{}]", json["severity"].as_str()?, json["code"].as_str()?);
            Some(Finding { kind, message: json["message"].as_str()?.to_owned() })
        };
        let mut found: Vec<Finding> = self.out.lines().chain(self.err.lines()).filter_map(diagnostic).collect();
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
    _folder: tempfile::TempDir,
    wanted: Wanted,
    /// How many candidates have crashed the command, when that was not what is being kept.
    pub crashes: usize,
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
            _folder: folder,
            crashes: 0,
            wanted: Wanted::Ending(Ending::TimedOut, String::new()),
        })
    }

    fn run(&self, text: &str) -> Result<Ran> {
        std::fs::write(&self.file, format!("{}\n", text.trim_end())).map_err(no_scratch)?;
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        process::run(command, self.timeout)
    }

    /// Runs the command on the whole program, and describes what is to be kept. `part` must be in that.
    pub fn learn(&mut self, text: &str, part: Option<&str>) -> Result<String> {
        let start = Instant::now();
        let (ran, part) = (self.run(text)?, part.unwrap_or_default());
        if self.is_irc && ran.ending != Ending::TimedOut {
            // A candidate that takes far longer than the whole program has most likely lost the end of a loop.
            self.timeout = self.timeout.min(start.elapsed() * 10 + Duration::from_secs(1));
        }
        let findings = if self.is_irc { ran.findings(&self.args[0]) } else { Vec::new() };
        if let Some(finding) =
            findings.iter().find(|finding| finding.kind.contains(part) || finding.message.contains(part))
        {
            self.wanted =
                Wanted::Finding(finding.clone(), findings.iter().map(|finding| finding.kind.clone()).collect());
            return Ok(format!("{}: {}", finding.kind, finding.message));
        }
        let described = match &ran.ending {
            Ending::Status(2) if self.is_irc => {
                return Err(Error::usage(format!("the command cannot run:\n{}", ran.err.trim_end())));
            }
            _ if !ran.says(part) => {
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
            Ending::WroteTooMuch => format!("an output of more than {} MiB", process::MAX_OUTPUT >> 20),
            Ending::TimedOut => format!("a run of more than {} s", self.timeout.as_secs()),
        };
        self.wanted = Wanted::Ending(ran.ending, part.to_owned());
        Ok(if part.is_empty() { described } else { format!("{described}, with `{part}` in the output") })
    }

    /// Whether a text that was kept is kept again. If not, the command is not deterministic.
    pub fn repeats(&mut self, text: &str) -> Result<bool> {
        Ok(matches!(self.wanted, Wanted::Ending(Ending::TimedOut, _)) || self.agrees(text)? && self.agrees(text)?)
    }

    pub fn agrees(&mut self, text: &str) -> Result<bool> {
        let ran = self.run(text)?;
        let agrees = match &self.wanted {
            Wanted::Ending(ending, part) => ran.ending == *ending && ran.says(part),
            Wanted::Finding(wanted, kinds) => {
                let found = ran.findings(&self.args[0]);
                let is_new_error =
                    |finding: &Finding| finding.kind.starts_with("error") && !kinds.contains(&finding.kind);
                found.iter().any(|finding| finding.is_like(wanted)) && !found.iter().any(is_new_error)
            }
        };
        self.crashes += usize::from(!agrees && matches!(ran.ending, Ending::Killed(_)));
        Ok(agrees)
    }
}
