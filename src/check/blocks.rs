//! `invalid-block`: a block that does something other than what it declares.
//!
//! These are warnings, since the program runs as it is written. It goes wrong once a schedule trusts the declaration.

use super::reached::{ALLOWANCE, Walker, lanes};
use super::witness::{PathEntry, Reach, Trial, loops_behind};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::build;
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::print;
use crate::tir::visit::uses_var;
use std::rc::Rc;

/// What the innermost block declares.
pub struct Head {
    span: Span,
    /// The reads and the writes, and whether the user wrote each list out.
    regions: [(Vec<Region>, bool); 2],
    spatial: Vec<Var>,
    /// The pointers that are made inside the block, of which it need say nothing.
    own: Vec<Var>,
    /// How long the path was when its body began.
    depth: usize,
}

#[derive(Default)]
pub struct Declared {
    head: Option<Rc<Head>>,
    /// The steps of paths that these checks have followed. They have an allowance of their own.
    spent: usize,
}

fn head(block: &Block, span: Span, depth: usize) -> Head {
    // A region that the reader worked out has the place of an access.
    let first = block.bodies().filter_map(|body| Some(body.first()?.span.start)).min();
    let is_written = |list: &[Region]| list.first().is_some_and(|region| Some(region.span.start) < first);
    let regions = [&block.reads, &block.writes].map(|list| (list.clone(), is_written(list)));
    let buffers = block.allocs.iter().chain(block.matches.iter().map(|matched| &matched.buffer));
    let mut own: Vec<Var> = buffers.map(|buffer| buffer.data.clone()).collect();
    own.extend(block.body.iter().filter_map(made_by));
    let is_spatial = |axis: &&Axis| axis.kind == AxisKind::Spatial && axis.domain.extent.as_int() != Some(1);
    Head {
        span,
        regions,
        spatial: block.axes.iter().filter(is_spatial).map(|axis| axis.var.clone()).collect(),
        own,
        depth,
    }
}

fn made_by(stmt: &Stmt) -> Option<Var> {
    match &stmt.kind {
        StmtKind::Allocate(Allocate { var, .. }) | StmtKind::AllocateConst { var, .. } | StmtKind::Let { var, .. } => {
            Some(var.clone())
        }
        _ => None,
    }
}

fn is_outside(value: &Expr, range: &Range) -> Expr {
    let is_before = build::binary(BinOp::Lt, value.clone(), range.min.clone());
    build::binary(BinOp::Or, is_before, build::binary(BinOp::Le, range.end(), value.clone()))
}

/// What is added to `element` in `value`, if that is a running sum.
fn term<'e>(element: &Access, value: &'e Expr) -> Option<&'e Expr> {
    let ExprKind::Binary(BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max, a, b) = &value.kind else { return None };
    let is_element = |side: &Expr| matches!(&side.kind, ExprKind::Load(access) if access == element);
    if is_element(a) { Some(b) } else { is_element(b).then_some(a) }
}

