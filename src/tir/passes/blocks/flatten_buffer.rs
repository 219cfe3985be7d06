//! FlattenBuffer: gives every buffer one dimension, or one for each group between its axis separators.

use super::places::Relocate;
use super::storage_flatten::is_from_te;
use super::{flat_index, needs_pass};
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::analysis::signature::is_packed;
use crate::tir::analysis::writes::named_elements;
use crate::tir::arith::{Analyzer, is_wide};
use crate::tir::build;
use crate::tir::conditions;
use crate::tir::context::{Context, Fact};
use crate::tir::extents;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::FxHashMap;

pub static FLATTEN_BUFFER: PassOver<Function> = Pass {
    details: "Strides and offsets become part of the index, and each axis separator starts another dimension. \
        Parameters keep their shapes, and are accessed through flat views. `bool` is stored as `int8`. A constant size \
        beyond `int32` gets `int64` indices. Declarations of buffers are removed.",
    needs: "no `T.match_buffer` in a block",
    ..Pass::new("FlattenBuffer", "Gives every access one index.", |function, _, diagnostics| run(function, diagnostics))
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let mut separated = FxHashMap::default();
    function.body.for_each(|stmt| {
        if let StmtKind::DeclBuffer(buffer) = &stmt.kind
            && !buffer.axis_separators.is_empty()
        {
            separated.insert(buffer.data.clone(), buffer.clone());
        }
    });
    let mut flattener = Flattener {
        flat: FxHashMap::default(),
        separated,
        guards: Guards::default(),
        is_packed: is_packed(function),
        diagnostics,
    };
    function.body = flattener.body(&function.body);
}

/// The clauses of the conditions around the current node.
#[derive(Default)]
struct Guards {
    clauses: Vec<Expr>,
    marks: Vec<usize>,
}

impl Context for Guards {
    fn enter(&mut self) {
        self.marks.push(self.clauses.len());
    }

    fn leave(&mut self) {
        self.clauses.truncate(self.marks.pop().unwrap_or(0));
    }

    fn learn(&mut self, fact: Fact) {
        // They only choose between two spellings, so a long chain of them is not worth searching.
        if let (Fact::Holds(condition), ..64) = (fact, self.clauses.len()) {
            self.clauses.extend(conditions::clauses(condition, true));
        }
    }
}

/// A flat buffer, with the layout of the one that it replaces.
#[derive(Clone)]
struct Flat {
    buffer: Buffer,
    shape: Vec<Expr>,
    strides: Vec<Expr>,
    offset: Expr,
    /// The old dimensions that make up each new one.
    groups: Vec<std::ops::Range<usize>>,
    /// The narrowest type in which to compute a position.
    index_type: DType,
}

impl Flat {
    fn strides_of(&self, group: &std::ops::Range<usize>) -> &[Expr] {
        self.strides.get(group.clone()).unwrap_or_default()
    }

    fn positions(&self, indices: &[Expr]) -> Vec<Expr> {
        let position = |group: &std::ops::Range<usize>| {
            let (own, shape) = (&indices[group.clone()], &self.shape[group.clone()]);
            let sum = flat_index::position(own, shape, self.strides_of(group), self.index_type);
            if group.end == indices.len() && self.offset.as_int() != Some(0) { sum + self.offset.clone() } else { sum }
        };
        self.groups.iter().map(position).collect()
    }
}

struct Flattener<'d> {
    flat: FxHashMap<Buffer, Flat>,
    /// The declared buffers that have axis separators, by pointer.
    separated: FxHashMap<Var, Buffer>,
    guards: Guards,
    is_packed: bool,
    diagnostics: &'d mut Vec<Diagnostic>,
}

/// `sizes`, as `int64` if their product may be too large for `int32`.
fn widened(sizes: &[Expr]) -> Vec<Expr> {
    let widen = |size: &Expr| if is_wide(sizes) { build::cast(size.clone(), DType::INT64) } else { size.clone() };
    sizes.iter().map(widen).collect()
}

