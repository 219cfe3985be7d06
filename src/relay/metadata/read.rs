//! From the graph of nodes to entries.

use super::{Entry, IMPLIED_KEYS, MetadataError};
use crate::base::ndarray::{self, Cursor};
use crate::base::{DType, Target, Tensor, with_stack};
use crate::relay::device::Device;
use crate::relay::ty::{Name, Symbol};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1 << 21;
const TOO_MANY_NODES: &str = "the metadata has too many nodes";

/// Entries are trees, so a shared list is copied for each use. This bounds the total, as does the JSON's length.
const MAX_ENTRIES: usize = 1 << 22;

type Result<T> = std::result::Result<T, MetadataError>;

/// A string that is copied out of the JSON only if it has escapes.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `root` and `nodes`")]
struct Graph<'a> {
    root: usize,
    #[serde(borrow, deserialize_with = "nodes")]
    nodes: Vec<Node<'a>>,
    #[serde(borrow, default)]
    b64ndarrays: Vec<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a node")]
struct Node<'a> {
    #[serde(borrow)]
    type_key: Cow<'a, str>,
    #[serde(borrow)]
    repr_str: Cow<'a, str>,
    #[serde(borrow)]
    repr_b64: Cow<'a, str>,
    #[serde(borrow)]
    attrs: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(borrow)]
    keys: Vec<Text<'a>>,
    data: Vec<usize>,
}

/// A node takes fifty times the memory of `{}`, so reading stops at the first that is past the limit.
fn nodes<'de: 'a, 'a, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<Node<'a>>, D::Error> {
    struct Nodes;
    impl<'de> Visitor<'de> for Nodes {
        type Value = Vec<Node<'de>>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a list of nodes")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Self::Value, A::Error> {
            let mut all = Vec::new();
            while let Some(node) = items.next_element()? {
                if all.len() == MAX_NODES {
                    return Err(serde::de::Error::custom(TOO_MANY_NODES));
                }
                all.push(node);
            }
            Ok(all)
        }
    }
    input.deserialize_seq(Nodes)
}

impl Node<'_> {
    fn text(&self, field: &str) -> Result<&str> {
        let text = self.attrs.get(field).map(|text| &*text.0);
        text.ok_or_else(|| invalid(format!("a `{}` in the metadata has no `{field}`", self.type_key)))
    }

    fn parse<T: FromStr>(&self, text: &str) -> Result<T> {
        text.parse().map_err(|_| invalid(format!("a `{}` in the metadata cannot hold `{text:.40}`", self.type_key)))
    }

    fn field<T: FromStr>(&self, field: &str) -> Result<T> {
        self.parse(self.text(field)?)
    }

    fn string(&self) -> Result<Name> {
        if self.repr_b64.is_empty() {
            return Ok(self.repr_str.as_ref().into());
        }
        let bytes = BASE64_STANDARD.decode(&*self.repr_b64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        bytes.map(Name::from).ok_or_else(|| invalid("a string in the metadata is not UTF-8 in base64".to_owned()))
    }
}

fn invalid(message: String) -> MetadataError {
    MetadataError { offset: 0, message, too_large: false }
}

fn too_large(message: String) -> MetadataError {
    MetadataError { offset: 0, message, too_large: true }
}

fn syntax_error(json: &str, error: &serde_json::Error) -> MetadataError {
    if error.is_eof() {
        return MetadataError { offset: json.trim_end().len(), ..invalid("the metadata is cut short".to_owned()) };
    }
    let line_start: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = json.floor_char_boundary(line_start + error.column().saturating_sub(1));
    let text = error.to_string();
    // Its line and column count from the start of the JSON, not of the file.
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    if cause == TOO_MANY_NODES {
        return MetadataError { offset, ..too_large(format!("{cause}: the most is {MAX_NODES}")) };
    }
    MetadataError { offset, ..invalid(format!("the metadata is not JSON as TVM writes it: {cause:.200}")) }
}

pub fn tables(json: &str) -> Result<FxHashMap<Name, Vec<Entry>>> {
    let graph: Graph = serde_json::from_str(json).map_err(|error| syntax_error(json, &error))?;
    let mut reader = Reader {
        json,
        graph: &graph,
        path: Vec::new(),
        budget: MAX_ENTRIES.min(json.len() + (1 << 16)),
        leaves: FxHashMap::default(),
        targets: FxHashMap::default(),
        tensors: FxHashMap::default(),
    };
    let wrong_root = || invalid("the root of the metadata must map type keys to arrays".to_owned());
    let Entry::Attrs(tables) = reader.entry(graph.root)? else { return Err(wrong_root()) };
    let table = |(key, table)| if let Entry::List(entries) = table { Ok((key, entries)) } else { Err(wrong_root()) };
    tables.into_iter().map(table).collect()
}

