//! Whether a statement can write its result over the last use of its input.

use super::lifetimes::TimeStep;
use crate::base::Span;
use crate::base::dtype::Class;
use crate::tir::analysis::device::launched;
use crate::tir::analysis::uniform::thread_axis;
use crate::tir::arith::Linear;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, any_part, uses_var, walk_stmt};
use rustc_hash::FxHashSet;

/// It can if one store writes `to`, at most once for each element, and reads only that element of `from`.
pub fn is_possible(step: &TimeStep, to: &Var, from: &Var) -> bool {
    // The threads of a block all run the statement on the same shared memory.
    let is_shared = to.scope().starts_with("shared");
    let threads = step.launches.iter().filter(|(_, tag, _)| is_shared && thread_axis(tag).is_some());
    let loops = threads.map(|(var, _, range)| (var.clone(), range.extent.as_int())).collect();
    let mut checker =
        Checker { to, from, loops, lets: FxHashSet::default(), store: None, stores: 0, has_failed: false };
    checker.stmt(&step.stmt);
    checker.stores == 1 && !checker.has_failed
}

struct Checker<'c> {
    to: &'c Var,
    from: &'c Var,
    /// The variables of the loops around the current statement, each with its extent if that is a constant.
    loops: Vec<(Var, Option<i128>)>,
    lets: FxHashSet<Var>,
    /// The write of the store being visited.
    store: Option<Access>,
    stores: usize,
    has_failed: bool,
}

impl Checker<'_> {
    /// The loop variables that the value of `index` determines, as the digits of a number do.
    fn digits(&self, index: &Expr) -> Option<Vec<Var>> {
        let (start, lanes) = match &index.kind {
            ExprKind::Ramp { base, stride } => {
                (base, Some((stride.as_int()?.abs(), Some(index.dtype.lanes.count.into()))))
            }
            _ => (index, None),
        };
        let (mut vars, mut digits) = (Vec::new(), Vec::from_iter(lanes));
        let varies = |var: &Var| self.lets.contains(var) || self.loops.iter().any(|(own, _)| own == var);
        for (atom, coefficient) in Linear::of(start).terms {
            match self.loops.iter().find(|(var, _)| atom.as_var() == Some(var)) {
                Some((var, extent)) => {
                    vars.push(var.clone());
                    digits.push((coefficient.abs(), *extent));
                }
                None if uses_var(&atom, varies) || effect(&atom) != Effect::Pure || !atom.dtype.is_scalar() => {
                    return None;
                }
                None => {}
            }
        }
        digits.retain(|(_, extent)| *extent != Some(1));
        digits.sort();
        let mut reach = Some(0);
        for (weight, extent) in digits {
            let below = reach.filter(|&reach| reach < weight)?;
            reach = extent.and_then(|extent| weight.checked_mul(extent - 1)?.checked_add(below));
        }
        // An index that wraps around could come back to an element that it has passed.
        let is_plain = start.dtype.class == Class::Int && start.dtype.bits >= 32;
        reach.map_or(is_plain, |reach| reach < 1 << start.dtype.bits).then_some(vars)
    }

    fn is_one_to_one(&self, access: &Access) -> bool {
        let Some(known) = access.indices.iter().map(|index| self.digits(index)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let is_compact = access.buffer.strides.is_empty() && access.buffer.elem_offset.as_int() == Some(0);
        is_compact
            && self.loops.iter().all(|(var, extent)| *extent == Some(1) || known.iter().any(|vars| vars.contains(var)))
    }
}

impl Visit for Checker<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        let outer = self.loops.len();
        match (&stmt.kind, launched(stmt)) {
            (_, Some((var, _, range, _))) => self.loops.push((var.clone(), range.extent.as_int())),
            // With a start that moves, the variable has more values than the extent says.
            (StmtKind::For(node), _) => {
                self.loops.push((node.var.clone(), node.range.min.as_int().and(node.range.extent.as_int())))
            }
            (StmtKind::While { .. } | StmtKind::Block(_), _) => self.has_failed = true,
            (StmtKind::Attr(attr), _) => self.has_failed |= matches!(&*attr.key, "extern_scope" | "volatile_scope"),
            (StmtKind::DeclBuffer(_), _) => return,
            (StmtKind::Store { access, value, .. }, _) if access.buffer.data == *self.to => {
                self.stores += 1;
                self.has_failed |= !self.is_one_to_one(access);
                access.predicate.iter().for_each(|mask| self.expr(mask));
                self.store = Some(access.clone());
                self.expr(value);
                return self.store = None;
            }
            _ => {}
        }
        walk_stmt(self, stmt);
        self.loops.truncate(outer);
    }

    fn expr(&mut self, expr: &Expr) {
        let is_same_element = |read: &Access, write: &Access| {
            let (a, b) = (&read.buffer, &write.buffer);
            let same_layout =
                a.strides == b.strides && a.elem_offset == b.elem_offset && a.shape.get(1..) == b.shape.get(1..);
            read.indices == write.indices && a.dtype == b.dtype && same_layout
        };
        let is_ours = |var: &Var| var == self.to || var == self.from;
        self.has_failed |= any_part(expr, |part| match (&part.kind, part.as_call_to(Intrinsic::AddressOf)) {
            (ExprKind::Var(var), _) => is_ours(var),
            (_, Some([element])) => matches!(&element.kind, ExprKind::Load(access) if is_ours(&access.buffer.data)),
            (ExprKind::Load(read), _) if read.buffer.data == *self.from => {
                !self.store.as_ref().is_some_and(|write| is_same_element(read, write))
            }
            (ExprKind::Load(read), _) => read.buffer.data == *self.to,
            _ => false,
        });
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.has_failed |= buffer.data == *self.from || buffer.data == *self.to;
    }

    fn define_var(&mut self, var: &Var) {
        self.lets.insert(var.clone());
    }
}
