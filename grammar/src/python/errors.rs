//! Turns a failure of the generated parser into a sentence about the line.

use super::token::Token;
use crate::{ErrorKind, MAX_NESTING, Range, SyntaxError};
use lalrpop_util::ParseError;

/// The tokens of a broken line, and what is known about its brackets.
#[derive(Default)]
pub struct Scan {
    pub tokens: Vec<(Token, Range)>,
    /// Brackets that the line never closes.
    pub open: Vec<(Token, Range)>,
    /// The first closing bracket that did not fit, with the bracket that was open there.
    mismatch: Option<(Option<Range>, Range)>,
}

impl Scan {
    pub fn push(&mut self, token: Token, range: Range) {
        self.tokens.push((token, range));
        let wanted = match token {
            Token::LParen | Token::LBracket | Token::LBrace => return self.open.push((token, range)),
            // The string swallowed the rest of its line, closing brackets included.
            Token::UnclosedStr => return self.open.clear(),
            Token::RParen => Token::LParen,
            Token::RBracket => Token::LBracket,
            Token::RBrace => Token::LBrace,
            _ => return,
        };
        let opener = self.open.pop();
        if opener.is_none_or(|(open, _)| open != wanted) {
            self.mismatch.get_or_insert((opener.map(|(_, range)| range), range));
        }
    }

    pub fn last(&self) -> Range {
        self.tokens.last().map(|&(_, range)| range).unwrap_or_default()
    }

    fn before(&self, offset: u32) -> Option<(Token, Range)> {
        self.tokens.iter().rev().find(|(_, range)| range.end <= offset).copied()
    }
}

pub fn explain(source: &str, line: &Scan, error: ParseError<u32, Token, &str>) -> SyntaxError {
    let (found, expected) = match error {
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => {
            (Some((token, Range::new(start, end))), expected)
        }
        ParseError::ExtraToken { token: (start, token, end) } => (Some((token, Range::new(start, end))), Vec::new()),
        ParseError::UnrecognizedEof { expected, .. } => (None, expected),
        ParseError::InvalidToken { .. } | ParseError::User { .. } => (None, Vec::new()),
    };
    let expects = |terminal: &str| expected.iter().any(|name| name.trim_matches('"') == terminal);

    if let Some((Token::TooDeep, range)) = found {
        let message = format!("brackets are nested more than {MAX_NESTING} deep");
        return SyntaxError::new(ErrorKind::Limit, range, message);
    }
    let found = found.filter(|(_, range)| range.start < line.last().end);
    if let Some(error) = found.and_then(|(token, range)| known_mistake(source, line, token, range)) {
        return error;
    }
    if let Some(&(_, open)) = line.open.last() {
        return SyntaxError::malformed(open, format!("this `{}` is never closed", open.of(source)));
    }

    let starts_header = matches!(
        line.tokens.first().map(|&(token, _)| token),
        Some(Token::Def | Token::Class | Token::For | Token::While | Token::With)
            | Some(Token::If | Token::Elif | Token::Else)
    );
    let wanted = if expects("integer") {
        Some("an expression")
    } else if expects("name") {
        Some("a name")
    } else if expects("in") {
        Some("`in`")
    } else if expects("else") {
        Some("`else`")
    } else if expects("import") {
        Some("`import`")
    } else if expects(")") {
        Some("`,` or `)`")
    } else if expects("]") {
        Some("`,` or `]`")
    } else if expects("}") {
        Some("`,` or `}`")
    } else if expects(":") && (starts_header || !expects("=")) {
        Some("`:`")
    } else if expects("(") && !expects("+") {
        Some("`(`")
    } else {
        None
    };
    let Some((_, range)) = found else {
        let wanted = wanted.unwrap_or("more");
        let last = shown(source, line.last());
        return SyntaxError::malformed(line.last(), format!("expected {wanted} after `{last}`"));
    };
    let text = shown(source, range);
    let error = match wanted {
        Some(wanted) => SyntaxError::malformed(range, format!("expected {wanted}, found `{text}`")),
        None => SyntaxError::malformed(range, format!("unexpected `{text}`")),
    };
    match text {
        "=" if starts_header => error.with_help("to compare two values, write `==`"),
        "=" if wanted.is_none() => error.with_help("assign one name at a time"),
        _ if super::is_keyword(text) && expects("name") => {
            error.with_help(format!("`{text}` is a Python keyword, so it cannot be a name"))
        }
        _ => error,
    }
}

/// Mistakes that the offending token names by itself.
fn known_mistake(source: &str, line: &Scan, token: Token, range: Range) -> Option<SyntaxError> {
    let text = range.of(source);
    let unsupported = |what: &str| {
        let message = format!("{what} is not supported in TVMScript");
        Some(SyntaxError::new(ErrorKind::Unsupported, range, message))
    };
    let (previous, previous_range) = line.before(range.start).unwrap_or((Token::Newline, range));
    let first = line.tokens.first().map(|&(token, _)| token);
    let closed_later = line.open.is_empty()
        && matches!(line.tokens.last(), Some((Token::RParen | Token::RBracket | Token::RBrace, _)));
    match token {
        Token::Stray => Some(crate::stray(source, range.start)),
        Token::UnclosedStr => Some(SyntaxError::malformed(range, "this string is never closed")),
        Token::OtherStr => unsupported("an f-string or a bytes literal"),
        Token::Reserved => unsupported(&format!("Python's `{text}`")),
        Token::For if closed_later => unsupported("a comprehension"),
        Token::In if first != Some(Token::For) => unsupported("the `in` operator"),
        Token::Not if source[range.end as usize..].trim_start().starts_with("in ") => {
            unsupported("the `not in` operator")
        }
        Token::At if matches!(previous, Token::Name | Token::RParen | Token::RBracket) => {
            unsupported("the `@` operator")
        }
        Token::StarStar if matches!(previous, Token::LParen | Token::LBrace | Token::Comma) => {
            unsupported("unpacking with `**`")
        }
        Token::Star if first == Some(Token::Def) => unsupported("a `*` parameter"),
        Token::Amp | Token::Pipe if previous == token && previous_range.end == range.start => {
            let word = if token == Token::Amp { "and" } else { "or" };
            let message = format!("`{text}{text}` is not an operator");
            let error = SyntaxError::malformed(previous_range.to(range), message);
            Some(error.with_help(format!("write `{word}`")))
        }
        Token::If if previous == Token::Else => {
            let error = SyntaxError::malformed(previous_range.to(range), "`else if` is not Python");
            Some(error.with_help("write `elif`"))
        }
        _ => {
            let (opener, _) = line.mismatch.filter(|&(_, closer)| closer == range)?;
            let message = match opener {
                Some(opener) => format!("this `{text}` does not match the `{}` before it", opener.of(source)),
                None => format!("this `{text}` closes nothing"),
            };
            Some(SyntaxError::malformed(range, message))
        }
    }
}

/// The text of a token, cut short if it is a long string.
fn shown(source: &str, range: Range) -> &str {
    let text = range.of(source).lines().next().unwrap_or_default();
    text.char_indices().nth(40).map_or(text, |(end, _)| &text[..end])
}
