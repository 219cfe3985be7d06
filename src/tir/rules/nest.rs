//! The code for one tile of a stage: its accumulators, the steps of its reduction, and its stores.

use super::code::{self, blocks_of, declare};
use super::cpu::Ahead;
use super::parts::Blocking;
use crate::base::{Span, Tensor};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::size::Size;
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Fold, Merge, Stage};
use crate::tir::substitute::Substitution;

/// The most floats that are added one after another. A running total loses what is far smaller than itself, so a
/// longer sum is a sum of such blocks.
const MAX_TERMS: i128 = 1024;

/// Neighbouring positions along one axis of a reduction.
#[derive(Clone)]
pub struct Segment {
    name: Name,
    first: Expr,
    count: Expr,
    /// The most that `count` can be.
    most: i128,
    /// Whether `count` depends on an open size, and so is usually far less than `most`.
    is_open: bool,
}

impl Segment {
    pub fn whole(name: &str, extent: &Size) -> Segment {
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
#[derive(Clone, Default)]
pub struct Tile {
    pub first: Vec<Expr>,
    /// Each axis along which it has several, with how many and the kind of their loop. Lanes come last.
    pub sides: Vec<(usize, i128, ForKind)>,
    /// An axis whose positions are counted on through the axis before it, as if the two were one.
    pub wraps: Option<usize>,
    pub ahead: Option<Ahead>,
    /// How many lanes share the last axis of the reduction, if any do. It is a power of two.
    pub sum_lanes: Option<i128>,
    /// The sums of the last side are computed for a multiple of this many lanes, since their operand is padded so.
    pub padding: Option<i128>,
    /// The sides that may reach past the end of their axis, where nothing is stored. Rows there repeat the last one,
    /// and lanes read the zeros that their operand is padded with.
    pub ragged: Vec<usize>,
    /// A load that runs along the first side, where the stores run along the second.
    pub turned: Option<Access>,
}

pub struct Nest<'n> {
    pub stage: &'n Stage,
    pub span: Span,
}

impl Nest<'_> {
    pub fn of(stage: &Stage) -> Nest<'_> {
        Nest { stage, span: stage.buffer.span }
    }

    pub fn repeat(&self, name: &str, extent: Expr, kind: ForKind, body: impl FnOnce(Expr) -> Body) -> Body {
        code::repeat(name, extent, kind, self.span, body)
    }

    /// Nests the loops, the first outermost. `body` is given `outer` and then their variables.
    pub fn grid(&self, loops: &[(String, Expr, ForKind)], outer: &[Expr], body: &dyn Fn(&[Expr]) -> Body) -> Body {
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

    /// The indices of the element that is this far along each side of a tile.
    fn element(&self, tile: &Tile, offsets: &[Expr]) -> Vec<Expr> {
        let mut at = tile.first.clone();
        tile.sides.iter().zip(offsets).for_each(|(side, offset)| at[side.0] = at[side.0].clone() + offset.clone());
        if let Some(axis) = tile.wraps {
            let (position, size) = (at[axis].clone(), &self.stage.axes.extents[axis]);
            (at[axis - 1], at[axis]) = (values::quotient(&position, size), values::remainder(&position, size));
        }
        at
    }

    /// A statement for each element of a tile. `stmt` is given its indices, and its position in a buffer of totals.
    pub fn each(&self, tile: &Tile, stmt: &dyn Fn(&[Expr], &Expr) -> Body) -> Body {
        let sizes = Vec::from_iter(tile.widened().sides.iter().map(|side| int(side.1)));
        let body = |offsets: &[Expr]| {
            let mut at = self.element(tile, offsets);
            for &(axis, ..) in tile.sides.iter().filter(|side| side.2 == ForKind::Unrolled) {
                if tile.ragged.contains(&axis) {
                    at[axis] = values::index(BinOp::Min, &at[axis], &self.stage.axes.extents[axis] - 1);
                }
            }
            stmt(&at, &values::flatten(offsets, &sizes))
        };
        let Some(((axis, size, kind), outer)) = tile.sides.split_last() else { return body(&[]) };
        let loops =
            Vec::from_iter(outer.iter().map(|(axis, size, kind)| (format!("j{axis}"), int(*size), kind.clone())));
        self.grid(&loops, &[], &|offsets| {
            self.in_vectors(&format!("j{axis}"), *size, kind, &|offset| body(&[offsets, &[offset]].concat()))
        })
    }

    /// A loop of `count` iterations. LLVM keeps only vectors of a power of two in registers, so any other comes in pieces.
    fn in_vectors(&self, name: &str, count: i128, kind: &ForKind, body: &dyn Fn(Expr) -> Body) -> Body {
        let bits = (0..=count.max(1).ilog2()).rev().map(|bit| count & 1 << bit);
        let pieces = if *kind == ForKind::Vectorized { bits.collect() } else { vec![count] };
        let mut first = 0;
        code::join(pieces.into_iter().filter(|&size| size > 0).map(|size| {
            first += size;
            self.repeat(name, int(size), kind.clone(), |offset| body(offset + (first - size)))
        }))
    }

    fn total(&self, fold: &Fold, totals: &Buffer, slot: &Expr) -> Expr {
        values::cast(emit::load(emit::element(totals, slot.clone()), self.span), fold.total.dtype())
    }

    fn set_total(&self, totals: &Buffer, slot: &Expr, value: Expr) -> Body {
        code::store(totals, std::slice::from_ref(slot), value)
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
            self.set_total(totals, slot, known.expr(&fold.step()))
        })
    }

    /// A new buffer of totals, and the statements that fill it by a `step` at each position of `segments`.
    pub fn accumulate(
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
        self.each(tile, &|at, slot| {
            let mut known = self.known(at, slot, totals);
            code::finish(self.stage, |expr| known.expr(expr))
        })
    }

    pub fn tile(&self, tile: &Tile) -> Body {
        let Some(fold) = &self.stage.fold else {
            return tile
                .turned
                .as_ref()
                .and_then(|load| self.square(tile, load))
                .unwrap_or_else(|| self.finish(tile, None));
        };
        let axes = fold.over.vars.iter().zip(&fold.over.extents);
        let segments: Vec<Segment> = axes.map(|(var, extent)| Segment::whole(&var.name, extent)).collect();
        if let Some((lanes, merge)) = tile.sum_lanes.zip(fold.merge) {
            return self.tile_by_lanes(tile, (fold, merge), segments, lanes);
        }
        let wide = &tile.widened();
        let (totals, stmts) = self.accumulate(wide, fold, &segments, &|totals, at| {
            let hints = tile.ahead.iter().flat_map(|ahead| ahead.hints(at, self.span));
            hints.chain(self.step(wide, fold, totals, at).iter().cloned()).collect()
        });
        let finish = match tile.ragged.is_empty() {
            true => self.finish(tile, Some((fold, &totals))),
            false => self.finish_ragged(tile, fold, &totals),
        };
        stmts.into_iter().chain(finish.iter().cloned()).collect()
    }

    /// Stores the elements of a tile that are inside the stage's buffer.
    fn finish_ragged(&self, tile: &Tile, fold: &Fold, totals: &Buffer) -> Body {
        // Loops that are not unrolled would keep the totals themselves out of the registers.
        let (wide, size) = (tile.widened(), totals.shape[0].clone());
        let kept = emit::buffer("kept", totals.dtype, size, "local", self.span);
        let copy = self.each(&wide, &|_, slot| self.set_total(&kept, slot, self.total(fold, totals, slot)));
        let sizes = Vec::from_iter(wide.sides.iter().map(|side| int(side.1)));
        let store = |offsets: &[Expr]| {
            let at = self.element(tile, offsets);
            let is_inside = |&axis: &usize| values::index(BinOp::Lt, &at[axis], &self.stage.axes.extents[axis]);
            let mut known = self.known(&at, &values::flatten(offsets, &sizes), Some((fold, &kept)));
            let stored = code::finish(self.stage, |expr| known.expr(expr));
            code::when(values::all(tile.ragged.iter().map(is_inside)), stored, self.span)
        };
        let side = |&(axis, size, ref kind): &(usize, i128, ForKind)| {
            let is_vector = *kind == ForKind::Vectorized && size.count_ones() == 1 && !tile.ragged.contains(&axis);
            (format!("j{axis}"), int(size), if is_vector { ForKind::Vectorized } else { ForKind::Serial })
        };
        code::join([code::declared(&kept), copy, self.grid(&Vec::from_iter(tile.sides.iter().map(side)), &[], &store)])
    }

    /// Each lane takes every `lanes`th step along the last axis of the reduction. Their totals are merged in pairs.
    fn tile_by_lanes(&self, tile: &Tile, (fold, merge): (&Fold, Merge), mut outer: Vec<Segment>, lanes: i128) -> Body {
        let last = outer.pop().expect("lanes share an axis");
        let length = &fold.over.extents[outer.len()];
        let (whole, left) = (length.floor_div(lanes), length.floor_mod(lanes));
        let vector = |count: Expr, body: &dyn Fn(&[Expr], Expr, Expr) -> Body| {
            self.each(tile, &|at, slot| {
                let body = |lane: Expr| body(at, slot.clone() * lanes + lane.clone(), lane);
                match count.as_int() {
                    Some(count) => self.in_vectors("lane", count, &ForKind::Vectorized, &body),
                    None => self.repeat("lane", count.clone(), ForKind::Serial, body),
                }
            })
        };
        let step = |totals: &Buffer, position: &[Expr], first: Expr, count: Expr| {
            vector(count, &|at, slot, lane| {
                let mut known = self.known(at, &slot, Some((fold, totals)));
                let position = [position, &[first.clone() + lane]].concat();
                fold.over.set_to(&position).for_each(|(var, index)| known.insert(var, index));
                self.set_total(totals, &slot, known.expr(&fold.step()))
            })
        };
        // The lanes are one more side of the tile. They have no axis, since the start of such a fold uses none.
        let count = tile.sides.iter().map(|side| side.1).product();
        let (flat, segments) =
            (Tile::alike(count, lanes), [&outer[..], &[Segment::whole(&last.name, &whole)]].concat());
        let (totals, stmts) = self.accumulate(&flat, fold, &segments, &|totals, at| {
            step(totals, &at[..outer.len()], at[outer.len()].clone() * lanes, int(lanes))
        });
        let rest =
            (left != 0).then(|| self.walk(&outer, &[], &|at| step(&totals, at, whole.expr() * lanes, left.expr())));
        let halves = (0..lanes.ilog2()).rev().map(|level| {
            vector(int(1 << level), &|_, slot, _| {
                let [a, b] = [0, 1 << level].map(|offset| self.total(fold, &totals, &(slot.clone() + offset)));
                self.set_total(&totals, &slot, merge.of(a, b))
            })
        });
        let finish = self.each(tile, &|at, slot| {
            let mut known = self.known(at, &(slot.clone() * lanes), Some((fold, &totals)));
            code::finish(self.stage, |expr| known.expr(expr))
        });
        code::join([stmts.into_iter().collect()].into_iter().chain(rest).chain(halves).chain([finish]))
    }
}

impl Tile {
    fn widened(&self) -> Tile {
        let mut wide = self.clone();
        if let (Some(lanes), Some((_, size, _))) = (self.padding, wide.sides.last_mut()) {
            *size = (*size + lanes - 1) / lanes * lanes;
        }
        wide
    }

    /// Stands for some vectors of accumulators that all start alike.
    pub fn alike(vectors: i128, lanes: i128) -> Tile {
        let sides = vec![(0, vectors, ForKind::Unrolled), (0, lanes, ForKind::Vectorized)];
        Tile { first: vec![int(0)], sides, ..Tile::default() }
    }
}
