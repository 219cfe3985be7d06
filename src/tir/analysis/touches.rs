//! Describes accesses to memory, so that `overlap` can compare them after a walk has moved on.

use super::all_reduce::AllReduce;
use super::memory::{Origins, base_pointer};
use crate::base::{DType, ScopedMap, Span};
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::FxHashMap;

/// The largest index or condition that is reasoned about.
const MAX_SIZE: u32 = 400;
/// How many of the innermost conditions around an access are kept.
const MAX_GUARDS: usize = 12;

pub struct Touch {
    /// The parameter or allocation.
    pub memory: Var,
    pub name: Name,
    pub span: Span,
    pub is_write: bool,
    /// Whether a call is handed a pointer, as opposed to a load or a store being made.
    pub is_by_call: bool,
    /// Whether that call is to an intrinsic or leaves the module, as an atomic operation does.
    pub is_by_intrinsic: bool,
    pub place: Option<Place>,
    /// Conditions that hold whenever it is made.
    pub guards: Vec<Expr>,
}

impl Touch {
    /// Whether one of the latest of `earlier` says all that this does. Unrolled code is full of such repeats.
    pub fn repeats<'t>(&self, earlier: impl DoubleEndedIterator<Item = &'t Touch>) -> bool {
        let key = |touch: &Touch| (touch.memory.id(), touch.is_write, touch.is_by_call, touch.is_by_intrinsic);
        earlier
            .rev()
            .take(16)
            .any(|other| key(self) == key(other) && self.place == other.place && self.guards == other.guards)
    }
}

#[derive(PartialEq)]
pub struct Place {
    pub pointer: Var,
    /// A scalar, with lets written out. A vector's lanes are one more variable.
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
    /// These outlast their scopes.
    definitions: FxHashMap<Var, Definition>,
    values: ScopedMap<Var, Expr>,
    guards: Vec<Expr>,
    depth: usize,
    marks: Vec<(usize, usize)>,
    /// The variable for a vector's lanes, by their number.
    lanes: FxHashMap<i128, Var>,
    /// If it is kept, a variable for the value of each `local` element that has been read and not written since.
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
                // The loop may write any of them.
                self.forget(|_| true);
                let index = Expr::var(var, Span::NONE);
                self.define(var, Definition { depth: self.depth, values: self.analyzer.bounds(&index) });
                let is_constant = range.min.as_int().and(range.extent.as_int()).is_some();
                if !is_constant && (range.min.as_int() == Some(0) || !self.analyzer.may_overflow(&range.end())) {
                    self.guard(&build::binary(BinOp::Le, range.min.clone(), index.clone()));
                    self.guard(&build::binary(BinOp::Lt, index, range.end()));
                }
            }
            Fact::Equals(var, value) => match self.written_out(value).filter(|value| effect(value) == Effect::Pure) {
                Some(value) if value.dtype.is_integer() => self.values.insert(var.clone(), value),
                _ => {
                    let depth = if self.definitions.contains_key(var) { usize::MAX } else { self.depth };
                    self.define(var, Definition { depth, values: self.analyzer.bounds(value) });
                }
            },
            Fact::Holds(condition) => self.guard(condition),
            Fact::Fails(condition) => {
                self.guard(&Expr::new(ExprKind::Not(condition.clone()), condition.dtype, condition.span))
            }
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
        self.guard(&build::binary(BinOp::Lt, index.clone(), range.extent.clone()));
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

    fn guard(&mut self, condition: &Expr) {
        let mut parts: Vec<Expr> = self.written_out(condition).into_iter().collect();
        while let Some(part) = parts.pop() {
            match (&part.kind, part.as_call_to(Intrinsic::Likely)) {
                (_, Some([inner])) => parts.push(inner.clone()),
                (ExprKind::Binary(BinOp::And, a, b), _) => parts.extend([b.clone(), a.clone()]),
                _ if part.dtype.is_scalar() => self.guards.push(part),
                _ => {}
            }
        }
    }

    fn place(&mut self, access: &Access) -> Option<Place> {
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
        Some(Place { pointer: buffer.data.clone(), index, is_vector: !flat.dtype.is_scalar(), width, bounds, period })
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

/// A walk that lists the accesses to some memories, in the order that they are made.
pub struct Collector<'c> {
    pub around: Surroundings,
    pub touches: Vec<Touch>,
    origins: &'c Origins,
    wanted: &'c dyn Fn(&Var) -> bool,
    /// Whether the walk is in the arguments of a call to a function of the module.
    is_in_arguments: bool,
}

