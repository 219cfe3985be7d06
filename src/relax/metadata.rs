//! The constants at the head of a dump, in the JSON that `tvm.ir.load_json` takes: a list of nodes that name each other
//! by position.

use crate::base::Tensor;
use crate::base::ndarray::{self, Cursor};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub const KEY: &str = "ir.GenericConst";
/// What TVM called it before 0.27.
pub const OLDER_KEY: &str = "relax.expr.Constant";

/// The constants in order, or the end of a sentence that says what is wrong with the text.
pub fn read(text: &str) -> Result<Vec<Tensor>, String> {
    let all: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
    let node = |position: &Value| position.as_u64().map_or(&Value::Null, |at| &all["nodes"][at as usize]);
    let entries =
        node(&all["root_index"])["data"].as_array().ok_or("is not in the form that TVM 0.24 and later write")?;
    let is_constants =
        |entry: &&[Value]| entry.len() == 2 && [KEY, OLDER_KEY].iter().any(|key| node(&entry[0])["data"] == *key);
    let constants = entries.chunks(2).find(is_constants).and_then(|entry| node(&entry[1])["data"].as_array());
    let tensor = |(number, constant): (usize, &Value)| {
        let fields = &node(constant)["data"];
        let encoded = node(fields.get("value").unwrap_or(&fields["data"]))["data"].as_str();
        let bytes = encoded.and_then(|encoded| STANDARD.decode(encoded).ok());
        let bytes = bytes.ok_or_else(|| format!("has no tensor for constant {number}"))?;
        ndarray::read(&mut Cursor(&bytes))
            .map_err(|error| format!("has a constant {number} that cannot be read: {}", error.message))
    };
    constants.into_iter().flatten().enumerate().map(tensor).collect()
}

/// The text that [`read`] and TVM read, on one line.
pub fn write(constants: &[Tensor]) -> String {
    let mut nodes = vec![json!({"type": "None"}), json!({"type": "ffi.String", "data": KEY})];
    let mut add = |kind: &str, data: Value| {
        nodes.push(json!({"type": kind, "data": data}));
        nodes.len() - 1
    };
    let index_type = add("ir.PrimType", json!({"span": 0, "dtype": "int64"}));
    let mut all = Vec::new();
    for tensor in constants {
        let mut size = |&size: &usize| {
            let value = add("int", json!(size));
            add("ir.IntImm", json!({"span": 0, "ty": index_type, "value": value}))
        };
        let (sizes, rank) = (Vec::from_iter(tensor.shape().iter().map(&mut size)), tensor.shape().len());
        let values = add("ffi.Array", json!(sizes));
        let ty = add("relax.ShapeType", json!({"span": 0, "values": values, "ndim": rank}));
        let shape = add("relax.expr.ShapeExpr", json!({"span": 0, "ty": ty, "values": values}));
        let dtype = add("ir.PrimType", json!({"span": 0, "dtype": tensor.dtype().to_string()}));
        let ty =
            add("relax.TensorType", json!({"span": 0, "shape": shape, "dtype": dtype, "vdevice": 0, "ndim": rank}));
        let mut bytes = Vec::new();
        ndarray::write_current(&mut bytes, tensor);
        let value = add("ffi.Tensor", json!(STANDARD.encode(bytes)));
        all.push(add(KEY, json!({"span": 0, "ty": ty, "value": value})));
    }
    let all = add("ffi.Array", json!(all));
    let root = add("ffi.Map", json!([1, all]));
    json!({"root_index": root, "nodes": nodes, "metadata": {"tvm_version": "0.27.0"}}).to_string()
}
