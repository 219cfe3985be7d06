//! The tensors that a kernel keeps in memory, and how each is computed.

use super::Hardware;
use super::formula::{Axes, Formula, simplified};
use super::values::{exprs, product_of, typical};
use super::versions::Version;
use crate::base::{DType, Span, Tensor};
use crate::relay::ops::OpError;
use crate::relay::ty::Size;
use crate::tir::ir::{BinOp, Body, Buffer, BufferData, Expr, ExprKind, Type, Var};
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;
use rustc_hash::FxHashMap;

/// One loop nest, which fills a buffer.
#[derive(Clone)]
pub struct Stage {
    pub buffer: Buffer,
    pub axes: Axes,
    /// The value of one element. It may use the total of `fold`.
    pub value: Expr,
    pub fold: Option<Fold>,
    pub tiling: Tiling,
}

/// A reduction. For each element, the accumulator `total` is first set to `start`, and then to the value of `step` at
/// each position of `over`.
#[derive(Clone)]
pub struct Fold {
    pub total: Var,
    pub over: Axes,
    pub start: Expr,
    pub step: Expr,
    /// How partial totals are merged. If it is `None`, the steps must be taken in their order.
    pub merge: Option<Merge>,
}

/// Says that the steps of a fold may be taken in parts, each from `start`.
#[derive(Clone, Copy)]
pub struct Merge {
    /// The operation that merges the totals of two parts.
    pub op: BinOp,
    /// Whether the threads of a GPU's block each take a part.
    pub is_shared: bool,
}

/// Which elements are best computed together. It never changes a result.
#[derive(Clone, Default)]
pub struct Tiling {
    /// The axis to vectorize, along which the operands are contiguous, and the most lanes to use.
    pub lanes: Option<(usize, i128)>,
    /// An axis along which one operand stays the same, so that it is loaded once for several elements.
    pub rows: Option<usize>,
    /// Whether a tile's rows may go on from the end of their axis to the next position of the axis before it.
    pub wrap: Wrap,
    pub panels: Option<Panels>,
    /// An operand that is read once, a panel at a time and in the order of its memory.
    pub streamed: Option<Buffer>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Wrap {
    #[default]
    Never,
    /// The rows may wrap, but each then needs a register for its address.
    AtACost,
    /// The rows may wrap at no cost, since what the next row reads still follows in memory.
    Freely,
}

/// The order of the loops of a product. A band of the first operand stays in the cache while each panel of the second
/// passes over it.
#[derive(Clone)]
pub struct Panels {
    /// The axes that choose a panel. The others choose a place in the first operand.
    pub axes: Vec<usize>,
    /// The bytes that the first operand takes, with a typical value for each open size.
    bytes: i128,
    /// Whether a size of the first operand is open.
    is_open: bool,
    /// The fewest bands that the first operand is cut into.
    pub least_bands: i128,
}

impl Panels {
    pub fn over(first: &Formula, axes: Vec<usize>) -> Panels {
        let bytes = product_of(first.shape().iter().map(typical).chain([first.dtype().bytes()]));
        Panels { axes, bytes, is_open: first.shape().iter().any(Size::is_open), least_bands: 1 }
    }

    /// How many of the first operand's `tiles` a band may have, or `None` if it needs no bands.
    pub fn tiles_in_band(&self, tiles: i128) -> Option<i128> {
        /// Half of the smallest second-level cache that is common.
        const BAND_BYTES: i128 = 256 << 10;
        let bands = (self.bytes / BAND_BYTES + 1).max(self.least_bands);
        match bands {
            // The operand may turn out far larger than is typical.
            1 if self.is_open => Some(tiles * BAND_BYTES / self.bytes.max(1)),
            _ => (bands > 1 && tiles > 1).then(|| (tiles + bands - 1) / bands),
        }
    }
}

impl Tiling {
    /// Puts as many lanes along `axis` as suit the vector unit.
    pub fn along(axis: Option<usize>) -> Tiling {
        Tiling { lanes: axis.map(|axis| (axis, i128::MAX)), ..Tiling::default() }
    }

