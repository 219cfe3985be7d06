//! The buffers and scalars that a function takes, once its parameters no longer say.

use crate::base::Span;
use crate::tir::abi::{self, Field};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, uses_var, walk_stmt};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub fn is_packed(function: &Function) -> bool {
    function.attrs.get(key::CALLING_CONV).and_then(Value::as_int) == Some(abi::PACKED.into())
}

/// Whether the function takes tagged values or plain pointers, where it could take buffers.
pub fn is_lowered(function: &Function) -> bool {
    is_packed(function) || function.params.iter().any(Param::is_plain_pointer)
}

/// A function with no body that takes what this one's callers give it. A pointer that is seen through
/// a buffer counts as that buffer.
pub fn signature(function: &Function) -> Function {
    let mut found = Found::default();
    if is_lowered(function) {
        found.body(&function.body);
    }
    let (params, returns) = match function.params.as_slice() {
        [args, _, _, result, ..] if is_packed(function) => {
            let values = found.arguments.remove(&args.var).unwrap_or_default().into_values();
            let param = |var: Var| Param { buffer: found.tensor(&var), var };
            (values.map(param).collect(), found.buffers.get(&result.var).map(|buffer| Type::Prim(buffer.dtype)))
        }
        params => {
            let is_foreign = |var: &Var| params.iter().all(|param| param.var != *var);
            let param = |Param { var, buffer }: &Param| {
                let view = found.buffers.get(var).filter(|view| !view.layout().any(|part| uses_var(part, is_foreign)));
                Param { var: var.clone(), buffer: buffer.clone().or_else(|| Some(renamed(view?, &var.name))) }
            };
            (params.iter().map(param).collect(), function.returns.clone())
        }
    };
    Function { params, returns, body: Body::default(), attrs: Attrs::new(), ..function.clone() }
}

/// What compiled code is given: a pointer for each buffer and the scalars, then what the buffers' layouts leave open.
pub fn passed_values(function: &Function) -> Vec<Var> {
    let mut params: Vec<Var> = function.params.iter().map(Param::passed).cloned().collect();
    let layouts = function.buffers().flat_map(|buffer| buffer.layout());
    let open: IndexSet<Var> = layouts.filter_map(Expr::as_var).filter(|var| !params.contains(var)).cloned().collect();
    params.extend(open);
    params
}

/// The `DLDeviceType` that a packed function wants its tensors on.
pub fn device_type(function: &Function) -> Option<i128> {
    function.body.find_map(|stmt| match &stmt.kind {
        StmtKind::Attr(attr) if &*attr.key == abi::DEVICE_TYPE => attr.value.as_int(),
        // LowerTVMBuiltin removes the attribute, and leaves the check of each tensor.
        StmtKind::Assert { condition, .. } if let ExprKind::Binary(BinOp::Eq, read, wanted) = &condition.kind => {
            let field = read.as_call_to(Intrinsic::StructGet)?.last()?.as_int()?;
            wanted.as_int().filter(|_| field == Field::DeviceType as i128)
        }
        _ => None,
    })
}

fn renamed(buffer: &Buffer, name: &Name) -> Buffer {
    BufferData { name: name.clone(), ..BufferData::clone(buffer) }.into()
}

#[derive(Default)]
struct Found {
    /// For each array of packed arguments, the variable that receives the argument at each position.
    arguments: FxHashMap<Var, BTreeMap<i128, Var>>,
    /// Maps a tensor's handle to the pointer to its memory.
    data: FxHashMap<Var, Var>,
    /// Maps a pointer to the first buffer that is declared over it.
    buffers: FxHashMap<Var, Buffer>,
}

impl Found {
    fn tensor(&self, handle: &Var) -> Option<Buffer> {
        let data = self.data.get(handle)?;
        let buffer = self.buffers.get(data)?;
        // The two had one name until the printer gave one of them a suffix.
        Some(renamed(buffer, if buffer.name.starts_with(&*data.name) { &data.name } else { &buffer.name }))
    }
}

impl Visit for Found {
    fn stmt(&mut self, stmt: &Stmt) {
        if let StmtKind::Let { var, value } = &stmt.kind {
            let read = if let ExprKind::Cast(inner) = &value.kind { inner } else { value };
            if let Some([of, index, field]) = read.as_call_to(Intrinsic::StructGet)
                && let (Some(of), Some(index), Some(field)) = (of.as_var(), index.as_int(), field.as_int())
            {
                if field == Field::Value as i128 {
                    self.arguments.entry(of.clone()).or_default().insert(index, var.clone());
                } else if field == Field::Data as i128 {
                    self.data.insert(of.clone(), var.clone());
                }
            }
        }
        walk_stmt(self, stmt);
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.define_buffer(buffer);
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        self.buffers.entry(buffer.data.clone()).or_insert_with(|| buffer.clone());
    }
}
