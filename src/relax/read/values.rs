//! Turns a value of Python into the term, the type or the size that its place needs.

use super::*;
use crate::base::DType;
use crate::base::scalar::Scalar;
use crate::relay::ty::TensorType;
use irc_grammar::python::{self as py, ExprKind};

/// The most parts that a type may have, and how deeply they may nest.
const MAX_EXTENT: (usize, usize) = (1 << 16, 64);

pub fn limited(this: &mut Reader, info: Info, span: Span) -> Outcome<Info> {
    let (parts, depth) = info.extent();
    if parts > MAX_EXTENT.0 || depth > MAX_EXTENT.1 {
        let message = format!("a type may have at most {} parts, nested at most {} deep", MAX_EXTENT.0, MAX_EXTENT.1);
        return Err(this.error(Code::LimitExceeded, span, message));
    }
    Ok(info)
}

pub fn constant(tensor: Tensor, span: Span) -> Term {
    let info = Info::of_graph(&TensorType::of(&tensor));
    Term::new(Kind::Constant(tensor), info, span)
}

pub fn prim(value: Expr, span: Span) -> Term {
    let info = Info::Prim(value.dtype);
    Term::new(Kind::Prim(value), info, span)
}

pub fn shape(sizes: Vec<Expr>, span: Span) -> Term {
    Term::new(Kind::Shape(sizes.clone()), Info::Shape(Dims::Known(sizes)), span)
}

pub fn tuple(this: &mut Reader, fields: Vec<Term>, span: Span) -> Outcome<Term> {
    let info = limited(this, Info::Tuple(fields.iter().map(|field| field.info.clone()).collect()), span)?;
    Ok(Term::new(Kind::Tuple(fields), info, span))
}

pub fn term(this: &mut Reader, arg: &Arg) -> Outcome<Term> {
    let span = arg.span;
    Ok(match (&arg.val, item(arg)) {
        (_, Some(Item::Term(term))) if let Kind::Var(var) = &term.kind => var.at(span),
        (_, Some(Item::Term(term))) => term.clone(),
        (Val::List(items), _) => this.each(items, term).and_then(|fields| tuple(this, fields, span))?,
        (Val::Int(_), _) => prim(size(this, arg)?, span),
        (Val::Float(value), _) => prim(Expr::scalar(Scalar::Float(*value), DType::FLOAT64, span), span),
        (Val::Bool(_) | Val::Object(Object::Expr(_)), _) => prim(this.expr(arg)?, span),
        (Val::Str(text), _) => Term::new(Kind::Str(text.clone()), Info::Str, span),
        (Val::Object(Object::Function(name)), _) => {
            let info = state(this).globals.get(name).map(|global| global.0.clone()).ok_or(Reported)?;
            Term::new(Kind::Global(name.clone()), info, span)
        }
        _ => return Err(this.expected("a value of Relax", arg)),
    })
}

/// The term that `arg` is, or that it is a name for.
pub fn resolved(this: &mut Reader, arg: &Arg) -> Option<Term> {
    let Some(Item::Term(term)) = item(arg) else { return None };
    Some(if let Kind::Var(var) = &term.kind { state(this).known.get(var).unwrap_or(term) } else { term }.clone())
}

/// An `int64`.
pub fn size(this: &mut Reader, arg: &Arg) -> Outcome<Expr> {
    let size = match (&arg.val, &resolved(this, arg)) {
        (Val::Int(value), _) if i64::try_from(*value).is_ok() => {
            return Ok(crate::relax::info::size(*value).at(arg.span));
        }
        (Val::Str(text), _) => this.quoted_size(arg, text).and_then(|size| this.integer(&size))?,
        (_, Some(term)) if let Kind::Prim(value) = &term.kind => {
            this.integer(&Val::from(value.clone()).at(arg.span))?
        }
        _ => this.integer(arg)?,
    };
    if size.as_int().is_some_and(|size| i64::try_from(size).is_err()) {
        return Err(this.error(Code::TypeMismatch, arg.span, "this does not fit in `int64`"));
    }
    Ok(crate::tir::build::cast(size, DType::INT64))
}

