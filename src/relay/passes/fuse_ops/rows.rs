//! Joins the groups that go along the same rows, such as those of a norm that is written out, or of an attention.
//!
//! The lowering can then keep what passes between them out of main memory. Any group is right, so this only guesses.

use super::Groups;
use crate::relay::ir::*;
use crate::relay::ops::matmul::Matmul;
use crate::relay::ops::norm::Norm;
use crate::relay::ops::{self, Pattern};

/// What an operator, or the most telling one of a group, means for rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// It can be part of a group that goes along rows.
    Neutral,
    /// It combines the elements of each row.
    Row,
    /// It needs loops of its own.
    Apart,
}

/// Whether the node gives a tensor of known sizes another shape.
pub(super) fn is_view(node: &Node) -> bool {
    let is_known = node.ty.as_tensor().is_some_and(|tensor| tensor.sizes().is_some());
    matches!(&node.kind, Kind::Op { op, args, .. } if op.is_reshape() && args.len() == 1 && is_known)
}

fn role(graph: &Graph, id: Id, pattern: Option<Pattern>) -> Role {
    let Kind::Op { op, args, attrs } = &graph[id].kind else {
        return if pattern == Some(Pattern::Elementwise) { Role::Neutral } else { Role::Apart };
    };
    let types = graph.types_of(args);
    let (call, rank) =
        (ops::call::Call::new(*op, &types, attrs), types.first().and_then(|ty| Some(ty.as_tensor()?.shape.len())));
    let along_rows = |axes: Option<Vec<usize>>| match axes.zip(rank) {
        Some((axes, rank)) if axes.first().is_some_and(|&first| first > 0 && first + axes.len() == rank) => Role::Row,
        _ => Role::Apart,
    };
    match op.kind() {
        _ if pattern.is_none() => Role::Apart,
        ops::Kind::Norm(member @ (Norm::Softmax | Norm::LogSoftmax | Norm::Layer | Norm::L2)) => {
            along_rows(member.axes(&call).ok())
        }
        ops::Kind::Reduce(member) => along_rows(member.axes(&call).ok()),
        ops::Kind::Matmul(Matmul::Batched) => Role::Neutral,
        _ if op.pattern() <= Pattern::Injective && graph[id].ty.as_tensor().is_some() => Role::Neutral,
        _ => Role::Apart,
    }
}

impl Groups<'_> {
    pub(super) fn join_rows(&mut self) {
        let graph = self.graph;
        let (mut own, mut roles) = (graph.per_node(Role::Apart), graph.per_node(Role::Neutral));
        for id in graph.ids() {
            own[id] = role(graph, id, self.patterns[id]);
            // A group may start from a field of a tuple, such as a batch norm's, but no group can give one.
            let is_field = matches!(graph[id].kind, Kind::Field(..)) && self.patterns[id].is_some();
            let leader = self.leader(id);
            roles[leader] = roles[leader].max(if is_field && leader != id { Role::Neutral } else { own[id] });
        }
        // The second time, what feeds a group learns that it has come to go along rows.
        for source in graph.ids().chain(graph.ids()) {
            if self.leaders[source] != source || roles[source] == Role::Apart {
                continue;
            }
            let Some((passed, sink, _)) = self.paths(source, |user, _| own[user] != Role::Apart) else { continue };
            let joined = passed.iter().chain([&sink]).map(|&id| roles[self.leader(id)]).max();
            if let Some(target) = joined.filter(|&role| role == Role::Row).and_then(|_| self.join(&passed, sink)) {
                roles[target] = Role::Row;
            }
        }
    }
}
