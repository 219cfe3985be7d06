//! The type of a call. It is that of the nodes which its rule builds, for arguments of which only the types are known.

use super::{Builder, Failure, Form, Operands, Operator, Result, Rule, Value};
use crate::base::DType;
use crate::relax::ir::*;
use crate::relay::ty::{Dim, TensorType, Type};

/// The operators whose result has the shape of their first argument, whatever is known of that.
fn keeps_shape(call: &Call) -> bool {
    super::elementwise::ROWS.iter().any(|row| row.0 == call.name)
        && matches!(call.args[0].info, Info::Tensor(_))
        && call.args.iter().skip(1).all(|arg| !matches!(arg.info, Info::Tensor(_)))
        || ["zeros_like", "ones_like", "full_like", "nn.softmax", "nn.log_softmax", "tril", "triu", "flip", "sort"]
            .contains(&call.name)
}

/// What stands in for the parts of the arguments' types that are not known.
struct Guesses {
    dtype: DType,
    rank: usize,
    has_dtype: bool,
    has_rank: bool,
}

impl Guesses {
    fn ty(&mut self, info: &Info) -> Type {
        let mut dims = |dims: &Dims| {
            self.has_rank |= dims.rank().is_none();
            dims.for_graph().unwrap_or_else(|| vec![Dim::Any; self.rank])
        };
        match info {
            Info::Tuple(fields) => Type::Tuple(fields.iter().map(|field| self.ty(field)).collect()),
            Info::Tensor(tensor) => {
                let dims = dims(&tensor.dims);
                self.has_dtype |= tensor.dtype.is_none();
                TensorType::new(dims, tensor.dtype.unwrap_or(self.dtype)).into()
            }
            _ => self.ty(&Info::Tensor(TensorInfo::default())),
        }
    }

    fn value(&mut self, builder: &mut Builder, term: &Term) -> Value {
        match (&term.kind, &term.info) {
            (Kind::Prim(value), _) => Value::Prim(value.clone()),
            (Kind::Tuple(fields), _) => Value::Tuple(fields.iter().map(|field| self.value(builder, field)).collect()),
            (_, Info::Prim(dtype)) => Value::Prim(builder.symbol(super::Source::Scalar(builder.graph.root()), *dtype)),
            (_, Info::Shape(dims)) => {
                self.has_rank |= dims.rank().is_none();
                Value::Shape(dims.for_graph().unwrap_or_else(|| vec![Dim::Any; self.rank]), None)
            }
            (_, info) => Value::Node(builder.placeholder(self.ty(info))),
        }
    }
}

fn check_forms(operator: &Operator, call: &Call) -> Result<()> {
    for (param, arg) in operator.params.iter().filter(|param| param.form < Form::Rest).zip(&call.args) {
        let wanted = match (param.form, &arg.info) {
            (_, Info::Any)
            | (Form::Tensor, Info::Tensor(_))
            | (Form::Shape, Info::Shape(_))
            | (Form::Prim, Info::Prim(_)) => continue,
            (Form::Tuple | Form::Prims, Info::Tuple(_)) | (Form::Any | Form::Str | Form::DType | Form::Extern, _) => {
                continue;
            }
            (Form::Tensor, Info::Prim(_)) if super::takes_numbers(call) => continue,
            (Form::Tensor, _) => "a tensor",
            (Form::Shape, _) => "a shape",
            (Form::Prim, _) => "a number",
            _ => "a tuple",
        };
        return Err(Failure::mismatch(format!("needs `{}` to be {wanted}", param.name)));
    }
    Ok(())
}

/// The type of a call whose arguments have theirs. It says nothing of devices.
pub fn infer(call: &Call) -> Result<Info> {
    let operator = Operator::of(call);
    check_forms(operator, call)?;
    let build = match operator.rule {
        Rule::Runtime(member) => return member.infer(call),
        Rule::Graph(build) => build,
    };
    let tensors = Vec::from_iter(call.args.iter().flat_map(|arg| arg.info.leaves()).filter_map(|info| match info {
        Info::Tensor(tensor) => Some(tensor),
        _ => None,
    }));
    let dtype =
        tensors.iter().find_map(|tensor| tensor.dtype.filter(|dtype| dtype.is_float())).unwrap_or(DType::FLOAT32);
    let attempt = |rank: usize| {
        let (mut guesses, mut builder) =
            (Guesses { dtype, rank, has_dtype: false, has_rank: false }, Builder::default());
        builder.is_typing = true;
        builder.tuple(Vec::new());
        let values = call.args.iter().map(|arg| guesses.value(&mut builder, arg)).collect();
        (
            Operands::new(&mut builder, call, values)
                .and_then(|operands| build(&mut builder, &operands))
                .map(|id| builder.ty(id).clone()),
            guesses,
        )
    };
    let (result, guesses) = attempt(4);
    // What is the same for two ranks does not depend on the guess.
    let other = guesses.has_rank.then(|| attempt(5).0);
    let states_type =
        ["dtype", "out_dtype"].iter().any(|name| matches!(call.attr(name), crate::relay::ops::AttrValue::Str(_)));
    let info = |ty: &Type| match ty {
        Type::Tensor(tensor) if guesses.has_dtype && tensor.dtype == dtype && !states_type => {
            Info::Tensor(TensorInfo { dims: Dims::of_graph(&tensor.shape), ..TensorInfo::default() })
        }
        Type::Tensor(tensor) => Info::of_graph(tensor),
        _ => Info::Any,
    };
    let whole = |ty: &Type| {
        if let Type::Tuple(fields) = ty { Info::Tuple(fields.iter().map(info).collect()) } else { info(ty) }
    };
    let mut result = match (result, other) {
        (Ok(ty), None) => whole(&ty),
        (Ok(a), Some(Ok(b))) => whole(&a).either(&whole(&b)),
        (Ok(ty), Some(Err(_))) | (Err(_), Some(Ok(ty))) => whole(&ty).map_dims(&mut |dims| dims.erased()),
        (Err(failure), _) if !guesses.has_dtype && !guesses.has_rank => return Err(failure),
        // The guess may be at fault.
        (Err(_), _) if matches!(call.name, "split" | "topk" | "nn.batch_norm" | "nn.dropout") => Info::Any,
        (Err(_), _) => Info::Tensor(TensorInfo {
            dtype: tensors.first().and_then(|first| first.dtype).filter(|_| !states_type),
            ..TensorInfo::default()
        }),
    };
    let shape_var = call.args.iter().find_map(|arg| match (&arg.kind, &arg.info) {
        (Kind::Var(var), Info::Shape(_)) if call.name != "image.resize2d" => Some(Dims::Of(var.clone())),
        _ => None,
    });
    let own = tensors.first().map(|first| first.dims.clone()).filter(|_| keeps_shape(call));
    let is_squeezed_blindly = call.name == "squeeze"
        && call.attr("axis").items().is_empty()
        && tensors.first().is_some_and(|first| {
            first.dims.known().is_none_or(|sizes| sizes.iter().any(|size| size.as_int().is_none()))
        });
    if let Some(dims) = shape_var.or(own).or(is_squeezed_blindly.then_some(Dims::Unknown)) {
        result = result.map_dims(&mut |_| dims.clone());
    }
    Ok(result)
}
