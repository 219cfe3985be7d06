//! `split`: one loop becomes a nest of loops.

use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::conditions::{all, guarded};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::print;
use crate::tir::schedule::affine::Size;
use crate::tir::schedule::instances::value_of;
use crate::tir::schedule::nest::variable;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::visit::any_part;

impl Schedule {
    /// The new loops, outermost first. One factor may be `None`, and is then as small as covers the loop.
    pub fn split(&mut self, id: Id, factors: &[Option<i128>], keeps_units: bool) -> Result<Vec<Id>> {
        self.require_plain_loop(id, "split")?;
        let For { var, range: Range { extent, .. }, .. } = self.header(id).clone();
        let (dtype, span, extent) = (var.dtype(), self.span(id), build::cast(extent, var.dtype()));
        if let Some(factor) = factors.iter().flatten().find(|&&factor| factor < 1) {
            return Err(self.refuse(format!("a factor must be positive, and one is {factor}")));
        }
        let open = factors.iter().filter(|factor| factor.is_none()).count();
        if open > 1 || factors.is_empty() {
            return Err(self.refuse("`split` needs factors, of which at most one is `None`"));
        }
        let known = factors.iter().flatten().fold(1i128, |product, &factor| product.saturating_mul(factor));
        // An argument's size leaves this much room for rounding it up.
        let room = if extent.as_int().is_none() && dtype.bits <= 32 { 1 << 20 } else { *dtype.int_range().end() };
        if known.saturating_add(extent.as_int().filter(|_| open == 1).unwrap_or(0)) > room {
            return Err(
                self.refuse(format!("the factors multiply to {known}, which is too large for a loop over {dtype}"))
            );
        }

        let rounded_up = build::binary(BinOp::FloorDiv, extent.clone() + (known - 1), Expr::int(known, dtype));
        let divided = Size::of(&extent).over(&known.into()).filter(|_| open == 1);
        let is_exact = divided.is_some() || extent.as_int() == Some(known);
        let rest = match divided {
            Some(quotient) => quotient.to_expr(dtype),
            // Only the quotient of a quotient has a simpler form.
            None if !any_part(&extent, |part| matches!(part.kind, ExprKind::Binary(BinOp::FloorDiv, ..))) => rounded_up,
            None => self.analyzer(id).simplify(&rounded_up),
        };
        let whole = Range::from_extent(Expr::int(known, dtype));
        if open == 0 && !self.proves_within(id, &Range::from_extent(extent.clone()), &whole) {
            let message = format!("the factors multiply to {known}, which may not cover {}", self.name(id));
            let message = if extent.as_int().is_some() { message.replace("may not", "does not") } else { message };
            let label = format!("it has {} iterations", print::plain(&extent));
            return Err(self.refuse_at(id, message, label).help("write `None` for one factor, and it is worked out"));
        }

        let (mut loops, mut value) = (Vec::new(), Expr::int(0, dtype));
        for (at, factor) in factors.iter().enumerate() {
            let part = variable(format!("{}_{at}", var.name), dtype, var.span.or(span));
            let size = factor.map_or(rest.clone(), |factor| Expr::int(factor, dtype));
            value = value * size.clone() + value_of(&part);
            loops.push(self.new_loop(part, size, span));
        }
        self.replace_loops(&[id], &loops);
        let innermost = loops[loops.len() - 1];
        self.substitute(innermost, &mut [(var, value.clone())].into_iter().collect(), keeps_units)?;
        if !is_exact {
            self.guard(innermost, &build::binary(BinOp::Lt, value, extent))?;
        }
        Ok(loops)
    }

    /// Makes all that is inside `level` run only where `condition` holds.
    fn guard(&mut self, level: Id, condition: &Expr) -> Result<()> {
        let is_data_bound = |&inner: &Id| {
            self.as_loop(inner).is_some_and(|node| {
                effect(&node.range.end()) != Effect::Pure && self.scope(inner).ok() == self.scope(level).ok()
            })
        };
        let binder = || self.stages(level).find(|&inner| self.is_binder(inner));
        if let Some(found) = self.descendants(level).find(is_data_bound).or_else(binder) {
            let what = "a split that does not divide its loop, around a binding or a loop whose bounds are loaded";
            return Err(self
                .unsupported(what)
                .label(self.span(found), "this would run in the extra iterations")
                .help("put it in a block"));
        }
        for id in self.stages(level).collect::<Vec<_>>() {
            let span = self.span(id);
            let stage = self.stage_mut(id);
            if stage.is_bare {
                stage.block.body = guarded(Some(condition.clone()), stage.block.body.clone(), span);
                stage.is_open = true;
            } else {
                stage.block.predicate = all(stage.block.predicate.take().into_iter().chain([condition.clone()]));
            }
        }
        Ok(())
    }
}
