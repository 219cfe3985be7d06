//! Relax's types: whether two can be those of one value, what two have in common, and their symbolic sizes.

use super::ir::*;
use crate::base::DType;
use crate::relay::ty::{Dim, Size, TensorType};
use crate::tir::ir::{self as tir, Expr, ExprKind};
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::{any_part, uses_var};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The value that each symbol of a signature has in one call.
pub type Symbols = FxHashMap<tir::Var, Expr>;

pub fn size(value: i128) -> Expr {
    Expr::int(value, DType::INT64)
}

/// Whether two sizes are equal, if that is certain.
pub fn are_equal(a: &Expr, b: &Expr) -> Option<bool> {
    if a == b { Some(true) } else { (Size::of_expr(a) - Size::of_expr(b)).known().map(|difference| difference == 0) }
}

pub fn dim_of(size: &Expr) -> Dim {
    size.as_int().and_then(|size| i64::try_from(size).ok()).map_or_else(|| Dim::Expr(size.clone()), Dim::from)
}

/// The expression of a dimension, unless it is not known or is only a choice that is made when the program runs.
pub fn expr_of(dim: &Dim) -> Option<Expr> {
    match dim {
        Dim::Known { size: known, .. } => Some(size((*known).into())),
        Dim::Expr(expr) if !any_part(expr, |part| matches!(part.kind, ExprKind::Select { .. })) => Some(expr.clone()),
        _ => None,
    }
}

impl Dims {
    pub fn rank(&self) -> Option<usize> {
        match self {
            Dims::Known(sizes) => Some(sizes.len()),
            Dims::Of(shape) if let Info::Shape(dims) = &shape.info => dims.rank(),
            Dims::Rank(rank) => Some(*rank),
            _ => None,
        }
    }

    pub fn known(&self) -> Option<&[Expr]> {
        match self {
            Dims::Known(sizes) => Some(sizes),
            Dims::Of(shape) if let Info::Shape(dims) = &shape.info => dims.known(),
            _ => None,
        }
    }

    /// All that it says but for its sizes.
    pub fn erased(&self) -> Dims {
        self.rank().map_or(Dims::Unknown, |rank| if rank == 0 { Dims::Known(Vec::new()) } else { Dims::Rank(rank) })
    }

    pub fn of_graph(dims: &[Dim]) -> Dims {
        dims.iter().map(expr_of).collect::<Option<_>>().map_or(Dims::Rank(dims.len()), Dims::Known)
    }

    pub fn for_graph(&self) -> Option<Vec<Dim>> {
        Some(self.known().map_or(vec![Dim::Any; self.rank()?], |sizes| sizes.iter().map(dim_of).collect()))
    }

    fn conflicts(&self, other: &Dims) -> bool {
        let mut sizes = self.known().into_iter().flatten().zip(other.known().into_iter().flatten());
        self.rank().zip(other.rank()).is_some_and(|(a, b)| a != b) || sizes.any(|(a, b)| are_equal(a, b) == Some(false))
    }

    /// Whether whatever has `other` has these too.
    fn covers(&self, other: &Dims) -> bool {
        match (self, self.known(), other.known()) {
            (Dims::Of(a), ..) if matches!(other, Dims::Of(b) if a == b) => true,
            (_, Some(a), Some(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b) == Some(true)),
            (Dims::Rank(rank), ..) => other.rank() == Some(*rank),
            (own, ..) => matches!(own, Dims::Unknown),
        }
    }

    fn either(&self, other: &Dims) -> Dims {
        [self.clone(), self.erased()].into_iter().find(|own| own.covers(other)).unwrap_or_default()
    }
}