struct Reader<'a> {
    json: &'a str,
    graph: &'a Graph<'a>,
    /// The nodes that are being read, outermost first.
    path: Vec<usize>,
    /// How many more entries may be made.
    budget: usize,
    /// By node: the entries that share their memory when they are cloned.
    leaves: FxHashMap<usize, Entry>,
    targets: FxHashMap<usize, Target>,
    tensors: FxHashMap<usize, Tensor>,
}

impl<'a> Reader<'a> {
    fn node(&self, index: usize) -> Result<&'a Node<'a>> {
        let node = self.graph.nodes.get(index);
        node.ok_or_else(|| invalid(format!("the metadata refers to node {index}, which it does not have")))
    }

    /// Counts one entry, and the bytes that are handled to make it.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(1 + bytes / 32);
        self.budget = left.ok_or_else(|| too_large("the metadata expands to too many entries".to_owned()))?;
        Ok(())
    }

    fn visit<T>(&mut self, index: usize, read: impl FnOnce(&mut Self, &'a Node<'a>) -> Result<T>) -> Result<T> {
        if self.path.contains(&index) {
            return Err(invalid(format!("node {index} of the metadata contains itself")));
        }
        if self.path.len() == MAX_DEPTH {
            return Err(too_large(format!("the metadata is nested more than {MAX_DEPTH} deep")));
        }
        let node = self.node(index)?;
        let fields: usize = node.attrs.iter().map(|(name, value)| 8 + name.0.len() + value.0.len()).sum();
        self.spend(node.type_key.len() + node.repr_str.len() + node.repr_b64.len() + fields)?;
        self.path.push(index);
        let result = with_stack(|| read(self, node));
        self.path.pop();
        result
    }

    fn entry(&mut self, index: usize) -> Result<Entry> {
        if let Some(leaf) = self.leaves.get(&index).cloned() {
            self.spend(if let Entry::Constant(tensor) = &leaf { size_of_val(tensor.shape()) } else { 0 })?;
            return Ok(leaf);
        }
        let entry = self.visit(index, Self::convert)?;
        if matches!(entry, Entry::Constant(_) | Entry::Device(_) | Entry::Symbol(_) | Entry::Str(_)) {
            self.leaves.insert(index, entry.clone());
        }
        Ok(entry)
    }

    fn convert(&mut self, node: &'a Node<'a>) -> Result<Entry> {
        Ok(match &*node.type_key {
            "relay.Constant" => Entry::Constant(self.tensor(node.field("data")?)?),
            "VirtualDevice" => Entry::Device(Device {
                kind: Some(node.field("device_type_int")?).filter(|&kind| kind > 0),
                id: Some(node.field("virtual_device_id")?).filter(|&id| id >= 0),
                target: self.target(node.field("target")?)?,
                scope: self.string(node, "memory_scope")?,
            }),
            key @ ("tir.Var" | "tir.SizeVar") => {
                let dtype = node.text("dtype")?;
                let dtype = DType::parse(dtype)
                    .ok_or_else(|| invalid(format!("`{dtype:.40}` in the metadata is not a data type")))?;
                Entry::Symbol(Arc::new(Symbol {
                    name: self.string(node, "name")?,
                    dtype,
                    is_size: key != "tir.Var",
                    is_exact: false,
                }))
            }
            "IntImm" if node.text("dtype")? == "bool" => Entry::Bool(node.field::<i64>("value")? != 0),
            "IntImm" => Entry::Int(node.field("value")?),
            "FloatImm" => Entry::Float(node.field("value")?),
            "runtime.BoxInt" => Entry::Int(node.parse(&node.repr_str)?),
            "runtime.BoxFloat" => Entry::Float(node.parse(&node.repr_str)?),
            "runtime.BoxBool" => Entry::Bool(node.parse(&node.repr_str)?),
            "runtime.String" => Entry::Str(node.string()?),
            "tir.StringImm" => Entry::Str(self.string(node, "value")?),
            "Array" => Entry::List(node.data.iter().map(|&item| self.entry(item)).collect::<Result<_>>()?),
            "Map" if node.keys.len() == node.data.len() => {
                let mut attrs = Vec::new();
                for (key, &value) in node.keys.iter().zip(&node.data) {
                    self.spend(key.0.len())?;
                    attrs.extend(self.optional(value)?.map(|value| (key.0.as_ref().into(), value)));
                }
                Entry::Attrs(attrs)
            }
            "Map" if !node.keys.is_empty() => {
                return Err(invalid("a `Map` in the metadata does not have one value for each key".to_owned()));
            }
            "DictAttrs" => self.entry(node.field("__dict__")?)?,
            key => match key.strip_prefix("relay.attrs.") {
                Some(kind) => Entry::Attrs(self.operator_attrs(node, kind.trim_end_matches("Attrs"))?),
                None => Entry::Unsupported(key.to_owned()),
            },
        })
    }

    fn optional(&mut self, index: usize) -> Result<Option<Entry>> {
        if self.node(index)?.type_key.is_empty() { Ok(None) } else { self.entry(index).map(Some) }
    }

    fn string(&mut self, node: &Node, field: &str) -> Result<Name> {
        match self.optional(node.field(field)?)? {
            Some(Entry::Str(text)) => Ok(text),
            None => Ok(Name::default()),
            _ => Err(invalid(format!("the `{field}` of a `{}` in the metadata must be a string", node.type_key))),
        }
    }

    fn operator_attrs(&mut self, node: &Node, kind: &str) -> Result<Vec<(Name, Entry)>> {
        let mut attrs = Vec::new();
        for (Text(name), Text(text)) in &node.attrs {
            let value = match text.parse() {
                Ok(index) if super::is_reference(kind, name) => self.optional(index)?,
                _ => {
                    let number = text.parse().map(Entry::Int).or_else(|_| text.parse().map(Entry::Float));
                    Some(number.unwrap_or_else(|_| Entry::Str(text.as_ref().into())))
                }
            };
            attrs.extend(value.map(|value| (name.as_ref().into(), value)));
        }
        Ok(attrs)
    }

    fn tensor(&mut self, index: usize) -> Result<Tensor> {
        if let Some(tensor) = self.tensors.get(&index) {
            return Ok(tensor.clone());
        }
        let Some(Text(text)) = self.graph.b64ndarrays.get(index) else {
            return Err(invalid(format!("the metadata refers to tensor {index}, which it does not have")));
        };
        let bytes = BASE64_STANDARD.decode(text.trim_end()).map_err(|_| "it is not base64".into());
        let tensor = bytes.and_then(|bytes| ndarray::read(&mut Cursor(&bytes))).map_err(|error| MetadataError {
            offset: text.as_bytes().first().map_or(0, |first| offset_in(self.json, first)),
            message: format!("tensor {index} of the metadata cannot be read: {}", error.message),
            too_large: error.too_large,
        })?;
        self.tensors.insert(index, tensor.clone());
        Ok(tensor)
    }

    fn target(&mut self, index: usize) -> Result<Option<Target>> {
        if self.node(index)?.type_key.is_empty() {
            return Ok(None);
        }
        if !self.targets.contains_key(&index) {
            let target = Target::from_dict(self.visit(index, Self::target_dict)?)
                .map_err(|cause| invalid(format!("a target in the metadata cannot be read: {cause}")))?;
            self.targets.insert(index, target);
        }
        Ok(self.targets.get(&index).cloned())
    }

    fn target_dict(&mut self, node: &'a Node<'a>) -> Result<Map<String, Value>> {
        if node.type_key != "Target" {
            return Err(invalid(format!("the metadata has a `{}` where a target belongs", node.type_key)));
        }
        let mut dict = match self.option_at(node.field("attrs")?)? {
            Some(Value::Object(options)) => options,
            _ => Map::new(),
        };
        let kind = self.visit(node.field("kind")?, |reader, kind| {
            // Early releases of TVM write a kind's fields, and later ones only its name.
            if kind.attrs.is_empty() { kind.string() } else { reader.string(kind, "name") }
        })?;
        let tag = self.string(node, "tag")?;
        self.spend(kind.len() + tag.len())?;
        dict.extend([("kind".to_owned(), (*kind).into()), ("tag".to_owned(), (*tag).into())]);
        if !node.attrs.contains_key(IMPLIED_KEYS) {
            let keys = self.option_at(node.field("keys")?)?;
            dict.extend(keys.map(|keys| ("keys".to_owned(), keys)));
        }
        let host = node.field("host")?;
        if !self.node(host)?.type_key.is_empty() {
            dict.insert("host".to_owned(), self.visit(host, Self::target_dict)?.into());
        }
        Ok(dict)
    }

    fn option_at(&mut self, index: usize) -> Result<Option<Value>> {
        self.optional(index)?.map(|entry| self.option(entry)).transpose()
    }

    /// An entry as the value of a target's option.
    fn option(&mut self, entry: Entry) -> Result<Value> {
        Ok(match entry {
            Entry::Int(value) => value.into(),
            Entry::Float(value) => value.into(),
            Entry::Bool(value) => value.into(),
            Entry::Str(text) => {
                self.spend(text.len())?;
                (*text).into()
            }
            Entry::List(items) => items.into_iter().map(|item| self.option(item)).collect::<Result<_>>()?,
            Entry::Attrs(attrs) => {
                let option = |(name, value): (Name, _)| Ok((name.to_string(), self.option(value)?));
                attrs.into_iter().map(option).collect::<Result<_>>()?
            }
            _ => return Err(invalid("a target in the metadata has an option that is not a plain value".to_owned())),
        })
    }
}

/// Where a byte is in `text`, or 0 if it is in a copy.
fn offset_in(text: &str, byte: &u8) -> usize {
    let offset = std::ptr::from_ref(byte).addr().checked_sub(text.as_ptr().addr());
    offset.filter(|&offset| offset < text.len()).unwrap_or(0)
}
