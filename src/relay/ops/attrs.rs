//! The attributes of a call to an operator.

use super::layout::Layout;
use crate::base::{DType, text};
use crate::relay::ty::{Dim, Name};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum AttrValue {
    None,
    Bool(bool),
    Int(i64),
    /// An integer that is written `4i64`.
    Wide(i64),
    /// An integer that TVM prints as `meta[runtime.BoxInt][n]`, as it does those of `split`.
    Boxed(i64),
    Float(f64),
    Str(Name),
    List(Arc<[AttrValue]>),
    Device(Arc<crate::relay::device::Device>),
    Tensor(crate::base::Tensor),
}

/// Text has only one NaN, and `--inline-constants` has no box for an integer.
impl PartialEq for AttrValue {
    fn eq(&self, other: &AttrValue) -> bool {
        use AttrValue::*;
        match (self, other) {
            (None, None) => true,
            (Bool(a), Bool(b)) => a == b,
            (Int(a) | Boxed(a), Int(b) | Boxed(b)) | (Wide(a), Wide(b)) => a == b,
            (Float(a), Float(b)) => a == b || a.is_nan() && b.is_nan(),
            (Str(a), Str(b)) => a == b,
            (List(a), List(b)) => a == b,
            (Device(a), Device(b)) => a == b,
            (Tensor(a), Tensor(b)) => a.has_same_values(b),
            _ => false,
        }
    }
}

impl AttrValue {
    pub fn int(&self) -> Option<i64> {
        if let AttrValue::Int(value) | AttrValue::Wide(value) | AttrValue::Boxed(value) = self {
            Some(*value)
        } else {
            None
        }
    }

    pub fn float(&self) -> Option<f64> {
        if let AttrValue::Float(value) = self { Some(*value) } else { self.int().map(|value| value as f64) }
    }

    /// The items of a list. Anything else has none.
    pub fn items(&self) -> &[AttrValue] {
        if let AttrValue::List(items) = self { items } else { &[] }
    }

    /// An integer as a dimension, which keeps its width.
    pub fn dim(&self) -> Option<Dim> {
        if let AttrValue::Wide(size) = *self {
            Some(Dim::Known { size, wide: true })
        } else {
            self.int().map(Dim::from)
        }
    }

    fn means(&self, other: &AttrValue) -> bool {
        match (self, other) {
            (AttrValue::List(a), AttrValue::List(b)) => {
                a.len() == b.len() && a.iter().zip(&**b).all(|(a, b)| a.means(b))
            }
            (AttrValue::Float(a), AttrValue::Float(b)) => a == b || a.is_nan() && b.is_nan(),
            _ => self == other || self.int().is_some() && self.int() == other.int(),
        }
    }
}

/// Where an axis is, if a negative one counts from the end.
pub fn position(axis: i64, rank: usize) -> usize {
    (if axis < 0 { axis + rank as i64 } else { axis }) as usize
}

/// Why the attributes of a call were refused.
#[derive(Debug)]
pub struct AttrError {
    /// The position, among those given, of the one at fault. It is `None` if one is missing.
    pub index: Option<usize>,
    pub message: String,
    /// What an unknown name is probably a misspelling of.
    pub suggestion: Option<&'static str>,
}

/// The values that an attribute may have.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Int,
    Ints,
    /// Integers, where a bare one stands for this many.
    PerAxis(usize),
    Pairs,
    /// One integer or a list of them, which mean different things.
    Sections,
    Float,
    Floats,
    Flag,
    Choice(&'static [&'static str]),
    DType,
    Layout,
    Any,
}

