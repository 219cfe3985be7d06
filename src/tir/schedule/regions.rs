//! The elements of a buffer that a block touches while some of its loops run.

use super::affine::{Bound, Size, Space, Sum, trimmed};
use super::instances::{bindings, feeds, is_unit, value_of, within};
use super::{Id, Schedule};
use crate::base::{ScopedMap, Span};
use crate::tir::analysis::regions::infer;
use crate::tir::arith::{Analyzer, Domains, Extent, Linear};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;

/// Those of `regions` that are in the memory of `buffer`.
pub(super) fn regions_of<'r>(regions: &'r [Region], buffer: &'r Buffer) -> impl Iterator<Item = &'r Region> {
    regions.iter().filter(|region| region.buffer.data == buffer.data)
}

/// What the statements of `block` read and write. A bare pointer stands for one of `buffers`.
pub(super) fn inferred<'b>(block: &'b Block, buffers: impl Iterator<Item = &'b Buffer>) -> (Vec<Region>, Vec<Region>) {
    let mut known = ScopedMap::default();
    buffers
        .chain(block.matches.iter().map(|each| &each.buffer))
        .for_each(|each| known.insert(each.data.clone(), each.clone()));
    infer(block, &known)
}

pub(super) fn update_regions(block: &mut Block) {
    (block.reads, block.writes) = inferred(block, block.reads.iter().chain(&block.writes).map(|region| &region.buffer));
}

/// Exactly the elements that a block writes: those in `ranges` for which the `conditions` hold.
pub(super) struct Tile {
    pub ranges: Vec<Range>,
    /// They are in terms of `indices`, which stand for the position of an element.
    conditions: Vec<Expr>,
    indices: Vec<Var>,
}

impl Tile {
    /// What must hold of an element in the ranges for it to be written.
    pub fn conditions_at(&self, element: &[Expr]) -> Vec<Expr> {
        let pair = |(var, index): (&Var, &Expr)| (var.clone(), build::cast(index.clone(), var.dtype()));
        let mut values: Substitution = self.indices.iter().zip(element).map(pair).collect();
        self.conditions.iter().map(|condition| values.expr(condition)).collect()
    }
}

/// Whether the threads with this tag share the memory of `buffer`, and no others do.
pub(super) fn is_shared_by(buffer: &Buffer, tag: &str) -> bool {
    match buffer.scope().split('.').next() {
        Some("shared") => tag.starts_with("threadIdx") || is_virtual_thread(tag),
        Some("warp") => tag == "threadIdx.x",
        _ => false,
    }
}

impl Schedule {
    /// The buffers that the function and the blocks around `id` define.
    pub(super) fn buffers_around(&self, id: Id) -> impl Iterator<Item = &Buffer> {
        let blocks = self.ancestors(id).filter(|&outer| self.as_loop(outer).is_none()).map(|outer| self.block(outer));
        let params = self.module.functions[self.function_of(id)].buffers();
        blocks.flat_map(|block| block.allocs.iter().chain(block.matches.iter().map(|each| &each.buffer))).chain(params)
    }

    /// Makes a block's regions say what its body now touches.
    pub(super) fn update_regions(&mut self, id: Id) {
        if self.children(id).is_empty() {
            return update_regions(self.block_mut(id));
        }
        let mut whole = self.whole_block(id);
        update_regions(&mut whole);
        (self.block_mut(id).reads, self.block_mut(id).writes) = (whole.reads, whole.writes);
    }

    /// The loops around `id` that run while `buffer` serves one iteration of `level`: those inside it, and the
    /// threads that share the buffer.
    pub(super) fn loops_sharing(&self, level: Id, id: Id, buffer: &Buffer) -> Vec<Id> {
        let shares = |each: Id| matches!(&self.header(each).kind, ForKind::Thread(tag) if is_shared_by(buffer, tag));
        let mut loops = self.get_loops(id);
        loops.retain(|&each| shares(each) || self.is_inside(each, level));
        loops
    }

