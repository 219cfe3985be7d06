//! SimplifyExpr: replaces a few operators in a row with fewer or simpler ones.

use super::build::{self, Applied, Builder, ints, text};
use super::layout::Transform;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Tensor};
use crate::relay::ir::*;
use crate::relay::ops::broadcast::Broadcast;
use crate::relay::ops::layout::Layout;
use crate::relay::ops::{self, Data, position};
use crate::relay::ty::TensorType;

options! {
    pub struct Options {
        /// Also regroups the constants in `(x + a) + b`, `(x * a) * b` and `(x + a) * b` for floats, as TVM does. That
        /// can turn a finite result into infinity, zero or noise, so the pipeline turns it off.
        reassociate_floats: bool = "True",
    }
}

pub static SIMPLIFY_EXPR: PassOver<Module, Options> = Pass {
    level: 2,
    details: "It joins casts, reshapes, transposes and layout transforms that follow each other, and additions or \
        multiplications by constants. It drops `x + 0` and `x * 1`, uses a scalar for a filled operand, gives the \
        `*_like` operators their static shapes, and knows `1 / sqrt(x)` and the square of a sum of integers.",
    changes_floats: true,
    ..Pass::new("SimplifyExpr", "Replaces operators in a row with fewer.", |module, options, _| {
        run(module, options.reassociate_floats)
    })
};

/// A rule is given a call and its type. Most can apply again to what another has made.
type Rule = fn(&mut Builder, &Applied, &TensorType) -> Option<Id>;

/// These keep every value, or change its rounding at most.
const RULES: &[Rule] = &[concrete, casts, reshapes, transposes, scalar_fill, identity, rsqrt, square];

/// The most rules that are applied to one call.
const MAX_STEPS: usize = 8;

/// Regrouping constants is exact for integers. With floats it can overflow, vanish or cancel where the program did not,
/// so it is done only with `reassociate_floats`.
pub fn run(module: &mut Module, reassociate_floats: bool) {
    build::optimize(module, |old, free| {
        let uses = old.use_counts();
        build::replacing(old, |build, _, id, node| {
            let (call, ty) = (Applied::of(node).filter(|_| free[id])?, node.ty.as_tensor()?);
            let is_shared = |&arg: &Id| uses[arg] > 1 && !old[arg].kind.is_atom();
            let regroups = reassociate_floats || !ty.dtype.is_float();
            let spreads = regroups && !old[id].kind.operands().iter().any(is_shared);
            let spread = spreads.then(|| distribute(build, &call)).flatten();
            let first = spread.or_else(|| step(build, &call, ty, regroups))?;
            Some(simplified(build, first, regroups))
        })
    });
}

fn step(build: &mut Builder, call: &Applied, ty: &TensorType, regroups: bool) -> Option<Id> {
    let mut rules = RULES.iter().copied().chain(regroups.then_some(adjacent_constants as Rule));
    rules.find_map(|rule| rule(build, call, ty).filter(|&new| build.graph[new].ty.as_tensor() == Some(ty)))
}

fn simplified(build: &mut Builder, mut id: Id, regroups: bool) -> Id {
    for _ in 0..MAX_STEPS {
        let call = Applied::of(&build.graph[id]).zip(build.tensor(id));
        let Some(next) = call.and_then(|(call, ty)| step(build, &call, &ty, regroups)) else { break };
        id = next;
    }
    id
}

fn call_to(build: &Builder, id: Id, name: &str) -> Option<Applied> {
    Applied::of(&build.graph[id]).filter(|call| call.name() == name)
}

fn scalar_at(build: &Builder, id: Id) -> Option<Scalar> {
    build.graph[id].as_tensor().filter(|tensor| tensor.shape().is_empty()).map(|tensor| tensor.get(0))
}

fn is_scalar(build: &Builder, id: Id, value: f64) -> bool {
    scalar_at(build, id).is_some_and(|scalar| scalar.as_f64() == value)
}

fn reshape(build: &mut Builder, value: Id, ty: &TensorType) -> Option<Id> {
    build.call("reshape", &[value], &[("newshape", ints(ty.sizes().filter(|sizes| !sizes.contains(&0))?))])
}

/// An operator that takes a shape or a type from another tensor names it instead.
fn concrete(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    let (name, dtype) = (call.name().strip_suffix("_like")?, ("dtype", text(ty.dtype)));
    let shape = || Some(("shape", ints(ty.sizes()?)));
    match name {
        "cast" => build.call(name, &call.args[..1], &[dtype]),
        "zeros" | "ones" | "full" => build.call(name, &call.args[1..], &[shape()?, dtype]),
        "broadcast_to" => build.call(name, &call.args[..1], &[shape()?]),
        "reshape" => reshape(build, call.args[0], ty),
        _ => None,
    }
}

