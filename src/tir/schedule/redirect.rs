//! Rewrites the accesses that blocks make to a buffer.

use super::instances::is_unit;
use super::regions::{regions_of, update_regions};
use super::{Id, Result, Schedule};
use crate::base::Span;
use crate::tir::analysis::accesses::{Accesses, Place, Usage};
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};

/// What becomes of the accesses to a buffer.
pub(super) enum Change<'c> {
    /// They go to the same elements of another buffer.
    Buffer(&'c Buffer),
    Access(&'c mut dyn FnMut(&[Expr]) -> Access),
    /// Each load becomes a value.
    Load(&'c mut dyn FnMut(&[Expr], Span) -> Expr),
}

pub(super) struct Redirect<'r> {
    pub from: &'r Buffer,
    pub change: Change<'r>,
}

impl Rewrite for Redirect<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let new = rewrite_stmt(self, stmt);
        let kind = match (&new.kind, &mut self.change) {
            (StmtKind::Store { access, value, target }, Change::Access(change)) if access.buffer == *self.from => {
                StmtKind::Store { access: change(&access.indices), value: value.clone(), target: *target }
            }
            (StmtKind::Block(block), Change::Access(_) | Change::Load(_)) if !new.same(stmt) => {
                let mut block = block.clone();
                update_regions(&mut block);
                StmtKind::Block(block)
            }
            _ => return out.push(new),
        };
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let new = rewrite_expr(self, expr);
        match (&new.kind, &mut self.change) {
            (ExprKind::Load(access), Change::Access(change)) if access.buffer == *self.from => {
                Expr::new(ExprKind::Load(change(&access.indices)), new.dtype, new.span)
            }
            (ExprKind::Load(access), Change::Load(change)) if access.buffer == *self.from => {
                change(&access.indices, new.span)
            }
            _ => new,
        }
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        match self.change {
            Change::Buffer(to) if buffer == self.from => to.clone(),
            _ => buffer.clone(),
        }
    }
}

/// Simplifies the indices of accesses and regions, and nothing else.
struct SimpleIndices<'s>(&'s mut Analyzer);

impl SimpleIndices<'_> {
    fn index(&mut self, index: &Expr) -> Expr {
        if index.kind.is_leaf() { index.clone() } else { self.0.simplify(index) }
    }

    fn access(&mut self, access: &Access) -> Access {
        Access { indices: access.indices.iter().map(|index| self.index(index)).collect(), ..access.clone() }
    }
}

impl Rewrite for SimpleIndices<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Block(block) = &stmt.kind {
            self.0.enter();
            block
                .axes
                .iter()
                .filter(|axis| !is_unit(&axis.domain))
                .for_each(|axis| self.0.learn(Fact::Ranges(&axis.var, &axis.domain)));
            let mut block = rewritten(Block::clone(block), self);
            self.0.leave();
            update_regions(&mut block);
            return out.push(Stmt::new(StmtKind::Block(block.into()), stmt.span));
        }
        let new = rewrite_stmt(self, stmt);
        out.push(match &new.kind {
            StmtKind::Store { access, value, target } => Stmt::new(
                StmtKind::Store { access: self.access(access), value: value.clone(), target: *target },
                new.span,
            ),
            _ => new,
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match &expr.kind {
            ExprKind::Load(access) => Expr::new(ExprKind::Load(self.access(access)), expr.dtype, expr.span),
            _ => rewrite_expr(self, expr),
        }
    }
}

/// `block`, with `rewrite` applied to its header and to the statements that it holds.
pub(super) fn rewritten(block: Block, rewrite: &mut impl Rewrite) -> Block {
    let new = rewrite_stmt(rewrite, &Stmt::new(StmtKind::Block(Box::new(block)), Span::NONE));
    if let StmtKind::Block(block) = &new.kind { Block::clone(block) } else { unreachable!("a block stays a block") }
}

impl Schedule {
    pub(super) fn rewrite_block(&mut self, id: Id, rewrite: &mut impl Rewrite) {
        let block = std::mem::take(self.block_mut(id));
        *self.block_mut(id) = rewritten(block, rewrite);
    }

