//! Blocks, and the buffers that are views of others: matched, bound or realized.

use super::Compiler;
use super::threads::thread_axes;
use crate::base::Span;
use crate::interp::tir::code::{Step, StepKind};
use crate::tir::analysis::realized;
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

    /// Unless the buffer has memory, makes it a view of an allocation that holds only `region`.
    pub(super) fn realize(&mut self, region: &Region, body: &Body, span: Span, steps: &mut Vec<Step>) {
        let buffer = &region.buffer;
        if !self.unallocated.remove(&buffer.data) {
            return steps.extend(self.body(body));
        }
        let mut named = |value: &Expr| {
            let var = Var::new("bound", Type::Prim(value.dtype), span);
            steps.push(Step { kind: self.bind(&var, value), span });
            Expr::var(&var, span)
        };
        let mut kept = |value: &Expr| if value.as_int().is_some() { value.clone() } else { named(value) };
        let ranges = region.ranges.iter().map(|range| Range { min: kept(&range.min), extent: kept(&range.extent) });
        let region = Region { ranges: ranges.collect(), ..region.clone() };
        let mut stored = realized::storage(&region, span);
        if region.ranges.iter().any(|range| range.min.as_int() != Some(0)) {
            // A message then shows indices that are not the program's own.
            stored.name = format!("{}.realized", buffer.name).into();
        }
        steps.push(Step { kind: self.allocate(&buffer.data, buffer.dtype, &stored.shape, &[]), span });
        let starts = region.ranges.iter().map(|range| Expr::int(0, range.min.dtype) - range.min.clone()).collect();
        self.views.insert(buffer.clone(), (stored.into(), starts));
        steps.extend(self.body(body));
        self.views.remove(buffer);
        self.unallocated.insert(buffer.data.clone());
    }

    /// Gives a matched buffer's own variables their values, and sends its accesses to its source.
    pub(super) fn matched(&mut self, Match { buffer, source }: &Match) -> Vec<StepKind> {
        let (mut steps, mut starts) = (Vec::new(), Vec::new());
        for range in &source.ranges {
            let start = Var::new("start", Type::Prim(range.min.dtype), source.span);
            steps.push(self.bind(&start, &range.min));
            starts.push(Expr::var(&start, source.span));
        }
        let mut outer = source.buffer.clone();
        if let Some((stored, shifts)) = self.views.get(&outer).filter(|(stored, _)| stored.data == outer.data).cloned()
        {
            // The strides and the offset are those of the realized part.
            starts = starts.into_iter().zip(shifts).map(|(start, shift)| start + shift).collect();
            outer = stored;
        }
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
