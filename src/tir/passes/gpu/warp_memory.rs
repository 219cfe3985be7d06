//! LowerWarpMemory: spreads `warp` memory over the registers of a warp's threads, or else moves it to
//! shared memory.

use super::hazards::Policy;
use super::kernels::{launched, map_kernels, missing_target, warp_size};
use super::{barriers, registers};
use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::uniform::{block_shape, thread_axis};
use crate::tir::build;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::passes::storage::reindex::{Reindex, is_flat, reindex_expr, reindex_stmt, shifted};
use crate::tir::rewrite::{BufferVersions, Rewrite};
use crate::tir::substitute::Substitution;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

/// The threads that share `warp` memory on a target that has no warps.
const USUAL_WARP: i128 = 32;

fn warp_allocations(body: &Body) -> IndexMap<Var, (Allocate, Span)> {
    let mut found = IndexMap::new();
    body.contains(&mut |stmt| {
        if let StmtKind::Allocate(node) = &stmt.kind
            && node.var.scope() == "warp"
        {
            found.insert(node.var.clone(), (node.clone(), stmt.span));
        }
        false
    });
    found
}

/// The pointer that replaces `var`.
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
    for (var, (_, span)) in
        warp_allocations(&function.body).into_iter().filter(|_| diagnostics.len() == earlier).collect::<Vec<_>>()
    {
        let error =
            Diagnostic::error(Code::Misplaced, span, format!("`{}` is `warp` memory outside any kernel", var.name));
        diagnostics.push(error.help("allocate it inside the outermost `T.launch_thread`"));
    }
}

fn lower(kernel: &Stmt, target: Option<&Target>, pointers: &mut Substitution) -> Result<Stmt, Vec<Diagnostic>> {
    let mut kernel = kernel.clone();
    for (var, (node, span)) in warp_allocations(&kernel.clone().into()) {
        let warp = warp_size(target.ok_or_else(|| vec![missing_target("`warp` memory", span)])?);
        let (new, pointer) = match warp.and_then(|warp| registers::spread(&kernel, &node, warp)) {
            Some(lowered) => lowered,
            None => share(&kernel, &node, warp.unwrap_or(USUAL_WARP), span)?,
        };
        pointers.insert(var, Expr::var(&pointer, span));
        kernel = new;
    }
    Ok(kernel)
}

/// Gives each warp a part of one allocation of shared memory.
fn share(kernel: &Stmt, node: &Allocate, warp: i128, span: Span) -> Result<(Stmt, Var), Vec<Diagnostic>> {
    let (shape, pointer) = (block_shape(kernel), moved(node, "shared"));
    let threads = build::product(&shape).as_int().filter(|threads| (1..=1 << 16).contains(threads));
    let Some((threads, size)) =
        threads.zip(build::product(&node.extents).as_int().filter(|size| (0..1 << 19).contains(size)))
    else {
        let message =
            format!("`{}` cannot be lowered, since its size or its block's is not a small constant", node.var.name);
        return Err(vec![Diagnostic::error(Code::Unsupported, span, message)]);
    };
    let warps = (threads + warp - 1) / warp;
    let (indices, buffers, failure) = Default::default();
    let mut sharer = Sharer { node, pointer: &pointer, shape, warp, warps, size, indices, buffers, failure };
    let body = sharer.body(&kernel.clone().into());
    if let Some((at, why)) = sharer.failure {
        let error =
            Diagnostic::error(Code::Unsupported, at.or(span), format!("`{}` cannot be lowered: {why}", node.var.name));
        return Err(vec![error.help("make it `shared` memory")]);
    }
    let policy = Policy { scope: "shared", guards: &|memory| *memory == pointer, is_generous: false, merged: None };
    Ok((barriers::insert(&body[0], &Origins::default(), policy)?, pointer.clone()))
}

struct Sharer<'s> {
    node: &'s Allocate,
    pointer: &'s Var,
    shape: [Expr; 3],
    warp: i128,
    warps: i128,
    /// The elements that each warp has.
    size: i128,
    /// The current thread's index along each axis that has been launched.
    indices: FxHashMap<usize, Expr>,
    buffers: BufferVersions,
    failure: Option<(Span, &'static str)>,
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
        if buffer.data != self.node.var || self.warps == 1 {
            return None;
        }
        let Some(thread) = self.thread().filter(|_| is_flat(buffer) && buffer.dtype == self.node.dtype) else {
            self.failure.get_or_insert((index.span, "this access is not flat, or not inside every launch of threads"));
            return None;
        };
        let first = build::binary(BinOp::FloorDiv, thread, emit::int(self.warp)) * self.size;
        Some(shifted(index, |index| first + index))
    }
}

impl Rewrite for Sharer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if matches!(&stmt.kind, StmtKind::Allocate(node) if node.var == self.node.var) {
            let (var, extents) = (self.pointer.clone(), vec![emit::int(self.size) * self.warps]);
            return out.push(Stmt::new(StmtKind::Allocate(Allocate { var, extents, ..self.node.clone() }), stmt.span));
        }
        let outer = self.indices.clone();
        if let Some((var, tag, range, _)) = launched(stmt) {
            self.indices.extend(thread_axis(tag).map(|axis| (axis, Expr::var(var, stmt.span) - range.min)));
        }
        out.push(reindex_stmt(self, stmt));
        self.indices = outer;
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if expr.as_var() == Some(&self.node.var) {
            self.failure.get_or_insert((expr.span, "it is handed to a call that cannot be redirected"));
        }
        reindex_expr(self, expr)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        if *var == self.node.var { self.pointer } else { var }.clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }
}
