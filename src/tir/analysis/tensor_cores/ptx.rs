//! The calls that stand for PTX's `mma` and `ldmatrix`, in which each lane names its own registers.

use super::operand::scope_of;
use super::{Arguments, BFLOAT16, Call, FLOAT16, Holder, INT8, LANES, Operand, Operation, Outcome, Shape, UINT8};
use crate::base::dtype::Class;
use crate::base::{Code, DType};
use crate::tir::ir::*;

/// The bytes of a register, and of a row that `ldmatrix` reads.
const REGISTER: i128 = 4;
const ROW: i128 = 16;

/// The most elements that one lane zeroes at once, which is far more than it has registers.
const MAX_FILLED: i128 = 1 << 12;

/// For each type of multiplicand and shape, the least compute capability that has it.
const PRODUCTS: &[(DType, Shape, i32)] = &[
    (FLOAT16, Shape { m: 16, n: 8, k: 8 }, 75),
    (FLOAT16, Shape { m: 16, n: 8, k: 16 }, 80),
    (BFLOAT16, Shape { m: 16, n: 8, k: 8 }, 80),
    (BFLOAT16, Shape { m: 16, n: 8, k: 16 }, 80),
    (DType::FLOAT32, Shape { m: 16, n: 8, k: 4 }, 80),
    (DType::FLOAT32, Shape { m: 16, n: 8, k: 8 }, 80),
    (DType::FLOAT64, Shape { m: 8, n: 8, k: 4 }, 80),
    (INT8, Shape { m: 8, n: 8, k: 16 }, 75),
    (INT8, Shape { m: 16, n: 8, k: 16 }, 80),
    (INT8, Shape { m: 16, n: 8, k: 32 }, 80),
];

/// The type of an operand's elements. TVM takes its own name for one, a short one, and PTX's.
fn element(call: &Arguments, arg: &Expr, is_multiplicand: bool) -> Outcome<DType> {
    Ok(match (call.text(arg)?, is_multiplicand) {
        ("float16" | "fp16" | ".f16", _) => FLOAT16,
        ("float64" | "fp64" | ".f64", _) => DType::FLOAT64,
        ("bfloat16" | "bf16" | ".bf16", true) => BFLOAT16,
        ("tf32" | ".tf32", true) | ("float32" | "fp32" | ".f32", false) => DType::FLOAT32,
        ("int8" | ".s8", true) => INT8,
        ("uint8" | ".u8", true) => UINT8,
        ("int32" | ".s32", false) => DType::INT32,
        (name, true) => return Err(call.unsupported(arg, format_args!("with multiplicands of `{name}`"))),
        (name, false) => return Err(call.unsupported(arg, format_args!("with an accumulator of `{name}`"))),
    })
}

pub(super) fn mma(call: &Arguments) -> Outcome<Call> {
    let [named, a_layout, b_layout, a_type, b_type, c_type, places @ .., saturate] = call.first::<13>()?;
    let (a, b, c) = (element(call, a_type, true)?, element(call, b_type, true)?, element(call, c_type, false)?);
    // Signed and unsigned bytes may be mixed.
    let family = |dtype: DType| if dtype == UINT8 { INT8 } else { dtype };
    let sums: &[DType] = match family(a) {
        FLOAT16 => &[FLOAT16, DType::FLOAT32],
        INT8 => &[DType::INT32],
        DType::FLOAT64 => &[DType::FLOAT64],
        _ => &[DType::FLOAT32],
    };
    if family(a) != family(b) || !sums.contains(&c) {
        let [a, b, c] = [call.text(a_type)?, call.text(b_type)?, call.text(c_type)?];
        return Err(call.error(
            Code::TypeMismatch,
            a_type,
            format!("tensor cores cannot add `{a}` times `{b}` to `{c}`"),
        ));
    }
    let (name, known) = (call.text(named)?, PRODUCTS.iter().filter(|(dtype, ..)| *dtype == family(a)));
    let Some(&(_, shape, capability)) = known.clone().find(|(_, shape, _)| shape.to_string() == name) else {
        let shapes: Vec<String> = known.map(|(_, shape, _)| shape.to_string()).collect();
        let error = call.unsupported(named, format_args!("of `{}` with the shape {name}", call.text(a_type)?));
        return Err(error.note(format!("the shapes for this type: {}", shapes.join(", "))));
    };
    for (layout, wanted) in [(a_layout, "row"), (b_layout, "col")] {
        if call.text(layout)? != wanted {
            return Err(call.expected(Code::BadArgument, layout, &format!("only `\"{wanted}\"`")));
        }
    }
    let saturates = call.constant(saturate)? != 0;
    if saturates && c.is_float() {
        return Err(call.error(Code::BadArgument, saturate, "only a product of integers can saturate".into()));
    } else if let Some(operator) = call.args.get(13).filter(|operator| call.text(operator).ok() != Some("")) {
        return Err(call.unsupported(operator, "with a bit operator"));
    }
    let operand = |at: usize, element: DType, count: usize| {
        let (pointer, offset) = (&places[2 * at], &places[2 * at + 1]);
        call.require_holds(pointer, element)?;
        Ok(Operand { align: element.bytes().max(REGISTER), ..call.registers(pointer, offset, element, count / LANES)? })
    };
    let Shape { m, n, k } = shape;
    let (left, right, sum): (_, _, Outcome<Operand>) =
        (operand(0, a, m * k), operand(1, b, k * n), operand(2, c, m * n));
    let sum = sum?;
    call.call(Operation::Mma { shape, saturates }, vec![sum.clone(), left?, right?, sum], capability)
}

