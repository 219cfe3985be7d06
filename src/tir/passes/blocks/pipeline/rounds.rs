//! Writes the rounds of a pipeline as three loops: while it fills, while it is full, and while it drains.

use super::queues::{Group, Wait};
use super::schedule::Schedule;
use super::{Surroundings, block_stmt};
use crate::base::Span;
use crate::base::dtype::Class;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::rewrite_stmt;
use crate::tir::substitute::Substitution;
use crate::tir::{build, conditions, emit};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// The rounds before the last stage starts.
    Prologue,
    Steady,
    /// The rounds after the first stage ends, but for any that the prologue of a short loop has run.
    Epilogue,
}

/// A block that allocates the loop's buffers, and has a block for each part.
pub fn write(schedule: &Schedule, groups: &[Group], around: &mut Surroundings) -> Stmt {
    let mut writer = Writer { schedule, around, span: schedule.span };
    let parts = [Part::Prologue, Part::Steady, Part::Epilogue].map(|part| writer.part(part, groups));
    block_stmt(around.block(parts.into_iter().collect(), schedule.allocs.clone()), schedule.span)
}

fn attr(key: &str, value: Expr, body: Body, span: Span) -> Body {
    Stmt::new(StmtKind::Attr(Attr { node: Value::int(0), key: key.into(), value, body }), span).into()
}

struct Writer<'w> {
    schedule: &'w Schedule,
    around: &'w mut Surroundings,
    span: Span,
}

impl Writer<'_> {
    fn number(&self, value: i128) -> Expr {
        Expr::int(value, self.schedule.header.var.dtype())
    }

    fn part(&mut self, part: Part, groups: &[Group]) -> Stmt {
        let (header, last) = (&self.schedule.header, self.number(self.schedule.last_stage()));
        let extent = header.range.extent.clone();
        let count = match part {
            Part::Steady => {
                let least = self.around.analyzer.bounds(&extent).min - self.schedule.last_stage();
                let may_wrap =
                    !extent.dtype.int_range().contains(&least) || extent.dtype.class != Class::Int && least < 0;
                let full = if may_wrap { build::binary(BinOp::Max, extent, last.clone()) } else { extent };
                self.around.analyzer.simplify(&(full - last))
            }
            _ => last,
        };
        let var = header.var.fresh();
        let range = Range::from_extent(count.clone());
        self.around.enter();
        self.around.analyzer.learn(Fact::Ranges(&var, &range));
        let round = if count.as_int() == Some(1) { self.number(0) } else { Expr::var(&var, self.span) };
        let runs = self.around.analyzer.bounds(&count).max > 0;
        let mut body: Body =
            groups.iter().filter(|_| runs).filter_map(|group| self.group(part, &round, group)).collect();
        self.around.leave();
        if count.as_int() != Some(1) && !body.is_empty() {
            let kind = if part == Part::Steady { header.kind.clone() } else { ForKind::Unrolled };
            let node = For { var, range, kind, annotations: header.annotations.clone(), body };
            body = Stmt::new(StmtKind::For(node), self.span).into();
        }
        block_stmt(self.around.block(body, Vec::new()), self.span)
    }

    /// What is left to test of `condition`. `None` if it never holds.
    fn open(&mut self, condition: Expr) -> Option<Option<Expr>> {
        let simple = self.around.analyzer.simplify(&condition);
        match self.around.analyzer.decide(&simple) {
            Some(holds) => holds.then_some(None),
            None => Some(Some(simple)),
        }
    }

    fn group(&mut self, part: Part, round: &Expr, group: &Group) -> Option<Stmt> {
        let (extent, stage) = (self.schedule.header.range.extent.clone(), self.number(group.stage));
        let last = self.number(self.schedule.last_stage());
        let compare = |op: BinOp, a: &Expr, b: &Expr| build::binary(op, a.clone(), b.clone());
        // A stage is due in the rounds that it would have in a long loop. In a short one, some have no iteration.
        let (iteration, is_due, exists) = match part {
            Part::Prologue => {
                let iteration = round.clone() - stage.clone();
                (iteration.clone(), compare(BinOp::Le, &stage, round), compare(BinOp::Lt, &iteration, &extent))
            }
            Part::Steady => (round.clone() + (last - stage), Expr::bool(true), Expr::bool(true)),
            Part::Epilogue => {
                let exists = compare(BinOp::Le, &(last - round.clone()), &extent);
                (extent + round.clone() - stage.clone(), compare(BinOp::Lt, round, &stage), exists)
            }
        };
        let (is_due, exists) = (self.open(is_due)?, self.open(exists)?);
        let index = self.around.analyzer.simplify(&(self.schedule.header.range.min.clone() + iteration));
        let mut values = Substitution::from_iter([(self.schedule.header.var.clone(), index)]);

        let mut blocks = Vec::new();
        for (position, waits) in &group.members {
            let stmt = rewrite_stmt(&mut values, &self.schedule.steps[*position].stmt);
            let mut block = match &stmt.kind {
                StmtKind::Block(block)
                    if block.predicate.is_none() && block.axes.is_empty() && block.init.is_none() =>
                {
                    Block::clone(block)
                }
                _ => self.around.block(stmt.clone().into(), Vec::new()),
            };
            if group.is_committed {
                block.body = attr("async_scope", emit::int(1), block.body, stmt.span);
            }
            for wait in waits.iter().rev() {
                let left = self.in_flight(part, round, group.stage, wait);
                let counted = attr("async_wait_inflight_count", left, block.body, stmt.span);
                block.body = attr("async_wait_queue_scope", emit::int(wait.queue), counted, stmt.span);
            }
            blocks.push((block, stmt.span));
        }
        let span = blocks[0].1;
        if !group.is_committed {
            let predicate = conditions::all(is_due.into_iter().chain(exists));
            return Some(block_stmt(Block { predicate, ..blocks.swap_remove(0).0 }, span));
        }
        // The waits count on a group from each round in which the stage is due, even one with nothing in it.
        let guarded = |(block, span): (Block, Span)| match &exists {
            None if block.allocs.is_empty() && block.matches.is_empty() && block.annotations.is_empty() => {
                Stmt::new(StmtKind::Scope(block.body), span)
            }
            _ => block_stmt(Block { predicate: exists.clone(), ..block }, span),
        };
        let body = blocks.into_iter().map(guarded).collect();
        let committed = attr("async_commit_queue_scope", emit::int(group.stage), body, span);
        Some(block_stmt(Block { predicate: is_due, ..self.around.block(committed, Vec::new()) }, span))
    }

    /// How many groups a statement of `stage` may leave unfinished.
    fn in_flight(&mut self, part: Part, round: &Expr, stage: i128, wait: &Wait) -> Expr {
        let steady = emit::int(wait.in_flight);
        if part != Part::Epilogue {
            return steady;
        }
        let iterations_left = emit::int(stage - 1) - build::cast(round.clone(), steady.dtype);
        let draining = iterations_left * wait.per_iteration + wait.later;
        self.around.analyzer.simplify(&build::binary(BinOp::Min, steady, draining))
    }
}
