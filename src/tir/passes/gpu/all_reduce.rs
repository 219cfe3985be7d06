//! LowerThreadAllreduce: replaces `T.tvm_thread_allreduce` with shuffles, shared memory and barriers.

use super::kernels::{map_kernels, missing_target, warp_size};
use super::reduction::{Reduction, Threads, Warp};
use super::results::{self, Replacements};
use crate::base::pass::{Pass, PassOver};
use crate::base::target::DeviceKind;
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::tir::analysis::all_reduce::{AllReduce, thread_of};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::uniform::{Uniformity, block_shape, thread_axis};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::emit::{self, int};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::visit::for_each_expr;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub static LOWER_THREAD_ALLREDUCE: PassOver<Function> = Pass {
    details: "On CUDA, ROCm and Metal, neighbouring threads that fit a warp, or fill whole warps, use shuffles. Any \
        other reduction is a tree in shared memory, with a barrier after each level. It is a `divergent-barrier` error \
        if only some of the threads that must wait for one another reach the call.",
    needs: "a target, and constant extents for the threads of a block",
    changes_floats: true,
    ..Pass::new(
        "LowerThreadAllreduce",
        "Replaces `T.tvm_thread_allreduce` with shuffles, shared memory and barriers.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

/// More threads than any block has.
const MAX_THREADS: i128 = 1 << 16;

fn call_in(stmt: &Stmt) -> Option<&[Expr]> {
    if let StmtKind::Evaluate(call) = &stmt.kind { call.as_call_to(Intrinsic::ThreadAllreduce) } else { None }
}

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let (mut replacements, earlier) = (Replacements::default(), diagnostics.len());
    map_kernels(function, |kernel, target| {
        let body = Body::from(kernel.clone());
        if !body.contains(&mut |stmt| call_in(stmt).is_some()) {
            return kernel.clone();
        }
        let mut lowerer = Lowerer {
            kernel,
            target,
            shape: block_shape(kernel),
            replaceable: results::replaceable(kernel),
            replacements: &mut replacements,
            reducer: None,
            threads: Vec::new(),
            enclosing: Vec::new(),
            uniformities: FxHashMap::default(),
            diagnostics,
        };
        lowerer.body(&body)[0].clone()
    });
    function.body = replacements.apply(&function.body);
    if diagnostics.len() == earlier {
        for_each_expr(&function.body, |expr| {
            if expr.as_call_to(Intrinsic::ThreadAllreduce).is_some() {
                let message = "`T.tvm_thread_allreduce` must be a statement of its own, inside a launch of threads";
                diagnostics.push(Diagnostic::error(Code::Misplaced, expr.span, message));
            }
        });
    }
}

struct Lowerer<'l> {
    kernel: &'l Stmt,
    target: Option<&'l Target>,
    shape: [Expr; 3],
    replaceable: FxHashSet<Var>,
    replacements: &'l mut Replacements,
    reducer: Option<Arc<Reducer>>,
    /// The launches around the current statement, each with its axis if it is within a block.
    threads: Vec<(Var, Option<usize>, Range)>,
    enclosing: Vec<Stmt>,
    uniformities: FxHashMap<[bool; 3], Uniformity>,
    diagnostics: &'l mut Vec<Diagnostic>,
}

