//! Between running values and what operators take and types describe.

use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::relay::ops::Data;
use crate::relay::ty::{TensorType, Type};
use crate::runtime::value::Value;

impl Value {
    /// It is `None` for what no operator takes.
    pub fn to_data(&self) -> Option<Data> {
        match self {
            Value::Tensor(tensor) => Some(Data::Tensor(tensor.clone())),
            Value::Record(record) if record.constructor.is_none() => {
                record.fields.iter().map(Value::to_data).collect::<Option<_>>().map(Data::Tuple)
            }
            _ => None,
        }
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Value {
        match data {
            Data::Tensor(tensor) => Value::Tensor(tensor),
            Data::Tuple(fields) => Value::tuple(fields.into_iter().map(Value::from).collect()),
        }
    }
}

/// Builds a value of type `ty` from tensors. The fields of a tuple `t` are named `t.0`, `t.1` and so on.
pub fn assemble(
    name: &str,
    ty: &Type,
    span: Span,
    leaf: &mut dyn FnMut(&str, &TensorType, Span) -> Result<Tensor, Diagnostic>,
) -> Result<Value, Diagnostic> {
    match ty {
        Type::Tensor(ty) => leaf(name, ty, span).map(Value::Tensor),
        Type::Tuple(fields) => fields
            .iter()
            .enumerate()
            .map(|(index, field)| assemble(&format!("{name}.{index}"), field, span, leaf))
            .collect::<Result<_, _>>()
            .map(Value::tuple),
        _ => Err(Diagnostic::error(Code::Unsupported, span, format!("an input of type `{ty}` is not supported"))
            .help("call this from a `@main` that builds it")),
    }
}
