//! Gives a stage its loops: tiles in registers and parallel loops on a CPU, and threads on a GPU.

mod cpu;
mod cut;
mod gpu;
mod loads;
mod prefetch;

pub use cpu::MIN_TASKS;

use super::Hardware;
use super::reduction::Blocking;
use super::stages::{Fold, Merge, Stage};
use super::values::{self, int};
use crate::base::{DType, Span, Tensor};
use crate::relay::ty::Size;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::{build, emit};

/// The most floats that are added one after another. A running total loses what is far smaller than itself, so a
/// longer sum is a sum of such blocks.
const MAX_TERMS: i128 = 1024;

/// The statements that give a temporary its memory.
pub fn declare(buffer: &Buffer) -> [Stmt; 2] {
    let count = build::product(&buffer.shape).as_int();
    let extents = count.map_or_else(|| buffer.shape.clone(), |count| vec![int(count.max(1))]);
    let (var, dtype) = (buffer.data.clone(), buffer.dtype.stored());
    let node = Allocate { var, dtype, extents, condition: Expr::bool(true), annotations: Attrs::new() };
    [StmtKind::Allocate(node), StmtKind::DeclBuffer(buffer.clone())].map(|kind| Stmt::new(kind, buffer.span))
}

pub fn nest(stage: &Stage, hardware: Hardware) -> Body {
    let nest = Nest { stage, span: stage.buffer.span };
    match hardware {
        _ if stage.axes.extents.contains(&0.into()) => Body::default(),
        Hardware::Gpu { threads } => nest.threads(threads),
        Hardware::Cpu(unit) => {
            Nest { stage: loads::ahead_of_choices(stage).as_ref().unwrap_or(stage), ..nest }.loops(unit)
        }
    }
}

/// A loop around what `body` makes of its variable. One of a single iteration is left out, unless it is a launch.
pub fn repeat(name: &str, extent: Expr, kind: ForKind, span: Span, body: impl FnOnce(Expr) -> Body) -> Body {
    if extent.as_int() == Some(1) && !matches!(kind, ForKind::Thread(_)) {
        return body(int(0));
    }
    let var = Var::new(name, Type::Prim(DType::INT32), span);
    let (body, range) = (body(Expr::var(&var, span)), Range::from_extent(extent));
    Stmt::new(StmtKind::For(For { var, range, kind, annotations: Attrs::new(), body }), span).into()
}

/// `count / size`, rounded up. Unlike `(count + size - 1) / size`, it cannot overflow.
fn blocks_of(count: &Expr, size: i128) -> Expr {
    if size == 1 { count.clone() } else { values::quotient(&(count.clone() - 1), size) + 1 }
}

/// Neighbouring positions along one axis of a reduction.
#[derive(Clone)]
struct Segment {
    name: Name,
    first: Expr,
    count: Expr,
    /// The most that `count` can be.
    most: i128,
    /// Whether `count` depends on an open size, and so is usually far less than `most`.
    is_open: bool,
}

impl Segment {
    fn whole(name: &str, extent: &Size) -> Segment {
        let most = extent.known().unwrap_or_else(|| extent.most().clamp(1, Tensor::MAX_BYTES as i128));
        Segment { name: name.into(), first: int(0), count: extent.expr(), most, is_open: extent.is_open() }
    }

    /// A segment that counts the blocks of `size` which this one is cut into.
    fn blocks(&self, size: i128) -> Segment {
        let blocks = Segment::whole(&format!("{}_block", self.name), &Size::from(self.most).ceil_div(size));
        if self.is_open { Segment { count: blocks_of(&self.count, size), is_open: true, ..blocks } } else { blocks }
    }

    /// The block of `size` that has this number. The last block may be short.
    fn block(&self, number: &Expr, size: i128) -> Segment {
        let skipped = number.clone() * size;
        let is_even = self.count.as_int().map_or(self.is_open && size == 1, |count| count % size == 0);
        let count = if is_even { int(size) } else { values::clamp(&(self.count.clone() - skipped.clone()), 0, size) };
        let (first, is_open) = (self.first.clone() + skipped, self.is_open && !is_even);
        Segment { name: self.name.clone(), first, count, most: size, is_open }
    }
}

