//! Replays the random choices of a search, from the decisions that its trace recorded.

use crate::tir::ir::AxisKind;
use crate::tir::schedule::instances::{feeds, is_unit};
use crate::tir::schedule::{Id, Location, Result, Schedule};

impl Schedule {
    /// Factors whose product is the loop's extent: `decision`, with any that does not divide replaced by what is left.
    /// The first is open if the extent is symbolic.
    pub fn sample_perfect_tile(&self, id: Id, decision: &[i128]) -> Result<Vec<Option<i128>>> {
        if decision.is_empty() || decision[1..].iter().any(|&factor| factor < 1) {
            return Err(self.refuse("the decision must be a list of positive factors"));
        }
        let mut left = self.header(id).range.extent.as_int().filter(|&extent| extent > 0);
        let mut take = |&wanted: &i128| {
            let factor = left.filter(|left| left % wanted != 0).unwrap_or(wanted);
            left = left.map(|left| left / factor);
            Some(factor)
        };
        let mut factors: Vec<Option<i128>> = decision[1..].iter().rev().map(&mut take).collect();
        factors.push(left);
        factors.reverse();
        Ok(factors)
    }

    /// The place that `decision` names among the loops of the block's first consumer, or the nearest one further out
    /// at which the block can be computed.
    pub fn sample_compute_location(&self, id: Id, decision: i128) -> Result<Location> {
        let consumers = self.get_consumers(id)?;
        let (Ok(depth), Some(&first)) = (usize::try_from(decision), consumers.first()) else {
            return Ok(if decision < -1 && !consumers.is_empty() { Location::Inline } else { Location::Root });
        };
        let (mut found, consumer) = (Location::Root, self.block(first));
        for level in self.get_loops(first).into_iter().take(depth.saturating_add(1)) {
            let node = self.header(level);
            if consumers.iter().any(|&other| !self.is_inside(other, level)) {
                break;
            }
            if !is_unit(&node.range) && !self.is_inside(id, level) {
                found = Location::Loop(level);
                if feeds(consumer, &node.var, AxisKind::Reduce) {
                    break;
                }
            }
        }
        Ok(found)
    }
}
