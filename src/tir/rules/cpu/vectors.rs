//! Any stage on a CPU: which axis its vectors lie along.

use super::loops::{MIN_TASKS, Tiling};
use super::{nest, squares};
use crate::base::VectorUnit;
use crate::tir::context::branch_of;
use crate::tir::emit;
use crate::tir::ir::{Access, BinOp, Body, Expr, ExprKind, Stmt, StmtKind};
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::rules::{Site, code, transposed_axis};
use crate::tir::stage::address::{self, is_contiguous, is_tested, uses};
use crate::tir::stage::values::{product_of, typical, typical_shape};
use crate::tir::stage::{Stage, replace_loads};
use crate::tir::visit::any_part;

/// The fewest steps of a reduction that are worth a task.
const MIN_STEPS_IN_TASK: i128 = 1 << 14;

/// A stage with more nodes than this is not taken apart, since its parts would cost more to compile than they save.
const MAX_NODES: u32 = 200;

pub fn is_long(site: &mut Site, stage: &Stage) -> bool {
    site.is_long(stage, MIN_TASKS, 2 * MIN_STEPS_IN_TASK)
}

pub fn apply(site: &mut Site, whole: &Stage, lanes: i128, unit: VectorUnit) -> Body {
    let stage = &whole.coalesced();
    if is_long(site, stage) {
        let length = stage.fold.as_ref().map_or(0, |fold| typical(&fold.length()));
        // A cut at any position of several joined axes would leave divisions in the addresses.
        let is_known = whole.fold.as_ref().is_some_and(|fold| !fold.length().is_open() && fold.over.vars.len() > 1);
        return site.in_parts(if is_known { whole } else { stage }, MIN_STEPS_IN_TASK.max(length / (4 * MIN_TASKS)));
    }
    if let Some(body) = either(site, stage) {
        return body;
    }
    if let Some(pieces) = pieces(stage) {
        return code::join(pieces.iter().map(|piece| site.alone(piece)));
    }
    if stage.fold.is_some() {
        return nest(site, stage, &along_sum(stage, lanes, unit).unwrap_or_else(|| along_result(stage, lanes)));
    }
    // The three channels of an image are too few for a vector, but a row of its pixels is not.
    let stage = stage.coalesced_past_tests(3);
    let stage = &squares::unblocked(&stage).filter(|parted| transposed_axis(parted).is_some()).unwrap_or(stage);
    nest(site, stage, &elementwise(stage, lanes, unit))
}

/// Loops for each side of an elementwise stage's branch, if a few loaded numbers decide it for all the elements, as those
/// of a slice do.
fn either(site: &mut Site, stage: &Stage) -> Option<Body> {
    struct Decide<'d>(&'d Expr, usize);
    impl Rewrite for Decide<'_> {
        fn expr(&mut self, expr: &Expr) -> Expr {
            match branch_of(expr).filter(|parts| parts[0] == self.0) {
                Some(parts) => self.expr(parts[self.1]),
                None => rewrite_expr(self, expr),
            }
        }
    }
    (stage.fold.is_none() && stage.value.size <= MAX_NODES).then_some(())?;
    // The test moves ahead of any other branch, so it may read only elements that are certain to exist.
    let is_inside = |(index, size): (&Expr, &Expr)| {
        index.as_int().zip(size.as_int()).is_some_and(|(at, size)| (0..size).contains(&at))
    };
    let is_common = |condition: &Expr| {
        let loads = address::loads(condition);
        let divides = |part: &Expr| matches!(part.kind, ExprKind::Binary(op, ..) if op.divides());
        !loads.is_empty()
            && loads.iter().all(|load| load.indices.iter().zip(&load.buffer.shape).all(is_inside))
            && !stage.axes.vars.iter().any(|var| uses(condition, var))
            && !any_part(condition, divides)
    };
    let mut found = None;
    any_part(&stage.value, |part| {
        found = branch_of(part).map(|parts| parts[0].clone()).filter(is_common);
        found.is_some()
    });
    // What the test says of a variable proves the accesses to be in bounds. Of a load it would prove nothing.
    let (condition, mut stmts, span) = (found?, Vec::new(), stage.buffer.span);
    let name = |load: Access| (load.clone(), emit::named(&emit::load(load, span), &mut stmts, span));
    let names = Vec::from_iter(address::loads(&condition).into_iter().map(name));
    let named = |expr: &Expr| {
        replace_loads(expr, &|load| names.iter().find(|(own, _)| own == load).map(|(_, var)| var.clone()))
    };
    let [then, otherwise] =
        [1, 2].map(|side| site.alone(&stage.map(|expr| named(&Decide(&condition, side).expr(expr)))));
    stmts.push(Stmt::new(StmtKind::If { condition: named(&condition), then, otherwise: Some(otherwise) }, span));
    Some(stmts.into_iter().collect())
}