impl Flattener<'_> {
    fn flat(&mut self, buffer: &Buffer) -> &Flat {
        if !self.flat.contains_key(buffer) {
            let flat = self.flatten(buffer);
            self.flat.insert(buffer.clone(), flat);
        }
        &self.flat[buffer]
    }

    fn flatten(&mut self, buffer: &Buffer) -> Flat {
        let [shape, strides] =
            [&buffer.shape, &buffer.strides].map(|all| all.iter().map(|each| self.expr(each)).collect::<Vec<_>>());
        let (shape, offset) = (widened(&shape), self.expr(&buffer.elem_offset));
        let mut cuts: Vec<usize> = buffer.axis_separators.iter().map(|&axis| axis as usize).collect();
        if !cuts.is_sorted() || cuts.iter().any(|&cut| cut > shape.len()) {
            let message = format!("the axis separators of `{}` are not dimensions of it, in order", buffer.name);
            self.diagnostics.push(Diagnostic::error(Code::BadArgument, buffer.span, message));
            cuts.clear();
        }
        let starts = std::iter::once(0).chain(cuts.iter().copied());
        let groups = starts.zip(cuts.iter().copied().chain([shape.len()])).map(|(start, end)| start..end).collect();
        let is_widened = buffer.shape.iter().zip(&shape).any(|(old, new)| old.dtype != new.dtype);
        let index_type = if is_widened { DType::INT64 } else { DType::INT32 };
        let mut flat = Flat { buffer: buffer.clone(), shape, strides, offset, groups, index_type };

        let size = |group: &std::ops::Range<usize>| {
            let span = extents::span(&flat.shape[group.clone()], flat.strides_of(group));
            let is_offset = group.end == flat.shape.len() && flat.offset.as_int() != Some(0);
            Analyzer::default().simplify(&if is_offset { span + flat.offset.clone() } else { span })
        };
        let shape: Vec<Expr> = flat.groups.iter().map(size).collect();
        flat.buffer = Buffer::from(BufferData {
            dtype: buffer.dtype.stored(),
            strides: Vec::new(),
            elem_offset: Expr::int(0, shape[0].dtype),
            auto_broadcast: false,
            axis_separators: (1..shape.len() as i64).collect(),
            shape,
            ..BufferData::clone(buffer)
        });
        flat
    }

    fn allocation(&mut self, node: &Allocate) -> Allocate {
        let extents = match self.separated.get(&node.var).cloned() {
            Some(buffer) if buffer.dtype == node.dtype && buffer.shape == node.extents => {
                self.flat(&buffer).buffer.shape.clone()
            }
            _ if node.extents.len() == 1 => node.extents.clone(),
            _ => vec![Analyzer::default().simplify(&build::product(&widened(&node.extents)))],
        };
        Allocate { dtype: node.dtype.stored(), extents, ..node.clone() }
    }

    /// Undoes the conversion of the `bool` elements that a call names, which must stay elements.
    fn with_named_elements(&mut self, call: Expr) -> Expr {
        let (named, mut kind) = (named_elements(&call), call.kind.clone());
        let ExprKind::Call { args, .. } = &mut kind else { return call };
        for element in &mut args[named] {
            if let ExprKind::Cast(byte) = &element.kind
                && let ExprKind::Load(access) = &byte.kind
                && element.dtype == DType::BOOL
            {
                let buffer = BufferData { dtype: DType::BOOL, ..BufferData::clone(&access.buffer) }.into();
                *element = Expr::new(ExprKind::Load(Access { buffer, ..access.clone() }), DType::BOOL, byte.span);
            }
        }
        Expr::new(kind, call.dtype, call.span)
    }
}

