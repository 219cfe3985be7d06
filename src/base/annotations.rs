//! Diagnostics for code review tools: SARIF 2.1.0, and the workflow commands of GitHub Actions.

use super::render::place;
use super::{Code, Diagnostic, Severity, Sources, Span};
use serde_json::{Value, json};
use std::fmt::Write;

/// The message with its notes and its help, a line each.
pub fn full_message(diagnostic: &Diagnostic) -> String {
    let notes = diagnostic.notes.iter().map(|note| format!("\nnote: {note}"));
    let help = diagnostic.help.iter().map(|help| format!("\nhelp: {help}"));
    [diagnostic.message.clone()].into_iter().chain(notes).chain(help).collect()
}

/// `text` with `%XX` for each byte that `is_plain` refuses.
fn percent_encoded(text: &str, is_plain: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::new(), |mut out, c| {
        match is_plain(c) && c != '%' {
            true => out.push(c),
            false => c.to_string().bytes().for_each(|byte| _ = write!(out, "%{byte:02X}")),
        }
        out
    })
}

/// One line that GitHub shows at the place in a pull request.
pub fn github(sources: &Sources, diagnostic: &Diagnostic) -> String {
    let (file, start, end) = place(sources, diagnostic.span);
    let level = if diagnostic.severity == Severity::Note { "notice" } else { diagnostic.severity.name() };
    let file = percent_encoded(file.trim_start_matches("./"), |c| !c.is_control() && !":,".contains(c));
    // GitHub takes columns only for a place on one line.
    let columns =
        if start.line == end.line { format!(",col={},endColumn={}", start.column, end.column) } else { String::new() };
    let (code, message) = (diagnostic.code.name(), percent_encoded(&full_message(diagnostic), |c| !c.is_control()));
    format!("::{level} file={file},line={},endLine={}{columns},title={code}::{message}\n", start.line, end.line)
}

/// One of the results in [`sarif_log`].
pub fn sarif_result(sources: &Sources, diagnostic: &Diagnostic) -> Value {
    let located = |span: Span| {
        let (file, start, end) = place(sources, span);
        let scheme = if file.starts_with('/') { "file://" } else { "" };
        let path = percent_encoded(file.trim_start_matches("./"), |c| c.is_ascii_alphanumeric() || "/-._~".contains(c));
        let region =
            json!({"startLine": start.line, "startColumn": start.column, "endLine": end.line, "endColumn": end.column});
        (json!({"uri": format!("{scheme}{path}")}), region)
    };
    let physical = |span: Span| {
        let (artifact, region) = located(span);
        json!({"artifactLocation": artifact, "region": region})
    };
    // In SARIF's messages, braces are placeholders and brackets are links.
    let message = |text: &str| json!({"text": text.replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]")});
    let related = diagnostic.labels.iter().zip(0..);
    let related = related
        .map(|((span, text), id)| json!({"id": id, "physicalLocation": physical(*span), "message": message(text)}));
    let fixes = diagnostic.fixes.iter().map(|fix| {
        let edits = fix
            .edits
            .iter()
            .map(|edit| json!({"deletedRegion": located(edit.span).1, "insertedContent": {"text": edit.text}}));
        let change = json!({"artifactLocation": located(diagnostic.span).0, "replacements": edits.collect::<Value>()});
        json!({"description": message(&fix.title), "artifactChanges": [change]})
    });
    json!({
        "ruleId": diagnostic.code.name(),
        "level": diagnostic.severity.name(),
        "message": message(&full_message(diagnostic)),
        "locations": [{"physicalLocation": physical(diagnostic.span)}],
        "relatedLocations": related.collect::<Value>(),
        "fixes": fixes.collect::<Value>(),
    })
}

/// The one document that holds all of a command's results.
pub fn sarif_log(results: Vec<Value>) -> String {
    let rules = Code::ALL.iter().map(|code| json!({"id": code.name(), "shortDescription": {"text": code.summary()}}));
    let driver = json!({"name": "irc", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>()});
    let run = json!({"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results});
    format!(
        "{:#}\n",
        json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
    )
}
