//! Sets of inputs on which to try a program: those that were given, and made-up ones that suit it.

mod relay_needs;
mod sizes;
mod tir_needs;

use super::Module;
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::interp::relay::{self, Value, assemble};
use crate::interp::tir;
use crate::relay::ir::Def;
use crate::relay::ty::{Dim, TensorType};
use crate::runtime::random::{Maker, Spread};
use crate::tir::analysis::signature::signature;
use crate::tir::ir::{Function, Module as TirModule, Param};
use rustc_hash::FxHashMap;

/// Tensors by the names of the parameters that take them.
pub type Given = FxHashMap<String, Tensor>;

/// Named tensors, in order.
pub type Results = Vec<(String, Tensor)>;

/// One tensor that a function takes. A field of a tuple `t` is named `t.0`.
pub struct Input {
    pub name: String,
    pub ty: TensorType,
    pub span: Span,
}

impl Input {
    /// Its symbolic sizes are left open, since they are checked when the function runs.
    pub fn of_param(param: &Param) -> Input {
        let span = param.buffer.as_ref().map_or(param.var.span, |buffer| buffer.span);
        Input { name: tir::name_of(param).to_string(), ty: crate::relay::kernels::tensor_type(param), span }
    }

    fn of_def(def: &Def) -> Vec<Input> {
        let mut all = Vec::new();
        for param in def.params().iter().map(|&param| &def.graph[param]) {
            add_leaves(param.name(), &param.ty, param.span, &mut all);
        }
        all
    }

    /// Those of the function `entry`.
    pub fn all(module: &Module, entry: &str) -> Vec<Input> {
        let function = || Some(signature(&module.tir.functions[position(module, entry)?]));
        let params = || function().map(|function| function.params.iter().map(Input::of_param).collect());
        module.def(entry).map(Input::of_def).or_else(params).unwrap_or_default()
    }
}

fn add_leaves(name: &str, ty: &crate::relay::ty::Type, span: Span, all: &mut Vec<Input>) {
    // A parameter that is no tensor is refused when the program runs.
    _ = assemble(name, ty, span, &mut |name, ty, span| {
        all.push(Input { name: name.to_owned(), ty: ty.clone(), span });
        stand_in(span)
    });
}

/// What a leaf gives [`assemble`] when only the walk over a type is wanted.
pub(super) fn stand_in(span: Span) -> Result<Tensor, Diagnostic> {
    Tensor::zeros(crate::base::DType::BOOL, Vec::new()).map_err(|why| too_large(why, span))
}

/// The shape that `maker` gives the input `name`.
pub(super) fn made_up_shape(maker: &Maker, name: &str, ty: &TensorType) -> Vec<usize> {
    let size = |(axis, dim): (usize, &Dim)| dim.known().map_or(maker.size(name, axis), |size| size as usize);
    ty.shape.iter().enumerate().map(size).collect()
}

fn too_large(why: String, span: Span) -> Diagnostic {
    Diagnostic::error(Code::LimitExceeded, span, why)
}

fn position(module: &Module, name: &str) -> Option<usize> {
    module.tir.functions.iter().position(|function| *function.name == *name)
}

/// The inputs of one run.
#[derive(Clone, Default)]
pub struct Sample {
    pub given: Given,
    /// For the rest. Without one, a buffer starts as zeros.
    pub maker: Option<Maker>,
}

impl Sample {
    /// `given`, and values that suit what `entry` does with its other inputs. With [`Spread::Wide`], the sizes that
    /// nothing fixes are large and unequal too, as far as the program allows.
    pub fn suited(module: &Module, entry: &str, given: Given, seed: u64, spread: Spread) -> Sample {
        if let Some(at) = position(module, entry) {
            return Sample::for_function(&module.tir, at, given, seed, spread);
        }
        let mut maker = Maker::new(seed, spread);
        if let Some(at) = module.defs.iter().position(|def| *def.name == *entry) {
            let typed = sizes::for_relay(module, at, &given, &mut maker);
            maker.needs = relay_needs::of(typed.as_ref().unwrap_or(module), at);
        }
        Sample { given, maker: Some(maker) }
    }

