//! Inline: replaces each use of a function that has `Inline=1` with the function itself.

use crate::base::{Code, Diagnostic, Span};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::ty::{Name, Type};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most nodes that inlining may add to a module.
const MAX_GROWTH: usize = 1 << 21;

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let effects = Effects::of(module);
    let used: FxHashSet<Name> = module.defs.iter().flat_map(Def::globals).cloned().collect();
    let mut inlinable: FxHashMap<Name, Graph> = FxHashMap::default();
    let mut budget = MAX_GROWTH;
    for (index, is_recursive) in module.callees_first() {
        let def = &mut module.defs[index];
        let (old, has_effect) = (&def.graph, effects.in_graph(&def.graph));
        let inlined = |id: Id| if let Kind::Global(name) = &old[id].kind { inlinable.get(name) } else { None };
        def.graph = old.rebuild(|new, _, id, node| {
            let (callee, call) = match (&old[id].kind, &node.kind) {
                (Kind::Call { callee, args: old_args }, Kind::Call { args, .. }) => {
                    (inlined(*callee), Some((old_args, args)))
                }
                _ => (inlined(id), None),
            };
            let Some(callee) = callee else { return new.push_from(old, id, node) };
            let too_large =
                || Diagnostic::error(Code::LimitExceeded, node.span, "inlining this would make the program too large");
            budget = budget.checked_sub(callee.nodes().len()).ok_or_else(too_large)?;
            // What another compiler is to build must stay a function.
            let is_whole = |function: &Function| {
                function.is_primitive() || function.attrs.iter().any(|(name, _)| &**name == "Compiler")
            };
            match (call, callee[callee.root()].as_function()) {
                (Some((old_args, args)), Some(function)) if !is_whole(function) => {
                    let args = args.iter().zip(old_args).map(|(&arg, &old)| (arg, has_effect[old]));
                    apply(new, callee, function, args, node.span)
                }
                (Some(_), _) => Ok(new.push(node)),
                (None, _) => Ok(copy(new, callee, &FxHashMap::default(), true)?[callee.root()]),
            }
        })?;
        // As in TVM, a function that still calls another is not inlined.
        if !is_recursive
            && def.function().is_some_and(|function| function.flag("Inline"))
            && def.globals().next().is_none()
        {
            inlinable.insert(def.name.clone(), def.graph.clone());
        }
    }
    module.defs.retain(|def| &*def.name == "main" || !(inlinable.contains_key(&def.name) && used.contains(&def.name)));
    Ok(())
}

/// Adds the nodes of `callee` to `new`, with `given` in place of some.
fn copy(
    new: &mut Graph,
    callee: &Graph,
    given: &FxHashMap<Id, Id>,
    keeps_type_params: bool,
) -> Result<PerNode<Id>, Diagnostic> {
    let own_params = callee[callee.root()]
        .function_type()
        .map_or(&[][..], |ty| &ty.type_params)
        .iter()
        .filter(|_| !keeps_type_params);
    let own_params: Vec<Name> = own_params.cloned().collect();
    let unknown: Vec<Type> = vec![UNTYPED; own_params.len()];
    let mut became = callee.per_node(callee.root());
    for id in callee.ids() {
        let mut node = Node { ty: callee[id].ty.with_args(&own_params, &unknown), ..callee[id].clone() };
        node.kind.for_each_id(|operand| *operand = became[*operand]);
        became[id] = given.get(&id).map_or_else(|| new.push_merging(node), |&arg| Ok(arg))?;
    }
    Ok(became)
}

/// The body of `function`, for arguments that each come with whether it has an effect.
fn apply(
    new: &mut Graph,
    callee: &Graph,
    function: &Function,
    args: impl Iterator<Item = (Id, bool)>,
    span: Span,
) -> Result<Id, Diagnostic> {
    let (mut given, mut bindings) = (FxHashMap::default(), Vec::new());
    for (&param, (mut arg, has_effect)) in function.params.iter().zip(args) {
        let Kind::Var { name, device } = &callee[param].kind else { continue };
        if let Some(device) = device {
            arg = new.on_device(arg, Placement::fixed(device.clone()), span)?;
        }
        if has_effect {
            let var = new.add(Kind::var(name.clone()), UNTYPED, span);
            bindings.push((var, std::mem::replace(&mut arg, var)));
        }
        given.insert(param, arg);
    }
    let body = copy(new, callee, &given, false)?[function.body];
    let result = new.add_let(bindings, body, span);
    function.device.clone().map_or(Ok(result), |device| new.on_device(result, Placement::fixed(device), span))
}
