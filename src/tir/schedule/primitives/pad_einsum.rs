//! `pad_einsum`: the axes of a block grow to multiples of tile sizes, over copies of its buffers that are padded with zeros.

use crate::base::Span;
use crate::base::scalar::Scalar;
use crate::base::text::count;
use crate::tir::analysis::reduction::recognise;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::schedule::dependence::{User, buffers};
use crate::tir::schedule::instances::value_of;
use crate::tir::schedule::nest::{Loops, element, elementwise, new_buffer};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::{Id, Result, Schedule, Side};
use crate::tir::visit::uses_var;

impl Schedule {
    pub fn pad_einsum(&mut self, id: Id, padding: &[i128]) -> Result<()> {
        let scope = self.scope(id)?;
        // Only the loops that the block has to itself can grow.
        let shared = self.get_loops(id).into_iter().rfind(|&each| self.children(each).len() > 1);
        let loops = self.loops_below(shared.unwrap_or(scope), id);
        let (block, span) = (self.block(id).clone(), self.span(id));
        if padding.len() != block.axes.len() || padding.iter().any(|size| !(1..=1 << 20).contains(size)) {
            let message = format!(
                "`padding` needs a positive size for each axis, and {} has {}",
                self.name(id),
                count(block.axes.len(), "axis")
            );
            return Err(self.refuse_block(id, message));
        }
        let mut analyzer = self.analyzer(id);
        let rounded_up = |(axis, &size): (&Axis, &i128)| {
            let extent = &axis.domain.extent;
            let tiles = build::binary(BinOp::FloorDiv, extent.clone() + (size - 1), Expr::int(size, extent.dtype));
            Some((axis.clone(), analyzer.simplify(&(tiles * size))))
                .filter(|(_, new)| *new != analyzer.simplify(extent))
        };
        let grown: Vec<(Axis, Expr)> = block.axes.iter().zip(padding).filter_map(rounded_up).collect();
        if grown.is_empty() {
            return Ok(());
        }
        self.require_movable(id)?;
        if !self.children(id).is_empty() {
            return Err(
                self.refuse_block(id, format!("{} has blocks inside it, so it cannot be padded", self.name(id)))
            );
        }
        self.require_zero_terms(id, &grown)?;

        let mut outputs = Vec::new();
        for buffer in buffers(&block.writes) {
            let Some(padded) = self.padded(id, &buffer, &grown)? else { continue };
            let unknown = || {
                self.dependence(
                    format!("which elements of `{}` are written is not known", buffer.name),
                    &buffer,
                    id,
                    id,
                )
            };
            let level = self.meeting_level(id, &buffer, |user| user.id != id)?;
            outputs.push((
                level,
                self.tile(id, &buffer, &self.loops_below(level, id)).ok_or_else(unknown)?,
                buffer,
                padded,
            ));
        }
        let inputs = self
            .inputs(id)
            .into_iter()
            .map(|buffer| Ok(self.padded(id, &buffer, &grown)?.map(|padded| (buffer, padded))));
        let inputs: Vec<(Buffer, Buffer)> = inputs.filter_map(Result::transpose).collect::<Result<_>>()?;
        for (axis, extent) in grown {
            // A loop that was split already keeps its bound, and leaves the padding out.
            let is_own = |node: &For| {
                value_of(&node.var) == axis.value
                    && node.range == axis.domain
                    && block.axes.iter().filter(|any| uses_var(&any.value, |var| *var == node.var)).count() == 1
            };
            let own = loops.iter().copied().find(|&each| is_own(self.header(each)));
            own.into_iter().for_each(|each| self.header_mut(each).range.extent = extent.clone());
            self.block_mut(id)
                .axes
                .iter_mut()
                .filter(|known| known.var == axis.var)
                .for_each(|known| known.domain.extent = extent.clone());
        }

        for (buffer, padded) in &inputs {
            let level = self.meeting_level(id, buffer, |user| user.writes)?;
            let position = self.position_in(level, id).unwrap_or(0);
            self.redirect(id, &mut Redirect { from: buffer, change: Change::Buffer(padded) })?;
            let ranges = if level == scope {
                Region::whole(padded, span).ranges
            } else {
                self.touched_within(level, &[id], padded, Side::Read)
            };
            let copy = self.add(padding_block(buffer, padded, span).into(), span);
            self.place(
                level,
                position,
                copy,
                &Loops { ranges: &ranges, conditions: &[], prefix: "i", keeps_units: true },
                &mut self.analyzer(level),
            );
        }
        for &(level, ref tile, ref buffer, ref padded) in outputs.iter().rev() {
            self.redirect(id, &mut Redirect { from: buffer, change: Change::Buffer(padded) })?;
            let position = self.position_in(level, id).map_or(0, |own| own + 1);
            let how = Loops { ranges: &tile.ranges, conditions: &[], prefix: "i", keeps_units: true };
            self.insert_copy((level, position), &padded.name, (padded, buffer), &how, Some(tile), id);
        }
        let copies = inputs
            .into_iter()
            .map(|(_, padded)| padded)
            .chain(outputs.into_iter().map(|(.., padded)| padded))
            .collect::<Vec<_>>();
        self.block_mut(scope).allocs.extend(copies.iter().cloned());
        self.require_still_independent(scope, &[copies, buffers(&block.writes)].concat())?;
        match self.cannot_fail(id, &[]) {
            true => Ok(()),
            false => Err(self.refuse_block(
                id,
                format!("{} could go out of bounds or divide by zero in the padding", self.name(id)),
            )),
        }
    }

