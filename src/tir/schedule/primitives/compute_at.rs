//! `compute_at`: a producer moves into a loop of its consumers, and computes there what they need.

use crate::tir::arith::{Analyzer, Domains, Extent};
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::{effect, may_divide_by_zero};
use crate::tir::ir::*;
use crate::tir::schedule::dependence::buffers;
use crate::tir::schedule::instances::within;
use crate::tir::schedule::nest::Loops;
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::visit::{Visit, walk_expr};

/// Where a block is computed.
#[derive(Clone, Copy)]
pub enum Location {
    /// In its consumers' expressions.
    Inline,
    /// Where it is.
    Root,
    Loop(Id),
}

impl Schedule {
    pub fn compute_at(&mut self, id: Id, level: Id, keeps_units: bool, index: i128) -> Result<()> {
        self.require_destination(id, level)?;
        self.require_intermediate(id, "all of it must be computed, and not only what a loop needs")
            .map_err(|error| error.help("`reverse_compute_at` moves a consumer into a loop of its producer"))?;
        let (producers, consumers) = self.require_movable(id)?;
        if let Some(&outside) = consumers.iter().find(|&&consumer| !self.is_inside(consumer, level)) {
            let message = format!(
                "{} reads what {} writes, and is not inside {}",
                self.name(outside),
                self.name(id),
                self.name(level)
            );
            return Err(self
                .refuse_at(outside, message, "this is the consumer")
                .label(self.span(level), "this is the loop"));
        }
        if consumers.is_empty() {
            return Err(self.refuse_block(id, format!("nothing reads what {} writes", self.name(id))));
        }
        let position = self.insertion_point(level, &producers, &consumers, index)?;
        let guards = self.guards_to_keep(id)?;

        let mut analyzer = self.analyzer(level);
        let ranges = self.needed_instances(id, level, &consumers, &mut analyzer);
        self.move_block(
            id,
            level,
            position,
            &Loops { ranges: &ranges, conditions: &guards, prefix: "ax", keeps_units },
            &mut analyzer,
        );
        let block = self.block(id);
        self.require_still_independent(self.scope(id)?, &buffers(block.reads.iter().chain(&block.writes)))
    }

    /// The conditions on the axes that must stay with the block, for it to run anywhere in its domain.
    pub(super) fn guards_to_keep(&self, id: Id) -> Result<Vec<Expr>> {
        let predicate = self.predicate(id);
        // A sum over part of its domain is another sum.
        if predicate.fills_domain || self.sums_whole_domain(id) && self.cannot_fail(id, &predicate.guards) {
            return Ok(predicate.guards);
        }
        let message = format!(
            "{} may run for only part of the domains of its axes, in a way that its axes cannot say",
            self.name(id)
        );
        Err(self.refuse_block(id, message))
    }

    /// Whether every instance in the domain that passes `guards` stays inside its buffers, and divides by no zero.
    pub(super) fn cannot_fail(&self, id: Id, guards: &[Expr]) -> bool {
        let mut prover = Prover { analyzer: self.analyzer(id), is_safe: true };
        guards.iter().for_each(|guard| prover.analyzer.learn(Fact::Holds(guard)));
        let block = self.whole_block(id);
        block.bodies().for_each(|body| prover.body(body));
        prover.is_safe && block.matches.is_empty()
    }

    /// For each axis, the values that one iteration of `level` needs.
    fn needed_instances(&self, id: Id, level: Id, consumers: &[Id], analyzer: &mut Analyzer) -> Vec<Range> {
        let block = self.block(id);
        let mut needed: Option<Vec<Option<Range>>> = None;
        for written in &block.writes {
            let buffer = &written.buffer;
            let reads = |&consumer: &Id| {
                regions_of(&self.block(consumer).reads, buffer)
                    .map(move |region| (consumer, region, self.loops_sharing(level, consumer, buffer)))
            };
            if consumers.iter().all(|consumer| reads(consumer).next().is_none()) {
                continue;
            }
            let wanted = self.joint_hull(buffer, consumers.iter().flat_map(reads));
            let own = self.axes_meeting(id, written, &wanted.iter().map(Some).collect::<Vec<_>>(), analyzer);
            let union = |(a, b): (Option<Range>, &Option<Range>)| {
                let [first, second] = [&a?, b.as_ref()?].map(|range| Extent::of_range(range, &Domains::default()));
                let dtype = b.as_ref()?.min.dtype;
                first?.union(&second?, dtype).to_range(dtype)
            };
            needed = Some(needed.map_or(own.clone(), |known| known.into_iter().zip(&own).map(union).collect()));
        }
        let found = needed.into_iter().flatten().chain(std::iter::repeat(None));
        block.axes.iter().zip(found).map(|(axis, range)| range.unwrap_or_else(|| axis.domain.clone())).collect()
    }
}

struct Prover {
    analyzer: Analyzer,
    is_safe: bool,
}

impl Prover {
    fn access(&mut self, Access { buffer, indices, .. }: &Access) {
        let mut inside = indices
            .iter()
            .zip(&buffer.shape)
            .flat_map(|(index, size)| within(index, &Range::from_extent(size.clone())));
        self.is_safe = self.is_safe && inside.all(|condition| self.analyzer.proves(&condition));
    }
}

impl Visit for Prover {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Store { access, .. } => self.access(access),
            StmtKind::Assert { .. } | StmtKind::While { .. } => self.is_safe = false,
            _ => {}
        }
        crate::tir::visit::walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Load(access) => self.access(access),
            ExprKind::Call { .. } => self.is_safe &= effect(expr) != Effect::Opaque,
            _ => self.is_safe &= !may_divide_by_zero(expr),
        }
        walk_expr(self, expr);
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
