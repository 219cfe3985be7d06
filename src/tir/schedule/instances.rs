//! The instances of a block: which values of its axes its loops run, and how often.

use super::affine::{Bound, Size, Solution, Space, Sum, box_extents, solve, trimmed};
use super::{Id, Result, Schedule};
use crate::base::{DType, Span};
use crate::tir::arith::Linear;
use crate::tir::build;
use crate::tir::conditions::{all, clauses};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

pub(super) fn value_of(var: &Var) -> Expr {
    Expr::var(var, Span::NONE)
}

pub(super) fn is_unit(range: &Range) -> bool {
    range.extent.as_int() == Some(1)
}

pub(super) fn predicate_clauses(block: &Block) -> Vec<Expr> {
    block.predicate.as_ref().map_or(Vec::new(), |predicate| clauses(predicate, true))
}

/// Replaces a block's axes with their bindings.
pub(super) fn bindings(block: &Block) -> Substitution {
    block.axes.iter().map(|axis| (axis.var.clone(), build::cast(axis.value.clone(), axis.var.dtype()))).collect()
}

/// Whether `var` is in the binding of an axis of this kind.
pub(super) fn feeds(block: &Block, var: &Var, kind: AxisKind) -> bool {
    block.axes.iter().any(|axis| axis.kind == kind && uses_var(&axis.value, |used| used == var))
}

/// Whether the iterations of the loop over `var` are steps of the block's reduction. A condition can make them so, by
/// choosing which steps each takes.
pub(super) fn reduces(block: &Block, var: &Var) -> bool {
    let chooses = |clause: &Expr| {
        uses_var(clause, |used| used == var) && uses_var(clause, |used| feeds(block, used, AxisKind::Reduce))
    };
    feeds(block, var, AxisKind::Reduce)
        || !feeds(block, var, AxisKind::Spatial) && predicate_clauses(block).iter().any(chooses)
}

/// The two conditions for `value` to be in `range`.
pub(super) fn within(value: &Expr, range: &Range) -> [Expr; 2] {
    [build::binary(BinOp::Le, range.min.clone(), value.clone()), build::binary(BinOp::Lt, value.clone(), range.end())]
}

/// Each axis in terms of `values`, which are those of `indices`, if they determine it.
pub(super) fn invert(axes: &[Axis], indices: &[Expr], values: &[Expr]) -> Vec<Option<Expr>> {
    let space = Space::of_axes(axes);
    let equation = |(index, value): (&Expr, &Expr)| Some((space.sum(index)?, Some(value.clone())));
    let solution = solve(indices.iter().zip(values).filter_map(equation));
    let value = |Axis { var, domain, .. }: &Axis| {
        // An index that is only the axis gives it as it is written, even if it has one value.
        let plain = indices.iter().position(|index| index.as_var() == Some(var)).map(|at| values[at].clone());
        let solved = || Some(solution.value(var)? + domain.min.clone());
        Some(build::cast(plain.or_else(solved).or_else(|| is_unit(domain).then(|| domain.min.clone()))?, var.dtype()))
    };
    axes.iter().map(value).collect()
}

/// A block's predicate, taken apart.
pub(super) struct Predicate {
    /// The clauses that can be said of its axes, and that their domains do not imply.
    pub guards: Vec<Expr>,
    /// Whether its loops run every value of its axes that is in their domains and passes the guards, and no other.
    pub fills_domain: bool,
}

impl Schedule {
    /// The space in which `loops` vary, and the axes of the block `id` with them.
    pub(super) fn space(&self, id: Id, loops: &[Id]) -> Space {
        let mut space = Space::default();
        // A loop further out that has one iteration is known too.
        let units =
            self.get_loops(id).into_iter().filter(|each| is_unit(&self.header(*each).range) && !loops.contains(each));
        units
            .chain(loops.iter().copied())
            .map(|each| self.header(each))
            .for_each(|node| space.add_range(&node.var, &node.range));
        self.block(id).axes.iter().for_each(|axis| space.add_value(&axis.var, &axis.value));
        space
    }

    pub(super) fn uses_loops(&self, expr: &Expr, loops: &[Id]) -> bool {
        uses_var(expr, |var| loops.iter().any(|&each| self.header(each).var == *var))
    }

    /// Those of `loops` that are in the binding of one of the block's axes of this kind.
    pub(super) fn loops_feeding(&self, block: &Block, loops: &[Id], kind: AxisKind) -> Vec<Id> {
        loops.iter().copied().filter(|&each| feeds(block, &self.header(each).var, kind)).collect()
    }