    /// Small values that suit `entry`, with one size for all that nothing fixes.
    pub fn with_sizes(module: &Module, entry: &str, seed: u64, size: usize) -> Sample {
        let mut sample = Sample::suited(module, entry, Given::default(), seed, Spread::Small);
        let Some(maker) = &mut sample.maker else { return sample };
        maker.sizes.values_mut().for_each(|own| *own = size);
        // An index must stay within the new size.
        maker.needs.values_mut().for_each(|needs| needs.below = needs.below.map(|below| below.min(size as _)));
        sample
    }

    /// As [`Sample::suited`], for the function at a position of a TIR module.
    pub fn for_function(module: &TirModule, entry: usize, given: Given, seed: u64, spread: Spread) -> Sample {
        let (mut maker, signature) = (Maker::new(seed, spread), signature(&module.functions[entry]));
        sizes::for_tir(module, entry, &signature, &given, &mut maker);
        Sample { given, maker: Some(maker) }
    }

    pub fn is_wide(&self) -> bool {
        self.maker.as_ref().is_some_and(|maker| maker.spread == Spread::Wide)
    }

    /// A tensor or nothing for each parameter of a TIR function.
    pub fn for_signature(&self, signature: &Function) -> Result<Vec<Option<Tensor>>, Diagnostic> {
        let given: Vec<_> =
            signature.params.iter().map(|param| self.given.get(&**tir::name_of(param)).cloned()).collect();
        let Some(maker) = &self.maker else { return Ok(given) };
        Ok(tir::complete(signature, &given, Some(maker))?.into_iter().map(Some).collect())
    }

    /// Each buffer of a TIR function as it starts. Its results have those too, whether it writes them or not.
    pub fn buffers(&self, module: &Module, entry: &str) -> Given {
        let Some(signature) = position(module, entry).map(|at| signature(&module.tir.functions[at])) else {
            return Given::default();
        };
        let named = |(param, tensor): (&Param, Option<Tensor>)| Some((tir::name_of(param).to_string(), tensor?));
        signature.params.iter().zip(self.for_signature(&signature).unwrap_or_default()).filter_map(named).collect()
    }

    /// A value for each parameter of a Relay function.
    pub fn for_def(&self, def: &Def) -> Result<Vec<Value>, Diagnostic> {
        let mut leaf = |name: &str, ty: &TensorType, span| match (self.given.get(name), &self.maker) {
            (Some(tensor), _) => Ok(tensor.clone()),
            (None, Some(maker)) => {
                maker.tensor(name, ty.dtype, made_up_shape(maker, name, ty)).map_err(|why| too_large(why, span))
            }
            (None, None) => Err(Diagnostic::error(Code::BadArgument, span, format!("no value is given for `{name}`"))),
        };
        let params = def.params().iter().map(|&param| &def.graph[param]);
        params.map(|node| assemble(node.name(), &node.ty, node.span, &mut leaf)).collect()
    }

    /// Interprets the function `entry` for at most `fuel` steps. It gives nothing if there is no such function.
    pub fn interpret(&self, module: &Module, entry: &str, fuel: u64) -> Option<Result<Results, Diagnostic>> {
        if let Some(at) = position(module, entry) {
            return Some(self.call(&module.tir, at, &signature(&module.tir.functions[at]), None, fuel));
        }
        let result = self.for_def(module.def(entry)?).and_then(|args| relay::run(module, entry, args, fuel));
        Some(result.map(|result| result.tensors()))
    }

    /// As [`Sample::interpret`], for the function at a position of a TIR module, and perhaps with the sanitizer.
    pub fn call(
        &self,
        module: &TirModule,
        entry: usize,
        signature: &Function,
        sanitize: Option<tir::AsWritten>,
        fuel: u64,
    ) -> Result<Results, Diagnostic> {
        let as_written = sanitize.unwrap_or_default();
        let options = tir::Options { sanitize: sanitize.is_some(), as_written, fuel };
        let (results, problems) = tir::run(module, entry, signature, &self.for_signature(signature)?, options);
        problems.into_iter().find(Diagnostic::is_error).map_or(Ok(results), Err)
    }
}
