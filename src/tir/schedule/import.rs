//! Takes a function into the tree, and finds out what of its blocks' headers can be trusted.

use super::regions::{inferred, regions_of};
use super::tree::{Kind, Stage};
use super::{Id, Schedule, Tangle};
use crate::base::with_stack;
use crate::tir::ir::*;
use crate::tir::visit::for_each_expr;
use indexmap::IndexMap;

fn has_blocks(body: &Body) -> bool {
    body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_)))
}

impl Schedule {
    /// The root block of the function at this position, unless it has no blocks.
    pub(super) fn root(&mut self, function: usize) -> Option<Id> {
        if let Some(&(root, _)) = self.roots.iter().find(|(_, at)| *at == function) {
            return Some(root);
        }
        let stmt = self.module.functions[function].body.only()?.clone();
        let StmtKind::Block(block) = &stmt.kind else { return None };
        let root = self.add(Block { body: Body::default(), ..Block::clone(block) }.into(), stmt.span);
        self.roots.push((root, function));
        self.import(root, &block.body);
        self.find_tangles(root);
        Some(root)
    }

    /// Makes the statements of `body` the children of `parent`.
    pub(super) fn import(&mut self, parent: Id, body: &Body) {
        with_stack(|| body.iter().enumerate().for_each(|(position, stmt)| self.import_stmt(parent, position, stmt)));
    }

    fn import_stmt(&mut self, parent: Id, position: usize, stmt: &Stmt) {
        let stage = |block: Block, is_bare| Kind::Stage(Box::new(Stage { block, is_bare, ..Stage::default() }));
        let (kind, inside) = match &stmt.kind {
            StmtKind::For(node) => (Kind::Loop(For { body: Body::default(), ..node.clone() }), Some(&node.body)),
            StmtKind::Block(block) if has_blocks(&block.body) => {
                (stage(Block { body: Body::default(), ..Block::clone(block) }, false), Some(&block.body))
            }
            StmtKind::Block(block) => (stage(Block::clone(block), false), None),
            _ => (stage(Block { body: stmt.clone().into(), ..Block::default() }, true), None),
        };
        let id = self.add(kind, stmt.span);
        self.insert(parent, position, id);
        inside.into_iter().for_each(|body| self.import(id, body));
        if self.as_loop(id).is_none() {
            self.examine(id);
            self.find_tangles(id);
        }
    }

    /// Sets what a stage says about its block, and widens a declared region that may leave out an access.
    fn examine(&mut self, id: Id) {
        let mut block = self.whole_block(id);
        // As part of the body, the first step's accesses and the later ones' are all listed.
        let init = block.init.take();
        block.body = init.iter().chain([&block.body]).flat_map(|body| body.iter().cloned()).collect();
        let (mut reads, writes) = inferred(&block, self.buffers_around(id));
        let differs = |read: &Region| regions_of(&writes, &read.buffer).any(|write| write.ranges != read.ranges);
        let reads_neighbours = reads.iter().any(differs);
        reads.retain(|read| init.is_none() || regions_of(&writes, &read.buffer).next().is_none());

        let loops: Vec<&Var> = self.get_loops(id).into_iter().map(|outer| &self.header(outer).var).collect();
        let mut is_open = false;
        let inside = Block { axes: Vec::new(), predicate: None, ..block };
        for_each_expr(&Stmt::new(StmtKind::Block(Box::new(inside)), self.span(id)).into(), |expr| {
            is_open |= expr.as_var().is_some_and(|var| loops.contains(&var))
        });

        let declared = self.block(id);
        let (reads, writes) = (self.covering(id, &declared.reads, reads), self.covering(id, &declared.writes, writes));
        let stage = self.stage_mut(id);
        (stage.block.reads, stage.block.writes) = (reads, writes);
        (stage.is_open, stage.reads_neighbours) = (is_open, reads_neighbours);
    }

    /// `declared`, changed as little as it takes to cover `touched`. Each region keeps its position, which steps name.
    fn covering(&self, id: Id, declared: &[Region], touched: Vec<Region>) -> Vec<Region> {
        let mut regions = declared.to_vec();
        for region in touched {
            let holds = |((outer, inner), size): ((&Range, &Range), &Expr)| {
                outer == inner
                    || outer.min.as_int() == Some(0) && outer.extent == *size
                    || self.proves_within(id, inner, outer)
            };
            let covers = |own: &Region| own.ranges.iter().zip(&region.ranges).zip(&own.buffer.shape).all(holds);
            if !declared.iter().any(|own| own.buffer == region.buffer && covers(own)) {
                match regions.iter_mut().find(|own| own.buffer == region.buffer) {
                    Some(own) => *own = region,
                    None => regions.push(region),
                }
            }
        }
        regions
    }

    fn find_tangles(&mut self, scope: Id) {
        let mut uses = IndexMap::<&Var, Vec<(Id, &Buffer, bool)>>::new();
        for id in self.stages(scope) {
            let Block { reads, writes, .. } = self.block(id);
            for (Region { buffer, .. }, is_write) in
                reads.iter().map(|r| (r, false)).chain(writes.iter().map(|w| (w, true)))
            {
                uses.entry(&buffer.data).or_default().push((id, buffer, is_write));
            }
        }
        let mut found = Vec::new();
        for (&data, uses) in &uses {
            let is_carried = |&(writer, buffer, _): &(Id, &Buffer, bool)| {
                let Some(&nest) = self.get_loops(writer).first() else { return false };
                let is_apart = |other: Id| other == writer || !self.is_inside(other, nest);
                uses.iter().any(|&(other, ..)| !is_apart(other) && !self.stays_within(other, writer, buffer))
            };
            if uses.iter().any(|(_, buffer, _)| *buffer != uses[0].1) {
                found.push((data.clone(), Tangle::Aliased));
            } else if uses.iter().filter(|(.., is_write)| *is_write).any(is_carried) {
                found.push((data.clone(), Tangle::Carried));
            }
        }
        let matches = &self.block(scope).matches;
        for Match { buffer, source } in matches.iter().filter(|_| !uses.is_empty()) {
            let names = matches.iter().filter(|other| other.source.buffer.data == source.buffer.data).count();
            if names > 1 || uses.contains_key(&source.buffer.data) {
                found.extend([&buffer.data, &source.buffer.data].map(|data| (data.clone(), Tangle::Aliased)));
            }
        }
        self.tangled.extend(found);
    }
}
