//! How each operator works on an operand that is in a new layout.

use super::{Propagator, Transform, has_blocks};
use crate::relay::ir::*;
use crate::relay::ops::broadcast::Broadcast;
use crate::relay::ops::call::Call;
use crate::relay::ops::elementwise::Elementwise;
use crate::relay::ops::layout::Layout;
use crate::relay::ops::movement::{self, Slice};
use crate::relay::ops::reduce::Reduce;
use crate::relay::ops::{self, AttrValue};
use crate::relay::passes::build::{Applied, int, ints, text};
use crate::relay::passes::canonicalize::broadcast_bias;

/// A sinking transform goes `from` the new layout `to` the old one, which the users of its result still expect.
impl Transform {
    /// Where an axis of the old layout is in the new one, and the size of its block.
    fn place(&self, axis: usize) -> Option<(usize, i64)> {
        let name = self.to.axes.get(axis)?.name;
        Some((self.from.position(name)?, self.from.block(name).unwrap_or(1).into()))
    }

    /// Where some axes are in the new layout, if none of them is split.
    fn whole(&self, axes: &[usize]) -> Option<Vec<usize>> {
        axes.iter().map(|&axis| self.place(axis).filter(|(_, block)| *block == 1).map(|(place, _)| place)).collect()
    }
}

fn without(layout: &Layout, old: &Layout, axes: &[usize]) -> Layout {
    let is_left = |name: char| axes.iter().all(|&axis| old.axes[axis].name != name);
    Layout { axes: layout.axes.iter().copied().filter(|axis| is_left(axis.name)).collect() }
}

fn exact(size: i64, block: i64) -> Option<i64> {
    (size % block == 0).then(|| size / block)
}

impl Propagator<'_, '_> {
    fn sinking(&self, id: Id) -> Option<Transform> {
        let graph = &*self.build.graph;
        self.sinking.contains(&id).then(|| Transform::of(graph, &graph[id]))?.filter(|moved| !has_blocks(&moved.to))
    }

    /// `call` on operands in their new layout, if it can work there.
    pub(super) fn sink(&mut self, call: &Applied, node: &Node) -> Option<Id> {
        match call.op.kind() {
            ops::Kind::Broadcast(Broadcast::BiasAdd) => {
                self.sinking(call.args[0]).filter(|moved| has_blocks(&moved.from))?;
                let (op, bias) = (ops::Op::named("add")?, broadcast_bias(self.build, call)?);
                self.broadcast(&Applied { op, args: vec![call.args[0], bias], attrs: op.attrs(&[]).ok()? }, node)
            }
            ops::Kind::Broadcast(member) if member != Broadcast::Prelu => self.broadcast(call, node),
            _ if call.name() == "concatenate" => self.concatenate(call),
            _ if call.name() == "layout_transform" => {
                let own = Transform::of(self.build.graph, node)?;
                self.convert(own.value, &own.from, &own.to)
            }
            _ => self.on_first(call, &self.sinking(*call.args.first()?)?),
        }
    }

    fn broadcast(&mut self, call: &Applied, node: &Node) -> Option<Id> {
        let shape = &node.ty.as_tensor()?.shape;
        let moved =
            call.args.iter().find_map(|&arg| self.sinking(arg).filter(|moved| moved.to.axes.len() == shape.len()))?;
        let mut args = call.args.clone();
        for arg in &mut args {
            let added = match self.build.tensor(*arg)?.shape.len() {
                0 => continue,
                rank => shape.len() - rank,
            };
            if added > 0 {
                *arg = self.build.call("expand_dims", &[*arg], &[("axis", int(0)), ("num_newaxis", int(added))])?;
            }
            // An axis that is stretched is stretched in its block too.
            let (own, mut layout) = (self.build.tensor(*arg)?.shape, moved.from.clone());
            for axis in layout.axes.iter_mut().filter(|axis| axis.block.is_some()) {
                if own[moved.to.position(axis.name)?].known()? == 1 {
                    axis.block = Some(1);
                }
            }
            *arg = self.convert(*arg, &moved.to, &layout)?;
        }
        let result = self.build.apply(call.op, &args, call.attrs.clone())?;
        self.restore(result, &moved.from, &moved.to)
    }

    fn concatenate(&mut self, call: &Applied) -> Option<Id> {
        let Kind::Tuple(fields) = self.build.graph[call.args[0]].kind.clone() else { return None };
        // The smallest block is the likeliest to divide every field.
        let moved = fields.iter().filter_map(|&field| self.sinking(field)).min_by_key(|moved| moved.from.block('C'))?;
        let fields = fields.iter().map(|&field| self.convert(field, &moved.to, &moved.from)).collect::<Option<_>>()?;
        let (tuple, (axis, _)) = (self.build.tuple(fields), moved.place(call.attrs.axis(moved.to.axes.len()))?);
        let result = self.build.call("concatenate", &[tuple], &[("axis", int(axis))])?;
        self.restore(result, &moved.from, &moved.to)
    }

