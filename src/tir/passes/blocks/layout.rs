//! Strides: those of a buffer, and the padding that a schedule asks for.

use crate::base::DType;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use rustc_hash::FxHashMap;

pub fn strides(buffer: &BufferData) -> Vec<Expr> {
    let compact = |axis: usize| build::product(&buffer.shape[axis + 1..]);
    (0..buffer.shape.len()).map(|axis| buffer.strides.get(axis).cloned().unwrap_or_else(|| compact(axis))).collect()
}

/// The stride of `dimension` is to leave `offset` when divided by `factor`.
#[derive(Clone, Copy, PartialEq)]
pub struct Alignment {
    dimension: i32,
    factor: i32,
    offset: i32,
}

/// What the annotations ask for, by pointer. They are hints, so a malformed one is passed over.
pub fn alignments(body: &Body) -> FxHashMap<Var, Vec<Alignment>> {
    let mut found = FxHashMap::<Var, Vec<Alignment>>::default();
    body.for_each(|stmt| {
        let annotations = match &stmt.kind {
            StmtKind::Block(block) => &block.annotations,
            StmtKind::Allocate(node) => &node.annotations,
            StmtKind::Attr(Attr { node: Value::Buffer(buffer), key, value, .. }) if &**key == key::DIM_ALIGN => {
                let fields = value.as_call_to(Intrinsic::Tuple).unwrap_or_default();
                let numbers: Option<Vec<i32>> = fields.iter().map(|field| field.as_int()?.try_into().ok()).collect();
                if let Some(&[dimension, factor @ (1..), offset]) = numbers.as_deref() {
                    found.entry(buffer.data.clone()).or_default().push(Alignment { dimension, factor, offset });
                }
                return;
            }
            _ => return,
        };
        let Some(Value::List(entries)) = annotations.get(key::DIM_ALIGN) else { return };
        for entry in entries.iter() {
            let Value::List(fields) = entry else { continue };
            let numbers: Option<Vec<i32>> = fields.iter().map(|field| field.as_int()?.try_into().ok()).collect();
            let Some(&[position, dimension, factor @ (1..), offset]) = numbers.as_deref() else { continue };
            let pointer = match &stmt.kind {
                StmtKind::Block(block) => block.writes.get(position as usize).map(|region| &region.buffer.data),
                StmtKind::Allocate(node) => Some(&node.var),
                _ => None,
            };
            if let Some(pointer) = pointer {
                found.entry(pointer.clone()).or_default().push(Alignment { dimension, factor, offset });
            }
        }
    });
    found
}

/// The annotation that asks an allocation for `alignments`.
pub fn annotation(alignments: &[Alignment]) -> Value {
    let entry = |each: &Alignment| Value::List([-1, each.dimension, each.factor, each.offset].map(Value::int).into());
    Value::List(alignments.iter().map(entry).collect())
}

pub fn aligned_strides(shape: &[Expr], alignments: &[Alignment]) -> Vec<Expr> {
    let mut strides = Vec::with_capacity(shape.len());
    let mut stride = Expr::int(1, shape.first().map_or(DType::INT32, |size| size.dtype));
    for (dimension, size) in shape.iter().enumerate().rev() {
        if let Some(wanted) = alignments.iter().rfind(|each| each.dimension as usize == dimension) {
            let number = |value: i32| Expr::int(value.into(), DType::INT32);
            let remainder = |value: Expr| build::binary(BinOp::FloorMod, value, number(wanted.factor));
            stride = stride.clone() + remainder(number(wanted.offset) - remainder(stride));
        }
        strides.push(stride.clone());
        stride = stride * size.clone();
    }
    strides.reverse();
    strides
}
