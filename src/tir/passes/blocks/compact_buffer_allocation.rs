//! CompactBufferAllocation: shrinks each allocated buffer to the box that one run of its scope touches.

use super::allocations::{Allocation, Allocations};
use super::layout::{self, Alignment};
use super::places::Relocate;
use super::scopes::Scopes;
use crate::base::DType;
use crate::base::pass::{Pass, PassOver, options};
use crate::tir::arith::{Analyzer, Extent, Interval, Linear};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::extents;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::{any_part, uses_var};
use rustc_hash::FxHashMap;

options! {
    pub struct Options {
        /// Keeps the box within the old shape. Without it, a buffer grows to hold indices outside that shape.
        is_strict: bool = "True",
    }
}

pub static COMPACT_BUFFER_ALLOCATION: PassOver<Function, Options> = Pass {
    details: "Indices are shifted to match, and `buffer_dim_align` annotations become strides. A `shared` buffer keeps \
        room for all the threads of a block. A dimension whose indices depend on written memory stays whole. A buffer \
        with an alias stays as it is, and one whose pointer is passed to a call loses at most its end. A region that \
        its block lists in `explicit_read_region` or `explicit_write_region` is trusted in place of the accesses.",
    ..Pass::new(
        "CompactBufferAllocation",
        "Shrinks each allocated buffer to the box that its scope touches.",
        |function, options, _| run(function, options.is_strict),
    )
};

pub fn run(function: &mut Function, is_strict: bool) {
    let Allocations { scopes, mut memory } = Allocations::of(function);
    function.body.for_each(|stmt| {
        if let StmtKind::Allocate(node) = &stmt.kind
            && memory[&node.var].buffer.as_ref().is_some_and(|buffer| !describes(buffer, node))
        {
            memory[&node.var].is_aliased = true;
        }
    });
    let alignments = layout::alignments(&function.body);
    let compact = |(pointer, memory): (&Var, &Allocation)| {
        let alignments = alignments.get(pointer).map_or(&[][..], Vec::as_slice);
        Some((pointer.clone(), Compacted::new(&scopes, memory, alignments, is_strict)?))
    };
    let mut compactor = Compactor(memory.iter().filter_map(compact).collect());
    if !compactor.0.is_empty() {
        function.body = compactor.body(&function.body);
    }
}

/// Whether `buffer` is a view of the whole allocation. In lowered code, indices may run past a smaller one.
fn describes(buffer: &Buffer, allocation: &Allocate) -> bool {
    let [own, all] = [&extents::allocation_extents(buffer), &allocation.extents].map(|extents| build::product(extents));
    buffer.dtype.stored() == allocation.dtype.stored()
        && (own == all || Analyzer::default().proves(&build::binary(BinOp::Eq, own, all)))
}

struct Compacted {
    buffer: Buffer,
    /// Where it starts in the old buffer.
    starts: Vec<Expr>,
}

impl Compacted {
    fn new(scopes: &Scopes, memory: &Allocation, alignments: &[Alignment], is_strict: bool) -> Option<Compacted> {
        let old = memory.buffer.as_ref().filter(|_| !memory.is_aliased && !memory.is_repeated)?;
        // With strides that overlap, two indices may be one element.
        let is_plain = old.strides.is_empty() || !memory.escapes && extents::is_row_major(&old.shape, &old.strides);
        let is_steady = old.layout().all(|part| effect(part) == Effect::Pure);
        (is_plain && is_steady && old.elem_offset.as_int() == Some(0)).then_some(())?;

        let mut analyzer = scopes.analyzer(memory.scope);
        let touches = memory.touches.iter().filter(|touch| touch.indices.len() == old.shape.len());
        let footprints = touches.map(|touch| scopes.footprint(&touch.indices, touch.scope, memory.scope, old.scope()));
        let extents = footprints
            .reduce(|all, each| all.into_iter().zip(each).map(|(a, b)| union(&a?, &b?, &mut analyzer)).collect())?;
        let loops: Vec<&Var> = scopes.loops(memory.scope).map(|(_, node)| &node.var).collect();
        let range = |(dimension, (extent, size)): (usize, (Option<Extent>, &Expr))| {
            // Through a pointer, all that can go is the end of the buffer.
            let extent = match memory.escapes {
                true => extent.filter(|_| dimension == 0).map(|extent| Extent { first: Linear::constant(0), ..extent }),
                false => extent,
            };
            let range = extent.and_then(|extent| stretch(&extent, size, &loops, is_strict, &mut analyzer));
            let Range { min, extent } = range.unwrap_or_else(|| Range::from_extent(size.clone()));
            (min, extent)
        };
        let (starts, shape): (Vec<_>, Vec<_>) = extents.into_iter().zip(&old.shape).enumerate().map(range).unzip();
        let is_padded = !alignments.is_empty() && !memory.escapes;
        let strides = if is_padded { layout::aligned_strides(&shape, alignments) } else { Vec::new() };
        Some(Compacted { buffer: BufferData { shape, strides, ..BufferData::clone(old) }.into(), starts })
    }
}

