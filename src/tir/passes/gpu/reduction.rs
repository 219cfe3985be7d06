//! The code that combines values across threads, through shuffles or through shared memory.

use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit::{self, element, int};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

/// Some of a block's axes, taken as one.
pub struct Threads {
    pub index: Expr,
    pub count: i128,
}

#[derive(Clone, Copy)]
pub struct Warp {
    pub size: i128,
    /// Whether a shuffle is told which threads take part.
    pub has_masks: bool,
}

pub struct Reduction<'r> {
    pub reducer: &'r Reducer,
    /// The threads whose values are combined.
    pub along: Threads,
    /// The groups that each get a result of their own.
    pub groups: Threads,
    pub span: Span,
    /// What the code needs besides the buffers of its results.
    pub scratch: Vec<Buffer>,
    pub stmts: Vec<Stmt>,
}

/// The greatest power of two below `count`, and its halves.
fn offsets(count: i128) -> impl Iterator<Item = i128> {
    (0..64).rev().map(|power| 1 << power).filter(move |&offset| offset < count)
}

fn apply(op: BinOp, a: Expr, b: i128) -> Expr {
    build::binary(op, a, int(b))
}

impl Reduction<'_> {
    fn buffers(&self, name: impl Fn(usize) -> String, size: Expr, scope: &str) -> Vec<Buffer> {
        let types = self.reducer.results.iter().map(|result| result.dtype).enumerate();
        types.map(|(number, dtype)| emit::buffer(&name(number), dtype, size.clone(), scope, self.span)).collect()
    }

    fn loads(&self, buffers: &[Buffer], index: &Expr) -> Vec<Expr> {
        buffers.iter().map(|buffer| emit::load(element(buffer, index.clone()), self.span)).collect()
    }

    fn stores(&self, buffers: &[Buffer], index: &Expr, values: Vec<Expr>) -> Vec<Stmt> {
        let store = |(buffer, value)| emit::store(element(buffer, index.clone()), value, self.span);
        buffers.iter().zip(values).map(store).collect()
    }

    fn add(&mut self, condition: Option<Expr>, stmts: Vec<Stmt>) {
        self.stmts.push(match condition {
            Some(condition) => emit::when(condition, stmts.into_iter().collect(), self.span),
            None => Stmt::new(StmtKind::Scope(stmts.into_iter().collect()), self.span),
        });
    }

    fn wait(&mut self) {
        self.stmts.push(emit::barrier("shared", self.span));
    }

    /// Combines `others` into the element `index` of `totals`.
    fn combine(&self, totals: &[Buffer], index: &Expr, others: Vec<Expr>) -> Vec<Stmt> {
        let Reducer { params, results, .. } = self.reducer;
        let mut operands: Substitution =
            params.iter().cloned().zip(self.loads(totals, index).into_iter().chain(others)).collect();
        let reads_earlier = |(at, result): (usize, &Expr)| uses_var(result, |var| params[..at].contains(var));
        let needs_lets = results.iter().enumerate().any(reads_earlier);
        let mut stmts = Vec::new();
        let values = results.iter().map(|result| operands.expr(result));
        let values =
            values.map(|value| if needs_lets { emit::named(&value, &mut stmts, self.span) } else { value }).collect();
        stmts.extend(self.stores(totals, index, values));
        stmts
    }

    fn shuffle(&self, how: Intrinsic, mask: &Expr, value: Expr, lane: Expr, warp: Warp) -> Expr {
        let dtype = value.dtype;
        Expr::intrinsic(how, vec![mask.clone(), value, lane, int(warp.size), int(warp.size)], dtype, self.span)
    }

    /// Leaves the total of each `count` threads in the registers of the first. It gives those, and the mask.
    fn shuffle_down(&mut self, values: Vec<Expr>, count: i128, only: Option<Expr>, warp: Warp) -> (Vec<Buffer>, Expr) {
        let (span, zero) = (self.span, int(0));
        let totals = self.buffers(|number| format!("red_buf{number}"), int(1), "local");
        let received = self.buffers(|number| format!("t{number}"), int(1), "local");
        self.add(only, self.stores(&totals, &zero, values));
        self.scratch.extend(received.iter().cloned());
        let mut mask = int(0);
        if warp.has_masks {
            let buffer = emit::buffer("mask", DType::UINT32, int(1), "local", span);
            let active = Expr::intrinsic(Intrinsic::WarpActivemask, Vec::new(), DType::UINT32, span);
            self.stmts.push(emit::store(element(&buffer, int(0)), active, span));
            mask = emit::load(element(&buffer, int(0)), span);
            self.scratch.push(buffer);
        }
        for offset in offsets(count) {
            let down = |value| self.shuffle(Intrinsic::WarpShuffleDown, &mask, value, int(offset), warp);
            self.add(None, self.stores(&received, &zero, self.loads(&totals, &zero).into_iter().map(down).collect()));
            let has_partner = (offset * 2 > count).then(|| apply(BinOp::Lt, self.along.index.clone() + offset, count));
            self.add(has_partner, self.combine(&totals, &zero, self.loads(&received, &zero)));
        }
        (totals, mask)
    }

    /// For groups that each lie within a warp. Like the other ways, it gives where the results are.
    pub fn within_warp(&mut self, values: Vec<Expr>, warp: Warp) -> Vec<Access> {
        let (totals, mask) = self.shuffle_down(values, self.along.count, None, warp);
        let first = int(self.along.count) * self.groups.index.clone();
        let spread = |value| self.shuffle(Intrinsic::WarpShuffle, &mask, value, first.clone(), warp);
        self.add(None, self.stores(&totals, &int(0), self.loads(&totals, &int(0)).into_iter().map(spread).collect()));
        totals.iter().map(|total| element(total, int(0))).collect()
    }

    /// For groups of whole warps. The first warp of each combines the totals of them all.
    pub fn across_warps(&mut self, values: Vec<Expr>, warp: Warp) -> Vec<Access> {
        let (thread, group) = (self.along.index.clone(), self.groups.index.clone());
        let (warps, dtype) = (self.along.count / warp.size, thread.dtype);
        let staging =
            self.buffers(|_| "red_buf_staging".to_owned(), Expr::int(warps * self.groups.count, dtype), "shared");
        self.scratch.extend(staging.iter().cloned());

        let (partial, _) = self.shuffle_down(values, warp.size, None, warp);
        self.scratch.extend(partial.iter().cloned());
        let leads_warp = apply(BinOp::Eq, apply(BinOp::FloorMod, thread.clone(), warp.size), 0);
        let slot = group.clone() * warps + apply(BinOp::FloorDiv, thread.clone(), warp.size);
        self.add(Some(leads_warp), self.stores(&staging, &slot, self.loads(&partial, &int(0))));
        self.wait();

        let staged = self.loads(&staging, &(group.clone() * warps + thread.clone()));
        let (totals, _) = self.shuffle_down(staged, warps, Some(apply(BinOp::Lt, thread.clone(), warps)), warp);
        self.scratch.extend(totals.iter().cloned());
        let results = self.buffers(|_| "red_result".to_owned(), Expr::int(self.groups.count, dtype), "shared");
        self.add(Some(apply(BinOp::Eq, thread, 0)), self.stores(&results, &group, self.loads(&totals, &int(0))));
        self.wait();
        results.iter().map(|result| element(result, group.clone())).collect()
    }

    /// For any groups, on any target.
    pub fn in_shared_memory(&mut self, values: Vec<Expr>) -> Vec<Access> {
        let (thread, count) = (self.along.index.clone(), self.along.count);
        let totals = self.buffers(|number| format!("red_buf{number}"), int(count * self.groups.count), "shared");
        let first = self.groups.index.clone() * count;
        let own = first.clone() + thread.clone();
        // In a loop, other threads may still be reading the last results.
        self.wait();
        self.add(None, self.stores(&totals, &own, values));
        self.wait();
        for offset in offsets(count) {
            let has_partner = apply(BinOp::Lt, thread.clone(), offset.min(count - offset));
            self.add(Some(has_partner), self.combine(&totals, &own, self.loads(&totals, &(own.clone() + offset))));
            self.wait();
        }
        totals.iter().map(|total| element(total, first.clone())).collect()
    }
}
