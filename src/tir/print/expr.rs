//! Expressions, and the subscripts of buffers.

use super::Printer;
use crate::base::text::write_general;
use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::builtins::{Form, Returns};
use crate::tir::ir::*;
use std::fmt::Write;

/// How tightly Python binds an operator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Or,
    And,
    Not,
    Comparison,
    Sum,
    Product,
    Atom,
}

/// The operator that reads back as this very operation, if there is one.
fn operator(op: BinOp, a: &Expr, b: &Expr) -> Option<(&'static str, Precedence)> {
    let operator = match op {
        BinOp::Add => (" + ", Precedence::Sum),
        BinOp::Sub => (" - ", Precedence::Sum),
        BinOp::Mul => (" * ", Precedence::Product),
        BinOp::Div if a.dtype.is_float() => (" / ", Precedence::Product),
        BinOp::FloorDiv => (" // ", Precedence::Product),
        BinOp::FloorMod => (" % ", Precedence::Product),
        BinOp::Div | BinOp::Mod | BinOp::Min | BinOp::Max => return None,
        BinOp::Eq => (" == ", Precedence::Comparison),
        BinOp::Ne => (" != ", Precedence::Comparison),
        BinOp::Lt => (" < ", Precedence::Comparison),
        BinOp::Le => (" <= ", Precedence::Comparison),
        BinOp::Gt => (" > ", Precedence::Comparison),
        BinOp::Ge => (" >= ", Precedence::Comparison),
        BinOp::And => (" and ", Precedence::And),
        BinOp::Or => (" or ", Precedence::Or),
    };
    let changes = op.divides() && b.as_int() == Some(0) || build::fold(op, a, b, Span::NONE).is_some();
    (!changes).then_some(operator)
}

/// The end and the step of the slice that stands for a vector index, if one does.
fn as_slice(index: &Expr) -> Option<(&Expr, Expr, i128)> {
    let ExprKind::Ramp { base, stride } = &index.kind else { return None };
    let step = stride.as_int().filter(|&step| step != 0 && DType::INT32.int_range().contains(&step))?;
    let (lanes, fits) = (index.dtype.lanes, base.dtype.int_range());
    let length = step * i128::from(lanes.count);
    let exact = fits.contains(&length) && fits.contains(&(base.as_int().unwrap_or(0) + length));
    exact.then(|| (base, base.clone() + build::cast(build::lane_count(lanes), base.dtype) * step, step))
}

impl Printer {
    pub(super) fn expr(&mut self, expr: &Expr) {
        self.operand(expr, Precedence::Or, false);
    }

    pub(super) fn exprs(&mut self, exprs: &[Expr]) {
        self.separated(exprs, Self::expr);
    }

    pub(super) fn list(&mut self, exprs: &[Expr]) {
        self.put("[");
        self.exprs(exprs);
        self.put("]");
    }

    pub(super) fn tuple(&mut self, exprs: &[Expr], write: impl FnMut(&mut Self, &Expr)) {
        self.put("(");
        self.separated(exprs, write);
        self.put(if exprs.len() == 1 { ",)" } else { ")" });
    }

    /// `expr`, in brackets if it binds less tightly than `outer`, or with `strict` no more tightly.
    fn operand(&mut self, expr: &Expr, outer: Precedence, strict: bool) {
        match &expr.kind {
            ExprKind::Var(var) => self.var(var),
            ExprKind::Int(value) => self.int(*value, expr.dtype),
            ExprKind::Float(value) => self.float(*value, expr.dtype),
            ExprKind::Str(text) => self.quoted(text),
            kind => expr.descend(|| {
                let infix = if let ExprKind::Binary(op, a, b) = kind { operator(*op, a, b) } else { None };
                let own = infix
                    .map_or(if let ExprKind::Not(_) = kind { Precedence::Not } else { Precedence::Atom }, |infix| {
                        infix.1
                    });
                let bracketed = own < outer || strict && own == outer;
                self.put(if bracketed { "(" } else { "" });
                match (kind, infix) {
                    (ExprKind::Binary(_, a, b), Some((symbol, _))) => {
                        self.operand(a, own, own == Precedence::Comparison);
                        self.put(symbol);
                        self.operand(b, own, true);
                    }
                    _ => self.compound(expr),
                }
                self.put(if bracketed { ")" } else { "" });
            }),
        }
    }

    fn int(&mut self, value: i128, dtype: DType) {
        match dtype {
            // Most numbers are indices, and the narrower type is quicker to format.
            _ if dtype == self.bare => _ = write!(self.out, "{}", value as i64),
            DType::BOOL => self.put(if value == 0 { "T.bool(False)" } else { "T.bool(True)" }),
            _ => _ = write!(self.out, "T.{dtype}({value})"),
        }
    }

    fn float(&mut self, value: f64, dtype: DType) {
        _ = write!(self.out, "T.{}(", dtype.spelled(self.dialect));
        self.bare_float(value);
        self.put(")");
    }

    pub(super) fn bare_float(&mut self, value: f64) {
        match value {
            f64::INFINITY => self.put("\"inf\""),
            f64::NEG_INFINITY => self.put("\"-inf\""),
            _ if value.is_nan() => self.put("\"nan\""),
            _ if value.fract() == 0.0 => _ = write!(self.out, "{value:.1}"),
            _ => write_general(&mut self.out, value, 17),
        }
    }

