//! The form in which TIR is run: variables are numbered slots, and kernels know their threads.

use crate::base::{DType, Span, with_stack};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Buffer, Name};

/// The first of a variable's registers. A vector has one for each lane.
pub type Slot = usize;

/// An index into [`crate::tir::ir::THREAD_TAGS`]: three axes of blocks, then three of threads.
pub type Axis = usize;

pub struct Value {
    pub op: Op,
    pub dtype: DType,
    pub span: Span,
    /// Whether it is deep enough for the stack to need watching.
    pub is_deep: bool,
}

impl Drop for Value {
    fn drop(&mut self) {
        if self.is_deep {
            with_stack(|| self.op = Op::Var(0));
        }
    }
}

// With a tag of its own, an `Op` is quicker to match than with one folded into a field.
#[repr(u8)]
#[rustfmt::skip]
pub enum Op {
    Constant(crate::base::scalar::Scalar),
    Var(Slot),
    Cast(Box<Value>),
    Binary(BinOp, Box<[Value; 2]>),
    Not(Box<Value>),
    /// Only the chosen value is computed.
    Select(Box<[Value; 3]>),
    Load(Box<Place>),
    Address(Box<Place>),
    Ramp(Box<[Value; 2]>),
    Broadcast(Box<Value>),
    Shuffle { vectors: Vec<Value>, indices: Vec<Value> },
    Let(Slot, Box<[Value; 2]>),
    Intrinsic(Intrinsic, Vec<Value>),
    /// A launch has the kernel's launch parameters after its arguments.
    Call { function: usize, args: Vec<Value> },
    /// It is an error to reach this.
    Refused(String),
    /// A check has failed if this is reached.
    Fault(crate::base::Diagnostic),
}

/// An element of a buffer.
pub struct Place {
    pub buffer: Buffer,
    pub data: Slot,
    /// Whether memory can hold the buffer's type, and the bytes of one lane of that.
    pub is_storable: bool,
    pub bytes: u8,
    pub dims: Vec<Dimension>,
    /// If it is a scalar of a compact buffer, and each index a variable, as in most blocks: each one's slot and size.
    pub plain: Option<Box<[(Slot, u32)]>>,
    pub offset: Option<Value>,
    pub predicate: Option<Value>,
    pub span: Span,
    /// Its number in the sanitizer's list of accesses, or 0 until it has one.
    pub site: std::cell::Cell<u32>,
}

pub struct Dimension {
    pub index: Value,
    pub size: Value,
    /// Unless the buffer is compact.
    pub stride: Option<Value>,
}

pub struct Step {
    pub kind: StepKind,
    pub span: Span,
}

#[repr(u8)]
#[rustfmt::skip]
pub enum StepKind {
    Let(Slot, Value),
    Assert(Value, Name),
    Allocate(Allocation),
    Store(Place, Value),
    Evaluate(Value),
    Return(Value),
    For { var: Slot, min: Value, extent: Value, body: Vec<Step> },
    /// A loop as `For` is. Its iterations also run in order, and only the sanitizer takes them to overlap.
    Parallel { var: Slot, min: Value, extent: Value, body: Vec<Step> },
    While(Value, Vec<Step>),
    If(Value, Vec<Step>, Vec<Step>),
    /// Runs `body` in every thread of every block. An axis that it does not use has no extent.
    Kernel { extents: Box<[Option<Value>; 6]>, body: Vec<Step> },
    /// Gives `var` each thread's index along `axis`.
    Bind { var: Slot, axis: Axis, min: Value, extent: Value, body: Vec<Step> },
    /// A block that reduces across threads. Those along `axes` take turns, and those along `idle` all do the same.
    InTurn { axes: Vec<Axis>, idle: Vec<Axis>, body: Vec<Step> },
    Barrier,
    WarpBarrier,
    /// A barrier for all the blocks of a launch.
    GridBarrier,
    /// A call that the threads make together, because they meet inside it.
    Call { result: Slot, function: usize, args: Vec<Value> },
    /// Gives each thread the lanes of its warp that are running.
    ActiveMask(Slot),
    /// Stores that start asynchronous copies. They are done at once, and only the sanitizer takes them to be late.
    Async(Vec<Step>),
    /// Closes each thread's group of copies.
    Commit,
    /// Waits until at most this many groups are unfinished.
    Wait(Value),
    AllReduce(Box<AllReduce>),
    TensorCores(Box<WarpCall>),
}

/// A call to the tensor cores, which the lanes of each warp make together.
pub struct WarpCall {
    pub call: crate::tir::analysis::tensor_cores::Call,
    /// One for each of the call's.
    pub operands: Vec<WarpOperand>,
    /// What a fragment is filled with.
    pub filler: Option<Value>,
}

pub struct WarpOperand {
    pub pointer: Value,
    pub offset: Value,
    pub stride: Value,
    /// Each of its elements in turn, once the machine has set the place's pointer and `index`.
    pub place: Place,
    pub index: Slot,
}

pub struct Allocation {
    pub var: Slot,
    /// Its number among the function's allocations.
    pub site: usize,
    pub sharing: Sharing,
    pub is_dynamic: bool,
    pub dtype: DType,
    pub extents: Vec<Value>,
    pub values: Vec<crate::base::scalar::Scalar>,
}

/// Whether a buffer that a block allocates is used only inside one parallel loop. Lowering gives each iteration a
/// copy of such a one, unless a value passes from one iteration to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scratch {
    No,
    /// It is used by blocks, so it is what a schedule's `compute_at` leaves.
    OfBlocks,
    OfLoops,
}

/// Which threads see the same copy of an allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    All,
    Block,
    Warp,
    Thread,
}

pub struct AllReduce {
    pub axes: Vec<Axis>,
    pub condition: Value,
    pub values: Vec<Value>,
    pub results: Vec<Place>,
    pub identity: Vec<Value>,
    /// The combiner's variables: the left tuple, then the right one.
    pub params: Vec<Slot>,
    pub combined: Vec<Value>,
}

/// A parameter. Its buffer's layout is the shape, the strides and then the offset.
pub struct Parameter {
    pub var: Slot,
    pub buffer: Option<(Slot, Vec<Value>)>,
    /// Whether the buffer's sizes are ones that a caller may pass, which the passes rely on.
    pub fits: Option<Value>,
}

pub struct Code {
    pub params: Vec<Parameter>,
    pub body: Vec<Step>,
    pub slots: usize,
    /// For each allocation.
    pub sites: Vec<Scratch>,
}
