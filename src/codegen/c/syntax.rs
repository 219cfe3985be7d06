//! Everything in which the dialects differ.

use super::library::Library;
use super::text::{Space, Text};
use crate::base::DType;
use crate::tir::builtins::Intrinsic;

/// The most bytes that one load or store moves, and the alignment that any of them needs.
pub const VECTOR_BYTES: i128 = 16;

/// The alignment that CUDA asks for in the memory that wmma loads and stores.
pub const TILE_ALIGN: i128 = 32;

/// The words that a dialect has for things.
pub struct Words {
    /// The signed and the unsigned integers of 8, 16, 32 and 64 bits.
    pub integers: [[&'static str; 4]; 2],
    pub long_suffix: &'static str,
    /// What turns the name of a maths function into that of its `float` version.
    pub float_suffix: &'static str,
    pub restrict: &'static str,
    /// These three begin a declaration.
    pub device_function: &'static str,
    pub shared_array: &'static str,
    pub constant_array: &'static str,
    /// It ends the declaration of an array that is aligned to this many bytes.
    pub aligned: fn(i128) -> String,
    pub block_barrier: &'static str,
    pub warp_barrier: &'static str,
}

/// Dynamic shared memory, as bytes.
pub enum DynamicShared {
    Expression(Text),
    /// The kernel takes it as its last argument.
    Parameter,
}

/// One step of copying from global to shared memory in the background.
pub enum AsyncCopy {
    /// It writes zeros, and reads nothing, unless `wanted` holds.
    Start {
        to: Text,
        from: Text,
        bytes: i128,
        wanted: Text,
    },
    Commit,
    /// For all but this many of the latest groups.
    Wait(i128),
}

pub trait Syntax {
    fn name(&self) -> &'static str;

    fn words(&self) -> &'static Words;

    /// What a file with this text must begin with.
    fn preamble(&self, text: &str) -> &'static str;

    /// What comes before a kernel's name. `block` is the shape of its blocks, if that is constant.
    /// With `is_staged`, its tiles in shared memory leave room for few blocks at once.
    fn kernel_head(&self, block: Option<[i128; 3]>, is_staged: bool) -> String;

    /// What comes before the element type of a pointer.
    fn qualifier(&self, space: Space) -> &'static str;

    /// Whether a function can declare shared memory, and take a pointer into any space.
    fn has_free_functions(&self) -> bool;

    fn has_tensor_cores(&self) -> bool;

    /// `axis` is a position in `THREAD_TAGS`.
    fn thread_index(&self, axis: usize) -> Text;

    fn dynamic_shared(&self, library: &mut Library) -> DynamicShared;

    /// The name of a vector type, whose lanes are a power of two and fit in [`VECTOR_BYTES`].
    fn vector_type(&self, library: &mut Library, element: DType, lanes: usize) -> String;

    fn vector(&self, ty: &str, lanes: &[Text]) -> String;

    /// What follows a vector's name to pick one lane.
    fn lane(&self, lane: usize) -> String;

    /// The bits of a 32-bit or 64-bit value as another type of that size.
    fn bit_cast(&self, library: &mut Library, value: &Text, from: DType, to: DType) -> Text;

    fn infinity(&self, library: &mut Library) -> Text;

    /// The body of a function from a half's `bits` to a `float`.
    fn half_to_float(&self, library: &mut Library) -> String;

    /// The body of a function from a float `x` to the bits of the nearest half.
    fn float_to_half(&self, library: &mut Library) -> String;

    /// `T.popcount` or `T.clz` of a value whose C type is an unsigned one of `bits` bits.
    fn count_bits(&self, intrinsic: Intrinsic, value: &Text, bits: u8) -> Text;

    /// The function for a warp shuffle or for the mask of active threads, if there are warps.
    fn warp_function(&self, intrinsic: Intrinsic) -> Option<&'static str>;

    /// The call that takes this step, unless there is nothing to do.
    fn async_copy(&self, library: &mut Library, step: AsyncCopy) -> Option<Text>;
}
