//! Constants, attributes, devices and types: what may need an entry in the metadata.

use super::Shared;
use crate::base::dtype::Class;
use crate::base::scalar::{self, Scalar};
use crate::base::text::{quoted, write_general};
use crate::base::{DType, Tensor};
use crate::relay::device::Device;
use crate::relay::ir::*;
use crate::relay::metadata::Entry;
use crate::relay::ops::{AttrValue, Attrs};
use crate::relay::ty::{Symbol, Type};
use std::sync::Arc;

/// The most elements that `--inline-constants` writes in place.
const MAX_INLINE: usize = 4096;

/// TVM's six digits, or as many more as it takes to read back as the same value of `dtype`.
fn float(value: f64, dtype: Option<DType>) -> String {
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    let mut text = String::new();
    for digits in 6..=17 {
        text.clear();
        write_general(&mut text, value, digits);
        if text.parse().is_ok_and(|read| dtype.map_or(read, |dtype| scalar::round(read, dtype)) == value) {
            break;
        }
    }
    text
}

/// The suffix of a literal, for the types whose scalars TVM writes in place.
fn suffix(tensor: &Tensor) -> Option<&'static str> {
    let dtype = Some(tensor.dtype()).filter(|_| tensor.shape().is_empty())?;
    Some(match (dtype.class, dtype.bits) {
        (Class::Int, 32) | (Class::UInt, 1) => "",
        (Class::Int, 16) => "i16",
        (Class::Int, 64) => "i64",
        (Class::Float, 16) => "f16",
        (Class::Float, 32) => "f",
        (Class::Float, 64) => "f64",
        _ => return None,
    })
}

fn number(value: Scalar, dtype: DType, suffix: &str) -> String {
    match value {
        Scalar::Int(value) if dtype == DType::BOOL => if value == 0 { "False" } else { "True" }.to_owned(),
        Scalar::Int(value) => format!("{value}{suffix}"),
        // Without a suffix these would read as a name, and as the integer zero.
        Scalar::Float(value)
            if suffix.is_empty() && (!value.is_finite() || value == 0.0 && value.is_sign_negative()) =>
        {
            float(value, Some(dtype)) + "f"
        }
        Scalar::Float(value) => float(value, Some(dtype)) + suffix,
    }
}

