//! Recognises a sum of products in which each operand stays the same along some axis of the result.
//!
//! That is a product of matrices, whatever its shapes: a convolution's rows are the places in its images, and its
//! columns the channels.

use crate::tir::build;
use crate::tir::ir::{Access, BinOp, Expr, ExprKind};
use crate::tir::size::Size;
use crate::tir::stage::address::{loads, uses};
use crate::tir::stage::values::{product_of, typical};
use crate::tir::stage::{Fold, Stage};

/// Ends the sentence that refuses a form.
pub const NOT_ONE: &str = "needs one sum of products, in which the last axis of the result indexes only one factor";

pub struct Contraction<'s> {
    pub stage: &'s Stage,
    pub fold: &'s Fold,
    pub rows: Operand,
    /// The operand that has the last axis of the result.
    pub columns: Operand,
    /// The axes that both operands vary along.
    pub batch: Vec<usize>,
}

#[derive(Clone)]
pub struct Operand {
    pub value: Expr,
    /// The axes that it alone varies along. Only the rows may have none.
    pub axes: Vec<usize>,
    /// Whether one index has both an axis and a step of the sum, so that a copy as a matrix would repeat elements.
    pub has_window: bool,
}

impl Contraction<'_> {
    /// The stage must have no axis of one position.
    pub fn of(stage: &Stage) -> Option<Contraction<'_>> {
        let fold = stage.fold.as_ref().filter(|fold| fold.merge.is_some_and(|merge| merge.op == BinOp::Add))?;
        let (ExprKind::Binary(BinOp::Mul, a, b), vars) = (&fold.term.kind, &stage.axes.vars) else { return None };
        let is_summed = |value: &Expr| fold.over.vars.iter().any(|step| uses(value, step));
        let own = |value: &Expr, other: &Expr| {
            Vec::from_iter((0..vars.len()).filter(|&axis| uses(value, &vars[axis]) && !uses(other, &vars[axis])))
        };
        let operand = |value: &Expr, other: &Expr| {
            let axes = own(value, other);
            let slides = |index: &Expr| is_summed(index) && axes.iter().any(|&axis| uses(index, &vars[axis]));

            let varies = (0..vars.len()).filter(|&axis| uses(value, &vars[axis])).map(|axis| &stage.axes.extents[axis]);
            let copied = (Size::product(varies) * fold.length()).known();
            let repeats = |load: &Access| {
                let held = build::product(&load.buffer.shape).as_int();
                load.indices.iter().any(slides) && copied.zip(held).is_none_or(|(copied, held)| copied > held)
            };
            let has_window = loads(value).iter().any(repeats);
            Operand { value: value.clone(), axes, has_window }
        };
        let (a, b, last) = (operand(a, b), operand(b, a), vars.len().checked_sub(1)?);
        let (rows, columns) = if a.axes.contains(&last) { (b, a) } else { (a, b) };
        let batch = (0..vars.len()).filter(|axis| !rows.axes.contains(axis) && !columns.axes.contains(axis)).collect();
        let is_one = columns.axes.contains(&last) && is_summed(&rows.value) && is_summed(&columns.value);
        (is_one && fold.length() != 0).then_some(Contraction { stage, fold, rows, columns, batch })
    }

    pub fn other(&self, operand: &Operand) -> &Operand {
        if operand.axes == self.rows.axes { &self.columns } else { &self.rows }
    }

    pub fn extents(&self, axes: &[usize]) -> Vec<Size> {
        axes.iter().map(|&axis| self.stage.axes.extents[axis].clone()).collect()
    }

    pub fn count(&self, axes: &[usize]) -> Size {
        Size::product(&self.extents(axes))
    }

    pub fn typical(&self, axes: &[usize]) -> i128 {
        product_of(self.extents(axes).iter().map(typical))
    }
}
