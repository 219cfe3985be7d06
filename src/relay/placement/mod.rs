//! Works out which device each value is on.
//!
//! Values that must be on one device are joined in a class. The user's annotations come first, and
//! two that cannot both hold are an error. What a copy can mend comes next, and defaults last.

mod placing;
mod plan;

pub use placing::{Place, Placing};
pub use plan::Plan;

use super::device::Device;
use super::ir::*;
use super::ty::{Name, Type};
use crate::base::{Diagnostic, Span};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The device of a value, or of each parameter and then the result of a function.
#[derive(Clone)]
enum Domain {
    Value(usize),
    Function(Arc<[Domain]>),
}

impl Domain {
    fn result(&self) -> usize {
        match self {
            Domain::Value(class) => *class,
            Domain::Function(parts) => parts[parts.len() - 1].result(),
        }
    }

    fn classes(&self, all: &mut Vec<usize>) {
        match self {
            Domain::Value(class) => all.push(*class),
            Domain::Function(parts) => parts.iter().for_each(|part| part.classes(all)),
        }
    }
}

struct Class {
    parent: usize,
    device: Device,
    /// The annotation that gave it its device.
    reason: Span,
}

pub struct Placements {
    classes: Vec<Class>,
    /// For each definition.
    domains: Vec<PerNode<Domain>>,
    /// What is joined if it can be, in order. Where it cannot, a copy goes.
    wishes: [Vec<(Domain, Domain)>; 3],
    pub conflicts: Vec<Conflict>,
}

pub struct Conflict {
    pub diagnostic: Diagnostic,
    /// The copy that would mend it, if there is an obvious one.
    pub copy: Option<Needed>,
}

pub struct Needed {
    pub value: Node,
    pub user: Span,
    pub from: Device,
    pub to: Device,
}

/// Whether an operator takes the argument at `position` from the host, or from any device.
fn special_argument(op: &str, position: usize) -> Option<Option<Device>> {
    match (op, position) {
        ("vm.shape_of", _) | ("vm.invoke_tvm_op" | "call_lowered", 0) => Some(None),
        ("memory.alloc_storage", _) | ("memory.alloc_tensor" | "vm.reshape_tensor", 1..) => Some(Some(Device::host())),
        _ => None,
    }
}

impl Device {
    fn host() -> Device {
        Device { kind: Some(1), ..Device::default() }
    }
}

impl Placements {
    /// What the annotations in `module` require.
    pub fn of(module: &Module) -> Placements {
        let mut this =
            Placements { classes: Vec::new(), domains: Vec::new(), wishes: Default::default(), conflicts: Vec::new() };
        for def in &module.defs {
            let mut domains = def.graph.per_node(Domain::Value(0));
            def.graph.ids().for_each(|id| domains[id] = this.free(&def.graph[id].ty));
            this.domains.push(domains);
        }
        let roots = module
            .defs
            .iter()
            .zip(&this.domains)
            .map(|(def, domains)| (&def.name, domains[def.graph.root()].clone()))
            .collect();
        let domains = std::mem::take(&mut this.domains);
        module.defs.iter().zip(&domains).for_each(|(def, domains)| this.constrain(&def.graph, domains, &roots));
        this.domains = domains;
        for (a, b) in std::mem::take(&mut this.wishes).into_iter().flatten() {
            _ = this.join(&a, &b);
        }
        this
    }

    fn class(&mut self, device: Device, reason: Span) -> Domain {
        self.classes.push(Class { parent: self.classes.len(), device, reason });
        Domain::Value(self.classes.len() - 1)
    }

    fn free(&mut self, ty: &Type) -> Domain {
        match ty {
            Type::Function(_) => Domain::Function(ty.parts().map(|part| self.free(part)).collect()),
            _ => self.class(Device::default(), Span::NONE),
        }
    }

