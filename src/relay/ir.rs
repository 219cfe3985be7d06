//! The IR. Each definition is a list of nodes in which operands come before their users, so most
//! passes are one forward loop. A node with two users is computed once; equal nodes stay distinct.

use super::device::Device;
use super::ops::{AttrValue, Attrs, Op};
use super::ty::{FunctionType, Name, TensorType, Type};
use crate::base::{Code, Diagnostic, Span, Tensor};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Module {
    /// Their names are unique.
    pub defs: Vec<Def>,
    pub types: Vec<DataType>,
}

#[derive(Clone)]
pub struct Def {
    pub name: Name,
    /// Its last node is the function.
    pub graph: Graph,
    pub span: Span,
}

#[derive(Clone, PartialEq)]
pub struct DataType {
    pub name: Name,
    pub params: Vec<Name>,
    /// Each with the types of its fields.
    pub constructors: Vec<(Name, Vec<Type>)>,
}

/// A node's position in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u32);

#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
}

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    /// A variable's and a function's are declared. Inference fills in the rest.
    pub ty: Type,
    pub span: Span,
}

#[derive(Clone)]
#[rustfmt::skip]
pub enum Kind {
    /// Bound by one function, let or pattern. A let's comes after its value, unless that is a function.
    Var { name: Name, device: Option<Arc<Device>> },
    Global(Name),
    Constant(Arc<Constant>),
    Op { op: Op, args: Vec<Id>, attrs: Attrs },
    Call { callee: Id, args: Vec<Id> },
    Construct { name: Name, args: Vec<Id> },
    Tuple(Vec<Id>),
    Field(Id, usize),
    /// Build one with [`Graph::on_device`].
    OnDevice(Id, Placement),
    Copy { value: Id, from: Arc<Device>, to: Arc<Device> },
    NewRef(Id),
    ReadRef(Id),
    WriteRef { cell: Id, value: Id },
    If { condition: Id, then: Id, otherwise: Id },
    /// Each variable with its value, in order.
    Let { bindings: Vec<(Id, Id)>, body: Id },
    Function(Box<Function>),
    Match { value: Id, clauses: Vec<(Pattern, Id)>, is_partial: bool },
}

pub enum Constant {
    Known(Tensor),
    /// `meta[relay.Constant][index]` in a dump that has no metadata.
    Opaque {
        index: usize,
        ty: TensorType,
    },
}

#[derive(Clone, PartialEq)]
pub struct Placement {
    pub device: Arc<Device>,
    /// Whether the operand must be computed on the device.
    pub constrains_body: bool,
    /// Whether the result must stay there, so that no copy may follow.
    pub is_fixed: bool,
}

#[derive(Clone)]
pub struct Function {
    pub params: Vec<Id>,
    pub body: Id,
    pub attrs: Vec<(Name, AttrValue)>,
    /// Where the result is.
    pub device: Option<Arc<Device>>,
}

#[derive(Clone)]
pub enum Pattern {
    Any,
    Var(Id),
    Tuple(Vec<Pattern>),
    Constructor(Name, Vec<Pattern>, Span),
}

/// The type of a node that has not been inferred.
pub const UNTYPED: Type = Type::Unknown(u32::MAX);

impl Module {
    pub fn def(&self, name: &str) -> Option<&Def> {
        self.defs.iter().find(|def| *def.name == *name)
    }
}

impl Def {
    /// The functions that it names, perhaps with repeats.
    pub fn globals(&self) -> impl Iterator<Item = &Name> {
        self.graph.nodes.iter().filter_map(|node| if let Kind::Global(name) = &node.kind { Some(name) } else { None })
    }

    pub fn function(&self) -> Option<&Function> {
        self.graph[self.graph.root()].as_function()
    }
}

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Placement {
    pub fn fixed(device: Arc<Device>) -> Placement {
        Placement { device, constrains_body: true, is_fixed: true }
    }
}

impl Function {
    /// Whether the attribute is there and is not zero.
    pub fn flag(&self, key: &str) -> bool {
        self.attrs.iter().any(|(name, value)| {
            **name == *key && matches!(value, AttrValue::Int(1..) | AttrValue::Wide(1..) | AttrValue::Bool(true))
        })
    }

    /// Whether it is a group of fused operators, which passes do not look into.
    pub fn is_primitive(&self) -> bool {
        self.flag("Primitive")
    }
}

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

impl Node {
    pub fn as_function(&self) -> Option<&Function> {
        if let Kind::Function(function) = &self.kind { Some(function) } else { None }
    }

