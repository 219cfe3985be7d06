//! LowerMatchBuffer: sends each use of a block's matched buffer to the buffer that it is a part of.

use super::layout;
use super::places::Relocate;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, ScopedMap, Span};
use crate::tir::analysis::realized::bound_view;
use crate::tir::analysis::writes::Writes;
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_function, rewrite_stmt};
use rustc_hash::FxHashMap;

pub static LOWER_MATCH_BUFFER: PassOver<Function> = Pass {
    details: "The matched buffer's pointer, and the variables in its shape, strides and offset, take their values from \
        the source. A type, scope, size or stride that contradicts the source is an error.",
    ..Pass::new(
        "LowerMatchBuffer",
        "Replaces each block's `T.match_buffer` with accesses to its source.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    lower(function, Views::OfBlocks, diagnostics);
}

/// Does the same for the views that `buffer_bind_scope` attributes define, and leaves those of blocks.
pub(super) fn bind_scopes(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    lower(function, Views::OfAttributes, diagnostics);
}

#[derive(Clone, Copy)]
enum Views {
    OfBlocks,
    OfAttributes,
}

fn lower(function: &mut Function, views: Views, diagnostics: &mut Vec<Diagnostic>) {
    let mut lowerer = Lowerer {
        views,
        sources: FxHashMap::default(),
        values: ScopedMap::default(),
        buffers: BufferVersions::default(),
        writes: Writes::of(function),
        diagnostics,
    };
    rewrite_function(&mut lowerer, function);
}

struct Lowerer<'d> {
    views: Views,
    /// For each matched buffer, its place in a buffer that is not matched.
    sources: FxHashMap<Buffer, Region>,
    /// The variables in scope, each with its value if a match defines it.
    values: ScopedMap<Var, Option<Expr>>,
    buffers: BufferVersions,
    writes: Writes,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Lowerer<'_> {
    /// Notes what `matched` stands for. A start that could change is kept in a let, added to `lets`.
    fn bind(&mut self, Match { buffer, source }: &Match, lets: &mut BodyBuilder) {
        let ranges =
            source.ranges.iter().map(|range| Range { min: self.expr(&range.min), extent: self.expr(&range.extent) });
        let given = Region { ranges: ranges.collect(), buffer: self.buffer(&source.buffer), span: source.span };
        let mut source = self.region(&given).unwrap_or(given.clone());
        for Range { min, .. } in source.ranges.iter_mut().filter(|range| !self.writes.can_inline(&range.min)) {
            let start = Var::new("start", Type::Prim(min.dtype), given.span);
            let value = std::mem::replace(min, Expr::var(&start, given.span));
            lets.push(Stmt::new(StmtKind::Let { var: start, value }, given.span));
        }
        let outer = source.buffer.clone();
        if (buffer.dtype, buffer.scope()) != (outer.dtype, outer.scope()) {
            let kind =
                |buffer: &Buffer| format!("`{}` holds `{}` in `{}` memory", buffer.name, buffer.dtype, buffer.scope());
            let error =
                Diagnostic::error(Code::TypeMismatch, buffer.span, format!("{}, but {}", kind(buffer), kind(&outer)));
            self.diagnostics.push(error.help("give the view the `dtype` and the `scope` of its source"));
        }
        self.field(&Expr::var(&buffer.data, buffer.span), Expr::var(&outer.data, source.span), buffer, "pointer");
        let strides = layout::strides(&outer);
        if buffer.elem_offset.as_var().is_some() {
            let steps = source.ranges.iter().zip(&strides).map(|(range, stride)| range.min.clone() * stride.clone());
            let offset = steps.fold(outer.elem_offset.clone(), |sum, step| sum + step);
            self.field(&buffer.elem_offset, Analyzer::default().simplify(&offset), buffer, "offset");
        }
        for (own, stride) in buffer.strides.iter().rev().zip(strides.into_iter().rev()) {
            self.field(own, stride, buffer, "stride");
        }
        for (own, range) in buffer.shape.iter().rev().zip(given.ranges.iter().rev()) {
            self.field(own, range.extent.clone(), buffer, "size");
        }
        self.sources.insert(buffer.clone(), source);
    }

    /// Defines `own` as `value` if it is a new variable, and otherwise checks it against `value`.
    fn field(&mut self, own: &Expr, value: Expr, buffer: &Buffer, what: &str) {
        if let Some(var) = own.as_var().filter(|var| !self.values.contains(var)) {
            return self.values.insert(var.clone(), Some(build::cast(value, var.dtype())));
        }
        let [own, value] = [self.expr(own), value].map(|side| Analyzer::default().simplify(&side).as_int());
        if let Some((own, value)) = own.zip(value).filter(|(own, value)| own != value) {
            let message = format!("`{}` has a {what} of {own} where its source has {value}", buffer.name);
            let help = format!("write {value}, or a new variable, which takes the source's {what}");
            self.diagnostics.push(Diagnostic::error(Code::TypeMismatch, buffer.span, message).help(help));
        }
    }

    fn block(&mut self, block: &Block, span: Span) -> Stmt {
        self.enter();
        block.axes.iter().for_each(|axis| self.match_var(&axis.var));
        let mut body = BodyBuilder::default();
        block.matches.iter().for_each(|each| self.bind(each, &mut body));
        let lets = body.finish();
        let mut bare = Block { matches: Vec::new(), ..block.clone() };
        if !lets.is_empty() {
            if block.init.is_some() {
                let problem = "a matched buffer of this block starts at a place that the block may change";
                self.diagnostics.push(super::needs_pass(span, problem, "LowerInitBlock"));
            }
            // The block's header cannot name the lets.
            for region in bare.reads.iter_mut().chain(&mut bare.writes) {
                if block.matches.iter().any(|each| each.buffer == region.buffer) {
                    *region = Region::whole(&self.sources[&region.buffer].buffer, region.span);
                }
            }
        }
        let lowered = rewrite_stmt(self, &Stmt::new(StmtKind::Block(Box::new(bare)), span));
        let mut kind = self.relocate_stmt(lowered).kind.clone();
        if let StmtKind::Block(block) = &mut kind {
            block.body = lets.iter().chain(block.body.iter()).cloned().collect();
        }
        self.leave();
        Stmt::new(kind, span)
    }
}

