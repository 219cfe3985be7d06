//! Devices and placements, in their present and their older spellings.

use super::attrs::{Keyword, Written};
use super::{Outcome, Reader};
use crate::base::{Code, Span, Target};
use crate::relay::device::{self, Device};
use crate::relay::ir::Placement;
use crate::relay::ops::AttrValue;
use irc_grammar::python::literal;
use irc_grammar::relay::{Kind as Syntax, NodeId, outside_strings};
use std::borrow::Cow;
use std::sync::Arc;

impl<'t> Reader<'t> {
    fn flag(&mut self, value: Option<Written>, default: bool) -> Outcome<bool> {
        let Some(value) = value else { return Ok(default) };
        match self.attr(value)? {
            AttrValue::Bool(flag) => Ok(flag),
            AttrValue::Int(number @ (0 | 1)) => Ok(number == 1),
            _ => Err(self.error(Code::TypeMismatch, self.span(value.id), "expected `True` or `False`")),
        }
    }

    /// A device from the metadata, written out, or given by its type or its name.
    pub(super) fn device(&mut self, written: Written) -> Outcome<Arc<Device>> {
        let (id, span) = (written.id, self.span(written.id));
        let kind = match self.tree[id].kind {
            Syntax::Device => {
                return written_device(self.tree.text(id))
                    .map(Arc::new)
                    .map_err(|message| self.error(Code::BadArgument, span, message));
            }
            _ => match self.attr(written)? {
                AttrValue::Device(device) => return Ok(device),
                AttrValue::Int(0 | -1) => return Ok(Arc::default()),
                AttrValue::Int(kind) => i32::try_from(kind).ok().filter(|&kind| kind > 0),
                AttrValue::Str(name) => device::kind_named(&name),
                _ => None,
            },
        };
        let kind = kind.ok_or_else(|| {
            self.error(
                Code::BadArgument,
                span,
                "expected a device, such as `\"cuda\"`, or its type: 1 is the CPU, 2 CUDA and 4 OpenCL",
            )
        })?;
        Ok(Arc::new(Device { kind: Some(kind), id: Some(0), ..Device::default() }))
    }

    fn required_device(&mut self, value: Option<Written>, name: &str, span: Span) -> Outcome<Arc<Device>> {
        let value = value.ok_or_else(|| {
            self.error(Code::BadArgument, span, format!("this needs a device, as in `{name}=\"cuda\"`"))
        })?;
        self.device(value)
    }

    pub(super) fn placement(&mut self, keywords: &[Keyword<'t>], span: Span) -> Outcome<Placement> {
        let names: [&[&str]; 3] =
            [&["virtual_device", "device_type", "se_scope"], &["constrain_result", "is_fixed"], &["constrain_body"]];
        let [device, result, body] = self.pick(keywords, names)?;
        Ok(Placement {
            device: self.required_device(device, "virtual_device", span)?,
            is_fixed: self.flag(result, false)?,
            constrains_body: self.flag(body, true)?,
        })
    }

    pub(super) fn copy_devices(&mut self, keywords: &[Keyword<'t>], span: Span) -> Outcome<(Arc<Device>, Arc<Device>)> {
        let [from, to] = self.pick(
            keywords,
            [
                &["src_virtual_device", "src_dev_type", "src_se_scope"],
                &["dst_virtual_device", "dst_dev_type", "dst_se_scope"],
            ],
        )?;
        Ok((
            self.required_device(from, "src_virtual_device", span)?,
            self.required_device(to, "dst_virtual_device", span)?,
        ))
    }

    pub(super) fn constraint(&mut self, written: Written) -> Outcome<Option<Arc<Device>>> {
        Ok(Some(self.device(written)?).filter(|device| !device.is_unconstrained()))
    }

    /// The `{virtual_device=...}` of a variable.
    pub(super) fn binder_device(&mut self, attrs: &[NodeId]) -> Outcome<Option<Arc<Device>>> {
        let keywords: Vec<Keyword> = attrs.iter().filter_map(|&attr| self.keyword(attr)).collect();
        let [device] = self.pick(&keywords, [&["virtual_device"]])?;
        device.map_or(Ok(None), |device| self.constraint(device))
    }
}

/// The `name=value` pairs between the outermost brackets of `text`.
fn fields(text: &str) -> Vec<(&str, &str)> {
    let inner = text.find(['(', '{', '[']).and_then(|open| text.get(open + 1..text.len() - 1)).unwrap_or_default();
    let (mut depth, mut start) = (0, 0);
    let commas = outside_strings(inner).filter(|&(_, c)| {
        depth += i32::from("({[".contains(c)) - i32::from(")}]".contains(c));
        c == ',' && depth == 0
    });
    let parts =
        commas.map(|(at, _)| at).chain([inner.len()]).map(|end| &inner[std::mem::replace(&mut start, end + 1)..end]);
    let parts = parts.map(str::trim).filter(|part| !part.is_empty());
    parts
        .map(|part| {
            part.split_once(['=', ':']).map_or((unquoted(part), ""), |(name, value)| (unquoted(name), value.trim()))
        })
        .collect()
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['\'', '"'])
}

/// Only double quotes have escapes, since TVM writes single ones around any text.
fn string(text: &str) -> Result<Cow<'_, str>, String> {
    if text.len() > 1 && text.starts_with('"') && text.ends_with('"') {
        return literal::string(text).map_err(|escape| format!("`{escape}` is not a valid escape"));
    }
    Ok(unquoted(text).into())
}

/// `VirtualDevice(device_type=2, virtual_device_id=0, target=Target(...), memory_scope='global')`.
fn written_device(text: &str) -> Result<Device, String> {
    let mut device = Device::default();
    for (name, value) in fields(text) {
        let number = || value.parse::<i32>().map_err(|_| format!("`{name}` must be a whole number"));
        match name {
            "?" => {}
            "device_type" => {
                device.kind = device::kind_named(unquoted(value))
                    .map_or_else(number, Ok)
                    .map(|kind| (kind > 0).then_some(kind))?
            }
            "virtual_device_id" => device.id = Some(number()?).filter(|&id| id >= 0),
            "memory_scope" => device.scope = string(value)?.into(),
            "target" if value.starts_with("Target(") => {
                device.target = Some(Target::from_dict(written_target(value, 0))?)
            }
            "target" => device.target = Some(Target::parse(&string(value)?)?),
            _ => {
                return Err(format!(
                    "a device has no `{name}`; it has `device_type`, `virtual_device_id`, `target` and `memory_scope`"
                ));
            }
        }
    }
    Ok(device)
}

/// `Target(id=..., kind='cuda', keys={'cuda', 'gpu'}, attrs={'arch': "sm_80"}, host=Target(...))`.
fn written_target(text: &str, depth: usize) -> serde_json::Map<String, serde_json::Value> {
    let value = |text: &str| match text.starts_with(['{', '[']) {
        true => fields(text).into_iter().map(|(item, _)| item).collect(),
        false => text.parse::<i64>().map_or(unquoted(text).into(), serde_json::Value::from),
    };
    let mut dict = serde_json::Map::new();
    for (name, text) in fields(text) {
        match name {
            "attrs" => dict.extend(fields(text).into_iter().map(|(name, text)| (name.to_owned(), value(text)))),
            "host" if depth < 4 => _ = dict.insert(name.to_owned(), written_target(text, depth + 1).into()),
            "id" | "host" => {}
            _ => _ = dict.insert(name.to_owned(), value(text)),
        }
    }
    dict
}
