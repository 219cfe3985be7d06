//! What each operation of the tensor cores computes, with the lane layouts of NVIDIA's PTX manual.
//!
//! An operand is its elements, row by row. Registers have a row for each lane.

use super::eval::int;
use super::memory::{DEFINED, Taint};
use crate::base::DType;
use crate::base::scalar::{self, Scalar};
use crate::tir::analysis::tensor_cores::{Call, Layout, Operand, Operation, Shape};

pub type Element = (Scalar, Taint);

/// The lane that holds an element of an accumulator, whose 8 by 8 parts are all dealt out alike.
pub fn holder(row: usize, column: usize) -> usize {
    row % 8 * 4 + column % 8 / 2
}

/// The row and the column of the element at `at` in a left operand or an accumulator of `mma`, whose registers each
/// hold `run` neighbours. Four lanes share a row. A lane's registers go down the groups of eight rows, and then right.
fn place(at: usize, operand: &Operand, rows: usize, run: usize) -> (usize, usize) {
    let (lane, own) = (at / operand.columns, at % operand.columns);
    let (register, groups) = (own / run, rows / 8);
    (lane / 4 + register % groups * 8, (register / groups * 4 + lane % 4) * run + own % run)
}

/// The matrix of `rows` rows that the registers of a warp hold.
fn gathered(registers: &[Element], operand: &Operand, rows: usize, run: usize) -> Vec<Element> {
    let mut matrix = registers.to_vec();
    for (at, &element) in registers.iter().enumerate() {
        let (row, column) = place(at, operand, rows, run);
        matrix[row * (registers.len() / rows) + column] = element;
    }
    matrix
}

fn transposed(matrix: &[Element], rows: usize) -> Vec<Element> {
    (0..matrix.len()).map(|at| matrix[at % rows * (matrix.len() / rows) + at / rows]).collect()
}

/// `a * b + c`. The hardware sums in an order and a precision of its own, so this sums in `float64` and rounds once.
fn product([a, b, c]: [&[Element]; 3], Shape { n, k, .. }: Shape, result: DType, saturates: bool) -> Vec<Element> {
    let element = |(at, &(start, taint)): (usize, &Element)| {
        let pairs = (0..k).map(|step| (a[at / n * k + step], b[step * n + at % n]));
        let taint = pairs.clone().fold(taint, |all, (x, y)| all.max(x.1).max(y.1));
        let sum = if result.is_float() {
            Scalar::Float(pairs.fold(start.as_f64(), |sum, (x, y)| x.0.as_f64().mul_add(y.0.as_f64(), sum)))
        } else {
            let sum = pairs.fold(int(start), |sum, (x, y)| sum + int(x.0) * int(y.0));
            Scalar::Int(if saturates { sum.clamp(i32::MIN.into(), i32::MAX.into()) } else { sum })
        };
        (scalar::cast(sum, result), taint)
    };
    c.iter().enumerate().map(element).collect()
}

fn mma(operands: &[Operand], sources: &[Vec<Element>], shape: Shape, saturates: bool) -> Vec<Element> {
    let multiplicand = |at: usize, rows: usize| {
        let operand = &operands[at + 1];
        let mut matrix = gathered(&sources[at], operand, rows, (4 / operand.element.bytes()).max(1) as usize);
        // A `tf32` is a `float32` whose last 13 bits are ignored.
        for (value, _) in matrix.iter_mut().filter(|_| operand.element == DType::FLOAT32) {
            *value = Scalar::Float(f32::from_bits((value.as_f64() as f32).to_bits() & !0x1fff).into());
        }
        matrix
    };
    // The lanes hold the right operand's columns as they hold the left one's rows.
    let (a, b) = (multiplicand(0, shape.m), transposed(&multiplicand(1, shape.n), shape.n));
    let sum =
        product([&a, &b, &gathered(&sources[2], &operands[3], shape.m, 2)], shape, operands[0].element, saturates);
    let places = (0..sum.len()).map(|at| place(at, &operands[0], shape.m, 2));
    places.map(|(row, column)| sum[row * shape.n + column]).collect()
}

/// Register `i` of each lane gets two neighbouring 16-bit elements of matrix `i`, or of its transpose.
fn ldmatrix(to: &Operand, rows: &[Element], count: usize, is_transposed: bool) -> Vec<Element> {
    let pieces = to.columns / count / 2;
    let source = |at: usize| {
        let (lane, element, piece) = (at / to.columns, at % to.columns / pieces, at % pieces);
        let (across, along) = (lane / 4, lane % 4 * 2 + element % 2);
        let (row, column) = if is_transposed { (along, across) } else { (across, along) };
        rows[((element / 2 * 8 + row) * 8 + column) * pieces + piece]
    };
    (0..rows.len()).map(source).collect()
}

/// The `count` elements that `call` writes, given those of each operand that it reads. A fill reads its one value.
pub fn result(call: &Call, sources: &[Vec<Element>], count: usize) -> Vec<Element> {
    let (operands, to) = (&call.operands[..], &call.operands[0]);
    match call.operation {
        Operation::Fill(_) => vec![(scalar::cast(sources[0][0].0, to.element), sources[0][0].1); count],
        Operation::Zero => vec![(scalar::cast(Scalar::Int(0), to.element), DEFINED); count],
        Operation::Load(Layout::RowMajor) | Operation::Store(Layout::RowMajor) => sources[0].clone(),
        Operation::Load(_) | Operation::Store(_) => transposed(&sources[0], operands[1].rows),
        Operation::Multiply(shape) => product([&sources[0], &sources[1], &sources[2]], shape, to.element, false),
        Operation::Mma { shape, saturates } => mma(operands, sources, shape, saturates),
        Operation::Ldmatrix { count, is_transposed } => ldmatrix(to, &sources[0], count, is_transposed),
        Operation::Scatter => gathered(&sources[0], &operands[1], 16, 2),
        Operation::GatherBytes => {
            let source =
                |(lane, own): (usize, usize)| (own % 8 / 4 * 16 + lane % 4 * 4 + own % 4, own / 8 * 8 + lane / 4);
            (0..count).map(|at| source((at / 16, at % 16))).map(|(row, column)| sources[0][row * 16 + column]).collect()
        }
    }
}
