//! Finds stages that go along the same rows, such as those of a softmax, a norm or an attention.
//!
//! Each reads what the earlier ones gave for its own row alone. So all can be computed for a few rows at a time, and
//! what passes between them never reaches main memory.

use super::nest::{Nest, Tile};
use super::{Hardware, Site, code, cpu, gpu};
use crate::base::Span;
use crate::base::scalar::gcd;
use crate::tir::arith::Linear;
use crate::tir::ir::{Access, BinOp, Body, Buffer, Expr, ForKind, Function, Module, Stmt, StmtKind};
use crate::tir::size::Size;
use crate::tir::stage::formula::{Axes, simplified};
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Producer, Stage, Verbatim, replace_loads};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most stages in a run, which bounds the search for one.
const MAX_STAGES: usize = 24;

/// Stages that are computed together, each with no axis of one position.
#[derive(Clone)]
pub struct Run {
    pub stages: Vec<Stage>,
    /// How many rows there are. Each stage has leading axes whose extents multiply to this.
    pub(super) rows: Size,
    /// The buffers that nothing after the run reads.
    pub internal: Vec<Buffer>,
}

/// How many of the leading `extents` multiply to `rows`.
fn leading(extents: &[Size], rows: &Size) -> Option<usize> {
    (0..=extents.len()).rev().find(|&count| Size::product(&extents[..count]) == *rows)
}

fn shape_of(buffer: &Buffer) -> Vec<Size> {
    buffer.shape.iter().map(Size::of_expr).collect()
}

/// Whether `access` is in the row of its buffer that `stage` is computing.
fn is_in_own_row(stage: &Stage, access: &Access, rows: &Size) -> bool {
    let (shape, extents) = (shape_of(&access.buffer), &stage.axes.extents);
    let row = |indices: &[Expr], shape: &[Size]| {
        let count = leading(shape, rows)?;
        Some(values::flatten(&indices[..count], &values::exprs(&shape[..count])))
    };
    let both = row(&access.indices, &shape).zip(row(&stage.axes.indices(), extents));
    both.is_some_and(|(a, b)| a == b || Linear::of(&simplified(&(a - b), &stage.all_axes())).as_constant() == Some(0))
}

/// How many of `stages`, from the first, go along the same `rows` rows.
fn joining(stages: &[Stage], rows: &Size) -> usize {
    let joins = |&at: &usize| {
        let is_earlier = |load: &Access| stages[..at].iter().position(|stage| stage.buffer == load.buffer);
        let loads = Vec::from_iter(stages[at].loads().into_iter().filter_map(|load| Some((is_earlier(&load)?, load))));
        let is_passed = |(from, load): &(usize, Access)| {
            is_in_own_row(&stages[at], load, rows) && is_in_own_row(&stages[*from], &stages[*from].target(), rows)
        };
        leading(&stages[at].axes.extents, rows).is_some()
            && (at == 0 || !loads.is_empty())
            && loads.iter().all(is_passed)
    };
    (0..stages.len()).take_while(joins).count()
}

/// The producers, with the copies that wait for no other first. Those would else come between the stages of a run.
fn copies_first(producers: Vec<Producer>) -> Vec<Producer> {
    let written: FxHashSet<Buffer> = producers.iter().flat_map(Producer::writes).cloned().collect();
    let is_copy = |producer: &Producer| {
        matches!(producer, Producer::Stage(Stage { fold: None, .. }))
            && producer.reads().iter().all(|buffer| !written.contains(buffer))
    };
    let (copies, others): (Vec<_>, Vec<_>) = producers.into_iter().partition(is_copy);
    copies.into_iter().chain(others).collect()
}

impl Run {
    pub fn alone(stage: &Stage) -> Run {
        let stage = stage.squeezed();
        Run { rows: stage.count(), stages: vec![stage], internal: Vec::new() }
    }

    /// The stages as one run, with as many rows as they share. They always share one.
    pub fn of(stages: &[Stage], is_needed: &dyn Fn(&Buffer) -> bool) -> Run {
        let stages: Vec<Stage> = stages.iter().map(Stage::squeezed).collect();
        let rows = Run::row_counts(&stages[0]).find(|rows| joining(&stages, rows) == stages.len()).unwrap_or(1.into());
        Run::with_rows(stages, rows, is_needed)
    }

    fn with_rows(stages: Vec<Stage>, rows: Size, is_needed: &dyn Fn(&Buffer) -> bool) -> Run {
        let internal = stages.iter().map(|stage| stage.buffer.clone()).filter(|buffer| !is_needed(buffer)).collect();
        Run { stages, rows, internal }
    }

    fn row_counts(first: &Stage) -> impl Iterator<Item = Size> {
        (0..=first.axes.extents.len()).rev().map(|count| Size::product(&first.axes.extents[..count]))
    }

