//! How much memory there is around each pointer. A function that is handed a pointer gets that from its callers.

use super::{long, wide};
use crate::base::{DType, callees_first};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::signature::{is_packed, signature};
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::for_each_expr;
use crate::tir::{build, extents};
use rustc_hash::FxHashMap;

/// What a caller passes for memory whose size it does not know. It is more than any buffer has.
const UNBOUNDED: i128 = 1 << 48;

#[derive(Clone, PartialEq)]
pub enum Bounds {
    /// The bytes of the memory that lie before the pointer, and those from it on. Both are `int64`.
    Bytes([Expr; 2]),
    /// The pointer is that of an argument with this layout.
    Argument(Buffer),
}

impl Bounds {
    fn of_array(dtype: DType, sizes: &[Expr]) -> Bounds {
        Bounds::Bytes([long(0), build::product(&sizes.iter().map(wide).collect::<Vec<_>>()) * long(dtype.bytes())])
    }

    pub fn bytes(&self) -> [Expr; 2] {
        match self {
            Bounds::Bytes(bytes) => bytes.clone(),
            Bounds::Argument(buffer) => {
                let count = extents::wide_span(buffer) + wide(&buffer.elem_offset);
                Bounds::of_array(buffer.dtype, &[count]).bytes()
            }
        }
    }
}

/// The bounds of a function's pointers, where those are known.
#[derive(Default)]
pub struct Pointers(FxHashMap<Var, Option<Bounds>>);

/// The position of an element in its buffer's memory, as an `int64`. The indices must be scalars.
pub fn position(buffer: &Buffer, indices: &[Expr]) -> Expr {
    let step = |sum: Expr, (axis, index): (usize, &Expr)| match buffer.strides.get(axis) {
        Some(stride) => sum + wide(index) * wide(stride),
        None => sum * wide(&buffer.shape[axis]) + wide(index),
    };
    indices.iter().enumerate().fold(long(0), step) + wide(&buffer.elem_offset)
}

impl Pointers {
    pub fn get(&self, pointer: &Var) -> Option<&Bounds> {
        self.0.get(pointer)?.as_ref()
    }

    pub fn of_value(&self, value: &Expr) -> Option<Bounds> {
        let (base, bytes) = match &value.kind {
            ExprKind::Var(var) => return self.get(var).cloned(),
            ExprKind::Cast(inner) => return self.of_value(inner),
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
                (Intrinsic::AddressOf, [element]) => {
                    let ExprKind::Load(Access { buffer, indices, .. }) = &element.kind else { return None };
                    indices.iter().all(|index| index.dtype.is_scalar()).then_some(())?;
                    (self.get(&buffer.data)?.clone(), position(buffer, indices) * buffer.dtype.bytes())
                }
                (Intrinsic::AccessPtr, [unit, data, offset, ..]) if offset.dtype.is_scalar() => {
                    (self.of_value(data)?, wide(offset) * unit.dtype.bytes())
                }
                (Intrinsic::IfThenElse, [condition, a, b]) => return self.chosen(condition, a, b),
                _ => return None,
            },
            ExprKind::Select { condition, then, otherwise } => return self.chosen(condition, then, otherwise),
            _ => return None,
        };
        let [before, after] = base.bytes();
        Some(Bounds::Bytes([before + bytes.clone(), after - bytes]))
    }

    fn chosen(&self, condition: &Expr, a: &Expr, b: &Expr) -> Option<Bounds> {
        let (a, b) = (self.of_value(a)?.bytes(), self.of_value(b)?.bytes());
        Some(Bounds::Bytes([0, 1].map(|side| {
            let args = vec![condition.clone(), a[side].clone(), b[side].clone()];
            Expr::intrinsic(Intrinsic::IfThenElse, args, DType::INT64, condition.span)
        })))
    }

    /// A variable that is defined twice, with other bounds, has none.
    fn define(&mut self, pointer: &Var, bounds: Option<Bounds>) {
        let known = self.0.entry(pointer.clone()).or_insert(bounds.clone());
        *known = bounds.filter(|new| known.as_ref() == Some(new));
    }
}

/// Finds the bounds of the pointers that a function defines.
struct Finder(Pointers);

