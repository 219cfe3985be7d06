//! What the passes that rewrite calls to operators share.

use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span, Tensor};
use crate::relay::device::Device;
use crate::relay::effects::Effects;
use crate::relay::ir::*;
pub use crate::relay::ops::recipe::{int, ints, text};
use crate::relay::ops::{AttrValue, Attrs, Op};
use crate::relay::ty::{TensorType, Type};
use std::sync::Arc;

/// Adds nodes with their types. A call that would not be well typed gives `None`, so a rewrite that
/// does not fit is dropped with `?`, and what it had added is tidied away.
pub struct Builder<'g> {
    pub graph: &'g mut Graph,
    /// That of the node which is being replaced.
    pub span: Span,
}

/// A call to an operator.
#[derive(Clone)]
pub struct Applied {
    pub op: Op,
    pub args: Vec<Id>,
    pub attrs: Attrs,
}

impl Applied {
    pub fn of(node: &Node) -> Option<Applied> {
        let Kind::Op { op, args, attrs } = &node.kind else { return None };
        Some(Applied { op: *op, args: args.clone(), attrs: attrs.clone() })
    }

    pub fn name(&self) -> &'static str {
        self.op.name()
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        names.iter().any(|name| name == self.name())
    }

    /// The layout of a convolution's result.
    pub fn out_layout(&self) -> &str {
        Some(self.attrs.str("out_layout")).filter(|own| !own.is_empty()).unwrap_or(self.attrs.str("data_layout"))
    }
}

impl From<Applied> for Kind {
    fn from(Applied { op, args, attrs }: Applied) -> Kind {
        Kind::Op { op, args, attrs }
    }
}

impl Builder<'_> {
    pub fn tensor(&self, id: Id) -> Option<TensorType> {
        self.graph[id].ty.as_tensor().cloned()
    }

    pub fn apply(&mut self, op: Op, args: &[Id], attrs: Attrs) -> Option<Id> {
        let ty = op.infer(&self.graph.types_of(args), &attrs).ok()?;
        Some(self.graph.add(Kind::Op { op, args: args.to_vec(), attrs }, ty, self.span))
    }

    pub fn call(&mut self, name: &str, args: &[Id], attrs: &[(&str, AttrValue)]) -> Option<Id> {
        let op = Op::named(name)?;
        self.apply(op, args, op.attrs(attrs).ok()?)
    }

    /// A call to `name` that has the attributes of `like`, but for `changes`.
    pub fn changed(&mut self, name: &str, like: &Applied, args: &[Id], changes: &[(&str, AttrValue)]) -> Option<Id> {
        self.call(name, args, &like.attrs.changed(changes))
    }

    pub fn tuple(&mut self, fields: Vec<Id>) -> Id {
        let ty = Type::Tuple(fields.iter().map(|&field| self.graph[field].ty.clone()).collect());
        self.graph.add(Kind::Tuple(fields), ty, self.span)
    }

    pub fn field(&mut self, tuple: Id, index: usize) -> Option<Id> {
        let Type::Tuple(fields) = &self.graph[tuple].ty else { return None };
        Some(self.graph.add(Kind::Field(tuple, index), fields.get(index)?.clone(), self.span))
    }

    pub fn constant(&mut self, tensor: Tensor) -> Id {
        self.graph.add_constant(tensor, self.span)
    }

    pub fn binary(&mut self, name: &str, a: Id, b: Id) -> Option<Id> {
        self.call(name, &[a, b], &[])
    }

    pub fn scalar(&mut self, value: f64, dtype: DType) -> Option<Id> {
        let tensor = Tensor::from_scalars(dtype, Vec::new(), [scalar::cast(Scalar::Float(value), dtype)]).ok()?;
        Some(self.constant(tensor))
    }

    /// A vector, made to broadcast along `axis` of a tensor with `rank` dimensions.
    pub fn along(&mut self, vector: Id, axis: usize, rank: usize) -> Option<Id> {
        match rank.checked_sub(axis + 1)? {
            0 => Some(vector),
            after => self.call("expand_dims", &[vector], &[("axis", int(1)), ("num_newaxis", int(after))]),
        }
    }
}

/// The nodes that an optimisation may change: those with no effect, outside fused groups.
pub fn changeable(graph: &Graph, effects: &Effects) -> PerNode<bool> {
    let (mut free, inside) = (effects.in_graph(graph), graph.inside_primitives());
    graph.ids().for_each(|id| free[id] = !free[id] && !inside[id]);
    free
}

