//! ToBasicBlockNormalForm: gives a let to each value that is computed outside a branch or closure that uses it.

use super::to_a_normal_form::lexical_devices;
use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::schedule::{Schedule, Step};
use rustc_hash::FxHashSet;

pub static TO_BASIC_BLOCK_NORMAL_FORM: PassOver<Module> = Pass {
    level: 1,
    ..Pass::new(
        "ToBasicBlockNormalForm",
        "Gives a let to each value that is computed outside a branch or closure that uses it.",
        |module, _, diagnostics| diagnostics.extend(run(module).err()),
    )
};

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let (effects, mut count) = (Effects::of(module), 0);
    for def in &mut module.defs {
        let old = &def.graph;
        let (schedule, devices) = (Schedule::of(old)?, lexical_devices(old));
        let is_bound = to_bind(old, &schedule, &effects.in_graph(old));
        let mut values = old.per_node(old.root());
        def.graph = old.rebuild(|new, became, id, mut node| {
            let bindings = |number: usize| -> Vec<(Id, Id)> {
                let binding = |step: &Step| match *step {
                    Step::Bind { var, value } => Some((became[var], became[value])),
                    Step::Compute(id) => is_bound[id].then(|| (became[id], values[id])),
                };
                schedule[schedule.inner(id, number)].steps.iter().filter_map(binding).collect()
            };
            let bodies = match &mut node.kind {
                Kind::Function(function) => vec![&mut function.body],
                Kind::If { then, otherwise, .. } => vec![then, otherwise],
                Kind::Match { clauses, .. } => clauses.iter_mut().map(|(_, body)| body).collect(),
                Kind::Let { bindings: own, .. } => {
                    *own = bindings(0);
                    Vec::new()
                }
                _ => Vec::new(),
            };
            for (number, body) in bodies.into_iter().enumerate() {
                *body = new.add_let(bindings(number), *body, old[id].span);
            }
            let (value, span) = (new.push(node), old[id].span);
            if !is_bound[id] {
                return Ok::<_, Diagnostic>(value);
            }
            values[id] = match devices[id].clone().filter(|_| !old[id].is_annotation()) {
                Some(device) => new.on_device(value, Placement::fixed(device), span)?,
                None => value,
            };
            count += 1;
            Ok(new.add(Kind::var(format!("x_{}", count - 1)), old[id].ty.clone(), span))
        })?;
    }
    Ok(())
}

fn to_bind(graph: &Graph, schedule: &Schedule, has_effect: &PerNode<bool>) -> PerNode<bool> {
    let (mut is_bound, inside) = (graph.per_node(false), graph.inside_primitives());
    let can_bind = |id: Id| {
        !inside[id] && !graph[id].kind.is_atom() && !graph[id].as_function().is_some_and(Function::is_primitive)
    };
    for (operand, scope) in graph.ids().flat_map(|id| schedule.uses(graph, id)) {
        is_bound[operand] |= scope != schedule.home[operand] && can_bind(operand);
    }
    // A let comes ahead of the rest of its scope. If it has an effect, the other effects need lets to keep their order.
    let ordered: FxHashSet<_> =
        graph.ids().filter(|&id| is_bound[id] && has_effect[id]).map(|id| schedule.home[id]).collect();
    graph.ids().for_each(|id| is_bound[id] |= has_effect[id] && can_bind(id) && ordered.contains(&schedule.home[id]));
    is_bound
}
