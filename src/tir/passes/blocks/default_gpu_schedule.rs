//! DefaultGPUSchedule: binds the independent loops of each unbound nest to blocks and threads.

use crate::base::pass::{Pass, PassOver};
use crate::base::target::DeviceKind;
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::tir::analysis::device::{enters_device, is_kernel, marked_target};
use crate::tir::analysis::independence::Independence;
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::conditions::{all, guarded};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

pub static DEFAULT_GPU_SCHEDULE: PassOver<Function> = Pass {
    details: "The outer loops of each nest, for as long as their iterations are shown to be independent, are fused and \
        split into `blockIdx.x` and `threadIdx.x`. A block has at most the target's `max_num_threads`. Beyond 256 \
        blocks, or with a symbolic size, each thread takes several iterations. A nest with no such loop runs in one \
        thread. Nests that have a binding, functions marked `tir.is_scheduled` and functions for a CPU stay as they \
        are.",
    needs: "a target on every function",
    ..Pass::new(
        "DefaultGPUSchedule",
        "Binds the loops of unscheduled GPU functions to threads.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

const IS_SCHEDULED: &str = "tir.is_scheduled";
/// A larger nest gives each thread several iterations.
const MAX_BLOCKS: i128 = 256;
const MAX_FUSED: usize = 16;

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    if function.flag(IS_SCHEDULED) || is_kernel(function) {
        return;
    }
    let Some(target) = function.target() else {
        let error = Diagnostic::error(
            Code::MissingTarget,
            function.span,
            format!("`{}` has no target to schedule it for", function.name),
        );
        return diagnostics.push(error.help("run BindTarget first, or give it a `target` attribute"));
    };
    if !target.device().is_gpu() {
        return;
    }
    let usual = if target.device() == DeviceKind::Cuda { 1024 } else { 256 };
    let max_threads =
        target.number("max_num_threads").filter(|&most| most > 0).map_or(usual, |most| most.min(1 << 16).into());
    let sizes = function.buffers().flat_map(|buffer| buffer.shape.clone()).collect();
    let (independence, analyzer) = (Independence::new(function), Analyzer::on_entry(&function.params));
    let mut scheduler = Scheduler { independence, analyzer, sizes, max_threads, diagnostics };
    function.body = scheduler.body(&function.body);
    function.set(IS_SCHEDULED, Value::bool(true));
}

struct Scheduler<'d> {
    independence: Independence,
    analyzer: Analyzer,
    /// The sizes of the arguments, which are not negative.
    sizes: Vec<Expr>,
    max_threads: i128,
    diagnostics: &'d mut Vec<Diagnostic>,
}

/// The loops that are nested directly in one another from `stmt` on, and could be made one.
fn fusable(mut stmt: &Stmt) -> Vec<&For> {
    let mut loops: Vec<&For> = Vec::new();
    while let StmtKind::For(node) = &stmt.kind {
        let is_fixed = |part: &Expr| {
            effect(part) == Effect::Pure && !uses_var(part, |var| loops.iter().any(|outer| outer.var == *var))
        };
        let is_plain = matches!(node.kind, ForKind::Serial | ForKind::Parallel) && node.annotations.is_empty();
        let is_reduced = node.body.contains(&mut |inner| {
            let StmtKind::Block(block) = &inner.kind else { return false };
            block
                .axes
                .iter()
                .any(|axis| axis.kind != AxisKind::Spatial && uses_var(&axis.value, |var| *var == node.var))
        });
        let is_empty = node.range.extent.as_int().is_some_and(|extent| extent <= 0);
        if !is_plain
            || is_reduced
            || is_empty
            || !is_fixed(&node.range.min)
            || !is_fixed(&node.range.extent)
            || loops.len() == MAX_FUSED
        {
            break;
        }
        loops.push(node);
        let Some(inner) = node.body.only() else { break };
        stmt = inner;
    }
    loops
}

/// `body` where `condition` holds, which is told to its block if it is only loops around one.
fn limited(body: &Body, condition: Expr, span: Span) -> Body {
    let is_pure = |part: &Expr| effect(part) == Effect::Pure;
    let mut kind = body.only().map(|stmt| stmt.kind.clone());
    match &mut kind {
        Some(StmtKind::Block(block))
            if block.axes.iter().map(|axis| &axis.value).chain(&block.predicate).all(is_pure) =>
        {
            block.predicate = all([condition].into_iter().chain(block.predicate.take()))
        }
        Some(StmtKind::For(node)) if is_pure(&node.range.end()) => {
            node.body = with_stack(|| limited(&node.body, condition, span))
        }
        _ => return guarded(Some(condition), body.clone(), span),
    }
    kind.into_iter().map(|kind| Stmt::new(kind, body[0].span)).collect()
}

