//! Draws diagnostics for people, for line-based tools, and as JSON.

use super::source::{FileId, Position};
use super::text::printable;
use super::{Diagnostic, Severity, SourceFile, Sources, Span};
use codespan_reporting::diagnostic as codespan;
use codespan_reporting::files::{self, Files};
use codespan_reporting::term::{self, termcolor};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

/// The most labels, and the most notes, that are drawn for one diagnostic.
const MAX_PARTS: usize = 20;

/// Where a diagnostic is shown: its own span, or else the start of the main file.
pub fn place(sources: &Sources, span: Span) -> (&str, Position, Position) {
    match sources.get(span.file) {
        Some(file) => (&file.name, file.position(span.start), file.position(span.end)),
        None if let Some((name, start, end)) = sources.absent.get(&span) => (name, *start, *end),
        None => {
            let start = Position { line: 1, column: 1 };
            (sources.first().map_or("", |file| &file.name), start, start)
        }
    }
}

/// One line: `file:line:column: severity[code]: message`.
pub fn short(sources: &Sources, diagnostic: &Diagnostic) -> String {
    let (file, Position { line, column }, _) = place(sources, diagnostic.span);
    let (severity, code) = (diagnostic.severity.name(), diagnostic.code.name());
    format!("{file}:{line}:{column}: {severity}[{code}]: {}\n", printable(&diagnostic.message))
}

/// One JSON object on one line.
pub fn json(sources: &Sources, diagnostic: &Diagnostic) -> String {
    let located = |span: Span, mut object: Value| {
        let (file, start, end) = place(sources, span);
        object["file"] = file.into();
        object["line"] = start.line.into();
        object["column"] = start.column.into();
        object["end_line"] = end.line.into();
        object["end_column"] = end.column.into();
        object
    };
    let (code, severity) = (diagnostic.code.name(), diagnostic.severity.name());
    let head = json!({"code": code, "severity": severity, "message": diagnostic.message});
    let mut object = located(diagnostic.span, head);
    let label = |span, text, primary| located(span, json!({"message": text, "primary": primary}));
    let own = (!diagnostic.here.is_empty()).then(|| label(diagnostic.span, &diagnostic.here, true));
    let others = diagnostic.labels.iter().map(|(span, text)| label(*span, text, false));
    object["labels"] = own.into_iter().chain(others).collect();
    object["notes"] = json!(diagnostic.notes);
    object["help"] = json!(diagnostic.help);
    let fixes = diagnostic.fixes.iter().map(|fix| {
        let edits = fix.edits.iter().map(|edit| located(edit.span, json!({"text": edit.text})));
        json!({"title": fix.title, "safe": fix.safe, "edits": edits.collect::<Value>()})
    });
    object["fixes"] = fixes.collect();
    format!("{object}\n")
}

/// The message with the source lines that it points at.
pub fn human(sources: &Sources, diagnostic: &Diagnostic, color: bool) -> String {
    let mut spans = vec![(diagnostic.span, diagnostic.here.as_str(), codespan::LabelStyle::Primary)];
    let others = diagnostic.labels.iter().take(MAX_PARTS);
    spans.extend(others.map(|(span, text)| (*span, text.as_str(), codespan::LabelStyle::Secondary)));
    spans.retain(|(span, ..)| sources.get(span.file).is_some());

    let mut excerpts = Excerpts::default();
    for (span, ..) in &spans {
        if let Some(file) = sources.get(span.file) {
            let in_file = spans.iter().map(|label| label.0).filter(|other| other.file == span.file);
            excerpts.0.entry(file.id).or_insert_with(|| Excerpt::new(file, in_file));
        }
    }
    let labels = spans.iter().map(|&(span, text, style)| {
        let range = excerpts.0[&span.file].locate(span);
        codespan::Label::new(style, span.file, range).with_message(printable(text))
    });
    let notes = diagnostic.notes.iter().take(MAX_PARTS).map(|note| format!("note: {}", printable(note)));
    let absent = sources.absent.get(&diagnostic.span);
    let absent = absent.map(|(name, Position { line, column }, _)| format!("at {}:{line}:{column}", printable(name)));
    let help = diagnostic.help.iter().map(|help| format!("help: {}", printable(help)));
    let severity = match diagnostic.severity {
        Severity::Error => codespan::Severity::Error,
        Severity::Warning => codespan::Severity::Warning,
        Severity::Note => codespan::Severity::Note,
    };
    let drawn = codespan::Diagnostic::new(severity)
        .with_code(diagnostic.code.name())
        .with_message(printable(&diagnostic.message))
        .with_labels(labels.collect())
        .with_notes(absent.into_iter().chain(notes).chain(help).collect());

    let mut out = if color { termcolor::Buffer::ansi() } else { termcolor::Buffer::no_color() };
    match term::emit_to_write_style(&mut out, &term::Config::default(), &excerpts, &drawn) {
        Ok(()) => String::from_utf8_lossy(out.as_slice()).into_owned(),
        Err(_) => short(sources, diagnostic),
    }
}

#[derive(Default)]
struct Excerpts<'s>(BTreeMap<FileId, Excerpt<'s>>);

