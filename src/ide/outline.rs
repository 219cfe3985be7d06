//! The structure of a file: what it defines, and what can be folded away.

use super::{Document, Names, Sort};
use crate::base::{SourceFile, Span};
use crate::relay::parse::Meaning as RelayMeaning;
use crate::tir::ir::{Body, StmtKind};
use crate::tir::parse::Meaning;
use std::ops::Range;

/// Editors recurse over an outline, so it is cut off at this depth.
const MAX_DEPTH: usize = 50;

pub struct Item {
    pub name: String,
    pub sort: Sort,
    /// Where the name is.
    pub selection: Range<usize>,
    pub whole: Range<usize>,
    pub children: Vec<Item>,
}

/// The first and last line, counted from 0, of each line together with those indented under it.
pub fn folds(file: &SourceFile) -> Vec<(usize, usize)> {
    let (mut folds, mut open, mut last) = (Vec::new(), Vec::<(usize, usize)>::new(), 0);
    for index in 0..=file.line_index(file.text.len()) + 1 {
        let line = &file.text[file.line_range(index)];
        let code = line.trim_start();
        let is_past_the_end = index > file.line_index(file.text.len());
        if code == "#[metadata]" || code.starts_with("#[metadata]\n") || code.starts_with("#[metadata]\r") {
            folds.push((index, file.line_index(file.text.trim_end().len())));
        }
        if !is_past_the_end && (code.is_empty() || code.starts_with('#') || code.starts_with("//")) {
            continue;
        }
        let indent = line.len() - code.len();
        // The bracket that ends a long signature is still part of its first line.
        if !code.starts_with(')') {
            while let Some((first, _)) = open.pop_if(|(_, outer)| *outer >= indent) {
                folds.push((first, last));
            }
            open.push((index, indent));
        }
        last = index;
    }
    folds.retain(|(first, last)| last > first);
    folds.sort_unstable();
    folds
}

struct Outliner<'d> {
    file: &'d SourceFile,
    folds: Vec<(usize, usize)>,
}

impl Outliner<'_> {
    fn item(&self, name: &str, sort: Sort, span: Span, children: Vec<Item>) -> Item {
        let first = self.file.line_index(span.start as usize);
        let last = self.folds.binary_search_by_key(&first, |(first, _)| *first).map_or(first, |at| self.folds[at].1);
        let end = children
            .iter()
            .map(|child| child.whole.end)
            .fold(self.file.text[..self.file.line_range(last).end].trim_end().len(), usize::max);
        Item {
            name: name.to_owned(),
            sort,
            selection: span.range(),
            whole: self.file.line_range(first).start..end.max(span.end as usize),
            children,
        }
    }

    fn blocks(&self, body: &Body, function: Span, depth: usize, items: &mut Vec<Item>) {
        for stmt in body.iter().filter(|_| depth < MAX_DEPTH) {
            let mut inner = Vec::new();
            stmt.bodies().for_each(|body| self.blocks(body, function, depth + 1, &mut inner));
            match &stmt.kind {
                // The root block that the reader adds has the function's place.
                StmtKind::Block(block) if stmt.span != function => {
                    items.push(self.item(
                        if block.name.trim().is_empty() { "block" } else { &block.name },
                        Sort::Block,
                        stmt.span,
                        inner,
                    ));
                }
                _ => items.extend(inner),
            }
        }
    }
}

/// Adds `item` after the others, or inside the last if that has its text, down to `depth` levels.
fn nest(item: Item, items: &mut Vec<Item>, depth: usize) {
    match items.last_mut() {
        Some(last) if depth > 0 && last.whole.start <= item.whole.start && item.whole.end <= last.whole.end => {
            nest(item, &mut last.children, depth - 1)
        }
        _ => items.push(item),
    }
}

impl Document {
    pub fn outline(&self) -> Vec<Item> {
        let outliner = Outliner { file: &self.file, folds: folds(&self.file) };
        let text = |span: Span| &self.file.text[span.range()];
        let mut items = Vec::new();
        match self.names() {
            Names::Tir(module, index) => {
                let mut defined = Vec::from_iter(index.symbols.iter().filter(|symbol| {
                    matches!(symbol.meaning, Meaning::Function(..) | Meaning::Def { .. }) && !symbol.span.is_none()
                }));
                defined.sort_by_key(|symbol| symbol.span.start);
                let functions =
                    std::collections::BTreeMap::from_iter(module.functions.iter().map(|own| (own.span, own)));
                for symbol in defined {
                    let mut blocks = Vec::new();
                    functions
                        .get(&symbol.span)
                        .into_iter()
                        .for_each(|own| outliner.blocks(&own.body, own.span, 0, &mut blocks));
                    let item = outliner.item(text(symbol.span), Sort::Function, symbol.span, blocks);
                    nest(item, &mut items, if symbol.meaning.is_of_module() { 0 } else { MAX_DEPTH });
                }
            }
            Names::Relay(_, index) => {
                for symbol in index.symbols.iter().filter(|symbol| !symbol.span.is_none()) {
                    let item = |sort: Sort| outliner.item(text(symbol.span), sort, symbol.span, Vec::new());
                    match (&symbol.meaning, items.last_mut()) {
                        (RelayMeaning::Constructor(_), Some::<&mut Item>(owner)) => {
                            owner.children.push(item(Sort::Constructor))
                        }
                        (RelayMeaning::Global(_), _) => items.push(item(Sort::Function)),
                        (RelayMeaning::DataType(_), _) => items.push(item(Sort::Type)),
                        _ => {}
                    }
                }
            }
        }
        items
    }
}
