//! Finds the accesses that a pipeline would swap. Versions of a buffer keep some apart, and any other is a mistake.

use super::footprints::{Footprint, Uses};
use super::schedule::{Schedule, Step};
use super::{Surroundings, not_pipelined};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::overlap::Overlap;
use crate::tir::arith::{Extent, Linear};
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many pairs of boxes are compared for one loop. After that, any two may overlap.
const FUEL: usize = 200_000;

/// How many versions each of the loop's own buffers needs, by its pointer.
pub type Counts = FxHashMap<Var, i128>;

pub fn check(schedule: &Schedule, uses: &[Uses], around: &mut Surroundings) -> Result<Counts, Diagnostic> {
    let For { var, range, .. } = &schedule.header;
    let longest = around.analyzer.bounds(&range.extent).max - 1;
    // A copy may land at any time before its wait, so its boxes do not say what it can meet.
    let in_flight = uses.iter().filter(|each| each.is_async).flat_map(Uses::writes).map(|each| &each.memory);
    let in_flight = in_flight.filter(|memory| memory.scope().starts_with("shared")).collect();
    around.analyzer.enter();
    around.analyzer.learn(Fact::Ranges(var, range));
    let mut checker =
        Checker { schedule, around, in_flight, longest, counts: least_counts(schedule, uses), fuel: FUEL };
    let steps = || schedule.steps.iter().zip(uses).enumerate();
    // A mistake within one iteration is the plainest to report, so those come first.
    let outcome = [false, true].into_iter().try_for_each(|is_carried| {
        let mut pairs = steps().flat_map(|first| steps().map(move |second| (first, second)));
        pairs.try_for_each(|((at, first), (other, second))| match is_carried || at < other {
            true => checker.pair(first, second, is_carried),
            false => Ok(()),
        })
    });
    let counts = checker.counts;
    around.analyzer.leave();
    outcome.map(|()| counts)
}

/// As in TVM, a buffer that lives for three stages or more has a version for each, although fewer may do.
fn least_counts(schedule: &Schedule, uses: &[Uses]) -> Counts {
    let mut doubled = FxHashSet::default();
    Body::from_iter(schedule.steps.iter().map(|step| step.stmt.clone())).for_each(|stmt| {
        let StmtKind::Block(block) = &stmt.kind else { return };
        let position = block.annotations.get("double_buffer_scope").and_then(|value| value.as_int()?.try_into().ok());
        doubled.extend(position.and_then(|at: usize| block.writes.get(at)).map(|region| region.buffer.data.clone()));
    });
    let least = |buffer: &Buffer| {
        let stages = |is_write: bool| {
            let does = move |each: &Footprint| each.memory == buffer.data && each.is_write == is_write;
            schedule
                .steps
                .iter()
                .zip(uses)
                .filter(move |(_, own)| own.footprints.iter().any(does))
                .map(|(step, _)| step.stage)
        };
        let lifetime = stages(true).min().zip(stages(false).max()).map_or(1, |(first, last)| last - first + 1);
        (buffer.data.clone(), if lifetime > 2 { lifetime } else { 1 + i128::from(doubled.contains(&buffer.data)) })
    };
    schedule.allocs.iter().map(least).collect()
}

struct Checker<'c> {
    schedule: &'c Schedule,
    around: &'c Surroundings,
    in_flight: FxHashSet<&'c Var>,
    /// The greatest distance between two iterations.
    longest: i128,
    counts: Counts,
    fuel: usize,
}

