//! Expressions as a pass author sees them. The IR behind them stays private, so that it can change.

use crate::base::scalar::Scalar;
use crate::base::{self, Span};
use crate::tir::{build, builtins, ir, print};
use std::fmt;

/// An expression, which is cheap to clone. Two are equal if they have one form, over the same variables and buffers.
/// Its `Display` is TVMScript.
#[derive(Clone, PartialEq)]
pub struct Expr(pub(super) ir::Expr);

/// The outermost operation of an [`Expr`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ExprKind {
    /// An integer constant. `True` and `False` are 1 and 0 of the type `bool`.
    Int(i128, DType),
    /// A float constant.
    Float(f64, DType),
    /// A use of a variable.
    Var(Var),
    /// A conversion.
    Cast(Expr, DType),
    /// An operator. As in TVMScript, a new one converts its operands to one type, and folds constants.
    Binary(BinOp, Expr, Expr),
    /// `not`.
    Not(Expr),
    /// `T.Select(condition, then, otherwise)`.
    Select(Expr, Expr, Expr),
    /// An element of a buffer, with an index for each dimension.
    Load(Buffer, Vec<Expr>),
    /// A call such as `T.exp(x)`, with the type of its result.
    Call(Intrinsic, Vec<Expr>, DType),
}

macro_rules! operators {
    ($($name:ident $text:literal,)*) => {
        /// An operator with two operands.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum BinOp {
            $(#[doc = $text] $name,)*
        }

        impl BinOp {
            fn of(op: ir::BinOp) -> BinOp {
                match op { $(ir::BinOp::$name => BinOp::$name,)* }
            }

            fn inner(self) -> ir::BinOp {
                match self { $(BinOp::$name => ir::BinOp::$name,)* }
            }
        }
    };
}

operators! {
    Add "`a + b`",
    Sub "`a - b`",
    Mul "`a * b`",
    Div "`a / b` for floats, and `T.truncdiv(a, b)` for integers",
    Mod "`T.truncmod(a, b)`",
    FloorDiv "`a // b`",
    FloorMod "`a % b`",
    Min "`T.min(a, b)`",
    Max "`T.max(a, b)`",
    Eq "`a == b`",
    Ne "`a != b`",
    Lt "`a < b`",
    Le "`a <= b`",
    Gt "`a > b`",
    Ge "`a >= b`",
    And "`a and b`",
    Or "`a or b`",
}

/// The type of a value, such as `float32` or `int32x4`, which is also its `Display`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(base::DType);

/// A variable. It is equal only to its own clones, whatever its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Var(pub(super) ir::Var);

/// A buffer. It is equal only to its own clones, although another may view the same memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer(pub(super) ir::Buffer);

/// One of the builtins that `irc explain` lists as intrinsics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intrinsic(builtins::Intrinsic);

pub(super) fn wrapped(exprs: &[ir::Expr]) -> Vec<Expr> {
    exprs.iter().cloned().map(Expr).collect()
}

pub(super) fn access(buffer: Buffer, indices: Vec<Expr>) -> ir::Access {
    ir::Access { buffer: buffer.0, indices: indices.into_iter().map(|index| index.0).collect(), predicate: None }
}

impl Expr {
    /// Nothing is checked here: a pass's whole result is, when the pass ends.
    pub fn new(kind: ExprKind) -> Expr {
        let node = |kind: ir::ExprKind, dtype: base::DType| ir::Expr::new(kind, dtype, Span::NONE);
        let constant = |value: Scalar, dtype: base::DType| match dtype.is_number() {
            true => build::constant(value, dtype, Span::NONE),
            false => ir::Expr::scalar(value, dtype, Span::NONE),
        };
        Expr(match kind {
            ExprKind::Int(value, dtype) => constant(Scalar::Int(value), dtype.0),
            ExprKind::Float(value, dtype) => constant(Scalar::Float(value), dtype.0),
            ExprKind::Var(var) => ir::Expr::var(&var.0, Span::NONE),
            ExprKind::Cast(value, dtype) => build::cast(value.0, dtype.0),
            ExprKind::Binary(op, a, b) => build::binary(op.inner(), a.0, b.0),
            ExprKind::Not(Expr(value)) => node(ir::ExprKind::Not(value.clone()), value.dtype),
            ExprKind::Select(Expr(condition), Expr(then), Expr(otherwise)) => {
                node(ir::ExprKind::Select { condition, then: then.clone(), otherwise }, then.dtype)
            }
            ExprKind::Load(buffer, indices) => {
                let access = access(buffer, indices);
                let dtype = build::access_type(&access).unwrap_or(access.buffer.dtype);
                node(ir::ExprKind::Load(access), dtype)
            }
            ExprKind::Call(intrinsic, args, dtype) => {
                ir::Expr::intrinsic(intrinsic.0, args.into_iter().map(|arg| arg.0).collect(), dtype.0, Span::NONE)
            }
        })
    }

    /// It gives nothing for a form that [`ExprKind`] lacks, such as a ramp. A pass still sees the parts of one.
    pub fn kind(&self) -> Option<ExprKind> {
        let (dtype, part) = (self.dtype(), |part: &ir::Expr| Expr(part.clone()));
        Some(match &self.0.kind {
            ir::ExprKind::Int(value) => ExprKind::Int(*value, dtype),
            ir::ExprKind::Float(value) => ExprKind::Float(*value, dtype),
            ir::ExprKind::Var(var) => ExprKind::Var(Var(var.clone())),
            ir::ExprKind::Cast(value) => ExprKind::Cast(part(value), dtype),
            ir::ExprKind::Binary(op, a, b) => ExprKind::Binary(BinOp::of(*op), part(a), part(b)),
            ir::ExprKind::Not(value) => ExprKind::Not(part(value)),
            ir::ExprKind::Select { condition, then, otherwise } => {
                ExprKind::Select(part(condition), part(then), part(otherwise))
            }
            ir::ExprKind::Load(ir::Access { buffer, indices, predicate: None }) => {
                ExprKind::Load(Buffer(buffer.clone()), wrapped(indices))
            }
            ir::ExprKind::Call { callee: ir::Callee::Intrinsic(intrinsic), args } => {
                ExprKind::Call(Intrinsic(*intrinsic), wrapped(args), dtype)
            }
            _ => return None,
        })
    }

    /// The type of its value.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype)
    }
}

impl DType {
    /// The type with this name.
    pub fn named(name: &str) -> Option<DType> {
        base::DType::parse(name).map(DType)
    }

    /// Whether its elements are integers, signed or not. `bool` is one.
    pub fn is_integer(self) -> bool {
        self.0.is_integer()
    }

    /// Whether its elements are floats.
    pub fn is_float(self) -> bool {
        self.0.is_float()
    }

    /// Whether it has one element.
    pub fn is_scalar(self) -> bool {
        self.0.is_scalar()
    }
}

impl Var {
    /// A new variable, for a let or a loop. The printer keeps equal names apart.
    pub fn new(name: &str, dtype: DType) -> Var {
        Var(ir::Var::new(name, ir::Type::Prim(dtype.0), Span::NONE))
    }

    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of its value.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }
}

impl Buffer {
    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of an element.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> Vec<Expr> {
        wrapped(&self.0.shape)
    }

    /// Where its memory is, such as `global` or `shared`.
    pub fn scope(&self) -> &str {
        self.0.scope()
    }
}

impl Intrinsic {
    /// The one that is written `T.name`.
    pub fn named(name: &str) -> Option<Intrinsic> {
        builtins::Intrinsic::named(name).map(Intrinsic)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&print::expr(&self.0))
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