/// An elementwise stage in two, if its value is one of two by a test of the last axis, as a concatenation's is.
fn pieces(stage: &Stage) -> Option<[Stage; 2]> {
    let (last, mut middle) = (stage.axes.vars.len().checked_sub(1).filter(|_| stage.fold.is_none())?, None);
    let extent =
        stage.axes.extents[last].known().filter(|_| stage.value.size <= MAX_NODES && stage.work().most() >= 1 << 12)?;
    // A narrow piece is worth its own loops if it keeps the rest of a long row from being read in vectors.
    let is_scattered = extent >= 64 && !is_contiguous(&stage.value, &stage.axes.vars[last], &[&stage.axes]);
    let margin = if is_scattered { 1 } else { 8 };
    any_part(&stage.value, |part| {
        if let Some([condition, ..]) = branch_of(part)
            && let ExprKind::Binary(BinOp::Lt | BinOp::Le, a, b) = &condition.kind
        {
            let is_strict = i128::from(matches!(condition.kind, ExprKind::Binary(BinOp::Lt, ..)));
            let own = |side: &Expr| side.as_var() == Some(&stage.axes.vars[last]);
            let limits = [
                b.as_int().filter(|_| own(a)).map(|b| b + 1 - is_strict),
                a.as_int().filter(|_| own(b)).map(|a| a + is_strict),
            ];
            middle = limits.into_iter().flatten().find(|limit| (margin..=extent - margin).contains(limit));
        }
        middle.is_some()
    });
    Some([(0, middle?), (middle?, extent)].map(|(first, end)| stage.part(last, &first.into(), (end - first).into())))
}

/// Lanes that share a reduction whose terms are neighbours.
fn along_sum(stage: &Stage, most: i128, unit: VectorUnit) -> Option<Tiling> {
    /// The fewest neighbours that repay merging the lanes.
    const MIN_LENGTH: i128 = 8;
    let fold = stage.fold.as_ref().filter(|fold| fold.merge.is_some())?;
    let (step, length) = (fold.over.vars.last()?, fold.over.extents.last()?.most());
    let is_run = length >= MIN_LENGTH && uses(&fold.term, step) && is_contiguous(&fold.term, step, &stage.all_axes());
    let lanes = 1 << most.min(length).max(1).ilog2();
    // Several rows hide the latency of each one's additions, and may share an operand.
    let rows =
        stage.axes.vars.len().checked_sub(1).map(|axis| (axis, unit.tile_rows(lanes, fold.total.dtype()).min(4)));
    is_run.then_some(Tiling { sum_lanes: Some(lanes), rows, ..Tiling::default() })
}

/// A reduction for each lane, along the last axis of the result.
fn along_result(stage: &Stage, lanes: i128) -> Tiling {
    let (Some(fold), Some(last)) = (&stage.fold, stage.axes.vars.len().checked_sub(1)) else {
        return Tiling::default();
    };
    let vars = &stage.axes.vars;
    let has_stride = |load: &_| stage.address(load).stride(&vars[last]).is_some();
    let is_vector = !is_tested(&fold.term, &vars[last]) && address::loads(&fold.term).iter().all(has_stride);
    let is_few = product_of(typical_shape(&stage.axes.extents)) / lanes < 4 * MIN_TASKS;
    let rows = last.checked_sub(1).filter(|&axis| is_vector && !is_few && !is_tested(&fold.term, &vars[axis]));
    Tiling { lanes: is_vector.then_some((last, lanes)), rows: rows.map(|axis| (axis, 4)), ..Tiling::default() }
}

fn elementwise(stage: &Stage, lanes: i128, unit: VectorUnit) -> Tiling {
    let Some(last) = stage.axes.vars.len().checked_sub(1) else { return Tiling::default() };
    let (vars, extent) = (&stage.axes.vars, stage.axes.extents[last].known());
    if let Some(across) = transposed_axis(stage) {
        // A square of elements uses each line of the cache whole, on both sides.
        let side = unit.lanes(stage.value.dtype).min(lanes).min(squares::MAX_SIDE);
        let turned = squares::turned_load(stage, across);
        return Tiling { lanes: Some((last, side)), rows: Some((across, side)), turned, ..Tiling::default() };
    }
    // LLVM finds the vectors in a long innermost loop by itself, but would unroll a short one.
    let is_short = extent.is_some_and(|extent| (4..=lanes).contains(&extent) && extent.count_ones() == 1);
    let is_regular =
        extent.is_some_and(|extent| extent >= 4) && is_contiguous(&stage.value, &vars[last], &[&stage.axes]);
    Tiling { lanes: (is_short || is_regular).then_some((last, lanes)), ..Tiling::default() }
}