/// A default, in a form that a table can hold.
#[derive(Clone, Copy, Debug)]
pub(super) enum Preset {
    None,
    Flag(bool),
    Int(i64),
    Ints(&'static [i64]),
    Float(f64),
    Str(&'static str),
}

impl Preset {
    fn value(self) -> AttrValue {
        match self {
            Preset::None => AttrValue::None,
            Preset::Flag(value) => AttrValue::Bool(value),
            Preset::Int(value) => AttrValue::Int(value),
            Preset::Ints(values) => AttrValue::List(values.iter().copied().map(AttrValue::Int).collect()),
            Preset::Float(value) => AttrValue::Float(value),
            Preset::Str(value) => AttrValue::Str(value.into()),
        }
    }
}

/// The declaration of one attribute.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attr {
    pub name: &'static str,
    pub form: Form,
    pub default: Option<Preset>,
    /// Whether TVM prints it even when it has its default.
    pub always_printed: bool,
    /// See [`Attrs::stored_as`].
    pub stored_as: Option<&'static str>,
}

impl Attr {
    pub fn usage(&self) -> String {
        let default = match self.default {
            None => "...".to_owned(),
            Some(Preset::None) => "None".to_owned(),
            Some(Preset::Flag(value)) => if value { "True" } else { "False" }.to_owned(),
            Some(Preset::Int(value)) => value.to_string(),
            Some(Preset::Ints(values)) => format!("{values:?}"),
            Some(Preset::Float(value)) => format!("{value}f"),
            Some(Preset::Str(value)) => format!("{value:?}"),
        };
        format!("{}={default}", self.name)
    }

    /// `value` as TVM would hold it, or else what it should have been.
    pub(super) fn accept(&self, value: &AttrValue) -> Result<AttrValue, String> {
        type Convert<'a> = &'a dyn Fn(&AttrValue) -> Option<AttrValue>;
        let int: Convert = &|value| match value {
            AttrValue::Boxed(value) => Some(AttrValue::Int(*value)),
            _ => value.int().map(|_| value.clone()),
        };
        let float: Convert = &|value| value.float().map(AttrValue::Float);
        let boxed: Convert = &|value| value.int().map(AttrValue::Boxed);
        let list = |value: &AttrValue, item: Convert| match value {
            AttrValue::List(items) => items.iter().map(item).collect::<Option<_>>().map(AttrValue::List),
            _ => None,
        };
        let repeated = |count| int(value).map(|item| AttrValue::List(vec![item; count].into()));
        let pair: Convert = &|value| list(value, int).filter(|pair| pair.items().len() == 2);
        let string = if let AttrValue::Str(string) = value { Some(&**string) } else { None };
        let unset = matches!(self.default, Some(Preset::Str("")));

        let (accepted, wanted) = match self.form {
            _ if *value == AttrValue::None && matches!(self.default, Some(Preset::None)) => return Ok(AttrValue::None),
            _ if unset && (*value == AttrValue::None || string == Some("")) => return Ok(Preset::Str("").value()),
            Form::Any => return Ok(value.clone()),
            Form::Int => (int(value), "an integer"),
            Form::Ints => (repeated(1).or_else(|| list(value, int)), "a list of integers"),
            Form::PerAxis(count) => (repeated(count).or_else(|| list(value, int)), "a list of integers"),
            Form::Pairs => (list(value, pair), "a list of pairs of integers, such as `[[0, 0], [1, 1]]`"),
            Form::Sections => (boxed(value).or_else(|| list(value, boxed)), "an integer or a list of integers"),
            Form::Float => (float(value), "a number"),
            Form::Floats => (list(value, float), "a list of numbers"),
            Form::Flag => match (value, value.int()) {
                (AttrValue::Bool(_), _) => return Ok(value.clone()),
                (_, bit) => {
                    (bit.filter(|bit| (0..2).contains(bit)).map(|bit| AttrValue::Bool(bit == 1)), "`True` or `False`")
                }
            },
            Form::Choice(choices) if string.is_some_and(|string| choices.contains(&string)) => return Ok(value.clone()),
            Form::Choice(choices) => {
                return Err(text::listed(choices.iter().map(|choice| format!("{choice:?}")), "or"));
            }
            Form::DType => {
                let dtype = string.and_then(DType::parse).filter(|dtype| dtype.is_number());
                (dtype.map(|dtype| AttrValue::Str(dtype.to_string().into())), "a type's name, such as `\"float32\"`")
            }
            Form::Layout => {
                (string.and_then(Layout::parse).map(|_| value.clone()), "a layout, such as `\"NCHW\"` or `\"NCHW4c\"`")
            }
        };
        accepted.ok_or_else(|| wanted.to_owned())
    }
}

/// A value for every attribute of one operator. It is cheap to clone, and `==` compares meanings.
#[derive(Clone, Default)]
pub struct Attrs {
    schema: &'static [Attr],
    values: Arc<[AttrValue]>,
}

impl Attrs {
    pub(super) fn bind(op: &str, schema: &'static [Attr], given: &[(&str, AttrValue)]) -> Result<Attrs, AttrError> {
        let mut values = vec![None; schema.len()];
        for (index, (name, value)) in given.iter().enumerate() {
            let error = |message, suggestion| AttrError { index: Some(index), message, suggestion };
            let Some(slot) = schema.iter().position(|attr| attr.name == *name) else {
                let suggestion = text::nearest(name, schema.iter().map(|attr| attr.name));
                return Err(error(format!("`{op}` has no attribute `{name}`"), suggestion));
            };
            let value = schema[slot].accept(value);
            let value = value.map_err(|wanted| error(format!("`{name}` of `{op}` must be {wanted}"), None))?;
            if values[slot].replace(value).is_some() {
                return Err(error(format!("`{name}` is given twice"), None));
            }
        }
        let complete = |(attr, value): (&Attr, Option<AttrValue>)| {
            value.or_else(|| attr.default.map(Preset::value)).ok_or_else(|| {
                let message = format!("`{op}` needs the attribute `{}`", attr.name);
                AttrError { index: None, message, suggestion: None }
            })
        };
        Ok(Attrs { schema, values: schema.iter().zip(values).map(complete).collect::<Result<_, _>>()? })
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &AttrValue)> {
        self.schema.iter().map(|attr| attr.name).zip(&*self.values)
    }

