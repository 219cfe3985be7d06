//! The statements that every form is made of.

use crate::base::{DType, Span};
use crate::tir::ir::*;
use crate::tir::size::Size;
use crate::tir::stage::Stage;
use crate::tir::stage::values::{self, int};
use crate::tir::{build, emit};

/// A buffer over new memory.
pub fn temporary(name: &str, dtype: DType, shape: &[Size], scope: &str, span: Span) -> Buffer {
    let data = Var::new(name, Type::pointer(dtype.stored(), scope), span);
    BufferData::new(name.into(), data, dtype, values::exprs(shape), span).into()
}

/// The statements that give a temporary its memory.
pub fn declare(buffer: &Buffer) -> [Stmt; 2] {
    let count = build::product(&buffer.shape).as_int();
    let extents = count.map_or_else(|| buffer.shape.clone(), |count| vec![int(count.max(1))]);
    let (var, dtype) = (buffer.data.clone(), buffer.dtype.stored());
    let node = Allocate { var, dtype, extents, condition: Expr::bool(true), annotations: Attrs::new() };
    [StmtKind::Allocate(node), StmtKind::DeclBuffer(buffer.clone())].map(|kind| Stmt::new(kind, buffer.span))
}

pub fn declared(buffer: &Buffer) -> Body {
    declare(buffer).into_iter().collect()
}

/// The bodies one after another. What one declares lasts to the end of the last.
pub fn join(bodies: impl IntoIterator<Item = Body>) -> Body {
    bodies.into_iter().flat_map(|body| body.to_vec()).collect()
}

/// A loop around what `body` makes of its variable. One of a single iteration is left out, unless it is a launch.
pub fn repeat(name: &str, extent: Expr, kind: ForKind, span: Span, body: impl FnOnce(Expr) -> Body) -> Body {
    if extent.as_int() == Some(1) && !matches!(kind, ForKind::Thread(_)) {
        return body(int(0));
    }
    let var = Var::new(name, Type::Prim(DType::INT32), span);
    let (body, range) = (body(Expr::var(&var, span)), Range::from_extent(extent));
    Stmt::new(StmtKind::For(For { var, range, kind, annotations: Attrs::new(), body }), span).into()
}

pub fn when(condition: Expr, then: Body, span: Span) -> Body {
    match condition.as_int() {
        Some(0) => Body::default(),
        Some(_) => then,
        None => emit::when(condition, then, span).into(),
    }
}

/// Whether `position` is under `count`, where it ranges over `count` rounded up to a multiple of `step`.
pub fn is_below(position: &Expr, count: &Size, step: i128) -> Expr {
    if count.floor_mod(step) == 0 { Expr::bool(true) } else { values::index(BinOp::Lt, position, count) }
}

/// `count / size`, rounded up. Unlike `(count + size - 1) / size`, it cannot overflow.
pub fn blocks_of(count: &Expr, size: i128) -> Expr {
    if size == 1 { count.clone() } else { values::quotient(&(count.clone() - 1), size) + 1 }
}

pub fn element(buffer: &Buffer, indices: &[Expr]) -> Access {
    Access { buffer: buffer.clone(), indices: indices.into(), predicate: None }
}

pub fn load(buffer: &Buffer, indices: &[Expr]) -> Expr {
    emit::load(element(buffer, indices), buffer.span)
}

pub fn store(buffer: &Buffer, indices: &[Expr], value: Expr) -> Body {
    emit::store(element(buffer, indices), values::cast(value, buffer.dtype), buffer.span).into()
}

/// Stores one element of a stage. `known` gives an expression of the stage the values of its variables.
pub fn finish(stage: &Stage, mut known: impl FnMut(&Expr) -> Expr) -> Body {
    store(&stage.buffer, &Vec::from_iter(stage.place.iter().map(&mut known)), known(&stage.value))
}
