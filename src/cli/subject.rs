//! The function that `irc run` or `irc bisect` calls, with the inputs that were given for it.

use super::execute::ExecuteArgs;
use super::instruments::Plan;
use super::tensors::Inputs;
use super::{Console, Failure, run_relay, run_tir};
use crate::base::Span;
use crate::driver::{Given, Input, Program, Sample, Supplied};
use crate::runtime::random::{Maker, Spread};
use std::sync::Arc;

pub struct Subject {
    /// As it was read, before any pass.
    pub program: Program,
    pub entry: Arc<str>,
    pub span: Span,
    pub params: Vec<Input>,
    /// With `--validate`, this has the tensors of `--params` too.
    pub given: Given,
    inputs: Inputs,
    seed: u64,
}

impl Subject {
    /// It also tells `plan` of the inputs, so that passes are validated on them.
    pub fn new(
        program: Program,
        mut inputs: Inputs,
        args: &ExecuteArgs,
        plan: &mut Plan,
        console: &Console,
    ) -> Result<Subject, Failure> {
        let (entry, span) = match &program {
            Program::Tir(module) => {
                let function = &module.functions[run_tir::entry(module, args.entry())?];
                (function.name.clone(), function.span)
            }
            Program::Relay(module) => run_relay::entry(module, args.entry()).map(|def| (def.name.clone(), def.span))?,
        };
        let params = Input::all(&program, &entry);
        inputs.rename_for(&params);
        let mut given = inputs.fitting(&params);
        if plan.args.validate {
            let mut bound = Inputs::from_files(&plan.args.params, console)?;
            bound.rename_for(&params);
            plan.supplied = Some(Supplied { entry: entry.clone(), given: given.clone() });
            given.extend(bound.fitting(&params));
        }
        Ok(Subject { program, entry, span, params, given, inputs, seed: args.seed })
    }

    /// The inputs that were given, with no others.
    pub fn as_given(&self) -> Sample {
        Sample { given: self.given.clone(), maker: None }
    }

    /// With made-up values that suit the function for the rest.
    pub fn suited(&self, spread: Spread) -> Sample {
        Sample::suited(&self.program, &self.entry, self.given.clone(), self.seed, spread)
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
        let buffers = std::cell::LazyCell::new(|| sample.buffers(&self.program, &self.entry));
        let shown = |param: &Input| {
            let maker = sample.maker.as_ref()?;
            let size = |(axis, dim): (usize, &crate::relay::ty::Dim)| {
                dim.known().map_or(maker.size(&param.name, axis), |size| size as usize)
            };
            let own = || param.ty.shape.iter().enumerate().map(size).collect();
            let shape: Vec<usize> = buffers.get(&param.name).map_or_else(own, |tensor| tensor.shape().to_vec());
            Some(format!("{} for `{}`", crate::runtime::view::tuple(&shape), param.name))
        };
        let open = self.missing().filter(|param| param.ty.sizes().is_none());
        let shapes: Vec<String> = open.filter_map(shown).take(8).collect();
        (!shapes.is_empty()).then(|| shapes.join(", "))
    }
}
