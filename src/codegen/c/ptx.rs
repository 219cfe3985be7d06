//! The CUDA functions that each hold one instruction of the tensor cores.
//!
//! NVRTC has no `mma.h`, so wmma is inline PTX too, and a fragment is an array of its registers.

use super::library::{Library, storage};
use crate::base::DType;
use crate::base::dtype::Class;
use crate::tir::analysis::tensor_cores::{FLOAT16, Fragment, Holder, LANES, Layout, Operand, Role, Shape};

/// The registers in which each lane holds its part of an operand.
#[derive(Clone, Copy)]
pub struct Registers {
    pub dtype: DType,
    pub count: usize,
}

impl Registers {
    /// Only an accumulator of `float32`, and any `float64`, has registers that are not plain bits.
    fn holding(bytes: usize, element: DType, is_accumulator: bool) -> Registers {
        let is_float = element.bits == 64 || is_accumulator && element == DType::FLOAT32;
        let dtype = if is_float { element } else { DType::UINT32 };
        Registers { dtype, count: bytes / dtype.bytes() as usize }
    }

    pub fn of_fragment(fragment: &Fragment) -> Registers {
        let is_accumulator = fragment.role == Role::Accumulator;
        let bytes = match fragment.element {
            // Such a multiplicand has eight registers in every shape, so its elements are held more than once.
            FLOAT16 if !is_accumulator => 32,
            element => fragment.count() * element.bytes() as usize / LANES,
        };
        Registers::holding(bytes, fragment.element, is_accumulator)
    }

    pub fn of(operand: &Operand, is_accumulator: bool) -> Registers {
        match &operand.holder {
            Holder::Fragment(fragment) => Registers::of_fragment(fragment),
            _ => Registers::holding(operand.row_bytes() as usize, operand.element, is_accumulator),
        }
    }
}

/// PTX's name for a type of element.
fn type_name(dtype: DType) -> String {
    let kind = match dtype.class {
        Class::Int => "s",
        Class::UInt => "u",
        Class::BFloat => "bf",
        _ => "f",
    };
    format!("{kind}{}", dtype.bits)
}

fn layout_name(layout: Option<Layout>) -> &'static str {
    if layout == Some(Layout::ColumnMajor) { "col" } else { "row" }
}

/// One operand of an instruction, which is also a parameter of its function.
enum Part {
    Written(Registers),
    Read(Registers),
    /// An address, which is narrower and quicker to use if it is known to be in shared memory.
    Address {
        is_shared: bool,
    },
    Stride,
}

/// Defines the function that runs `opcode`. The parts that are written must come first.
fn instruction(library: &mut Library, opcode: &str, parts: &[Part]) -> String {
    let (mut params, mut template) = (Vec::new(), Vec::new());
    let (mut outputs, mut inputs, mut clobbers) = (Vec::new(), Vec::new(), "");
    for (at, part) in parts.iter().enumerate() {
        let first = outputs.len() + inputs.len();
        match part {
            Part::Written(registers) | Part::Read(registers) => {
                let (list, mark) = if let Part::Written(_) = part { (&mut outputs, "=") } else { (&mut inputs, "") };
                let class =
                    if registers.dtype.is_integer() { 'r' } else { ['f', 'd'][usize::from(registers.dtype.bits / 64)] };
                params.push(format!("{}* r{at}", library.aliasing(registers.dtype)));
                list.extend((0..registers.count).map(|each| format!("\"{mark}{class}\"(r{at}[{each}])")));
                let numbers: Vec<String> =
                    (first..first + registers.count).map(|number| format!("%{number}")).collect();
                template.push(format!("{{{}}}", numbers.join(", ")));
            }
            Part::Address { is_shared } => {
                params.push("void* address".to_owned());
                let shared = "\"r\"((unsigned)__cvta_generic_to_shared(address))";
                inputs.push(if *is_shared { shared } else { "\"l\"(address)" }.to_owned());
                template.push(format!("[%{first}]"));
                clobbers = "\n    : \"memory\"";
            }
            Part::Stride => {
                params.push("unsigned stride".to_owned());
                inputs.push("\"r\"(stride)".to_owned());
                template.push(format!("%{first}"));
            }
        }
    }
    let name = format!("irc_{}", opcode.replace(".sync.aligned", "").replace('.', "_"));
    library.function(name, "void", &params.join(", "), |_| {
        let [template, outputs, inputs] = [template, outputs, inputs].map(|list| list.join(", "));
        format!("asm volatile(\"{opcode} {template};\"\n    : {outputs}\n    : {inputs}{clobbers});")
            .replace(": \n", ":\n")
    })
}

