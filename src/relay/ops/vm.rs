//! The operators that call TIR functions and manage memory. The virtual machine runs them, and no kernel does.

use super::call::{Call, Result};
use super::{AttrValue, Op};
use crate::base::scalar::Scalar;
use crate::base::text::count;
use crate::base::{Code, DType};
use crate::relay::ty::{Dim, FunctionType, TensorType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmOp {
    CallLowered,
    Check,
    AllocStorage,
    AllocTensor,
    ReshapeTensor,
    Kill,
    Invoke,
}

pub fn storage_type() -> Type {
    Type::Data("Storage".into(), [].into())
}

impl VmOp {
    pub fn op(self) -> Op {
        // Their rows are the last of the table, and TVM's own name for a member comes last.
        Op::all().rfind(|op| op.vm_op() == Some(self)).expect("every member has a row in the table")
    }

    pub(super) fn infer(self, call: &Call) -> Result<Type> {
        match self {
            VmOp::CallLowered => {
                let (kernel, inputs) = (function(call)?, tensors(call, 1)?);
                if kernel.result != Type::unit() || inputs.len() > kernel.params.len() {
                    return Err(call.needs(0, format!("a TIR function that takes {}", count(inputs.len(), "input"))));
                }
                fit(call, kernel, inputs.iter().map(|&ty| (1, ty)))?;
                Ok(match &kernel.params[inputs.len()..] {
                    [only] => only.clone(),
                    results => Type::Tuple(results.into()),
                })
            }
            VmOp::Check if call.args[1] != Type::scalar(DType::BOOL) => Err(call.needs(1, "one `bool`")),
            VmOp::Check if Code::from_name(call.attrs.str("code")).is_none() => {
                Err(call.invalid(&[], "needs a `code` that `irc explain` lists".to_owned()))
            }
            VmOp::Check => Ok(call.args[0].clone()),
            VmOp::AllocStorage => (0..3).try_for_each(|index| call.integers(index).map(drop)).and(Ok(storage_type())),
            VmOp::AllocTensor if call.args[0] != storage_type() => Err(call.needs(0, "`Storage[]`")),
            VmOp::AllocTensor => {
                call.integers(1).and(call.integers(2))?;
                let dtype = call.attrs.dtype("dtype").unwrap_or(DType::FLOAT32);
                Ok(TensorType::new(allocated_shape(call)?, dtype).into())
            }
            VmOp::ReshapeTensor => {
                let open = |size: &AttrValue| size.dim().filter(|dim| dim.known() >= Some(0)).unwrap_or(Dim::Any);
                let shape = call.attrs.get("newshape").items().iter().map(open);
                call.integers(1).and(Ok(TensorType::new(shape, call.tensor(0)?.dtype).into()))
            }
            VmOp::Kill => Ok(Type::unit()),
            VmOp::Invoke => {
                let (kernel, inputs, outputs) = (function(call)?, tensors(call, 1)?, tensors(call, 2)?);
                // Before LowerTE, TVM has a group of operators here, which returns its results.
                if kernel.result == Type::unit() {
                    let (wanted, given) = (kernel.params.len(), inputs.len() + outputs.len());
                    if wanted != given {
                        let predicate = format!("passes {} to a function that takes {wanted}", count(given, "tensor"));
                        return Err(call.invalid(&[1, 2], predicate));
                    }
                    fit(call, kernel, inputs.iter().map(|&ty| (1, ty)).chain(outputs.iter().map(|&ty| (2, ty))))?;
                }
                Ok(Type::unit())
            }
        }
    }
}

fn function<'a>(call: &Call<'a>) -> Result<&'a FunctionType> {
    if let Type::Function(function) = &call.args[0] { Ok(function) } else { Err(call.needs(0, "a function")) }
}

/// The tensors in a tuple and in the tuples inside it, in order; `None` if it is no tuple, or holds anything else.
pub fn tensors_in(tuple: &Type) -> Option<Vec<&TensorType>> {
    let (mut found, mut pending) = (Vec::new(), vec![tuple]);
    while let Some(ty) = pending.pop() {
        match ty {
            Type::Tuple(fields) => pending.extend(fields.iter().rev()),
            Type::Tensor(tensor) if tuple.as_tensor().is_none() => found.push(tensor),
            _ => return None,
        }
    }
    Some(found)
}

fn tensors<'a>(call: &Call<'a>, index: usize) -> Result<Vec<&'a TensorType>> {
    tensors_in(&call.args[index]).ok_or_else(|| call.needs(index, "a tuple of tensors"))
}

/// Requires the first buffers of `kernel` to take the tensors, each of which comes with the argument that it is in.
fn fit<'a>(call: &Call, kernel: &FunctionType, given: impl Iterator<Item = (usize, &'a TensorType)>) -> Result<()> {
    for (number, (wanted, (argument, given))) in (1..).zip(kernel.params.iter().zip(given)) {
        let fits = |own: &TensorType| own.may_equal(given);
        if !wanted.as_tensor().is_some_and(fits) {
            let predicate = format!("passes `{given}` as buffer {number} of a function that takes `{wanted}` there");
            return Err(call.error(Code::TypeMismatch, &[argument], predicate));
        }
    }
    Ok(())
}

/// The shape that an attribute spells out. Failing that, only the rank is known, from the argument `shape`.
fn allocated_shape(call: &Call) -> Result<Vec<Dim>> {
    if let AttrValue::Tensor(sizes) = call.attrs.get("const_shape") {
        call.limit_rank(sizes.count())?;
        let size =
            |size| if let Scalar::Int(size @ 0..) = size { i64::try_from(size).ok().map(Dim::from) } else { None };
        return sizes
            .scalars()
            .map(size)
            .collect::<Option<_>>()
            .ok_or_else(|| call.invalid(&[], "needs sizes in `const_shape`".to_owned()));
    }
    if let Some(name) = ["const_shape", "assert_shape"].into_iter().find(|name| !call.attrs.ints(name).is_empty()) {
        return call.shape(name);
    }
    let rank = match &call.tensor(2)?.shape[..] {
        [] => Some(0),
        [length] => length.known(),
        _ => None,
    };
    let rank = rank.ok_or_else(|| call.needs(2, "a vector of known length"))? as usize;
    call.limit_rank(rank)?;
    Ok(vec![Dim::Any; rank])
}