impl Checker<'_> {
    /// Looks at the iterations of `second` that the loop runs after one of `first`, and the pipeline before it.
    fn pair(&mut self, first: (&Step, &Uses), second: (&Step, &Uses), is_carried: bool) -> Result<(), Diagnostic> {
        let farthest = first.0.stage - second.0.stage - i128::from(second.0.order >= first.0.order);
        let distances = if is_carried { 1..=farthest } else { 0..=farthest.min(0) };
        for a in first.1.footprints.iter().filter(|_| !distances.is_empty()) {
            for b in second.1.footprints.iter().filter(|b| b.memory == a.memory && (a.is_write || b.is_write)) {
                let versions = self.counts.get(&a.memory).copied().filter(|_| is_carried);
                for distance in distances.clone().rev().take_while(|&distance| versions.is_none_or(|n| n <= distance)) {
                    match (self.overlap(a, b, distance), versions) {
                        (Overlap::No, _) => {}
                        (_, Some(_)) => {
                            self.counts.insert(a.memory.clone(), distance + 1);
                            break;
                        }
                        _ if distance > self.longest => {}
                        (found, None) => return Err(self.report([(first.0, a), (second.0, b)], distance, found)),
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether `a` in one iteration and `b` in the one `distance` later touch the same element.
    fn overlap(&mut self, a: &Footprint, b: &Footprint, distance: i128) -> Overlap {
        let (Some((buffer, first)), Some((other, second))) = (&a.elements, &b.elements) else { return Overlap::Maybe };
        self.fuel = self.fuel.saturating_sub(1);
        if buffer != other || self.fuel == 0 || self.in_flight.contains(&a.memory) {
            return Overlap::Maybe;
        }
        let var = &self.schedule.header.var;
        let mut later = Substitution::from_iter([(var.clone(), Expr::var(var, Span::NONE) + distance)]);
        let mut moved = |end: &Linear| {
            let add = |sum: Linear, (atom, scale): &(Expr, i128)| sum.plus(&Linear::of(&later.expr(atom)), *scale);
            end.terms.iter().try_fold(Linear::constant(end.constant), add)
        };
        let is_above = |high: &Linear, low: &Linear| {
            high.clone().plus(low, -1).is_some_and(|gap| self.around.analyzer.interval(&gap).min > 0)
        };
        let mut is_certain = a.is_certain && b.is_certain;
        for (own, others) in first.iter().zip(second) {
            let others =
                others.as_ref().and_then(|it| Some(Extent { first: moved(&it.first)?, last: moved(&it.last)? }));
            let Some((own, others)) = own.as_ref().zip(others) else {
                is_certain = false;
                continue;
            };
            if is_above(&own.first, &others.last) || is_above(&others.first, &own.last) {
                return Overlap::No;
            }
            // Boxes that move with the loop may have gaps that fit into one another.
            let is_still = !own.first.terms.iter().any(|(atom, _)| uses_var(atom, |used| used == var));
            let is_same = |a: &Linear, b: &Linear| a.distance_from(b) == Some(0);
            is_certain &= is_same(&own.first, &others.first) && is_same(&own.last, &others.last);
            is_certain &= is_still || distance == 0 || is_same(&own.first, &own.last);
        }
        if is_certain { Overlap::Yes } else { Overlap::Maybe }
    }

    fn report(
        &self,
        [(first, a), (second, b)]: [(&Step, &Footprint); 2],
        distance: i128,
        found: Overlap,
    ) -> Diagnostic {
        let (span, name) = (self.schedule.span, &a.memory.name);
        let verb = |access: &Footprint| if access.is_write { "write" } else { "read" };
        let when = if distance == 0 {
            "the same iteration".to_owned()
        } else {
            format!("{} earlier", count(distance as usize, "iteration"))
        };
        let problem = format!("would {} `{name}` ahead of a {} from {when}", verb(b), verb(a));
        let is_flow = a.is_write && !b.is_write;
        // The schedule is right if the buffer holds nothing between iterations, but then it belongs in the loop.
        let needs_versions = distance > 0 && !is_flow && !self.around.arguments.contains(&a.memory);
        let diagnostic = if found == Overlap::Yes && !needs_versions || is_flow && distance == 0 {
            Diagnostic::error(Code::BadArgument, span, format!("this pipeline {problem}"))
                .help("give the earlier access an earlier stage, or the same stage and an earlier place in the order")
        } else {
            let warning = not_pipelined(span, &format!("it {problem}, which may be of the same element"));
            match needs_versions {
                true => warning.help(format!("allocate `{name}` in the loop's block, so that it can have versions")),
                false => warning,
            }
        };
        let place =
            |step: &Step, access| format!("this {} has stage {} and order {}", verb(access), step.stage, step.order);
        diagnostic.label(a.span, place(first, a)).label(b.span, place(second, b))
    }
}