impl Lowerer<'_> {
    /// The axes along which `threads` differ.
    fn axes(&self, threads: &[Expr], span: Span) -> Result<[bool; 3], Diagnostic> {
        let mut axes = [false; 3];
        // Simplify turns the variable of a single thread into its value.
        for thread in threads.iter().filter(|thread| thread.as_int().is_none()) {
            let own = thread_of(thread, |var| self.threads.iter().any(|(launched, ..)| launched == var));
            match self.threads.iter().find(|(var, ..)| own == Some(var)) {
                Some((_, Some(axis), _)) => axes[*axis] = true,
                Some((.., range)) if range.extent.as_int() == Some(1) => {}
                _ => {
                    let message = "values can only be combined across the variable of a `threadIdx` launch";
                    return Err(Diagnostic::error(Code::BadArgument, thread.span.or(span), message));
                }
            }
        }
        Ok(axes)
    }

    /// The threads along `axes`, with `x` varying fastest.
    fn flatten(&self, axes: [bool; 3], span: Span) -> Result<Threads, Diagnostic> {
        let mut all = Threads { index: int(0), count: 1 };
        for axis in (0..3).filter(|&axis| axes[axis] && self.shape[axis].as_int() != Some(1)) {
            let (tag, size) = (THREAD_TAGS[3 + axis], &self.shape[axis]);
            let refuse =
                |why: String| Diagnostic::error(Code::Unsupported, span, format!("this cannot be lowered: {why}"));
            let count =
                size.as_int().filter(|count| (1..=MAX_THREADS / all.count).contains(count)).ok_or_else(|| {
                    refuse(format!("the extent of `{tag}` is not a small constant")).label(size.span, "the extent")
                })?;
            let (var, _, range) = self.threads.iter().rfind(|(_, own, _)| *own == Some(axis)).ok_or_else(|| {
                refuse(format!("the kernel launches `{tag}`, but not around it")).help("move it inside that launch")
            })?;
            let index = all.index + (Expr::var(var, span) - range.min.clone()) * all.count;
            all = Threads { index, count: all.count * count };
        }
        Ok(all)
    }

    fn require_all(&mut self, axes: [bool; 3], span: Span) -> Result<(), Diagnostic> {
        let uniformity = self.uniformities.entry(axes).or_insert_with(|| Uniformity::along(self.kernel, axes));
        let mut launches = Analyzer::default();
        self.threads.iter().for_each(|(var, _, range)| launches.learn(Fact::Ranges(var, range)));
        let Some(cause) = self.enclosing.iter().find_map(|stmt| uniformity.divergence(stmt, &mut launches)) else {
            return Ok(());
        };
        Err(Diagnostic::error(
            Code::DivergentBarrier,
            span,
            "threads wait for one another here, but only some get here",
        )
        .label(cause, "threads differ on this")
        .help("let every thread make the call, and give it the test as its condition"))
    }

    /// The warp to use, if the threads of each group are neighbours and fit its shuffles.
    fn warp(&self, target: &Target, axes: [bool; 3], reduction: &Reduction) -> Option<Warp> {
        let size = warp_size(target).filter(|size| size.count_ones() == 1)?;
        let (count, device) = (reduction.along.count, target.device());
        let shuffles = |dtype: DType| match device {
            DeviceKind::Rocm => dtype.is_scalar() && dtype.bits == 32,
            _ if dtype.is_float() && dtype.bits == 16 => dtype.lanes.count <= 2,
            _ => dtype.is_scalar() && dtype.bits >= 32,
        };
        let order = (0..3).filter(|&axis| self.shape[axis].as_int() != Some(1)).map(|axis| !axes[axis]);
        let fits = size % count == 0
            || count % size == 0 && count <= size * size
            || count < size && reduction.groups.count == 1;
        (fits && order.is_sorted() && reduction.reducer.results.iter().all(|result| shuffles(result.dtype)))
            .then_some(Warp { size, has_masks: device != DeviceKind::Metal })
    }

    fn lower(&mut self, args: &[Expr], span: Span) -> Result<Vec<Stmt>, Diagnostic> {
        let reducer = self.reducer.clone().ok_or_else(|| {
            Diagnostic::error(Code::Misplaced, span, "nothing says how these values are combined")
                .help("put the call inside `T.attr(T.comm_reducer(...), \"reduce_scope\", ...)`")
        })?;
        let call = AllReduce::of(args).filter(|call| fits(call, &reducer)).ok_or_else(|| {
            Diagnostic::error(Code::BadArgument, span, "these arguments do not fit the reducer").help(
                "give a count, that many values of the reducer's types, a condition, an element for each result, then the threads",
            )
        })?;
        let target = self.target.ok_or_else(|| missing_target("this reduction", span))?;
        let axes = self.axes(call.threads, span)?;
        let (along, groups) = (self.flatten(axes, span)?, self.flatten(axes.map(|is_along| !is_along), span)?);
        let contribution = |(value, identity): (&Expr, &Expr)| match call.condition.as_int() {
            Some(1) => value.clone(),
            // The value may be out of bounds where the condition fails.
            _ => {
                let args = vec![call.condition.clone(), value.clone(), build::cast(identity.clone(), value.dtype)];
                Expr::intrinsic(Intrinsic::IfThenElse, args, value.dtype, value.span)
            }
        };
        let values: Vec<Expr> = call.values.iter().zip(&reducer.identity).map(contribution).collect();
        let assign = |(&(to, target), value): (&(&Access, Span), Expr)| {
            Stmt::new(StmtKind::Store { access: to.clone(), value: build::cast(value, to.buffer.dtype), target }, span)
        };
        if along.count == 1 {
            let mut stmts = Vec::new();
            let held = |value: Expr| if call.values.len() > 1 { emit::named(&value, &mut stmts, span) } else { value };
            let values: Vec<Expr> = values.into_iter().map(held).collect();
            return Ok(stmts.into_iter().chain(call.results.iter().zip(values).map(assign)).collect());
        }

        let mut reduction =
            Reduction { reducer: &reducer, along, groups, span, scratch: Vec::new(), stmts: Vec::new() };
        let warp = self.warp(target, axes, &reduction);
        let small = warp.filter(|warp| reduction.along.count <= warp.size);
        self.require_all(if small.is_some() { axes } else { [true; 3] }, span)?;
        let totals = match (small, warp) {
            (Some(warp), _) => reduction.within_warp(values, warp),
            (_, Some(warp)) => reduction.across_warps(values, warp),
            _ => reduction.in_shared_memory(values),
        };
        let Reduction { mut scratch, mut stmts, .. } = reduction;
        for (result, total) in call.results.iter().zip(totals) {
            let to = &result.0.buffer;
            if self.replaceable.contains(&to.data) && to.dtype == total.buffer.dtype {
                self.replacements.insert(to.data.clone(), total);
            } else {
                scratch.push(total.buffer.clone());
                stmts.push(assign((result, emit::load(total, span))));
            }
        }
        let declare =
            |buffer: &Buffer| [emit::allocate(buffer, span), Stmt::new(StmtKind::DeclBuffer(buffer.clone()), span)];
        Ok(scratch.iter().rev().flat_map(declare).chain(stmts).collect())
    }
}

