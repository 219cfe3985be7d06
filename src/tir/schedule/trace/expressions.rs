//! Evaluates the expressions of a trace.

use super::statements::Argument;
use super::{Evaluator, Event, Outcome, Value, mismatch, unsupported};
use crate::base::scalar::floor_div;
use crate::base::text::{count, nearest};
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::tir::build;
use crate::tir::ir::{BinOp, Expr};
use irc_grammar::python::{BinaryOp, ExprId, ExprKind, UnaryOp, literal};
use std::rc::Rc;

/// The most nodes in one result of an index map.
const MAX_SIZE: u32 = 1000;

impl<'t> Evaluator<'t> {
    pub(super) fn value(&mut self, id: ExprId) -> Outcome<Value> {
        let (span, text) = (self.span(id), self.tree.text(id));
        self.spend(1, span)?;
        let malformed = |why: String| Diagnostic::error(Code::SyntaxError, span, why);
        Ok(match self.tree[id].kind {
            ExprKind::None | ExprKind::Ellipsis => Value::None,
            ExprKind::Bool(value) => Value::Bool(value),
            ExprKind::Int => integer(literal::int(text), span)?,
            ExprKind::Float => {
                Value::Float(literal::float(text).ok_or_else(|| malformed("this is not a number".into()))?)
            }
            ExprKind::Str => Value::Str(literal::string(text).map_err(malformed)?.into()),
            ExprKind::Name => {
                let value = self.look_up(text, span)?;
                self.tell(Event::Use(span, &value))?;
                value
            }
            kind => with_stack(|| self.compound(kind, span))?,
        })
    }

    fn compound(&mut self, kind: ExprKind, span: Span) -> Outcome<Value> {
        Ok(match kind {
            ExprKind::Paren(inner) => self.value(inner)?,
            ExprKind::Concat(a, b) => self.binary(BinaryOp::Add, a, b, span)?,
            ExprKind::Tuple(items) | ExprKind::List(items) => {
                let items: Vec<Value> =
                    self.arguments(&self.tree[items])?.into_iter().map(|(_, value, _)| value).collect();
                let is_deep = |item: &Value| matches!(item, Value::List(inner) if inner.iter().any(|item| matches!(item, Value::List(inner) if inner.iter().any(|item| matches!(item, Value::List(_))))));
                if items.iter().any(is_deep) {
                    return Err(unsupported(span, "lists that are nested over three deep"));
                }
                Value::list(items)
            }
            ExprKind::Lambda { params, body } => self.function("lambda", &self.tree[params], Err(body)),
            ExprKind::Conditional { condition, then, otherwise } => {
                let chosen = if self.truth(condition)? { then } else { otherwise };
                self.value(chosen)?
            }
            ExprKind::Unary(UnaryOp::Not, inner) => Value::Bool(!self.truth(inner)?),
            ExprKind::Unary(UnaryOp::Plus, inner) => self.value(inner)?,
            ExprKind::Unary(UnaryOp::Minus, inner) => match self.value(inner)? {
                Value::Float(value) => Value::Float(-value),
                value => arithmetic(BinaryOp::Sub, Value::Int(0), value, span)?,
            },
            ExprKind::Binary(op, a, b) => self.binary(op, a, b, span)?,
            ExprKind::Attribute { base, name } => {
                let base = self.value(base)?;
                self.attribute(base, name.of(self.tree.source), span)?
            }
            ExprKind::Subscript { base, indices } => match self.tree[indices] {
                [index] => self.subscript(base, index, span)?,
                _ => return Err(unsupported(span, "more than one index")),
            },
            ExprKind::Call { callee, args } => self.call(callee, &self.tree[args], span)?,
            _ => return Err(unsupported(span, "this kind of expression")),
        })
    }

