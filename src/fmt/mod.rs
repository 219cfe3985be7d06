//! The formatter. It rewrites the space between tokens and nothing else, so it needs no names or types.

mod page;
mod relay;
mod tir;

use crate::base::{Code, Diagnostic, SourceFile};
use irc_grammar::{Range, SyntaxError};

/// The text of a TIR file with its layout tidied, or the reasons to leave it as it is.
pub fn tir(file: &SourceFile) -> Result<String, Vec<Diagnostic>> {
    let statements = tir::statements(&file.text).map_err(|errors| diagnostics(file, errors))?;
    let words = tir::words(&file.text);
    let text = tir::lay_out(file, &words, &statements);
    let nests_alike = |again: Vec<tir::Statement>| {
        again.iter().map(|statement| statement.depth).eq(statements.iter().map(|statement| statement.depth))
    };
    verified(file, text, |text| are_alike(&words, &tir::words(text)) && tir::statements(text).is_ok_and(nests_alike))
}

/// The text of a Relay file with its layout tidied, or the reasons to leave it as it is.
pub fn relay(file: &SourceFile) -> Result<String, Vec<Diagnostic>> {
    let (tree, errors) = irc_grammar::relay::parse(&file.text);
    if !errors.is_empty() {
        return Err(diagnostics(file, errors));
    }
    let words = relay::words(&file.text);
    let mut text = verified(file, relay::lay_out(file, &words), |text| are_alike(&words, &relay::words(text)))?;
    // To Relay's lexer the TVMScript after `#[tir]` is one word, so it is laid out separately.
    if let Some(written) = tree.script
        && let Some(place) = relay::script(&text)
    {
        let script = tir(&file.section(written.start as usize..written.end as usize))?;
        text.replace_range(place, format!("#[tir]{}{script}", file.newline()).trim_end());
    }
    Ok(text)
}

fn diagnostics(file: &SourceFile, errors: Vec<SyntaxError>) -> Vec<Diagnostic> {
    errors.into_iter().map(|error| Diagnostic::from_syntax(file.id, error)).collect()
}

/// A mistake in the layout rules must cost the user a message, and never a program.
fn verified(file: &SourceFile, text: String, is_same: impl FnOnce(&str) -> bool) -> Result<String, Vec<Diagnostic>> {
    let message = if text.len() > SourceFile::MAX_BYTES {
        "formatting would make this file too large to read, so it is left as it is"
    } else if text == file.text || is_same(&text) {
        return Ok(text);
    } else {
        "formatting would change more than this file's layout, so it is left as it is"
    };
    Err(vec![Diagnostic::error(Code::Unsupported, file.span(0..0), message)])
}

/// A token or a comment.
struct Word<'s, T> {
    token: T,
    text: &'s str,
    start: u32,
    /// What is between the previous word and this one.
    gap: &'s str,
}

impl<T> Word<'_, T> {
    /// How many lines end between the previous word and this one.
    fn breaks(&self) -> usize {
        self.gap.matches(['\r', '\n']).count() - self.gap.matches("\r\n").count()
    }
}

fn words<T>(source: &str, tokens: impl Iterator<Item = (T, Range)>) -> Vec<Word<'_, T>> {
    let mut end = 0;
    let word = |(token, range): (T, Range)| {
        let gap = &source[end..range.start as usize];
        // Only a line comment can end in blanks, and they are the line's trailing space.
        let text = range.of(source).trim_end_matches([' ', '\t']);
        end = range.end as usize;
        Word { token, text, start: range.start, gap }
    };
    tokens.map(word).collect()
}

fn are_alike<T: PartialEq>(left: &[Word<T>], right: &[Word<T>]) -> bool {
    left.iter().map(|word| (&word.token, word.text)).eq(right.iter().map(|word| (&word.token, word.text)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;

    #[test]
    fn a_layout_that_joins_tokens_is_refused() {
        let file = Sources::default().add("f.relay", "%a / b");
        let is_same = |text: &str| are_alike(&relay::words(&file.text), &relay::words(text));
        assert!(verified(&file, "%a /b\n".to_owned(), is_same).is_ok());
        assert_eq!(verified(&file, "%a/b\n".to_owned(), is_same).unwrap_err()[0].code, Code::Unsupported);
    }
}
