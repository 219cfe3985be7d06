//! The families that have everything in one file: rows, attributes, type relations, evaluators and lowerings.

mod blocks;
mod dynamic;
mod einsum;
mod indexing;
mod merging;
mod predicates;
mod quantized;
mod scan;
mod scatter;
mod sets;
mod sort;

use super::table::Row;

pub(super) static ALL: &[&[Row]] = &[
    predicates::ROWS,
    indexing::ROWS,
    blocks::ROWS,
    scatter::ROWS,
    scan::ROWS,
    sort::ROWS,
    sets::ROWS,
    einsum::ROWS,
    dynamic::ROWS,
    quantized::ROWS,
];

/// What a family's file needs.
mod prelude {
    pub use crate::base::scalar::{self, BinOp, Scalar};
    pub use crate::base::{Code, DType, Tensor};
    pub(in crate::relay::ops) use crate::relay::ops::attrs::{Attr, Form};
    pub use crate::relay::ops::call::{Call, Job, Result};
    pub use crate::relay::ops::definition::{composed, direct};
    pub use crate::relay::ops::dims::Shape;
    pub use crate::relay::ops::lowering::LoweringJob;
    pub use crate::relay::ops::recipe::{Recipe, Term, along, ints, text};
    pub(in crate::relay::ops) use crate::relay::ops::schemas::*;
    pub(in crate::relay::ops) use crate::relay::ops::table::{Row, table};
    pub use crate::relay::ops::{AttrValue, Data, Kind, Pattern, accumulator};
    pub(in crate::relay::ops) use crate::relay::ops::{array, dims};
    pub use crate::relay::ty::{Condition, Dim, Size, TensorType, Type};
    pub use crate::tir::ir::Expr;
    pub use crate::tir::stage::formula::Formula;
    pub use crate::tir::stage::values;
}
