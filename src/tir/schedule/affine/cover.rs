//! Whether the values of some sums fill a box.

use super::sum::{Source, Term};
use super::{Size, Sum};

/// How many values each sum has, if together they take every combination of those, from their offsets up.
///
/// `is_at_most` compares symbolic sizes.
pub fn box_extents(sums: &[Sum], is_at_most: &mut dyn FnMut(&Size, &Size) -> bool) -> Option<Vec<Size>> {
    let mut digits: Vec<&Term> = sums.iter().flat_map(|sum| &sum.terms).collect();
    let mut at = 0;
    while let Some(&term) = digits.get(at) {
        if digits[..at].iter().all(|earlier| earlier.source != term.source)
            && let Source::Sum(sum, limit) = &term.source
        {
            let own = dense_extent(sum).filter(|_| sum.offset.as_constant() == Some(0))?;
            let is_reached = |limit: &Size| own.is_at_most(limit) || limit.is_at_most(&own) || is_at_most(limit, &own);
            limit.as_ref().is_none_or(is_reached).then_some(())?;
            digits.extend(&sum.terms);
        }
        at += 1;
    }
    let is_free = |(at, term): (usize, &&Term)| {
        digits[..at].iter().filter(|other| other.source == term.source).all(|other| are_independent(term, other))
    };
    digits.iter().enumerate().all(is_free).then(|| sums.iter().map(dense_extent).collect())?
}

/// Whether two digits of one source take every pair of their values.
fn are_independent(a: &Term, b: &Term) -> bool {
    let (low, high) = if a.lower.rank() <= b.lower.rank() { (a, b) } else { (b, a) };
    let is_apart = low.modulus.as_ref().is_some_and(|modulus| high.lower.over(&low.lower.times(modulus)).is_some());
    let is_whole = |all: Size| {
        all.over(&high.lower).is_some() || high.modulus.as_ref().is_some_and(|by| high.lower.times(by).is_at_most(&all))
    };
    is_apart && high.source.extent().is_some_and(is_whole)
}

/// How many values the terms add up to, if they leave no gaps.
fn dense_extent(sum: &Sum) -> Option<Size> {
    let mut terms: Vec<&Term> = sum.terms.iter().collect();
    terms.sort_by_key(|term| term.scale.rank());
    terms.into_iter().try_fold(Size::ONE, |reach, term| {
        let extent = term.extent()?;
        // A remainder has all its values only if its source has as many.
        let is_full = |all: Size| {
            let all_of = |modulus: &Size| all.over(&term.lower.times(modulus)).is_some();
            all.as_int().and(term.lower.as_int()).and(extent.as_int()).is_some()
                || term.modulus.as_ref().is_none_or(all_of)
        };
        term.source.extent().is_some_and(is_full).then_some(())?;
        match (reach.as_int(), term.scale.as_int(), extent.as_int()) {
            (.., Some(1)) => Some(reach),
            (Some(reach), Some(scale), Some(extent)) if (1..=reach).contains(&scale) => {
                Some(reach.checked_add(scale.checked_mul(extent - 1)?)?.into())
            }
            _ => (term.scale == reach).then(|| reach.times(&extent)),
        }
    })
}
