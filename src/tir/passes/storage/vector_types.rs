//! Gives memory that is only ever accessed in whole, aligned vectors that vector as its element.

use crate::base::{DType, Span};
use crate::tir::analysis::memory::base_pointer;
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::Context;
use crate::tir::ir::*;
use crate::tir::passes::reindex::{Reindex, is_flat, reindex_expr, reindex_stmt};
use crate::tir::rewrite::Rewrite;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::FxHashMap;

pub fn run(function: &mut Function) {
    let mut uses = Uses::default();
    uses.body(&function.body);
    let widened = |(var, found): (Var, Found)| {
        let dtype = found.vector?;
        let pointer = Var::new(var.name.clone(), Type::pointer(dtype, var.scope()), var.span);
        Some((var, (pointer, dtype)))
    };
    let pointers: FxHashMap<_, _> = uses.candidates.into_iter().filter_map(widened).collect();
    if !pointers.is_empty() {
        function.body = Retyper { pointers, buffers: FxHashMap::default() }.body(&function.body);
    }
}

struct Found {
    element: DType,
    /// The number of elements that are allocated; `None` for a pointer that a let defines.
    size: Option<Expr>,
    vector: Option<DType>,
}

#[derive(Default)]
struct Uses {
    candidates: FxHashMap<Var, Found>,
    analyzer: Analyzer,
}

impl Uses {
    fn vector(&self, access: &Access, found: &Found) -> Option<DType> {
        let (buffer, [index]) = (&access.buffer, &access.indices[..]) else { return None };
        let ExprKind::Ramp { base, stride } = &index.kind else { return None };
        let (lanes, dtype) = (index.dtype.lanes, found.element.with_lanes(index.dtype.lanes));
        let is_plain = buffer.dtype == found.element && is_flat(buffer) && buffer.elem_offset.as_int() == Some(0);
        let is_aligned =
            [base].into_iter().chain(&found.size).all(|value| self.analyzer.divides(value, lanes.count.into()));
        let is_whole = stride.as_int() == Some(1) && access.predicate.is_none() && !lanes.scalable;
        (is_plain && is_aligned && is_whole && found.vector.is_none_or(|known| known == dtype)).then_some(dtype)
    }

    fn access(&mut self, access: &Access) {
        if let Some(found) = self.candidates.remove(&access.buffer.data)
            && let vector @ Some(_) = self.vector(access, &found)
        {
            self.candidates.insert(access.buffer.data.clone(), Found { vector, ..found });
        }
        access.indices.iter().chain(&access.predicate).for_each(|index| self.expr(index));
    }

    fn consider(&mut self, var: &Var, element: DType, size: Option<Expr>) {
        if element.is_scalar() && element.is_number() && !element.is_bool() {
            self.candidates.insert(var.clone(), Found { element, size, vector: None });
        }
    }
}

impl Visit for Uses {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Store { access, value, .. } => {
                self.expr(value);
                return self.access(access);
            }
            StmtKind::DeclBuffer(_) => return,
            StmtKind::Allocate(node) if node.extents.len() == 1 => {
                self.consider(&node.var, node.dtype, node.extents.first().cloned())
            }
            // A pointer into other memory need not be aligned.
            StmtKind::Let { var, value } if base_pointer(value).is_none() => {
                if let Type::Pointer { element, .. } = var.ty {
                    self.consider(var, element, None);
                }
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        match (&expr.kind, expr.as_call_to(Intrinsic::AddressOf)) {
            (ExprKind::Load(access), _) => expr.descend(|| self.access(access)),
            (_, Some([element])) => walk_expr(self, element),
            _ => walk_expr(self, expr),
        }
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.candidates.remove(var);
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.candidates.remove(&buffer.data);
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

struct Retyper {
    /// The new pointer and the vector type, by the old pointer.
    pointers: FxHashMap<Var, (Var, DType)>,
    buffers: FxHashMap<Buffer, Buffer>,
}

fn in_vectors(elements: &Expr, vector: DType) -> Expr {
    build::binary(BinOp::Div, elements.clone(), Expr::int(vector.lanes.count.into(), elements.dtype))
}

impl Reindex for Retyper {
    fn index(&mut self, buffer: &Buffer, index: &Expr) -> Option<Expr> {
        let ExprKind::Ramp { base, .. } = &index.kind else { return None };
        Some(in_vectors(base, self.pointers.get(&buffer.data)?.1))
    }
}

impl Rewrite for Retyper {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let widened = |node: &Allocate| {
            let (var, dtype) = self.pointers.get(&node.var)?.clone();
            Some(Allocate { var, dtype, extents: vec![in_vectors(&node.extents[0], dtype)], ..node.clone() })
        };
        let node = if let StmtKind::Allocate(node) = &stmt.kind { widened(node) } else { None };
        out.push(node.map_or_else(|| reindex_stmt(self, stmt), |node| Stmt::new(StmtKind::Allocate(node), stmt.span)));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        reindex_expr(self, expr)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.pointers.get(var).map_or(var, |(pointer, _)| pointer).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.use_var(var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let Some((data, dtype)) = self.pointers.get(&buffer.data).cloned() else { return buffer.clone() };
        let shape = buffer.shape.iter().map(|size| in_vectors(size, dtype)).collect();
        let widened = || BufferData { data, dtype, shape, ..BufferData::clone(buffer) }.into();
        self.buffers.entry(buffer.clone()).or_insert_with(widened).clone()
    }
}
