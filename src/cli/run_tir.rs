//! The inputs of a TIR program, for `irc run`.

use super::Failure;
use super::tensors::{Inputs, no_function};
use crate::base::{Diagnostic, Tensor};
use crate::driver::Input;
use crate::interp::tir::{complete, name_of};
use crate::tir::analysis::device::is_kernel;
use crate::tir::ir::{Function, Module, Param, key};

/// A call to a function of a module that has been lowered for its back end.
pub struct Call<'c> {
    pub module: &'c Module,
    pub entry: usize,
    pub signature: &'c Function,
    /// A tensor or nothing for each parameter of the signature.
    pub given: &'c [Option<Tensor>],
    /// For the inputs that are not given.
    pub seed: Option<u64>,
    pub has_checks: bool,
}

/// Each buffer as it ends and the function's result, and what went wrong or is worth a warning.
pub type Called = (Vec<(String, Tensor)>, Vec<Diagnostic>);

/// The index of the function with this name; or else of the entry, `main` or the only public one.
pub fn entry(module: &Module, name: Option<&str>) -> Result<usize, Failure> {
    let only = |test: &dyn Fn(&Function) -> bool| {
        let mut matching = (0..module.functions.len()).filter(|&index| test(&module.functions[index]));
        matching.next().filter(|_| matching.next().is_none())
    };
    let wanted = name.unwrap_or("main");
    let named = only(&|function| *function.name == *wanted)
        .or_else(|| only(&|function| function.global_symbol().is_some_and(|symbol| **symbol == *wanted)));
    let public = || only(&|function| function.global_symbol().is_some() && !is_kernel(function)).or(only(&|_| true));
    let found = if name.is_some() {
        named
    } else {
        only(&|function| function.flag(key::IS_ENTRY_FUNC)).or(named).or_else(public)
    };
    found.ok_or_else(|| no_function(wanted, module.functions.iter().map(|function| &*function.name).collect()))
}

/// The tensor that is given or made up for each parameter. Symbolic sizes are checked when it runs.
pub fn arguments(function: &Function, inputs: &mut Inputs) -> Result<Vec<Option<Tensor>>, Vec<Diagnostic>> {
    let mut errors = Vec::new();
    let given = |param: &Param| {
        let Input { name, ty, span } = Input::of_param(param);
        inputs.take(&name, &ty, span).map_err(|error| errors.push(error)).ok()?
    };
    let given: Vec<_> = function.params.iter().map(given).collect();
    let names: Vec<String> = function.params.iter().map(|param| name_of(param).to_string()).collect();
    errors.extend(inputs.leftovers(&function.name, &names, function.span));
    match &inputs.maker {
        _ if !errors.is_empty() => Err(errors),
        Some(maker) => complete(function, &given, maker).map_err(|error| vec![error]),
        None => Ok(given),
    }
}
