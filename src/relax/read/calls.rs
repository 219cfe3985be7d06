//! Gives a call its type, or says why it has none.

use super::values::{limited, term};
use super::*;
use crate::base::text::count;
use crate::relay::ops::AttrValue;

pub fn field(this: &mut Reader, tuple: Term, position: i64, span: Span) -> Outcome<Term> {
    let index = usize::try_from(position).ok();
    let info = match (&tuple.info, index) {
        (Info::Any, Some(_)) => Info::Any,
        (Info::Tuple(fields), Some(index)) if index < fields.len() => fields[index].clone(),
        (Info::Tuple(fields), _) => {
            let message = format!("a tuple with {} has no field {position}", count(fields.len(), "field"));
            return Err(this.report(
                Diagnostic::error(Code::TypeMismatch, span, message)
                    .label(tuple.span, format!("this is `{}`", tuple.info)),
            ));
        }
        (info, _) => {
            let error =
                Diagnostic::error(Code::TypeMismatch, span, format!("only a tuple has fields, and this is `{info}`"));
            return Err(this.report(error.help("`R.take` and `R.strided_slice` give parts of a tensor")));
        }
    };
    Ok(Term::new(Kind::Field(tuple, index.unwrap_or_default()), info, span))
}

fn tensors(info: &Info) -> impl Iterator<Item = &TensorInfo> {
    info.leaves().into_iter().filter_map(|leaf| if let Info::Tensor(tensor) = leaf { Some(tensor) } else { None })
}

/// The device of a call's result, which is that of all its arguments.
fn device(this: &mut Reader, call: &Call, span: Span) -> Outcome<Option<Name>> {
    let mut placed = call
        .args
        .iter()
        .flat_map(Term::fields)
        .flat_map(|arg| tensors(&arg.info).filter_map(move |tensor| Some((tensor.device.as_ref()?, arg.span))));
    let Some((first, first_span)) = placed.next() else { return Ok(None) };
    // Two scopes of one device's memory can be used together.
    let hardware = |name: &'_ Name| name.rsplit_once(':').map(|(device, _)| device.to_owned());
    match placed.find(|(other, _)| hardware(other) != hardware(first)) {
        None => Ok(Some(first.clone())),
        Some((other, other_span)) => {
            let error = Diagnostic::error(
                Code::DeviceConflict,
                span,
                format!("`R.{}` is given tensors on `{first}` and on `{other}`", call.name),
            );
            let error = error
                .label(first_span, format!("this is on `{first}`"))
                .label(other_span, format!("this is on `{other}`"));
            Err(this.report(error.help("move one with `R.to_vdevice`")))
        }
    }
}

pub fn operator(this: &mut Reader, call: Call, span: Span) -> Outcome<Term> {
    let info = crate::relax::ops::infer(&call).map_err(|failure| {
        // The form of each attribute has been checked, so what is left is that one does not suit the arguments' types.
        let code = if failure.code == Code::BadArgument { Code::TypeMismatch } else { failure.code };
        let error = Diagnostic::error(code, span, format!("`R.{}` {}", call.name, failure.predicate));
        let typed = call
            .args
            .iter()
            .flat_map(Term::fields)
            .filter(|arg| arg.span != span && matches!(arg.info, Info::Tensor(_) | Info::Shape(_)));
        this.report(typed.take(8).fold(error, |error, arg| error.label(arg.span, format!("this is `{}`", arg.info))))
    })?;
    let device = match (call.name, call.attr("dst_vdevice")) {
        ("to_vdevice", AttrValue::Str(device)) => Some(device.clone()),
        ("to_vdevice", _) => {
            return Err(this.error(Code::TypeMismatch, span, "`R.to_vdevice` needs one of the module's devices"));
        }
        _ if call.name.starts_with("call_") || !call.infos.is_empty() => None,
        _ => device(this, &call, span)?,
    };
    let placed = |leaf: &Info| match leaf {
        Info::Tensor(tensor) if device.is_some() => {
            Info::Tensor(TensorInfo { device: device.clone(), ..tensor.clone() })
        }
        other => other.clone(),
    };
    let info = limited(this, info.map(&mut { placed }), span)?;
    if call.name.starts_with("call_tir") {
        check_kernel_call(this, &call, span)?;
    }
    Ok(Term::new(Kind::Op(call), info, span))
}

/// An argument as a signature sees it.
struct Passed {
    info: Info,
    value: Option<Expr>,
    span: Span,
}

impl Passed {
    fn of(arg: &Term) -> Passed {
        Passed {
            info: arg.info.clone(),
            value: if let Kind::Prim(value) = &arg.kind { Some(value.clone()) } else { None },
            span: arg.span,
        }
    }
}

