//! ToANormalForm: gives every computed value a let of its own, in the order that they are computed.

use crate::base::pass::{Pass, PassOver};
use crate::base::{Diagnostic, with_stack};
use crate::relay::device::Device;
use crate::relay::ir::*;
use crate::relay::schedule::{Schedule, ScopeId, Step};
use std::sync::Arc;

pub static TO_A_NORMAL_FORM: PassOver<Module> = Pass {
    level: 1,
    ..Pass::new("ToANormalForm", "Gives every computed value a let of its own.", |module, _, diagnostics| {
        diagnostics.extend(run(module).err())
    })
};

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let mut count = 0;
    for def in &mut module.defs {
        let old = &def.graph;
        let mut became = old.per_node(old.root());
        old.ids().for_each(|id| became[id] = id);
        // The new nodes go after the old, so that a variable or a primitive function is kept as it is.
        let mut filler = Filler {
            old,
            new: old.clone(),
            schedule: &Schedule::of(old)?,
            devices: lexical_devices(old),
            became,
            count: &mut count,
        };
        let function = filler.expression(old.root())?;
        def.graph = filler.new.tidied(function);
    }
    Ok(())
}

/// For each node, the device of the nearest fixed annotation or function around it.
pub(super) fn lexical_devices(graph: &Graph) -> PerNode<Option<Arc<Device>>> {
    let mut devices = graph.per_node(None);
    for id in graph.ids().rev() {
        let inner = match &graph[id].kind {
            Kind::OnDevice(_, Placement { device, is_fixed: true, constrains_body: true })
            | Kind::Copy { from: device, .. } => Some(device.clone()),
            Kind::OnDevice(..) => None,
            Kind::Function(function) => function.device.clone(),
            _ => devices[id].clone(),
        };
        // A copy alone does not make a program a planned one.
        let inner = inner.filter(|_| !matches!(graph[id].kind, Kind::Copy { .. }) || devices[id].is_some());
        graph[id].kind.operands().into_iter().for_each(|operand| devices[operand] = inner.clone());
    }
    devices
}

struct Filler<'f> {
    old: &'f Graph,
    new: Graph,
    schedule: &'f Schedule,
    devices: PerNode<Option<Arc<Device>>>,
    /// What stands for each old node.
    became: PerNode<Id>,
    count: &'f mut usize,
}

fn fixed_body(node: &Node) -> Option<Id> {
    if let Kind::OnDevice(body, Placement { is_fixed: true, constrains_body: true, .. }) = node.kind {
        Some(body)
    } else {
        None
    }
}

impl Filler<'_> {
    fn body(&mut self, scope: ScopeId, result: Id) -> Result<Id, Diagnostic> {
        let mut bindings = Vec::new();
        with_stack(|| self.steps(scope, &mut bindings))?;
        Ok(self.new.add_let(bindings, self.became[result], self.old[result].span))
    }

    fn steps(&mut self, scope: ScopeId, bindings: &mut Vec<(Id, Id)>) -> Result<(), Diagnostic> {
        let steps = &self.schedule[scope].steps;
        for (position, &step) in steps.iter().enumerate() {
            match step {
                Step::Bind { var, .. } if bindings.last().is_some_and(|(last, _)| *last == var) => {}
                Step::Bind { var, value } => bindings.push((var, self.became[value])),
                Step::Compute(id) if matches!(self.old[id].kind, Kind::Global(_)) => {}
                Step::Compute(id) if fixed_body(&self.old[id]).is_some() => self.became[id] = self.expression(id)?,
                Step::Compute(id) => {
                    let mut value = match &self.old[id].kind {
                        Kind::Let { bindings: own, body } => {
                            with_stack(|| self.steps(self.schedule.inner(id, 0), bindings))?;
                            // TVM names the result of each let in a chain.
                            (1..own.len()).try_fold(self.became[*body], |result, _| {
                                let alias = self.fresh(id);
                                bindings.push((alias, self.placed(result, id)?));
                                Ok::<_, Diagnostic>(alias)
                            })?
                        }
                        _ => self.expression(id)?,
                    };
                    value = self.placed(value, id)?;
                    self.became[id] = self.own_name(id, &steps[position + 1..]).unwrap_or_else(|| self.fresh(id));
                    bindings.push((self.became[id], value));
                }
            }
        }
        Ok(())
    }

    /// The variable that the program itself binds to `id`, right after computing it.
    fn own_name(&self, mut id: Id, following: &[Step]) -> Option<Id> {
        for step in following {
            match *step {
                Step::Bind { var, value } if value == id => return Some(var),
                Step::Compute(next) if fixed_body(&self.old[next]) == Some(id) => id = next,
                _ => break,
            }
        }
        None
    }

    fn fresh(&mut self, id: Id) -> Id {
        *self.count += 1;
        self.new.add(Kind::var(format!("x_{}", *self.count - 1)), self.old[id].ty.clone(), self.old[id].span)
    }

    /// A let's value is outside the annotation that was around `id`, so it needs its own.
    fn placed(&mut self, value: Id, id: Id) -> Result<Id, Diagnostic> {
        match self.devices[id].clone().filter(|_| !self.old[id].is_annotation()) {
            Some(device) => self.new.on_device(value, Placement::fixed(device), self.old[id].span),
            None => Ok(value),
        }
    }

    /// `id`, with variables for its operands.
    fn expression(&mut self, id: Id) -> Result<Id, Diagnostic> {
        let mut node = self.old[id].clone();
        let inner = |number: usize| self.schedule.inner(id, number);
        match &mut node.kind {
            Kind::Function(function) if function.is_primitive() => return Ok(id),
            Kind::Function(function) => function.body = self.body(inner(0), function.body)?,
            Kind::If { condition, then, otherwise } => {
                (*condition, *then, *otherwise) =
                    (self.became[*condition], self.body(inner(0), *then)?, self.body(inner(1), *otherwise)?);
            }
            Kind::Match { value, clauses, .. } => {
                *value = self.became[*value];
                for (number, (_, body)) in clauses.iter_mut().enumerate() {
                    *body = self.body(inner(number), *body)?;
                }
            }
            kind => kind.for_each_id(|operand| *operand = self.became[*operand]),
        }
        self.new.push_merging(node)
    }
}
