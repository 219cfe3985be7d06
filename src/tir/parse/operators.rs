//! Python's operators, on its own values and on TIR expressions.

use super::val::{Arg, Val};
use super::{Outcome, Reader, Reported};
use crate::base::scalar::{floor_div, floor_mod};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{BinOp, Expr, ExprKind};
use irc_grammar::python::{self, BinaryOp, ExprId, UnaryOp};

impl Reader<'_> {
    pub(super) fn unary(&mut self, op: UnaryOp, operand: &Arg, span: Span) -> Outcome<Val> {
        let expr = match (op, &operand.val) {
            (UnaryOp::Plus, Val::Int(_) | Val::Float(_)) => return Ok(operand.val.clone()),
            (UnaryOp::Minus, Val::Int(value)) => return Ok(Val::Int(value.saturating_neg())),
            (UnaryOp::Minus, Val::Float(value)) => return Ok(Val::Float(-value)),
            (UnaryOp::Invert, Val::Int(value)) => return Ok(Val::Int(!value)),
            (UnaryOp::Not, Val::Bool(value)) => return Ok(Val::Bool(!value)),
            _ if let Err(reported) = self.refuse_python_operands(&[operand], span) => return Err(reported),
            (UnaryOp::Plus, _) => self.number(operand)?,
            (UnaryOp::Minus, _) => {
                let value = self.number(operand)?;
                let minus_one = self.expr_like(&Arg { val: Val::Int(-1), span }, value.dtype)?;
                build::binary(BinOp::Mul, value, minus_one).at(span)
            }
            (UnaryOp::Invert, _) => {
                let value = self.expr_where(operand, "an integer", DType::is_integer)?;
                Expr::intrinsic(Intrinsic::BitwiseNot, vec![value.clone()], value.dtype, span)
            }
            (UnaryOp::Not, _) => {
                let value = self.boolean(operand)?;
                Expr::new(ExprKind::Not(value.clone()), value.dtype, span)
            }
        };
        Ok(Val::Expr(expr))
    }

    pub(super) fn infix(&mut self, op: BinaryOp, left: ExprId, right: ExprId, span: Span) -> Outcome<Val> {
        if !op.is_comparison() {
            let (a, b) = (self.eval(left), self.eval(right));
            return self.operator(op, &a, &b, span);
        }
        // `a < b < c` means `a < b and b < c`.
        let (mut first, mut links) = (left, vec![(op, right)]);
        while let python::ExprKind::Binary(op, left, right) = self.tree[first].kind
            && op.is_comparison()
        {
            links.push((op, right));
            first = left;
        }
        let (mut a, mut all) = (self.eval(first), None);
        for (op, right) in links.into_iter().rev() {
            let b = self.eval(right);
            let link = Arg { val: self.operator(op, &a, &b, span)?, span };
            all = Some(match all {
                Some(earlier) => Arg { val: self.operator(BinaryOp::And, &earlier, &link, span)?, span },
                None => link,
            });
            a = b;
        }
        all.map(|all| all.val).ok_or(Reported)
    }

    pub(super) fn operator(&mut self, op: BinaryOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Val> {
        if !matches!((&a.val, &b.val), (Val::Expr(_), _) | (_, Val::Expr(_)))
            && let Some(val) = self.python_operator(op, a, b, span)?
        {
            return Ok(val);
        }
        self.refuse_python_operands(&[a, b], span)?;
        let expr = match op {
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
        };
        expr.map(Val::Expr)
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

    fn division_by_zero(&mut self, divisor: Span) -> Reported {
        self.report(Diagnostic::error(Code::DivisionByZero, divisor, "this divides by zero").here("always 0"))
    }

    /// An operation that is never folded.
    pub(super) fn node(&mut self, op: BinOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Expr> {
        if op.is_logical() {
            self.boolean(a).and(self.boolean(b))?;
        }
        let (a, b) = match (&a.val, &b.val) {
            (Val::Expr(x), Val::Expr(y)) if op.is_comparison() && x.dtype.is_handle() && y.dtype.is_handle() => {
                (x.clone(), y.clone())
            }
            (Val::Expr(x), Val::Int(_) | Val::Float(_)) if op.is_comparison() => {
                let literal = Arg { val: Val::Expr(self.expr_like(b, x.dtype)?), span: b.span };
                self.operands(a, &literal, span)?
            }
            (Val::Int(_) | Val::Float(_), Val::Expr(y)) if op.is_comparison() => {
                let literal = Arg { val: Val::Expr(self.expr_like(a, y.dtype)?), span: a.span };
                self.operands(&literal, b, span)?
            }
            _ => self.operands(a, b, span)?,
        };
        Ok(Expr::binary(op, a, b, span))
    }

    /// The result, if both operands are Python's own values and Python gives the operator a meaning.
    fn python_operator(&mut self, op: BinaryOp, a: &Arg, b: &Arg, span: Span) -> Outcome<Option<Val>> {
        let float = |val: &Val| match val {
            Val::Int(value) => Some(*value as f64),
            Val::Float(value) => Some(*value),
            _ => None,
        };
        if matches!(op, BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Mod)
            && float(&a.val).and(float(&b.val)) == Some(0.0)
        {
            return Err(self.division_by_zero(b.span));
        }
        Ok(match (op, &a.val, &b.val) {
            (BinaryOp::And, Val::Bool(a), Val::Bool(b)) => Some(Val::Bool(*a && *b)),
            (BinaryOp::Or, Val::Bool(a), Val::Bool(b)) => Some(Val::Bool(*a || *b)),
            (BinaryOp::And | BinaryOp::Or, ..) => None,
            (BinaryOp::Eq | BinaryOp::Ne, Val::Str(a), Val::Str(b)) => {
                Some(Val::Bool((a == b) == (op == BinaryOp::Eq)))
            }
            (BinaryOp::Add, Val::Str(a), Val::Str(b)) => {
                self.copy_items(a.len() + b.len(), span)?;
                Some(Val::Str(format!("{a}{b}").into()))
            }
            (BinaryOp::Add, Val::List(a), Val::List(b)) => {
                self.copy_items(a.len() + b.len(), span)?;
                Some(Val::List(a.iter().chain(b.iter()).cloned().collect()))
            }
            (BinaryOp::Mul, Val::List(items), Val::Int(times)) | (BinaryOp::Mul, Val::Int(times), Val::List(items)) => {
                let length = items.len().saturating_mul(usize::try_from(*times.max(&0)).unwrap_or(usize::MAX));
                self.copy_items(length, span)?;
                Some(Val::List(items.iter().cycle().take(length).cloned().collect()))
            }
            (_, Val::Int(x), Val::Int(y)) if op != BinaryOp::Div && !(op == BinaryOp::Pow && *y < 0) => {
                let result = int_operator(op, *x, *y);
                Some(
                    result.ok_or_else(|| {
                        self.error(Code::LimitExceeded, span, "this constant does not fit in 128 bits")
                    })?,
                )
            }
            _ => float(&a.val).zip(float(&b.val)).and_then(|(x, y)| float_operator(op, x, y)),
        })
    }
}

fn comparison<T: PartialOrd>(op: BinaryOp, a: T, b: T) -> Option<Val> {
    Some(Val::Bool(match op {
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        BinaryOp::Lt => a < b,
        BinaryOp::Le => a <= b,
        BinaryOp::Gt => a > b,
        BinaryOp::Ge => a >= b,
        _ => return None,
    }))
}

fn int_operator(op: BinaryOp, a: i128, b: i128) -> Option<Val> {
    Some(Val::Int(match op {
        BinaryOp::Add => a.checked_add(b)?,
        BinaryOp::Sub => a.checked_sub(b)?,
        BinaryOp::Mul => a.checked_mul(b)?,
        BinaryOp::FloorDiv => floor_div(a, b),
        BinaryOp::Mod => floor_mod(a, b),
        BinaryOp::Pow => a.checked_pow(b.try_into().ok()?)?,
        BinaryOp::Shl => a.checked_mul(2i128.checked_pow(b.try_into().ok()?)?)?,
        BinaryOp::Shr => a >> u32::try_from(b).ok()?.min(127),
        BinaryOp::BitAnd => a & b,
        BinaryOp::BitOr => a | b,
        BinaryOp::BitXor => a ^ b,
        _ => return comparison(op, a, b),
    }))
}

fn float_operator(op: BinaryOp, a: f64, b: f64) -> Option<Val> {
    Some(Val::Float(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::FloorDiv => (a / b).floor(),
        BinaryOp::Mod => a - (a / b).floor() * b,
        BinaryOp::Pow => a.powf(b),
        _ => return comparison(op, a, b),
    }))
}