/// Requires the arguments to fit the parameters, and gives the type of the result.
fn apply(this: &mut Reader, callee: &Term, signature: &Signature, args: &[Passed], span: Span) -> Outcome<Info> {
    let name =
        if let Kind::Global(name) = &callee.kind { name.to_string() } else { this.written(callee.span).to_owned() };
    let (place, is_kernel) = match &callee.kind {
        Kind::Global(name) => state(this).globals.get(name).map_or((Span::NONE, false), |global| (global.1, global.2)),
        _ => (Span::NONE, false),
    };
    let declared = |error: Diagnostic| {
        if place.is_none() { error } else { error.label(place, format!("`{name}` is defined here")) }
    };
    if args.len() != signature.params.len() {
        let message =
            format!("`{name}` takes {}, but is given {}", count(signature.params.len(), "argument"), args.len());
        let error = declared(Diagnostic::error(Code::TypeMismatch, span, message));
        return Err(this.report(if is_kernel {
            error.note("a TIR function is given its results too, after its inputs")
        } else {
            error
        }));
    }
    let symbols = signature.bound(&Vec::from_iter(args.iter().map(|arg| (arg.info.clone(), arg.value.clone()))));
    let is_local = !matches!(callee.kind, Kind::Global(_));
    let in_scope = if is_local { state(this).symbols.clone() } else { Vec::new() };
    let here = |info: &Info| info.substituted(&symbols, &|var| in_scope.contains(var));
    for (number, (param, arg)) in (1..).zip(signature.params.iter().zip(args)) {
        let wanted = here(param);
        // The runtime converts an integer to the width that a kernel takes.
        let is_converted = matches!((param, &arg.info), (Info::Prim(a), Info::Prim(b)) if is_kernel && (a.is_float() || b.is_integer()));
        if !is_converted && (param.conflicts(&arg.info) || wanted.conflicts(&arg.info)) {
            let wanted = if param.conflicts(&arg.info) { param } else { &wanted };
            let message = format!("`{name}` takes `{wanted}` as its argument {number}, but is given `{}`", arg.info);
            return Err(this.report(declared(Diagnostic::error(Code::TypeMismatch, arg.span, message))));
        }
    }
    Ok(here(&signature.result))
}

fn check_kernel_call(this: &mut Reader, call: &Call, span: Span) -> Outcome<()> {
    let (kernel, inputs) = (&call.args[0], &call.args[1]);
    let is_kernel = match &kernel.kind {
        Kind::Global(name) => state(this).globals.get(name).is_some_and(|global| global.2),
        kind => matches!(kind, Kind::Extern(_) | Kind::Str(_)),
    };
    if !is_kernel {
        return Err(this.error(
            Code::TypeMismatch,
            kernel.span,
            format!("`R.{}` needs a TIR function of the module", call.name),
        ));
    }
    let mut args = match (&inputs.kind, &inputs.info) {
        (Kind::Tuple(fields), _) => Vec::from_iter(fields.iter().map(Passed::of)),
        (_, Info::Tuple(fields)) => {
            fields.iter().map(|info| Passed { info: info.clone(), value: None, span: inputs.span }).collect()
        }
        _ => return Ok(()),
    };
    let outputs = Vec::from_iter(call.infos.iter().flat_map(Info::leaves));
    let places = Vec::from_iter(call.attr("inplace_indices").items().iter().filter_map(AttrValue::int));
    if call.name == "call_tir_inplace" {
        let fits = |(place, output): (&i64, &&Info)| {
            *place == -1
                || usize::try_from(*place)
                    .ok()
                    .and_then(|at| args.get(at))
                    .is_some_and(|arg| !arg.info.conflicts(output))
        };
        let is_repeated = |(at, place): (usize, &i64)| *place >= 0 && places[..at].contains(place);
        if places.len() != outputs.len()
            || !places.iter().zip(&outputs).all(fits)
            || places.iter().enumerate().any(is_repeated)
        {
            let message =
                "`inplace_indices` must give each result -1, or an argument of its own that has the same type";
            return Err(this.error(Code::TypeMismatch, span, message));
        }
    }
    let new = outputs.into_iter().enumerate().filter(|(at, _)| places.get(*at).is_none_or(|place| *place < 0));
    args.extend(new.map(|(_, info)| Passed { info: info.clone(), value: None, span }));
    let numbers = call.args.get(2).and_then(|shape| shape.info.dims()?.known()).unwrap_or_default();
    args.extend(numbers.iter().map(|value| Passed::of(&values::prim(value.clone(), span))));
    match &kernel.info {
        Info::Function(Some(signature)) => apply(this, kernel, signature, &args, span).map(drop),
        _ => Ok(()),
    }
}

/// A call of a function of the module, or of one that is a value.
pub fn function(this: &mut Reader, callee: &Arg, given: Given) -> Outcome<Term> {
    if let Some(keyword) = given.keywords.first() {
        return Err(this.error(Code::BadArgument, keyword.span, "a function of Relax takes its arguments by position"));
    }
    let (function, args) = (term(this, callee), this.each(&given.positional, term));
    let (function, args) = (function?, args?);
    let info = match &function.info {
        Info::Function(Some(signature)) => {
            apply(this, &function, signature, &Vec::from_iter(args.iter().map(Passed::of)), given.span)?
        }
        Info::Function(None) | Info::Any => Info::Any,
        _ => return Err(this.expected("something to call", callee)),
    };
    Ok(Term::new(Kind::Call(function, args), info, given.span))
}
