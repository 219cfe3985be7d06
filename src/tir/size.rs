//! Integers that may depend on sizes which are known only when a kernel runs, and conditions on them.
//!
//! The type relations and the lowering compute shapes with these, so one piece of code serves known and open sizes.
//! The arithmetic is that of unbounded integers. An open size is held as an `int64` expression, which TIR's simplifier
//! keeps in canonical form, and is converted to a narrower or a wider type when a kernel needs its value.

use crate::base::{DType, Span};
use crate::tir::arith::{Analyzer, Interval, max_elements};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::{BinOp, Expr, ExprKind, Range, Type, Var, VarData};
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::for_each_var;
use std::fmt;
use std::ops::{Add, BitAnd, BitOr, Mul, Not, Sub};

/// A constant in an open size saturates here. That is far beyond any tensor, so a kernel refuses such a size anyway.
const MAX_CONSTANT: i128 = 1 << 62;
/// An expression with more nodes than this is not simplified, which keeps a long chain of operations linear in time.
const MAX_SIMPLIFIED: u32 = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Size {
    Known(i128),
    /// An `int64` expression that names at least one size variable.
    Open(Expr),
}

/// A statement about sizes.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Known(bool),
    /// It is decided when the kernel runs.
    Open(Expr),
}

/// An analyzer that knows the range of each size variable in `exprs`.
pub fn analyzer_for<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Analyzer {
    let mut vars = indexmap::IndexSet::new();
    exprs.into_iter().for_each(|expr| for_each_var(expr, |var| _ = var.is_size && vars.insert(var.clone())));
    let (mut analyzer, range) =
        (Analyzer::default(), Range::from_extent(Expr::int(max_elements(&[]) + 1, DType::INT32)));
    vars.iter().for_each(|var| analyzer.learn(Fact::Ranges(var, &range)));
    analyzer
}

fn simplified(expr: Expr) -> Expr {
    if expr.size > MAX_SIMPLIFIED { expr } else { analyzer_for([&expr]).simplify(&expr) }
}

fn bounds(expr: &Expr) -> Interval {
    analyzer_for([expr]).bounds(expr)
}

fn select(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let dtype = then.dtype;
    Expr::new(ExprKind::Select { condition, then, otherwise }, dtype, Span::NONE)
}

/// The operands of a chain of `op`, such as the factors of a product, in order.
fn operands(op: BinOp, chain: &Expr) -> Vec<Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![chain]);
    while let Some(part) = pending.pop() {
        match &part.kind {
            ExprKind::Binary(own, a, b) if *own == op => pending.extend([b, a]),
            _ => found.push(part.clone()),
        }
    }
    found
}

/// Rewrites an `int64` size, or a condition on such sizes, to compute in `dtype`.
///
/// A sum or a product may wrap around on the way, as long as its total fits. Any other operation needs its operands
/// to be exact, so it is done in the narrowest type that is certain to hold them.
fn computed_in(expr: &Expr, dtype: DType) -> Expr {
    let inner = |part: &Expr, dtype| expr.descend(|| computed_in(part, dtype));
    match &expr.kind {
        ExprKind::Cast(var) if var.as_var().is_some() => build::cast(var.clone(), dtype),
        ExprKind::Select { condition, then, otherwise } => {
            select(inner(condition, dtype), inner(then, dtype), inner(otherwise, dtype))
        }
        ExprKind::Not(part) => Expr::new(ExprKind::Not(inner(part, dtype)), DType::BOOL, Span::NONE),
        ExprKind::Binary(op @ (BinOp::Add | BinOp::Sub | BinOp::Mul | BinOp::And | BinOp::Or), a, b) => {
            Expr::binary(*op, inner(a, dtype), inner(b, dtype), Span::NONE)
        }
        ExprKind::Binary(op, a, b) => {
            let range = bounds(a).union(bounds(b));
            let exact = if Interval::of_type(DType::INT32).contains(range) {
                DType::INT32
            } else if !op.is_comparison() && dtype == DType::INT32 {
                // The kernel has already asserted that the tensors which these sizes come from can exist.
                DType::INT64
            } else if Interval::new(-MAX_CONSTANT, MAX_CONSTANT).contains(range) {
                DType::INT64
            } else {
                DType::FLOAT64
            };
            let result = Expr::binary(*op, inner(a, exact), inner(b, exact), Span::NONE);
            if op.is_comparison() { result } else { build::cast(result, dtype) }
        }
        _ if expr.dtype.is_bool() => expr.clone(),
        _ => build::cast(expr.clone(), dtype),
    }
}

