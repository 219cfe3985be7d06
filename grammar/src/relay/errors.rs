//! Puts the parser's complaints into words.

use super::Token;
use crate::{Range, SyntaxError};
use lalrpop_util::ParseError;

/// Adds an error for each mistake in one item, leaving out those that follow from the one before.
pub fn explain(
    source: &str,
    tokens: &[(Token, Range)],
    found: impl Iterator<Item = ParseError<u32, Token, &'static str>>,
    errors: &mut Vec<SyntaxError>,
) {
    let mut quiet_until = 0;
    for error in found {
        let (at, expected) = match error {
            ParseError::UnrecognizedToken { token: (start, ..), expected } => {
                (tokens.partition_point(|(_, range)| range.start < start), expected)
            }
            ParseError::UnrecognizedEof { expected, .. } => (tokens.len(), expected),
            ParseError::ExtraToken { token: (start, ..) } | ParseError::InvalidToken { location: start } => {
                (tokens.partition_point(|(_, range)| range.start < start), Vec::new())
            }
            ParseError::User { .. } => continue,
        };
        if at >= quiet_until && (at < tokens.len() || quiet_until == 0) {
            errors.push(describe(source, &tokens[..at], tokens.get(at).copied(), &expected));
        }
        let end = tokens[at..].iter().position(|(token, _)| *token == Token::Semicolon);
        quiet_until = end.map_or(usize::MAX, |end| at + end + 1);
    }
}

fn describe(
    source: &str,
    before: &[(Token, Range)],
    found: Option<(Token, Range)>,
    expected: &[String],
) -> SyntaxError {
    let expects = |token: &str| expected.iter().any(|known| known.trim_matches('"') == token);
    let previous = before.last().map_or(Range::default(), |(_, range)| *range);
    let is_on_a_new_line =
        found.is_none_or(|(_, range)| Range::new(previous.end.min(range.start), range.start).of(source).contains('\n'));
    let starts_a_statement =
        matches!(found, Some((Token::Local | Token::Let | Token::Name | Token::Global | Token::If | Token::Match, _)));
    match (found, unclosed(before)) {
        (Some((Token::Stray, range)), _) => crate::stray(source, range.start),
        (Some((Token::Unclosed, range)), _) => {
            SyntaxError::malformed(Range::new(range.start, range.start + 1), "this is never closed")
        }
        (None, Some((_, open))) => SyntaxError::malformed(open, format!("this `{}` is never closed", open.of(source))),
        (
            Some((Token::Semicolon | Token::Assign | Token::RBrace | Token::Let, _)),
            Some((Token::LParen | Token::LBracket, open)),
        ) if !expects(";") || is_on_a_new_line => {
            SyntaxError::malformed(open, format!("this `{}` is never closed", open.of(source)))
        }
        (_, None | Some((Token::LBrace, _)))
            if expects(";") && is_on_a_new_line && (starts_a_statement || !expects("}")) =>
        {
            SyntaxError::malformed(previous, "expected `;` after this")
                .with_help("every statement but the result ends with one")
        }
        _ => {
            let wanted = match () {
                () if expects("if") => "an expression".to_owned(),
                () if expects("?") => "a type".to_owned(),
                () => {
                    let is_worth_naming = |token: &&str| {
                        !matches!(*token, "+" | "-" | "*" | "/" | "==" | "!=" | "<" | "<=" | ">" | ">=" | ".0")
                    };
                    let names = expected
                        .iter()
                        .map(|token| token.trim_matches('"'))
                        .filter(is_worth_naming)
                        .filter(|token| *token != "(" || !expects(".0"));
                    names
                        .map(|token| if token == "name" { "a name".to_owned() } else { format!("`{token}`") })
                        .collect::<Vec<_>>()
                        .join(" or ")
                }
            };
            match found {
                Some((_, range)) if wanted.is_empty() => SyntaxError::malformed(range, "this is not expected here"),
                Some((_, range)) => SyntaxError::malformed(range, format!("expected {wanted} here")),
                None => SyntaxError::malformed(previous, format!("expected {wanted} after this")),
            }
        }
    }
}

/// The innermost bracket that is still open after `tokens`, if it is near.
fn unclosed(tokens: &[(Token, Range)]) -> Option<(Token, Range)> {
    let mut depth = 0;
    tokens.iter().rev().take(100_000).copied().find(|(token, _)| {
        depth += i32::from(matches!(token, Token::RParen | Token::RBracket | Token::RBrace));
        depth -= i32::from(matches!(token, Token::LParen | Token::LBracket | Token::LBrace));
        depth < 0
    })
}