impl Relocate for Lowerer<'_> {
    fn access(&mut self, access: &Access) -> Option<Access> {
        let source = self.sources.get(&access.buffer)?;
        let indices =
            source.within(&Region::element(access, source.span).ranges).into_iter().map(|range| range.min).collect();
        Some(Access { buffer: source.buffer.clone(), indices, predicate: access.predicate.clone() })
    }

    fn region(&mut self, region: &Region) -> Option<Region> {
        let source = self.sources.get(&region.buffer)?;
        Some(Region { buffer: source.buffer.clone(), ranges: source.within(&region.ranges), span: region.span })
    }
}

impl Rewrite for Lowerer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(match (&stmt.kind, self.views) {
            (StmtKind::Block(block), Views::OfBlocks) if !block.matches.is_empty() => self.block(block, stmt.span),
            (StmtKind::Attr(attr), Views::OfAttributes) if let Some(view) = bound_view(attr) => {
                let mut body = BodyBuilder::default();
                self.enter();
                self.bind(&view, &mut body);
                body.splice(&self.body(&attr.body));
                self.leave();
                self.sources.remove(&view.buffer);
                Stmt::new(StmtKind::Scope(body.finish()), stmt.span)
            }
            (StmtKind::DeclBuffer(buffer), _) if self.sources.contains_key(buffer) => return,
            _ => {
                let stmt = rewrite_stmt(self, stmt);
                self.relocate_stmt(stmt)
            }
        });
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(Some(value)) = expr.as_var().and_then(|var| self.values.get(var)) {
            return value.at(expr.span);
        }
        let expr = rewrite_expr(self, expr);
        self.relocate_expr(expr)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.values.get(var).and_then(|value| value.as_ref()?.as_var()).unwrap_or(var).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.values.insert(var.clone(), None);
        var.clone()
    }

    fn match_var(&mut self, var: &Var) {
        if !self.values.contains(var) {
            self.define_var(var);
        }
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        if self.sources.contains_key(buffer) {
            return buffer.clone();
        }
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }

    fn enter(&mut self) {
        self.values.enter();
    }

    fn leave(&mut self) {
        self.values.leave();
    }
}
