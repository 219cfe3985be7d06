//! Gives the default device to each value that the annotations leave open, and answers for the result.

use super::{Class, Domain, Placements, special_argument};
use crate::base::{Code, Diagnostic, Target};
use crate::relay::device::Device;
use crate::relay::ir::*;
use rustc_hash::FxHashSet;
use std::sync::Arc;

impl Placements {
    /// Gives a device to every value that has none, and a target to every device.
    pub fn complete(mut self, module: &Module, targets: &[Target], default: &Target) -> Result<Plan, Diagnostic> {
        // A target that the program spells out wins over one that only names its kind.
        let mut kinds = FxHashSet::default();
        let mut known: Vec<Device> = self
            .classes
            .iter()
            .filter(|class| class.device.target.is_some() && kinds.insert(class.device.kind))
            .map(|class| Device { scope: "".into(), id: Some(0), ..class.device.clone() })
            .collect();
        known.extend([default].into_iter().chain(targets).chain([&Target::llvm()]).map(Device::of_target));
        let default = Device { target: None, ..Device::of_target(default) };

        let mut order: Vec<usize> = (0..module.defs.len()).collect();
        order.sort_by_key(|&index| &*module.defs[index].name != "main");
        let (all, mut classes) = (std::mem::take(&mut self.domains), Vec::new());
        for index in order {
            let (graph, domains) = (&module.defs[index].graph, &all[index]);
            for id in graph.ids().rev() {
                let result = self.fill(domains[id].result(), &default, &known)?.clone();
                if !matches!(graph[id].kind, Kind::OnDevice(..) | Kind::Copy { .. }) {
                    graph[id].kind.ids().into_iter().for_each(|operand| domains[operand].classes(&mut classes));
                }
                domains[id].classes(&mut classes);
                classes.drain(..).try_for_each(|class| self.fill(class, &result, &known).map(drop))?;
            }
        }
        let (mut distinct, count) = (Vec::<Arc<Device>>::new(), self.classes.len());
        let device = |class: usize| {
            let root = self.find(class);
            let device = &self.classes[root].device;
            distinct.iter().rev().take(16).find(|known| ***known == *device).cloned().unwrap_or_else(|| {
                distinct.push(Arc::new(device.clone()));
                distinct[distinct.len() - 1].clone()
            })
        };
        let devices = (0..count).map(device).collect();
        Ok(Plan { devices, domains: all })
    }

    /// The plan for someone who has named no targets: each common kind of device gets its plainest.
    pub fn guess(self, module: &Module, default: &Target) -> Result<Plan, Diagnostic> {
        let targets = ["cuda", "opencl", "vulkan", "metal", "rocm"].into_iter().flat_map(Target::parse);
        self.complete(module, &targets.collect::<Vec<_>>(), default)
    }

    fn fill(&mut self, class: usize, default: &Device, known: &[Device]) -> Result<&Device, Diagnostic> {
        let root = self.find(class);
        let Class { device, reason, .. } = &mut self.classes[root];
        if device.kind.is_none() {
            *device = device.or(default);
        } else if device.scope.is_empty() {
            device.scope = default.scope.clone();
        }
        if device.target.is_none() || device.id.is_none() {
            let error = || {
                Diagnostic::error(Code::MissingTarget, *reason, format!("none of PlanDevices' targets is for {device}"))
                    .help("add one to its option `targets`")
            };
            *device = device.or(known.iter().find(|known| known.kind == device.kind).ok_or_else(error)?);
        }
        Ok(device)
    }
}

/// The device of every value in a module.
pub struct Plan {
    devices: Vec<Arc<Device>>,
    domains: Vec<PerNode<Domain>>,
}

impl Plan {
    /// For a function, that of its result.
    pub fn device(&self, def: usize, id: Id) -> &Arc<Device> {
        &self.devices[self.domains[def][id].result()]
    }

    /// Where the node `id` needs its operand at `position`, as [`Kind::operands`] counts them.
    pub fn wanted(&self, def: usize, graph: &Graph, id: Id, position: usize, operand: Id) -> Arc<Device> {
        let own = self.device(def, id);
        match (&graph[id].kind, &self.domains[def][operand]) {
            (Kind::Copy { .. } | Kind::Function(_), _) | (_, Domain::Function(_)) => self.device(def, operand).clone(),
            (Kind::Op { op, .. }, _) if special_argument(op.name(), position).is_some() => {
                self.device(def, operand).clone()
            }
            (Kind::Let { bindings, .. }, _) if position < bindings.len() => {
                self.device(def, bindings[position].0).clone()
            }
            (Kind::Call { callee, .. }, _) => {
                let Domain::Function(parts) = &self.domains[def][*callee] else { return own.clone() };
                let param = &self.devices[parts[position.min(parts.len() - 1)].result()];
                // A fused group runs on one device, though its arguments may be in several kinds of memory.
                let is_fused = graph[*callee].as_function().is_some_and(Function::is_primitive);
                if is_fused && (param.kind, param.id) != (own.kind, own.id) { own.clone() } else { param.clone() }
            }
            _ => own.clone(),
        }
    }
}
