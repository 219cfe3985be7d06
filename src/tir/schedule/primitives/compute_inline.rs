//! `compute_inline`: a block goes, and its consumers compute its values where they loaded them.

use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic};
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::conditions::all;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::instances::{invert, is_unit, value_of, within};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;

/// The most nodes that inlining may give an expression. Each step can multiply its size.
pub(super) const MAX_SIZE: u32 = 100_000;

impl Schedule {
    pub fn compute_inline(&mut self, id: Id) -> Result<()> {
        let scope = self.scope(id)?;
        self.require_intermediate(id, "it cannot go")
            .map_err(|error| error.help("`reverse_compute_inline` merges it into its producer"))?;
        let (access, value) = self.require_one_store(id)?;
        let (_, consumers) = self.require_movable(id)?;
        let (axes, inputs) = (self.block(id).axes.clone(), self.inputs(id));
        if invert(&axes, &access.indices, &access.indices).iter().any(Option::is_none) {
            return Err(
                self.refuse_block(id, format!("the indices that {} writes do not give its axes", self.name(id)))
            );
        }
        // A copy of a whole buffer may load elements that the block never wrote, and could not have computed.
        let mut written = self.guards_to_keep(id)?;
        let is_whole = |(index, size): (&Expr, &Expr)| {
            axes.iter().any(|axis| index.as_var() == Some(&axis.var) && axis.domain == Range::from_extent(size.clone()))
                || index.as_int() == Some(0) && size.as_int() == Some(1)
        };
        let is_plain = access.indices.iter().zip(&access.buffer.shape).all(is_whole) && written.is_empty();
        written.extend(axes.iter().flat_map(|axis| within(&value_of(&axis.var), &axis.domain)).filter(|_| !is_plain));
        let is_total = is_plain
            || self.image(id, &Region::element(&access, value.span))
                == Some(Region::whole(&access.buffer, value.span).ranges)
                && written.len() == 2 * axes.len();
        for consumer in consumers {
            let mut analyzer = (!is_plain).then(|| self.analyzer(consumer));
            let mut is_too_large = false;
            let mut compute = |indices: &[Expr], span| {
                let found = axes.iter().zip(invert(&axes, &access.indices, indices));
                let mut simple =
                    |index: Expr| analyzer.as_mut().map_or(index.clone(), |analyzer| analyzer.simplify(&index));
                let mut values: Substitution =
                    found.filter_map(|(axis, index)| Some((axis.var.clone(), simple(index?)))).collect();
                let computed = values.expr(&value);
                let Some(analyzer) = analyzer.as_mut().filter(|_| !is_total) else { return computed };
                let is_written = all(written
                    .iter()
                    .map(|condition| values.expr(condition))
                    .filter(|condition| !analyzer.proves(condition)));
                let zero = build::constant(Scalar::Int(0), value.dtype, span);
                is_written.map_or(computed.clone(), |condition| {
                    Expr::intrinsic(Intrinsic::IfThenElse, vec![condition, computed, zero], value.dtype, span)
                })
            };
            self.redirect(consumer, &mut Redirect { from: &access.buffer, change: Change::Load(&mut compute) })?;
            self.whole_block(consumer).body.for_each(|stmt| is_too_large |= matches!(&stmt.kind, StmtKind::Store { value, .. } | StmtKind::Let { value, .. } if value.size > MAX_SIZE));
            self.require_small(is_too_large)?;
        }
        self.remove_block(id, &access.buffer)?;
        self.require_still_independent(scope, &inputs)
    }

    pub(super) fn require_small(&self, is_too_large: bool) -> Result<()> {
        let message = format!("this would make an expression of over {MAX_SIZE} operations");
        if is_too_large { Err(Diagnostic::error(Code::LimitExceeded, self.step, message)) } else { Ok(()) }
    }

    /// What the block stores, and where. It refuses unless that is all that the block does.
    pub(super) fn require_one_store(&self, id: Id) -> Result<(Access, Expr)> {
        let block = self.block(id);
        let is_plain = |value: &Expr| {
            effect(value) != Effect::Opaque && !any_part(value, |part| matches!(part.kind, ExprKind::Let { .. }))
        };
        let problem = match block.body.only().map(|stmt| &stmt.kind) {
            _ if block.init.is_some() || block.reduced_axes().any(|axis| !is_unit(&axis.domain)) => "is a reduction",
            Some(StmtKind::Store { access, value, .. })
                if block.allocs.is_empty() && block.matches.is_empty() && is_plain(value) =>
            {
                if access.predicate.is_none() && value.dtype == access.buffer.dtype {
                    return Ok((access.clone(), value.clone()));
                }
                "stores vectors"
            }
            _ => "does more than store one value",
        };
        Err(self.refuse_block(
            id,
            format!("{} {problem}, so it cannot be part of another block's expression", self.name(id)),
        ))
    }

    /// Removes the block with the loops that only it needs, and the allocation of `buffer`.
    pub(super) fn remove_block(&mut self, id: Id, buffer: &Buffer) -> Result<()> {
        let scope = self.scope(id)?;
        self.block_mut(scope).allocs.retain(|allocated| allocated != buffer);
        self.remove(id);
        Ok(())
    }
}
