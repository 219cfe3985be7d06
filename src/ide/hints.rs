//! Inlay hints: the types that the text leaves out, and the costs of wasteful accesses.

use super::describe::var_type;
use super::{Document, Names};
use crate::base::Span;
use crate::relay::parse::Meaning as RelayMeaning;
use crate::tir::parse::Meaning;
use std::ops::Range;

/// The type to show for a name of TVMScript, whose line goes on with `after`.
fn script_type(meaning: &Meaning, after: &str) -> Option<String> {
    // A type is the same with or without its keywords and spaces.
    let bare = |text: &str| text.replace("dtype=", "").replace(' ', "").replace('\'', "\"");
    match (meaning, after.strip_prefix('=').map(str::trim_start)) {
        (Meaning::Var(var), Some(value)) if !var.dtype().is_handle() && !value.contains(".axis.") => {
            Some(var_type(var)).filter(|ty| !value.starts_with(ty))
        }
        (Meaning::Value(ty), _) if !after.starts_with(':') && !bare(after).contains(&bare(ty)) => Some(ty.clone()),
        _ => None,
    }
}

impl Document {
    /// Each hint, with the offset to show it at.
    pub fn hints(&self, within: Range<usize>) -> Vec<(usize, String)> {
        if let Some(traced) = &self.traced {
            return self.trace_hints(traced, within);
        }
        let (names, text) = (self.names(), &self.file.text);
        let defined =
            names.definitions().filter(|(span, _)| (within.start..=within.end).contains(&(span.end as usize)));
        let hint = |(span, symbol): (Span, usize)| {
            let after = text[span.end as usize..].lines().next().unwrap_or_default().trim_start();
            let ty = match names {
                Names::Tir(_, index) => script_type(&index.symbols[symbol].meaning, after)?,
                Names::Relay(module, index) => match index.symbols[symbol].meaning {
                    RelayMeaning::Node(def, id) if !after.starts_with([':', '{']) && !after.contains("/* ty=") => {
                        Some(&module.defs[def].graph[id].ty).filter(|ty| ty.first_unknown().is_none())?.to_string()
                    }
                    _ => return None,
                },
            };
            Some((span.end as usize, format!(": {ty}")))
        };
        let mut hints: Vec<_> = defined.filter_map(hint).collect();
        if let Names::Tir(module, _) = names {
            hints.extend(self.cost_hints(module, &within));
        }
        hints.sort_by_key(|(offset, _)| *offset);
        // An access in a macro has a cost for each call.
        hints.dedup_by_key(|(offset, _)| *offset);
        hints
    }
}
