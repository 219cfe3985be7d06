//! LoopPartition: splits a loop where a condition in it changes, so that most iterations need no test.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{DType, Span};
use crate::tir::analysis::size::{Size, size_of};
use crate::tir::arith::{Analyzer, Domains, Extent, Linear};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_function, rewrite_given, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{Visit, uses_var, walk_expr, walk_stmt};
use rustc_hash::FxHashSet;

options! {
    #[derive(Copy)]
    pub struct Options {
        /// Splits loops with constant bounds too.
        partition_const_loop: bool = "False",
        /// Keeps a part with one iteration as a loop.
        no_unroll_loop_with_extent_one: bool = "False",
        /// Marks a serial loop `T.unroll` if it has the hint and a constant extent, and there is no place to split it.
        unroll_loop_with_partition_hint_no_interval: bool = "False",
    }
}

pub static LOOP_PARTITION: PassOver<Function, Options> = Pass {
    level: 2,
    details: "It splits at the comparisons in `T.likely`, or at all of them in a loop marked \
        `pragma_loop_partition_hint`, and replaces each that a part decides with its value. Loops bound to threads are \
        not split. It removes every `T.likely`.",
    ..Pass::new("LoopPartition", "Splits a loop where a condition in it changes.", |function, options, _| {
        run(function, *options)
    })
};

/// Marks a loop as one to split at all its conditions, and not only at those in `T.likely`.
const HINT: &str = "pragma_loop_partition_hint";

pub fn run(function: &mut Function, options: Options) {
    let (analyzer, hinted) = Default::default();
    let mut splitter = Splitter { analyzer, options, hinted, split: Vec::new(), allowance: Size::MAX_GROWTH };
    rewrite_function(&mut splitter, function);
}

struct Splitter {
    analyzer: Analyzer,
    options: Options,
    hinted: FxHashSet<Var>,
    /// For each loop around this place that has been split, whether it had the hint.
    split: Vec<bool>,
    /// How many more nodes may be copied or searched.
    allowance: usize,
}

/// The iteration at which a condition starts or stops being certain.
struct Edge {
    at: Expr,
    /// Whether the condition certainly holds from here on, or up to here. Neither, if it fails.
    holds_after: Option<bool>,
}

impl Splitter {
    /// The iterations at which to cut `node`, in order.
    fn cuts(&mut self, node: &For, is_hinted: bool) -> Option<Vec<Expr>> {
        let is_constant = node.range.min.as_int().and(node.range.extent.as_int()).is_some();
        let is_wanted = is_hinted || self.options.partition_const_loop || !is_constant;
        let (first, dtype) = (node.range.min.clone(), node.var.dtype());
        let is_plain =
            can_move(&first) && can_move(&node.range.extent) && [DType::INT32, DType::INT64].contains(&dtype);
        let may_wrap = || first.as_int() != Some(0) && self.analyzer.may_overflow(&node.range.end());
        if !is_wanted || !is_plain || matches!(node.kind, ForKind::Thread(_)) || may_wrap() {
            return None;
        }
        let size = size_of(&node.body).nodes;
        self.allowance = self.allowance.checked_sub(size)?;
        let mut finder = Edges { var: &node.var, inner: Domains::default(), counts: is_hinted, edges: Vec::new() };
        finder.body(&node.body);
        let end = self.analyzer.simplify(&node.range.end());
        let edges: Vec<Edge> =
            finder.edges.into_iter().map(|edge| Edge { at: self.analyzer.simplify(&edge.at), ..edge }).collect();
        // Pieces of unknown length could no longer be unrolled or vectorized.
        let needs_constant_extent =
            matches!(node.kind, ForKind::Unrolled | ForKind::Vectorized) && node.range.extent.as_int().is_some();
        let mut cuts = Vec::new();
        if let (Some(first), Some(end), true) =
            (first.as_int(), end.as_int(), edges.iter().all(|edge| edge.at.as_int().is_some()))
        {
            let inside = edges.iter().filter_map(|edge| edge.at.as_int()).filter(|&at| first < at && at < end);
            cuts.extend(std::collections::BTreeSet::from_iter(inside).into_iter().map(|at| Expr::int(at, dtype)));
        } else if !needs_constant_extent {
            // Symbolic edges have no known order, so only the stretch in which every condition holds is cut out.
            for (after, op) in [(true, BinOp::Max), (false, BinOp::Min)] {
                let edges = edges.iter().filter(|edge| edge.holds_after == Some(after)).map(|edge| edge.at.clone());
                let Some(at) = edges.take(8).reduce(|a, b| build::binary(op, a, b)) else { continue };
                let previous = cuts.last().unwrap_or(&first).clone();
                let clamped = build::binary(BinOp::Max, build::binary(BinOp::Min, at, end.clone()), previous.clone());
                cuts.extend(Some(self.analyzer.simplify(&clamped)).filter(|cut| *cut != previous && *cut != end));
            }
        }
        self.allowance = self.allowance.checked_sub(size * cuts.len())?;
        (!cuts.is_empty()).then(|| [first].into_iter().chain(cuts).chain([end]).collect())
    }

