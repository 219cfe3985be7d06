//! Cuts the token stream into logical lines, and finds the next line after a mistake.

use super::errors;
use super::token::{self, Token};
use crate::{MAX_NESTING, Range, SyntaxError};
use lalrpop_util::ParseError;
use logos::{Lexer, Logos};

/// The beginning of a logical line.
#[derive(Clone, Copy, Default)]
pub struct LineStart {
    pub indent: u32,
    pub first: Range,
}

/// A line that did not parse.
pub struct BrokenLine {
    pub error: SyntaxError,
    pub range: Range,
    pub names: Vec<Range>,
}

/// As an iterator, gives the tokens of each logical line, and then a [`Token::Newline`].
pub struct Lines<'s> {
    source: &'s str,
    lexer: Lexer<'s, Token>,
    /// Where in the source the lexer's input begins.
    base: u32,
    /// Of every line so far.
    pub starts: Vec<LineStart>,
    depth: usize,
    ended: bool,
}

impl<'s> Lines<'s> {
    /// The lines in `range`, which follow those at `starts`.
    pub fn new(source: &'s str, range: Range, starts: Vec<LineStart>) -> Self {
        let (lexer, source) = (Token::lexer(range.of(source)), &source[..range.end as usize]);
        Lines { source, lexer, base: range.start, starts, depth: 0, ended: true }
    }

    fn seek(&mut self, offset: u32) {
        self.lexer = Token::lexer(&self.source[offset as usize..]);
        self.base = offset;
    }

    #[inline]
    fn token(&mut self) -> Option<(Token, Range)> {
        let token = token::next(&mut self.lexer)?;
        let span = self.lexer.span();
        Some((token, Range::new(self.base + span.start as u32, self.base + span.end as u32)))
    }

    fn start(&self) -> LineStart {
        self.starts.last().copied().unwrap_or_default()
    }

    /// Reads the current line again, to its end or else to the end of its first row. It also says whether the rows that
    /// an open bracket took in look like a body, and not like the rest of the line.
    fn scan(&mut self, is_one_row: bool) -> (errors::Scan, bool) {
        let (mut line, mut after_newline, mut has_statement) = (errors::Scan::default(), false, false);
        self.seek(self.start().first.start);
        while let Some((token, range)) = self.token() {
            match token {
                Token::Comment => {}
                Token::Newline if line.open.is_empty() || is_one_row => break,
                Token::Newline => after_newline = true,
                _ if after_newline && self.is_new_line(&line, token, range) => {
                    self.seek(range.start);
                    break;
                }
                _ => {
                    has_statement |= std::mem::take(&mut after_newline) && opens_body(token);
                    line.push(token, range)
                }
            }
        }
        let is_body = has_statement || line.tokens.last().is_some_and(|&(last, _)| last != Token::Colon);
        (line, is_body)
    }

    /// Explains why the current line failed, and moves to where the next one most likely begins.
    pub fn recover(&mut self, error: ParseError<u32, Token, &'static str>) -> BrokenLine {
        self.ended = true;
        let (mut line, has_body) = self.scan(false);
        if has_body && !line.open.is_empty() && line.tokens.first().is_some_and(|&(first, _)| opens_body(first)) {
            line = self.scan(true).0;
        }
        let mut names = Vec::new();
        let mut previous = Token::Newline;
        for &(token, range) in &line.tokens {
            if token == Token::Name && previous != Token::Dot {
                names.push(range);
            }
            previous = token;
        }
        let range = self.start().first.to(line.last());
        BrokenLine { error: errors::explain(self.source, &line, error), range, names }
    }

    /// Whether a physical line inside an open bracket looks like a statement of its own.
    fn is_new_line(&self, line: &errors::Scan, token: Token, range: Range) -> bool {
        let closes = matches!(token, Token::RParen | Token::RBracket | Token::RBrace);
        let in_dict = line.open.last().is_some_and(|&(open, _)| open == Token::LBrace);
        let after_colon = line.tokens.last().is_some_and(|&(last, _)| last == Token::Colon);
        let dedented = indent_at(self.source, range.start) <= self.start().indent;
        !closes && (dedented || after_colon && !in_dict)
    }
}

fn opens_body(token: Token) -> bool {
    matches!(token, Token::For | Token::While | Token::With | Token::If | Token::Elif)
}

impl Iterator for Lines<'_> {
    type Item = (u32, Token, u32);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some((mut token, range)) = self.token() else {
                let end = self.source.len() as u32;
                return (!std::mem::replace(&mut self.ended, true)).then_some((end, Token::Newline, end));
            };
            match token {
                Token::Comment => continue,
                Token::Newline if self.ended || self.depth > 0 => continue,
                Token::Newline => self.ended = true,
                _ if self.ended => {
                    self.starts.push(LineStart { indent: indent_at(self.source, range.start), first: range });
                    (self.depth, self.ended) = (0, false);
                }
                _ => {}
            }
            match token {
                Token::LParen | Token::LBracket | Token::LBrace => {
                    self.depth += 1;
                    if self.depth > MAX_NESTING {
                        token = Token::TooDeep;
                    }
                }
                Token::RParen | Token::RBracket | Token::RBrace => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            return Some((range.start, token, range.end));
        }
    }
}

/// The width of the blank space before `offset`. As in Python, a tab moves to a multiple of eight.
pub fn indent_at(source: &str, offset: u32) -> u32 {
    let before = &source.as_bytes()[..offset as usize];
    let blank = before.iter().rev().take_while(|&&byte| byte == b' ' || byte == b'\t').count();
    let width = before[before.len() - blank..]
        .iter()
        .fold(0u32, |width, &byte| if byte == b'\t' { width | 7 } else { width }.saturating_add(1));
    // A no-break space is an error of its own, which must not also put its line in the wrong body.
    let odd = source[offset as usize..].chars().take_while(|&c| c.is_whitespace() && !c.is_control());
    width.saturating_add(odd.count() as u32)
}
