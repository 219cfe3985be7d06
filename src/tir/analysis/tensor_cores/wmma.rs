//! The calls of wmma, whose fragments are whole matrices that a warp holds.

use super::fragments::written_shape;
use super::{Arguments, BFLOAT16, Call, FLOAT16, INT8, Operation, Outcome, Shape, UINT8};
use super::{Fragment, Fragments, Holder, Layout, Operand, Role};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;

const SHAPES: [Shape; 3] = [Shape { m: 16, n: 16, k: 16 }, Shape { m: 32, n: 8, k: 16 }, Shape { m: 8, n: 32, k: 16 }];

/// CUDA requires this many bytes of a tile's stride. It asks for twice that of the first row, which TVM's own
/// kernels of `int8` do not give.
const ROW_ALIGN: i128 = 16;

/// The least compute capability that has fragments of this type, if any does.
fn capability(Fragment { role, element, .. }: Fragment) -> Option<i32> {
    match (role, element) {
        (_, FLOAT16) | (Role::Accumulator, DType::FLOAT32) => Some(70),
        (Role::A | Role::B, INT8 | UINT8) | (Role::Accumulator, DType::INT32) => Some(72),
        (Role::A | Role::B, BFLOAT16) => Some(80),
        _ => None,
    }
}

/// The fragment at `index`, which counts whole fragments, and the capability that it needs.
fn fragment(
    call: &Arguments,
    fragments: &Fragments,
    pointer: &Expr,
    index: &Expr,
) -> Outcome<(Fragment, Operand, i32)> {
    let Some(var) = pointer.as_var().filter(|var| Role::of(var).is_some()) else {
        let error = call.expected(Code::BadArgument, pointer, "the `data` of a fragment");
        return Err(error.help("give the buffer the scope `wmma.matrix_a`, `wmma.matrix_b` or `wmma.accumulator`"));
    };
    let Some(own) = fragments.get(var) else {
        let message = format!("nothing in this function fills, loads or stores `{}`, so it has no shape", var.name);
        return Err(call.error(
            if fragments.given.contains(var) { Code::Unsupported } else { Code::BadArgument },
            pointer,
            message,
        ));
    };
    if let Some(access) = fragments.uses(var).and_then(|uses| uses.element_access) {
        let error = call.unsupported(pointer, "on a fragment whose elements are also accessed");
        return Err(error.label(access, "this accesses one").help("tensorize every block that uses the buffer"));
    } else if !SHAPES.contains(&own.shape) {
        return Err(unsupported_shape(call, pointer, own.shape));
    }
    let capability = capability(own)
        .ok_or_else(|| call.unsupported(pointer, format_args!("of `{}` in `{}`", own.element, own.role.scope())))?;
    let whole = Operand::new(Holder::Fragment(own), pointer, own.element, own.size());
    let step = own.count() as i128 * own.element.bytes();
    Ok((own, Operand { offset: call.integer(index)?, step, ..whole }, capability))
}

fn unsupported_shape(call: &Arguments, at: &Expr, shape: impl std::fmt::Display) -> Diagnostic {
    call.unsupported(at, format_args!("with the shape {shape}")).note("the shapes are m16n16k16, m32n8k16 and m8n32k16")
}

/// A fill, a load or a store.
pub(super) fn transfer(call: &Arguments, fragments: &Fragments) -> Outcome<Call> {
    let [pointer, m, n, k, index, value] = call.first()?;
    let sizes = [call.constant(m)?, call.constant(n)?, call.constant(k)?];
    let Some(shape) = written_shape(call.args).filter(|shape| SHAPES.contains(shape)) else {
        return Err(unsupported_shape(call, m, format_args!("m{}n{}k{}", sizes[0], sizes[1], sizes[2])));
    };
    let (own, operand, capability) = fragment(call, fragments, pointer, index)?;
    let (name, uses) = (operand.name(), pointer.as_var().and_then(|var| fragments.uses(var)));
    if let Some((first, span)) = uses.and_then(|uses| uses.shape).filter(|(first, _)| *first != shape) {
        let error = call.error(Code::TypeMismatch, m, format!("`{name}` is used with two shapes"));
        return Err(error.here(shape.to_string()).label(span, first.to_string()));
    }
    if call.intrinsic == Intrinsic::FillFragment {
        if !value.dtype.is_number() || !value.dtype.is_scalar() {
            return Err(call.expected(Code::TypeMismatch, value, "a number"));
        }
        return call.call(Operation::Fill(value.clone()), vec![operand], capability);
    }

    let [.., memory, stride, named] = call.first::<8>()?;
    let layout = Layout::of(named)
        .ok_or_else(|| call.expected(Code::BadArgument, named, "`\"row_major\"` or `\"col_major\"`"))?;
    if let Some((first, span)) = uses.and_then(|uses| uses.layout).filter(|(first, _)| *first != layout)
        && own.role != Role::Accumulator
    {
        let error = call.error(Code::TypeMismatch, named, format!("`{name}` is loaded with two layouts"));
        return Err(error.label(span, first.name()).help("a multiplicand's layout is a part of its type"));
    }
    let [rows, columns] = own.size();
    let size = if layout == Layout::RowMajor { [rows, columns] } else { [columns, rows] };
    let tile = Operand { align: ROW_ALIGN, ..call.tile(memory, stride, own.element, size)? };
    match (call.intrinsic, own.role) {
        (Intrinsic::LoadMatrixSync, _) => call.call(Operation::Load(layout), vec![operand, tile], capability),
        (_, Role::Accumulator) => call.call(Operation::Store(layout), vec![tile, operand], capability),
        _ => Err(call.expected(Code::BadArgument, pointer, "a fragment in `wmma.accumulator`")),
    }
}

pub(super) fn product(call: &Arguments, fragments: &Fragments) -> Outcome<Call> {
    let args: &[Expr; 8] = call.first()?;
    let (mut types, mut operands, mut capability) = (Vec::<Fragment>::new(), Vec::new(), 0);
    for (pair, role) in args.chunks(2).zip([Role::Accumulator, Role::A, Role::B, Role::Accumulator]) {
        let (own, operand, needed) = fragment(call, fragments, &pair[0], &pair[1])?;
        if own.role != role {
            return Err(call.expected(Code::BadArgument, &pair[0], &format!("a fragment in `{}`", role.scope())));
        } else if let Some(first) = types.first().filter(|first| first.shape != own.shape) {
            let error =
                call.error(Code::TypeMismatch, &pair[0], "the fragments of this product differ in shape".into());
            return Err(error.here(own.shape.to_string()).label(args[0].span, first.shape.to_string()));
        }
        capability = needed.max(capability);
        types.push(own);
        operands.push(operand);
    }
    let [d, a, b, c] = [0, 1, 2, 3].map(|at| types[at].element);
    let fits = |sum: DType| match a {
        FLOAT16 => sum.is_float(),
        BFLOAT16 => sum == DType::FLOAT32,
        _ => sum == DType::INT32,
    };
    if a != b || !fits(c) || !fits(d) {
        let message = format!("tensor cores cannot compute a `{d}` as `{a}` times `{b}` plus `{c}`");
        return Err(Diagnostic::error(Code::TypeMismatch, call.span, message));
    }
    call.call(Operation::Multiply(types[0].shape), operands, capability)
}
