//! A tensor, as an expression for any one of its elements.

use super::values::{self, int};
use crate::base::{DType, Span};
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::emit;
use crate::tir::ir::{Access, Buffer, Expr, ExprKind, Range, Type, Var};
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;

/// Variables that each range over an extent.
#[derive(Clone)]
pub struct Axes {
    pub vars: Vec<Var>,
    pub extents: Vec<i128>,
}

impl Axes {
    pub fn new(stem: &str, extents: &[i128]) -> Axes {
        let var = |axis| Var::new(format!("{stem}{axis}"), Type::Prim(DType::INT32), Span::NONE);
        Axes { vars: (0..extents.len()).map(var).collect(), extents: extents.to_vec() }
    }

    /// An axis of one position is always 0, so that equal indices are also written alike.
    pub fn indices(&self) -> Vec<Expr> {
        let index = |(var, &extent): (&Var, &i128)| if extent == 1 { int(0) } else { Expr::var(var, Span::NONE) };
        self.vars.iter().zip(&self.extents).map(index).collect()
    }

    pub fn set_to(&self, indices: &[Expr]) -> impl Iterator<Item = (Var, Expr)> {
        self.vars.iter().cloned().zip(indices.iter().cloned())
    }
}

/// `value`, simplified for every position of the axes.
pub fn simplified(value: &Expr, axes: &[&Axes]) -> Expr {
    let mut analyzer = Analyzer::default();
    for (var, &extent) in axes.iter().flat_map(|axes| axes.vars.iter().zip(&axes.extents)) {
        analyzer.learn(Fact::Ranges(var, &Range::from_extent(int(extent.max(1)))));
    }
    analyzer.simplify(value)
}

#[derive(Clone)]
pub struct Formula {
    pub axes: Axes,
    pub value: Expr,
}

impl Formula {
    pub fn new(shape: &[i128], element: impl FnOnce(&[Expr]) -> Expr) -> Formula {
        let axes = Axes::new("i", shape);
        Formula { value: simplified(&element(&axes.indices()), &[&axes]), axes }
    }

    pub fn filled(shape: &[i128], value: Expr) -> Formula {
        Formula { axes: Axes::new("i", shape), value }
    }

    pub fn of(buffer: &Buffer) -> Formula {
        let axes = Axes::new("i", &buffer.shape.iter().filter_map(Expr::as_int).collect::<Vec<_>>());
        let access = Access { buffer: buffer.clone(), indices: axes.indices().into(), predicate: None };
        Formula { value: emit::load(access, buffer.span), axes }
    }

    pub fn shape(&self) -> &[i128] {
        &self.axes.extents
    }

    pub fn dtype(&self) -> DType {
        self.value.dtype
    }

    pub fn count(&self) -> i128 {
        self.shape().iter().product()
    }

    /// The buffer that holds exactly this tensor, if one does.
    pub fn buffer(&self) -> Option<&Buffer> {
        let ExprKind::Load(Access { buffer, indices, .. }) = &self.value.kind else { return None };
        let has_shape = buffer.shape.iter().filter_map(Expr::as_int).eq(self.shape().iter().copied());
        (has_shape && **indices == *self.axes.indices()).then_some(buffer)
    }

    /// The indices must be inside the tensor wherever the result is computed.
    pub fn at(&self, indices: &[Expr]) -> Expr {
        if self.count() == 0 {
            return values::number(0.0, self.dtype());
        }
        self.axes.set_to(indices).collect::<Substitution>().expr(&self.value)
    }

    /// The element that broadcasting puts at `indices`, which may be more than it has axes.
    pub fn stretched_at(&self, indices: &[Expr]) -> Expr {
        let own = indices[indices.len() - self.shape().len()..].iter().zip(self.shape());
        self.at(&own.map(|(index, &size)| if size == 1 { int(0) } else { index.clone() }).collect::<Vec<_>>())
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

    /// A vector, made to broadcast along `axis` of a tensor with `rank` dimensions.
    pub fn along(&self, axis: usize, rank: usize) -> Formula {
        self.reshaped(&values::with(&vec![1; rank], axis, self.count()))
    }

    pub fn reshaped(&self, shape: &[i128]) -> Formula {
        // Axes that keep their sizes keep their indices, which spares the simplifier most divisions.
        let same = |pair: &(&i128, &i128)| pair.0 == pair.1;
        let head = shape.iter().zip(self.shape()).take_while(same).count();
        let tail = shape[head..].iter().rev().zip(self.shape()[head..].iter().rev()).take_while(same).count();
        let (new, old) = (head..shape.len() - tail, head..self.shape().len() - tail);
        Formula::new(shape, |at| {
            let middle = values::unflatten(&values::flatten(&at[new.clone()], &shape[new.clone()]), &self.shape()[old]);
            self.at(&[&at[..head], &middle, &at[new.end..]].concat())
        })
    }
}
