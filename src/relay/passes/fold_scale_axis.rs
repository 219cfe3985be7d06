//! FoldScaleAxis: moves a constant scale for each channel into the weight of a convolution or a dense layer.
//!
//! The backward half takes a scale that comes after the operator, and the forward half one that comes before it.
//! With `check_values`, each moves a scale only where `scale_range` finds that no result can be spoilt.

use super::build::{self, Applied, Builder, ints};
use super::scale_range;
use crate::base::Tensor;
use crate::base::pass::{Pass, PassOver, options};
use crate::relay::ir::*;
use crate::relay::ops;
use crate::relay::ops::layout::Layout;
use crate::relay::ty::{Dim, TensorType};

options! {
    pub struct Options {
        /// Moves a scale only into a constant weight of 32 or 64 bits that it cannot make overflow or underflow, and
        /// only past a constant bias that is at most 256 before and after. The pipeline sets it.
        check_values: bool = "False",
    }
}

pub static BACKWARD_FOLD_SCALE_AXIS: PassOver<Module, Options> = Pass {
    level: 3,
    details: "The scale must be a finite constant with one value, or one for each channel. It passes a bias, a sum of \
        two such branches, and a ReLU if none of it is negative.",
    changes_floats: true,
    part_of: Some(FOLD_SCALE_AXIS.name),
    ..Pass::new(
        "BackwardFoldScaleAxis",
        "Moves a scale that follows a convolution or a dense layer into its weight.",
        |module, options, _| backward(module, options.check_values),
    )
};

pub static FORWARD_FOLD_SCALE_AXIS: PassOver<Module, Options> = Pass {
    level: 3,
    details: "The scale must be a finite constant with one value, or one for each channel, and every use of the \
        product must lead to a weight. It passes a ReLU if none of it is negative, and a bias if none of it is near \
        zero.",
    changes_floats: true,
    part_of: Some(FOLD_SCALE_AXIS.name),
    ..Pass::new(
        "ForwardFoldScaleAxis",
        "Moves a scale that comes before a convolution or a dense layer into its weight.",
        |module, options, _| forward(module, options.check_values),
    )
};

pub static FOLD_SCALE_AXIS: PassOver<Module, Options> = Pass {
    level: 3,
    details: "The pipeline lists the halves, and this name requires or disables both.",
    changes_floats: true,
    ..Pass::new(
        "FoldScaleAxis",
        "Runs BackwardFoldScaleAxis, ForwardFoldScaleAxis and FoldConstant.",
        |module, options, diagnostics| {
            backward(module, options.check_values);
            forward(module, options.check_values);
            diagnostics.extend(super::fold_constant::run(module).err());
        },
    )
};

/// The most operators that one scale is moved back through.
const MAX_MOVES: usize = 64;

/// How a scale could get from a value to a weight.
#[derive(Clone, PartialEq)]
struct Route {
    /// The value's channel axis, then its block if it has one.
    axes: Vec<usize>,
    /// Whether it passes a ReLU, which a negative scale cannot.
    has_relu: bool,
    /// Whether a bias would be divided by it.
    divides: bool,
}

/// Where the channels are on one side of an operator, and in its weight.
struct Channels {
    value: Vec<usize>,
    weight: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Output,
}

fn tensor(graph: &Graph, id: Id) -> Option<&TensorType> {
    graph[id].ty.as_tensor()
}

fn count(tensor: &TensorType, axes: &[usize]) -> Option<i64> {
    axes.iter().try_fold(1, |count: i64, &axis| count.checked_mul(tensor.shape[axis].known()?))
}