impl Scheduler<'_> {
    fn body(&mut self, body: &Body) -> Body {
        with_stack(|| body.iter().map(|stmt| self.stmt(stmt)).collect())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Stmt {
        let is_placed = |inner: &Stmt| enters_device(inner) || marked_target(inner).is_some();
        let whole = Body::from(stmt.clone());
        let is_partly_placed = whole.contains(&mut { is_placed });
        let mut kind = stmt.kind.clone();
        match &mut kind {
            _ if is_placed(stmt) || !whole.contains(&mut |inner| matches!(inner.kind, StmtKind::Store { .. })) => {}
            StmtKind::Block(block) if block.axes.is_empty() && block.init.is_none() && block.predicate.is_none() => {
                block.body = self.body(&block.body)
            }
            StmtKind::Scope(body) | StmtKind::Attr(Attr { body, .. }) => *body = self.body(body),
            _ if is_partly_placed => {}
            _ => return self.nest(stmt),
        }
        Stmt::new(kind, stmt.span)
    }

    fn nest(&mut self, stmt: &Stmt) -> Stmt {
        let mut loops = fusable(stmt);
        let found = self.independence.of(&loops);
        let count = found.as_ref().map_or(0, |each| each.iter().take_while(|&&is_free| is_free).count());
        if count == 0 && !loops.is_empty() {
            let warning = Diagnostic::error(
                Code::Unsupported,
                stmt.span,
                "this loop is given one thread, since its iterations may depend on one another",
            );
            let warning =
                warning.label(found.err().unwrap_or(Span::NONE), "this is not known to be safe in several threads");
            self.diagnostics.push(warning.help("if they do not, bind it with `T.thread_binding`").into_warning());
        }
        loops.truncate(count);
        let body = loops.last().map_or(stmt.clone().into(), |innermost| innermost.body.clone());
        self.bound(&loops, &body, stmt.span)
    }

    /// One loop over the iterations of `loops`, split into blocks and threads.
    fn bound(&self, loops: &[&For], body: &Body, span: Span) -> Stmt {
        let known = loops
            .iter()
            .map(|node| node.range.extent.as_int())
            .try_fold(1i128, |all, each| Some(all.saturating_mul(each?)));
        let mut dtype =
            loops.iter().fold(DType::INT32, |all, node| build::common_type(all, node.var.dtype()).unwrap_or(all));
        let widen = |node: &&For| build::cast(node.range.extent.clone(), DType::INT64);
        let Interval { min, max } = self.analyzer.bounds(&build::product(&loops.iter().map(widen).collect::<Vec<_>>()));
        if min < i32::MIN.into() || known.unwrap_or(max) > i128::from(i32::MAX) - MAX_BLOCKS * self.max_threads {
            dtype = DType::INT64;
        }
        let extents: Vec<Expr> = loops.iter().map(|node| build::cast(node.range.extent.clone(), dtype)).collect();
        let count = build::cast(build::product(&extents), dtype);
        let stem = if loops.is_empty() {
            "u".to_owned()
        } else {
            loops.iter().map(|node| &*node.var.name).collect::<Vec<_>>().join("_")
        };
        let var = |number: usize| Var::new(format!("{stem}_fused_{number}"), Type::Prim(dtype), span);

        let threads = known.map_or(self.max_threads, |count| count.min(self.max_threads));
        let is_small = known.is_some_and(|count| count <= MAX_BLOCKS * threads);
        let step = if is_small { threads } else { MAX_BLOCKS * threads };
        let rounds = build::binary(BinOp::FloorDiv, count.clone() + (step - 1), Expr::int(step, dtype));
        let bound_to = |tag: &str| ForKind::Thread(tag.into());
        let [first, second, third] = [0, 1, 2].map(var);
        let [a, b, c] = [&first, &second, &third].map(|var| Expr::var(var, span));
        let (position, tested, nest) = if is_small {
            let nest = vec![
                (first, rounds, bound_to("blockIdx.x")),
                (second, Expr::int(threads, dtype), bound_to("threadIdx.x")),
            ];
            let position = a * threads + b;
            (position.clone(), position, nest)
        } else {
            let nest = vec![
                (second, Expr::int(MAX_BLOCKS, dtype), bound_to("blockIdx.x")),
                (third, Expr::int(threads, dtype), bound_to("threadIdx.x")),
                (first, rounds, ForKind::Serial),
            ];
            (a.clone() * step + b.clone() * threads + c.clone(), (a * MAX_BLOCKS + b) * threads + c, nest)
        };

        let mut values = Substitution::default();
        for (number, node) in loops.iter().enumerate() {
            let stride = build::cast(build::product(&extents[number + 1..]), dtype);
            let is_outermost = extents[..number].iter().all(|extent| extent.as_int() == Some(1));
            let own = if is_outermost {
                position.clone()
            } else {
                build::binary(BinOp::FloorMod, position.clone(), stride.clone() * extents[number].clone())
            };
            let digit = if extents[number].as_int() == Some(1) {
                Expr::int(0, dtype)
            } else {
                build::binary(BinOp::FloorDiv, own, stride)
            };
            values.insert(node.var.clone(), build::cast(digit, node.var.dtype()) + node.range.min.clone());
        }
        let mut body = values.body(body);
        if known.is_none_or(|count| count % step != 0) {
            // Two negative extents would make a positive count.
            let symbolic = extents.iter().filter(|extent| extent.as_int().is_none());
            let signed = symbolic.skip(1).filter(|extent| !self.sizes.contains(extent));
            let positive = signed.map(|extent| build::binary(BinOp::Lt, Expr::int(0, dtype), extent.clone()));
            let condition = positive
                .fold(build::binary(BinOp::Lt, tested, count), |all, each| build::binary(BinOp::And, all, each));
            body = limited(&body, condition, span);
        }
        let nested = nest.into_iter().rev().fold(body, |body, (var, extent, kind)| {
            let node = For { var, range: Range::from_extent(extent), kind, annotations: Attrs::new(), body };
            Stmt::new(StmtKind::For(node), span).into()
        });
        nested[0].clone()
    }
}
