//! Replaces parameters of a function with constants, for `--params`.

use crate::base::{Diagnostic, Tensor};
use crate::relay::ir::*;
use rustc_hash::FxHashMap;

/// Each tensor must fit its parameter's type.
pub fn run(def: &mut Def, values: &FxHashMap<Id, Tensor>) -> Result<(), Diagnostic> {
    let old = &def.graph;
    def.graph = old.rebuild(|new, became, id, mut node| {
        if let (Some(tensor), Kind::Var { device, .. }) = (values.get(&id), &node.kind) {
            let constant = new.add_constant(tensor.clone(), node.span);
            return device
                .clone()
                .map_or(Ok(constant), |device| new.on_device(constant, Placement::fixed(device), node.span));
        }
        if let (Kind::Function(function), Some(original), true) =
            (&mut node.kind, old[id].as_function(), id == old.root())
        {
            function.params = original
                .params
                .iter()
                .filter(|param| !values.contains_key(param))
                .map(|&param| became[param])
                .collect();
        }
        new.push_from(old, id, node)
    })?;
    Ok(())
}