/// How to cut a sum over `segments` into blocks, if it may have more than [`MAX_TERMS`] terms.
fn blocks_of_sum(segments: &[Segment]) -> Option<Blocking> {
    // Any open segment may be long, so a second one is summed on its own for each position of the segments before it.
    let second_open = (0..segments.len()).filter(|&axis| segments[axis].is_open).nth(1);
    let extents: Vec<i128> =
        segments[..second_open.unwrap_or(segments.len())].iter().map(|segment| segment.most).collect();
    match values::product_of(extents.iter().copied()) {
        length if length > MAX_TERMS => Some(Blocking::of(&extents, MAX_TERMS.pow((length - 1).ilog(MAX_TERMS)))),
        _ => second_open.map(|axis| Blocking { axis: axis - 1, size: 1 }),
    }
}

/// The elements that are computed together.
#[derive(Clone)]
struct Tile {
    first: Vec<Expr>,
    /// Each axis along which it has several, with how many and the kind of their loop. Lanes come last.
    sides: Vec<(usize, i128, ForKind)>,
    /// An axis whose positions are counted on through the axis before it, as if the two were one.
    wraps: Option<usize>,
    ahead: Option<prefetch::Ahead>,
}

struct Nest<'n> {
    stage: &'n Stage,
    span: Span,
}