    fn piece(&mut self, node: &For, start: &Expr, stop: &Expr, span: Span, out: &mut BodyBuilder) {
        let range = Range::from_extent(self.analyzer.simplify(&(stop.clone() - start.clone())));
        let var = node.var.fresh();
        let is_single = range.extent.as_int() == Some(1)
            && !self.options.no_unroll_loop_with_extent_one
            && node.annotations.is_empty();
        let value = if is_single { start.clone() } else { Expr::var(&var, span) + start.clone() };
        let body = Substitution::from_iter([(node.var.clone(), value)]).body(&node.body);
        let body = rewrite_given(self, Fact::Ranges(&var, &range), |this| this.body(&body));
        match is_single {
            true => out.splice(&body),
            false => out.push(Stmt::new(StmtKind::For(For { var, range, body, ..node.clone() }), span)),
        }
    }

    fn settled(&mut self, condition: Expr) -> Expr {
        let simple = self.analyzer.simplify(&condition);
        let value = self.analyzer.decide(&simple).filter(|_| condition.dtype == DType::BOOL && can_move(&condition));
        value.map_or(condition.clone(), |value| Expr::bool(value).at(condition.span))
    }
}

impl Rewrite for Splitter {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Attr(attr) if &*attr.key == HINT => {
                self.hinted.extend(match &attr.node {
                    Value::IterVar(iter) => Some(iter.var.clone()),
                    Value::Expr(subject) => subject.as_var().cloned(),
                    _ => None,
                });
                out.splice(&self.body(&attr.body));
            }
            StmtKind::For(node) => {
                let is_hinted = self.hinted.contains(&node.var) || node.annotations.contains_key(HINT);
                let Some(cuts) = self.cuts(node, is_hinted) else {
                    let can_unroll = matches!(node.kind, ForKind::Serial) && node.range.extent.as_int() > Some(1);
                    if is_hinted && can_unroll && self.options.unroll_loop_with_partition_hint_no_interval {
                        let unrolled = StmtKind::For(For { kind: ForKind::Unrolled, ..node.clone() });
                        return out.push(rewrite_stmt(self, &Stmt::new(unrolled, stmt.span)));
                    }
                    return out.push(rewrite_stmt(self, stmt));
                };
                self.split.push(is_hinted || self.split.last() == Some(&true));
                cuts.windows(2).for_each(|ends| self.piece(node, &ends[0], &ends[1], stmt.span, out));
                self.split.pop();
            }
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match (expr.as_call_to(Intrinsic::Likely), self.split.last().copied()) {
            (Some([condition]), split) => {
                let condition = expr.descend(|| self.expr(condition));
                if split.is_some() { self.settled(condition) } else { condition }
            }
            (_, Some(true)) if matches!(&expr.kind, ExprKind::Binary(op, ..) if op.is_comparison()) => {
                let condition = rewrite_expr(self, expr);
                self.settled(condition)
            }
            _ => rewrite_expr(self, expr),
        }
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

/// Finds where the comparisons in a loop change, whatever the loops inside it do.
struct Edges<'v> {
    var: &'v Var,
    inner: Domains,
    /// Whether the comparisons at this place are of interest.
    counts: bool,
    edges: Vec<Edge>,
}

impl Edges<'_> {
    /// Adds the edges of `margin >= 0`. Unless `is_wanted`, the condition is not one to make certain.
    fn add(&mut self, margin: Expr, is_wanted: bool) -> Option<()> {
        let dtype = self.var.dtype();
        let Extent { first, last } = Extent::of_range(&Range::point(margin), &self.inner)?;
        let fails = last.times(-1)?.shifted(-1)?;
        for (sum, is_wanted) in [(first, is_wanted), (fails, false)] {
            let var = Expr::var(self.var, Span::NONE);
            let step = sum.coefficient(&var)?;
            let rest = sum.plus(&Linear::atom(&var), -step)?;
            if rest.terms.iter().any(|(atom, _)| uses_var(atom, |var| var == self.var)) {
                return None;
            }
            // `var * step + rest` is not negative from this iteration on, or up to it.
            let dividend = if step > 0 { rest.times(-1)?.shifted(step - 1)? } else { rest.shifted(-step)? };
            let at = build::binary(BinOp::FloorDiv, dividend.to_expr(dtype), Expr::int(step.abs(), dtype));
            self.edges.push(Edge { at, holds_after: is_wanted.then_some(step > 0) });
        }
        Some(())
    }
}

impl Visit for Edges<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        if let StmtKind::For(node) = &stmt.kind {
            self.inner.insert(
                node.var.clone(),
                Extent::of_range(&node.range, &self.inner).filter(|_| can_move(&node.range.end())),
            );
        }
        walk_stmt(self, stmt);
    }

    fn define_var(&mut self, var: &Var) {
        self.inner.entry(var.clone()).or_insert(None);
    }

    fn expr(&mut self, expr: &Expr) {
        let outer = self.counts;
        self.counts |= expr.as_call_to(Intrinsic::Likely).is_some();
        if let ExprKind::Binary(op, a, b) = &expr.kind
            && (self.counts && op.is_comparison() && a.dtype == self.var.dtype() && can_move(expr))
        {
            let (above, below) = (a.clone() - b.clone(), b.clone() - a.clone());
            _ = match op {
                BinOp::Lt => self.add(below - 1, true),
                BinOp::Le => self.add(below, true),
                BinOp::Gt => self.add(above - 1, true),
                BinOp::Ge => self.add(above, true),
                _ => self.add(above, false).and_then(|()| self.add(below, false)),
            };
        }
        walk_expr(self, expr);
        self.counts = outer;
    }
}
