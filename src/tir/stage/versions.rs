//! Several versions of a kernel's body, among which its open sizes choose when it runs.
//!
//! Some choices of a schedule depend on a size: a product of few rows does not repay rearranging its weight, for one.
//! If that size is open, the group is lowered once for each answer. Each version is right wherever its condition
//! holds, and the last has no condition.

use crate::tir::size::{Condition, Size};

/// A special case that has a faster schedule than the general one.
#[derive(Clone, Copy)]
pub enum Case {
    /// No open size of a broadcast's operand is stretched. Its elements can then be loaded as vectors, and a reduction
    /// that gives the operand can have the broadcast in its epilogue.
    Unstretched,
    /// The first matrix of a product has few rows.
    FewRows,
    /// A reduction has enough adjacent terms to share among the threads of a block.
    LongRows,
    /// A reduction has so many terms, and so few results, that it is cut into parts for several threads or blocks.
    FewLongSums,
}

/// A set of cases, with a bit for each.
type Cases = u8;
const ALL: Cases = (1 << 4) - 1;

/// The cases that one version of a kernel is for.
pub struct Version {
    /// The cases that it takes to apply, wherever open sizes decide that.
    presumed: Cases,
    /// The cases that the lowering has asked about, and that open sizes decide.
    asked: Cases,
    /// What the sizes must meet for the presumed cases to apply.
    condition: Condition,
    /// Sets of sizes that are written differently, but are equal whenever that condition holds.
    equal_sizes: Vec<Vec<Size>>,
}

impl Version {
    /// The one that presumes nothing, and so is right for all sizes.
    pub fn general() -> Version {
        Version { presumed: 0, asked: 0, condition: true.into(), equal_sizes: Vec::new() }
    }

    /// Whether to schedule for `case`, which applies if `condition` holds.
    pub fn is_for(&mut self, case: Case, condition: Condition) -> bool {
        condition.known().unwrap_or_else(|| {
            self.asked |= 1 << case as u8;
            let is_presumed = self.presumed & 1 << case as u8 != 0;
            if is_presumed {
                self.condition = self.condition.clone() & condition;
            }
            is_presumed
        })
    }

    /// Whether to schedule for an operand whose size `own` needs no stretching to be the size `result`.
    pub fn is_unstretched(&mut self, own: &Size, result: &Size) -> bool {
        let is_unstretched = self.is_for(Case::Unstretched, own.equals(result));
        if is_unstretched && !self.are_equal(own, result) {
            let joined = self.equal_sizes.extract_if(.., |set| set.contains(own) || set.contains(result)).flatten();
            let joined = joined.chain([own.clone(), result.clone()]).collect();
            self.equal_sizes.push(joined);
        }
        is_unstretched
    }

    /// Whether two sizes are known to be equal wherever this version runs.
    pub fn are_equal(&self, a: &Size, b: &Size) -> bool {
        a == b || self.equal_sizes.iter().any(|set| set.contains(a) && set.contains(b))
    }
}

/// Calls `lower` for each version that differs, and gives each result with its condition. The first whose condition
/// holds is the one to run. `lower` gives back the version that it was given.
pub fn each<T, E>(mut lower: impl FnMut(Version) -> Result<(Version, T), E>) -> Result<Vec<(Condition, T)>, E> {
    let mut versions: Vec<(Version, T)> = Vec::new();
    for presumed in (0..=ALL).rev() {
        if versions.iter().all(|(known, _)| (known.presumed ^ presumed) & known.asked != 0) {
            versions.push(lower(Version { presumed, ..Version::general() })?);
        }
    }
    versions.sort_by_key(|(version, _)| std::cmp::Reverse(version.presumed & version.asked));
    let is_possible = |(version, _): &(Version, T)| version.condition.may_hold();
    Ok(versions.into_iter().filter(is_possible).map(|(version, lowered)| (version.condition, lowered)).collect())
}
