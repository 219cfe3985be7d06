//! `divergent-barrier`: a barrier that only some threads of a block reach.

use super::reached::Walker;
use super::witness::{Choice, PathEntry, Reach, loops_behind};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::{Expr, Var};
use crate::tir::visit::uses_var;

pub(super) const HELP: &str = "move the barrier out of the condition or the loop, so that every thread reaches it";

/// What decides whether a thread takes this step, if threads might differ on it.
pub(super) fn guard(step: &PathEntry) -> Option<Expr> {
    let decider = match step {
        PathEntry::Branch(condition, _) if condition.as_call_to(Intrinsic::ThreadInvariant).is_none() => condition,
        PathEntry::Loop(_, range) => &range.extent,
        _ => return None,
    };
    decider.as_int().is_none().then(|| decider.clone())
}

impl Walker<'_> {
    pub(super) fn check_barrier(&mut self, span: Span) {
        if self.guards.is_empty() || self.threads.is_empty() {
            return;
        }
        let mut threads = loops_behind(&self.path, &self.guards);
        threads.retain(|var| self.threads.contains(var));
        if !threads.is_empty() {
            let error =
                Diagnostic::error(Code::DivergentBarrier, span, "only some threads of a block reach this barrier");
            let found = self.parted(error, &threads, [Choice::Last, Choice::Value(1)]).or_else(|| self.may_part(span));
            self.diagnostics.extend(found.map(|diagnostic| diagnostic.help(HELP)));
        }
    }

    /// `error`, if two threads are found of which one gets here in some iteration and one does not. It tries the
    /// first thread, and the `later` ones along each of `threads`.
    pub(super) fn parted(&mut self, error: Diagnostic, threads: &[Var], later: [Choice; 2]) -> Option<Diagnostic> {
        for others in [Choice::First, Choice::Last, Choice::Value(1)] {
            let (mut reaches, mut misses) = (None, None);
            let tried = [None].into_iter().chain(threads.iter().flat_map(|var| later.map(|at| Some((var, at)))));
            for moved in tried {
                let choose = |var: &Var| match moved {
                    Some((thread, choice)) if thread == var => choice,
                    _ if threads.contains(var) => Choice::First,
                    _ => others,
                };
                let trial = self.trial(&choose)?;
                match trial.reach {
                    Reach::Certain => reaches = reaches.or(Some(trial.when(threads))),
                    // A thread that does not exist misses nothing.
                    Reach::Never(at) if !self.is_launch(at) => misses = misses.or(Some((at, trial.when(threads)))),
                    _ => {}
                }
            }
            if let (Some(reaches), Some((at, misses))) = (reaches, misses) {
                return Some(
                    error.here(format!("reached {reaches}")).label(at, format!("this keeps it away {misses}")),
                );
            }
        }
        None
    }

    fn is_launch(&self, at: Span) -> bool {
        self.path.iter().any(
            |step| matches!(step, PathEntry::Loop(var, range) if range.extent.span == at && self.threads.contains(var)),
        )
    }

    /// A warning, if a guard still depends on the thread once it is simplified where it stands.
    fn may_part(&mut self, span: Span) -> Option<Diagnostic> {
        let (mut analyzer, mut varying) = (Analyzer::default(), self.threads.clone());
        for step in self.path.iter().take(1000) {
            let (subject, fact) = match step {
                PathEntry::Loop(var, range) => (&range.extent, Fact::Ranges(var, range)),
                PathEntry::Let(var, value) => (value, Fact::Equals(var, value)),
                PathEntry::Branch(condition, false) => (condition, Fact::Fails(condition)),
                PathEntry::Branch(condition, true) | PathEntry::Given(condition) => (condition, Fact::Holds(condition)),
            };
            let differs = subject.as_call_to(Intrinsic::ThreadInvariant).is_none()
                && uses_var(&analyzer.simplify(subject), |var| varying.contains(var));
            match step {
                PathEntry::Let(var, _) if differs => _ = varying.insert(var.clone()),
                PathEntry::Loop(..) | PathEntry::Branch(..) if differs => {
                    let message = "some threads of a block may not reach this barrier";
                    let warning = Diagnostic::error(Code::DivergentBarrier, span, message).into_warning();
                    return Some(warning.label(subject.span, "this can differ between threads"));
                }
                _ => {}
            }
            analyzer.learn(fact);
        }
        None
    }
}
