//! Looks at the value of each operator of a graph as it is interpreted: for the first that is not finite, for each
//! one's range, and for the first that a pass has changed.

use super::diff::unified_diff;
use super::{FUEL, Module, Results, Sample, Tolerance, compare_on};
use crate::base::text::printable;
use crate::base::{Code, Diagnostic, Sources, Span, Tensor, links, render};
use crate::interp::relay::{self, Computed};
use crate::relay::ops::Data;
use crate::relay::print::without_metadata;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy)]
struct Summary {
    /// Of the finite elements.
    min: f64,
    max: f64,
    elements: usize,
    nans: usize,
    infinities: usize,
}

impl Summary {
    const EMPTY: Summary = Summary { min: f64::INFINITY, max: f64::NEG_INFINITY, elements: 0, nans: 0, infinities: 0 };

    fn with(mut self, data: &Data) -> Summary {
        for value in data.leaves().into_iter().flat_map(Tensor::scalars).map(|value| value.as_f64()) {
            self.elements += 1;
            match value.is_finite() {
                true => (self.min, self.max) = (self.min.min(value), self.max.max(value)),
                false if value.is_nan() => self.nans += 1,
                false => self.infinities += 1,
            }
        }
        self
    }
}

/// What the operators of a run have given, in the order in which they first ran.
#[derive(Default)]
pub struct Statistics {
    rows: IndexMap<(Span, &'static str), Summary>,
    /// The warning for the first that made a NaN or an infinity that it was not given.
    pub not_finite: Option<Diagnostic>,
}

fn not_finite(Computed { op, args, result, graph, id }: &Computed, made: Summary) -> Option<Diagnostic> {
    let each = Vec::from_iter(args.iter().map(|arg| Summary::EMPTY.with(arg)));
    let (what, number) = match (each.iter().any(|own| own.nans > 0), each.iter().any(|own| own.infinities > 0)) {
        (false, _) if made.nans > 0 => ("NaN", made.nans),
        (false, false) if made.infinities > 0 => ("an infinity", made.infinities),
        _ => return None,
    };
    let is_odd = |value: f64| if made.nans > 0 { value.is_nan() } else { value.is_infinite() };
    let first = result.leaves().into_iter().find_map(|tensor| {
        Some(super::compare::element(tensor, tensor.scalars().position(|value| is_odd(value.as_f64()))?))
    })?;
    let message =
        format!("`{}` is the first operator to give {what}: {number} of its {} elements", op.name(), made.elements);
    let warning =
        Diagnostic::error(Code::NotFinite, graph[*id].span, message).here(format!("the first is at {first:?}"));
    let ranges = graph[*id].kind.operands().into_iter().zip(each).zip(1..).take(8).map(|((operand, own), position)| {
        let name = Some(graph[operand].name())
            .filter(|name| !name.is_empty())
            .map_or(format!("argument {position}"), |name| format!("`%{name}`"));
        let infinities = if own.infinities > 0 { ", and has an infinity" } else { "" };
        format!("{name} is from {} to {}{infinities}", number_text(own.min), number_text(own.max))
    });
    Some(ranges.fold(warning.into_warning(), Diagnostic::note))
}

fn number_text(value: f64) -> String {
    let mut text = String::new();
    if value.is_finite() {
        crate::base::text::write_general(&mut text, value, 6)
    } else {
        text.push('-')
    }
    text
}

impl Statistics {
    pub fn add(&mut self, computed: &Computed) {
        let made = Summary::EMPTY.with(computed.result);
        let row = self.rows.entry((computed.graph[computed.id].span, computed.op.name())).or_insert(Summary::EMPTY);
        *row = Summary {
            min: row.min.min(made.min),
            max: row.max.max(made.max),
            elements: row.elements + made.elements,
            nans: row.nans + made.nans,
            infinities: row.infinities + made.infinities,
        };
        if self.not_finite.is_none() && made.nans + made.infinities > 0 {
            self.not_finite = not_finite(computed, made);
        }
    }