    fn find(&mut self, mut class: usize) -> usize {
        while self.classes[class].parent != class {
            self.classes[class].parent = self.classes[self.classes[class].parent].parent;
            class = self.classes[class].parent;
        }
        class
    }

    fn join_classes(&mut self, a: usize, b: usize) -> Result<(), Diagnostic> {
        let (a, b) = (self.find(a), self.find(b));
        let (first, second) = (&self.classes[a], &self.classes[b]);
        let device = first
            .device
            .join(&second.device)
            .ok_or_else(|| conflict((&first.device, first.reason), (&second.device, second.reason)))?;
        let reason = if device == first.device { first.reason.or(second.reason) } else { second.reason };
        self.classes[a] = Class { parent: a, device, reason };
        self.classes[b].parent = a;
        Ok(())
    }

    /// A function that is inside another value has all its parts on that value's device.
    fn join(&mut self, a: &Domain, b: &Domain) -> Result<(), Diagnostic> {
        match (a, b) {
            (Domain::Value(a), Domain::Value(b)) => self.join_classes(*a, *b),
            (Domain::Function(a), Domain::Function(b)) if a.len() == b.len() => {
                a.iter().zip(b.iter()).try_for_each(|(a, b)| self.join(a, b))
            }
            _ => {
                let mut classes = Vec::new();
                [a, b].into_iter().for_each(|domain| domain.classes(&mut classes));
                classes.iter().try_for_each(|&class| self.join_classes(classes[0], class))
            }
        }
    }

    /// `at` is the node that needs the two to be together.
    fn require(&mut self, a: &Domain, b: &Domain, at: Span) {
        if let Err(error) = self.join(a, b) {
            let is_shown = error.span == at || error.labels.iter().any(|(span, _)| *span == at);
            let diagnostic = if is_shown { error } else { error.label(at, "they meet here") };
            self.conflicts.push(Conflict { diagnostic, copy: None });
        }
    }

    /// Requires `value`, whose domain is `actual`, to be where the node at `user` wants it.
    fn require_value(&mut self, wanted: &Domain, actual: &Domain, value: &Node, user: Span) {
        let earlier = self.conflicts.len();
        self.require(wanted, actual, user);
        if let (true, Domain::Value(to), Domain::Value(from)) = (self.conflicts.len() > earlier, wanted, actual) {
            let [from, to] = [*from, *to].map(|class| {
                let root = self.find(class);
                self.classes[root].device.clone()
            });
            self.conflicts[earlier].copy = Some(Needed { value: value.clone(), user, from, to });
        }
    }

    fn pin(&mut self, domain: &Domain, device: &Device, reason: Span) {
        let pinned = self.class(device.clone(), reason);
        self.require(&pinned, &Domain::Value(domain.result()), reason);
    }

