//! Merges stages: a cheap one into the reduction that reads it, and a reduction into the stage that follows it.

use super::contraction::Contraction;
use super::{Hardware, Site};
use crate::base::Span;
use crate::tir::arith::Linear;
use crate::tir::context::branch_of;
use crate::tir::ir::{Access, BinOp, Buffer, Expr, ExprKind, Var};
use crate::tir::rewrite::Rewrite;
use crate::tir::size::Size;
use crate::tir::stage::address::{is_contiguous, loads, uses};
use crate::tir::stage::formula::simplified;
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Producer, Stage, replace_loads};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;
use rustc_hash::FxHashMap;

/// The most nodes in a value that is computed again for each tile that needs it.
const MAX_RECOMPUTED: u32 = 120;

/// The producers that `results` need, with as few stages as is worth having. Each buffer must have one producer.
pub fn fuse(producers: Vec<Producer>, results: &[Buffer], site: &Site) -> Vec<Producer> {
    // For each buffer, how many producers read it, and the position in `kept` of the earliest.
    let mut readers: FxHashMap<Buffer, (usize, Option<usize>)> =
        results.iter().map(|result| (result.clone(), (1, None))).collect();
    let mut kept: Vec<Producer> = Vec::new();
    for producer in producers.into_iter().rev() {
        if !producer.writes().iter().any(|buffer| readers.contains_key(buffer)) {
            continue;
        }
        let (reads, written) = (producer.reads(), &producer.writes()[0]);
        let only_reader = readers.get(written).filter(|(count, _)| *count == 1).and_then(|(_, at)| *at);
        let merged = only_reader.and_then(|at| match (&producer, &kept[at]) {
            (Producer::Stage(stage), Producer::Stage(reader)) if stage.is_plain() => {
                let mut merged = match stage.fold {
                    Some(_) => with_epilogue(stage, reader, site),
                    None => inlined(stage, reader, site.hardware),
                }?;
                merged.absorbed = [&stage.absorbed[..], std::slice::from_ref(written), &reader.absorbed].concat();
                Some((at, merged))
            }
            _ => None,
        });
        let position = match merged {
            Some((at, merged)) => {
                kept[at] = Producer::Stage(merged);
                at
            }
            None => {
                kept.push(producer);
                kept.len() - 1
            }
        };
        for buffer in reads {
            let entry = readers.entry(buffer).or_default();
            *entry = (entry.0 + 1, Some(position));
        }
    }
    kept.reverse();
    kept
}

/// The reduction `reader` with the values of `stage` in place of its loads of them, if that is faster.
fn inlined(stage: &Stage, reader: &Stage, hardware: Hardware) -> Option<Stage> {
    let is_costly = |part: &Expr| matches!(part.kind, ExprKind::Call { .. }) && branch_of(part).is_none();
    let is_cheap = stage.value.size <= MAX_RECOMPUTED && !any_part(&stage.value, is_costly);
    (is_cheap && reader.fold.as_ref()?.merge.is_some() && stage.count() != 0).then_some(())?;
    let compute = |load: &Access| {
        let value = || stage.axes.set_to(&load.indices).collect::<Substitution>().expr(&stage.value);
        (load.buffer == stage.buffer).then(value)
    };
    let merged = reader.map(|expr| replace_loads(expr, &compute));
    let (before, after) = (reader.squeezed(), merged.squeezed());
    let (term, axes) = (&after.fold.as_ref()?.term, after.all_axes());
    let is_worth = match (hardware, Contraction::of(&before), Contraction::of(&after)) {
        (_, Some(_), None) => false,
        // A GPU stages its operands anyway, and has the time for a test while it waits for memory.
        (Hardware::Gpu(_), Some(_), _) => true,
        (Hardware::Gpu(_), None, _) => loads(&stage.value).len() <= 1,
        // What the lanes lie along is packed, whatever it is. The other operand is read in the innermost loop.
        (Hardware::Cpu(_), Some(old), Some(new)) => {
            let is_packed = loads(&old.columns.value).iter().any(|load| load.buffer == stage.buffer);
            let step = after.fold.as_ref()?.over.vars.last()?;
            let is_in_order =
                matches!(stage.value.kind, ExprKind::Load(_)) && is_contiguous(&new.rows.value, step, &axes);
            if is_packed { !old.columns.has_window && !new.columns.has_window } else { is_in_order }
        }
        // A depthwise convolution does so little with each element that a padded copy would double its time.
        (Hardware::Cpu(_), None, _) => {
            loads(&stage.value).len() <= 1 && is_contiguous(term, after.axes.vars.last()?, &axes)
        }
    };
    is_worth.then_some(merged)
}

