//! The lexer.

use crate::{fence, name};
use logos::{Lexer, Logos};
use std::collections::HashSet;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0C\u{FEFF}]+")]
#[rustfmt::skip]
pub enum Token {
    #[token("//", line_comment)]
    #[token("```", fence::skip)]
    #[token("/*", block_comment)] Comment,
    #[regex(r#"#\[[ ]*version[^\]\n]*\]|v0\.0\.[0-9]+"#)] Version,
    /// Everything after it is JSON.
    #[token("#[metadata]")] Metadata,
    /// `#[tir]`, with the TVMScript that follows it up to the metadata.
    #[token("#[tir]", script)] Script,
    /// A whole `@name = primfn(...) { ... }`, which is how TVM prints TIR among Relay.
    Primfn,

    /// With any projections that follow it, since a name may have dots too.
    #[regex("%/?", |lexer| after_sigil(lexer, &[".", "/", "::"]))] Local,
    #[token("@", |lexer| after_sigil(lexer, &[".", "/"]))] Global,
    /// Identifiers joined by dots.
    #[regex(r"[_a-zA-Z][_a-zA-Z0-9]*")] Name,
    #[regex(r"[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?([fiuh][0-9]*)?")] Number,
    #[regex(r"\.[0-9]+")] Field,
    #[token("\"", |lexer| string(lexer, '"'))]
    #[token("'", |lexer| string(lexer, '\''))] Str,
    /// `VirtualDevice(...)`, whose inside is not Relay.
    #[token("VirtualDevice(", device)] Device,

    #[token("def")] Def, #[token("type")] Type, #[token("extern")] Extern, #[token("fn")] Fn,
    #[token("let")] Let, #[token("free_var")] FreeVar, #[token("if")] If, #[token("else")] Else,
    #[token("match")] Match, #[token("match?")] PartialMatch, #[token("meta")] Meta,

    #[token("(")] LParen, #[token(")")] RParen, #[token("[")] LBracket, #[token("]")] RBracket,
    #[token("{")] LBrace, #[token("}")] RBrace, #[token(",")] Comma, #[token(":")] Colon,
    #[token(";")] Semicolon, #[token("=")] Assign, #[token("->")] Arrow, #[token("=>")] FatArrow,
    #[token("?")] Question, #[token("+")] Plus, #[token("-")] Minus, #[token("*")] Star,
    #[token("/")] Slash, #[token("==")] Eq, #[token("!=")] Ne, #[token("<")] Lt, #[token("<=")] Le,
    #[token(">")] Gt, #[token(">=")] Ge,

    /// A comment, a string or a device that never ends.
    Unclosed,
    Stray,
    /// Never in the text: it tells the parser to read a type.
    StartType,
}

/// The next token, whose place is then the lexer's span.
#[inline]
pub fn next<'s>(lexer: &mut Lexer<'s, Token>, imported: &mut HashSet<&'s str>) -> Option<Token> {
    let token = lexer.next()?.unwrap_or(Token::Stray);
    if token == Token::Local {
        lexer.bump(imported_length(lexer, imported).saturating_sub(lexer.span().len()));
    }
    if token == Token::Global && lexer.remainder().trim_start().starts_with('=') && primfn(lexer) {
        return Some(Token::Primfn);
    }
    let may_go_on = token == Token::Stray || matches!(lexer.remainder().as_bytes(), [b'.' | 0x80.., ..]);
    let dotted = |text: &str| name::path(text, &["."], name::identifier);
    Some(if may_go_on && name::take_over(lexer, dotted) { Token::Name } else { token })
}

/// The length of the local at the lexer's token, if its name is one that TVM took from a model, such as `%input:0`,
/// `%conv-1/kernel` or `%relu;add`.
///
/// `%x-1` and `%x;f` also have other meanings, so such a name must be declared with a type before it is used.
/// `imported` collects those that have been.
fn imported_length<'s>(lexer: &Lexer<'s, Token>, imported: &mut HashSet<&'s str>) -> usize {
    const SEPARATORS: &[&str] = &["::", ".", "/", ":", "-", ";", "@", "#", "$", "+", ">", "|"];
    const MAX_LENGTH: usize = 2_000;
    let (text, known) = (&lexer.source()[lexer.span().start..], lexer.span().len());
    let text = &text[..text.floor_char_boundary(MAX_LENGTH)];
    let goes_on = |separator: &&str| lexer.remainder().strip_prefix(separator).is_some_and(|rest| name::word(rest) > 0);
    if matches!(lexer.remainder().as_bytes(), [] | [b' ' | b',' | b')', ..])
        || !SEPARATORS.iter().any(goes_on)
        || known >= text.len()
    {
        return 0;
    }
    // The token's last letter starts the run, which then takes in all that may be joined to it.
    let last = text.floor_char_boundary(known - 1);
    let mut end = last + name::path(&text[last..], SEPARATORS, name::word);
    // A colon that no digit follows starts the type.
    let starts_type = |&(at, _): &(usize, &str)| {
        !text[..at].ends_with(':') && !text[at + 1..].starts_with(|c: char| c == ':' || c.is_ascii_digit())
    };
    end = text[..end].match_indices(':').find(starts_type).map_or(end, |(at, _)| at);
    let is_output = text[known..end].strip_prefix(':').is_some_and(|rest| name::word(rest) == rest.len());
    if is_output || text[end..].starts_with(':') || text[end..].starts_with(" {virtual_device") {
        imported.insert(&text[..end]);
    }
    let mut ends = (known + 1..=end).rev().filter(|&at| text.is_char_boundary(at) && name::word(&text[at..]) == 0);
    ends.find(|&at| imported.contains(&text[..at])).unwrap_or(0)
}

