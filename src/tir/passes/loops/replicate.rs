//! Gives each of the iterations that run side by side its own copy of an allocation.

use crate::base::DType;
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::passes::reindex::{Reindex, is_flat, reindex_expr, reindex_stmt, shifted};
use crate::tir::rewrite::Rewrite;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub enum Layout {
    /// The copies of one element are neighbours, as the lanes of a vector are.
    Interleaved,
    /// One whole copy follows another.
    Consecutive,
}

/// `body` with `count` copies of each chosen allocation in it, of which it uses copy number `copy`.
/// It gives nothing unless they are all flat, of constant size, and reached in ways that can be redirected.
pub fn replicate(body: &Body, chosen: &dyn Fn(&Var) -> bool, copy: Expr, count: i128, layout: Layout) -> Option<Body> {
    let (originals, buffers) = Default::default();
    let mut copier = Copier { chosen, copy, count, layout, originals, buffers, has_failed: false };
    Some(copier.body(body)).filter(|_| !copier.has_failed)
}

struct Copier<'c> {
    chosen: &'c dyn Fn(&Var) -> bool,
    copy: Expr,
    count: i128,
    layout: Layout,
    /// The type and the number of the elements in one copy.
    originals: FxHashMap<Var, (DType, i128)>,
    buffers: FxHashMap<Buffer, Buffer>,
    has_failed: bool,
}

impl Copier<'_> {
    fn in_own_copy(&self, index: &Expr, size: i128) -> Expr {
        match self.layout {
            Layout::Interleaved => index.clone() * self.count + self.copy.clone(),
            Layout::Consecutive => {
                shifted(index, |start| Analyzer::default().simplify(&(start + self.copy.clone() * size)))
            }
        }
    }

    fn grown(&self, size: &Expr, elements: i128) -> Option<Expr> {
        let total = elements.checked_mul(self.count).filter(|total| size.dtype.int_range().contains(total))?;
        Some(Expr::int(total, size.dtype).at(size.span))
    }
}

impl Reindex for Copier<'_> {
    fn index(&mut self, buffer: &Buffer, index: &Expr) -> Option<Expr> {
        let &(_, size) = self.originals.get(&buffer.data)?;
        Some(self.in_own_copy(index, size))
    }
}

impl Rewrite for Copier<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Allocate(node) if (self.chosen)(&node.var) => {
                let [size] = &node.extents[..] else { return self.has_failed = true };
                let sizes = size.as_int().and_then(|elements| Some((elements, self.grown(size, elements)?)));
                let Some((elements, total)) = sizes else { return self.has_failed = true };
                self.originals.insert(node.var.clone(), (node.dtype, elements));
                out.push(Stmt::new(StmtKind::Allocate(Allocate { extents: vec![total], ..node.clone() }), stmt.span));
            }
            _ => out.push(reindex_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let original = |pointer: &Expr| pointer.as_var().and_then(|var| self.originals.get(var)).copied();
        match (self.layout, expr.as_call_to(Intrinsic::AccessPtr), expr.as_call_to(Intrinsic::AddressOf)) {
            (Layout::Consecutive, Some([element, pointer, offset, extent, mask]), _) => {
                if let Some((_, size)) = original(pointer).filter(|(dtype, _)| *dtype == element.dtype) {
                    let offset = expr.descend(|| self.expr(offset));
                    let args = [element, pointer, &self.in_own_copy(&offset, size), extent, mask];
                    return Expr::intrinsic(Intrinsic::AccessPtr, args.map(Expr::clone).into(), expr.dtype, expr.span);
                }
            }
            (Layout::Interleaved, _, Some([element])) => {
                self.has_failed |=
                    matches!(&element.kind, ExprKind::Load(access) if self.originals.contains_key(&access.buffer.data));
            }
            _ => self.has_failed |= original(expr).is_some(),
        }
        reindex_expr(self, expr)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let Some(&(dtype, size)) = self.originals.get(&buffer.data) else { return buffer.clone() };
        let fits = is_flat(buffer) && buffer.dtype == dtype && buffer.elem_offset.as_int() == Some(0);
        let Some(total) = fits.then(|| self.grown(&buffer.shape[0], size)).flatten() else {
            self.has_failed = true;
            return buffer.clone();
        };
        let grown = || BufferData { shape: vec![total], ..BufferData::clone(buffer) }.into();
        self.buffers.entry(buffer.clone()).or_insert_with(grown).clone()
    }
}
