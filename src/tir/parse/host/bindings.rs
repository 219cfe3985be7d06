//! The names that a line of Python binds. In doubt a name counts as bound, which only makes it less certain.

use super::lines::{Lexeme, nesting, outermost};
use irc_grammar::Range;
use irc_grammar::python::Token;

#[derive(Clone, PartialEq)]
pub enum Origin {
    /// The name is imported from this dotted path.
    Import(String),
    /// The name is assigned the expression at `value`. If several names are assigned at once, `item` has this one's
    /// position and their number.
    Assignment {
        value: Range,
        item: Option<(usize, usize)>,
    },
    /// `def` or `class`.
    Definition,
    Parameter,
    /// `global` or `nonlocal`, after which any call may change it.
    Shared,
    Other,
}

/// The name of `from ... import *`.
pub const EVERY_NAME: &str = "*";

/// A value is read once for each name that it is given to, so a line with more tokens of names gives none.
const MAX_TARGET_TOKENS: usize = 64;

pub type Bound<'s> = Vec<(&'s str, Origin)>;

fn joined(source: &str, tokens: &[Lexeme]) -> String {
    tokens.iter().map(|(_, range)| range.of(source)).collect()
}

/// The parts of `tokens` between those of its outermost tokens that are `separator`.
fn split(tokens: &[Lexeme], separator: Token) -> Vec<&[Lexeme]> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for at in outermost(tokens).filter(|&at| tokens[at].0 == separator).chain([tokens.len()]) {
        parts.push(&tokens[start..at]);
        start = at + 1;
    }
    parts
}

fn unbracketed(tokens: &[Lexeme]) -> &[Lexeme] {
    match tokens {
        [(Token::LParen | Token::LBracket, _), inner @ .., (Token::RParen | Token::RBracket, _)] => inner,
        _ => tokens,
    }
}

/// The names that a target assigns to: `a` and `b` in `a, (b, c.d), e[f]`.
fn targets<'s>(source: &'s str, tokens: &[Lexeme], origin: &Origin, bound: &mut Bound<'s>) {
    let (mut previous, mut hidden) = (Token::Comma, 0);
    for (at, &(token, range)) in tokens.iter().enumerate() {
        let next = tokens.get(at + 1).map_or(Token::Comma, |next| next.0);
        if hidden > 0 || nesting(token) > 0 && (previous == Token::Name || nesting(previous) < 0) {
            hidden += nesting(token);
        } else if token == Token::Name && previous != Token::Dot && next != Token::Dot && nesting(next) <= 0 {
            bound.push((range.of(source), origin.clone()));
        }
        previous = token;
    }
}

fn imports<'s>(source: &'s str, tokens: &[Lexeme], bound: &mut Bound<'s>) {
    let Some(keyword) = tokens.iter().position(|(token, _)| *token == Token::Import) else { return };
    let from = tokens.get(1..keyword).map(|from| joined(source, from) + ".");
    for item in split(unbracketed(&tokens[keyword + 1..]), Token::Comma) {
        let (name, path) = match item {
            [path @ .., (Token::As, _), (_, name)] => (name.of(source), joined(source, path)),
            // `import a.b` binds `a`.
            [(_, name), ..] => (name.of(source), name.of(source).to_owned()),
            [] => continue,
        };
        bound.push((name, Origin::Import(from.clone().unwrap_or_default() + &path)));
    }
}

fn assignment<'s>(source: &'s str, tokens: &[Lexeme], is_alone: bool, bound: &mut Bound<'s>) {
    let parts = split(tokens, Token::Assign);
    let [places @ .., value] = &parts[..] else { return };
    let is_alone = is_alone && tokens.len() - value.len() <= MAX_TARGET_TOKENS;
    let value = value.first().zip(value.last()).map(|(first, last)| first.1.to(last.1));
    let value = value.filter(|_| is_alone && tokens.iter().all(|(token, _)| *token != Token::Lambda));
    for place in places {
        let place = split(place, Token::Colon)[0];
        let items = split(unbracketed(place), Token::Comma);
        match (value, place) {
            (Some(value), [(Token::Name, name)]) => {
                bound.push((name.of(source), Origin::Assignment { value, item: None }))
            }
            (Some(value), _) if items.len() > 1 && items.iter().all(|item| matches!(item, [(Token::Name, _)])) => {
                let origin = |at: usize| Origin::Assignment { value, item: Some((at, items.len())) };
                bound.extend(items.iter().enumerate().map(|(at, item)| (item[0].1.of(source), origin(at))));
            }
            _ => targets(source, place, &Origin::Other, bound),
        }
    }
}

/// `is_alone` says that the statement is all of its line.
fn simple<'s>(source: &'s str, tokens: &[Lexeme], is_alone: bool, bound: &mut Bound<'s>) {
    let Some((_, first)) = tokens.first() else { return };
    let updates = |&at: &usize| {
        let text = tokens[at].1.of(source);
        text.ends_with('=') && !["=", "==", "!=", "<=", ">="].contains(&text)
    };
    match (first.of(source), outermost(tokens).find(updates)) {
        ("import" | "from", _) => imports(source, tokens, bound),
        ("global" | "nonlocal", _) => targets(source, tokens, &Origin::Shared, bound),
        ("del", _) => targets(source, tokens, &Origin::Other, bound),
        (_, Some(operator)) => targets(source, &tokens[..operator], &Origin::Other, bound),
        _ => assignment(source, tokens, is_alone, bound),
    }
}

/// What the line binds in the scope that it is in.
pub fn of_line<'s>(source: &'s str, tokens: &[Lexeme]) -> Bound<'s> {
    let mut bound = Vec::new();
    for pair in tokens.windows(2) {
        match (pair[0].1.of(source), pair[1].1.of(source)) {
            (name, ":=") => bound.push((name, Origin::Other)),
            ("def" | "class", name) => bound.push((name, Origin::Definition)),
            _ => {}
        }
    }
    let header = split(tokens, Token::Colon)[0];
    let rest = tokens.get(header.len() + 1..).unwrap_or_default();
    let simples = match tokens[0].1.of(source) {
        "def" | "class" | "@" => return bound,
        "for" => {
            targets(source, split(header, Token::In)[0], &Origin::Other, &mut bound);
            rest
        }
        "with" | "except" => {
            let named = header.split(|(token, _)| *token == Token::As).skip(1);
            named.for_each(|after| targets(source, after, &Origin::Other, &mut bound));
            rest
        }
        "case" if header.len() > 1 && header.len() < tokens.len() && split(header, Token::Assign).len() == 1 => {
            bound.extend(header.iter().map(|(_, word)| (word.of(source), Origin::Other)).filter(|b| b.0 != EVERY_NAME));
            rest
        }
        "if" | "elif" | "else" | "while" | "try" | "finally" => rest,
        _ => tokens,
    };
    for statement in split(simples, Token::Semicolon) {
        simple(source, statement, statement.len() == tokens.len(), &mut bound);
    }
    bound
}

/// What a `def` or a `class` binds in the scope that it opens.
pub fn parameters<'s>(source: &'s str, header: &[Lexeme]) -> Bound<'s> {
    let (mut bound, mut depth) = (Vec::new(), 0);
    for pair in split(header, Token::Colon)[0].windows(2) {
        depth += nesting(pair[0].0);
        let starts_one = nesting(pair[0].0) > 0 || matches!(pair[0].0, Token::Comma | Token::Star | Token::StarStar);
        if depth == 1 && starts_one && pair[1].0 == Token::Name {
            bound.push((pair[1].1.of(source), Origin::Parameter));
        }
    }
    bound
}
