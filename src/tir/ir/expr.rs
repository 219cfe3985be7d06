//! Expressions. The constructors here check nothing; those in `tir::build` check types.

use super::{BinOp, Buffer, Name, Var};
use crate::base::scalar::Scalar;
use crate::base::{DType, Span, with_stack};
use crate::tir::builtins::Intrinsic;
use std::sync::Arc;

/// An expression. `==` compares structure, with variables and buffers by identity and spans ignored.
#[derive(Clone)]
pub struct Expr(Arc<ExprNode>);

#[derive(Debug)]
pub struct ExprNode {
    pub kind: ExprKind,
    pub dtype: DType,
    pub span: Span,
    /// How many nodes it has as a tree. Sharing can make that far more than it takes in memory.
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[rustfmt::skip]
pub enum ExprKind {
    Int(i128),
    /// The value as it was written, which may be more precise than its type can hold.
    Float(f64),
    Str(Name),
    Var(Var),
    Cast(Expr),
    /// Both operands have the same type.
    Binary(BinOp, Expr, Expr),
    Not(Expr),
    /// Unlike `T.if_then_else`, it may evaluate both values.
    Select { condition: Expr, then: Expr, otherwise: Expr },
    Load(Access),
    /// `base`, `base + stride` and so on, for as many lanes as the type has.
    Ramp { base: Expr, stride: Expr },
    Broadcast(Expr),
    /// The lanes at `indices` of `vectors` laid end to end.
    Shuffle { vectors: Box<[Expr]>, indices: Box<[Expr]> },
    Let { var: Var, value: Expr, body: Expr },
    Call { callee: Callee, args: Box<[Expr]> },
}

/// The place that a load or a store touches. Only the last index may be a vector.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub buffer: Buffer,
    pub indices: Box<[Expr]>,
    /// The lanes to touch, if not all of them.
    pub predicate: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Callee {
    Intrinsic(Intrinsic),
    /// A function of the module.
    Function(Name),
}

/// An expression of at most this size is too shallow to use up the stack.
const SHALLOW: u32 = 16;

impl Expr {
    /// The largest [`ExprNode::size`] that is built from a user's program.
    pub const MAX_SIZE: u32 = 1 << 20;

    pub fn new(kind: ExprKind, dtype: DType, span: Span) -> Expr {
        let size = match &kind {
            ExprKind::Binary(_, a, b) => a.size.saturating_add(b.size).saturating_add(1),
            _ if kind.is_leaf() => 1,
            _ => kind.operands().fold(1, |size: u32, operand| size.saturating_add(operand.size)),
        };
        Expr(Arc::new(ExprNode { kind, dtype, span, size }))
    }

    pub fn int(value: i128, dtype: DType) -> Expr {
        Expr::new(ExprKind::Int(value), dtype, Span::NONE)
    }

    pub fn bool(value: bool) -> Expr {
        Expr::int(value.into(), DType::BOOL)
    }

    pub fn scalar(value: Scalar, dtype: DType, span: Span) -> Expr {
        let kind = match value {
            Scalar::Int(value) => ExprKind::Int(value),
            Scalar::Float(value) => ExprKind::Float(value),
        };
        Expr::new(kind, dtype, span)
    }

    pub fn string(text: impl Into<Name>, span: Span) -> Expr {
        Expr::new(ExprKind::Str(text.into()), DType::HANDLE, span)
    }

    pub fn var(var: &Var, span: Span) -> Expr {
        Expr::new(ExprKind::Var(var.clone()), var.dtype(), span)
    }

    /// `a` and `b` must have the same type.
    pub fn binary(op: BinOp, a: Expr, b: Expr, span: Span) -> Expr {
        let dtype = if op.is_comparison() { DType::BOOL.with_lanes(a.dtype.lanes) } else { a.dtype };
        Expr::new(ExprKind::Binary(op, a, b), dtype, span)
    }