    /// Whether a limit is the same in all the iterations of the loops around `id`.
    pub(super) fn is_invariant(&self, id: Id, limit: &Linear) -> bool {
        limit.terms.is_empty() || {
            let loops = self.get_loops(id);
            limit.terms.iter().all(|(atom, _)| !self.uses_loops(atom, &loops))
        }
    }

    pub(super) fn box_extents(&self, id: Id, sums: &[Sum]) -> Option<Vec<Size>> {
        box_extents(sums, &mut |a, b| {
            self.analyzer(id).proves(&build::binary(BinOp::Le, a.to_expr(DType::INT64), b.to_expr(DType::INT64)))
        })
    }

    /// Which of `loops` are told apart by `ranges`, which are in terms of the axes of `id`.
    pub(super) fn solve(&self, id: Id, loops: &[Id], ranges: &[Range]) -> Solution {
        self.solve_for(id, loops, ranges, &[])
    }

    /// As [`Schedule::solve`], with each loop's value when the ranges hold `values`.
    pub(super) fn solve_for(&self, id: Id, loops: &[Id], ranges: &[Range], values: &[Expr]) -> Solution {
        let space = self.space(id, loops);
        // An index that cannot be read says nothing.
        let mut sums: Vec<Sum> = ranges.iter().map(|range| space.any_of(range).unwrap_or_default()).collect();
        let bounds: Vec<Bound> =
            predicate_clauses(self.block(id)).iter().filter_map(|clause| Bound::of(clause, &space)).collect();
        trimmed(&mut sums, &bounds.iter().collect::<Vec<_>>(), |limit| self.is_invariant(id, limit));
        // A sum that is kept below one is zero, and so is each of its terms.
        let zeros =
            bounds.iter().filter_map(Bound::counter).filter(|(_, limit)| *limit == 1).flat_map(|(sum, _)| sum.terms);
        let zeros = zeros.map(|term| (Sum::from(term), values.first().map(|value| Expr::int(0, value.dtype))));
        solve(zeros.chain(sums.into_iter().enumerate().map(|(at, sum)| (sum, values.get(at).cloned()))))
    }

    /// The one of `loops`, if any, along which an instance of the block may run again.
    pub(super) fn repeating(&self, id: Id, loops: &[Id]) -> Option<Id> {
        let axes: Vec<Range> = self.block(id).axes.iter().map(|axis| Range::point(value_of(&axis.var))).collect();
        let solution = self.solve(id, loops, &axes);
        loops
            .iter()
            .copied()
            .find(|&each| !is_unit(&self.header(each).range) && !solution.determines(&self.header(each).var))
    }

    pub(super) fn predicate(&self, id: Id) -> Predicate {
        let (block, loops) = (self.block(id), self.get_loops(id));
        let space = self.space(id, &loops);
        let sums: Vec<Option<Sum>> = block.axes.iter().map(|axis| space.sum(&axis.value)).collect();
        let (mut guards, mut others) = (Vec::new(), Vec::new());
        for clause in predicate_clauses(block) {
            let bound = Bound::of(&clause, &space);
            let on_axis = |(axis, sum): (&Axis, &Option<Sum>)| {
                let (bound, value) = (bound.as_ref().filter(|bound| !bound.is_fixed())?, value_of(&axis.var));
                let limit = bound.on(sum.as_ref()?)?.to_expr(value.dtype);
                Some(build::binary(if bound.is_upper { BinOp::Lt } else { BinOp::Ge }, value, limit))
            };
            let mut plain: Substitution = block
                .axes
                .iter()
                .filter_map(|axis| Some((axis.value.as_var()?.clone(), value_of(&axis.var))))
                .collect();
            let as_written = || Some(plain.expr(&clause)).filter(|guard| !self.uses_loops(guard, &loops));
            match block.axes.iter().zip(&sums).find_map(on_axis).or_else(as_written) {
                Some(guard) => guards.push(guard),
                None => others.push(bound),
            }
        }
        let fills_domain = self
            .fills_domain(
                id,
                &block.axes.iter().collect::<Vec<_>>(),
                sums.into_iter().collect(),
                others.into_iter().collect(),
            )
            .is_some();
        if !guards.is_empty() {
            let mut analyzer = self.analyzer(id);
            guards.retain(|guard| !analyzer.proves(guard));
        }
        Predicate { guards, fills_domain }
    }

