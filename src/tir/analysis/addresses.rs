//! Gives each access a flat address in terms of the loops and threads around it, so that `overlap` can compare two.

use super::accesses::{AccessVisitor, Enclosure, MemoryAccess, Place, Receiver, Usage};
use super::memory::Origins;
use crate::base::{DType, ScopedMap, Span};
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::conditions::clauses;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use rustc_hash::FxHashMap;

/// The largest index or condition that is reasoned about.
const MAX_SIZE: u32 = 400;
/// How many of the innermost conditions around an access are kept.
const MAX_GUARDS: usize = 12;

/// A read or a write, in a form that stays valid outside the scopes in which it is made.
pub struct FlatAccess {
    /// The parameter or the allocation that it reaches, whichever pointer it goes through.
    pub memory: Var,
    pub name: Name,
    pub span: Span,
    pub is_write: bool,
    /// Whether a call is handed a pointer, as opposed to a load or a store being made.
    pub is_by_call: bool,
    /// Whether that call is to an intrinsic or leaves the module, as an atomic operation does.
    pub is_by_intrinsic: bool,
    /// Where in the memory the access is made; `None` if it may be to any byte.
    pub address: Option<Address>,
    /// The innermost of the conditions that hold whenever it is made. Leaving one out can only add overlaps.
    pub guards: Vec<Expr>,
}

impl FlatAccess {
    /// Whether one of the latest of `earlier` says all that this does. Unrolled code is full of such repeats.
    pub fn repeats<'t>(&self, earlier: impl DoubleEndedIterator<Item = &'t FlatAccess>) -> bool {
        let key = |touch: &FlatAccess| (touch.memory.id(), touch.is_write, touch.is_by_call, touch.is_by_intrinsic);
        earlier
            .rev()
            .take(16)
            .any(|other| key(self) == key(other) && self.address == other.address && self.guards == other.guards)
    }
}

#[derive(PartialEq)]
pub struct Address {
    pub pointer: Var,
    /// The flat index, with lets replaced by their values. It is a scalar, in which a variable stands for a vector's lane.
    pub index: Expr,
    pub is_vector: bool,
    /// The bytes in one step of the index.
    pub width: i128,
    pub bounds: Interval,
    /// If the index may wrap around, the bytes between two sums that are the same place. Otherwise zero.
    pub period: i128,
}

#[derive(Clone, Copy)]
pub struct Definition {
    /// How many loops must be in the same iteration for the variable to have the same value.
    pub depth: usize,
    pub values: Interval,
}

/// The loops, lets and conditions around the place that a walk has reached.
#[derive(Default)]
pub struct Surroundings {
    pub analyzer: Analyzer,
    /// The definition of each variable, which is kept after its scope ends.
    definitions: FxHashMap<Var, Definition>,
    values: ScopedMap<Var, Expr>,
    guards: Vec<Expr>,
    depth: usize,
    marks: Vec<(usize, usize)>,
    /// The variable for a vector's lanes, by their number.
    lanes: FxHashMap<i128, Var>,
    /// A variable for the value of each `local` element that has been read and not written since; `None` if such
    /// values are not followed.
    pub locals: Option<Vec<(Access, Var)>>,
    /// For each such variable, the load that it stands for.
    loads: FxHashMap<Var, Expr>,
}

impl Context for Surroundings {
    fn enter(&mut self) {
        self.analyzer.enter();
        self.values.enter();
        self.marks.push((self.guards.len(), self.depth));
    }

    fn leave(&mut self) {
        self.analyzer.leave();
        self.values.leave();
        let (guards, depth) = self.marks.pop().unwrap_or_default();
        self.guards.truncate(guards);
        self.depth = depth;
    }

