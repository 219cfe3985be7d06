//! FuseOps: puts every operator in a group, which becomes one kernel.
//!
//! A group has one result. So a node joins a later one only if all its uses lead there, and everything
//! on the way joins too. The operators' patterns decide whether that is allowed, as they do in TVM.

mod rows;

use crate::base::pass::{Level, Pass, PassOver, options};
use crate::base::{DType, Diagnostic};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::ops::{AttrValue, Pattern};
use crate::relay::ty::{Dim, FunctionType, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

options! {
    pub struct Options {
        /// At 0 each operator is a group of its own. -1 stands for the `-O` level.
        fuse_opt_level: Level = "-1",
        /// The most operators, tuples and scalars in one group.
        max_depth: usize = "256",
        /// Makes larger groups than TVM does, as the pipeline asks from `-O3`: a product takes the reshapes after it, and
        /// a softmax or a reduction along the last axis takes the operators and batched products around it.
        join_rows: bool = "False",
    }
}

pub static FUSE_OPS: PassOver<Module, Options> = Pass {
    aliases: &["OpFusion"],
    level: 1,
    details: "A group is a function with `Primitive=1` and one result. A convolution, a product of matrices or a pool \
        takes the elementwise operators after it, a reduction takes those before it, and operators that only move \
        elements join each other. Nothing is fused across a let, a branch, `on_device`, `device_copy` or \
        `annotation.stop_fusion`, which is removed. The `memory.*` and `vm.*` operators stay outside every group, and \
        so does taking a field from a tuple of more than 256. An operator such as `dyn.reshape` first becomes those \
        that compute its sizes, a `vm.sized`, and those that fill its result.",
    ..Pass::new("FuseOps", "Puts operators into groups that each become one kernel.", |module, options, diagnostics| {
        let max_size = if options.fuse_opt_level.0 == 0 { 1 } else { options.max_depth };
        diagnostics.extend(run(module, max_size, options.join_rows).err());
    })
};

/// A field of a wider tuple is taken outside every group, or each group that read one would be given them all.
const MAX_FIELDS: usize = 256;

/// A group has at most `max_size` nodes, so with 1 nothing is fused.
pub fn run(module: &mut Module, max_size: usize, joins_rows: bool) -> Result<(), Diagnostic> {
    super::expose_sizes::run(module)?;
    let effects = Effects::of(module);
    super::each_graph(module, |_, old| {
        let mut groups = Groups::new(old, max_size, joins_rows);
        for round in [Round::Epilogues, Round::Injective, Round::Tuples] {
            old.ids().for_each(|id| groups.try_to_join(id, round));
        }
        if joins_rows {
            groups.join_rows();
        }
        groups.write(&effects.in_graph(old), joins_rows)
    })
}

/// Anchors choose first, so that they get the elementwise operators after them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Epilogues,
    Injective,
    /// The fields of a tuple join it once it has joined its user.
    Tuples,
}

struct Groups<'g> {
    graph: &'g Graph,
    max_size: usize,
    /// `None` for what stays outside every group. The last node of a group with an anchor has `Anchor`.
    patterns: PerNode<Option<Pattern>>,
    /// The users of each node, with how they read it. `Opaque` if they need the whole value.
    users: PerNode<SmallVec<[(Id, Pattern); 2]>>,
    /// A later node of the same group, or the node itself if it is the last.
    leaders: PerNode<Id>,
    sizes: PerNode<usize>,
    /// Whether a search has found that its uses do not meet in time, which no later round changes.
    is_result: PerNode<bool>,
}

fn is_stop(node: &Node) -> bool {
    matches!(node.kind, Kind::Op { op, .. } if op.name() == "annotation.stop_fusion")
}

fn pattern(graph: &Graph, node: &Node) -> Option<Pattern> {
    let is_flat = |tuple: &Type| tuple.parts().all(|field| field.as_tensor().is_some());
    match &node.kind {
        Kind::Op { op, .. } if op.is_for_vm() || is_stop(node) => None,
        Kind::Op { op, .. } => Some(op.pattern()),
        Kind::Tuple(_) if is_flat(&node.ty) => Some(Pattern::Injective),
        Kind::Field(tuple, _) if graph[*tuple].ty.parts().nth(MAX_FIELDS).is_some() => None,
        Kind::Field(tuple, _) if is_flat(&graph[*tuple].ty) => Some(Pattern::Injective),
        // A scalar is written into the kernel if it has a literal.
        _ => node.as_tensor().and_then(|tensor| {
            let dtype = tensor.dtype();
            let has_literal = dtype == DType::BOOL
                || matches!(dtype, DType::INT32 | DType::INT64)
                || dtype.is_float() && dtype.bits >= 32;
            (tensor.shape().is_empty() && has_literal).then_some(Pattern::Elementwise)
        }),
    }
}

