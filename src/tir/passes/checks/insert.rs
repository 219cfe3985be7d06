//! Puts a check on each access and each size that is not proved safe, right where it is used.

use super::pointers::{Bounds, Pointers, position};
use super::{checked, long, tensor_cores, wide};
use crate::base::{Code, DType, Span};
use crate::tir::analysis::device::{is_device_code, runs_on_device};
use crate::tir::analysis::tensor_cores::{Call, Fragments};
use crate::tir::analysis::writes::named_elements;
use crate::tir::arith::{Analyzer, max_elements, size_condition};
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::Context;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_function, rewrite_stmt};
use crate::tir::visit::uses_var;
use crate::tir::{build, emit, extents, print};
use rustc_hash::FxHashSet;

/// Gives whether any access needed a check.
pub fn run(function: &mut Function, pointers: &Pointers) -> bool {
    let kernel = is_device_code(function).then(KernelAssertions::default);
    let mut inserter = Inserter {
        pointers,
        analyzer: Analyzer::default(),
        kernel,
        has_checks: false,
        fragments: Fragments::of(function),
        lane: None,
    };
    rewrite_function(&mut inserter, function);
    let buffers = function.buffers().filter(|_| inserter.kernel.is_none());
    let entry: Vec<Stmt> = buffers.filter_map(|buffer| size_check(&buffer.name, &buffer.shape, buffer.span)).collect();
    if !entry.is_empty() {
        function.body = entry.into_iter().chain(function.body.iter().cloned()).collect();
    }
    inserter.has_checks
}

/// An assertion that a symbolic shape is small enough for its indices not to wrap around.
fn size_check(name: &str, shape: &[Expr], span: Span) -> Option<Stmt> {
    let condition = Some(size_condition(shape)).filter(|condition| condition.as_int().is_none())?;
    let message = format!("`{name}` has a negative size, or more than {} elements", max_elements(shape));
    let condition = checked(condition, Code::LimitExceeded, message, span);
    Some(Stmt::new(StmtKind::Assert { condition, message: Expr::string("", span) }, span))
}

/// The device code that is being rewritten. It cannot assert, so its host does that before the launch.
#[derive(Default)]
struct KernelAssertions {
    defined: FxHashSet<Var>,
    assertions: Vec<Stmt>,
}

struct Inserter<'p> {
    pointers: &'p Pointers,
    analyzer: Analyzer,
    kernel: Option<KernelAssertions>,
    has_checks: bool,
    fragments: Fragments,
    /// The thread's number in its warp, if its index along `threadIdx.x` says that.
    lane: Option<Expr>,
}

fn lane(vector: &Expr, lane: u16) -> Expr {
    match &vector.kind {
        _ if vector.dtype.is_scalar() => vector.clone(),
        ExprKind::Broadcast(value) if value.dtype.is_scalar() => value.clone(),
        ExprKind::Ramp { base, stride } if base.dtype.is_scalar() => base.clone() + stride.clone() * i128::from(lane),
        _ => {
            let kind = ExprKind::Shuffle { vectors: [vector.clone()].into(), indices: [emit::int(lane.into())].into() };
            Expr::new(kind, vector.dtype.element(), vector.span)
        }
    }
}

fn unless(skipped: Expr, condition: Expr) -> Expr {
    build::binary(BinOp::Or, Expr::new(ExprKind::Not(skipped.clone()), DType::BOOL, skipped.span), condition)
}

