//! A diagnostic, together with the text that it points into.

use crate::base::{self, Severity, Sources, Span, render};
use std::fmt;
use std::sync::Arc;

/// A problem in a program. Its `Display` is the message with the source lines that it points at.
#[derive(Clone)]
pub struct Diagnostic {
    diagnostic: base::Diagnostic,
    sources: Arc<Sources>,
}

/// A stretch of a file. Lines and columns count from 1, columns count characters, and the end is just past the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place<'d> {
    /// The name that the text was given.
    pub file: &'d str,
    /// The line where it starts.
    pub line: usize,
    /// The column where it starts.
    pub column: usize,
    /// The line where it ends.
    pub end_line: usize,
    /// The column where it ends.
    pub end_column: usize,
}

pub(super) fn wrap(diagnostics: Vec<base::Diagnostic>, sources: &Arc<Sources>) -> Vec<Diagnostic> {
    diagnostics.into_iter().map(|diagnostic| Diagnostic { diagnostic, sources: sources.clone() }).collect()
}

impl Diagnostic {
    /// The kind of problem, such as `undefined-name`.
    pub fn code(&self) -> &str {
        self.diagnostic.code.name()
    }

    /// Whether the problem is certain or only likely.
    pub fn severity(&self) -> Severity {
        self.diagnostic.severity
    }

    /// One sentence that says what is wrong.
    pub fn message(&self) -> &str {
        &self.diagnostic.message
    }

    /// The line where the problem starts, counted from 1.
    pub fn line(&self) -> usize {
        render::place(&self.sources, self.diagnostic.span).1.line
    }

    /// The column where the problem starts, counted in characters from 1.
    pub fn column(&self) -> usize {
        render::place(&self.sources, self.diagnostic.span).1.column
    }

    /// Where the problem is.
    pub fn place(&self) -> Place<'_> {
        self.place_of(self.diagnostic.span)
    }

    /// What is said under that place. It may be empty.
    pub fn here(&self) -> &str {
        &self.diagnostic.here
    }

    /// Other places that explain it, each with what is said under it.
    pub fn labels(&self) -> impl Iterator<Item = (Place<'_>, &str)> {
        self.diagnostic.labels.iter().map(|(span, text)| (self.place_of(*span), &**text))
    }

    /// More about it.
    pub fn notes(&self) -> &[String] {
        &self.diagnostic.notes
    }

    /// What to try.
    pub fn help(&self) -> Option<&str> {
        self.diagnostic.help.as_deref()
    }

    fn place_of(&self, span: Span) -> Place<'_> {
        let (file, start, end) = render::place(&self.sources, span);
        Place { file, line: start.line, column: start.column, end_line: end.line, end_column: end.column }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&render::human(&self.sources, &self.diagnostic, false))
    }
}

impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(render::short(&self.sources, &self.diagnostic).trim_end())
    }
}
