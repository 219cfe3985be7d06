//! An operator that is written as calls to others.
//!
//! The same recipe is followed with types to infer, with tensors to evaluate, with formulas to lower, and with nodes
//! to rewrite a graph. A call that fails is remembered and gives a placeholder, so a recipe reads as plain arithmetic.

use super::call::{Call, Result};
use super::definition::Compose;
use super::{AttrValue, Data, Op, OpError, array};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Tensor};
use crate::relay::ty::{Dim, TensorType, Type};
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// A call on constants is evaluated at once if its result has at most this many elements, or no more than an argument.
const MAX_FOLDED: usize = 64;

/// Computes the tensors that are not constants. It numbers them as it likes.
pub trait Backend {
    fn constant(&mut self, tensor: &Tensor) -> usize;
    /// The tensors of the result. `args` has the fields of a tuple in its place.
    fn apply(&mut self, call: Call, args: &[usize], result: &Type) -> Result<Vec<usize>>;
    /// The same tensor, computed once however often it is read.
    fn keep(&mut self, tensor: usize) -> usize {
        tensor
    }
}

/// One tensor of a recipe.
#[derive(Clone)]
pub enum Held {
    Constant(Tensor),
    /// A back end's number for it.
    Made(usize),
}

impl Held {
    pub fn number(&self, backend: &mut dyn Backend) -> usize {
        match self {
            Held::Constant(tensor) => backend.constant(tensor),
            Held::Made(number) => *number,
        }
    }
}

enum Mode<'r> {
    Types,
    Tensors,
    Backend(RefCell<&'r mut dyn Backend>),
}

#[derive(Clone)]
struct Value {
    ty: Type,
    tensors: Vec<Held>,
    /// The argument that it comes from, which an error about it points to.
    origin: Option<usize>,
}

pub struct State<'r> {
    call: Call<'r>,
    mode: Mode<'r>,
    values: RefCell<Vec<Value>>,
    error: RefCell<Option<OpError>>,
    reads_sizes: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct Recipe<'r>(&'r State<'r>);

/// A tensor or a tuple of them.
#[derive(Clone, Copy)]
pub struct Term<'r> {
    recipe: Recipe<'r>,
    at: usize,
}

pub struct Outcome {
    pub ty: Type,
    pub tensors: Vec<Held>,
    /// Whether the values of the arguments decide a size.
    pub reads_sizes: bool,
}

/// The tensors of a value that is one, or a tuple of them.
pub fn tensor_types(ty: &Type) -> impl Iterator<Item = &TensorType> {
    std::iter::once(ty).chain(ty.parts()).filter_map(Type::as_tensor)
}

fn follow<'r>(
    compose: Compose,
    call: Call<'r>,
    mode: Mode<'r>,
    mut args: impl Iterator<Item = Held>,
) -> Result<Outcome> {
    let mut values = Vec::new();
    for (index, ty) in call.args.iter().enumerate() {
        if ty.as_tensor().is_none() {
            call.fields(index).map_err(|_| call.needs(index, "a tensor or a tuple of them"))?;
        }
        let tensors = args.by_ref().take(tensor_types(ty).count()).collect();
        values.push(Value { ty: ty.clone(), tensors, origin: Some(index) });
    }
    let mode = match mode {
        Mode::Types => Mode::Types,
        Mode::Tensors => Mode::Tensors,
        // This shortens the borrow to that of the state, which the terms refer to.
        Mode::Backend(backend) => Mode::Backend(RefCell::new(backend.into_inner() as &mut dyn Backend)),
    };
    let state = State { call, mode, values: values.into(), error: None.into(), reads_sizes: false.into() };
    let result = compose(Recipe(&state)).map(Term::value);
    let Value { ty, tensors, .. } = state.error.take().map_or(result, Err)?;
    Ok(Outcome { ty, tensors, reads_sizes: state.reads_sizes.get() })
}

pub(super) fn infer(compose: Compose, call: Call) -> Result<Outcome> {
    follow(compose, call, Mode::Types, std::iter::repeat(Held::Made(0)))
}

pub(super) fn eval(compose: Compose, call: Call, args: &[Data]) -> Result<Data> {
    let tensors = args.iter().flat_map(Data::tensors).cloned().map(Held::Constant);
    let Outcome { ty, tensors, .. } = follow(compose, call, Mode::Tensors, tensors)?;
    Ok(data(&ty, &tensors).expect("every tensor is a constant"))
}

/// Has `backend` compute a call. `args` has the fields of a tuple in its place.
pub fn apply(compose: Compose, call: Call, backend: &mut dyn Backend, args: Vec<Held>) -> Result<Outcome> {
    follow(compose, call, Mode::Backend(RefCell::new(backend)), args.into_iter())
}

