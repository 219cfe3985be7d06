//! The nodes that one node names.

use super::{Id, Kind, Pattern};
use smallvec::{SmallVec, smallvec};

/// Every pass asks for the operands of every node, and few nodes have many.
pub type Ids = SmallVec<[Id; 6]>;

impl Pattern {
    pub fn for_each_var(&mut self, action: &mut impl FnMut(&mut Id)) {
        match self {
            Pattern::Any => {}
            Pattern::Var(var) => action(var),
            Pattern::Tuple(fields) | Pattern::Constructor(_, fields, _) => {
                fields.iter_mut().for_each(|field| field.for_each_var(action))
            }
        }
    }

    pub fn vars(&self) -> Vec<Id> {
        let mut vars = Vec::new();
        self.clone().for_each_var(&mut |var| vars.push(*var));
        vars
    }
}

impl Kind {
    /// Calls `action` on every node that this one names, the variables that it binds included.
    pub fn for_each_id(&mut self, mut action: impl FnMut(&mut Id)) {
        match self {
            Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_) => {}
            Kind::Op { args, .. } | Kind::Construct { args, .. } | Kind::Tuple(args) => {
                args.iter_mut().for_each(action)
            }
            Kind::Call { callee, args } => args.iter_mut().chain([callee]).for_each(action),
            Kind::Field(value, _)
            | Kind::OnDevice(value, _)
            | Kind::Copy { value, .. }
            | Kind::NewRef(value)
            | Kind::ReadRef(value) => action(value),
            Kind::WriteRef { cell, value } => [cell, value].into_iter().for_each(action),
            Kind::If { condition, then, otherwise } => [condition, then, otherwise].into_iter().for_each(action),
            Kind::Let { bindings, body } => {
                bindings.iter_mut().flat_map(|(var, value)| [value, var]).chain([body]).for_each(action)
            }
            Kind::Function(function) => function.params.iter_mut().chain([&mut function.body]).for_each(action),
            Kind::Match { value, clauses, .. } => {
                action(value);
                for (pattern, body) in clauses {
                    pattern.for_each_var(&mut action);
                    action(body);
                }
            }
        }
    }

    /// What [`Kind::for_each_id`] visits.
    pub fn ids(&self) -> Ids {
        if !matches!(self, Kind::Let { .. } | Kind::Function(_) | Kind::Match { .. }) {
            return self.operands();
        }
        let mut ids = Ids::new();
        self.clone().for_each_id(|id| ids.push(*id));
        ids
    }

    /// Replaces what [`Kind::operands`] gives.
    pub fn set_operands(&mut self, operands: impl IntoIterator<Item = Id>) {
        let mut operands = operands.into_iter();
        let set = |id: &mut Id| *id = operands.next().unwrap_or(*id);
        match self {
            Kind::Let { bindings, body } => bindings.iter_mut().map(|(_, value)| value).chain([body]).for_each(set),
            Kind::Function(function) => [&mut function.body].into_iter().for_each(set),
            Kind::Match { value, clauses, .. } => {
                [value].into_iter().chain(clauses.iter_mut().map(|(_, body)| body)).for_each(set)
            }
            _ => self.for_each_id(set),
        }
    }

    /// The nodes whose values this one uses, in the order that they are computed.
    pub fn operands(&self) -> Ids {
        match self {
            Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_) => Ids::new(),
            Kind::Op { args, .. } | Kind::Construct { args, .. } | Kind::Tuple(args) => Ids::from_slice(args),
            Kind::Call { callee, args } => args.iter().copied().chain([*callee]).collect(),
            Kind::Field(value, _)
            | Kind::OnDevice(value, _)
            | Kind::Copy { value, .. }
            | Kind::NewRef(value)
            | Kind::ReadRef(value) => smallvec![*value],
            Kind::WriteRef { cell, value } => smallvec![*cell, *value],
            Kind::If { condition, then, otherwise } => smallvec![*condition, *then, *otherwise],
            Kind::Let { bindings, body } => bindings.iter().map(|(_, value)| *value).chain([*body]).collect(),
            Kind::Function(function) => smallvec![function.body],
            Kind::Match { value, clauses, .. } => {
                [*value].into_iter().chain(clauses.iter().map(|(_, body)| *body)).collect()
            }
        }
    }
}
