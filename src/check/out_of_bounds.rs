//! `out-of-bounds`: an access that is certainly outside its buffer.

use super::reached::{Walker, lanes};
use super::witness::loops_behind;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::print;

pub(super) const HELP: &str = "shorten the loop, guard the access with a condition, or make the buffer larger";

impl Walker<'_> {
    /// The sizes that the indices of `buffer` must be under, and the buffer that says so.
    fn limits(&self, buffer: &Buffer) -> Option<(Vec<Expr>, Buffer)> {
        let whole = self.sized.get(&buffer.data)?;
        if whole == buffer || buffer.shape.len() > 1 {
            return Some((buffer.shape.clone(), buffer.clone()));
        }
        // TVM's passes leave a flat buffer's size behind when they grow or reuse its memory.
        let is_direct = |buffer: &Buffer| buffer.strides.is_empty() && buffer.elem_offset.as_int() == Some(0);
        let is_same_unit = whole.dtype.bytes() == buffer.dtype.bytes() && whole.dtype.lanes == buffer.dtype.lanes;
        (is_direct(buffer) && is_direct(whole) && is_same_unit)
            .then(|| (vec![build::product(&whole.shape)], whole.clone()))
    }

    pub(super) fn check_bounds(&mut self, access: &Access, span: Span) {
        let realized = self.realized.get(&access.buffer).cloned();
        let limits = match &realized {
            Some(region) => {
                Some((region.ranges.iter().map(|range| range.extent.clone()).collect(), region.buffer.clone()))
            }
            None => self.limits(&access.buffer),
        };
        let Some((sizes, owner)) = limits.filter(|_| access.predicate.is_none()) else { return };
        for (axis, (index, size)) in access.indices.iter().zip(&sizes).enumerate() {
            let start = realized.as_ref().map(|region| &region.ranges[axis].min);
            let index = &start.map_or(index.clone(), |start| self.analyzer.simplify(&(index.clone() - start.clone())));
            if !index.dtype.is_integer() || !size.dtype.is_integer() || self.is_within(index, size) {
                continue;
            }
            for lane in lanes(index) {
                let is_past = build::binary(BinOp::Le, size.clone(), lane.clone());
                let is_before = build::binary(BinOp::Lt, lane.clone(), Expr::int(0, lane.dtype));
                let found =
                    self.witness(&is_past, &lane, size.as_int()).or_else(|| self.witness(&is_before, &lane, Some(-1)));
                let Some(mut trial) = found else { continue };
                let lane = start.map_or(lane.clone(), |start| lane + start.clone());
                let mut shown = |(at, index): (usize, &Expr)| {
                    print::plain(&trial.analyzer.simplify(if at == axis { &lane } else { index }))
                };
                let indices: Vec<String> = access.indices.iter().enumerate().map(&mut shown).collect();
                let sizes: Vec<String> = sizes.iter().map(print::plain).collect();
                let limit = match &realized {
                    Some(region) => {
                        let mut value = |end: Expr| print::plain(&trial.analyzer.simplify(&end));
                        let slice = |range: &Range| format!("{}:{}", value(range.min.clone()), value(range.end()));
                        format!("only [{}] is realized", Vec::from_iter(region.ranges.iter().map(slice)).join(", "))
                    }
                    None if owner == access.buffer => format!("its shape is ({})", sizes.join(", ")),
                    None => format!("its memory has {} elements", sizes.concat()),
                };
                let message = format!("`{}[{}]` is out of bounds: {limit}", access.buffer.name, indices.join(", "));
                let error = Diagnostic::error(Code::OutOfBounds, span, message)
                    .here(trial.when(&loops_behind(&self.path, access.indices.iter())))
                    .label(realized.as_ref().map_or(owner.span, |region| region.span), "the buffer")
                    .help(HELP);
                return self.report(error, &trial);
            }
        }
    }

    /// A quick test that settles nearly every access.
    pub(super) fn is_within(&self, index: &Expr, size: &Expr) -> bool {
        let Some(size) = size.as_int() else { return false };
        let bounds = self.analyzer.rough_bounds(index);
        bounds.min >= 0 && bounds.max < size
    }
}
