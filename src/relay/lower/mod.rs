//! Makes one TIR function of a group of operators, scheduled for its target.
//!
//! Each operator becomes a formula for one element of its result, in terms of its arguments' formulas, so fusion
//! is substitution. A reduction, and whatever it reads many times, becomes a stage. The operators make no loops:
//! [`crate::tir::rules`] gives the stages theirs.
//!
//! A size may be open: an expression of the variables that the function's arguments give it when it is called.

mod assertions;
mod composed;
mod conv;
mod conv_phases;
mod custom;
mod elementwise;
mod gather;
mod group;
mod images;
mod kernel;
mod matmul;
mod movement;
mod norm;
mod pool;
mod reduce;
mod resize;
mod sampling;
#[cfg(test)]
mod tests;
mod winograd;

pub use custom::{Custom, Customs, Use};
pub use group::Group;
pub use kernel::lower;

use crate::base::{Diagnostic, Tensor};
use crate::relay::ops::call::Result;
use crate::relay::ops::definition::{Definition, Meaning};
use crate::relay::ops::lowering::LoweringJob;
use crate::relay::ops::{Kind, recipe, stages};
use crate::relay::ty::{Dim, Type};
use crate::tir::ir::Function;
use crate::tir::rules::{Chooser, Hardware};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values;

/// What decides the loops of a group.
#[derive(Clone, Copy)]
pub struct Scheduling<'s> {
    pub hardware: Hardware,
    pub choose: Chooser<'s>,
    /// Whether a convolution may take a form that rounds more than its sums do.
    pub allows_winograd: bool,
}

/// A group as TIR. The function takes the tensors of the arguments, the constants, the tensors of the result, and
/// a `bool` for each check.
pub struct Kernel {
    pub function: Function,
    pub constants: Vec<Tensor>,
    /// The positions of the arguments that it does not take, since they were rearranged into some of `constants`.
    pub absorbed: Vec<usize>,
    /// The structure and the element types of the result, with `?` for each size that is open.
    pub result: Type,
    /// For each flag, the error to report if the function sets it. A GPU has no other way to report one.
    pub checks: Vec<Diagnostic>,
    /// The calls that the user's kernels stand for.
    pub customs: Vec<Use>,
    pub notes: Vec<Diagnostic>,
}

impl LoweringJob<'_> {
    /// Gives a formula for the result, or one for each of its fields.
    fn lower(&mut self) -> Result<Vec<Formula>> {
        use crate::relay::ops::{elementwise::Elementwise, join::Join, norm::Norm};
        let first = match self.call.op.kind() {
            Kind::Join(Join::Split) => return movement::split(self),
            Kind::Vm(_) => return Err(self.refuse("is run by the virtual machine, so it cannot be in a fused group")),
            Kind::Defined(Definition { meaning: Meaning::Composed(compose), .. }) => {
                return composed::lower(self, *compose);
            }
            Kind::Defined(_) if self.is_empty().known() == Some(true) => {
                let zeros = |ty: &crate::relay::ty::TensorType| {
                    Formula::filled(
                        &Vec::from_iter(ty.shape.iter().filter_map(Dim::size)),
                        values::number(0.0, ty.dtype),
                    )
                };
                return Ok(recipe::tensor_types(&self.call.infer()?).map(zeros).collect());
            }
            Kind::Defined(Definition { meaning: Meaning::Direct { lower, .. }, .. }) => return lower(self),
            Kind::Elementwise(member) => elementwise::unary(self, member)?,
            _ if self.is_empty().known() == Some(true) => self.zeros(),
            Kind::Broadcast(member) => elementwise::broadcast(self, member)?,
            Kind::Fill(member) => elementwise::fill(self, member),
            Kind::Reshape(_) => self.inputs[0].reshaped(&self.shape),
            Kind::Movement(member) => movement::lower(self, member)?,
            Kind::Join(member) => movement::join(self, member),
            Kind::Gather(member) => gather::lower(self, member)?,
            Kind::Reduce(member) => reduce::lower(self, member)?,
            Kind::Conv(member) => conv::lower(self, member)?,
            Kind::Matmul(member) => matmul::lower(self, member),
            Kind::Pool(member) => pool::lower(self, member)?,
            Kind::Resize(member) => resize::lower(self, member)?,
            Kind::Norm(member) => norm::lower(self, member)?,
        };
        Ok(match self.call.op.kind() {
            Kind::Elementwise(Elementwise::Dropout) => {
                vec![first, Formula::filled(&self.shape, values::number(1.0, self.dtype))]
            }
            Kind::Norm(Norm::Batch) => vec![first, self.inputs[3].clone(), self.inputs[4].clone()],
            _ => vec![first],
        })
    }
}