    /// Applies `rewrite` to a block and to the loops and blocks inside it.
    pub(super) fn rewrite_all(&mut self, id: Id, rewrite: &mut impl Rewrite) {
        for inner in [id].into_iter().chain(self.descendants(id)).collect::<Vec<_>>() {
            if self.as_loop(inner).is_none() {
                self.rewrite_block(inner, rewrite);
            } else {
                let range = &mut self.header_mut(inner).range;
                *range = Range { min: rewrite.expr(&range.min), extent: rewrite.expr(&range.extent) };
            }
        }
    }

    pub(super) fn simplify_indices(&mut self, id: Id, analyzer: &mut Analyzer) {
        let mut simple = SimpleIndices(analyzer);
        self.rewrite_block(id, &mut simple);
        let block = self.block_mut(id);
        block
            .reads
            .iter_mut()
            .chain(&mut block.writes)
            .flat_map(|region| &mut region.ranges)
            .for_each(|range| range.min = simple.index(&range.min));
    }

    /// Changes the accesses that the stage `id` makes to a buffer, at any depth.
    pub(super) fn redirect(&mut self, id: Id, redirect: &mut Redirect) -> Result<()> {
        let from = redirect.from;
        let mut users: Vec<Id> = [id].into_iter().chain(self.descendants(id)).collect();
        users.retain(|&user| {
            self.as_loop(user).is_none()
                && [&self.block(user).reads, &self.block(user).writes]
                    .into_iter()
                    .any(|all| regions_of(all, from).next().is_some())
        });
        users.iter().try_for_each(|&user| self.require_elementwise(user, from))?;
        self.rewrite_all(id, redirect);
        if !matches!(redirect.change, Change::Buffer(_)) {
            users.into_iter().rev().for_each(|user| self.update_regions(user));
        }
        Ok(())
    }

    /// Refuses unless the block touches `buffer` only by loading and storing single elements.
    fn require_elementwise(&self, id: Id, buffer: &Buffer) -> Result<()> {
        let block = self.block(id);
        let mut odd = block.bodies().flat_map(|body| {
            Accesses::without_scopes(body, |access| {
                let is_scalar = |place: &Access| place.predicate.is_none() && place.indices.iter().all(|index| index.dtype.is_scalar());
                !matches!((access.usage, access.place), (Usage::Read | Usage::Write, Place::Element(place)) if is_scalar(place))
            })
        });
        let matched =
            block.matches.iter().find(|each| each.source.buffer.data == buffer.data).map(|each| each.source.span);
        match matched.or_else(|| odd.find(|access| *access.place.pointer() == buffer.data).map(|access| access.span)) {
            Some(span) => {
                let message = format!(
                    "{} uses `{}` through a pointer, a matched buffer or a vector, which this step cannot rewrite",
                    self.name(id),
                    buffer.name
                );
                Err(self.refuse(message).label(span.or(self.span(id)), "here"))
            }
            None => Ok(()),
        }
    }

    /// Puts `new` in the place of `old` where that is defined, in the block `owner` or else among the parameters.
    pub(super) fn redefine(&mut self, owner: Id, old: &Buffer, new: &Buffer) {
        self.block_mut(owner).allocs.iter_mut().filter(|found| *found == old).for_each(|found| *found = new.clone());
        let function = self.function_of(owner);
        let params = self.module.functions[function].params.iter_mut().flat_map(|param| &mut param.buffer);
        params.filter(|found| *found == old).for_each(|found| *found = new.clone());
        if let Some(&tangle) = self.tangled.get(&old.data) {
            self.tangled.insert(new.data.clone(), tangle);
        }
    }

    /// The block around `id` that allocates `buffer`.
    pub(super) fn owner(&self, id: Id, buffer: &Buffer) -> Option<Id> {
        self.ancestors(id).find(|&outer| self.as_loop(outer).is_none() && self.block(outer).allocs.contains(buffer))
    }
}
