//! Python's operators, on its own values and on those that are not known.

use super::collections::position_of;
use super::{ArgOf, Evaluator, Items, Language, Object, Outcome, Reported, Term, Val, Value};
use crate::base::scalar::{floor_div, floor_mod};
use crate::base::{Code, Diagnostic, Span};
use irc_grammar::python::{BinaryOp, ExprId, ExprKind, UnaryOp};

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub fn unary(&mut self, op: UnaryOp, operand: &ArgOf<'t, L>, span: Span) -> Outcome<Val<'t, L>> {
        match (op, &operand.val) {
            (UnaryOp::Plus, Value::Int(_) | Value::Float(_)) => Ok(operand.val.clone()),
            (UnaryOp::Minus, Value::Int(value)) => Ok(Value::Int(value.saturating_neg())),
            (UnaryOp::Minus, Value::Float(value)) => Ok(Value::Float(-value)),
            (UnaryOp::Invert, Value::Int(value)) => Ok(Value::Int(!value)),
            (UnaryOp::Not, val) if let Some(holds) = val.truth() => Ok(Value::Bool(!holds)),
            (UnaryOp::Not, Value::Unknown(unknown)) if !unknown.is_number() => Ok(unknown.leaf()),
            (_, Value::Unknown(unknown)) => Ok(unknown.derive(Term::Unary(op, operand.clone()), unknown.is_fixed)),
            (UnaryOp::Not, _) if self.is_plain_python() => Err(self.unsupported(span, "Python's `not` of this value")),
            _ => self.refuse_own_values(&[operand], span).and_then(|()| L::unary(self, op, operand, span)),
        }
    }

    /// `and` or `or`, whose right side is not evaluated if one of Python's own values on its left decides.
    pub(super) fn short_circuit(
        &mut self,
        op: BinaryOp,
        left: ExprId,
        right: ExprId,
        span: Span,
    ) -> Outcome<Val<'t, L>> {
        let left = self.eval(left);
        if left.val.truth() == Some(op == BinaryOp::Or) {
            return Ok(left.val);
        }
        let right = self.eval(right);
        self.operator(op, &left, &right, span)
    }

    pub(super) fn infix(&mut self, op: BinaryOp, left: ExprId, right: ExprId, span: Span) -> Outcome<Val<'t, L>> {
        if !op.is_comparison() {
            let (a, b) = (self.eval(left), self.eval(right));
            return self.operator(op, &a, &b, span);
        }
        // `a < b < c` means `a < b and b < c`.
        let (mut first, mut links) = (left, vec![(op, right)]);
        while let ExprKind::Binary(op, left, right) = self.tree[first].kind
            && op.is_comparison()
        {
            links.push((op, right));
            first = left;
        }
        let (mut a, mut all) = (self.eval(first), None);
        for (op, right) in links.into_iter().rev() {
            let b = self.eval(right);
            let link = self.operator(op, &a, &b, span)?.at(span);
            all = Some(match all {
                Some(earlier) => self.operator(BinaryOp::And, &earlier, &link, span)?.at(span),
                None => link,
            });
            a = b;
        }
        all.map(|all| all.val).ok_or(Reported)
    }

    pub fn operator(&mut self, op: BinaryOp, a: &ArgOf<'t, L>, b: &ArgOf<'t, L>, span: Span) -> Outcome<Val<'t, L>> {
        let is_logical = matches!(op, BinaryOp::And | BinaryOp::Or);
        match (&a.val, &b.val) {
            _ if op.is_python_only() => self.membership(op, a, b, span),
            (Value::Object(_), _) if is_logical && self.is_plain_python() => {
                Err(self.unsupported(span, "Python's test of this value"))
            }
            (left, right)
                if is_logical
                    && let Some(holds) = left.truth()
                    && (self.is_plain_python() || self.is_python() && right.as_object().is_none()) =>
            {
                Ok(if holds == (op == BinaryOp::Or) { left } else { right }.clone())
            }
            (Value::Poison, Value::Unknown(_)) | (Value::Unknown(_), Value::Poison) => Err(Reported),
            (Value::Unknown(unknown), other) | (other, Value::Unknown(unknown)) => {
                let is_fixed = a.val.is_fixed() && b.val.is_fixed();
                let is_number = other.as_float().is_some() || matches!(other, Value::Object(_) | Value::Unknown(_));
                // Between Python's own values these need not give what the language's operator would.
                let is_other = is_fixed && (is_logical || matches!(op, BinaryOp::Div | BinaryOp::Pow));
                let term = if is_number && !is_other { Term::Binary(op, a.clone(), b.clone()) } else { Term::Leaf };
                Ok(unknown.derive(term, is_fixed))
            }
            (Value::Object(_), _) | (_, Value::Object(_)) => match (op, a.val.text(), b.val.text()) {
                (BinaryOp::Eq | BinaryOp::Ne, Some(a), Some(b)) => Ok(Value::Bool((a == b) == (op == BinaryOp::Eq))),
                _ => L::binary(self, op, [a, b], span),
            },
            _ if let Some(val) = self.own_operator(op, a, b, span)? => Ok(val),
            _ if let Some(unknown) = a.val.unknown().or(b.val.unknown()) => Ok(unknown.leaf()),
            _ => self.refuse_own_values(&[a, b], span).and_then(|()| L::binary(self, op, [a, b], span)),
        }
    }

    /// Refuses an operator that there is no rule for, if Python would apply it to its own values.
    fn refuse_own_values(&mut self, operands: &[&ArgOf<'t, L>], span: Span) -> Outcome<()> {
        if self.is_python() && operands.iter().all(|arg| arg.val.truth().is_some()) {
            return Err(self.unsupported(span, "this operation on Python's own values"));
        }
        Ok(())
    }

    /// `is`, `in` and their opposites.
    fn membership(&mut self, op: BinaryOp, a: &ArgOf<'t, L>, b: &ArgOf<'t, L>, span: Span) -> Outcome<Val<'t, L>> {
        let is_identity = matches!(op, BinaryOp::Is | BinaryOp::IsNot);
        let holds = match (&a.val, &b.val) {
            (Value::Poison, _) | (_, Value::Poison) => return Err(Reported),
            (Value::Unknown(unknown), Value::None) if is_identity && unknown.is_number() => Some(false),
            (Value::Unknown(_), _) | (_, Value::Unknown(_)) => None,
            (val, one @ (Value::None | Value::Bool(_))) if is_identity => Some(val.is_same(one, false)),
            _ if is_identity => None,
            (Value::Str(part), Value::Str(text)) => Some(text.contains(&**part)),
            (key, Value::Dict(entries)) => position_of(entries, key).map(|at| at.is_some()),
            (val, Value::List(items)) => items.iter().try_fold(false, |any, item| Some(item.val.equals(val)? || any)),
            _ => None,
        };
        match (holds, a.val.unknown().or(b.val.unknown())) {
            (Some(holds), _) => Ok(Value::Bool(holds == matches!(op, BinaryOp::Is | BinaryOp::In))),
            (None, Some(unknown)) => Ok(unknown.derive(Term::Leaf, true)),
            (None, None) => Err(self.unsupported(span, "this comparison")),
        }
    }

    pub fn division_by_zero(&mut self, divisor: Span) -> Reported {
        self.report(Diagnostic::error(Code::DivisionByZero, divisor, "this divides by zero").here("always 0"))
    }

    /// The result, if Python gives the operator a meaning for these values of its own.
    fn own_operator(
        &mut self,
        op: BinaryOp,
        a: &ArgOf<'t, L>,
        b: &ArgOf<'t, L>,
        span: Span,
    ) -> Outcome<Option<Val<'t, L>>> {
        use BinaryOp::*;
        // In a file that is all TVMScript, a boolean in arithmetic is the language's.
        let is_number =
            |val: &Val<'t, L>| val.as_float().is_some() && (self.is_python() || !matches!(val, Value::Bool(_)));
        let are_numbers = is_number(&a.val) && is_number(&b.val);
        if are_numbers && matches!(op, Div | FloorDiv | Mod) && b.val.as_float() == Some(0.0) {
            return Err(self.division_by_zero(b.span));
        }
        Ok(match (op, &a.val, &b.val) {
            (And | BitAnd, Value::Bool(a), Value::Bool(b)) => Some(Value::Bool(*a && *b)),
            (Or | BitOr, Value::Bool(a), Value::Bool(b)) => Some(Value::Bool(*a || *b)),
            (BitXor, Value::Bool(a), Value::Bool(b)) => Some(Value::Bool(a != b)),
            (And | Or, ..) => None,
            (Eq | Ne, a, b) if self.is_python() || matches!((a, b), (Value::Str(_), Value::Str(_))) => {
                a.equals(b).map(|is_equal| Value::Bool(is_equal == (op == Eq)))
            }
            (Add, Value::Str(a), Value::Str(b)) => {
                self.copy_items(a.len() + b.len(), span)?;
                Some(Value::Str(format!("{a}{b}").into()))
            }
            (Mod, Value::Str(pattern), _) => self.filled(pattern, &["%s", "%d"], b.items(), span)?,
            (Add, Value::List(a), Value::List(b)) => {
                self.copy_items(a.len() + b.len(), span)?;
                Some(Value::List(Items::from_iter(a.iter().chain(b.iter()).cloned()).mutable(a.is_mutable)))
            }
            (Mul, Value::List(items), Value::Int(times)) | (Mul, Value::Int(times), Value::List(items)) => {
                let length = items.len().saturating_mul(usize::try_from(*times.max(&0)).unwrap_or(usize::MAX));
                self.copy_items(length, span)?;
                Some(Value::List(
                    Items::from_iter(items.iter().cycle().take(length).cloned()).mutable(items.is_mutable),
                ))
            }
            (Mul, Value::Str(text), Value::Int(times)) | (Mul, Value::Int(times), Value::Str(text)) => {
                let times = usize::try_from(*times.max(&0)).unwrap_or(usize::MAX);
                self.copy_items(text.len().max(1).saturating_mul(times), span)?;
                Some(Value::Str(text.repeat(times).into()))
            }
            _ if !are_numbers => None,
            (_, x, y)
                if let Some((x, y)) =
                    x.as_int().zip(y.as_int()).filter(|&(_, y)| op != Div && (op != Pow || y >= 0)) =>
            {
                let too_large = "this constant does not fit in 128 bits";
                Some(int_operator(op, x, y).ok_or_else(|| self.error(Code::LimitExceeded, span, too_large))?)
            }
            (_, x, y) => x.as_float().zip(y.as_float()).and_then(|(x, y)| float_operator(op, x, y)),
        })
    }
}

fn comparison<T: PartialOrd, O>(op: BinaryOp, a: T, b: T) -> Option<Value<O>> {
    Some(Value::Bool(match op {
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        BinaryOp::Lt => a < b,
        BinaryOp::Le => a <= b,
        BinaryOp::Gt => a > b,
        BinaryOp::Ge => a >= b,
        _ => return None,
    }))
}

fn int_operator<O: Object>(op: BinaryOp, a: i128, b: i128) -> Option<Value<O>> {
    Some(Value::Int(match op {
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

fn float_operator<O>(op: BinaryOp, a: f64, b: f64) -> Option<Value<O>> {
    // The remainder is exact, where one worked out from a rounded quotient is not.
    let remainder = || Some(a % b).map(|rest| if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest });
    Some(Value::Float(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::FloorDiv => ((a - remainder()?) / b).round(),
        BinaryOp::Mod => remainder()?,
        BinaryOp::Pow => a.powf(b),
        _ => return comparison(op, a, b),
    }))
}
