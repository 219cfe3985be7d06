//! LowerWarpMemory: spreads `warp` memory over the registers of a warp's threads, or else moves it to
//! shared memory.

use super::hazards::BarrierPolicy;
use super::kernels::{map_kernels, missing_target, warp_size};
use super::{barriers, registers};
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::tensor_cores::{as_call, call_in};
use crate::tir::analysis::uniform::{block_shape, thread_axis};
use crate::tir::build;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::passes::reindex::{Reindex, is_flat, reindex_expr, reindex_stmt, shifted};
use crate::tir::rewrite::{BufferVersions, Rewrite};
use crate::tir::substitute::Substitution;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub static LOWER_WARP_MEMORY: PassOver<Function> = Pass {
    details: "The elements are dealt out to the registers of the threads along `threadIdx.x`, and a read of another \
        thread's element becomes a shuffle. If the target has no shuffles, or a thread writes another's element, or \
        the owner may not reach a read, the memory becomes `shared` instead, with the barriers that it needs. The \
        offsets that `T.ptx_mma`, `T.ptx_mma_sp`, `T.ptx_ldmatrix`, `T.mma_fill` and `T.mma_store` take become \
        register numbers. Handing `warp` memory to any other call is an error.",
    needs: "a target, and flat buffers",
    ..Pass::new("LowerWarpMemory", "Replaces `warp` memory with registers and shuffles.", |function, _, diagnostics| {
        run(function, diagnostics)
    })
};

/// The threads that share `warp` memory on a target that has no warps.
const USUAL_WARP: i128 = 32;

fn warp_allocations(body: &Body) -> IndexMap<Var, (Allocate, Span)> {
    let mut found = IndexMap::new();
    body.for_each(|stmt| {
        if let StmtKind::Allocate(node) = &stmt.kind
            && node.var.scope() == "warp"
        {
            found.insert(node.var.clone(), (node.clone(), stmt.span));
        }
    });
    found
}

/// A pointer into `scope` that replaces the one which `node` defines.
pub(super) fn moved(node: &Allocate, scope: &str) -> Var {
    Var::new(node.var.name.clone(), Type::pointer(node.dtype, scope), node.var.span)
}

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    if warp_allocations(&function.body).is_empty() {
        return;
    }
    let (mut pointers, earlier) = (Substitution::default(), diagnostics.len());
    map_kernels(function, |kernel, target| {
        lower(kernel, target, &mut pointers).map_err(|errors| diagnostics.extend(errors)).unwrap_or(kernel.clone())
    });
    // A split kernel declares its buffers ahead of its launch.
    function.body = pointers.body(&function.body);
    // A kernel that was refused still has its allocations.
    if diagnostics.len() > earlier {
        return;
    }
    for (var, (_, span)) in warp_allocations(&function.body) {
        let error =
            Diagnostic::error(Code::Misplaced, span, format!("`{}` is `warp` memory outside any kernel", var.name));
        diagnostics.push(error.help("allocate it inside the outermost `T.launch_thread`"));
    }
}

fn lower(kernel: &Stmt, target: Option<&Target>, pointers: &mut Substitution) -> Result<Stmt, Vec<Diagnostic>> {
    let mut nodes = warp_allocations(&kernel.clone().into());
    let Some((_, (_, span))) = nodes.first() else { return Ok(kernel.clone()) };
    let warp = warp_size(target.ok_or_else(|| vec![missing_target("`warp` memory", *span)])?);
    let all: Vec<&Allocate> = nodes.values().map(|(node, _)| node).collect();
    let (kernel, spread) =
        warp.and_then(|warp| registers::spread(kernel, &all, warp)).unwrap_or((kernel.clone(), Vec::new()));
    let mut replace = |var: &Var, pointer: &Var| pointers.insert(var.clone(), Expr::var(pointer, pointer.span));
    spread.iter().for_each(|(var, pointer)| replace(var, pointer));
    let spread: FxHashSet<&Var> = spread.iter().map(|(var, _)| var).collect();
    nodes.retain(|var, _| !spread.contains(var));
    if nodes.is_empty() {
        return Ok(kernel);
    }
    refuse_tensor_cores(&kernel, &nodes, warp.is_some())?;
    let (kernel, parts) = share(&kernel, &nodes, warp.unwrap_or(USUAL_WARP))?;
    parts.iter().for_each(|(var, part)| replace(var, &part.pointer));
    Ok(kernel)
}

