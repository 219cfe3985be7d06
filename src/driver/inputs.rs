//! The tensors that are given for a run, and matching them with a function's parameters.

use super::Input;
use super::sample::stand_in;
use crate::base::names::identifier;
use crate::base::ndarray::Entry;
use crate::base::scalar::Scalar;
use crate::base::text::{listed, nearest};
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::interp::relay::{Value, assemble};
use crate::interp::tir::{complete, name_of};
use crate::relay::ir::{Def, Node};
use crate::relay::ty::{Dim, TensorType};
use crate::runtime::random::{Maker, Spread};
use crate::tir::ir::{Function, Param};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// What the user gave for one name.
#[derive(Clone)]
enum Given {
    Tensor(Tensor),
    /// It takes its type from the parameter.
    Number(Scalar),
    /// An entry of a file, with why its type cannot be read. It matters only if a parameter has its name.
    Unreadable(String),
}

#[derive(Clone, Default)]
pub struct Inputs {
    given: IndexMap<String, Given>,
    /// The size that each symbolic dimension has been given, and by which input.
    symbols: Vec<(Arc<crate::relay::ty::Symbol>, usize, String)>,
    /// For the inputs that are not given.
    pub maker: Option<Maker>,
}

fn mismatch(name: &str, ty: &TensorType, span: Span, given: String) -> Diagnostic {
    Diagnostic::error(Code::TypeMismatch, span, format!("`{name}` must be `{ty}`, but {given}"))
}

/// A tensor of one number, in the type of a parameter.
pub(super) fn number(name: &str, ty: &TensorType, span: Span, value: Scalar) -> Result<Tensor, Diagnostic> {
    let wrong = |given: String| mismatch(name, ty, span, given);
    match value {
        Scalar::Float(value) if !ty.dtype.is_float() => Err(wrong(format!("it is given {value}"))),
        Scalar::Int(value) if ty.dtype.is_integer() && !ty.dtype.int_range().contains(&value) => {
            Err(wrong(format!("it is given {value}")))
        }
        _ => Tensor::from_scalars(ty.dtype, Vec::new(), [value]).map_err(wrong),
    }
}

impl Inputs {
    /// Adds the entries of a file. A later tensor of the same name replaces an earlier one.
    pub fn add_tensors(&mut self, entries: impl IntoIterator<Item = (String, Entry)>) {
        self.given.extend(
            entries.into_iter().map(|(name, entry)| (name, entry.map_or_else(Given::Unreadable, Given::Tensor))),
        );
    }

    /// It takes its type from its parameter.
    pub fn add_number(&mut self, name: String, number: Scalar) {
        self.given.insert(name, Given::Number(number));
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Gives a tensor the name of the parameter that its own becomes in print. TVM prints the variable `0.weight` as
    /// `%v0.weight`, or as the buffer `v0_weight`, and saves its value under the name that it had.
    pub fn rename_for(&mut self, params: &[Input]) {
        let names: FxHashSet<&str> = params.iter().map(|param| &*param.name).collect();
        let mut free: FxHashSet<&str> = names.iter().copied().filter(|name| !self.given.contains_key(*name)).collect();
        let renamed = |(name, given): (String, Given)| {
            let start = if name.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "v" };
            let plain = name.replace(|letter: char| !letter.is_alphanumeric(), "_");
            let spellings =
                [format!("{start}{name}"), identifier(&name).into(), format!("{start}{plain}"), format!("_{plain}")];
            let printed = spellings.into_iter().find(|spelling| !names.contains(&*name) && free.remove(&**spelling));
            (printed.unwrap_or(name), given)
        };
        self.given = std::mem::take(&mut self.given).into_iter().map(renamed).collect();
    }

    /// The tensors that are given for `params` and fit them.
    pub fn fitting(&self, params: &[Input]) -> super::Given {
        let mut rest = self.clone();
        params
            .iter()
            .filter_map(|Input { name, ty, span }| Some((name.clone(), rest.take(name, ty, *span).ok()??)))
            .collect()
    }

    /// The tensor for a parameter that is declared at `span`, if one was given.
    pub fn take(&mut self, name: &str, ty: &TensorType, span: Span) -> Result<Option<Tensor>, Diagnostic> {
        let tensor = match self.given.swap_remove(name) {
            None => return Ok(None),
            Some(Given::Tensor(tensor)) => tensor,
            Some(Given::Unreadable(why)) => {
                return Err(mismatch(name, ty, span, format!("the one given cannot be read: {why}")));
            }
            Some(Given::Number(value)) => number(name, ty, span, value)?,
        };
        self.admit(name, ty, span, tensor.dtype(), tensor.shape()).map(|()| Some(tensor))
    }

    /// Fails unless such a tensor fits a parameter, and the symbolic sizes that earlier ones have given.
    pub fn admit(
        &mut self,
        name: &str,
        ty: &TensorType,
        span: Span,
        dtype: DType,
        shape: &[usize],
    ) -> Result<(), Diagnostic> {
        let wrong = |more: &str| {
            let found = TensorType::new(shape.iter().map(|&size| Dim::from(size as i64)), dtype);
            Err(mismatch(name, ty, span, format!("the one given is `{found}`{more}")))
        };
        let fits = |(dim, &size): (&Dim, &usize)| dim.may_equal(&Dim::from(size as i64));
        if dtype != ty.dtype || shape.len() != ty.shape.len() || !ty.shape.iter().zip(shape).all(fits) {
            return wrong("");
        }
        for (dim, &size) in ty.shape.iter().zip(shape) {
            if let Some((first, by)) = self.size_of(dim, size, name).filter(|(first, _)| *first != size) {
                return wrong(&format!(", and `{by}` has made `{dim}` {first}"));
            }
        }
        Ok(())
    }

