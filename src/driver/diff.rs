//! The lines in which two printed programs differ.

use crate::relay::print::without_metadata;
use std::time::Duration;

/// The lines that differ, with three of context. It is empty if the texts are the same.
pub fn unified_diff(old: &str, new: &str, color: bool) -> String {
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') if color => format!("\x1b[32m{line}\x1b[0m\n"),
        Some(b'-') if color => format!("\x1b[31m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    diff.unified_diff().to_string().lines().map(paint).collect()
}

/// The start of the diff, without a Relay program's metadata, whose weights would bury the change.
pub fn short_diff(old: &str, new: &str) -> String {
    const MAX_LINES: usize = 200;
    let [old, new] = [old, new].map(without_metadata);
    let diff = unified_diff(&old, &new, false);
    let rest = diff.lines().count().saturating_sub(MAX_LINES);
    let rest = (rest > 0).then(|| format!("... and {}\n", crate::base::text::count(rest, "more line")));
    diff.lines().take(MAX_LINES).map(|line| format!("{line}\n")).chain(rest).collect()
}
