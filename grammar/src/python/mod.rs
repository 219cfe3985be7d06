//! The subset of Python that TVMScript is written in.
//!
//! The grammar describes logical lines. [`parse`] starts it again after each that fails, and nests the
//! lines by indentation afterwards, so a mistake costs one line and never the rest of the file.
//!
//! [`parse_python`] gives the same kind of tree for a file of any Python.

mod builder;
mod errors;
mod layout;
mod lines;
pub mod literal;
mod token;
mod tree;
mod whole_file;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unused)]
    grammar,
    "/python/grammar.rs"
);

pub use lines::indent_at;
pub use token::{Token, is_keyword};
pub use tree::*;
pub use whole_file::parse_python;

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
    let errors = match too_long(source) {
        Some(error) => vec![error],
        None => add_part(&mut builder, &[Range::new(0, source.len() as u32)]).errors,
    };
    (builder.tree, errors)
}

/// The error for a file with more than [`crate::MAX_TOKENS`].
pub fn too_long(source: &str) -> Option<SyntaxError> {
    crate::too_long(source, tokens(source))
}

/// Statements that were parsed apart from the rest of their file. [`Tree::suite`] gives them.
#[derive(Clone, Default)]
pub struct Part {
    stmts: std::ops::Range<usize>,
    pub errors: Vec<SyntaxError>,
}

/// Parses only some ranges of a file's lines, as if they were a file of their own.
pub fn parse_ranges<'s>(source: &'s str, ranges: &[Range]) -> (Tree<'s>, Vec<SyntaxError>) {
    let mut builder = builder::Builder::new(source);
    let errors = add_part(&mut builder, ranges).errors;
    (builder.tree, errors)
}

/// As [`parse_ranges`], into a tree that has other parts.
pub fn parse_into<'s>(tree: Tree<'s>, ranges: &[Range]) -> (Tree<'s>, Part) {
    let mut builder = builder::Builder::adding_to(tree);
    let part = add_part(&mut builder, ranges);
    (builder.tree, part)
}

fn add_part(builder: &mut builder::Builder, ranges: &[Range]) -> Part {
    let begin = builder.tree.stmts.len();
    // A line that fails is undone back to the end of the one before it.
    builder.line_ends = vec![begin];
    let (mut starts, mut broken) = (Vec::new(), VecDeque::new());
    for &range in ranges {
        let mut lines = lines::Lines::new(builder.tree.source, range, starts);
        while broken.len() <= MAX_ERRORS
            && let Err(error) = grammar::LinesParser::new().parse(builder, &mut lines)
        {
            let line = lines.recover(error);
            broken.push_back((builder.line_ends.len() - 1, line.error));
            builder.replace_with_broken(line.range, &line.names);
        }
        starts = lines.starts;
    }

    let (tree, mut layout, mut errors, mut first) = (&mut builder.tree, layout::Layout::default(), Vec::new(), begin);
    for (number, (start, &end)) in starts.into_iter().zip(&builder.line_ends[1..]).enumerate() {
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
    Part { stmts: begin..tree.stmts.len(), errors }
}

#[cfg(test)]
mod tests;
