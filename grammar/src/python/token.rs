//! The lexer.

use crate::{fence, name};
use logos::{Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\x0C\u{FEFF}]+")]
#[logos(skip r"\\(\r\n|\r|\n)")]
#[rustfmt::skip]
pub enum Token {
    #[regex(r"\r\n|\r|\n")] Newline,
    #[token("#", skip_comment)]
    #[token("```", fence::skip)] Comment,
    #[regex(r"[_a-zA-Z][_a-zA-Z0-9]*")] Name,
    #[regex(r"[0-9][0-9_]*|0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+")] Int,
    #[regex(r"([0-9][0-9_]*\.([0-9][0-9_]*)?|\.[0-9][0-9_]*)([eE][+-]?[0-9][0-9_]*)?")]
    #[regex(r"[0-9][0-9_]*[eE][+-]?[0-9][0-9_]*")] Float,
    #[regex(r#"[rRuU]?["']"#, |lexer| string(lexer, Token::Str))] Str,
    /// An f-string or a bytes literal.
    #[regex(r#"([fFbB][rR]?|[rR][fFbB])["']"#, |lexer| string(lexer, Token::OtherStr))] OtherStr,
    UnclosedStr,

    #[token("and")] And, #[token("as")] As, #[token("assert")] Assert, #[token("break")] Break,
    #[token("class")] Class, #[token("continue")] Continue, #[token("def")] Def,
    #[token("elif")] Elif, #[token("else")] Else, #[token("False")] False, #[token("for")] For,
    #[token("from")] From, #[token("if")] If, #[token("import")] Import, #[token("in")] In,
    #[token("lambda")] Lambda, #[token("None")] None, #[token("not")] Not, #[token("or")] Or,
    #[token("pass")] Pass, #[token("return")] Return, #[token("True")] True,
    #[token("while")] While, #[token("with")] With,
    /// A Python keyword or operator that has no meaning in TVMScript.
    #[token("async")] #[token("await")] #[token("del")] #[token("except")] #[token("finally")]
    #[token("global")] #[token("is")] #[token("nonlocal")] #[token("raise")] #[token("try")]
    #[token("yield")] #[token(":=")] #[token("@=")] Reserved,

    #[token("(")] LParen, #[token(")")] RParen, #[token("[")] LBracket, #[token("]")] RBracket,
    #[token("{")] LBrace, #[token("}")] RBrace, #[token(",")] Comma, #[token(":")] Colon,
    #[token(";")] Semicolon, #[token(".")] Dot, #[token("...")] Ellipsis, #[token("@")] At,
    #[token("=")] Assign, #[token("->")] Arrow,

    #[token("+")] Plus, #[token("-")] Minus, #[token("*")] Star, #[token("/")] Slash,
    #[token("//")] SlashSlash, #[token("%")] Percent, #[token("**")] StarStar, #[token("&")] Amp,
    #[token("|")] Pipe, #[token("^")] Caret, #[token("~")] Tilde, #[token("<<")] Shl,
    #[token(">>")] Shr, #[token("==")] Eq, #[token("!=")] Ne, #[token("<")] Lt, #[token("<=")] Le,
    #[token(">")] Gt, #[token(">=")] Ge,

    #[token("+=")] PlusAssign, #[token("-=")] MinusAssign, #[token("*=")] StarAssign,
    #[token("/=")] SlashAssign, #[token("//=")] SlashSlashAssign, #[token("%=")] PercentAssign,
    #[token("**=")] StarStarAssign, #[token("&=")] AmpAssign, #[token("|=")] PipeAssign,
    #[token("^=")] CaretAssign, #[token("<<=")] ShlAssign, #[token(">>=")] ShrAssign,

    /// A character that starts no token.
    Stray,
    /// An opening bracket past the nesting limit.
    TooDeep,
}

/// The next token, whose place is then the lexer's span.
#[inline]
pub fn next(lexer: &mut Lexer<Token>) -> Option<Token> {
    let token = lexer.next()?.unwrap_or(Token::Stray);
    let may_go_on = token == Token::Stray || lexer.source().as_bytes().get(lexer.span().end) > Some(&0x7F);
    Some(if may_go_on && name::take_over(lexer, name::identifier) { Token::Name } else { token })
}

/// Whether `word` is spelled like a name but cannot be one.
pub fn is_keyword(word: &str) -> bool {
    let mut lexer = Token::lexer(word);
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && next(&mut lexer).is_some_and(|token| token != Token::Name)
        && lexer.remainder().is_empty()
}

fn skip_comment(lexer: &mut Lexer<Token>) {
    let rest = lexer.remainder();
    lexer.bump(rest.find(['\r', '\n']).unwrap_or(rest.len()));
}

/// Scans to the end of a string whose prefix and first quote have been read.
fn string(lexer: &mut Lexer<Token>, closed: Token) -> Token {
    let quote = lexer.slice().as_bytes()[lexer.slice().len() - 1];
    let rest = lexer.remainder().as_bytes();
    let triple = rest.starts_with(&[quote, quote]);
    let mut at = if triple { 2 } else { 0 };
    while let Some(&byte) = rest.get(at) {
        match byte {
            b'\\' if rest[at + 1..].starts_with(b"\r\n") => at += 3,
            b'\\' => at += 2,
            b'\r' | b'\n' if !triple => break,
            _ if byte == quote && (!triple || rest[at..].starts_with(&[quote; 3])) => {
                lexer.bump(at + if triple { 3 } else { 1 });
                return closed;
            }
            _ => at += 1,
        }
    }
    // Give up only this line, so that the lines after it are still read.
    skip_comment(lexer);
    Token::UnclosedStr
}
