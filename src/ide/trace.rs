//! What an editor can ask about a schedule's trace. Each answer replays it as far as the cursor.

use super::describe::Description;
use super::{Completion, Document, Sort, is_word};
use crate::base::{Diagnostic, Span};
use crate::driver::traced::{Heading, Traced};
use crate::tir::ir::{AxisKind, ForKind, Region};
use crate::tir::print;
use crate::tir::schedule::trace::{Event, PRIMITIVES, Primitive, Value};
use crate::tir::schedule::{Id, Schedule};
use crate::tir::visit::uses_var;
use std::ops::{ControlFlow, Range};

fn described(primitive: &Primitive) -> Description {
    Description { sort: Sort::Builtin, detail: primitive.signature(), doc: primitive.summary.to_owned() }
}

pub(super) fn primitive(callee: &str) -> Option<Description> {
    let name = callee.rsplit_once('.')?.1;
    PRIMITIVES.iter().find(|primitive| primitive.name == name).map(described)
}

/// The value in a line or so, as a hint shows it.
fn summary(value: &Value, schedule: &Schedule) -> Option<String> {
    Some(match value {
        Value::Int(number) => number.to_string(),
        Value::Loop(id) => print::plain(&schedule.as_loop(*id)?.range.extent),
        Value::Block(id) => format!("{:?}", schedule.block(*id).name),
        Value::List(items) if items.len() <= 16 => {
            format!("[{}]", items.iter().map(|item| summary(item, schedule)).collect::<Option<Vec<_>>>()?.join(", "))
        }
        _ => return None,
    })
}

fn about_loop(id: Id, schedule: &Schedule) -> Option<String> {
    let node = schedule.as_loop(id)?;
    let extent = print::plain(&node.range.extent);
    let range = match &node.kind {
        ForKind::Serial => format!("range({extent})"),
        ForKind::Parallel => format!("T.parallel({extent})"),
        ForKind::Vectorized => format!("T.vectorized({extent})"),
        ForKind::Unrolled => format!("T.unroll({extent})"),
        ForKind::Thread(tag) => format!("T.thread_binding({extent}, thread={tag:?})"),
    };
    let role = |inner: Id| {
        let block = schedule.block(inner);
        let fed = block.axes.iter().filter(|axis| uses_var(&axis.value, |var| *var == node.var));
        let names = fed.map(|axis| {
            format!("`{}` ({})", axis.var.name, if axis.kind == AxisKind::Reduce { "reduced" } else { "spatial" })
        });
        let names = names.collect::<Vec<_>>().join(", ");
        format!("- `{}`: {}\n", block.name, if names.is_empty() { "no axis" } else { &names })
    };
    let roles: String = schedule.get_child_blocks(id).into_iter().take(20).map(role).collect();
    Some(format!("```python\nfor {} in {range}\n```\n\n{roles}", node.var.name))
}

fn about_block(id: Id, schedule: &Schedule) -> String {
    let block = schedule.block(id);
    let numbered = |regions: &[Region]| {
        regions
            .iter()
            .enumerate()
            .map(|(at, region)| format!("{at} `{}`", region.buffer.name))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let loops = schedule.get_loops(id).into_iter().filter_map(|each| schedule.as_loop(each));
    let loops = loops
        .map(|node| format!("`{}` ({})", node.var.name, print::plain(&node.range.extent)))
        .collect::<Vec<_>>()
        .join(", ");
    let lists = [("Loops", loops), ("Reads", numbered(&block.reads)), ("Writes", numbered(&block.writes))];
    let lines: String = lists
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(title, items)| format!("- {title}: {items}\n"))
        .collect();
    format!("```python\nT.block({:?})\n```\n\n{lines}", block.name)
}

impl Document {
    /// The path of the program, if this is a trace that names one.
    pub fn program_path(&self) -> Option<&str> {
        Heading::of(&self.file).map(|heading| heading.path)
    }

    /// This trace with the text of its program, or with why that cannot be read. There is none if it has that already.
    pub fn with_program(&self, text: Result<String, String>) -> Option<Document> {
        let known = self.traced.as_ref().map(|traced| traced.program.as_ref().map(|file| &file.text));
        let mut next = (known != Some(text.as_ref())).then(|| self.revised(self.file.text.clone()))?;
        let heading = Heading::of(&self.file)?;
        let program = text.map(|text| next.sources.add(heading.path, text));
        next.traced = Some(Traced::new(next.file.clone(), &heading, program));
        Some(next)
    }

