//! Expressions. One that C cannot write in place puts statements ahead of itself.

use super::Outcome;
use super::arithmetic::Known;
use super::function::Emitter;
use super::text::{self, Pointee, Space, Text, list};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::arith::Interval;
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::{can_move, effect};
use crate::tir::ir::*;

/// A longer expression is given a name, for readers and for compilers that limit how brackets nest.
const LONG: usize = 240;
/// Under a mask a name is a last resort, since what it stands for is computed in every lane.
const LONG_WHEN_MASKED: usize = 4000;

pub fn lanes_of(dtype: DType) -> usize {
    dtype.lanes.count.into()
}

/// One lane of a vector, or a scalar that stands for all of them.
pub fn lane(value: &[Text], index: usize) -> &Text {
    &value[index.min(value.len() - 1)]
}

impl Emitter<'_, '_> {
    /// It has as many lanes as the expression's type.
    pub fn value(&mut self, expr: &Expr) -> Outcome<Vec<Text>> {
        self.check_type(expr.dtype, expr.span)?;
        self.spend(lanes_of(expr.dtype))?;
        let lanes = expr.descend(|| self.compound(expr))?;
        if lanes.len() != lanes_of(expr.dtype) || lanes[0].pointee.is_some() != expr.dtype.is_handle() {
            return Err(self.refuse(format!("this expression as a `{}`", expr.dtype), expr.span));
        }
        let limit = if self.is_masked { LONG_WHEN_MASKED } else { LONG };
        let short = |text: Text| if text.code.len() > limit { self.declare("t", text, expr.dtype) } else { text };
        Ok(lanes.into_iter().map(short).collect())
    }

    pub fn scalar(&mut self, expr: &Expr) -> Outcome<Text> {
        match expr.dtype.is_scalar() {
            true => Ok(self.value(expr)?.swap_remove(0)),
            false => Err(self.refuse("a vector where one value is needed", expr.span)),
        }
    }

    /// The value of `expr`, converted lane by lane to `dtype`.
    pub fn value_as(&mut self, expr: &Expr, dtype: DType) -> Outcome<Vec<Text>> {
        self.check_type(dtype, expr.span)?;
        let lanes = self.value(expr)?;
        let is_possible = expr.dtype.is_number() && dtype.is_number() || expr.dtype == dtype;
        if !is_possible || lanes.len() != 1 && lanes.len() != lanes_of(dtype) {
            return Err(self.refuse(format!("a cast from `{}` to `{dtype}`", expr.dtype), expr.span));
        }
        Ok((0..lanes_of(dtype)).map(|at| self.library().cast(lane(&lanes, at).clone(), expr.dtype, dtype)).collect())
    }

    pub fn scalar_as(&mut self, expr: &Expr, dtype: DType) -> Outcome<Text> {
        Ok(self.value_as(expr, dtype.element())?.swap_remove(0))
    }

    fn type_of(&mut self, value: &Text, dtype: DType) -> String {
        match value.pointee {
            Some(pointee) => self.library().pointer_type(pointee),
            None => self.library().ty(dtype).to_owned(),
        }
    }

    /// Computes `value` now, into a new variable.
    pub fn declare(&mut self, hint: &str, value: Text, dtype: DType) -> Text {
        let (ty, mut name) = (self.type_of(&value, dtype), Text::name(self.fresh(hint)));
        self.line(format!("{ty} {name} = {value};"));
        name.pointee = value.pointee;
        name
    }

    /// The same value, in a form that is cheap to repeat and that no later store changes.
    pub fn share(&mut self, value: Text, dtype: DType) -> Text {
        if value.is_name() || self.is_masked { value } else { self.declare("t", value, dtype) }
    }

    pub fn bind(&mut self, var: &Var, value: &Expr) -> Outcome<()> {
        let mut lanes = self.value_as(value, var.dtype())?;
        let lanes = match lanes.len() {
            1 => {
                let mut first = lanes.swap_remove(0);
                if let Some(pointee) = first.pointee {
                    let is_volatile = pointee.is_volatile || self.survey.volatile.contains(var);
                    first = self.repointed(first, Pointee { is_volatile, ..pointee });
                }
                vec![self.declare(&var.name, first, var.dtype())]
            }
            count => {
                let (ty, name) = (self.library().ty(var.dtype()), self.fresh(&var.name));
                self.line(format!("{ty} {name}[{count}] = {{{}}};", list(&self.unpromoted(&lanes, var.dtype()))));
                (0..count).map(|at| Text::name(format!("{name}[{at}]"))).collect()
            }
        };
        self.vars.insert(var.clone(), lanes);
        self.analyzer.learn(Fact::Equals(var, value));
        Ok(())
    }