/// The reduction `stage` with `reader` as its epilogue, if that reads each total once.
fn with_epilogue(stage: &Stage, reader: &Stage, site: &Site) -> Option<Stage> {
    let mut uses = reader.loads().into_iter().filter(|load| load.buffer == stage.buffer);
    let read = uses.next().filter(|first| reader.fold.is_none() && uses.all(|other| other == *first))?;
    let (own, shape) = (stage.axes.indices(), &stage.axes.extents);
    let is_same = |(a, b): (&Size, &Size)| site.version.are_equal(a, b);
    let has_shape = shape.len() == reader.axes.extents.len() && shape.iter().zip(&reader.axes.extents).all(is_same);
    let position =
        if has_shape && *read.indices == *reader.axes.indices() { own } else { inverse(stage, reader, &read)? };

    let value = replace_loads(&reader.value, &|load| (load.buffer == stage.buffer).then(|| stage.value.clone()));
    let moved = Stage { value, ..reader.clone() }.along(stage.axes.clone(), &position);
    let merged = Stage { fold: stage.fold.clone(), ..moved };
    // Scattering the totals one by one would cost more than a second pass does.
    let last = shape.iter().rposition(|size| *size != 1).map(|axis| &stage.axes.vars[axis]);
    (has_shape && merged.is_plain() || last.is_none_or(|var| merged.address(&merged.target()).stride(var) == Some(1)))
        .then_some(merged)
}

/// The axes of `reader` in terms of those of `stage`, if `read` is a reshape or a transposition.
fn inverse(stage: &Stage, reader: &Stage, read: &Access) -> Option<Vec<Expr>> {
    let (own, count) = (stage.axes.indices(), stage.count());
    (count == reader.count() && count != 0).then_some(())?;
    let position = values::flatten(&own, &values::exprs(&stage.axes.extents));
    let reshaped = values::unflatten(&position, &values::exprs(&reader.axes.extents));
    // A guess need not be reasoned about. If it leads back to each element, then with equal counts it is the inverse.
    let is_inverse = |guess: &Vec<Expr>| {
        let mut known: Substitution = reader.axes.set_to(guess).collect();
        let is_within = |(index, size): (&Expr, &Size)| {
            simplified(&values::is_within(index, size), &[&stage.axes]).as_int() == Some(1)
        };
        read.indices.iter().zip(&own).all(|(index, own)| simplified(&known.expr(index), &[&stage.axes]) == *own)
            && guess.iter().zip(&reader.axes.extents).all(is_within)
    };
    from_digits(&own, reader, read).into_iter().chain([reshaped]).find(is_inverse)
}

/// Guesses the inverse of indices that are sums of digits, such as `i // 128 * 12 + j // 32`.
fn from_digits(own: &[Expr], reader: &Stage, read: &Access) -> Option<Vec<Expr>> {
    let mut guess = vec![int(0); reader.axes.vars.len()];
    for (index, own) in read.indices.iter().zip(own) {
        let mut terms = Linear::of(index).terms;
        terms.sort_by_key(|term| -term.1);
        let mut rest = own.clone();
        for (digit, weight) in terms {
            let axis = reader.axes.vars.iter().position(|var| uses(&digit, var)).filter(|_| weight > 0)?;
            let unit = unit_of(&digit, &reader.axes.vars[axis])?;
            guess[axis] = guess[axis].clone() + values::quotient(&rest, weight) * unit;
            rest = values::remainder(&rest, weight);
        }
    }
    Some(guess)
}

/// What 1 in a digit of `var` is worth.
fn unit_of(digit: &Expr, var: &Var) -> Option<i128> {
    match &digit.kind {
        ExprKind::Binary(BinOp::FloorMod, inner, _) => unit_of(inner, var),
        ExprKind::Binary(BinOp::FloorDiv, inner, by) => unit_of(inner, var)?.checked_mul(by.as_int()?),
        _ => (*digit == Expr::var(var, Span::NONE)).then_some(1),
    }
}