/// The lines of a file that a diagnostic shows, each clipped to a readable width. TVM prints
/// whole targets and index expressions on one line.
struct Excerpt<'s> {
    file: &'s SourceFile,
    text: String,
    lines: Vec<ExcerptLine>,
}

struct ExcerptLine {
    index: usize,
    /// The bytes of the file that are shown.
    shown: Range<usize>,
    /// Where the line is in the excerpt, and where in it `shown` begins.
    range: Range<usize>,
    shown_at: usize,
}

impl<'s> Excerpt<'s> {
    const WIDTH: usize = 160;
    const CONTEXT: usize = 50;

    fn new(file: &'s SourceFile, spans: impl Iterator<Item = Span>) -> Self {
        // For each line, the byte that must stay in view. The primary label comes first and wins.
        let mut focus = BTreeMap::new();
        for span in spans {
            focus.entry(file.line_index(span.start as usize)).or_insert(span.start as usize);
        }
        // A single line between two labelled ones is drawn too.
        let labelled: Vec<usize> = focus.keys().copied().collect();
        for pair in labelled.windows(2).filter(|pair| pair[1] - pair[0] == 2) {
            focus.insert(pair[0] + 1, 0);
        }

        let mut excerpt = Excerpt { file, text: String::new(), lines: Vec::new() };
        for (index, focus) in focus {
            let whole = file.line_range(index);
            let end = whole.start + file.text[whole.clone()].trim_end_matches(['\r', '\n']).len();
            let fits = end - whole.start <= Self::WIDTH || focus < whole.start + Self::WIDTH - Self::CONTEXT;
            let from = if fits { whole.start } else { file.text.floor_char_boundary(focus - Self::CONTEXT) };
            let shown = from..file.text.floor_char_boundary(end.min(from + Self::WIDTH));

            let text = &mut excerpt.text;
            let start = text.len();
            text.push_str(if from > whole.start { "…" } else { "" });
            let shown_at = text.len();
            // Each replacement is as long as what it replaces, so offsets hold.
            for c in file.text[shown.clone()].chars() {
                let hidden = c.is_control() && c != '\t';
                text.extend(std::iter::repeat_n(if hidden { '?' } else { c }, if hidden { c.len_utf8() } else { 1 }));
            }
            text.push_str(if shown.end < end { "…\n" } else { "\n" });
            excerpt.lines.push(ExcerptLine { index, shown, range: start..text.len(), shown_at });
        }
        excerpt
    }

    /// Where `span` is in the excerpt. A span over several lines is marked on its first.
    fn locate(&self, span: Span) -> Range<usize> {
        let index = self.file.line_index(span.start as usize);
        let Some(line) = self.lines.iter().find(|line| line.index == index) else { return 0..0 };
        let moved =
            |offset: u32| (offset as usize).clamp(line.shown.start, line.shown.end) - line.shown.start + line.shown_at;
        moved(span.start)..moved(span.end)
    }

    fn line_at(&self, offset: usize) -> Result<&ExcerptLine, files::Error> {
        self.lines.iter().find(|line| line.range.contains(&offset)).ok_or(files::Error::FileMissing)
    }
}

impl Excerpts<'_> {
    fn get(&self, id: FileId) -> Result<&Excerpt<'_>, files::Error> {
        self.0.get(&id).ok_or(files::Error::FileMissing)
    }
}

impl<'a> Files<'a> for Excerpts<'_> {
    type FileId = FileId;
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, id: FileId) -> Result<&'a str, files::Error> {
        Ok(&self.get(id)?.file.name)
    }

    fn source(&'a self, id: FileId) -> Result<&'a str, files::Error> {
        Ok(&self.get(id)?.text)
    }

    fn line_index(&'a self, id: FileId, offset: usize) -> Result<usize, files::Error> {
        Ok(self.get(id)?.line_at(offset)?.index)
    }

    fn column_number(&'a self, id: FileId, _: usize, offset: usize) -> Result<usize, files::Error> {
        let excerpt = self.get(id)?;
        let line = excerpt.line_at(offset)?;
        let in_file = line.shown.start + offset.saturating_sub(line.shown_at);
        Ok(excerpt.file.position(in_file as u32).column)
    }

    fn line_range(&'a self, id: FileId, index: usize) -> Result<Range<usize>, files::Error> {
        let line = self.get(id)?.lines.iter().find(|line| line.index == index);
        Ok(line.map_or(0..0, |line| line.range.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Code;

    #[test]
    fn a_long_line_is_clipped_and_keeps_its_column() {
        let mut sources = Sources::default();
        let file = sources.add("a.tir", format!("x\n{}oops{}\n", "é".repeat(500), "b".repeat(500)));
        let diagnostic = Diagnostic::error(Code::UndefinedName, file.span(1002..1006), "no");
        let drawn = human(&sources, &diagnostic, false);
        assert!(drawn.contains("a.tir:2:501"), "{drawn}");
        let lines: Vec<&str> = drawn.lines().collect();
        let column = |line: &str, mark| line[..line.find(mark).unwrap()].chars().count();
        assert_eq!(column(lines[3], "oops"), column(lines[4], "^^^^"), "{drawn}");
        assert!(lines[3].chars().count() < 200);
    }
}