impl Inserter<'_> {
    fn is_below(&mut self, value: &Expr, end: &Expr) -> bool {
        self.analyzer.proves(&build::binary(BinOp::Lt, value.clone(), end.clone()))
    }

    /// Adds to `clauses` what is not proved of `first <= value < end`.
    fn require(&mut self, first: Expr, value: &Expr, end: &Expr, clauses: &mut Vec<Expr>) {
        let known = self.analyzer.rough_bounds(value);
        // Two types are compared in one that holds both.
        let compare = |op: BinOp, a: &Expr, b: &Expr| match a.dtype == b.dtype {
            true => build::binary(op, a.clone(), b.clone()),
            false => build::binary(op, wide(a), wide(b)),
        };
        let lower = first.as_int().is_none_or(|first| known.min < first).then(|| compare(BinOp::Le, &first, value));
        let upper = end.as_int().is_none_or(|end| known.max >= end).then(|| compare(BinOp::Lt, value, end));
        clauses.extend(lower.into_iter().chain(upper).filter(|clause| !self.analyzer.proves(clause)));
    }

    /// Adds the clauses which require that `count` elements from `start`, of `bytes` each, lie within a pointer's
    /// `bounds`.
    fn require_inside(&mut self, bounds: &Bounds, [start, count]: [Expr; 2], bytes: i128, clauses: &mut Vec<Expr>) {
        let [before, after] = bounds.bytes().map(|side| build::binary(BinOp::FloorDiv, side, long(bytes.max(1))));
        let end = self.analyzer.simplify(&(after - count + 1));
        self.require(long(0) - before, &start, &end, clauses);
    }

    /// As in the interpreter, each index must be within its dimension, and the element within its memory. A flat
    /// view has only the second test, since TVM's passes leave its size behind when they grow its memory.
    fn unproved(&mut self, buffer: &Buffer, indices: &[Expr], clauses: &mut Vec<Expr>) {
        let bounds = self.pointers.get(&buffer.data);
        let is_whole = matches!(bounds, Some(Bounds::Argument(own)) if own == buffer);
        if is_whole || indices.len() > 1 {
            for (index, size) in indices.iter().zip(&buffer.shape) {
                // irc's schedules count in 32 bits up to a size of 64. Cutting off bits never makes a size larger.
                let narrow = (index.dtype == DType::INT32 && size.dtype == DType::INT64)
                    .then(|| build::cast(size.clone(), DType::INT32))
                    .filter(|narrow| size.as_var().is_some() && self.is_below(index, narrow));
                self.require(Expr::int(0, index.dtype), index, narrow.as_ref().unwrap_or(size), clauses);
            }
        }
        let (Some(bounds), bytes) = (bounds.filter(|_| !is_whole), buffer.dtype.bytes()) else { return };
        let mut overhang = Vec::new();
        if indices.len() > 1 && extents::is_row_major(&buffer.shape, &buffer.strides) {
            let [start, count] = [wide(&buffer.elem_offset), extents::wide_span(buffer)];
            if bounds.bytes() == [long(0), (start.clone() + count.clone()) * bytes] && start.as_int() == Some(0) {
                return;
            }
            self.require_inside(bounds, [start, count], bytes, &mut overhang);
            if overhang.is_empty() {
                return;
            }
        }
        self.require_inside(bounds, [position(buffer, indices), long(1)], bytes, clauses);
    }

    /// `access` with a check, if it needs one. An index that has effects is first given a name, in `lets`.
    fn access(&mut self, access: &Access, span: Span, lets: &mut Vec<(Var, Expr)>) -> Option<Access> {
        let mut indices = access.indices.clone();
        for index in indices.iter_mut().filter(|index| effect(index) == Effect::Opaque || index.size > 200) {
            let var = Var::new("index", Type::Prim(index.dtype), index.span);
            lets.push((var.clone(), std::mem::replace(index, Expr::var(&var, span))));
        }
        let (buffer, lanes) = (&access.buffer, build::access_type(access)?.lanes);
        let last = indices.last().filter(|last| !last.dtype.lanes.scalable);
        let count = last.map_or(1, |last| last.dtype.lanes.count);
        // The two ends of a ramp that cannot wrap around have its other lanes between them.
        let has_ends = access.predicate.is_none()
            && last.is_some_and(|last| match &last.kind {
                ExprKind::Ramp { stride, .. } => {
                    stride.as_int().is_some_and(|by| by.abs() < 1 << 15) && last.dtype.bits >= 32
                }
                _ => false,
            });
        let mut clauses = Vec::new();
        for at in (0..count).filter(|&at| !lanes.scalable && (!has_ends || at == 0 || at == count - 1)) {
            let mut own = Vec::new();
            self.unproved(buffer, &Vec::from_iter(indices.iter().map(|index| lane(index, at))), &mut own);
            match access.predicate.as_ref().filter(|_| !own.is_empty()) {
                Some(mask) => clauses.push(unless(lane(mask, at * buffer.dtype.lanes.count), build::all(own))),
                None => own.into_iter().for_each(|clause| {
                    if !clauses.contains(&clause) {
                        clauses.push(clause);
                    }
                }),
            }
        }
        if clauses.is_empty() {
            lets.clear();
            return None;
        }
        let shown: Vec<String> = access.indices.iter().map(print::expr).collect();
        let name = &buffer.name;
        let message = match shown.join(", ") {
            indices if indices.len() <= 60 => format!("`{name}[{indices}]` is out of bounds"),
            _ => format!("this access to `{name}` is out of bounds"),
        };
        self.has_checks = true;
        let check = build::broadcast(checked(build::all(clauses), Code::OutOfBounds, message, span), lanes);
        let predicate = access.predicate.iter().fold(check, |check, own| build::binary(BinOp::And, check, own.clone()));
        Some(Access { buffer: buffer.clone(), indices, predicate: Some(predicate) })
    }

    /// An asynchronous copy has no predicate for its destination, so an offset that fails becomes zero.
    fn copy(&mut self, call: &Expr, args: &[Expr]) -> Option<Expr> {
        let (mut args, bytes) = (args.to_vec(), args.get(4)?.as_int()?);
        for at in [0, 2] {
            let (Some(pointer), offset) = (args[at].as_var().cloned(), args[at + 1].clone()) else { continue };
            let (Type::Pointer { element, .. }, Some(bounds)) = (&pointer.ty, self.pointers.get(&pointer)) else {
                continue;
            };
            let (mut clauses, unit) = (Vec::new(), element.bytes().max(1));
            self.require_inside(bounds, [wide(&offset), long(bytes / unit)], unit, &mut clauses);
            if !clauses.is_empty() && offset.dtype.is_scalar() {
                let wanted = args.get(5).filter(|wanted| at == 2 && wanted.dtype == DType::BOOL);
                let inside = wanted.into_iter().fold(build::all(clauses), |inside, on| unless(on.clone(), inside));
                let message = format!("this copy is outside `{}`", pointer.name);
                let condition = checked(inside, Code::OutOfBounds, message, call.span);
                let kind = ExprKind::Select { condition, otherwise: Expr::int(0, offset.dtype), then: offset.clone() };
                (args[at + 1], self.has_checks) = (Expr::new(kind, offset.dtype, offset.span), true);
            }
        }
        Some(Expr::intrinsic(Intrinsic::PtxCpAsync, args, call.dtype, call.span))
    }

    /// A negative size allocates nothing, so only one that is too large is refused.
    fn allocation(&mut self, node: &Allocate, span: Span) -> Option<Stmt> {
        let bytes = emit::int(if node.var.scope() == "shared.dyn" { node.dtype.bytes() } else { 1 });
        let at_least_0 = |size: &Expr| build::binary(BinOp::Max, size.clone(), Expr::int(0, size.dtype));
        let shape: Vec<Expr> = node.extents.iter().map(at_least_0).chain([bytes]).collect();
        let most = shape.iter().fold(1, |all: i128, size| all.saturating_mul(self.analyzer.rough_bounds(size).max));
        let is_outer = |size: &Expr| match &self.kernel {
            Some(kernel) => effect(size) == Effect::Pure && !uses_var(size, |var| kernel.defined.contains(var)),
            None => effect(size) != Effect::Opaque,
        };
        (most > max_elements(&shape) && shape.iter().all(is_outer)).then(|| size_check(&node.var.name, &shape, span))?
    }
}