/// Passes over the name of a local or a global, and says whether there is one.
fn after_sigil(lexer: &mut Lexer<Token>, separators: &[&str]) -> bool {
    let length = name::path(lexer.remainder(), separators, name::word);
    lexer.bump(length);
    length > 0
}

fn script(lexer: &mut Lexer<Token>) {
    let rest = lexer.remainder();
    let starts_line = |&(at, _): &(usize, &str)| rest[..at].ends_with(['\n', '\r']);
    let end =
        rest.match_indices("#[metadata]").find(starts_line).map_or_else(|| fence::end_of_code(rest), |(at, _)| at);
    lexer.bump(rest[..end].trim_end().len());
}

/// Passes over `= primfn(...) attr = {...} {...}`, if that follows. One that is never closed takes the rest of the file.
fn primfn(lexer: &mut Lexer<Token>) -> bool {
    let rest = lexer.remainder();
    if !rest.trim_start()[1..].trim_start().starts_with("primfn(") {
        return false;
    }
    // The body is the first pair of braces that is not the value of something.
    let (mut depth, mut is_body, mut previous) = (0, false, ' ');
    let end = outside_strings(rest).filter(|(_, c)| !c.is_whitespace()).find(|&(_, c)| {
        is_body |= c == '{' && depth == 0 && previous != '=';
        (depth, previous) = (depth + i32::from(c == '{') - i32::from(c == '}'), c);
        is_body && depth == 0
    });
    lexer.bump(end.map_or(rest.len(), |(at, _)| at + 1));
    true
}

fn line_comment(lexer: &mut Lexer<Token>) {
    lexer.bump(lexer.remainder().find(['\n', '\r']).unwrap_or(lexer.remainder().len()));
}

/// Comments nest.
fn block_comment(lexer: &mut Lexer<Token>) -> Token {
    let rest = lexer.remainder().as_bytes();
    let (mut depth, mut at) = (1, 0);
    while at < rest.len() && depth > 0 {
        let step = match rest[at..] {
            [b'*', b'/', ..] => -1,
            [b'/', b'*', ..] => 1,
            _ => 0,
        };
        depth += step;
        at += if step == 0 { 1 } else { 2 };
    }
    lexer.bump(at);
    if depth == 0 { Token::Comment } else { Token::Unclosed }
}

fn device(lexer: &mut Lexer<Token>) -> Token {
    let mut depth = 1;
    let end = outside_strings(lexer.remainder()).find(|&(_, c)| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    });
    lexer.bump(end.map_or(lexer.remainder().len(), |(at, _)| at + 1));
    if end.is_some() { Token::Device } else { Token::Unclosed }
}

/// The characters of a [`Token::Device`] that are in no string, with their offsets.
pub fn outside_strings(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter(move |&(_, c)| {
        let was_outside = quote.is_none();
        match quote {
            None => quote = matches!(c, '"' | '\'').then_some(c),
            Some(_) if std::mem::take(&mut is_escaped) => {}
            Some(open) if c == open || c == '\n' => quote = None,
            Some(_) => is_escaped = c == '\\',
        }
        was_outside && quote.is_none()
    })
}

fn string(lexer: &mut Lexer<Token>, quote: char) -> Token {
    let mut escaped = false;
    let mut is_end = |c: char| {
        let was_escaped = escaped;
        escaped = c == '\\' && !was_escaped;
        c == '\n' || c == quote && !was_escaped
    };
    let end = lexer.remainder().char_indices().find(|&(_, c)| is_end(c));
    let is_closed = end.is_some_and(|(_, c)| c == quote);
    lexer.bump(end.map_or(lexer.remainder().len(), |(at, _)| at + usize::from(is_closed)));
    if is_closed { Token::Str } else { Token::Unclosed }
}
