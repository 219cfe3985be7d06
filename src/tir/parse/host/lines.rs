//! The logical lines of any Python file, nested by indentation. Nothing here can fail.

use irc_grammar::Range;
use irc_grammar::python::{self, Token, indent_at};
use rustc_hash::FxHashSet;

pub type Lexeme = (Token, Range);

pub struct Line {
    first_token: usize,
    pub range: Range,
    /// The line that this one is indented under.
    pub parent: Option<usize>,
    /// The number of the first line after those indented under this one.
    pub end: usize,
}

pub struct Lines<'s> {
    pub source: &'s str,
    /// The line's tokens, without comments and line ends.
    pub tokens: Vec<Lexeme>,
    pub all: Vec<Line>,
}

/// 1 for an opening bracket and -1 for a closing one.
pub fn nesting(token: Token) -> isize {
    match token {
        Token::LParen | Token::LBracket | Token::LBrace => 1,
        Token::RParen | Token::RBracket | Token::RBrace => -1,
        _ => 0,
    }
}

/// The positions of the tokens that are in no bracket.
pub fn outermost(tokens: &[Lexeme]) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (0..tokens.len()).filter(move |&at| {
        depth = (depth + nesting(tokens[at].0)).max(0);
        depth == 0
    })
}

/// The brackets that have no partner. One that is still being typed must not swallow the rest of the file.
fn unmatched(tokens: &[Lexeme]) -> FxHashSet<usize> {
    let (mut unmatched, mut open) = (FxHashSet::default(), Vec::new());
    for (at, &(token, _)) in tokens.iter().enumerate() {
        match nesting(token) {
            1 => open.push(at),
            -1 if open.pop().is_none() => _ = unmatched.insert(at),
            _ if matches!(token, Token::Def | Token::Class) => unmatched.extend(open.drain(..)),
            _ => {}
        }
    }
    unmatched.extend(open);
    unmatched
}

impl<'s> Lines<'s> {
    pub fn of(source: &'s str) -> Self {
        let (mut tokens, mut starts_row, mut after_newline) = (Vec::new(), Vec::new(), true);
        for lexeme in python::tokens(source).filter(|(token, _)| *token != Token::Comment) {
            if lexeme.0 != Token::Newline {
                tokens.push(lexeme);
                starts_row.push(after_newline);
            }
            after_newline = lexeme.0 == Token::Newline;
        }

        let unmatched = unmatched(&tokens);
        let (mut all, mut open) = (Vec::<Line>::new(), Vec::<(usize, u32)>::new());
        let (mut depth, mut is_unclosed) = (0, false);
        for (at, &(token, range)) in tokens.iter().enumerate() {
            let indent = (starts_row[at] && depth == 0).then(|| indent_at(source, range.start));
            let goes_on = |indent: u32| is_unclosed && open.last().is_some_and(|&(_, own)| indent > own);
            match (indent.filter(|&indent| !goes_on(indent)), all.last_mut()) {
                (Some(indent), _) => {
                    while let Some((line, _)) = open.pop_if(|(_, own)| *own >= indent) {
                        all[line].end = all.len();
                    }
                    all.push(Line { first_token: at, range, parent: open.last().map(|&(line, _)| line), end: 0 });
                    open.push((all.len() - 1, indent));
                    is_unclosed = false;
                }
                (None, Some(line)) => line.range.end = range.end,
                (None, None) => {}
            }
            match nesting(token) {
                0 => {}
                step if unmatched.contains(&at) => is_unclosed |= step > 0,
                step => depth += step,
            }
        }
        for (line, _) in open {
            all[line].end = all.len();
        }
        Lines { source, tokens, all }
    }

    /// There is at least one. The `async` of a `def`, a `for` or a `with` is left out.
    pub fn tokens_of(&self, line: usize) -> &[Lexeme] {
        let end = self.all.get(line + 1).map_or(self.tokens.len(), |next| next.first_token);
        match &self.tokens[self.all[line].first_token..end] {
            [(_, word), rest @ ..] if !rest.is_empty() && word.of(self.source) == "async" => rest,
            tokens => tokens,
        }
    }

    pub fn starts_with(&self, line: usize) -> Token {
        self.tokens_of(line)[0].0
    }

    /// The name that a `def` or a `class` defines.
    pub fn defined(&self, line: usize) -> Option<Range> {
        match self.tokens_of(line) {
            [(Token::Def | Token::Class, _), (Token::Name, name), ..] => Some(*name),
            _ => None,
        }
    }

    /// The text from the line `first` to the end of what is indented under `last`.
    pub fn extent(&self, first: usize, last: usize) -> Range {
        self.all[first].range.to(self.all[self.all[last].end - 1].range)
    }

    /// Whether the line at `offset`, which the grammar of TVMScript refuses, has a part that Python may accept.
    pub fn may_be_python(&self, offset: u32) -> bool {
        let line = self.all.partition_point(|line| line.range.start <= offset).saturating_sub(1);
        let tokens = self.tokens_of(line);
        let has_stray = tokens.iter().any(|&(token, _)| token == Token::Stray);
        if has_stray || tokens.iter().map(|&(token, _)| nesting(token)).sum::<isize>() != 0 {
            return false;
        }
        let has = |wanted: &[Token]| tokens[1..].iter().any(|(token, _)| wanted.contains(token));
        let is_imaginary = |pair: &[Lexeme]| {
            matches!(pair[0].0, Token::Int | Token::Float) && pair[1].1.of(self.source).eq_ignore_ascii_case("j")
        };
        has(&[Token::LBrace, Token::Lambda, Token::For, Token::At, Token::Reserved, Token::OtherStr])
            || outermost(tokens).filter(|&at| tokens[at].0 == Token::Assign).count() > 1
            || tokens.windows(2).any(is_imaginary)
            || match tokens {
                [(Token::Name, word), ..] => ["match", "case", "type"].contains(&word.of(self.source)),
                [(Token::With, _), (Token::LParen, _), ..] | [_, _, (Token::LBracket, _), ..]
                    if has(&[Token::Colon]) =>
                {
                    matches!(tokens[0].0, Token::With | Token::Def | Token::Class)
                }
                [(Token::Def, _), ..] => has(&[Token::Slash]),
                [(Token::For, _), ..] => tokens.iter().take_while(|t| t.0 != Token::In).any(|t| t.0 == Token::Star),
                _ => false,
            }
    }
}
