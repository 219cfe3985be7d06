//! Which checks run, and what becomes of their findings.

use crate::base::{Code, Diagnostic, Severity, SourceFile, Target, diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};

/// What the findings are wanted for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    /// To be read, in `irc check` or an editor.
    #[default]
    Everything,
    /// To keep wrong code from being generated. Matters of style are left out.
    Compiling,
    /// Ahead of the interpreter, which has the real inputs and a sanitizer of its own.
    Interpreting,
}

/// The severity that the user wants for the findings with a code. Those that have none are dropped.
pub type Severities = FxHashMap<Code, Option<Severity>>;

#[derive(Clone, Default, PartialEq)]
pub struct Config {
    /// The target of the functions that name none.
    pub target: Option<Target>,
    /// Whether shared memory has only the barriers that are written, and not those that ThreadSync would add.
    pub as_written: bool,
    pub severities: Severities,
    pub scope: Scope,
    /// Whether the functions are templates, in which guesses stand for types and symbols for sizes.
    pub has_stand_ins: bool,
}

/// Whether a diagnostic's line has a comment such as `# irc: ignore[data-race, unused]` that names its code.
fn is_ignored(file: &SourceFile, diagnostic: &Diagnostic) -> bool {
    let named = || {
        let line = &file.text[file.line_range(file.line_index(diagnostic.span.start as usize))];
        let (before, comment) = line.rsplit_once("irc:")?;
        let codes = comment.trim_start().strip_prefix("ignore[")?.split_once(']')?.0;
        before.trim_end().ends_with(['#', '/']).then_some(codes)
    };
    diagnostic.span.file == file.id
        && named().is_some_and(|codes| codes.split(',').any(|code| code.trim() == diagnostic.code.name()))
}

impl Config {
    /// The diagnostics from reading `file` and from checking it, in order and as the user wants them. The reader's
    /// errors always stay, since nothing can be done with a program that has one.
    pub fn gather(&self, file: &SourceFile, read: Vec<Diagnostic>, mut found: Vec<Diagnostic>) -> Vec<Diagnostic> {
        // The reader has more to say of a variable that is unused because it hides another.
        let taken: FxHashSet<_> = read.iter().map(|each| each.span).collect();
        found.retain(|each| each.code != Code::Unused || !taken.contains(&each.span));
        let (mut all, advice): (Vec<_>, Vec<_>) = read.into_iter().partition(Diagnostic::is_error);
        let may_ignore = !(advice.is_empty() && found.is_empty()) && file.text.contains("ignore[");
        all.extend(advice.into_iter().chain(found).filter_map(|mut each| {
            each.severity = *self.severities.get(&each.code).unwrap_or(&Some(each.severity)).as_ref()?;
            (!may_ignore || !is_ignored(file, &each)).then_some(each)
        }));
        diagnostic::sort(&mut all);
        all
    }
}
