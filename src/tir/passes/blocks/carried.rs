//! Whether a loop can pass a value from one iteration to another through a buffer.
//!
//! It cannot if each read follows a write of its element in the same iteration, or if no two
//! iterations touch one element. Where neither can be shown, the answer is that it can.

use super::allocations::{Allocation, BufferUse};
use super::filled::filled;
use super::scopes::{Loop, ScopeId, ScopeKind, Scopes, inequality};
use crate::base::DType;
use crate::tir::analysis::accesses::Usage;
use crate::tir::arith::{Analyzer, Extent, Linear};
use crate::tir::build;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

/// How much work one function may take, in about the nodes of expressions that are evaluated.
pub const FUEL: usize = 200_000_000;
const FUEL_PER_PAIR: usize = 2_000;
/// How many of the latest writes are compared with a read.
const RECENT_WRITES: usize = 16;

pub struct LoopDependence<'f> {
    scopes: &'f Scopes,
    memory: &'f Allocation,
    buffer: &'f Buffer,
    /// Every read gets a value that was written within one run of the scope at this depth.
    local_depth: usize,
}

/// What one store certainly writes.
struct StoreCoverage {
    extents: Vec<Extent>,
    /// Conditions that must hold for the store to be made.
    conditions: Vec<Expr>,
    /// Conditions that bound the element. Each has a sum, a dimension and a sign, and holds if the sum plus the sign
    /// times the element's index in that dimension is not negative.
    clips: Vec<(Linear, usize, i128)>,
    /// The depth of the scope within one run of which it does so.
    depth: usize,
}

