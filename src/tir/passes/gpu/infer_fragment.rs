//! InferFragment: marks each allocation of wmma fragments with the shape and the layout that its calls use.

use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic};
use crate::tir::analysis::tensor_cores::{Call, Fragments, Shape};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use rustc_hash::FxHashSet;

pub static INFER_FRAGMENT: PassOver<Function> = Pass {
    details: "The marks are the attributes `fragment_shape` and `fragment_layout` ahead of the allocation, or in the \
        newer dialect its annotations. An allocation that has them is left alone. It is an error for the calls that \
        use a fragment to disagree on its shape, or on a multiplicand's layout.",
    needs: "no blocks, since only an allocation is marked",
    ..Pass::new("InferFragment", "Marks each wmma fragment with its shape and layout.", |function, _, diagnostics| {
        run(function, diagnostics)
    })
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let (fragments, mut marked) = (Fragments::of(function), FxHashSet::default());
    if fragments.is_empty() {
        return;
    }
    function.body.for_each(|stmt| {
        // A shape that irc cannot run is still one that a fragment can be marked with.
        let error = Call::of(stmt, &fragments).and_then(Result::err);
        diagnostics.extend(error.filter(|error| error.code != Code::Unsupported));
        marked.extend(match &stmt.kind {
            StmtKind::Attr(Attr { node: Value::Expr(node), key, .. }) if &**key == key::FRAGMENT_SHAPE => {
                node.as_var().cloned()
            }
            StmtKind::Allocate(node) if node.annotations.contains_key(key::FRAGMENT_SHAPE) => Some(node.var.clone()),
            _ => None,
        });
    });
    function.body = Marker { fragments, marked }.body(&function.body);
}

struct Marker {
    fragments: Fragments,
    marked: FxHashSet<Var>,
}

impl Marker {
    /// `rest`, which `first` starts, under the marks that `first` needs, if it needs any.
    fn with_marks(&self, first: &Stmt, rest: impl FnOnce() -> Body) -> Option<Stmt> {
        let StmtKind::Allocate(Allocate { var, .. }) = &first.kind else { return None };
        let fragment = self.fragments.get(var).filter(|_| !self.marked.contains(var))?;
        let mark = |key: &str, value: &str, body: Body| {
            let (node, value) = (Value::Expr(Expr::var(var, first.span)), Expr::string(value, first.span));
            Stmt::new(StmtKind::Attr(Attr { node, key: key.into(), value, body }), first.span)
        };
        let Shape { m, n, k } = fragment.shape;
        let shaped = mark(key::FRAGMENT_SHAPE, &format!("{m}, {n}, {k}"), rest());
        Some(
            fragment
                .layout
                .iter()
                .fold(shaped, |inner, layout| mark(key::FRAGMENT_LAYOUT, layout.name(), inner.into())),
        )
    }
}

impl Rewrite for Marker {
    /// An allocation lasts to the end of its body, so its marks go around all of that.
    fn body(&mut self, body: &Body) -> Body {
        let mut reversed: Vec<Stmt> = Vec::new();
        for stmt in body.iter().rev() {
            reversed.push(crate::base::with_stack(|| rewrite_stmt(self, stmt)));
            let marked = self.with_marks(stmt, || reversed.drain(..).rev().collect());
            reversed.extend(marked);
        }
        reversed.into_iter().rev().collect()
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
