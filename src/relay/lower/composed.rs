//! Lowers an operator that is written as calls to others, by lowering those.

use super::LoweringJob;
use super::group::MAX_FORMULA;
use super::stages::Stages;
use crate::base::Tensor;
use crate::relay::ops::call::{Call, Result};
use crate::relay::ops::definition::Compose;
use crate::relay::ops::recipe::{self, Backend, Held};
use crate::relay::ty::{Dim, Size, Type};
use crate::tir::stage::formula::Formula;

struct Formulas<'f> {
    stages: &'f mut Stages,
    made: Vec<Formula>,
    /// The operator that the user wrote.
    outer: Call<'f>,
}

impl Formulas<'_> {
    fn add(&mut self, formula: Formula) -> usize {
        self.made.push(formula);
        self.made.len() - 1
    }
}

impl Backend for Formulas<'_> {
    fn constant(&mut self, tensor: &Tensor) -> usize {
        let formula = self.stages.constant(tensor.clone());
        self.add(formula)
    }

    fn apply(&mut self, call: Call, args: &[usize], result: &Type) -> Result<Vec<usize>> {
        let outputs = Vec::from_iter(
            recipe::tensor_types(result).map(|ty| (Vec::from_iter(ty.shape.iter().filter_map(Dim::size)), ty.dtype)),
        );
        let (inputs, (shape, dtype)) = (args.iter().map(|&arg| self.made[arg].clone()).collect(), outputs[0].clone());
        let (earlier, mut job) =
            (self.stages.checks.len(), LoweringJob { call, inputs, shape, dtype, stages: self.stages });
        job.limit_index(Size::product(&job.shape))?;
        let tensors = job.lower()?;
        for (_, error) in &mut self.stages.checks[earlier..] {
            error.rename(call.op, self.outer.op);
            error.culprits.clear();
        }
        let add = |(tensor, (shape, _)): (Formula, &(Vec<Size>, _))| {
            let (is_large, number) = (tensor.value.size > MAX_FORMULA, self.add(tensor.with_shape(shape)));
            if is_large { self.keep(number) } else { number }
        };
        Ok(tensors.into_iter().zip(&outputs).map(add).collect())
    }

    fn keep(&mut self, tensor: usize) -> usize {
        let stored = self.stages.stored(&self.stages.name.clone(), &self.made[tensor]);
        self.add(stored)
    }
}

/// The elements of a tensor, if they are known when compiling.
fn known(stages: &Stages, tensor: &Formula) -> Option<Tensor> {
    match tensor.value.as_scalar().filter(|_| tensor.count() == 1) {
        Some(value) => Tensor::from_scalars(tensor.dtype(), vec![1; tensor.shape().len()], [value]).ok(),
        None => stages.site.value_of(tensor.buffer()?).cloned(),
    }
}

pub fn lower(job: &mut LoweringJob, compose: Compose) -> Result<Vec<Formula>> {
    let held = |(number, input)| known(job.stages, input).map_or(Held::Made(number), Held::Constant);
    let args = job.inputs.iter().enumerate().map(held).collect();
    let mut formulas = Formulas { stages: job.stages, made: job.inputs.clone(), outer: job.call };
    let tensors = recipe::apply(compose, job.call, &mut formulas, args)?.tensors;
    let numbers = Vec::from_iter(tensors.iter().map(|tensor| tensor.number(&mut formulas)));
    Ok(numbers.into_iter().map(|number| formulas.made[number].clone()).collect())
}
