//! Sums of products in Einstein's notation. The operands are multiplied two at a time, from the left.

use super::prelude::*;
use crate::relay::ops::{Op, operand_type};
use indexmap::{IndexMap, IndexSet};

pub static ROWS: &[Row] = table! {
    Kind::Defined {
        "einsum"(data) &[required("equation", Form::Any)] => &direct(Pattern::Anchor, infer, eval, lower),
            "NumPy's `einsum` of a tuple of tensors, such as `\"bij,bjk->bik\"`.";
    }
};

/// The name of an axis. Those that `...` stands for are counted from the last, and come first in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    Elided(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Equation {
    operands: Vec<Vec<Label>>,
    result: Vec<Label>,
    sizes: IndexMap<Label, Dim>,
}

/// The labels of one side, if it has only letters and one `...`. `elided` is given how many letters there are.
fn labels(text: &str, elided: impl FnOnce(usize) -> usize) -> Option<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let count = if text.contains("...") { elided(before.len() + after.len()) } else { 0 };
    let letter = |letter: char| letter.is_ascii_alphabetic().then_some(Label::Letter(letter));
    let middle = (0..count).rev().map(|back| Some(Label::Elided(std::cmp::Reverse(back))));
    before.chars().map(letter).chain(middle).chain(after.chars().map(letter)).collect()
}

impl Equation {
    fn of(call: &Call) -> Result<Equation> {
        let (types, text) = (call.fields(0)?, call.attrs.str("equation").replace(' ', ""));
        let refuse =
            |reason: &str| call.mismatch(&[0], format!("cannot apply {text:?} to `{}`: {reason}", call.args[0]));
        let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        if left.split(',').count() != types.len() || types.iter().any(|ty| ty.dtype != types[0].dtype) {
            return Err(refuse("it needs a term for each tensor, and one element type"));
        }
        let (mut operands, mut sizes) = (Vec::new(), IndexMap::<Label, Dim>::new());
        for (term, ty) in left.split(',').zip(&types) {
            let own = labels(term, |letters| ty.shape.len().saturating_sub(letters));
            let own = own.filter(|own| own.len() == ty.shape.len());
            let own =
                own.ok_or_else(|| refuse(&format!("{term:?} is not a letter for each axis of {}", Shape(&ty.shape))))?;
            for (axis, (&label, dim)) in own.iter().zip(ty.shape.iter()).enumerate() {
                let size = sizes.entry(label).or_insert(dim.clone());
                let (common, stretches) = dims::broadcast(std::slice::from_ref(size), std::slice::from_ref(dim));
                let diagonal = own[..axis].iter().position(|&other| other == label);
                let is_square = diagonal.map_or(true.into(), |other| dims::equal(&ty.shape[other], dim));
                call.require(stretches & is_square, || refuse("two axes with the same name differ in size"))?;
                *size = common[0].clone();
            }
            operands.push(own);
        }
        let is_elided = |label: &&Label| matches!(label, Label::Elided(_));
        let result = match right {
            Some(right) => labels(right, |_| sizes.keys().filter(is_elided).count()),
            None => {
                let is_free = |label: &&Label| {
                    is_elided(label) || operands.iter().flatten().filter(|own| own == label).count() == 1
                };
                Some(std::collections::BTreeSet::from_iter(sizes.keys().filter(is_free).copied()).into_iter().collect())
            }
        };
        let is_valid = |result: &Vec<Label>| {
            result.iter().all(|label| sizes.contains_key(label))
                && IndexSet::<_>::from_iter(result).len() == result.len()
        };
        let result =
            result.filter(is_valid).ok_or_else(|| refuse("the result must name different axes of the tensors"))?;
        Ok(Equation { operands, result, sizes })
    }

    /// The axes that are kept and those that are summed over, when the product so far has `own` and operand `number`
    /// joins it.
    fn step(&self, own: &[Label], number: usize) -> [Vec<Label>; 2] {
        let is_needed = |label: &Label| {
            self.result.contains(label) || self.operands[number + 1..].iter().any(|later| later.contains(label))
        };
        let all = IndexSet::<Label>::from_iter(own.iter().chain(&self.operands[number]).copied());
        let (kept, summed) = all.into_iter().partition(is_needed);
        [if number + 1 == self.operands.len() { self.result.clone() } else { kept }, summed]
    }
}

