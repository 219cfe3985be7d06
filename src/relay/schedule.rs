//! When each node is computed.
//!
//! A graph does not say. As in TVM, a node belongs to the innermost function, branch, clause or let
//! that holds all its uses, and is computed there just before it is first needed.

use super::ir::*;
use super::ops::vm::VmOp;
use crate::base::{Code, Diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// The deepest that functions, branches, clauses and lets may nest.
pub const MAX_DEPTH: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ScopeId(u32);

#[derive(Clone, Copy)]
pub enum Step {
    Compute(Id),
    Bind { var: Id, value: Id },
}

pub struct Scope {
    pub parent: ScopeId,
    pub depth: usize,
    /// The function whose calls run it. The outermost scope, which only holds the root, has none.
    pub function: Option<Id>,
    pub steps: Vec<Step>,
}

/// What a function uses from around it.
#[derive(Clone, Default)]
pub struct Captures {
    pub values: Vec<Id>,
    /// The variable by which it calls itself.
    pub own_name: Option<Id>,
}

pub struct Schedule {
    scopes: Vec<Scope>,
    /// For a variable, the scope that binds it.
    pub home: PerNode<ScopeId>,
    /// The first scope that each node opens. Any others follow it.
    opened: PerNode<u32>,
}

impl std::ops::Index<ScopeId> for Schedule {
    type Output = Scope;
    fn index(&self, id: ScopeId) -> &Scope {
        &self.scopes[id.0 as usize]
    }
}

impl Schedule {
    /// It fails if a variable is used where it is not bound, or scopes nest too deeply.
    pub fn of(graph: &Graph) -> Result<Schedule, Diagnostic> {
        let outermost = Scope { parent: ScopeId(0), depth: 0, function: None, steps: Vec::new() };
        let mut schedule =
            Schedule { scopes: vec![outermost], home: graph.per_node(ScopeId(0)), opened: graph.per_node(0) };
        schedule.place(graph)?;
        schedule.order(graph)?;
        Ok(schedule)
    }

    /// A function's or a let's body is scope 0, and branches and clauses count from 0.
    pub fn inner(&self, id: Id, number: usize) -> ScopeId {
        ScopeId(self.opened[id] + number as u32)
    }

    /// Each operand of a node, with the scope in which the node uses it.
    pub fn uses(&self, graph: &Graph, id: Id) -> SmallVec<[(Id, ScopeId); 6]> {
        let kind = &graph[id].kind;
        let located = |(position, operand)| match kind {
            Kind::If { .. } | Kind::Match { .. } if position > 0 => (operand, self.inner(id, position - 1)),
            Kind::Let { .. } | Kind::Function(_) => (operand, self.inner(id, 0)),
            _ => (operand, self.home[id]),
        };
        kind.operands().into_iter().enumerate().map(located).collect()
    }

    /// What each function uses from around it, if anything.
    pub fn captures(&self, graph: &Graph) -> FxHashMap<Id, Captures> {
        let (mut seen, mut all, lets) =
            (FxHashSet::default(), FxHashMap::<Id, Captures>::default(), graph.let_values());
        for (operand, scope) in graph.ids().flat_map(|id| self.uses(graph, id)) {
            let (owner, mut function) = (self[self.home[operand]].function, self[scope].function);
            while let Some(inner) = function.filter(|&inner| Some(inner) != owner && seen.insert((inner, operand))) {
                let captures = all.entry(inner).or_default();
                match lets[operand].map(|value| graph.unplaced(value)) {
                    Some(value) if value == inner => captures.own_name = Some(operand),
                    _ => captures.values.push(operand),
                }
                function = self[self.home[inner]].function;
            }
        }
        all
    }

    /// Whether each node is a call that gives its function's result, with nothing but `memory.kill` left to do.
    pub fn tail_calls(&self, graph: &Graph) -> PerNode<bool> {
        let is_kill = |id: Id| matches!(graph[graph.unplaced(id)].as_vm_call(), Some((VmOp::Kill, ..)));
        let bodies = graph.ids().filter_map(|id| Some((self.inner(id, 0), graph[id].as_function()?.body)));
        let (mut is_tail, mut pending) = (graph.per_node(false), bodies.collect::<Vec<_>>());
        while let Some((scope, mut result)) = pending.pop() {
            for &step in self[scope].steps.iter().rev() {
                let id = match step {
                    Step::Bind { value: id, .. } | Step::Compute(id) if is_kill(id) && id != result => continue,
                    // A variable of another type has its value's shape checked.
                    Step::Bind { var, value } if var == result && graph[var].ty == graph[value].ty => {
                        result = value;
                        continue;
                    }
                    Step::Compute(id) if id == result => id,
                    _ => break,
                };
                match &graph[id].kind {
                    Kind::OnDevice(body, _) => {
                        result = *body;
                        continue;
                    }
                    Kind::Call { .. } => is_tail[id] = true,
                    Kind::Let { body, .. } => pending.push((self.inner(id, 0), *body)),
                    Kind::If { .. } | Kind::Match { .. } => {
                        pending.extend(self.uses(graph, id).into_iter().skip(1).map(|(body, scope)| (scope, body)))
                    }
                    _ => {}
                }
                break;
            }
        }
        is_tail
    }

    fn common(&self, mut a: ScopeId, mut b: ScopeId) -> ScopeId {
        while a != b {
            if self[a].depth > self[b].depth { a = self[a].parent } else { b = self[b].parent }
        }
        a
    }

    fn place(&mut self, graph: &Graph) -> Result<(), Diagnostic> {
        let mut is_placed = graph.per_node(false);
        for id in graph.ids().rev() {
            let (parent, kind) = (self.home[id], &graph[id].kind);
            let bound: Vec<Vec<Id>> = match kind {
                Kind::If { .. } => vec![Vec::new(); 2],
                Kind::Let { bindings, .. } => vec![bindings.iter().map(|(var, _)| *var).collect()],
                Kind::Function(function) => vec![function.params.clone()],
                Kind::Match { clauses, .. } => clauses.iter().map(|(pattern, _)| pattern.vars()).collect(),
                _ => Vec::new(),
            };
            self.opened[id] = self.scopes.len() as u32;
            for vars in bound {
                let depth = self[parent].depth + 1;
                if depth > MAX_DEPTH {
                    let message = format!("functions, branches and lets are nested more than {MAX_DEPTH} deep here");
                    return Err(Diagnostic::error(Code::LimitExceeded, graph[id].span, message));
                }
                for var in vars {
                    if std::mem::replace(&mut is_placed[var], true) {
                        return Err(Diagnostic::error(
                            Code::DuplicateName,
                            graph[var].span,
                            "this variable is bound twice",
                        ));
                    }
                    self.home[var] = ScopeId(self.scopes.len() as u32);
                }
                let function = if let Kind::Function(_) = kind { Some(id) } else { self[parent].function };
                self.scopes.push(Scope { parent, depth, function, steps: Vec::new() });
            }
            for (operand, scope) in self.uses(graph, id) {
                if !matches!(graph[operand].kind, Kind::Var { .. }) {
                    let is_shared = std::mem::replace(&mut is_placed[operand], true);
                    self.home[operand] = if is_shared { self.common(self.home[operand], scope) } else { scope };
                }
            }
        }
        Ok(())
    }

    /// Fills in the steps of each scope. A network is as deep as it is long, so this does not recurse.
    fn order(&mut self, graph: &Graph) -> Result<(), Diagnostic> {
        // For a variable, whether it has its value yet.
        let mut seen = graph.per_node(false);
        let mut tasks = vec![Task::Use { id: graph.root(), user: graph.root(), scope: ScopeId(0) }];
        while let Some(task) = tasks.pop() {
            match task {
                Task::Define(var) => seen[var] = true,
                Task::Add(scope, step) => self.scopes[scope.0 as usize].steps.push(step),
                Task::Use { id, user, scope } => match &graph[id].kind {
                    Kind::Var { .. } if seen[id] && self.common(self.home[id], scope) == self.home[id] => {}
                    Kind::Var { name, .. } => {
                        let message = format!("this needs `%{name}`, and is used where that has no value");
                        let error = Diagnostic::error(Code::UndefinedName, graph[user].span, message);
                        return Err(error.label(graph[id].span, "it is bound here"));
                    }
                    _ if std::mem::replace(&mut seen[id], true) => {}
                    _ => {
                        let first = tasks.len();
                        self.add_tasks(graph, id, &mut tasks);
                        tasks[first..].reverse();
                    }
                },
            }
        }
        Ok(())
    }

    /// Adds what it takes to compute `id`, in order.
    fn add_tasks(&self, graph: &Graph, id: Id, tasks: &mut Vec<Task>) {
        let kind = &graph[id].kind;
        match kind {
            Kind::Function(function) => tasks.extend(function.params.iter().copied().map(Task::Define)),
            Kind::Match { clauses, .. } => {
                tasks.extend(clauses.iter().flat_map(|(pattern, _)| pattern.vars()).map(Task::Define))
            }
            _ => {}
        }
        for (position, (value, scope)) in self.uses(graph, id).into_iter().enumerate() {
            let binding = if let Kind::Let { bindings, .. } = kind { bindings.get(position) } else { None };
            let used = Task::Use { id: value, user: id, scope };
            let Some(&(var, _)) = binding else {
                tasks.push(used);
                continue;
            };
            // A function may call itself.
            let is_function = graph[graph.unplaced(value)].as_function().is_some();
            tasks.extend(if is_function { [Task::Define(var), used] } else { [used, Task::Define(var)] });
            tasks.push(Task::Add(scope, Step::Bind { var, value }));
        }
        tasks.push(Task::Add(self.home[id], Step::Compute(id)));
    }
}

enum Task {
    Use { id: Id, user: Id, scope: ScopeId },
    Define(Id),
    Add(ScopeId, Step),
}
