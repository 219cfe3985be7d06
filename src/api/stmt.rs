//! Statements as a pass author sees them.

use super::expr::{Buffer, Expr, Var, access, wrapped};
use crate::base::Span;
use crate::tir::{build, ir};

/// A statement, which is cheap to clone.
#[derive(Clone, Debug)]
pub struct Stmt(pub(super) ir::Stmt);

/// What a [`Stmt`] does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StmtKind {
    /// Gives a variable its value, for the statements that follow in the same body.
    Let(Var, Expr),
    /// `buffer[indices] = value`.
    Store(Buffer, Vec<Expr>, Expr),
    /// Computes an expression for its effect.
    Evaluate(Expr),
    /// A branch, with its two bodies. Either may be empty.
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    /// A loop that has no annotations.
    For {
        /// It counts from `min`, in steps of 1.
        var: Var,
        /// The first value.
        min: Expr,
        /// The number of iterations.
        extent: Expr,
        /// How they run.
        kind: LoopKind,
        /// What each does.
        body: Vec<Stmt>,
    },
    /// Statements whose lets end with them, so that copies of one body can stand side by side.
    Scope(Vec<Stmt>),
}

/// How the iterations of a loop run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopKind {
    /// `range`.
    Serial,
    /// `T.parallel`.
    Parallel,
    /// `T.vectorized`.
    Vectorized,
    /// `T.unroll`.
    Unrolled,
    /// `T.thread_binding`, with a tag such as `threadIdx.x`.
    Thread(String),
}

impl Stmt {
    /// Nothing is checked here: a pass's whole result is, when the pass ends.
    pub fn new(kind: StmtKind) -> Stmt {
        let body = |stmts: Vec<Stmt>| stmts.into_iter().map(|stmt| stmt.0).collect::<ir::Body>();
        let kind = match kind {
            StmtKind::Let(var, value) => ir::StmtKind::Let { var: var.0, value: value.0 },
            StmtKind::Store(buffer, indices, value) => {
                ir::StmtKind::Store { access: access(buffer, indices), value: value.0, target: Span::NONE }
            }
            StmtKind::Evaluate(value) => ir::StmtKind::Evaluate(value.0),
            StmtKind::If(Expr(condition), then, otherwise) => {
                let otherwise = (!otherwise.is_empty()).then(|| body(otherwise));
                ir::StmtKind::If { condition, then: body(then), otherwise }
            }
            StmtKind::For { var: Var(var), min, extent, kind, body: stmts } => {
                let kind = match kind {
                    LoopKind::Serial => ir::ForKind::Serial,
                    LoopKind::Parallel => ir::ForKind::Parallel,
                    LoopKind::Vectorized => ir::ForKind::Vectorized,
                    LoopKind::Unrolled => ir::ForKind::Unrolled,
                    LoopKind::Thread(tag) => ir::ForKind::Thread(tag.into()),
                };
                let [min, extent] = [min, extent].map(|bound| build::cast(bound.0, var.dtype()));
                let (range, annotations) = (ir::Range { min, extent }, ir::Attrs::new());
                ir::StmtKind::For(ir::For { var, range, kind, annotations, body: body(stmts) })
            }
            StmtKind::Scope(stmts) => ir::StmtKind::Scope(body(stmts)),
        };
        Stmt(ir::Stmt::new(kind, Span::NONE))
    }

    /// It gives nothing for a form that [`StmtKind`] lacks, such as a block, a launch or an allocation. A pass still
    /// sees the statements and expressions inside one, and may keep, drop or wrap it.
    pub fn kind(&self) -> Option<StmtKind> {
        let body = |body: &ir::Body| body.iter().cloned().map(Stmt).collect::<Vec<_>>();
        let part = |part: &ir::Expr| Expr(part.clone());
        Some(match &self.0.kind {
            ir::StmtKind::Let { var, value } => StmtKind::Let(Var(var.clone()), part(value)),
            ir::StmtKind::Store { access: ir::Access { buffer, indices, predicate: None }, value, .. } => {
                StmtKind::Store(Buffer(buffer.clone()), wrapped(indices), part(value))
            }
            ir::StmtKind::Evaluate(value) => StmtKind::Evaluate(part(value)),
            ir::StmtKind::If { condition, then, otherwise } => {
                StmtKind::If(part(condition), body(then), otherwise.as_ref().map(body).unwrap_or_default())
            }
            ir::StmtKind::For(node) if node.annotations.is_empty() => StmtKind::For {
                var: Var(node.var.clone()),
                min: part(&node.range.min),
                extent: part(&node.range.extent),
                kind: match &node.kind {
                    ir::ForKind::Serial => LoopKind::Serial,
                    ir::ForKind::Parallel => LoopKind::Parallel,
                    ir::ForKind::Vectorized => LoopKind::Vectorized,
                    ir::ForKind::Unrolled => LoopKind::Unrolled,
                    ir::ForKind::Thread(tag) => LoopKind::Thread(tag.to_string()),
                },
                body: body(&node.body),
            },
            ir::StmtKind::Scope(stmts) => StmtKind::Scope(body(stmts)),
            _ => return None,
        })
    }
}
