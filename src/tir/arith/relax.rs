//! The values that an index takes as some variables run over their ranges, in terms of the others.

use super::Linear;
use crate::base::scalar::floor_div;
use crate::base::{DType, with_stack};
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, ExprKind, Range, Var};
use crate::tir::visit::uses_var;
use rustc_hash::FxHashMap;
use std::cell::Cell;

/// The integers from `first` to `last`, both included.
#[derive(Clone, Debug)]
pub struct Extent {
    pub first: Linear,
    pub last: Linear,
}

/// The variables that vary. One that maps to `None` may have any value.
pub type Domains = FxHashMap<Var, Option<Extent>>;

impl Extent {
    fn point(value: Linear) -> Extent {
        Extent { first: value.clone(), last: value }
    }

    /// What `range` covers for all values of the variables in `domains`.
    pub fn of_range(range: &Range, domains: &Domains) -> Option<Extent> {
        let start = relax(&range.min, domains)?;
        let last = start.last.plus(&relax(&range.extent, domains)?.last, 1)?.shifted(-1)?;
        Some(Extent { first: start.first, last })
    }

    /// An extent that covers both, with a `min` or `max` where their order is not known.
    pub fn union(&self, other: &Extent, dtype: DType) -> Extent {
        Extent {
            first: extreme(BinOp::Min, &self.first, &other.first, dtype),
            last: extreme(BinOp::Max, &self.last, &other.last, dtype),
        }
    }

    pub fn to_range(&self, dtype: DType) -> Option<Range> {
        let extent = self.last.clone().plus(&self.first, -1)?.shifted(1)?;
        Some(Range { min: self.first.to_expr(dtype), extent: extent.to_expr(dtype) })
    }
}

fn extreme(op: BinOp, a: &Linear, b: &Linear, dtype: DType) -> Linear {
    match a.distance_from(b) {
        Some(distance) => if (distance <= 0) == (op == BinOp::Min) { a } else { b }.clone(),
        None => Linear::atom(&build::binary(op, a.to_expr(dtype), b.to_expr(dtype))),
    }
}

/// An extent that holds every value of `index`, and names none of the variables in `domains`.
fn relax(index: &Expr, domains: &Domains) -> Option<Extent> {
    relax_given(index, domains, &[])
}

/// The extent of `index` over only those values of the variables at which none of `facts` is negative.
pub fn relax_given(index: &Expr, domains: &Domains, facts: &[Linear]) -> Option<Extent> {
    Relaxer { domains, facts, fuel: Cell::new(200) }.index(index, u32::MAX)
}

const MAX_SIZE: u32 = 1000;

struct Relaxer<'r> {
    domains: &'r Domains,
    facts: &'r [Linear],
    /// How many more times a fact may be tried.
    fuel: Cell<u32>,
}

