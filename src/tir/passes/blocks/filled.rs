//! Whether some loops write every element of a box, with no gaps.

use crate::tir::analysis::evaluate::{combinations, evaluate};
use crate::tir::arith::{Extent, Linear};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use rustc_hash::FxHashSet;

/// The most iterations that are tried one by one.
const MAX_TRIED: usize = 1 << 17;

/// The box that `indices` fill as `loops` run, where all of `clauses` hold. The loops must not
/// depend on one another, and the indices and clauses must name no other variable.
pub fn filled(indices: &[Linear], clauses: &[Expr], loops: &[(Var, Range)], fuel: &mut usize) -> Option<Vec<Extent>> {
    let atoms = || indices.iter().flat_map(|index| &index.terms).map(|term| &term.0).chain(clauses);
    let is_alone = |var: &Var| atoms().filter(|atom| uses_var(atom, |used| used == var)).count() == 1;
    let own_loop = |atom: &Expr| loops.iter().find(|(var, _)| atom.as_var() == Some(var) && is_alone(var));
    let simple = |index: &Linear| {
        let terms = index.terms.iter().map(|(atom, scale)| Some((&own_loop(atom)?.1, *scale)));
        contiguous(terms.collect::<Option<_>>()?)
    };
    let mut extents: Vec<Option<Extent>> = indices.iter().map(simple).collect();
    let rest: Vec<&Linear> = indices.iter().zip(&extents).filter(|pair| pair.1.is_none()).map(|pair| pair.0).collect();
    let mut tried = by_trying(&rest, clauses, loops, fuel)?.into_iter();
    extents.iter_mut().map(|extent| extent.take().or_else(|| tried.next())).collect()
}

/// What a sum of multiples of loops' variables covers, if each step is no more than the smaller ones reach.
fn contiguous(mut terms: Vec<(&Range, i128)>) -> Option<Extent> {
    terms.sort_by_key(|(_, scale)| scale.abs());
    let mut sum = Extent { first: Linear::constant(0), last: Linear::constant(0) };
    for (range, scale) in terms {
        sum.last.distance_from(&sum.first).filter(|reach| scale.abs() <= reach + 1)?;
        let (first, last) = (Linear::of(&range.min), Linear::of(&range.end()).shifted(-1)?);
        let (low, high) = if scale > 0 { (first, last) } else { (last, first) };
        sum = Extent { first: sum.first.plus(&low, scale)?, last: sum.last.plus(&high, scale)? };
    }
    Some(sum)
}

fn by_trying(indices: &[&Linear], clauses: &[Expr], loops: &[(Var, Range)], fuel: &mut usize) -> Option<Vec<Extent>> {
    let atoms = || indices.iter().flat_map(|index| &index.terms).map(|term| &term.0).chain(clauses);
    let (mut vars, mut ranges, mut count) = (Vec::new(), Vec::new(), 1usize);
    for (var, range) in loops.iter().filter(|(var, _)| atoms().any(|atom| uses_var(atom, |used| used == var))) {
        let (min, extent) = (range.min.as_int()?, range.extent.as_int()?);
        count = count.checked_mul(extent.try_into().ok()?).filter(|&count| count <= MAX_TRIED)?;
        vars.push(var.clone());
        ranges.push(min..min + extent);
    }
    *fuel = fuel.checked_sub(count * atoms().map(|atom| atom.size as usize).sum::<usize>())?;
    let mut elements = FxHashSet::<Vec<i128>>::default();
    for values in combinations(&ranges) {
        let values: Vec<_> = vars.iter().cloned().zip(values).collect();
        let add =
            |sum: i128, (atom, scale): &(Expr, i128)| sum.checked_add(evaluate(atom, &values)?.checked_mul(*scale)?);
        if clauses.iter().try_fold(true, |all, clause| Some(all && evaluate(clause, &values)? != 0))? {
            elements.insert(indices.iter().map(|index| index.terms.iter().try_fold(0, add)).collect::<Option<_>>()?);
        }
    }
    let (mut extents, mut volume) = (Vec::new(), 1i128);
    for dimension in 0..indices.len() {
        let values = || elements.iter().map(|element| element[dimension]);
        let (first, last) = (values().min()?, values().max()?);
        volume = volume.checked_mul(last.checked_sub(first)? + 1)?;
        extents.push(Extent { first: Linear::constant(first), last: Linear::constant(last) });
    }
    (volume == elements.len() as i128).then_some(extents)
}