    pub fn function_type(&self) -> Option<&FunctionType> {
        if let Type::Function(ty) = &self.ty { Some(ty) } else { None }
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        match &self.kind {
            Kind::Constant(constant) => {
                if let Constant::Known(tensor) = &**constant {
                    Some(tensor)
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}

impl Kind {
    pub fn constant(tensor: Tensor) -> Kind {
        Kind::Constant(Arc::new(Constant::Known(tensor)))
    }

    pub fn var(name: impl Into<Name>) -> Kind {
        Kind::Var { name: name.into(), device: None }
    }

    /// Whether it is written where it is used, and costs nothing to compute.
    pub fn is_atom(&self) -> bool {
        matches!(self, Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_))
    }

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

    /// Replaces what [`Kind::operands`] gives.
    pub fn set_operands(&mut self, operands: Vec<Id>) {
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
    pub fn operands(&self) -> Vec<Id> {
        match self {
            Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_) => Vec::new(),
            Kind::Op { args, .. } | Kind::Construct { args, .. } | Kind::Tuple(args) => args.clone(),
            Kind::Call { callee, args } => args.iter().copied().chain([*callee]).collect(),
            Kind::Field(value, _)
            | Kind::OnDevice(value, _)
            | Kind::Copy { value, .. }
            | Kind::NewRef(value)
            | Kind::ReadRef(value) => vec![*value],
            Kind::WriteRef { cell, value } => vec![*cell, *value],
            Kind::If { condition, then, otherwise } => vec![*condition, *then, *otherwise],
            Kind::Let { bindings, body } => bindings.iter().map(|(_, value)| *value).chain([*body]).collect(),
            Kind::Function(function) => vec![function.body],
            Kind::Match { value, clauses, .. } => {
                [*value].into_iter().chain(clauses.iter().map(|(_, body)| *body)).collect()
            }
        }
    }
}

impl std::ops::Index<Id> for Graph {
    type Output = Node;
    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}

impl std::ops::IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

/// A value for each node of one graph.
#[derive(Clone)]
pub struct PerNode<T>(Vec<T>);

impl<T> std::ops::Index<Id> for PerNode<T> {
    type Output = T;
    fn index(&self, id: Id) -> &T {
        &self.0[id.index()]
    }
}

impl<T> std::ops::IndexMut<Id> for PerNode<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id.index()]
    }
}

impl Graph {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(Id)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn root(&self) -> Id {
        Id(self.nodes.len() as u32 - 1)
    }

    pub fn per_node<T: Clone>(&self, value: T) -> PerNode<T> {
        PerNode(vec![value; self.nodes.len()])
    }

