//! Relay's text format.
//!
//! The tokens are cut into definitions, and each is parsed alone, so a mistake never spoils the next.
//! Within one, parsing goes on from the end of the statement.

mod errors;
mod token;
mod tree;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unused)]
    grammar,
    "/relay/grammar.rs"
);

pub use token::{Token, outside_strings};
pub use tree::*;

use crate::{ErrorKind, MAX_ERRORS, MAX_NESTING, Range, SyntaxError};
use logos::Logos;

/// The tokens in `range` of `source`, comments included, up to and with [`Token::Metadata`].
pub fn tokens(source: &str, range: Range) -> impl Iterator<Item = (Token, Range)> {
    let mut lexer = Token::lexer(range.of(source));
    let (mut ended, mut imported) = (false, Default::default());
    std::iter::from_fn(move || {
        let (token, span) = (if ended { None } else { token::next(&mut lexer, &mut imported) }?, lexer.span());
        ended = token == Token::Metadata;
        Some((token, Range::new(range.start + span.start as u32, range.start + span.end as u32)))
    })
}

/// Parses a whole file. There is always a tree; a part with a mistake is [`Kind::Broken`].
pub fn parse(source: &str) -> (Tree<'_>, Vec<SyntaxError>) {
    let mut tree = Tree { source, ..Tree::default() };
    let (mut item, mut errors) = (Vec::new(), Vec::new());
    let (mut depth, whole) = (0, Range::new(0, source.len() as u32));
    if let Some(error) = crate::too_long(source, tokens(source, whole)) {
        return (tree, vec![error]);
    }
    for (token, range) in tokens(source, whole) {
        let is_after_definition = depth == 0
            && matches!(item[..], [(Token::Def | Token::Type, _), .., (Token::RBrace, _)])
            && token != Token::Colon;
        if matches!(token, Token::Def | Token::Extern | Token::Script | Token::Primfn)
            || token == Token::Type && depth == 0
            || is_after_definition && token != Token::Comment
        {
            parse_item(&mut tree, &mut item, &mut errors);
            depth = 0;
        }
        match token {
            Token::Comment | Token::Extern => continue,
            Token::Version if tree.items.is_empty() && item.is_empty() => tree.version = Some(range),
            Token::Metadata => tree.metadata = Some(Range::new(range.end, crate::fence::end_of_code(source) as u32)),
            Token::Script => tree.script = Some(Range::new(range.start + "#[tir]".len() as u32, range.end)),
            Token::Primfn => tree.primfns.push(range),
            Token::Version => item.push((Token::Stray, range)),
            Token::Type if depth > 0 => item.push((Token::Name, range)),
            _ => item.push((token, range)),
        }
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth = usize::saturating_sub(depth, 1),
            _ => {}
        }
        let limit = match () {
            () if depth > MAX_NESTING => format!("brackets are nested more than {MAX_NESTING} deep here"),
            () if errors.len() >= MAX_ERRORS => format!("reading stopped here, after {MAX_ERRORS} syntax errors"),
            () => continue,
        };
        errors.push(SyntaxError::new(ErrorKind::Limit, range, limit));
        let rest = tree.add(range.start, Kind::Broken, range.end);
        tree.items.push(rest);
        return (tree, errors);
    }
    parse_item(&mut tree, &mut item, &mut errors);
    (tree, errors)
}

/// Parses the type that is in `range` of `source`, as in a `ty=` comment.
pub fn parse_type(source: &str, range: Range) -> Option<Tree<'_>> {
    let (mut tree, mut errors) = (Tree { source, ..Tree::default() }, Vec::new());
    let mut item = [(Token::StartType, range)].into_iter().chain(tokens(source, range)).collect();
    parse_item(&mut tree, &mut item, &mut errors);
    errors.is_empty().then_some(tree)
}

fn parse_item(tree: &mut Tree, item: &mut Vec<(Token, Range)>, errors: &mut Vec<SyntaxError>) {
    let (Some(&(first, start)), Some(&(_, end))) = (item.first(), item.last()) else { return };
    let mut found = Vec::new();
    let outcome = grammar::ItemParser::new().parse(
        tree,
        &mut found,
        item.iter().map(|&(token, range)| Ok((range.start, token, range.end))),
    );
    // Recovery can turn what is left of a definition into a bare body.
    let is_whole = |id: &NodeId| {
        !matches!(first, Token::Def | Token::Type) || matches!(tree[*id].kind, Kind::Def { .. } | Kind::TypeDef { .. })
    };
    let parsed = outcome.map_err(|error| found.push(error)).ok().filter(is_whole);
    let shown = if parsed.is_some() { MAX_ERRORS.saturating_sub(errors.len()) } else { 1 };
    errors::explain(tree.source, item, found.into_iter().take(shown), errors);
    let id = parsed.unwrap_or_else(|| tree.add(start.start, Kind::Broken, end.end));
    tree.items.push(id);
    item.clear();
}