/// Whether every element of `value` is the same once it is cast to `to`.
fn survives(build: &Builder, value: Id, to: DType) -> Option<bool> {
    let from = build.tensor(value)?.dtype;
    if !from.is_integer() || !to.is_integer() {
        return Some(from.is_float() && to.is_float() && to.bits > from.bits && to.bits >= 32);
    }
    let (least, most) = from.int_range().into_inner();
    let clip = call_to(build, value, "clip");
    let bound =
        |name: &str, own: i128| clip.as_ref().map_or(own, |clip| (clip.attrs.float(name) as i128).clamp(least, most));
    Some([bound("a_min", least), bound("a_max", most)].iter().all(|bound| to.int_range().contains(bound)))
}

fn casts(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    let value = (call.name() == "cast").then(|| call.args[0])?;
    let middle = build.tensor(value)?.dtype;
    if middle == ty.dtype {
        return Some(value);
    }
    let source = call_to(build, value, "cast")?.args[0];
    survives(build, source, middle)?.then(|| build.apply(call.op, &[source], call.attrs.clone()))?
}

fn reshapes(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    let value = (call.name() == "reshape").then(|| call.args[0])?;
    if ty.sizes().is_some() && build.tensor(value)? == *ty {
        return Some(value);
    }
    let inner = call_to(build, value, "reshape")?;
    reshape(build, inner.args[0], ty)
}

/// For a call that only puts the axes in another order, the old position of each.
fn permutation(build: &Builder, call: &Applied) -> Option<Vec<usize>> {
    if call.name() == "transpose" {
        let (rank, axes) = (build.tensor(call.args[0])?.shape.len(), call.attrs.ints("axes"));
        let listed = axes.iter().map(|&axis| position(axis, rank));
        return Some(if axes.is_empty() { (0..rank).rev().collect() } else { listed.collect() });
    }
    let (from, to) = (Layout::parse(call.attrs.str("src_layout"))?, Layout::parse(call.attrs.str("dst_layout"))?);
    let order = to.axes.iter().map(|axis| from.axes.iter().position(|other| other == axis));
    order.collect::<Option<Vec<_>>>().filter(|order| order.len() == from.axes.len())
}

fn transposes(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    let value = matches!(call.name(), "transpose" | "layout_transform").then(|| call.args[0])?;
    let outer_order = permutation(build, call);
    if outer_order.as_ref().is_some_and(|order| order.is_sorted()) {
        return Some(value);
    }
    let inner = Applied::of(&build.graph[value])?;
    let node = Node { kind: call.clone().into(), ty: ty.clone().into(), span: build.span };
    let (first, second) = (Transform::of(build.graph, &build.graph[value]), Transform::of(build.graph, &node));
    let transform = match (permutation(build, &inner), outer_order, first, second) {
        (.., Some(first), Some(second)) if first.to == second.from => second.merged(build.graph),
        (Some(first), Some(second), ..) => {
            return build.call("transpose", &inner.args, &[("axes", ints(second.iter().map(|&axis| first[axis])))]);
        }
        (Some(order), _, _, Some(second)) => {
            let mut from = second.from.clone();
            order.iter().zip(&second.from.axes).for_each(|(&old, axis)| from.axes[old] = *axis);
            Transform { value: inner.args[0], from, to: second.to }
        }
        (_, Some(order), Some(first), _) => {
            Transform { to: Layout { axes: order.iter().map(|&axis| first.to.axes[axis]).collect() }, ..first }
        }
        _ => return None,
    };
    transform.add(build)
}

/// A tensor that is filled with one value need not be made, if another operand gives the result its shape.
fn scalar_fill(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    (matches!(call.op.kind(), ops::Kind::Broadcast(Broadcast::Arithmetic(_))) && ty.sizes().is_some()).then_some(())?;
    (0..2).find_map(|side| {
        let (fill, dtype) = (Applied::of(&build.graph[call.args[side]])?, build.tensor(call.args[side])?.dtype);
        (build.tensor(call.args[1 - side])?.shape == ty.shape).then_some(())?;
        let value = match fill.name() {
            "zeros" => Scalar::Int(0),
            "ones" => Scalar::Int(1),
            "full" => scalar_at(build, fill.args[0])?,
            _ => return None,
        };
        let mut args = call.args.clone();
        args[side] = build.constant(Tensor::from_scalars(dtype, Vec::new(), [scalar::cast(value, dtype)]).ok()?);
        build.apply(call.op, &args, call.attrs.clone())
    })
}

fn identity(build: &mut Builder, call: &Applied, _: &TensorType) -> Option<Id> {
    let (neutral, first_side) = match call.name() {
        "add" => (0.0, 0),
        "subtract" => (0.0, 1),
        "multiply" => (1.0, 0),
        "divide" => (1.0, 1),
        _ => return None,
    };
    (first_side..2).find(|&side| is_scalar(build, call.args[side], neutral)).map(|side| call.args[1 - side])
}