impl Nest<'_> {
    fn repeat(&self, name: &str, extent: Expr, kind: ForKind, body: impl FnOnce(Expr) -> Body) -> Body {
        repeat(name, extent, kind, self.span, body)
    }

    /// Nests the loops, the first outermost. `body` is given `outer` and then their variables.
    fn grid(&self, loops: &[(String, Expr, ForKind)], outer: &[Expr], body: &dyn Fn(&[Expr]) -> Body) -> Body {
        let Some(((name, extent, kind), inner)) = loops.split_first() else { return body(outer) };
        self.repeat(name, extent.clone(), kind.clone(), |index| self.grid(inner, &[outer, &[index]].concat(), body))
    }

    /// Serial loops over `segments`. `body` is given `outer` and then a position along each.
    fn walk(&self, segments: &[Segment], outer: &[Expr], body: &dyn Fn(&[Expr]) -> Body) -> Body {
        let Some((segment, inner)) = segments.split_first() else { return body(outer) };
        self.repeat(&segment.name, segment.count.clone(), ForKind::Serial, |index| {
            self.walk(inner, &[outer, &[segment.first.clone() + index]].concat(), body)
        })
    }

    /// A statement for each element of a tile. `stmt` is given its indices, and its position in a buffer of totals.
    fn each(&self, tile: &Tile, stmt: &dyn Fn(&[Expr], &Expr) -> Stmt) -> Body {
        let sizes: Vec<Expr> = tile.sides.iter().map(|side| int(side.1)).collect();
        let loops: Vec<_> =
            tile.sides.iter().map(|(axis, size, kind)| (format!("j{axis}"), int(*size), kind.clone())).collect();
        self.grid(&loops, &[], &|offsets| {
            let mut at = tile.first.clone();
            tile.sides.iter().zip(offsets).for_each(|(side, offset)| at[side.0] = at[side.0].clone() + offset.clone());
            if let Some(axis) = tile.wraps {
                let (position, size) = (at[axis].clone(), &self.stage.axes.extents[axis]);
                (at[axis - 1], at[axis]) = (values::quotient(&position, size), values::remainder(&position, size));
            }
            stmt(&at, &values::flatten(offsets, &sizes)).into()
        })
    }

    fn total(&self, fold: &Fold, totals: &Buffer, slot: &Expr) -> Expr {
        values::cast(emit::load(emit::element(totals, slot.clone()), self.span), fold.total.dtype())
    }

    fn set_total(&self, totals: &Buffer, slot: &Expr, value: Expr) -> Stmt {
        emit::store(emit::element(totals, slot.clone()), values::cast(value, totals.dtype), self.span)
    }

    /// The values of the stage's variables for the element `at`.
    fn known(&self, at: &[Expr], slot: &Expr, totals: Option<(&Fold, &Buffer)>) -> Substitution {
        let total = totals.map(|(fold, totals)| (fold.total.clone(), self.total(fold, totals, slot)));
        self.stage.axes.set_to(at).chain(total).collect()
    }

    /// Takes one step of the reduction for each element of a tile.
    fn step(&self, tile: &Tile, fold: &Fold, totals: &Buffer, position: &[Expr]) -> Body {
        self.each(tile, &|at, slot| {
            let mut known = self.known(at, slot, Some((fold, totals)));
            fold.over.set_to(position).for_each(|(var, index)| known.insert(var, index));
            self.set_total(totals, slot, known.expr(&fold.step))
        })
    }

    /// A new buffer of totals, and the statements that fill it by a `step` at each position of `segments`.
    fn accumulate(
        &self,
        tile: &Tile,
        fold: &Fold,
        segments: &[Segment],
        step: &dyn Fn(&Buffer, &[Expr]) -> Body,
    ) -> (Buffer, Vec<Stmt>) {
        let (dtype, size) = (fold.total.dtype(), tile.sides.iter().map(|side| side.1).product());
        let totals = emit::buffer("total", dtype.stored(), int(size), "local", self.span);
        let start =
            self.each(tile, &|at, slot| self.set_total(&totals, slot, self.known(at, slot, None).expr(&fold.start)));
        let rounds = dtype.is_float() && matches!(fold.merge, Some(Merge { op: BinOp::Add, .. }));
        let steps = if let Some(Blocking { axis, size }) = blocks_of_sum(segments).filter(|_| rounds) {
            self.walk(&[&segments[..axis], &[segments[axis].blocks(size)]].concat(), &[], &|outer| {
                let inner = [&[segments[axis].block(&outer[axis], size)], &segments[axis + 1..]].concat();
                let (parts, mut stmts) =
                    self.accumulate(tile, fold, &inner, &|parts, at| step(parts, &[&outer[..axis], at].concat()));
                let add = self.each(tile, &|_, slot| {
                    let [total, part] = [&totals, &parts].map(|buffer| self.total(fold, buffer, slot));
                    self.set_total(&totals, slot, values::apply(BinOp::Add, total, part))
                });
                stmts.extend(add.iter().cloned());
                stmts.into_iter().collect()
            })
        } else {
            self.walk(segments, &[], &|at| step(&totals, at))
        };
        let stmts = declare(&totals).into_iter().chain(start.iter().chain(steps.iter()).cloned()).collect();
        (totals, stmts)
    }

    /// Stores each element of a tile in the stage's buffer.
    fn finish(&self, tile: &Tile, totals: Option<(&Fold, &Buffer)>) -> Body {
        let Stage { buffer, value, .. } = self.stage;
        self.each(tile, &|at, slot| {
            let place = Access { buffer: buffer.clone(), indices: at.into(), predicate: None };
            emit::store(place, values::cast(self.known(at, slot, totals).expr(value), buffer.dtype), self.span)
        })
    }

    fn tile(&self, tile: &Tile) -> Body {
        let Some(fold) = &self.stage.fold else { return self.finish(tile, None) };
        let axes = fold.over.vars.iter().zip(&fold.over.extents);
        let segments: Vec<Segment> = axes.map(|(var, extent)| Segment::whole(&var.name, extent)).collect();
        let (totals, stmts) = self.accumulate(tile, fold, &segments, &|totals, at| {
            let hints = tile.ahead.iter().flat_map(|ahead| ahead.hints(at, self.span));
            hints.chain(self.step(tile, fold, totals, at).iter().cloned()).collect()
        });
        stmts.into_iter().chain(self.finish(tile, Some((fold, &totals))).iter().cloned()).collect()
    }
}