    /// Bounds on the indices of `region`, a region of the block `id`, while `loops` run.
    pub(super) fn hull(&self, id: Id, region: &Region, loops: &[Id]) -> Vec<Option<Extent>> {
        let mut domains = Domains::default();
        for For { var, range, .. } in loops.iter().map(|&each| self.header(each)) {
            domains.insert(var.clone(), Extent::of_range(range, &domains));
        }
        let mut values = bindings(self.block(id));
        let mut analyzer = None;
        let mut extent = |Range { min, extent }: &Range| {
            let mut range = Range { min: values.expr(min), extent: values.expr(extent) };
            // What is in memory may change before the block runs.
            [&range.min, &range.extent].into_iter().all(|part| effect(part) == Effect::Pure).then_some(())?;
            if Linear::of(&range.min).terms.iter().any(|(atom, _)| atom.as_var().is_none()) {
                range.min = analyzer.get_or_insert_with(|| self.analyzer(id)).simplify(&range.min);
            }
            Extent::of_range(&range, &domains)
        };
        region.ranges.iter().map(&mut extent).collect()
    }

    /// Ranges that hold all of `regions`, each given with its block and the loops that run.
    pub(super) fn joint_hull<'r>(
        &self,
        buffer: &Buffer,
        regions: impl Iterator<Item = (Id, &'r Region, Vec<Id>)>,
    ) -> Vec<Range> {
        let union = |a: Vec<Option<Extent>>, b: Vec<Option<Extent>>| -> Vec<Option<Extent>> {
            let pairs = a.into_iter().zip(b).zip(&buffer.shape);
            pairs.map(|((a, b), size)| Some(a?.union(&b?, size.dtype))).collect()
        };
        let all = regions.map(|(id, region, loops)| self.hull(id, region, &loops)).reduce(union).unwrap_or_default();
        let range = |(at, size): (usize, &Expr)| {
            let known = all.get(at).and_then(|extent| extent.as_ref()?.to_range(size.dtype));
            known.unwrap_or_else(|| Range::from_extent(size.clone()))
        };
        buffer.shape.iter().enumerate().map(range).collect()
    }

