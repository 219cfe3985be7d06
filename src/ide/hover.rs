//! Hovers.

use super::{Document, Names, Sort};
use crate::base::{Span, with_stack};
use crate::relay::ir::{Module as RelayModule, Node};
use crate::relay::parse::Meaning as RelayMeaning;
use crate::tir::analysis::device::{self, enters_device, marked_target, threads};
use crate::tir::ir::*;
use crate::tir::parse::Meaning;
use crate::tir::print;
use std::ops::Range as Bytes;

/// The statements around the one whose text has `offset`, outermost first, and then that one.
fn path_to<'b>(body: &'b Body, offset: usize, path: &mut Vec<&'b Stmt>) -> bool {
    body.iter().any(|stmt| {
        path.push(stmt);
        // The lines of a block's header are not statements of their own.
        let first = if let StmtKind::Block(block) = &stmt.kind { block.body.first() } else { None };
        let is_in_header = first.is_some_and(|first| (stmt.span.start..first.span.start).contains(&(offset as u32)));
        let is_inside = stmt.bodies().any(|body| with_stack(|| path_to(body, offset, path)));
        let found = is_inside || stmt.span.range().contains(&offset) || is_in_header;
        if !found {
            path.pop();
        }
        found
    })
}

/// What the statement that defines `var` says about its values.
fn values_of(var: &Var, stmt: &Stmt) -> Option<String> {
    let span = |range: &Range| format!("from `{}` to `{}`", print::expr(&range.min), print::expr(&(range.end() - 1)));
    Some(match &stmt.kind {
        StmtKind::For(For { var: own, range, kind: ForKind::Thread(tag), .. }) if own == var => {
            format!("Runs {}, as `{tag}`.", span(range))
        }
        StmtKind::For(node) if node.var == *var => format!("Runs {}.", span(&node.range)),
        StmtKind::Launch(node) if node.var == *var => {
            format!("Runs {}, as `{}`.", span(&Range::from_extent(node.extent.clone())), node.tag)
        }
        StmtKind::Block(block) => {
            let axis = block.axes.iter().find(|axis| axis.var == *var)?;
            format!(
                "A {} axis {}, bound to `{}`.",
                format!("{:?}", axis.kind).to_lowercase(),
                span(&axis.domain),
                print::expr(&axis.value)
            )
        }
        _ => return None,
    })
}

/// Where the last statement of `path` runs.
fn place(placed: &device::Placed, path: &[&Stmt]) -> Option<String> {
    let kernel = path.iter().position(|stmt| enters_device(stmt) || marked_target(stmt).is_some());
    let target = path.iter().rev().find_map(|stmt| marked_target(stmt)).or(placed.target);
    let whole = match kernel {
        _ if placed.is_on_device => placed.function.body.clone(),
        Some(outermost) => path[outermost].clone().into(),
        None => return target.map(|_| "This line runs on the **host**.".to_owned()),
    };
    let mut sizes = indexmap::IndexMap::new();
    whole.contains(&mut |stmt| {
        threads(stmt)
            .into_iter()
            .for_each(|(tag, extent)| _ = sizes.entry(tag.clone()).or_insert_with(|| print::expr(extent)));
        false
    });
    let sizes: Vec<String> = sizes.iter().map(|(tag, extent)| format!("`{tag}` = `{extent}`")).collect();
    let launch =
        if sizes.is_empty() { "in one thread".to_owned() } else { format!("launched with {}", sizes.join(", ")) };
    Some(format!(
        "This line runs on the **device**{}, {launch}.",
        target.map_or(String::new(), |target| format!(" ({})", target.kind()))
    ))
}

impl Document {
    /// The name at `offset`, and what there is to say about it, in Markdown.
    pub fn hover(&self, offset: usize) -> Option<(Bytes<usize>, String)> {
        if let Some(traced) = &self.traced {
            return self.trace_hover(traced, offset);
        }
        let names = self.names();
        let (span, symbol) = names.at(offset)?;
        let about = names.describe(symbol);
        let code = match about.sort {
            _ if about.detail.is_empty() => String::new(),
            Sort::Variable | Sort::Buffer => format!("{}: {}", &self.file.text[span.range()], about.detail),
            _ => about.detail,
        };
        let fence = if let Names::Tir(..) = names { "python" } else { "relay" };
        let mut parts = vec![if code.is_empty() { code } else { format!("```{fence}\n{code}\n```") }, about.doc];
        parts.extend(match names {
            Names::Tir(module, index) => self.about_tir(module, &index.symbols[symbol].meaning, span),
            Names::Relay(module, index) => self.about_relay(module, &index.symbols[symbol].meaning, span),
        });
        parts.retain(|part| !part.is_empty());
        (!parts.is_empty()).then(|| (span.range(), parts.join("\n\n")))
    }

    /// The values of the name at `span`, and where its line runs.
    fn about_tir(&self, module: &Module, meaning: &Meaning, span: Span) -> Vec<String> {
        let mut path = Vec::new();
        let mut functions = device::place(module, self.config.target.as_ref());
        let found = functions.find(|placed| path_to(&placed.function.body, span.start as usize, &mut path));
        let Some(placed) = found else { return Vec::new() };
        let values = match meaning {
            Meaning::Var(var) => path.iter().rev().find_map(|stmt| values_of(var, stmt)),
            _ => None,
        };
        let access = self.about_access(module, placed.function, span.start);
        values.into_iter().chain(access).chain(place(&placed, &path)).collect()
    }

    /// What the call that starts at `span` gives, and the device of that or of the variable there.
    fn about_relay(&self, module: &RelayModule, meaning: &RelayMeaning, span: Span) -> Vec<String> {
        let starts_here = |node: &Node| node.span.start == span.start && !node.kind.is_atom();
        let mut graphs = module.defs.iter().map(|def| &def.graph).enumerate();
        let found = match *meaning {
            RelayMeaning::Node(def, id) => Some((def, id)),
            _ => graphs
                .find_map(|(def, graph)| Some((def, graph.ids().find(|&id| starts_here(&graph[id]))?)))
                .filter(|&(def, id)| module.defs[def].graph[id].as_function().is_none()),
        };
        let Some((def, id)) = found else { return Vec::new() };
        let graph = &module.defs[def].graph;
        let result =
            (!matches!(meaning, RelayMeaning::Node(..))).then(|| format!("This call gives `{}`.", graph[id].ty));
        let device = self.plan().map(|plan| format!("Planned device: **{}**.", plan.device(def, graph.unplaced(id))));
        result.into_iter().chain(device).collect()
    }
}