    /// The schedule once the statements that start before `offset` have been evaluated, and the errors up to there.
    pub(super) fn schedule_at(&self, traced: &Traced, offset: usize) -> (Option<Schedule>, Vec<Diagnostic>) {
        // Statements need not run in the order of the text, so a first replay finds the one to stop at.
        let mut starts = Vec::new();
        traced.replay(&mut |event, _| {
            starts.extend(if let Event::Statement(span) = event { Some(span.start as usize) } else { None });
            ControlFlow::Continue(())
        });
        let nearest = starts.iter().filter(|&&start| start < offset).max();
        let reached = starts.iter().rposition(|start| Some(start) == nearest).unwrap_or(0);
        let mut left = reached + starts[reached..].iter().take_while(|&&start| start < offset).count();
        let (schedule, mut errors) = traced.replay(&mut |event, _| {
            if let Event::Statement(_) = event {
                let Some(fewer) = left.checked_sub(1) else { return ControlFlow::Break(()) };
                left = fewer;
            }
            ControlFlow::Continue(())
        });
        errors.retain(|error| schedule.is_none() || (error.span.start as usize) < offset);
        (schedule, errors)
    }

    pub(super) fn trace_hover(&self, traced: &Traced, offset: usize) -> Option<(Range<usize>, String)> {
        let text = &self.file.text;
        let word = text[..offset].trim_end_matches(is_word).len()
            ..text.len() - text[offset..].trim_start_matches(is_word).len();
        if let Some(Description { detail, doc, .. }) =
            text[..word.start].strip_suffix('.').and_then(|_| primitive(&text[word.start - 1..word.end]))
        {
            return Some((word, format!("```python\n{detail}\n```\n\n{doc}")));
        }
        let mut found = None;
        traced.replay(&mut |event, schedule| {
            let (Event::Definition(span, value) | Event::Use(span, value)) = event else {
                return ControlFlow::Continue(());
            };
            if span.range() != word {
                return ControlFlow::Continue(());
            }
            found = match value {
                Value::Loop(id) | Value::Block(id) if schedule.removed_by(*id).is_some() => {
                    let line = |step: Span| self.file.position(step.start).line;
                    schedule.removed_by(*id).map(|step| {
                        format!("The step at line {} replaced or removed {}.", line(step), schedule.name(*id))
                    })
                }
                Value::Loop(id) => about_loop(*id, schedule),
                Value::Block(id) => Some(about_block(*id, schedule)),
                other => summary(other, schedule).map(|text| format!("```python\n{text}\n```")),
            };
            ControlFlow::Break(())
        });
        Some((word, found?))
    }

    /// The extent of each loop, after the name that is given to it.
    pub(super) fn trace_hints(&self, traced: &Traced, within: Range<usize>) -> Vec<(usize, String)> {
        let mut hints = std::collections::BTreeMap::new();
        traced.replay(&mut |event, schedule| {
            if let Event::Definition(span, value @ Value::Loop(_)) = event
                && (within.start..=within.end).contains(&(span.end as usize))
                && let Some(extent) = summary(value, schedule)
            {
                hints.entry(span.end as usize).or_insert(format!(": {extent}"));
            }
            ControlFlow::Continue(())
        });
        hints.into_iter().collect()
    }

    /// The blocks that there are before the cursor's line.
    pub(super) fn block_names(&self, traced: &Traced, offset: usize) -> Vec<Completion> {
        let start = self.file.line_range(self.file.line_index(offset)).start;
        let Some(mut schedule) = self.schedule_at(traced, start).0 else { return Vec::new() };
        let blocks = schedule.blocks(None).unwrap_or_default();
        let item = |id: Id| Completion {
            label: schedule.block(id).name.to_string(),
            sort: Sort::Block,
            detail: String::new(),
            doc: about_block(id, &schedule),
        };
        blocks.into_iter().map(item).collect()
    }

    /// The primitives, if the cursor is after `sch.`.
    pub(super) fn primitives(&self, offset: usize) -> (Range<usize>, Vec<Completion>) {
        let before = self.file.text[..offset].trim_end_matches(is_word);
        let receiver =
            before.strip_suffix('.').map(|path| &path[path.trim_end_matches(|c| is_word(c) || c == '.').len()..]);
        let offered = PRIMITIVES
            .iter()
            .filter(|_| receiver.is_some_and(|name| name == "s" || name.starts_with("sch") && !name.contains('.')));
        (
            before.len()..offset,
            offered.map(|primitive| Completion::described(primitive.name, described(primitive))).collect(),
        )
    }
}