impl Rewrite for Inserter<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if self.kernel.is_none() && runs_on_device(stmt) {
            (self.kernel, self.lane) = (Some(KernelAssertions::default()), tensor_cores::lane(stmt));
            let launch = rewrite_stmt(self, stmt);
            let assertions = self.kernel.take().unwrap_or_default().assertions;
            return out.splice(&Vec::from_iter(assertions.into_iter().chain([launch])));
        }
        let lane = tensor_cores::lane(stmt).or(self.lane.clone());
        let outer = std::mem::replace(&mut self.lane, lane);
        let stmt = rewrite_stmt(self, stmt);
        self.lane = outer;
        if let Some(Ok(call)) = Call::of(&stmt, &self.fragments) {
            let checks = tensor_cores::conditions(&call, self.pointers, self.lane.as_ref(), &mut self.analyzer);
            if !checks.is_empty() {
                self.has_checks = true;
                return out.push(emit::when(build::all(checks), stmt.into(), call.span));
            }
        }
        match &stmt.kind {
            StmtKind::Store { access, value, target } => {
                let mut lets = Vec::new();
                if let Some(access) = self.access(access, *target, &mut lets) {
                    let store = StmtKind::Store { access, value: value.clone(), target: *target };
                    let kinds = lets.into_iter().map(|(var, value)| StmtKind::Let { var, value }).chain([store]);
                    return out.splice(&Vec::from_iter(kinds.map(|kind| Stmt::new(kind, stmt.span))));
                }
            }
            StmtKind::Allocate(node) => match (self.allocation(node, stmt.span), &mut self.kernel) {
                (Some(check), Some(kernel)) => kernel.assertions.push(check),
                (Some(check), None) => out.push(check),
                (None, _) => {}
            },
            _ => {}
        }
        out.push(stmt);
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let named = named_elements(expr);
        if let (ExprKind::Call { callee, args }, false) = (&expr.kind, named.is_empty()) {
            // An element that is only named is not read, and may lie outside its buffer.
            let arg =
                |(at, arg): (usize, &Expr)| if named.contains(&at) { rewrite_expr(self, arg) } else { self.expr(arg) };
            let args = args.iter().enumerate().map(arg).collect();
            return Expr::new(ExprKind::Call { callee: callee.clone(), args }, expr.dtype, expr.span);
        }
        let (expr, mut lets) = (rewrite_expr(self, expr), Vec::new());
        let new = match (&expr.kind, expr.as_call_to(Intrinsic::PtxCpAsync)) {
            (ExprKind::Load(access), _) => self
                .access(access, expr.span, &mut lets)
                .map(|new| Expr::new(ExprKind::Load(new), expr.dtype, expr.span)),
            (_, Some(args)) => self.copy(&expr, args),
            _ => None,
        };
        let within = |body: Expr, (var, value)| Expr::new(ExprKind::Let { var, value, body }, expr.dtype, expr.span);
        lets.into_iter().rev().fold(new.unwrap_or(expr.clone()), within)
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.kernel.iter_mut().for_each(|kernel| _ = kernel.defined.insert(var.clone()));
        var.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
