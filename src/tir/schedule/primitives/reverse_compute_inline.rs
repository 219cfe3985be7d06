//! `reverse_compute_inline`: a block goes, and its producer stores what it would have made of each value.

use crate::tir::build;
use crate::tir::conditions::all;
use crate::tir::context::{Context, Fact};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::schedule::instances::{bindings, invert, is_unit, within};
use crate::tir::schedule::redirect::{Change, Redirect};
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;

impl Schedule {
    pub fn reverse_compute_inline(&mut self, id: Id) -> Result<()> {
        let scope = self.scope(id)?;
        let (target, value) = self.require_one_store(id)?;
        let (mut producers, _) = self.require_movable(id)?;
        producers.dedup();
        let [producer] = producers[..] else {
            let problem = if producers.is_empty() { "has no producer" } else { "has more than one producer" };
            let error = self.refuse_block(id, format!("{} {problem} to be merged into", self.name(id)));
            return Err(producers
                .iter()
                .fold(error, |error, &each| error.label(self.span(each), "this is a producer")));
        };
        let (produced, term) = self.require_one_store(producer)?;
        let buffer = &produced.buffer;
        self.require_intermediate(producer, "it must stay")?;
        let (_, consumers) = self.require_movable(producer)?;
        if let Some(&other) = consumers.iter().find(|&&other| other != id) {
            return Err(self.dependence(
                format!("{} needs `{}` too", self.name(other), buffer.name),
                buffer,
                producer,
                other,
            ));
        }
        let mut guards = self.require_whole_domain(id)?;

        let axes = self.block(id).axes.clone();
        let read = regions_of(&self.block(id).reads, buffer).next().and_then(|_| only_element(&value, buffer));
        let found = read
            .as_ref()
            .and_then(|read| invert(&axes, read, &produced.indices).into_iter().collect::<Option<Vec<Expr>>>());
        let (Some(read), Some(found)) =
            (read, found.filter(|_| !target.indices.iter().any(|index| loads(index, buffer))))
        else {
            let message = format!(
                "the instances of {} do not each read one element of `{}` of their own",
                self.name(id),
                buffer.name
            );
            return Err(self.dependence(message, buffer, producer, id));
        };
        let region = Region {
            buffer: buffer.clone(),
            ranges: read.iter().cloned().map(Range::point).collect(),
            span: self.span(id),
        };
        if !self.produced_where(id, &region, producer, &vec![true; read.len()])?.is_empty() {
            return Err(self.lost_instances(id, producer, buffer));
        }

        // The producer may make elements that no instance of the consumer reads.
        let mut analyzer = self.analyzer(producer);
        let is_plain = read.iter().all(|index| index.kind.is_leaf());
        let simple = |index: Expr| if is_plain { index } else { analyzer.simplify(&index) };
        let mut values: Substitution =
            axes.iter().map(|axis| axis.var.clone()).zip(found.into_iter().map(simple)).collect();
        guards.extend(
            axes.iter()
                .filter(|axis| !is_unit(&axis.domain) || read.iter().any(|index| index.as_var() == Some(&axis.var)))
                .flat_map(|axis| within(&Expr::var(&axis.var, axis.var.span), &axis.domain)),
        );
        let mut conditions: Vec<Expr> = guards.iter().map(|guard| values.expr(guard)).collect();
        conditions.extend(
            read.iter()
                .zip(&produced.indices)
                .map(|(own, given)| build::binary(BinOp::Eq, values.expr(own), given.clone())),
        );
        conditions.retain(|condition| !analyzer.proves(condition));
        let (mut bound, mut analyzer) =
            (bindings(self.block(producer)), self.analyzer(self.parent(producer).unwrap_or(scope)));
        let mut clauses: Vec<Expr> = conditions.iter().map(|condition| bound.expr(condition)).collect();
        self.block(producer).predicate.iter().for_each(|known| analyzer.learn(Fact::Holds(known)));
        clauses.retain(|clause| !analyzer.proves(clause));

        let store = emit::store(target.clone(), value, self.block(id).body[0].span);
        let merged =
            Redirect { from: buffer, change: Change::Load(&mut |_, _| term.clone()) }.body(&values.body(&store.into()));
        self.require_small(
            matches!(&merged[0].kind, StmtKind::Store { value, .. } if value.size > super::compute_inline::MAX_SIZE),
        )?;
        let block = self.block_mut(producer);
        block.body = merged;
        block.predicate = all(clauses.into_iter().chain(block.predicate.take()));
        self.update_regions(producer);
        self.remove_block(id, buffer)?;
        for user in self.users(scope, &target.buffer).iter().filter(|user| user.id != producer) {
            self.require_written_first(user.id, producer, &target.buffer, scope)?;
        }
        self.require_still_independent(scope, &[target.buffer])
    }
}

fn loads(expr: &Expr, buffer: &Buffer) -> bool {
    any_part(expr, |part| matches!(&part.kind, ExprKind::Load(access) if access.buffer == *buffer))
}

/// The indices at which `value` loads `buffer`, if they are always the same.
fn only_element(value: &Expr, buffer: &Buffer) -> Option<Box<[Expr]>> {
    let mut first = None;
    let differs = any_part(
        value,
        |part| matches!(&part.kind, ExprKind::Load(access) if access.buffer == *buffer && *first.get_or_insert_with(|| access.indices.clone()) != access.indices),
    );
    first.filter(|_| !differs)
}
