//! A computation with no loops yet: a formula for each element of a buffer, perhaps with a reduction in it.
//!
//! A graph's operators are lowered to stages, and so is a plain block of TIR. [`super::rules`] gives them loops.

pub mod address;
pub mod formula;
pub mod values;
pub mod versions;

use crate::base::DType;
use crate::tir::ir::{Access, BinOp, Body, Buffer, Expr, ExprKind, Type, Var};
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::size::Size;
use crate::tir::substitute::Substitution;
use address::{Address, loads};
use formula::{Axes, Formula, simplified};

#[derive(Clone)]
pub struct Stage {
    pub buffer: Buffer,
    pub axes: Axes,
    /// The indices in `buffer` of the element at the axes. No two elements have the same.
    pub place: Vec<Expr>,
    /// The value of one element. It may use the total of `fold`.
    pub value: Expr,
    pub fold: Option<Fold>,
    /// The buffers of the other stages that have become part of this one, and so need no memory.
    pub absorbed: Vec<Buffer>,
}

/// A reduction. For each element, the accumulator `total` is set to `start`, and then takes a step at each position
/// of `over`.
#[derive(Clone)]
pub struct Fold {
    pub total: Var,
    pub over: Axes,
    pub start: Expr,
    /// What a step merges with the total. With no `merge` it is the next total, and the steps must keep their order.
    pub term: Expr,
    pub merge: Option<Merge>,
}

/// Says that the steps of a fold may be taken in parts, each from `start`, and how two totals are joined.
#[derive(Clone, Copy)]
pub struct Merge {
    pub op: BinOp,
    /// Whether a maximum or a minimum is NaN if any term is, as in a graph. TIR's own depends on their order.
    pub keeps_nan: bool,
}

/// Statements whose loops are kept as they are.
pub struct Verbatim {
    pub reads: Vec<Buffer>,
    pub writes: Vec<Buffer>,
    /// The buffers that its root block allocates.
    pub allocs: Vec<Buffer>,
    pub body: Body,
}

/// A part of a kernel that fills some buffers.
pub enum Producer {
    Stage(Stage),
    Verbatim(Verbatim),
}

impl Merge {
    pub fn of(self, a: Expr, b: Expr) -> Expr {
        if self.keeps_nan { values::merged(self.op, a, b) } else { values::apply(self.op, a, b) }
    }

    /// The value that gives any other back when the two are merged.
    pub fn identity(self, dtype: DType) -> Expr {
        match self.op {
            BinOp::Max | BinOp::Min => values::far_end(self.op, dtype, false),
            op => values::number(if matches!(op, BinOp::Mul | BinOp::And) { 1.0 } else { 0.0 }, dtype),
        }
    }
}

impl Fold {
    /// The total after one more step.
    pub fn step(&self) -> Expr {
        let (span, total) = (self.term.span, Expr::var(&self.total, self.term.span));
        let Some(merge) = self.merge else { return self.term.clone() };
        let plain = merge.of(total.clone(), self.term.clone()).at(span);
        if !matches!(plain.kind, ExprKind::Select { .. }) {
            return plain;
        }
        // Inside the test for NaN, the term's loads would wait for the total, and be made lane by lane.
        let var = Var::new("term", Type::Prim(self.term.dtype), span);
        let (value, body) = (self.term.clone(), merge.of(total, Expr::var(&var, span)));
        Expr::new(ExprKind::Let { var, value, body }, plain.dtype, span)
    }

    pub fn length(&self) -> Size {
        Size::product(&self.over.extents)
    }

    /// The same reduction over other axes. `old` gives each of the old ones in terms of those.
    pub fn along(&self, over: Axes, old: &[Expr], outer: &Axes) -> Fold {
        let term = self.over.set_to(old).collect::<Substitution>().expr(&self.term);
        Fold { term: simplified(&term, &[outer, &over]), over, ..self.clone() }
    }
}

