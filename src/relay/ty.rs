//! Types. Their `Display` is Relay's own spelling, with a symbolic dimension under its name.

pub use crate::tir::size::{Condition, Size};

use crate::base::{DType, Tensor};
use crate::tir::ir::Expr;
use std::fmt;
use std::sync::Arc;

pub type Name = Arc<str>;

/// The size of one dimension. Two are equal if they are the same number, the same symbol, the same expression,
/// or both `?`.
#[derive(Clone, Debug)]
#[rustfmt::skip]
pub enum Dim {
    /// A number. If it is `wide`, TVM holds it in 64 bits and prints it as `4i64`, but it is the same size.
    Known { size: i64, wide: bool },
    /// `?`: known only when the program runs.
    Any,
    /// Known only when the program runs, and the same wherever it appears.
    Symbol(Arc<Symbol>),
    /// An open [`Size`], such as `n * 2`. When a group is lowered, each open dimension of its arguments becomes a
    /// size variable, and the type relations give expressions of those. Relay's text can only write one as `?`.
    Expr(Expr),
}

#[derive(Debug)]
pub struct Symbol {
    pub name: Name,
    pub dtype: DType,
    /// Whether it is TVM's `SizeVar`, as opposed to its `Var`.
    pub is_size: bool,
    /// Whether every dimension with it is certain to have one size in a run. Relay's text does not promise that.
    pub is_exact: bool,
}

impl Dim {
    pub fn known(&self) -> Option<i64> {
        if let Dim::Known { size, .. } = self { Some(*size) } else { None }
    }

    /// Its value, unless it is `?` or a symbol, which nothing can be computed from.
    pub fn size(&self) -> Option<Size> {
        match self {
            Dim::Known { size, .. } => Some(Size::Known((*size).into())),
            Dim::Expr(expr) => Some(Size::Open(expr.clone())),
            Dim::Any | Dim::Symbol(_) => None,
        }
    }

    /// Whether the two can turn out to be the same size.
    pub fn may_equal(&self, other: &Dim) -> bool {
        self.known().zip(other.known()).is_none_or(|(a, b)| a == b)
    }
}

impl From<i64> for Dim {
    fn from(size: i64) -> Dim {
        Dim::Known { size, wide: size > i32::MAX.into() }
    }
}

/// A known size must fit in 64 bits.
impl From<&Size> for Dim {
    fn from(size: &Size) -> Dim {
        match size {
            Size::Known(size) => Dim::from(*size as i64),
            Size::Open(expr) => Dim::Expr(expr.clone()),
        }
    }
}