pub fn sizes(this: &mut Reader, arg: &Arg) -> Outcome<Vec<Expr>> {
    match &arg.val {
        Val::List(items) if items.len() > TensorType::MAX_RANK => Err(this.error(
            Code::LimitExceeded,
            arg.span,
            format!("a shape may have at most {} dimensions", TensorType::MAX_RANK),
        )),
        Val::List(items) => this.each(items, size),
        _ => Err(this.expected("a shape, such as `(2, 3)`", arg)),
    }
}

/// What `R.Tensor` and `R.Shape` say of their dimensions.
pub fn dims(this: &mut Reader, shape: Option<&Arg>, rank: Option<&Arg>) -> Outcome<Dims> {
    let stated = rank.map(|rank| this.known_int(rank)).transpose()?.and_then(|rank| usize::try_from(rank).ok());
    let dims = match shape.map(|shape| (shape, item(shape))) {
        None if stated > Some(TensorType::MAX_RANK) => Dims::Unknown,
        None => stated.map_or(Dims::Unknown, |rank| Dims::Rank(rank).erased()),
        Some((_, Some(Item::Term(term)))) if let (Kind::Var(var), Info::Shape(_)) = (&term.kind, &term.info) => {
            Dims::Of(var.clone())
        }
        Some((_, Some(Item::Term(term)))) if let Kind::Shape(sizes) = &term.kind => Dims::Known(sizes.clone()),
        Some((shape, _)) => Dims::Known(sizes(this, shape)?),
    };
    if let Some(negative) = dims.known().into_iter().flatten().find(|size| size.as_int().is_some_and(|size| size < 0)) {
        let error = Diagnostic::error(Code::BadArgument, negative.span, "a size cannot be negative");
        return Err(this.report(error.help("give a size that is not known a name, such as `\"n\"`")));
    }
    match (rank, stated) {
        (Some(rank), Some(stated)) if dims.rank().is_none() && shape.is_none() => Err(this.error(
            Code::LimitExceeded,
            rank.span,
            format!("{stated} dimensions are more than {}", TensorType::MAX_RANK),
        )),
        (Some(rank), Some(stated)) if let Some(own) = dims.rank().filter(|own| *own != stated) => Err(this.error(
            Code::TypeMismatch,
            rank.span,
            format!("`ndim` is {stated}, but the shape has {}", crate::base::text::count(own, "dimension")),
        )),
        _ => Ok(dims),
    }
}

/// An element type. The empty string and `void` say that it is not known.
pub fn dtype(this: &mut Reader, arg: &Arg) -> Outcome<Option<DType>> {
    match (&arg.val, item(arg)) {
        (Val::Str(text), _) if text.is_empty() => Ok(None),
        (_, Some(Item::Term(term))) if let Kind::DType(dtype) = term.kind => Ok(Some(dtype)),
        _ => Ok(Some(this.dtype(arg)?).filter(|dtype| *dtype != DType::VOID)),
    }
}

pub fn info(this: &mut Reader, arg: &Arg) -> Outcome<Info> {
    Ok(match (item(arg), &arg.val) {
        (Some(Item::Info(info)), _) => info.clone(),
        (Some(Item::Path(path)), _) if path == "Tensor" => Info::Tensor(TensorInfo::default()),
        (Some(Item::Path(path)), _) if path == "Shape" => Info::Shape(Dims::Unknown),
        (Some(Item::Path(path)), _) if path == "Tuple" => Info::unit(),
        (Some(Item::Path(path)), _) if path == "Callable" => Info::Function(None),
        (Some(Item::Path(path)), _) if path == "Any" || path == "Object" => Info::Any,
        (_, Val::None) => Info::unit(),
        _ => match this.as_type(arg) {
            Some((ty, _)) => Info::Prim(ty.dtype()),
            None => return Err(this.expected("a type, such as `R.Tensor((2, 3), \"float32\")`", arg)),
        },
    })
}

