//! Arithmetic on dimensions, and conditions on them.
//!
//! A result is `?` if an operand is `?` or a symbol, and a condition on one of those is taken to hold. A known result
//! is wide if any operand is.

use super::OpError;
use super::call::Result;
use crate::base::Code;
use crate::relay::ty::{Condition, Dim, Size};
use std::fmt;

/// Shows a shape in a message.
pub struct Shape<'a>(pub &'a [Dim]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // The variables of 64 bits are those of Relax, which the user has named. A kernel's own have 32.
        let is_made_up = |var: &crate::tir::ir::Var| var.dtype().bits < 64;
        let shown = |dim: &Dim| match dim {
            Dim::Expr(size) if size.size <= 16 && !crate::tir::visit::uses_var(size, is_made_up) => {
                crate::tir::print::expr(size)
            }
            dim => narrow(dim).to_string(),
        };
        let sizes: Vec<String> = self.0.iter().map(shown).collect();
        write!(f, "({})", sizes.join(", "))
    }
}

pub fn is_wide(dim: &Dim) -> bool {
    match dim {
        Dim::Known { wide, .. } => *wide,
        Dim::Symbol(symbol) => symbol.dtype.bits == 64,
        Dim::Any | Dim::Expr(_) => false,
    }
}

/// The same size, in 32 bits if it fits.
pub fn narrow(dim: &Dim) -> Dim {
    dim.known().map_or_else(|| dim.clone(), Dim::from)
}

pub fn combine(a: &Dim, b: &Dim, compute: impl FnOnce(Size, Size) -> Size) -> Result<Dim> {
    let Some((x, y)) = a.size().zip(b.size()) else { return Ok(Dim::Any) };
    let exact = match compute(x, y) {
        Size::Known(exact) => exact,
        Size::Open(expr) => return Ok(Dim::Expr(expr)),
    };
    let size = i64::try_from(exact)
        .map_err(|_| OpError::new(Code::LimitExceeded, &[], format!("a size of {exact} does not fit in 64 bits")))?;
    Ok(Dim::Known { size, wide: is_wide(a) || is_wide(b) || is_wide(&size.into()) })
}

pub fn map(dim: &Dim, compute: impl FnOnce(Size) -> Size) -> Result<Dim> {
    combine(dim, dim, |size, _| compute(size))
}

pub fn compare(a: &Dim, b: &Dim, test: impl FnOnce(Size, Size) -> Condition) -> Condition {
    a.size().zip(b.size()).map_or(true.into(), |(a, b)| test(a, b))
}

pub fn equal(a: &Dim, b: &Dim) -> Condition {
    compare(a, b, |a, b| a.equals(b))
}

pub fn all_equal(a: &[Dim], b: &[Dim]) -> Condition {
    Condition::from(a.len() == b.len()) & Condition::all(a.iter().zip(b).map(|(a, b)| equal(a, b)))
}

pub fn is_one(dim: &Dim) -> Condition {
    equal(dim, &1.into())
}

pub fn at_least(dim: &Dim, least: i64) -> Condition {
    compare(dim, &least.into(), |size, least| size.at_least(least))
}

/// `parts` is positive.
pub fn is_multiple(dim: &Dim, parts: i64) -> Condition {
    compare(dim, &parts.into(), |size, parts| size.floor_mod(parts).equals(0))
}

pub fn times(a: &Dim, b: &Dim) -> Result<Dim> {
    match (a, b) {
        (Dim::Symbol(_), one) if one.known() == Some(1) => Ok(a.clone()),
        (one, Dim::Symbol(_)) if one.known() == Some(1) => Ok(b.clone()),
        _ => combine(a, b, |a, b| a * b),
    }
}

pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Result<Dim> {
    dims.into_iter().try_fold(Dim::from(1), |product, dim| times(&product, dim))
}

/// `dim / parts`, rounded down. `parts` is positive.
pub fn divide(dim: &Dim, parts: i64) -> Result<Dim> {
    if parts == 1 { Ok(dim.clone()) } else { map(dim, |size| size.floor_div(i128::from(parts))) }
}

/// The more exact of two dimensions that are the same size.
pub fn unify(a: &Dim, b: &Dim) -> Dim {
    let second = matches!((a, b), (Dim::Any, _) | (Dim::Symbol(_) | Dim::Expr(_), Dim::Known { .. }));
    if second { b } else { a }.clone()
}

/// The shape that both stretch to by NumPy's rule, and the condition on which they do.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> (Vec<Dim>, Condition) {
    let from_end = |shape: &[Dim], back: usize| shape.len().checked_sub(back).map(|axis| shape[axis].clone());
    let stretch = |back| match (from_end(a, back), from_end(b, back)) {
        (Some(a), Some(b)) if a.known() == Some(1) => Some(b),
        (Some(a), Some(b)) if b.known() == Some(1) => Some(a),
        // Either of them may turn out to be 1.
        (Some(a @ Dim::Symbol(_)), Some(b @ Dim::Symbol(_))) if a != b => Some(Dim::Any),
        (Some(Dim::Symbol(own)), Some(Dim::Any)) | (Some(Dim::Any), Some(Dim::Symbol(own))) if own.is_exact => {
            Some(Dim::Any)
        }
        (Some(Dim::Expr(a)), Some(Dim::Expr(b))) => Some(Dim::from(&Size::Open(a).broadcast(&Size::Open(b)))),
        (Some(a), Some(b)) => Some(unify(&a, &b)),
        (a, b) => a.or(b),
    };
    let fits = a.iter().rev().zip(b.iter().rev()).map(|(a, b)| equal(a, b) | is_one(a) | is_one(b));
    ((1..=a.len().max(b.len())).rev().filter_map(stretch).collect(), Condition::all(fits))
}

pub fn stretches_to(from: &[Dim], to: &[Dim]) -> Condition {
    let fits = from.iter().rev().zip(to.iter().rev()).map(|(from, to)| equal(from, to) | is_one(from));
    Condition::from(from.len() <= to.len()) & Condition::all(fits)
}