pub(super) fn ldmatrix(call: &Arguments) -> Outcome<Call> {
    let [transpose, number, kind, registers, first, memory, offset] = call.first()?;
    let is_transposed = call.constant(transpose)? != 0;
    let count @ (1 | 2 | 4) = call.constant(number)? else {
        return Err(call.expected(Code::BadArgument, number, "1, 2 or 4 matrices"));
    };
    if call.text(kind)? != ".b16" {
        return Err(call.unsupported(kind, format_args!("of `{}`", call.text(kind)?)));
    }
    let held = call.pointee(memory, call.dtype)?;
    if scope_of(memory).is_some_and(|scope| !scope.starts_with("shared")) {
        return Err(call.expected(Code::BadArgument, memory, "shared memory"));
    }
    if is_transposed && call.dtype.bits == 8 {
        if count != 4 || held.bytes() != 1 {
            return Err(call.unsupported(number, "that transposes other than four matrices of bytes"));
        }
        let operands = vec![call.registers(registers, first, held, 16)?, call.tile(memory, offset, held, [32, 16])?];
        return call.call(Operation::GatherBytes, operands, 0);
    }
    // It only moves bits. The sanitizer follows them in pieces that are no larger than an element.
    let piece = DType::scalar(Class::UInt, held.bits.min(16));
    let pieces = |bytes: i128| (bytes / piece.bytes()) as usize;
    let to = Operand { align: REGISTER, ..call.registers(registers, first, piece, pieces(count * REGISTER))? };
    let (holder, count) = (Holder::Rows(8 * count as usize), count as usize);
    let from = Operand { holder, align: ROW, ..call.registers(memory, offset, piece, pieces(ROW))? };
    call.call(Operation::Ldmatrix { count, is_transposed }, vec![to, Operand { step: held.bytes(), ..from }], 75)
}

/// `count` elements of each lane. In `warp` memory the offset is that of the first lane, and the others follow it.
fn accumulator(call: &Arguments, pointer: &Expr, offset: &Expr, count: usize) -> Outcome<Operand> {
    let element = call.pointee(pointer, call.dtype)?;
    if !matches!(element, FLOAT16 | BFLOAT16 | DType::FLOAT32 | DType::FLOAT64 | DType::INT32 | DType::UINT32) {
        return Err(call.unsupported(pointer, format_args!("of `{element}`")));
    }
    let own = call.registers(pointer, offset, element, count)?;
    Ok(if scope_of(pointer) == Some("warp") { Operand { holder: Holder::Warp, rows: LANES, ..own } } else { own })
}

pub(super) fn fill(call: &Arguments) -> Outcome<Call> {
    let [size, pointer, offset] = call.first()?;
    let count @ 1..=MAX_FILLED = call.constant(size)? else {
        return Err(call.expected(Code::BadArgument, size, &format!("a count from 1 to {MAX_FILLED}")));
    };
    call.call(Operation::Zero, vec![accumulator(call, pointer, offset, count as usize)?], 0)
}

pub(super) fn store(call: &Arguments) -> Outcome<Call> {
    let [m, n, memory, pointer, offset, stride] = call.first()?;
    let (rows, columns) = (call.constant(m)?, call.constant(n)?);
    if (rows, columns) != (16, 16) {
        return Err(call.unsupported(m, format_args!("of {rows} by {columns} elements")).note("it stores 16 by 16"));
    }
    let from = accumulator(call, pointer, offset, 16 * 16 / LANES)?;
    call.call(Operation::Scatter, vec![call.tile(memory, stride, from.element, [16, 16])?, from], 0)
}
