//! DefuseOps: replaces each call to a fused group with the group's operators.

use super::build;
use crate::base::pass::{Pass, PassOver};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use rustc_hash::FxHashMap;

pub static DEFUSE_OPS: PassOver<Module> = Pass {
    level: 3,
    details: "A call whose arguments have effects is left, since those must keep their order.",
    ..Pass::new("DefuseOps", "Replaces each fused group with its operators.", |module, _, _| run(module))
};

/// The most nodes that are copied out of groups. One group may be called many times.
const MAX_COPIED: usize = 1 << 22;

pub fn run(module: &mut Module) {
    let (effects, mut budget) = (Effects::of(module), MAX_COPIED);
    for def in &mut module.defs {
        let old = &def.graph;
        let (free, inside) = (build::changeable(old, &effects), old.inside_primitives());
        def.graph = build::replacing(old, |build, became, id, _| {
            let Kind::Call { callee, args } = &old[id].kind else { return None };
            let function = old[*callee].as_function().filter(|function| free[id] && function.is_primitive())?;
            let mut copies: FxHashMap<Id, Id> = FxHashMap::default();
            for (&param, &arg) in function.params.iter().zip(args) {
                (old[param].ty == old[arg].ty).then_some(())?;
                copies.insert(param, became[arg]);
            }
            let mut stack = vec![(function.body, false)];
            while let Some((next, is_ready)) = stack.pop() {
                if copies.contains_key(&next) {
                    continue;
                }
                budget = budget.checked_sub(is_ready.into())?;
                let mut node = old[next].clone();
                if !inside[next] {
                    copies.insert(next, became[next]);
                } else if is_ready {
                    node.kind.for_each_id(|operand| *operand = copies[operand]);
                    copies.insert(next, build.graph.push_merging(node).ok()?);
                } else {
                    stack.push((next, true));
                    node.kind.for_each_id(|operand| stack.push((*operand, false)));
                }
            }
            Some(copies[&function.body])
        });
    }
}
