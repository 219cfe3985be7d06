//! Definitions, references, and the sort of every name.

use super::{Document, Names, Sort};
use crate::base::Span;
use crate::relay::parse::Meaning as RelayMeaning;
use crate::tir::parse::Meaning;
use rustc_hash::FxHashSet;
use std::ops::Range;

impl Names {
    /// The occurrences in the order of the text, each once.
    pub(super) fn in_order(&self) -> Vec<(Span, usize)> {
        let mut all = self.occurrences().to_vec();
        all.sort_by_key(|(span, _)| span.start);
        all.dedup_by_key(|(span, _)| span.start);
        all
    }
}

impl Document {
    pub fn definition(&self, offset: usize) -> Option<Range<usize>> {
        let names = self.names();
        Some(names.definition(names.at(offset)?.1)).filter(|span| !span.is_none()).map(Span::range)
    }

    /// Every place that names what is named at `offset`, its definition included.
    pub fn references(&self, offset: usize) -> Vec<Range<usize>> {
        let Some((_, wanted)) = self.names().at(offset) else { return Vec::new() };
        self.names()
            .in_order()
            .into_iter()
            .filter(|(_, symbol)| *symbol == wanted)
            .map(|(span, _)| span.range())
            .collect()
    }

    /// Every name, in order, with its sort.
    pub fn highlights(&self) -> Vec<(Range<usize>, Sort)> {
        let names = self.names();
        let params: FxHashSet<Span> = match names {
            Names::Tir(module, index) => {
                let of_relax = index.symbols.iter().flat_map(|symbol| match &symbol.meaning {
                    Meaning::Def { params, .. } => &params[..],
                    _ => &[],
                });
                let of_tir = module.functions.iter().flat_map(|function| &function.params).map(|param| param.var.span);
                of_tir.chain(of_relax.copied()).collect()
            }
            Names::Relay(module, _) => {
                let graphs = module.defs.iter().map(|def| &def.graph);
                graphs
                    .flat_map(|graph| {
                        graph
                            .nodes()
                            .iter()
                            .filter_map(|node| node.as_function())
                            .flat_map(|function| &function.params)
                            .map(|&param| graph[param].span)
                    })
                    .collect()
            }
        };
        // Describing a symbol in full would print its type, which is most of the work.
        let sort = |symbol: usize| match names {
            _ if params.contains(&names.definition(symbol)) => Sort::Parameter,
            Names::Tir(_, index) => match index.symbols[symbol].meaning {
                Meaning::Var(_) => Sort::Variable,
                Meaning::Buffer(_) => Sort::Buffer,
                Meaning::Builtin(_) => Sort::Builtin,
                _ => names.describe(symbol).sort,
            },
            Names::Relay(_, index) => match index.symbols[symbol].meaning {
                RelayMeaning::Node(..) => Sort::Variable,
                RelayMeaning::Global(_) => Sort::Function,
                RelayMeaning::Op(_) => Sort::Builtin,
                _ => names.describe(symbol).sort,
            },
        };
        names.in_order().into_iter().map(|(span, symbol)| (span.range(), sort(symbol))).collect()
    }
}
