//! The extents of loops and the strides of indices, as products.

use crate::base::DType;
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// A constant times some expressions, such as `n * m * 4`.
#[derive(Clone, Debug)]
pub struct Size {
    pub constant: i128,
    factors: Vec<Expr>,
}

impl From<i128> for Size {
    fn from(constant: i128) -> Size {
        Size { constant, factors: Vec::new() }
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Size) -> bool {
        self.constant == other.constant
            && self.factors.len() == other.factors.len()
            && (self.factors.is_empty() || self.over(other).is_some())
    }
}

impl Size {
    pub const ONE: Size = Size { constant: 1, factors: Vec::new() };

    pub fn of(expr: &Expr) -> Size {
        match &expr.kind {
            ExprKind::Int(value) => Size::from(*value),
            ExprKind::Binary(BinOp::Mul, a, b) => expr.descend(|| Size::of(a).times(&Size::of(b))),
            ExprKind::Cast(inner) if super::space::widens(inner, expr) => Size::of(inner),
            _ => Size { constant: 1, factors: vec![expr.clone()] },
        }
    }

    pub fn as_int(&self) -> Option<i128> {
        self.factors.is_empty().then_some(self.constant)
    }

    pub fn is_one(&self) -> bool {
        self.as_int() == Some(1)
    }

    pub fn times(&self, other: &Size) -> Size {
        let factors = self.factors.iter().chain(&other.factors).cloned().collect();
        Size { constant: self.constant.saturating_mul(other.constant), factors }
    }

    /// The quotient, if the division is exact whatever the factors are.
    pub fn over(&self, divisor: &Size) -> Option<Size> {
        (self.constant.checked_rem(divisor.constant)? == 0).then_some(())?;
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Size { constant: self.constant / divisor.constant, factors })
    }

    /// Whether it is certainly no larger than `other`, given that no factor is below one.
    pub fn is_at_most(&self, other: &Size) -> bool {
        let factors_of = |size: &Size| Size { constant: 1, ..size.clone() };
        self.constant <= other.constant
            && (self.factors.is_empty() || factors_of(other).over(&factors_of(self)).is_some())
    }

    pub fn abs(&self) -> Size {
        Size { constant: self.constant.saturating_abs(), ..self.clone() }
    }

    /// A key that sorts a size ahead of its multiples.
    pub fn rank(&self) -> (usize, i128) {
        (self.factors.len(), self.constant.saturating_abs())
    }

    pub fn to_expr(&self, dtype: DType) -> Expr {
        let factors = self.factors.iter().map(|factor| build::cast(factor.clone(), dtype));
        factors.reduce(|a, b| a * b).map_or_else(|| Expr::int(self.constant, dtype), |product| product * self.constant)
    }
}
