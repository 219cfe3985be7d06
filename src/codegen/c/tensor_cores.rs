//! Calls to the tensor cores, and the fragments that they work on.

use super::Outcome;
use super::access::widened;
use super::function::Emitter;
use super::library::{storage, unsigned};
use super::ptx::{self, Registers};
use super::text::{Pointee, Space, Text};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::analysis::memory::pointee_type;
use crate::tir::analysis::tensor_cores::{Call, Fragment, Holder, Operand, Operation, as_call};
use crate::tir::build;
use crate::tir::ir::*;

impl Emitter<'_, '_> {
    /// If no call says what type the fragments have, any use of them is refused there.
    pub fn allocate_fragments(&mut self, node: &Allocate) -> Outcome<()> {
        let Some(fragment) = self.fragments.get(&node.var) else { return Ok(()) };
        let registers = Registers::of_fragment(&fragment);
        let count = self.count(&node.extents, node.dtype)? / fragment.count() as i128 * registers.count as i128;
        let name = self.fresh(&node.var.name);
        self.reserve(count * registers.dtype.bytes());
        let ty = self.library().ty(registers.dtype);
        self.line(format!("{ty} {name}[{}];", count.max(1)));
        let pointee = Pointee::new(Space::Private, registers.dtype);
        self.vars.insert(node.var.clone(), vec![Text::name(name).pointing_to(pointee)]);
        Ok(())
    }

    /// `stmt` is a call to the tensor cores, which is `written`.
    pub fn tensor_cores(&mut self, stmt: &Stmt, written: &Expr) -> Outcome<()> {
        if let Some((intrinsic, _)) = as_call(written).filter(|_| !self.syntax.has_tensor_cores()) {
            let error = self.refuse(format!("`{}`", intrinsic.signature().path()), written.span);
            return Err(error.note("only CUDA has tensor cores"));
        }
        let Some(call) = Call::of(stmt, &self.fragments).transpose()? else { return Ok(()) };
        self.require_capability(&call)?;
        let (function, args) = self.instruction(&call)?;
        let guard = self.is_whole_warp(&call).map_or(String::new(), |test| format!("if ({test}) "));
        self.line(format!("{guard}{};", Text::call(&function, &args)));
        Ok(())
    }

    fn require_capability(&mut self, call: &Call) -> Outcome<()> {
        self.unit.capability = self.unit.capability.max(call.capability);
        let arch = self.function.target().and_then(|target| target.option("arch")).unwrap_or_default();
        if crate::runtime::cuda::parse_arch(arch).is_ok_and(|(own, _)| own < call.capability) {
            let message =
                format!("this `{}` needs sm_{} or later, but the target is {arch}", call.name(), call.capability);
            return Err(Diagnostic::error(Code::GpuLimit, call.span, message).help("raise `-arch`, or leave it out"));
        }
        Ok(())
    }

