//! The ways to make Relay smaller. Type inference refuses those that do not fit.

use super::Places;
use crate::relay::ir::*;
use crate::relay::ty::{FunctionType, Type};
use std::convert::Infallible;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Definitions,
    /// The function gives a value from inside it.
    Result,
    /// A value becomes a new parameter.
    Parameter,
    /// A value becomes its operand at this position.
    Operand(usize),
    /// Lets, fields of tuples, and parameters.
    Parts,
}

pub const WAYS: &[Way] =
    &[Way::Definitions, Way::Result, Way::Parameter, Way::Operand(0), Way::Operand(1), Way::Operand(2), Way::Parts];

pub fn shrink(module: &Module, way: Way, places: &mut Places) -> Module {
    let mut module = module.clone();
    if way == Way::Definitions {
        module.defs.retain(|def| &*def.name == "main" || !places.next());
        module.types.retain(|_| !places.next());
        return module;
    }
    module.defs.iter_mut().for_each(|def| def.graph = shrink_graph(&def.graph, way, places));
    module
}

fn shrink_graph(old: &Graph, way: Way, places: &mut Places) -> Graph {
    let (mut result, mut added) = (None, Vec::new());
    let Ok(graph) = old.rebuild(|new, _, id, mut node| {
        let is_value = !node.kind.is_atom() && id != old.root();
        match (way, &mut node.kind) {
            (Way::Parameter, Kind::Var { .. } | Kind::Global(_)) => {}
            (Way::Parameter, _) if node.ty.as_tensor().is_some() && places.next() => {
                added.push(new.add(Kind::var("x"), node.ty, node.span));
                return Ok::<_, Infallible>(new.root());
            }
            (Way::Operand(position), kind) if is_value => {
                if let Some(&operand) = kind.operands().get(position).filter(|_| places.next()) {
                    return Ok(operand);
                }
            }
            (Way::Parts, Kind::Let { bindings, body }) => {
                bindings.retain(|_| !places.next());
                return Ok(new.add_let(std::mem::take(bindings), *body, node.span));
            }
            (Way::Parts, Kind::Tuple(fields)) => fields.retain(|_| !places.next()),
            (Way::Parts, Kind::Function(function)) if id == old.root() => function.params.retain(|_| !places.next()),
            _ => {}
        }
        if let (Kind::Function(function), true) = (&mut node.kind, id == old.root()) {
            // Of a run of new parameters, most are not needed once the later ones are there.
            let is_used = reached(new, function.body);
            function.params.extend(added.iter().filter(|&&param| is_used[param]));
            function.body = result.unwrap_or(function.body);
            let type_params = old[id].function_type().map_or(Vec::new(), |ty| ty.type_params.clone());
            let params = function.params.iter().map(|&param| new[param].ty.clone()).collect();
            node.ty = Type::Function(Arc::new(FunctionType { type_params, params, result: UNTYPED }));
        }
        let made = new.push(node);
        if way == Way::Result && is_value && places.next() {
            result.get_or_insert(made);
        }
        Ok(made)
    });
    graph
}

fn reached(graph: &Graph, root: Id) -> PerNode<bool> {
    let mut reached = graph.per_node(false);
    reached[root] = true;
    for id in graph.ids().rev() {
        if reached[id] {
            graph[id].kind.operands().into_iter().for_each(|operand| reached[operand] = true);
        }
    }
    reached
}