fn infer(call: &Call) -> Result<Type> {
    let Equation { result, sizes, .. } = Equation::of(call)?;
    Ok(TensorType::new(result.iter().map(|label| sizes[label].clone()), call.fields(0)?[0].dtype).into())
}

fn eval(job: &Job) -> Result<Data> {
    let (equation, dtype) = (Equation::of(job)?, operand_type(job.dtype));
    let size = |label: &Label| equation.sizes[label].known().unwrap_or(0) as usize;
    let view = |tensor: &Tensor, own: &[Label], wanted: &[Label]| {
        let walks = array::walks(tensor.shape());
        let stride = |label: &Label| {
            own.iter()
                .zip(&walks)
                .filter(|(own, walk)| *own == label && walk.size > 1)
                .map(|(_, walk)| walk.stride)
                .sum()
        };
        array::view(
            tensor,
            0,
            &Vec::from_iter(wanted.iter().map(|label| array::Walk { size: size(label), stride: stride(label) })),
        )
    };
    let matmul = Op::named("nn.batch_matmul").expect("the table has it");
    let attrs = matmul.attrs(&[("transpose_b", AttrValue::Bool(true))]).expect("it has that attribute");
    let (mut product, mut own) = (array::filled(dtype, &[], Scalar::Int(1))?, Vec::new());
    for (number, (operand, other)) in job.inputs.iter().zip(&equation.operands).enumerate() {
        let [kept, summed] = equation.step(&own, number);
        let those = |sides| {
            Vec::from_iter(kept.iter().copied().filter(|label| (own.contains(label), other.contains(label)) == sides))
        };
        let [batch, rows, columns] = [(true, true), (true, false), (false, true)].map(those);
        let matrices = |tensor: &Tensor, labels: &[Label], side: &[Label]| {
            let (parts, tensor) = ([&batch, side, &summed], view(tensor, labels, &[&batch, side, &summed].concat())?);
            Ok(Data::Tensor(tensor.reshaped(parts.iter().map(|part| part.iter().map(size).product()).collect())))
        };
        let args = [matrices(&product, &own, &rows)?, matrices(&array::cast(operand, dtype)?, other, &columns)?];
        own = [batch, rows, columns].concat();
        let result = matmul.eval(&args, &attrs)?;
        product = result.tensors().next().expect("a product is a tensor").reshaped(own.iter().map(size).collect());
    }
    array::cast(&view(&product, &own, &equation.result)?, job.dtype).map(Data::Tensor)
}

fn lower(job: &mut LoweringJob) -> Result<Vec<Formula>> {
    let (equation, dtype) = (Equation::of(&job.call)?, operand_type(job.dtype));
    let shape = |labels: &[Label]| Vec::from_iter(labels.iter().filter_map(|label| equation.sizes[label].size()));
    let (mut product, mut own) = (None::<Formula>, Vec::new());
    for (number, other) in equation.operands.iter().enumerate() {
        let ([kept, summed], operand) = (equation.step(&own, number), &job.inputs[number]);
        let operand =
            if job.inputs.len() > 1 { job.stages.stored("matrix", operand) } else { operand.clone() }.cast(dtype);
        let term = |at: &[Expr], step: &[Expr]| {
            let indices = IndexMap::<_, _>::from_iter(kept.iter().chain(&summed).zip(at.iter().chain(step)));
            let element = |tensor: &Formula, labels: &[Label]| {
                tensor.stretched_at(&Vec::from_iter(labels.iter().map(|label| indices[&label].clone())), &shape(labels))
            };
            let factor = element(&operand, other);
            product.as_ref().map_or(factor.clone(), |product| values::apply(BinOp::Mul, element(product, &own), factor))
        };
        let next = match summed.is_empty() && (number == 0 || number + 1 == job.inputs.len()) {
            true => Formula::new(&shape(&kept), |at| term(at, &[])),
            false => {
                job.stages.reduce((&shape(&kept), &shape(&summed)), (BinOp::Add, values::number(0.0, dtype)), term)
            }
        };
        (product, own) = (Some(next), kept);
    }
    Ok(product.map(|product| product.cast(job.dtype)).into_iter().collect())
}
