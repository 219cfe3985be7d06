//! Chooses the iterations of a loop to follow: the first few and the last, or all if that matters and is cheap.

use super::Probe;
use super::races::Vectorized;
use super::value::{Column, Thread, Value};
use crate::tir::ir::*;

/// How many of a loop's first iterations are followed, if it need not be followed whole.
const LEADING: i64 = 4;
/// The same for a loop whose iterations are compared with one another.
const LEADING_CONCURRENT: i64 = 32;

impl Probe<'_> {
    /// Runs `work` with `part` of `whole` of the work that is left.
    pub(super) fn with_share(&mut self, part: usize, whole: usize, work: impl FnOnce(&mut Self)) {
        let outer = self.deadline;
        self.deadline = self.work + outer.saturating_sub(self.work) / whole * part;
        work(self);
        self.deadline = outer;
    }

    pub(super) fn iterate(
        &mut self,
        stmt: &Stmt,
        (var, range, kind): (&Var, &Range, &ForKind),
        body: &Body,
        active: &[Thread],
    ) {
        let Some((min, extent)) = self.decision(&range.min, active).zip(self.decision(&range.extent, active)) else {
            return self.skip(stmt);
        };
        self.sizes.derive(var, [&range.min, &range.extent]);
        let count = active.iter().filter_map(|&thread| extent.at(thread).int()).max().unwrap_or(0);
        let is_parallel = *kind == ForKind::Parallel && self.order.begin_parallel(stmt.span);
        let is_vectorized = *kind == ForKind::Vectorized && self.vectorized.is_none();
        let iteration = |this: &mut Self, number: i64| {
            let value = |start| Value::binary(BinOp::Add, var.dtype(), start, Value::Int(number));
            this.set(var, min.map(active, value));
            let shown = value(min.at(active[0])).int().unwrap_or(number);
            if is_parallel {
                this.order.begin_task([shown, 0, 0]);
            } else if is_vectorized {
                this.vectorized.get_or_insert_with(|| Vectorized::new(stmt.span)).iteration = shown;
            }
            this.spend(0);
            match extent {
                Column::Same(_) => this.body(body, active),
                _ => this.body(
                    body,
                    &extent.map(active, |own| Value::Int((own.int() > Some(number)).into())).sides(active)[0],
                ),
            }
        };
        if count == 1 {
            iteration(self, 0);
        } else if count > 1 {
            let wanted = match self.summary(stmt).fills_temporaries {
                true => count,
                false if is_parallel || is_vectorized => LEADING_CONCURRENT,
                false => LEADING,
            };
            let depth = usize::from(self.kernel.is_some());
            self.loop_depth += depth;
            self.with_share(3, 4, |this| this.sample(stmt, count, wanted, iteration));
            self.loop_depth -= depth;
        }
        if is_parallel {
            self.order.end_tasks();
        } else if is_vectorized {
            self.vectorized = None;
        }
    }

    /// Follows the first `wanted` of `count` iterations and then the last, or as many of those as there is time for.
    fn sample(&mut self, stmt: &Stmt, count: i64, wanted: i64, mut iteration: impl FnMut(&mut Self, i64)) {
        let (start, mut done) = (self.work, 0);
        let affords = |this: &Self, done: i64, more: i64| {
            let each = (this.work - start) / done as usize;
            this.end.is_none() && this.work.saturating_add(each.saturating_mul(more as usize)) <= this.deadline
        };
        while done < count {
            let left = (wanted + 1).min(count) - done;
            self.with_share(1, left.clamp(1, 3) as usize, |this| iteration(this, done));
            done += 1;
            // The second iteration is the one that shows what passes from each to the next.
            if !(left > 2 || done + 1 == count) || !(affords(self, done, left - 1) || done == 1 && affords(self, 1, 1))
            {
                break;
            }
        }
        if done < count {
            self.skip(stmt);
            if affords(self, done, 1) {
                iteration(self, count - 1);
            }
        }
    }

    pub(super) fn repeat(&mut self, stmt: &Stmt, condition: &Expr, body: &Body, active: &[Thread]) {
        self.with_share(1, 4, |this| {
            let mut running = active.to_vec();
            while !running.is_empty() && this.end.is_none() {
                let has_returned = this.frames.last().is_some_and(|frame| !frame.results.is_empty());
                let decided = (this.work <= this.deadline && !has_returned).then(|| this.decision(condition, &running));
                let Some(decided) = decided.flatten() else { return this.skip(stmt) };
                [running, _] = decided.sides(&running);
                this.spend(running.len());
                this.body(body, &running);
            }
        });
    }
}
