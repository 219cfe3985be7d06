//! Spreads one allocation of `warp` memory over the registers of the threads along `threadIdx.x`.
//!
//! The elements are dealt to the threads in runs. A thread may write only its own, and reads
//! another's with a shuffle.

use super::kernels::launched;
use super::warp_memory::moved;
use crate::arith::{Analyzer, Linear};
use crate::base::{DType, Span};
use crate::tir::analysis::uniform::{Uniformity, block_shape, thread_axis};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, branch_of};
use crate::tir::emit::int;
use crate::tir::ir::*;
use crate::tir::passes::storage::reindex::{is_flat, shifted};
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_stmt};

/// The lengths of a run that make sense.
const RUNS: std::ops::Range<i128> = 1..1 << 20;

/// The new kernel and the new pointer. It gives nothing if some access cannot be made this way.
pub fn spread(kernel: &Stmt, node: &Allocate, warp: i128) -> Option<(Stmt, Var)> {
    let shape = block_shape(kernel);
    let width = shape[0].as_int().filter(|&width| width > 1 && warp % width == 0)?;
    let is_alone = width == warp || shape[1..].iter().all(|size| size.as_int() == Some(1));
    let spreader = |run| Spreader {
        node,
        pointer: moved(node, "local"),
        width,
        warp,
        run,
        along_x: Uniformity::along(kernel, [true, false, false]),
        between_rows: (!is_alone).then(|| Uniformity::along(kernel, [false, true, true])),
        row: None,
        thread: None,
        is_divergent: false,
        analyzer: Analyzer::default(),
        buffers: BufferVersions::default(),
        has_failed: false,
    };
    // The first walk only learns the length of a run, from the first store or fragment.
    let (body, mut first) = (Body::from(kernel.clone()), spreader(None));
    first.body(&body);
    let mut second = spreader(Some(first.run?));
    let new = second.body(&body);
    (!second.has_failed).then(|| (new[0].clone(), second.pointer))
}

struct Spreader<'s> {
    node: &'s Allocate,
    pointer: Var,
    /// The threads along `x`.
    width: i128,
    warp: i128,
    /// How many neighbouring elements one thread holds.
    run: Option<i128>,
    along_x: Uniformity,
    /// If a warp has several rows of threads, what differs between them. A shuffle stays in its row.
    between_rows: Option<Uniformity>,
    /// The part of every index that depends on the row.
    row: Option<Vec<(Expr, i128)>>,
    thread: Option<Expr>,
    is_divergent: bool,
    analyzer: Analyzer,
    buffers: BufferVersions,
    has_failed: bool,
}

impl Spreader<'_> {
    /// The access to a thread's own registers, and which thread's they are if not the current one's.
    fn split(&mut self, access: &Access, is_write: bool) -> Option<(Access, Option<Expr>)> {
        let buffer = &access.buffer;
        let is_plain = is_flat(buffer) && buffer.dtype == self.node.dtype && buffer.elem_offset.as_int() == Some(0);
        let index = self.expr(access.indices.first().filter(|_| is_plain && access.predicate.is_none())?);
        let (thread, lanes) = (self.thread.clone()?, i128::from(index.dtype.lanes.count));
        let start = match &index.kind {
            ExprKind::Ramp { base, stride } if stride.as_int() == Some(1) => base,
            _ => Some(&index).filter(|index| index.dtype.is_scalar())?,
        };
        let start = self.analyzer.simplify(start);
        let terms = Linear::of(&start);
        if is_write && self.run.is_none() {
            self.run = terms.coefficient(&thread).filter(|run| RUNS.contains(run));
        }
        let run = self.run.filter(|run| run % lanes == 0 && self.analyzer.divides(&start, lanes))?;
        if let Some(rows) = &self.between_rows {
            let row: Vec<_> = terms.terms.into_iter().filter(|(atom, _)| !rows.agrees_on(atom)).collect();
            (*self.row.get_or_insert_with(|| row.clone()) == row).then_some(())?;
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

    /// A call of the tensor cores, which takes each of its fragments as a pointer and then an offset.
    fn fragments(&mut self, intrinsic: Intrinsic, args: &[Expr]) -> Option<Vec<Expr>> {
        let (mut new, mut rest) = (Vec::new(), args.iter());
        while let Some(arg) = rest.next() {
            if arg.as_var() != Some(&self.node.var) {
                new.push(self.expr(arg));
                continue;
            }
            let offset = self.analyzer.simplify(rest.next().filter(|offset| offset.dtype.is_integer())?);
            let own = match intrinsic {
                Intrinsic::MmaFill => args[0].as_int(),
                _ => Linear::of(&offset).coefficient(self.thread.as_ref()?),
            };
            self.run = self.run.or(own.filter(|run| RUNS.contains(run)));
            let register = self.run.and_then(|run| self.deal(&offset, run).0);
            new.extend([Expr::var(&self.pointer, arg.span), self.or_fail(register, &offset)]);
        }
        Some(new)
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

    fn allocation(&self) -> Option<StmtKind> {
        let (size, run) =
            (build::product(&self.node.extents).as_int().filter(|size| (0..1 << 30).contains(size))?, self.run?);
        let rounds = (size + run * self.width - 1) / (run * self.width);
        let extents = vec![int(rounds) * run];
        Some(StmtKind::Allocate(Allocate { var: self.pointer.clone(), extents, ..self.node.clone() }))
    }

    fn or_fail<T: Clone>(&mut self, new: Option<T>, old: &T) -> T {
        self.has_failed |= new.is_none();
        new.unwrap_or_else(|| old.clone())
    }
}

impl Rewrite for Spreader<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let kind = match &stmt.kind {
            StmtKind::Allocate(node) if node.var == self.node.var => self.allocation(),
            StmtKind::Store { access, value, target } if access.buffer.data == self.node.var => {
                let value = self.expr(value);
                let own = self.split(access, true).filter(|(_, owner)| owner.is_none());
                own.map(|(access, _)| StmtKind::Store { access, value, target: *target })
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
        out.push(self.or_fail(kind.map(|kind| Stmt::new(kind, stmt.span)), stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        use Intrinsic::{MmaFill, MmaStore, PtxLdmatrix, PtxMma, PtxMmaSp};
        let is_own_load =
            |load: &Expr| matches!(&load.kind, ExprKind::Load(access) if access.buffer.data == self.node.var);
        let takes_address = matches!(expr.as_call_to(Intrinsic::AddressOf), Some([element]) if is_own_load(element));
        self.has_failed |= takes_address || expr.as_var() == Some(&self.node.var);
        let condition = match &expr.kind {
            ExprKind::Call {
                callee: Callee::Intrinsic(intrinsic @ (PtxMma | PtxMmaSp | PtxLdmatrix | MmaFill | MmaStore)),
                args,
            } => {
                let args = expr.descend(|| self.fragments(*intrinsic, args));
                return self.or_fail(args.map(|args| Expr::intrinsic(*intrinsic, args, expr.dtype, expr.span)), expr);
            }
            ExprKind::Load(access) if access.buffer.data == self.node.var => {
                let load = expr.descend(|| self.load(access, expr.dtype, expr.span));
                return self.or_fail(load, expr);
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
        if *var == self.node.var { &self.pointer } else { var }.clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
