//! Kernels, the loops that are their threads, and reductions across those.

use super::Compiler;
use crate::interp::tir::code::{self, AllReduce, StepKind};
use crate::tir::analysis::device::threads;
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;

/// The kernel that is being compiled.
#[derive(Default)]
pub struct Kernel {
    /// The greatest extent of each axis so far, in terms of what is outside the kernel.
    extents: [Option<Expr>; 6],
    pub lets: Substitution,
    /// A bit for each axis that the current statement is under.
    pub bound: u8,
    /// A bit for each axis of threads that it has anywhere.
    pub used: u8,
}

pub fn thread_axes(bits: u8) -> Vec<code::Axis> {
    (3..6).filter(|axis| bits >> axis & 1 == 1).collect()
}

impl Compiler<'_> {
    pub(super) fn axes_of(&self, expr: &Expr) -> u8 {
        let mut bits = 0;
        any_part(expr, |part| {
            bits |= part.as_var().and_then(|var| self.axes.get(var)).unwrap_or(&0);
            false
        });
        bits
    }

    pub(super) fn kernel(&mut self, stmt: &Stmt) -> StepKind {
        let mut used = 0;
        Body::from(stmt.clone()).contains(&mut |inner| {
            used |=
                threads(inner).and_then(|(tag, _)| axis_of(tag)).filter(|&axis| axis >= 3).map_or(0, |axis| 1 << axis);
            false
        });
        self.kernel = Some(Kernel { used, ..Kernel::default() });
        let body = self.body(std::slice::from_ref(stmt));
        let extents = self.kernel.take().unwrap_or_default().extents;
        StepKind::Kernel { extents: Box::new(extents.map(|extent| extent.map(|extent| self.value(&extent)))), body }
    }

    pub(super) fn for_loop(&mut self, var: &Var, range: &Range, tag: &str, body: &Body) -> StepKind {
        if is_virtual_thread(tag) && tag.contains('.') {
            return self.virtual_thread(var, range, tag, body);
        }
        let (slot, min, extent) = (self.slot(var), self.value(&range.min), self.value(&range.extent));
        let Some((axis, kernel)) = axis_of(tag).zip(self.kernel.as_mut()) else {
            return StepKind::For { var: slot, min, extent, body: self.body(body) };
        };
        let outside = kernel.lets.expr(&range.extent);
        let widest = kernel.extents[axis]
            .take()
            .filter(|known| *known != outside && known.size < 1000)
            .map_or(outside.clone(), |known| build::binary(BinOp::Max, known, outside));
        let outer = kernel.bound;
        (kernel.extents[axis], kernel.bound) = (Some(widest), outer | 1 << axis);
        self.axes.insert(var.clone(), 1 << axis);
        let body = self.body(body);
        self.kernel.iter_mut().for_each(|kernel| kernel.bound = outer);
        StepKind::Bind { var: slot, axis, min, extent, body }
    }

    /// A loop, unless it is inside another with its tag, whose thread it then is.
    fn virtual_thread(&mut self, var: &Var, range: &Range, tag: &str, body: &Body) -> StepKind {
        if let Some((_, index)) = self.virtual_threads.iter().find(|(bound, _)| bound == tag) {
            let index = build::cast(index.clone(), var.dtype());
            let extent = build::cast(build::binary(BinOp::Lt, index.clone(), range.extent.clone()), var.dtype());
            return self.for_loop(var, &Range { min: range.min.clone() + index, extent }, "", body);
        }
        self.virtual_threads.push((tag.to_owned(), Expr::var(var, var.span) - range.min.clone()));
        let step = self.for_loop(var, range, "", body);
        self.virtual_threads.pop();
        step
    }

    pub(super) fn all_reduce(&mut self, args: &[Expr]) -> Option<StepKind> {
        let reducer =
            self.reducer.clone().filter(|reducer| reducer.identity.iter().all(|start| start.dtype.is_scalar()))?;
        let count = reducer.identity.len();
        let (values, rest) = args.get(1..)?.split_at_checked(count)?;
        let (condition, rest) = rest.split_first()?;
        let (results, over) = rest.split_at_checked(count)?;
        // In a called function, nothing says which threads a parameter counts.
        if self.kernel.is_none() && over.iter().any(|thread| thread.as_int().is_none()) {
            return None;
        }
        let result = |result: &Expr| {
            if let ExprKind::Load(access) = &result.kind { Some(self.place(access, result.span)) } else { None }
        };
        Some(StepKind::AllReduce(Box::new(AllReduce {
            results: results.iter().map(result).collect::<Option<_>>()?,
            axes: thread_axes(over.iter().fold(0, |bits, thread| bits | self.axes_of(thread))),
            condition: self.value(condition),
            values: self.values(values),
            identity: self.values(&reducer.identity),
            params: reducer.params.iter().map(|param| self.slot(param)).collect(),
            combined: self.values(&reducer.results),
        })))
    }
}