impl Relaxer<'_> {
    fn varies(&self, atom: &Expr) -> bool {
        !atom.dtype.is_scalar() || uses_var(atom, |var| self.domains.contains_key(var))
    }

    /// It uses only facts whose varying atoms are smaller than `within`, so that none leads back to itself.
    fn index(&self, index: &Expr, within: u32) -> Option<Extent> {
        if index.size > MAX_SIZE {
            return None;
        }
        let form = Linear::of(index);
        let mut extent = self.term_by_term(&form)?;
        let is_usable = |fact: &&Linear| fact.terms.iter().all(|(atom, _)| atom.size < within || !self.varies(atom));
        for fact in self.facts.iter().filter(is_usable) {
            match self.bound(&form, fact) {
                Some((BinOp::Le, last)) if last.distance_from(&extent.last).is_some_and(|by| by < 0) => {
                    extent.last = last
                }
                Some((BinOp::Ge, first)) if first.distance_from(&extent.first).is_some_and(|by| by > 0) => {
                    extent.first = first
                }
                _ => {}
            }
        }
        Some(extent)
    }

    /// What `form` is at most or at least, by cancelling one of its varying atoms against `fact`.
    fn bound(&self, form: &Linear, fact: &Linear) -> Option<(BinOp, Linear)> {
        let mut shared = form.terms.iter().filter_map(|(atom, own)| Some((atom, *own, fact.coefficient(atom)?)));
        let (atom, own, other) = shared.find(|(atom, ..)| self.varies(atom))?;
        self.fuel.set(self.fuel.get().checked_sub(1)?);
        let (scale, dtype) = (other.abs(), atom.dtype.element());
        let rest = self.term_by_term(&form.times(scale)?.plus(fact, -own * other.signum())?)?;
        Some(match own.signum() == other.signum() {
            true => (BinOp::Ge, divide(&rest.first.shifted(scale - 1)?, scale, dtype)),
            false => (BinOp::Le, divide(&rest.last, scale, dtype)),
        })
    }

    fn term_by_term(&self, form: &Linear) -> Option<Extent> {
        let mut sum = Extent::point(Linear::constant(form.constant));
        for (atom, coefficient) in &form.terms {
            let Extent { first, last } = with_stack(|| self.atom(atom))?;
            let (low, high) = if *coefficient > 0 { (first, last) } else { (last, first) };
            sum = Extent { first: sum.first.plus(&low, *coefficient)?, last: sum.last.plus(&high, *coefficient)? };
        }
        sum.first.terms.iter().chain(&sum.last.terms).all(|(atom, _)| atom.size <= MAX_SIZE).then_some(sum)
    }

    fn atom(&self, atom: &Expr) -> Option<Extent> {
        let relax = |part: &Expr| self.index(part, atom.size);
        let dtype = atom.dtype.element();
        if !self.varies(atom) {
            return Some(Extent::point(Linear::atom(atom)));
        }
        match &atom.kind {
            ExprKind::Var(var) => self.domains.get(var)?.clone(),
            ExprKind::Broadcast(inner) => relax(inner),
            ExprKind::Cast(inner) if inner.dtype.class == dtype.class && inner.dtype.bits <= dtype.bits => relax(inner),
            ExprKind::Ramp { base, stride } if !atom.dtype.lanes.scalable => {
                let start = relax(base)?;
                let reach = stride.as_int()? * (i128::from(atom.dtype.lanes.count) - 1);
                Some(Extent { first: start.first.shifted(reach.min(0))?, last: start.last.shifted(reach.max(0))? })
            }
            ExprKind::Select { then, otherwise, .. } => Some(relax(then)?.union(&relax(otherwise)?, dtype)),
            ExprKind::Binary(op @ (BinOp::Min | BinOp::Max), a, b) => {
                let (a, b) = (relax(a)?, relax(b)?);
                Some(Extent {
                    first: extreme(*op, &a.first, &b.first, dtype),
                    last: extreme(*op, &a.last, &b.last, dtype),
                })
            }
            ExprKind::Binary(BinOp::FloorDiv, a, b) => {
                let divisor = b.as_int().filter(|&divisor| divisor > 0)?;
                let Extent { first, last } = relax(a)?;
                Some(Extent { first: divide(&first, divisor, dtype), last: divide(&last, divisor, dtype) })
            }
            ExprKind::Binary(BinOp::FloorMod, a, b) => {
                let divisor = b.as_int().filter(|&divisor| divisor > 0)?;
                let within_one_period = relax(a).and_then(|Extent { first, last }| {
                    let period = divide(&first, divisor, dtype);
                    divide(&last, divisor, dtype).distance_from(&period).filter(|&distance| distance == 0)?;
                    Some(Extent { first: first.plus(&period, -divisor)?, last: last.plus(&period, -divisor)? })
                });
                Some(
                    within_one_period
                        .unwrap_or(Extent { first: Linear::constant(0), last: Linear::constant(divisor - 1) }),
                )
            }
            _ => None,
        }
    }
}

fn divide(value: &Linear, divisor: i128, dtype: DType) -> Linear {
    if value.terms.iter().any(|(_, coefficient)| coefficient % divisor != 0) {
        return Linear::atom(&build::binary(BinOp::FloorDiv, value.to_expr(dtype), Expr::int(divisor, dtype)));
    }
    let terms = value.terms.iter().map(|(atom, coefficient)| (atom.clone(), coefficient / divisor)).collect();
    Linear { terms, constant: floor_div(value.constant, divisor) }
}
