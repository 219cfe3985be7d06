//! A tensor, as an expression for any one of its elements.

use super::values::{self, int};
use crate::base::{DType, Span};
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::emit;
use crate::tir::ir::{Access, BinOp, Buffer, Expr, ExprKind, Range, Type, Var};
use crate::tir::rewrite::Rewrite;
use crate::tir::size::{Size, analyzer_for};
use crate::tir::substitute::Substitution;

/// Variables that each range over an extent.
#[derive(Clone)]
pub struct Axes {
    pub vars: Vec<Var>,
    pub extents: Vec<Size>,
}

impl Axes {
    pub fn new(stem: &str, extents: &[Size]) -> Axes {
        let var = |axis| Var::new(format!("{stem}{axis}"), Type::Prim(DType::INT32), Span::NONE);
        Axes { vars: (0..extents.len()).map(var).collect(), extents: extents.to_vec() }
    }

    /// An axis of one position is always 0, so that equal indices are also written alike.
    pub fn indices(&self) -> Vec<Expr> {
        let index = |(var, extent): (&Var, &Size)| if *extent == 1 { int(0) } else { Expr::var(var, Span::NONE) };
        self.vars.iter().zip(&self.extents).map(index).collect()
    }

    pub fn set_to(&self, indices: &[Expr]) -> impl Iterator<Item = (Var, Expr)> {
        self.vars.iter().cloned().zip(indices.iter().cloned())
    }
}

/// `value`, simplified for every position of the axes.
pub fn simplified(value: &Expr, axes: &[&Axes]) -> Expr {
    if value.kind.is_leaf() { value.clone() } else { analyzer_of(axes, value).simplify(value) }
}

/// An analyzer that knows the ranges of the axes, and of the sizes in them and in `value`.
pub fn analyzer_of(axes: &[&Axes], value: &Expr) -> Analyzer {
    let extent = |size: &Size| size.known().map_or_else(|| size.expr(), |size| int(size.max(1)));
    let extents: Vec<Expr> = axes.iter().flat_map(|axes| &axes.extents).map(extent).collect();
    let mut analyzer = analyzer_for(extents.iter().chain([value]));
    // An extent fits its type, so a multiple such as `n * 12` has not wrapped around.
    for (multiple, factors) in axes.iter().flat_map(|axes| &axes.extents).map(Size::factors) {
        if let ([factor], 2..) = (&factors[..], multiple) {
            analyzer.learn(Fact::Holds(&values::index(BinOp::Le, &factor.expr(), i128::from(i32::MAX) / multiple)));
        }
    }
    for (var, extent) in axes.iter().flat_map(|axes| &axes.vars).zip(extents) {
        analyzer.learn(Fact::Ranges(var, &Range::from_extent(extent)));
    }
    analyzer
}

#[derive(Clone)]
pub struct Formula {
    pub axes: Axes,
    pub value: Expr,
}

impl Formula {
    pub fn new(shape: &[Size], element: impl FnOnce(&[Expr]) -> Expr) -> Formula {
        let axes = Axes::new("i", shape);
        Formula { value: simplified(&element(&axes.indices()), &[&axes]), axes }
    }

    pub fn filled(shape: &[Size], value: Expr) -> Formula {
        Formula { axes: Axes::new("i", shape), value }
    }

    /// The elements of a buffer, which has this shape.
    pub fn of(buffer: &Buffer, shape: &[Size]) -> Formula {
        let axes = Axes::new("i", shape);
        let access = Access { buffer: buffer.clone(), indices: axes.indices().into(), predicate: None };
        Formula { value: emit::load(access, buffer.span), axes }
    }

    pub fn shape(&self) -> &[Size] {
        &self.axes.extents
    }

    pub fn dtype(&self) -> DType {
        self.value.dtype
    }

    pub fn count(&self) -> Size {
        Size::product(self.shape())
    }

    /// Whether it is certain to have no elements.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0.into())
    }

    /// The buffer that holds exactly this tensor, if one does.
    pub fn buffer(&self) -> Option<&Buffer> {
        let ExprKind::Load(Access { buffer, indices, .. }) = &self.value.kind else { return None };
        (**indices == *self.axes.indices() && buffer.shape == values::exprs(self.shape())).then_some(buffer)
    }

    /// The one buffer that its elements are loaded from, in whatever order.
    pub fn source(&self) -> Option<Buffer> {
        let mut value = &self.value;
        while let ExprKind::Cast(inner) = &value.kind {
            value = inner;
        }
        if let ExprKind::Load(access) = &value.kind { Some(access.buffer.clone()) } else { None }
    }

    /// The indices must be inside the tensor wherever the result is computed.
    pub fn at(&self, indices: &[Expr]) -> Expr {
        if self.is_empty() {
            return values::number(0.0, self.dtype());
        }
        self.axes.set_to(indices).collect::<Substitution>().expr(&self.value)
    }

    /// The element that broadcasting to `shape` puts at `indices`. Both may have more axes than this tensor has.
    pub fn stretched_at(&self, indices: &[Expr], shape: &[Size]) -> Expr {
        let added = indices.len() - self.shape().len();
        let own = |((index, size), stretched): ((&Expr, &Size), &Size)| match size.known() {
            Some(1) => int(0),
            // The size is that of the stretched axis or else 1, and this index is right for both.
            None if size != stretched => values::index(BinOp::Min, index, size - 1),
            _ => index.clone(),
        };
        self.at(&indices[added..].iter().zip(self.shape()).zip(&shape[added..]).map(own).collect::<Vec<_>>())
    }

    /// The same tensor, with other expressions for its sizes. They must have the same values.
    pub fn with_shape(&self, shape: &[Size]) -> Formula {
        if self.shape() == shape { self.clone() } else { Formula::new(shape, |at| self.at(at)) }
    }

    /// The only element.
    pub fn scalar(&self) -> Expr {
        self.at(&vec![int(0); self.shape().len()])
    }

    pub fn map(&self, change: impl FnOnce(Expr) -> Expr) -> Formula {
        Formula { axes: self.axes.clone(), value: change(self.value.clone()) }
    }

    pub fn cast(&self, dtype: DType) -> Formula {
        self.map(|value| values::cast(value, dtype))
    }

    /// A vector that is as long as `axis` of `shape`, made to broadcast along that axis.
    pub fn along(&self, axis: usize, shape: &[Size]) -> Formula {
        let vector = self.with_shape(&shape[axis..=axis]);
        vector.reshaped(&values::with(&vec![1.into(); shape.len()], axis, shape[axis].clone()))
    }

    pub fn reshaped(&self, shape: &[Size]) -> Formula {
        // Axes that keep their sizes keep their indices, which spares the simplifier most divisions.
        let same = |pair: &(&Size, &Size)| pair.0 == pair.1;
        let head = shape.iter().zip(self.shape()).take_while(same).count();
        let tail = shape[head..].iter().rev().zip(self.shape()[head..].iter().rev()).take_while(same).count();
        let (new, old) = (head..shape.len() - tail, head..self.shape().len() - tail);
        Formula::new(shape, |at| {
            let position = values::flatten(&at[new.clone()], &values::exprs(&shape[new.clone()]));
            let middle = values::unflatten(&position, &values::exprs(&self.shape()[old]));
            self.at(&[&at[..head], &middle, &at[new.end..]].concat())
        })
    }
}
