//! From entries to the graph of nodes.

use super::{Entry, IMPLIED_KEYS};
use crate::base::target::{DeviceKind, LIST_OPTIONS};
use crate::base::{Target, Tensor, ndarray};
use crate::relay::device::Device;
use crate::relay::ty::Symbol;
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::sync::Arc;

/// A target keeps its options as text, but TVM needs each to have its own type. These tell them apart.
const TEXT_OPTIONS: &[&str] = &["arch", "device", "mabi", "march", "mcpu", "model", "mtriple"];
const FLAG_PREFIXES: &[&str] = &["fast-math", "link-params", "supports_", "system-lib", "unpacked-api"];

/// The index of the node that stands for null.
const NULL: usize = 0;

#[derive(Default)]
pub struct MetadataWriter {
    tables: IndexMap<String, Vec<Entry>>,
    /// Each symbol's index, by its address. `tables` keeps the symbol alive.
    symbols: FxHashMap<usize, usize>,
}

impl MetadataWriter {
    /// Adds an entry, unless it is a symbol that is there already, and gives the text that refers to it.
    pub fn add(&mut self, entry: Entry) -> String {
        let key = type_key(&entry);
        let table = self.tables.entry(key.clone()).or_default();
        let index = match &entry {
            Entry::Symbol(symbol) => *self.symbols.entry(Arc::as_ptr(symbol).addr()).or_insert(table.len()),
            _ => table.len(),
        };
        if index == table.len() {
            table.push(entry);
        }
        format!("meta[{key}][{index}]")
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Appends the JSON, on one line that is not ended.
    pub fn write(&self, out: &mut String) {
        let mut graph = Graph::default();
        graph.push(json!({"type_key": ""}));
        let tables = self.tables.iter().map(|(key, entries)| (key.as_str(), graph.list(entries))).collect();
        let root = graph.map(tables);
        out.push_str(&format!(r#"{{"root":{root},"nodes":[{}],"b64ndarrays":["#, graph.nodes.join(",")));
        let mut bytes = Vec::new();
        for (index, tensor) in graph.tensors.iter().enumerate() {
            bytes.clear();
            ndarray::write(&mut bytes, tensor);
            out.push_str(if index == 0 { "\"" } else { ",\"" });
            BASE64_STANDARD.encode_string(&bytes, out);
            out.push('"');
        }
        out.push_str(r#"],"attrs":{"tvm_version":"0.19.0"}}"#);
    }
}

fn type_key(entry: &Entry) -> String {
    let key = match entry {
        Entry::Constant(_) => "relay.Constant",
        Entry::Device(_) => "VirtualDevice",
        Entry::Symbol(symbol) if symbol.is_size => "tir.SizeVar",
        Entry::Symbol(_) => "tir.Var",
        Entry::Int(_) => "runtime.BoxInt",
        Entry::Float(_) => "runtime.BoxFloat",
        Entry::Bool(_) => "runtime.BoxBool",
        Entry::Str(_) => "runtime.String",
        Entry::List(_) => "Array",
        Entry::Attrs(_) => "DictAttrs",
        Entry::OperatorAttrs(kind, _) => return format!("relay.attrs.{kind}Attrs"),
        Entry::Unsupported(key) => key,
    };
    key.to_owned()
}

/// Each method adds a node after those that it refers to, and gives its index.
#[derive(Default)]
struct Graph {
    nodes: Vec<String>,
    tensors: Vec<Tensor>,
    symbols: FxHashMap<*const Symbol, usize>,
    /// The device that all constants share.
    unconstrained: Option<usize>,
}

impl Graph {
    fn push(&mut self, node: Value) -> usize {
        self.nodes.push(node.to_string());
        self.nodes.len() - 1
    }

    fn object(&mut self, key: &str, fields: &[(&str, &dyn ToString)]) -> usize {
        let attrs: Value = fields.iter().map(|(name, value)| (*name, value.to_string())).collect();
        self.push(json!({"type_key": key, "attrs": attrs}))
    }

    fn repr(&mut self, key: &str, text: &str) -> usize {
        // TVM's reader knows only a few of JSON's escapes.
        self.push(if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            json!({"type_key": key, "repr_str": text})
        } else {
            json!({"type_key": key, "repr_b64": BASE64_STANDARD.encode(text)})
        })
    }

    fn string(&mut self, text: &str) -> usize {
        self.repr("runtime.String", text)
    }

    fn list(&mut self, items: &[Entry]) -> usize {
        let data: Vec<_> = items.iter().map(|item| self.entry(item)).collect();
        self.push(json!({"type_key": "Array", "data": data}))
    }

    fn map(&mut self, pairs: Vec<(&str, usize)>) -> usize {
        let (keys, data): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        self.push(json!({"type_key": "Map", "keys": keys, "data": data}))
    }

    /// An attribute of an operator. TVM does not box the integers there.
    fn field(&mut self, entry: &Entry) -> usize {
        let (dtype, value) = match entry {
            Entry::Bool(flag) => ("bool", i64::from(*flag)),
            Entry::Int(value) => (if i32::try_from(*value).is_ok() { "int32" } else { "int64" }, *value),
            Entry::List(items) => {
                let data: Vec<usize> = items.iter().map(|item| self.field(item)).collect();
                return self.push(json!({"type_key": "Array", "data": data}));
            }
            _ => return self.entry(entry),
        };
        self.object("IntImm", &[("dtype", &dtype), ("span", &NULL), ("value", &value)])
    }

    fn entry(&mut self, entry: &Entry) -> usize {
        let key = &type_key(entry);
        match entry {
            Entry::Constant(tensor) => {
                let device = self.unconstrained.unwrap_or_else(|| self.device(&Device::default()));
                self.unconstrained = Some(device);
                let data = self.tensors.len();
                self.tensors.push(tensor.clone());
                self.object(
                    key,
                    &[("_checked_type_", &NULL), ("data", &data), ("span", &NULL), ("virtual_device_", &device)],
                )
            }
            Entry::Device(device) => self.device(device),
            Entry::Symbol(symbol) => {
                if let Some(&index) = self.symbols.get(&Arc::as_ptr(symbol)) {
                    return index;
                }
                let (name, dtype) = (self.string(&symbol.name), symbol.dtype);
                let ty = self.object("PrimType", &[("dtype", &dtype)]);
                let index =
                    self.object(key, &[("dtype", &dtype), ("name", &name), ("span", &NULL), ("type_annotation", &ty)]);
                self.symbols.insert(Arc::as_ptr(symbol), index);
                index
            }
            Entry::Int(value) => self.repr(key, &value.to_string()),
            Entry::Float(value) => self.repr(key, &format!("{value:?}")),
            Entry::Bool(value) => self.repr(key, &value.to_string()),
            Entry::Str(text) => self.string(text),
            Entry::List(items) => self.list(items),
            Entry::Attrs(attrs) => {
                let pairs = attrs.iter().map(|(name, value)| (&**name, self.entry(value))).collect();
                let dict = self.map(pairs);
                self.object(key, &[("__dict__", &dict)])
            }
            Entry::OperatorAttrs(kind, fields) => {
                let mut text = |name: &str, value: &Option<Entry>| match value {
                    Some(value) if super::is_reference(kind, name) => self.field(value).to_string(),
                    Some(Entry::Str(text)) => text.to_string(),
                    Some(Entry::Bool(flag)) => u8::from(*flag).to_string(),
                    Some(Entry::Int(value)) => value.to_string(),
                    _ => NULL.to_string(),
                };
                let attrs: Value = fields.iter().map(|(name, value)| (*name, text(name, value))).collect();
                self.push(json!({"type_key": key, "attrs": attrs}))
            }
            // Its fields were never read, and TVM refuses a node that lacks them.
            Entry::Unsupported(_) => NULL,
        }
    }

    fn device(&mut self, device: &Device) -> usize {
        let scope = self.string(&device.scope);
        let target = device.target.as_ref().map_or(NULL, |target| self.target(target));
        self.object(
            "VirtualDevice",
            &[
                ("device_type_int", &device.kind.unwrap_or(-1)),
                ("memory_scope", &scope),
                ("target", &target),
                ("virtual_device_id", &device.id.unwrap_or(-1)),
            ],
        )
    }

    fn target(&mut self, target: &Target) -> usize {
        let given = |wanted| target.option(wanted);
        let kind = self.repr("TargetKind", target.kind());
        let tag = self.string(given("tag").unwrap_or(""));
        let keys = self.list(&words(given("keys").unwrap_or_else(|| usual_keys(target))));
        let options = target.options().filter(|(name, _)| !matches!(*name, "tag" | "keys"));
        let options = options.map(|(name, text)| (name, self.entry(&option(name, text)))).collect();
        let attrs = self.map(options);
        let features = self.map(Vec::new());
        let host = target.host().map_or(NULL, |host| self.target(&host));
        let mut fields: Vec<(_, &dyn ToString)> =
            vec![("attrs", &attrs), ("features", &features), ("host", &host), ("keys", &keys), ("kind", &kind)];
        fields.push(("tag", &tag));
        if given("keys").is_none() {
            fields.push((IMPLIED_KEYS, &1));
        }
        self.object("Target", &fields)
    }
}

/// The keys that TVM gives a target that names none. It chooses operators' implementations by them.
fn usual_keys(target: &Target) -> &'static str {
    match (target.kind(), target.device()) {
        ("llvm" | "c" | "stackvm", _) => "cpu",
        ("sdaccel", _) => "sdaccel,hls",
        (_, DeviceKind::Cuda) => "cuda,gpu",
        (_, DeviceKind::OpenCl) => "opencl,gpu",
        (_, DeviceKind::Vulkan) => "vulkan,gpu",
        (_, DeviceKind::Metal) => "metal,gpu",
        (_, DeviceKind::Rocm) => "rocm,gpu",
        (_, DeviceKind::WebGpu) => "webgpu,gpu",
        (_, DeviceKind::Aocl) => "aocl,hls",
        (_, DeviceKind::Hexagon) => "hexagon,cpu",
        (_, DeviceKind::Cpu | DeviceKind::External) => "",
    }
}

fn words(text: &str) -> Vec<Entry> {
    if text.is_empty() { Vec::new() } else { text.split(',').map(|word| Entry::Str(word.into())).collect() }
}

fn option(name: &str, text: &str) -> Entry {
    match text.parse::<i64>() {
        _ if LIST_OPTIONS.contains(&name) => Entry::List(words(text)),
        Ok(number) if number.to_string() == text && !TEXT_OPTIONS.contains(&name) => {
            let is_flag = matches!(number, 0 | 1) && FLAG_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            if is_flag { Entry::Bool(number == 1) } else { Entry::Int(number) }
        }
        _ => Entry::Str(text.into()),
    }
}
