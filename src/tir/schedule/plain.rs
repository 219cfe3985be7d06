//! Reads a plain block as a [`Stage`]: one formula for each element of one buffer.

use super::instances::{invert, is_unit};
use super::{Id, Result, Schedule};
use crate::base::{DType, Span};
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::size::Size;
use crate::tir::stage::address::{loads, uses};
use crate::tir::stage::formula::Axes;
use crate::tir::stage::{Fold, Merge, Stage, replace_loads, values};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;

/// The most nodes in a value, once the names in it are replaced.
const MAX_SIZE: u32 = 10_000;

/// The store of a body that is lets and then one store, with the lets' values put in.
fn only_store(body: &Body) -> Option<(Access, Expr)> {
    let (last, lets) = body.split_last()?;
    let mut known = Substitution::default();
    for stmt in lets {
        let StmtKind::Let { var, value } = &stmt.kind else { return None };
        let value = Some(known.expr(value)).filter(|value| value.size <= MAX_SIZE && !var.dtype().is_handle())?;
        known.insert(var.clone(), value);
    }
    let StmtKind::Store { access, value, .. } = &last.kind else { return None };
    let access = Access { indices: access.indices.iter().map(|index| known.expr(index)).collect(), ..access.clone() };
    Some((access, known.expr(value)))
}

/// Computes in 32 bits the indices and the comparisons of positions, which TVM often writes in 64.
struct Narrower<'n> {
    analyzer: Analyzer,
    sizes: &'n [Expr],
}

impl Narrower<'_> {
    fn fits(&mut self, expr: &Expr) -> bool {
        Interval::of_type(DType::INT32).contains(self.analyzer.bounds(expr)) || self.sizes.contains(expr)
    }

    /// A sum may wrap around on the way, as long as its total fits.
    fn narrowed(&mut self, expr: &Expr) -> Option<Expr> {
        match &expr.kind {
            _ if expr.dtype == DType::INT32 => Some(expr.clone()),
            ExprKind::Cast(inner) if inner.dtype == DType::INT32 => Some(inner.clone()),
            ExprKind::Binary(op, a, b)
                if matches!(op, BinOp::Add | BinOp::Sub | BinOp::Mul) || self.fits(a) && self.fits(b) =>
            {
                let (a, b) = expr.descend(|| self.narrowed(a).zip(self.narrowed(b)))?;
                Some(Expr::binary(*op, a, b, expr.span))
            }
            ExprKind::Int(_) | ExprKind::Var(_) => self.fits(expr).then(|| build::cast(expr.clone(), DType::INT32)),
            _ => None,
        }
    }

    fn indices(&mut self, indices: &[Expr]) -> Box<[Expr]> {
        indices.iter().map(|index| self.narrowed(index).unwrap_or(index.clone())).collect()
    }
}

impl Rewrite for Narrower<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        let kind = match &expr.kind {
            ExprKind::Load(access) => {
                Some(ExprKind::Load(Access { indices: self.indices(&access.indices), ..access.clone() }))
            }
            ExprKind::Binary(op, a, b)
                if op.is_comparison() && a.dtype == DType::INT64 && self.fits(a) && self.fits(b) =>
            {
                self.narrowed(a).zip(self.narrowed(b)).map(|(a, b)| ExprKind::Binary(*op, a, b))
            }
            _ => None,
        };
        kind.map_or(expr.clone(), |kind| Expr::new(kind, expr.dtype, expr.span))
    }
}

/// The reduction that `step` and `start` are, and the value of an element in terms of its total.
fn fold_of(own: &Access, over: Axes, start: Expr, step: &Expr) -> (Fold, Expr) {
    let total = Var::new("total", Type::Prim(step.dtype), step.span);
    let so_far = Expr::var(&total, step.span);
    let step = replace_loads(step, &|load| (load == own).then(|| so_far.clone()));
    let merged = match &step.kind {
        // In another order, a product of floats could overflow or vanish on the way.
        ExprKind::Binary(BinOp::Mul, ..) if step.dtype.is_float() => None,
        ExprKind::Binary(op @ (BinOp::Add | BinOp::Mul | BinOp::Max | BinOp::Min | BinOp::And | BinOp::Or), a, b) => {
            let term = [(a, b), (b, a)].into_iter().find(|(own, term)| **own == so_far && !uses(term, &total));
            term.map(|(_, term)| (Merge { op: *op, keeps_nan: false }, term.clone()))
        }
        _ => None,
    };
    let Some((merge, term)) = merged else { return (Fold { total, over, start, term: step, merge: None }, so_far) };
    let has_start = start != merge.identity(step.dtype);
    // Sums of 16-bit floats are kept in 32 bits, as a graph's are. That rounds less, and is what tensor cores do.
    let dtype = if merge.op == BinOp::Add && step.dtype.is_float() && step.dtype.bits == 16 {
        DType::FLOAT32
    } else {
        step.dtype
    };
    let (total, wide) =
        (Var::new("total", Type::Prim(dtype), step.span), |value: &Expr| build::cast(value.clone(), dtype));
    let term = match &term.kind {
        ExprKind::Binary(BinOp::Mul, a, b) => Expr::binary(BinOp::Mul, wide(a), wide(b), term.span),
        _ => wide(&term),
    };
    let sum = Expr::var(&total, step.span);
    let value = build::cast(if has_start { merge.of(wide(&start), sum) } else { sum }, step.dtype);
    (Fold { total, over, start: merge.identity(dtype), term, merge: Some(merge) }, value)
}

