//! What follows `R.` and is no operator: types, literals, and the parts of a function or a module.

use super::operands;
use super::values::{self, dims, dtype, info, limited, size, term};
use super::*;
use crate::base::DType;
use crate::tir::parse::declared;

/// A name, and the parameters. One that may be left out ends in `?`, and `*` takes any number of arguments.
type Form = (&'static str, &'static str);

#[rustfmt::skip]
pub const FORMS: &[Form] = &[
    ("function", "f? pure? private? check_well_formed?"), ("dataflow", ""), ("output", "*"), ("func_attr", "attrs"),
    ("match_cast", "value ty"), ("Tensor", "shape? dtype? vdevice? ndim?"), ("Shape", "values? ndim?"), ("Tuple", "*"),
    ("Callable", "params? ret? purity? derive_func?"), ("Prim", "dtype? value?"), ("Any", ""), ("Object", ""),
    ("const", "value dtype?"), ("shape", "value"), ("ShapeExpr", "values"), ("prim_value", "value"), ("str", "value"),
    ("dtype", "value"), ("tuple", "*"), ("TupleGetItem", "tuple_value index"), ("ExternFunc", "global_symbol"),
    ("device", "device_type index?"), ("cpu", "index?"), ("cuda", "index?"), ("linear", "data weight bias? out_dtype?"),
    ("I.StringType", ""), ("I.vdevice", "target vdevice_id? memory_scope?"), ("I.lookup_vdevice", "target_kind device_index?"),
    ("I.module_global_infos", "global_infos"),
];

pub fn usage(&(name, params): &Form) -> String {
    format!("{}({})", spelled(name), params.replace(' ', ", ").replace('?', "=None").replace('*', "*values"))
}

pub fn call(this: &mut Reader, form @ &(name, params): &Form, given: Given) -> Outcome<Val> {
    let span = given.span;
    let params = Vec::from_iter(params.split_whitespace().map(declared));
    let args = this.match_params(params.into_iter(), given, &|| usage(form))?;
    let (at, first) = (|index: usize| args.optional(index), args.optional(0).cloned().unwrap_or(Val::None.at(span)));
    let leaf = |kind: Kind, info: Info| Item::Term(Term::new(kind, info, span));
    let number = |this: &mut Reader, index: usize| at(index).map_or(Ok(0), |arg| this.known_int(arg));
    Ok(Val::from(match name {
        "function" => Item::Decorator { is_private: this.flag(at(2))?, is_pure: at(1).is_none() || this.flag(at(1))? },
        "dataflow" => Item::Dataflow,
        "output" => Item::Outputs(args.rest().to_vec()),
        "func_attr" => Item::Attrs(first),
        "match_cast" => {
            let (value, wanted) = (term(this, &first), info(this, &args[1]));
            let (value, wanted) = (value?, wanted?);
            if wanted.conflicts(&value.info) {
                let message = format!("`{}` can never match `{wanted}`", value.info);
                return Err(this.error(Code::TypeMismatch, span, message));
            }
            leaf(Kind::MatchCast(value), wanted)
        }
        "Tensor" => {
            let is_dtype = at(1).is_none() && matches!(first.val, Val::Str(_));
            let (shape, element) = if is_dtype { (None, at(0)) } else { (at(0), at(1)) };
            let (dims, dtype) = (dims(this, shape, at(3)), element.map_or(Ok(None), |element| dtype(this, element)));
            let device = at(2).map(|device| values::device(this, device)).transpose()?;
            Item::Info(Info::Tensor(TensorInfo { dims: dims?, dtype: dtype?, device }))
        }
        "Shape" => Item::Info(Info::Shape(dims(this, at(0), at(1))?)),
        "Tuple" => {
            let fields = this.each(if let [only] = args.rest() { only.items() } else { args.rest() }, info)?;
            Item::Info(limited(this, Info::Tuple(fields), span)?)
        }
        "Callable" if at(0).is_none() => Item::Info(Info::Function(None)),
        "Callable" => {
            let params = this.each(first.items(), info)?;
            let (result, is_pure) =
                (at(1).map_or(Ok(Info::Any), |ret| info(this, ret))?, at(2).is_none() || this.flag(at(2))?);
            let signature = Signature { symbols: vec![None; params.len()], params, result, is_pure };
            Item::Info(limited(this, Info::Function(Some(Arc::new(signature))), span)?)
        }
        "Prim" if at(1).is_some() => return Err(this.unsupported(span, "`R.Prim` with a value")),
        "Prim" => Item::Info(Info::Prim(this.dtype(&first)?)),
        "Any" | "Object" => Item::Info(Info::Any),
        "I.StringType" => Item::Info(Info::Str),
        "const" => {
            let dtype = at(1).map_or(Ok(None), |element| dtype(this, element))?;
            Item::Term(values::literal(this, &first, dtype, span)?)
        }
        "shape" | "ShapeExpr" => Item::Term(values::shape(values::sizes(this, &first)?, span)),
        "prim_value" if matches!(first.val, Val::Str(_)) => Item::Term(values::prim(size(this, &first)?, span)),
        "prim_value" => Item::Term(term(this, &first)?),
        "str" => leaf(Kind::Str(this.string(&first)?), Info::Str),
        "dtype" => leaf(Kind::DType(dtype(this, &first)?.unwrap_or(DType::VOID)), Info::Any),
        "tuple" => Item::Term(this.each(args.rest(), term).and_then(|fields| values::tuple(this, fields, span))?),
        "TupleGetItem" => {
            let (tuple, position) = (term(this, &first)?, number(this, 1)?);
            Item::Term(calls::field(this, tuple, position, span)?)
        }
        "ExternFunc" => leaf(Kind::Extern(this.string(&first)?), Info::Function(None)),
        "device" => Item::Hardware([number(this, 0)?, number(this, 1)?]),
        "cpu" | "cuda" => Item::Hardware([if name == "cpu" { 1 } else { 2 }, number(this, 0)?]),
        "linear" => {
            let apply = |this: &mut Reader, name: &str, args: Vec<Arg>| {
                Ok(Val::from(operands::positional(this, name, args, span)?).at(span))
            };
            let weight = apply(this, "permute_dims", vec![args[1].clone()])?;
            let product = apply(this, "matmul", [first, weight].into_iter().chain(at(3).cloned()).collect())?;
            return Ok(
                if let Some(bias) = at(2) { apply(this, "add", vec![product, bias.clone()])? } else { product }.val
            );
        }
        "I.vdevice" => {
            let scope = at(2).map_or(Ok("global".into()), |scope| this.string(scope))?;
            Item::Device(Device { target: this.target(&first)?, id: number(this, 1)?, scope })
        }
        "I.lookup_vdevice" => {
            return Ok(Val::Str(format!("{}:{}", this.string(&first)?, number(this, 1)?.max(0)).into()));
        }
        _ => {
            let Val::Dict(entries) = &first.val else { return Err(this.expected("a dictionary", &first)) };
            for entry in entries.chunks(2) {
                let key = this.string(&entry[0])?;
                if &*key != "vdevice" {
                    return Err(this.unsupported(entry[0].span, &format!("the global info `{key}`")));
                }
                state(this).devices = this.each(entry[1].items(), |this, arg| match item(arg) {
                    Some(Item::Device(device)) => Ok(device.clone()),
                    _ => Err(this.expected("`I.vdevice(...)`", arg)),
                })?;
            }
            return Ok(Val::None);
        }
    }))
}
