//! Arrays of values.

use super::DType;
use super::dtype::Class;
use super::memory::{Budget, Words};
use super::scalar::{self, Scalar};
use bytemuck::Pod;
use half::{bf16, f16};
use std::sync::Arc;

/// A compact, row-major array that is cheap to clone. A `bool` takes a byte, and is 0 or 1.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    words: Arc<Words>,
}

/// For all tensors together, so that a recursion that keeps one at each level ends before the machine's memory does.
static BUDGET: Budget = Budget::of_gibibytes(8);

/// Runs `$body` with `$T` as the Rust type that holds the elements of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use $crate::base::dtype::Class::{BFloat, Float, Int};
        $crate::base::tensor::with_element!(@match $dtype, $T, $body;
            (Float, 32) f32, (Float, 64) f64, (Float, _) half::f16, (BFloat, _) half::bf16,
            (Int, 8) i8, (Int, 16) i16, (Int, 32) i32, (Int, _) i64,
            (_, 16) u16, (_, 32) u32, (_, 64) u64, (_, _) u8)
    }};
    (@match $dtype:expr, $T:ident, $body:expr; $(($class:pat, $bits:pat) $type:ty),*) => {
        match ($dtype.class, $dtype.bits) { $(($class, $bits) => { type $T = $type; $body })* }
    };
}
pub(crate) use with_element;

/// A Rust type that holds a tensor's elements.
pub trait Element: Pod + PartialOrd + Send + Sync {
    fn to_scalar(self) -> Scalar;
    /// `value` must already have been cast to this type.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! elements {
    ($($type:ty: $variant:ident $convert:expr),*) => {$(
        impl Element for $type {
            fn to_scalar(self) -> Scalar {
                Scalar::$variant(self.into())
            }

            fn from_scalar(value: Scalar) -> Self {
                if let Scalar::$variant(value) = value { $convert(value) } else { bytemuck::Zeroable::zeroed() }
            }
        }
    )*};
}

elements!(
    f32: Float |value| value as f32, f64: Float |value| value, f16: Float f16::from_f64, bf16: Float bf16::from_f64,
    i8: Int |value| value as i8, i16: Int |value| value as i16, i32: Int |value| value as i32, i64: Int |value| value as i64,
    u8: Int |value| value as u8, u16: Int |value| value as u16, u32: Int |value| value as u32, u64: Int |value| value as u64
);

impl Tensor {
    /// The largest tensor that is ever made.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Whether a tensor can have elements of this type.
    pub fn can_hold(dtype: DType) -> bool {
        let whole_bytes = matches!(dtype.bits, 8 | 16 | 32 | 64);
        dtype == DType::BOOL
            || dtype.is_scalar()
                && whole_bytes
                && matches!(dtype.class, Class::Int | Class::UInt | Class::Float | Class::BFloat)
    }

    /// The bytes that such a tensor takes, or why there cannot be one.
    pub fn size_in_bytes(dtype: DType, shape: &[usize]) -> Result<usize, String> {
        if !Tensor::can_hold(dtype) {
            return Err(format!("tensors of `{dtype}` are not supported"));
        }
        // An empty tensor's other dimensions count too, so that no product of some of them overflows.
        let bytes = shape.iter().try_fold(dtype.bytes() as usize, |bytes, &size| bytes.checked_mul(size.max(1)));
        let bytes = bytes.filter(|&bytes| bytes <= Tensor::MAX_BYTES);
        let bytes = bytes.ok_or_else(|| format!("a `{dtype}` tensor of shape {shape:?} is larger than 1 GiB"))?;
        Ok(if shape.contains(&0) { 0 } else { bytes })
    }

    pub fn zeros(dtype: DType, shape: Vec<usize>) -> Result<Tensor, String> {
        let words = Words::zeros(Tensor::size_in_bytes(dtype, &shape)?, &BUDGET)?;
        Ok(Tensor { dtype, shape, words: Arc::new(words) })
    }

    /// Each value is cast to `dtype`. Elements for which there is none are zero.
    pub fn from_scalars(
        dtype: DType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Tensor, String> {
        let mut tensor = Tensor::zeros(dtype, shape)?;
        with_element!(dtype, T => {
            let pairs = tensor.elements_mut::<T>().iter_mut().zip(values);
            pairs.for_each(|(element, value)| *element = T::from_scalar(scalar::cast(value, dtype)));
        });
        Ok(tensor)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same elements in another shape, which must have as many.
    pub fn reshaped(&self, shape: Vec<usize>) -> Tensor {
        debug_assert_eq!(shape.iter().product::<usize>(), self.count());
        Tensor { shape, ..self.clone() }
    }

    pub fn bytes(&self) -> &[u8] {
        self.elements()
    }

    /// The memory, as values of `T`.
    pub fn elements<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words.all)[..self.count() * self.dtype.bytes() as usize / size_of::<T>()]
    }

    /// This copies the memory first if another tensor shares it.
    pub fn elements_mut<T: Pod>(&mut self) -> &mut [T] {
        let length = self.elements::<T>().len();
        &mut bytemuck::cast_slice_mut(Arc::make_mut(&mut self.words).all.as_mut_slice())[..length]
    }

    /// Text has only one NaN, so all count as the same.
    pub fn has_same_values(&self, other: &Tensor) -> bool {
        let bits = |value: Scalar| Some(value.as_f64()).filter(|value| !value.is_nan()).map(f64::to_bits);
        self == other
            || self.dtype.is_float()
                && (self.dtype, &self.shape) == (other.dtype, &other.shape)
                && self.scalars().map(bits).eq(other.scalars().map(bits))
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        with_element!(self.dtype, T => bytemuck::cast_slice::<u64, T>(&self.words.all)[position].to_scalar())
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.count()).map(|position| self.get(position))
    }
}

impl AsRef<[u8]> for Tensor {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        f.debug_list().entries(self.scalars().take(8)).finish()
    }
}
