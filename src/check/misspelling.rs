//! `misspelling`: a scope or a key that TVM does not know, and that is close to one that it does.
//!
//! People add keys and scopes of their own, so one that is close to nothing is left alone.

use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, SourceFile, Span};
use crate::tir::emit::barrier_scope;
use crate::tir::ir::*;
use crate::tir::vocabulary::*;

/// How far from the start of its statement a string is looked for, in bytes.
const REACH: usize = 2000;

struct Speller<'f> {
    file: &'f SourceFile,
    found: Vec<Diagnostic>,
}

impl Speller<'_> {
    /// `word` is a `noun` that is written in quotes somewhere after `place` starts.
    fn word(&mut self, word: &str, known: &[&'static str], noun: &str, place: Span) {
        if known.contains(&word) || place.file != self.file.id {
            return;
        }
        let is_close = |near: &&str| {
            strsim::osa_distance(&word.to_lowercase(), &near.to_lowercase()) <= 1 + usize::from(near.len() >= 12)
        };
        let Some(near) = nearest(word, known.iter().copied()).filter(is_close) else { return };
        let (text, start) = (&self.file.text, place.start as usize);
        let after = &text[start..text.floor_char_boundary(start + REACH)];
        // The newer dialect's `tirx.` has been read as `tir.`.
        let spellings =
            [(word.to_owned(), near.to_owned()), (word.replace("tir.", "tirx."), near.replace("tir.", "tirx."))];
        let quoted = |(word, near): (String, String)| {
            let at = ['"', '\''].into_iter().find_map(|quote| after.find(&format!("{quote}{word}{quote}")))?;
            Some((self.file.span(start + at + 1..start + at + 1 + word.len()), word, near))
        };
        let warning = |span, word: &str| {
            Diagnostic::error(Code::Misspelling, span, format!("`{word}` is not {noun} that TVM knows")).into_warning()
        };
        self.found.push(match spellings.into_iter().find_map(quoted) {
            Some((span, word, near)) => warning(span, &word).suggest(span, Some(&near)),
            None => warning(place, word).help(format!("did you mean `{near}`?")),
        });
    }

    fn scope(&mut self, memory: &Var) {
        self.word(memory.scope(), MEMORY_SCOPES, "a scope", memory.span);
    }

    fn keys(&mut self, attrs: &Attrs, known: &[&'static str], place: Span) {
        attrs.keys().for_each(|key| self.word(key, known, "a key", place));
    }
}

pub fn check(function: &Function, file: &SourceFile) -> Vec<Diagnostic> {
    let mut speller = Speller { file, found: Vec::new() };
    speller.keys(&function.attrs, FUNCTION_KEYS, function.span);
    function.buffers().for_each(|buffer| speller.scope(&buffer.data));
    function.body.for_each(|stmt| match &stmt.kind {
        StmtKind::Allocate(node) => speller.scope(&node.var),
        StmtKind::For(node) => speller.keys(&node.annotations, ANNOTATION_KEYS, stmt.span),
        StmtKind::Attr(attr) => speller.word(&attr.key, STATEMENT_KEYS, "a key", stmt.span),
        StmtKind::Block(block) => {
            speller.keys(&block.annotations, ANNOTATION_KEYS, stmt.span);
            block.allocs.iter().for_each(|buffer| speller.scope(&buffer.data));
        }
        _ if let Some(scope) = barrier_scope(stmt) => {
            speller.word(scope, BARRIER_SCOPES, "a scope of barriers", stmt.span)
        }
        _ => {}
    });
    speller.found
}