    /// Parts the producers of `results` into runs, in an order in which they can be computed.
    pub fn all(producers: Vec<Producer>, results: &[Buffer], site: &Site) -> Vec<Result<Run, Verbatim>> {
        let producers = copies_first(producers);
        let mut last_use: FxHashMap<Buffer, usize> = FxHashMap::default();
        for (at, producer) in producers.iter().enumerate() {
            last_use.extend(producer.reads().into_iter().map(|buffer| (buffer, at)));
        }
        last_use.extend(results.iter().map(|result| (result.clone(), usize::MAX)));
        let squeezed = |producer| match producer {
            Producer::Stage(stage) => Ok(stage.squeezed()),
            Producer::Verbatim(verbatim) => Err(verbatim),
        };
        let mut pending: std::collections::VecDeque<_> = producers.into_iter().map(squeezed).collect();
        let (mut parts, total) = (Vec::new(), pending.len());
        while let Some(first) = pending.pop_front() {
            parts.push(first.map(|first| {
                let done = total - pending.len() - 1;
                let later = pending.iter().map_while(|part| part.as_ref().ok()).take(MAX_STAGES - 1).cloned();
                let stages: Vec<Stage> = [first].into_iter().chain(later).collect();
                let is_needed =
                    |count: usize, buffer: &Buffer| last_use.get(buffer).is_none_or(|&at| at >= done + count);
                let run = Run::longest(&stages, site, &is_needed).unwrap_or_else(|| Run::alone(&stages[0]));
                pending.drain(..run.stages.len() - 1);
                run
            }));
        }
        parts
    }

    /// The longest run of several stages, from the first, that is worth computing together.
    fn longest(stages: &[Stage], site: &Site, is_needed: &dyn Fn(usize, &Buffer) -> bool) -> Option<Run> {
        (stages.len() > 1 && !site.is_part && stages.iter().any(|stage| stage.fold.is_some())).then_some(())?;
        let counts = Run::row_counts(&stages[0])
            .flat_map(|rows| (2..=joining(stages, &rows)).map(move |count| (count, rows.clone())));
        let mut choices: Vec<(usize, Size)> = counts.collect();
        choices.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let run = |(count, rows): (usize, Size)| {
            Run::with_rows(stages[..count].to_vec(), rows, &|buffer| is_needed(count, buffer))
        };
        let is_worth = |run: &Run| {
            let has_work = run.stages.iter().any(|stage| stage.fold.is_some())
                && run.stages.iter().all(|stage| stage.count() != 0);
            has_work
                && match site.hardware {
                    Hardware::Cpu(_) => site.is_whole_device() && cpu::suits(run),
                    Hardware::Gpu(gpu) => gpu::suits(site, run, gpu),
                }
        };
        choices.into_iter().map(run).find(is_worth)
    }

    /// The buffers that it fills for others.
    pub fn results(&self) -> Vec<Buffer> {
        self.stages.iter().map(|stage| stage.buffer.clone()).filter(|buffer| !self.internal.contains(buffer)).collect()
    }

    /// The buffers that it reads from others.
    pub fn inputs(&self) -> Vec<Buffer> {
        let is_outside = |buffer: &Buffer| self.stages.iter().all(|stage| stage.buffer != *buffer);
        let all: indexmap::IndexSet<Buffer> = self.stages.iter().flat_map(Stage::reads).filter(is_outside).collect();
        all.into_iter().collect()
    }

    /// The steps that it takes, unless a size in it is open.
    pub fn work(&self) -> Option<i128> {
        let is_known = self
            .inputs()
            .iter()
            .chain(&self.results())
            .flat_map(|buffer| buffer.layout())
            .all(|size| size.as_int().is_some());
        self.stages.iter().map(|stage| stage.work().known()).sum::<Option<i128>>().filter(|_| is_known)
    }

    /// A text that is the same for two runs only if they compute alike, and have the same candidates.
    pub fn identity(&self, site: &Site) -> String {
        let plain = |stage: &Stage| {
            let (nest, axes) = (Nest::of(stage), stage.axes.extents.iter());
            let loops = Vec::from_iter(axes.map(|extent| ("i".to_owned(), extent.expr(), ForKind::Serial)));
            nest.grid(&loops, &[], &|at| nest.tile(&Tile { first: at.into(), ..Tile::default() }))
        };
        let body = code::join(self.internal.iter().map(code::declared).chain(self.stages.iter().map(plain)));
        let buffers = [self.inputs(), self.results()].concat();
        let module =
            Module { functions: vec![Function::taking("main", &buffers, body, self.span())], ..Module::default() };
        let known = Vec::from_iter(buffers.iter().map(|buffer| site.value_of(buffer).is_some()));
        format!("{:?} {known:?} {}", site.hardware, crate::tir::print::module(&module))
    }