impl<'c> Collector<'c> {
    pub fn new(origins: &'c Origins, wanted: &'c dyn Fn(&Var) -> bool) -> Self {
        Collector { around: Surroundings::default(), touches: Vec::new(), origins, wanted, is_in_arguments: false }
    }

    fn touch(&mut self, pointer: &Var, access: Option<&Access>, is_write: bool, span: Span) {
        let memory = self.origins.get(pointer);
        if (self.wanted)(memory) {
            let guards = &self.around.guards;
            self.touches.push(Touch {
                memory: memory.clone(),
                name: access.map_or(&pointer.name, |access| &access.buffer.name).clone(),
                span,
                is_write,
                is_by_call: access.is_none(),
                is_by_intrinsic: access.is_none() && !self.is_in_arguments,
                guards: guards[guards.len().saturating_sub(MAX_GUARDS)..].to_vec(),
                place: access.and_then(|access| self.around.place(access)),
            });
        }
        if is_write {
            self.around.forget(|local| self.origins.get(local) == memory);
        }
    }

    /// `mask` is that of `T.tvm_access_ptr`.
    fn hand_over(&mut self, pointer: &Expr, mask: i128) {
        for (_, is_write) in [(1, false), (2, true)].into_iter().filter(|(bit, _)| mask & bit != 0) {
            base_pointer(pointer).into_iter().for_each(|var| self.touch(var, None, is_write, pointer.span));
        }
    }
}

impl Visit for Collector<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Store { access, target, .. } => {
                walk_stmt(self, stmt);
                self.touch(&access.buffer.data, Some(access), true, *target);
            }
            // Naming a pointer touches nothing.
            StmtKind::Let { var, value } if var.dtype().is_handle() && base_pointer(value).is_some() => {
                let before = self.touches.len();
                walk_stmt(self, stmt);
                let made = self.touches.split_off(before);
                self.touches.extend(made.into_iter().filter(|touch| !touch.is_by_call));
            }
            _ => walk_stmt(self, stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        expr.descend(|| match &expr.kind {
            ExprKind::Var(var) if var.dtype().is_handle() => self.hand_over(expr, 3),
            ExprKind::Load(access) => {
                walk_expr(self, expr);
                self.touch(&access.buffer.data, Some(access), false, expr.span);
            }
            ExprKind::Call { callee: Callee::Function(_), .. } => {
                let outer = std::mem::replace(&mut self.is_in_arguments, true);
                walk_expr(self, expr);
                self.is_in_arguments = outer;
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
                (Intrinsic::AddressOf, [element]) => {
                    walk_expr(self, element);
                    self.hand_over(expr, 3);
                }
                (Intrinsic::AccessPtr, [_, _, offset, _, mask]) => {
                    self.expr(offset);
                    self.hand_over(expr, mask.as_int().unwrap_or(3));
                }
                (Intrinsic::PtxCpAsync | Intrinsic::PtxCpAsyncBulk, [to, to_offset, from, rest @ ..]) => {
                    rest.iter().chain([to_offset]).for_each(|arg| self.expr(arg));
                    self.hand_over(from, 1);
                    self.hand_over(to, 2);
                }
                (Intrinsic::ThreadAllreduce, _) => match AllReduce::of(args) {
                    Some(AllReduce { values, condition, results, .. }) => {
                        values.iter().chain([condition]).for_each(|value| self.expr(value));
                        results.into_iter().for_each(|(to, span)| self.touch(&to.buffer.data, Some(to), true, span));
                    }
                    None => walk_expr(self, expr),
                },
                _ => walk_expr(self, expr),
            },
            _ => walk_expr(self, expr),
        })
    }

    fn value(&mut self, _: &Value, _: Span) {}

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.around)
    }
}
