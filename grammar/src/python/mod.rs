//! The subset of Python that TVMScript is written in.
//!
//! The grammar describes logical lines. [`parse`] starts it again after each that fails, and nests the
//! lines by indentation afterwards, so a mistake costs one line and never the rest of the file.

mod builder;
mod errors;
mod layout;
mod lines;
pub mod literal;
mod token;
mod tree;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unused)]
    grammar,
    "/python/grammar.rs"
);

pub use lines::indent_at;
pub use token::{Token, is_keyword};
pub use tree::*;

use crate::{ErrorKind, MAX_ERRORS, Range, SyntaxError};
use logos::Logos;
use std::collections::VecDeque;

/// The tokens of `source`, with its comments and the line ends that no backslash escapes.
pub fn tokens(source: &str) -> impl Iterator<Item = (Token, Range)> {
    let mut lexer = Token::lexer(source);
    std::iter::from_fn(move || {
        Some((token::next(&mut lexer)?, Range::new(lexer.span().start as u32, lexer.span().end as u32)))
    })
}

/// Parses a whole file. There is always a tree; a line with a mistake is [`StmtKind::Broken`].
pub fn parse(source: &str) -> (Tree<'_>, Vec<SyntaxError>) {
    let mut builder = builder::Builder::new(source);
    let mut lines = lines::Lines::new(source);
    let mut broken = VecDeque::new();
    while broken.len() <= MAX_ERRORS
        && let Err(error) = grammar::LinesParser::new().parse(&mut builder, &mut lines)
    {
        let line = lines.recover(error);
        broken.push_back((builder.line_ends.len(), line.error));
        builder.replace_with_broken(line.range, &line.names);
    }

    let (mut tree, mut layout, mut errors, mut first) = (builder.tree, layout::Layout::default(), Vec::new(), 0);
    for (number, (start, end)) in lines.starts.into_iter().zip(builder.line_ends).enumerate() {
        if errors.len() >= MAX_ERRORS {
            let message = format!("reading stopped here, after {MAX_ERRORS} syntax errors");
            errors.push(SyntaxError::new(ErrorKind::Limit, start.first, message));
            tree.stmts.truncate(first);
            break;
        }
        if broken.front().is_some_and(|(line, _)| *line == number) {
            errors.extend(broken.pop_front().map(|(_, error)| error));
        }
        layout.place(&mut tree.stmts[..end], first, start, &mut errors);
        first = end;
    }
    layout.finish(&mut tree.stmts, &mut errors);
    (tree, errors)
}

#[cfg(test)]
mod tests;
