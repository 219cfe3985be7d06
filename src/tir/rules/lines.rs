//! Loops for work that must go along an axis in order, such as a running sum. The lines are shared among threads.

use super::code::{self, blocks_of};
use super::{Hardware, Site, cpu, gpu};
use crate::base::Span;
use crate::tir::emit;
use crate::tir::ir::{BinOp, Body, Buffer, Expr, ForKind};
use crate::tir::size::Size;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::{self, int};

/// How many adjacent lines a CPU's thread takes together, so that it reads whole cache lines, in vectors.
const ABREAST: i128 = 256;

/// One step along a line.
pub struct Line<'l> {
    pub at: &'l [Expr],
    /// The element that the line may keep from step to step, if it was given a start.
    pub total: Option<(&'l Buffer, &'l [Expr])>,
}

impl Site {
    /// Runs `body` for each of `count` tasks, in any order. `work` is how many steps they take in all.
    pub(super) fn tasks(&self, count: &Size, work: &Size, span: Span, body: impl FnOnce(Expr) -> Body) -> Body {
        let Hardware::Gpu(device) = self.hardware else {
            let kind = if work.most() >= cpu::MIN_PARALLEL_WORK { ForKind::Parallel } else { ForKind::Serial };
            return code::repeat("line", count.expr(), kind, span, body);
        };
        let threads = count.most().clamp(1, device.threads.min(2 * gpu::WARP));
        gpu::launch(self, blocks_of(&count.expr(), threads), [1, threads], span, |block, [_, thread]| {
            let task = block * threads + thread;
            code::when(code::is_below(&task, count, threads), body(task), span)
        })
    }

    /// Whether a thread for each line along `axis` would leave most of a GPU idle for long.
    pub fn has_few_long_lines(&self, shape: &[Size], axis: usize) -> bool {
        let lines = values::product_of(values::typical_shape(&values::with(shape, axis, 1.into())));
        matches!(self.hardware, Hardware::Gpu(_)) && lines < 2048 && shape[axis].most() > 256
    }

    /// Takes a `step` at each position of `shape`, in order along `axis`. Steps on different lines must not interfere.
    /// The total of a line begins as the element of `start` at its first position.
    pub fn along_lines(
        &self,
        (shape, axis): (&[Size], usize),
        start: Option<&Formula>,
        span: Span,
        step: &dyn Fn(Line) -> Body,
    ) -> Body {
        if Size::product(shape) == 0 {
            return Body::default();
        }
        let (last, mut groups) = (shape.len() - 1, values::with(shape, axis, 1.into()));
        let width = if matches!(self.hardware, Hardware::Cpu(_)) { groups[last].most().min(ABREAST) } else { 1 };
        groups[last] = groups[last].ceil_div(width);
        self.tasks(&Size::product(&groups), &Size::product(shape), span, |task| {
            let mut first = values::unflatten(&task, &values::exprs(&groups));
            first[last] = first[last].clone() * width;
            let is_even = width == 1 || shape[last].floor_mod(width) == 0;
            let count = if is_even {
                int(width)
            } else {
                values::index(BinOp::Min, &(shape[last].expr() - first[last].clone()), width)
            };
            let each = |body: &dyn Fn(Expr) -> Body| code::repeat("lane", count.clone(), ForKind::Serial, span, body);
            let place = |lane: &Expr, position| {
                values::with(&values::with(&first, last, first[last].clone() + lane.clone()), axis, position)
            };
            let totals = start.map(|start| emit::buffer("total", start.dtype().stored(), int(width), "local", span));
            let starts = totals.iter().zip(start).flat_map(|(totals, start)| {
                [
                    code::declared(totals),
                    each(&|lane| code::store(totals, std::slice::from_ref(&lane), start.at(&place(&lane, int(0))))),
                ]
            });
            let steps = code::repeat("step", shape[axis].expr(), ForKind::Serial, span, |position| {
                each(&|lane| {
                    let at = place(&lane, position.clone());
                    step(Line { at: &at, total: totals.as_ref().map(|totals| (totals, std::slice::from_ref(&lane))) })
                })
            });
            code::join(starts.chain([steps]))
        })
    }
}
