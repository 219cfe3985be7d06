//! The numbers and names of the calling convention of TVM's runtime.

use crate::base::DType;
use crate::base::dtype::Class;
use crate::tir::ir::Expr;

/// The `calling_conv` of a function that takes an array of tagged values.
pub const PACKED: i32 = 1;

/// The runtime's function that selects a device.
pub const SET_DEVICE: &str = "__tvm_set_device";

/// The keys of the attributes that say which device a function's tensors are on.
pub const DEVICE_ID: &str = "device_id";
pub const DEVICE_TYPE: &str = "device_type";

/// What `T.tvm_struct_get` reads: a field of a `DLTensor`, or else a value in the array of arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Data = 1,
    Shape = 2,
    Strides = 3,
    Rank = 4,
    TypeCode = 5,
    TypeBits = 6,
    TypeLanes = 7,
    ByteOffset = 8,
    DeviceId = 9,
    DeviceType = 10,
    Value = 12,
}

/// Where `T.tvm_struct_get(_, index, field, dtype)` reads, in bytes, and the type that is stored there.
pub fn locate(index: &Expr, field: &Expr, dtype: DType) -> Option<(i128, DType)> {
    let unsigned = |bits: u8| DType::scalar(Class::UInt, bits);
    let tensor = [
        (Field::Data, 0, DType::HANDLE),
        (Field::DeviceType, 8, DType::INT32),
        (Field::DeviceId, 12, DType::INT32),
        (Field::Rank, 16, DType::INT32),
        (Field::TypeCode, 20, unsigned(8)),
        (Field::TypeBits, 21, unsigned(8)),
        (Field::TypeLanes, 22, unsigned(16)),
        (Field::Shape, 24, DType::HANDLE),
        (Field::Strides, 32, DType::HANDLE),
        (Field::ByteOffset, 40, DType::UINT64),
    ];
    match (index.as_int()?, field.as_int()?) {
        (index, field) if field == Field::Value as i128 => Some((index * 8, Tag::of(dtype).1)),
        (0, field) => tensor.into_iter().find(|(own, ..)| *own as i128 == field).map(|(_, at, stored)| (at, stored)),
        _ => None,
    }
}

/// What kind of value an argument or a result is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Int = 0,
    Float = 2,
    Handle = 3,
    Null = 4,
    Tensor = 7,
    Array = 13,
    Bool = 15,
}

impl Tag {
    /// The tag of a scalar of this type, and the type in which it is passed.
    pub fn of(dtype: DType) -> (Tag, DType) {
        match dtype {
            _ if dtype.is_bool() => (Tag::Bool, DType::INT64),
            _ if dtype.is_integer() => (Tag::Int, DType::INT64),
            _ if dtype.is_float() => (Tag::Float, DType::scalar(Class::Float, 64)),
            _ => (Tag::Handle, DType::HANDLE),
        }
    }
}

/// A compact `DLTensor`, as the words that a little-endian machine holds. `data` and `shape` are addresses.
pub fn tensor_words(data: u64, device: i32, dtype: DType, rank: usize, shape: u64) -> [u64; 6] {
    let kind = type_code(dtype) as u64 | u64::from(dtype.bits) << 8 | u64::from(dtype.lanes.count) << 16;
    [data, device as u32 as u64, rank as u64 | kind << 32, shape, 0, 0]
}

/// DLPack's code for the class of a type.
pub fn type_code(dtype: DType) -> i128 {
    match dtype.class {
        Class::Int => 0,
        Class::UInt => 1,
        Class::Float => 2,
        Class::Handle | Class::Void => 3,
        Class::BFloat => 4,
        Class::FloatE4M3 => 6,
        Class::FloatE5M2 => 7,
    }
}

/// The convention of tvm-ffi.
pub mod ffi {
    use super::{Class, DType};

    pub const SYMBOL_PREFIX: &str = "__tvm_ffi_";
    /// What `T.tvm_stack_alloca` calls an array of tagged values.
    pub const STACK: &str = "tvm_ffi_any";

    /// The fields of a tagged value, for `T.tvm_struct_get`.
    pub const TAG: i128 = 13;
    pub const VALUE: i128 = 15;
    /// The field that stands for an element of a shape or of strides.
    pub const INT64_ELEMENT: i128 = 17;

    #[derive(Clone, Copy)]
    pub enum Tag {
        Int = 1,
        Bool = 2,
        Float = 3,
        Pointer = 4,
        Tensor = 7,
    }

    impl Tag {
        pub fn of(dtype: DType) -> Tag {
            match dtype {
                _ if dtype.is_bool() => Tag::Bool,
                _ if dtype.is_integer() => Tag::Int,
                _ if dtype.is_float() => Tag::Float,
                _ => Tag::Pointer,
            }
        }
    }

    /// The code and the bits that tvm-ffi's DLPack gives a tensor's elements.
    pub fn element_type(dtype: DType) -> (i128, i128) {
        match dtype.class {
            _ if dtype.is_bool() => (6, 8),
            Class::FloatE4M3 => (10, 8),
            Class::FloatE5M2 => (12, 8),
            _ => (super::type_code(dtype), dtype.bits.into()),
        }
    }
}
