//! Blocks and their parts, as a pass author sees them.

use super::expr::{Buffer, Expr, Var};
use super::stmt::{Stmt, body, stmts};
use super::value::{self, Attrs};
use crate::base::Span;
use crate::tir::ir;

/// A unit of scheduling. To make one, start from `Block::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Block {
    /// What a schedule calls it.
    pub name: String,
    /// What it ranges over.
    pub axes: Vec<Axis>,
    /// It runs only where this holds.
    pub predicate: Option<Expr>,
    /// `T.reads`. A pass that changes the accesses must keep it true.
    pub reads: Vec<Region>,
    /// `T.writes`.
    pub writes: Vec<Region>,
    /// `T.block_attr`.
    pub annotations: Attrs,
    /// The buffers that it allocates.
    pub allocs: Vec<Buffer>,
    /// `T.match_buffer`: each buffer, and the region of another that it stands for.
    pub matches: Vec<(Buffer, Region)>,
    /// What runs on the first step of a reduction.
    pub init: Option<Vec<Stmt>>,
    /// What it does.
    pub body: Vec<Stmt>,
}

/// One axis of a [`Block`].
#[derive(Clone, Debug)]
pub struct Axis {
    /// Its name inside the block.
    pub var: Var,
    /// What the block does along it.
    pub kind: AxisKind,
    /// The values that it takes.
    pub domain: Range,
    /// Its value, in terms of the loops around the block.
    pub value: Expr,
}

/// What a block does along an [`Axis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AxisKind {
    /// `T.axis.spatial`.
    Spatial,
    /// `T.axis.reduce`.
    Reduce,
    /// `T.axis.scan`.
    Scan,
    /// `T.axis.opaque`.
    Opaque,
}

/// The integers from `min` up to, but not including, `min + extent`.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    /// The first.
    pub min: Expr,
    /// How many there are.
    pub extent: Expr,
}

/// A box of a buffer's elements.
#[derive(Clone, Debug)]
pub struct Region {
    /// Whose elements they are.
    pub buffer: Buffer,
    /// One for each dimension.
    pub ranges: Vec<Range>,
    span: Span,
}

impl Range {
    pub(super) fn of(range: &ir::Range) -> Range {
        Range { min: Expr(range.min.clone()), extent: Expr(range.extent.clone()) }
    }

    pub(super) fn inner(self) -> ir::Range {
        ir::Range { min: self.min.0, extent: self.extent.0 }
    }
}

impl Region {
    /// These ranges of `buffer`.
    pub fn new(buffer: Buffer, ranges: Vec<Range>) -> Region {
        Region { buffer, ranges, span: Span::NONE }
    }

    pub(super) fn of(ir::Region { buffer, ranges, span }: &ir::Region) -> Region {
        Region { buffer: Buffer(buffer.clone()), ranges: ranges.iter().map(Range::of).collect(), span: *span }
    }

    pub(super) fn inner(self) -> ir::Region {
        ir::Region {
            buffer: self.buffer.0,
            ranges: self.ranges.into_iter().map(Range::inner).collect(),
            span: self.span,
        }
    }
}

impl Axis {
    fn of(axis: &ir::Axis) -> Axis {
        let kind = match axis.kind {
            ir::AxisKind::Spatial => AxisKind::Spatial,
            ir::AxisKind::Reduce => AxisKind::Reduce,
            ir::AxisKind::Scan => AxisKind::Scan,
            ir::AxisKind::Opaque => AxisKind::Opaque,
        };
        Axis { var: Var(axis.var.clone()), kind, domain: Range::of(&axis.domain), value: Expr(axis.value.clone()) }
    }

    fn inner(self) -> ir::Axis {
        let kind = match self.kind {
            AxisKind::Spatial => ir::AxisKind::Spatial,
            AxisKind::Reduce => ir::AxisKind::Reduce,
            AxisKind::Scan => ir::AxisKind::Scan,
            AxisKind::Opaque => ir::AxisKind::Opaque,
        };
        ir::Axis { var: self.var.0, kind, domain: self.domain.inner(), value: self.value.0 }
    }
}

impl Block {
    pub(super) fn of(block: &ir::Block) -> Block {
        Block {
            name: block.name.to_string(),
            axes: block.axes.iter().map(Axis::of).collect(),
            predicate: block.predicate.clone().map(Expr),
            reads: block.reads.iter().map(Region::of).collect(),
            writes: block.writes.iter().map(Region::of).collect(),
            annotations: value::attrs_of(&block.annotations),
            allocs: block.allocs.iter().cloned().map(Buffer).collect(),
            matches: block.matches.iter().map(|own| (Buffer(own.buffer.clone()), Region::of(&own.source))).collect(),
            init: block.init.as_ref().map(stmts),
            body: stmts(&block.body),
        }
    }

    pub(super) fn inner(self) -> ir::Block {
        let matched = |(Buffer(buffer), source): (Buffer, Region)| ir::Match { buffer, source: source.inner() };
        ir::Block {
            name: self.name.into(),
            axes: self.axes.into_iter().map(Axis::inner).collect(),
            predicate: self.predicate.map(|predicate| predicate.0),
            reads: self.reads.into_iter().map(Region::inner).collect(),
            writes: self.writes.into_iter().map(Region::inner).collect(),
            annotations: value::inner_attrs(self.annotations),
            allocs: self.allocs.into_iter().map(|buffer| buffer.0).collect(),
            matches: self.matches.into_iter().map(matched).collect(),
            init: self.init.map(body),
            body: body(self.body),
        }
    }
}