fn channels(graph: &Graph, id: Id, side: Side) -> Option<Channels> {
    let call = Applied::of(&graph[id])?;
    let (data, weight, out) =
        (tensor(graph, *call.args.first()?)?, tensor(graph, *call.args.get(1)?)?, tensor(graph, id)?);
    (out.dtype.is_float() && out.dtype == data.dtype && out.dtype == weight.dtype).then_some(())?;
    let value = if side == Side::Input { data } else { out };
    let found = match call.op.kind() {
        ops::Kind::Conv(conv) => {
            let axes = |layout: &str, name: char| {
                let axes = Layout::parse(layout)?.axes;
                let own: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis].name == name).collect();
                axes[own[0]].block.is_none().then_some(own)
            };
            let layout = if side == Side::Input { call.attrs.str("data_layout") } else { call.out_layout() };
            let (in_value, groups) = (axes(layout, 'C')?, call.attrs.int("groups"));
            let is_forward = matches!(conv, ops::conv::Conv::Forward(_));
            let name = match side {
                Side::Input if groups == 1 => 'I',
                // In a depthwise convolution, each output channel has one input channel.
                Side::Input if is_forward && count(data, &in_value)? == groups => {
                    (count(out, &axes(call.out_layout(), 'C')?)? == groups).then_some('O')?
                }
                Side::Output if is_forward || groups == 1 => 'O',
                _ => return None,
            };
            Channels { value: in_value, weight: axes(call.attrs.str("kernel_layout"), name)? }
        }
        _ if call.name() == "nn.dense" => {
            Channels { value: vec![value.shape.len() - 1], weight: vec![usize::from(side == Side::Input)] }
        }
        _ => return None,
    };
    (count(value, &found.value).filter(|&count| count > 0)? == count(weight, &found.weight)?).then_some(found)
}

/// Whether `other` has one element for each position of `value` along `axes`, and is broadcast along the rest.
fn is_per_channel(value: &TensorType, other: &TensorType, axes: &[usize]) -> bool {
    let Some(added) = value.shape.len().checked_sub(other.shape.len()) else { return false };
    let wanted = |axis: usize| if axes.contains(&axis) { value.shape[axis].clone() } else { Dim::from(1) };
    axes[0] >= added && other.shape.iter().zip(added..).all(|(dim, axis)| *dim == wanted(axis))
}

/// The elements of a constant that may have been reshaped.
fn elements(graph: &Graph, id: Id) -> Option<&Tensor> {
    let source = |&id: &Id| match &graph[id].kind {
        Kind::Op { op, args, .. } if op.is_reshape() => Some(args[0]),
        _ => None,
    };
    std::iter::successors(Some(id), source).take(MAX_MOVES).find_map(|id| graph[id].as_tensor())
}

impl Route {
    fn to(channels: Channels) -> Route {
        Route { axes: channels.value, has_relu: false, divides: false }
    }

    fn and(self, other: &Route) -> Option<Route> {
        let (has_relu, divides) = (self.has_relu || other.has_relu, self.divides || other.divides);
        (self.axes == other.axes).then_some(Route { has_relu, divides, ..self })
    }

    /// `scale` with only the channel axes of `value`, if it may take this route.
    fn admit(&self, build: &mut Builder, value: Id, scale: Id) -> Option<Id> {
        let (value, ty) = (build.tensor(value)?, build.tensor(scale)?);
        // A quotient must stay far from overflow.
        let limit = ty.dtype.float_max().powf(0.25);
        let fits = |x: f64| {
            x.is_finite() && (!self.has_relu || x >= 0.0) && (!self.divides || (1.0 / limit..limit).contains(&x.abs()))
        };
        elements(build.graph, scale)?.scalars().all(|x| fits(x.as_f64())).then_some(())?;
        if ty.shape.is_empty() {
            let shape: Option<Vec<i64>> = self.axes.iter().map(|&axis| value.shape[axis].known()).collect();
            return build.call("broadcast_to", &[scale], &[("shape", ints(shape?))]);
        }
        is_per_channel(&value, &ty, &self.axes).then_some(())?;
        let added = value.shape.len() - ty.shape.len();
        let ones: Vec<usize> = (0..ty.shape.len()).filter(|axis| !self.axes.contains(&(axis + added))).collect();
        if ones.is_empty() { Some(scale) } else { build.call("squeeze", &[scale], &[("axis", ints(ones))]) }
    }
}

