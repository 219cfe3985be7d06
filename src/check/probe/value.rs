//! What is known of a value, in one thread and in all the threads of a block.

use crate::base::DType;
use crate::base::dtype::Class;
use crate::base::scalar::{self, BinOp, Scalar};
use std::rc::Rc;

/// The number of a thread in its block.
pub type Thread = u16;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Int(i64),
    /// A float, or something computed from the inputs, as a hash of how. Equal hashes mean equal values, and two
    /// that differ mean values that some inputs tell apart.
    Data(u64),
    /// The offset counts bytes, and may be [`ANYWHERE`].
    Pointer {
        memory: u32,
        offset: i64,
    },
    /// It comes from memory that was never written, by the read with this number.
    Undefined(u32),
    Unknown,
}

pub const ANYWHERE: i64 = i64::MIN;

pub fn mix(a: u64, b: u64) -> u64 {
    let mixed = (a.rotate_left(23) ^ b).wrapping_add(0x2545_F491_4F6C_DD1D).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mixed ^ mixed >> 29
}

impl Value {
    pub fn float(value: f64) -> Value {
        Value::Data(mix(1, value.to_bits()))
    }

    pub fn int(self) -> Option<i64> {
        if let Value::Int(value) = self { Some(value) } else { None }
    }

    /// An integer as its type reads it, since a large `uint64` is kept as a negative number.
    pub fn wide(value: i64, dtype: DType) -> i128 {
        if dtype.class == Class::UInt && dtype.bits == 64 { (value as u64).into() } else { value.into() }
    }

    /// Whether some inputs make the two unequal.
    pub fn differs(self, other: Value) -> bool {
        let is_known = |value: Value| matches!(value, Value::Int(_) | Value::Data(_));
        is_known(self) && is_known(other) && self != other
    }

    /// The result of an operation that is not evaluated, which `operation` stands for.
    #[inline]
    pub fn combine(self, other: Value, operation: u64) -> Value {
        match (self, other) {
            (Value::Undefined(read), _) | (_, Value::Undefined(read)) => Value::Undefined(read),
            _ => match self.hash().zip(other.hash()) {
                Some((a, b)) => Value::Data(mix(mix(operation, a), b)),
                None => Value::Unknown,
            },
        }
    }

    fn hash(self) -> Option<u64> {
        match self {
            Value::Int(value) => Some(value as u64),
            Value::Data(hash) => Some(hash),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn binary(op: BinOp, dtype: DType, a: Value, b: Value) -> Value {
        let (Value::Int(a), Value::Int(b)) = (a, b) else { return Value::of_data(op, a, b) };
        match scalar::binary(op, dtype, Scalar::Int(Value::wide(a, dtype)), Scalar::Int(Value::wide(b, dtype))) {
            Some(Scalar::Int(result)) => Value::Int(result as i64),
            _ => Value::Unknown,
        }
    }

    fn of_data(op: BinOp, a: Value, b: Value) -> Value {
        match (a, b) {
            (Value::Int(0), Value::Data(_)) | (Value::Data(_), Value::Int(0)) if op == BinOp::Mul => Value::Int(0),
            _ if matches!(op, BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max) && a.hash() > b.hash() => {
                b.combine(a, op as u64)
            }
            _ => a.combine(b, op as u64),
        }
    }

    pub fn cast(self, from: DType, to: DType) -> Value {
        match self {
            _ if to.is_handle() || from.element() == to.element() => self,
            Value::Int(value) => match scalar::cast(Scalar::Int(Value::wide(value, from)), to.element()) {
                Scalar::Int(result) => Value::Int(result as i64),
                Scalar::Float(result) => Value::float(result),
            },
            _ => self.combine(Value::Int(to.bits.into()), to.class as u64),
        }
    }

    /// A pointer, moved on by some bytes.
    #[inline]
    pub fn moved(self, bytes: Option<i64>) -> Value {
        let Value::Pointer { memory, offset } = self else { return Value::Unknown };
        let moved = bytes.filter(|_| offset != ANYWHERE).and_then(|bytes| offset.checked_add(bytes));
        Value::Pointer { memory, offset: moved.unwrap_or(ANYWHERE) }
    }
}

/// A value for each thread. Only those of the threads that computed it mean anything.
#[derive(Clone)]
pub enum Column {
    Same(Value),
    Each(Rc<[Value]>),
}

pub const UNKNOWN: Column = Column::Same(Value::Unknown);

impl Column {
    pub fn int(value: i64) -> Column {
        Column::Same(Value::Int(value))
    }

    #[inline]
    pub fn at(&self, thread: Thread) -> Value {
        match self {
            Column::Same(value) => *value,
            Column::Each(values) => values.get(usize::from(thread)).copied().unwrap_or(Value::Unknown),
        }
    }

    /// `active` is in order, here and everywhere.
    #[inline]
    pub fn of(active: &[Thread], mut value: impl FnMut(Thread) -> Value) -> Column {
        match active {
            [] => UNKNOWN,
            [only] => Column::Same(value(*only)),
            [.., last] if usize::from(*last) + 1 == active.len() => Column::Each((0..=*last).map(value).collect()),
            [.., last] => {
                let mut values = vec![Value::Unknown; usize::from(*last) + 1];
                active.iter().for_each(|&thread| values[usize::from(thread)] = value(thread));
                Column::Each(values.into())
            }
        }
    }

    #[inline]
    pub fn map(&self, active: &[Thread], work: impl Fn(Value) -> Value) -> Column {
        self.zip(&UNKNOWN, active, |value, _| work(value))
    }

    #[inline]
    pub fn zip(&self, other: &Column, active: &[Thread], work: impl Fn(Value, Value) -> Value) -> Column {
        match (self, other) {
            (Column::Same(a), Column::Same(b)) => Column::Same(work(*a, *b)),
            // These loops are most of the work, and are the quicker for looking nothing up.
            (Column::Each(all), Column::Same(b)) if all.len() == active.len() => {
                Column::Each(all.iter().map(|a| work(*a, *b)).collect())
            }
            (Column::Same(a), Column::Each(all)) if all.len() == active.len() => {
                Column::Each(all.iter().map(|b| work(*a, *b)).collect())
            }
            _ => Column::of(active, |thread| work(self.at(thread), other.at(thread))),
        }
    }

    /// The first of the threads whose value passes `test`.
    pub fn find(&self, active: &[Thread], test: impl Fn(Value) -> bool) -> Option<Thread> {
        let tried = if let Column::Same(_) = self { &active[..active.len().min(1)] } else { active };
        tried.iter().copied().find(|&thread| test(self.at(thread)))
    }

    /// The threads in which a condition certainly holds, and those in which it certainly fails.
    pub fn sides(&self, active: &[Thread]) -> [Vec<Thread>; 2] {
        let side = |holds: bool| {
            let is_on_it = |thread: &Thread| self.at(*thread).int().is_some_and(|value| (value != 0) == holds);
            active.iter().copied().filter(is_on_it).collect()
        };
        [side(true), side(false)]
    }
}