    /// The same tiling, for a tensor that has `count` more axes in front.
    pub fn after(&self, count: usize) -> Tiling {
        Tiling {
            lanes: self.lanes.map(|(axis, most)| (axis + count, most)),
            rows: self.rows.map(|axis| axis + count),
            wrap: self.wrap,
            panels: None,
            streamed: None,
        }
    }
}

/// The statements of one of the user's kernels, whose loops are kept as they are.
pub struct Verbatim {
    pub reads: Vec<Buffer>,
    pub writes: Vec<Buffer>,
    /// The buffers that its root block allocates.
    pub allocs: Vec<Buffer>,
    pub body: Body,
}

/// A part of a kernel that fills some buffers.
pub enum Producer {
    Stage(Stage),
    Verbatim(Verbatim),
}

/// One version of a kernel, while its operators are lowered.
pub struct Stages {
    pub hardware: Hardware,
    pub version: Version,
    /// The name and the place of the operator that is being lowered.
    pub name: String,
    pub span: Span,
    /// The parts of the kernel so far, in the order that they run.
    pub producers: Vec<Producer>,
    pub constants: Vec<(Buffer, Tensor)>,
    /// The arguments whose values are known already.
    pub weights: Vec<(Buffer, Tensor)>,
    pub allows_winograd: bool,
    /// Each flag that this operator sets if its arguments are wrong.
    pub checks: Vec<(Formula, OpError)>,
}

impl Stages {
    pub fn buffer(&self, name: &str, dtype: DType, shape: &[Size]) -> Buffer {
        let data = Var::new(name, Type::pointer(dtype.stored(), "global"), self.span);
        BufferData::new(name.into(), data, dtype, exprs(shape), self.span).into()
    }

    pub fn constant(&mut self, tensor: Tensor) -> Formula {
        let shape: Vec<Size> = tensor.shape().iter().map(|&size| Size::from(size as i128)).collect();
        if tensor.count() == 1 {
            return Formula::filled(&shape, Expr::scalar(tensor.get(0), tensor.dtype(), self.span));
        }
        let buffer = self.buffer("constant", tensor.dtype(), &shape);
        self.constants.push((buffer.clone(), tensor));
        Formula::of(&buffer, &shape)
    }

    /// The tensor's elements, if they are known when compiling.
    pub fn value_of(&self, formula: &Formula) -> Option<Tensor> {
        let buffer = formula.buffer()?;
        self.weights.iter().find(|(known, _)| known == buffer).map(|(_, tensor)| tensor.clone())
    }

    /// A new buffer that holds the tensor.
    pub fn copy(&mut self, name: &str, formula: &Formula) -> Buffer {
        let Formula { axes, value } = formula.clone();
        let buffer = self.buffer(name, value.dtype, &axes.extents);
        self.producers.push(Producer::Stage(Stage {
            buffer: buffer.clone(),
            axes,
            value,
            fold: None,
            tiling: Tiling::default(),
        }));
        buffer
    }

    /// The same tensor, computed once however often it is read.
    pub fn stored(&mut self, name: &str, formula: &Formula) -> Formula {
        if formula.buffer().is_some() {
            formula.clone()
        } else {
            Formula::of(&self.copy(name, formula), formula.shape())
        }
    }

    /// A tensor of `shape` in which each element is a total over the positions of `over`. `element` gives the
    /// start and the step, from the element's indices, a position and the total so far.
    pub fn fold(
        &mut self,
        (shape, dtype): (&[Size], DType),
        (over, merge): (&[Size], Option<Merge>),
        tiling: Tiling,
        element: impl FnOnce(&[Expr], &[Expr], Expr) -> [Expr; 2],
    ) -> Formula {
        let (axes, over) = (Axes::new("i", shape), Axes::new("k", over));
        let total = Var::new("total", Type::Prim(dtype), self.span);
        let value = Expr::var(&total, self.span);
        let parts = element(&axes.indices(), &over.indices(), value.clone());
        let [start, step] = parts.map(|part| simplified(&part, &[&axes, &over]).at(self.span));
        let (buffer, fold) = (self.buffer(&self.name, dtype, shape), Some(Fold { total, over, start, step, merge }));
        self.producers.push(Producer::Stage(Stage { buffer: buffer.clone(), axes, value, fold, tiling }));
        Formula::of(&buffer, shape)
    }

