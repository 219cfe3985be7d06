//! What the lowering of a call is given.

use super::OpError;
use super::call::{Call, Result};
use super::stages::Stages;
use crate::base::{Code, DType};
use crate::relay::ty::{Condition, Size};
use crate::tir::ir::{BinOp, Buffer, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::{Producer, values};

/// One call, as its family's lowering sees it.
pub struct LoweringJob<'j> {
    pub call: Call<'j>,
    /// The arguments, with the fields of a tuple in its place.
    pub inputs: Vec<Formula>,
    /// The shape and the element type of the result, or of its first field.
    pub shape: Vec<Size>,
    pub dtype: DType,
    pub stages: &'j mut Stages,
}

impl LoweringJob<'_> {
    pub fn refuse(&self, predicate: &str) -> OpError {
        self.call.error(Code::Unsupported, &[], predicate)
    }

    pub fn zeros(&self) -> Formula {
        Formula::filled(&self.shape, values::number(0.0, self.dtype))
    }

    /// Whether the result has no elements.
    pub fn is_empty(&self) -> Condition {
        Condition::is_empty(&self.shape)
    }

    /// Requires `condition` of a call whose result has elements. An evaluator never looks at one whose result has none.
    pub fn require_unless_empty(&self, condition: Condition, error: impl FnOnce() -> OpError) -> Result<()> {
        self.call.require(condition | self.is_empty(), error)
    }

    /// Refuses a call whose indices would reach `largest`, if that does not fit the type of an index.
    pub fn limit_index(&self, largest: Size) -> Result<()> {
        self.call.require(largest.at_most(i128::from(i32::MAX)), || {
            let index = largest.known().map_or("too large an index".to_owned(), |index| format!("the index {index}"));
            let predicate = format!("would need {index}, and a kernel counts in 32 bits");
            self.call.error(Code::LimitExceeded, &[], predicate)
        })
    }

    /// Makes the call fail with `error` unless every element of `conditions` holds, or its result has no elements.
    pub fn require_all(&mut self, conditions: &Formula, error: OpError) {
        let fails = |_: &[Expr], at: &[Expr]| values::against(BinOp::Eq, conditions.at(at), 0.0);
        let flag = self.stages.reduce((&[], conditions.shape()), (BinOp::Or, Expr::bool(false)), fails);
        let flag = flag.map(|fails| values::select_if(&self.is_empty(), Expr::bool(false), fails));
        self.stages.checks.push((flag, error));
    }

    /// Gives the operands the sizes of the result, in a version of the kernel for open sizes that are not stretched.
    ///
    /// That is worth a version for the last axis, and for every axis if the broadcast could be a reduction's epilogue.
    pub fn presume_unstretched(&mut self) {
        let is_reduction = |producer: &Producer| matches!(producer, Producer::Stage(stage) if stage.fold.is_some());
        let axes = if self.stages.producers.iter().any(is_reduction) { self.shape.len() } else { 1 };
        for input in &mut self.inputs {
            let mut shape = input.shape().to_vec();
            for (own, result) in shape.iter_mut().rev().zip(self.shape.iter().rev()).take(axes) {
                if own.is_open() && self.stages.site.version.is_unstretched(own, result) {
                    *own = result.clone();
                }
            }
            *input = input.with_shape(&shape);
        }
    }

    /// An input of indices, in 64 bits. Unsigned ones stay as they are, since the largest would turn negative.
    pub fn indices(&self, input: usize) -> Formula {
        let indices = &self.inputs[input];
        indices.cast(if indices.dtype() == DType::UINT64 { DType::UINT64 } else { DType::INT64 })
    }

    /// A temporary for loops of the operator's own.
    pub fn buffer(&self, dtype: DType, shape: &[Size]) -> Result<Buffer> {
        self.limit_index(Size::product(shape) * dtype.bytes())?;
        Ok(self.stages.buffer(&self.stages.name, dtype, shape))
    }
}