    pub fn intrinsic(intrinsic: Intrinsic, args: Vec<Expr>, dtype: DType, span: Span) -> Expr {
        Expr::new(ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args: args.into() }, dtype, span)
    }

    /// [`with_stack`], for work that goes no deeper than this expression does.
    #[inline]
    pub fn descend<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.size <= SHALLOW { work() } else { with_stack(work) }
    }

    /// The same expression at another place in the source.
    pub fn at(&self, span: Span) -> Expr {
        if span == self.span { self.clone() } else { Expr::new(self.kind.clone(), self.dtype, span) }
    }

    /// Whether the two are one node, which is how a rewrite tells that nothing changed.
    pub fn same(&self, other: &Expr) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A key for this very node, which an equal one elsewhere does not share.
    pub fn address(&self) -> usize {
        std::ptr::from_ref::<ExprNode>(self).addr()
    }

    pub fn as_int(&self) -> Option<i128> {
        if let ExprKind::Int(value) = self.kind { Some(value) } else { None }
    }

    pub fn as_scalar(&self) -> Option<Scalar> {
        match self.kind {
            ExprKind::Int(value) => Some(Scalar::Int(value)),
            ExprKind::Float(value) => Some(Scalar::Float(value)),
            _ => None,
        }
    }

    /// The scalar that fills a broadcast, or else the expression itself.
    pub fn lane(&self) -> &Expr {
        if let ExprKind::Broadcast(inner) = &self.kind { inner } else { self }
    }

    pub fn as_var(&self) -> Option<&Var> {
        if let ExprKind::Var(var) = &self.kind { Some(var) } else { None }
    }

    /// The name and the arguments, if this is a call to a function of the module.
    pub fn as_function_call(&self) -> Option<(&Name, &[Expr])> {
        if let ExprKind::Call { callee: Callee::Function(name), args } = &self.kind { Some((name, args)) } else { None }
    }

    /// The arguments, if this is a call to `intrinsic`.
    pub fn as_call_to(&self, intrinsic: Intrinsic) -> Option<&[Expr]> {
        match &self.kind {
            ExprKind::Call { callee, args } if *callee == Callee::Intrinsic(intrinsic) => Some(args),
            _ => None,
        }
    }
}

impl ExprKind {
    /// The expressions directly inside this one.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        use ExprKind::*;
        let none: &[Expr] = &[];
        let (lists, singles) = match self {
            Int(_) | Float(_) | Str(_) | Var(_) => ([none, none], [None, None, None]),
            Cast(a) | Not(a) | Broadcast(a) => ([none, none], [Some(a), None, None]),
            Binary(_, a, b) | Ramp { base: a, stride: b } | Let { value: a, body: b, .. } => {
                ([none, none], [Some(a), Some(b), None])
            }
            Select { condition, then, otherwise } => ([none, none], [Some(condition), Some(then), Some(otherwise)]),
            Load(access) => ([&*access.indices, none], [access.predicate.as_ref(), None, None]),
            Shuffle { vectors, indices } => ([&**vectors, &**indices], [None, None, None]),
            Call { args, .. } => ([&**args, none], [None, None, None]),
        };
        lists[0].iter().chain(lists[1]).chain(singles.into_iter().flatten())
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Str(_) | ExprKind::Var(_))
    }
}

impl std::ops::Deref for Expr {
    type Target = ExprNode;
    fn deref(&self) -> &ExprNode {
        &self.0
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        self.same(other)
            || (self.dtype, self.size) == (other.dtype, other.size)
                && match (&self.kind, &other.kind) {
                    (ExprKind::Float(a), ExprKind::Float(b)) => a.to_bits() == b.to_bits(),
                    (a, b) if a.is_leaf() => a == b,
                    (a, b) => with_stack(|| a == b),
                }
    }
}

impl std::fmt::Debug for Expr {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.kind.fmt(f)
    }
}

impl Drop for ExprNode {
    fn drop(&mut self) {
        if self.size > SHALLOW {
            with_stack(|| self.kind = ExprKind::Int(0));
        }
    }
}