impl Info {
    pub fn unit() -> Info {
        Info::Tuple(Vec::new())
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Info::Tuple(fields) if fields.is_empty())
    }

    pub fn tensor(dims: Dims, dtype: DType) -> Info {
        Info::Tensor(TensorInfo { dims, dtype: Some(dtype), device: None })
    }

    pub fn of_graph(ty: &TensorType) -> Info {
        Info::tensor(Dims::of_graph(&ty.shape), ty.dtype)
    }

    /// One type for a list of them: the only one, or else their tuple.
    pub fn of_list(infos: &[Info]) -> Info {
        if let [only] = infos { only.clone() } else { Info::Tuple(infos.to_vec()) }
    }

    pub fn dims(&self) -> Option<&Dims> {
        if let Info::Shape(dims) | Info::Tensor(TensorInfo { dims, .. }) = self { Some(dims) } else { None }
    }

    /// The types inside its tuples, at any depth. A type that is no tuple is its own only leaf.
    pub fn leaves(&self) -> Vec<&Info> {
        if let Info::Tuple(fields) = self { fields.iter().flat_map(Info::leaves).collect() } else { vec![self] }
    }

    /// How many types it is made of, and how deeply they nest.
    pub fn extent(&self) -> (usize, usize) {
        let parts: Vec<&Info> = match self {
            Info::Tuple(fields) => fields.iter().collect(),
            Info::Function(Some(signature)) => signature.params.iter().chain([&signature.result]).collect(),
            _ => Vec::new(),
        };
        parts.into_iter().map(Info::extent).fold((1, 1), |(count, depth), own| (count + own.0, depth.max(own.1 + 1)))
    }

    /// The same type, with `change` applied to each of its leaves.
    pub fn map(&self, change: &mut dyn FnMut(&Info) -> Info) -> Info {
        match self {
            Info::Tuple(fields) => Info::Tuple(fields.iter().map(|field| field.map(change)).collect()),
            leaf => change(leaf),
        }
    }

    pub fn map_dims(&self, change: &mut dyn FnMut(&Dims) -> Dims) -> Info {
        self.map(&mut |leaf| match leaf {
            Info::Shape(dims) => Info::Shape(change(dims)),
            Info::Tensor(tensor) => Info::Tensor(TensorInfo { dims: change(&tensor.dims), ..tensor.clone() }),
            other => other.clone(),
        })
    }

    /// Its sizes, in order.
    pub fn sizes(&self) -> Vec<&Expr> {
        let own = self.leaves().into_iter().filter_map(|leaf| match leaf.dims()? {
            Dims::Known(sizes) => Some(sizes),
            _ => None,
        });
        own.flatten().collect()
    }

    /// What can be said of it where only the symbols and the variables that `is_known` takes are in scope.
    pub fn within(&self, is_known: &dyn Fn(&tir::Var) -> bool, has_var: &dyn Fn(&Var) -> bool) -> Info {
        self.map_dims(&mut |dims| match (dims, dims.known()) {
            (Dims::Of(shape), _) if has_var(shape) => dims.clone(),
            (_, Some(sizes)) if !sizes.iter().any(|size| uses_var(size, |var| !is_known(var))) => {
                Dims::Known(sizes.to_vec())
            }
            _ => dims.erased(),
        })
    }

    /// Whether no value can have both types.
    pub fn conflicts(&self, other: &Info) -> bool {
        match (self, other) {
            (Info::Any, _) | (_, Info::Any) => false,
            (Info::Prim(a), Info::Prim(b)) => a != b,
            (Info::Shape(a), Info::Shape(b)) => a.conflicts(b),
            (Info::Tensor(a), Info::Tensor(b)) => {
                a.dims.conflicts(&b.dims) || a.dtype.zip(b.dtype).is_some_and(|(a, b)| a != b)
            }
            (Info::Tuple(a), Info::Tuple(b)) => a.len() != b.len() || a.iter().zip(b).any(|(a, b)| a.conflicts(b)),
            (Info::Function(Some(a)), Info::Function(Some(b))) => a.params.len() != b.params.len(),
            _ => std::mem::discriminant(self) != std::mem::discriminant(other),
        }
    }

    /// Whether every value of the type `other` has this type too.
    pub fn covers(&self, other: &Info) -> bool {
        match (self, other) {
            (Info::Any, _) | (Info::Str, Info::Str) | (Info::Function(_), Info::Function(_)) => true,
            (Info::Prim(a), Info::Prim(b)) => a == b,
            (Info::Shape(a), Info::Shape(b)) => a.covers(b),
            (Info::Tensor(a), Info::Tensor(b)) => {
                a.dims.covers(&b.dims)
                    && (a.dtype.is_none() || a.dtype == b.dtype)
                    && (a.device.is_none() || a.device == b.device)
            }
            (Info::Tuple(a), Info::Tuple(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.covers(b)),
            _ => false,
        }
    }

    /// The most that is true of the values of both types.
    pub fn either(&self, other: &Info) -> Info {
        match (self, other) {
            (Info::Shape(a), Info::Shape(b)) => Info::Shape(a.either(b)),
            (Info::Tensor(a), Info::Tensor(b)) => Info::Tensor(TensorInfo {
                dims: a.dims.either(&b.dims),
                dtype: a.dtype.filter(|_| a.dtype == b.dtype),
                device: a.device.clone().filter(|_| a.device == b.device),
            }),
            (Info::Tuple(a), Info::Tuple(b)) if a.len() == b.len() => {
                Info::Tuple(a.iter().zip(b).map(|(a, b)| a.either(b)).collect())
            }
            _ if self.covers(other) => self.clone(),
            _ => Info::Any,
        }
    }

    /// Gives each symbol that stands alone in it the size that `given` has there, unless the symbol has one already.
    pub fn bind(&self, given: &Info, symbols: &mut Symbols) {
        match (self, given) {
            (Info::Tuple(own), Info::Tuple(given)) => {
                own.iter().zip(given).for_each(|(own, given)| own.bind(given, symbols))
            }
            _ => {
                let [own, given] = [self, given].map(|info| info.dims().and_then(Dims::known).unwrap_or_default());
                for (own, given) in own.iter().zip(given) {
                    let var = if let ExprKind::Cast(inner) = &own.kind { inner.as_var() } else { own.as_var() };
                    var.into_iter().for_each(|var| _ = symbols.entry(var.clone()).or_insert_with(|| given.clone()));
                }
            }
        }
    }

    /// The same type in terms of the values of its symbols. A size with any other symbol in it is not known, unless
    /// `is_shared` takes that symbol.
    pub fn substituted(&self, symbols: &Symbols, is_shared: &dyn Fn(&tir::Var) -> bool) -> Info {
        let mut values = Substitution::default();
        symbols
            .iter()
            .for_each(|(var, value)| values.insert(var.clone(), crate::tir::build::cast(value.clone(), var.dtype())));
        let mut each = |size: &Expr| match size.as_var().and_then(|var| symbols.get(var)) {
            Some(value) => Some(value.clone()),
            None if uses_var(size, |var| !symbols.contains_key(var) && !is_shared(var)) => None,
            None => expr_of(&Dim::from(&Size::of_expr(&values.expr(size)))),
        };
        self.map_dims(&mut |dims| {
            dims.known()
                .and_then(|sizes| sizes.iter().map(&mut each).collect())
                .map_or_else(|| dims.erased(), Dims::Known)
        })
    }
}