    pub fn table(&self, sources: &Sources) -> String {
        let width = self.rows.keys().map(|(_, name)| name.len()).fold("operator".len(), usize::max);
        let rows = self.rows.iter().map(|((span, name), Summary { min, max, nans, infinities, .. })| {
            let ((file, start, _), [min, max]) = (render::place(sources, *span), [*min, *max].map(number_text));
            format!(
                "{name:width$}  {min:>12}  {max:>12}  {nans:8}  {infinities:10}  {}:{}\n",
                printable(file),
                start.line
            )
        });
        format!(
            "{:width$}  {:>12}  {:>12}  {:>8}  infinities  line\n{}",
            "operator",
            "min",
            "max",
            "NaNs",
            String::from_iter(rows)
        )
    }
}

/// The last value that was computed for each place in the source.
fn values(module: &Module, entry: &str, sample: &Sample) -> Option<FxHashMap<Span, Results>> {
    let mut values = FxHashMap::default();
    let watch = &mut |computed: &Computed| {
        let named = computed.result.leaves().into_iter().map(|tensor| (computed.op.name().to_owned(), tensor.clone()));
        values.insert(computed.graph[computed.id].span, named.collect());
    };
    relay::run_watched(module, entry, sample.for_def(module.def(entry)?).ok()?, FUEL, Some(watch)).ok()?;
    Some(values)
}

/// The lines of a printed module that come from these places.
fn lines_from(module: &Module, starts: &FxHashSet<usize>) -> String {
    let (text, links) = links::extract(&without_metadata(&module.print_linked()));
    let lines = Vec::from_iter(text.lines());
    links
        .into_iter()
        .filter(|(_, start)| starts.contains(start))
        .map(|(line, _)| format!("{}\n", lines[line]))
        .collect()
}

/// Names the first operator that has another value in `after`, and gives the part of the diff that computes it.
///
/// A pass may change a value and make up for that later, as when it moves a scale. Such an operator is passed over.
pub fn first_changed(
    [before, after]: [&Module; 2],
    entry: &str,
    sample: &Sample,
    tolerance: Tolerance,
    sources: &Sources,
) -> Option<(String, String)> {
    let (old, new) = (values(before, entry, sample)?, values(after, entry, sample)?);
    // Nothing can be said of a value that has gone, or has another layout now.
    let change = |span: &Span| {
        let (old, new) = (old.get(span)?, new.get(span)?);
        let new = Vec::from_iter(old.iter().zip(new).map(|((name, _), (_, tensor))| (name.clone(), tensor.clone())));
        let is_alike = old.len() == new.len()
            && old.iter().zip(&new).all(|((_, a), (_, b))| (a.dtype(), a.shape()) == (b.dtype(), b.shape()));
        is_alike.then(|| compare_on(sample, old, &new, tolerance).err())
    };
    let defs = before.defs.iter().filter(|def| *def.name != *entry).chain(before.def(entry));
    defs.map(|def| &def.graph).find_map(|graph| {
        let is_op = |id| matches!(graph[id].kind, crate::relay::ir::Kind::Op { .. });
        let changes = Vec::from_iter(graph.ids().map(|id| change(&graph[id].span).filter(|_| is_op(id))));
        let mut reaches_result = graph.per_node(false);
        reaches_result[graph.root()] = true;
        for id in graph.ids().rev().filter(|id| changes[id.index()] != Some(None)) {
            if reaches_result[id] {
                graph[id].kind.operands().into_iter().for_each(|operand| reaches_result[operand] = true);
            }
        }
        let (first, how) =
            graph.ids().find_map(|id| Some((id, changes[id.index()].clone().filter(|_| reaches_result[id])??)))?;
        // Its part of the program goes back to the values that are still the same.
        let mut part = FxHashSet::from_iter([first]);
        for id in graph.ids().rev().filter(|&id| id == first || changes[id.index()].is_none()) {
            if part.contains(&id) {
                part.extend(graph[id].kind.operands());
            }
        }
        let starts = part.into_iter().map(|id| graph[id].span.start as usize).collect();
        let (file, start, _) = render::place(sources, graph[first].span);
        let diff = unified_diff(&lines_from(before, &starts), &lines_from(after, &starts), false);
        Some((format!("The first operator to differ is at {}:{}: {how}\n", printable(file), start.line), diff))
    })
}
