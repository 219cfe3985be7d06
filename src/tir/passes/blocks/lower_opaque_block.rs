//! LowerOpaqueBlock: replaces blocks with allocations and conditions, and bound loops with launches.

use super::layout::{self, Alignment};
use super::{needs_pass, substitutes};
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::writes::Writes;
use crate::tir::conditions::guarded;
use crate::tir::extents;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use rustc_hash::FxHashMap;

pub static LOWER_OPAQUE_BLOCK: PassOver<Function> = Pass {
    details: "A block leaves its allocations, and its `T.where` as an `if`. A bound loop becomes `T.launch_thread`, a \
        loop of one iteration with no annotations is removed, and each `pragma_` annotation becomes a `T.attr`. The \
        other annotations of blocks and bound loops are dropped.",
    needs: "blocks with no axes, `T.init` or `T.match_buffer`",
    ..Pass::new(
        "LowerOpaqueBlock",
        "Removes every block, and turns bound loops into launches.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let (writes, alignments) = (Writes::of(function), layout::alignments(&function.body));
    function.body = Lowerer { values: Substitution::default(), writes, alignments, diagnostics }.body(&function.body);
}

struct Lowerer<'d> {
    values: Substitution,
    writes: Writes,
    alignments: FxHashMap<Var, Vec<Alignment>>,
    diagnostics: &'d mut Vec<Diagnostic>,
}

fn is_pragma(key: &str) -> bool {
    key.starts_with("pragma_")
}

impl Lowerer<'_> {
    /// `body` under an attribute on `node` for each pragma among `annotations`.
    fn with_pragmas(&mut self, annotations: &Attrs, node: Value, mut body: Body, span: Span) -> Body {
        for (key, value) in
            annotations.iter().rev().filter(|(key, value)| is_pragma(key) && !matches!(value, Value::None))
        {
            let Value::Expr(value) = value else {
                let error = Diagnostic::error(Code::BadArgument, span, format!("`{key}` cannot become an attribute"));
                self.diagnostics.push(error.help("the value of a pragma is a number, a string or an expression"));
                continue;
            };
            let attr = Attr { node: node.clone(), key: key.clone(), value: self.expr(value), body };
            body = Stmt::new(StmtKind::Attr(attr), span).into();
        }
        body
    }

    fn block(&mut self, block: &Block, span: Span) -> Body {
        if block.init.is_some() {
            self.diagnostics.push(needs_pass(span, "this block has a `T.init`", "LowerInitBlock"));
        } else if !block.axes.is_empty() {
            self.diagnostics.push(needs_pass(span, "this block has axes", "ConvertBlocksToOpaque"));
        } else if let Some(matched) = block.matches.first() {
            let problem = format!("`{}` is matched by its block", matched.buffer.name);
            self.diagnostics.push(needs_pass(matched.buffer.span.or(span), &problem, "LowerMatchBuffer"));
        }
        let mut out = BodyBuilder::default();
        for buffer in &block.allocs {
            // With an `offset_factor`, the offset is a variable that only the block defines.
            if let Some(offset) = buffer.elem_offset.as_var().filter(|var| var.span == buffer.span) {
                self.values.insert(offset.clone(), Expr::int(0, offset.dtype()));
            }
            let buffer = self.buffer(buffer);
            let asked = self.alignments.get(&buffer.data);
            let allocation = Allocate {
                var: buffer.data.clone(),
                dtype: buffer.dtype,
                extents: extents::allocation_extents(&buffer),
                condition: Expr::bool(true),
                annotations: asked.iter().map(|all| (key::DIM_ALIGN.into(), layout::annotation(all))).collect(),
            };
            let span = buffer.span.or(span);
            out.push(Stmt::new(StmtKind::Allocate(allocation), span));
            out.push(Stmt::new(StmtKind::DeclBuffer(buffer), span));
        }
        let predicate = block.predicate.as_ref().map(|predicate| self.expr(predicate));
        out.splice(&guarded(predicate, self.body(&block.body), span));
        self.with_pragmas(&block.annotations, Value::int(0), out.finish(), span)
    }

    fn for_loop(&mut self, node: &For, span: Span) -> Body {
        let mut out = BodyBuilder::default();
        let (mut min, extent) = (self.expr(&node.range.min), self.expr(&node.range.extent));
        let is_unit = extent.as_int() == Some(1) && node.annotations.is_empty();
        let is_shifted = matches!(node.kind, ForKind::Thread(_)) && min.as_int() != Some(0);
        if (is_unit || is_shifted) && !self.writes.can_inline(&min) {
            let start = Var::new("start", node.var.ty.clone(), span);
            let value = std::mem::replace(&mut min, Expr::var(&start, span));
            out.push(Stmt::new(StmtKind::Let { var: start, value }, span));
        }
        if is_unit {
            self.values.insert(node.var.clone(), min.clone());
        } else if is_shifted {
            self.values.insert(node.var.clone(), Expr::var(&node.var, span) + min.clone());
        }
        let body = self.body(&node.body);
        self.values.remove(&node.var);

        let var = node.var.clone();
        let lowered = match &node.kind {
            ForKind::Thread(tag) => {
                Stmt::new(StmtKind::Launch(Launch { var, tag: tag.clone(), extent, body }), span).into()
            }
            _ if is_unit => body,
            kind => {
                let mut annotations = node.annotations.clone();
                annotations.retain(|key, _| !is_pragma(key));
                for value in annotations.values_mut() {
                    if let Value::Expr(expr) = value {
                        *expr = self.expr(expr);
                    }
                }
                let node = For { var, range: Range { min, extent }, kind: kind.clone(), annotations, body };
                Stmt::new(StmtKind::For(node), span).into()
            }
        };
        out.splice(&self.with_pragmas(&node.annotations, Value::Expr(Expr::var(&node.var, span)), lowered, span));
        out.finish()
    }
}

impl Rewrite for Lowerer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Block(block) => out.splice(&self.block(block, stmt.span)),
            StmtKind::For(node) => out.splice(&self.for_loop(node, stmt.span)),
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    substitutes!();
}
