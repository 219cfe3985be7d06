//! `transform_layout`: the elements of a buffer get new places, in every block that uses it.

use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::nest::{element, spatial_axis};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::{Id, IndexMap, Result, Schedule};
use crate::tir::substitute::Substitution;

impl Schedule {
    /// If `buffer` is a parameter, callers must pass it in the new layout. `fills` asks for any padding to be given a value.
    pub fn transform_layout(&mut self, id: Id, buffer: &Buffer, map: &IndexMap, fills: bool) -> Result<()> {
        let root = self.ancestors(id).last().unwrap_or(id);
        let is_param = self.module.functions[self.function_of(id)].buffers().any(|own| own == buffer);
        let owner = self.owner(id, buffer).or(is_param.then_some(root));
        let Some(owner) = owner.filter(|_| buffer.strides.is_empty() && !self.is_aliased(buffer)) else {
            return Err(self
                .unsupported("a new layout for a buffer that has strides or another name")
                .label(buffer.span, "it is defined here"));
        };
        let axes: Vec<Axis> = buffer
            .shape
            .iter()
            .enumerate()
            .map(|(at, size)| spatial_axis(format!("i{at}"), size, buffer.span))
            .collect();
        let mapping = self.apply_map(id, &axes, map, &format!("elements of `{}`", buffer.name))?;
        if fills && !mapping.is_onto {
            return Err(self
                .unsupported("`pad_value`")
                .help("leave it out, and the padding has no value; or use `pad_einsum`"));
        }
        let stands_alone = |size: &Expr| mapping.shape.contains(size) || size.as_var().is_none();
        let function = &self.module.functions[self.function_of(id)];
        let is_given = |size: &Expr| {
            stands_alone(size) || function.buffers().any(|other| other != buffer && other.shape.contains(size))
        };
        if let Some(lost) = buffer.shape.iter().find(|size| is_param && !is_given(size)) {
            let message = format!(
                "only the shape of `{}` gives `{}` its value, and the new shape would not",
                buffer.name,
                crate::tir::print::expr(lost)
            );
            return Err(self.refuse(message).label(buffer.span, "it is defined here"));
        }
        let dtype = buffer.shape.first().map_or(buffer.elem_offset.dtype, |size| size.dtype);
        let shape = mapping.shape.iter().map(|size| build::cast(size.clone(), dtype)).collect();
        let new: Buffer = BufferData { shape, ..BufferData::clone(buffer) }.into();

        let is_plain = mapping.indices.iter().all(|index| index.kind.is_leaf());
        for user in self.users(owner, buffer) {
            let mut analyzer = (!is_plain).then(|| self.analyzer_keeping_units(user.id));
            let mut moved = |old: &[Expr]| {
                let pair =
                    |(axis, index): (&Axis, &Expr)| (axis.var.clone(), build::cast(index.clone(), axis.var.dtype()));
                let mut values: Substitution = axes.iter().zip(old).map(pair).collect();
                let simple =
                    |index: Expr| analyzer.as_mut().map_or(index.clone(), |analyzer| analyzer.simplify(&index));
                element(&new, &mapping.indices.iter().map(|index| values.expr(index)).map(simple).collect::<Vec<_>>())
            };
            self.redirect(user.id, &mut Redirect { from: buffer, change: Change::Access(&mut moved) })?;
            if !is_plain && !self.children(user.id).is_empty() {
                // Only each inner block knows the ranges of its own axes.
                let blocks: Vec<Id> = [user.id]
                    .into_iter()
                    .chain(self.descendants(user.id))
                    .filter(|&inner| self.as_loop(inner).is_none())
                    .collect();
                for inner in blocks.into_iter().rev() {
                    self.simplify_indices(inner, &mut self.analyzer_keeping_units(inner));
                    self.update_regions(inner);
                }
            }
        }
        self.redefine(owner, buffer, &new);
        Ok(())
    }
}