    /// C++ does not narrow a promoted integer between braces.
    pub fn unpromoted(&self, lanes: &[Text], dtype: DType) -> Vec<Text> {
        let is_narrow = dtype.is_integer() && dtype.bits < 32;
        let ty = self.unit.library.ty(dtype);
        lanes
            .iter()
            .map(|text| if is_narrow && text.may_be_promoted() { text.cast(ty) } else { text.clone() })
            .collect()
    }

    pub fn variable(&self, var: &Var, span: Span) -> Outcome<Vec<Text>> {
        self.vars.get(var).cloned().ok_or_else(|| {
            // Its definition may be what was refused, and that is reported only once.
            self.unit.errors.values().next().cloned().unwrap_or_else(|| {
                let message = format!("`{}` has no value in this kernel", var.name);
                Diagnostic::error(Code::UndefinedName, span.or(self.span), message).help("pass it as a parameter")
            })
        })
    }

    fn compound(&mut self, expr: &Expr) -> Outcome<Vec<Text>> {
        let (dtype, count) = (expr.dtype, lanes_of(expr.dtype));
        Ok(match &expr.kind {
            ExprKind::Int(value) if dtype.is_number() => {
                vec![self.library().literal(Scalar::Int(*value), dtype); count]
            }
            ExprKind::Int(value) => vec![Text::name(value)],
            ExprKind::Float(value) => vec![self.library().literal(Scalar::Float(*value), dtype); count],
            ExprKind::Str(content) => {
                vec![text::string(content).pointing_to(Pointee::new(Space::Constant, DType::BOOL.stored()))]
            }
            ExprKind::Var(var) => self.variable(var, expr.span)?,
            ExprKind::Cast(inner) => self.value_as(inner, dtype)?,
            ExprKind::Not(inner) => self.value(inner)?.iter().map(|text| text.prefix("!")).collect(),
            ExprKind::Binary(op, a, b) if op.is_logical() => self.logical(*op, a, b)?,
            ExprKind::Binary(op, a, _) if !a.dtype.is_number() && !op.is_comparison() => {
                return Err(self.refuse(format!("arithmetic on a `{}`", a.dtype), expr.span));
            }
            ExprKind::Binary(op, a, b) => {
                let (left, mut right) = (self.value(a)?, self.value(b)?);
                let known = self.known(expr, a, b, op.divides());
                if op.divides() && b.dtype.is_integer() && known.right.contains(Interval::new(0, 0)) {
                    let fault = crate::codegen::division_by_zero(expr.span.or(self.span));
                    right = right.into_iter().map(|divisor| self.reporting_zero(divisor, b.dtype, &fault)).collect();
                }
                left.iter().zip(&right).map(|(x, y)| self.library().binary(*op, a.dtype, x, y, known)).collect()
            }
            ExprKind::Select { condition, then, otherwise } => self.choice(condition, then, otherwise)?,
            ExprKind::Load(access) => self.load(access, expr)?,
            ExprKind::Ramp { base, stride } => self.ramp(expr, base, stride)?,
            ExprKind::Broadcast(inner) => {
                let value = self.scalar(inner)?;
                vec![self.share(value, dtype); count]
            }
            ExprKind::Shuffle { vectors, indices } => {
                let all = self.joined(vectors)?;
                let pick = |index: &Expr| {
                    let found = index.as_int().and_then(|index| all.get(usize::try_from(index).ok()?)).cloned();
                    found.ok_or_else(|| self.refuse("a `T.Shuffle` index that is not the number of a lane", index.span))
                };
                indices.iter().map(pick).collect::<Outcome<_>>()?
            }
            ExprKind::Let { var, value, body } => self.scoped(None, |this| {
                this.bind(var, value)?;
                this.value(body)
            })?,
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => self.intrinsic(expr, *intrinsic, args)?,
            ExprKind::Call { callee: Callee::Function(_), .. } => vec![self.call_for_value(expr)?],
        })
    }

    /// The lanes of `vectors`, laid end to end.
    pub fn joined(&mut self, vectors: &[Expr]) -> Outcome<Vec<Text>> {
        Ok(vectors.iter().map(|vector| self.value(vector)).collect::<Outcome<Vec<_>>>()?.concat())
    }

    pub fn known(&self, expr: &Expr, a: &Expr, b: &Expr, needs_bounds: bool) -> Known {
        let mut known = Known::nothing(a.dtype);
        if a.dtype.is_integer() {
            known.may_overflow = self.analyzer.may_overflow(expr);
            if needs_bounds {
                (known.left, known.right) = (self.analyzer.bounds(a), self.analyzer.bounds(b));
                // A constant divisor is not written, so it must not be one that has effects.
                if effect(b) == Effect::Opaque {
                    known.right = Interval::of_type(b.dtype);
                }
            }
        }
        known
    }

