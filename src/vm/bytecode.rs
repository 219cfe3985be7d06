//! The two instruction sets: one for graphs, whose registers hold values, and one for TIR on the host, whose registers
//! hold numbers.
//!
//! A saved executable spells each variant and field by its name here, so renaming one needs a new version of the format.

use crate::base::scalar::{self, BinOp, Scalar};
use crate::base::{DType, Span};
use crate::tir::builtins::Intrinsic;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register(pub usize);

/// A list of instructions, whose parameters arrive in its first registers.
#[derive(Serialize, Deserialize)]
pub struct Function<I> {
    pub name: String,
    pub registers: usize,
    pub code: Vec<I>,
    /// Where in the program each instruction comes from.
    pub spans: Vec<Span>,
}

impl<I> Function<I> {
    pub fn new(name: &str) -> Self {
        Function { name: name.to_owned(), registers: 0, code: Vec::new(), spans: Vec::new() }
    }

    /// Gives the instruction's position.
    pub fn push(&mut self, instruction: I, span: Span) -> usize {
        self.code.push(instruction);
        self.spans.push(span);
        self.code.len() - 1
    }

    pub fn span(&self, position: usize) -> Span {
        self.spans.get(position).copied().unwrap_or_default()
    }
}

/// Sizes that are known when compiling, or else the register of an integer tensor that holds them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sizes {
    Known(Vec<usize>),
    In(Register),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callee {
    Function(usize),
    Closure(Register),
}

/// A function's registers start with its arguments, then what its closure has captured, then the closure itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Instruction {
    /// With `take`, `from` is left empty.
    Move { to: Register, from: Register, take: bool },
    Constant { to: Register, constant: usize },
    Kill { register: Register },

    AllocStorage { to: Register, size: Sizes, place: usize },
    AllocTensor { to: Register, storage: Register, offset: Sizes, shape: Sizes, dtype: DType },
    Reshape { to: Register, from: Register, shape: Sizes },
    ShapeOf { to: Register, of: Register, dtype: DType },
    Copy { to: Register, from: Register, place: usize },
    /// Tuples among the operands are flattened. `to` gets what the function returns, or an empty tuple.
    Invoke { to: Register, kernel: usize, inputs: Vec<Register>, outputs: Vec<Register> },

    /// A wrong argument is blamed on the call.
    CheckShape { of: Register, sizes: Vec<Option<usize>>, declared: String, is_argument: bool },
    FailIf { condition: Register, fault: usize },
    NoMatch { of: Register },

    /// A tuple has no constructor.
    Record { to: Register, constructor: Option<Arc<str>>, fields: Vec<Register> },
    Field { to: Register, of: Register, index: usize },
    NewRef { to: Register, value: Register },
    ReadRef { to: Register, cell: Register },
    WriteRef { to: Register, cell: Register, value: Register },
    Closure { to: Register, function: usize, captured: Vec<Register> },

    /// `kills` are emptied once the arguments are read, so that the callee can free what it is the last to use.
    Call { to: Register, callee: Callee, args: Vec<Register>, kills: Vec<Register> },
    TailCall { callee: Callee, args: Vec<Register> },
    Return { value: Register },
    Jump { target: usize },
    JumpUnless { condition: Register, target: usize },
    JumpUnlessMadeBy { of: Register, constructor: Arc<str>, target: usize },
}

/// An instruction of host code. A pointer is a number, as `runtime::raw` makes them, and a vector is a register a lane.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum HostInstruction {
    Constant { to: Register, word: u64, dtype: DType },
    Move { to: Register, from: Register },
    Cast { to: Register, from: Register, dtype: DType },
    /// `dtype` is that of the operands.
    Binary { to: Register, op: BinOp, dtype: DType, a: Register, b: Register },
    Intrinsic { to: Register, name: Intrinsic, args: Vec<Register>, operand: DType, dtype: DType, lane: usize },

    /// A pointer that is `count` times `bytes` past another.
    Advance { to: Register, pointer: Register, count: Register, bytes: u32 },
    Load { to: Register, pointer: Register, dtype: DType },
    Store { pointer: Register, value: Register, dtype: DType },
    /// The product of the `factors` is its size in bytes.
    Allocate { to: Register, factors: Vec<Register> },
    /// Frees an allocation, and all that came after it.
    Free { pointer: Register },

    Call { to: Register, function: usize, args: Vec<Register> },
    Launch(Launch),
    /// The values of the `shown` registers are added to the error, each at its span.
    Fail { fault: usize, shown: Vec<(Register, Span)> },
    Return { value: Option<Register> },
    Jump { target: usize },
    JumpUnless { condition: Register, target: usize },
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// Its position among the kernels of the place that the host code works for.
    pub kernel: usize,
    /// Each with the type in which it is passed, which is a handle for a pointer.
    pub args: Vec<(Register, DType)>,
    /// Three axes of blocks, then three of threads. One that is not given has the extent 1.
    pub extents: [Option<Register>; 6],
    pub shared_bytes: Option<Register>,
}

/// A number as compiled code takes it: a pointer, an `i64` or an `f64`.
pub fn word_of(value: Scalar) -> u64 {
    match value {
        Scalar::Int(value) => value as u64,
        Scalar::Float(value) => value.to_bits(),
    }
}

/// The inverse of [`word_of`].
pub fn scalar_of(word: u64, dtype: DType) -> Scalar {
    match () {
        () if dtype.is_float() => Scalar::Float(f64::from_bits(word)),
        () if dtype.is_integer() => Scalar::Int(scalar::wrap(word.into(), dtype)),
        () => Scalar::Int(word.into()),
    }
}
