//! The list of a definition's nodes, and the ways to add to it and rebuild it.

use super::{Function, Kind, Node, Placement, UNTYPED};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::relay::device::Device;
use crate::relay::ops::vm::VmOp;
use crate::relay::ops::{AttrValue, Op};
use crate::relay::ty::{TensorType, Type};
use std::convert::Infallible;
use std::sync::Arc;

/// A node's position in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u32);

#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
}

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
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

    pub fn add_constant(&mut self, tensor: Tensor, span: Span) -> Id {
        let ty = TensorType::of(&tensor).into();
        self.add(Kind::constant(tensor), ty, span)
    }

    pub fn types_of(&self, ids: &[Id]) -> Vec<Type> {
        ids.iter().map(|&id| self[id].ty.clone()).collect()
    }

    /// An untyped call, with attributes that irc itself has chosen.
    pub fn add_call(&mut self, op: Op, args: &[Id], attrs: &[(&str, AttrValue)], span: Span) -> Id {
        let attrs = op.attrs(attrs).unwrap_or_else(|error| panic!("{}", error.message));
        self.add(Kind::Op { op, args: args.to_vec(), attrs }, UNTYPED, span)
    }

    pub fn add_vm_call(&mut self, member: VmOp, args: &[Id], attrs: &[(&str, AttrValue)], span: Span) -> Id {
        self.add_call(member.op(), args, attrs, span)
    }

    /// An `int64` constant: a vector, or else the one size as a scalar.
    pub fn add_sizes(&mut self, sizes: &[usize], is_vector: bool, span: Span) -> Id {
        let (shape, values) =
            (Vec::from_iter(is_vector.then_some(sizes.len())), sizes.iter().map(|&size| size as i128));
        let tensor = Tensor::from_scalars(DType::INT64, shape, values.map(Scalar::Int)).expect("a shape is small");
        self.add_constant(tensor, span)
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

    /// [`Graph::on_device`] for a pass that only moves values. Where merging would forbid a copy that the two
    /// annotations allow, a let keeps them apart.
    pub fn on_device_loosely(&mut self, mut body: Id, placement: Placement, span: Span) -> Result<Id, Diagnostic> {
        if let Kind::OnDevice(value, inner) = &self[body].kind {
            let agree = placement.device.join(&inner.device).is_some();
            if self[*value].is_annotation() || inner.is_fixed != placement.is_fixed && inner.is_fixed == agree {
                let var = self.add(Kind::var("placed"), self[body].ty.clone(), self[body].span);
                body = self.add_let(vec![(var, body)], var, span);
            }
        }
        self.on_device(body, placement, span)
    }

    /// Adds a node whose operands may have changed, and merges an `on_device` that is now around another.
    pub fn push_merging(&mut self, node: Node) -> Result<Id, Diagnostic> {
        match node.kind {
            Kind::OnDevice(body, placement) if self[body].is_annotation() => self.on_device(body, placement, node.span),
            _ => Ok(self.push(node)),
        }
    }

    /// Adds what `id` of `old` has become, with [`Graph::on_device_loosely`] if an annotation has come to be around
    /// another. A pair that the user wrote is kept.
    pub fn push_from(&mut self, old: &Graph, id: Id, node: Node) -> Result<Id, Diagnostic> {
        match (&old[id].kind, &node.kind) {
            (Kind::OnDevice(was, _), Kind::OnDevice(body, placement))
                if !old[*was].is_annotation() && self[*body].is_annotation() =>
            {
                self.on_device_loosely(*body, placement.clone(), node.span)
            }
            _ => Ok(self.push(node)),
        }
    }

    /// How many times each node is an operand.
    pub fn use_counts(&self) -> PerNode<u32> {
        let mut counts = self.per_node(0);
        self.nodes.iter().flat_map(|node| node.kind.operands()).for_each(|operand| counts[operand] += 1);
        counts
    }

    /// Whether each node is inside a primitive function, and nowhere else.
    pub fn inside_primitives(&self) -> PerNode<bool> {
        let mut inside = self.per_node(true);
        inside[self.root()] = false;
        for id in self.ids().rev() {
            if !inside[id] && !self[id].as_function().is_some_and(Function::is_primitive) {
                self[id].kind.ids().into_iter().for_each(|operand| inside[operand] = false);
            }
        }
        inside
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

    /// [`Graph::rebuild`] for a change that cannot fail.
    pub fn map(&self, mut replace: impl FnMut(&mut Graph, &PerNode<Id>, Id, Node) -> Id) -> Graph {
        let Ok(graph) = self.rebuild(|new, became, id, node| Ok::<_, Infallible>(replace(new, became, id, node)));
        graph
    }

    /// The nodes that `root` needs, in the order that they are computed, with chains of lets joined.
    pub fn tidied(mut self, root: Id) -> Graph {
        self.join_lets(root);
        self.ordered(root)
    }

    /// The nodes that `root` needs, in the order that they are computed. They may be in any order before.
    pub fn ordered(mut self, root: Id) -> Graph {
        let mut moved: PerNode<Option<Id>> = self.per_node(None);
        let (mut order, mut stack) = (Vec::with_capacity(self.nodes.len()), vec![(root, false)]);
        while let Some((id, is_ready)) = stack.pop() {
            if moved[id].is_some() {
                continue;
            }
            if is_ready {
                self[id].kind.for_each_id(|operand| *operand = moved[*operand].unwrap_or(*operand));
                moved[id] = Some(Id(order.len() as u32));
                order.push(id);
            } else {
                stack.push((id, true));
                let first = stack.len();
                self[id].kind.for_each_id(|operand| stack.push((*operand, false)));
                stack[first..].reverse();
            }
        }
        // Most passes keep the order, and then no node need move.
        if order.iter().copied().eq(self.ids()) {
            return self;
        }
        let hole = || Node { kind: Kind::Tuple(Vec::new()), ty: UNTYPED, span: Span::NONE };
        Graph { nodes: order.into_iter().map(|id| std::mem::replace(&mut self[id], hole())).collect() }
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