    /// Moves a call into the new layout of its first argument, if the operator can work there.
    fn on_first(&mut self, call: &Applied, moved: &Transform) -> Option<Id> {
        let types = self.build.graph.types_of(&call.args);
        let (typed, rank) = (Call::new(call.op, &types, &call.attrs), moved.to.axes.len());
        let (mut args, mut dropped) = (call.args.clone(), Vec::new());
        args[0] = moved.value;
        let changes = match (call.op.kind(), call.name()) {
            (ops::Kind::Elementwise(Elementwise::StopFusion | Elementwise::CastLike), _) => return None,
            (ops::Kind::Elementwise(_), _) => Vec::new(),
            (ops::Kind::Pool(_) | ops::Kind::Resize(_), _) if call.op.params().len() == 1 => {
                (call.attrs.str("layout") == moved.to.to_string()).then_some(())?;
                let names = ["layout", "out_layout"].into_iter().filter(|name| !call.attrs.str(name).is_empty());
                names.map(|name| (name, text(&moved.from))).collect()
            }
            (ops::Kind::Reduce(Reduce::CollapseLike | Reduce::CollapseTo), _) => return None,
            (ops::Kind::Reduce(member), _) => {
                let old = member.axes(&typed).ok()?;
                let axes = moved.whole(&old).filter(|axes| !axes.is_empty())?;
                // A position counts the elements in the order of their axes.
                (axes.is_sorted() || !matches!(member, Reduce::ArgMax | Reduce::ArgMin)).then_some(())?;
                dropped = if call.attrs.flag("keepdims") { Vec::new() } else { old };
                vec![("axis", ints(axes)), ("exclude", AttrValue::Bool(false))]
            }
            (_, "squeeze") if call.attrs.has("axis") => {
                dropped = typed.axes("axis").ok()?;
                vec![("axis", ints(moved.whole(&dropped)?))]
            }
            (_, "transpose") if !has_blocks(&moved.from) => {
                let axes = moved.whole(&movement::permutation(&typed).ok()?)?;
                return self.build.call("transpose", &args, &[("axes", ints(axes))]);
            }
            (_, "slice_like") if call.attrs.has("axes") => {
                vec![("axes", ints(moved.whole(&typed.axes("axes").ok()?)?))]
            }
            (_, "nn.l2_normalize") => vec![("axis", ints(moved.whole(&typed.axes("axis").ok()?)?))],
            (_, "nn.instance_norm") if has_blocks(&moved.from) || moved.place(0)?.0 != 0 => return None,
            (_, "nn.softmax" | "nn.fast_softmax" | "nn.log_softmax" | "nn.lrn" | "nn.prelu" | "reverse" | "repeat")
            | (_, "nn.batch_norm" | "nn.layer_norm" | "nn.instance_norm")
                if rank > 1 =>
            {
                vec![("axis", int(moved.whole(&[call.attrs.axis(rank)])?[0]))]
            }
            (_, "split") => split(call, moved)?,
            (_, "nn.pad") => pad(&typed, moved)?,
            (_, "strided_slice") => slice(&typed, moved)?,
            _ => return None,
        };
        if matches!(call.name(), "variance" | "slice_like") {
            args[1] = self.convert(args[1], &moved.to, &moved.from)?;
        }
        let result = self.build.changed(call.name(), call, &args, &changes)?;
        self.restore(result, &without(&moved.from, &moved.to, &dropped), &without(&moved.to, &moved.to, &dropped))
    }
}

type Changes = Vec<(&'static str, AttrValue)>;

fn split(call: &Applied, moved: &Transform) -> Option<Changes> {
    const CUTS: &str = "indices_or_sections";
    let (axis, block) = moved.place(call.attrs.axis(moved.to.axes.len()))?;
    let cuts: Option<Vec<i64>> = call.attrs.ints(CUTS).into_iter().map(|cut| exact(cut, block)).collect();
    let cuts = if call.attrs.get(CUTS).int().is_some() { call.attrs.get(CUTS).clone() } else { ints(cuts?) };
    Some(vec![("axis", int(axis)), (CUTS, cuts)])
}

fn pad(call: &Call, moved: &Transform) -> Option<Changes> {
    let mut widths = vec![ints([0, 0]); moved.from.axes.len()];
    for (axis, [before, after]) in movement::pad_widths(call).into_iter().enumerate() {
        let (place, block) = moved.place(axis)?;
        (block == 1 || [before, after] == [0, 0] || call.attrs.str("pad_mode") == "constant").then_some(())?;
        widths[place] = ints([exact(before, block)?, exact(after, block)?]);
    }
    Some(vec![("pad_width", AttrValue::List(widths.into()))])
}

fn slice(call: &Call, moved: &Transform) -> Option<Changes> {
    let (shape, by_size) = (&call.args[0].as_tensor()?.shape, call.attrs.str("slice_mode") == "size");
    // The axis, the beginning, the end and the step.
    let mut bounds: Vec<[i64; 4]> = Vec::new();
    for slice in Slice::all(call).ok()? {
        let ((place, block), size) = (moved.place(slice.axis)?, shape[slice.axis].known());
        let (begin, end) = if block > 1 {
            let (first, count) = slice.within(size.filter(|_| slice.step == 1)?.into());
            (exact(first as i64, block)?, exact((if by_size { count } else { first + count }) as i64, block)?)
        } else if slice.step > 0 {
            // An end beyond the axis stands for its size, whatever that turns out to be.
            (slice.begin.unwrap_or(0), slice.end.or(size).unwrap_or(i32::MAX.into()))
        } else {
            (slice.begin?, slice.end?)
        };
        bounds.push([place as i64, begin, end, slice.step]);
    }
    let names_axes = call.attrs.has("axes") || has_blocks(&moved.from);
    if !names_axes {
        bounds.sort();
    }
    let column = |index: usize| ints(bounds.iter().map(|bound| bound[index]));
    let axes = if names_axes { column(0) } else { AttrValue::None };
    Some(vec![("axes", axes), ("begin", column(1)), ("end", column(2)), ("strides", column(3))])
}
