//! Links the lines of generated text to the source. A writer puts marks in its text, and the reader takes them out.

use super::Span;

/// Every writer escapes this character in the user's strings, so it is nowhere else.
const MARK: char = '\u{1}';

/// It may go anywhere in a line that comes from `span`.
pub fn mark(span: Span) -> String {
    if span.is_none() { String::new() } else { mark_offset(span.start) }
}

pub fn mark_offset(offset: u32) -> String {
    format!("{MARK}{offset}{MARK}")
}

/// The text without its marks, and for each line that had one, its number from 0 and its offset in the source.
pub fn extract(marked: &str) -> (String, Vec<(usize, usize)>) {
    let (mut text, mut links) = (String::with_capacity(marked.len()), Vec::new());
    for (number, line) in marked.split_inclusive('\n').enumerate() {
        text.extend(line.split(MARK).step_by(2));
        links.extend(line.split(MARK).nth(1).and_then(|offset| Some((number, offset.parse().ok()?))));
    }
    (text, links)
}
