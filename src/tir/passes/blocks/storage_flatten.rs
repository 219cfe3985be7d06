//! StorageFlatten and its first half, LowerRealize: they give memory to the buffers of a program that comes from TE.

use super::layout::{self, Alignment};
use super::places::Relocate;
use super::{flatten_buffer, lower_match_buffer};
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::realized::{self, BIND_SCOPE};
use crate::tir::analysis::writes::Writes;
use crate::tir::arith::Analyzer;
use crate::tir::ir::*;
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_function, rewrite_stmt};
use crate::tir::{emit, extents};
use rustc_hash::{FxHashMap, FxHashSet};

options! {
    pub struct Options {
        /// TVM cuts a `T.prefetch` into lines of this many bytes. irc keeps it whole, so this changes nothing.
        cache_line_size: usize = "64",
    }
}

pub static STORAGE_FLATTEN: PassOver<Function, Options> = Pass {
    details: "It is LowerRealize, then FlattenBuffer. It leaves alone a function that has no `T.realize`, no \
        `buffer_bind_scope` and no `from_legacy_te_schedule` attribute.",
    ..Pass::new("StorageFlatten", "Allocates and flattens the buffers of a TE schedule.", |function, _, diagnostics| {
        if function.flag("from_legacy_te_schedule") || function.body.contains(&mut is_from_te) {
            lower_realize(function, diagnostics);
            if diagnostics.is_empty() {
                flatten_buffer::run(function, diagnostics);
            }
        }
    })
};

pub static LOWER_REALIZE: PassOver<Function> = Pass {
    part_of: Some("StorageFlatten"),
    details: "Each `T.realize` becomes an allocation the size of its region, in the buffer's own scope, and indices \
        are counted from the region's start. One of a buffer that already has memory, such as a parameter, is \
        dropped. `buffer_dim_align` becomes strides, and a view from `buffer_bind_scope` becomes accesses to its \
        source. This pass is irc's own: it keeps the dimensions, for InsertChecks.",
    ..Pass::new("LowerRealize", "Turns each `T.realize` into an allocation.", |function, _, diagnostics| {
        lower_realize(function, diagnostics)
    })
};

pub(super) fn is_from_te(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Attr(attr) => &*attr.key == BIND_SCOPE,
        kind => matches!(kind, StmtKind::Realize { .. }),
    }
}

fn lower_realize(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    if !function.body.contains(&mut is_from_te) {
        return;
    }
    let mut realizer = Realizer {
        pointers: realized::pointers(function),
        stored: FxHashMap::default(),
        alignments: layout::alignments(&function.body),
        buffers: BufferVersions::default(),
        writes: Writes::of(function),
        diagnostics,
    };
    rewrite_function(&mut realizer, function);
    lower_match_buffer::bind_scopes(function, diagnostics);
}

/// The memory of a realized buffer.
struct Stored {
    realized: Buffer,
    buffer: Buffer,
    /// The element of the realized buffer that is its first.
    starts: Vec<Expr>,
}