    fn learn(&mut self, fact: Fact) {
        self.analyzer.learn(fact);
        match fact {
            Fact::Ranges(var, range) => {
                self.depth += 1;
                // An earlier iteration of the loop may have written any `local` element.
                self.forget(|_| true);
                let index = Expr::var(var, Span::NONE);
                self.define(var, Definition { depth: self.depth, values: self.analyzer.bounds(&index) });
                let is_constant = range.min.as_int().and(range.extent.as_int()).is_some();
                if !is_constant && (range.min.as_int() == Some(0) || !self.analyzer.may_overflow(&range.end())) {
                    self.guard(&build::binary(BinOp::Le, range.min.clone(), index.clone()), true);
                    self.guard(&build::binary(BinOp::Lt, index, range.end()), true);
                }
            }
            Fact::Equals(var, value) => match self.written_out(value).filter(|value| effect(value) == Effect::Pure) {
                Some(value) if value.dtype.is_integer() => self.values.insert(var.clone(), value),
                _ => {
                    let depth = if self.definitions.contains_key(var) { usize::MAX } else { self.depth };
                    self.define(var, Definition { depth, values: self.analyzer.bounds(value) });
                }
            },
            Fact::Holds(condition) => self.guard(condition, true),
            Fact::Fails(condition) => self.guard(condition, false),
            Fact::Arguments(_) => {}
        }
    }
}

impl Rewrite for Surroundings {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let known = match &expr.kind {
            ExprKind::Var(var) => self.values.get(var).cloned(),
            ExprKind::Load(access) if expr.dtype.is_integer() && expr.dtype.is_scalar() => self.local(access, expr),
            _ => None,
        };
        known.unwrap_or_else(|| rewrite_expr(self, expr))
    }
}

impl Surroundings {
    /// The variable that stands for a load of a counter or the like, so that two uses are known to be equal.
    fn local(&mut self, access: &Access, load: &Expr) -> Option<Expr> {
        let is_fixed = access.indices.iter().all(|index| index.as_int().is_some()) && access.predicate.is_none();
        let locals = self.locals.as_mut().filter(|_| is_fixed && access.buffer.scope() == "local")?;
        if let Some((_, var)) = locals.iter().rev().take(MAX_GUARDS).find(|(known, _)| known == access) {
            return Some(Expr::var(var, load.span));
        }
        let var = Var::new(access.buffer.name.clone(), Type::Prim(load.dtype), load.span);
        locals.push((access.clone(), var.clone()));
        self.loads.insert(var.clone(), load.clone());
        self.define(&var, Definition { depth: self.depth, values: Interval::of_type(load.dtype) });
        Some(Expr::var(&var, load.span))
    }

    /// Notes a write to the memories that pass `is_written`.
    fn forget(&mut self, is_written: impl Fn(&Var) -> bool) {
        self.locals.iter_mut().for_each(|locals| locals.retain(|(access, _)| !is_written(&access.buffer.data)));
    }

    /// The load that `var` stands for, if it does.
    pub fn load(&self, var: &Var) -> Option<&Expr> {
        self.loads.get(var)
    }

    /// How many loops are open.
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn definition(&self, var: &Var) -> Definition {
        self.definitions.get(var).copied().unwrap_or(Definition { depth: 0, values: Interval::of_type(var.dtype()) })
    }

    pub fn define(&mut self, var: &Var, new: Definition) {
        let known = self.definitions.entry(var.clone()).or_insert(new);
        *known = Definition { depth: known.depth.max(new.depth), values: known.values.union(new.values) };
    }

    /// Learns that `var` is the `index`th value of `range`, where several launches may share `index`.
    pub fn launch(&mut self, var: &Var, range: &Range, index: &Var) {
        self.analyzer.learn(Fact::Ranges(var, range));
        let index = build::cast(Expr::var(index, Span::NONE), var.dtype());
        self.guard(&build::binary(BinOp::Lt, index.clone(), range.extent.clone()), true);
        let value = self.expr(&range.min) + index;
        self.values.insert(var.clone(), value);
    }

    /// Learns that `var` has one value of `range` for the whole walk.
    pub fn fix(&mut self, var: &Var, range: &Range) {
        self.analyzer.learn(Fact::Ranges(var, range));
        self.define(var, Definition { depth: 0, values: self.analyzer.bounds(&Expr::var(var, Span::NONE)) });
    }

    fn written_out(&mut self, expr: &Expr) -> Option<Expr> {
        (expr.size <= MAX_SIZE).then(|| self.expr(expr)).filter(|expr| expr.size <= MAX_SIZE)
    }

    fn guard(&mut self, condition: &Expr, holds: bool) {
        let clauses = self.written_out(condition).map(|condition| clauses(&condition, holds)).unwrap_or_default();
        self.guards.extend(clauses.into_iter().filter(|clause| clause.dtype.is_scalar()));
    }