fn type_of(extent: &Extent, least: DType) -> DType {
    let atoms = extent.first.terms.iter().chain(&extent.last.terms);
    atoms.fold(least, |dtype, (atom, _)| build::common_type(dtype, atom.dtype).unwrap_or(dtype))
}

fn union(a: &Extent, b: &Extent, analyzer: &mut Analyzer) -> Option<Extent> {
    let dtype = type_of(a, type_of(b, DType::INT32));
    let mut extreme = |op: BinOp, a: &Linear, b: &Linear| {
        if let Some(distance) = a.distance_from(b) {
            return Some(if (distance <= 0) == (op == BinOp::Min) { a } else { b }.clone());
        }
        // Of two ends that may have wrapped around, the lesser value need not be the first element.
        (analyzer.fits(a, dtype) && analyzer.fits(b, dtype)).then_some(())?;
        let both = build::binary(op, a.to_expr(dtype), b.to_expr(dtype));
        // Each access computes the start, also where the guard of another's load or division fails.
        let may_fail = |part: &Expr| match &part.kind {
            ExprKind::Binary(op, _, divisor) => op.divides() && divisor.as_int().is_none(),
            kind => matches!(kind, ExprKind::Load(_)),
        };
        (both.size < 200 && !any_part(&both, may_fail)).then(|| Linear::of(&analyzer.simplify(&both)))
    };
    Some(Extent { first: extreme(BinOp::Min, &a.first, &b.first)?, last: extreme(BinOp::Max, &a.last, &b.last)? })
}

/// The part of a dimension of `size` that holds `extent`. Its length names none of `loops`.
fn stretch(extent: &Extent, size: &Expr, loops: &[&Var], is_strict: bool, analyzer: &mut Analyzer) -> Option<Range> {
    let dtype = type_of(extent, build::common_type(size.dtype, DType::INT32)?);
    let Range { mut min, extent: mut length } = extent.to_range(dtype)?;
    analyzer.fits(&extent.last.clone().plus(&extent.first, -1)?.shifted(1)?, dtype).then_some(())?;
    if is_strict {
        min = build::binary(BinOp::Max, Expr::int(0, dtype), min);
        if !analyzer.proves(&build::binary(BinOp::Le, length.clone(), size.clone())) {
            length = build::binary(BinOp::Min, size.clone(), length);
        }
    }
    let mut length = analyzer.simplify(&length);
    let Interval { min: least, max: most } = analyzer.bounds(&length);
    if effect(&length) != Effect::Pure {
        return None;
    } else if uses_var(&length, |var| loops.contains(&var)) || length.as_int().is_some() {
        // A bound that comes from the type alone is no size to allocate.
        length = Expr::int(Some(most.max(1)).filter(|&most| most < 1 << 30 || least == most)?, dtype);
    } else if !analyzer.proves(&build::binary(BinOp::Le, Expr::int(0, dtype), length.clone())) {
        length = build::binary(BinOp::Max, length, Expr::int(0, dtype));
    }
    Some(Range { min: analyzer.simplify(&min), extent: build::cast(length, size.dtype).at(size.span) })
}

struct Compactor(FxHashMap<Var, Compacted>);

fn shifted(index: &Expr, start: &Expr) -> Expr {
    match start.as_int() {
        Some(0) => index.clone(),
        Some(start) if index.dtype.bits >= 32 => index.clone() - start,
        _ => index.clone() - start.clone(),
    }
}

impl Relocate for Compactor {
    fn access(&mut self, access: &Access) -> Option<Access> {
        let Compacted { starts, .. } = self.0.get(&access.buffer.data)?;
        let indices = access.indices.iter().zip(starts).map(|(index, start)| shifted(index, start)).collect();
        Some(Access { indices, ..access.clone() })
    }

    fn region(&mut self, region: &Region) -> Option<Region> {
        let Compacted { starts, .. } = self.0.get(&region.buffer.data)?;
        let range = |(range, start): (&Range, &Expr)| {
            let min = shifted(&range.min, start);
            Range { extent: build::cast(range.extent.clone(), min.dtype.element()), min }
        };
        Some(Region { ranges: region.ranges.iter().zip(starts).map(range).collect(), ..region.clone() })
    }
}

impl Rewrite for Compactor {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        if let StmtKind::Allocate(node) = &stmt.kind
            && let Some(compacted) = self.0.get(&node.var)
        {
            let node = Allocate { extents: extents::allocation_extents(&compacted.buffer), ..node.clone() };
            return out.push(Stmt::new(StmtKind::Allocate(node), stmt.span));
        }
        out.push(self.relocate_stmt(stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        self.relocate_expr(expr)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        self.0.get(&buffer.data).map_or(buffer, |compacted| &compacted.buffer).clone()
    }
}