    fn constrain(&mut self, graph: &Graph, domains: &PerNode<Domain>, roots: &FxHashMap<&Name, Domain>) {
        let inside = graph.inside_primitives();
        let mut users: PerNode<(Option<Id>, bool)> = graph.per_node((None, false));
        for (id, operand) in
            graph.ids().flat_map(|id| graph[id].kind.operands().into_iter().map(move |operand| (id, operand)))
        {
            users[operand] = (Some(id), users[operand].1 || users[operand].0.is_some_and(|other| other != id));
        }
        for id in graph.ids() {
            let (own, span) = (&domains[id], graph[id].span);
            // Each user of a shared value that is not pinned may have a copy of its own.
            let feed = |this: &mut Self, operand: Id, wanted: &Domain| match &graph[operand].kind {
                Kind::Var { device: Some(_), .. }
                | Kind::OnDevice(_, Placement { is_fixed: true, .. })
                | Kind::Copy { .. } => this.require_value(wanted, &domains[operand], &graph[operand], span),
                _ if users[operand].1
                    && matches!((wanted, &domains[operand]), (Domain::Value(_), Domain::Value(_))) =>
                {
                    this.wishes[1].push((wanted.clone(), domains[operand].clone()))
                }
                _ => this.require_value(wanted, &domains[operand], &graph[operand], span),
            };
            // What a let or a function ends with stays where it is computed, if it can.
            let keep = |this: &mut Self, value: Id| {
                if let Kind::OnDevice(body, Placement { constrains_body: true, .. }) = graph[value].kind {
                    this.wishes[0].push((domains[value].clone(), domains[body].clone()));
                }
            };
            match &graph[id].kind {
                Kind::Var { device: Some(device), .. } => self.pin(own, device, span),
                _ if inside[id] => {}
                Kind::Var { .. } | Kind::Constant(_) => {}
                Kind::Global(name) => roots.get(name).into_iter().for_each(|root| self.require(own, root, span)),
                Kind::Op { op, args, .. } => {
                    if op.name() == "vm.shape_of" {
                        self.pin(own, &Device::host(), span);
                    }
                    for (position, &arg) in args.iter().enumerate() {
                        match special_argument(op.name(), position) {
                            Some(device) => device.iter().for_each(|device| self.pin(&domains[arg], device, span)),
                            None => feed(self, arg, own),
                        }
                    }
                }
                Kind::Call { callee, args } => match &domains[*callee] {
                    Domain::Function(parts) if parts.len() == args.len() + 1 => {
                        args.iter().zip(parts.iter()).for_each(|(&arg, param)| feed(self, arg, param));
                        self.require(own, &parts[args.len()], span);
                    }
                    whole => args.iter().chain([&id]).for_each(|&part| self.require(whole, &domains[part], span)),
                },
                Kind::OnDevice(body, Placement { device, constrains_body, is_fixed }) => {
                    let earlier = self.conflicts.len();
                    if *constrains_body {
                        let wanted = self.class(Device::clone(device), span);
                        self.require_value(&wanted, &Domain::Value(domains[*body].result()), &graph[*body], span);
                    }
                    if *is_fixed {
                        self.pin(own, device, span);
                    }
                    if self.conflicts.len() == earlier
                        && (*constrains_body && *is_fixed || matches!(own, Domain::Function(_)))
                    {
                        self.require(own, &domains[*body], span);
                    } else if !constrains_body {
                        self.wishes[2].push((own.clone(), domains[*body].clone()));
                    }
                }
                Kind::Copy { value, from, to } => {
                    self.pin(&domains[*value], from, span);
                    self.pin(own, to, span);
                }
                Kind::Let { bindings, body } => {
                    for &(var, value) in bindings {
                        self.require(&domains[var], &domains[value], graph[var].span);
                        keep(self, value);
                    }
                    self.require(own, &domains[*body], span);
                }
                Kind::Function(function) => {
                    let parts = function.params.iter().chain([&function.body]).map(|&part| domains[part].clone());
                    self.require(own, &Domain::Function(parts.collect()), span);
                    if let Some(device) = &function.device {
                        let wanted = self.class(Device::clone(device), span);
                        self.require_value(&wanted, &Domain::Value(own.result()), &graph[function.body], span);
                    }
                    keep(self, function.body);
                }
                Kind::If { condition, then, otherwise } => {
                    feed(self, *condition, &Domain::Value(own.result()));
                    [then, otherwise].into_iter().for_each(|branch| feed(self, *branch, own));
                    if let Domain::Function(_) = own {
                        self.require(&domains[*condition], own, span);
                    }
                }
                kind => {
                    kind.operands().into_iter().for_each(|operand| feed(self, operand, own));
                    if let Kind::Match { clauses, .. } = kind {
                        clauses
                            .iter()
                            .flat_map(|(pattern, _)| pattern.vars())
                            .for_each(|var| self.require(own, &domains[var], span));
                    }
                }
            }
        }
    }
}

/// The `device-conflict`s in a module.
pub fn conflicts(module: &Module) -> Vec<Conflict> {
    if module.has_devices() { Placements::of(module).conflicts } else { Vec::new() }
}