    /// The size of a symbolic dimension, and the input that gave it. The first to ask gives `size`.
    fn size_of(&mut self, dim: &Dim, size: usize, input: &str) -> Option<(usize, String)> {
        let Dim::Symbol(symbol) = dim else { return None };
        if !self.symbols.iter().any(|(known, ..)| Arc::ptr_eq(known, symbol)) {
            self.symbols.push((symbol.clone(), size, input.to_owned()));
        }
        self.symbols.iter().find(|(known, ..)| Arc::ptr_eq(known, symbol)).map(|(_, size, by)| (*size, by.clone()))
    }

    fn random(&mut self, name: &str, ty: &TensorType, span: Span) -> Result<Tensor, Diagnostic> {
        let size =
            |axis: usize| self.maker.as_ref().map_or(crate::runtime::random::OPEN_SIZE, |maker| maker.size(name, axis));
        let sizes: Vec<usize> = (0..ty.shape.len()).map(size).collect();
        let size = |(dim, open): (&Dim, usize)| match dim.known() {
            Some(size) => size as usize,
            None => self.size_of(dim, open, name).map_or(open, |(size, _)| size),
        };
        let shape = ty.shape.iter().zip(sizes).map(size).collect();
        let maker = self.maker.get_or_insert_with(|| Maker::new(0, Spread::Small));
        maker.tensor(name, ty.dtype, shape).map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
    }

    /// An error about the names that no parameter took, if there are any. `params` are theirs.
    pub fn leftovers(&self, function: &str, params: &[String], span: Span) -> Option<Diagnostic> {
        let unused = self.given.iter().filter(|(_, given)| !matches!(given, Given::Unreadable(_)));
        let unused: Vec<&String> = unused.map(|(name, _)| name).collect();
        let first = *unused.first()?;
        let some = |names: Vec<&String>| {
            if names.len() > 8 {
                format!(
                    "{} and {} more",
                    names[..6].iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", "),
                    names.len() - 6
                )
            } else {
                listed(names, "and")
            }
        };
        let error =
            Diagnostic::error(Code::UndefinedName, span, format!("`{function}` has no parameter for {}", some(unused)));
        Some(error.help(match nearest(first, params.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None if params.is_empty() => "it has none at all".to_owned(),
            None => format!("it has {}", some(params.iter().collect())),
        }))
    }

    /// A value for each parameter of a graph function.
    pub fn for_def(&mut self, def: &Def) -> Result<Vec<Value>, Vec<Diagnostic>> {
        let params = def.params().iter().map(|&param| &def.graph[param]);
        let all = |leaf: &mut dyn FnMut(&str, &TensorType, Span) -> Result<Tensor, Diagnostic>| {
            let value = |node: &Node| assemble(node.name(), &node.ty, node.span, leaf);
            params.clone().map(value).collect::<Result<Vec<Value>, _>>().map_err(|error| vec![error])
        };
        // The given ones come first, since they say what the symbolic sizes are.
        let (mut found, mut errors) = (indexmap::IndexMap::new(), Vec::new());
        all(&mut |name, ty, span| {
            found.insert(name.to_owned(), (self.take(name, ty, span).map_err(|error| errors.push(error)), span));
            stand_in(span)
        })?;
        errors.extend(self.leftovers(&format!("@{}", def.name), &found.keys().cloned().collect::<Vec<_>>(), def.span));
        let mut missing = found.iter().filter(|(_, (given, _))| matches!(given, Ok(None)) && self.maker.is_none());
        if let Some((name, (_, span))) = missing.next() {
            let others = Some(missing.count())
                .filter(|&others| others > 0)
                .map_or(String::new(), |others| format!(", or for {others} more"));
            let error = Diagnostic::error(Code::BadArgument, *span, format!("no value is given for `{name}`{others}"));
            errors.push(error.help(format!("add `--input {name}=FILE.npy`, `--inputs FILE.npz` or `--random-inputs`")));
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        all(&mut |name, ty, span| match &found[name].0 {
            Ok(Some(tensor)) => Ok(tensor.clone()),
            _ => self.random(name, ty, span),
        })
    }

    /// The tensor that is given or made up for each parameter. Symbolic sizes are checked when it runs.
    pub fn for_signature(&mut self, function: &Function) -> Result<Vec<Option<Tensor>>, Vec<Diagnostic>> {
        let mut errors = Vec::new();
        let given = |param: &Param| {
            let Input { name, ty, span } = Input::of_param(param);
            self.take(&name, &ty, span).map_err(|error| errors.push(error)).ok()?
        };
        let given: Vec<_> = function.params.iter().map(given).collect();
        let names: Vec<String> = function.params.iter().map(|param| name_of(param).to_string()).collect();
        errors.extend(self.leftovers(&function.name, &names, function.span));
        match &self.maker {
            _ if !errors.is_empty() => Err(errors),
            Some(maker) => complete(function, &given, Some(maker))
                .map(|all| all.into_iter().map(Some).collect())
                .map_err(|error| vec![error]),
            None => Ok(given),
        }
    }
}