    pub fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.root()
    }

    pub fn add(&mut self, kind: Kind, ty: Type, span: Span) -> Id {
        self.push(Node { kind, ty, span })
    }

    /// `body` under `bindings`, as one flat let.
    pub fn add_let(&mut self, bindings: Vec<(Id, Id)>, body: Id, span: Span) -> Id {
        if bindings.is_empty() { body } else { self.add(Kind::Let { bindings, body }, self[body].ty.clone(), span) }
    }

    /// What is under any `on_device` around `id`.
    pub fn unplaced(&self, mut id: Id) -> Id {
        while let Kind::OnDevice(body, _) = self[id].kind {
            id = body;
        }
        id
    }

    /// `on_device(body)`. Every pass makes its annotations here, so none nests two.
    ///
    /// A variable, a global or a function is not wrapped, since its binding gives its device.
    pub fn on_device(&mut self, mut body: Id, mut placement: Placement, span: Span) -> Result<Id, Diagnostic> {
        if placement.device.is_unconstrained()
            || matches!(self[body].kind, Kind::Var { .. } | Kind::Global(_) | Kind::Function(_))
        {
            return Ok(body);
        }
        while let Kind::OnDevice(inner_body, inner) = &self[body].kind {
            let is_fixed = placement.is_fixed || inner.is_fixed;
            let device = match placement.device.join(&inner.device) {
                Some(joined) => Arc::new(joined),
                None if is_fixed => return Err(conflict((&placement.device, span), (&inner.device, self[body].span))),
                None => placement.device,
            };
            placement =
                Placement { device, is_fixed, constrains_body: placement.constrains_body || inner.constrains_body };
            body = *inner_body;
        }
        Ok(self.add(Kind::OnDevice(body, placement), self[body].ty.clone(), span))
    }

    /// Adds a node whose operands may have changed, and merges an `on_device` that is now around another.
    pub fn push_merging(&mut self, node: Node) -> Result<Id, Diagnostic> {
        match node.kind {
            Kind::OnDevice(body, placement) if self.unplaced(body) != body => {
                self.on_device(body, placement, node.span)
            }
            _ => Ok(self.push(node)),
        }
    }

    /// [`Graph::push_merging`] for what `id` of `old` has become. A pair of annotations that the user wrote is kept.
    pub fn push_from(&mut self, old: &Graph, id: Id, node: Node) -> Result<Id, Diagnostic> {
        match old[id].kind {
            Kind::OnDevice(body, _) if old.unplaced(body) != body => Ok(self.push(node)),
            _ => self.push_merging(node),
        }
    }

    /// How many times each node is an operand.
    pub fn use_counts(&self) -> PerNode<u32> {
        let mut counts = self.per_node(0);
        self.nodes.iter().flat_map(|node| node.kind.operands()).for_each(|operand| counts[operand] += 1);
        counts
    }

    /// The value of each variable that a let binds.
    pub fn let_values(&self) -> PerNode<Option<Id>> {
        let mut values = self.per_node(None);
        for node in &self.nodes {
            if let Kind::Let { bindings, .. } = &node.kind {
                bindings.iter().for_each(|&(var, value)| values[var] = Some(value));
            }
        }
        values
    }

    /// A new graph, in which `replace` says what each node becomes. It is given the graph so far, what
    /// the earlier nodes became, the node's old identity, and the node with its operands replaced.
    pub fn rebuild<E>(
        &self,
        mut replace: impl FnMut(&mut Graph, &PerNode<Id>, Id, Node) -> Result<Id, E>,
    ) -> Result<Graph, E> {
        let (mut new, mut became) = (Graph { nodes: Vec::with_capacity(self.nodes.len()) }, self.per_node(Id(0)));
        for id in self.ids() {
            let mut node = self[id].clone();
            node.kind.for_each_id(|operand| *operand = became[*operand]);
            became[id] = replace(&mut new, &became, id, node)?;
        }
        Ok(new.tidied(became[self.root()]))
    }

    /// The nodes that `root` needs, in the order that they are computed, with chains of lets joined.
    pub fn tidied(mut self, root: Id) -> Graph {
        self.join_lets(root);
        self.ordered(root)
    }

    /// The nodes that `root` needs, in the order that they are computed. They may be in any order before.
    pub fn ordered(mut self, root: Id) -> Graph {
        let mut moved: PerNode<Option<Id>> = self.per_node(None);
        let mut new = Graph { nodes: Vec::with_capacity(self.nodes.len()) };
        let mut stack = vec![(root, false)];
        while let Some((id, is_ready)) = stack.pop() {
            if moved[id].is_some() {
                continue;
            }
            if is_ready {
                let mut node = std::mem::replace(
                    &mut self[id],
                    Node { kind: Kind::Tuple(Vec::new()), ty: UNTYPED, span: Span::NONE },
                );
                node.kind.for_each_id(|operand| *operand = moved[*operand].unwrap_or(*operand));
                moved[id] = Some(new.push(node));
            } else {
                stack.push((id, true));
                let first = stack.len();
                self[id].kind.for_each_id(|operand| stack.push((*operand, false)));
                stack[first..].reverse();
            }
        }
        new
    }

    /// Moves into each let that `root` needs the bindings of a let that is its body and nothing else's.
    fn join_lets(&mut self, root: Id) {
        let mut counts = self.per_node(0u32);
        counts[root] = 1;
        for id in self.ids().rev() {
            if counts[id] > 0 {
                self[id].kind.for_each_id(|operand| counts[*operand] += 1);
            }
        }
        for id in self.ids().rev().filter(|&id| counts[id] > 0) {
            while let Kind::Let { body, .. } = self[id].kind
                && counts[body] == 1
                && matches!(self[body].kind, Kind::Let { .. })
                && let Kind::Let { bindings: inner, body: result } =
                    std::mem::replace(&mut self[body].kind, Kind::Tuple(Vec::new()))
                && let Kind::Let { bindings, body } = &mut self[id].kind
            {
                bindings.extend(inner);
                *body = result;
            }
        }
    }
}

/// The error for a value that must be on two devices, each given with the place that says so.
pub fn conflict(first: (&Device, Span), second: (&Device, Span)) -> Diagnostic {
    Diagnostic::error(
        Code::DeviceConflict,
        first.1.or(second.1),
        format!("one value must be on both {} and {}", first.0, second.0),
    )
    .here(format!("this needs {}", first.0))
    .label(second.1, format!("this needs {}", second.0))
    .help("put a `device_copy` between them, or leave one `on_device` without `constrain_result`")
}