impl Rewrite for Finder {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let (pointer, bounds) = match &stmt.kind {
            StmtKind::Allocate(Allocate { var, dtype, extents, .. })
            | StmtKind::AllocateConst { var, dtype, extents, .. } => (var, Some(Bounds::of_array(*dtype, extents))),
            // The tensors of a packed function have their bounds already.
            StmtKind::Let { var, value } if var.dtype().is_handle() && !self.0.0.contains_key(var) => {
                (var, self.0.of_value(value))
            }
            _ => return out.push(rewrite_stmt(self, stmt)),
        };
        // What is read from memory may have changed by the time of an access, and a long chain would grow.
        let mut settled = |bytes: Expr| {
            if effect(&bytes) == Effect::Pure && bytes.size < 100 {
                return bytes;
            }
            let var = Var::new(format!("{}_bytes", pointer.name), Type::Prim(DType::INT64), stmt.span);
            out.push(Stmt::new(StmtKind::Let { var: var.clone(), value: bytes }, stmt.span));
            Expr::var(&var, stmt.span)
        };
        let is_repeatable = |bounds: &Bounds| bounds.bytes().iter().all(|bytes| effect(bytes) != Effect::Opaque);
        let bounds = bounds.filter(is_repeatable).map(|bounds| match bounds {
            Bounds::Bytes(bytes) => Bounds::Bytes(bytes.map(&mut settled)),
            argument => argument,
        });
        self.0.define(pointer, bounds);
        out.push(stmt.clone());
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// The functions that only their own module calls, by name and by symbol.
struct Callees {
    names: FxHashMap<Name, usize>,
    symbols: FxHashMap<Name, usize>,
}

impl Callees {
    /// The function that `call` reaches, and the position of its first argument among the call's.
    fn of(&self, call: &Expr) -> Option<(usize, usize)> {
        use Intrinsic::{CallExtern, CallPacked, CallPureExtern};
        let ExprKind::Call { callee, args } = &call.kind else { return None };
        match (callee, args.first().map(|first| &first.kind)) {
            (Callee::Function(name), _) => Some((*self.names.get(name)?, 0)),
            (Callee::Intrinsic(CallPacked | CallExtern | CallPureExtern), Some(ExprKind::Str(symbol))) => {
                Some((*self.symbols.get(symbol)?, 1))
            }
            _ => None,
        }
    }
}

/// The bounds of each function's pointers. Where a function's callers do not all give a pointer the same constant
/// bounds, it gains two parameters for them.
pub fn bounds(module: &mut Module) -> Vec<Pointers> {
    let is_inner = |function: &Function| {
        (function.global_symbol().is_none() || is_kernel(function))
            && function.params.iter().any(Param::is_plain_pointer)
    };
    let inner = || module.functions.iter().zip(0..).filter(|(function, _)| is_inner(function));
    let callees = Callees {
        names: inner().map(|(function, at)| (function.name.clone(), at)).collect(),
        symbols: inner().filter_map(|(function, at)| Some((function.global_symbol()?.clone(), at))).collect(),
    };
    let calls_in = |function: &Function| {
        let mut calls = Vec::new();
        if !callees.names.is_empty() {
            for_each_expr(&function.body, |expr| calls.extend(callees.of(expr).map(|to| (to, expr.clone()))));
        }
        calls
    };
    let count = module.functions.len();
    let called = |at: usize| calls_in(&module.functions[at]).into_iter().map(|((callee, _), _)| callee).collect();
    let order = callees_first(count, called);
    let has_recursion = order.iter().any(|(_, is_recursive)| *is_recursive);

    // By function and parameter, the constant bounds that every call so far has given.
    let mut given: FxHashMap<(usize, usize), Option<[Expr; 2]>> = FxHashMap::default();
    // By function, how many parameters it had, and the positions of those whose bounds are now passed.
    let mut passed: Vec<(usize, Vec<usize>)> = vec![Default::default(); count];
    let mut all: Vec<Pointers> = (0..count).map(|_| Pointers::default()).collect();
    for &(at, _) in order.iter().rev() {
        let (function, mut finder) = (&mut module.functions[at], Finder(Pointers::default()));
        let declared = if is_packed(function) { signature(function).params } else { function.params.clone() };
        for buffer in declared.into_iter().flat_map(|param| param.buffer) {
            finder.0.define(&buffer.data.clone(), Some(Bounds::Argument(buffer)));
        }
        passed[at].0 = function.params.len();
        for (position, param) in
            function.params.clone().iter().enumerate().filter(|(_, param)| param.is_plain_pointer())
        {
            let Some(constant) = given.get(&(at, position)) else { continue };
            let bytes = constant.clone().filter(|_| !has_recursion).unwrap_or_else(|| {
                passed[at].1.push(position);
                ["before", "after"].map(|side| {
                    let var = Var::new(format!("{}_{side}", param.var.name), Type::Prim(DType::INT64), param.var.span);
                    function.params.push(Param { var: var.clone(), buffer: None });
                    Expr::var(&var, var.span)
                })
            });
            finder.0.define(&param.var, Some(Bounds::Bytes(bytes)));
        }
        function.body = finder.body(&function.body);
        for ((callee, first), call) in calls_in(function) {
            for (position, arg) in call.kind.operands().skip(first).enumerate().filter(|(_, arg)| arg.dtype.is_handle())
            {
                let bytes = finder.0.of_value(arg).map(|bounds| bounds.bytes());
                let constant = bytes.filter(|bytes| bytes.iter().all(|side| side.as_int().is_some()));
                let known = given.entry((callee, position)).or_insert(constant.clone());
                *known = constant.filter(|new| known.as_ref() == Some(new));
            }
        }
        all[at] = finder.0;
    }
    if passed.iter().any(|(_, positions)| !positions.is_empty()) {
        for (function, pointers) in module.functions.iter_mut().zip(&all) {
            function.body = Passer { callees: &callees, passed: &passed, pointers }.body(&function.body);
        }
    }
    all
}

/// Adds the bounds that a callee now takes to each call of it.
struct Passer<'p> {
    callees: &'p Callees,
    passed: &'p [(usize, Vec<usize>)],
    pointers: &'p Pointers,
}

impl Rewrite for Passer<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let call = rewrite_expr(self, expr);
        let (Some((to, first)), ExprKind::Call { callee, args }) = (self.callees.of(&call), &call.kind) else {
            return call;
        };
        let (count, positions) = &self.passed[to];
        // The sizes of a launch follow the arguments.
        let Some((own, sizes)) = args.split_at_checked(first + count) else { return call };
        let bytes = |position: &usize| {
            let bytes = self.pointers.of_value(&own[first + position]).map(|bounds| bounds.bytes());
            let bytes = bytes.filter(|bytes| bytes.iter().all(|side| effect(side) != Effect::Opaque));
            bytes.unwrap_or([long(UNBOUNDED), long(UNBOUNDED)])
        };
        let args = own.iter().cloned().chain(positions.iter().flat_map(bytes)).chain(sizes.iter().cloned());
        Expr::new(ExprKind::Call { callee: callee.clone(), args: args.collect() }, call.dtype, call.span)
    }
}
