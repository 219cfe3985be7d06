//! Spreads allocations of `warp` memory over the registers of the threads along `threadIdx.x`.
//!
//! The elements are dealt to the threads in runs. A thread may write only its own, and reads
//! another's with a shuffle.

use super::warp_memory::moved;
use crate::base::{DType, Span};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::memory::base_pointer;
use crate::tir::analysis::tensor_cores::{Call, Fragments, Holder, Operand};
use crate::tir::analysis::uniform::{Uniformity, block_shape, thread_axis};
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, branch_of};
use crate::tir::emit::int;
use crate::tir::ir::*;
use crate::tir::passes::reindex::{is_flat, shifted};
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// The lengths of a run that make sense.
const RUNS: std::ops::Range<i128> = 1..1 << 20;

/// The new kernel, and the new pointer for each of `nodes` whose accesses can all be made this way.
pub fn spread(kernel: &Stmt, nodes: &[&Allocate], warp: i128) -> Option<(Stmt, Vec<(Var, Var)>)> {
    let shape = block_shape(kernel);
    let width = shape[0].as_int().filter(|&width| width > 1 && warp % width == 0)?;
    let is_alone = width == warp || shape[1..].iter().all(|size| size.as_int() == Some(1));
    let memory = |node: &&Allocate| {
        (node.var.clone(), WarpAllocation { dtype: node.dtype, pointer: moved(node, "local"), run: None, row: None })
    };
    let mut spreader = Spreader {
        memories: nodes.iter().map(memory).collect(),
        failed: FxHashSet::default(),
        width,
        warp,
        along_x: Uniformity::along(kernel, [true, false, false]),
        between_rows: (!is_alone).then(|| Uniformity::along(kernel, [false, true, true])),
        thread: None,
        is_divergent: false,
        analyzer: Analyzer::default(),
        buffers: BufferVersions::default(),
    };
    // The first walk only learns the length of each run, from the first store or fragment.
    let body = Body::from(kernel.clone());
    spreader.body(&body);
    spreader.memories.retain(|_, memory| memory.run.is_some());
    while !spreader.memories.is_empty() {
        spreader.failed.clear();
        spreader.memories.values_mut().for_each(|memory| memory.row = None);
        let new = spreader.body(&body);
        if spreader.failed.is_empty() {
            return Some((
                new[0].clone(),
                spreader.memories.into_iter().map(|(var, memory)| (var, memory.pointer)).collect(),
            ));
        }
        spreader.memories.retain(|var, _| !spreader.failed.contains(var));
    }
    None
}

/// One allocation that is being spread.
struct WarpAllocation {
    dtype: DType,
    pointer: Var,
    /// How many neighbouring elements one thread holds.
    run: Option<i128>,
    /// The part of every index that depends on the row.
    row: Option<Vec<(Expr, i128)>>,
}

struct Spreader {
    /// The allocations that are being spread, keyed by their old pointers.
    memories: FxHashMap<Var, WarpAllocation>,
    failed: FxHashSet<Var>,
    /// The threads along `x`.
    width: i128,
    warp: i128,
    along_x: Uniformity,
    /// If a warp has several rows of threads, what differs between them. A shuffle stays in its row.
    between_rows: Option<Uniformity>,
    thread: Option<Expr>,
    is_divergent: bool,
    analyzer: Analyzer,
    buffers: BufferVersions,
}