/// It takes what is written, then what is read, and then the stride.
pub fn wmma_transfer(
    library: &mut Library,
    fragment: &Fragment,
    layout: Layout,
    is_load: bool,
    is_shared: bool,
) -> String {
    let (registers, address) = (Registers::of_fragment(fragment), Part::Address { is_shared });
    let (verb, parts) = match (is_load, fragment.role) {
        (false, _) => ("store.d", [address, Part::Read(registers), Part::Stride]),
        (true, role) => {
            (["load.a", "load.b", "load.c"][role as usize], [Part::Written(registers), address, Part::Stride])
        }
    };
    let (layout, space) = (layout_name(Some(layout)), if is_shared { ".shared" } else { "" });
    let opcode = format!("wmma.{verb}.sync.aligned.{layout}.{}{space}.{}", fragment.shape, type_name(fragment.element));
    instruction(library, &opcode, &parts)
}

/// `mma`, or `wmma.mma` if the operands are fragments. It takes `d`, `a`, `b` and `c`.
pub fn product(library: &mut Library, operands: &[Operand], shape: Shape, saturates: bool) -> String {
    let [d, a, b, c] = [0, 1, 2, 3].map(|at| match (at, operands[at].element) {
        (1 | 2, DType::FLOAT32) => "tf32".to_owned(),
        (_, element) => type_name(element),
    });
    let opcode = match (operands[1].holder, operands[2].holder) {
        (Holder::Fragment(left), Holder::Fragment(right)) => {
            let types = if left.element == FLOAT16 { format!("{d}.{c}") } else { format!("{d}.{a}.{b}.{c}") };
            format!("wmma.mma.sync.aligned.{}.{}.{shape}.{types}", layout_name(left.layout), layout_name(right.layout))
        }
        _ => format!("mma.sync.aligned.{shape}.row.col{}.{d}.{a}.{b}.{c}", if saturates { ".satfinite" } else { "" }),
    };
    let [d, a, b, c] = [0, 1, 2, 3].map(|at| Registers::of(&operands[at], matches!(at, 0 | 3)));
    instruction(library, &opcode, &[Part::Written(d), Part::Read(a), Part::Read(b), Part::Read(c)])
}

/// It takes the registers, and the lane's row.
pub fn ldmatrix(library: &mut Library, count: usize, is_transposed: bool) -> String {
    let opcode = format!("ldmatrix.sync.aligned.m8n8.x{count}{}.shared.b16", if is_transposed { ".trans" } else { "" });
    let parts = [Part::Written(Registers { dtype: DType::UINT32, count }), Part::Address { is_shared: true }];
    instruction(library, &opcode, &parts)
}

/// It takes the registers, how many there are, and the value for each.
pub fn fill(library: &mut Library, dtype: DType) -> String {
    let params = format!("{}* to, int count, {} value", library.aliasing(dtype), library.ty(dtype));
    let body = |_: &mut Library| "#pragma unroll\nfor (int i = 0; i < count; ++i) to[i] = value;".into();
    library.function(format!("irc_fill_{dtype}"), "void", &params, body)
}

/// A function that takes what is written, what is read and a stride, and runs `statement` for each `i` of a lane.
fn lane_loop(library: &mut Library, name: &str, element: DType, count: usize, statement: &str) -> String {
    let (element, lane) =
        (storage(element), "(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32");
    let params = format!("{0}* to, {0}* from, long long stride", library.aliasing(element));
    library.function(format!("{name}_{element}"), "void", &params, |_| {
        format!("int lane = {lane};\n#pragma unroll\nfor (int i = 0; i < {count}; ++i) {statement};")
    })
}

pub fn scatter(library: &mut Library, element: DType) -> String {
    let statement = "to[(lane / 4 + i % 4 / 2 * 8) * stride + lane % 4 * 2 + i / 4 * 8 + i % 2] = from[i]";
    lane_loop(library, "irc_store_accumulator", element, 8, statement)
}

pub fn gather_bytes(library: &mut Library, element: DType) -> String {
    let statement = "to[i] = from[(lane % 4 * 4 + i % 8 / 4 * 16 + i % 4) * stride + lane / 4 + i / 8 * 8]";
    lane_loop(library, "irc_gather_columns", element, 16, statement)
}
