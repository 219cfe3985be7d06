//! Makes loops, and the blocks that copy one buffer to another.

use super::affine::Space;
use super::instances::{bindings, is_unit, value_of, within};
use super::regions::update_regions;
use super::tree::Kind;
use super::{Id, Result, Schedule};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::conditions::all;
use crate::tir::context::{Context, Fact};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;

/// The most loops and blocks that may be around a block, and the most nodes in a binding.
const MAX_DEPTH: usize = 200;
const MAX_BINDING: u32 = 2000;

pub(super) fn variable(name: impl Into<Name>, dtype: DType, span: Span) -> Var {
    Var::new(name, Type::Prim(dtype), span)
}

/// A spatial axis that is not bound yet.
pub(super) fn spatial_axis(name: String, extent: &Expr, span: Span) -> Axis {
    let domain = Range::from_extent(extent.clone());
    Axis { var: variable(name, extent.dtype, span), kind: AxisKind::Spatial, value: domain.min.clone(), domain }
}

/// A compact buffer with memory of its own, and the element type of `like`.
pub(super) fn new_buffer(like: &Buffer, name: String, shape: Vec<Expr>, scope: &str) -> Buffer {
    let data = Var::new(&*name, Type::pointer(like.dtype, scope), like.span);
    BufferData::new(name.into(), data, like.dtype, shape, like.span).into()
}

pub(super) fn element(buffer: &Buffer, indices: &[Expr]) -> Access {
    Access { buffer: buffer.clone(), indices: indices.into(), predicate: None }
}

/// A block over `shape` that does the store which `store` makes of its axes.
pub(super) fn elementwise(
    name: &str,
    shape: &[Expr],
    span: Span,
    store: impl FnOnce(&[Expr]) -> (Access, Expr),
) -> Block {
    let axes: Vec<Axis> =
        shape.iter().enumerate().map(|(at, size)| spatial_axis(format!("v{at}"), size, span)).collect();
    let (access, value) = store(&axes.iter().map(|axis| Expr::var(&axis.var, span)).collect::<Vec<_>>());
    let mut block =
        Block { name: name.into(), axes, body: emit::store(access, value, span).into(), ..Block::default() };
    update_regions(&mut block);
    block
}

/// How the loops around a block are made.
pub(super) struct Loops<'l> {
    /// The values that each axis takes. Those outside its domain are skipped.
    pub ranges: &'l [Range],
    /// What else must hold, in terms of the axes.
    pub conditions: &'l [Expr],
    /// What the variables' names start with.
    pub prefix: &'l str,
    /// Whether an axis with one value gets a loop too.
    pub keeps_units: bool,
}

impl Schedule {
    pub(super) fn new_loop(&mut self, var: Var, extent: Expr, span: Span) -> Id {
        let range = Range::from_extent(build::cast(extent, var.dtype()));
        self.add(
            Kind::Loop(For { var, range, kind: ForKind::Serial, annotations: Attrs::new(), body: Body::default() }),
            span,
        )
    }

    /// A copy of the loop, with a new variable whose name ends in `suffix`. `values` learns to replace the old one.
    pub(super) fn copy_loop(&mut self, id: Id, suffix: &str, values: &mut Substitution) -> Id {
        let old = self.header(id);
        let var = variable(format!("{}{suffix}", old.var.name), old.var.dtype(), old.var.span);
        let range = Range { min: values.expr(&old.range.min), extent: values.expr(&old.range.extent) };
        values.insert(old.var.clone(), value_of(&var));
        self.add(Kind::Loop(For { var, range, ..old.clone() }), self.span(id))
    }

    /// Puts the block `id`, which has no parent, inside `loops`, and those in the body of `parent`.
    pub(super) fn insert_nest(&mut self, parent: Id, position: usize, loops: &[Id], id: Id) {
        self.chain(loops, vec![id]).into_iter().for_each(|top| self.insert(parent, position, top));
    }

    /// Adds `block` to the body of `parent`, in loops over all of its domain.
    pub(super) fn insert_block(&mut self, parent: Id, position: usize, block: Block, prefix: &str, span: Span) -> Id {
        let id = self.add(block.into(), span);
        let loops = self.bind_axes(id, prefix);
        self.insert_nest(parent, position, &loops, id);
        id
    }

    /// Makes a loop over each axis of the block, and binds the axis to it.
    pub(super) fn bind_axes(&mut self, id: Id, prefix: &str) -> Vec<Id> {
        let span = self.span(id);
        let count = self.block(id).axes.len();
        let bind = |at: usize| {
            let axis = &mut self.block_mut(id).axes[at];
            let (var, extent) = (variable(format!("{prefix}{at}"), axis.var.dtype(), span), axis.domain.extent.clone());
            axis.value = axis.domain.min.clone() + value_of(&var);
            self.new_loop(var, extent, span)
        };
        (0..count).map(bind).collect()
    }