impl Relocate for Flattener<'_> {
    fn access(&mut self, access: &Access) -> Option<Access> {
        let flat = self.flat(&access.buffer).clone();
        let mut scalars = access.indices.to_vec();
        let vector = scalars.last_mut().filter(|last| !last.dtype.is_scalar()).map(|last| match &last.clone().kind {
            ExprKind::Ramp { base, .. } => std::mem::replace(last, base.clone()),
            _ => std::mem::replace(last, Expr::int(0, last.dtype.element())),
        });
        let mut indices = flat.positions(&scalars);
        for index in &mut indices {
            let spelled = flat_index::counted_from_bounds(index, &self.guards.clauses).unwrap_or(index.clone());
            *index = spelled.at(access.indices.first().map_or(spelled.span, |first| first.span));
        }
        if let Some((vector, last)) = vector.zip(indices.last_mut()) {
            let scaled = |value: &Expr| flat.strides.last().map_or(value.clone(), |by| value.clone() * by.clone());
            *last = match &vector.kind {
                ExprKind::Ramp { stride, .. } => {
                    let kind = ExprKind::Ramp { base: last.clone(), stride: build::cast(scaled(stride), last.dtype) };
                    Expr::new(kind, last.dtype.with_lanes(vector.dtype.lanes), vector.span)
                }
                _ if last.as_int() == Some(0) => scaled(&vector),
                _ => last.clone() + scaled(&vector),
            };
        }
        Some(Access { buffer: flat.buffer, indices: indices.into(), predicate: access.predicate.clone() })
    }

    fn region(&mut self, region: &Region) -> Option<Region> {
        let flat = self.flat(&region.buffer);
        if region.ranges.iter().any(|range| !range.min.dtype.is_scalar()) {
            return Some(Region::whole(&flat.buffer, region.span));
        }
        let (first, last): (Vec<_>, Vec<_>) =
            region.ranges.iter().map(|range| (range.min.clone(), range.end() - 1)).unzip();
        let range = |(min, last): (Expr, Expr)| {
            let extent = last + 1 - min.clone();
            Range { min: build::cast(min, extent.dtype), extent }
        };
        let ranges = flat.positions(&first).into_iter().zip(flat.positions(&last)).map(range).collect();
        Some(Region { buffer: flat.buffer.clone(), ranges, span: region.span })
    }
}

impl Rewrite for Flattener<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let inner = rewrite_stmt(self, stmt);
        let moved = self.relocate_stmt(inner);
        let kind = match &moved.kind {
            // They are all that says what a packed function takes.
            StmtKind::DeclBuffer(_) if self.is_packed => return out.push(stmt.clone()),
            StmtKind::DeclBuffer(_) => return,
            StmtKind::Allocate(node) => StmtKind::Allocate(self.allocation(node)),
            StmtKind::Store { access, value, target } => {
                let value = build::cast(value.clone(), build::access_type(access).unwrap_or(value.dtype));
                StmtKind::Store { access: access.clone(), value, target: *target }
            }
            StmtKind::Block(block) => {
                if let Some(matched) = block.matches.first() {
                    let problem = format!("`{}` is matched by its block", matched.buffer.name);
                    self.diagnostics.push(needs_pass(matched.buffer.span.or(stmt.span), &problem, "LowerMatchBuffer"));
                }
                let allocs = block.allocs.iter().map(|buffer| self.flat(buffer).buffer.clone()).collect();
                StmtKind::Block(Box::new(Block { allocs, ..Block::clone(block) }))
            }
            _ if is_from_te(stmt) => {
                let problem = "a buffer that is realized or bound cannot be flattened";
                return self.diagnostics.push(needs_pass(stmt.span, problem, "StorageFlatten"));
            }
            _ => return out.push(moved),
        };
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let inner = rewrite_expr(self, expr);
        if !named_elements(&inner).is_empty() {
            return self.with_named_elements(inner);
        }
        build::cast(self.relocate_expr(inner), expr.dtype)
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.guards)
    }
}