/// `expr`, with what `replace` gives in place of each load for which it gives something.
pub fn replace_loads(expr: &Expr, replace: &dyn Fn(&Access) -> Option<Expr>) -> Expr {
    struct Replace<'r>(&'r dyn Fn(&Access) -> Option<Expr>);
    impl Rewrite for Replace<'_> {
        fn expr(&mut self, expr: &Expr) -> Expr {
            let expr = rewrite_expr(self, expr);
            let ExprKind::Load(access) = &expr.kind else { return expr };
            self.0(access).map_or(expr.clone(), |new| new.at(new.span.or(expr.span)))
        }
    }
    Replace(replace).expr(expr)
}

impl Stage {
    /// The stage that fills `buffer`, which has the shape of the axes.
    pub fn filling(buffer: &Buffer, axes: Axes, value: Expr, fold: Option<Fold>) -> Stage {
        Stage { buffer: buffer.clone(), place: axes.indices(), axes, value, fold, absorbed: Vec::new() }
    }

    pub fn copying(buffer: &Buffer, formula: &Formula) -> Stage {
        Stage::filling(buffer, formula.axes.clone(), formula.value.clone(), None)
    }

    pub fn count(&self) -> Size {
        Size::product(&self.axes.extents)
    }

    /// How many steps it takes in all.
    pub fn work(&self) -> Size {
        Size::product(self.all_axes().iter().flat_map(|axes| &axes.extents))
    }

    pub fn all_axes(&self) -> Vec<&Axes> {
        [&self.axes].into_iter().chain(self.fold.as_ref().map(|fold| &fold.over)).collect()
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.fold.iter().flat_map(|fold| [&fold.start, &fold.term]).chain([&self.value])
    }

    pub fn loads(&self) -> Vec<Access> {
        self.exprs().flat_map(loads).collect()
    }

    pub fn reads(&self) -> Vec<Buffer> {
        self.loads().into_iter().map(|load| load.buffer).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    pub fn target(&self) -> Access {
        Access { buffer: self.buffer.clone(), indices: self.place.clone().into(), predicate: None }
    }

    pub fn address(&self, access: &Access) -> Address {
        Address::of(access, &self.all_axes())
    }

    /// Whether each axis is a whole dimension of the buffer.
    pub fn is_plain(&self) -> bool {
        let is_whole = |(size, extent): (&Expr, &Size)| *size == extent.expr() || Size::of_expr(size) == *extent;
        self.place == self.axes.indices() && self.buffer.shape.iter().zip(&self.axes.extents).all(is_whole)
    }

    /// The stage with `change` applied to its expressions and its place, which are then simplified.
    pub fn map(&self, mut change: impl FnMut(&Expr) -> Expr) -> Stage {
        // That a step is being taken says that the reduction is not empty, which only its term may rely on.
        let mut own = |expr: &Expr| simplified(&change(expr), &[&self.axes]);
        let (value, place) = (own(&self.value), self.place.iter().map(&mut own).collect());
        let start = self.fold.as_ref().map(|fold| own(&fold.start));
        let fold = self.fold.as_ref().zip(start).map(|(fold, start)| Fold {
            start,
            term: simplified(&change(&fold.term), &self.all_axes()),
            ..fold.clone()
        });
        Stage { value, place, fold, ..self.clone() }
    }

    /// The elements at other axes. `old` gives each of the old ones in terms of those.
    pub fn along(&self, axes: Axes, old: &[Expr]) -> Stage {
        let mut known: Substitution = self.axes.set_to(old).collect();
        Stage { axes, ..self.clone() }.map(|expr| known.expr(expr))
    }

    /// The elements at `count` positions along `axis`, from `first`.
    pub fn part(&self, axis: usize, first: &Size, count: Size) -> Stage {
        let axes = Axes::new("i", &values::with(&self.axes.extents, axis, count));
        let old = values::with(&axes.indices(), axis, axes.indices()[axis].clone() + first);
        self.along(axes, &old)
    }
}

impl Producer {
    pub fn writes(&self) -> &[Buffer] {
        match self {
            Producer::Stage(stage) => std::slice::from_ref(&stage.buffer),
            Producer::Verbatim(verbatim) => &verbatim.writes,
        }
    }

    pub fn reads(&self) -> Vec<Buffer> {
        match self {
            Producer::Stage(stage) => stage.reads(),
            Producer::Verbatim(verbatim) => verbatim.reads.clone(),
        }
    }
}