    /// The producers that `results` need. A reduction that only one stage reads, element for element, moves into it.
    pub fn needed_for(&mut self, results: &[Buffer]) -> Vec<Producer> {
        // For each buffer, how many producers read it, and the position in `kept` of the earliest.
        let mut readers: FxHashMap<Buffer, (usize, Option<usize>)> =
            results.iter().map(|result| (result.clone(), (1, None))).collect();
        let mut kept: Vec<Producer> = Vec::new();
        for producer in std::mem::take(&mut self.producers).into_iter().rev() {
            if !producer.writes().iter().any(|buffer| readers.contains_key(buffer)) {
                continue;
            }
            let (reads, written) = (producer.reads(), &producer.writes()[0]);
            let only_reader = readers.get(written).filter(|(count, _)| *count == 1).and_then(|(_, at)| *at);
            let position = match (producer, only_reader.map(|at| (at, &mut kept[at]))) {
                (Producer::Stage(stage), Some((at, Producer::Stage(reader))))
                    if reader.can_absorb(&stage, &self.version) =>
                {
                    reader.absorb(stage);
                    at
                }
                (producer, _) => {
                    kept.push(producer);
                    kept.len() - 1
                }
            };
            for buffer in reads {
                let entry = readers.entry(buffer).or_default();
                *entry = (entry.0 + 1, Some(position));
            }
        }
        kept.reverse();
        kept
    }
}

impl Producer {
    pub fn writes(&self) -> &[Buffer] {
        match self {
            Producer::Stage(stage) => std::slice::from_ref(&stage.buffer),
            Producer::Verbatim(verbatim) => &verbatim.writes,
        }
    }

    fn reads(&self) -> Vec<Buffer> {
        match self {
            Producer::Stage(stage) => stage.reads(),
            Producer::Verbatim(verbatim) => verbatim.reads.clone(),
        }
    }
}

impl Stage {
    pub fn reads(&self) -> Vec<Buffer> {
        let mut found = indexmap::IndexSet::new();
        for expr in self.fold.iter().flat_map(|fold| [&fold.start, &fold.step]).chain([&self.value]) {
            any_part(expr, |part| {
                if let ExprKind::Load(access) = &part.kind {
                    found.insert(access.buffer.clone());
                }
                false
            });
        }
        found.into_iter().collect()
    }

    /// Whether this stage reads each total of the reduction `other` at its own position, and nowhere else.
    fn can_absorb(&self, other: &Stage, version: &Version) -> bool {
        let (own, [shape, other_shape]) = (self.axes.indices(), [self, other].map(|stage| &stage.axes.extents));
        let has_shape =
            shape.len() == other_shape.len() && shape.iter().zip(other_shape).all(|(a, b)| version.are_equal(a, b));
        let is_elsewhere = |part: &Expr| matches!(&part.kind, ExprKind::Load(access) if access.buffer == other.buffer && *access.indices != *own);
        self.fold.is_none() && other.fold.is_some() && has_shape && !any_part(&self.value, is_elsewhere)
    }

    /// Takes over the loops of the reduction `other`, and becomes its epilogue.
    fn absorb(&mut self, other: Stage) {
        struct Replace<'r>(&'r Stage);
        impl Rewrite for Replace<'_> {
            fn expr(&mut self, expr: &Expr) -> Expr {
                match &expr.kind {
                    ExprKind::Load(access) if access.buffer == self.0.buffer => self.0.value.clone(),
                    _ => rewrite_expr(self, expr),
                }
            }
        }
        let moved = self.axes.set_to(&other.axes.indices()).collect::<Substitution>().expr(&self.value);
        *self = Stage { buffer: self.buffer.clone(), value: Replace(&other).expr(&moved), ..other };
    }
}
