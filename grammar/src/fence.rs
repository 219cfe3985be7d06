//! The fence around a block of code in Markdown. Neither language has a use for a backtick, so it is a comment.

use logos::{Lexer, Logos};

/// Passes over the rest of a fence whose first three backticks have been read, and says whether it is one.
pub fn skip<'s, T: Logos<'s, Source = str>>(lexer: &mut Lexer<'s, T>) -> bool {
    let before = lexer.source()[..lexer.span().start].trim_end_matches([' ', '\t', '\u{FEFF}']);
    let mut rest = lexer.remainder().trim_start_matches('`').trim_start_matches([' ', '\t']);
    // Only a fence that starts its line may name a language: after code, that would hide more code.
    if before.is_empty() || before.ends_with(['\r', '\n']) {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '_'));
    }
    let rest = rest.trim_start_matches([' ', '\t']);
    lexer.bump(lexer.remainder().len() - rest.len());
    rest.is_empty() || rest.starts_with(['\r', '\n'])
}

/// Where `source` ends, leaving out a closing fence.
pub fn end_of_code(source: &str) -> usize {
    source.trim_end().strip_suffix("```").map_or(source, |code| code.trim_end_matches('`')).len()
}
