//! Comparing two programs by running them.

use super::diagnostic::wrap;
use super::{Diagnostic, Program};
use crate::base::{self, Code, Span};
use crate::driver::bisect_dump::{Outcome, judge_pair};
use crate::driver::entry::name_like;

/// What came of running two programs on the same inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every function gave the same values, up to rounding.
    Same,
    /// So did those that could be run, but some could not.
    SameInPart,
    /// A value differs, or only the second program fails.
    Different,
    /// No function could be run in both.
    NotCompared,
}

/// The answer of [`Program::compare`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// What was found.
    pub verdict: Verdict,
    /// For a difference, the errors that show it. Otherwise, warnings that say what was not compared, and why.
    pub diagnostics: Vec<Diagnostic>,
}

impl Program {
    /// Interprets this program and `after` on the same made-up inputs, as `irc bisect` does with two stages of a dump.
    ///
    /// Shared memory is taken to have the barriers that it needs, except in the scopes that are `synchronized`, such as
    /// `shared`. There a race that only `after` has is a difference.
    pub fn compare(&self, after: &Program, synchronized: &[&str]) -> Comparison {
        if synchronized.is_empty() && self.is_equivalent(after) {
            return Comparison { verdict: Verdict::Same, diagnostics: Vec::new() };
        }
        let (old, mut new, mut notes) = (self.for_passes(), after.for_passes(), [Vec::new(), Vec::new()]);
        name_like(&mut new, &old);
        let spans = new.defs.iter().map(|def| (def.name.clone(), def.span));
        let spans = Vec::from_iter(spans.chain(new.tir.functions.iter().map(|own| (own.name.clone(), own.span))));
        let verdict = match judge_pair(old, new, synchronized, &mut notes) {
            Ok(Outcome::Compared) => Verdict::Same,
            Ok(Outcome::ComparedInPart) => Verdict::SameInPart,
            Ok(_) => Verdict::NotCompared,
            Err(what) => {
                let named = spans.iter().find(|(name, _)| what.split('`').nth(1) == Some(name));
                let (span, message) =
                    (named.map_or(Span::NONE, |(_, span)| *span), format!("the transformation {what}"));
                notes.iter_mut().for_each(|own| own.retain(base::Diagnostic::is_error));
                // The validator's last note names a pass, and here there may have been none.
                notes[1].iter_mut().for_each(|error| _ = error.notes.pop());
                notes[1].insert(0, base::Diagnostic::error(Code::Difference, span, message));
                Verdict::Different
            }
        };
        let [of_old, of_new] = notes;
        Comparison { verdict, diagnostics: [self.placed(of_old), after.placed(of_new)].concat() }
    }

    /// Two programs number their files alike, and a run of one may use parts of the other, such as its kernels. A span
    /// that cannot be in this program's text is dropped.
    fn placed(&self, mut found: Vec<base::Diagnostic>) -> Vec<Diagnostic> {
        let fits = |span: Span| self.sources.get(span.file).is_some_and(|file| file.text.get(span.range()).is_some());
        for each in &mut found {
            each.labels.retain(|(span, _)| fits(*span));
            each.span = if fits(each.span) { each.span } else { Span::NONE };
        }
        wrap(found, &self.sources)
    }
}
