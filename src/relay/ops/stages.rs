//! The tensors that a kernel keeps in memory, and how each is computed.

use super::OpError;
use crate::base::{DType, Span, Tensor};
use crate::relay::ty::Size;
use crate::tir::ir::{BinOp, Body, Buffer, Expr, Type, Var};
use crate::tir::rules::{Site, temporary};
use crate::tir::stage::formula::{Axes, Formula, simplified};
use crate::tir::stage::{Fold, Merge, Producer, Stage, Verbatim, address};

/// One version of a kernel, while its operators are lowered.
pub struct Stages {
    pub site: Site,
    /// The name and the place of the operator that is being lowered.
    pub name: String,
    pub span: Span,
    /// The parts of the kernel so far, in the order that they run.
    pub producers: Vec<Producer>,
    pub allows_winograd: bool,
    /// Each flag that this operator sets if its arguments are wrong.
    pub checks: Vec<(Formula, OpError)>,
}

impl Stages {
    pub fn buffer(&self, name: &str, dtype: DType, shape: &[Size]) -> Buffer {
        temporary(name, dtype, shape, "global", self.span)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Formula {
        let shape: Vec<Size> = tensor.shape().iter().map(|&size| Size::from(size as i128)).collect();
        if tensor.count() == 1 {
            return Formula::filled(&shape, Expr::scalar(tensor.get(0), tensor.dtype(), self.span));
        }
        let buffer = self.buffer("constant", tensor.dtype(), &shape);
        self.site.constants.push((buffer.clone(), tensor));
        Formula::of(&buffer, &shape)
    }

    /// A new buffer that holds the tensor.
    pub fn copy(&mut self, name: &str, formula: &Formula) -> Buffer {
        let buffer = self.buffer(name, formula.dtype(), formula.shape());
        self.producers.push(Producer::Stage(Stage::copying(&buffer, formula)));
        buffer
    }

    /// The same tensor, computed once however often it is read, unless the rules find that slower.
    pub fn stored(&mut self, name: &str, formula: &Formula) -> Formula {
        if formula.buffer().is_some() {
            formula.clone()
        } else {
            Formula::of(&self.copy(name, formula), formula.shape())
        }
    }

    /// Adds statements that have their loops already. They read the tensors `reads`, and fill `writes`.
    pub fn verbatim(&mut self, reads: &[&Formula], writes: &[Buffer], body: Body) {
        let reads = reads.iter().flat_map(|tensor| address::loads(&tensor.value)).map(|load| load.buffer);
        let reads = indexmap::IndexSet::<Buffer>::from_iter(reads).into_iter().collect();
        self.producers.push(Producer::Verbatim(Verbatim { reads, writes: writes.to_vec(), allocs: Vec::new(), body }));
    }

    /// A tensor of `shape` in which each element is a total over the positions of `over`, in their order. `element`
    /// gives the start and the step, from the element's indices, a position and the total so far.
    pub fn fold(
        &mut self,
        (shape, dtype): (&[Size], DType),
        over: &[Size],
        element: impl FnOnce(&[Expr], &[Expr], Expr) -> [Expr; 2],
    ) -> Formula {
        self.add_fold((shape, dtype), (over, None), element)
    }

    /// For each element of a tensor of `shape`, the terms at the positions of `over`, merged by `op` in any order.
    ///
    /// `identity` gives any term back when it is merged with that. `term` is given an element's indices and a position.
    pub fn reduce(
        &mut self,
        (shape, over): (&[Size], &[Size]),
        (op, identity): (BinOp, Expr),
        term: impl FnOnce(&[Expr], &[Expr]) -> Expr,
    ) -> Formula {
        let (merge, dtype) = (Merge { op, keeps_nan: true }, identity.dtype);
        // In another order, a product of floats could overflow or vanish on the way.
        if op == BinOp::Mul && dtype.is_float() {
            return self.fold((shape, dtype), over, |at, step, total| [identity, merge.of(total, term(at, step))]);
        }
        self.add_fold((shape, dtype), (over, Some(merge)), |at, step, _| [identity, term(at, step)])
    }

    fn add_fold(
        &mut self,
        (shape, dtype): (&[Size], DType),
        (over, merge): (&[Size], Option<Merge>),
        element: impl FnOnce(&[Expr], &[Expr], Expr) -> [Expr; 2],
    ) -> Formula {
        let (axes, over) = (Axes::new("i", shape), Axes::new("k", over));
        let total = Var::new("total", Type::Prim(dtype), self.span);
        let value = Expr::var(&total, self.span);
        let parts = element(&axes.indices(), &over.indices(), value.clone());
        let [start, term] = parts.map(|part| simplified(&part, &[&axes, &over]).at(self.span));
        let (buffer, fold) = (self.buffer(&self.name, dtype, shape), Fold { total, over, start, term, merge });
        self.producers.push(Producer::Stage(Stage::filling(&buffer, axes, value, Some(fold))));
        Formula::of(&buffer, shape)
    }
}