impl<'f> LoopDependence<'f> {
    pub fn new(scopes: &'f Scopes, memory: &'f Allocation, buffer: &'f Buffer, fuel: &mut usize) -> LoopDependence<'f> {
        let mut flow = LoopDependence { scopes, memory, buffer, local_depth: usize::MAX };
        let mut writes: Vec<&BufferUse> = Vec::new();
        let is_written = memory.touches.iter().any(|touch| touch.usage == Usage::Write);
        for touch in memory.touches.iter().filter(|_| is_written) {
            match touch.usage {
                Usage::Write => writes.push(touch),
                Usage::Read if flow.local_depth > 0 => {
                    let mut deepest = 0;
                    for write in writes.iter().rev().take(RECENT_WRITES) {
                        if deepest < flow.local_depth.min(scopes[scopes.common(write.scope, touch.scope)].depth) {
                            deepest = deepest.max(flow.covers(write, touch, fuel).unwrap_or(0));
                        }
                    }
                    flow.local_depth = flow.local_depth.min(deepest);
                }
                _ => {}
            }
        }
        flow
    }

    /// `id` is a scope around every touch.
    pub fn is_carried_by(&self, id: ScopeId) -> bool {
        match &self.scopes[id].kind {
            ScopeKind::Block | ScopeKind::Guard(_) => false,
            ScopeKind::While => true,
            // Threads share such memory or not by its scope alone, wherever it is allocated.
            ScopeKind::Loop(node) if node.is_launched() => self.buffer.scope().starts_with("global"),
            ScopeKind::Loop(node) => {
                let is_unit = node.range.as_ref().is_some_and(|range| range.extent.as_int() == Some(1));
                !(is_unit || self.scopes[id].depth <= self.local_depth || self.is_divided_by(id, node))
            }
        }
    }

    /// Whether, in some dimension, each iteration has a stretch of its own.
    fn is_divided_by(&self, id: ScopeId, node: &Loop) -> bool {
        let footprint = |touch: &BufferUse| self.scopes.footprint(&touch.indices, touch.scope, id, self.buffer.scope());
        let footprints: Vec<_> =
            self.memory.touches.iter().filter(|touch| touch.usage != Usage::Named).map(footprint).collect();
        let is_divided = |dimension: usize| {
            let mut extents = footprints.iter().map(|footprint| footprint.get(dimension)?.as_ref());
            let start = &extents.clone().next()??.first;
            let mut own = start.terms.iter().filter(|(atom, _)| uses_var(atom, |var| *var == node.var));
            let step = own.next().filter(|(atom, _)| atom.as_var().is_some() && own.next().is_none())?.1;
            let (low, high) = extents.try_fold((0, 0), |(low, high): (i128, i128), extent| {
                Some((low.min(extent?.first.distance_from(start)?), high.max(extent?.last.distance_from(start)?)))
            })?;
            Some(high - low < step.abs())
        };
        (0..self.buffer.shape.len()).any(|dimension| is_divided(dimension) == Some(true))
    }

    /// If `write` gives `read` its element, the depth of the scope within one run of which it does.
    fn covers(&self, write: &BufferUse, read: &BufferUse, fuel: &mut usize) -> Option<usize> {
        *fuel = fuel.checked_sub(FUEL_PER_PAIR * (1 + self.scopes[read.scope].depth))?;
        let written = self.written(write, read, fuel)?;
        let mut analyzer = self.scopes.analyzer(read.scope);
        let clauses: Vec<&Expr> = self.scopes.clauses(read.scope).flat_map(|(_, clause)| clause).collect();
        clauses.iter().for_each(|clause| analyzer.learn(Fact::Holds(clause)));

        let mut margins = Vec::new();
        for (dimension, (size, extent)) in self.buffer.shape.iter().zip(&written.extents).enumerate() {
            // A read is within the buffer, which is all that is known of an unknown index.
            let whole = Extent { first: Linear::constant(0), last: Linear::of(size).shifted(-1)? };
            let index = read.indices.get(dimension).and_then(Option::as_ref).map(Linear::of);
            let inside = index.iter().flat_map(|index| [Some(index.clone()), whole.last.clone().plus(index, -1)]);
            let inside: Vec<Linear> = inside.collect::<Option<_>>()?;
            let Extent { first, last } = index.map_or(whole, |index| Extent { first: index.clone(), last: index });
            let mut own = vec![first.clone().plus(&extent.first, -1)?, extent.last.clone().plus(&last, -1)?];
            for (rest, _, sign) in written.clips.iter().filter(|clip| clip.1 == dimension) {
                own.push(rest.clone().plus(if *sign > 0 { &first } else { &last }, *sign)?);
            }
            margins.push((own, inside));
        }
        let mut facts: Vec<Linear> = clauses.iter().filter_map(|clause| inequality(clause)).collect();
        facts.extend(margins.iter().flat_map(|(_, inside)| inside.iter().cloned()));
        let follows = |margin: &Linear| facts.iter().any(|fact| margin.distance_from(fact).is_some_and(|by| by >= 0));
        let holds = |condition: &Expr| {
            clauses.contains(&condition)
                || inequality(condition).is_some_and(|margin| follows(&margin))
                || analyzer.proves(condition)
        };
        written.conditions.iter().all(holds).then_some(())?;
        let mut margins = margins.iter().flat_map(|(own, _)| own);
        margins.all(|margin| follows(margin) || is_not_negative(margin, &mut analyzer)).then_some(written.depth)
    }

    /// What `write` has written by the time of `read`, in terms of the loops around both.
    fn written(&self, write: &BufferUse, read: &BufferUse, fuel: &mut usize) -> Option<StoreCoverage> {
        let common = self.scopes[self.scopes.common(write.scope, read.scope)].depth;
        let indices: Vec<&Expr> = write.indices.iter().map(Option::as_ref).collect::<Option<_>>()?;
        let is_own = |id: ScopeId| self.scopes[id].depth > common;
        let is_repeated =
            self.scopes.outwards(write.scope).any(|id| is_own(id) && matches!(self.scopes[id].kind, ScopeKind::While));
        (indices.len() == self.buffer.shape.len() && !is_repeated).then_some(())?;

        let is_first_step = |var: &Var| {
            let own = self.scopes.clauses(write.scope).filter(|(id, _)| is_own(*id)).flat_map(|(_, clause)| clause);
            let mut tests = own.filter(|clause| matches!(clause.kind, ExprKind::Binary(BinOp::Eq, ..)));
            tests.any(|clause| uses_var(clause, |used| used == var))
        };
        // A loop that the element does not depend on has written it in its first iteration.
        let (mut at_start, mut running, mut depth) = (Substitution::default(), Vec::new(), common);
        let mut moving: Vec<&Var> = Vec::new();
        for (id, node) in self.scopes.loops(write.scope) {
            let is_used = indices.iter().any(|index| uses_var(index, |var| *var == node.var));
            let is_finished = is_own(id) || node.is_launched() && node.shares(self.buffer.scope());
            let follows = |range: &Range| uses_var(&range.end(), |var| moving.contains(&var));
            if !moving.is_empty() && node.range.as_ref().is_none_or(follows) {
                return None;
            }
            if !is_finished && (is_used || node.is_launched() || !is_first_step(&node.var)) {
                continue;
            }
            let range = node.range.clone()?;
            moving.push(&node.var);
            if is_used {
                running.push((node.var.clone(), range));
                continue;
            }
            // It may have no iterations at times only if its extent follows another loop.
            let is_steady = self.scopes.loops(id).all(|(_, outer)| !uses_var(&range.extent, |var| *var == outer.var));
            is_steady.then_some(())?;
            at_start.insert(node.var.clone(), range.min);
            depth = if is_finished { depth } else { depth.min(self.scopes[id].depth - 1) };
        }

        let runs = |atom: &Expr| uses_var(atom, |var| running.iter().any(|(own, _)| own == var));
        let split = |form: Linear| {
            let (varying, fixed) = form.terms.into_iter().partition(|(atom, _)| runs(atom));
            (Linear { terms: varying, constant: 0 }, Linear { terms: fixed, constant: form.constant })
        };
        let (varying, fixed): (Vec<Linear>, Vec<Linear>) = indices.iter().map(|index| split(Linear::of(index))).unzip();
        let (mut conditions, mut clips, mut shaping) = (Vec::new(), Vec::new(), Vec::new());
        for (id, clause) in self.scopes.clauses(write.scope) {
            let Some(clause) = clause else {
                // The read is under it too, and so is every write in that run of it.
                (self.scopes[id].depth <= depth).then_some(())?;
                continue;
            };
            let clause = at_start.expr(clause);
            let clip = inequality(&clause).map(split).and_then(|(own, rest)| {
                let mut choices = (0..varying.len()).flat_map(|dimension| [(dimension, 1), (dimension, -1)]);
                let is_index = |&(dimension, sign): &(usize, i128)| {
                    own.clone().plus(&varying[dimension], -sign).is_some_and(|left| left.terms.is_empty())
                };
                let (dimension, sign) = choices.find(is_index)?;
                Some((rest.plus(&fixed[dimension], -sign)?, dimension, sign))
            });
            match clip {
                _ if !runs(&clause) => conditions.push(clause),
                Some(clip) => clips.push(clip),
                None => shaping.push(clause),
            }
        }
        let shifted = |(extent, by): (Extent, &Linear)| {
            Some(Extent { first: extent.first.plus(by, 1)?, last: extent.last.plus(by, 1)? })
        };
        let extents =
            filled(&varying, &shaping, &running, fuel)?.into_iter().zip(&fixed).map(shifted).collect::<Option<_>>()?;
        Some(StoreCoverage { extents, conditions, clips, depth })
    }
}

fn is_not_negative(sum: &Linear, analyzer: &mut Analyzer) -> bool {
    let dtype = sum.terms.iter().map(|(atom, _)| atom.dtype).max_by_key(|dtype| dtype.bits);
    let dtype = dtype.and_then(|dtype| build::common_type(dtype, DType::INT32)).unwrap_or(DType::INT64);
    analyzer.proves(&build::binary(BinOp::Le, Expr::int(0, dtype), sum.to_expr(dtype)))
}
