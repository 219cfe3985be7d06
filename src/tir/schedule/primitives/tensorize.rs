//! `tensorize`: an intrinsic takes the place of the loops that compute one tile.

use super::intrinsics;
use crate::base::Span;
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::print;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::schedule::affine::{Space, Sum};
use crate::tir::schedule::instances::{bindings, is_unit, value_of};
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;

impl Schedule {
    /// `target` is a block that computes one tile, or the loop at which a tile starts.
    pub fn tensorize(&mut self, target: Id, name: &str, keeps_units: bool) -> Result<()> {
        let intrinsic = intrinsics::find(name).ok_or_else(|| {
            self.unsupported(&format!("the intrinsic `{name}`"))
                .help(format!("it has TVM's for tiles of 16 by 16, such as {}", intrinsics::EXAMPLES))
        })?;
        let id = if self.as_loop(target).is_some() { self.blockize(target, keeps_units)? } else { target };
        self.scope(id)?;
        let matches = self.match_intrinsic(id, &intrinsic).map_err(|problem| {
            self.refuse_block(id, format!("{} does not compute what `{name}` does: {problem}", self.name(id)))
        })?;
        self.descendants(id).collect::<Vec<_>>().into_iter().for_each(|inner| self.retire(inner));
        self.take_children(id);
        let span = self.span(id);
        let block = self.block_mut(id);
        block.body = At(span).body(&intrinsic.body[1..].iter().cloned().collect());
        // The regions are said exactly as they are matched.
        for region in block.reads.iter_mut().chain(&mut block.writes) {
            let mut same = matches.iter().filter(|each| each.source.buffer == region.buffer);
            same.next()
                .filter(|_| same.next().is_none())
                .into_iter()
                .for_each(|each| region.ranges.clone_from(&each.source.ranges));
        }
        block.matches = matches;
        Ok(())
    }

    /// The region that each parameter of the intrinsic stands for. The error says how the block differs.
    fn match_intrinsic(&self, id: Id, intrinsic: &Function) -> std::result::Result<Vec<Match>, String> {
        let inner = match self.stages(id).collect::<Vec<_>>()[..] {
            _ if self.block(id).init.is_some() => {
                return Err("it has a `T.init`, which `decompose_reduction` takes out".to_owned());
            }
            [inner] if self.block(inner).predicate.is_none() && self.block(inner).init.is_none() => inner,
            _ => return Err("it must hold the loops of one tile, around one block with no condition".to_owned()),
        };
        let (mut wanted, mut nest) = (Vec::new(), &intrinsic.body[0]);
        while let StmtKind::For(node) = &nest.kind {
            wanted.push(node);
            nest = &node.body[0];
        }
        let all = self.get_loops(inner);
        let loops: Vec<&For> = all.iter().map(|&each| self.header(each)).filter(|node| !is_unit(&node.range)).collect();
        let extents = |loops: &[&For]| {
            loops
                .iter()
                .map(|node| node.range.extent.as_int().map_or("?".to_owned(), |count| count.to_string()))
                .collect::<Vec<_>>()
                .join(" by ")
        };
        if extents(&loops) != extents(&wanted) || loops.iter().any(|node| node.range.min.as_int() != Some(0)) {
            return Err(format!(
                "its loops are {}, not {}",
                if loops.is_empty() { "none".to_owned() } else { extents(&loops) },
                extents(&wanted)
            ));
        }
        let pair =
            |(theirs, own): (&&For, &&For)| (theirs.var.clone(), build::cast(value_of(&own.var), theirs.var.dtype()));
        let mut matcher = Matcher {
            counters: wanted.iter().zip(&loops).map(pair).collect(),
            axes: bindings(self.block(inner)),
            space: self.space(inner, &all),
            analyzer: self.analyzer_keeping_units(inner),
            matches: Vec::new(),
        };
        let (Some(StmtKind::Store { access, value, target }), StmtKind::Store { access: place, value: result, .. }) =
            (self.block(inner).body.only().map(|stmt| &stmt.kind), &nest.kind)
        else {
            return Err("its body is not one store".to_owned());
        };
        matcher.access(place, access, *target)?;
        matcher.value(result, value)?;
        let position =
            |each: &Match| intrinsic.params.iter().position(|param| param.buffer.as_ref() == Some(&each.buffer));
        matcher.matches.sort_by_key(position);
        Ok(matcher.matches)
    }
}