    /// Those that TVM prints, in its order and with its spelling.
    pub fn printed(&self) -> impl Iterator<Item = (&'static str, &AttrValue)> {
        let is_printed = |(attr, value): &(&Attr, &AttrValue)| {
            attr.always_printed || attr.default.is_none_or(|default| default.value() != **value)
        };
        self.schema.iter().zip(&*self.values).filter(is_printed).map(|(attr, value)| (attr.name, value))
    }

    /// Those that are printed, with `changes` in the place of any that have the same names.
    pub fn changed<'n>(&self, changes: &[(&'n str, AttrValue)]) -> Vec<(&'n str, AttrValue)> {
        let kept = self.printed().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let mut attrs = changes.to_vec();
        kept.for_each(|(name, value)| attrs.push((name, value.clone())));
        attrs
    }

    /// The kind of object that they are, such as `Scanop`, if TVM reads them only from the metadata.
    pub fn stored_as(&self) -> Option<&'static str> {
        self.schema.first()?.stored_as
    }

    fn slot(&self, name: &str) -> Option<usize> {
        self.schema.iter().position(|attr| attr.name == name)
    }

    /// An attribute that the operator lacks reads as `None`, and as zero or empty through the typed getters.
    /// That lets one relation serve a family whose members have different attributes.
    pub fn get(&self, name: &str) -> &AttrValue {
        self.slot(name).map_or(&AttrValue::None, |slot| &self.values[slot])
    }

    /// Whether it has a value other than `None`.
    pub fn has(&self, name: &str) -> bool {
        *self.get(name) != AttrValue::None
    }

    pub fn int(&self, name: &str) -> i64 {
        self.get(name).int().unwrap_or(0)
    }

    pub fn ints(&self, name: &str) -> Vec<i64> {
        self.get(name).items().iter().filter_map(AttrValue::int).collect()
    }

    /// The attribute `axis` of a well-typed call, as one of `rank` positions.
    pub fn axis(&self, rank: usize) -> usize {
        position(self.int("axis"), rank)
    }

    pub fn float(&self, name: &str) -> f64 {
        self.get(name).float().unwrap_or(0.0)
    }

    pub fn flag(&self, name: &str) -> bool {
        *self.get(name) == AttrValue::Bool(true)
    }

    pub fn str(&self, name: &str) -> &str {
        if let AttrValue::Str(string) = self.get(name) { string } else { "" }
    }

    /// `None` where the type is left to follow the arguments.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        DType::parse(self.str(name)).filter(|dtype| dtype.is_number())
    }
}

impl PartialEq for Attrs {
    fn eq(&self, other: &Attrs) -> bool {
        self.schema.iter().map(|attr| attr.name).eq(other.schema.iter().map(|attr| attr.name))
            && self.values.iter().zip(&*other.values).all(|(a, b)| a.means(b))
    }
}

impl std::fmt::Debug for Attrs {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_map().entries(self.printed()).finish()
    }
}
