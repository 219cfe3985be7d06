//! The settings file: `irc.toml`, or `[tool.irc]` in `pyproject.toml`. The nearest one above a program counts.

use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Severity, SourceFile, Sources, Target};
use crate::check::Config;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use toml::Spanned;

pub const NAMES: [&str; 2] = ["irc.toml", "pyproject.toml"];

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warning,
    Note,
    Off,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    target: Option<Spanned<String>>,
    as_written: bool,
    exclude: Vec<Spanned<String>>,
    severity: BTreeMap<Spanned<String>, Level>,
    test: Testing,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Testing {
    /// In seconds.
    timeout: Option<NonZeroU32>,
    tools: BTreeMap<String, Spanned<String>>,
}

#[derive(Deserialize)]
struct Project {
    tool: Option<Tools>,
}

#[derive(Deserialize)]
struct Tools {
    irc: Option<Written>,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub config: Config,
    /// The folder of the file, which `exclude` starts from and tools run in.
    pub root: PathBuf,
    exclude: GlobSet,
    /// The programs that a test's `RUN:` line may name, each with its first arguments.
    pub tools: BTreeMap<String, Vec<String>>,
    /// How long one of them may run.
    pub timeout: Duration,
}

/// A settings file that cannot be used, and why.
#[derive(Clone)]
pub struct Broken {
    pub path: PathBuf,
    pub sources: Sources,
    pub error: Diagnostic,
}

impl Written {
    fn checked(self, root: &Path, file: &SourceFile) -> Result<Settings, Diagnostic> {
        let wrong =
            |place: &Spanned<String>, why: String| Diagnostic::error(Code::BadArgument, file.span(place.span()), why);
        let target =
            self.target.map(|text| Target::parse(text.get_ref()).map_err(|why| wrong(&text, why))).transpose()?;
        let mut config = Config { target, as_written: self.as_written, ..Config::default() };
        for (name, level) in self.severity {
            let code = Code::from_name(name.get_ref()).ok_or_else(|| {
                let near = nearest(name.get_ref(), Code::ALL.iter().map(|code| code.name()));
                wrong(&name, format!("there is no code `{}`", name.get_ref()))
                    .help("`irc explain` lists them")
                    .suggest(file.span(name.span()), near)
            })?;
            let severity = match level {
                Level::Error => Some(Severity::Error),
                Level::Warning => Some(Severity::Warning),
                Level::Note => Some(Severity::Note),
                Level::Off => None,
            };
            config.severities.insert(code, severity);
        }
        let mut exclude = GlobSetBuilder::new();
        for written in &self.exclude {
            // As in `.gitignore`, a pattern with no slash inside it holds at any depth.
            let pattern = written.get_ref().trim_end_matches('/');
            let pattern = if pattern.contains('/') {
                pattern.trim_start_matches("./").trim_start_matches('/').to_owned()
            } else {
                format!("**/{pattern}")
            };
            exclude.add(
                GlobBuilder::new(&pattern)
                    .literal_separator(true)
                    .build()
                    .map_err(|why| wrong(written, why.kind().to_string()))?,
            );
        }
        let exclude =
            exclude.build().map_err(|why| Diagnostic::error(Code::LimitExceeded, file.span(0..0), why.to_string()))?;
        let tools = self.test.tools.into_iter().map(|(name, command)| {
            let words = shlex::split(command.get_ref()).filter(|words| !words.is_empty());
            Ok((
                name,
                words
                    .ok_or_else(|| wrong(&command, "this is empty, or has a quote that is never closed".to_owned()))?,
            ))
        });
        let timeout = Duration::from_secs(self.test.timeout.map_or(60, NonZeroU32::get).into());
        Ok(Settings {
            config,
            root: root.to_owned(),
            exclude,
            tools: tools.collect::<Result<_, Diagnostic>>()?,
            timeout,
        })
    }
}

/// The settings in the file at `path`, unless it is a project's file with none for irc.
fn read(path: &Path, root: &Path, sources: &mut Sources) -> Result<Option<Settings>, Diagnostic> {
    let input = super::read(path, sources).map_err(|why| {
        let file = sources.add(path.display().to_string(), "");
        Diagnostic::error(Code::Unsupported, file.span(0..0), why.to_string())
    })?;
    let (file, is_own) = (&input.file, path.ends_with(NAMES[0]));
    // Another tool's file is not irc's to complain of.
    if !is_own && !file.text.contains("irc") {
        return Ok(None);
    }
    input.refusal.map_or(Ok(()), Err)?;
    let written = match is_own {
        true => toml::from_str(&file.text).map(Some),
        false => toml::from_str(&file.text).map(|project: Project| project.tool.and_then(|tools| tools.irc)),
    };
    let located = |why: toml::de::Error| {
        Diagnostic::error(Code::SyntaxError, file.span(why.span().unwrap_or(0..0)), why.message().trim())
    };
    written.map_err(located)?.map(|written| written.checked(root, file)).transpose()
}

/// `path` from the root, with its folder as the file system knows it, so that `..` leads to the right settings.
pub(super) fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    real().unwrap_or(path)
}

impl Settings {
    /// Those for the program at `path`. For standard input they are those of the current folder.
    pub fn of(path: &Path) -> Result<Settings, Box<Broken>> {
        for folder in absolute(path).ancestors().skip(1) {
            for path in NAMES.map(|name| folder.join(name)).into_iter().filter(|path| path.is_file()) {
                let mut sources = Sources::default();
                match read(&path, folder, &mut sources) {
                    Ok(None) => {}
                    Ok(Some(settings)) => return Ok(settings),
                    Err(error) => return Err(Box::new(Broken { path, sources, error })),
                }
            }
        }
        Ok(Settings::default())
    }

    /// Whether `exclude` names the file at `path`, or a folder that it is in.
    pub fn excludes(&self, path: &Path) -> bool {
        let is_named =
            |inner: &Path| inner.ancestors().any(|part| !part.as_os_str().is_empty() && self.exclude.is_match(part));
        !self.exclude.is_empty() && absolute(path).strip_prefix(&self.root).is_ok_and(is_named)
    }
}
