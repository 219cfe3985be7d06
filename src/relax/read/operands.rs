//! Gives the arguments of an operator to its parameters, and each the form that its parameter takes.

use super::values::{self, size, term};
use super::*;
use crate::base::DType;
use crate::base::scalar::Scalar;
use crate::base::text::count;
use crate::relax::ops::{Form, Operator, Param};
use crate::relay::ops::AttrValue;
use crate::relay::ty::Size;

fn default_of(param: &Param) -> Val {
    match param.default.unwrap_or("None") {
        "None" => Val::None,
        flag @ ("True" | "False") => Val::Bool(flag == "True"),
        text => text.parse().map(Val::Int).or(text.parse().map(Val::Float)).unwrap_or_else(|_| Val::Str(text.into())),
    }
}

fn argument(this: &mut Reader, form: Form, arg: &Arg) -> Outcome<Term> {
    let span = arg.span;
    Ok(match (form, &arg.val) {
        (Form::Shape, Val::List(_)) => values::shape(values::sizes(this, arg)?, span),
        (Form::Shape, Val::Int(_) | Val::Object(Object::Expr(_))) => values::shape(vec![size(this, arg)?], span),
        (Form::Tuple | Form::Prims, _) => match term(this, arg)? {
            tuple if matches!(tuple.info, Info::Tuple(_)) => tuple,
            only => values::tuple(this, vec![only], span)?,
        },
        (Form::DType, Val::Str(_)) => Term::new(Kind::DType(this.dtype(arg)?), Info::Any, span),
        (Form::Extern, Val::Str(name)) => Term::new(Kind::Extern(name.clone()), Info::Function(None), span),
        (Form::Tensor, Val::Int(_) | Val::Float(_)) => {
            let error = Diagnostic::error(
                Code::TypeMismatch,
                span,
                format!("expected a tensor, but this is {}", arg.val.describe()),
            );
            return Err(this.report(
                error.help(format!(
                    "write it as `R.const({}, \"float32\")`, with the tensor's type",
                    this.written(span)
                )),
            ));
        }
        _ => term(this, arg)?,
    })
}

fn float(this: &mut Reader, arg: &Arg) -> Outcome<AttrValue> {
    match (&arg.val, arg.val.as_expr().and_then(Expr::as_scalar)) {
        (&Val::Float(value), _) | (_, Some(Scalar::Float(value))) => Ok(AttrValue::Float(value)),
        (&Val::Int(value), _) | (_, Some(Scalar::Int(value))) => Ok(AttrValue::Float(value as f64)),
        (Val::Str(text), _) if let Ok(value) = text.parse() => Ok(AttrValue::Float(value)),
        _ => Err(this.expected("a number", arg)),
    }
}

fn attribute(this: &mut Reader, param: &Param, arg: &Arg) -> Outcome<AttrValue> {
    let ints = |this: &mut Reader| this.each(arg.items(), |this, arg| this.known_int(arg).map(AttrValue::Int));
    let is_list = matches!(arg.val, Val::List(_));
    Ok(match param.form {
        _ if matches!(arg.val, Val::None) && param.default.is_some() => AttrValue::None,
        Form::Int => AttrValue::Int(this.known_int(arg)?),
        Form::Sections if !is_list => AttrValue::Int(this.known_int(arg)?),
        Form::Ints | Form::Sections => AttrValue::List(ints(this)?.into()),
        Form::PerAxis(axes) | Form::Padding(axes) => {
            let (given, wanted) = (ints(this)?, if param.form == Form::PerAxis(axes) { axes } else { 2 * axes });
            if ![1, axes, wanted].contains(&given.len()) {
                let message = format!("`{}` needs {}, but has {}", param.name, count(wanted, "number"), given.len());
                return Err(this.error(Code::BadArgument, arg.span, message));
            }
            AttrValue::List(given.into_iter().cycle().take(wanted).collect())
        }
        Form::Typed if is_list => AttrValue::List(this.each(arg.items(), float)?.into()),
        Form::Float | Form::Typed => float(this, arg)?,
        Form::Flag => AttrValue::Bool(this.flag(Some(arg))?),
        Form::Type => {
            values::dtype(this, arg)?.map_or(AttrValue::None, |dtype| AttrValue::Str(dtype.to_string().into()))
        }
        Form::Device if let Some(Item::Hardware(numbers)) = item(arg) => {
            AttrValue::List(numbers.map(AttrValue::Int).into())
        }
        Form::Device => AttrValue::Str(values::device(this, arg)?),
        _ if let Some(Item::Term(term)) = item(arg)
            && let Kind::Str(text) = &term.kind =>
        {
            AttrValue::Str(text.clone())
        }
        _ => AttrValue::Str(this.string(arg)?),
    })
}

pub fn positional(this: &mut Reader, name: &str, positional: Vec<Arg>, span: Span) -> Outcome<Term> {
    operator(this, name, Given { positional, keywords: Vec::new(), callee: span, span })
}

