//! DeadCodeElimination and ToGraphNormalForm: both take away lets, and keep those that have effects.

use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver, options};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::schedule::Schedule;

options! {
    pub struct EliminationOptions {
        /// Also replaces a variable that is used once with its value.
        inline_once: bool = "False",
    }
}

pub static DEAD_CODE_ELIMINATION: PassOver<Module, EliminationOptions> = Pass {
    level: 1,
    details: "A let whose value may touch a reference or a stateful operator is kept.",
    ..Pass::new("DeadCodeElimination", "Removes the lets that nothing uses.", |module, options, diagnostics| {
        let inline = if options.inline_once { Inline::UsedOnce } else { Inline::None };
        diagnostics.extend(run(module, inline).err());
    })
};

options! {
    pub struct GraphFormOptions {
        /// Also keeps a let that a closure uses, so that its value is not computed at every call.
        keep_captured: bool = "False",
    }
}

pub static TO_GRAPH_NORMAL_FORM: PassOver<Module, GraphFormOptions> = Pass {
    level: 1,
    details: "A let stays if it is recursive or its value has an effect.",
    ..Pass::new("ToGraphNormalForm", "Replaces lets with their values.", |module, options, diagnostics| {
        let inline = if options.keep_captured { Inline::Uncaptured } else { Inline::All };
        diagnostics.extend(run(module, inline).err());
    })
};

/// Which of the lets that are used to replace with their values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inline {
    None,
    UsedOnce,
    /// Those that no closure uses.
    Uncaptured,
    All,
}

pub fn run(module: &mut Module, inline: Inline) -> Result<(), Diagnostic> {
    let effects = Effects::of(module);
    super::each_graph(module, |_, old| {
        let (has_effect, values, inside) = (effects.in_graph(old), old.let_values(), old.inside_primitives());
        let uses = live_uses(old, &values, &has_effect);
        // Moving a value into a closure would compute it at every call.
        let (schedule, mut is_captured) = (Schedule::of(old)?, old.per_node(false));
        for (operand, scope) in old.ids().flat_map(|id| schedule.uses(old, id)) {
            is_captured[operand] |= schedule[scope].function != schedule[schedule.home[operand]].function;
        }
        let is_inlined = |var: Id, value: Id| {
            value < var
                && !has_effect[value]
                && (inline == Inline::All
                    || inline == Inline::Uncaptured && !is_captured[var]
                    || inline == Inline::UsedOnce && uses[var] == 1 && !inside[var] && !is_captured[var])
        };
        old.rebuild(|new, became, id, node| match (&old[id].kind, values[id]) {
            (Kind::Var { device, .. }, Some(value)) if is_inlined(id, value) => match device {
                Some(device) => new.on_device_loosely(became[value], Placement::fixed(device.clone()), node.span),
                None => Ok(became[value]),
            },
            (Kind::Let { bindings, body }, _) => {
                let kept = bindings
                    .iter()
                    .filter(|&&(var, value)| has_effect[value] || uses[var] > 0 && !is_inlined(var, value));
                Ok(new.add_let(
                    kept.map(|&(var, value)| (became[var], became[value])).collect(),
                    became[*body],
                    node.span,
                ))
            }
            _ => new.push_from(old, id, node),
        })
    })
}

/// How many times each node is used by those that are themselves needed.
fn live_uses(graph: &Graph, values: &PerNode<Option<Id>>, has_effect: &PerNode<bool>) -> PerNode<u32> {
    let mut uses = graph.per_node(0);
    let mut needed = vec![graph.root()];
    while let Some(id) = needed.pop() {
        uses[id] += 1;
        match &graph[id].kind {
            _ if uses[id] > 1 => {}
            Kind::Let { bindings, body } => needed
                .extend(bindings.iter().map(|&(_, value)| value).filter(|&value| has_effect[value]).chain([*body])),
            kind => needed.extend(kind.operands().into_iter().chain(values[id])),
        }
    }
    uses
}
