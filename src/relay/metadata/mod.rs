//! The JSON after `#[metadata]`: a graph of TVM's objects, whose root maps each type key to an array.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use write::MetadataWriter;

use super::device::Device;
use super::ty::{Name, Symbol};
use crate::base::Tensor;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A field, which TVM ignores, on a target whose keys the writer filled in. With it, the target reads back as it was.
const IMPLIED_KEYS: &str = "implied_keys";

/// The JSON spells a number and a reference to a node alike. These attributes of operators are references.
#[rustfmt::skip]
const REFERENCE_FIELDS: &[&str] = &[
    "axes", "begin", "channels", "data_layout", "dilation", "dst_layout", "dst_virtual_device", "end", "exclusive",
    "indices_or_sections", "kernel_layout", "kernel_size", "layout", "metadata", "meta_schedule_original_shape",
    "auto_scheduler_rewritten_layout", "method", "mode", "newshape", "out_layout", "output_padding", "output_size",
    "pad_mode", "pad_width", "padding", "pool_size", "reps", "shape", "size", "slice_mode", "src_layout",
    "src_virtual_device", "strides", "units", "virtual_device", "reduction",
];

/// The kinds of attributes in which `axis` is a reference too.
const AXIS_IS_REFERENCE: &[&str] = &[
    "ArgReduce",
    "Gather",
    "Reduce",
    "Repeat",
    "Reverse",
    "Scanop",
    "ScatterElements",
    "Squeeze",
    "Stack",
    "Take",
    "Variance",
];

fn is_reference(kind: &str, field: &str) -> bool {
    REFERENCE_FIELDS.contains(&field) && (kind, field) != ("LRN", "size")
        || field == "axis" && AXIS_IS_REFERENCE.contains(&kind)
}

/// What a `meta[key][index]` stands for.
#[derive(Clone, Debug)]
pub enum Entry {
    Constant(Tensor),
    Device(Device),
    Symbol(Arc<Symbol>),
    Int(i64),
    Float(f64),
    Bool(bool),
    Str(Name),
    List(Vec<Entry>),
    /// A map, a `DictAttrs` or an operator's attributes, without those that are null.
    Attrs(Vec<(Name, Entry)>),
    /// An operator's attributes with their kind, such as `Scanop`. It is read as [`Entry::Attrs`].
    OperatorAttrs(&'static str, Vec<(&'static str, Option<Entry>)>),
    /// Any other object, by its type key. That of null is empty.
    Unsupported(String),
}

#[derive(Debug)]
pub struct MetadataError {
    /// The byte of the JSON at which the problem is, or 0 if that is not known.
    pub offset: usize,
    pub message: String,
    /// Whether the metadata is beyond irc's limits, as opposed to wrong.
    pub too_large: bool,
}

#[derive(Debug, Default)]
pub struct Metadata {
    tables: FxHashMap<Name, Vec<Entry>>,
}

impl Metadata {
    pub fn read(json: &str) -> Result<Metadata, MetadataError> {
        read::tables(json).map(|tables| Metadata { tables })
    }

    pub fn get(&self, key: &str, index: usize) -> Option<&Entry> {
        self.tables.get(key)?.get(index)
    }

    /// How many entries there are under a key.
    pub fn count(&self, key: &str) -> usize {
        self.tables.get(key).map_or(0, Vec::len)
    }
}