/// The tensor cores take only registers, so none of their calls may use `nodes`, which are to become shared memory.
fn refuse_tensor_cores(
    kernel: &Stmt,
    nodes: &IndexMap<Var, (Allocate, Span)>,
    has_warps: bool,
) -> Result<(), Vec<Diagnostic>> {
    let mut errors = Vec::new();
    Body::from(kernel.clone()).for_each(|stmt| {
        let Some((call, (intrinsic, args))) = call_in(stmt).and_then(|call| Some((call, as_call(call)?))) else {
            return;
        };
        let Some(var) = args.iter().filter_map(Expr::as_var).find(|var| nodes.contains_key(*var)) else { return };
        let why = match has_warps {
            true => format!("its lanes must each have their own part of `{}`, with 32 along `threadIdx.x`", var.name),
            false => "the target has no tensor cores".to_owned(),
        };
        let message = format!("`{}` cannot be lowered: {why}", intrinsic.signature().path());
        errors.push(Diagnostic::error(Code::Unsupported, call.span.or(stmt.span), message));
    });
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// The shared memory that stands in for one allocation.
struct Part {
    pointer: Var,
    dtype: DType,
    /// The elements that each warp has.
    size: i128,
}

/// Gives each warp its part of an allocation of shared memory, for each of `nodes`.
fn share(
    kernel: &Stmt,
    nodes: &IndexMap<Var, (Allocate, Span)>,
    warp: i128,
) -> Result<(Stmt, FxHashMap<Var, Part>), Vec<Diagnostic>> {
    let shape = block_shape(kernel);
    let threads = build::product(&shape).as_int().filter(|threads| (1..=1 << 16).contains(threads));
    let part = |(node, span): &(Allocate, Span)| {
        let size =
            build::product(&node.extents).as_int().filter(|size| threads.is_some() && (0..1 << 19).contains(size));
        let size = size.ok_or_else(|| {
            let message =
                format!("`{}` cannot be lowered, since its size or its block's is not a small constant", node.var.name);
            vec![Diagnostic::error(Code::Unsupported, *span, message)]
        })?;
        Ok((node.var.clone(), Part { pointer: moved(node, "shared"), dtype: node.dtype, size }))
    };
    let parts = nodes.values().map(part).collect::<Result<FxHashMap<_, _>, Vec<_>>>()?;
    let warps = (threads.unwrap_or(1) + warp - 1) / warp;
    let (indices, buffers, failure) = Default::default();
    let mut sharer = Sharer { parts: &parts, shape, warp, warps, indices, buffers, failure };
    let body = sharer.body(&kernel.clone().into());
    if let Some((var, at, why)) = sharer.failure {
        let error = Diagnostic::error(
            Code::Unsupported,
            at.or(nodes[&var].1),
            format!("`{}` cannot be lowered: {why}", var.name),
        );
        return Err(vec![error.help("make it `shared` memory")]);
    }
    let shared: FxHashSet<&Var> = parts.values().map(|part| &part.pointer).collect();
    let policy =
        BarrierPolicy { scope: "shared", guards: &|memory| shared.contains(memory), is_generous: false, merged: None };
    let kernel = barriers::insert(&body[0], &Origins::default(), policy)?;
    Ok((kernel, parts))
}

struct Sharer<'s> {
    /// The part of shared memory that replaces each allocation, keyed by the old pointer.
    parts: &'s FxHashMap<Var, Part>,
    shape: [Expr; 3],
    warp: i128,
    warps: i128,
    /// The current thread's index along each axis that has been launched.
    indices: FxHashMap<usize, Expr>,
    buffers: BufferVersions,
    failure: Option<(Var, Span, &'static str)>,
}

impl Sharer<'_> {
    fn thread(&self) -> Option<Expr> {
        let mut axes = (0..3).rev().filter(|&axis| self.shape[axis].as_int() != Some(1));
        axes.try_fold(emit::int(0), |outer, axis| {
            Some(outer * self.shape[axis].clone() + self.indices.get(&axis)?.clone())
        })
    }
}

impl Reindex for Sharer<'_> {
    fn index(&mut self, buffer: &Buffer, index: &Expr) -> Option<Expr> {
        let part = self.parts.get(&buffer.data).filter(|_| self.warps > 1)?;
        let Some(thread) = self.thread().filter(|_| is_flat(buffer) && buffer.dtype == part.dtype) else {
            self.failure.get_or_insert((
                buffer.data.clone(),
                index.span,
                "this access is not flat, or not inside every launch of threads",
            ));
            return None;
        };
        let first = build::binary(BinOp::FloorDiv, thread, emit::int(self.warp)) * part.size;
        Some(shifted(index, |index| first + index))
    }
}

impl Rewrite for Sharer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Allocate(node) = &stmt.kind
            && let Some(part) = self.parts.get(&node.var)
        {
            let (var, extents) = (part.pointer.clone(), vec![emit::int(part.size) * self.warps]);
            return out.push(Stmt::new(StmtKind::Allocate(Allocate { var, extents, ..node.clone() }), stmt.span));
        }
        let outer = self.indices.clone();
        if let Some((var, tag, range, _)) = launched(stmt) {
            self.indices.extend(thread_axis(tag).map(|axis| (axis, Expr::var(var, stmt.span) - range.min)));
        }
        out.push(reindex_stmt(self, stmt));
        self.indices = outer;
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(var) = expr.as_var().filter(|var| self.parts.contains_key(var)) {
            self.failure.get_or_insert((var.clone(), expr.span, "it is handed to a call that cannot be redirected"));
        }
        reindex_expr(self, expr)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.parts.get(var).map_or(var, |part| &part.pointer).clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }
}
