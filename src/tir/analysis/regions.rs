//! The regions that a block reads and writes.

use crate::base::{ScopedMap, Span};
use crate::tir::arith::{Domains, Extent, Linear};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, any_part, walk_expr, walk_stmt};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// What a block reads, then what it writes, of the buffers from outside it. A region may be larger
/// than what is touched, never smaller. `buffers` says which buffer a bare pointer stands for.
pub fn infer(block: &Block, buffers: &ScopedMap<Var, Buffer>) -> (Vec<Region>, Vec<Region>) {
    let mut finder = Finder {
        buffers,
        matches: block.matches.iter().map(|each| (each.buffer.data.clone(), each)).collect(),
        inner: block.allocs.iter().map(|buffer| buffer.data.clone()).collect(),
        views: FxHashSet::default(),
        domains: Domains::default(),
        touched: Default::default(),
    };
    block.init.iter().for_each(|init| finder.body(init));
    finder.body(&block.body);
    let [mut reads, mut writes, opaque] = finder.touched;
    if block.init.is_some() {
        // A reduction reads only what its own first step wrote.
        reads.retain(|buffer, _| !writes.contains_key(buffer));
    }
    for (buffer, whole) in opaque {
        reads.insert(buffer.clone(), whole.clone());
        writes.insert(buffer, whole);
    }
    (regions(reads), regions(writes))
}

/// For each buffer, where it is first touched and how much of each dimension: `None` for all.
type Touched = IndexMap<Buffer, (Span, Vec<Option<Extent>>)>;

#[derive(Clone, Copy)]
enum Use {
    Read,
    Write,
    /// Through a pointer, so any part may be read or written.
    Opaque,
}

fn regions(touched: Touched) -> Vec<Region> {
    let region = |(buffer, (span, extents)): (Buffer, (Span, Vec<Option<Extent>>))| {
        let range = |(extent, size): (&Option<Extent>, &Expr)| {
            let own_type = extent.as_ref().and_then(|extent| extent.first.terms.first()).map(|(atom, _)| atom.dtype);
            let known = extent.as_ref().and_then(|extent| extent.to_range(own_type.unwrap_or(size.dtype)));
            known.unwrap_or_else(|| Range::from_extent(size.clone()))
        };
        Region { ranges: extents.iter().zip(&buffer.shape).map(range).collect(), buffer, span }
    };
    touched.into_iter().map(region).collect()
}

struct Finder<'b> {
    buffers: &'b ScopedMap<Var, Buffer>,
    matches: FxHashMap<Var, &'b Match>,
    /// Memory that is allocated inside the block.
    inner: FxHashSet<Var>,
    /// Buffers that are declared inside the block, which its header cannot name.
    views: FxHashSet<Buffer>,
    domains: Domains,
    touched: [Touched; 3],
}

