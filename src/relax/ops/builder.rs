//! Adds nodes to a graph, and knows the type of each in terms of Relax's symbolic sizes.

use super::{Result, ints, is_same, text};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Span, Tensor};
use crate::relay::ir::{Graph, Id, Kind, UNTYPED};
use crate::relay::ops::{AttrValue, Op, OpError};
use crate::relay::ty::{Dim, Name, TensorType, Type};
use crate::tir::ir::{Expr, Var};
use rustc_hash::FxHashMap;

/// Why a call has no type, or no graph.
pub struct Failure {
    pub code: Code,
    /// The rest of a sentence that starts with the operator's name.
    pub predicate: String,
}

impl Failure {
    pub fn mismatch(predicate: impl ToString) -> Failure {
        Failure { code: Code::TypeMismatch, predicate: predicate.to_string() }
    }

    pub fn invalid(predicate: impl ToString) -> Failure {
        Failure { code: Code::BadArgument, predicate: predicate.to_string() }
    }

    /// `what` is what irc cannot run, such as "with a window".
    pub fn unsupported(what: &str) -> Failure {
        Failure { code: Code::Unsupported, predicate: format!("{what} is not supported") }
    }
}

impl From<OpError> for Failure {
    fn from(error: OpError) -> Failure {
        // It starts with the name that the graph has for the operator.
        let predicate = error.message.strip_prefix('`').and_then(|rest| rest.split_once("` "));
        let respelled = |part: &str| match part
            .strip_prefix("Tensor[")
            .and_then(|rest| rest.strip_suffix(']')?.rsplit_once(", "))
        {
            Some((shape, dtype)) if shape.contains(',') || shape == "()" => {
                format!("R.Tensor({shape}, dtype=\"{dtype}\")")
            }
            Some((shape, dtype)) => format!("R.Tensor({},), dtype=\"{dtype}\")", shape.trim_end_matches(')')),
            None => part.to_owned(),
        };
        let predicate =
            Vec::from_iter(predicate.map_or(&*error.message, |(_, rest)| rest).split('`').map(respelled)).join("`");
        Failure { code: error.code, predicate }
    }
}

/// What a term of Relax has become. Only what must be a node is one.
#[derive(Clone)]
pub enum Value {
    Node(Id),
    /// The sizes, with the `int64` vector that has them if there is one.
    Shape(Vec<Dim>, Option<Id>),
    Prim(Expr),
    Tuple(Vec<Value>),
    Text(Name),
    DType(DType),
    /// A function of the module, or of the runtime.
    Named(Name),
    /// The table in which TVM's virtual machine keeps sizes.
    Heap,
}

impl Value {
    pub fn as_node(&self) -> Result<Id> {
        if let Value::Node(id) = self { Ok(*id) } else { Err(Failure::mismatch("needs a tensor")) }
    }

    pub fn as_prim(&self) -> Result<&Expr> {
        if let Value::Prim(value) = self { Ok(value) } else { Err(Failure::mismatch("needs a number")) }
    }
}

/// Where the value of a symbol is when the program runs.
#[derive(Clone, Copy)]
pub enum Source {
    /// It is the size of a tensor along an axis.
    Axis(Id, usize),
    /// It is an element of a vector.
    Element(Id, usize),
    Scalar(Id),
}

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The type of each node, which may say more than the graph's own inference will.
    types: Vec<Type>,
    pub span: Span,
    pub symbols: FxHashMap<Var, Source>,
    /// The nodes that have been made for sizes, with whether each is on the host.
    pub(super) computed: Vec<(Expr, bool, Id)>,
    /// Whether only types are wanted, so that nothing need be known of any value.
    pub is_typing: bool,
    /// Whether the symbols in the types of the parameters are [exact](crate::relay::ty::Symbol::is_exact).
    pub has_exact_symbols: bool,
}

impl Builder {
    pub fn add(&mut self, kind: Kind, declared: Type, ty: Type) -> Id {
        self.types.push(ty);
        self.graph.add(kind, declared, self.span)
    }

    pub fn ty(&self, id: Id) -> &Type {
        &self.types[id.index()]
    }

    pub fn tensor(&self, id: Id) -> Result<TensorType> {
        self.ty(id).as_tensor().cloned().ok_or_else(|| Failure::mismatch("needs a tensor"))
    }

    pub fn dims(&self, id: Id) -> Result<Vec<Dim>> {
        Ok(self.tensor(id)?.shape.to_vec())
    }

    pub fn rank(&self, id: Id) -> Result<usize> {
        Ok(self.tensor(id)?.shape.len())
    }

    pub fn dtype(&self, id: Id) -> Result<DType> {
        Ok(self.tensor(id)?.dtype)
    }

    /// Says what the sizes of a new node are, where its operator could not.
    pub fn sized(&mut self, id: Id, dims: &[Dim]) -> Result<Id> {
        self.types[id.index()] = TensorType::new(dims.iter().cloned(), self.dtype(id)?).into();
        Ok(id)
    }