    pub(super) fn span(&self) -> Span {
        self.stages[0].buffer.span
    }

    /// The axes of `stage` that count its rows, and those within a row.
    pub(super) fn parted<'s>(&self, stage: &'s Stage) -> (&'s [Size], &'s [Size]) {
        stage.axes.extents.split_at(leading(&stage.axes.extents, &self.rows).unwrap_or(0))
    }

    /// The elements in one row of `stage`.
    pub(super) fn width(&self, stage: &Stage) -> Size {
        Size::product(self.parted(stage).1)
    }

    /// How many rows in a row differ, in every stage, in the last of the axes that count rows and in no other.
    pub(super) fn period(&self) -> Size {
        let lasts =
            Vec::from_iter(self.stages.iter().map(|stage| self.parted(stage).0.last().cloned().unwrap_or(1.into())));
        match lasts.iter().map(Size::known).collect::<Option<Vec<_>>>() {
            _ if lasts.iter().all(|last| *last == lasts[0]) => lasts[0].clone(),
            known => known.map_or(1, |known| known.into_iter().fold(0, gcd)).into(),
        }
    }

    /// How many blocks of at most `size` rows there are. None spans two periods.
    pub(super) fn blocks(&self, size: i128) -> Expr {
        self.periods().expr() * code::blocks_of(&self.period().expr(), size)
    }

    pub(super) fn periods(&self) -> Size {
        let Some((last, others)) = self.parted(&self.stages[0]).0.split_last() else { return 1.into() };
        Size::product(others) * if *last == self.period() { 1.into() } else { last.floor_div(self.period()) }
    }

    /// The code for the block with this number. `body` is given the stages for its rows alone, and the buffers that they
    /// fill for others.
    pub(super) fn block(
        &self,
        (number, size): (&Expr, i128),
        mut body: impl FnMut(Vec<Stage>, &[Buffer]) -> Body,
    ) -> Body {
        let period = self.period();
        let at = values::unflatten(number, &[self.periods().expr(), code::blocks_of(&period.expr(), size)]);
        let mut version =
            |first: Expr, size: i128| body(self.localised([&at[0], &first], size, "global"), &self.results());
        let (whole, left) = (period.floor_div(size), period.floor_mod(size));
        let otherwise = match left.known() {
            Some(0) => return version(at[1].clone() * size, size),
            Some(left) if whole == 0 => return version(int(0), left),
            Some(left) => version(whole.expr() * size, left),
            None => code::repeat("row", left.expr(), ForKind::Serial, self.span(), |row| {
                version(whole.expr() * size + row, 1)
            }),
        };
        let (condition, then) = (values::index(BinOp::Lt, &at[1], &whole), version(at[1].clone() * size, size));
        Stmt::new(StmtKind::If { condition, then, otherwise: Some(otherwise) }, self.span()).into()
    }

    /// The stages for `size` rows, from the one at `first` in the period with this number. What passes between
    /// them is in small buffers of `scope`.
    pub(super) fn localised(&self, [number, first]: [&Expr; 2], size: i128, scope: &str) -> Vec<Stage> {
        let small = |buffer: &Buffer| {
            let shape = shape_of(buffer);
            let count = leading(&shape, &self.rows).unwrap_or(0);
            let own = code::temporary(
                &buffer.name,
                buffer.dtype,
                &[&[size.into()], &shape[count..]].concat(),
                scope,
                buffer.span,
            );
            (buffer.clone(), (own, count))
        };
        let (buffers, period): (FxHashMap<Buffer, (Buffer, usize)>, _) =
            (self.internal.iter().map(small).collect(), self.period());
        let localised = |stage: &Stage| {
            let (outer, inner) = self.parted(stage);
            let axes = Axes::new("i", &[&[size.into()], inner].concat());
            let (row, mut old) = (axes.indices()[0].clone(), Vec::new());
            if let Some((last, others)) = outer.split_last() {
                let periods = if *last == period { 1.into() } else { last.floor_div(&period) };
                old = values::unflatten(number, &values::exprs(&[others, &[periods]].concat()));
                old[others.len()] = old[others.len()].clone() * &period + first.clone() + row.clone();
            }
            let moved = |access: &Access| {
                let (own, count) = buffers.get(&access.buffer)?;
                Some(code::element(own, &[std::slice::from_ref(&row), &access.indices[*count..]].concat()))
            };
            let stage = stage.along(axes.clone(), &[&old, &axes.indices()[1..]].concat());
            let stage = stage
                .map(|expr| replace_loads(expr, &|load| moved(load).map(|at| code::load(&at.buffer, &at.indices))));
            let Access { buffer, indices, .. } = moved(&stage.target()).unwrap_or(stage.target());
            Stage { buffer, place: indices.into(), ..stage }
        };
        self.stages.iter().map(localised).collect()
    }
}
