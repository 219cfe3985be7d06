//! Finds the program in an error of TVM's that has been pasted whole.

use std::borrow::Cow;

/// Whether only an error would start a line so.
fn is_of_an_error(line: &str) -> bool {
    let name = line.split_once(": ").map_or("", |(name, _)| name);
    let is_exception = name.ends_with("Error") && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '_'));
    is_exception
        || ["Traceback (most recent call last)", "Did you forget to bind?"]
            .iter()
            .any(|start| line.trim_start().starts_with(start))
}

/// The text with spaces in place of the error around the program, so that every position stays the same.
pub fn program(text: &str) -> Cow<'_, str> {
    let starts_program =
        |line: &str| line.starts_with('@') && (line.contains("prim_func") || line.contains("ir_module"));
    // An import or a docstring belongs to a file that someone wrote.
    let is_header = |line: &&str| {
        !starts_program(line) && !["from ", "import ", "\"\"\"", "'''"].iter().any(|start| line.starts_with(start))
    };
    if !text.lines().take_while(is_header).any(is_of_an_error) {
        return Cow::Borrowed(text);
    }
    let (mut kept, mut is_inside) = (String::with_capacity(text.len()), false);
    for line in text.split_inclusive('\n') {
        let goes_on = line.starts_with([' ', '\t', '\r', '\n', '#', '@', ')'])
            || line.starts_with("def ")
            || line.starts_with("class ");
        is_inside = starts_program(line) || is_inside && goes_on && !is_of_an_error(line);
        let end = if is_inside { 0 } else { line.trim_end_matches(['\r', '\n']).len() };
        kept.extend(std::iter::repeat_n(' ', end));
        kept.push_str(&line[end..]);
    }
    Cow::Owned(kept)
}
