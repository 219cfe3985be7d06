//! ManifestLifetimes: adds a `memory.kill` after the last use of each variable, so that its memory can be used again.

use crate::base::pass::{Pass, PassOver};
use crate::base::with_stack;
use crate::relay::ir::*;
use crate::relay::ops::vm::VmOp;
use crate::relay::ty::Type;
use rustc_hash::{FxHashMap, FxHashSet};

pub static MANIFEST_LIFETIMES: PassOver<Module> = Pass {
    details: "A variable whose last use is in a branch is killed in each branch. Kills that the program already has \
        are worked out again.",
    needs: "ToANormalForm, since only a variable can be killed.",
    ..Pass::new("ManifestLifetimes", "Marks where each value is no longer needed.", |module, _, _| {
        module.defs.iter_mut().for_each(|def| def.graph = with_kills(without_kills(&def.graph)));
    })
};

fn without_kills(old: &Graph) -> Graph {
    let uses = old.use_counts();
    old.map(|new, became, id, node| {
        let Kind::Let { bindings, body } = &old[id].kind else { return new.push(node) };
        let is_kill = |value: Id| match old[old.unplaced(value)].as_vm_call() {
            Some((VmOp::Kill, &[killed], _)) => old[killed].kind.is_atom(),
            _ => false,
        };
        let kept = bindings.iter().filter(|&&(var, value)| uses[var] > 0 || !is_kill(value));
        new.add_let(kept.map(|&(var, value)| (became[var], became[value])).collect(), became[*body], node.span)
    })
}

fn with_kills(old: Graph) -> Graph {
    let (mut killer, inside) =
        (Killer { old: &old, new: old.clone(), uses: old.use_counts() }, old.inside_primitives());
    for id in old.ids().filter(|&id| !inside[id]) {
        if let Some(function) = old[id].as_function().filter(|function| !function.is_primitive()) {
            let body = killer.scope(function.body, function.params.clone());
            killer.new[id].kind.set_operands([body]);
        }
    }
    killer.new.ordered(old.root())
}

struct Killer<'k> {
    old: &'k Graph,
    /// The old nodes keep their places in it.
    new: Graph,
    uses: PerNode<u32>,
}

impl Killer<'_> {
    /// Calls `found` on each variable that is used in `value`.
    fn variables(&self, value: Id, mut found: impl FnMut(Id)) {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![value]);
        while let Some(id) = pending.pop() {
            match &self.old[id].kind {
                Kind::Var { .. } => found(id),
                kind if self.uses[id] == 1 || seen.insert(id) => pending.extend(kind.operands()),
                _ => {}
            }
        }
    }

    /// What stands for `body`, in which each of the `owned` variables and of its own is killed, but for the result.
    fn scope(&mut self, body: Id, mut owned: Vec<Id>) -> Id {
        let (old, span) = (self.old, self.old[body].span);
        let (bindings, result) = match &old[body].kind {
            Kind::Let { bindings, body: result } if self.uses[body] == 1 => (&bindings[..], *result),
            _ => (&[][..], body),
        };
        // Step 0 is the start of the scope, each let is the next step, and the result is the last.
        let mut last_step: FxHashMap<Id, usize> = owned.iter().map(|&var| (var, 0)).collect();
        last_step.extend(bindings.iter().map(|&(var, _)| var).zip(1..));
        owned.extend(bindings.iter().map(|&(var, _)| var));
        for (value, step) in bindings.iter().map(|&(_, value)| value).chain([result]).zip(1..) {
            self.variables(value, |var| _ = last_step.entry(var).and_modify(|last| *last = step));
        }
        let mut dying = vec![Vec::new(); bindings.len() + 2];
        owned.into_iter().filter(|&var| old[var].ty != Type::unit()).for_each(|var| dying[last_step[&var]].push(var));

        let (mut lets, mut dying) = (Vec::new(), dying.into_iter());
        self.kill(dying.next().unwrap_or_default(), &mut lets);
        for (&(var, value), mut dying) in bindings.iter().zip(&mut dying) {
            let own: Vec<Id> = dying.extract_if(.., |each| *each == var).collect();
            let left = self.branches(value, dying);
            lets.push((var, value));
            self.kill(left.into_iter().chain(own), &mut lets);
        }
        self.branches(result, dying.next().unwrap_or_default());
        self.new.add_let(lets, result, span)
    }

    /// If `value` has scopes of its own, has each of them kill the `dying` variables. Otherwise gives those back.
    fn branches(&mut self, value: Id, dying: Vec<Id>) -> Vec<Id> {
        let (old, id) = (self.old, self.old.unplaced(value));
        let (test, branches) = match &old[id].kind {
            _ if self.uses[value] > 1 || self.uses[id] > 1 => return dying,
            Kind::If { condition, then, otherwise } => {
                (*condition, vec![(*then, Vec::new()), (*otherwise, Vec::new())])
            }
            Kind::Match { value, clauses, .. } => {
                (*value, clauses.iter().map(|(pattern, body)| (*body, pattern.vars())).collect())
            }
            _ => return dying,
        };
        let branch = |(body, bound): (Id, Vec<Id>)| with_stack(|| self.scope(body, [&dying[..], &bound].concat()));
        let bodies: Vec<Id> = branches.into_iter().map(branch).collect();
        self.new[id].kind.set_operands([test].into_iter().chain(bodies));
        Vec::new()
    }

    fn kill(&mut self, variables: impl IntoIterator<Item = Id>, lets: &mut Vec<(Id, Id)>) {
        for var in variables {
            let span = self.old[var].span;
            let kill = self.new.add_vm_call(VmOp::Kill, &[var], &[], span);
            lets.push((self.new.add(Kind::var("killed"), Type::unit(), span), kill));
        }
    }
}