    /// The innermost loop that the block shares with one of the chosen users of `buffer`, or else its scope.
    fn meeting_level(&self, id: Id, buffer: &Buffer, is_chosen: impl Fn(&User) -> bool) -> Result<Id> {
        let scope = self.scope(id)?;
        let levels =
            self.users(scope, buffer).into_iter().filter(|user| is_chosen(user)).map(|user| self.common(id, user.id));
        Ok(levels.max_by_key(|&level| self.ancestors(level).count()).unwrap_or(scope))
    }

    /// A larger copy of `buffer`, if it needs one once the axes have grown.
    fn padded(&self, id: Id, buffer: &Buffer, grown: &[(Axis, Expr)]) -> Result<Option<Buffer>> {
        let (block, mut shape) = (self.block(id), buffer.shape.clone());
        for region in block.reads.iter().chain(&block.writes).filter(|region| region.buffer == *buffer) {
            for ((range, size), new) in region.ranges.iter().zip(&buffer.shape).zip(&mut shape) {
                let Some((axis, extent)) =
                    grown.iter().find(|(axis, _)| uses_var(&range.end(), |var| *var == axis.var))
                else {
                    continue;
                };
                if *range != Range::point(value_of(&axis.var)) || axis.domain != Range::from_extent(size.clone()) {
                    let message = format!(
                        "the axis `{}` does not run over one whole dimension of `{}`, as in an einsum",
                        axis.var.name, buffer.name
                    );
                    return Err(self.refuse(message).label(region.span.or(self.span(id)), "here"));
                }
                *new = extent.clone();
            }
        }
        Ok((shape != buffer.shape).then(|| new_buffer(buffer, format!("{}_pad", buffer.name), shape, buffer.scope())))
    }

    /// Refuses unless the steps that padding adds to a reduction leave it as it is.
    fn require_zero_terms(&self, id: Id, grown: &[(Axis, Expr)]) -> Result<()> {
        fn vanishes(term: &Expr, axis: &Expr) -> bool {
            match &term.kind {
                ExprKind::Load(access) => access.indices.contains(axis),
                ExprKind::Cast(inner) => term.descend(|| vanishes(inner, axis)),
                ExprKind::Binary(BinOp::Mul, a, b) => term.descend(|| vanishes(a, axis) || vanishes(b, axis)),
                ExprKind::Binary(BinOp::Add | BinOp::Sub, a, b) => {
                    term.descend(|| vanishes(a, axis) && vanishes(b, axis))
                }
                _ => false,
            }
        }
        for (axis, _) in grown.iter().filter(|(axis, _)| axis.kind == AxisKind::Reduce) {
            let is_unchanged = recognise(self.block(id), self.span(id)).is_ok_and(|reduction| {
                reduction.reducer.results.iter().all(|result| matches!(result.kind, ExprKind::Binary(BinOp::Add, ..)))
                    && reduction.outputs.iter().all(|output| vanishes(&output.term, &value_of(&axis.var)))
            });
            if !is_unchanged {
                let message = format!(
                    "zeros along `{}` would change the result of {}, which is not a sum of products",
                    axis.var.name,
                    self.name(id)
                );
                return Err(self.refuse_block(id, message).help("give that axis a padding of 1"));
            }
        }
        Ok(())
    }
}

/// A block that fills `padded` with the elements of `buffer`, and zeros.
fn padding_block(buffer: &Buffer, padded: &Buffer, span: Span) -> Block {
    elementwise(&padded.name, &padded.shape, span, |axes| {
        let dimensions = axes.iter().zip(&buffer.shape).zip(&padded.shape).filter(|((_, old), new)| old != new);
        let is_inside =
            build::all(dimensions.map(|((axis, old), _)| build::binary(BinOp::Lt, axis.clone(), old.clone())));
        let values = vec![
            is_inside,
            emit::load(element(buffer, axes), span),
            build::constant(Scalar::Int(0), buffer.dtype, span),
        ];
        (element(padded, axes), Expr::intrinsic(Intrinsic::IfThenElse, values, buffer.dtype, span))
    })
}