impl Spreader {
    /// The access to a thread's own registers, and which thread's they are if not the current one's.
    fn split(&mut self, access: &Access, is_write: bool) -> Option<(Access, Option<Expr>)> {
        let buffer = &access.buffer;
        let is_plain = is_flat(buffer)
            && buffer.dtype == self.memories.get(&buffer.data)?.dtype
            && buffer.elem_offset.as_int() == Some(0);
        let index = self.expr(access.indices.first().filter(|_| is_plain && access.predicate.is_none())?);
        let (thread, lanes) = (self.thread.clone()?, i128::from(index.dtype.lanes.count));
        let start = match &index.kind {
            ExprKind::Ramp { base, stride } if stride.as_int() == Some(1) => base,
            _ => Some(&index).filter(|index| index.dtype.is_scalar())?,
        };
        let start = self.analyzer.simplify(start);
        let terms = Linear::of(&start);
        let memory = self.memories.get_mut(&buffer.data)?;
        if is_write && memory.run.is_none() {
            memory.run = terms.coefficient(&thread).filter(|run| RUNS.contains(run));
        }
        let run = memory.run.filter(|run| run % lanes == 0 && self.analyzer.divides(&start, lanes))?;
        if let Some(rows) = &self.between_rows {
            let row: Vec<_> = terms.terms.into_iter().filter(|(atom, _)| !rows.agrees_on(atom)).collect();
            (*memory.row.get_or_insert_with(|| row.clone()) == row).then_some(())?;
        }
        let (register, owner) = self.deal(&start, run);
        let is_own = self.analyzer.proves(&build::binary(BinOp::Eq, owner.clone(), thread));
        let register = register.map(|register| shifted(&index, |_| register))?;
        Some((
            Access { buffer: self.buffer(buffer), indices: [register].into(), predicate: None },
            (!is_own).then_some(owner),
        ))
    }

    /// The register that holds an element, if that is the same in every thread, and whose it is.
    fn deal(&mut self, index: &Expr, run: i128) -> (Option<Expr>, Expr) {
        let part = |op, value: &Expr, by| build::binary(op, value.clone(), int(by));
        let round = run * self.width;
        let register = part(BinOp::FloorDiv, index, round) * run + part(BinOp::FloorMod, index, run);
        let register = Some(self.analyzer.simplify(&register)).filter(|register| self.along_x.agrees_on(register));
        (register, self.analyzer.simplify(&part(BinOp::FloorDiv, &part(BinOp::FloorMod, index, round), run)))
    }

    /// The arguments of a call of the tensor cores, which takes its registers as a pointer and then an offset.
    fn fragments(&mut self, call: &Expr, args: &[Expr]) -> Vec<Expr> {
        let stmt = Stmt::new(StmtKind::Evaluate(call.clone()), call.span);
        let operands = Call::of(&stmt, &Fragments::default()).and_then(Result::ok).map(|call| call.operands);
        let (mut new, mut rest) = (Vec::new(), args.iter());
        while let Some(arg) = rest.next() {
            let Some(var) = arg.as_var().filter(|var| self.memories.contains_key(var)) else {
                new.push(self.expr(arg));
                continue;
            };
            let register = rest.next().and_then(|offset| {
                let mut known = operands.iter().flatten();
                self.fragment(var, offset, known.find(|own| own.pointer.same(arg) && own.offset.same(offset)))
            });
            new.extend([Expr::var(&self.use_var(var), arg.span), self.or_fail(var, register, arg)]);
        }
        new
    }

    /// The register at which a lane's part of an operand starts, if all of that part is in its own registers. Of a
    /// call that irc cannot run there is no `operand`, and only the first element is known.
    fn fragment(&mut self, var: &Var, offset: &Expr, operand: Option<&Operand>) -> Option<Expr> {
        let offset = self.analyzer.simplify(Some(offset).filter(|offset| offset.dtype.is_integer())?);
        let count = operand.map_or(1, |operand| (operand.row_bytes() + operand.step - 1) / operand.step);
        let (own, owner) = match operand.map(|operand| operand.holder) {
            Some(Holder::Warp) => (Some(count), int(0)),
            _ => (Linear::of(&offset).coefficient(self.thread.as_ref()?), self.thread.clone()?),
        };
        let memory = self.memories.get_mut(var)?;
        memory.run = memory.run.or(own.filter(|run| RUNS.contains(run)));
        let run = memory.run?;
        let (register, holder) = self.deal(&offset, run);
        let within = build::binary(BinOp::FloorMod, offset, int(run));
        let is_own = own == Some(run)
            && self.analyzer.proves(&build::binary(BinOp::Eq, holder, owner))
            && self.analyzer.proves(&build::binary(BinOp::Le, within, int(run - count)));
        register.filter(|_| operand.is_none() || is_own && self.width == self.warp)
    }

