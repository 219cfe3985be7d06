//! CombineParallelConv2D, CombineParallelDense and CombineParallelBatchMatmul: calls that share their data become one.
//!
//! The elementwise operators that every branch applies next are combined too, and then the result is cut apart.

use super::KeptOps;
use super::build::{self, Applied, Builder, int, ints, text};
use crate::base::pass::{Pass, PassOver, options};
use crate::relay::ir::*;
use crate::relay::ops::broadcast::Broadcast;
use crate::relay::ops::layout::Layout;
use crate::relay::ops::{self, AttrValue, Pattern};
use crate::relay::schedule::Schedule;
use indexmap::IndexMap;

options! {
    pub struct Options {
        /// The fewest calls that are combined.
        min_num_branches: usize = "3",
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
    }
}

const DETAILS: &str = "The calls must have static shapes and the same attributes, and be in the same branch of the \
    program. Elementwise operators that follow every one of them are combined too. At most 64 calls become one.";

pub static COMBINE_PARALLEL_CONV2D: PassOver<Module, Options> = Pass {
    level: 4,
    details: DETAILS,
    changes_floats: true,
    ..Pass::new(
        "CombineParallelConv2D",
        "Makes one convolution of those that share their data.",
        |module, options, _| run(module, Combine::Conv2d, options.min_num_branches, &options.keep),
    )
};

options! {
    pub struct DenseOptions {
        /// The fewest calls that are combined.
        min_num_branches: usize = "3",
        /// Makes an `nn.batch_matmul` of layers with equal shapes, instead of one wider layer.
        to_batch: bool = "True",
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
    }
}

pub static COMBINE_PARALLEL_DENSE: PassOver<Module, DenseOptions> = Pass {
    level: 4,
    details: DETAILS,
    changes_floats: true,
    ..Pass::new(
        "CombineParallelDense",
        "Makes one product of the dense layers that share their data.",
        |module, options, _| {
            let how = if options.to_batch { Combine::DenseToBatch } else { Combine::Dense };
            run(module, how, options.min_num_branches, &options.keep);
        },
    )
};

pub static COMBINE_PARALLEL_BATCH_MATMUL: PassOver<Module, Options> = Pass {
    level: 4,
    details: DETAILS,
    changes_floats: true,
    ..Pass::new(
        "CombineParallelBatchMatmul",
        "Makes one `nn.batch_matmul` of those that share their first operand.",
        |module, options, _| run(module, Combine::BatchMatmul, options.min_num_branches, &options.keep),
    )
};

/// The most calls that become one. Its kernel takes a tensor from each, for the weight and for every later operand.
const MAX_BRANCHES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combine {
    Conv2d,
    /// Into a wider dense layer.
    Dense,
    /// Into a batch of products.
    DenseToBatch,
    BatchMatmul,
}

impl Combine {
    fn op(self) -> &'static str {
        match self {
            Combine::Conv2d => "nn.conv2d",
            Combine::Dense | Combine::DenseToBatch => "nn.dense",
            Combine::BatchMatmul => "nn.batch_matmul",
        }
    }

    /// The axis of the outputs in the weight, and how many axes follow it in the result.
    fn axes(self, call: &Applied) -> Option<(usize, usize)> {
        let position =
            |layout: &str, name: char| Layout::parse(layout).filter(|layout| layout.axes.len() == 4)?.position(name);
        match self {
            Combine::Conv2d if call.attrs.int("groups") > 1 => None,
            Combine::Conv2d => {
                Some((position(call.attrs.str("kernel_layout"), 'O')?, 3 - position(call.out_layout(), 'C')?))
            }
            Combine::Dense | Combine::DenseToBatch => Some((0, 0)),
            Combine::BatchMatmul => Some((if call.attrs.flag("transpose_b") { 1 } else { 2 }, 0)),
        }
    }

    /// What calls must have in common to be combined.
    fn signature(self, graph: &Graph, call: &Applied) -> Option<String> {
        let (data, weight) = (sizes(graph, call.args[0])?, graph[call.args[1]].ty.as_tensor()?);
        let (mut shape, (axis, _)) = (sizes(graph, call.args[1])?, self.axes(call)?);
        match self {
            Combine::DenseToBatch => (data.len() == 2).then_some(())?,
            _ => shape[axis] = 0,
        }
        let attrs: Vec<_> = call.attrs.printed().filter(|(name, _)| !matches!(*name, "channels" | "units")).collect();
        Some(format!("{shape:?} {} {attrs:?}", weight.dtype))
    }
}