fn fits(call: &AllReduce, reducer: &Reducer) -> bool {
    let types = || call.values.iter().map(|value| value.dtype);
    let is_element = |(to, _): &(&Access, Span)| to.indices.iter().all(|index| index.dtype.is_scalar());
    types().eq(reducer.results.iter().map(|result| result.dtype))
        && types().chain(types()).eq(reducer.params.iter().map(Var::dtype))
        && types().map(|dtype| dtype.lanes).eq(call.results.iter().map(|(to, _)| to.buffer.dtype.lanes))
        && reducer.identity.len() == call.values.len()
        && call.results.iter().all(is_element)
        && call.condition.dtype == DType::BOOL
}

impl Rewrite for Lowerer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let Some(args) = call_in(stmt) {
            return match self.lower(args, stmt.span) {
                Ok(stmts) => out.splice(&stmts.into_iter().collect::<Body>()),
                Err(error) => self.diagnostics.push(error),
            };
        }
        let (reducer, threads) = (self.reducer.clone(), self.threads.len());
        if let StmtKind::Attr(Attr { node: Value::Reducer(own), .. }) = &stmt.kind {
            self.reducer = Some(own.clone());
        }
        self.threads.extend(launched(stmt).map(|(var, tag, range, _)| (var.clone(), thread_axis(tag), range)));
        self.enclosing.push(stmt.clone());
        out.push(rewrite_stmt(self, stmt));
        self.enclosing.pop();
        self.threads.truncate(threads);
        self.reducer = reducer;
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