    fn look_up(&self, name: &str, span: Span) -> Outcome<Value> {
        let frames = || std::iter::successors(Some(&self.frames[self.frame]), |frame| Some(&self.frames[frame.outer?]));
        frames().find_map(|frame| frame.names.get(name).cloned()).ok_or_else(|| {
            let mut known: Vec<&str> = frames().flat_map(|frame| frame.names.keys().copied()).collect();
            known.sort_unstable();
            Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not defined"))
                .suggest(span, nearest(name, known))
                .into()
        })
    }

    pub(super) fn truth(&mut self, id: ExprId) -> Outcome<bool> {
        truth(&self.value(id)?, self.span(id))
    }

    pub(super) fn items(&mut self, id: ExprId) -> Outcome<Rc<[Value]>> {
        match self.value(id)? {
            Value::List(items) => self.spend(items.len(), self.span(id)).map(|()| items),
            other => Err(mismatch(self.span(id), format!("this must be a list, and is {}", other.kind()))),
        }
    }

    pub(super) fn arguments(&mut self, written: &[ExprId]) -> Outcome<Vec<Argument<'t>>> {
        let mut args = Vec::with_capacity(written.len());
        for &arg in written {
            let span = self.span(arg);
            match self.tree[arg].kind {
                ExprKind::Starred(inner) => {
                    args.extend(self.items(inner)?.iter().map(|item| (None, item.clone(), span)))
                }
                ExprKind::Keyword { name, value } => {
                    args.push((Some(name.of(self.tree.source)), self.value(value)?, span))
                }
                _ => args.push((None, self.value(arg)?, span)),
            }
        }
        Ok(args)
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: ExprId, b: ExprId, span: Span) -> Outcome<Value> {
        if op.is_comparison() && matches!(self.tree[a].kind, ExprKind::Binary(inner, ..) if inner.is_comparison()) {
            return Err(unsupported(span, "a chain of comparisons"));
        }
        let left = self.value(a)?;
        if let BinaryOp::And | BinaryOp::Or = op {
            return if truth(&left, span)? == (op == BinaryOp::Or) { Ok(left) } else { self.value(b) };
        }
        Ok(match (op, left, self.value(b)?) {
            (BinaryOp::Add, Value::List(a), Value::List(b)) => {
                self.spend(a.len() + b.len(), span)?;
                Value::list(a.iter().chain(&*b).cloned())
            }
            (BinaryOp::Mul, Value::List(items), Value::Int(times)) => {
                let total = usize::try_from(times).unwrap_or(0).saturating_mul(items.len());
                self.spend(total, span)?;
                Value::list(items.iter().cycle().take(total).cloned())
            }
            (BinaryOp::Add, Value::Str(a), Value::Str(b)) => {
                self.spend(a.len() + b.len(), span)?;
                Value::Str(format!("{a}{b}").into())
            }
            (BinaryOp::Eq | BinaryOp::Ne, Value::Str(a), Value::Str(b)) => {
                Value::Bool((a == b) == (op == BinaryOp::Eq))
            }
            (BinaryOp::Eq | BinaryOp::Ne, Value::Loop(a) | Value::Block(a), Value::Loop(b) | Value::Block(b)) => {
                Value::Bool((a == b) == (op == BinaryOp::Eq))
            }
            (_, a, b) => arithmetic(op, a, b, span)?,
        })
    }

    fn subscript(&mut self, base: ExprId, index: ExprId, span: Span) -> Outcome<Value> {
        let items = self.items(base)?;
        let (length, kind) = (items.len() as i128, self.tree[index].kind);
        let mut position = |id: ExprId| match self.value(id)? {
            Value::Int(at) => Ok(at),
            other => Err(mismatch(self.span(id), format!("an index must be an integer, and this is {}", other.kind()))),
        };
        let from_start = |at: i128| if at < 0 { at + length } else { at };
        let ExprKind::Slice { start, stop, step } = kind else {
            let at = position(index)?;
            let error = || {
                Diagnostic::error(
                    Code::InvalidSchedule,
                    span,
                    format!("the list has {}, so it has none at {at}", count(items.len(), "item")),
                )
            };
            return Ok(usize::try_from(from_start(at)).ok().and_then(|at| items.get(at)).ok_or_else(error)?.clone());
        };
        let [start, stop, step] = [
            start.map(&mut position).transpose()?,
            stop.map(&mut position).transpose()?,
            step.map(&mut position).transpose()?,
        ];
        let clamped = |at: i128| from_start(at).clamp(0, length) as usize;
        match (start, stop, step.unwrap_or(1)) {
            (None, None, -1) => Ok(Value::list(items.iter().rev().cloned())),
            (_, _, step @ 1..) => {
                let part = items.iter().take(stop.map_or(items.len(), clamped)).skip(start.map_or(0, clamped));
                Ok(Value::list(part.step_by(step as usize).cloned()))
            }
            _ => Err(unsupported(span, "a slice that goes backwards, other than `[::-1]`")),
        }
    }
}

