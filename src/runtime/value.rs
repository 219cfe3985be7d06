//! The values of a running graph, in the interpreter and in the virtual machine.

use super::resident::Resident;
use crate::base::{Code, Diagnostic, Span, Tensor, with_stack};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    /// A tensor that kernels can write, or a storage, which is a vector of bytes.
    Resident(Rc<Resident>),
    /// A tuple, or with a name what a constructor made.
    Record(Rc<Record>),
    Ref(Rc<RefCell<Value>>),
    Closure(Rc<Closure>),
}

pub struct Record {
    pub constructor: Option<Arc<str>>,
    pub fields: Vec<Value>,
}

pub struct Closure {
    /// The number that its machine has for the code.
    pub function: usize,
    pub captured: Vec<Value>,
}

// A long list, or a long chain of closures, is as deep as it is long.
impl Drop for Record {
    fn drop(&mut self) {
        with_stack(|| self.fields.clear());
    }
}

impl Drop for Closure {
    fn drop(&mut self) {
        with_stack(|| self.captured.clear());
    }
}

/// Fails if a call at `span` is nested too deeply, or follows too many tail calls in a row.
pub fn limit_calls(depth: usize, tail_calls: usize, span: Span) -> Result<(), Diagnostic> {
    const MAX_DEPTH: usize = 100_000;
    /// Tail calls take no memory, so only this ends a recursion of them that has no end.
    const MAX_TAIL_CALLS: usize = 1 << 22;
    let message = match () {
        () if depth >= MAX_DEPTH => format!("calls are nested more than {MAX_DEPTH} deep here"),
        () if tail_calls > MAX_TAIL_CALLS => format!("more than {MAX_TAIL_CALLS} tail calls follow one another here"),
        () => return Ok(()),
    };
    Err(Diagnostic::error(Code::LimitExceeded, span, message).help("does this recursion ever end?"))
}

impl Value {
    pub fn tuple(fields: Vec<Value>) -> Value {
        Value::Record(Rc::new(Record { constructor: None, fields }))
    }

    /// The element type and the shape, if it is a tensor.
    pub fn layout(&self) -> Option<(crate::base::DType, &[usize])> {
        match self {
            Value::Tensor(tensor) => Some((tensor.dtype(), tensor.shape())),
            Value::Resident(resident) => Some((resident.dtype, &resident.shape)),
            _ => None,
        }
    }

    /// Adds to `all` the fields of a tuple and of the tuples in it, or else the value itself.
    pub fn flatten_into(&self, all: &mut Vec<Value>) {
        match self {
            Value::Record(record) if record.constructor.is_none() => {
                with_stack(|| record.fields.iter().for_each(|field| field.flatten_into(all)))
            }
            _ => all.push(self.clone()),
        }
    }

    pub fn flattened(&self) -> Vec<Value> {
        let mut all = Vec::new();
        self.flatten_into(&mut all);
        all
    }

    /// Fails if a size that was `?` turns out not to be the one in `sizes`. `declared` spells the type that has those.
    pub fn check_shape(
        &self,
        mut sizes: impl Iterator<Item = Option<usize>>,
        declared: &dyn std::fmt::Display,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let Some((dtype, shape)) = self.layout() else { return Ok(()) };
        if shape.iter().all(|&size| sizes.next().flatten().is_none_or(|known| known == size)) {
            return Ok(());
        }
        let shape: Vec<String> = shape.iter().map(usize::to_string).collect();
        let message = format!("this needs `{declared}`, but was given `Tensor[({}), {dtype}]`", shape.join(", "));
        Err(Diagnostic::error(Code::TypeMismatch, span, message))
    }

    /// The error for a `match` at `span` that has no clause for this value.
    pub fn no_match(&self, span: Span) -> Diagnostic {
        let name = if let Value::Record(record) = self { record.constructor.as_deref() } else { None };
        let what = name.map_or("its value".to_owned(), |name| format!("this `{name}`"));
        Diagnostic::error(Code::NoMatch, span, format!("no clause matches {what}"))
    }

    /// The first tensors in the value, each named after its number and the constructor that it is in.
    pub fn tensors(&self) -> Vec<(String, Tensor)> {
        const MAX_PARTS: usize = 1 << 16;
        let (mut found, mut stack) = (Vec::new(), vec![(self, "")]);
        for _ in 0..MAX_PARTS {
            match stack.pop() {
                Some((Value::Tensor(tensor), "")) => found.push((format!("output_{}", found.len()), tensor.clone())),
                Some((Value::Tensor(tensor), owner)) => {
                    found.push((format!("output_{} in {owner}", found.len()), tensor.clone()))
                }
                Some((Value::Record(record), owner)) => stack.extend(
                    record.fields.iter().rev().map(|field| (field, record.constructor.as_deref().unwrap_or(owner))),
                ),
                Some(_) => {}
                None => break,
            }
        }
        found
    }

    /// The same value with what `change` makes of each tensor, in order. References and closures are not looked into.
    pub fn map_tensors<E>(&self, change: &mut dyn FnMut(&Value) -> Result<Value, E>) -> Result<Value, E> {
        self.map_shared(change, &mut FxHashMap::default())
    }

    /// `seen` has what constructors made and has been changed. A tree that shares its branches would take for ever.
    fn map_shared<E>(
        &self,
        change: &mut dyn FnMut(&Value) -> Result<Value, E>,
        seen: &mut FxHashMap<*const Record, Value>,
    ) -> Result<Value, E> {
        let record = match self {
            Value::Tensor(_) | Value::Resident(_) => return change(self),
            Value::Record(record) => record,
            Value::Ref(_) | Value::Closure(_) => return Ok(self.clone()),
        };
        if let Some(known) = seen.get(&Rc::as_ptr(record)) {
            return Ok(known.clone());
        }
        let fields =
            with_stack(|| record.fields.iter().map(|field| field.map_shared(change, seen)).collect::<Result<_, _>>())?;
        let changed = Value::Record(Rc::new(Record { constructor: record.constructor.clone(), fields }));
        seen.extend(record.constructor.is_some().then(|| (Rc::as_ptr(record), changed.clone())));
        Ok(changed)
    }
}