/// Gives every node one place in the source.
struct At(Span);

impl Rewrite for At {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(Stmt::new(rewrite_stmt(self, stmt).kind.clone(), self.0));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        rewrite_expr(self, expr).at(self.0)
    }
}

/// Compares an intrinsic's statement with a block's.
struct Matcher {
    /// The block's loop for each of the intrinsic's.
    counters: Substitution,
    axes: Substitution,
    space: Space,
    analyzer: Analyzer,
    matches: Vec<Match>,
}

impl Matcher {
    fn value(&mut self, wanted: &Expr, found: &Expr) -> std::result::Result<(), String> {
        match (&wanted.kind, &found.kind) {
            (ExprKind::Load(wanted), ExprKind::Load(access)) => self.access(wanted, access, found.span),
            (ExprKind::Cast(a), ExprKind::Cast(b)) if wanted.dtype == found.dtype => self.value(a, b),
            (ExprKind::Binary(op, a, b), ExprKind::Binary(same, c, d)) if op == same => {
                self.value(a, c).and_then(|()| self.value(b, d))
            }
            _ if wanted == found => Ok(()),
            _ => Err(format!("it has `{}` where the intrinsic has `{}`", print::expr(found), print::expr(wanted))),
        }
    }

    fn access(&mut self, wanted: &Access, found: &Access, span: Span) -> std::result::Result<(), String> {
        let (param, buffer) = (&wanted.buffer, &found.buffer);
        if (param.dtype, param.scope()) != (buffer.dtype, buffer.scope()) {
            return Err(format!(
                "`{}` is {} in `{}`, not {} in `{}`",
                buffer.name,
                buffer.dtype,
                buffer.scope(),
                param.dtype,
                param.scope()
            ));
        }
        let differs = || format!("it takes the elements of `{}` in another order", buffer.name);
        let leading = found
            .indices
            .len()
            .checked_sub(wanted.indices.len())
            .filter(|_| buffer.strides.is_empty())
            .ok_or_else(differs)?;
        let mut ranges = Vec::new();
        for (at, index) in found.indices.iter().enumerate() {
            let own = self.space.sum(&self.analyzer.simplify(&self.axes.expr(index))).ok_or_else(differs)?;
            let (theirs, extent) = match at.checked_sub(leading) {
                Some(at) => (
                    self.space.sum(&self.counters.expr(&wanted.indices[at])).ok_or_else(differs)?,
                    param.shape[at].as_int().unwrap_or(1),
                ),
                None => (Sum::default(), 1),
            };
            if (Sum { offset: Linear::default(), ..own.clone() }) != theirs {
                return Err(differs());
            }
            // Registers are addressed by whole tiles.
            let (start, size) = (own.offset.to_expr(index.dtype), Expr::int(extent, index.dtype));
            let is_whole = |value: &Expr| {
                build::binary(
                    BinOp::Eq,
                    build::binary(BinOp::FloorMod, value.clone(), size.clone()),
                    Expr::int(0, index.dtype),
                )
            };
            let is_memory = matches!(buffer.scope(), "global" | "shared" | "shared.dyn");
            if !is_memory && !self.analyzer.proves(&is_whole(&start)) {
                return Err(format!("its tile of `{}` does not start at a multiple of {extent}", buffer.name));
            }
            ranges.push(Range { min: start, extent: size });
        }
        match self.matches.iter().find(|known| known.buffer == *param) {
            Some(known) if known.source.buffer == *buffer && known.source.ranges == ranges => {}
            Some(_) => return Err("it does not add to the element that it stores".to_owned()),
            None => self
                .matches
                .push(Match { buffer: param.clone(), source: Region { buffer: buffer.clone(), ranges, span } }),
        }
        Ok(())
    }
}