/// The name of a device, such as `cuda:0:global`, from `"cuda"`, `"cuda:0"`, `"vdevice:1"` or its declaration.
pub fn device(this: &mut Reader, arg: &Arg) -> Outcome<Name> {
    let devices = state(this).devices.clone();
    let names = Device::names(&devices);
    let position = match item(arg) {
        Some(Item::Device(device)) => devices.iter().position(|own| {
            own.target.to_json() == device.target.to_json() && (own.id, &own.scope) == (device.id, &device.scope)
        }),
        _ => {
            let text = this.string(arg)?;
            let mut parts = text.split(':');
            let (kind, index) = (parts.next().unwrap_or_default(), parts.next().unwrap_or("0"));
            let start = format!("{kind}:{index}:");
            if kind == "vdevice" { index.parse().ok() } else { names.iter().position(|name| name.starts_with(&start)) }
        }
    };
    position.and_then(|position| names.get(position).cloned()).ok_or_else(|| {
        let error = Diagnostic::error(Code::UndefinedName, arg.span, "the module declares no such device");
        this.report(error.help(match &names[..] {
            [] => "declare it with `I.module_global_infos({\"vdevice\": [I.vdevice(\"llvm\")]})`".to_owned(),
            names => format!("it has {}", crate::base::text::listed(names, "and")),
        }))
    })
}

/// `R.const(value, dtype)`, for a number or for lists of them.
pub fn literal(this: &mut Reader, value: &Arg, dtype: Option<DType>, span: Span) -> Outcome<Term> {
    let (mut level, mut shape) = (vec![value.clone()], Vec::new());
    while let Some(Val::List(first)) = level.first().map(|first| first.val.clone()) {
        if let Some(other) = level.iter().find(|row| !matches!(&row.val, Val::List(own) if own.len() == first.len())) {
            return Err(this.error(Code::TypeMismatch, other.span, "the rows of a constant must be equally long"));
        }
        shape.push(first.len());
        level = level.iter().flat_map(|row| row.items().to_vec()).collect();
    }
    let has = |is_it: fn(&Val) -> bool| level.iter().any(|number| is_it(&number.val));
    let dtype =
        dtype.unwrap_or(match (has(|val| matches!(val, Val::Float(_))), has(|val| matches!(val, Val::Int(_)))) {
            (false, true) => DType::INT32,
            (false, false) if !level.is_empty() => DType::BOOL,
            _ => DType::FLOAT32,
        });
    if !Tensor::can_hold(dtype) || !dtype.is_scalar() {
        return Err(this.unsupported(span, &format!("a constant of type `{dtype}`")));
    }
    let numbers = this.each(&level, |this, number| match &number.val {
        Val::Int(value) if dtype.is_integer() && !dtype.is_bool() && !dtype.int_range().contains(value) => {
            Err(this.error(Code::TypeMismatch, number.span, format!("{value} does not fit in `{dtype}`")))
        }
        Val::Int(value) => Ok(Scalar::Int(*value)),
        Val::Bool(value) => Ok(Scalar::Int((*value).into())),
        Val::Float(value) => Ok(Scalar::Float(*value)),
        Val::Str(text) if let Ok(value) = text.parse() => Ok(Scalar::Float(value)),
        val => val.as_expr().and_then(Expr::as_scalar).ok_or_else(|| this.expected("a number", number)),
    })?;
    let tensor =
        Tensor::from_scalars(dtype, shape, numbers.into_iter().map(|number| crate::base::scalar::cast(number, dtype)));
    tensor.map(|tensor| constant(tensor, span)).map_err(|why| this.error(Code::LimitExceeded, span, why.to_string()))
}

/// The constants in `tvm.ir.load_json("...")`. The string is read from the text, since it is too large to be a value.
pub fn metadata(this: &mut Reader, call: ExprId) -> Outcome<Arc<[Tensor]>> {
    let tree = this.tree;
    let read = match tree[call].kind {
        ExprKind::Call { args, .. }
            if let &[json] = &tree[args]
                && matches!(tree[json].kind, ExprKind::Str) =>
        {
            py::literal::string(tree.text(json)).and_then(|json| crate::relax::metadata::read(&json))
        }
        _ => Err("is not one string".to_owned()),
    };
    let Span { file, start, .. } = this.span(call);
    let span = Span { file, start, end: start + "tvm.ir.load_json".len() as u32 };
    read.map(Arc::from).map_err(|why| this.error(Code::SyntaxError, span, format!("the metadata {why}")))
}
