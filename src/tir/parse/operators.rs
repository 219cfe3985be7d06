//! Python's operators on TIR expressions.

use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr, ExprKind};
use irc_grammar::python::{BinaryOp, UnaryOp};

impl Reader<'_> {
    pub(super) fn prefixed(&mut self, op: UnaryOp, operand: &Arg, span: Span) -> Outcome<Expr> {
        Ok(match op {
            UnaryOp::Plus => self.number(operand)?,
            UnaryOp::Minus => {
                let value = self.number(operand)?;
                let minus_one = self.expr_like(&Arg { val: Val::Int(-1), span }, value.dtype)?;
                build::binary(BinOp::Mul, value, minus_one).at(span)
            }
            UnaryOp::Invert => {
                let value = self.expr_where(operand, "an integer", DType::is_integer)?;
                Expr::intrinsic(Intrinsic::BitwiseNot, vec![value.clone()], value.dtype, span)
            }
            UnaryOp::Not => {
                let value = self.boolean(operand)?;
                Expr::new(ExprKind::Not(value.clone()), value.dtype, span)
            }
        })
    }

    pub(super) fn operation(&mut self, op: BinaryOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Expr> {
        match op {
            BinaryOp::Add => self.folded(BinOp::Add, a, b, span),
            BinaryOp::Sub => self.folded(BinOp::Sub, a, b, span),
            BinaryOp::Mul => self.folded(BinOp::Mul, a, b, span),
            BinaryOp::FloorDiv => self.folded(BinOp::FloorDiv, a, b, span),
            BinaryOp::Mod => self.folded(BinOp::FloorMod, a, b, span),
            BinaryOp::Div => match self.operands(a, b, span)? {
                (a, b) if a.dtype.is_float() => self.fold(BinOp::Div, a, b, span),
                _ => {
                    let error = Diagnostic::error(
                        Code::TypeMismatch,
                        span,
                        "`/` between two integers does not say how to round",
                    );
                    Err(self.report(
                        error.help("write `//` to round down, `T.truncdiv` to round towards zero, or cast to a float"),
                    ))
                }
            },
            BinaryOp::Eq => self.node(BinOp::Eq, a, b, span),
            BinaryOp::Ne => self.node(BinOp::Ne, a, b, span),
            BinaryOp::Lt => self.node(BinOp::Lt, a, b, span),
            BinaryOp::Le => self.node(BinOp::Le, a, b, span),
            BinaryOp::Gt => self.node(BinOp::Gt, a, b, span),
            BinaryOp::Ge => self.node(BinOp::Ge, a, b, span),
            BinaryOp::And => self.node(BinOp::And, a, b, span),
            BinaryOp::Or => self.node(BinOp::Or, a, b, span),
            BinaryOp::BitAnd => self.arithmetic_call(Intrinsic::BitwiseAnd, &[a.clone(), b.clone()], span),
            BinaryOp::BitOr => self.arithmetic_call(Intrinsic::BitwiseOr, &[a.clone(), b.clone()], span),
            BinaryOp::BitXor => self.arithmetic_call(Intrinsic::BitwiseXor, &[a.clone(), b.clone()], span),
            BinaryOp::Shl => self.arithmetic_call(Intrinsic::ShiftLeft, &[a.clone(), b.clone()], span),
            BinaryOp::Shr => self.arithmetic_call(Intrinsic::ShiftRight, &[a.clone(), b.clone()], span),
            BinaryOp::Pow => {
                self.operands(a, b, span)?;
                let error = Diagnostic::error(Code::Unsupported, span, "`**` works only between constants");
                Err(self.report(error.help("write `T.pow(x, y)` for floats, or multiply")))
            }
            BinaryOp::Is | BinaryOp::IsNot | BinaryOp::In | BinaryOp::NotIn => {
                Err(self.unsupported(span, "this comparison"))
            }
        }
    }

    /// Two numbers, converted to one type.
    pub(super) fn operands(&mut self, a: &Arg, b: &Arg, span: Span) -> Outcome<(Expr, Expr)> {
        let (left, right) = (self.number(a), self.number(b));
        let (left, right) = (left?, right?);
        if left.dtype == right.dtype {
            return Ok((left, right));
        }
        let dtype = self.common_type(&left, &right, span)?;
        // A bare `0.1` beside a `float64` keeps all its precision.
        let mut convert = |arg: &Arg, expr: Expr| match arg.val {
            Val::Float(_) => self.expr_like(arg, dtype),
            _ => Ok(build::cast(expr, dtype)),
        };
        Ok((convert(a, left)?, convert(b, right)?))
    }

    pub(super) fn common_type(&mut self, a: &Expr, b: &Expr, span: Span) -> Outcome<DType> {
        build::common_type(a.dtype, b.dtype).ok_or_else(|| {
            let error = Diagnostic::error(
                Code::TypeMismatch,
                span,
                format!("`{}` and `{}` cannot be combined", a.dtype, b.dtype),
            );
            self.report(
                error.label(a.span, format!("this is `{}`", a.dtype)).label(b.span, format!("this is `{}`", b.dtype)),
            )
        })
    }

    pub(super) fn folded(&mut self, op: BinOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Expr> {
        let (a, b) = self.operands(a, b, span)?;
        self.fold(op, a, b, span)
    }

    pub(super) fn fold(&mut self, op: BinOp, a: Expr, b: Expr, span: Span) -> Outcome<Expr> {
        if op.divides() && b.as_int() == Some(0) {
            return Err(self.division_by_zero(b.span.or(span)));
        }
        Ok(build::fold(op, &a, &b, span).unwrap_or_else(|| Expr::binary(op, a, b, span)))
    }

    /// An operation that is never folded.
    pub(super) fn node(&mut self, op: BinOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Expr> {
        if op.is_logical() {
            self.boolean(a).and(self.boolean(b))?;
        }
        let (a, b) = match (&a.val, &b.val) {
            (Val::Unknown(_), _) | (_, Val::Unknown(_)) if op.is_logical() => (self.boolean(a)?, self.boolean(b)?),
            (Val::Object(Object::Expr(x)), Val::Object(Object::Expr(y)))
                if op.is_comparison() && x.dtype.is_handle() && y.dtype.is_handle() =>
            {
                (x.clone(), y.clone())
            }
            (Val::Object(Object::Expr(x)), Val::Int(_) | Val::Float(_)) if op.is_comparison() => {
                let literal = Arg { val: Val::from(self.expr_like(b, x.dtype)?), span: b.span };
                self.operands(a, &literal, span)?
            }
            (Val::Int(_) | Val::Float(_), Val::Object(Object::Expr(y))) if op.is_comparison() => {
                let literal = Arg { val: Val::from(self.expr_like(a, y.dtype)?), span: a.span };
                self.operands(&literal, b, span)?
            }
            _ => self.operands(a, b, span)?,
        };
        Ok(Expr::binary(op, a, b, span))
    }
}
