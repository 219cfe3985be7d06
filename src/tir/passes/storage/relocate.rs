//! Redirects every use of some allocations to places inside others.

use crate::base::DType;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit::int;
use crate::tir::ir::*;
use crate::tir::passes::reindex::{Reindex, is_flat, reindex_expr, reindex_stmt};
use crate::tir::rewrite::{BufferVersions, Rewrite};
use rustc_hash::FxHashMap;

/// The bits that one value takes in memory.
pub fn bits(dtype: DType) -> i128 {
    i128::from(if dtype.is_bool() { 8 } else { dtype.bits.max(1) }) * i128::from(dtype.lanes.count)
}

/// Where an index is written relative to the offset that is added to it. TVM's two passes differ.
#[derive(Clone, Copy)]
pub enum Order {
    OffsetFirst,
    IndexFirst,
}

struct Move {
    to: Var,
    bytes: Expr,
    /// The type and the number of the elements that were allocated.
    dtype: DType,
    count: Expr,
}

impl Move {
    /// The offset must be a multiple of the type's size.
    fn offset(&self, dtype: DType) -> Expr {
        match self.bytes.as_int() {
            Some(bytes) => Expr::int(bytes * 8 / bits(dtype), self.bytes.dtype),
            None if bits(dtype) < 8 => self.bytes.clone() * (8 / bits(dtype)),
            None => build::binary(BinOp::FloorDiv, self.bytes.clone(), int(bits(dtype) / 8)),
        }
    }

    fn is_shifted(&self) -> bool {
        self.bytes.as_int() != Some(0)
    }
}

pub struct Relocation {
    moves: FxHashMap<Var, Move>,
    order: Order,
    versions: BufferVersions,
    shifted: FxHashMap<Buffer, Buffer>,
}

impl Relocation {
    pub fn new(order: Order) -> Relocation {
        Relocation {
            moves: FxHashMap::default(),
            order,
            versions: BufferVersions::default(),
            shifted: FxHashMap::default(),
        }
    }

    /// Puts the memory of `node` at `bytes` after `to`.
    pub fn insert(&mut self, node: &Allocate, to: &Var, bytes: Expr) {
        if node.var != *to {
            let count = build::product(&node.extents);
            self.moves.insert(node.var.clone(), Move { to: to.clone(), bytes, dtype: node.dtype, count });
        }
    }

    pub fn apply(&mut self, body: &Body) -> Body {
        if self.moves.is_empty() { body.clone() } else { self.body(body) }
    }

    fn call(&mut self, expr: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Option<Expr> {
        let at = match intrinsic {
            Intrinsic::AccessPtr => 1,
            Intrinsic::PtxCpAsync | Intrinsic::PtxCpAsyncBulk => 0,
            _ => return None,
        };
        let (pointer, offset) = (args.get(at)?, args.get(at + 1)?);
        let place = self.moves.get(pointer.as_var()?)?;
        let (unit, factor) = match place.to.ty {
            _ if at == 1 => (args[0].dtype, 1),
            // A copy counts in the elements of its pointer.
            Type::Pointer { element, .. } if bits(place.dtype) % bits(element) == 0 => {
                (place.dtype, bits(place.dtype) / bits(element))
            }
            _ => return None,
        };
        let (to, start) = (Expr::var(&place.to, pointer.span), place.offset(unit));
        let offset = (start + self.expr(offset)) * factor;
        let rest = args[at + 2..].iter().map(|arg| self.expr(arg));
        let args = args[..at].iter().cloned().chain([to, offset]).chain(rest).collect();
        Some(Expr::intrinsic(intrinsic, args, expr.dtype, expr.span))
    }
}

impl Reindex for Relocation {
    fn index(&mut self, buffer: &Buffer, index: &Expr) -> Option<Expr> {
        let offset =
            self.moves.get(&buffer.data).filter(|place| place.is_shifted() && is_flat(buffer))?.offset(buffer.dtype);
        Some(match self.order {
            Order::OffsetFirst => offset + index.clone(),
            Order::IndexFirst => index.clone() + offset,
        })
    }
}

impl Rewrite for Relocation {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(match &stmt.kind {
            // A pragma is about the memory, and not about a place in it.
            StmtKind::Attr(attr @ Attr { node: Value::Expr(subject), .. }) if subject.dtype.is_handle() => {
                let subject =
                    subject.as_var().map_or(subject.clone(), |var| Expr::var(&self.use_var(var), subject.span));
                let (value, body) = (self.expr(&attr.value), self.body(&attr.body));
                Stmt::new(
                    StmtKind::Attr(Attr { node: Value::Expr(subject), key: attr.key.clone(), value, body }),
                    stmt.span,
                )
            }
            _ => reindex_stmt(self, stmt),
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } = &expr.kind
            && let Some(call) = expr.descend(|| self.call(expr, *intrinsic, args))
        {
            return call;
        }
        match expr
            .as_var()
            .and_then(|var| self.moves.get(var).filter(|place| place.is_shifted() || place.to.ty != var.ty))
        {
            Some(place) => {
                let element = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), place.dtype, expr.span);
                let args = vec![
                    element,
                    Expr::var(&place.to, expr.span),
                    place.offset(place.dtype),
                    place.count.clone(),
                    int(3),
                ];
                Expr::intrinsic(Intrinsic::AccessPtr, args, DType::HANDLE, expr.span)
            }
            None => reindex_expr(self, expr),
        }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.moves.get(var).map_or(var, |place| &place.to).clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let new = BufferVersions::rewrite(self, |this| &mut this.versions, buffer);
        let Some(place) = self.moves.get(&buffer.data).filter(|place| place.is_shifted() && !is_flat(buffer)) else {
            return new;
        };
        let elem_offset = new.elem_offset.clone() + place.offset(buffer.dtype);
        self.shifted
            .entry(new.clone())
            .or_insert_with(|| BufferData { elem_offset, ..BufferData::clone(&new) }.into())
            .clone()
    }
}
