//! Tensors from files, flags and seeds, and matching them with a function's parameters.

use super::files::read_tensors;
use super::{Console, Failure};
use crate::base::names::identifier;
use crate::base::scalar::Scalar;
use crate::base::text::{listed, nearest};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::driver::{self, Input};
use crate::relay::ty::{Dim, TensorType};
use crate::runtime::random::{Maker, Spread};
use crate::runtime::tensor_file;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use std::path::PathBuf;
use std::sync::Arc;

/// What the user gave for one name.
#[derive(Clone)]
pub enum Given {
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

impl Inputs {
    /// A later tensor of the same name replaces an earlier one.
    pub fn from_files(paths: &[PathBuf], console: &Console) -> Result<Inputs, Failure> {
        let mut inputs = Inputs::default();
        for path in paths {
            let (format, tensors) = read_tensors(&console.resolve(path))?;
            if format == tensor_file::Format::Npy {
                return Err(Failure::usage(format!("`{}` holds one tensor with no name", path.display()))
                    .with_help(format!("write `--input NAME={}`", path.display())));
            }
            inputs.given.extend(
                tensors.into_iter().map(|(name, entry)| (name, entry.map_or_else(Given::Unreadable, Given::Tensor))),
            );
        }
        Ok(inputs)
    }

    /// Reads `NAME=FILE` or `NAME=NUMBER`.
    pub fn add(&mut self, flag: &str, console: &Console) -> Result<(), Failure> {
        let (name, value) = flag
            .split_once('=')
            .ok_or_else(|| format!("`{flag}` has no name: write `NAME=FILE.npy` or `NAME=NUMBER`"))?;
        let flag = value.to_lowercase().parse::<bool>().ok().map(Scalar::from);
        let given = match flag.or(value.parse().ok().map(Scalar::Int)).or(value.parse().ok().map(Scalar::Float)) {
            Some(number) => Given::Number(number),
            None => match <[_; 1]>::try_from(read_tensors(&console.resolve(value.as_ref()))?.1) {
                Ok([(_, entry)]) => entry.map_or_else(Given::Unreadable, Given::Tensor),
                Err(_) => {
                    return Err(Failure::usage(format!("`{value}` does not hold exactly one tensor"))
                        .with_help("`--inputs` takes a file of named tensors"));
                }
            },
        };
        self.given.insert(name.trim_start_matches('%').to_owned(), given);
        Ok(())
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
    pub fn fitting(&self, params: &[Input]) -> driver::Given {
        let mut rest = self.clone();
        params
            .iter()
            .filter_map(|Input { name, ty, span }| Some((name.clone(), rest.take(name, ty, *span).ok()??)))
            .collect()
    }

    /// The tensor for a parameter that is declared at `span`, if one was given.
    pub fn take(&mut self, name: &str, ty: &TensorType, span: Span) -> Result<Option<Tensor>, Diagnostic> {
        let wrong = |given: String| {
            Diagnostic::error(Code::TypeMismatch, span, format!("`{name}` must be `{ty}`, but {given}"))
        };
        let tensor = match self.given.swap_remove(name) {
            None => return Ok(None),
            Some(Given::Tensor(tensor)) => tensor,
            Some(Given::Unreadable(why)) => return Err(wrong(format!("the one given cannot be read: {why}"))),
            Some(Given::Number(Scalar::Float(value))) if !ty.dtype.is_float() => {
                return Err(wrong(format!("it is given {value}")));
            }
            Some(Given::Number(Scalar::Int(value)))
                if ty.dtype.is_integer() && !ty.dtype.int_range().contains(&value) =>
            {
                return Err(wrong(format!("it is given {value}")));
            }
            Some(Given::Number(value)) => Tensor::from_scalars(ty.dtype, Vec::new(), [value]).map_err(wrong)?,
        };
        let found = TensorType::of(&tensor);
        if found.dtype != ty.dtype
            || found.shape.len() != ty.shape.len()
            || !found.shape.iter().zip(ty.shape.iter()).all(|(a, b)| a.may_equal(b))
        {
            return Err(wrong(format!("the one given is `{found}`")));
        }
        for (dim, &size) in ty.shape.iter().zip(tensor.shape()) {
            if let Some((first, by)) = self.size_of(dim, size, name).filter(|(first, _)| *first != size) {
                return Err(wrong(format!("the one given is `{found}`, and `{by}` has made `{dim}` {first}")));
            }
        }
        Ok(Some(tensor))
    }

    /// The size of a symbolic dimension, and the input that gave it. The first to ask gives `size`.
    fn size_of(&mut self, dim: &Dim, size: usize, input: &str) -> Option<(usize, String)> {
        let Dim::Symbol(symbol) = dim else { return None };
        if !self.symbols.iter().any(|(known, ..)| Arc::ptr_eq(known, symbol)) {
            self.symbols.push((symbol.clone(), size, input.to_owned()));
        }
        self.symbols.iter().find(|(known, ..)| Arc::ptr_eq(known, symbol)).map(|(_, size, by)| (*size, by.clone()))
    }

    pub fn random(&mut self, name: &str, ty: &TensorType, seed: u64, span: Span) -> Result<Tensor, Diagnostic> {
        let size =
            |axis: usize| self.maker.as_ref().map_or(crate::runtime::random::OPEN_SIZE, |maker| maker.size(name, axis));
        let sizes: Vec<usize> = (0..ty.shape.len()).map(size).collect();
        let size = |(dim, open): (&Dim, usize)| match dim.known() {
            Some(size) => size as usize,
            None => self.size_of(dim, open, name).map_or(open, |(size, _)| size),
        };
        let shape = ty.shape.iter().zip(sizes).map(size).collect();
        let maker = self.maker.get_or_insert_with(|| Maker::new(seed, Spread::Small));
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
}

/// The failure for a function to run that is not among `names`.
pub fn no_function(wanted: &str, names: Vec<&str>) -> Failure {
    let others = format!("`--entry` takes {}", listed(names.iter().take(20), "or"));
    let help = nearest(wanted, names).map_or(others, |near| format!("did you mean `--entry {near}`?"));
    Failure::usage(format!("the module has no function `{wanted}`")).with_help(help)
}
