//! The values that expressions have while a file is being read.

use super::Unknown;
use crate::base::Span;
use std::rc::Rc;
use std::sync::Arc;

/// A value of the embedded language.
pub trait Object: Clone {
    /// What this is, to finish a sentence such as "expected a buffer, but this is ...".
    fn describe(&self) -> String;
    /// What to do when it is found where something else is expected.
    fn advice(&self) -> Option<String>;
    /// How many parts it has besides itself.
    fn weight(&self) -> usize;
    /// Whether Python could use either for the other.
    fn is_same(&self, other: &Self) -> bool;
    /// Whether it is the same wherever a script uses it.
    fn is_constant(&self) -> bool;
    /// Whether Python can make it outside a script, for scripts to use.
    fn is_portable(&self) -> bool;
    /// The integer that it stands for as an index.
    fn as_int(&self) -> Option<i128>;
    /// What Python's `str` gives.
    fn text(&self) -> Option<String>;
}

#[derive(Clone)]
pub enum Value<O> {
    /// What failed, and has been reported.
    Poison,
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Arc<str>),
    /// A list or a tuple.
    List(Items<O>),
    /// Keys and values in turn.
    Dict(Items<O>),
    /// A lambda or a plain function, by its number.
    Closure(usize),
    /// A function of Python's own, by its dotted name.
    Native(&'static str),
    Unknown(Rc<Unknown<O>>),
    Object(O),
}

/// A value with the place where it was written.
#[derive(Clone)]
pub struct Arg<O> {
    pub val: Value<O>,
    pub span: Span,
}

/// The contents of a list or a dictionary.
#[derive(Clone)]
pub struct Items<O> {
    items: Rc<[Arg<O>]>,
    /// How many values it holds and how deeply, counting their parts too.
    pub(super) weight: u32,
    pub(super) depth: u8,
    /// Whether it is a list or a dictionary, which can change in place, and not a tuple.
    pub(super) is_mutable: bool,
    has_unknown: bool,
}

pub(super) const MAX_WEIGHT: usize = 1 << 22;
pub(super) const MAX_DEPTH: u8 = 100;

impl<O: Object> FromIterator<Arg<O>> for Items<O> {
    fn from_iter<I: IntoIterator<Item = Arg<O>>>(items: I) -> Self {
        let items: Rc<[Arg<O>]> = items.into_iter().collect();
        let (mut weight, mut depth, mut has_unknown) = (items.len(), 1, false);
        for item in items.iter() {
            weight = weight.saturating_add(item.val.weight());
            match &item.val {
                Value::List(inner) | Value::Dict(inner) => {
                    depth = inner.depth.saturating_add(1).max(depth);
                    has_unknown |= inner.has_unknown;
                }
                val => has_unknown |= matches!(val, Value::Unknown(_)),
            }
        }
        Items { items, weight: weight.try_into().unwrap_or(u32::MAX), depth, is_mutable: false, has_unknown }
    }
}

impl<O> Items<O> {
    pub(super) fn mutable(self, is_mutable: bool) -> Self {
        Items { is_mutable, ..self }
    }

    /// What tells it from another with the same contents.
    pub(super) fn identity(&self) -> usize {
        self.items.as_ptr().addr()
    }
}

impl<O> std::ops::Deref for Items<O> {
    type Target = [Arg<O>];
    fn deref(&self) -> &[Arg<O>] {
        &self.items
    }
}

