//! Whether each `match` has a clause for every value.

use crate::base::{Code, Diagnostic, with_stack};
use crate::relay::ir::*;
use rustc_hash::FxHashMap;

/// The search can be exponential. A `match` that needs more steps than this is left to run time.
const MAX_STEPS: usize = 100_000;

pub fn check(module: &Module) -> Vec<Diagnostic> {
    let owners =
        module.types.iter().flat_map(|data| data.constructors.iter().map(move |(name, _)| (&**name, data))).collect();
    let mut search = Search { owners, steps: 0 };
    let mut diagnostics = Vec::new();
    for node in module.defs.iter().flat_map(|def| def.graph.nodes()) {
        let Kind::Match { clauses, is_partial: false, .. } = &node.kind else { continue };
        search.steps = MAX_STEPS;
        if let Some(missing) = search.missing(clauses.iter().map(|(pattern, _)| vec![pattern]).collect(), 1) {
            let error =
                Diagnostic::error(Code::NoMatch, node.span, format!("this has no clause for `{}`", missing.concat()));
            diagnostics.push(error.help("add one, or write `match?` if that value never comes"));
        }
    }
    diagnostics
}

struct Search<'m> {
    owners: FxHashMap<&'m str, &'m DataType>,
    steps: usize,
}

impl Search<'_> {
    /// Values that no row matches. Each row has `width` patterns, with its first at the end.
    fn missing(&mut self, rows: Vec<Vec<&Pattern>>, width: usize) -> Option<Vec<String>> {
        self.steps = self.steps.checked_sub(1 + rows.len() * width)?;
        if rows.is_empty() || width == 0 {
            return rows.is_empty().then(|| vec!["_".to_owned(); width]);
        }
        let shapes: Vec<(&str, usize)> = match rows
            .iter()
            .map(|row| row[width - 1])
            .find(|first| !matches!(first, Pattern::Any | Pattern::Var(_)))
        {
            Some(Pattern::Constructor(name, ..)) => {
                self.owners.get(&**name)?.constructors.iter().map(|(name, fields)| (&**name, fields.len())).collect()
            }
            Some(Pattern::Tuple(fields)) => vec![("", fields.len())],
            _ => vec![("_", 0)],
        };
        shapes.into_iter().find_map(|(name, arity)| {
            // Passing over a row is much less work than copying it.
            self.steps = self.steps.checked_sub(rows.len() / 16)?;
            let opened = rows.iter().filter_map(|row| {
                let fields: Vec<&Pattern> = match row[width - 1] {
                    Pattern::Constructor(own, ..) if **own != *name => return None,
                    Pattern::Constructor(_, fields, _) | Pattern::Tuple(fields) => fields.iter().rev().collect(),
                    _ => vec![&Pattern::Any; arity],
                };
                Some([&row[..width - 1], &fields].concat())
            });
            let mut values = with_stack(|| self.missing(opened.collect(), width - 1 + arity))?;
            let fields: Vec<String> = values.drain(width - 1..).rev().collect();
            values.push(if fields.is_empty() && !name.is_empty() {
                name.to_owned()
            } else {
                format!("{name}({})", fields.join(", "))
            });
            Some(values)
        })
    }
}