struct Realizer<'d> {
    /// The pointers that get their memory from a `T.realize`.
    pointers: FxHashSet<Var>,
    /// Those that have it at the current statement.
    stored: FxHashMap<Var, Stored>,
    alignments: FxHashMap<Var, Vec<Alignment>>,
    buffers: BufferVersions,
    writes: Writes,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Realizer<'_> {
    /// The statements that allocate `region`. A bound that could change while the memory lives is kept in a let.
    fn allocate(&mut self, region: &Region, condition: &Expr, span: Span) -> Vec<Stmt> {
        let mut stmts = Vec::new();
        let mut steady = |bound: &Expr| {
            let value = Analyzer::default().simplify(&self.expr(bound));
            if self.writes.can_inline(bound) { value } else { emit::named(&value, &mut stmts, span) }
        };
        let ranges = region.ranges.iter().map(|range| Range { min: steady(&range.min), extent: steady(&range.extent) });
        let region = Region { ranges: ranges.collect(), ..region.clone() };
        let data = &region.buffer.data;
        let mut buffer = realized::storage(&region, span);
        if let Some(alignments) = self.alignments.get(data) {
            buffer.strides = layout::aligned_strides(&buffer.shape, alignments);
        }
        let allocation = Allocate {
            var: data.clone(),
            dtype: buffer.dtype,
            extents: extents::allocation_extents(&buffer),
            condition: self.expr(condition),
            annotations: Attrs::new(),
        };
        let buffer = Buffer::from(buffer);
        let kinds = [StmtKind::Allocate(allocation), StmtKind::DeclBuffer(buffer.clone())];
        stmts.extend(kinds.map(|kind| Stmt::new(kind, span)));
        let starts = region.ranges.iter().map(|range| range.min.clone()).collect();
        self.stored.insert(data.clone(), Stored { realized: region.buffer.clone(), buffer, starts });
        stmts
    }

    fn memory_of(&self, buffer: &Buffer) -> Option<&Stored> {
        self.stored.get(&buffer.data).filter(|stored| stored.realized == *buffer)
    }

    fn attr(&mut self, stmt: &Stmt, attr: &Attr, out: &mut BodyBuilder) {
        let attr = match &attr.node {
            Value::Buffer(_) if matches!(&*attr.key, key::DIM_ALIGN | "realize_scope") => {
                return out.splice(&self.body(&attr.body));
            }
            // The buffer will be gone, and a hint about it may stand ahead of its allocation.
            Value::Buffer(buffer) if self.pointers.contains(&buffer.data) => {
                let node = Value::Expr(Expr::var(&buffer.data, stmt.span));
                Attr { node, key: attr.key.clone(), value: self.expr(&attr.value), body: self.body(&attr.body) }
            }
            _ if &*attr.key == BIND_SCOPE => {
                let new = rewrite_stmt(self, stmt);
                let StmtKind::Attr(attr) = &new.kind else { return };
                match realized::bound_view(attr).and_then(|view| Some((self.region(&view.source)?, view.buffer))) {
                    Some((source, view)) => realized::rebound(attr, &view, &source),
                    None => attr.clone(),
                }
            }
            _ => return out.push(rewrite_stmt(self, stmt)),
        };
        out.push(Stmt::new(StmtKind::Attr(attr), stmt.span));
    }
}

fn shifted(index: &Expr, start: &Expr) -> Expr {
    if start.as_int() == Some(0) {
        index.clone()
    } else {
        Analyzer::default().simplify(&(index.clone() - start.clone()))
    }
}

impl Relocate for Realizer<'_> {
    fn access(&mut self, access: &Access) -> Option<Access> {
        let Stored { buffer, starts, .. } = self.memory_of(&access.buffer)?;
        let indices = access.indices.iter().zip(starts).map(|(index, start)| shifted(index, start).at(index.span));
        Some(Access { buffer: buffer.clone(), indices: indices.collect(), predicate: access.predicate.clone() })
    }

    fn region(&mut self, region: &Region) -> Option<Region> {
        let Stored { buffer, starts, .. } = self.memory_of(&region.buffer)?;
        let range = |(range, start): (&Range, &Expr)| Range { min: shifted(&range.min, start), ..range.clone() };
        Some(Region {
            buffer: buffer.clone(),
            ranges: region.ranges.iter().zip(starts).map(range).collect(),
            span: region.span,
        })
    }
}

impl Rewrite for Realizer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Realize { region, condition, body, .. } => {
                let data = &region.buffer.data;
                if !self.pointers.contains(data) || self.stored.contains_key(data) {
                    return out.splice(&self.body(body));
                }
                if !region.buffer.axis_separators.is_empty() {
                    let message = "a realized buffer cannot have `axis_separators`";
                    self.diagnostics.push(Diagnostic::error(Code::Unsupported, stmt.span, message));
                }
                let mut stmts = self.allocate(region, condition, stmt.span);
                stmts.extend(self.body(body).iter().cloned());
                self.stored.remove(data);
                out.splice(&stmts);
            }
            StmtKind::Attr(attr) => self.attr(stmt, attr, out),
            StmtKind::DeclBuffer(buffer) if self.memory_of(buffer).is_some() => {}
            _ => {
                let stmt = rewrite_stmt(self, stmt);
                out.push(self.relocate_stmt(stmt));
            }
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        self.relocate_expr(expr)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        if self.memory_of(buffer).is_some() {
            return buffer.clone();
        }
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }
}
