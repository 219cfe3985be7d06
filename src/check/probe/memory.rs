//! What is known of the contents of memory, and the loads and stores that use and change it.

use super::Probe;
use super::races::Shadow;
use super::value::{ANYWHERE, Column, Thread, Value, mix};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::copies;
use crate::tir::analysis::traffic::{Space, Touch};
use crate::tir::ir::*;
use rustc_hash::FxHashMap;

/// Which threads see the same copy of a memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    All,
    Block,
    Warp,
    Thread,
}

/// What the elements hold that have not been stored to.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Inputs,
    NeverWritten,
    Unknown,
}

pub struct Memory {
    pub var: Var,
    pub sharing: Sharing,
    /// Its size in bytes, if that is known.
    pub size: Option<i64>,
    pub is_argument: bool,
    /// Whether a block allocates it, so that lowering may move it into a loop.
    pub is_movable: bool,
    /// Whether anything may write it. If not, its reads need no record.
    pub is_written: bool,
    rest: Rest,
    /// The size of the elements that are recorded. A view of another size starts the records afresh.
    unit: i64,
    /// By the owner of the copy, and the offset.
    values: FxHashMap<(Thread, i64), Value>,
    pub shadows: FxHashMap<i64, Shadow>,
}

impl Memory {
    pub fn new(var: &Var, sharing: Sharing, size: Option<i64>, rest: Rest, is_written: bool) -> Memory {
        let (values, shadows, is_movable, unit) = Default::default();
        let is_argument = rest == Rest::Inputs;
        Memory { var: var.clone(), sharing, size, is_argument, is_movable, is_written, rest, unit, values, shadows }
    }

    /// Forgets the contents, and gives the work that took. An update leaves an undefined element undefined, and
    /// two that differed still differ for some inputs.
    pub fn forget(&mut self, is_updated: bool) -> usize {
        let work = self.values.len();
        if is_updated {
            self.values.values_mut().filter(|value| value.int().is_some()).for_each(|value| *value = Value::Unknown);
        } else {
            (self.values, self.rest) = (FxHashMap::default(), Rest::Unknown);
        }
        work
    }

    pub fn renew(&mut self) {
        (self.values, self.rest) = (FxHashMap::default(), Rest::NeverWritten);
    }

    pub fn owner(&self, thread: Thread) -> Thread {
        match self.sharing {
            Sharing::All | Sharing::Block => 0,
            Sharing::Warp => thread / 32,
            Sharing::Thread => thread,
        }
    }

    fn use_unit(&mut self, unit: i64) {
        if ![0, unit].contains(&std::mem::replace(&mut self.unit, unit)) {
            self.forget(false);
            self.shadows.clear();
        }
    }

    /// `None` if the element was never written.
    #[inline]
    fn get(&self, number: u32, thread: Thread, offset: i64) -> Option<Value> {
        let stored = if self.values.is_empty() { None } else { self.values.get(&(self.owner(thread), offset)) };
        match (stored, self.rest) {
            (Some(value), _) => Some(*value),
            (_, Rest::Inputs) => Some(Value::Data(mix(number.into(), offset as u64))),
            (_, rest) => (rest == Rest::Unknown).then_some(Value::Unknown),
        }
    }
}

/// One lane of a load or a store, with its place in each thread.
pub struct Located<'a> {
    pub access: &'a Access,
    pub span: Span,
    pub lane: usize,
    pub pointers: Column,
    pub indices: smallvec::SmallVec<[Column; 4]>,
}

impl Located<'_> {
    pub fn unit(&self) -> i64 {
        self.access.buffer.dtype.element().bytes() as i64
    }

    /// Such as `S[3, 4]`.
    pub fn element(&self, thread: Thread) -> String {
        let shown = |index: &Column| index.at(thread).int().map_or("?".to_owned(), |index| index.to_string());
        format!("`{}[{}]`", self.access.buffer.name, Vec::from_iter(self.indices.iter().map(shown)).join(", "))
    }
}

