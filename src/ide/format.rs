//! Formatting, as edits that leave the unchanged lines alone, so that the cursor and any marks stay where they are.

use super::Document;
use crate::driver::Language;
use std::ops::Range;

impl Document {
    /// The edits that `irc fmt` would make, a run of lines each. A syntax error leaves none.
    pub fn format(&self) -> Option<Vec<(Range<usize>, String)>> {
        let tidy =
            if self.language == Language::Tir { crate::fmt::tir(&self.file) } else { crate::fmt::relay(&self.file) }
                .ok()?;
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_millis(200))
            .diff_lines(&*self.file.text, &*tidy);
        let (old, new) = (diff.old_slices(), diff.new_slices());
        // Only the runs that stay are taken from the diff. Its other operations can overlap, or be out of order.
        let kept = diff
            .ops()
            .iter()
            .filter(|op| op.tag() == similar::DiffTag::Equal)
            .map(|op| (op.old_range(), op.new_range()));
        let start_of = |line: usize| if line == 0 { 0 } else { self.file.line_range(line).start };
        let (mut edits, mut old_done, mut new_done) = (Vec::new(), 0, 0);
        for (from, to) in kept.chain([(old.len()..old.len(), new.len()..new.len())]) {
            if from.start < old_done || to.start < new_done || old.get(from.clone()) != new.get(to.clone()) {
                continue;
            }
            if (old_done, new_done) != (from.start, to.start) {
                edits.push((start_of(old_done)..start_of(from.start), new[new_done..to.start].concat()));
            }
            (old_done, new_done) = (from.end, to.end);
        }
        Some(edits)
    }
}