/// The value of `expr` if each size variable has the value that `value_of` gives it.
fn evaluated(expr: &Expr, value_of: &dyn Fn(&Var) -> i128) -> Option<i128> {
    let mut values = Substitution::default();
    for_each_var(expr, |var| values.insert(var.clone(), Expr::int(value_of(var), var.dtype())));
    Analyzer::default().simplify(&values.expr(expr)).as_int()
}

impl Size {
    /// A new size variable.
    pub fn variable(name: &str, span: Span) -> Size {
        let var = Var::from(VarData { name: name.into(), ty: Type::Prim(DType::INT32), is_size: true, span });
        Size::Open(build::cast(Expr::var(&var, Span::NONE), DType::INT64))
    }

    /// The size that an integer expression has as its value. It undoes [`Size::expr`] for sums and products.
    pub fn of_expr(expr: &Expr) -> Size {
        match &expr.kind {
            _ if let Some(size) = expr.as_int() => Size::Known(size),
            ExprKind::Binary(op @ (BinOp::Add | BinOp::Sub | BinOp::Mul), a, b)
                if expr.dtype == DType::INT32 && expr.size <= MAX_SIMPLIFIED =>
            {
                let (a, b) = (Size::of_expr(a), Size::of_expr(b));
                match op {
                    BinOp::Add => a + b,
                    BinOp::Sub => a - b,
                    _ => a * b,
                }
            }
            _ => Size::of(build::cast(expr.clone(), DType::INT64)),
        }
    }

    fn of(expr: Expr) -> Size {
        let expr = simplified(expr);
        expr.as_int().map_or(Size::Open(expr), Size::Known)
    }

    /// As an `int64`.
    pub fn wide(&self) -> Expr {
        match self {
            Size::Known(size) => Expr::int((*size).clamp(-MAX_CONSTANT, MAX_CONSTANT), DType::INT64),
            Size::Open(expr) => expr.clone(),
        }
    }

    pub fn known(&self) -> Option<i128> {
        if let Size::Known(size) = self { Some(*size) } else { None }
    }

    pub fn is_open(&self) -> bool {
        self.known().is_none()
    }

    /// How many nodes its expression has.
    pub fn complexity(&self) -> u32 {
        if let Size::Open(expr) = self { expr.size } else { 1 }
    }

    /// Its value as an `int32`, which it must fit.
    pub fn expr(&self) -> Expr {
        self.expr_of(DType::INT32)
    }

    /// Its value as an integer of type `dtype`. An open size must also fit in an `int32`.
    pub fn expr_of(&self, dtype: DType) -> Expr {
        match self {
            Size::Known(size) => Expr::int(*size, dtype),
            Size::Open(expr) => build::cast(computed_in(expr, DType::INT32), dtype),
        }
    }

    /// Its value as a `float64`, or as another type that holds it however large it is.
    pub fn exact_in(&self, dtype: DType) -> Expr {
        computed_in(&self.wide(), dtype)
    }

    /// An upper bound of its value.
    pub fn most(&self) -> i128 {
        self.known().unwrap_or_else(|| bounds(&self.wide()).max)
    }

    /// Its value if each size variable has the value that `value_of` gives it.
    pub fn given(&self, value_of: &dyn Fn(&Var) -> i128) -> i128 {
        self.known().or_else(|| evaluated(&self.wide(), value_of)).unwrap_or(0)
    }

    fn apply(&self, op: BinOp, other: impl Into<Size>, known: fn(i128, i128) -> i128) -> Size {
        match (self, other.into()) {
            (Size::Known(a), Size::Known(b)) => Size::Known(known(*a, b)),
            (_, other) => Size::of(build::binary(op, self.wide(), other.wide())),
        }
    }

    /// The quotient, rounded down. The divisor must be positive.
    pub fn floor_div(&self, divisor: impl Into<Size>) -> Size {
        self.apply(BinOp::FloorDiv, divisor, i128::div_euclid)
    }

    /// The quotient, rounded up. The divisor must be positive.
    pub fn ceil_div(&self, divisor: i128) -> Size {
        (self + (divisor - 1)).floor_div(divisor)
    }

    /// The remainder of [`Size::floor_div`].
    pub fn floor_mod(&self, divisor: impl Into<Size>) -> Size {
        self.apply(BinOp::FloorMod, divisor, i128::rem_euclid)
    }

    pub fn min(&self, other: impl Into<Size>) -> Size {
        self.apply(BinOp::Min, other, i128::min)
    }

    pub fn max(&self, other: impl Into<Size>) -> Size {
        self.apply(BinOp::Max, other, i128::max)
    }

