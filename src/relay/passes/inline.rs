//! Inline: replaces each use of a function that has `Inline=1` with the function itself.
//!
//! Only the functions that stay are rewritten. If each of a chain of calls were, the work would grow with its square.

use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::ty::Name;
use rustc_hash::{FxHashMap, FxHashSet};

pub static INLINE: PassOver<Module> = Pass {
    level: 1,
    details: "A function that is recursive, or that calls one which is not inlined, is left.",
    ..Pass::new("Inline", "Inlines the functions that have `Inline=1`.", |module, _, diagnostics| {
        diagnostics.extend(run(module).err())
    })
};

/// The most nodes that inlining may add to a module.
const MAX_GROWTH: usize = 1 << 21;

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let effects = Effects::of(module);
    let mut inlinable: FxHashMap<&Name, Source> = FxHashMap::default();
    for (index, is_recursive) in module.callees_first() {
        let def = &module.defs[index];
        // As in TVM, a function that would still call another is not inlined.
        if !is_recursive
            && def.function().is_some_and(|function| function.flag("Inline"))
            && def.globals().all(|name| inlinable.contains_key(name))
        {
            inlinable.insert(&def.name, Source::of(&def.graph, &effects));
        }
    }
    if inlinable.is_empty() {
        return Ok(());
    }
    let used: FxHashSet<&Name> = module.defs.iter().flat_map(Def::globals).collect();
    let stays = |def: &&Def| &*def.name == "main" || !(inlinable.contains_key(&def.name) && used.contains(&def.name));
    let mut inliner = Inliner { inlinable: &inlinable, budget: MAX_GROWTH };
    let rewritten = |def: &Def| {
        let (old, source) = (&def.graph, Source::of(&def.graph, &effects));
        let graph = old.rebuild(|new, _, id, node| match inliner.expand(new, &source, id, &node)? {
            Some(expanded) => Ok(expanded),
            None => new.push_from(old, id, node),
        });
        graph.map(|graph| Def { name: def.name.clone(), graph, span: def.span })
    };
    module.defs = module.defs.iter().filter(stays).map(rewritten).collect::<Result<_, _>>()?;
    Ok(())
}

/// A graph that nodes are copied from.
struct Source<'m> {
    graph: &'m Graph,
    has_effect: PerNode<bool>,
    /// Whether anything is done with each node but to call it.
    is_value: PerNode<bool>,
}

impl<'m> Source<'m> {
    fn of(graph: &'m Graph, effects: &Effects) -> Source<'m> {
        let mut is_value = graph.per_node(false);
        for node in graph.nodes() {
            let values = if let Kind::Call { args, .. } = &node.kind { args[..].into() } else { node.kind.operands() };
            values.into_iter().for_each(|value| is_value[value] = true);
        }
        Source { graph, has_effect: effects.in_graph(graph), is_value }
    }

    /// Its function, if a call may become the body. What another compiler is to build must stay a function.
    fn opened(&self) -> Option<&'m Function> {
        let is_whole = |function: &Function| {
            function.is_primitive() || function.attrs.iter().any(|(name, _)| &**name == "Compiler")
        };
        self.graph[self.graph.root()].as_function().filter(|function| !is_whole(function))
    }
}

struct Inliner<'i> {
    inlinable: &'i FxHashMap<&'i Name, Source<'i>>,
    budget: usize,
}

impl<'i> Inliner<'i> {
    fn named(&self, node: &Node) -> Option<&'i Source<'i>> {
        if let Kind::Global(name) = &node.kind { self.inlinable.get(name) } else { None }
    }

    /// What `id` of `source` becomes, if it is inlined. `node` is the same with its operands replaced.
    fn expand(&mut self, new: &mut Graph, source: &Source, id: Id, node: &Node) -> Result<Option<Id>, Diagnostic> {
        let old = source.graph;
        if let (Kind::Call { callee, args: old_args }, Kind::Call { args, .. }) = (&old[id].kind, &node.kind)
            && let Some(callee) = self.named(&old[*callee])
            && let Some(function) = callee.opened()
        {
            let args = args.iter().zip(old_args).map(|(&arg, &old)| (arg, source.has_effect[old]));
            return self.apply(new, callee, function, args, node.span).map(Some);
        }
        let Some(callee) = self.named(node).filter(|callee| source.is_value[id] || callee.opened().is_none()) else {
            return Ok(None);
        };
        Ok(Some(self.copy(new, callee, &FxHashMap::default(), &[], node.span)?[callee.graph.root()]))
    }

    /// Adds the nodes of `callee` to `new`, with `given` in place of some, and the type parameters `open` left to infer.
    fn copy(
        &mut self,
        new: &mut Graph,
        callee: &Source,
        given: &FxHashMap<Id, Id>,
        open: &[Name],
        span: Span,
    ) -> Result<PerNode<Id>, Diagnostic> {
        let too_large =
            || Diagnostic::error(Code::LimitExceeded, span, "inlining this would make the program too large");
        let (old, unknown) = (callee.graph, vec![UNTYPED; open.len()]);
        self.budget = self.budget.checked_sub(old.nodes().len()).ok_or_else(too_large)?;
        let mut became = old.per_node(old.root());
        for id in old.ids() {
            let mut node = Node { ty: old[id].ty.with_args(open, &unknown), ..old[id].clone() };
            node.kind.for_each_id(|operand| *operand = became[*operand]);
            became[id] = match given.get(&id) {
                Some(&arg) => arg,
                None => with_stack(|| self.expand(new, callee, id, &node))?
                    .map_or_else(|| new.push_from(old, id, node), Ok)?,
            };
        }
        Ok(became)
    }

    /// The body of `function`, for arguments that each come with whether it has an effect.
    fn apply(
        &mut self,
        new: &mut Graph,
        callee: &Source,
        function: &Function,
        args: impl Iterator<Item = (Id, bool)>,
        span: Span,
    ) -> Result<Id, Diagnostic> {
        let (mut given, mut bindings) = (FxHashMap::default(), Vec::new());
        for (&param, (mut arg, has_effect)) in function.params.iter().zip(args) {
            let Kind::Var { name, device } = &callee.graph[param].kind else { continue };
            if let Some(device) = device {
                arg = new.on_device_loosely(arg, Placement::fixed(device.clone()), span)?;
            }
            if has_effect {
                let var = new.add(Kind::var(name.clone()), UNTYPED, span);
                bindings.push((var, std::mem::replace(&mut arg, var)));
            }
            given.insert(param, arg);
        }
        let open = callee.graph[callee.graph.root()].function_type().map_or(&[][..], |ty| &ty.type_params);
        let body = self.copy(new, callee, &given, open, span)?[function.body];
        let result = new.add_let(bindings, body, span);
        function
            .device
            .clone()
            .map_or(Ok(result), |device| new.on_device_loosely(result, Placement::fixed(device), span))
    }
}
