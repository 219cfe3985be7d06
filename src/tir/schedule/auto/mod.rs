//! Writes the trace that irc's rules choose for plain blocks, so that the choice can be printed and edited.
//!
//! It need not prove a step legal: one that a primitive refuses is left out, or makes way for a simpler one.

mod draft;
mod inline;
mod irregular;

use super::{Id, Schedule};
use crate::base::Target;
use crate::base::text::quoted;
use crate::tir::ir::{Buffer, Function, Module};
use crate::tir::rules::{Chooser, Form, Hardware, Run, Site, fuse};
use crate::tir::stage::versions::Version;
use crate::tir::stage::{Producer, Stage};
use draft::Draft;

/// The trace for the functions of `module`, each for the target that `target_of` gives.
///
/// A nest that has been scheduled already, or that has several blocks side by side, is left as it is.
pub fn trace(
    module: &Module,
    target_of: impl Fn(&Function) -> Target,
    choose: impl Fn(&Target, &Run, &Site, &[Form]) -> usize + Sync,
) -> String {
    let (mut schedule, mut text) = (Schedule::new(module.clone()), String::new());
    for (at, function) in module.functions.iter().enumerate() {
        let Some(root) = schedule.root(at) else { continue };
        let (target, mut draft) = (target_of(function).without_host(), Draft::new(schedule.clone()));
        if module.functions.len() > 1 {
            draft.step(format!("sch.work_on({})", quoted(&function.name)));
        }
        let spelling = target.to_json();
        draft.step(format!("sch.use_target({})", quoted(spelling.as_str().unwrap_or(&spelling.to_string()))));
        draft.begin();
        inline::cheap_stages(&mut draft, root, target.device().is_gpu());
        let plain = Vec::from_iter(
            draft.schedule().get_child_blocks(root).into_iter().filter(|&id| draft.schedule().is_unscheduled(id)),
        );
        plain.iter().for_each(|&id| irregular::give_own_loops(&mut draft, id));
        let hardware = Hardware::of(&target);
        let choose: Chooser = &|run, site, forms| choose(&target, run, site, forms);
        for ids in groups(draft.schedule(), root, &plain, hardware) {
            let is_done = take_form(&mut draft, &ids, hardware, choose).is_some();
            for &id in ids.iter().filter(|_| !is_done) {
                take_form(&mut draft, &[id], hardware, choose)
                    .unwrap_or_else(|| irregular::schedule(&mut draft, id, hardware));
                draft.begin();
            }
        }
        let (own, after) = draft.finish();
        (text, schedule) = (text + &own, after);
    }
    text
}

/// Parts the plain blocks into those that are best computed together.
fn groups(schedule: &Schedule, root: Id, plain: &[Id], hardware: Hardware) -> Vec<Vec<Id>> {
    let can_join = |id: Id| schedule.stage_of(id).is_ok_and(|stage| schedule.require_only_writer(id, &stage).is_ok());
    let position = |id: Id| schedule.position_in(root, id).unwrap_or(0);
    let (site, mut groups) = (Site::new(hardware, Version::general(), Vec::new()), Vec::new());
    for ids in plain.chunk_by(|&a, &b| position(a) + 1 == position(b) && can_join(a) && can_join(b)) {
        let stages: Vec<Stage> = ids.iter().filter_map(|&id| schedule.stage_of(id).ok()).collect();
        if ids.len() == 1 {
            groups.push(ids.to_vec());
            continue;
        }
        let results = schedule.needed_after(ids);
        let producers = fuse(stages.iter().cloned().map(Producer::Stage).collect(), &results, &site);
        for run in Run::all(producers, &results, &site).into_iter().flatten() {
            let has = |buffer: &Buffer| {
                run.stages.iter().any(|stage| stage.buffer == *buffer || stage.absorbed.contains(buffer))
            };
            groups.push(ids.iter().zip(&stages).filter(|(_, stage)| has(&stage.buffer)).map(|(&id, _)| id).collect());
        }
    }
    groups
}

fn take_form(draft: &mut Draft, ids: &[Id], hardware: Hardware, choose: Chooser) -> Option<()> {
    let mut site = Site::new(hardware, Version::general(), Vec::new());
    let run = draft.schedule().run_of(ids, &site).ok()?;
    let (forms, names) = (site.candidates(&run), Vec::from_iter(ids.iter().map(|&id| draft.block(id))));
    let blocks = if let [only] = &names[..] { only.clone() } else { format!("[{}]", names.join(", ")) };
    draft.step(forms[choose(&run, &site, &forms)].step(&blocks).to_string()).map(|()| draft.begin())
}
