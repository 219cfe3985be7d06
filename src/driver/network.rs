//! A Relay program that has been through its passes, and the kernels that it needs.

use super::Program;
use super::placing::{Place, Placing};
use crate::base::{Diagnostic, Span};
use crate::interp::relay::Site;
use crate::relay::ir::{Kind, Module};
use crate::relay::lower::Group;
use crate::relay::placement::{self, Placements};
use crate::relay::ty::Type;
use rustc_hash::FxHashMap;

/// A Relay program whose operators are in groups, and whose values have devices.
pub struct Network {
    /// It is Relay, and is kept in the form that an observer is shown.
    pub(super) program: Program,
    devices: placement::Plan,
    placing: Placing,
}

/// A group, with the types that it is called with and where.
#[derive(Clone)]
pub struct Wanted {
    pub group: Site,
    pub args: Vec<Type>,
    pub place: Place,
}

fn is_static(ty: &Type) -> bool {
    match ty {
        Type::Tensor(tensor) => tensor.sizes().is_some(),
        Type::Tuple(fields) => fields.iter().all(is_static),
        _ => false,
    }
}

impl Network {
    pub(super) fn new(module: Module, placing: &Placing) -> Result<Network, Diagnostic> {
        let devices = Placements::of(&module).complete(&module, &[], &placing.default.target.without_host())?;
        Ok(Network { program: Program::Relay(module), devices, placing: placing.clone() })
    }

    pub fn module(&self) -> &Module {
        static EMPTY: Module = Module { defs: Vec::new(), types: Vec::new() };
        if let Program::Relay(module) = &self.program { module } else { &EMPTY }
    }

    pub fn place(&self, (def, id): Site) -> Place {
        self.placing.place(self.devices.device(def, id))
    }

    pub fn group(&self, (def, id): Site) -> Option<Group<'_>> {
        Group::at(&self.module().defs[def].graph, id)
    }

    /// The calls whose shapes are known now, and the places of the others.
    pub fn calls(&self) -> (Vec<Wanted>, Vec<Span>) {
        let (mut known, mut open) = (Vec::new(), Vec::new());
        let roots: FxHashMap<_, Site> =
            self.module().defs.iter().zip(0..).map(|(def, at)| (&def.name, (at, def.graph.root()))).collect();
        for (def, graph) in self.module().defs.iter().map(|def| &def.graph).enumerate() {
            let (inside, lets) = (graph.inside_primitives(), graph.let_values());
            for id in graph.ids().filter(|&id| !inside[id]) {
                let (site, args) = match &graph[id].kind {
                    Kind::Op { args, .. } => ((def, id), args),
                    Kind::Call { callee, args } => {
                        let callee = graph.unplaced(lets[*callee].unwrap_or(*callee));
                        let global = if let Kind::Global(name) = &graph[callee].kind { roots.get(name) } else { None };
                        (global.copied().unwrap_or((def, callee)), args)
                    }
                    _ => continue,
                };
                let is_operator = |(def, id): Site| matches!(self.module().defs[def].graph[id].kind, Kind::Op { .. });
                let Some(group) = self.group(site).filter(|_| is_operator(site) == (site == (def, id))) else {
                    continue;
                };
                let args: Vec<Type> = args.iter().map(|&arg| graph[arg].ty.clone()).collect();
                match args.iter().all(is_static) {
                    true => known.push(Wanted { group: site, args, place: self.place((def, id)) }),
                    false => open.push(group.span()),
                }
            }
        }
        (known, open)
    }
}