fn sizes(graph: &Graph, id: Id) -> Option<Vec<usize>> {
    graph[id].ty.as_tensor()?.sizes().filter(|sizes| !sizes.contains(&0))
}

fn run(module: &mut Module, how: Combine, least: usize, keep: &KeptOps) {
    if keep.0.iter().any(|name| name == how.op()) {
        return;
    }
    build::edit(module, |old, free, build| {
        let Ok(schedule) = Schedule::of(old) else { return };
        let (uses, newest) = (old.use_counts(), newest_sources(old));
        let (mut groups, mut next) = (IndexMap::<_, Vec<Id>>::new(), old.per_node(None));
        for id in old.ids().filter(|&id| free[id]) {
            let Some(call) = Applied::of(&old[id]) else { continue };
            call.args.iter().filter(|&&arg| uses[arg] == 1).for_each(|&arg| next[arg] = Some(id));
            if let Some(signature) = (call.name() == how.op()).then(|| how.signature(old, &call)).flatten() {
                let group = groups.entry((call.args[0], schedule.home[id], signature)).or_default();
                if group.first().is_none_or(|&first| newest[call.args[1]] < Some(first)) {
                    group.push(id);
                }
            }
        }
        let batches = groups.values().flat_map(|calls| calls.chunks(MAX_BRANCHES.max(least)));
        for calls in batches.filter(|calls| calls.len() >= least.max(2)) {
            build.span = old[calls[0]].span;
            let is_ready = &|id: Id| newest[id] < Some(calls[0]);
            Branches { old, build, how, is_ready, ends: calls.to_vec() }.combine(&next);
        }
    });
}

/// For each node, the last that it needs which is neither a constant nor made by a light operator. What has
/// only sources ahead of a call can be computed ahead of it too.
fn newest_sources(graph: &Graph) -> PerNode<Option<Id>> {
    let mut newest = graph.per_node(None);
    for id in graph.ids() {
        newest[id] = match &graph[id].kind {
            Kind::Op { op, .. } if op.pattern() >= Pattern::Anchor => Some(id),
            kind @ (Kind::Op { .. } | Kind::Tuple(_) | Kind::Field(..) | Kind::Constant(_)) => {
                kind.operands().into_iter().filter_map(|operand| newest[operand]).max()
            }
            _ => Some(id),
        };
    }
    newest
}

struct Branches<'b, 'g> {
    old: &'b Graph,
    build: &'b mut Builder<'g>,
    how: Combine,
    /// Whether a value can be computed ahead of every branch.
    is_ready: &'b dyn Fn(Id) -> bool,
    /// The last node of each branch that has been combined.
    ends: Vec<Id>,
}

impl Branches<'_, '_> {
    /// `next` has the only user of each node.
    fn combine(&mut self, next: &PerNode<Option<Id>>) -> Option<()> {
        let first = Applied::of(&self.old[self.ends[0]])?;
        let (axis, after) = self.how.axes(&first)?;
        let weights: Vec<Id> = self.ends.iter().map(|&id| self.old[id].kind.operands()[1]).collect();
        let widths: Vec<usize> = weights.iter().map(|&id| Some(sizes(self.old, id)?[axis])).collect::<Option<_>>()?;
        let mut combined = if self.how == Combine::DenseToBatch {
            let args = [self.join("stack", vec![first.args[0]; weights.len()], 0)?, self.join("stack", weights, 0)?];
            let attrs = [("out_dtype", first.attrs.get("out_dtype").clone()), ("transpose_b", AttrValue::Bool(true))];
            self.build.call("nn.batch_matmul", &args, &attrs)?
        } else {
            let (weight, total) = (self.join("concatenate", weights, axis as i64)?, int(widths.iter().sum()));
            let changes = match self.how {
                Combine::Conv2d => vec![("channels", total)],
                Combine::Dense => vec![("units", total)],
                _ => Vec::new(),
            };
            self.build.changed(first.name(), &first, &[first.args[0], weight], &changes)?
        };
        while let Some(users) = self.ends.iter().map(|&end| next[end]).collect::<Option<Vec<Id>>>()
            && let Some(longer) = self.follow(combined, &users, &widths, after)
        {
            (combined, self.ends) = (longer, users);
        }
        let parts = self.cut(combined, &widths, after)?;
        let graph = &mut *self.build.graph;
        parts.iter().zip(&self.ends).all(|(&part, &end)| graph[part].ty == graph[end].ty).then_some(())?;
        parts.into_iter().zip(&self.ends).for_each(|(part, &end)| graph[end].kind = graph[part].kind.clone());
        Some(())
    }

