//! Tensors and attributes are written as JSON, and types as Relay spells their shapes.

mod families;
pub mod odd_inputs;
mod types;
mod values;

use super::*;
use crate::base::DType;
use crate::base::scalar::Scalar;
use serde_json::Value;

fn attr_value(json: &Value) -> AttrValue {
    match json {
        Value::Bool(value) => AttrValue::Bool(*value),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| AttrValue::Float(number.as_f64().unwrap()), AttrValue::Int)
        }
        Value::String(string) => AttrValue::Str(string.as_str().into()),
        Value::Array(items) => AttrValue::List(items.iter().map(attr_value).collect()),
        _ => AttrValue::None,
    }
}

/// Reads `name key=value key=value`.
pub fn bind(call: &str) -> Result<(Op, Attrs), AttrError> {
    let mut words = call.split(' ');
    let op = Op::named(words.next().unwrap()).unwrap();
    let value =
        |text: &str| serde_json::from_str(text).map_or_else(|_| AttrValue::Str(text.into()), |json| attr_value(&json));
    let given: Vec<_> =
        words.map(|word| word.split_once('=').unwrap()).map(|(name, text)| (name, value(text))).collect();
    Ok((op, op.attrs(&given)?))
}

fn takes_tuple(op: Op) -> bool {
    matches!(op.name(), "concatenate" | "stack" | "adv_index" | "meshgrid" | "einsum")
}

/// Puts tensors into the tuples that the operator takes.
pub fn grouped(op: Op, tensors: Vec<Tensor>) -> Vec<Data> {
    match tensors.split_at(tensors.len().saturating_sub(2)) {
        _ if takes_tuple(op) => vec![Data::tuple(tensors)],
        (fields, last) if op.name() == "qnn.concatenate" && fields.len() > 3 => {
            let tuples = fields.chunks(fields.len() / 3).map(|fields| Data::tuple(fields.to_vec()));
            tuples.chain(last.iter().cloned().map(Data::Tensor)).collect()
        }
        _ => tensors.into_iter().map(Data::Tensor).collect(),
    }
}

/// Reads types such as `a,3; int32:b`, where a letter stands for the size at its position in `sizes`.
pub fn described(shapes: &str, sizes: &[usize]) -> Vec<(DType, Vec<usize>)> {
    let size = |text: &str| text.parse().unwrap_or_else(|_| sizes[usize::from(text.as_bytes()[0] - b'a')]);
    let types = shapes.split("; ").map(|text| text.split_once(':').unwrap_or(("float32", text)));
    types
        .map(|(dtype, shape)| (DType::parse(dtype).unwrap(), shape.split_terminator(',').map(size).collect()))
        .collect()
}

/// Reads nested lists, after the name of their type if that is not `float32`.
fn tensor(text: &str) -> Tensor {
    fn flatten(json: &Value) -> Vec<Scalar> {
        match json {
            Value::Array(items) => items.iter().flat_map(flatten).collect(),
            _ => vec![
                json.as_i64()
                    .map_or_else(|| Scalar::Float(json.as_f64().unwrap_or(f64::NAN)), |int| Scalar::Int(int.into())),
            ],
        }
    }
    let (dtype, text) = text.split_once(':').unwrap_or(("float32", text));
    let json: Value = serde_json::from_str(text).unwrap();
    let lists = std::iter::successors(json.as_array(), |list| list.first()?.as_array());
    Tensor::from_scalars(DType::parse(dtype).unwrap(), lists.map(Vec::len).collect(), flatten(&json)).unwrap()
}

#[test]
fn names_are_unique_and_defaults_are_valid() {
    for op in Op::all() {
        assert_eq!(Op::named(op.name()), Some(op));
        let Ok(attrs) = op.attrs(&[]) else { continue };
        for attr in op.row().attrs {
            assert_eq!(attr.accept(attrs.get(attr.name)).ok().as_ref(), Some(attrs.get(attr.name)), "{op:?}");
        }
    }
    assert_eq!(Op::named("nn.softmax").unwrap().usage(), "nn.softmax(data, axis=-1)");
}

#[test]
fn attributes_print_in_declared_order_without_defaults() {
    let printed = |call| format!("{:?}", bind(call).unwrap().1);
    assert_eq!(printed("nn.dense"), r#"{"units": None}"#);
    assert_eq!(
        printed("nn.conv2d groups=2 dilation=1 strides=2"),
        r#"{"strides": List([Int(2), Int(2)]), "groups": Int(2)}"#
    );
    assert_eq!(printed("sum keepdims=1 axis=0"), r#"{"axis": List([Int(0)]), "keepdims": Bool(true)}"#);
    assert_eq!(printed("split indices_or_sections=2"), r#"{"indices_or_sections": Boxed(2)}"#);
    assert_eq!(printed("nn.leaky_relu alpha=1"), r#"{"alpha": Float(1.0)}"#);
}

#[test]
fn wrong_attributes_are_refused() {
    let refusal = |call| bind(call).map(drop).unwrap_err();
    assert_eq!(refusal("nn.conv2d stride=2").suggestion, Some("strides"));
    assert_eq!(refusal("cast").message, "`cast` needs the attribute `dtype`");
    assert_eq!(refusal("sum axis=0 axis=1").index, Some(1));
    assert_eq!(refusal("nn.softmax axis=1.5").message, "`axis` of `nn.softmax` must be an integer");
    for layout in ["NCHWc", "NHW4c", "NCHH", "N4CHW", "NCHW0c", "NCHW4", "NCHé"] {
        assert_eq!(layout::Layout::parse(layout), None, "{layout}");
    }
}