impl Schedule {
    /// Whether the block is alone in serial loops, with no block inside it.
    pub(super) fn is_plain(&self, id: Id) -> bool {
        self.children(id).is_empty() && self.is_unscheduled(id)
    }

    /// Whether the block is alone in serial loops, and the loops around any blocks inside it are serial too.
    pub(super) fn is_unscheduled(&self, id: Id) -> bool {
        let is_bare = |each: Id| {
            self.header(each).kind == ForKind::Serial
                && self.header(each).annotations.is_empty()
                && self.children(each).len() == 1
        };
        let is_serial = |inner: Id| self.as_loop(inner).is_none_or(|node| node.kind == ForKind::Serial);
        self.get_loops(id).into_iter().all(is_bare) && self.descendants(id).all(is_serial)
    }

    /// Whether each axis with more than one value is one loop, and each such loop one axis.
    pub(super) fn has_own_loops(&self, id: Id) -> bool {
        let loops = Vec::from_iter(
            self.get_loops(id).into_iter().map(|each| self.header(each)).filter(|node| !is_unit(&node.range)),
        );
        let axes = Vec::from_iter(self.block(id).axes.iter().filter(|axis| !is_unit(&axis.domain)));
        let is_same = |a: &Expr, b: &Expr| Size::of_expr(a) == Size::of_expr(b);
        let has_axis = |node: &&For| {
            axes.iter()
                .any(|axis| axis.value.as_var() == Some(&node.var) && is_same(&axis.domain.extent, &node.range.extent))
        };
        loops.len() == axes.len() && loops.iter().all(has_axis)
    }

    pub(super) fn stage_of(&self, id: Id) -> Result<Stage> {
        let (root, block) = (self.scope(id)?, self.block(id));
        let refuse = |problem: &str| self.refuse_block(id, format!("{} {problem}", self.name(id)));
        let loops = self.get_loops(id).into_iter().map(|each| &self.header(each).range);
        let starts_at_zero =
            loops.chain(block.axes.iter().map(|axis| &axis.domain)).all(|range| range.min.as_int() == Some(0));
        if self.parent(root).is_some()
            || !self.is_plain(id)
            || !self.has_own_loops(id)
            || !starts_at_zero
            || self.stage(id).is_open
        {
            return Err(refuse("is not plain")
                .help("each of its axes must be one serial loop from 0, which holds nothing else"));
        }
        let is_regular = |axis: &Axis| matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce);
        let is_simple = block.predicate.is_none()
            && block.allocs.is_empty()
            && block.matches.is_empty()
            && block.axes.iter().all(is_regular);
        let (access, value) =
            only_store(&block.body).filter(|_| is_simple).ok_or_else(|| refuse("does more than store one value"))?;
        let own = crate::tir::emit::load(access.clone(), value.span);
        let start = block
            .init
            .as_ref()
            .map_or(Some((access.clone(), own.clone())), only_store)
            .filter(|(first, _)| *first == access);
        let (_, start) = start.ok_or_else(|| refuse("has a `T.init` that does more than set its element"))?;

