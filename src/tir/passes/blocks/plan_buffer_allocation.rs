//! PlanAndUpdateBufferAllocationLocation: allocates each block's buffers as far in as their uses allow.

use super::allocations::{Allocation, Allocations};
use super::carried::{self, LoopDependence};
use super::scopes::{ScopeId, Scopes};
use crate::base::ScopedMap;
use crate::base::pass::{Pass, PassOver};
use crate::tir::analysis::regions;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::visit::any_part;
use rustc_hash::{FxHashMap, FxHashSet};

pub static PLAN_AND_UPDATE_BUFFER_ALLOCATION_LOCATION: PassOver<Function> = Pass {
    details: "A buffer from `T.alloc_buffer` moves to the innermost loop or block around all its uses, and one with no \
        use is removed. It enters a loop only if each read is shown to follow a write of its element in the same \
        iteration, or if the iterations touch separate elements. It stays outside the loops of an opaque axis that \
        indexes it, and a `global` buffer stays outside kernels. A call that is given a pointer is taken to touch what \
        its block's `T.reads` and `T.writes` say.",
    ..Pass::new(
        "PlanAndUpdateBufferAllocationLocation",
        "Moves each block's allocations inwards, to where they are used.",
        |function, _, _| run(function),
    )
};

pub fn run(function: &mut Function) {
    let mut planned = FxHashSet::default();
    function.body.for_each(|stmt| {
        if let StmtKind::Block(block) = &stmt.kind {
            block.allocs.iter().for_each(|buffer| _ = planned.insert(buffer.data.clone()));
        }
    });
    if planned.is_empty() {
        return;
    }
    let Allocations { scopes, memory } = Allocations::of(function);
    planned.retain(|pointer| !memory[pointer].is_repeated);
    let (mut homes, mut fuel) = (FxHashMap::<ScopeId, Vec<Buffer>>::default(), carried::FUEL);
    for (_, memory) in memory.iter().filter(|(pointer, _)| planned.contains(*pointer)) {
        if let Some(buffer) = &memory.buffer
            && let Some(home) = home(&scopes, memory, buffer, &mut fuel)
        {
            homes.entry(home).or_default().push(buffer.clone());
        }
    }
    let mut buffers = ScopedMap::default();
    for buffer in function.buffers() {
        buffers.insert(buffer.data.clone(), buffer.clone());
    }
    let allocs = scopes.sites().map(|site| homes.remove(&site).unwrap_or_default()).collect::<Vec<_>>().into_iter();
    function.body = Mover { allocs, planned, buffers }.body(&function.body);
}

/// The innermost site around every use, into which no value comes from an earlier iteration. A buffer
/// that is not used has none.
fn home(scopes: &Scopes, memory: &Allocation, buffer: &Buffer, fuel: &mut usize) -> Option<ScopeId> {
    let around = memory.touches.iter().map(|touch| touch.tied).reduce(|a, b| scopes.common(a, b))?;
    let inwards = scopes.path(around).into_iter().skip(scopes[memory.scope].depth + 1);
    let mut flow = None;
    let free = inwards.take_while(|&id| {
        !flow.get_or_insert_with(|| LoopDependence::new(scopes, memory, buffer, fuel)).is_carried_by(id)
    });
    Some(free.filter(|&id| scopes[id].is_site).last().unwrap_or(memory.scope))
}

struct Mover {
    /// For each `for` and block in turn, the buffers that it is to allocate.
    allocs: std::vec::IntoIter<Vec<Buffer>>,
    planned: FxHashSet<Var>,
    /// The buffers in scope, keyed by their pointers.
    buffers: ScopedMap<Var, Buffer>,
}

impl Mover {
    /// Leaves out of a block's header the buffers that are no longer allocated around it.
    fn forget_inner(&self, regions: &mut Vec<Region>) {
        let is_gone = |buffer: &Buffer| self.planned.contains(&buffer.data) && !self.buffers.contains(&buffer.data);
        let loads_gone = |part: &Expr| matches!(&part.kind, ExprKind::Load(access) if is_gone(&access.buffer));
        regions.retain(|region| !is_gone(&region.buffer));
        for region in regions {
            if region.ranges.iter().any(|range| any_part(&range.min, loads_gone) || any_part(&range.extent, loads_gone))
            {
                *region = Region::whole(&region.buffer, region.span);
            }
        }
    }
}

impl Rewrite for Mover {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let matches = match &stmt.kind {
            StmtKind::Block(block) => &block.matches[..],
            StmtKind::For(_) => &[],
            _ => return out.push(rewrite_stmt(self, stmt)),
        };
        let allocs = self.allocs.next().unwrap_or_default();
        self.buffers.enter();
        for buffer in allocs.iter().chain(matches.iter().map(|each| &each.buffer)) {
            self.buffers.insert(buffer.data.clone(), buffer.clone());
        }
        let mut kind = rewrite_stmt(self, stmt).kind.clone();
        self.buffers.leave();
        match &mut kind {
            StmtKind::Block(block) => {
                block.allocs.retain(|buffer| !self.planned.contains(&buffer.data));
                block.allocs.extend(allocs);
                self.forget_inner(&mut block.reads);
                self.forget_inner(&mut block.writes);
            }
            StmtKind::For(node) if !allocs.is_empty() => {
                let mut block = Block { allocs, body: node.body.clone(), ..Block::default() };
                (block.reads, block.writes) = regions::infer(&block, &self.buffers);
                node.body = Stmt::new(StmtKind::Block(Box::new(block)), stmt.span).into();
            }
            _ => {}
        }
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