/// `scale`, made to lie along `axes` of `value`.
fn spread(build: &mut Builder, scale: Id, value: Id, axes: &[usize]) -> Option<Id> {
    let shape = build.tensor(value)?.shape;
    if let ([axis], 1) = (axes, build.tensor(scale)?.shape.len()) {
        return build.along(scale, *axis, shape.len());
    }
    let size = |axis: usize| if axes.contains(&axis) { shape[axis].known() } else { Some(1) };
    let sizes: Option<Vec<i64>> = (0..shape.len()).map(size).collect();
    build.call("reshape", &[scale], &[("newshape", ints(sizes?))])
}

fn scaled_weight(build: &mut Builder, weight: Id, scale: Id, channels: &Channels, checks: bool) -> Option<Id> {
    (!checks || scale_range::suits_weight(build.graph, weight, scale)).then_some(())?;
    let scale = spread(build, scale, weight, &channels.weight)?;
    build.binary("multiply", weight, scale)
}

fn is_relu(call: &Applied) -> bool {
    matches!(call.name(), "nn.relu" | "nn.leaky_relu")
}

/// For a sum of a value and a bias along `axes`, the position of the value.
fn biased(graph: &Graph, id: Id, call: &Applied, axes: &[usize]) -> Option<usize> {
    let out = tensor(graph, id)?;
    match call.name() {
        "nn.bias_add" => (axes == [call.attrs.axis(out.shape.len())]).then_some(0),
        "add" | "subtract" => (0..2).find(|&side| {
            tensor(graph, call.args[side]) == Some(out)
                && tensor(graph, call.args[1 - side]).is_some_and(|bias| is_per_channel(out, bias, axes))
        }),
        _ => None,
    }
}

/// The bias of a call that [`biased`] accepts, multiplied or divided by `scale`.
fn scaled_bias(
    build: &mut Builder,
    call: &Applied,
    side: usize,
    how: &str,
    scale: Id,
    axes: &[usize],
    checks: bool,
) -> Option<Id> {
    let scale = if call.name() == "nn.bias_add" { scale } else { spread(build, scale, call.args[side], axes)? };
    let scaled = build.binary(how, call.args[1 - side], scale)?;
    (!checks || [call.args[1 - side], scaled].iter().all(|&bias| scale_range::is_small_bias(build.graph, bias)))
        .then_some(scaled)
}

pub fn backward(module: &mut Module, check_values: bool) {
    build::edit(module, |old, free, build| {
        let uses = old.use_counts();
        // How a scale of each value could reach weights, and through how many operators.
        let mut routes: PerNode<Option<(Route, usize)>> = old.per_node(None);
        for id in old.ids().filter(|&id| free[id]) {
            let Some(call) = Applied::of(&old[id]) else { continue };
            let from = |side: usize| {
                let arg = call.args[side];
                routes[arg]
                    .clone()
                    .filter(|(_, moves)| uses[arg] == 1 && *moves < MAX_MOVES && old[arg].ty == old[id].ty)
            };
            let found = match call.name() {
                "multiply" => (0..2).find_map(|side| {
                    let ((route, moves), value) = (from(side)?, call.args[side]);
                    build.span = old[id].span;
                    let scale = route.admit(build, value, call.args[1 - side])?;
                    for (changed, position, operand) in scale_sources(build, value, scale, &route.axes, check_values)? {
                        let mut operands = build.graph[changed].kind.operands();
                        operands[position] = operand;
                        build.graph[changed].kind.set_operands(operands);
                    }
                    build.graph[id] = build.graph[value].clone();
                    Some((route, moves))
                }),
                _ if is_relu(&call) => from(0).map(|(route, moves)| (Route { has_relu: true, ..route }, moves)),
                "add" | "subtract" | "nn.bias_add" => (0..2)
                    .find_map(|side| from(side).filter(|(route, _)| biased(old, id, &call, &route.axes) == Some(side)))
                    .or_else(|| {
                        let ((a, a_moves), (b, b_moves)) =
                            (from(0).filter(|_| call.name() != "nn.bias_add")?, from(1)?);
                        Some((a.and(&b)?, a_moves + b_moves))
                    }),
                _ => channels(old, id, Side::Output).map(|channels| (Route::to(channels), 0)),
            };
            routes[id] = found.map(|(route, moves)| (route, moves + 1));
        }
    });
}