    /// Writes `start`, then `args` and a closing bracket.
    pub(super) fn call<'e>(&mut self, start: &str, args: impl IntoIterator<Item = &'e Expr>) {
        self.put(start);
        self.separated(args, Self::expr);
        self.put(")");
    }

    fn compound(&mut self, expr: &Expr) {
        let lanes = || build::lane_count(expr.dtype.lanes);
        match &expr.kind {
            ExprKind::Var(_) | ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Str(_) => self.expr(expr),
            ExprKind::Cast(value) => {
                _ = write!(self.out, "T.Cast(\"{}\"", expr.dtype.spelled(self.dialect));
                self.call(", ", [value]);
            }
            ExprKind::Binary(op, a, b) => {
                self.put("T.");
                self.put(Form::of_operation(*op).signature().name);
                self.call("(", [a, b]);
            }
            ExprKind::Not(value) => {
                self.put("not ");
                self.operand(value, Precedence::Not, false);
            }
            ExprKind::Select { condition, then, otherwise } => self.call("T.Select(", [condition, then, otherwise]),
            ExprKind::Load(access) => self.access(access, None),
            ExprKind::Ramp { base, stride } => self.call("T.Ramp(", [base, stride, &lanes()]),
            ExprKind::Broadcast(value) => self.call("T.Broadcast(", [value, &lanes()]),
            ExprKind::Shuffle { vectors, indices } => {
                self.put("T.Shuffle(");
                self.list(vectors);
                self.put(", ");
                self.list(indices);
                self.put(")");
            }
            ExprKind::Let { var, value, body } => {
                self.put("T.Let(");
                self.expr(body);
                self.put(", where={");
                self.var(var);
                self.put(": ");
                self.expr(value);
                self.put("})");
            }
            ExprKind::Call { callee: Callee::Function(name), args } => {
                self.put(self.callee_prefix);
                self.put(name);
                self.call("(", args);
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => {
                if self.is_tirx() && self.tirx_call(*intrinsic, args) {
                    return;
                }
                let spelled = expr.dtype.spelled(self.dialect);
                match intrinsic.family_path().filter(|_| self.is_tirx()) {
                    Some([family, name]) => self.put(&format!("T.{family}.{name}")),
                    None => ["T.", intrinsic.signature().name].into_iter().for_each(|part| self.put(part)),
                }
                if self.is_tirx() && intrinsic.family_path().is_some() && intrinsic.uses_tensor_cores() {
                    // TVM leaves the type out, and then cannot read the call, or takes the type to be `int8`.
                    self.put("(");
                    self.exprs(args);
                    return self.put(&format!(", dtype=\"{spelled}\")"));
                }
                let dtype = || Expr::string(spelled.to_string(), Span::NONE);
                match intrinsic.returns() {
                    Returns::Given => self.call("(", [&dtype()].into_iter().chain(args)),
                    Returns::GivenLast => self.call("(", args.iter().chain([&dtype()])),
                    _ => self.call("(", args),
                }
            }
        }
    }

    /// A load, or with a value a store.
    pub(super) fn access(&mut self, access: &Access, stored: Option<&Expr>) {
        if self.is_tirx() && access.predicate.is_some() {
            return self.masked(access, stored);
        }
        self.buffer(&access.buffer);
        if let Some(predicate) = &access.predicate {
            self.put(if stored.is_some() { ".vstore(" } else { ".vload(" });
            self.list(&access.indices);
            if let Some(value) = stored {
                self.put(", ");
                self.expr(value);
            }
            return self.call(", predicate=", [predicate]);
        }
        if !self.tirx.is_scalar(&access.buffer) {
            // The newer dialect takes a slice inside an expression for a region.
            if self.is_tirx() && stored.is_none() {
                self.subscript(&access.indices, Self::expr);
            } else {
                self.sliced(&access.indices);
            }
        }
        if let Some(value) = stored {
            self.put(" = ");
            self.expr(value);
        }
    }

    fn sliced(&mut self, indices: &[Expr]) {
        self.subscript(indices, |this, index| match as_slice(index) {
            Some((start, stop, step)) => {
                this.slice(start, &stop);
                if step != 1 {
                    this.put(":");
                    this.int(step, start.dtype);
                }
            }
            None => this.expr(index),
        });
    }

    pub(super) fn region(&mut self, region: &Region) {
        self.buffer(&region.buffer);
        self.subscript(&region.ranges, |this, range| match range.extent.as_int() {
            Some(1) => this.expr(&range.min),
            _ => this.slice(&range.min, &range.end()),
        });
    }

    /// A region with a slice in every dimension, even one of a single element.
    pub(super) fn slices(&mut self, region: &Region) {
        self.buffer(&region.buffer);
        self.subscript(&region.ranges, |this, range| this.slice(&range.min, &range.end()));
    }

    fn subscript<T>(&mut self, indices: &[T], write: impl FnMut(&mut Self, &T)) {
        self.put(if indices.is_empty() { "[()" } else { "[" });
        self.separated(indices, write);
        self.put("]");
    }

    fn slice(&mut self, start: &Expr, stop: &Expr) {
        self.expr(start);
        self.put(":");
        self.expr(stop);
    }

    /// `start, stop`.
    pub(super) fn bounds(&mut self, range: &Range) {
        self.separated([&range.min, &range.end()], Self::expr);
    }
}
