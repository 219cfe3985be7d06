//! The functions from indices to indices that say what a new layout is.

use crate::base::DType;
use crate::base::text::count;
use crate::tir::arith::{Domains, Extent};
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::schedule::affine::{Space, Sum};
use crate::tir::schedule::instances::value_of;
use crate::tir::schedule::{Id, Result, Schedule};

/// The new indices in terms of the old ones. The integers in its arithmetic take the type of the indices that it is applied to.
pub struct IndexMap {
    pub params: Vec<Var>,
    pub results: Vec<Expr>,
}

impl IndexMap {
    fn apply(&self, part: &Expr, axes: &[Axis], dtype: DType) -> Expr {
        match &part.kind {
            ExprKind::Var(var) => {
                self.params.iter().position(|param| param == var).map_or(part.clone(), |at| value_of(&axes[at].var))
            }
            ExprKind::Binary(op, a, b) => {
                part.descend(|| build::binary(*op, self.apply(a, axes, dtype), self.apply(b, axes, dtype)))
            }
            ExprKind::Int(value) if dtype.int_range().contains(value) => Expr::int(*value, dtype),
            ExprKind::Cast(inner) => inner.clone(),
            _ => part.clone(),
        }
    }
}

/// An index map, applied to some axes.
pub(super) struct Mapping {
    pub indices: Vec<Expr>,
    /// How many values each index needs.
    pub shape: Vec<Expr>,
    /// Whether every element of that shape is the image of one.
    pub is_onto: bool,
}

impl Schedule {
    /// It refuses unless the map keeps all the values of the axes apart. `id` is where their domains are known.
    pub(super) fn apply_map(&self, id: Id, axes: &[Axis], map: &IndexMap, what: &str) -> Result<Mapping> {
        if map.params.len() != axes.len() {
            let message = format!(
                "the index map takes {}, and the {what} have {}",
                count(map.params.len(), "argument"),
                axes.len()
            );
            return Err(self.refuse_block(id, message));
        }
        let dtype = axes.first().map_or(DType::INT32, |axis| axis.var.dtype());
        let indices: Vec<Expr> = map
            .results
            .iter()
            .map(|result| if result.as_int().is_some() { result.clone() } else { map.apply(result, axes, dtype) })
            .collect();
        let lost = crate::tir::schedule::instances::invert(axes, &indices, &indices).iter().position(Option::is_none);
        if let Some(at) = lost {
            let message = format!(
                "the index map may take two {what} to one place: its results do not determine its argument {at}"
            );
            return Err(self.refuse_block(id, message));
        }
        let space = Space::of_axes(axes);
        let sums: Option<Vec<Sum>> =
            indices.iter().map(|index| space.sum(index).filter(|sum| sum.offset.as_constant() == Some(0))).collect();
        let is_onto = sums.as_ref().and_then(|sums| self.box_extents(id, sums));
        let domains: Domains =
            axes.iter().map(|axis| (axis.var.clone(), Extent::of_range(&axis.domain, &Domains::default()))).collect();
        let extent = |(at, index): (usize, &Expr)| match (&index.kind, &is_onto) {
            (ExprKind::Binary(BinOp::FloorMod, _, modulus), None) if modulus.as_int() > Some(0) => {
                Some(modulus.clone())
            }
            (_, Some(extents)) => Some(extents[at].to_expr(index.dtype)),
            _ => {
                let mut analyzer = self.analyzer(id);
                let range = Extent::of_range(&Range::point(index.clone()), &domains)?.to_range(index.dtype)?;
                let is_natural =
                    analyzer.proves(&build::binary(BinOp::Le, Expr::int(0, index.dtype), range.min.clone()));
                is_natural.then(|| analyzer.simplify(&range.end()))
            }
        };
        let shape = indices.iter().enumerate().map(extent).collect::<Option<Vec<Expr>>>();
        let shape = shape.ok_or_else(|| {
            self.refuse("the index map has a result that may be negative, or whose range is not known")
        })?;
        Ok(Mapping { indices, shape, is_onto: is_onto.is_some() })
    }
}
