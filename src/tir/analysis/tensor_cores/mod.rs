//! What a call to the tensor cores asks for: its operation, and the memory that each operand covers.
//!
//! The checks, the interpreter and the CUDA back end all take a call from here, so they refuse the same ones.

mod fragments;
mod operand;
mod ptx;
mod wmma;

pub use fragments::{Fragment, Fragments, Layout, Role};
pub use operand::{Holder, Operand};

use crate::base::dtype::Class;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;

/// The lanes of a warp, all of which make each call.
pub const LANES: usize = 32;

pub const FLOAT16: DType = DType::scalar(Class::Float, 16);
pub const BFLOAT16: DType = DType::scalar(Class::BFloat, 16);
const INT8: DType = DType::scalar(Class::Int, 8);
const UINT8: DType = DType::scalar(Class::UInt, 8);

type Outcome<T> = Result<T, Diagnostic>;

/// The sizes of a product: an `m` by `k` matrix times a `k` by `n` one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "m{}n{}k{}", self.m, self.n, self.k)
    }
}

#[derive(Clone)]
pub enum Operation {
    /// Gives every element of a fragment this value.
    Fill(Expr),
    /// From a tile with this layout to a fragment.
    Load(Layout),
    /// From a fragment to a tile with this layout.
    Store(Layout),
    /// `d = a * b + c` on fragments.
    Multiply(Shape),
    /// `d = a * b + c` on registers. Multiplicands of `float32` are PTX's `tf32`.
    Mma { shape: Shape, saturates: bool },
    /// Loads 8 by 8 matrices of 16-bit elements, each into one register of every lane.
    Ldmatrix { count: usize, is_transposed: bool },
    /// Loads a 32 by 16 tile of bytes as two right operands of `m16n8k32`. TVM writes this as an `ldmatrix` that
    /// transposes, which PTX has only for 16-bit elements.
    GatherBytes,
    /// Zeroes each lane's registers.
    Zero,
    /// Stores two accumulators of `m16n8` side by side.
    Scatter,
}

pub struct Call {
    pub intrinsic: Intrinsic,
    pub operation: Operation,
    /// The operand that is written, and then those that are read.
    pub operands: Vec<Operand>,
    /// The least compute capability that has the instruction, such as 80.
    pub capability: i32,
    pub span: Span,
}

/// The intrinsic and the arguments of `expr`, if it is a call to the tensor cores.
pub fn as_call(expr: &Expr) -> Option<(Intrinsic, &[Expr])> {
    match &expr.kind {
        ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } if intrinsic.uses_tensor_cores() => {
            Some((*intrinsic, args))
        }
        _ => None,
    }
}

/// The call to the tensor cores that `stmt` is, if it is one.
pub fn call_in(stmt: &Stmt) -> Option<&Expr> {
    if let StmtKind::Evaluate(call) = &stmt.kind { as_call(call).map(|_| call) } else { None }
}

impl Call {
    /// `None` if `stmt` is no call to the tensor cores. `fragments` are those of its function.
    pub fn of(stmt: &Stmt, fragments: &Fragments) -> Option<Outcome<Call>> {
        use Intrinsic::*;
        let call = call_in(stmt)?;
        let (intrinsic, args) = as_call(call)?;
        let reader = Arguments { intrinsic, args, dtype: call.dtype, span: call.span.or(stmt.span) };
        Some(match intrinsic {
            FillFragment | LoadMatrixSync | StoreMatrixSync => wmma::transfer(&reader, fragments),
            MmaSync => wmma::product(&reader, fragments),
            PtxMma => ptx::mma(&reader),
            PtxLdmatrix => ptx::ldmatrix(&reader),
            MmaFill => ptx::fill(&reader),
            MmaStore => ptx::store(&reader),
            _ => {
                Err(Diagnostic::error(Code::Unsupported, reader.span, format!("`{}` is not supported", reader.name())))
            }
        })
    }

    pub fn name(&self) -> String {
        self.intrinsic.signature().path()
    }
}

/// A call as it is written.
struct Arguments<'e> {
    intrinsic: Intrinsic,
    args: &'e [Expr],
    dtype: DType,
    span: Span,
}

impl<'e> Arguments<'e> {
    fn name(&self) -> String {
        self.intrinsic.signature().path()
    }

    fn call(&self, operation: Operation, operands: Vec<Operand>, capability: i32) -> Outcome<Call> {
        Ok(Call { intrinsic: self.intrinsic, operation, operands, capability, span: self.span })
    }

    fn error(&self, code: Code, at: &Expr, message: String) -> Diagnostic {
        Diagnostic::error(code, at.span.or(self.span), message)
    }

    /// `what` follows the name of the call, as in "with the shape m8n8k4".
    fn unsupported(&self, at: &Expr, what: impl std::fmt::Display) -> Diagnostic {
        self.error(Code::Unsupported, at, format!("`{}` {what} is not supported", self.name()))
    }

    fn expected(&self, code: Code, at: &Expr, what: &str) -> Diagnostic {
        self.error(code, at, format!("`{}` takes {what} here", self.name()))
    }

    /// The first `N` arguments. The reader has counted them, but the public library can build any call.
    fn first<const N: usize>(&self) -> Outcome<&'e [Expr; N]> {
        let message = || format!("`{}` is given too few arguments", self.name());
        self.args.first_chunk().ok_or_else(|| Diagnostic::error(Code::BadArgument, self.span, message()))
    }

    fn constant(&self, arg: &Expr) -> Outcome<i128> {
        self.integer(arg)?.as_int().ok_or_else(|| self.unsupported(arg, "with a size or a flag that is not a constant"))
    }

    fn text(&self, arg: &'e Expr) -> Outcome<&'e str> {
        if let ExprKind::Str(text) = &arg.kind {
            Ok(text)
        } else {
            Err(self.expected(Code::BadArgument, arg, "a string"))
        }
    }

    fn integer(&self, arg: &Expr) -> Outcome<Expr> {
        let is_integer = arg.dtype.is_integer() && arg.dtype.is_scalar();
        is_integer.then(|| arg.clone()).ok_or_else(|| self.expected(Code::TypeMismatch, arg, "an integer"))
    }
}