fn data(ty: &Type, tensors: &[Held]) -> Option<Data> {
    let constant = |held: &Held| if let Held::Constant(tensor) = held { Some(tensor.clone()) } else { None };
    let mut tensors = tensors.iter().map(constant).collect::<Option<Vec<_>>>()?;
    if ty.as_tensor().is_some() { tensors.pop().map(Data::Tensor) } else { Some(Data::tuple(tensors)) }
}

impl<'r> std::ops::Deref for Recipe<'r> {
    type Target = Call<'r>;
    fn deref(&self) -> &Call<'r> {
        &self.0.call
    }
}

impl<'r> Recipe<'r> {
    fn add(self, value: Result<Value>) -> Term<'r> {
        let value = value.unwrap_or_else(|error| {
            self.0.error.borrow_mut().get_or_insert(error);
            Value { ty: Type::scalar(DType::BOOL), tensors: vec![Held::Made(0)], origin: None }
        });
        let mut values = self.0.values.borrow_mut();
        values.push(value);
        Term { recipe: self, at: values.len() - 1 }
    }

    pub fn arg(self, index: usize) -> Term<'r> {
        Term { recipe: self, at: index }
    }

    /// An argument that is one integer, as an `int64` scalar.
    pub fn integer(self, index: usize) -> Result<Term<'r>> {
        self.integers(index).and(self.scalar(index))?;
        Ok(self.arg(index).reshape(&[]).cast(DType::INT64))
    }

    fn constant(self, dtype: DType, shape: &[usize], values: impl IntoIterator<Item = Scalar>) -> Term<'r> {
        self.add(array::collect(dtype, shape, values).map(|tensor| Value {
            ty: TensorType::of(&tensor).into(),
            tensors: vec![Held::Constant(tensor)],
            origin: None,
        }))
    }

    pub fn number(self, value: i64, dtype: DType) -> Term<'r> {
        self.constant(dtype, &[], [Scalar::Int(value.into())])
    }

    /// A vector of `int64`.
    pub fn vector(self, values: &[i64]) -> Term<'r> {
        self.constant(DType::INT64, &[values.len()], values.iter().map(|&value| Scalar::Int(value.into())))
    }

    pub fn tuple(self, fields: &[Term]) -> Term<'r> {
        let fields = Vec::from_iter(fields.iter().map(|field| field.value()));
        let (ty, origin) = (Type::Tuple(fields.iter().map(|field| field.ty.clone()).collect()), fields.first());
        let origin = origin.and_then(|field| field.origin);
        self.add(Ok(Value { ty, origin, tensors: fields.into_iter().flat_map(|field| field.tensors).collect() }))
    }

    pub fn call(self, name: &str, args: &[Term], attrs: &[(&str, AttrValue)]) -> Term<'r> {
        let (op, args) =
            (Op::named(name).expect("a recipe calls operators"), Vec::from_iter(args.iter().map(|arg| arg.value())));
        // The user wrote the outer operator, so that is the one that an error names.
        let rename = |error: &mut OpError| {
            error.rename(op, self.op);
            error.culprits = error.culprits.iter().filter_map(|&at| args.get(at)?.origin).collect();
            error.culprits.dedup();
        };
        let earlier = self.assumptions.map_or(0, |all| all.borrow().len());
        let mut value = self.step(op, &args, attrs);
        value.as_mut().err().into_iter().for_each(rename);
        self.assumptions
            .iter()
            .for_each(|all| all.borrow_mut()[earlier..].iter_mut().for_each(|own| rename(&mut own.1)));
        self.add(value)
    }

    /// A call to `name` that has this call's attributes, but for `changes`.
    pub fn call_alike(self, name: &str, args: &[Term], changes: &[(&str, AttrValue)]) -> Term<'r> {
        self.call(name, args, &self.attrs.changed(changes))
    }

    fn step(self, op: Op, args: &[Value], attrs: &[(&str, AttrValue)]) -> Result<Value> {
        if let Some(error) = self.0.error.borrow().clone() {
            return Err(error);
        }
        let attrs = op.attrs(attrs).map_err(|error| OpError::new(Code::BadArgument, &[], error.message))?;
        let types = Vec::from_iter(args.iter().map(|arg| arg.ty.clone()));
        let call = Call { assumptions: self.assumptions, ..Call::new(op, &types, &attrs) };
        let (ty, origin) = (call.infer()?, args.iter().find_map(|arg| arg.origin));
        let constants = || args.iter().map(|arg| data(&arg.ty, &arg.tensors)).collect::<Option<Vec<Data>>>();
        let evaluated = |data: Data| Value {
            ty: data.ty(),
            tensors: data.tensors().cloned().map(Held::Constant).collect(),
            origin,
        };
        let backend = match &self.0.mode {
            Mode::Types => return Ok(Value { tensors: vec![Held::Made(0); tensor_types(&ty).count()], ty, origin }),
            Mode::Tensors => return op.eval(&constants().unwrap_or_default(), &attrs).map(evaluated),
            Mode::Backend(backend) => backend,
        };
        let count =
            |ty: &TensorType| ty.sizes().map_or(usize::MAX, |all| all.into_iter().fold(1, usize::saturating_mul));
        let most = types.iter().flat_map(tensor_types).map(count).fold(MAX_FOLDED, usize::max);
        // A call that fails may be in a branch that never runs, so it is left to fail at run time.
        if tensor_types(&ty).all(|ty| count(ty) <= most)
            && let Some(Ok(data)) = constants().map(|args| op.eval(&args, &attrs))
        {
            return Ok(Value { ty, ..evaluated(data) });
        }
        let backend = &mut **backend.borrow_mut();
        let numbers = Vec::from_iter(args.iter().flat_map(|arg| &arg.tensors).map(|held| held.number(backend)));
        let tensors = backend.apply(call, &numbers, &ty)?.into_iter().map(Held::Made).collect();
        Ok(Value { ty, tensors, origin })
    }

    /// A tensor with no elements, whose shape is a 0 and then `sizes`, as [`Term::viewed`] takes them. It brings those to
    /// a kernel, which learns open sizes only from the shapes of its arguments.
    pub fn sized(self, sizes: Term<'r>, known: &[i64]) -> Term<'r> {
        let shape = self.tuple(&[self.vector(&[0]), sizes]).apply("concatenate", &[]);
        self.constant(DType::BOOL, &[0], []).viewed(shape, &[&[0], known].concat())
    }
}

