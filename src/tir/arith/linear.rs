//! Sums of terms with constant coefficients.

use crate::base::scalar::{Scalar, gcd};
use crate::base::{DType, Span, with_stack};
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// `constant`, plus each term's atom times its coefficient.
#[derive(Clone, Debug, Default)]
pub struct Linear {
    /// The atoms and their coefficients, in order of first appearance. No two atoms are equal, and no coefficient is
    /// zero.
    pub terms: Vec<(Expr, i128)>,
    pub constant: i128,
}

/// A longer sum stays one atom, which keeps the work on any expression linear in its size.
const MAX_TERMS: usize = 64;

impl Linear {
    pub fn constant(constant: i128) -> Linear {
        Linear { terms: Vec::new(), constant }
    }

    pub fn atom(expr: &Expr) -> Linear {
        Linear { terms: vec![(expr.clone(), 1)], constant: 0 }
    }

    pub fn of(expr: &Expr) -> Linear {
        Linear::expanding(expr, &mut |_| None)
    }

    /// The form of `expr`, in which `expand` may give the form of what would be an atom.
    pub fn expanding(expr: &Expr, expand: &mut dyn FnMut(&Expr) -> Option<Linear>) -> Linear {
        let form = match &expr.kind {
            ExprKind::Int(value) => Some(Linear::constant(*value)),
            ExprKind::Binary(op @ (BinOp::Add | BinOp::Sub | BinOp::Mul), a, b) if expr.dtype.is_integer() => {
                let (a, b) = with_stack(|| (Linear::expanding(a, expand), Linear::expanding(b, expand)));
                match (op, a.as_constant(), b.as_constant()) {
                    (BinOp::Add, ..) => a.plus(&b, 1),
                    (BinOp::Sub, ..) => a.plus(&b, -1),
                    (_, Some(factor), _) => Linear::default().plus(&b, factor),
                    (_, _, Some(factor)) => Linear::default().plus(&a, factor),
                    _ => None,
                }
            }
            _ => expand(expr),
        };
        form.unwrap_or_else(|| Linear::atom(expr))
    }

    /// `self + other * factor`, unless that is too large to hold.
    pub fn plus(mut self, other: &Linear, factor: i128) -> Option<Linear> {
        let scaled = |base: i128, value: i128| {
            base.checked_add(value.checked_mul(factor)?).filter(|sum| sum.unsigned_abs() <= u64::MAX.into())
        };
        self.constant = scaled(self.constant, other.constant)?;
        for (atom, coefficient) in &other.terms {
            match self.terms.iter_mut().find(|(known, _)| known == atom) {
                Some((_, sum)) => *sum = scaled(*sum, *coefficient)?,
                None => self.terms.push((atom.clone(), scaled(0, *coefficient)?)),
            }
        }
        self.terms.retain(|&(_, coefficient)| coefficient != 0);
        (self.terms.len() <= MAX_TERMS).then_some(self)
    }

    pub fn times(&self, factor: i128) -> Option<Linear> {
        Linear::default().plus(self, factor)
    }

    pub fn shifted(self, by: i128) -> Option<Linear> {
        self.plus(&Linear::constant(by), 1)
    }

    /// A sum with the least coefficients that is negative exactly when this one is.
    pub(super) fn reduced(mut self) -> Linear {
        let factor = self.terms.iter().fold(0, |factor, term| gcd(factor, term.1)).max(1);
        self.terms.iter_mut().for_each(|term| term.1 /= factor);
        Linear { constant: self.constant.div_euclid(factor), ..self }
    }

    /// Whether [`Linear::to_expr`] writes its numbers as they are, without wrapping them around.
    pub(super) fn is_written_in(&self, dtype: DType) -> bool {
        let numbers = self.terms.iter().map(|term| term.1).chain([self.constant]);
        numbers.map(i128::abs).max().is_none_or(|largest| dtype.int_range().contains(&largest))
    }

    pub fn coefficient(&self, atom: &Expr) -> Option<i128> {
        self.terms.iter().find(|(known, _)| known == atom).map(|(_, coefficient)| *coefficient)
    }

    /// The one atom that this is, if it is no more than that.
    pub fn as_atom(&self) -> Option<&Expr> {
        if let ([(atom, 1)], 0) = (&self.terms[..], self.constant) { Some(atom) } else { None }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// `self - other`, if that is a constant.
    pub fn distance_from(&self, other: &Linear) -> Option<i128> {
        self.clone().plus(other, -1)?.as_constant()
    }

    /// An expression with what is added first, then what is subtracted.
    pub fn to_expr(&self, dtype: DType) -> Expr {
        let number = |value: i128| build::constant(Scalar::Int(value), dtype, Span::NONE);
        if self.terms.is_empty() {
            return number(self.constant);
        }
        let term = |(atom, coefficient): &(Expr, i128)| build::cast(atom.clone(), dtype) * coefficient.abs();
        let added = self.terms.iter().filter(|term| term.1 > 0).map(term).reduce(|sum, term| sum + term);
        let (start, rest) = match added {
            Some(sum) => (sum + self.constant.max(0), -self.constant.min(0)),
            None => (number(self.constant), 0),
        };
        self.terms.iter().filter(|term| term.1 < 0).map(term).fold(start, |sum, term| sum - term) - rest
    }
}

/// `stop - start` for two integers of one type, with what they share cancelled.
///
/// It undoes the printer's `start + extent` exactly.
pub fn extent_between(start: &Expr, stop: &Expr) -> Expr {
    match &stop.kind {
        _ if start.as_int() == Some(0) => stop.clone(),
        ExprKind::Binary(BinOp::Add, a, extent) if a == start => extent.clone(),
        _ => match Linear::of(stop).plus(&Linear::of(start), -1) {
            Some(difference) => difference.to_expr(stop.dtype).at(stop.span),
            None => stop.clone() - start.clone(),
        },
    }
}