    fn fills_domain(&self, id: Id, axes: &[&Axis], sums: Option<Vec<Sum>>, bounds: Option<Vec<Bound>>) -> Option<()> {
        let (mut sums, bounds) = (sums?, bounds?);
        let taken = trimmed(&mut sums, &bounds.iter().collect::<Vec<_>>(), |_| true);
        // A bound on loops that no axis uses leaves some of their iterations, provided that they are free of the others.
        for (bound, _) in bounds.iter().zip(taken).filter(|(_, is_taken)| !is_taken) {
            sums.push(bound.counter()?.0);
        }
        let extents = self.box_extents(id, &sums)?;
        let covers = |((Axis { domain, var, .. }, sum), extent): ((&&Axis, &Sum), &Size)| {
            let run = Range { min: sum.offset.to_expr(var.dtype()), extent: extent.to_expr(var.dtype()) };
            run == *domain || self.proves_within(id, domain, &run)
        };
        axes.iter().zip(&sums).zip(&extents).all(covers).then_some(())
    }

    /// The clauses of the block's predicate when the loops that are not `kept` are at their first iteration. There are
    /// none if a later iteration might run where the first does not.
    pub(super) fn first_step_clauses(&self, id: Id, loops: &[Id], kept: &[Id]) -> Option<Vec<Expr>> {
        let dropped: Vec<Id> = loops.iter().copied().filter(|each| !kept.contains(each)).collect();
        let mut clauses = predicate_clauses(self.block(id));
        for clause in clauses.iter_mut().filter(|clause| self.uses_loops(clause, &dropped)) {
            Bound::of(clause, &self.space(id, &dropped)).filter(Bound::trims_the_end)?;
            let mut starts: Substitution = dropped
                .iter()
                .map(|&each| self.header(each))
                .map(|node| (node.var.clone(), node.range.min.clone()))
                .collect();
            *clause = self.analyzer(id).simplify(&starts.expr(clause));
        }
        clauses.retain(|clause| clause.as_int() != Some(1));
        Some(clauses)
    }

    /// As [`Schedule::first_step_clauses`], as a predicate or a refusal.
    pub(super) fn first_step_predicate(&self, id: Id, loops: &[Id], kept: &[Id]) -> Result<Option<Expr>> {
        let message = || format!("the condition of {} may skip the first step of its reduction", self.name(id));
        self.first_step_clauses(id, loops, kept).map(all).ok_or_else(|| self.refuse_block(id, message()))
    }

    /// A reduced axis with several values that the block's loops may not start at the beginning of its domain.
    pub(super) fn late_axis(&self, id: Id) -> Option<&Axis> {
        self.block(id).reduced_axes().find(|axis| !is_unit(&axis.domain) && !self.starts_at_first_step(id, axis))
    }

    /// Whether the first iteration of the loops binds a reduced axis to the start of its domain, and no later one does
    /// so out of turn.
    fn starts_at_first_step(&self, id: Id, axis: &Axis) -> bool {
        let sum = self.space(id, &self.get_loops(id)).sum(&axis.value);
        sum.is_some_and(|sum| {
            sum.offset.distance_from(&Linear::of(&axis.domain.min)) == Some(0)
                && sum.terms.iter().all(|term| term.counts_up())
        })
    }

    /// Whether each result that the block computes takes in every value of the reduced axes.
    pub(super) fn sums_whole_domain(&self, id: Id) -> bool {
        let (block, loops) = (self.block(id), self.get_loops(id));
        let reducing = self.loops_feeding(block, &loops, AxisKind::Reduce);
        let (space, axes) = (self.space(id, &loops), block.reduced_axes().collect::<Vec<_>>());
        let clauses = predicate_clauses(block).into_iter().filter(|clause| self.uses_loops(clause, &reducing));
        let (sums, bounds) = (
            axes.iter().map(|axis| space.sum(&axis.value)).collect(),
            clauses.map(|clause| Bound::of(&clause, &space)).collect(),
        );
        self.fills_domain(id, &axes, sums, bounds).is_some()
    }

    pub(super) fn proves_within(&self, id: Id, inner: &Range, outer: &Range) -> bool {
        let at_most = |a: Expr, b: Expr| build::binary(BinOp::Le, a, b);
        let condition = build::all([at_most(outer.min.clone(), inner.min.clone()), at_most(inner.end(), outer.end())]);
        condition.as_int().map_or_else(|| self.analyzer(id).proves(&condition), |value| value == 1)
    }
}