/// Whether `operand` of a broadcast is sure to have the shape of its result.
fn is_unstretched(graph: &Graph, user: &Node, operand: Id) -> bool {
    let shape = |ty: &Type| ty.as_tensor().map_or(Arc::default(), |tensor| tensor.shape.clone());
    let Kind::Op { op, args, .. } = &user.kind else { return false };
    let is_along_axis = matches!(op.name(), "nn.bias_add" | "nn.prelu");
    // A `?` may be a 1 that another operand stretches.
    let is_alone = |from_end: usize| {
        let is_one = |&other: &Id| shape(&graph[other].ty).iter().nth_back(from_end).is_none_or(|dim| *dim == 1.into());
        is_along_axis || args.len() > 1 && args.iter().filter(|&&other| other != operand).all(is_one)
    };
    let own = shape(&graph[operand].ty);
    own == shape(&user.ty) && own.iter().rev().enumerate().all(|(from_end, dim)| *dim != Dim::Any || is_alone(from_end))
}

impl<'g> Groups<'g> {
    fn new(graph: &'g Graph, max_size: usize, joins_rows: bool) -> Groups<'g> {
        let inside = graph.inside_primitives();
        let (mut patterns, mut users) = (graph.per_node(None), graph.per_node(SmallVec::new()));
        let mut leaders = graph.per_node(graph.root());
        for id in graph.ids() {
            (leaders[id], patterns[id]) = (id, pattern(graph, &graph[id]).filter(|_| !inside[id]));
            // A reshape leaves each element at its position, so an epilogue can go on through it.
            if joins_rows && patterns[id] == Some(Pattern::Injective) && rows::is_view(&graph[id]) {
                patterns[id] = Some(Pattern::Elementwise);
            }
            for operand in graph[id].kind.operands() {
                let how = match patterns[id] {
                    Some(Pattern::Broadcast) if is_unstretched(graph, &graph[id], operand) => Pattern::Elementwise,
                    how => how.unwrap_or(Pattern::Opaque),
                };
                users[operand].push((id, how));
            }
        }
        Groups { graph, max_size, patterns, users, leaders, sizes: graph.per_node(1), is_result: graph.per_node(false) }
    }

    fn leader(&mut self, mut id: Id) -> Id {
        while self.leaders[id] != id {
            self.leaders[id] = self.leaders[self.leaders[id]];
            id = self.leaders[id];
        }
        id
    }

    fn is_tuple(&self, id: Id) -> bool {
        matches!(self.graph[id].kind, Kind::Tuple(_))
    }

    /// The pattern of the group that `id` is in. Nothing joins a tuple that is a result.
    fn group_pattern(&mut self, id: Id) -> Pattern {
        let leader = self.leader(id);
        self.patterns[leader].filter(|_| !self.is_tuple(leader)).unwrap_or(Pattern::Opaque)
    }

    /// The nodes from `source` up to the first that all its uses lead to, then that one, and the least
    /// regular way in which any of them is read. The search ends at the size of a group.
    fn paths(&self, source: Id, may_pass: impl Fn(Id, Pattern) -> bool) -> Option<(Vec<Id>, Id, Pattern)> {
        let (mut passed, mut ahead, mut worst) = (Vec::new(), BTreeSet::new(), Pattern::Elementwise);
        let mut next = source;
        loop {
            passed.push(next);
            for &(user, how) in &self.users[next] {
                ahead.insert(user);
                worst = worst.max(how);
                if !may_pass(user, how) || passed.len() + ahead.len() > self.max_size {
                    return None;
                }
            }
            next = ahead.pop_first()?;
            if ahead.is_empty() {
                return Some((passed, next, worst));
            }
        }
    }

    fn try_to_join(&mut self, source: Id, round: Round) {
        use Pattern::*;
        // How it may be read, and the worst group that may lie on the way and at the end.
        let (reading, on_the_way, at_the_end) = match (self.patterns[source], round) {
            _ if self.leaders[source] != source || self.is_result[source] => return,
            (Some(Elementwise | Broadcast | Injective), Round::Tuples) if !self.is_tuple(source) => {
                (Injective, Injective, Injective)
            }
            (Some(Anchor), Round::Epilogues) => (Elementwise, Broadcast, Broadcast),
            (Some(Elementwise | Broadcast), _) => (Reduction, Injective, Anchor),
            (Some(Injective), Round::Injective) => (Injective, Injective, Injective),
            _ => return,
        };
        let Some((passed, sink, worst)) = self.paths(source, |_, how| how <= Reduction) else {
            self.is_result[source] = true;
            return;
        };
        if worst > reading
            || self.is_tuple(sink) != (round == Round::Tuples)
            || self.group_pattern(sink) > at_the_end
            || passed[1..].iter().any(|&id| self.group_pattern(id) > on_the_way)
        {
            return;
        }
        if let Some(target) = self.join(&passed, sink).filter(|_| self.patterns[source] == Some(Anchor)) {
            self.patterns[target] = Some(Anchor);
        }
    }

    /// Puts the groups of `passed` in that of `sink`, and gives its last node, unless it would be too large.
    fn join(&mut self, passed: &[Id], sink: Id) -> Option<Id> {
        let target = self.leader(sink);
        let joining: BTreeSet<Id> = passed.iter().map(|&id| self.leader(id)).filter(|&id| id != target).collect();
        let size = joining.iter().chain([&target]).map(|&leader| self.sizes[leader]).sum();
        (size <= self.max_size).then(|| {
            self.sizes[target] = size;
            joining.into_iter().for_each(|leader| self.leaders[leader] = target);
            target
        })
    }

    /// With `takes_views`, a reshape that is a group on its own is repeated in each that reads it, and so copies nothing.
    fn write(mut self, has_effect: &PerNode<bool>, takes_views: bool) -> Result<Graph, Diagnostic> {
        let old = self.graph;
        // By its last node, each group that has an operator.
        let mut kernels: FxHashMap<Id, Kernel> = FxHashMap::default();
        for id in old.ids() {
            if let (Kind::Op { op, .. }, Some(_)) = (&old[id].kind, self.patterns[id]) {
                kernels.entry(self.leader(id)).or_default().computes |= !op.is_reshape();
            }
        }
        let inside = old.inside_primitives();
        old.rebuild(|new, became, id, mut node| {
            let (leader, operands) = (self.leader(id), old[id].kind.operands());
            let Some(kernel) = kernels.get_mut(&leader) else {
                return if is_stop(&node) && !inside[id] { Ok(became[operands[0]]) } else { new.push_merging(node) };
            };
            let read = |operand: Id| match self.leader(operand) == leader {
                true => became[operand],
                false
                    if takes_views
                        && self.patterns[operand].is_some()
                        && self.sizes[operand] == 1
                        && rows::is_view(&old[operand]) =>
                {
                    let (mut view, source) = (old[operand].clone(), old[operand].kind.operands()[0]);
                    view.kind.set_operands([kernel.param(new, source, became[source])]);
                    new.push(view)
                }
                false => kernel.param(new, operand, became[operand]),
            };
            node.kind.set_operands(operands.into_iter().map(read));
            let body = new.push(node);
            Ok(if id == leader { std::mem::take(kernel).call(new, body, has_effect) } else { body })
        })
    }
}

#[derive(Default)]
struct Kernel {
    /// By its argument, each parameter and the old node that is passed for it.
    inputs: indexmap::IndexMap<Id, (Id, Id)>,
    /// Whether it does more than give its input another shape.
    computes: bool,
}

impl Kernel {
    fn param(&mut self, new: &mut Graph, old: Id, arg: Id) -> Id {
        let number = self.inputs.len();
        let add = || (new.add(Kind::var(format!("p{number}")), new[arg].ty.clone(), new[arg].span), old);
        self.inputs.entry(arg).or_insert_with(add).0
    }

    fn call(mut self, new: &mut Graph, body: Id, has_effect: &PerNode<bool>) -> Id {
        // Arguments are computed from left to right, and effects must keep their order.
        if self.inputs.values().filter(|(_, old)| has_effect[*old]).count() > 1 {
            self.inputs.sort_by_cached_key(|_, (_, old)| *old);
        }
        let (args, params): (Vec<Id>, Vec<Id>) = self.inputs.iter().map(|(&arg, &(param, _))| (arg, param)).unzip();
        let types = new.types_of(&params);
        let mut attrs = vec![("Primitive".into(), AttrValue::Int(1))];
        if !self.computes && types.iter().all(|ty| ty.as_tensor().is_some_and(|tensor| tensor.sizes().is_some())) {
            attrs.push(("relay.reshape_only".into(), AttrValue::Int(1)));
        }
        let (result, span) = (new[body].ty.clone(), new[body].span);
        let ty = FunctionType { type_params: Vec::new(), params: types, result: result.clone() };
        let function = Kind::Function(Box::new(Function { params, body, attrs, device: None }));
        let callee = new.add(function, Type::Function(Arc::new(ty)), span);
        new.add(Kind::Call { callee, args }, result, span)
    }
}
