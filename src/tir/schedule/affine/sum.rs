//! Sums of digits, and the arithmetic that keeps them in that form.

use super::Size;
use crate::base::{DType, Span};
use crate::tir::arith::Linear;
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, Var};
use std::rc::Rc;

/// Terms that vary, and an `offset` that does not.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    pub terms: Vec<Term>,
    pub offset: Linear,
}

/// `source // lower % modulus * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub source: Source,
    pub lower: Size,
    pub modulus: Option<Size>,
    pub scale: Size,
}

/// A number that counts up from zero, with how many values it has if that is known.
#[derive(Clone, Debug)]
pub enum Source {
    Var(Var, Option<Size>),
    /// The size is a limit that a predicate sets.
    Sum(Rc<Sum>, Option<Size>),
}

impl PartialEq for Sum {
    fn eq(&self, other: &Sum) -> bool {
        same_terms(&self.terms, &other.terms) && self.offset.distance_from(&other.offset) == Some(0)
    }
}

pub fn same_terms(a: &[Term], b: &[Term]) -> bool {
    a.len() == b.len() && a.iter().all(|term| b.contains(term))
}

impl PartialEq for Source {
    fn eq(&self, other: &Source) -> bool {
        match (self, other) {
            (Source::Var(a, _), Source::Var(b, _)) => a == b,
            (Source::Sum(a, _), Source::Sum(b, _)) => Rc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

impl Source {
    /// A number that all its values are below, if none is negative.
    pub fn extent(&self) -> Option<Size> {
        match self {
            Source::Var(_, extent) => extent.clone(),
            Source::Sum(sum, None) => sum.extent(),
            Source::Sum(sum, Some(limit)) => {
                sum.extent().map(|own| if own.is_at_most(limit) { own } else { limit.clone() })
            }
        }
    }

    /// The type to compute it in, which is `dtype` unless one of its variables is wider.
    pub fn widened(&self, dtype: DType) -> DType {
        match self {
            Source::Var(var, _) if var.dtype().bits > dtype.bits => var.dtype(),
            Source::Var(..) => dtype,
            Source::Sum(sum, _) => sum.terms.iter().fold(dtype, |dtype, term| term.source.widened(dtype)),
        }
    }

    fn to_expr(&self, dtype: DType) -> Expr {
        match self {
            Source::Var(var, _) => build::cast(Expr::var(var, Span::NONE), dtype),
            Source::Sum(sum, _) => sum.to_expr(dtype),
        }
    }
}

impl Term {
    pub fn whole(source: Source) -> Term {
        Term { source, lower: Size::ONE, modulus: None, scale: Size::ONE }
    }

    /// How many values the digit has, before it is scaled.
    pub fn extent(&self) -> Option<Size> {
        let above = self.source.extent().and_then(|all| match (all.as_int(), self.lower.as_int()) {
            (Some(all), Some(lower)) => Some(Size::from(all.saturating_add(lower - 1) / lower)),
            _ => all.over(&self.lower),
        });
        match (above, &self.modulus) {
            (Some(above), Some(modulus)) if above.is_at_most(modulus) => Some(above),
            (above, modulus) => modulus.clone().or(above),
        }
    }

    /// Whether it is zero when its variables are, and never negative.
    pub fn counts_up(&self) -> bool {
        self.scale.constant > 0
            && match &self.source {
                Source::Var(..) => true,
                Source::Sum(sum, _) => sum.offset.as_constant() == Some(0) && sum.terms.iter().all(Term::counts_up),
            }
    }

    pub fn is_same_digit(&self, other: &Term) -> bool {
        self.lower == other.lower && self.modulus == other.modulus && self.source == other.source
    }

    /// The digit, before it is scaled, when its source has the value `source`.
    pub fn digit(&self, source: Expr) -> Expr {
        let dtype = source.dtype;
        let by = |op: BinOp, value: Expr, size: &Size| build::binary(op, value, size.to_expr(dtype));
        let below =
            self.modulus.iter().fold(source, |all, modulus| by(BinOp::FloorMod, all, &self.lower.times(modulus)));
        by(BinOp::FloorDiv, below, &self.lower)
    }

    /// The one digit that this and the next higher one make, as `x // 4 * 4 + x % 4` makes `x`.
    fn joined(&self, higher: &Term) -> Option<Term> {
        let modulus = self.modulus.as_ref().filter(|_| self.source == higher.source)?;
        let fits = higher.lower == self.lower.times(modulus) && higher.scale == self.scale.times(modulus);
        fits.then(|| Term { modulus: higher.modulus.as_ref().map(|upper| upper.times(modulus)), ..self.clone() })
    }
}

/// A number that the sum of `terms` is below, when each counts up from zero.
pub fn reach<'t>(terms: impl IntoIterator<Item = &'t Term>) -> Option<Size> {
    let mut terms: Vec<&Term> = terms.into_iter().collect();
    terms.sort_by_key(|term| term.scale.rank());
    terms.into_iter().try_fold(Size::ONE, |reach, term| {
        let (scale, extent) = (term.scale.abs(), term.extent()?);
        match (reach.as_int(), scale.as_int(), extent.as_int()) {
            (Some(reach), Some(scale), Some(extent)) => Some(reach.checked_add(scale.checked_mul(extent - 1)?)?.into()),
            (.., Some(1)) => Some(reach),
            _ => reach.is_at_most(&scale).then(|| scale.times(&extent)),
        }
    })
}

impl From<Term> for Sum {
    fn from(term: Term) -> Sum {
        Sum { terms: vec![term], offset: Linear::default() }
    }
}

impl Sum {
    pub fn fixed(offset: Linear) -> Sum {
        Sum { terms: Vec::new(), offset }
    }

    /// A number that all its values are below, if it counts up from zero.
    pub fn extent(&self) -> Option<Size> {
        let counts_up = self.offset.as_constant() == Some(0) && self.terms.iter().all(|term| term.scale.constant > 0);
        reach(&self.terms).filter(|_| counts_up)
    }

    /// Whether its constants show that some of its values may not fit in `dtype`.
    pub fn outgrows(&self, dtype: DType) -> bool {
        let farthest = |term: &Term| {
            let steps = term.extent().and_then(|extent| extent.as_int()).map_or(1, |extent| extent - 1);
            term.scale.constant.saturating_abs().saturating_mul(steps)
        };
        let reach = self.terms.iter().map(farthest).fold(self.offset.constant.saturating_abs(), i128::saturating_add);
        !dtype.int_range().contains(&reach)
    }

    pub fn plus(mut self, other: Sum) -> Option<Sum> {
        if other.offset.as_constant() != Some(0) {
            self.offset = self.offset.plus(&other.offset, 1)?;
        }
        other.terms.into_iter().try_fold(self, Sum::with)
    }

    fn with(mut self, term: Term) -> Option<Sum> {
        if let (Source::Sum(inner, None), true, None) = (&term.source, term.lower.is_one(), &term.modulus) {
            return self.plus(Sum::clone(inner).times(&term.scale)?);
        }
        for (at, known) in self.terms.iter().enumerate() {
            let merged = match (known.scale.as_int(), term.scale.as_int()) {
                (Some(a), Some(b)) if known.is_same_digit(&term) => {
                    Some(Term { scale: (a + b).into(), ..term.clone() })
                }
                _ => known.joined(&term).or_else(|| term.joined(known)),
            };
            if let Some(merged) = merged {
                // The merged term keeps its place among the others, which is how TVM prints it.
                let later = self.terms.split_off(at).into_iter().skip(1);
                return [merged].into_iter().chain(later).try_fold(self, Sum::with);
            }
        }
        self.terms.extend((term.scale.constant != 0).then_some(term));
        Some(self)
    }

    pub fn times(mut self, factor: &Size) -> Option<Sum> {
        self.offset = match (factor.as_int(), self.offset.as_constant()) {
            (Some(factor), _) => self.offset.times(factor)?,
            (_, Some(0)) => self.offset,
            _ => Linear::of(&(self.offset.to_expr(DType::INT64) * factor.to_expr(DType::INT64))),
        };
        self.terms.iter_mut().for_each(|term| term.scale = term.scale.times(factor));
        self.terms.retain(|term| term.scale.constant != 0);
        self.terms.iter().all(|term| term.scale.constant.unsigned_abs() <= u64::MAX.into()).then_some(self)
    }

    fn as_term(&self) -> Option<&Term> {
        if let ([term], Some(0)) = (&self.terms[..], self.offset.as_constant()) { Some(term) } else { None }
    }

    fn is_below(&self, bound: &Size) -> bool {
        self.extent().is_some_and(|extent| extent.is_at_most(bound))
    }

    /// The quotient by a positive size, rounded down.
    pub fn quotient(self, divisor: &Size) -> Sum {
        if divisor.is_one() {
            return self;
        }
        if self.is_below(divisor) {
            return Sum::default();
        }
        let own = self.as_term().and_then(|term| match term.scale.over(divisor) {
            Some(scale) => Some(Term { scale, ..term.clone() }),
            None => {
                let by = divisor.over(&term.scale).filter(|by| by.constant > 0)?;
                let modulus = term.modulus.as_ref().map_or(Some(None), |modulus| modulus.over(&by).map(Some))?;
                Some(Term { lower: term.lower.times(&by), modulus, scale: Size::ONE, source: term.source.clone() })
            }
        });
        own.unwrap_or_else(|| Term { lower: divisor.clone(), ..Term::whole(Source::Sum(self.into(), None)) }).into()
    }

    /// The remainder by a positive size.
    pub fn remainder(self, divisor: &Size) -> Sum {
        if divisor.is_one() || self.as_term().is_some_and(|term| term.scale.over(divisor).is_some()) {
            return Sum::default();
        }
        if self.is_below(divisor) {
            return self;
        }
        let own = self.as_term().and_then(|term| {
            let by = divisor.over(&term.scale).filter(|by| by.constant > 0)?;
            let divides = term.modulus.as_ref().is_none_or(|modulus| modulus.over(&by).is_some());
            divides.then(|| Term { modulus: Some(by), ..term.clone() })
        });
        own.unwrap_or_else(|| Term { modulus: Some(divisor.clone()), ..Term::whole(Source::Sum(self.into(), None)) })
            .into()
    }

    pub fn to_expr(&self, dtype: DType) -> Expr {
        let digit = |term: &Term| build::cast(term.digit(term.source.to_expr(term.source.widened(dtype))), dtype);
        let scaled = |term: &Term| digit(term) * term.scale.abs().to_expr(dtype);
        let (added, taken): (Vec<&Term>, Vec<&Term>) = self.terms.iter().partition(|term| term.scale.constant > 0);
        let fixed = Linear { constant: 0, ..self.offset.clone() }.to_expr(dtype);
        let sum = added.into_iter().fold(fixed, |sum, term| sum + scaled(term)) + self.offset.constant.max(0);
        taken.into_iter().fold(sum, |sum, term| sum - scaled(term)) - (-self.offset.constant).max(0)
    }
}
