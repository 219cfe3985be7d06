//! Sets of inputs on which to try a program: those that were given, and made-up ones that suit it.

mod relay_needs;
mod sizes;
mod tir_needs;

use super::Program;
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::interp::relay::{self, Value, assemble};
use crate::interp::tir;
use crate::relay::ir::Def;
use crate::relay::ty::{Dim, TensorType};
use crate::runtime::random::{Maker, Spread};
use crate::tir::analysis::signature::signature;
use crate::tir::ir::{Function, Module, Param};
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
        let (sizes, dtype, span) = param
            .buffer
            .as_ref()
            .map_or((&[][..], param.var.dtype(), param.var.span), |buffer| (&buffer.shape, buffer.dtype, buffer.span));
        let dims = sizes.iter().map(|size| size.as_int().map_or(Dim::Any, |size| Dim::from(size as i64)));
        let lanes = (!dtype.is_scalar()).then(|| Dim::from(i64::from(dtype.lanes.count)));
        Input { name: tir::name_of(param).to_string(), ty: TensorType::new(dims.chain(lanes), dtype.element()), span }
    }

    fn of_def(def: &Def) -> Vec<Input> {
        let mut all = Vec::new();
        for param in def.params().iter().map(|&param| &def.graph[param]) {
            add_leaves(param.name(), &param.ty, param.span, &mut all);
        }
        all
    }

    /// Those of the function `entry`.
    pub fn all(program: &Program, entry: &str) -> Vec<Input> {
        match program {
            Program::Tir(module) => position(module, entry)
                .map_or(Vec::new(), |at| signature(&module.functions[at]).params.iter().map(Input::of_param).collect()),
            Program::Relay(module) => module.def(entry).map_or(Vec::new(), Input::of_def),
        }
    }
}

fn add_leaves(name: &str, ty: &crate::relay::ty::Type, span: Span, all: &mut Vec<Input>) {
    // Only the walk is wanted here. A parameter that is no tensor is refused when the program runs.
    _ = assemble(name, ty, span, &mut |name, ty, span| {
        all.push(Input { name: name.to_owned(), ty: ty.clone(), span });
        Tensor::zeros(crate::base::DType::BOOL, Vec::new()).map_err(|why| too_large(why, span))
    });
}

fn too_large(why: String, span: Span) -> Diagnostic {
    Diagnostic::error(Code::LimitExceeded, span, why)
}

fn position(module: &Module, name: &str) -> Option<usize> {
    module.functions.iter().position(|function| *function.name == *name)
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
    pub fn suited(program: &Program, entry: &str, given: Given, seed: u64, spread: Spread) -> Sample {
        match program {
            Program::Tir(module) => match position(module, entry) {
                Some(at) => Sample::for_function(module, at, given, seed, spread),
                None => Sample { given, maker: Some(Maker::new(seed, spread)) },
            },
            Program::Relay(module) => {
                let mut maker = Maker::new(seed, spread);
                if let Some(at) = module.defs.iter().position(|def| *def.name == *entry) {
                    let typed = sizes::for_relay(module, at, &given, &mut maker);
                    maker.needs = relay_needs::of(typed.as_ref().unwrap_or(module), at);
                }
                Sample { given, maker: Some(maker) }
            }
        }
    }

    /// As [`Sample::suited`], for the function at a position of a TIR module.
    pub fn for_function(module: &Module, entry: usize, given: Given, seed: u64, spread: Spread) -> Sample {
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
        self.maker.as_ref().map_or(Ok(given.clone()), |maker| tir::complete(signature, &given, maker))
    }

    /// Each buffer of a TIR function as it starts. Its results have those too, whether it writes them or not.
    pub fn buffers(&self, program: &Program, entry: &str) -> Given {
        let Program::Tir(module) = program else { return Given::default() };
        let Some(signature) = position(module, entry).map(|at| signature(&module.functions[at])) else {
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
                let size =
                    |(axis, dim): (usize, &Dim)| dim.known().map_or(maker.size(name, axis), |size| size as usize);
                let shape = ty.shape.iter().enumerate().map(size).collect();
                maker.tensor(name, ty.dtype, shape).map_err(|why| too_large(why, span))
            }
            (None, None) => Err(Diagnostic::error(Code::BadArgument, span, format!("no value is given for `{name}`"))),
        };
        let params = def.params().iter().map(|&param| &def.graph[param]);
        params.map(|node| assemble(node.name(), &node.ty, node.span, &mut leaf)).collect()
    }

    /// Interprets the function `entry` for at most `fuel` steps. It gives nothing if there is no such function.
    pub fn interpret(&self, program: &Program, entry: &str, fuel: u64) -> Option<Result<Results, Diagnostic>> {
        Some(match program {
            Program::Tir(module) => {
                let at = position(module, entry)?;
                self.call(module, at, &signature(&module.functions[at]), None, fuel)
            }
            Program::Relay(module) => {
                // A step of Relay is a call, which costs far more than a statement.
                let result =
                    self.for_def(module.def(entry)?).and_then(|args| relay::run(module, entry, args, fuel / 100));
                result.map(|result| result.tensors())
            }
        })
    }

    /// As [`Sample::interpret`], for the function at a position of a TIR module, and perhaps with the sanitizer.
    pub fn call(
        &self,
        module: &Module,
        entry: usize,
        signature: &Function,
        sanitize: Option<tir::AsWritten>,
        fuel: u64,
    ) -> Result<Results, Diagnostic> {
        let as_written = sanitize.unwrap_or_default();
        let options = tir::Options { sanitize: sanitize.is_some(), as_written, seed: None, fuel };
        let (results, problems) = tir::run(module, entry, signature, &self.for_signature(signature)?, options);
        problems.into_iter().find(Diagnostic::is_error).map_or(Ok(results), Err)
    }
}