impl Probe<'_> {
    pub(super) fn add_memory(&mut self, memory: Memory) -> u32 {
        let number = self.memories.len() as u32;
        self.set(&memory.var, Column::Same(Value::Pointer { memory: number, offset: 0 }));
        self.memories.push(memory);
        number
    }

    pub(super) fn add_constant(&mut self, var: &Var) {
        if !self.vars.contains_key(var) {
            self.add_memory(Memory::new(var, Sharing::All, None, Rest::Unknown, false));
        }
    }

    /// The bytes of so many elements, if every thread agrees on that.
    pub(super) fn bytes(&mut self, dtype: DType, extents: &[Expr], active: &[Thread]) -> Option<i64> {
        extents.iter().try_fold(dtype.bytes() as i64, |bytes, extent| match self.eval(extent, 0, active) {
            Column::Same(extent) => bytes.checked_mul(extent.int()?.max(0)),
            _ => None,
        })
    }

    pub(super) fn allocate(&mut self, var: &Var, dtype: DType, extents: &[Expr], is_movable: bool, active: &[Thread]) {
        self.sizes.derive(var, extents);
        let size = self.bytes(dtype, extents, active);
        let sharing = match (var.scope(), &self.kernel) {
            (scope, None) if scope.starts_with("global") => Sharing::All,
            ("global", Some(kernel)) if !kernel.are_all_bound() => Sharing::Block,
            ("warp", _) => Sharing::Warp,
            (scope, _) if scope.starts_with("shared") => Sharing::Block,
            _ => Sharing::Thread,
        };
        let Some(memory) = self.allocations.get(var).map(|&known| &mut self.memories[known as usize]) else {
            let number =
                self.add_memory(Memory { is_movable, ..Memory::new(var, sharing, size, Rest::NeverWritten, true) });
            self.allocations.insert(var.clone(), number);
            return;
        };
        // Reached again, it is the same memory on a device. In a parallel loop each iteration has its own.
        memory.renew();
        memory.size = size;
        if self.kernel.is_none() {
            memory.shadows = FxHashMap::default();
        }
    }

    pub(super) fn forget_all_memory(&mut self) {
        self.spend(self.memories.len());
        self.memories.iter_mut().for_each(|memory| _ = memory.forget(false));
    }

    /// The pointer to one lane of an element, and the element's indices.
    pub(super) fn address(
        &mut self,
        access: &Access,
        lane: usize,
        active: &[Thread],
    ) -> (Column, smallvec::SmallVec<[Column; 4]>) {
        let buffer = &access.buffer;
        let own_lanes = usize::from(buffer.dtype.lanes.count).max(1);
        let indices: smallvec::SmallVec<_> =
            access.indices.iter().map(|index| self.eval(index, lane / own_lanes, active)).collect();
        let exact = |a: &Column, b: &Column, op: fn(i64, i64) -> Option<i64>| {
            a.zip(b, active, |a, b| a.int().zip(b.int()).and_then(|(a, b)| op(a, b)).map_or(Value::Unknown, Value::Int))
        };
        let mut position = Column::int(0);
        for (axis, (index, size)) in indices.iter().zip(&buffer.shape).enumerate() {
            position = match buffer.strides.get(axis) {
                Some(stride) => {
                    exact(&position, &exact(index, &self.eval(stride, 0, active), i64::checked_mul), i64::checked_add)
                }
                None if axis == 0 => index.clone(),
                None => {
                    exact(&exact(&position, &self.eval(size, 0, active), i64::checked_mul), index, i64::checked_add)
                }
            };
            self.spend(active.len());
        }
        if buffer.elem_offset.as_int() != Some(0) {
            position = exact(&position, &self.eval(&buffer.elem_offset, 0, active), i64::checked_add);
        }
        let (unit, is_plain) =
            (buffer.dtype.element().bytes() as i64, buffer.dtype.bits >= 8 || buffer.dtype.is_bool());
        let bytes = |position: Value| {
            position
                .int()
                .filter(|_| is_plain)?
                .checked_mul(unit * own_lanes as i64)?
                .checked_add((lane % own_lanes) as i64 * unit)
        };
        (self.var(&buffer.data, 0).zip(&position, active, |pointer, position| pointer.moved(bytes(position))), indices)
    }

    /// Finds and checks an access in the threads that certainly make it. It also says whether others may.
    fn locate<'a>(
        &mut self,
        access: &'a Access,
        span: Span,
        lane: usize,
        active: &[Thread],
    ) -> (Located<'a>, Option<Vec<Thread>>, bool) {
        let sides = access.predicate.as_ref().map(|mask| self.eval(mask, lane, active).sides(active));
        let is_doubtful = sides.as_ref().is_some_and(|[on, off]| on.len() + off.len() < active.len());
        let masked = sides.map(|[on, _]| on);
        let active = masked.as_deref().unwrap_or(active);
        let (pointers, indices) = self.address(access, lane, active);
        let located = Located { access, span, lane, pointers, indices };
        self.check_bounds(&located, active);
        self.spend(active.len() * 4);
        if let (Some(traffic), Some(_), Some(space)) = (&mut self.traffic, &self.kernel, Space::of(&access.buffer)) {
            let touches = active.iter().filter_map(|&thread| match located.pointers.at(thread) {
                Value::Pointer { offset: offset @ 0.., .. } => {
                    Some(Touch { thread: thread.into(), offset: offset as usize, bytes: located.unit() as usize })
                }
                _ => None,
            });
            traffic.add(span, space, self.loop_depth > 0, touches);
        }
        (located, masked, is_doubtful)
    }

    pub(super) fn load(&mut self, access: &Access, span: Span, lane: usize, active: &[Thread]) -> Column {
        let (located, masked, _) = self.locate(access, span, lane, active);
        if self.end.is_some() {
            return super::value::UNKNOWN;
        }
        let (active, unit) = (masked.as_deref().unwrap_or(active), located.unit());
        let is_integer = access.buffer.dtype.is_integer();
        Column::of(active, |thread| {
            let Value::Pointer { memory: number, offset: offset @ 0.. } = located.pointers.at(thread) else {
                return Value::Unknown;
            };
            let memory = &mut self.memories[number as usize];
            memory.use_unit(unit);
            let value = memory.get(number, thread, offset);
            if memory.is_written {
                self.watch(&located, thread, None);
            }
            match value {
                // A view of another type has other numbers in the same bits.
                Some(Value::Int(own)) if !is_integer || !access.buffer.dtype.int_range().contains(&own.into()) => {
                    Value::Unknown
                }
                Some(value) => value,
                None => self.undefined_read(&located, number, thread),
            }
        })
    }

    /// All the threads and lanes read before any writes.
    pub(super) fn assign(&mut self, access: &Access, value: &Expr, span: Span, lanes: usize, active: &[Thread]) {
        let mut stores = smallvec::SmallVec::<[_; 1]>::new();
        for lane in 0..lanes {
            let (located, masked, is_doubtful) = self.locate(access, span, lane, active);
            let values = self.eval(value, lane, masked.as_deref().unwrap_or(active));
            if is_doubtful {
                self.forget_all_memory();
            }
            stores.push((located, masked, values));
        }
        let is_copy =
            self.kernel.as_ref().is_some_and(|kernel| kernel.is_asynchronous) && copies::is_copy(access, value);
        for (located, masked, values) in &stores {
            for &thread in masked.as_deref().unwrap_or(active) {
                if self.end.is_none() && self.store(located, thread, values.at(thread)).is_some() && is_copy {
                    self.start_copy(located, thread);
                }
            }
        }
    }

    fn store(&mut self, located: &Located, thread: Thread, value: Value) -> Option<()> {
        let Value::Pointer { memory: number, offset } = located.pointers.at(thread) else {
            self.forget_all_memory();
            return None;
        };
        let memory = &mut self.memories[number as usize];
        if offset == ANYWHERE {
            memory.forget(false);
            return None;
        }
        memory.use_unit(located.unit());
        let (old, is_argument) = (memory.get(number, thread, offset), memory.is_argument);
        let kept = if is_argument && matches!(value, Value::Undefined(_)) { Value::Unknown } else { value };
        memory.values.insert((memory.owner(thread), offset), kept);
        if is_argument {
            self.depend_on(value, located.span, "the value is stored here");
        }
        self.watch(located, thread, Some((old.unwrap_or(Value::Unknown), value)));
        Some(())
    }

    #[cold]
    fn undefined_read(&mut self, located: &Located, memory: u32, thread: Thread) -> Value {
        let known = self.undefined.iter().position(|(span, _)| *span == located.span).unwrap_or_else(|| {
            let message =
                format!("{} is read before anything has written it{}", located.element(thread), self.sizes.when(!0));
            let error = Diagnostic::error(Code::UninitializedRead, located.span, message).here(self.read_by(thread));
            let var = &self.memories[memory as usize].var;
            let help = match var.scope() {
                "local" if self.width > 1 => "give it a value first; each thread has its own copy of `local` memory",
                _ => "give it a value first",
            };
            self.undefined.push((located.span, Some(error.label(var.span, "it is allocated here").help(help))));
            self.undefined.len() - 1
        });
        Value::Undefined(known as u32)
    }

    /// The function's result depends on `value`.
    pub(super) fn depend_on(&mut self, value: Value, span: Span, how: &str) {
        if let Value::Undefined(read) = value
            && let Some(error) = self.undefined[read as usize].1.take()
        {
            self.report(error.label(span, how));
        }
    }
}
