//! InjectPTXAsyncCopy: turns the copies into shared memory in an `async_scope` into `T.ptx_cp_async`.

use crate::base::Span;
use crate::base::pass::{Pass, PassOver};
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, branch_of};
use crate::tir::ir::*;
use crate::tir::passes::reindex::is_flat;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

pub static INJECT_PTX_ASYNC_COPY: PassOver<Function> = Pass {
    level: 1,
    details: "It replaces a store to shared memory of 4, 8 or 16 contiguous, aligned bytes of global memory, or of \
        `T.if_then_else` of those and zero. Other stores stay as they are, and the attribute is removed. The offsets \
        of the call count the elements of its pointers.",
    ..Pass::new(
        "InjectPTXAsyncCopy",
        "Turns the copies in an `async_scope` into `T.ptx_cp_async`.",
        |function, _, _| run(function),
    )
};

fn is_async(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Attr(attr) if &*attr.key == "async_scope")
}

pub fn run(function: &mut Function) {
    if function.body.contains(&mut is_async) {
        function.body = Injector::default().body(&function.body);
    }
}

#[derive(Default)]
struct Injector {
    analyzer: Analyzer,
    is_inside: bool,
}

/// The first index, if the lanes of `index` are neighbours.
fn start(index: &Expr) -> Option<Expr> {
    match &index.kind {
        _ if index.dtype.is_scalar() => Some(index.clone()),
        ExprKind::Ramp { base, stride } if stride.as_int() == Some(1) && base.dtype.is_scalar() => Some(base.clone()),
        ExprKind::Binary(BinOp::Add, lanes, shift) => match &shift.kind {
            ExprKind::Broadcast(shift) if shift.dtype.is_scalar() => {
                Some(index.descend(|| start(lanes))? + shift.clone())
            }
            _ => None,
        },
        _ => None,
    }
}

fn is_all_zero_bits(value: &Expr) -> bool {
    value.lane().as_scalar().is_some_and(|number| number.as_f64().to_bits() == 0)
}

impl Injector {
    /// The pointer, and an offset in its own elements, if the access is one aligned run of bytes.
    fn place(&self, access: &Access, span: Span) -> Option<[Expr; 2]> {
        let (buffer, [index]) = (&access.buffer, &access.indices[..]) else { return None };
        let Type::Pointer { element, .. } = buffer.data.ty else { return None };
        let (start, step) = (start(index)?, element.bytes().max(1));
        let is_plain = is_flat(buffer) && buffer.elem_offset.as_int() == Some(0) && access.predicate.is_none();
        (is_plain && buffer.dtype.bytes() % step == 0 && self.analyzer.divides(&start, index.dtype.lanes.count.into()))
            .then(|| [Expr::var(&buffer.data, span), start * (buffer.dtype.bytes() / step)])
    }

    fn copy(&self, to: &Access, value: &Expr, span: Span) -> Option<Expr> {
        let (source, condition) = match branch_of(value) {
            Some([condition, source, zero]) if is_all_zero_bits(zero) && condition.dtype.is_scalar() => {
                (source, Some(condition))
            }
            _ => (value, None),
        };
        let ExprKind::Load(from) = &source.kind else { return None };
        let (dtype, bytes) = (value.dtype, value.dtype.bytes());
        let is_possible = matches!(bytes, 4 | 8 | 16) && dtype.bits >= 8 && !dtype.lanes.scalable;
        if !is_possible || !to.buffer.scope().starts_with("shared") || from.buffer.scope() != "global" {
            return None;
        }
        let places = self.place(to, span)?.into_iter().chain(self.place(from, source.span)?);
        let args = places.chain([crate::tir::emit::int(bytes)]).chain(condition.cloned()).collect();
        Some(Expr::intrinsic(Intrinsic::PtxCpAsync, args, to.buffer.dtype, span))
    }
}

impl Rewrite for Injector {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Attr(attr) if is_async(stmt) => {
                let outer = std::mem::replace(&mut self.is_inside, true);
                out.splice(&self.body(&attr.body));
                self.is_inside = outer;
            }
            StmtKind::Store { access, value, .. } if self.is_inside => {
                let copy = self.copy(access, value, stmt.span);
                out.push(copy.map_or(stmt.clone(), |copy| Stmt::new(StmtKind::Evaluate(copy), stmt.span)));
            }
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
