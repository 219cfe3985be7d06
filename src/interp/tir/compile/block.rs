//! Blocks, and the buffers that they match.

use super::Compiler;
use super::threads::thread_axes;
use crate::base::Span;
use crate::interp::tir::code::{Step, StepKind};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::for_each_expr;

impl Compiler<'_> {
    pub(super) fn block(&mut self, block: &Block, span: Span, steps: &mut Vec<Step>) {
        let step = |kind: StepKind| Step { kind, span };
        let mut inner: Vec<Step> = block.axes.iter().map(|axis| step(self.bind(&axis.var, &axis.value))).collect();
        // The predicate may name the axes.
        let bindings = if block.predicate.is_some() { std::mem::take(&mut inner) } else { Vec::new() };
        for buffer in &block.allocs {
            let strided = buffer
                .strides
                .first()
                .zip(buffer.shape.first())
                .map(|(stride, size)| vec![stride.clone(), size.clone()]);
            inner.extend(
                buffer.elem_offset.as_var().map(|offset| step(self.bind(offset, &Expr::int(0, offset.dtype())))),
            );
            inner.push(Step {
                kind: self.allocate(&buffer.data, buffer.dtype, strided.as_ref().unwrap_or(&buffer.shape), &[]),
                span: buffer.span,
            });
            self.sites.last_mut().into_iter().for_each(|site| *site = Some(buffer.data.clone()));
        }
        block.matches.iter().for_each(|each| inner.extend(self.matched(each).into_iter().map(step)));
        self.block_depth += 1;
        if let Some(init) = &block.init {
            let condition = crate::tir::build::is_first_step(block, span);
            inner.push(step(StepKind::If(self.value(&condition), self.body(init), Vec::new())));
        }
        inner.extend(self.body(&block.body));
        self.block_depth -= 1;
        let across = thread_axes(block.reduced_axes().fold(0, |bits, axis| bits | self.axes_of(&axis.value)));
        let is_innermost = !block.body.contains(&mut |stmt| match &stmt.kind {
            StmtKind::Evaluate(call) => call.as_call_to(Intrinsic::ThreadAllreduce).is_some(),
            kind => matches!(kind, StmtKind::Block(_)),
        });
        // With no `T.init`, what a thread keeps in its own memory is its own part of the result.
        let is_common =
            |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { access, .. } if access.buffer.scope() != "local");
        if !across.is_empty() && is_innermost && (block.init.is_some() || block.body.contains(&mut { is_common })) {
            let mut used = block.axes.iter().fold(0, |bits, axis| bits | self.axes_of(&axis.value));
            for_each_expr(&block.body, |expr| used |= expr.as_var().and_then(|var| self.axes.get(var)).unwrap_or(&0));
            inner = vec![step(StepKind::InTurn { axes: across, idle: thread_axes(!used), body: inner })];
        }
        steps.extend(bindings);
        match &block.predicate {
            Some(predicate) => steps.push(step(StepKind::If(self.value(predicate), inner, Vec::new()))),
            None => steps.extend(inner),
        }
    }

    /// Gives a matched buffer's own variables their values, and sends its accesses to its source.
    fn matched(&mut self, Match { buffer, source }: &Match) -> Vec<StepKind> {
        let (mut steps, mut starts) = (Vec::new(), Vec::new());
        for range in &source.ranges {
            let start = Var::new("start", Type::Prim(range.min.dtype), source.span);
            steps.push(self.bind(&start, &range.min));
            starts.push(Expr::var(&start, source.span));
        }
        let outer = &source.buffer;
        let strides: Vec<Expr> = (0..outer.shape.len())
            .map(|axis| outer.strides.get(axis).cloned().unwrap_or_else(|| build::product(&outer.shape[axis + 1..])))
            .collect();
        let offset = starts
            .iter()
            .zip(&strides)
            .fold(outer.elem_offset.clone(), |sum, (start, stride)| sum + start.clone() * stride.clone());
        let extents = source.ranges.iter().map(|range| range.extent.clone());
        let given = buffer
            .shape
            .iter()
            .rev()
            .zip(extents.rev())
            .chain(buffer.strides.iter().rev().zip(strides.into_iter().rev()))
            .chain([(&buffer.elem_offset, offset)]);
        for (var, value) in given
            .filter_map(|(own, value)| Some((own.as_var()?, value)))
            .chain([(&buffer.data, Expr::var(&outer.data, source.span))])
        {
            steps.push(self.bind(var, &value));
        }
        self.views.insert(buffer.clone(), (outer.clone(), starts));
        steps
    }
}