impl PartialEq for Dim {
    fn eq(&self, other: &Dim) -> bool {
        match (self, other) {
            (Dim::Known { size: a, .. }, Dim::Known { size: b, .. }) => a == b,
            (Dim::Symbol(a), Dim::Symbol(b)) => Arc::ptr_eq(a, b),
            (Dim::Expr(a), Dim::Expr(b)) => a == b,
            (a, b) => matches!((a, b), (Dim::Any, Dim::Any)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    pub shape: Arc<[Dim]>,
    pub dtype: DType,
}

impl TensorType {
    /// The most dimensions that a tensor has.
    pub const MAX_RANK: usize = 64;

    pub fn new(shape: impl IntoIterator<Item = Dim>, dtype: DType) -> TensorType {
        TensorType { shape: shape.into_iter().collect(), dtype }
    }

    /// Whether one tensor can have both types, for some choice of the sizes that they leave open.
    pub fn may_equal(&self, other: &TensorType) -> bool {
        self.dtype == other.dtype
            && self.shape.len() == other.shape.len()
            && self.shape.iter().zip(other.shape.iter()).all(|(a, b)| a.may_equal(b))
    }

    pub fn of(tensor: &Tensor) -> TensorType {
        TensorType::new(tensor.shape().iter().map(|&size| Dim::from(size as i64)), tensor.dtype())
    }

    /// The sizes, if all are known.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.known()?.try_into().ok()).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Tensor(TensorType),
    Tuple(Arc<[Type]>),
    Function(Arc<FunctionType>),
    Ref(Arc<Type>),
    /// A data type of the module, with its arguments.
    Data(Name, Arc<[Type]>),
    /// A type parameter of the enclosing function or data type.
    Param(Name),
    /// Not inferred yet. Operators never see one.
    Unknown(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionType {
    pub type_params: Vec<Name>,
    pub params: Vec<Type>,
    pub result: Type,
}

impl Type {
    pub fn unit() -> Type {
        Type::Tuple(Arc::default())
    }

    pub fn scalar(dtype: DType) -> Type {
        TensorType::new([], dtype).into()
    }

    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Type::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Type> {
        let (list, last): (&[Type], _) = match self {
            Type::Tuple(fields) | Type::Data(_, fields) => (fields, None),
            Type::Function(function) => (&function.params, Some(&function.result)),
            Type::Ref(inner) => (&[], Some(&**inner)),
            Type::Tensor(_) | Type::Param(_) | Type::Unknown(_) => (&[], None),
        };
        list.iter().chain(last)
    }

    /// The same kind of type, with each of its parts changed.
    pub fn map_parts<E>(&self, mut change: impl FnMut(&Type) -> Result<Type, E>) -> Result<Type, E> {
        Ok(match self {
            Type::Tuple(fields) => Type::Tuple(fields.iter().map(change).collect::<Result<_, E>>()?),
            Type::Data(name, args) => Type::Data(name.clone(), args.iter().map(change).collect::<Result<_, E>>()?),
            Type::Ref(inner) => Type::Ref(Arc::new(change(inner)?)),
            Type::Function(function) => Type::Function(Arc::new(FunctionType {
                type_params: function.type_params.clone(),
                params: function.params.iter().map(&mut change).collect::<Result<_, E>>()?,
                result: change(&function.result)?,
            })),
            Type::Tensor(_) | Type::Param(_) | Type::Unknown(_) => self.clone(),
        })
    }

    /// The same type, with each part for which `replace` gives another type replaced by that.
    pub fn replacing(&self, replace: &mut impl FnMut(&Type) -> Option<Type>) -> Type {
        replace(self).unwrap_or_else(|| {
            let Ok(ty) = self.map_parts(|part| Ok::<_, std::convert::Infallible>(part.replacing(replace)));
            ty
        })
    }

    /// The same type, with each dimension of its tensors changed.
    pub fn map_dims(&self, change: &mut impl FnMut(&Dim) -> Dim) -> Type {
        self.replacing(&mut |ty| {
            ty.as_tensor().map(|tensor| TensorType::new(tensor.shape.iter().map(&mut *change), tensor.dtype).into())
        })
    }

    /// The same type, with `args` in place of the type parameters `names`.
    pub fn with_args(&self, names: &[Name], args: &[Type]) -> Type {
        self.replacing(&mut |ty| match ty {
            Type::Param(name) => names.iter().position(|known| known == name).map(|at| args[at].clone()),
            _ => None,
        })
    }

    /// Whether every size of every tensor in it is known.
    pub fn is_static(&self) -> bool {
        self.as_tensor().map_or_else(|| self.parts().all(Type::is_static), |tensor| tensor.sizes().is_some())
    }

    pub fn first_unknown(&self) -> Option<u32> {
        if let Type::Unknown(unknown) = self { Some(*unknown) } else { self.parts().find_map(Type::first_unknown) }
    }

    /// The type of a value that has one of these two types, which must unify. It has `?` wherever their sizes differ.
    pub fn either(&self, other: &Type) -> Type {
        match (self, other) {
            (Type::Tensor(a), Type::Tensor(b)) if a != b => TensorType::new(
                a.shape.iter().zip(b.shape.iter()).map(|(a, b)| if a == b { a.clone() } else { Dim::Any }),
                a.dtype,
            )
            .into(),
            (Type::Tuple(a), Type::Tuple(b)) => Type::Tuple(a.iter().zip(b.iter()).map(|(a, b)| a.either(b)).collect()),
            _ => self.clone(),
        }
    }

    /// Writes the type, with `symbol` for the text of each symbolic dimension.
    pub fn write(&self, out: &mut dyn fmt::Write, symbol: &mut dyn FnMut(&Arc<Symbol>) -> String) -> fmt::Result {
        let mut list = |out: &mut dyn fmt::Write, open: &str, items: &[Type], close: &str| {
            out.write_str(open)?;
            for (index, item) in items.iter().enumerate() {
                out.write_str(if index == 0 { "" } else { ", " })?;
                item.write(out, symbol)?;
            }
            out.write_str(close)
        };
        match self {
            Type::Tensor(tensor) if tensor.shape.is_empty() => write!(out, "{}", tensor.dtype),
            Type::Tensor(tensor) => {
                for (index, dim) in tensor.shape.iter().enumerate() {
                    out.write_str(if index == 0 { "Tensor[(" } else { ", " })?;
                    match dim {
                        Dim::Symbol(named) => out.write_str(&symbol(named))?,
                        _ => write!(out, "{dim}")?,
                    }
                }
                write!(out, "), {}]", tensor.dtype)
            }
            Type::Tuple(fields) => list(out, "(", fields, if fields.len() == 1 { ",)" } else { ")" }),
            Type::Function(function) => {
                out.write_str("fn ")?;
                if !function.type_params.is_empty() {
                    write!(out, "[{}]", function.type_params.join(", "))?;
                }
                list(out, "(", &function.params, ") -> ")?;
                function.result.write(out, symbol)
            }
            Type::Ref(inner) => list(out, "ref(", std::slice::from_ref(inner), ")"),
            Type::Data(name, args) => list(out, &format!("{name}["), args, "]"),
            Type::Param(name) => out.write_str(name),
            Type::Unknown(_) => out.write_str("_"),
        }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Type {
        Type::Tensor(tensor)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Dim::Known { size, wide } => write!(f, "{size}{}", if *wide { "i64" } else { "" }),
            Dim::Any | Dim::Expr(_) => f.write_str("?"),
            Dim::Symbol(symbol) => f.write_str(&symbol.name),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, &mut |symbol| symbol.name.to_string())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Type::from(self.clone()).fmt(f)
    }
}