    pub fn op(&mut self, name: &str, args: &[Id], attrs: &[(&str, AttrValue)]) -> Result<Id> {
        let op = Op::named(name).ok_or_else(|| Failure::unsupported(&format!("as `{name}`")))?;
        let attrs =
            op.attrs(attrs).map_err(|error| Failure::invalid(format!("has a wrong attribute: {}", error.message)))?;
        let ty = op.infer(&Vec::from_iter(args.iter().map(|&arg| self.ty(arg).clone())), &attrs)?;
        // Which of two sizes a broadcast takes is known only when the program runs.
        let ty = ty.map_dims(&mut |dim| crate::relax::info::expr_of(dim).map_or(Dim::Any, |_| dim.clone()));
        Ok(self.add(Kind::Op { op, args: args.to_vec(), attrs }, UNTYPED, ty))
    }

    /// A value of which irc can work out the type, and nothing more.
    pub(super) fn only_typed(&mut self, ty: TensorType, what: &str) -> Result<Id> {
        if self.is_typing { Ok(self.placeholder(ty.into())) } else { Err(Failure::unsupported(what)) }
    }

    pub fn placeholder(&mut self, ty: Type) -> Id {
        self.add(Kind::var("x"), ty.clone(), ty)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Id {
        let ty = Type::from(TensorType::of(&tensor));
        self.add(Kind::constant(tensor), ty.clone(), ty)
    }

    pub fn constants(
        &mut self,
        dtype: DType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Id> {
        let tensor =
            Tensor::from_scalars(dtype, shape, values.into_iter().map(|value| crate::base::scalar::cast(value, dtype)));
        Ok(self.constant(
            tensor.map_err(|why| Failure { code: Code::LimitExceeded, predicate: format!("is too large: {why}") })?,
        ))
    }

    /// A scalar with the element type of `like`.
    pub(super) fn number(&mut self, value: f64, like: Id) -> Result<Id> {
        self.constants(self.dtype(like)?, Vec::new(), [Scalar::Float(value)])
    }

    /// `name(x, value)`.
    pub(super) fn with_number(&mut self, name: &str, x: Id, value: f64) -> Result<Id> {
        let value = self.number(value, x)?;
        self.op(name, &[x, value], &[])
    }

    pub fn tuple(&mut self, fields: Vec<Id>) -> Id {
        let ty = Type::Tuple(fields.iter().map(|&field| self.ty(field).clone()).collect());
        self.add(Kind::Tuple(fields), UNTYPED, ty)
    }

    pub fn field(&mut self, tuple: Id, index: usize) -> Result<Id> {
        if let Kind::Tuple(fields) = &self.graph[tuple].kind
            && let Some(&field) = fields.get(index)
        {
            return Ok(field);
        }
        let ty = if let Type::Tuple(fields) = self.ty(tuple) { fields.get(index).cloned() } else { None };
        Ok(self.add(Kind::Field(tuple, index), UNTYPED, ty.ok_or_else(|| Failure::mismatch("needs a tuple"))?))
    }

    pub fn node(&mut self, value: &Value) -> Result<Id> {
        match value {
            Value::Node(id) => Ok(*id),
            Value::Shape(..) => self.vector(value, false),
            Value::Prim(value) => self.scalar(value, false),
            Value::Tuple(fields) => {
                let fields = fields.iter().map(|field| self.node(field)).collect::<Result<_>>()?;
                Ok(self.tuple(fields))
            }
            Value::Text(_) | Value::DType(_) | Value::Named(_) | Value::Heap => {
                Err(Failure::unsupported("with a string, a type or a function of the runtime as a value"))
            }
        }
    }

    pub fn cast(&mut self, x: Id, dtype: DType) -> Result<Id> {
        if self.dtype(x)? == dtype { Ok(x) } else { self.op("cast", &[x], &[("dtype", text(dtype))]) }
    }

    pub(super) fn floats(&self, x: Id) -> Result<DType> {
        Some(self.dtype(x)?)
            .filter(|dtype| dtype.is_float())
            .ok_or_else(|| Failure::mismatch("needs a tensor of floats"))
    }

    /// Builds a formula of floats with at least 32 bits, so that its steps do not each round to fewer.
    pub(super) fn precisely(&mut self, x: Id, formula: impl FnOnce(&mut Builder, Id) -> Result<Id>) -> Result<Id> {
        let dtype = self.floats(x)?;
        let wide = self.cast(x, if dtype.bits < 32 { DType::FLOAT32 } else { dtype })?;
        let result = formula(self, wide)?;
        self.cast(result, dtype)
    }

    pub(super) fn transpose(&mut self, x: Id, axes: impl IntoIterator<Item = usize>) -> Result<Id> {
        self.op("transpose", &[x], &[("axes", ints(axes.into_iter().map(|axis| axis as i64)))])
    }

    pub(super) fn expand(&mut self, x: Id, axis: usize, count: usize) -> Result<Id> {
        let attrs = [("axis", super::int(axis)), ("num_newaxis", super::int(count))];
        if count == 0 { Ok(x) } else { self.op("expand_dims", &[x], &attrs) }
    }

    /// `x`, whose dimensions are those at `axes` of a tensor of `rank`, with a size of 1 along the others.
    pub(super) fn along(&mut self, mut x: Id, axes: &[usize], rank: usize) -> Result<Id> {
        let mut order = Vec::from_iter(0..axes.len());
        order.sort_by_key(|&own| axes[own]);
        if !order.is_sorted() {
            x = self.transpose(x, order)?;
        }
        let first = axes.iter().copied().min().unwrap_or(rank);
        (first..rank).filter(|axis| !axes.contains(axis)).try_fold(x, |x, axis| self.expand(x, axis - first, 1))
    }

    /// Tells the graph the known and the symbolic sizes of a tensor that has been made in a shape which it could not see.
    pub fn refined(&mut self, x: Id, dims: &[Dim]) -> Result<Id> {
        let is_told = dims.iter().any(|dim| dim.known() > Some(0));
        let codes = ints(dims.iter().map(|dim| dim.known().unwrap_or(0)));
        let mut x =
            self.op(if is_told { "reshape" } else { "copy" }, &[x], &[("newshape", codes)][..usize::from(is_told)])?;
        let unnamed = x;
        for (axis, dim) in dims.iter().enumerate() {
            let source =
                if let Dim::Expr(size) = dim { size.as_var().and_then(|var| self.symbols.get(var)) } else { None };
            if let Some(&Source::Axis(param, own)) = source.filter(|_| self.has_exact_symbols)
                && self.graph[param]
                    .ty
                    .as_tensor()
                    .is_some_and(|declared| matches!(declared.shape[own], Dim::Symbol(_)))
            {
                let bounds = [("lhs_begin", axis), ("lhs_end", axis + 1), ("rhs_begin", own), ("rhs_end", own + 1)];
                x = self.op("reshape_like", &[x, param], &bounds.map(|(name, at)| (name, super::int(at))))?;
            }
        }
        // A kernel that starts after this knows which of its sizes are equal, and so needs no code for a broadcast.
        let x = if x == unnamed { x } else { self.op("annotation.stop_fusion", &[x], &[])? };
        self.sized(x, dims)
    }

    /// The same elements in another shape.
    pub fn reshape(&mut self, x: Id, shape: &Value) -> Result<Id> {
        let (old, Value::Shape(new, _)) = (self.dims(x)?, shape) else {
            return Err(Failure::mismatch("needs a shape"));
        };
        if let Some(sizes) = new.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            return self.op("reshape", &[x], &[("newshape", ints(sizes)), ("allowzero", AttrValue::Bool(true))]);
        }
        let count = |dims: &[Dim]| {
            Some(crate::relay::ty::Size::product(&dims.iter().map(Dim::size).collect::<Option<Vec<_>>>()?))
        };
        let difference =
            count(&old).zip(count(new)).and_then(|(old, new)| if old == new { Some(0) } else { (old - new).known() });
        if difference.is_some_and(|difference| difference != 0) {
            return Err(Failure::mismatch("cannot change the number of elements"));
        }
        // The graph's own codes keep the operator one that can be fused: 0 copies a size, and -1 is what is left.
        let code = |(axis, dim): (usize, &Dim)| {
            dim.known().unwrap_or(-i64::from(!old.get(axis).is_some_and(|own| is_same(own, dim))))
        };
        let codes = Vec::from_iter(new.iter().enumerate().map(code));
        let is_plain =
            codes.iter().filter(|&&code| code == -1).count() <= 1 && new.iter().all(|dim| dim.known() != Some(0));
        match difference.is_some() && is_plain {
            true => self.op("reshape", &[x], &[("newshape", ints(codes))]).and_then(|id| self.sized(id, new)),
            false if self.has_exact_symbols => self.view(x, shape).and_then(|id| self.refined(id, new)),
            false => self.view(x, shape),
        }
    }

    /// The same memory in another shape.
    pub fn view(&mut self, x: Id, shape: &Value) -> Result<Id> {
        let (sizes, Value::Shape(dims, _)) = (self.vector(shape, true)?, shape) else {
            return Err(Failure::mismatch("needs a shape"));
        };
        let id = self.op(
            "vm.reshape_tensor",
            &[x, sizes],
            &[("newshape", ints(dims.iter().map(|dim| dim.known().unwrap_or(-1))))],
        )?;
        self.sized(id, dims)
    }

    /// Calls `name` if the sizes of `shape` are known, and else `dyn.name`, which takes them as its last argument.
    pub(super) fn shaped(&mut self, name: &str, args: &[Id], shape: &Value, dtype: Option<DType>) -> Result<Id> {
        let Value::Shape(dims, _) = shape else { return Err(Failure::mismatch("needs a shape")) };
        let mut attrs = Vec::from_iter(dtype.map(|dtype| ("dtype", text(dtype))));
        if let Some(sizes) = dims.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            attrs.push(("shape", ints(sizes)));
            return self.op(name, args, &attrs);
        }
        let args = [args, &[self.vector(shape, false)?]].concat();
        let id = self.op(&format!("dyn.{name}"), &args, &attrs)?;
        self.refined(id, dims)
    }
}