    fn address(&mut self, access: &Access) -> Option<Address> {
        let buffer = &access.buffer;
        let mut parts = access.indices.iter().cloned().enumerate();
        let flat = if buffer.strides.len() == access.indices.len() {
            parts.map(|(axis, index)| index * buffer.strides[axis].clone()).reduce(|sum, part| sum + part)
        } else {
            let first = parts.next().map(|(_, index)| index);
            first.map(|first| parts.fold(first, |sum, (axis, index)| sum * buffer.shape[axis].clone() + index))
        };
        let flat = flat.map_or(buffer.elem_offset.clone(), |flat| match buffer.elem_offset.as_int() {
            Some(0) => flat,
            _ => flat + buffer.elem_offset.clone(),
        });
        let (mut index, lanes) = (self.written_out(&flat)?, flat.dtype.lanes);
        if !flat.dtype.is_scalar() {
            let count = lanes.most();
            let new = || Var::new("lane", Type::Prim(DType::INT32), Span::NONE);
            let lane = self.lanes.entry(count).or_insert_with(new).clone();
            self.define(&lane, Definition { depth: usize::MAX, values: Interval::new(0, count - 1) });
            index = one_lane(&index, &Expr::var(&lane, Span::NONE))?;
        }
        let (bounds, width) = (self.analyzer.bounds(&flat), buffer.dtype.bytes().max(1));
        let period = if self.analyzer.may_overflow(&flat) { width << flat.dtype.bits } else { 0 };
        Some(Address { pointer: buffer.data.clone(), index, is_vector: !flat.dtype.is_scalar(), width, bounds, period })
    }
}

fn one_lane(vector: &Expr, lane: &Expr) -> Option<Expr> {
    vector.descend(|| match &vector.kind {
        ExprKind::Ramp { base, stride } if base.dtype.is_scalar() => Some(base.clone() + lane.clone() * stride.clone()),
        ExprKind::Broadcast(value) if value.dtype.is_scalar() => Some(value.clone()),
        ExprKind::Binary(op, a, b) => Some(build::binary(*op, one_lane(a, lane)?, one_lane(b, lane)?)),
        ExprKind::Cast(value) => Some(build::cast(one_lane(value, lane)?, vector.dtype.element())),
        _ => None,
    })
}

/// Gives the accesses to some memories their flat addresses, in the order that they are made.
pub struct AddressFinder<'c> {
    pub around: Surroundings,
    pub touches: Vec<FlatAccess>,
    origins: &'c Origins,
    wanted: &'c dyn Fn(&Var) -> bool,
}

impl<'c> AddressFinder<'c> {
    pub fn new(origins: &'c Origins, wanted: &'c dyn Fn(&Var) -> bool) -> Self {
        AddressFinder { around: Surroundings::default(), touches: Vec::new(), origins, wanted }
    }
}

impl AccessVisitor<'_> for AddressFinder<'_> {
    fn enter(&mut self, scope: &Enclosure) {
        Context::enter(&mut self.around);
        match scope {
            Enclosure::Axis(axis) => self.around.learn_axis(axis),
            _ => scope.fact().into_iter().for_each(|fact| self.around.learn(fact)),
        }
    }

    fn leave(&mut self) {
        Context::leave(&mut self.around);
    }

    fn access(&mut self, &MemoryAccess { usage, place, span, .. }: &MemoryAccess) {
        let (pointer, memory) = (place.pointer(), self.origins.get(place.pointer()));
        let (element, receiver) = match (usage, place) {
            (Usage::Passed { to, .. }, _) => (None, Some(to)),
            (_, Place::Element(access)) => (Some(access), None),
            _ => (None, None),
        };
        for (is_write, is_made) in [(false, usage.may_read()), (true, usage.may_write())] {
            if is_made && (self.wanted)(memory) {
                let guards = &self.around.guards;
                self.touches.push(FlatAccess {
                    memory: memory.clone(),
                    name: element.map_or(&pointer.name, |access| &access.buffer.name).clone(),
                    span,
                    is_write,
                    is_by_call: receiver.is_some(),
                    is_by_intrinsic: receiver.is_some_and(|to| to != Receiver::Function),
                    guards: guards[guards.len().saturating_sub(MAX_GUARDS)..].to_vec(),
                    address: element.and_then(|access| self.around.address(access)),
                });
            }
        }
        if usage.may_write() {
            self.around.forget(|local| self.origins.get(local) == memory);
        }
    }
}