pub fn int(value: usize) -> AttrValue {
    AttrValue::Int(value as i64)
}

pub fn ints<T: TryInto<i64>>(values: impl IntoIterator<Item = T>) -> AttrValue {
    AttrValue::List(values.into_iter().map(|value| AttrValue::Int(value.try_into().unwrap_or(i64::MAX))).collect())
}

pub fn text(value: impl ToString) -> AttrValue {
    AttrValue::Str(value.to_string().into())
}

/// The attribute `axis`.
pub fn along(axis: usize) -> (&'static str, AttrValue) {
    ("axis", AttrValue::Int(axis as i64))
}

/// A term, or a number that takes the element type of the term beside it.
pub trait Operand<'r> {
    fn beside(self, other: Term<'r>) -> Term<'r>;
}

impl<'r> Operand<'r> for Term<'r> {
    fn beside(self, _: Term<'r>) -> Term<'r> {
        self
    }
}

impl<'r> Operand<'r> for i64 {
    fn beside(self, other: Term<'r>) -> Term<'r> {
        other.recipe.number(self, other.dtype())
    }
}

impl<'r> Operand<'r> for f64 {
    fn beside(self, other: Term<'r>) -> Term<'r> {
        other.recipe.constant(other.dtype(), &[], [Scalar::Float(self)])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal),*) => {$(
        impl<'r, T: Operand<'r>> std::ops::$trait<T> for Term<'r> {
            type Output = Term<'r>;
            fn $method(self, other: T) -> Term<'r> {
                self.with($name, other)
            }
        }
    )*};
}

operators!(Add add "add", Sub sub "subtract", Mul mul "multiply", Div div "divide");

impl<'r> Term<'r> {
    fn value(self) -> Value {
        self.recipe.0.values.borrow()[self.at].clone()
    }

    fn as_constant(self) -> Option<Tensor> {
        if let [Held::Constant(tensor)] = &self.value().tensors[..] { Some(tensor.clone()) } else { None }
    }

    pub fn dtype(self) -> DType {
        self.value().ty.as_tensor().map_or(DType::BOOL, |ty| ty.dtype)
    }

    pub fn shape(self) -> Arc<[Dim]> {
        self.value().ty.as_tensor().map_or_else(Arc::default, |ty| ty.shape.clone())
    }