pub fn operator(this: &mut Reader, name: &str, given: Given) -> Outcome<Term> {
    let (operator, span) = (Operator::named(name).expect("only operators are called"), given.span);
    let declared =
        |param: &Param| if param.form == Form::Rest { ("*", true) } else { (param.name, param.default.is_some()) };
    let args = this.match_params(operator.params.iter().map(declared), given, &|| operator.usage())?;
    let mut call = Call { name: operator.name, args: Vec::new(), attrs: Vec::new(), infos: Vec::new() };
    let mut outcome = Ok(());
    for (index, param) in operator.params.iter().enumerate() {
        let arg = args
            .given(index)
            .cloned()
            .filter(|arg| !matches!(arg.val, Val::None) || param.default.is_none() || param.form > Form::Rest);
        let arg = arg.unwrap_or_else(|| default_of(param).at(span));
        let is_left_out = matches!(arg.val, Val::None) && param.default.is_some();
        outcome = outcome.and(match param.form {
            Form::Rest => this.each(args.rest(), term).map(|rest| call.args.extend(rest)),
            // `R.arange(n)` starts at 0.
            Form::Prim if is_left_out && name == "arange" => {
                call.args.insert(0, values::prim(crate::relax::info::size(0), span));
                Ok(())
            }
            form if is_left_out && (form < Form::Rest || form == Form::Infos) => Ok(()),
            form if form < Form::Rest => argument(this, form, &arg).map(|term| call.args.push(term)),
            Form::Infos => this.each(arg.items(), values::info).map(|infos| call.infos = infos),
            _ => attribute(this, param, &arg).map(|value| call.attrs.push((param.name, value))),
        });
    }
    outcome?;
    complete(&mut call);
    if call.name == "reshape" {
        call.args[1] = new_shape(this, &call.args[0], &call.args[1])?;
    }
    calls::operator(this, call, span)
}

/// Fills in what TVM's Python works out from the other arguments.
fn complete(call: &mut Call) {
    let is_float = |arg: &Term| matches!(arg.info, Info::Prim(dtype) if dtype.is_float());
    let implied = match call.name {
        "arange" => Some((
            "dtype",
            AttrValue::Str(
                if call.args.iter().any(is_float) { DType::FLOAT32 } else { DType::INT64 }.to_string().into(),
            ),
        )),
        "image.resize2d" => Some(("roi", AttrValue::List(vec![AttrValue::Float(0.0); 4].into()))),
        _ => ["data_layout", "layout"]
            .map(|name| call.attr(name).clone())
            .into_iter()
            .find(|layout| *layout != AttrValue::None)
            .map(|layout| ("out_layout", layout)),
    };
    for (name, value) in implied.into_iter() {
        call.attrs
            .iter_mut()
            .filter(|own| own.0 == name && own.1 == AttrValue::None)
            .for_each(|own| own.1 = value.clone());
    }
    if call.name.starts_with("nn.attention") {
        call.name = if call.args.len() > 3 { "nn.attention_bias" } else { "nn.attention" };
    }
}

/// In the shape of a `reshape`, 0 keeps a size and -1 stands for what is left.
fn new_shape(this: &mut Reader, x: &Term, shape: &Term) -> Outcome<Term> {
    let Kind::Shape(new) = &shape.kind else { return Ok(shape.clone()) };
    let old = x.info.dims().and_then(Dims::known);
    let is_empty = old.is_some_and(|old| old.iter().any(|size| size.as_int() == Some(0)));
    let kept = |(axis, size): (usize, &Expr)| {
        old.and_then(|old| old.get(axis)).filter(|_| size.as_int() == Some(0) && !is_empty).unwrap_or(size).clone()
    };
    let mut new = Vec::from_iter(new.iter().enumerate().map(kept));
    let open = Vec::from_iter((0..new.len()).filter(|&axis| new[axis].as_int().is_some_and(|size| size < 0)));
    match (&open[..], old) {
        ([], _) => {}
        (&[axis], Some(old)) if new[axis].as_int() == Some(-1) => {
            let product =
                |sizes: &mut dyn Iterator<Item = &Expr>| Size::product(&Vec::from_iter(sizes.map(Size::of_expr)));
            let others = product(&mut new.iter().enumerate().filter(|own| own.0 != axis).map(|own| own.1));
            if others == 0 {
                return Err(this.error(Code::BadArgument, shape.span, "-1 could be any size beside a size of 0"));
            }
            new[axis] = product(&mut old.iter()).floor_div(others).wide();
        }
        (&[_], None) => {
            return Err(this.error(Code::TypeMismatch, shape.span, "-1 needs a tensor whose shape is known"));
        }
        _ => return Err(this.error(Code::BadArgument, shape.span, "only one size may be negative, and it must be -1")),
    }
    Ok(values::shape(new, shape.span))
}