/// What scales `value`, which has a route: each node to change, the position of an operand, and the new operand.
fn scale_sources(
    build: &mut Builder,
    value: Id,
    scale: Id,
    axes: &[usize],
    checks: bool,
) -> Option<Vec<(Id, usize, Id)>> {
    let (mut changes, mut left) = (Vec::new(), vec![value]);
    while let Some(id) = left.pop() {
        let call = Applied::of(&build.graph[id])?;
        if let Some(channels) = channels(build.graph, id, Side::Output) {
            (channels.value == axes).then_some(())?;
            changes.push((id, 1, scaled_weight(build, call.args[1], scale, &channels, checks)?));
        } else if let Some(side) = biased(build.graph, id, &call, axes) {
            changes.push((id, 1 - side, scaled_bias(build, &call, side, "multiply", scale, axes, checks)?));
            left.push(call.args[side]);
        } else {
            (is_relu(&call) || matches!(call.name(), "add" | "subtract")).then(|| left.extend(&call.args))?;
        }
    }
    Some(changes)
}

/// For each value, how all its users could take over a scale of it.
fn forward_routes(graph: &Graph, free: &PerNode<bool>) -> PerNode<Option<Route>> {
    let (mut routes, mut is_used) = (graph.per_node(None::<Route>), graph.per_node(false));
    for id in graph.ids().rev() {
        let taken = Applied::of(&graph[id]).filter(|_| free[id]).and_then(|call| {
            if let Some(channels) = channels(graph, id, Side::Input) {
                return Some((0, Route::to(channels)));
            }
            let route = routes[id].clone()?;
            match is_relu(&call) {
                true => Some((0, Route { has_relu: true, ..route })),
                false => Some((biased(graph, id, &call, &route.axes)?, Route { divides: true, ..route })),
            }
        });
        for (position, operand) in graph[id].kind.operands().into_iter().enumerate() {
            let own = taken.clone().filter(|(side, _)| *side == position).map(|(_, route)| route);
            routes[operand] = match std::mem::replace(&mut is_used[operand], true) {
                true => own.zip(routes[operand].as_ref()).and_then(|(own, others)| own.and(others)),
                false => own,
            };
        }
    }
    routes
}

pub fn forward(module: &mut Module, check_values: bool) {
    build::optimize(module, |old, free| {
        let routes = forward_routes(old, free);
        // The scale that each value has been left without.
        let (mut owed, mut is_settled) = (old.per_node(None), true);
        let graph = build::replacing(old, |build, _, id, node| {
            let (mut call, old_args) = (Applied::of(node)?, old[id].kind.operands());
            let Some((side, scale)) = old_args.iter().enumerate().find_map(|(side, &arg)| Some((side, owed[arg]?)))
            else {
                let route = routes[id].as_ref().filter(|_| call.name() == "multiply")?;
                return (0..2).find_map(|side| {
                    let value = call.args[side];
                    (build.graph[value].ty == node.ty && !build.graph[value].is_annotation()).then_some(())?;
                    owed[id] = Some(route.admit(build, value, call.args[1 - side])?);
                    Some(value)
                });
            };
            let mut settle = || {
                if let Some(channels) = channels(old, id, Side::Input) {
                    call.args[1] = scaled_weight(build, call.args[1], scale, &channels, check_values)?;
                } else {
                    owed[id] = Some(scale);
                    if !is_relu(&call) {
                        call.args[1 - side] =
                            scaled_bias(build, &call, side, "divide", scale, &routes[id].as_ref()?.axes, check_values)?;
                    }
                }
                build.apply(call.op, &call.args, call.attrs.clone()).filter(|&new| build.graph[new].ty == node.ty)
            };
            let new = settle();
            is_settled &= new.is_some();
            new
        });
        // A scale that was taken out must have been put back.
        if is_settled { graph } else { old.clone() }
    });
}