impl<O> Arg<O> {
    /// The items of a list. Anything else is a list of itself alone.
    pub fn items(&self) -> &[Arg<O>] {
        match &self.val {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

impl<O: Object> Value<O> {
    pub fn at(self, span: Span) -> Arg<O> {
        Arg { val: self, span }
    }

    /// How many parts it has besides itself. Sixteen bytes of a string count as one.
    #[inline]
    pub fn weight(&self) -> usize {
        match self {
            Value::List(items) | Value::Dict(items) => items.weight as usize,
            Value::Object(object) => object.weight(),
            Value::Str(text) => text.len() / 16,
            Value::Unknown(unknown) => unknown.weight,
            _ => 0,
        }
    }

    pub fn as_object(&self) -> Option<&O> {
        if let Value::Object(object) = self { Some(object) } else { None }
    }

    /// The first part of it that is not known.
    pub fn unknown(&self) -> Option<&Rc<Unknown<O>>> {
        match self {
            Value::Unknown(unknown) => Some(unknown),
            Value::List(items) | Value::Dict(items) if items.has_unknown => {
                items.iter().find_map(|item| item.val.unknown())
            }
            _ => None,
        }
    }

    /// Whether it is settled before a script is read, and so the same wherever the script uses it.
    pub fn is_fixed(&self) -> bool {
        match self {
            Value::List(items) | Value::Dict(items) => items.iter().all(|item| item.val.is_fixed()),
            Value::Unknown(unknown) => unknown.is_fixed,
            Value::Object(object) => object.is_constant(),
            _ => true,
        }
    }

    /// A boolean counts as a number, as in Python.
    pub(super) fn as_int(&self) -> Option<i128> {
        match self {
            Value::Int(value) => Some(*value),
            Value::Bool(value) => Some((*value).into()),
            _ => None,
        }
    }

    pub(super) fn as_float(&self) -> Option<f64> {
        if let Value::Float(value) = self { Some(*value) } else { self.as_int().map(|value| value as f64) }
    }

    /// What Python's `bool` gives, if it is one of Python's own values.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Value::None => Some(false),
            Value::Str(text) => Some(!text.is_empty()),
            Value::List(items) | Value::Dict(items) => Some(!items.is_empty()),
            Value::Closure(_) | Value::Native(_) => Some(true),
            _ => self.as_float().map(|value| value != 0.0),
        }
    }

    /// What Python's `==` gives, if both are plain data.
    pub(super) fn equals(&self, other: &Self) -> Option<bool> {
        let is_data = |val: &Self| val.truth().is_some() && !matches!(val, Value::Closure(_) | Value::Native(_));
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => Some(a == b),
            (Value::Str(a), Value::Str(b)) => Some(a == b),
            (Value::None, Value::None) => Some(true),
            (Value::List(a), Value::List(b)) if a.len() == b.len() && a.is_mutable == b.is_mutable => {
                a.iter().zip(b.iter()).try_fold(true, |all, (a, b)| Some(a.val.equals(&b.val)? && all))
            }
            // The language's own lists are neither lists nor tuples.
            (Value::List(a), Value::List(b)) => (a.len() != b.len()).then_some(false),
            (Value::Dict(_), Value::Dict(_)) => None,
            _ if let (Some(a), Some(b)) = (self.as_float(), other.as_float()) => Some(a == b),
            _ => (is_data(self) && is_data(other)).then_some(false),
        }
    }

    /// Whether nothing could tell the two apart. With `is_lenient`, all unknown values count as one.
    pub(super) fn is_same(&self, other: &Self, is_lenient: bool) -> bool {
        match (self, other) {
            (Value::None, Value::None) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Int(a), Value::Int(b)) => a == b,
            (Value::Float(a), Value::Float(b)) => a.to_bits() == b.to_bits(),
            (Value::Str(a), Value::Str(b)) => a == b,
            (Value::List(a), Value::List(b)) | (Value::Dict(a), Value::Dict(b)) => {
                let has_same_items = || a.iter().zip(b.iter()).all(|(a, b)| a.val.is_same(&b.val, is_lenient));
                a.identity() == b.identity()
                    || (is_lenient || !a.is_mutable && !b.is_mutable) && a.len() == b.len() && has_same_items()
            }
            (Value::Closure(a), Value::Closure(b)) => a == b,
            (Value::Native(a), Value::Native(b)) => a == b,
            (Value::Unknown(a), Value::Unknown(b)) => is_lenient || Rc::ptr_eq(a, b),
            (Value::Object(a), Value::Object(b)) => a.is_same(b),
            _ => false,
        }
    }

    /// What Python's `str` gives, for the values of which that is certain.
    pub(super) fn text(&self) -> Option<String> {
        match self {
            Value::None => Some("None".to_owned()),
            Value::Bool(value) => Some(if *value { "True" } else { "False" }.to_owned()),
            Value::Int(value) => Some(value.to_string()),
            Value::Float(value) if *value == 0.0 || (1e-4..1e16).contains(&value.abs()) => Some(format!("{value:?}")),
            Value::Str(text) => Some(text.to_string()),
            Value::Object(object) => object.text(),
            _ => None,
        }
    }

    /// As it would be written in a message, if it is short and plain.
    pub fn shown(&self) -> Option<String> {
        match self {
            Value::Str(text) if text.len() < 60 => Some(format!("{text:?}")),
            Value::Float(value) => Some(format!("{value:?}")),
            Value::List(items) if items.weight < 20 => {
                let all = items.iter().map(|item| item.val.shown()).collect::<Option<Vec<_>>>()?.join(", ");
                Some(if items.is_mutable { format!("[{all}]") } else { format!("({all})") })
            }
            Value::None | Value::Bool(_) | Value::Int(_) => self.text(),
            _ => None,
        }
    }

    /// What this is, to finish a sentence such as "expected a buffer, but this is ...".
    pub fn describe(&self) -> String {
        let text = match self {
            Value::Object(object) => return object.describe(),
            Value::Poison => "an error",
            Value::None => "`None`",
            Value::Bool(_) => "a boolean",
            Value::Int(_) => "an integer",
            Value::Float(_) => "a float",
            Value::Str(_) => "a string",
            Value::List(_) => "a list",
            Value::Dict(_) => "a dictionary",
            Value::Closure(_) | Value::Native(_) => "a function of Python",
            Value::Unknown(_) => "a value of the Python around it",
        };
        text.to_owned()
    }
}
