//! The loops of a stage on a GPU: a thread for each element, or a block for each long reduction.

use super::cut::Cut;
use super::{Nest, Segment, Tile, blocks_of, declare};
use crate::relay::lower::stages::{Fold, Merge, Stage};
use crate::relay::lower::values::{self, int};
use crate::relay::ty::Size;
use crate::tir::ir::*;
use crate::tir::{build, emit};

/// How many elements a thread computes, if they share an operand and enough threads are left to fill a GPU.
const ROWS_IN_THREAD: i128 = 4;
const MIN_THREADS: i128 = 4096;
/// The fewest steps of a shared reduction that are worth a thread.
const MIN_STEPS_IN_THREAD: i128 = 4;
/// The threads that share a row, if neither its length nor the number of rows is known.
const THREADS_IN_OPEN_ROW: i128 = 64;

impl Nest<'_> {
    /// `most` is the most threads that a block may have.
    pub(super) fn threads(&self, most: i128) -> Body {
        let Stage { axes, tiling, fold, .. } = self.stage;
        if let Some(fold @ Fold { merge: Some(Merge { op, is_shared: true }), .. }) = fold {
            return self.block_for_each(fold, *op, most);
        }
        let is_worth = |&axis: &usize| {
            let sizes = values::with(&values::typical_shape(&axes.extents), axis, values::typical(&axes.extents[axis]));
            axes.extents[axis].known().is_none_or(|extent| extent % ROWS_IN_THREAD == 0)
                && values::product_of(sizes) / ROWS_IN_THREAD >= MIN_THREADS
        };
        let rows = tiling.rows.filter(is_worth);
        let cut = |axis| Cut::into_tiles(&axes.extents[axis], if Some(axis) == rows { ROWS_IN_THREAD } else { 1 });
        let tiles: Vec<Expr> = (0..axes.extents.len()).map(|axis| cut(axis).tiles()).collect();
        let count = build::product(&tiles);
        let threads = count.as_int().map_or(most, |count| count.min(most));
        self.launch(blocks_of(&count, threads), threads, |block, thread| {
            let position = block * threads + thread;
            let sides: Vec<_> = rows.map(|axis| (axis, cut(axis), ForKind::Unrolled)).into_iter().collect();
            let tile =
                Tile { first: values::unflatten(&position, &tiles), sides: Vec::new(), wraps: None, ahead: None };
            let body = self.sized(tile, &sides);
            match count.as_int().is_some_and(|count| count % threads == 0) {
                true => body,
                false => emit::when(build::binary(BinOp::Lt, position, count.clone()), body, self.span).into(),
            }
        })
    }

    /// Runs `body` for each block and thread. A device refuses a launch of no blocks, so that is skipped.
    fn launch(&self, blocks: Expr, threads: i128, body: impl FnOnce(Expr, Expr) -> Body) -> Body {
        let launch = self.repeat("block", blocks.clone(), ForKind::Thread("blockIdx.x".into()), |block| {
            self.repeat("thread", int(threads), ForKind::Thread("threadIdx.x".into()), |thread| body(block, thread))
        });
        match blocks.as_int() {
            Some(_) => launch,
            None => emit::when(values::index(BinOp::Gt, &blocks, 0), launch, self.span).into(),
        }
    }

    /// The threads of a block take the steps of one element in turn, so that their reads are adjacent. Their totals
    /// are then merged in pairs, in shared memory.
    fn block_for_each(&self, fold: &Fold, op: BinOp, most: i128) -> Body {
        let (length, span) = (Size::product(&fold.over.extents), self.span);
        // Rows of an open length are often short, so they get small blocks, unless their number is known.
        let is_one_of_many = length.is_open() && self.stage.axes.extents.iter().any(Size::is_open);
        let most = if is_one_of_many { most.min(THREADS_IN_OPEN_ROW) } else { most };
        let levels = (length.most() / MIN_STEPS_IN_THREAD).clamp(1, most).ilog2();
        let threads = 1 << levels;
        let shared = emit::buffer("totals", fold.total.dtype().stored(), int(threads), "shared", span);
        let [shape, over] = [&self.stage.axes, &fold.over].map(|axes| values::exprs(&axes.extents));
        self.launch(build::product(&shape), threads, |block, thread| {
            let tile = Tile { first: values::unflatten(&block, &shape), sides: Vec::new(), wraps: None, ahead: None };
            let below =
                |value: &Expr, limit: Size, body| emit::when(values::index(BinOp::Lt, value, limit), body, span);
            let turns = [Segment { name: "turn".into(), ..Segment::whole("", &length).blocks(threads) }];
            let (own, mut stmts) = self.accumulate(&tile, fold, &turns, &|own, turn| {
                let position = turn[0].clone() * threads + thread.clone();
                let step = self.step(&tile, fold, own, &values::unflatten(&position, &over));
                if length.floor_mod(threads) == 0 { step } else { below(&position, length.clone(), step).into() }
            });
            stmts.extend(declare(&shared));
            stmts.push(self.set_total(&shared, &thread, self.total(fold, &own, &int(0))));
            for half in (0..levels).rev().map(|level| 1 << level) {
                let [a, b] = [0, half].map(|offset| self.total(fold, &shared, &(thread.clone() + offset)));
                let merged = self.set_total(&shared, &thread, values::merged(op, a, b));
                stmts.extend([emit::barrier("shared", span), below(&thread, half.into(), merged.into())]);
            }
            stmts.push(below(&thread, 1.into(), self.finish(&tile, Some((fold, &shared)))));
            stmts.into_iter().collect()
        })
    }
}
