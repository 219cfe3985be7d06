//! Pointers and elements, as code that is interpreted sees them. No pointer of this kind can leave its allocation unseen.

use crate::base::DType;
use crate::base::scalar::Scalar;
use crate::base::tensor::{Element, with_element};

/// A pointer is an allocation's number, from 1, and then this many bits of offset in bytes.
const OFFSET_BITS: u32 = 40;
/// A pointer may be a little before its allocation.
const BIAS: i128 = 1 << (OFFSET_BITS - 1);
/// The most bytes that a pointer can reach.
pub const MAX_SIZE: i128 = BIAS;

pub fn pointer(memory: usize) -> Scalar {
    Scalar::Int(((memory as i128 + 1) << OFFSET_BITS) + BIAS)
}

/// The pointer that is `count` times `bytes` further on. It stays near enough not to be in another allocation.
pub fn advanced(pointer: i128, count: i128, bytes: i128) -> i128 {
    pointer + (count.clamp(-1 << 37, 1 << 37) * bytes).clamp(-1 << 37, 1 << 37)
}

/// The allocation and the offset that a pointer names.
pub fn split(pointer: i128) -> (usize, i128) {
    (((pointer >> OFFSET_BITS) as usize).wrapping_sub(1), (pointer & ((1 << OFFSET_BITS) - 1)) - BIAS)
}

/// Whether memory can hold elements of this type.
pub fn is_storable(dtype: DType) -> bool {
    dtype.is_handle() || crate::base::Tensor::can_hold(dtype.element())
}

#[inline(always)]
pub fn read(bytes: &[u8], dtype: DType) -> Scalar {
    with_element!(dtype, T => bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).to_scalar())
}

#[inline]
pub fn write(bytes: &mut [u8], dtype: DType, value: Scalar) {
    with_element!(dtype, T => bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::from_scalar(value))));
}