    /// The one region of `buffer` that the block writes, if each instance writes all of it.
    pub(super) fn written_whole(&self, id: Id, buffer: &Buffer) -> Option<&Region> {
        let block = self.block(id);
        let mut regions = block.writes.iter().filter(|region| region.buffer == *buffer);
        let region = regions.next().filter(|_| regions.next().is_none())?;
        let is_element = |stmt: &Stmt| {
            matches!(&stmt.kind, StmtKind::Store { access, .. } if access.buffer == *buffer && access.predicate.is_none()
                && region.ranges.iter().zip(&access.indices).all(|(range, index)| is_unit(range) && range.min == *index && index.dtype.is_scalar()))
        };
        let is_filled_by = |inner: Id| {
            let same = |(a, b): (&Range, &Range)| self.proves_within(id, a, b);
            self.tile(inner, buffer, &self.get_loops(inner))
                .is_some_and(|tile| tile.conditions.is_empty() && region.ranges.iter().zip(&tile.ranges).all(same))
        };
        // An intrinsic is given a matched region so that it can work on all of it.
        let is_handed_over = self.children(id).is_empty()
            && block.matches.iter().any(|each| each.source.buffer == *buffer && each.source.ranges == region.ranges)
            && !block.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::If { .. } | StmtKind::Store { .. }));
        (block.body.iter().any(is_element) || is_handed_over || self.stages(id).any(is_filled_by)).then_some(region)
    }

    /// What the block writes of `buffer` while `loops` run, if that can be said exactly.
    pub(super) fn tile(&self, id: Id, buffer: &Buffer, loops: &[Id]) -> Option<Tile> {
        let region = self.written_whole(id, buffer)?;
        let indices: Vec<Var> =
            buffer.shape.iter().map(|size| Var::new("index", Type::Prim(size.dtype), Span::NONE)).collect();
        let found = self
            .box_tile(id, region, loops, &indices, None)
            .or_else(|| self.box_tile(id, region, loops, &indices, Some(self.analyzer(id))));
        let (ranges, conditions) = found.or_else(|| self.scattered_tile(id, region, loops, &indices))?;
        Some(Tile { ranges, conditions, indices })
    }

    /// An analyzer makes it slower, and lets it see through more.
    fn box_tile(
        &self,
        id: Id,
        region: &Region,
        loops: &[Id],
        indices: &[Var],
        mut analyzer: Option<Analyzer>,
    ) -> Option<(Vec<Range>, Vec<Expr>)> {
        let (block, space, around) = (self.block(id), self.space(id, loops), self.get_loops(id));
        let any_of = |range: &Range| match &mut analyzer {
            // It moves the outer loops out of a quotient, as in `(i * 64 + j) // 16`.
            Some(analyzer) => {
                space.any_of(&Range { min: analyzer.simplify(&bindings(block).expr(&range.min)), ..range.clone() })
            }
            None => space.any_of(range),
        };
        let plain: Vec<Sum> = region.ranges.iter().map(any_of).collect::<Option<_>>()?;
        // Each element is written in the first step of a reduction, whatever later steps are skipped.
        let is_step = |each: &Id| {
            let [is_spatial, is_reduced] =
                [AxisKind::Spatial, AxisKind::Reduce].map(|kind| feeds(block, &self.header(*each).var, kind));
            !is_spatial && !self.stage(id).is_open && (is_reduced || loops.contains(each))
        };
        let kept: Vec<Id> = around.iter().copied().filter(|each| !is_step(each)).collect();
        let clauses = self.first_step_clauses(id, &around, &kept)?;
        let bounds: Vec<Option<Bound>> = clauses.iter().map(|clause| Bound::of(clause, &space)).collect();
        // A symbolic limit may be above the loops' own, so the second try keeps it as a condition.
        let is_plain = |limit: &Linear| self.is_invariant(id, limit) && (analyzer.is_none() || limit.terms.is_empty());
        let mut sums = plain.clone();
        let mut taken = trimmed(&mut sums, &bounds.iter().flatten().collect::<Vec<_>>(), is_plain).into_iter();
        let extents = self.box_extents(id, &sums)?;

        let mut conditions = Vec::new();
        for (clause, bound) in clauses.iter().zip(&bounds) {
            let on_index = |(sum, index): (&Sum, &Var)| {
                let bound = bound.as_ref().filter(|bound| !bound.is_fixed())?;
                let op = if bound.is_upper { BinOp::Lt } else { BinOp::Ge };
                Some(build::binary(op, value_of(index), bound.on(sum)?.to_expr(index.dtype())))
            };
            if bound.is_some() && taken.next() == Some(true) {
                continue;
            }
            if let Some(condition) = plain.iter().zip(indices).find_map(on_index) {
                conditions.push(condition);
            } else if bound.as_ref().is_some_and(Bound::is_fixed) {
                let units = around.iter().map(|&each| self.header(each)).filter(|node| is_unit(&node.range));
                let condition =
                    units.map(|node| (node.var.clone(), node.range.min.clone())).collect::<Substitution>().expr(clause);
                conditions.push(Some(condition).filter(|condition| !self.uses_loops(condition, loops))?);
            } else {
                // A clause that only keeps the axes in their domains can be said of the indices instead.
                let analyzer = analyzer.as_mut()?;
                analyzer.enter();
                block
                    .axes
                    .iter()
                    .flat_map(|axis| within(&axis.value, &axis.domain))
                    .for_each(|fact| analyzer.learn(Fact::Holds(&fact)));
                let is_implied = analyzer.proves(clause);
                analyzer.leave();
                is_implied.then_some(())?;
                let whole = self.image(id, region)?;
                conditions.extend(indices.iter().zip(&whole).flat_map(|(index, all)| within(&value_of(index), all)));
            }
        }
        let range = |((sum, extent), index): ((&Sum, Size), &Var)| Range {
            min: sum.offset.to_expr(index.dtype()),
            extent: extent.to_expr(index.dtype()),
        };
        Some((sums.iter().zip(extents).zip(indices).map(range).collect(), conditions))
    }

    /// The box that `region` fills over the domains of the block's axes, if it fills one.
    pub(super) fn image(&self, id: Id, region: &Region) -> Option<Vec<Range>> {
        let space = Space::of_axes(&self.block(id).axes);
        let sums: Vec<Sum> = region.ranges.iter().map(|range| space.any_of(range)).collect::<Option<_>>()?;
        let range = |((sum, extent), size): ((&Sum, Size), &Expr)| Range {
            min: sum.offset.to_expr(size.dtype),
            extent: extent.to_expr(size.dtype),
        };
        Some(sums.iter().zip(self.box_extents(id, &sums)?).zip(&region.buffer.shape).map(range).collect())
    }

    /// The tile of a block whose loops leave gaps. An element is in it if its indices give the outer loops' values.
    fn scattered_tile(
        &self,
        id: Id,
        region: &Region,
        loops: &[Id],
        indices: &[Var],
    ) -> Option<(Vec<Range>, Vec<Expr>)> {
        let (around, block) = (self.get_loops(id), self.block(id));
        let (whole, mut conditions) =
            (around.len() > loops.len()).then(|| self.box_tile(id, region, &around, indices, None))??;
        let element: Vec<Expr> = indices.iter().map(value_of).collect();
        conditions.extend(element.iter().zip(&whole).flat_map(|(index, range)| within(index, range)));
        let solution = self.solve_for(id, &around, &region.ranges, &element);
        for For { var, range, .. } in around.iter().filter(|each| !loops.contains(each)).map(|&each| self.header(each))
        {
            if !is_unit(range) && feeds(block, var, AxisKind::Spatial) {
                conditions.push(build::binary(BinOp::Eq, solution.value(var)? + range.min.clone(), value_of(var)));
            }
        }
        Some((self.joint_hull(&region.buffer, [(id, region, loops.to_vec())].into_iter()), conditions))
    }

    /// Whether `other` touches only those elements of `buffer` that `writer` writes in the same iteration of the loops
    /// around both, or that it never writes.
    pub(super) fn stays_within(&self, other: Id, writer: Id, buffer: &Buffer) -> bool {
        let level = self.common(other, writer);
        let Some(tile) = self.tile(writer, buffer, &self.loops_below(level, writer)) else { return false };
        let (block, mut analyzer) = (self.block(other), self.analyzer(other));
        let mut values = bindings(block);
        block.predicate.iter().for_each(|predicate| analyzer.learn(Fact::Holds(predicate)));
        regions_of(&block.reads, buffer).chain(regions_of(&block.writes, buffer)).all(|region| {
            analyzer.enter();
            let mut any_index = |(range, size): (&Range, &Expr)| {
                let offset = Var::new("offset", Type::Prim(range.extent.dtype), Span::NONE);
                analyzer.learn(Fact::Ranges(&offset, &Range::from_extent(values.expr(&range.extent))));
                let index = values.expr(&range.min) + value_of(&offset);
                // An access outside the buffer is one that a condition in the block skips.
                within(&index, &Range::from_extent(size.clone()))
                    .iter()
                    .for_each(|fact| analyzer.learn(Fact::Holds(fact)));
                index
            };
            let element: Vec<Expr> = region.ranges.iter().zip(&buffer.shape).map(&mut any_index).collect();
            let inside = element.iter().zip(&tile.ranges).flat_map(|(index, range)| within(index, range));
            let holds = inside.chain(tile.conditions_at(&element)).all(|condition| analyzer.proves(&condition));
            analyzer.leave();
            holds
        })
    }
}