/// Replaces each graph with what `change` makes of it and of its [`changeable`] nodes.
pub fn optimize(module: &mut Module, change: impl Fn(&Graph, &PerNode<bool>) -> Graph + Sync) {
    let effects = Effects::of(module);
    let Ok(()) =
        super::each_graph(module, |_, old| Ok::<_, std::convert::Infallible>(change(old, &changeable(old, &effects))));
}

/// For each node, the device that the nearest annotation, copy or function around it asks for.
pub fn nearest_devices(graph: &Graph) -> PerNode<Option<Arc<Device>>> {
    let mut devices = graph.per_node(None);
    for id in graph.ids().rev() {
        let own = match &graph[id].kind {
            Kind::OnDevice(_, Placement { device, .. }) | Kind::Copy { from: device, .. } => Some(device.clone()),
            Kind::Function(function) => function.device.clone(),
            _ => None,
        };
        let inner = own.or_else(|| devices[id].clone());
        graph[id].kind.operands().into_iter().for_each(|operand| devices[operand].clone_from(&inner));
    }
    devices
}

/// Lets `change` edit a copy of each graph in place, where a node may come to use later ones.
/// It is given the graph as it was, and which of its nodes are changeable.
pub fn edit(module: &mut Module, change: impl Fn(&Graph, &PerNode<bool>, &mut Builder) + Sync) {
    optimize(module, |old, free| {
        let mut graph = old.clone();
        change(old, free, &mut Builder { graph: &mut graph, span: old[old.root()].span });
        with_position_types(graph.ordered(old.root()))
    });
}

/// Offers `rule` each changeable call to an operator outside `keep`, with its operands already rewritten.
/// A call that gives a tuple is offered again for each field that is taken from it, with the field's number.
pub fn rewrite(
    module: &mut Module,
    keep: &[String],
    rule: impl Fn(&mut Builder, &Applied, Option<usize>) -> Option<Id> + Sync,
) {
    optimize(module, |old, free| {
        replacing(old, |build, _, id, node| {
            let (call, field) = match node.kind {
                Kind::Field(tuple, index) => (Applied::of(&build.graph[tuple])?, Some(index)),
                _ => (Applied::of(node)?, None),
            };
            (free[id] && !call.is_among(keep)).then(|| rule(build, &call, field))?
        })
    });
}

/// [`Graph::rebuild`], in which a node stays unless `rule` gives another of the same type.
pub fn replacing(old: &Graph, mut rule: impl FnMut(&mut Builder, &PerNode<Id>, Id, &Node) -> Option<Id>) -> Graph {
    with_position_types(old.map(|graph, became, id, node| {
        let new = rule(&mut Builder { graph, span: node.span }, became, id, &node);
        // An annotation that came to the top could land directly inside another.
        let new = new.filter(|&new| graph[new].ty == node.ty && !graph[new].is_annotation());
        new.unwrap_or_else(|| graph.push(node))
    }))
}

/// Keeps the type of each `argmax` and `argmin`. It follows whether a size is spelled `4i64`, which a rewrite may change.
pub fn with_position_types(graph: Graph) -> Graph {
    let gives_positions =
        |node: &Node| matches!(node.kind, Kind::Op { op, .. } if matches!(op.name(), "argmax" | "argmin"));
    if !graph.nodes().iter().any(gives_positions) {
        return graph;
    }
    graph.map(|graph, _, _, node| {
        let mut build = Builder { graph, span: node.span };
        let typed = match &node.kind {
            Kind::Op { op, args, attrs } => build.apply(*op, args, attrs.clone()),
            Kind::Tuple(fields) => Some(build.tuple(fields.clone())),
            Kind::Field(tuple, index) => build.field(*tuple, *index),
            Kind::OnDevice(value, _) | Kind::Copy { value, .. } | Kind::Let { body: value, .. } => {
                Some(build.graph.push(Node { ty: build.graph[*value].ty.clone(), ..node.clone() }))
            }
            _ => None,
        };
        let kept = typed.and_then(|id| match (build.tensor(id), node.ty.as_tensor()) {
            (Some(new), Some(old)) if new.dtype != old.dtype => {
                build.call("cast", &[id], &[("dtype", text(old.dtype))])
            }
            _ => Some(id),
        });
        kept.unwrap_or_else(|| graph.push(node))
    })
}
