//! Cuts a file into its functions and the text between them, by indentation alone, so that each can be read apart.

use irc_grammar::Range;
use irc_grammar::python::tokens;
use memchr::memmem;

/// Whole lines of a file.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub range: Range,
    /// Whether it is one function with its decorator, and nothing that other functions could depend on but by a call.
    pub is_function: bool,
}

/// Where the strings in triple quotes are. No piece may end inside one.
fn long_strings(text: &str) -> Vec<Range> {
    let last =
        ["\"\"\"", "'''"].into_iter().filter_map(|quotes| memmem::find_iter(text.as_bytes(), quotes).last()).max();
    let Some(last) = last else { return Vec::new() };
    let ranges = tokens(text).map(|(_, range)| range).take_while(|range| range.start as usize <= last);
    ranges.filter(|range| range.end - range.start >= 3 && range.of(text).contains(['\n', '\r'])).collect()
}

/// The piece that is being gathered.
struct Open {
    start: usize,
    is_function: bool,
    /// Whether it has had nothing but decorators yet.
    awaits_header: bool,
}

/// The pieces cover all of `text`, in order.
pub fn split(text: &str) -> Vec<Piece> {
    let (mut pieces, mut strings) = (Vec::new(), long_strings(text).into_iter().peekable());
    let mut open = Open { start: 0, is_function: false, awaits_header: false };
    // That of the first function, which all the others must have.
    let mut margin: Option<&str> = None;
    let mut close = |open: &Open, end: usize| {
        let range = Range::new(open.start as u32, end as u32);
        pieces.extend((end > open.start).then_some(Piece { range, is_function: open.is_function }));
    };
    let mut next = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        let start = std::mem::replace(&mut next, end + 1);
        let line = &text[start..end];
        let is_inner = |margin: &str| line.strip_prefix(margin).is_some_and(|rest| rest.starts_with([' ', '\t']));
        if !open.awaits_header && margin.is_some_and(is_inner) {
            continue;
        }
        while strings.next_if(|string| string.end as usize <= start).is_some() {}
        let code = line.trim_start_matches([' ', '\t']);
        if code.is_empty()
            || code.starts_with(['#', ')'])
            || strings.peek().is_some_and(|own| (own.start as usize) < start)
        {
            continue;
        }
        let indent = &line[..line.len() - code.len()];
        match code.starts_with('@') {
            true if !open.awaits_header => {
                close(&open, start);
                let is_other = ["macro", "inline", "ir_module"].iter().any(|word| code.contains(word));
                let is_function = !is_other
                    && (margin.is_some() || code.contains("prim_func"))
                    && *margin.get_or_insert(indent) == indent;
                open = Open { start, is_function, awaits_header: true };
            }
            true => open.is_function = false,
            false => {
                open.is_function &= open.awaits_header && margin == Some(indent) && code.starts_with("def ");
                open.awaits_header = false;
            }
        }
    }
    close(&open, text.len());
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_a_piece_unless_something_else_shares_its_lines() {
        let function = "@T.prim_func\ndef f(\n    n: T.int32,\n):\n    pass\n# a comment\n\n";
        let texts = [
            ("'''\n@T.prim_func\ndef quoted():\n'''\n", false),
            (function, true),
            ("@T.macro\ndef m():\n    pass\n", false),
            (&function.replace('\n', "\r\n"), true),
            (&format!("{function}N = 4\n"), false),
            ("@T.pri", true),
        ];
        let text = texts.map(|(text, _)| text).concat();
        let found = Vec::from_iter(split(&text).iter().map(|piece| (piece.range.of(&text), piece.is_function)));
        assert_eq!(found, texts);
    }
}
