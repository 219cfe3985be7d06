//! Gives a buffer a new first dimension, along which the iterations that are under way take turns.

use super::dependences::Counts;
use super::not_pipelined;
use super::schedule::Schedule;
use crate::base::{DType, Diagnostic};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::passes::blocks::places::Relocate;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::for_each_expr;
use crate::tir::{build, extents};
use rustc_hash::FxHashMap;

struct Versioned {
    old: Buffer,
    new: Buffer,
    /// The version of the current iteration.
    turn: Expr,
    /// How many elements one version takes.
    size: Expr,
}

pub fn apply(mut schedule: Schedule, counts: &Counts) -> Result<Schedule, Diagnostic> {
    let iteration = Expr::var(&schedule.header.var, schedule.span) - schedule.header.range.min.clone();
    let mut versioner = Versioner::default();
    for buffer in schedule.allocs.iter_mut().filter(|buffer| counts[&buffer.data] > 1) {
        let (count, size) = (counts[&buffer.data], extents::span(&buffer.shape, &buffer.strides));
        let mut new = BufferData::clone(buffer);
        new.shape.insert(0, Expr::int(count, size.dtype));
        new.strides.splice(0..0, (!buffer.strides.is_empty()).then(|| size.clone()));
        new.axis_separators.iter_mut().for_each(|axis| *axis = axis.saturating_add(1));
        let turn = build::binary(BinOp::FloorMod, iteration.clone(), Expr::int(count, iteration.dtype));
        let old = std::mem::replace(buffer, new.into());
        versioner.buffers.insert(old.data.clone(), Versioned { old, new: buffer.clone(), turn, size });
    }
    let all = Body::from_iter(schedule.steps.iter().map(|step| step.stmt.clone()));
    for_each_expr(&all, |expr| versioner.fragments.extend(fragment_size(expr)));
    for step in &mut schedule.steps {
        let new = rewrite_stmt(&mut versioner, &step.stmt);
        step.stmt = versioner.relocate_stmt(new);
    }
    match versioner.stray {
        Some(pointer) => {
            let reason =
                format!("`{}` needs versions, and its memory is used in a way that has no offset", pointer.name);
            Err(not_pipelined(schedule.span, &reason)
                .help("pass `T.address_of` an element, or the buffer's `access_ptr`"))
        }
        None => Ok(schedule),
    }
}

/// The pointer to tensor-core fragments that a call names, and how many elements each has.
fn fragment_size(call: &Expr) -> Option<(Var, i128)> {
    let shaped = [Intrinsic::LoadMatrixSync, Intrinsic::StoreMatrixSync, Intrinsic::FillFragment];
    let [pointer, m, n, k, ..] = shaped.into_iter().find_map(|intrinsic| call.as_call_to(intrinsic))? else {
        return None;
    };
    let pointer = pointer.as_var()?;
    let [rows, columns] = match pointer.scope() {
        "wmma.matrix_a" => [m, k],
        "wmma.matrix_b" => [k, n],
        _ => [m, n],
    };
    Some((pointer.clone(), rows.as_int()?.checked_mul(columns.as_int()?).filter(|&size| size > 0)?))
}

/// The arguments of an intrinsic that are a pointer and an offset from it.
fn offsets(intrinsic: Intrinsic) -> &'static [(usize, usize)] {
    use Intrinsic::*;
    match intrinsic {
        AccessPtr | MmaFill => &[(1, 2)],
        FillFragment | LoadMatrixSync | StoreMatrixSync => &[(0, 4)],
        MmaSync | BmmaSync => &[(0, 1), (2, 3), (4, 5), (6, 7)],
        MmaStore => &[(3, 4)],
        PtxMma | PtxMmaSp => &[(6, 7), (8, 9), (10, 11)],
        PtxLdmatrix => &[(3, 4), (5, 6)],
        PtxCpAsync => &[(0, 1), (2, 3)],
        _ => &[],
    }
}

#[derive(Default)]
struct Versioner {
    buffers: FxHashMap<Var, Versioned>,
    fragments: FxHashMap<Var, i128>,
    /// A pointer with a use that cannot be moved to a version.
    stray: Option<Var>,
}

impl Versioner {
    /// How far an offset of this call moves from one version of `pointer` to the next.
    fn step(&self, intrinsic: Intrinsic, args: &[Expr], pointer: &Var) -> Option<Expr> {
        let Versioned { old, size, .. } = self.buffers.get(pointer)?;
        let bits = |dtype: DType| i128::from(dtype.bits) * i128::from(dtype.lanes.count);
        let (elements, per) = match intrinsic {
            Intrinsic::AccessPtr if args[0].dtype != old.dtype => (bits(old.dtype), bits(args[0].dtype)),
            _ if pointer.scope().starts_with("wmma") => (1, *self.fragments.get(pointer)?),
            _ => return Some(size.clone()),
        };
        let total = size.as_int()?.checked_mul(elements)?;
        (total.checked_rem(per)? == 0).then(|| Expr::int(total / per, size.dtype))
    }

    fn call(&mut self, call: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Expr {
        let mut moved: Vec<Option<Expr>> = vec![None; args.len()];
        for &(pointer, offset) in offsets(intrinsic).iter().filter(|(_, offset)| *offset < args.len()) {
            let Some(var) = args[pointer].as_var().filter(|_| args[offset].dtype.is_integer()) else { continue };
            let Some(step) = self.step(intrinsic, args, var) else { continue };
            moved[pointer] = Some(args[pointer].clone());
            moved[offset] = Some(self.expr(&args[offset]) + self.buffers[var].turn.clone() * step);
        }
        let args = moved.into_iter().zip(args).map(|(new, old)| new.unwrap_or_else(|| self.expr(old))).collect();
        Expr::intrinsic(intrinsic, args, call.dtype, call.span)
    }

    fn versioned(&self, buffer: &Buffer) -> Option<&Versioned> {
        self.buffers.get(&buffer.data).filter(|own| own.old == *buffer)
    }
}

impl Relocate for Versioner {
    fn access(&mut self, access: &Access) -> Option<Access> {
        let Versioned { new, turn, .. } = self.versioned(&access.buffer)?;
        let indices = std::iter::once(turn).chain(&access.indices).cloned().collect();
        Some(Access { buffer: new.clone(), indices, predicate: access.predicate.clone() })
    }

    fn region(&mut self, region: &Region) -> Option<Region> {
        let Versioned { new, turn, .. } = self.versioned(&region.buffer)?;
        let ranges = std::iter::once(Range::point(turn.clone())).chain(region.ranges.iter().cloned()).collect();
        Some(Region { buffer: new.clone(), ranges, span: region.span })
    }
}

impl Rewrite for Versioner {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        out.push(self.relocate_stmt(stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match &expr.kind {
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } if !offsets(*intrinsic).is_empty() => {
                expr.descend(|| self.call(expr, *intrinsic, args))
            }
            _ => {
                let expr = rewrite_expr(self, expr);
                self.relocate_expr(expr)
            }
        }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        if self.buffers.contains_key(var) {
            self.stray = Some(var.clone());
        }
        var.clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        if self.versioned(buffer).is_none() {
            self.use_var(&buffer.data);
        }
        buffer.clone()
    }
}
