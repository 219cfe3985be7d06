//! Reads expressions as sums of the variables that vary.

use super::sum::{Source, Term};
use super::{Size, Sum};
use crate::base::dtype::Class;
use crate::tir::arith::Linear;
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::{Axis, BinOp, Expr, ExprKind, Range, Type, Var};
use crate::tir::visit::uses_var;

/// A larger expression is not analysed.
const MAX_SIZE: u32 = 2000;

/// The variables that vary, each as a sum if it is one. Any other variable is a fixed, unknown number.
#[derive(Clone, Default)]
pub struct Space(Vec<(Var, Option<Sum>)>);

pub(super) fn widens(inner: &Expr, cast: &Expr) -> bool {
    inner.dtype.class == Class::Int && cast.dtype.class == Class::Int && inner.dtype.bits <= cast.dtype.bits
}

impl Space {
    pub fn of_axes<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> Space {
        let mut space = Space::default();
        axes.into_iter().for_each(|axis| space.add_range(&axis.var, &axis.domain));
        space
    }

    /// Lets `var` run over `range`. If that has one value, the variable stands for it.
    pub fn add_range(&mut self, var: &Var, range: &Range) {
        let start = self.sum(&range.min);
        let sum = match range.extent.as_int() {
            Some(1) => start,
            _ => start.and_then(|start| start.plus(self.counter(var, &range.extent))),
        };
        self.0.push((var.clone(), sum));
    }

    /// Lets `var` count up from zero. It stays in sums even if it has only one value.
    pub fn add_counter(&mut self, var: &Var, extent: &Expr) {
        self.0.push((var.clone(), Some(self.counter(var, extent))));
    }

    pub fn add_value(&mut self, var: &Var, value: &Expr) {
        self.0.push((var.clone(), self.sum(value)));
    }

    fn counter(&self, var: &Var, extent: &Expr) -> Sum {
        let extent = self.is_fixed(extent).then(|| Size::of(extent)).filter(|extent| extent.constant > 0);
        Term::whole(Source::Var(var.clone(), extent)).into()
    }

    fn is_fixed(&self, expr: &Expr) -> bool {
        expr.as_int().is_some()
            || !uses_var(expr, |var| self.0.iter().any(|(known, _)| known == var)) && effect(expr) == Effect::Pure
    }

    /// Any one of the indices in `range`, with a new variable for the choice among them.
    pub fn any_of(&self, range: &Range) -> Option<Sum> {
        let start = self.sum(&range.min)?;
        if range.extent.as_int() == Some(1) {
            return Some(start);
        }
        start.plus(self.counter(&Var::new("offset", Type::Prim(range.extent.dtype), range.min.span), &range.extent))
    }

    pub fn sum(&self, expr: &Expr) -> Option<Sum> {
        // Arithmetic in a narrow or unsigned type may be meant to wrap around.
        let is_exact = expr.dtype.class == Class::Int && expr.dtype.bits >= 32 && expr.dtype.is_scalar();
        match &expr.kind {
            ExprKind::Int(value) => Some(Sum::fixed(Linear::constant(*value))),
            ExprKind::Var(var) => match self.0.iter().rfind(|(known, _)| known == var) {
                Some((_, sum)) => sum.clone(),
                None => Some(Sum::fixed(Linear::atom(expr))),
            },
            ExprKind::Cast(inner) if widens(inner, expr) => self.sum(inner),
            // Fusing loops of two widths leaves such a cast. Like the arithmetic, it is taken not to wrap around.
            ExprKind::Cast(inner) if is_exact && inner.dtype.class == Class::Int && !self.is_fixed(expr) => {
                expr.descend(|| self.sum(inner)).filter(|sum| !sum.outgrows(expr.dtype))
            }
            ExprKind::Binary(op, a, b) if is_exact && expr.size <= MAX_SIZE => {
                let (a, b) = expr.descend(|| self.sum(a).and_then(|a| Some((a, self.sum(b)?))))?;
                let fixed = |sum: &Sum| sum.terms.is_empty().then(|| sum.offset.to_expr(expr.dtype));
                let size = |sum: &Sum| match sum.offset.as_constant() {
                    Some(constant) if sum.terms.is_empty() => Some(Size::from(constant)),
                    _ => fixed(sum).map(|value| Size::of(&value)),
                };
                let divisor = || size(&b).filter(|size| size.constant > 0);
                match op {
                    BinOp::Add => a.plus(b),
                    BinOp::Sub => a.plus(b.times(&Size::from(-1))?),
                    BinOp::Mul if b.terms.is_empty() && b.offset.terms.is_empty() => a.times(&size(&b)?),
                    _ if a.terms.is_empty() && b.terms.is_empty() => {
                        Some(Sum::fixed(Linear::of(&build::binary(*op, fixed(&a)?, fixed(&b)?))))
                    }
                    BinOp::Mul if a.terms.is_empty() => b.times(&size(&a)?),
                    BinOp::Mul => a.times(&size(&b)?),
                    BinOp::FloorDiv => Some(a.quotient(&divisor()?)),
                    BinOp::FloorMod => Some(a.remainder(&divisor()?)),
                    _ => None,
                }
            }
            _ => (expr.dtype.is_scalar() && self.is_fixed(expr)).then(|| Sum::fixed(Linear::atom(expr))),
        }
    }
}