    /// Gives the block `id`, which has no parent, new loops in the body of `parent`, which `analyzer` knows.
    pub(super) fn place(&mut self, parent: Id, position: usize, id: Id, how: &Loops, analyzer: &mut Analyzer) {
        let (span, mut loops, mut clauses) = (self.span(id), Vec::new(), Vec::new());
        for (at, wanted) in how.ranges.iter().enumerate() {
            let Axis { var, domain, .. } = self.block(id).axes[at].clone();
            let (range, is_inside) = clip(wanted, &domain, analyzer);
            let mut value = build::cast(range.min.clone(), var.dtype());
            if how.keeps_units || !is_unit(&range) {
                let counter = variable(format!("{}{}", how.prefix, loops.len()), var.dtype(), span);
                analyzer
                    .learn(Fact::Ranges(&counter, &Range::from_extent(build::cast(range.extent.clone(), var.dtype()))));
                value = value + value_of(&counter);
                loops.push(self.new_loop(counter, range.extent, span));
            }
            clauses.extend(within(&value, &domain).into_iter().filter(|_| !is_inside));
            self.block_mut(id).axes[at].value = value;
        }
        let mut values = bindings(self.block(id));
        clauses.extend(how.conditions.iter().map(|condition| values.expr(condition)));
        let mut kept = Vec::new();
        for clause in clauses {
            let simple = analyzer.simplify(&clause);
            if analyzer.decide(&simple) != Some(true) {
                analyzer.learn(Fact::Holds(&simple));
                kept.push(simple);
            }
        }
        self.block_mut(id).predicate = all(kept);
        self.insert_nest(parent, position, &loops, id);
    }

    /// Moves the block to new loops in the body of `level`, and removes the loops that it leaves empty.
    pub(super) fn move_block(&mut self, id: Id, level: Id, position: usize, how: &Loops, analyzer: &mut Analyzer) {
        let (old, _) = self.detach(id);
        self.place(level, position, id, how, analyzer);
        self.prune(old);
    }

    /// Replaces loop variables in all that is inside `level`, and tidies the bindings there.
    pub(super) fn substitute(&mut self, level: Id, values: &mut Substitution, keeps_units: bool) -> Result<()> {
        for id in self.descendants(level).collect::<Vec<_>>() {
            let is_direct = self
                .ancestors(id)
                .take_while(|&outer| outer != level)
                .all(|outer| self.as_loop(outer).is_some() || self.stage(outer).is_open);
            match &mut self.node_mut(id).kind {
                _ if !is_direct => continue,
                Kind::Loop(For { range, .. }) => {
                    *range = Range { min: values.expr(&range.min), extent: values.expr(&range.extent) }
                }
                Kind::Stage(stage) if stage.is_open => self.rewrite_block(id, values),
                Kind::Stage(stage) => {
                    stage.block.axes.iter_mut().for_each(|axis| axis.value = values.expr(&axis.value));
                    stage.block.predicate = stage.block.predicate.as_ref().map(|predicate| values.expr(predicate));
                }
            }
            if self.as_loop(id).is_none() {
                self.tidy_bindings(id, keeps_units);
                self.require_room(id)?;
            }
        }
        Ok(())
    }

    /// Refuses if the loops around `id`, or its bindings, have grown past the limits.
    pub(super) fn require_room(&self, id: Id) -> Result<()> {
        let is_long = |block: &Block| {
            block.axes.iter().map(|axis| &axis.value).chain(&block.predicate).any(|part| part.size > MAX_BINDING)
        };
        if self.ancestors(id).count() > MAX_DEPTH || self.as_loop(id).is_none() && is_long(self.block(id)) {
            let message = format!(
                "{} would be in over {MAX_DEPTH} loops, or have a binding of over {MAX_BINDING} operations",
                self.name(id)
            );
            return Err(Diagnostic::error(Code::LimitExceeded, self.step, message));
        }
        Ok(())
    }

    /// Puts the loops `new` in the place of `old`. Those of each list are directly inside one another.
    pub(super) fn replace_loops(&mut self, old: &[Id], new: &[Id]) {
        let inner = self.take_children(old[old.len() - 1]);
        let (parent, position) = self.detach(old[0]);
        old.iter().filter(|id| !new.contains(id)).for_each(|&id| self.retire(id));
        self.chain(new, inner);
        self.insert(parent, position, new[0]);
    }

    /// Writes each binding of the block as a sum of digits of its loops, where it is one.
    pub(super) fn tidy_bindings(&mut self, id: Id, keeps_units: bool) {
        let mut space = Space::default();
        for For { var, range, .. } in self.get_loops(id).into_iter().map(|each| self.header(each)) {
            match range.min.as_int() {
                Some(0) if keeps_units => space.add_counter(var, &range.extent),
                Some(0) => space.add_range(var, range),
                _ => {}
            }
        }
        for Axis { value, .. } in &mut self.block_mut(id).axes {
            if let Some(mut sum) = space.sum(value) {
                sum.terms.sort_by_key(|term| std::cmp::Reverse(term.scale.rank()));
                *value = sum.to_expr(value.dtype).at(value.span);
            }
        }
    }
}

/// `range` without the ends that are certainly outside `domain`, and whether it is then inside.
fn clip(range: &Range, domain: &Range, analyzer: &mut Analyzer) -> (Range, bool) {
    let (min, extent) = (analyzer.simplify(&range.min), analyzer.simplify(&range.extent));
    let end = min.clone() + extent.clone();
    let mut at_most = |a: &Expr, b: &Expr| analyzer.proves(&build::binary(BinOp::Le, a.clone(), b.clone()));
    if at_most(&domain.min, &min) && at_most(&end, &domain.end()) {
        return (Range { min, extent }, true);
    }
    if at_most(&min, &domain.min) && at_most(&domain.end(), &end) {
        return (domain.clone(), true);
    }
    match [&min, &end, &domain.min, &domain.end()].map(Expr::as_int) {
        [Some(min), Some(end), Some(first), Some(limit)] => {
            let number = |value: i128| Expr::int(value, domain.extent.dtype);
            (Range { min: number(min.max(first)), extent: number((end.min(limit) - min.max(first)).max(0)) }, true)
        }
        _ => (Range { min, extent }, false),
    }
}
