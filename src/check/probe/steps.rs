//! Follows statements. The threads of a block go together, a statement at a time.

use super::eval::lanes;
use super::value::{Column, Thread, UNKNOWN, Value};
use super::{End, Probe};
use crate::base::{Span, with_stack};
use crate::tir::analysis::copies;
use crate::tir::analysis::device::{launched, threads};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit::barrier_scope;
use crate::tir::ir::*;

impl Probe<'_> {
    pub(super) fn body(&mut self, body: &[Stmt], active: &[Thread]) {
        let mut remaining: Vec<Thread>;
        for stmt in body {
            let active = match self.frames.last().map(|frame| &frame.results) {
                Some(results) if !results.is_empty() => {
                    remaining = active.iter().copied().filter(|&own| results[usize::from(own)].is_none()).collect();
                    &remaining
                }
                _ => active,
            };
            if active.is_empty() || self.end.is_some() {
                return;
            }
            self.spend(0);
            self.begin(stmt, active);
            with_stack(|| self.stmt(stmt, active));
            self.order.open.pop();
        }
    }

    /// Evaluates something that decides what runs. It gives nothing if the data decide in any thread.
    pub(super) fn decision(&mut self, value: &Expr, active: &[Thread]) -> Option<Column> {
        let column = self.eval(value, 0, active);
        let Some(thread) = column.find(active, |own| own.int().is_none()) else { return Some(column) };
        self.depend_on(column.at(thread), value.span, "the value decides what runs here");
        None
    }

    /// Ends the trial if a condition that the program relies on is false.
    fn require(&mut self, condition: &Expr, active: &[Thread]) {
        if self.eval(condition, 0, active).find(active, |own| own == Value::Int(0)).is_some() {
            self.end.get_or_insert(End::Rejected);
        }
    }

    fn branch(&mut self, condition: &Expr, sides: [&[Stmt]; 2], active: &[Thread]) -> Option<()> {
        let (decided, sizes) = (self.decision(condition, active)?, self.sizes.enter_branch(condition));
        match decided {
            Column::Same(holds) => self.body(sides[usize::from(holds == Value::Int(0))], active),
            _ => sides.into_iter().zip(decided.sides(active)).for_each(|(side, threads)| self.body(side, &threads)),
        }
        self.sizes.leave_branch(sizes);
        Some(())
    }

    fn stmt(&mut self, stmt: &Stmt, active: &[Thread]) {
        match &stmt.kind {
            _ if threads(stmt).is_some() && self.kernel.is_none() => self.launch(stmt),
            _ if let Some((var, tag, range, body)) = launched(stmt) => {
                self.bind_threads(stmt, (var, tag, &range), body, active)
            }
            StmtKind::Let { var, value } => self.define(var, value, active),
            StmtKind::Assert { condition, .. } => self.require(condition, active),
            StmtKind::Allocate(node) => self.allocate(&node.var, node.dtype, &node.extents, false, active),
            StmtKind::AllocateConst { var, .. } => self.add_constant(var),
            StmtKind::DeclBuffer(_) | StmtKind::Prefetch(_) => {}
            StmtKind::Scope(body) => self.body(body, active),
            StmtKind::Store { access, value, target } => match lanes(value) {
                Some(count) => self.assign(access, value, *target, count, active),
                None => self.skip(stmt),
            },
            StmtKind::Evaluate(call) => self.evaluate(stmt, call, active),
            StmtKind::Return(value) => {
                let (column, width) = (self.eval(value, 0, active), self.width);
                let Some(frame) = self.frames.last_mut() else { return };
                frame.results.resize(width, None);
                active.iter().for_each(|&thread| frame.results[usize::from(thread)] = Some(column.at(thread)));
            }
            StmtKind::For(node) => self.iterate(stmt, (&node.var, &node.range, &node.kind), &node.body, active),
            StmtKind::While { condition, body } => self.repeat(stmt, condition, body, active),
            StmtKind::If { condition, then, otherwise } => {
                let sides = [&then[..], otherwise.as_ref().map_or(&[], |body| &body[..])];
                self.branch(condition, sides, active).unwrap_or_else(|| self.skip(stmt))
            }
            StmtKind::Attr(attr) => self.attr(attr, active),
            StmtKind::Block(block) => self.block(stmt, block, active),
            StmtKind::Realize { .. } | StmtKind::Launch(_) => self.skip(stmt),
        }
    }

    fn evaluate(&mut self, stmt: &Stmt, call: &Expr, active: &[Thread]) {
        let ExprKind::Call { callee: Callee::Intrinsic(called), args } = &call.kind else {
            self.eval(call, 0, active);
            return;
        };
        match (called, &args[..]) {
            (Intrinsic::Assume, [condition]) => self.require(condition, active),
            _ if let Some(scope) = barrier_scope(stmt) => {
                if scope == "warp" {
                    self.order.pass_barrier()
                } else {
                    self.barrier(stmt.span, active)
                }
            }
            (Intrinsic::PtxCommitGroup, _) => self.commit(active),
            (Intrinsic::PtxWaitGroup, [left]) => self.wait(left, active),
            (Intrinsic::PtxCpAsync, _) => {
                let stores =
                    self.copies.entry(&**stmt).or_insert_with(|| copies::as_stores(call).unwrap_or_default().into());
                match stores.clone() {
                    stores if stores.is_empty() => self.skip(stmt),
                    stores => self.asynchronously(&stores, active),
                }
            }
            _ => _ = self.eval(call, 0, active),
        }
    }

    fn attr(&mut self, attr: &Attr, active: &[Thread]) {
        match &*attr.key {
            "async_scope" => return self.asynchronously(&attr.body, active),
            "async_wait_inflight_count" => self.wait(&attr.value, active),
            _ => {}
        }
        self.body(&attr.body, active);
        if &*attr.key == "async_commit_queue_scope" {
            self.commit(active);
        }
    }

    fn block(&mut self, stmt: &Stmt, block: &Block, active: &[Thread]) {
        block.axes.iter().for_each(|axis| self.define(&axis.var, &axis.value, active));
        let is_across_threads = |axis: &Axis| {
            let column = self.var(&axis.var, 0);
            column.find(active, |own| own != column.at(active[0])).is_some()
        };
        // Lowering makes an all-reduce of such a block, so its threads do not race.
        if block.reduced_axes().any(is_across_threads) {
            self.order.pass_barrier();
            return self.skip(stmt);
        }
        let (holding, sizes);
        let active = match &block.predicate {
            Some(predicate) => {
                let Some(decided) = self.decision(predicate, active) else { return self.skip(stmt) };
                ([holding, _], sizes) = (decided.sides(active), Some(self.sizes.enter_branch(predicate)));
                &holding[..]
            }
            None => {
                sizes = None;
                active
            }
        };
        if !active.is_empty() {
            self.inside(stmt, block, active);
        }
        sizes.into_iter().for_each(|sizes| self.sizes.leave_branch(sizes));
    }

    fn inside(&mut self, stmt: &Stmt, block: &Block, active: &[Thread]) {
        for buffer in &block.allocs {
            buffer.elem_offset.as_var().into_iter().for_each(|offset| self.set(offset, Column::int(0)));
            self.allocate(&buffer.data, buffer.dtype, &crate::tir::extents::allocation_extents(buffer), true, active);
        }
        for Match { buffer, source } in &block.matches {
            let anywhere = self.var(&source.buffer.data, 0).map(active, |pointer| pointer.moved(None));
            self.set(&buffer.data, if buffer.data == source.buffer.data { UNKNOWN } else { anywhere });
        }
        if let Some(init) = &block.init
            && self.branch(&build::is_first_step(block, Span::NONE), [init, &[]], active).is_none()
        {
            return self.skip(stmt);
        }
        self.body(&block.body, active);
    }
}