fn inline(tensor: &Tensor) -> String {
    if tensor.count() == 0 {
        return format!("const([], {}, shape={:?})", tensor.dtype(), tensor.shape());
    }
    let mut parts: Vec<String> = tensor.scalars().map(|value| number(value, tensor.dtype(), "")).collect();
    for &size in tensor.shape().iter().rev() {
        parts = parts.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    format!("const({}, {})", parts.concat(), tensor.dtype())
}

impl Shared {
    fn is_in_place(&self, tensor: &Tensor) -> bool {
        suffix(tensor).is_some() || self.inline && tensor.count() <= MAX_INLINE
    }

    pub(super) fn reserve_constants(&mut self, module: &Module) {
        let (mut stored, mut in_attrs, mut least_opaque) = (rustc_hash::FxHashSet::default(), 0, usize::MAX);
        for node in module.defs.iter().flat_map(|def| def.graph.nodes()) {
            if let Kind::Op { attrs, .. } = &node.kind {
                in_attrs += attrs.printed().filter(|(_, value)| matches!(value, AttrValue::Tensor(_))).count();
            }
            let Kind::Constant(constant) = &node.kind else { continue };
            match &**constant {
                Constant::Known(tensor) => stored.extend((!self.is_in_place(tensor)).then_some(Arc::as_ptr(constant))),
                Constant::Opaque { index, .. } => least_opaque = least_opaque.min(*index),
            }
        }
        self.opaque_offset = (stored.len() + in_attrs).saturating_sub(least_opaque);
    }

    pub(super) fn constant(&mut self, constant: &Arc<Constant>) -> String {
        match &**constant {
            Constant::Opaque { index, .. } => format!("meta[relay.Constant][{}]", index + self.opaque_offset),
            Constant::Known(tensor) if self.is_in_place(tensor) => match suffix(tensor) {
                Some(suffix) => number(tensor.get(0), tensor.dtype(), suffix),
                None => inline(tensor),
            },
            Constant::Known(tensor) => self
                .constants
                .entry(Arc::as_ptr(constant))
                .or_insert_with(|| self.metadata.add(Entry::Constant(tensor.clone())))
                .clone(),
        }
    }

    pub(super) fn device(&mut self, device: &Device) -> String {
        if let Some((_, text)) = self.devices.iter().rev().take(64).find(|(known, _)| known == device) {
            return text.clone();
        }
        let text = if self.inline {
            let target = device.target.as_ref().map(|target| target.to_json());
            let is_special = |c: char| c.is_control() || "'\"\\".contains(c);
            let fields = [
                device.kind.map(|kind| format!("device_type={kind}")),
                device.id.map(|id| format!("virtual_device_id={id}")),
                target.map(|json| format!("target={}", quoted(&json.as_str().map_or(json.to_string(), str::to_owned)))),
                (!device.scope.is_empty()).then(|| match device.scope.contains(is_special) {
                    true => format!("memory_scope={}", quoted(&device.scope)),
                    false => format!("memory_scope='{}'", device.scope),
                }),
            ];
            format!("VirtualDevice({})", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
        } else {
            self.metadata.add(Entry::Device(device.clone()))
        };
        self.devices.push((device.clone(), text.clone()));
        text
    }

    /// What follows the arguments of a call.
    pub(super) fn attrs(&mut self, attrs: &Attrs) -> Vec<String> {
        if let Some(kind) = attrs.stored_as().filter(|_| !self.inline) {
            let fields = attrs.all().map(|(name, value)| (name, as_entry(value))).collect();
            return vec![self.metadata.add(Entry::OperatorAttrs(kind, fields))];
        }
        attrs.printed().map(|(name, value)| format!("{name}={}", self.attr(value))).collect()
    }

    pub(super) fn attr(&mut self, value: &AttrValue) -> String {
        match value {
            AttrValue::None => "None".to_owned(),
            AttrValue::Bool(flag) => number((*flag).into(), DType::BOOL, ""),
            AttrValue::Boxed(value) if !self.inline => self.metadata.add(Entry::Int(*value)),
            AttrValue::Int(value) | AttrValue::Boxed(value) => value.to_string(),
            AttrValue::Wide(value) => format!("{value}i64"),
            AttrValue::Float(value) => float(*value, None) + "f",
            AttrValue::Str(text) => quoted(text),
            AttrValue::List(items) => {
                format!("[{}]", items.iter().map(|item| self.attr(item)).collect::<Vec<_>>().join(", "))
            }
            AttrValue::Device(device) => self.device(device),
            AttrValue::Tensor(tensor) if self.inline => inline(tensor),
            AttrValue::Tensor(tensor) => self.metadata.add(Entry::Constant(tensor.clone())),
        }
    }

    pub(super) fn ty(&mut self, ty: &Type) -> String {
        let mut text = String::new();
        _ = ty.write(&mut text, &mut |symbol| self.symbol(symbol));
        text
    }

    fn symbol(&mut self, symbol: &Arc<Symbol>) -> String {
        if !self.inline {
            return self.metadata.add(Entry::Symbol(symbol.clone()));
        }
        let new = || self.symbol_names.fresh(&crate::base::names::identifier(&symbol.name));
        self.symbols.entry(Arc::as_ptr(symbol)).or_insert_with(new).clone()
    }
}

fn as_entry(value: &AttrValue) -> Option<Entry> {
    match value {
        AttrValue::Bool(flag) => Some(Entry::Bool(*flag)),
        AttrValue::Str(text) => Some(Entry::Str(text.clone())),
        AttrValue::List(items) => Some(Entry::List(items.iter().filter_map(as_entry).collect())),
        _ => value.int().map(Entry::Int),
    }
}