    fn ramp(&mut self, expr: &Expr, base: &Expr, stride: &Expr) -> Outcome<Vec<Text>> {
        let dtype = expr.dtype.element();
        let (start, step) = (self.scalar_as(base, dtype)?, self.scalar_as(stride, dtype)?);
        let (start, step) = (self.share(start, dtype), self.share(step, dtype));
        let known = Known { may_overflow: self.analyzer.may_overflow(expr), ..Known::nothing(dtype) };
        let library = self.library();
        let lane = |at: i128| {
            let distance = match (base.as_int(), stride.as_int()) {
                _ if at == 0 => return start.clone(),
                (Some(base), Some(stride)) => return library.literal(Scalar::Int(base + stride * at), dtype),
                (_, Some(stride)) => library.literal(Scalar::Int(stride * at), dtype),
                _ => {
                    let times = library.literal(Scalar::Int(at), dtype);
                    library.binary(BinOp::Mul, dtype, &step, &times, known)
                }
            };
            library.binary(BinOp::Add, dtype, &start, &distance, known)
        };
        Ok((0..expr.dtype.lanes.count.into()).map(lane).collect())
    }

    /// A value of which each lane is computed only if it is used.
    pub fn masked(&mut self, expr: &Expr) -> Outcome<Vec<Text>> {
        let (outer, written) = (std::mem::replace(&mut self.is_masked, true), self.out.len());
        let value = self.value(expr);
        self.is_masked = outer;
        if self.out.len() > written && effect(expr) != Effect::Pure {
            return Err(self.refuse("a call or a `T.Let` that only some lanes of a vector compute", expr.span));
        }
        value
    }

    /// Whether nothing goes wrong if `expr` is computed and not used.
    fn is_harmless(&mut self, expr: &Expr) -> Outcome<bool> {
        self.spend(expr.size as usize / 16)?;
        Ok(can_move(expr))
    }

    /// The value of `expr`, and the statements that it needs, for where `fact` is true.
    fn side(&mut self, fact: Fact, expr: &Expr) -> Outcome<(String, Vec<Text>)> {
        self.captured(|this| this.scoped(Some(fact), |this| this.value(expr)))
    }

    fn logical(&mut self, op: BinOp, a: &Expr, b: &Expr) -> Outcome<Vec<Text>> {
        let (left, is_and) = (self.value(a)?, op == BinOp::And);
        let (statements, right) = match a.dtype.is_scalar() {
            _ if self.is_harmless(b)? => (String::new(), self.value(b)?),
            true => self.side(if is_and { Fact::Holds(a) } else { Fact::Fails(a) }, b)?,
            false => (String::new(), self.masked(b)?),
        };
        if statements.is_empty() {
            return Ok(left.iter().zip(&right).map(|(a, b)| a.infix(if is_and { "&&" } else { "||" }, b)).collect());
        }
        let result = self.declare("t", left[0].clone(), DType::BOOL);
        self.line(format!("if ({}{result}) {{", if is_and { "" } else { "!" }));
        self.assign(&statements, std::slice::from_ref(&result), &right);
        self.line("}");
        Ok(vec![result])
    }

    fn assign(&mut self, statements: &str, places: &[Text], values: &[Text]) {
        self.out += statements;
        self.indented(|this| places.iter().zip(values).for_each(|(to, value)| this.line(format!("{to} = {value};"))));
    }

    /// Only the chosen value is computed, unless computing the other is harmless.
    pub fn choice(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr) -> Outcome<Vec<Text>> {
        let (mut holds, dtype) = (self.value(condition)?, then.dtype);
        let [(first, mut a), (second, mut b)] = match condition.dtype.is_scalar() {
            _ if self.is_harmless(then)? && self.is_harmless(otherwise)? => {
                [self.value(then)?, self.value(otherwise)?].map(|value| (String::new(), value))
            }
            true => [self.side(Fact::Holds(condition), then)?, self.side(Fact::Fails(condition), otherwise)?],
            false => [self.masked(then)?, self.masked(otherwise)?].map(|value| (String::new(), value)),
        };
        let pointee = self.common_pointee(&mut a[0], &mut b[0], then.span)?;
        let mut result: Vec<Text> = if first.is_empty() && second.is_empty() {
            if holds.len() < a.len() {
                holds = vec![self.share(holds.swap_remove(0), DType::BOOL)];
            }
            (0..a.len()).map(|at| Text::choice(lane(&holds, at), &a[at], lane(&b, at))).collect()
        } else {
            let (ty, name) = (self.type_of(&a[0], dtype), self.fresh("t"));
            let suffix = |at: usize| if a.len() == 1 { String::new() } else { format!("[{at}]") };
            let places: Vec<Text> = (0..a.len()).map(|at| Text::name(format!("{name}{}", suffix(at)))).collect();
            self.line(format!("{ty} {name}{};", suffix(a.len())));
            self.line(format!("if ({}) {{", holds[0]));
            self.assign(&first, &places, &a);
            self.line("} else {");
            self.assign(&second, &places, &b);
            self.line("}");
            places
        };
        result[0].pointee = pointee;
        Ok(result)
    }
}