impl Finder<'_> {
    fn touch(&mut self, usage: Use, region: &Region) {
        let mut region = region.clone();
        // At most once for each match, however they refer to one another.
        for _ in 0..self.matches.len() {
            let Some(matched) = self.matches.get(&region.buffer.data) else { break };
            region = within_source(matched, &region);
        }
        if self.inner.contains(&region.buffer.data) {
            return;
        }
        if self.is_inside(&region.buffer) {
            return self.use_var(&region.buffer.data, region.span);
        }
        let extents: Vec<_> = region.ranges.iter().map(|range| self.extent(range)).collect();
        match self.touched[usage as usize].get_mut(&region.buffer) {
            Some((_, known)) => {
                for ((known, new), size) in known.iter_mut().zip(extents).zip(&region.buffer.shape) {
                    let union = known.as_ref().zip(new).map(|(known, new)| known.union(&new, size.dtype));
                    // Unions of unrelated indices nest without end.
                    *known = union.filter(|all| all.first.terms.iter().chain(&all.last.terms).all(|t| t.0.size < 200));
                }
            }
            None => _ = self.touched[usage as usize].insert(region.buffer.clone(), (region.span, extents)),
        }
    }

    /// Whether the block's header cannot name this buffer.
    fn is_inside(&self, buffer: &Buffer) -> bool {
        let is_defined_inside = |var: &Var| self.inner.contains(var) || self.domains.contains_key(var);
        let in_layout = |part: &Expr| part.as_var().is_some_and(is_defined_inside) || self.loads_inside(part);
        self.views.contains(buffer)
            || is_defined_inside(&buffer.data)
            || buffer.layout().any(|field| any_part(field, in_layout))
    }

    fn loads_inside(&self, expr: &Expr) -> bool {
        matches!(&expr.kind, ExprKind::Load(Access { buffer, .. }) if self.matches.contains_key(&buffer.data) || self.is_inside(buffer))
    }

    fn extent(&self, range: &Range) -> Option<Extent> {
        let is_unknown =
            |part: &Expr| self.loads_inside(part) || part.as_var().is_some_and(|var| self.inner.contains(var));
        let is_known = |end: &Linear| !end.terms.iter().any(|(atom, _)| any_part(atom, is_unknown));
        Extent::of_range(range, &self.domains).filter(|extent| is_known(&extent.first) && is_known(&extent.last))
    }

    fn access(&mut self, usage: Use, access: &Access, span: Span) {
        let ranges = access.indices.iter().cloned().map(Range::point).collect();
        self.touch(usage, &Region { buffer: access.buffer.clone(), ranges, span });
    }

    fn bind(&mut self, var: &Var, range: &Range) {
        let extent = self.extent(range).filter(|_| var.dtype().is_integer());
        self.domains.insert(var.clone(), extent);
    }
}

/// `region` of a matched buffer, as a region of the buffer that it was matched from.
fn within_source(matched: &Match, region: &Region) -> Region {
    let mut source = Region { span: region.span, ..matched.source.clone() };
    if region.buffer == matched.buffer {
        source.ranges = source.within(&region.ranges);
    }
    source
}

impl Visit for Finder<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Store { access, target, .. } => self.access(Use::Write, access, *target),
            StmtKind::For(node) => self.bind(&node.var, &node.range),
            StmtKind::Launch(node) => self.bind(&node.var, &Range::from_extent(node.extent.clone())),
            StmtKind::Let { var, value } => self.bind(var, &Range::point(value.clone())),
            StmtKind::Allocate(Allocate { var, .. }) | StmtKind::AllocateConst { var, .. } => {
                self.inner.insert(var.clone());
            }
            StmtKind::DeclBuffer(buffer) => {
                self.views.insert(buffer.clone());
                return;
            }
            StmtKind::Block(block) => {
                for axis in &block.axes {
                    self.expr(&axis.value);
                    self.bind(&axis.var, &Range::point(axis.value.clone()));
                }
                block.reads.iter().for_each(|region| self.touch(Use::Read, region));
                block.writes.iter().for_each(|region| self.touch(Use::Write, region));
                return;
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        if let ExprKind::Load(access) = &expr.kind {
            self.access(Use::Read, access, expr.span);
        } else if let ExprKind::Let { var, value, .. } = &expr.kind {
            self.bind(var, &Range::point(value.clone()));
        } else if let Some([element]) = expr.as_call_to(Intrinsic::AddressOf)
            && let ExprKind::Load(access) = &element.kind
        {
            self.touch(Use::Opaque, &Region::whole(&access.buffer, expr.span));
        } else if let Some([_, data, offset, extent, mask]) = expr.as_call_to(Intrinsic::AccessPtr)
            && let Some((buffer, mask)) = data.as_var().and_then(|data| self.buffers.get(data)).zip(mask.as_int())
        {
            for (bit, usage) in [(1, Use::Read), (2, Use::Write)] {
                if mask & bit != 0 {
                    self.touch(usage, &Region::whole(buffer, expr.span));
                }
            }
            return [offset, extent].into_iter().for_each(|part| self.expr(part));
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, span: Span) {
        if let Some(buffer) = self.buffers.get(var) {
            self.touch(Use::Opaque, &Region::whole(buffer, span));
        }
    }

    fn value(&mut self, _: &Value, _: Span) {}
}
