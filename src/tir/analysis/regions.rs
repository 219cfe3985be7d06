//! The regions that a block reads and writes.

use super::accesses::{AccessVisitor, Accesses, Enclosure, MemoryAccess, Place, Usage};
use crate::base::{ScopedMap, Span};
use crate::tir::arith::{Domains, Extent, Linear};
use crate::tir::ir::*;
use crate::tir::visit::any_part;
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
        footprints: Vec::new(),
        text_order: 0,
        latest: 0,
    };
    Accesses::directly_in(block).replay(&mut finder);
    finder.footprints.sort_by_key(|footprint| footprint.text_order);
    let mut touched: [Touched; 3] = Default::default();
    finder.footprints.into_iter().for_each(|footprint| merge(&mut touched[footprint.list as usize], footprint));
    let [mut reads, mut writes, opaque] = touched;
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

/// For each buffer, where it is first touched, and the extent of all its accesses in each dimension.
type Touched = IndexMap<Buffer, (Span, Vec<Option<Extent>>)>;

/// The part of a buffer that one access touches.
struct Footprint {
    list: List,
    /// The header lists buffers in the order that the text names them.
    text_order: usize,
    buffer: Buffer,
    span: Span,
    /// An extent is `None` if the access may be anywhere in that dimension.
    extents: Vec<Option<Extent>>,
}

/// The list of the block's header that a region goes in.
#[derive(Clone, Copy)]
enum List {
    Reads,
    Writes,
    /// The buffer is used through a pointer, so any part may be read or written.
    Both,
}

fn merge(touched: &mut Touched, Footprint { buffer, span, extents, .. }: Footprint) {
    let Some((_, known)) = touched.get_mut(&buffer) else {
        touched.insert(buffer, (span, extents));
        return;
    };
    for ((known, new), size) in known.iter_mut().zip(extents).zip(&buffer.shape) {
        let union = known.as_ref().zip(new).map(|(known, new)| known.union(&new, size.dtype));
        // Each union of unrelated indices nests the last in a `min` and a `max`, so a large one is given up.
        *known = union.filter(|all| all.first.terms.iter().chain(&all.last.terms).all(|t| t.0.size < 200));
    }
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
    footprints: Vec<Footprint>,
    /// The rank of the current access, and the highest rank so far.
    text_order: usize,
    latest: usize,
}

impl Finder<'_> {
    fn touch(&mut self, list: List, mut region: Region) {
        // At most once for each match, however they refer to one another.
        for _ in 0..self.matches.len() {
            let Some(matched) = self.matches.get(&region.buffer.data) else { break };
            region = matched.in_source(&region);
        }
        if self.inner.contains(&region.buffer.data) {
            return;
        }
        if self.is_inside(&region.buffer) {
            return self.touch_all(List::Both, &region.buffer.data, region.span);
        }
        let extents = region.ranges.iter().map(|range| self.extent(range)).collect();
        let Region { buffer, span, .. } = region;
        self.footprints.push(Footprint { list, text_order: self.text_order, buffer, span, extents });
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

    /// Notes a use of the whole buffer that `pointer` stands for.
    fn touch_all(&mut self, list: List, pointer: &Var, span: Span) {
        if let Some(buffer) = self.buffers.get(pointer) {
            self.touch(list, Region::whole(buffer, span));
        }
    }

    fn bind(&mut self, var: &Var, range: &Range) {
        let extent = self.extent(range).filter(|_| var.dtype().is_integer());
        self.domains.insert(var.clone(), extent);
    }
}

impl AccessVisitor<'_> for Finder<'_> {
    fn enter(&mut self, scope: &Enclosure) {
        match scope {
            Enclosure::Loop { var, range, .. } => self.bind(var, range),
            Enclosure::Let { var, value } => self.bind(var, &Range::point((*value).clone())),
            Enclosure::Axis(axis) => self.bind(&axis.var, &Range::point(axis.value.clone())),
            Enclosure::Allocation(var) | Enclosure::Constant(var) => _ = self.inner.insert((*var).clone()),
            Enclosure::Declaration(buffer, _) => _ = self.views.insert((*buffer).clone()),
            Enclosure::Block(block) => {
                self.text_order = self.latest;
                block.reads.iter().for_each(|region| self.touch(List::Reads, region.clone()));
                block.writes.iter().for_each(|region| self.touch(List::Writes, region.clone()));
            }
            _ => {}
        }
    }

    fn access(&mut self, &MemoryAccess { usage, place, span, text_order }: &MemoryAccess) {
        (self.text_order, self.latest) = (text_order, self.latest.max(text_order));
        match (usage, place) {
            (Usage::Read, Place::Element(access)) => self.touch(List::Reads, Region::element(access, span)),
            (Usage::Write, Place::Element(access)) => self.touch(List::Writes, Region::element(access, span)),
            (Usage::Passed { .. }, Place::Element(access)) => {
                self.touch(List::Both, Region::whole(&access.buffer, span));
                // As in TVM, the buffer takes the place among the reads that a load here would give it.
                self.touch(List::Reads, Region::element(access, span));
            }
            (Usage::Passed { mask: Some(mask), .. }, _) => {
                for (_, list) in [(1, List::Reads), (2, List::Writes)].into_iter().filter(|(bit, _)| mask & bit != 0) {
                    self.touch_all(list, place.pointer(), span);
                }
            }
            (Usage::Passed { .. }, _) => self.touch_all(List::Both, place.pointer(), span),
            _ => {}
        }
    }
}
