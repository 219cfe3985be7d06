//! Copies an operand of a contraction into the order in which it is read. A weight is copied when compiling.

use super::contraction::{Contraction, Operand};
use super::{Site, code};
use crate::base::{DType, Tensor};
use crate::tir::ir::{Access, BinOp, Buffer, Expr, ExprKind};
use crate::tir::rewrite::Rewrite;
use crate::tir::size::Size;
use crate::tir::stage::address::uses;
use crate::tir::stage::formula::{Axes, Formula};
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Fold, Stage};
use crate::tir::substitute::Substitution;

/// What a value is before its casts, and a function that casts another in the same way.
pub fn uncast(value: &Expr) -> (Expr, impl Fn(Expr) -> Expr + use<>) {
    let (mut inner, mut types) = (value, Vec::<DType>::new());
    while let ExprKind::Cast(operand) = &inner.kind {
        types.push(inner.dtype);
        inner = operand;
    }
    (inner.clone(), move |value| types.iter().rev().fold(value, |value, &dtype| values::cast(value, dtype)))
}

pub fn as_load(value: &Expr) -> Option<Access> {
    if let ExprKind::Load(access) = &uncast(value).0.kind { Some(access.clone()) } else { None }
}

/// An operand in a new order: its axes, then the steps of the sum, and then perhaps the lanes of a panel.
pub struct Packing<'p> {
    contraction: &'p Contraction<'p>,
    operand: &'p Operand,
    /// The axes of the result that it varies along. With `lanes`, the last is cut into panels of that many.
    axes: Vec<usize>,
    lanes: Option<i128>,
    /// How many places, which nothing reads, a weight's copy has after the first axis of the sum.
    pub slack: i128,
}

/// Where the elements of a copy are in a weight.
struct Source {
    weight: Tensor,
    first: i128,
    /// The extent of each axis of the copy, and the stride along it in the weight.
    axes: Vec<(i128, i128)>,
}

