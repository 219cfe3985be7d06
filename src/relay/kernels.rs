//! The TIR functions of a module, as its graphs see them.

use super::ir::*;
use super::ops::vm::VmOp;
use super::ty::{Dim, FunctionType, Name, TensorType, Type};
use crate::base::{Code, Diagnostic, Tensor};
use crate::tir::analysis::signature::signature;
use crate::tir::ir::{self as tir, Param};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The type of the tensor that a parameter takes. A symbolic size is `?`, and a vector's lanes are a last dimension.
pub fn tensor_type(param: &Param) -> TensorType {
    let (sizes, dtype) = param.buffer.as_ref().map_or((&[][..], param.var.dtype()), |own| (&own.shape, own.dtype));
    let dims = sizes.iter().map(|size| size.as_int().map_or(Dim::Any, |size| Dim::from(size as i64)));
    let lanes = (!dtype.is_scalar()).then(|| Dim::from(i64::from(dtype.lanes.count)));
    TensorType::new(dims.chain(lanes), dtype.element())
}

/// The type of a function that takes these buffers. It returns nothing, since it writes its results into them.
pub fn function_type(buffers: impl IntoIterator<Item = TensorType>) -> Type {
    let params = buffers.into_iter().map(Type::from).collect();
    Type::Function(Arc::new(FunctionType { type_params: Vec::new(), params, result: Type::unit() }))
}

fn type_of(function: &tir::Function) -> Result<Type, Diagnostic> {
    let params = signature(function).params;
    match params.iter().find(|param| !param.buffer.as_ref().is_some_and(|buffer| Tensor::can_hold(buffer.dtype))) {
        Some(Param { var, .. }) => {
            let message =
                format!("a graph cannot call `{}`, whose `{}` is no buffer of numbers", function.name, var.name);
            Err(Diagnostic::error(Code::Unsupported, var.span.or(function.span), message))
        }
        None => Ok(function_type(params.iter().map(tensor_type))),
    }
}

/// The names of the TIR functions that a graph calls.
pub fn called(module: &Module) -> FxHashSet<&Name> {
    let all = module.tir.functions.iter().map(|function| &function.name);
    let all: FxHashSet<&Name> = all.chain(module.primfns.iter().map(|primfn| &primfn.name)).collect();
    if all.is_empty() {
        return all;
    }
    module.defs.iter().flat_map(Def::globals).filter(|name| all.contains(name)).collect()
}

/// The type of each of those.
pub fn types(module: &Module) -> FxHashMap<Name, Result<Type, Diagnostic>> {
    let called = called(module);
    let functions = module.tir.functions.iter().filter(|function| called.contains(&function.name));
    let primfns = module.primfns.iter().map(|primfn| (primfn.name.clone(), Ok(function_type(primfn.buffers.clone()))));
    functions.map(|function| (function.name.clone(), type_of(function))).chain(primfns).collect()
}

/// The errors for naming a TIR function anywhere but as the first argument of an operator that calls one.
pub fn misuses(module: &Module) -> Vec<Diagnostic> {
    let (called, mut errors) = (called(module), Vec::new());
    for graph in module.defs.iter().map(|def| &def.graph).filter(|_| !called.is_empty()) {
        for node in graph.nodes() {
            let calls_tir = matches!(node.as_vm_call(), Some((VmOp::CallLowered | VmOp::Invoke, ..)));
            for operand in node.kind.operands().into_iter().skip(calls_tir.into()) {
                if let Kind::Global(name) = &graph[operand].kind
                    && called.contains(name)
                {
                    let message = format!("`@{name}` is a TIR function, so it is not a value of the graph");
                    let error = Diagnostic::error(Code::TypeMismatch, graph[operand].span, message);
                    errors.push(error.help(format!("call it as `call_lowered(@{name}, (%x, %y))`")));
                }
            }
        }
    }
    errors
}

/// The position in `module.tir` of the function that `callee` names, which is the first argument of a call to one.
pub fn position(
    positions: &FxHashMap<&Name, usize>,
    module: &Module,
    graph: &Graph,
    callee: Id,
) -> Result<usize, Diagnostic> {
    let Node { kind, span, .. } = &graph[graph.unplaced(callee)];
    let name = if let Kind::Global(name) = kind { Some(name) } else { None };
    name.and_then(|name| positions.get(name).copied()).ok_or_else(|| {
        let message = match module.primfns.iter().find(|primfn| Some(&primfn.name) == name) {
            Some(Primfn { name, .. }) => format!("`@{name}` is a `primfn`, whose body irc does not read"),
            None => "only a TIR function of the module can be called in this way".to_owned(),
        };
        Diagnostic::error(Code::Unsupported, *span, message).help("run the module as it was before TVM lowered it")
    })
}

/// The error that a `vm.check` gives if its flag is set.
pub fn failed_check(check: &Node) -> Option<Diagnostic> {
    let (VmOp::Check, _, attrs) = check.as_vm_call()? else { return None };
    let error = Diagnostic::error(Code::from_name(attrs.str("code"))?, check.span, attrs.str("message"));
    Some(if attrs.str("help").is_empty() { error } else { error.help(attrs.str("help")) })
}