impl Signature {
    /// That of a TIR function. It is none if that no longer says what it takes.
    pub fn of_kernel(function: &tir::Function) -> Option<Arc<Signature>> {
        let info = |param: &tir::Param| match &param.buffer {
            Some(buffer) if buffer.dtype.is_scalar() => {
                let sizes = buffer.shape.iter().map(|size| crate::tir::build::cast(size.clone(), DType::INT64));
                Info::tensor(Dims::Known(sizes.collect()), buffer.dtype)
            }
            None if param.var.dtype().is_number() => Info::Prim(param.var.dtype()),
            _ => Info::Any,
        };
        let symbols = function.params.iter().map(|param| param.buffer.is_none().then(|| param.var.clone())).collect();
        let result = function.returns.as_ref().map_or(Info::unit(), |ty| Info::Prim(ty.dtype()));
        let is_lowered = crate::tir::analysis::signature::is_lowered(function);
        (!is_lowered).then(|| {
            Arc::new(Signature { params: function.params.iter().map(info).collect(), symbols, result, is_pure: false })
        })
    }

    /// The values of its symbols in a call. Each argument comes with its value if it is a number.
    pub fn bound(&self, args: &[(Info, Option<Expr>)]) -> Symbols {
        let mut symbols = Symbols::default();
        for ((param, symbol), (info, value)) in self.params.iter().zip(&self.symbols).zip(args) {
            param.bind(info, &mut symbols);
            symbol
                .clone()
                .zip(value.clone())
                .into_iter()
                .for_each(|(var, value)| _ = symbols.entry(var).or_insert(value));
        }
        symbols
    }
}

impl Function {
    pub fn signature(&self) -> Arc<Signature> {
        let params = self.params.iter().map(|param| param.info.clone()).collect();
        Arc::new(Signature {
            params,
            symbols: self.symbols.clone(),
            result: self.result.clone(),
            is_pure: self.is_pure,
        })
    }
}