fn integer(value: Option<i128>, span: Span) -> Outcome<Value> {
    let fitting = value.filter(|value| DType::INT64.int_range().contains(value));
    Ok(Value::Int(fitting.ok_or_else(|| Diagnostic::error(Code::LimitExceeded, span, "this does not fit in 64 bits"))?))
}

fn truth(value: &Value, span: Span) -> Outcome<bool> {
    Ok(match value {
        Value::None => false,
        Value::Bool(value) => *value,
        Value::Int(value) => *value != 0,
        Value::Float(value) => *value != 0.0,
        Value::Str(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Expr(_) | Value::Named(_) => return Err(unsupported(span, &format!("{} as a condition", value.kind()))),
        _ => true,
    })
}

/// The value as an index, if it is one.
pub(super) fn as_index(value: &Value) -> Option<Expr> {
    match value {
        Value::Int(value) => Some(Expr::int(*value, DType::INT64)),
        Value::Expr(expr) => Some(expr.clone()),
        _ => None,
    }
}

pub(super) fn arithmetic(op: BinaryOp, a: Value, b: Value, span: Span) -> Outcome<Value> {
    use BinaryOp::*;
    if matches!(op, FloorDiv | Mod) && as_index(&b).and_then(|divisor| divisor.as_int()) == Some(0) {
        return Err(Diagnostic::error(Code::DivisionByZero, span, "this divides by zero").into());
    }
    let unknown = || mismatch(span, format!("this operator cannot take {} and {} here", a.kind(), b.kind()));
    if let (&Value::Int(a), &Value::Int(b)) = (&a, &b) {
        let power = |base: i128| base.checked_pow(u32::try_from(b).ok()?);
        let result = match op {
            Eq | Ne => return Ok(Value::Bool((a == b) == (op == Eq))),
            Lt | Ge => return Ok(Value::Bool((a < b) == (op == Lt))),
            Gt | Le => return Ok(Value::Bool((a > b) == (op == Gt))),
            Add => Some(a + b),
            Sub => Some(a - b),
            Mul => a.checked_mul(b),
            FloorDiv => Some(floor_div(a, b)),
            Mod => Some(a - floor_div(a, b) * b),
            Pow => power(a),
            Shl => power(2).and_then(|scale| a.checked_mul(scale)),
            Shr => power(2).map(|scale| floor_div(a, scale)),
            _ => return Err(unknown()),
        };
        return integer(result, span);
    }
    let op = match op {
        Add => BinOp::Add,
        Sub => BinOp::Sub,
        Mul => BinOp::Mul,
        FloorDiv => BinOp::FloorDiv,
        Mod => BinOp::FloorMod,
        _ => return Err(unknown()),
    };
    let result = build::binary(op, as_index(&a).ok_or_else(unknown)?, as_index(&b).ok_or_else(unknown)?);
    match result.size {
        ..=MAX_SIZE => Ok(Value::of_expr(&result)),
        _ => Err(Diagnostic::error(Code::LimitExceeded, span, format!("this has over {MAX_SIZE} operations")).into()),
    }
}