impl Walker<'_> {
    /// A trial in which this place is certainly reached and `fault` holds.
    fn shows(&mut self, fault: &Expr) -> Option<Trial> {
        let outer = (self.allowance, self.has_given_up);
        self.allowance = ALLOWANCE - self.declared.as_ref()?.spent;
        let trial = self.witness(fault, fault, None);
        self.declared.as_mut()?.spent = ALLOWANCE - self.allowance;
        (self.allowance, self.has_given_up) = outer;
        trial.filter(|trial| trial.reach == Reach::Certain)
    }

    fn warn(&mut self, error: Diagnostic) {
        self.diagnostics.push(error.into_warning().note("TVM's schedules trust what a block declares"));
    }

    /// Checks the axes, and gives what [`Walker::end_block`] takes.
    pub(super) fn begin_block(&mut self, block: &Block, span: Span) -> Option<Rc<Head>> {
        let outer = self.declared.as_mut()?.head.replace(Rc::new(head(block, span, self.path.len())));
        for Axis { var, domain, value, .. } in &block.axes {
            let is_same_loop = |step: &PathEntry| matches!(step, PathEntry::Loop(own, range) if Some(own) == value.as_var() && range == domain);
            if domain.min.as_int() == Some(0) && self.is_within(value, &domain.extent)
                || self.path.iter().rev().take(32).any(is_same_loop)
            {
                continue;
            }
            let Some(mut trial) = self.shows(&is_outside(value, domain)) else { continue };
            let [found, first, end] =
                [value, &domain.min, &domain.end()].map(|own| print::plain(&trial.analyzer.simplify(own)));
            let message = format!("`{}` is {found}, which is outside its domain, {first}:{end}", var.name);
            let error = Diagnostic::error(Code::InvalidBlock, value.span.or(var.span), message);
            let error = error.here(trial.when(&loops_behind(&self.path, [value])));
            self.warn(error.help("widen the domain, or leave those iterations out with `T.where`"));
        }
        outer
    }

    pub(super) fn end_block(&mut self, outer: Option<Rc<Head>>) {
        if let Some(declared) = &mut self.declared {
            declared.head = outer;
        }
    }

    /// Checks a load, or a store with its value.
    pub(super) fn check_declared(&mut self, access: &Access, span: Span, stored: Option<&Expr>) {
        let Some(head) = self.declared.as_ref().and_then(|declared| declared.head.clone()) else { return };
        let is_inner = |step: &PathEntry| matches!(step, PathEntry::Let(var, _) if *var == access.buffer.data);
        let is_from_outside = access.buffer.data.span < head.span && !self.path[head.depth..].iter().any(is_inner);
        if is_from_outside && !head.own.contains(&access.buffer.data) && access.indices.iter().all(can_move) {
            self.check_region(&head, access, span, stored.is_some());
            stored.into_iter().for_each(|value| self.check_sum(&head, access, span, value));
        }
    }

    fn check_region(&mut self, head: &Head, access: &Access, span: Span, is_write: bool) {
        let (own, is_written) = &head.regions[usize::from(is_write)];
        // A reduction reads what it writes, and declares only the write.
        let lists = &head.regions[usize::from(is_write)..];
        let regions: Vec<&Region> =
            lists.iter().flat_map(|(list, _)| list).filter(|region| region.buffer.data == access.buffer.data).collect();
        let is_exact = |region: &&Region| region.ranges.iter().map(|range| &range.min).eq(access.indices.iter());
        if !is_written || regions.iter().any(|region| region.buffer != access.buffer || is_exact(region)) {
            return;
        }
        let outside = |region: &&Region| {
            let each = access.indices.iter().zip(&region.ranges);
            let lanes =
                each.flat_map(|(index, range)| lanes(index).into_iter().map(move |lane| is_outside(&lane, range)));
            lanes.fold(Expr::bool(false), |any, own| build::binary(BinOp::Or, any, own))
        };
        let fault = regions.iter().map(outside).fold(Expr::bool(true), |all, own| build::binary(BinOp::And, all, own));
        let Some(mut trial) = self.shows(&fault) else { return };
        let indices = Vec::from_iter(access.indices.iter().map(|index| print::plain(&trial.analyzer.simplify(index))));
        let (verb, list) = if is_write { ("writes", "`T.writes`") } else { ("reads", "`T.reads`") };
        let message =
            format!("the block {verb} `{}[{}]`, which is outside its {list}", access.buffer.name, indices.join(", "));
        let place = own.iter().find(|region| region.buffer == access.buffer).unwrap_or(&own[0]).span;
        let error = Diagnostic::error(Code::InvalidBlock, span, message)
            .here(trial.when(&loops_behind(&self.path, [&fault])))
            .label(place, "declared here");
        self.warn(error.help(format!("declare this element too, or delete {list} and it will be worked out")));
    }

    /// Whether all the values of a spatial axis add to one element.
    fn check_sum(&mut self, head: &Head, access: &Access, span: Span, value: &Expr) {
        let Some(term) = term(access, value).filter(|_| access.buffer.scope() == "global") else { return };
        let of_element = loops_behind(&self.path, access.indices.iter());
        let is_summed = |axis: &&Var| {
            let loops = loops_behind(&self.path, [&Expr::var(axis, span)]);
            uses_var(term, |var| var == *axis) && !loops.is_empty() && loops.iter().all(|own| !of_element.contains(own))
        };
        let is_guarded = self.path[head.depth..].iter().any(|step| matches!(step, PathEntry::Branch(..)));
        if let Some(axis) = head.spatial.iter().find(is_summed).filter(|_| !is_guarded) {
            let message = format!(
                "`{}` is a spatial axis, but all its values go into one element of `{}`",
                axis.name, access.buffer.name
            );
            let error = Diagnostic::error(Code::InvalidBlock, span, message).label(axis.span, "declared spatial here");
            self.warn(error.help("make it `T.axis.reduce`, or `R` in `T.axis.remap`"));
        }
    }
}
