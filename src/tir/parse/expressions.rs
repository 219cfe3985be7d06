//! Carries out the builtins that give expressions other than calls.

use super::arguments::{Args, Given};
use super::pending::Pending;
use super::val::{Arg, Val};
use super::{Outcome, Reader};
use crate::base::scalar::Scalar;
use crate::base::text::{count, nearest};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::build;
use crate::tir::builtins::{Form, Intrinsic, Signature};
use crate::tir::ir::*;

const CONSTRUCTOR: Signature = Signature { name: "int32", params: &["value?", "is_size_var?"], doc: "" };

impl Reader<'_> {
    /// `T.int32(...)` and its like: a constant, a cast, or with no value a new variable.
    pub(super) fn construct(&mut self, dtype: DType, given: Given) -> Outcome<Val> {
        let args = self.match_arguments(&CONSTRUCTOR, given)?;
        match args.optional(0) {
            Some(value) => self.convert(value, dtype, args.span).map(Val::from),
            None => Ok(Pending::Var { ty: Type::Prim(dtype), is_size: self.flag(args.optional(1))? }.into()),
        }
    }

    pub(super) fn convert(&mut self, value: &Arg, dtype: DType, span: Span) -> Outcome<Expr> {
        match &value.val {
            Val::Int(number) => self.constant(Scalar::Int(*number), dtype, span),
            Val::Float(number) => self.constant(Scalar::Float(*number), dtype, span),
            Val::Str(text) if dtype.is_float() => match text.parse() {
                Ok(number) => self.constant(Scalar::Float(number), dtype, span),
                Err(_) => Err(self.expected("a number, `\"inf\"`, `\"-inf\"` or `\"nan\"`", value)),
            },
            _ => self.cast(value, &Arg { val: Val::from(dtype), span }, span, true),
        }
    }

    pub(super) fn cast(&mut self, value: &Arg, dtype: &Arg, span: Span, folds: bool) -> Outcome<Expr> {
        let is_type_known = dtype.val.unknown().is_none();
        let dtype = self.dtype(dtype);
        let value = match (&value.val, dtype) {
            (Val::Unknown(unknown), Ok(dtype)) if dtype != DType::VOID => {
                let value = self.stand_in_as(unknown, dtype, span);
                // Whatever it was, its type is now certain.
                self.doubt.take_if(|_| is_type_known);
                return Ok(value);
            }
            (Val::Float(_), Ok(dtype)) if folds => self.expr_like(value, dtype.element())?,
            _ => self.expr(value)?,
        };
        let (from, dtype) = (value.dtype, dtype?);
        if from == DType::VOID || dtype == DType::VOID || from.lanes != dtype.lanes && !from.is_scalar() {
            return Err(self.error(Code::TypeMismatch, span, format!("`{from}` cannot be cast to `{dtype}`")));
        }
        if folds || from.lanes != dtype.lanes {
            return Ok(build::cast(value, dtype).at(span));
        }
        Ok(Expr::new(ExprKind::Cast(value), dtype, span))
    }

    pub(super) fn expression_form(&mut self, form: Form, args: &Args) -> Outcome<Expr> {
        let span = args.span;
        if let Some(op) = form.operation() {
            return self.node(op, &args[0], &args[1], span);
        }
        Ok(match form {
            Form::FloorDiv => self.folded(BinOp::FloorDiv, &args[0], &args[1], span)?,
            Form::FloorMod => self.folded(BinOp::FloorMod, &args[0], &args[1], span)?,
            Form::TruncDiv => self.folded(BinOp::Div, &args[0], &args[1], span)?,
            Form::CeilDiv => {
                let (a, b) = self.operands(&args[0], &args[1], span)?;
                self.fold(BinOp::FloorDiv, a + b.clone() - 1, b, span)?
            }
            Form::Not => {
                let operand = self.boolean(&args[0])?;
                Expr::new(ExprKind::Not(operand.clone()), operand.dtype, span)
            }
            Form::All | Form::AnyOf => {
                let op = if form == Form::All { BinOp::And } else { BinOp::Or };
                let mut all = Expr::bool(form == Form::All);
                for next in self.each(args.rest(), Self::boolean)? {
                    self.common_type(&all, &next, span)?;
                    all = build::binary(op, all, next);
                }
                all.at(span)
            }
            Form::Abs => absolute(self.number(&args[0])?, span),
            Form::IsInf | Form::IsFinite => {
                let value = self.expr_where(&args[0], "a float", DType::is_float)?;
                let infinity = build::constant(Scalar::Float(f64::INFINITY), value.dtype, span);
                Expr::binary(
                    if form == Form::IsInf { BinOp::Eq } else { BinOp::Lt },
                    absolute(value, span),
                    infinity,
                    span,
                )
            }
            Form::MinValue | Form::MaxValue | Form::Infinity => {
                let dtype = self.dtype(&args[0])?;
                let value = match form {
                    Form::MinValue if dtype.is_integer() => Scalar::Int(*dtype.int_range().start()),
                    Form::MaxValue if dtype.is_integer() => Scalar::Int(*dtype.int_range().end()),
                    _ if !dtype.is_float() => {
                        return Err(self.error(Code::TypeMismatch, span, format!("`{dtype}` has no such value")));
                    }
                    Form::MinValue => Scalar::Float(-dtype.float_max()),
                    Form::MaxValue => Scalar::Float(dtype.float_max()),
                    _ => Scalar::Float(f64::INFINITY),
                };
                build::constant(value, dtype, span)
            }
            Form::IntImm | Form::FloatImm => {
                let dtype = self.dtype(&args[0])?;
                self.convert(&args[1], dtype, span)?
            }
            Form::StringImm => Expr::string(self.label(&args[0])?, span),
            Form::CastNode => self.cast(&args[1], &args[0], span, false)?,
            Form::Cast => self.cast(&args[0], &args[1], span, true)?,
            Form::Select => {
                let [condition, then, otherwise] = self.choice(&args[0], &args[1], &args[2], span)?;
                let dtype = then.dtype;
                Expr::new(ExprKind::Select { condition, then, otherwise }, dtype, span)
            }
            Form::Ramp => {
                let (base, stride, lanes) = (self.lane(&args[0]), self.lane(&args[1]), self.lanes(&args[2]));
                let base = base?;
                let (dtype, stride) = (base.dtype.with_lanes(lanes?), build::cast(stride?, base.dtype));
                Expr::new(ExprKind::Ramp { base, stride }, dtype, span)
            }
            Form::Broadcast => {
                let (value, lanes) = (self.lane(&args[0]), self.lanes(&args[1]));
                build::broadcast(value?, lanes?).at(span)
            }
            Form::Shuffle => self.shuffle(args)?,
            Form::Let => {
                let entries: &[Arg] = if let Val::Dict(entries) = &args[1].val { entries } else { &[] };
                let [var, value] = entries else {
                    return Err(self.expected("one binding, such as `{x: 1}`", &args[1]));
                };
                let var = self.var(var)?;
                self.let_expression(var, value, &args[0], span)?
            }
            Form::BufferLoad => {
                let access = self.access(&args[0], args[1].items(), args.optional(2), span)?;
                self.load(access, span)?
            }
            _ => return Err(self.misplaced(span, format!("`{}` gives no value", form.signature().path()))),
        })
    }

    pub(super) fn let_expression(
        &mut self,
        var: crate::tir::ir::Var,
        value: &Arg,
        body: &Arg,
        span: crate::base::Span,
    ) -> Outcome<Expr> {
        let (value, body) = (self.value_for(&var.ty, value, var.span)?, self.expr(body)?);
        let dtype = body.dtype;
        Ok(Expr::new(ExprKind::Let { var, value, body }, dtype, span))
    }

    fn lane(&mut self, arg: &Arg) -> Outcome<Expr> {
        self.expr_where(arg, "a single number", |dtype| dtype.is_number() && dtype.is_scalar())
    }

    fn shuffle(&mut self, args: &Args) -> Outcome<Expr> {
        let (vectors, indices) =
            (self.each(args[0].items(), Self::number)?, self.each(args[1].items(), Self::integer)?);
        let lanes = u16::try_from(indices.len()).ok().filter(|&count| count > 0);
        let (Some(first), Some(lanes)) = (vectors.first(), lanes) else {
            return Err(self.error(
                Code::BadArgument,
                args.span,
                "a shuffle needs a vector, and from 1 to 65535 indices",
            ));
        };
        if let Some(other) = vectors.iter().find(|vector| vector.dtype.element() != first.dtype.element()) {
            return Err(self.error(
                Code::TypeMismatch,
                other.span,
                format!("this is `{}`, but the first vector is `{}`", other.dtype, first.dtype),
            ));
        }
        let total: i128 = vectors.iter().map(|vector| i128::from(vector.dtype.lanes.count)).sum();
        if let Some(index) = indices.iter().find(|index| index.as_int().is_some_and(|lane| !(0..total).contains(&lane)))
        {
            return Err(self.error(
                Code::BadArgument,
                index.span,
                format!("the vectors have only {}", count(total as usize, "lane")),
            ));
        }
        let dtype = first.dtype.with_lanes(crate::base::dtype::Lanes { count: lanes, scalable: false });
        Ok(Expr::new(ExprKind::Shuffle { vectors: vectors.into(), indices: indices.into() }, dtype, args.span))
    }

    pub(super) fn call_by_name(&mut self, given: Given) -> Outcome<Expr> {
        let callee = given.callee;
        let args = self.match_arguments(Form::CallIntrin.signature(), given)?;
        let (dtype, name) = (self.dtype(&args[0])?, self.string(&args[1])?);
        let short = name.strip_prefix("tir.").or_else(|| name.strip_prefix("tirx.")).unwrap_or(&name);
        let Some(intrinsic) = Intrinsic::named(short).or_else(|| Intrinsic::named(short.strip_prefix("tvm_")?)) else {
            let near = nearest(short, Intrinsic::ALL.iter().map(|known| known.signature().name))
                .map(|near| format!("\"tir.{near}\""));
            let error = Diagnostic::error(Code::UndefinedName, args[1].span, format!("`{name}` is not an intrinsic"));
            return Err(self.report(error.suggest(args[1].span, near.as_deref())));
        };
        // By name TVM builds the call without a look at its operand.
        let is_resized = |operand: &Arg| operand.val.as_expr().is_some_and(|own| own.dtype.bytes() != dtype.bytes());
        if intrinsic == Intrinsic::Reinterpret && self.doubt.is_none() && args.rest().iter().any(is_resized) {
            return Err(self.unsupported(args.span, "reading a value as a type of another size"));
        }
        let keywords =
            vec![super::arguments::Keyword { name: "dtype".into(), span: args[0].span, arg: args[0].clone() }];
        let call =
            self.intrinsic(intrinsic, Given { positional: args.rest().to_vec(), keywords, callee, span: args.span })?;
        Ok(if call.dtype.is_number() && dtype.is_number() && call.dtype.lanes == dtype.lanes {
            build::cast(call, dtype)
        } else {
            call
        })
    }
}

fn absolute(value: Expr, span: Span) -> Expr {
    let dtype = value.dtype;
    if dtype.is_float() {
        return Expr::intrinsic(Intrinsic::Fabs, vec![value], dtype, span);
    }
    if *dtype.int_range().start() == 0 {
        return value;
    }
    let zero = build::constant(Scalar::Int(0), dtype, span);
    let condition = Expr::binary(BinOp::Ge, value.clone(), zero.clone(), span);
    Expr::new(ExprKind::Select { condition, then: value.clone(), otherwise: zero - value }, dtype, span)
}