    pub fn fields(self) -> Vec<Term<'r>> {
        let Value { ty, tensors, origin } = self.value();
        let field =
            |(ty, held): (&Type, Held)| self.recipe.add(Ok(Value { ty: ty.clone(), tensors: vec![held], origin }));
        ty.parts().zip(tensors).map(field).collect()
    }

    pub fn apply(self, name: &str, attrs: &[(&str, AttrValue)]) -> Term<'r> {
        self.recipe.call(name, &[self], attrs)
    }

    pub fn with(self, name: &str, other: impl Operand<'r>) -> Term<'r> {
        self.recipe.call(name, &[self, other.beside(self)], &[])
    }

    pub fn cast(self, dtype: DType) -> Term<'r> {
        if self.dtype() == dtype { self } else { self.apply("cast", &[("dtype", text(dtype))]) }
    }

    /// Has `other` wherever `condition` holds.
    pub fn except(self, condition: Term<'r>, other: impl Operand<'r>) -> Term<'r> {
        self.recipe.call("where", &[condition, other.beside(self), self], &[])
    }

    pub fn clamp(self, least: impl Operand<'r>, most: impl Operand<'r>) -> Term<'r> {
        self.with("minimum", most).with("maximum", least)
    }

    pub fn reshape(self, codes: &[i64]) -> Term<'r> {
        self.apply("reshape", &[("newshape", ints(codes.iter().copied()))])
    }

    /// A vector, made to broadcast along `axis` of a tensor with `rank` axes.
    pub fn lying_along(self, axis: usize, rank: usize) -> Term<'r> {
        let after = AttrValue::Int(rank.saturating_sub(axis + 1) as i64);
        self.apply("expand_dims", &[along(1), ("num_newaxis", after)])
    }

    /// The slices at these positions along `axis`. A position that is outside it stands for the nearest end.
    pub fn take(self, positions: Term<'r>, axis: usize) -> Term<'r> {
        self.recipe.call("take", &[self, positions], &[along(axis)])
    }

    /// One element of a vector.
    pub fn item(self, position: usize) -> Term<'r> {
        self.take(self.recipe.number(position as i64, DType::INT32), 0)
    }

    /// The `int32` vector 0, 1, 2 and so on, which is as long as `axis`.
    pub fn positions(self, axis: usize) -> Term<'r> {
        self.apply("irc.positions", &[along(axis)])
    }

    /// Its shape, as a vector of `int64`.
    pub fn sizes(self) -> Term<'r> {
        match self.shape().iter().map(Dim::known).collect::<Option<Vec<i64>>>() {
            Some(sizes) => self.recipe.vector(&sizes),
            None => self.apply("shape_of", &[("dtype", text(DType::INT64))]),
        }
    }

    /// The `int64` size of one axis.
    pub fn size(self, axis: usize) -> Term<'r> {
        let known = self.shape().get(axis).and_then(Dim::known);
        known.map_or_else(|| self.sizes().item(axis), |size| self.recipe.number(size, DType::INT64))
    }

    /// The same tensor, computed once however often it is read.
    pub fn kept(self) -> Term<'r> {
        let (value, State { mode, error, .. }) = (self.value(), self.recipe.0);
        let (Mode::Backend(backend), &[Held::Made(number)], false) =
            (mode, &value.tensors[..], error.borrow().is_some())
        else {
            return self;
        };
        let tensors = vec![Held::Made(backend.borrow_mut().keep(number))];
        self.recipe.add(Ok(Value { tensors, ..value }))
    }

    /// The same memory, in the shape that the `int64` vector `sizes` holds. `known` has an item for each size: the number
    /// that it must be, or -1.
    pub fn viewed(self, sizes: Term<'r>, known: &[i64]) -> Term<'r> {
        let recipe = self.recipe;
        recipe.0.reads_sizes.set(true);
        let mut sizes = sizes.unless(sizes.with("less", 0), "is given a negative size");
        if known.iter().any(|&size| size > 0) {
            let known = recipe.vector(known);
            let differs = known.with("greater", 0).with("logical_and", sizes.with("not_equal", known));
            sizes = sizes.unless(differs, "is given a size other than the one in its attribute");
        }
        if let (Mode::Tensors, Some(sizes)) = (&recipe.0.mode, sizes.as_constant()) {
            let shape = ints(sizes.elements::<i64>().iter().copied());
            return self.apply("reshape", &[("newshape", shape), ("allowzero", AttrValue::Bool(true))]);
        }
        recipe.call("vm.sized", &[self, sizes], &[("newshape", ints(known.iter().copied()))])
    }

    /// The same value, or an error if any element of `fails` is true. `predicate` follows the operator's name in it.
    /// The virtual machine makes the test, so it is for a recipe that has [`Term::viewed`] in it.
    pub fn unless(self, fails: Term<'r>, predicate: &str) -> Term<'r> {
        let (fails, error) = (fails.apply("any", &[]), self.recipe.invalid(&[], predicate));
        match (fails.as_constant().map(|flag| flag.get(0) != Scalar::Int(0)), &self.recipe.0.mode) {
            (Some(false), _) => self,
            (Some(true), Mode::Tensors) => self.recipe.add(Err(error)),
            _ => {
                let attrs = [("code", text(error.code.name())), ("message", text(error.message))];
                self.recipe.call("vm.check", &[self, fails], &attrs)
            }
        }
    }
}
