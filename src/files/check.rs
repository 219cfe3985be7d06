//! Checks one file, and applies the fixes that are safe to its text.

use crate::base::diagnostic::apply_safe_fixes;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::check::Config;
use crate::driver::Module;
use crate::driver::python::{self, Tally};
use crate::driver::traced::{Heading, Traced};
use crate::driver::{Error, Language, Result};
use crate::files::{self, Encoding};
use std::path::Path;

/// A fix can still uncover another, such as for a loop that is handed a pointer to a temporary.
const MAX_FIX_ROUNDS: usize = 100;

pub struct Checked {
    pub sources: Sources,
    pub diagnostics: Vec<Diagnostic>,
    pub fixes: usize,
    /// Whether it has any TVMScript or Relay. A Python file need not.
    pub has_program: bool,
    pub tally: Tally,
    /// The text with the fixes applied, and how it was encoded.
    pub text: Option<(String, Encoding)>,
}

/// `prepare` says how texts are to be read, and `language` gives the language of what is read.
pub fn check(
    path: &Path,
    config: &Config,
    fix: bool,
    prepare: impl Fn(&mut Sources),
    language: impl Fn(&files::Input) -> Language,
) -> Result<Checked> {
    let mut sources = Sources::default();
    prepare(&mut sources);
    let input = files::read(path, &mut sources)?;
    if let Some(refusal) = input.refusal {
        // Python has other encodings, so nothing need be wrong with the file.
        let refusal = match input.file.is_python && !files::is_stdin(path) {
            true => Diagnostic::error(Code::Unsupported, refusal.span, &*refusal.message).into_note(),
            false => refusal,
        };
        return Ok(Checked {
            sources,
            diagnostics: vec![refusal],
            fixes: 0,
            has_program: !input.file.is_python,
            tally: Tally::default(),
            text: None,
        });
    }
    if let Some(heading) = Heading::of(&input.file) {
        let program = files::read_program(&path.parent().unwrap_or(Path::new("")).join(heading.path), &mut sources);
        let diagnostics = Traced::new(input.file.clone(), &heading, program).diagnostics();
        let text = fix.then(|| (input.file.text.clone(), input.encoding));
        return Ok(Checked { sources, diagnostics, fixes: 0, has_program: true, tally: Tally::default(), text });
    }
    let (language, mut file, mut fixes) = (language(&input), input.file, 0);
    let check = |file: &SourceFile| match file.is_python {
        true => python::check(file, config),
        false => (Module::check(file, language, config), Tally::default()),
    };
    let (mut diagnostics, tally) = check(&file);
    for _ in 0..if fix { MAX_FIX_ROUNDS } else { 0 } {
        let (text, applied @ 1..) = apply_safe_fixes(&file.text, &diagnostics) else { break };
        let mut new_sources = Sources::default();
        prepare(&mut new_sources);
        new_sources.project = file.project.clone();
        let new_file = new_sources.add(&*file.name, text);
        let remaining = check(&new_file).0;
        let others = |all: &[Diagnostic]| {
            all.iter().filter(|each| each.is_error() && each.code != Code::UnboundHostAccess).count()
        };
        if others(&remaining) > others(&diagnostics) {
            return Err(Error::Fault(format!(
                "a fix would have broken `{}`, so the file was left as it is",
                file.name
            )));
        }
        (sources, file, diagnostics, fixes) = (new_sources, new_file, remaining, fixes + applied);
    }
    // A folder's texts are not all kept in memory.
    let sources = if diagnostics.is_empty() { Sources::default() } else { sources };
    let has_program = !file.is_python || !tally.is_empty() || !diagnostics.is_empty();
    Ok(Checked {
        sources,
        diagnostics,
        fixes,
        has_program,
        tally,
        text: fix.then(|| (file.text.clone(), input.encoding)),
    })
}