        let (reduced, mut spatial): (Vec<Axis>, Vec<Axis>) =
            block.axes.iter().cloned().partition(|axis| axis.kind == AxisKind::Reduce);
        let is_odd = |part: &Expr| {
            !part.dtype.is_scalar() || part.dtype.is_handle() || matches!(part.kind, ExprKind::Let { .. })
        };
        let is_formula =
            |expr: &Expr| expr.size <= MAX_SIZE && effect(expr) != Effect::Opaque && !any_part(expr, is_odd);
        let all = Vec::from_iter([&value, &start, &own].into_iter().flat_map(loads));
        let is_usable = |load: &Access| {
            let count = values::product_of(load.buffer.shape.iter().filter_map(Expr::as_int));
            load.buffer.scope() == "global"
                && load.predicate.is_none()
                && !self.is_aliased(&load.buffer)
                && count <= i32::MAX.into()
        };
        let is_small = values::product_of(spatial.iter().filter_map(|axis| axis.domain.extent.as_int()))
            <= i32::MAX.into()
            && values::product_of(reduced.iter().filter_map(|axis| axis.domain.extent.as_int())) <= i32::MAX.into();
        if ![&value, &start, &own].into_iter().all(is_formula) || !all.iter().all(is_usable) || !is_small {
            return Err(refuse("is not a formula of single elements of global buffers, of under 2³¹ elements each"));
        }
        let is_fixed = |expr: &Expr| reduced.iter().all(|axis| !uses(expr, &axis.var));
        let is_apart = invert(&spatial, &access.indices, &access.indices).iter().all(Option::is_some)
            && is_fixed(&own)
            && is_fixed(&start);
        if !is_apart || all.iter().any(|load| load.buffer == access.buffer && *load != access) {
            return Err(refuse("has elements that depend on one another, or that it writes more than once"));
        }
        let is_empty = reduced.iter().any(|axis| axis.domain.extent.as_int().is_some_and(|extent| extent <= 0));
        if is_empty || reduced.is_empty() && block.init.is_some() {
            return Err(refuse("has a reduction with no steps"));
        }

        let position = |axis: &Axis| access.indices.iter().rposition(|index| uses(index, &axis.var));
        spatial.sort_by_key(position);
        let [axes, over] = [("i", &spatial), ("k", &reduced)].map(|(stem, all)| {
            Axes::new(stem, &Vec::from_iter(all.iter().map(|axis| Size::of_expr(&axis.domain.extent))))
        });
        let old = spatial.iter().chain(&reduced).zip(axes.indices().into_iter().chain(over.indices()));
        let mut known: Substitution =
            old.map(|(axis, index)| (axis.var.clone(), build::cast(index, axis.var.dtype()))).collect();
        let sizes = Vec::from_iter(all.iter().flat_map(|load| load.buffer.shape.clone()));
        let mut narrower =
            Narrower { analyzer: crate::tir::stage::formula::analyzer_of(&[&axes, &over], &value), sizes: &sizes };
        let [own, start, value] = [own, start, value].map(|expr| narrower.expr(&known.expr(&expr)));
        let ExprKind::Load(access) = &own.kind else { return Err(refuse("does more than store one value")) };
        let (fold, value) = match reduced.is_empty() {
            true => (None, value),
            false => {
                let (fold, value) = fold_of(access, over, start, &value);
                (Some(fold), value)
            }
        };
        let buffer = access.buffer.clone();
        Ok(Stage { buffer, axes, place: access.indices.to_vec(), value, fold, absorbed: Vec::new() }.map(Expr::clone))
    }

    /// What must hold of the open sizes for the loops of the rules, which count in 32 bits, to stand for the block's.
    pub(super) fn size_assertions(&self, id: Id, span: Span) -> Vec<Stmt> {
        let block = self.block(id);
        let shapes = block.reads.iter().chain(&block.writes).map(|region| region.buffer.shape.clone());
        let domains = [AxisKind::Spatial, AxisKind::Reduce].map(|kind| {
            Vec::from_iter(block.axes.iter().filter(|axis| axis.kind == kind).map(|axis| axis.domain.extent.clone()))
        });
        let fits = |shape: Vec<Expr>| {
            let count =
                build::product(&Vec::from_iter(shape.iter().map(|size| build::cast(size.clone(), DType::INT64))));
            let condition = count.as_int().is_none().then(|| values::index(BinOp::Le, &count, i128::from(i32::MAX)))?;
            let message = Expr::string("this schedule counts elements in 32 bits", span);
            Some(Stmt::new(StmtKind::Assert { condition, message }, span))
        };
        // A product says nothing of one factor, since another may be 0. Later proofs need a bound for each.
        let alone = |shape: &Vec<Expr>| {
            let (known, open): (Vec<Expr>, Vec<Expr>) = shape.iter().cloned().partition(|size| size.as_int().is_some());
            Vec::from_iter(
                open.into_iter().filter(|size| size.dtype.bits > 32).map(|size| [&known[..], &[size]].concat()),
            )
        };
        let all = Vec::from_iter(shapes.chain(domains));
        all.iter().cloned().chain(all.iter().flat_map(alone)).filter_map(fits).collect()
    }
}