    fn join(&mut self, op: &str, parts: Vec<Id>, axis: i64) -> Option<Id> {
        let tuple = self.build.tuple(parts);
        self.build.call(op, &[tuple], &[("axis", AttrValue::Int(axis))])
    }

    /// Applies to `combined` what `users` do to the ends of the branches, if they all do the same.
    fn follow(&mut self, combined: Id, users: &[Id], widths: &[usize], after: usize) -> Option<Id> {
        let calls: Vec<Applied> = users.iter().map(|&user| Applied::of(&self.old[user])).collect::<Option<_>>()?;
        let first = &calls[0];
        let is_pointwise = match first.op.kind() {
            ops::Kind::Broadcast(member) => !matches!(member, Broadcast::BiasAdd | Broadcast::Prelu),
            kind => matches!(kind, ops::Kind::Elementwise(_)) && first.op.pattern() == Pattern::Elementwise,
        };
        let own = first.args.iter().position(|&arg| arg == self.ends[0])?;
        let is_alike =
            |(call, end): (&Applied, &Id)| call.op == first.op && call.attrs == first.attrs && call.args[own] == *end;
        (is_pointwise && calls.iter().zip(&self.ends).all(is_alike)).then_some(())?;
        let operand = |position: usize| match position == own {
            true => Some(combined),
            false => self.join_operands(calls.iter().map(|call| call.args[position]).collect(), widths, after),
        };
        let args: Vec<Id> = (0..first.args.len()).map(operand).collect::<Option<_>>()?;
        self.build.apply(first.op, &args, first.attrs.clone())
    }

    /// One operand that is broadcast against the combined result as `parts` are against the branches.
    fn join_operands(&mut self, mut parts: Vec<Id>, widths: &[usize], after: usize) -> Option<Id> {
        parts.iter().all(|&part| (self.is_ready)(part)).then_some(())?;
        let mut axis = 0;
        for (part, &width) in parts.iter_mut().zip(widths) {
            let mut shape = sizes(self.old, *part)?;
            if self.how == Combine::DenseToBatch {
                if let added @ 1.. = 2usize.checked_sub(shape.len())? {
                    *part =
                        self.build.call("expand_dims", &[*part], &[("axis", int(0)), ("num_newaxis", int(added))])?;
                }
                continue;
            }
            if self.how == Combine::Dense && shape.is_empty() {
                (*part, shape) = (self.build.call("expand_dims", &[*part], &[("axis", AttrValue::Int(-1))])?, vec![1]);
            }
            axis = shape.len().checked_sub(after + 1)?;
            if shape[axis] != width {
                (self.how == Combine::Dense && shape[axis] == 1).then_some(())?;
                *part = self.build.call("repeat", &[*part], &[("repeats", int(width)), ("axis", int(axis))])?;
            }
        }
        match self.how {
            Combine::DenseToBatch => self.join("stack", parts, 0),
            Combine::BatchMatmul => self.join("concatenate", parts, -1),
            _ => self.join("concatenate", parts, axis as i64),
        }
    }

    /// The result of each branch.
    fn cut(&mut self, combined: Id, widths: &[usize], after: usize) -> Option<Vec<Id>> {
        if self.how == Combine::DenseToBatch {
            let parts = self.build.call("split", &[combined], &[("indices_or_sections", int(widths.len()))])?;
            let part = |index: usize| {
                let field = self.build.field(parts, index)?;
                self.build.call("squeeze", &[field], &[("axis", ints([0]))])
            };
            return (0..widths.len()).map(part).collect();
        }
        let (before, mut start) = (self.build.tensor(combined)?.shape.len() - after - 1, 0);
        let bounds = |rest: i64, last: usize| ints(std::iter::repeat_n(rest, before).chain([last as i64]));
        let part = |&width: &usize| {
            let (begin, end) = (("begin", bounds(0, start)), ("end", bounds(-1, width)));
            start += width;
            self.build.call(
                "strided_slice",
                &[combined],
                &[begin, end, ("strides", bounds(1, 1)), ("slice_mode", text("size"))],
            )
        };
        widths.iter().map(part).collect()
    }
}
