//! Compares the results of two runs, and keeps track of those that show nothing.

use super::{Module, Results, Sample};
use crate::base::scalar::Scalar;
use crate::base::text::listed;
use crate::base::{DType, Tensor};
use crate::tir::visit::for_each_expr;
use indexmap::IndexMap;

/// How far a float may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    Exact,
    /// As far as rounding in its own type would take it.
    Rounding,
    /// As far as rounding to 16 bits would, whatever its own type.
    HalfRounding,
}

impl Tolerance {
    /// For a change in how `module` rounds. A value that was once a half float stays no more precise than one.
    pub fn of(module: &Module) -> Tolerance {
        let mut has_halves = false;
        let mut note = |dtype: DType| has_halves |= dtype.is_float() && dtype.bits < 32;
        module.tir.functions.iter().for_each(|function| for_each_expr(&function.body, |expr| note(expr.dtype)));
        let nodes = module.defs.iter().flat_map(|def| def.graph.nodes());
        nodes.filter_map(|node| node.ty.as_tensor()).for_each(|tensor| note(tensor.dtype));
        if has_halves { Tolerance::HalfRounding } else { Tolerance::Rounding }
    }

    /// As a part of the largest value in a tensor of this type.
    fn share(self, dtype: DType) -> f64 {
        match self {
            Tolerance::Exact => 0.0,
            Tolerance::Rounding if dtype.bits >= 32 => 1e-3,
            _ => 2e-2,
        }
    }
}

/// The error names the first element that differs.
pub fn compare(before: &Results, after: &Results, tolerance: Tolerance) -> Result<(), String> {
    compare_where(before, after, tolerance, |_| true)
}

/// As [`compare`], for two runs on `sample`. Large values may overflow, and what comes of that depends on the order of
/// the arithmetic, so a change in rounding is judged only where the earlier result is finite.
pub fn compare_on(sample: &Sample, before: &Results, after: &Results, tolerance: Tolerance) -> Result<(), String> {
    let may_overflow = sample.is_wide() && tolerance != Tolerance::Exact;
    compare_where(before, after, tolerance, |old| old.is_finite() || !may_overflow)
}

fn compare_where(
    before: &Results,
    after: &Results,
    tolerance: Tolerance,
    counts: impl Fn(f64) -> bool,
) -> Result<(), String> {
    if before.len() != after.len() {
        return Err("it has another number of tensors".to_owned());
    }
    for ((name, old), (new_name, new)) in before.iter().zip(after) {
        if (name, old.dtype(), old.shape()) != (new_name, new.dtype(), new.shape()) {
            return Err(format!(
                "`{name}`, a {} {:?}, is now `{new_name}`, a {} {:?}",
                old.dtype(),
                old.shape(),
                new.dtype(),
                new.shape()
            ));
        }
        if let Some(position) = differing(old, new, tolerance, &counts).next() {
            return Err(format!(
                "`{name}{:?}` was {} and is now {}",
                element(old, position),
                old.get(position),
                new.get(position)
            ));
        }
    }
    Ok(())
}

/// The indices of the element at a position.
pub(super) fn element(tensor: &Tensor, position: usize) -> Vec<usize> {
    let shape = tensor.shape();
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

/// The positions at which two tensors of one type and shape differ, among those whose old value `counts`.
fn differing(
    old: &Tensor,
    new: &Tensor,
    tolerance: Tolerance,
    counts: impl Fn(f64) -> bool,
) -> impl Iterator<Item = usize> {
    let largest = old.scalars().map(|value| value.as_f64().abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
    let allowed = largest * tolerance.share(old.dtype());
    let agree = move |pair: (Scalar, Scalar)| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= allowed || !counts(a)
        }
        (a, b) => a == b,
    };
    old.scalars().zip(new.scalars()).zip(0..).filter(move |(pair, _)| !agree(*pair)).map(|(_, position)| position)
}

/// Says how a result differs from the one that was saved, with its worst element.
pub fn compare_with_saved(name: &str, saved: &Tensor, found: &Tensor, tolerance: Tolerance) -> Option<String> {
    if (saved.dtype(), saved.shape()) != (found.dtype(), found.shape()) {
        let [saved, found] =
            [saved, found].map(|own| format!("{} {}", own.dtype(), crate::runtime::view::tuple(own.shape())));
        return Some(format!("`{name}` is {found}, but {saved} was expected"));
    }
    // A NaN on one side only is the worst of all, and `total_cmp` puts it last.
    let error = |position: &usize| (saved.get(*position).as_f64() - found.get(*position).as_f64()).abs();
    let wrong = Vec::from_iter(differing(saved, found, tolerance, |_| true));
    let worst = *wrong.iter().rev().max_by(|a, b| error(a).total_cmp(&error(b)))?;
    let (at, [expected, value]) = (element(saved, worst), [saved, found].map(|own| own.get(worst)));
    Some(format!(
        "`{name}{at:?}` is {value}, but {expected} was expected; it is the worst of {} in {} that differ",
        wrong.len(),
        saved.count()
    ))
}

fn has_number(tensor: &Tensor) -> bool {
    tensor.count() == 0 || tensor.scalars().any(|value| !value.as_f64().is_nan())
}

/// Whether there is anything to compare: NaN equals NaN, whatever was done on the way to it.
pub(super) fn shows_a_number(results: &Results) -> bool {
    results.is_empty() || results.iter().any(|(_, tensor)| has_number(tensor))
}

/// What some runs of one function have given to compare. NaN equals NaN whatever was done on the way to it.
#[derive(Default)]
pub struct Coverage {
    /// For each result, whether any run has given it an element that is not NaN.
    has_number: IndexMap<String, bool>,
    /// Whether any run has given such a result that was not just an input, left as it was.
    has_evidence: bool,
}

impl Coverage {
    pub fn add(&mut self, module: &Module, entry: &str, sample: &Sample, results: &Results) {
        let has_number: Vec<bool> = results.iter().map(|(_, tensor)| has_number(tensor)).collect();
        let inputs = if has_number.contains(&false) { sample.buffers(module, entry) } else { Default::default() };
        self.has_evidence |= results.is_empty();
        for ((name, tensor), has_number) in results.iter().zip(has_number) {
            *self.has_number.entry(name.clone()).or_default() |= has_number;
            self.has_evidence |= has_number && inputs.get(name) != Some(tensor);
        }
    }

    pub fn has_evidence(&self) -> bool {
        self.has_evidence
    }

    /// The start of a sentence about the results that were NaN throughout in every run, if there are any.
    pub fn gap(&self) -> Option<String> {
        let names: Vec<&String> =
            self.has_number.iter().filter(|(_, has)| !**has).map(|(name, _)| name).take(8).collect();
        (!names.is_empty()).then(|| format!("every element of {} is NaN", listed(names, "and")))
    }
}
