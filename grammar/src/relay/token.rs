//! The lexer.

use crate::{fence, name};
use logos::{Lexer, Logos};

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
pub fn next(lexer: &mut Lexer<Token>) -> Option<Token> {
    let token = lexer.next()?.unwrap_or(Token::Stray);
    let may_go_on = token == Token::Stray || matches!(lexer.remainder().as_bytes(), [b'.' | 0x80.., ..]);
    let dotted = |text: &str| name::path(text, &["."], name::identifier);
    Some(if may_go_on && name::take_over(lexer, dotted) { Token::Name } else { token })
}

/// Passes over the name of a local or a global, and says whether there is one.
fn after_sigil(lexer: &mut Lexer<Token>, separators: &[&str]) -> bool {
    let length = name::path(lexer.remainder(), separators, name::word);
    lexer.bump(length);
    length > 0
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