    /// The function that carries out `call`, and its arguments.
    fn instruction(&mut self, call: &Call) -> Outcome<(String, Vec<Text>)> {
        let (operands, to) = (&call.operands[..], &call.operands[0]);
        Ok(match (&call.operation, operands) {
            (Operation::Fill(value), [Operand { holder: Holder::Fragment(fragment), .. }]) => {
                let Registers { dtype, count } = Registers::of_fragment(fragment);
                let args = vec![self.start(to, dtype)?, Text::name(count), self.repeated(value, fragment)?];
                (ptx::fill(self.library(), dtype), args)
            }
            (Operation::Zero, [Operand { holder: Holder::Registers, .. }]) => {
                let dtype = storage(to.element);
                (ptx::fill(self.library(), dtype), vec![self.start(to, dtype)?, Text::name(to.columns), Text::name(0)])
            }
            (Operation::Load(layout), [registers @ Operand { holder: Holder::Fragment(fragment), .. }, tile])
            | (Operation::Store(layout), [tile, registers @ Operand { holder: Holder::Fragment(fragment), .. }]) => {
                let is_load = matches!(call.operation, Operation::Load(_));
                let (registers, address) =
                    (self.start(registers, Registers::of_fragment(fragment).dtype)?, self.start(tile, DType::VOID)?);
                let is_shared = address.pointee.is_some_and(|pointee| pointee.space == Space::Shared);
                let stride = self.scalar_as(&tile.stride, DType::UINT32)?;
                let args = if is_load { vec![registers, address, stride] } else { vec![address, registers, stride] };
                (ptx::wmma_transfer(self.library(), fragment, *layout, is_load, is_shared), args)
            }
            (Operation::Multiply(shape) | Operation::Mma { shape, .. }, _) => {
                let start =
                    |at: usize| self.start(&operands[at], Registers::of(&operands[at], matches!(at, 0 | 3)).dtype);
                let args = (0..4).map(start).collect::<Outcome<_>>()?;
                let saturates = matches!(call.operation, Operation::Mma { saturates: true, .. });
                (ptx::product(self.library(), operands, *shape, saturates), args)
            }
            (&Operation::Ldmatrix { count, is_transposed }, [_, rows]) => {
                let args = vec![self.start(to, DType::UINT32)?, self.start(rows, DType::VOID)?];
                (ptx::ldmatrix(self.library(), count, is_transposed), args)
            }
            (Operation::GatherBytes, [_, tile]) => {
                (ptx::gather_bytes(self.library(), to.element), self.ends(to, tile, &tile.stride)?)
            }
            (Operation::Scatter, [tile, from @ Operand { holder: Holder::Registers, .. }]) => {
                (ptx::scatter(self.library(), to.element), self.ends(tile, from, &tile.stride)?)
            }
            _ => return Err(self.refuse(format!("this `{}`", call.name()), call.span)),
        })
    }

    fn ends(&mut self, to: &Operand, from: &Operand, stride: &Expr) -> Outcome<Vec<Text>> {
        let element = storage(to.element);
        Ok(vec![self.start(to, element)?, self.start(from, element)?, self.scalar_as(stride, DType::INT64)?])
    }

    /// Where an operand starts, as a pointer to `dtype`, which may be void.
    fn start(&mut self, operand: &Operand, dtype: DType) -> Outcome<Text> {
        let start = if let Holder::Fragment(fragment) = &operand.holder {
            let (first, _) = self.pointer(&operand.pointer)?;
            self.advanced(first, &(widened(&operand.offset) * Registers::of_fragment(fragment).count as i128))?
        } else {
            // The offset counts what the pointer is declared to point to, whatever type C has given it.
            let unit = pointee_type(&operand.pointer).unwrap_or(operand.element).element();
            self.offset_pointer(&operand.pointer, unit, &(widened(&operand.offset) * (operand.step / unit.bytes())))?
        };
        let pointee = start.pointee.unwrap_or(Pointee::new(Space::Global, dtype));
        let is_plain = (pointee.element == dtype || dtype == DType::VOID) && !pointee.is_volatile;
        let ty = if dtype == DType::VOID { "void".to_owned() } else { self.library().aliasing(dtype) };
        Ok(if is_plain { start } else { start.cast(&format!("{ty}*")).pointing_to(pointee) })
    }

    /// The value of a register whose elements are all `value`.
    fn repeated(&mut self, value: &Expr, fragment: &Fragment) -> Outcome<Text> {
        let element = fragment.element;
        let value = self.scalar_as(&build::cast(value.clone(), element), element)?;
        if element == DType::FLOAT32 {
            return Ok(value);
        }
        let bits = self.library().bits_of(value, element).cast(self.library().ty(unsigned(32)));
        Ok(match element.bits {
            8 => bits.infix("*", &Text::name("0x01010101u")),
            16 => bits.infix("*", &Text::name("0x00010001u")),
            _ => bits,
        })
    }
}