    /// The product with `scale` in `float64`, rounded to the nearest integer and a tie to the even one.
    pub fn scaled(&self, scale: f64) -> Size {
        match self {
            Size::Known(size) => Size::Known((*size as f64 * scale).round_ties_even() as i128),
            _ if scale.fract() == 0.0 || scale.is_infinite() => self * scale as i128,
            _ => {
                let number = |value| Expr::new(ExprKind::Float(value), DType::FLOAT64, Span::NONE);
                let product = build::cast(self.expr(), DType::FLOAT64) * number(scale);
                let limited = build::binary(BinOp::Min, product, number(MAX_CONSTANT as f64));
                let rounded = Expr::intrinsic(Intrinsic::Round, vec![limited], DType::FLOAT64, Span::NONE);
                Size::of(build::cast(rounded, DType::INT64))
            }
        }
    }

    pub fn product<'s>(sizes: impl IntoIterator<Item = &'s Size>) -> Size {
        sizes.into_iter().fold(Size::Known(1), |product, size| product * size)
    }

    /// A constant and some open sizes, none of them a product, which multiply to this size.
    pub fn factors(&self) -> (i128, Vec<Size>) {
        let parts = match self {
            Size::Known(size) => return (*size, Vec::new()),
            Size::Open(expr) => operands(BinOp::Mul, expr),
        };
        let constant = parts.iter().filter_map(|part| part.as_int()).fold(1, i128::saturating_mul);
        (constant, parts.into_iter().filter(|part| part.as_int().is_none()).map(Size::Open).collect())
    }

    /// The dividend and the divisor, if this is an open size that is divided by a constant.
    pub fn as_quotient(&self) -> Option<(Size, i128)> {
        let Size::Open(expr) = self else { return None };
        let ExprKind::Binary(BinOp::FloorDiv, dividend, divisor) = &expr.kind else { return None };
        Some((Size::Open(dividend.clone()), divisor.as_int()?))
    }

    /// Sorts the factors, so that two products of the same sizes are equal.
    fn times(&self, other: &Size) -> Size {
        let ((a, mut factors), (b, others)) = (self.factors(), other.factors());
        factors.extend(others);
        factors.sort_by_cached_key(|factor| (factor.complexity() <= MAX_SIMPLIFIED).then(|| format!("{factor:?}")));
        let constant = Size::Known(a.saturating_mul(b));
        let product = factors.iter().map(Size::wide).reduce(|a, b| a * b);
        product.map_or(constant.clone(), |product| Size::of(product * constant.wide()))
    }

    /// The size that two open sizes broadcast to, given that they are equal or one of them is 1.
    ///
    /// It is the first that is not 1 among all the sizes that were broadcast to give either. Each of those is listed
    /// once, so a chain of broadcasts over the same few sizes does not grow.
    pub fn broadcast(&self, other: &Size) -> Size {
        let mut choices: Vec<Expr> = Vec::new();
        for choice in [self, other].into_iter().flat_map(Size::broadcast_choices) {
            if !choices.contains(&choice) {
                choices.push(choice);
            }
        }
        let prefer = |later: Expr, choice: Expr| {
            select(Expr::binary(BinOp::Eq, choice.clone(), Size::Known(1).wide(), Span::NONE), later, choice)
        };
        choices.into_iter().rev().reduce(prefer).map_or(self.clone(), Size::Open)
    }

    /// The sizes that [`Size::broadcast`] has made this one of.
    fn broadcast_choices(&self) -> Vec<Expr> {
        let (mut choices, mut rest) = (Vec::new(), self.wide());
        while let ExprKind::Select { condition, then, otherwise } = &rest.kind
            && matches!(&condition.kind, ExprKind::Binary(BinOp::Eq, a, b) if a == otherwise && b.as_int() == Some(1))
        {
            choices.push(otherwise.clone());
            rest = then.clone();
        }
        choices.push(rest);
        choices
    }

    fn compare(&self, op: BinOp, other: impl Into<Size>, known: fn(&i128, &i128) -> bool) -> Condition {
        match (self, other.into()) {
            (Size::Known(a), Size::Known(b)) => known(a, &b).into(),
            (_, other) if *self == other => known(&0, &0).into(),
            (_, other) => Condition::of(build::binary(op, self.wide(), other.wide())),
        }
    }

    pub fn equals(&self, other: impl Into<Size>) -> Condition {
        self.compare(BinOp::Eq, other, i128::eq)
    }

    pub fn at_least(&self, other: impl Into<Size>) -> Condition {
        self.compare(BinOp::Ge, other, i128::ge)
    }

    pub fn at_most(&self, other: impl Into<Size>) -> Condition {
        self.compare(BinOp::Le, other, i128::le)
    }
}

