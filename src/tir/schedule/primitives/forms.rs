//! irc's own steps, each of which replaces plain blocks with the loops of one [`Form`].

use crate::base::Target;
use crate::tir::ir::*;
use crate::tir::rules::{Form, Hardware, Run, Site, fuse};
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::tree::{self, Kind};
use crate::tir::schedule::{Id, Result, Schedule};
use crate::tir::stage::versions::Version;
use crate::tir::stage::{Producer, Stage};

impl Schedule {
    /// Refuses unless the block gives its whole buffer its only values, as one that is merged with others must.
    pub(crate) fn require_only_writer(&self, id: Id, stage: &Stage) -> Result<()> {
        let users = self.users(self.scope(id)?, &stage.buffer);
        if let Some(other) = self.rival(id, &users) {
            let message = format!(
                "{} is not alone in giving `{}` its values, so it must be scheduled alone",
                self.name(id),
                stage.buffer.name
            );
            return Err(self.dependence(message, &stage.buffer, id, other.id));
        } else if !stage.is_plain() || stage.reads().contains(&stage.buffer) {
            let message = format!(
                "{} does not replace all of `{}`, so it must be scheduled alone",
                self.name(id),
                stage.buffer.name
            );
            return Err(self.refuse_block(id, message));
        }
        Ok(())
    }

    /// The buffers that the blocks write, but for temporaries that only they read.
    pub(crate) fn needed_after(&self, ids: &[Id]) -> Vec<Buffer> {
        let Ok(root) = self.scope(ids[0]) else { return Vec::new() };
        let is_needed = |buffer: &Buffer| {
            let users = self.users(root, buffer);
            !self.block(root).allocs.contains(buffer)
                || users.len() == 1
                || users.iter().any(|user| !ids.contains(&user.id))
        };
        ids.iter()
            .flat_map(|&id| &self.block(id).writes)
            .map(|region| region.buffer.clone())
            .filter(is_needed)
            .collect()
    }

    /// The blocks, which are in the order of the program, as stages that can be computed where the last is.
    pub(crate) fn run_of(&self, ids: &[Id], site: &Site) -> Result<Run> {
        let stages = ids.iter().map(|&id| self.stage_of(id)).collect::<Result<Vec<Stage>>>()?;
        let (root, last) = (self.scope(ids[0])?, ids[ids.len() - 1]);
        for (&id, stage) in ids.iter().zip(&stages).filter(|_| ids.len() > 1) {
            self.require_only_writer(id, stage)?;
            let is_between =
                |other: &Id| !ids.contains(other) && self.precedes(id, *other) && self.precedes(*other, last);
            for other in self.stages(root).filter(is_between) {
                let Block { reads, writes, .. } = self.block(other);
                let changed = stage.reads().into_iter().find(|buffer| regions_of(writes, buffer).next().is_some());
                let used = regions_of(reads, &stage.buffer).next().map(|_| stage.buffer.clone());
                if let Some(buffer) = changed.or(used) {
                    let message = format!("{} cannot move past {} to join the others", self.name(id), self.name(other));
                    return Err(self.dependence(message, &buffer, id, other));
                }
            }
        }
        if let [stage] = &stages[..] {
            return Ok(Run::alone(stage));
        }
        let results = self.needed_after(ids);
        let merged = fuse(stages.into_iter().map(Producer::Stage).collect(), &results, site);
        let stages =
            merged.into_iter().filter_map(|each| if let Producer::Stage(stage) = each { Some(stage) } else { None });
        Ok(Run::of(&Vec::from_iter(stages), &|buffer| results.contains(buffer)))
    }

    pub fn apply_form(&mut self, mut ids: Vec<Id>, form: Form) -> Result<()> {
        let root = self.scope(*ids.first().ok_or_else(|| self.refuse("this step needs at least one block"))?)?;
        if let Some(&stray) = ids.iter().find(|&&id| self.scope(id).ok() != Some(root)) {
            return Err(self.refuse_at(
                stray,
                "the blocks of this step must be side by side in one function",
                "this is not",
            ));
        }
        ids.sort_by_key(|&id| self.position_in(root, id));
        ids.dedup();
        let own = self.module.functions[self.function_of(root)].target().cloned();
        let usual = || Target::parse(if form.is_for_gpu() { "cuda" } else { "llvm" }).expect("it is a target");
        let mut site =
            Site::new(Hardware::of(&self.target.clone().or(own).unwrap_or_else(usual)), Version::general(), Vec::new());
        let (run, last) = (self.run_of(&ids, &site)?, ids[ids.len() - 1]);
        let loops = site
            .apply(&run, form)
            .map_err(|why| self.refuse_at(ids[0], format!("this step {why}"), "this is the first block"))?;

        let (span, mut stmts) = (self.span(last), Vec::<Stmt>::new());
        let condition = |stmt: &Stmt| {
            if let StmtKind::Assert { condition, .. } = &stmt.kind { Some(condition.clone()) } else { None }
        };
        for assertion in ids.iter().flat_map(|&id| self.size_assertions(id, self.span(id))) {
            if stmts.iter().all(|known| condition(known) != condition(&assertion)) {
                stmts.push(assertion);
            }
        }
        let whole = |buffers: Vec<Buffer>| Vec::from_iter(buffers.iter().map(|buffer| Region::whole(buffer, span)));
        let (results, reads) = (run.results(), run.stages.iter().flat_map(Stage::reads));
        let reads = Vec::from_iter(reads.filter(|buffer| !run.internal.contains(buffer)));
        let body = Stmt::new(StmtKind::Scope(stmts.into_iter().chain(loops.iter().cloned()).collect()), span).into();
        let block = Block { reads: whole(reads), writes: whole(results.clone()), body, ..Block::default() };
        let new = self.add(
            Kind::Stage(Box::new(tree::Stage { block, is_bare: true, reads_neighbours: true, ..Default::default() })),
            span,
        );
        self.insert(root, self.position_in(root, last).unwrap_or(0), new);
        for id in ids {
            let written = self.block(id).writes[0].buffer.clone();
            self.block_mut(root).allocs.retain(|buffer| *buffer != written || results.contains(buffer));
            self.remove(id);
        }
        Ok(())
    }
}