fn rsqrt(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    (call.name() == "divide" && ty.dtype.is_float() && is_scalar(build, call.args[0], 1.0)).then_some(())?;
    let root = call_to(build, call.args[1], "sqrt")?;
    build.call("rsqrt", &root.args, &[])
}

/// The operands of a call to `name` that has just one constant, which comes second.
fn with_constant(build: &Builder, call: &Applied, name: &str) -> Option<(Id, Id)> {
    let is_constant = |id: Id| build.graph[id].as_tensor().is_some_and(|tensor| !tensor.dtype().is_bool());
    match call.args[..] {
        [a, b] if call.name() != name || is_constant(a) == is_constant(b) => None,
        [a, b] => Some(if is_constant(b) { (a, b) } else { (b, a) }),
        _ => None,
    }
}

/// The value of a call on two constants, unless it overflows or is larger than both.
fn folded(build: &mut Builder, name: &str, a: Id, b: Id) -> Option<Id> {
    let call = build.binary(name, a, b)?;
    let (a, b) = (build.graph[a].as_tensor()?.clone(), build.graph[b].as_tensor()?.clone());
    let count = build.tensor(call)?.sizes()?.into_iter().fold(1, usize::saturating_mul);
    let call = Applied::of(&build.graph[call]).filter(|_| count <= a.count().max(b.count()))?;
    let Ok(Data::Tensor(value)) = call.op.eval(&[Data::Tensor(a), Data::Tensor(b)], &call.attrs) else { return None };
    let is_finite = value.scalars().all(|x| x.as_f64().is_finite());
    is_finite.then(|| build.constant(value))
}

/// `(x + a) + b` is `x + (a + b)`, and the same for products.
fn adjacent_constants(build: &mut Builder, call: &Applied, _: &TensorType) -> Option<Id> {
    let name = Some(call.name()).filter(|name| matches!(*name, "add" | "multiply"))?;
    let (inner, b) = with_constant(build, call, name)?;
    let (x, a) = with_constant(build, &Applied::of(&build.graph[inner])?, name)?;
    let both = folded(build, name, a, b)?;
    build.binary(name, x, both)
}

/// `(x + a) * b` is `x * b + a * b`, whose halves can each meet their own kind.
fn distribute(build: &mut Builder, call: &Applied) -> Option<Id> {
    let (sum, b) = with_constant(build, call, "multiply")?;
    let (x, a) = with_constant(build, &Applied::of(&build.graph[sum])?, "add")?;
    let (shift, scaled) = (folded(build, "multiply", a, b)?, build.binary("multiply", x, b)?);
    let scaled = simplified(build, scaled, true);
    build.binary("add", scaled, shift)
}

/// The operands of nested calls to `name`, from left to right, if there are at most `most`.
fn flattened(build: &Builder, operands: &[Id], name: &str, most: usize) -> Option<Vec<Id>> {
    let (mut leaves, mut left) = (Vec::new(), operands.iter().rev().copied().collect::<Vec<Id>>());
    while let Some(id) = left.pop() {
        match call_to(build, id, name) {
            Some(call) => left.extend(call.args.iter().rev()),
            None => leaves.push(id),
        }
        (leaves.len() + left.len() <= most).then_some(())?;
    }
    Some(leaves)
}

/// `x*x + 2*x*y + y*y` is `(x + y) * (x + y)`, in any order. That is exact only for integers.
fn square(build: &mut Builder, call: &Applied, ty: &TensorType) -> Option<Id> {
    (call.name() == "add" && ty.dtype.is_integer() && !ty.dtype.is_bool()).then_some(())?;
    let term = |id: Id| {
        let (numbers, values): (Vec<Id>, Vec<Id>) =
            flattened(build, &[id], "multiply", 4)?.into_iter().partition(|&factor| scalar_at(build, factor).is_some());
        let times: f64 =
            numbers.into_iter().filter_map(|number| scalar_at(build, number)).map(Scalar::as_f64).product();
        <[Id; 2]>::try_from(values).ok().map(|values| (times, values))
    };
    let terms: Vec<(f64, [Id; 2])> =
        flattened(build, &call.args, "add", 3)?.into_iter().map(term).collect::<Option<_>>()?;
    let &(_, [a, b]) = terms.iter().find(|(times, [a, b])| *times == 2.0 && a != b)?;
    (terms.contains(&(1.0, [a, a])) && terms.contains(&(1.0, [b, b]))).then_some(())?;
    let sum = if terms[0].1[1] == a { build.binary("add", a, b)? } else { build.binary("add", b, a)? };
    build.binary("multiply", sum, sum)
}