impl Condition {
    fn of(expr: Expr) -> Condition {
        let expr = simplified(expr);
        expr.as_int().map_or(Condition::Open(expr), |value| Condition::Known(value != 0))
    }

    pub fn all(conditions: impl IntoIterator<Item = Condition>) -> Condition {
        conditions.into_iter().fold(true.into(), BitAnd::bitand)
    }

    /// Whether a tensor of this shape has no elements.
    pub fn is_empty(shape: &[Size]) -> Condition {
        shape.iter().fold(false.into(), |is_empty, size| is_empty | size.equals(0))
    }

    pub fn known(&self) -> Option<bool> {
        if let Condition::Known(value) = self { Some(*value) } else { None }
    }

    pub fn may_hold(&self) -> bool {
        self.known() != Some(false)
    }

    /// Its value as a `bool`, computed in types that are wide enough for any sizes.
    pub fn expr(&self) -> Expr {
        match self {
            Condition::Known(value) => Expr::bool(*value),
            Condition::Open(expr) => computed_in(expr, DType::INT64),
        }
    }

    /// Whether it holds if each size variable has the value that `value_of` gives it.
    pub fn given(&self, value_of: &dyn Fn(&Var) -> i128) -> bool {
        match self {
            Condition::Known(value) => *value,
            Condition::Open(expr) => evaluated(expr, value_of) == Some(1),
        }
    }

    pub fn select(&self, then: impl Into<Size>, otherwise: impl Into<Size>) -> Size {
        match self {
            Condition::Known(true) => then.into(),
            Condition::Known(false) => otherwise.into(),
            Condition::Open(expr) => Size::of(select(expr.clone(), then.into().wide(), otherwise.into().wide())),
        }
    }

    /// Joins the two with `op`, which is `And` or `Or`. A clause that both have is written once.
    fn joined(self, op: BinOp, other: Condition) -> Condition {
        match (self, other) {
            (Condition::Known(value), other) | (other, Condition::Known(value)) => {
                if value == (op == BinOp::Or) {
                    value.into()
                } else {
                    other
                }
            }
            (Condition::Open(a), Condition::Open(b)) => {
                let mut parts = operands(op, &a);
                parts.extend(operands(op, &b).into_iter().filter(|part| !operands(op, &a).contains(part)));
                Condition::of(parts.into_iter().fold(Expr::bool(op == BinOp::And), |a, b| build::binary(op, a, b)))
            }
        }
    }
}

impl From<bool> for Condition {
    fn from(value: bool) -> Condition {
        Condition::Known(value)
    }
}

impl BitAnd for Condition {
    type Output = Condition;
    fn bitand(self, other: Condition) -> Condition {
        self.joined(BinOp::And, other)
    }
}

impl BitOr for Condition {
    type Output = Condition;
    fn bitor(self, other: Condition) -> Condition {
        self.joined(BinOp::Or, other)
    }
}

impl Not for Condition {
    type Output = Condition;
    fn not(self) -> Condition {
        match self {
            Condition::Known(value) => Condition::Known(!value),
            Condition::Open(expr) => Condition::of(Expr::new(ExprKind::Not(expr), DType::BOOL, Span::NONE)),
        }
    }
}

impl From<i128> for Size {
    fn from(size: i128) -> Size {
        Size::Known(size)
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Size {
        size.clone()
    }
}

impl PartialEq<i128> for Size {
    fn eq(&self, other: &i128) -> bool {
        self.known() == Some(*other)
    }
}

/// Implements an operator for a size, for a reference to one, and for an index with a size on its right.
macro_rules! operators {
    ($($trait:ident $method:ident $compute:expr;)*) => {$(
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $compute(self, other.into())
            }
        }

        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $compute(&self, other.into())
            }
        }

        impl $trait<&Size> for Expr {
            type Output = Expr;
            fn $method(self, other: &Size) -> Expr {
                match other {
                    Size::Known(size) => self.$method(*size),
                    Size::Open(_) => self.$method(other.expr()),
                }
            }
        }
    )*};
}

operators! {
    Add add |a: &Size, b: Size| a.apply(BinOp::Add, b, i128::saturating_add);
    Sub sub |a: &Size, b: Size| a.apply(BinOp::Sub, b, i128::saturating_sub);
    Mul mul |a: &Size, b: Size| a.times(&b);
}

/// An open size is shown as `?`, as in a type.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Size::Known(size) => size.fmt(f),
            Size::Open(_) => f.write_str("?"),
        }
    }
}