impl<'p> Packing<'p> {
    pub fn new(contraction: &'p Contraction, operand: &'p Operand, lanes: Option<i128>) -> Packing<'p> {
        let vars = &contraction.stage.axes.vars;
        let batch = contraction.batch.iter().filter(|&&axis| uses(&operand.value, &vars[axis]));
        Packing { contraction, operand, axes: batch.chain(&operand.axes).copied().collect(), lanes, slack: 0 }
    }

    fn shape(&self) -> Vec<Size> {
        let mut shape = self.contraction.extents(&self.axes);
        self.lanes.zip(shape.last_mut()).into_iter().for_each(|(lanes, last)| *last = last.ceil_div(lanes));
        [shape, self.contraction.fold.over.extents.clone(), Vec::from_iter(self.lanes.map(Size::from))].concat()
    }

    /// The contraction, with the operand read from `buffer`.
    fn reading(&self, buffer: &Buffer, recast: impl Fn(Expr) -> Expr) -> Stage {
        let Contraction { stage, fold, .. } = self.contraction;
        let mut outer: Vec<Expr> = self.axes.iter().map(|&axis| stage.axes.indices()[axis].clone()).collect();
        let lane = self
            .lanes
            .zip(outer.last_mut())
            .map(|(lanes, last)| values::remainder(&std::mem::replace(last, values::quotient(last, lanes)), lanes));
        let value = recast(code::load(buffer, &[outer, fold.over.indices(), Vec::from_iter(lane)].concat()));
        let ExprKind::Binary(_, a, b) = &fold.term.kind else { unreachable!("a contraction's term is a product") };
        let (a, b) = if *a == self.operand.value { (value, b.clone()) } else { (a.clone(), value) };
        let term = values::apply(BinOp::Mul, a, b).at(fold.term.span);
        Stage { fold: Some(Fold { term, ..Fold::clone(fold) }), ..Stage::clone(stage) }.map(Expr::clone)
    }

    /// The stages that make the copy, and the contraction that reads it. The copy has the type that is summed.
    pub fn when_running(&self) -> (Vec<Stage>, Stage) {
        let (Contraction { stage, fold, .. }, shape, count) = (self.contraction, self.shape(), self.axes.len());
        let copy = Formula::new(&shape, |at| {
            let (mut outer, mut is_there) = (at[..count].to_vec(), Expr::bool(true));
            if let Some((lanes, last)) = self.lanes.zip(outer.last_mut()) {
                *last = last.clone() * lanes + at[at.len() - 1].clone();
                is_there = code::is_below(last, &stage.axes.extents[self.axes[count - 1]], lanes);
            }
            let axes = self.axes.iter().map(|&axis| stage.axes.vars[axis].clone()).zip(outer);
            let value = axes.chain(fold.over.set_to(&at[count..])).collect::<Substitution>().expr(&self.operand.value);
            values::branch(is_there, value, values::number(0.0, self.operand.value.dtype))
        });
        let buffer = code::temporary("packed", copy.dtype(), &shape, "global", stage.buffer.span);
        let copy = Stage::copying(&buffer, &copy);
        // Only the last panel needs the test, which would keep the others from being copied in vectors.
        let whole = self.lanes.map(|lanes| stage.axes.extents[self.axes[count - 1]].floor_div(lanes));
        let copies = match whole.filter(|whole| *whole != 0 && *whole != shape[count - 1]) {
            Some(whole) => {
                let parts = [(0.into(), whole.clone()), (whole.clone(), &shape[count - 1] - &whole)];
                parts.map(|(first, panels)| copy.part(count - 1, &first, panels)).into()
            }
            None => vec![copy],
        };
        (copies, self.reading(&buffer, |value| value))
    }

    /// Whether the operand is a weight, and can be copied when compiling.
    pub fn is_known(&self, site: &Site) -> bool {
        self.source(site).is_some()
    }

    fn source(&self, site: &Site) -> Option<Source> {
        let (Contraction { stage, fold, .. }, load) = (self.contraction, as_load(&self.operand.value)?);
        let (tensor, address) = (site.value_of(&load.buffer)?, stage.address(&load));
        let vars = Vec::from_iter(self.axes.iter().map(|&axis| &stage.axes.vars[axis]).chain(&fold.over.vars));
        let is_affine = address.0.terms.iter().all(|(atom, _)| atom.as_var().is_some_and(|var| vars.contains(&var)));
        let mut strides = vars.iter().map(|var| address.stride(var)).collect::<Option<Vec<_>>>()?;
        if let Some(lanes) = self.lanes {
            strides.push(strides[self.axes.len() - 1]);
            strides[self.axes.len() - 1] *= lanes;
        }
        let extents = self.shape().iter().map(Size::known).collect::<Option<Vec<_>>>()?;
        let fits =
            values::product_of(extents.iter().copied().chain([tensor.dtype().bytes()])) <= Tensor::MAX_BYTES as i128;
        (is_affine && fits && !self.operand.has_window).then(|| Source {
            weight: tensor.clone(),
            first: address.0.constant,
            axes: extents.into_iter().zip(strides).collect(),
        })
    }

    /// Adds the copy of a weight to the site's constants, and gives the contraction that reads it.
    pub fn when_compiling(&self, site: &mut Site) -> Option<Stage> {
        let (Source { weight, first, axes }, stage) = (self.source(site)?, self.contraction.stage);
        let mut shape = Vec::from_iter(axes.iter().map(|axis| axis.0));
        let filled = shape[self.axes.len()..].iter().product::<i128>() as usize;
        shape[self.axes.len()] += self.slack;
        let pitch = shape[self.axes.len()..].iter().product::<i128>() as usize;
        let mut copy = Tensor::zeros(weight.dtype(), shape.iter().map(|&size| size as usize).collect()).ok()?;
        let (&(width, stride), outer) = axes.split_last()?;
        let (size, last) = (weight.dtype().bytes() as usize, self.axes.len().wrapping_sub(1));
        let columns = self.lanes.and_then(|_| stage.axes.extents[self.axes[last]].known());
        let mut at = vec![0; outer.len()];
        let sums = copy.elements_mut::<u8>().chunks_exact_mut(pitch.max(1) * size);
        for row in sums.flat_map(|sum| sum[..filled * size].chunks_exact_mut(width as usize * size)) {
            let start = first + at.iter().zip(outer).map(|(index, axis)| index * axis.1).sum::<i128>();
            // The last panel ends in zeros.
            let count = columns.map_or(width, |columns| columns - at[last] * width);
            for (column, element) in (0..count as i64).zip(row.chunks_exact_mut(size)) {
                element.copy_from_slice(
                    &weight.bytes()[(start as i64 + column * stride as i64) as usize * size..][..size],
                );
            }
            let moved = (0..at.len()).rfind(|&axis| at[axis] + 1 < outer[axis].0).unwrap_or(at.len());
            at.iter_mut()
                .skip(moved)
                .enumerate()
                .for_each(|(later, index)| *index = if later == 0 { *index + 1 } else { 0 });
        }
        let shape = Vec::from_iter(shape.into_iter().map(Size::from));
        let buffer = code::temporary("constant", weight.dtype(), &shape, "global", stage.buffer.span);
        site.constants.push((buffer.clone(), copy));
        Some(self.reading(&buffer, uncast(&self.operand.value).1))
    }
}

/// The position along each of `axes` of the stage, for one that counts through all of them.
pub fn spread(axes: &Axes, parts: &[(&[usize], &Expr)]) -> Vec<Expr> {
    let mut at = vec![int(0); axes.vars.len()];
    for (own, position) in parts {
        let extents = Vec::from_iter(own.iter().map(|&axis| axes.extents[axis].expr()));
        own.iter().zip(values::unflatten(position, &extents)).for_each(|(&axis, index)| at[axis] = index);
    }
    at
}
