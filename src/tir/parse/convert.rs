//! Turns a [`Val`] into what its place needs, or says why it cannot be.

use super::pending::Pending;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::scalar::Scalar;
use crate::base::text::nearest;
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::tir::arith::extent_between;
use crate::tir::build;
use crate::tir::ir::*;
use serde_json::Value as Json;
use std::sync::Arc;

impl Reader<'_> {
    pub fn expr(&mut self, arg: &Arg) -> Outcome<Expr> {
        let span = arg.span;
        Ok(match &arg.val {
            Val::Object(Object::Expr(expr)) => expr.clone(),
            &Val::Int(value) if i32::try_from(value).is_ok() => Expr::new(ExprKind::Int(value), DType::INT32, span),
            &Val::Int(value) => {
                let dtype = if value <= i64::MAX.into() { DType::INT64 } else { DType::UINT64 };
                self.constant(Scalar::Int(value), dtype, span)?
            }
            Val::Bool(value) => Expr::scalar((*value).into(), DType::BOOL, span),
            Val::Float(value) => Expr::scalar(Scalar::Float(*value), DType::FLOAT32, span),
            Val::Str(text) => Expr::string(text.clone(), span),
            Val::Object(Object::Thread(thread)) => Expr::var(thread.var(DType::INT32), span),
            Val::Object(Object::IterVar(iter)) => Expr::var(&iter.var, span),
            Val::Object(Object::Region(region)) => {
                let access = self.region_access(region)?;
                self.load(access, span)?
            }
            Val::Unknown(unknown) => self.stand_in(unknown, DType::INT32, span),
            _ => return Err(self.expected("a value", arg)),
        })
    }

    /// `value` in every lane of `dtype`, if it fits.
    pub(super) fn constant(&mut self, value: Scalar, dtype: DType, span: Span) -> Outcome<Expr> {
        let message = match value {
            _ if !dtype.is_number() => format!("there are no constants of type `{dtype}`"),
            Scalar::Int(value) if dtype.is_integer() && !dtype.int_range().contains(&value) => {
                let (least, greatest) = dtype.int_range().into_inner();
                format!("{value} does not fit in `{dtype}`, which holds {least} to {greatest}")
            }
            _ => return Ok(build::constant(value, dtype, span)),
        };
        Err(self.error(Code::TypeMismatch, span, message))
    }

    /// An expression, in which a bare number has the type `dtype` if it can.
    pub(super) fn expr_like(&mut self, arg: &Arg, dtype: DType) -> Outcome<Expr> {
        match arg.val {
            Val::Unknown(ref unknown) if dtype != DType::VOID => Ok(self.stand_in_as(unknown, dtype, arg.span)),
            Val::Int(value) if dtype.is_float() || dtype.is_integer() && dtype.int_range().contains(&value) => {
                Ok(build::constant(Scalar::Int(value), dtype, arg.span))
            }
            Val::Float(value) if dtype.is_float() => Ok(build::constant(Scalar::Float(value), dtype, arg.span)),
            _ => self.expr(arg),
        }
    }

    pub(super) fn expr_where(&mut self, arg: &Arg, what: &str, accepts: impl Fn(DType) -> bool) -> Outcome<Expr> {
        match &arg.val {
            Val::Str(_) | Val::List(_) | Val::None => Err(self.expected(what, arg)),
            Val::Unknown(unknown) => Ok(self.stand_in_where(unknown, &accepts, arg.span)),
            _ => match self.expr(arg)? {
                expr if accepts(expr.dtype) => Ok(expr),
                expr => Err(self.expected(what, &Arg { val: Val::from(expr), span: arg.span })),
            },
        }
    }

    pub(super) fn number(&mut self, arg: &Arg) -> Outcome<Expr> {
        self.expr_where(arg, "a number", DType::is_number)
    }

    /// A single integer: a size, a bound or an offset.
    pub fn integer(&mut self, arg: &Arg) -> Outcome<Expr> {
        self.expr_where(arg, "an integer", |dtype| dtype.is_integer() && dtype.is_scalar())
    }

    /// What a statement tests. As in C, any integer will do.
    pub(super) fn condition(&mut self, arg: &Arg) -> Outcome<Expr> {
        self.expr_where(arg, "a condition", DType::is_integer)
    }

    pub(super) fn boolean(&mut self, arg: &Arg) -> Outcome<Expr> {
        self.expr_where(arg, "a `bool`, such as a comparison", DType::is_bool)
    }

    pub fn known_int(&mut self, arg: &Arg) -> Outcome<i64> {
        let value = match &arg.val {
            Val::Int(value) => Some(*value),
            Val::Bool(value) => Some((*value).into()),
            Val::Object(Object::Expr(expr)) => expr.as_int(),
            _ => None,
        };
        value.and_then(|value| value.try_into().ok()).ok_or_else(|| self.expected("a constant integer", arg))
    }

    pub fn flag(&mut self, arg: Option<&Arg>) -> Outcome<bool> {
        arg.map_or(Ok(false), |arg| Ok(self.known_int(arg)? != 0))
    }

    pub fn string(&mut self, arg: &Arg) -> Outcome<Name> {
        match &arg.val {
            Val::Str(text) => Ok(text.clone()),
            _ => Err(self.expected("a string", arg)),
        }
    }

    /// A string whose value no check depends on, such as a name.
    pub(super) fn label(&mut self, arg: &Arg) -> Outcome<Name> {
        let Val::Unknown(unknown) = &arg.val else { return self.string(arg) };
        self.guess(unknown);
        Ok(crate::base::names::identifier(unknown.name()).into())
    }

    pub fn dtype(&mut self, arg: &Arg) -> Outcome<DType> {
        match &arg.val {
            Val::Object(Object::DType(dtype)) | Val::Object(Object::DataType(dtype)) => Ok(*dtype),
            Val::Unknown(unknown) => {
                self.guess(unknown);
                Ok(DType::FLOAT32)
            }
            Val::Str(name) => DType::parse(name).ok_or_else(|| {
                if let Some(what) = crate::tir::builtins::unsupported_type(name) {
                    return self.unsupported(arg.span, &format!("`{name}`, which is {what},"));
                }
                let near = nearest(name, DType::COMMON_NAMES.iter().copied()).map(|near| format!("\"{near}\""));
                let error = Diagnostic::error(Code::UndefinedName, arg.span, format!("`{name}` is not a data type"));
                let error = error.help("the usual ones are `float32`, `int32`, `float16` and `bool`");
                self.report(error.suggest(arg.span, near.as_deref()))
            }),
            _ => match self.as_type(arg) {
                Some((ty, _)) if self.is_tirx() => Ok(ty.dtype()),
                Some((Type::Prim(dtype), _)) => Ok(dtype),
                _ => Err(self.expected("a data type, such as `\"float32\"`", arg)),
            },
        }
    }

    /// The type that an annotation names, and whether it is that of a size.
    pub fn as_type(&self, arg: &Arg) -> Option<(Type, bool)> {
        match &arg.val {
            Val::Object(Object::DType(dtype)) => Some((Type::Prim(*dtype), false)),
            Val::Object(Object::Builtin(crate::tir::builtins::Builtin::Form(crate::tir::builtins::Form::Handle))) => {
                Some((Type::Prim(DType::HANDLE), false))
            }
            Val::Object(Object::Pending(pending)) => match &**pending {
                Pending::Var { ty, is_size } => Some((ty.clone(), *is_size)),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn ty(&mut self, arg: &Arg) -> Outcome<Type> {
        self.as_type(arg).map(|(ty, _)| ty).ok_or_else(|| self.expected("a type, such as `T.int32`", arg))
    }

    pub(super) fn var(&mut self, arg: &Arg) -> Outcome<Var> {
        arg.val.unknown().map_or(Ok(()), |unknown| Err(self.not_known(unknown, arg.span)))?;
        self.expr(arg)?.as_var().cloned().ok_or_else(|| self.expected("a variable", arg))
    }

    pub(super) fn buffer(&mut self, arg: &Arg) -> Outcome<Buffer> {
        match &arg.val {
            Val::Object(Object::Buffer(buffer)) => Ok(buffer.clone()),
            Val::Object(Object::Expr(pointer)) if let Some(buffer) = self.allocated(pointer) => Ok(buffer.clone()),
            _ => Err(self.expected("a buffer", arg)),
        }
    }

    /// In TVM 0.9, `T.allocate` gave a buffer and not a pointer, so older files index its result.
    pub(super) fn allocated(&self, pointer: &Expr) -> Option<&Buffer> {
        self.language.function.allocations.get(pointer.as_var()?)
    }

    /// Converts each item of a list, reporting every one that fails.
    pub fn each<T>(&mut self, args: &[Arg], mut convert: impl FnMut(&mut Self, &Arg) -> Outcome<T>) -> Outcome<Vec<T>> {
        let converted: Vec<T> = args.iter().filter_map(|arg| convert(self, arg).ok()).collect();
        if converted.len() == args.len() { Ok(converted) } else { Err(Reported) }
    }

    /// The integers from `start` up to `stop`. With no `start`, they begin at 0.
    pub(super) fn range_between(&mut self, start: Option<&Arg>, stop: &Arg) -> Outcome<Range> {
        let (start, stop) = (start.map(|start| self.integer(start)), self.integer(stop));
        let (Some(start), stop) = (start.transpose()?, stop.clone()?) else { return stop.map(Range::from_extent) };
        let dtype = build::common_type(start.dtype, stop.dtype).unwrap_or(stop.dtype);
        let min = build::cast(start, dtype);
        Ok(Range { extent: extent_between(&min, &build::cast(stop, dtype)), min })
    }

    /// An extent, a pair of bounds or a `T.Range`.
    pub(super) fn range(&mut self, arg: &Arg) -> Outcome<Range> {
        match (&arg.val, arg.items()) {
            (Val::Object(Object::Range(range)), _) => Ok(range.clone()),
            (_, [start, stop]) => self.range_between(Some(start), stop),
            _ => self.range_between(None, arg),
        }
    }

    pub(super) fn value(&mut self, arg: &Arg) -> Outcome<Value> {
        Ok(match &arg.val {
            Val::None => Value::None,
            Val::List(items) => Value::List(self.each(items, Self::value)?.into()),
            Val::Dict(_) => Value::Dict(Arc::new(self.attrs(Some(arg))?)),
            Val::Object(Object::Buffer(buffer)) => Value::Buffer(buffer.clone()),
            Val::Object(Object::Target(target)) => Value::Target(Target::clone(target)),
            Val::Object(Object::IterVar(iter)) => Value::IterVar(iter.clone()),
            Val::Object(Object::Reducer(reducer)) => Value::Reducer(reducer.clone()),
            Val::Unknown(unknown) if !unknown.is_number() => Value::Expr(Expr::string(self.label(arg)?, arg.span)),
            _ => Value::Expr(self.expr(arg)?),
        })
    }

    pub(super) fn attrs(&mut self, arg: Option<&Arg>) -> Outcome<Attrs> {
        let mut attrs = Attrs::new();
        arg.map_or(Ok(()), |arg| self.add_attrs(arg, &mut attrs)).map(|()| attrs)
    }

    pub fn add_attrs(&mut self, arg: &Arg, attrs: &mut Attrs) -> Outcome<()> {
        let Val::Dict(entries) = &arg.val else { return Err(self.expected("a dictionary", arg)) };
        let mut outcome = Ok(());
        for entry in entries.chunks(2) {
            let key = self.string(&entry[0]).and_then(|key| self.known_name(key, entry[0].span));
            let value = match (&key, &entry[1].val) {
                // Where the function runs is then for the checks to assume.
                (Ok(key), Val::Unknown(unknown)) if &**key == key::TARGET => {
                    self.guess(unknown);
                    continue;
                }
                (Ok(key), Val::List(tags)) if &**key == key::KERNEL_LAUNCH_PARAMS => self
                    .each(tags, |this, tag| match &tag.val {
                        Val::Str(name) => this.known_name(name.clone(), tag.span).map(Value::string),
                        _ => this.value(tag),
                    })
                    .map(|tags| Value::List(tags.into())),
                _ => self.value(&entry[1]),
            };
            let (Ok(key), Ok(value)) = (key, value) else {
                outcome = Err(Reported);
                continue;
            };
            if let Err(key) = merge(attrs, key, value) {
                outcome =
                    Err(self.error(Code::DuplicateName, entry[0].span, format!("the attribute `{key}` is set twice")));
            }
        }
        outcome
    }

    pub fn target(&mut self, arg: &Arg) -> Outcome<Target> {
        let target = match (&arg.val, self.json(arg)) {
            (Val::Object(Object::Target(target)), _) => return Ok(Target::clone(target)),
            (val, _) if let Some(unknown) = val.unknown() => return Err(self.not_known(unknown, arg.span)),
            (_, Some(Json::String(text))) => Target::parse(&text),
            (_, Some(Json::Object(dict))) => Target::from_dict(dict),
            (Val::Dict(_), None) => {
                Err("a target's options must be strings, numbers, booleans or lists of them".to_owned())
            }
            _ => return Err(self.expected("a target, such as `\"cuda\"`", arg)),
        };
        target.map(|target| target.at(arg.span)).map_err(|message| self.error(Code::BadArgument, arg.span, message))
    }

    fn json(&self, arg: &Arg) -> Option<Json> {
        Some(match &arg.val {
            Val::None | Val::Poison => Json::Null,
            Val::Bool(value) => (*value).into(),
            Val::Int(value) => i64::try_from(*value).ok()?.into(),
            Val::Float(value) if value.is_finite() => (*value).into(),
            Val::Str(text) => (**text).into(),
            Val::Object(Object::Target(target)) => target.to_json(),
            Val::Object(Object::Expr(expr)) if expr.dtype == DType::BOOL => (expr.as_int()? != 0).into(),
            Val::Object(Object::Expr(expr)) => i64::try_from(expr.as_int()?).ok()?.into(),
            Val::List(items) => items.iter().map(|item| self.json(item)).collect::<Option<Json>>()?,
            Val::Dict(entries) => {
                let entry = |entry: &[Arg]| Some((self.json(&entry[0])?.as_str()?.to_owned(), self.json(&entry[1])?));
                Json::Object(entries.chunks(2).map(entry).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}

/// Sets an attribute. Two dictionaries under one key are joined, and the error is a key that would have two values.
fn merge(attrs: &mut Attrs, key: Name, value: Value) -> Result<(), Name> {
    match (attrs.get_mut(&key), value) {
        (Some(Value::Dict(old)), Value::Dict(new)) => {
            new.iter().try_for_each(|(key, value)| merge(Arc::make_mut(old), key.clone(), value.clone()))
        }
        (Some(_), _) => Err(key),
        (None, value) => {
            attrs.insert(key, value);
            Ok(())
        }
    }
}
