//! The one index that stands for several.

use crate::base::DType;
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::ir::*;

/// The position of the element at `indices`, which are scalars, computed in at least `dtype`.
pub fn position(indices: &[Expr], shape: &[Expr], strides: &[Expr], dtype: DType) -> Expr {
    let mut analyzer = Analyzer::default();
    let widened = |value: &Expr| build::cast(value.clone(), build::common_type(value.dtype, dtype).unwrap_or(dtype));
    let mut dimensions = indices.iter().zip(shape).map(|(index, size)| (widened(index), widened(size)));
    let sum = if strides.is_empty() {
        let Some((mut sum, mut inner)) = dimensions.next_back() else { return Expr::int(0, dtype) };
        for (index, size) in dimensions.rev() {
            sum = rejoined(&index, &sum, &inner).unwrap_or_else(|| index * inner.clone() + sum);
            inner = inner * size;
        }
        sum
    } else {
        dimensions.zip(strides).fold(Expr::int(0, dtype), |sum, ((index, _), stride)| sum + index * stride.clone())
    };
    let mut sum = analyzer.simplify(&sum);
    // Each round removes a division, and there are rarely more than one for each index.
    for _ in indices {
        let Some(shorter) = without_a_division(&sum) else { break };
        sum = analyzer.simplify(&shorter);
    }
    sum
}

fn operands(expr: &Expr, wanted: BinOp) -> Option<(&Expr, &Expr)> {
    match &expr.kind {
        ExprKind::Binary(op, a, b) if *op == wanted => Some((a, b)),
        _ => None,
    }
}

/// `high * size + low`, if those are the quotient and the remainder of one number by a symbolic size.
fn rejoined(high: &Expr, low: &Expr, size: &Expr) -> Option<Expr> {
    let ((whole, divisor), (same, modulus)) = (operands(high, BinOp::FloorDiv)?, operands(low, BinOp::FloorMod)?);
    let is_size = |other: &Expr| {
        let [mut own, mut others] = [size, other].map(|product| factors(&Analyzer::default().simplify(product)));
        own.retain(|factor| others.iter().position(|each| each == factor).map(|at| others.swap_remove(at)).is_none());
        own.is_empty().then_some(others.is_empty())
    };
    // A remainder by a multiple of the size leaves the remainder by the size as it is.
    let is_reduced = operands(whole, BinOp::FloorMod).is_some_and(|(inner, by)| inner == same && is_size(by).is_some());
    let fits = size.as_int().is_none() && is_size(divisor)? && is_size(modulus)? && (whole == same || is_reduced);
    fits.then(|| whole.clone())
}

fn factors(product: &Expr) -> Vec<Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![product]);
    while let Some(part) = pending.pop() {
        match operands(part, BinOp::Mul) {
            Some((a, b)) => pending.extend([a, b]),
            None => found.push(part.clone()),
        }
    }
    found
}

/// `sum` with one `a // c * c + b % c` as `a`, where `a` and `b` differ by a multiple of `c`.
fn without_a_division(sum: &Expr) -> Option<Expr> {
    let form = Linear::of(sum);
    let mut pairs = form.terms.iter().flat_map(|high| form.terms.iter().map(move |low| (high, low)));
    pairs.find_map(|((high, high_scale), (low, scale))| {
        let ((whole, divisor), (other, modulus)) = (operands(high, BinOp::FloorDiv)?, operands(low, BinOp::FloorMod)?);
        let by = divisor
            .as_int()
            .filter(|&by| by > 0 && divisor == modulus && by.checked_mul(*scale) == Some(*high_scale))?;
        let difference = Linear::of(whole).plus(&Linear::of(other), -1)?;
        difference
            .terms
            .iter()
            .map(|term| term.1)
            .chain([difference.constant])
            .all(|part| part % by == 0)
            .then_some(())?;
        let rest = form.clone().plus(&Linear::atom(high), -high_scale)?.plus(&Linear::atom(low), -scale)?;
        Some(rest.plus(&Linear::of(whole), *scale)?.to_expr(sum.dtype))
    })
}

/// `index` with each term that one of `clauses` bounds from below counted from that bound.
///
/// Under the test that guards a padded read, no term is then negative.
pub fn counted_from_bounds(index: &Expr, clauses: &[Expr]) -> Option<Expr> {
    let bound = |atom: &Expr| {
        let lower = clauses.iter().filter_map(|clause| operands(clause, BinOp::Le)).filter(|(_, of)| *of == atom);
        lower.filter_map(|(least, _)| least.as_int()).max().unwrap_or(0).max(0)
    };
    let form = Linear::of(index);
    if form.terms.iter().all(|(atom, _)| bound(atom) == 0) || form.terms.iter().any(|(_, scale)| *scale < 0) {
        return None;
    }
    let add_shift = |sum: i128, (atom, scale): &(Expr, i128)| sum.checked_add(bound(atom).checked_mul(*scale)?);
    let rest =
        form.terms.iter().try_fold(form.constant, add_shift).filter(|rest| index.dtype.int_range().contains(rest))?;
    let sum = form.terms.iter().map(|(atom, scale)| (atom.clone() - bound(atom)) * *scale).reduce(|a, b| a + b)?;
    Some(if rest < 0 { sum - -rest } else { sum + rest })
}
