//! The ways to make Relax smaller. The reader refuses those that do not fit.

use super::Places;
use super::relay::Way;
use crate::relax::ir::*;
use std::sync::Arc;

pub fn shrink(module: &Module, way: Way, places: &mut Places) -> Module {
    let mut module = module.clone();
    match way {
        Way::Definitions => module.functions.retain(|function| &*function.name == "main" || !places.next()),
        _ => module.functions.iter_mut().for_each(|function| shrink_function(Arc::make_mut(function), way, places)),
    }
    module
}

fn shrink_function(function: &mut Function, way: Way, places: &mut Places) {
    let (mut result, mut is_returned) = (function.body.result.clone(), false);
    for Block { bindings, outputs } in &mut function.body.blocks {
        bindings.retain_mut(|(var, value)| {
            let operands = match &value.kind {
                Kind::Op(Call { args, .. }) | Kind::Call(_, args) => {
                    Vec::from_iter(args.iter().flat_map(Term::fields).cloned())
                }
                Kind::MatchCast(inner) => vec![inner.clone()],
                _ => Vec::new(),
            };
            let operands = Vec::from_iter(
                operands.into_iter().filter(|operand| operand.is_leaf() && var.info.covers(&operand.info)),
            );
            match way {
                _ if is_returned => return false,
                Way::Result if places.next() => {
                    (result, is_returned) = (var.at(var.span), true);
                    outputs.iter_mut().for_each(|outputs| outputs.push(var.clone()));
                }
                Way::Parameter if matches!(var.info, Info::Tensor(_)) && places.next() => {
                    function.params.push(var.clone());
                    function.symbols.push(None);
                    return false;
                }
                Way::Operand(at) if at < operands.len() && places.next() => *value = operands[at].clone(),
                _ => {}
            }
            true
        });
    }
    if is_returned {
        function.result =
            result.info.map_dims(&mut |dims| if matches!(dims, Dims::Of(_)) { dims.erased() } else { dims.clone() });
    }
    function.body.result = result;
    if way == Way::Parts {
        let used = function.body.used_vars();
        function
            .body
            .blocks
            .iter_mut()
            .for_each(|block| block.bindings.retain(|(var, _)| used.contains(var) || !places.next()));
        let all = std::mem::take(&mut function.params).into_iter().zip(std::mem::take(&mut function.symbols));
        (function.params, function.symbols) = all.filter(|(param, _)| used.contains(param) || !places.next()).unzip();
    }
    function.body.blocks.retain(|block| !block.bindings.is_empty());
}