    fn load(&mut self, access: &Access, dtype: DType, span: Span) -> Option<Expr> {
        let (access, owner) = self.split(access, false)?;
        let load = Expr::new(ExprKind::Load(access), dtype, span);
        let Some(owner) = owner else { return Some(load) };
        // The owner must run the shuffle too.
        (!self.is_divergent && dtype.is_scalar()).then(|| {
            let mask = Expr::intrinsic(Intrinsic::WarpActivemask, Vec::new(), DType::UINT32, span);
            Expr::intrinsic(
                Intrinsic::WarpShuffle,
                vec![mask, load, owner, int(self.width), int(self.warp)],
                dtype,
                span,
            )
        })
    }

    fn allocation(&self, node: &Allocate) -> Option<StmtKind> {
        let WarpAllocation { pointer, run, .. } = self.memories.get(&node.var)?;
        let (size, run) = (build::product(&node.extents).as_int().filter(|size| (0..1 << 30).contains(size))?, (*run)?);
        let rounds = (size + run * self.width - 1) / (run * self.width);
        let extents = vec![int(rounds) * run];
        Some(StmtKind::Allocate(Allocate { var: pointer.clone(), extents, ..node.clone() }))
    }

    fn or_fail<T: Clone>(&mut self, memory: &Var, new: Option<T>, old: &T) -> T {
        self.failed.extend(new.is_none().then(|| memory.clone()));
        new.unwrap_or_else(|| old.clone())
    }
}

impl Rewrite for Spreader {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let (memory, kind) = match &stmt.kind {
            StmtKind::Allocate(node) if self.memories.contains_key(&node.var) => (&node.var, self.allocation(node)),
            StmtKind::Store { access, value, target } if self.memories.contains_key(&access.buffer.data) => {
                let value = self.expr(value);
                let own = self.split(access, true).filter(|(_, owner)| owner.is_none());
                (&access.buffer.data, own.map(|(access, _)| StmtKind::Store { access, value, target: *target }))
            }
            _ => {
                let outer = (self.thread.clone(), self.is_divergent);
                if let Some((var, _, range, _)) = launched(stmt).filter(|(_, tag, ..)| thread_axis(tag) == Some(0)) {
                    self.thread = Some(Expr::var(var, stmt.span) - range.min);
                }
                self.is_divergent |= self.along_x.divergence(stmt, &mut self.analyzer).is_some();
                out.push(rewrite_stmt(self, stmt));
                (self.thread, self.is_divergent) = outer;
                return;
            }
        };
        out.push(self.or_fail(memory, kind.map(|kind| Stmt::new(kind, stmt.span)), stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        use Intrinsic::{MmaFill, MmaStore, PtxLdmatrix, PtxMma, PtxMmaSp};
        let is_pointer = expr.as_var().is_some() || expr.as_call_to(Intrinsic::AddressOf).is_some();
        self.failed.extend(base_pointer(expr).filter(|var| is_pointer && self.memories.contains_key(var)).cloned());
        let condition = match &expr.kind {
            ExprKind::Call {
                callee: Callee::Intrinsic(intrinsic @ (PtxMma | PtxMmaSp | PtxLdmatrix | MmaFill | MmaStore)),
                args,
            } => {
                let args = expr.descend(|| self.fragments(expr, args));
                return Expr::intrinsic(*intrinsic, args, expr.dtype, expr.span);
            }
            ExprKind::Load(access) if self.memories.contains_key(&access.buffer.data) => {
                let load = expr.descend(|| self.load(access, expr.dtype, expr.span));
                return self.or_fail(&access.buffer.data, load, expr);
            }
            ExprKind::Select { condition, .. } | ExprKind::Binary(BinOp::And | BinOp::Or, condition, _) => {
                Some(condition)
            }
            _ => branch_of(expr).map(|[condition, ..]| condition),
        };
        let outer = self.is_divergent;
        self.is_divergent = outer || condition.is_some_and(|condition| !self.along_x.agrees_on(condition));
        let new = rewrite_expr(self, expr);
        self.is_divergent = outer;
        new
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.memories.get(var).map_or(var, |memory| &memory.pointer).clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
