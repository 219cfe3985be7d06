//! The attributes of calls and functions.

use super::{Outcome, Reader, Reported};
use crate::base::text::{listed, nearest};
use crate::base::{Code, Diagnostic, Span};
use crate::relay::ir::*;
use crate::relay::metadata::Entry;
use crate::relay::ops::AttrValue;
use irc_grammar::python::literal;
use irc_grammar::relay::{Kind as Syntax, NodeId};
use rustc_hash::FxHashSet;
use std::sync::Arc;

const MAX_DEPTH: usize = 20;

/// `name=value`.
pub struct Keyword<'t> {
    pub name: &'t str,
    /// That of the name.
    pub span: Span,
    pub value: Written<'t>,
}

/// An attribute's value.
#[derive(Clone, Copy)]
pub struct Written<'t> {
    pub id: NodeId,
    /// The value, if `id` only says where in the metadata a whole set of attributes is.
    stored: Option<&'t Entry>,
}

impl From<NodeId> for Written<'_> {
    fn from(id: NodeId) -> Self {
        Written { id, stored: None }
    }
}

impl<'t> Reader<'t> {
    pub(super) fn keyword(&self, id: NodeId) -> Option<Keyword<'t>> {
        let Syntax::Keyword { name, value } = self.tree[id].kind else { return None };
        Some(Keyword { name: self.text(name), span: self.at(name), value: value.into() })
    }

    /// The attributes of a last argument such as `meta[relay.attrs.Conv2DAttrs][0]`, if it is one.
    pub(super) fn stored_keywords(&mut self, id: NodeId) -> Option<Outcome<Vec<Keyword<'t>>>> {
        let Syntax::Meta { key, index } = self.tree[id].kind else { return None };
        let (key, span) = (Some(self.text(key)).filter(|key| key.ends_with("Attrs"))?, self.span(id));
        Some(self.entry(key, self.text(index), span).and_then(|entry| {
            match entry {
                Entry::Attrs(fields) => Ok(fields
                    .iter()
                    .map(|(name, entry)| Keyword { name, span, value: Written { id, stored: Some(entry) } })
                    .collect()),
                _ => Err(self.error(Code::Unsupported, span, format!("`{key}` is not supported"))),
            }
        }))
    }

    /// The value given for each of `names`, each of which is a list of spellings.
    pub(super) fn pick<const N: usize>(
        &mut self,
        keywords: &[Keyword<'t>],
        names: [&[&str]; N],
    ) -> Outcome<[Option<Written<'t>>; N]> {
        let mut values = [None; N];
        for Keyword { name, span, value } in keywords {
            let Some(index) = names.iter().position(|spellings| spellings.contains(name)) else {
                let error = Diagnostic::error(Code::BadArgument, *span, format!("there is no attribute `{name}` here"));
                let error = error.help(format!("this takes {}", listed(names.map(|spellings| spellings[0]), "and")));
                return Err(self.report(error.suggest(*span, nearest(name, names.concat()))));
            };
            if values[index].replace(*value).is_some() {
                return Err(self.error(Code::BadArgument, *span, format!("`{}` is given twice", names[index][0])));
            }
        }
        Ok(values)
    }

    /// Whether it refers to an expression in the metadata, such as `meta[relay.Var][0]`, which irc does not read.
    pub(super) fn is_expression(&self, written: Written) -> bool {
        let Syntax::Meta { key, .. } = self.tree[written.id].kind else { return false };
        written.stored.is_none() && self.text(key).strip_prefix("relay.").is_some_and(|kind| kind != "Constant")
    }

    pub(super) fn attr(&mut self, written: Written) -> Outcome<AttrValue> {
        let Some(entry) = written.stored else { return self.attr_value(written.id, 0) };
        from_entry(entry, AttrValue::Int).ok_or_else(|| {
            self.error(Code::Unsupported, self.span(written.id), "one of these attributes is not supported")
        })
    }

    fn attr_value(&mut self, id: NodeId, depth: usize) -> Outcome<AttrValue> {
        let (tree, span) = (self.tree, self.span(id));
        if let Some(number) = self.literal(id)? {
            return Ok(number.as_attr());
        }
        Ok(match tree[id].kind {
            _ if depth > MAX_DEPTH => return Err(self.too_deep(span, MAX_DEPTH)),
            Syntax::Name if matches!(tree.text(id), "None" | "nullptr") => AttrValue::None,
            Syntax::Name => AttrValue::Str(tree.text(id).into()),
            Syntax::Str => match literal::string(tree.text(id)) {
                Ok(text) => AttrValue::Str(text.into()),
                Err(escape) => {
                    return Err(self.error(Code::SyntaxError, span, format!("`{escape}` is not a valid escape")));
                }
            },
            Syntax::List(items) | Syntax::Tuple(items) => AttrValue::List(
                tree[items].iter().map(|&item| self.attr_value(item, depth + 1)).collect::<Outcome<_>>()?,
            ),
            Syntax::Device => AttrValue::Device(self.device(id.into())?),
            Syntax::Meta { key, index } => {
                let entry = self.entry(self.text(key), self.text(index), span)?;
                from_entry(entry, AttrValue::Boxed).ok_or_else(|| {
                    self.error(
                        Code::Unsupported,
                        span,
                        format!("a `{}` as an attribute is not supported", self.text(key)),
                    )
                })?
            }
            Syntax::Call { callee, args } if tree.text(callee) == "const" => {
                AttrValue::Tensor(self.inline_constant(&tree[args], span)?)
            }
            Syntax::Broken => return Err(Reported),
            _ => {
                return Err(self.error(
                    Code::TypeMismatch,
                    span,
                    "an attribute must be a constant: a number, a string or a list of them",
                ));
            }
        })
    }

    /// Adds `item` to the function, if it is an attribute.
    pub(super) fn function_attr(
        &mut self,
        item: NodeId,
        function: &mut Function,
        given: &mut FxHashSet<&'t str>,
    ) -> Outcome<()> {
        let Some(Keyword { name, span, value }) = self.keyword(item) else { return Ok(()) };
        match name {
            "virtual_device" | "result_device_type" | "result_virtual_device" | "result_se_scope" => {
                function.device = self.constraint(value)?
            }
            "param_device_types" | "param_virtual_devices" | "param_se_scopes" => {
                let devices = if let Syntax::List(devices) = self.tree[value.id].kind {
                    &self.tree[devices]
                } else {
                    std::slice::from_ref(&value.id)
                };
                if devices.len() != function.params.len() {
                    return Err(self.error(Code::BadArgument, span, "this needs one device for each parameter"));
                }
                for (&param, &written) in function.params.iter().zip(devices) {
                    let constraint = self.constraint(written.into())?;
                    if let Kind::Var { device, .. } = &mut self.local.graph[param].kind {
                        *device = constraint;
                    }
                }
            }
            _ if !given.insert(name) => {
                return Err(self.error(Code::DuplicateName, span, format!("`{name}` is given twice")));
            }
            _ => function.attrs.push((name.into(), self.attr(value)?)),
        }
        Ok(())
    }
}

fn from_entry(entry: &Entry, int: fn(i64) -> AttrValue) -> Option<AttrValue> {
    Some(match entry {
        Entry::Int(value) => int(*value),
        Entry::Constant(tensor) => AttrValue::Tensor(tensor.clone()),
        Entry::Float(value) => AttrValue::Float(*value),
        Entry::Bool(value) => AttrValue::Bool(*value),
        Entry::Str(text) => AttrValue::Str(text.clone()),
        Entry::Device(device) => AttrValue::Device(Arc::new(device.clone())),
        Entry::List(items) => AttrValue::List(items.iter().map(|item| from_entry(item, int)).collect::<Option<_>>()?),
        _ => return None,
    })
}
