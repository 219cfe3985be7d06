//! `fuse`: a nest of loops becomes one loop.

use crate::base::DType;
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::schedule::affine::Size;
use crate::tir::schedule::instances::{feeds, is_unit, value_of};
use crate::tir::schedule::nest::variable;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;

impl Schedule {
    pub fn fuse(&mut self, loops: &[Id], keeps_units: bool) -> Result<Id> {
        let Some(&top) = loops.first() else { return Err(self.refuse("`fuse` needs at least one loop")) };
        loops.iter().try_for_each(|&id| self.require_plain_loop(id, "fuse"))?;
        for (at, pair) in loops.windows(2).enumerate() {
            let [outer, inner] = [pair[0], pair[1]].map(|id| self.name(id));
            let (problem, help) = match () {
                () if self.is_inside(pair[0], pair[1]) => {
                    (format!("{inner} is outside {outer}"), "name the loops from the outermost to the innermost")
                }
                () if self.parent(pair[1]) != Some(pair[0]) => (
                    format!("{inner} is not directly inside {outer}"),
                    "`reorder` can make loops of one nest neighbours",
                ),
                () if self.children(pair[0]).len() > 1 => {
                    (format!("{outer} holds more than {inner}"), "fuse the loops before anything is moved between them")
                }
                () if self.uses_loops(&self.header(pair[1]).range.extent, &loops[..=at]) => (
                    format!("the extent of {inner} depends on an outer one"),
                    "only loops that cover a rectangle can be fused",
                ),
                () => continue,
            };
            let error = self.refuse_at(pair[0], format!("these loops cannot be fused: {problem}"), outer);
            return Err(error.label(self.span(pair[1]), inner).help(help));
        }

        let headers: Vec<For> = loops.iter().map(|&id| self.header(id).clone()).collect();
        let dtype = headers.iter().map(|node| node.var.dtype()).max_by_key(|dtype| dtype.bits).unwrap_or(DType::INT32);
        let name: String =
            headers.iter().map(|node| format!("{}_", node.var.name)).chain(["fused".to_owned()]).collect();
        let var = variable(name, dtype, headers[0].var.span);
        let (mut values, mut below) = (Substitution::default(), Size::ONE);
        for (at, node) in headers.iter().enumerate().rev() {
            let through = Size::of(&node.range.extent).times(&below);
            let by = |op: BinOp, value: Expr, size: &Size| build::binary(op, value, size.to_expr(dtype));
            let value = match at {
                _ if is_unit(&node.range) => Expr::int(0, dtype),
                0 => by(BinOp::FloorDiv, value_of(&var), &below),
                _ => by(BinOp::FloorDiv, by(BinOp::FloorMod, value_of(&var), &through), &below),
            };
            values.insert(node.var.clone(), build::cast(value, node.var.dtype()));
            below = through;
        }
        self.require_countable(loops, &below, dtype)?;
        let extent = headers.iter().fold(Size::ONE, |all, node| all.times(&Size::of(&node.range.extent)));
        let fused = self.new_loop(var, extent.to_expr(dtype), self.span(top));
        self.replace_loops(loops, &[fused]);
        self.substitute(fused, &mut values, keeps_units)?;
        Ok(fused)
    }

    /// Refuses unless `total`, the product of the loops' extents, is the number of their iterations.
    fn require_countable(&self, loops: &[Id], total: &Size, dtype: DType) -> Result<()> {
        let (top, bottom) = (loops[0], loops[loops.len() - 1]);
        let extents = || loops.iter().map(|&id| &self.header(id).range.extent);
        let may_be_negative = |extent: &&Expr| match extent.as_int() {
            Some(count) => count < 1,
            None => {
                effect(extent) != Effect::Pure
                    || !self.analyzer(self.parent(top).unwrap_or(top)).proves(&build::binary(
                        BinOp::Le,
                        Expr::int(0, extent.dtype),
                        (*extent).clone(),
                    ))
            }
        };
        // Spatial loops have no more iterations than a buffer has elements, give or take a tile.
        let reduces = || {
            self.stages(bottom).any(|id| {
                loops.iter().any(|&each| feeds(self.block(id), &self.header(each).var, AxisKind::Reduce))
                    && loops.iter().any(|&each| feeds(self.block(id), &self.header(each).var, AxisKind::Spatial))
            })
        };
        let overflows = || match total.as_int() {
            Some(count) => !dtype.int_range().contains(&count),
            None => dtype.bits <= 32 && reduces() && self.analyzer(top).may_overflow(&total.to_expr(dtype)),
        };
        let problem = match () {
            () if loops.len() == 1 => return Ok(()),
            () if extents().filter(may_be_negative).count() > 1
                || extents().any(|extent| extent.as_int().is_some_and(|count| count < 1)) =>
            {
                "their extents are not known to be positive".to_owned()
            }
            () if overflows() => format!("they may have more iterations than {dtype} can count"),
            () => return Ok(()),
        };
        Err(self.refuse_at(top, format!("these loops cannot be fused: {problem}"), "this is the outermost"))
    }
}
