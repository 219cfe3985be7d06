//! Renaming, which changes every use of a name or else is refused.

use super::{Document, Item, Names, Sort};
use crate::base::{Code, Span};
use crate::driver::Language;
use crate::tir::ir::ExprKind;
use crate::tir::visit::for_each_expr;
use irc_grammar::{python, relay};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

impl Names {
    /// For each occurrence, the first one of the same symbol.
    fn shape(&self) -> Vec<usize> {
        let mut first = FxHashMap::default();
        self.in_order()
            .into_iter()
            .enumerate()
            .map(|(position, (_, symbol))| *first.entry(symbol).or_insert(position))
            .collect()
    }
}

impl Document {
    fn without_sigil(&self, range: Range<usize>) -> Range<usize> {
        range.start + usize::from(self.file.text[range.clone()].starts_with(['%', '@']))..range.end
    }

    /// The name at `offset` without its `%` or `@`, if this file defines it.
    pub fn renamable(&self, offset: usize) -> Option<Range<usize>> {
        self.definition(offset)?;
        Some(self.without_sigil(self.names().at(offset)?.0.range()))
    }

    /// The places to change, and the text for them.
    pub fn rename<'n>(&self, offset: usize, new: &'n str) -> Result<(Vec<Range<usize>>, &'n str), String> {
        self.renamable(offset).ok_or("only what this file defines can be renamed")?;
        let new = new.trim().trim_start_matches(['%', '@']);
        let is_valid = match self.names() {
            Names::Tir(..) => crate::base::names::identifier(new) == new,
            Names::Relay(..) => new.split(['.', '/']).all(|part| !part.is_empty() && part.chars().all(super::is_word)),
        };
        if !is_valid {
            return Err(format!("`{new}` is not a valid name"));
        }
        let places: Vec<_> = self.references(offset).into_iter().map(|range| self.without_sigil(range)).collect();
        self.refuse_unknown_uses(offset, new)?;
        let renamed = self.edited(&places, new);
        if renamed.names().shape() != self.names().shape() || renamed.diagnostics().len() > self.diagnostics().len() {
            return Err(format!("`{new}` would clash with another name"));
        }
        self.refuse_lost_symbols(&renamed)?;
        Ok((places, new))
    }

    fn line_of(&self, offset: usize) -> usize {
        self.file.line_index(offset) + 1
    }

    /// The index has only what the reader evaluated. The old name or the new one may also be on a line with a syntax
    /// error, in a branch that a constant rules out or in a macro that is never called, and what it means there is not
    /// known. In a macro that is called twice, it may mean two things.
    fn refuse_unknown_uses(&self, offset: usize, new: &str) -> Result<(), String> {
        let names = self.names();
        let Some((span, symbol)) = names.at(offset) else { return Ok(()) };
        let (written, definition) = (&self.file.text[span.range()], names.definition(symbol).range());
        let own: FxHashSet<usize> = self.references(offset).into_iter().map(|place| place.start).collect();
        let is_shared = |(span, other): &&(Span, usize)| *other != symbol && own.contains(&(span.start as usize));
        if let Some((span, _)) = names.occurrences().iter().find(is_shared) {
            return Err(format!(
                "`{written}` on line {} also stands for something else",
                self.line_of(span.start as usize)
            ));
        }

        let mut functions = Vec::new();
        add_functions(self.outline(), &mut functions);
        let is_local = functions
            .iter()
            .any(|item| item.whole.contains(&definition.start) && !item.selection.contains(&definition.start));
        let is_elsewhere = |at: usize| {
            is_local && functions.iter().any(|item| item.whole.contains(&at) && !item.whole.contains(&definition.start))
        };
        let known: FxHashSet<usize> = names.occurrences().iter().map(|(span, _)| span.start as usize).collect();
        let sigil = &written[..written.len() - self.without_sigil(span.range()).len()];
        let is_member = matches!(names, Names::Tir(_, index) if index.symbols[symbol].meaning.is_of_module());
        for wanted in [written, &format!("{sigil}{new}")] {
            if let Some(at) =
                self.mentions(wanted, is_member).into_iter().find(|at| !known.contains(at) && !is_elsewhere(*at))
            {
                return Err(format!(
                    "line {} has `{wanted}` in code that was not read, so what it means there is not known",
                    self.line_of(at)
                ));
            }
        }
        Ok(())
    }

    /// Where a name is written, outside strings and comments. With `is_member`, that may be after a dot.
    fn mentions(&self, name: &str, is_member: bool) -> Vec<usize> {
        let text = &*self.file.text;
        if self.language == Language::Relay {
            let tokens = relay::tokens(text, irc_grammar::Range { start: 0, end: text.len() as u32 });
            let tokens: Vec<_> = tokens.take_while(|(token, _)| *token != relay::Token::Metadata).collect();
            // A variable's token takes in the fields that follow it, as in `%pair.0`.
            let is_name = |written: &str| {
                written.strip_prefix(name).is_some_and(|rest| {
                    rest.is_empty() || rest.starts_with('.') && rest.chars().all(|c| c == '.' || c.is_ascii_digit())
                })
            };
            let is_key = |at: usize| {
                tokens[at].0 == relay::Token::Name
                    && tokens.get(at + 1).is_some_and(|next| next.0 == relay::Token::Assign)
            };
            return (0..tokens.len())
                .filter(|&at| is_name(tokens[at].1.of(text)) && !is_key(at))
                .map(|at| tokens[at].1.start as usize)
                .collect();
        }
        let tokens: Vec<irc_grammar::Range> = python::tokens(text).map(|(_, range)| range).collect();
        let word = |at: usize| tokens.get(at).map_or("", |range| range.of(text));
        let is_parsed = self.diagnostics().iter().all(|found| found.code != Code::SyntaxError);
        let (mut found, mut depth) = (Vec::new(), 0usize);
        for (at, range) in tokens.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", word);
            match word(at) {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth = depth.saturating_sub(1),
                _ if before == "." && !is_member => {}
                // The name of a keyword argument is the callee's. With a bracket left open, this may be a statement.
                _ if depth > 0 && word(at + 1) == "=" && is_parsed => {}
                written => found.extend((written == name).then_some(range.start as usize)),
            }
        }
        found
    }

    /// A launch or an extern call names its function in a string, which a rename would leave behind.
    fn refuse_lost_symbols(&self, renamed: &Document) -> Result<(), String> {
        let (Names::Tir(old, _), Names::Tir(new, _)) = (self.names(), renamed.names()) else { return Ok(()) };
        let kept: FxHashSet<_> = new.functions.iter().filter_map(|function| function.global_symbol()).collect();
        for symbol in
            old.functions.iter().filter_map(|function| function.global_symbol()).filter(|symbol| !kept.contains(symbol))
        {
            let mut call = None;
            for function in &old.functions {
                for_each_expr(&function.body, |expr| {
                    if matches!(&expr.kind, ExprKind::Str(text) if text == symbol) {
                        call = Some(expr.span.start as usize);
                    }
                });
            }
            if let Some(at) = call {
                return Err(format!(
                    "line {} names `{symbol}` in a string, which would be left as it is",
                    self.line_of(at)
                ));
            }
        }
        Ok(())
    }
}

fn add_functions(items: Vec<Item>, all: &mut Vec<Item>) {
    for item in items {
        if item.sort == Sort::Function { all.push(item) } else { add_functions(item.children, all) }
    }
}
