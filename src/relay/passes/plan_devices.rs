//! PlanDevices: writes each value's device into the program, and copies values where devices meet.
//!
//! Afterwards every parameter and function names its device. A value is on the device of what is
//! around it, unless a fixed `on_device` says otherwise.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Diagnostic, Target};
use crate::relay::device::Device;
use crate::relay::ir::*;
use crate::relay::placement::{Placements, Plan};
use rustc_hash::FxHashMap;
use std::sync::Arc;

options! {
    pub struct Options {
        /// One target for each kind of device.
        targets: Vec<Target> = "['llvm', 'cuda', 'opencl']",
        /// The target of values that nothing places. It is the first of `targets` if left out.
        default: Option<Target> = "None",
    }
}

pub static PLAN_DEVICES: PassOver<Module, Options> = Pass {
    details: "Devices come from `on_device`, `device_copy`, the attributes of functions, and the default. Afterwards \
        every parameter and function names its device, and a fixed `on_device` marks each value that is not on the \
        device of what is around it. Running it twice changes nothing.",
    ..Pass::new(
        "PlanDevices",
        "Gives every value a device, and copies where devices meet.",
        |module, Options { targets, default }, diagnostics| {
            let default = default.as_ref().or(targets.first()).cloned().unwrap_or_else(Target::llvm);
            diagnostics.extend(run(module, targets, &default).err().unwrap_or_default());
        },
    )
};

pub fn run(module: &mut Module, targets: &[Target], default: &Target) -> Result<(), Vec<Diagnostic>> {
    module.defs.iter_mut().for_each(|def| def.graph = annotate_fields(&def.graph));
    let placements = Placements::of(module);
    if !placements.conflicts.is_empty() {
        return Err(placements.conflicts.into_iter().map(|conflict| conflict.diagnostic).collect());
    }
    let plan = placements.complete(module, targets, default).map_err(|error| vec![error])?;
    super::each_graph(module, |def, old| Writer { plan: &plan, def, old }.run()).map_err(|error| vec![error])
}

/// `on_device(t).0` becomes `on_device(t.0)`, so that only the field that is used is copied.
fn annotate_fields(graph: &Graph) -> Graph {
    graph.map(|new, _, _, node| {
        if let Kind::Field(tuple, index) = node.kind
            && let Kind::OnDevice(body, placement @ Placement { is_fixed: false, constrains_body: true, .. }) =
                new[tuple].kind.clone()
        {
            let field = new.add(Kind::Field(body, index), node.ty.clone(), node.span);
            return new.add(Kind::OnDevice(field, placement), node.ty, new[tuple].span);
        }
        new.push(node)
    })
}

struct Writer<'w> {
    plan: &'w Plan,
    def: usize,
    old: &'w Graph,
}

impl Writer<'_> {
    fn device(&self, id: Id) -> &Arc<Device> {
        self.plan.device(self.def, id)
    }

    fn run(&self) -> Result<Graph, Diagnostic> {
        let (old, inside) = (self.old, self.old.inside_primitives());
        // The node that really computes each value, under annotations and copies that do nothing.
        let mut source = old.per_node(old.root());
        old.rebuild(|new, became, id, mut node| {
            source[id] = match old[id].kind {
                _ if inside[id] || old[id].as_function().is_some_and(Function::is_primitive) => {
                    source[id] = id;
                    return Ok(new.push(node));
                }
                Kind::OnDevice(body, _) => source[body],
                Kind::Copy { value, .. } if self.device(value) == self.device(id) => source[value],
                _ => id,
            };
            if source[id] != id {
                return Ok(became[source[id]]);
            }
            let (mut operands, mut copies) = (Ids::new(), FxHashMap::default());
            for (position, operand) in old[id].kind.operands().into_iter().enumerate() {
                let (actual, wanted) =
                    (self.device(source[operand]), self.plan.wanted(self.def, old, id, position, operand));
                let (mut value, span) = (became[operand], old[operand].span);
                if let Some((_, copy)) = copies.get(&operand).filter(|(to, _)| *to == wanted) {
                    value = *copy;
                } else if *actual != wanted {
                    let placed = new.on_device(value, Placement::fixed(actual.clone()), span)?;
                    value = new.add(
                        Kind::Copy { value: placed, from: actual.clone(), to: wanted.clone() },
                        old[operand].ty.clone(),
                        span,
                    );
                    // TVM copies an annotated value once for each use, and so do we.
                    if source[operand] == operand {
                        copies.insert(operand, (wanted.clone(), value));
                    }
                }
                // A let's value always says where it is, so that passes can move it.
                let is_bound = matches!(&node.kind, Kind::Let { bindings, .. } if position < bindings.len());
                operands.push(if is_bound || wanted != *self.device(id) {
                    new.on_device(value, Placement::fixed(wanted), span)?
                } else {
                    value
                });
            }
            node.kind.set_operands(operands);
            match (&mut node.kind, &old[id].kind) {
                (Kind::Copy { from, to, .. }, Kind::Copy { value, .. }) => {
                    (*from, *to) = (self.device(*value).clone(), self.device(id).clone())
                }
                (Kind::Function(function), Kind::Function(original)) => {
                    function.device = Some(self.device(id).clone());
                    for (&param, &old_param) in function.params.iter().zip(&original.params) {
                        if let Kind::Var { device, .. } = &mut new[param].kind {
                            *device = Some(self.device(old_param).clone());
                        }
                    }
                }
                _ => {}
            }
            Ok(new.push(node))
        })
    }
}
