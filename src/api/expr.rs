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
    /// A call to a function of the module, with the type of its result.
    CallFunction(String, Vec<Expr>, DType),
    /// A string constant.
    Str(String),
    /// `T.Ramp(base, stride, lanes)`, with the type of the vector.
    Ramp(Expr, Expr, DType),
    /// `T.Broadcast(value, lanes)`, with the type of the vector.
    Broadcast(Expr, DType),
    /// `T.Shuffle(vectors, indices)`.
    Shuffle(Vec<Expr>, Vec<Expr>),
    /// The last expression, in which the variable has the value of the first.
    Let(Var, Expr, Expr),
    /// A load of only those lanes in which the last expression is true.
    MaskedLoad(Buffer, Vec<Expr>, Expr),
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
pub struct DType(pub(super) base::DType);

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

pub(super) fn unwrapped<C: FromIterator<ir::Expr>>(exprs: Vec<Expr>) -> C {
    exprs.into_iter().map(|expr| expr.0).collect()
}

pub(super) fn access(buffer: Buffer, indices: Vec<Expr>, mask: Option<Expr>) -> ir::Access {
    ir::Access { buffer: buffer.0, indices: unwrapped(indices), predicate: mask.map(|mask| mask.0) }
}

impl Expr {
    /// Nothing is checked here: a pass's whole result is, when the pass ends.
    pub fn new(kind: ExprKind) -> Expr {
        let node = |kind: ir::ExprKind, dtype: base::DType| ir::Expr::new(kind, dtype, Span::NONE);
        let constant = |value: Scalar, dtype: base::DType| match dtype.is_number() {
            true => build::constant(value, dtype, Span::NONE),
            false => ir::Expr::scalar(value, dtype, Span::NONE),
        };
        let load = |access: ir::Access| {
            let dtype = build::access_type(&access).unwrap_or(access.buffer.dtype);
            node(ir::ExprKind::Load(access), dtype)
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
            ExprKind::Load(buffer, indices) => load(access(buffer, indices, None)),
            ExprKind::MaskedLoad(buffer, indices, mask) => load(access(buffer, indices, Some(mask))),
            ExprKind::Call(intrinsic, args, dtype) => {
                ir::Expr::intrinsic(intrinsic.0, unwrapped(args), dtype.0, Span::NONE)
            }
            ExprKind::CallFunction(name, args, dtype) => {
                node(ir::ExprKind::Call { callee: ir::Callee::Function(name.into()), args: unwrapped(args) }, dtype.0)
            }
            ExprKind::Str(text) => ir::Expr::string(text, Span::NONE),
            ExprKind::Ramp(Expr(base), Expr(stride), dtype) => node(ir::ExprKind::Ramp { base, stride }, dtype.0),
            ExprKind::Broadcast(Expr(value), dtype) => node(ir::ExprKind::Broadcast(value), dtype.0),
            ExprKind::Shuffle(vectors, indices) => {
                let element = vectors.first().map_or(DType(base::DType::INT32), Expr::dtype);
                let DType(dtype) = element.with_lanes(indices.len() as u16);
                node(ir::ExprKind::Shuffle { vectors: unwrapped(vectors), indices: unwrapped(indices) }, dtype)
            }
            ExprKind::Let(Var(var), Expr(value), Expr(body)) => {
                node(ir::ExprKind::Let { var, value, body: body.clone() }, body.dtype)
            }
        })
    }

    /// Every form that irc reads has a kind. It gives nothing only for one that a later TVM adds.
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
            ir::ExprKind::Load(ir::Access { buffer, indices, predicate }) => match predicate {
                Some(mask) => ExprKind::MaskedLoad(Buffer(buffer.clone()), wrapped(indices), part(mask)),
                None => ExprKind::Load(Buffer(buffer.clone()), wrapped(indices)),
            },
            ir::ExprKind::Call { callee, args } => match callee {
                ir::Callee::Intrinsic(intrinsic) => ExprKind::Call(Intrinsic(*intrinsic), wrapped(args), dtype),
                ir::Callee::Function(name) => ExprKind::CallFunction(name.to_string(), wrapped(args), dtype),
            },
            ir::ExprKind::Str(text) => ExprKind::Str(text.to_string()),
            ir::ExprKind::Ramp { base, stride } => ExprKind::Ramp(part(base), part(stride), dtype),
            ir::ExprKind::Broadcast(value) => ExprKind::Broadcast(part(value), dtype),
            ir::ExprKind::Shuffle { vectors, indices } => ExprKind::Shuffle(wrapped(vectors), wrapped(indices)),
            ir::ExprKind::Let { var, value, body } => ExprKind::Let(Var(var.clone()), part(value), part(body)),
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

    /// A vector of this many of its elements.
    pub fn with_lanes(self, count: u16) -> DType {
        DType(self.0.with_lanes(base::dtype::Lanes { count, scalable: false }))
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
    /// A compact buffer with memory of its own. A block, an allocation of its [`Buffer::data`] or a parameter gives that.
    pub fn new(name: &str, dtype: DType, shape: Vec<Expr>, scope: &str) -> Buffer {
        let data = ir::Var::new(name, ir::Type::pointer(dtype.0, scope), Span::NONE);
        Buffer::over(&Var(data), name, dtype, shape)
    }

    /// A compact view of the memory that `data` points to.
    pub fn over(data: &Var, name: &str, dtype: DType, shape: Vec<Expr>) -> Buffer {
        Buffer(ir::BufferData::new(name.into(), data.0.clone(), dtype.0, unwrapped(shape), Span::NONE).into())
    }

    /// Another buffer over the same memory, with these strides and this offset.
    pub fn with_layout(&self, strides: Vec<Expr>, offset: Expr) -> Buffer {
        Buffer(
            ir::BufferData { strides: unwrapped(strides), elem_offset: offset.0, ..ir::BufferData::clone(&self.0) }
                .into(),
        )
    }

    /// The pointer to its memory. Buffers with the same one are aliases.
    pub fn data(&self) -> Var {
        Var(self.0.data.clone())
    }

    /// The distance in elements between neighbours along each dimension. It is empty for a compact buffer.
    pub fn strides(&self) -> Vec<Expr> {
        wrapped(&self.0.strides)
    }

    /// How many elements from the pointer its first one is.
    pub fn offset(&self) -> Expr {
        Expr(self.0.elem_offset.clone())
    }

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

    /// What follows `T.`.
    pub fn name(self) -> &'static str {
        self.0.signature().name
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
