//! The function that `irc run` or `irc bisect` calls, with the inputs that were given for it.

use super::interface::entry_name;
use super::sample::made_up_shape;
use super::validate::is_beyond_interpreter;
use super::{FUEL, Given, Input, Inputs, Module, Result, Results, Sample, Supplied, Tolerance, compare_on};
use crate::base::{Code, Diagnostic, Span};
use crate::interp::tir;
use crate::runtime::random::{Maker, Spread};
use std::sync::Arc;

pub struct Subject {
    /// As it was read and raised, before any pass.
    pub module: Module,
    pub entry: Arc<str>,
    pub span: Span,
    pub params: Vec<Input>,
    given: Given,
    inputs: Inputs,
    seed: u64,
}

impl Subject {
    /// `bound` are the tensors that become constants. The module as it was read takes them as inputs.
    pub fn new(
        mut module: Module,
        entry: Option<&str>,
        mut inputs: Inputs,
        bound: Option<&Inputs>,
        seed: u64,
    ) -> Result<Subject> {
        crate::tir::raise::module(&mut module.tir);
        let entry = entry_name(&module, entry)?;
        let (span, params) = (module.span_of(&entry).unwrap_or_default(), Input::all(&module, &entry));
        inputs.rename_for(&params);
        let mut given = inputs.fitting(&params);
        if let Some(mut bound) = bound.cloned() {
            bound.rename_for(&params);
            given.extend(bound.fitting(&params));
        }
        Ok(Subject { module, entry, span, params, given, inputs, seed })
    }

    /// Names the parameters of another module's `entry` as this function's are, by their positions.
    pub fn lend_names(&self, other: &mut Module, entry: Option<&str>) -> Result<()> {
        crate::tir::raise::module(&mut other.tir);
        let entry = entry_name(other, entry)?;
        let own = Input::all(other, &entry);
        if own.len() != self.params.len() || self.module.has_graph() != other.has_graph() {
            let described = |module: &Module, inputs: usize| {
                format!("{} with {}", module.language_name(), crate::base::text::count(inputs, "input"))
            };
            let [first, second] = [described(&self.module, self.params.len()), described(other, own.len())];
            return Err(super::Error::usage(format!(
                "the first program is {first} and the second is {second}, so no inputs suit both"
            )));
        }
        super::entry::name_params_like(other, &entry, &self.module, &self.entry);
        Ok(())
    }

    /// The inputs that passes are validated on, as well as made-up ones.
    pub fn supplied(&self) -> Supplied {
        Supplied { entry: self.entry.clone(), given: self.inputs.fitting(&self.params) }
    }

    /// The inputs that were given, with no others.
    pub fn as_given(&self) -> Sample {
        Sample { given: self.given.clone(), maker: None }
    }

    /// With made-up values that suit the function for the rest.
    pub fn suited(&self, spread: Spread) -> Sample {
        Sample::suited(&self.module, &self.entry, self.given.clone(), self.seed, spread)
    }

    /// With small values, and `size` for each size that is open. There is none if the tensors would be large.
    pub fn with_sizes(&self, size: usize) -> Option<Sample> {
        const MAX_ELEMENTS: usize = 1 << 20;
        let count = |param: &Input| {
            param
                .ty
                .shape
                .iter()
                .fold(1, |all: usize, dim| all.saturating_mul(dim.known().map_or(size, |own| own as usize)))
        };
        let is_free = self.params.iter().all(|param| param.ty.sizes().is_some() || count(param) <= MAX_ELEMENTS)
            && self.given.is_empty();
        is_free.then(|| Sample::with_sizes(&self.module, &self.entry, self.seed, size))
    }

    /// With small values and sizes that depend on nothing but the seed and the names.
    pub fn plain(&self) -> Sample {
        Sample { maker: Some(Maker::new(self.seed, Spread::Small)), ..self.as_given() }
    }

    /// What a run on `sample` is handed.
    pub fn inputs(&self, sample: &Sample) -> Inputs {
        let mut inputs = self.inputs.clone();
        inputs.maker = sample.maker.clone();
        inputs
    }

    pub fn missing(&self) -> impl Iterator<Item = &Input> {
        self.params.iter().filter(|param| !self.given.contains_key(&param.name))
    }

    /// The shapes that `sample` makes up for the inputs whose sizes are open, in words, if there are any.
    pub fn open_shapes(&self, sample: &Sample) -> Option<String> {
        let buffers = std::cell::LazyCell::new(|| sample.buffers(&self.module, &self.entry));
        let shown = |param: &Input| {
            let maker = sample.maker.as_ref()?;
            let own = || made_up_shape(maker, &param.name, &param.ty);
            let shape: Vec<usize> = buffers.get(&param.name).map_or_else(own, |tensor| tensor.shape().to_vec());
            Some(format!("{} for `{}`", crate::runtime::view::tuple(&shape), param.name))
        };
        let open = self.missing().filter(|param| param.ty.sizes().is_none());
        let shapes: Vec<String> = open.filter_map(shown).take(8).collect();
        (!shapes.is_empty()).then(|| shapes.join(", "))
    }

    /// For `--validate`: an error if the program as it was written gives other results on the same inputs.
    pub fn difference(&self, sample: &Sample, results: &Results) -> Option<Diagnostic> {
        let Subject { module, entry, span, .. } = self;
        match sample.interpret(module, entry, FUEL)? {
            Ok(expected) => {
                compare_on(sample, &named_as(results, expected), results, Tolerance::of(module)).err().map(|how| {
                    let message = format!("the compiled `{entry}` does not give the interpreter's results: {how}");
                    Diagnostic::error(Code::Difference, *span, message)
                        .help("`--target interp --sanitize` finds a race, and `irc bisect` a pass")
                })
            }
            Err(mut why) if is_beyond_interpreter(&why) => {
                why.message =
                    format!("the compiled `{entry}` is not validated, since it cannot be interpreted: {}", why.message);
                Some(why.into_warning())
            }
            Err(why) => Some(why.note("the interpreter finds this in the program as it was written")),
        }
    }

    /// A warning for each buffer that was not given, and is read before it is written.
    pub fn missing_inputs(&self) -> Vec<Diagnostic> {
        let entry = self.module.tir.functions.iter().position(|function| function.name == self.entry);
        let given: Vec<_> = self.params.iter().map(|param| self.given.get(&param.name).cloned()).collect();
        entry
            .filter(|_| given.contains(&None))
            .map_or(Vec::new(), |entry| tir::missing_inputs(&self.module.tir, entry, &given))
    }
}

/// `irc run` names the tensors inside a Relay data type after the whole value.
fn named_as(others: &Results, mut results: Results) -> Results {
    results.iter_mut().zip(others).for_each(|((own, _), (name, _))| own.clone_from(name));
    results
}
