//! The operators that call other functions, manage memory, or give shapes. Here they get their types.

use super::Rule::Runtime as Of;
use super::{Failure, Result, Row};
use crate::base::DType;
use crate::relax::info::size;
use crate::relax::ir::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    CallTir,
    CallTirInplace,
    /// A call into TVM's runtime that returns its result.
    CallPacked,
    /// One that is given the tensors to write.
    CallWithOutputs,
    /// One of the functions that TVM's virtual machine is made of, with its arguments in a tuple.
    CallBuiltin,
    ShapeOf,
    ShapeToTensor,
    TensorToShape,
    ToDevice,
    Hint,
    NewTensor,
    NewStorage,
    TensorInStorage,
    Kill,
    Null,
    Print,
    Assert,
}

const TENSOR_IN_STORAGE: &str = "storage:any offset:prim shape:shape dtype:dtype runtime_device_ind:prim=0";

pub const ROWS: &[Row] = &[
    ("call_tir", "gvar:any args:tuple out_ty:infos tir_vars:shape=None", Of(Runtime::CallTir)),
    (
        "call_tir_inplace",
        "gvar:any args:tuple inplace_indices:ints out_ty:infos | out_ty inplace_indices",
        Of(Runtime::CallTirInplace),
    ),
    ("call_packed", "func:extern args:rest ty_args:infos=None", Of(Runtime::CallPacked)),
    ("call_pure_packed", "func:extern args:rest ty_args:infos", Of(Runtime::CallPacked)),
    ("call_dps_packed", "func:extern args:tuple out_ty:infos", Of(Runtime::CallWithOutputs)),
    ("call_builtin_with_ctx", "func:extern args:tuple ty_args:infos=None", Of(Runtime::CallBuiltin)),
    ("shape_of", "expr", Of(Runtime::ShapeOf)),
    ("shape_to_tensor", "expr:shape", Of(Runtime::ShapeToTensor)),
    ("tensor_to_shape", "expr", Of(Runtime::TensorToShape)),
    ("to_vdevice", "data dst_vdevice:device", Of(Runtime::ToDevice)),
    ("hint_on_device", "data dst_vdevice:device memory_scope:text=global", Of(Runtime::Hint)),
    (
        "builtin.alloc_tensor",
        "shape:shape dtype:dtype runtime_device_index:prim storage_scope:str=global ty_args:infos=None",
        Of(Runtime::NewTensor),
    ),
    (
        "memory.alloc_storage",
        "size:shape virtual_device_index:prim storage_scope:str dtype:dtype",
        Of(Runtime::NewStorage),
    ),
    (
        "vm.alloc_storage",
        "shape:shape runtime_device_index:prim dtype:dtype storage_scope:str=global",
        Of(Runtime::NewStorage),
    ),
    ("memory.alloc_tensor", TENSOR_IN_STORAGE, Of(Runtime::TensorInStorage)),
    ("vm.alloc_tensor", TENSOR_IN_STORAGE, Of(Runtime::TensorInStorage)),
    ("memory.kill_storage", "storage:any", Of(Runtime::Kill)),
    ("memory.kill_tensor", "tensor:any", Of(Runtime::Kill)),
    ("vm.kill_object", "obj:any", Of(Runtime::Kill)),
    ("null_value", "", Of(Runtime::Null)),
    ("print", "values:rest format:text=", Of(Runtime::Print)),
    ("assert_op", "condition:any format_args:rest format:text=", Of(Runtime::Assert)),
];

impl Runtime {
    pub(super) fn infer(self, call: &Call) -> Result<Info> {
        let dims = |index: usize| call.args[index].info.dims().cloned().unwrap_or_default();
        let allocated = |shape: usize| {
            let dtype = if let Kind::DType(dtype) = call.args[shape + 1].kind { Some(dtype) } else { None };
            Info::Tensor(TensorInfo { dims: dims(shape), dtype, device: None })
        };
        Ok(match self {
            Runtime::CallTir | Runtime::CallTirInplace | Runtime::CallWithOutputs => {
                let is_shaped = |info: &Info| matches!(info, Info::Tensor(tensor) if matches!(tensor.dims, Dims::Known(_) | Dims::Of(_)));
                if !call.infos.iter().flat_map(Info::leaves).all(is_shaped) {
                    return Err(Failure::mismatch("needs `out_ty` to be tensors whose shapes are given"));
                }
                Info::of_list(&call.infos)
            }
            Runtime::CallPacked if call.infos.is_empty() => Info::Any,
            Runtime::CallPacked | Runtime::CallBuiltin => Info::of_list(&call.infos),
            Runtime::ShapeOf => {
                Info::Shape(dims(0).known().map_or(dims(0).erased(), |sizes| Dims::Known(sizes.to_vec())))
            }
            Runtime::ShapeToTensor => Info::tensor(
                dims(0).rank().map_or(Dims::Rank(1), |rank| Dims::Known(vec![size(rank as i128)])),
                DType::INT64,
            ),
            Runtime::TensorToShape => match dims(0).known() {
                _ if dims(0).rank().is_some_and(|rank| rank != 1) => return Err(Failure::mismatch("needs a vector")),
                Some([length]) => Info::Shape(
                    length
                        .as_int()
                        .and_then(|rank| u8::try_from(rank).ok())
                        .map_or(Dims::Unknown, |rank| Dims::Rank(rank.into())),
                ),
                _ => Info::Shape(Dims::Unknown),
            },
            Runtime::ToDevice | Runtime::Hint => call.args[0].info.clone(),
            Runtime::NewTensor => allocated(0),
            Runtime::TensorInStorage => allocated(2),
            Runtime::NewStorage | Runtime::Null => Info::Any,
            Runtime::Kill | Runtime::Print | Runtime::Assert => Info::unit(),
        })
    }
}
