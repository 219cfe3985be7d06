//! Loads, stores and allocations.
#![allow(unsafe_code)]

use super::emitter::{Emitter, Value};
use super::{Error, Outcome, refuse};
use crate::base::dtype::Class;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::ir::{Access, Allocate, BinOp, BufferData, Expr, ExprKind, Range, Region, Var};
use inkwell::IntPredicate;
use inkwell::attributes::AttributeLoc;
use inkwell::module::Linkage;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode};

pub const ALIGNMENT: u32 = BufferData::DEFAULT_ALIGN as u32;
/// The most that one allocation, and all those of a function, may take of the stack.
const STACK_LIMITS: [i128; 2] = [32 << 10, 256 << 10];

/// The type that memory holds: a byte for each lane of a `bool`.
fn stored(dtype: DType) -> DType {
    if dtype.is_bool() { DType::scalar(Class::UInt, 8).with_lanes(dtype.lanes) } else { dtype }
}

/// Where the lanes of an access are.
enum Lanes<'c> {
    /// Side by side, from this address.
    Adjacent(Value<'c>),
    /// For each lane of the index, its number among the buffer's elements.
    Scattered(Value<'c>),
}

impl<'c> Emitter<'c, '_> {
    pub fn offset_by(&self, pointer: Value<'c>, bytes: Value<'c>) -> Outcome<Value<'c>> {
        // SAFETY: inkwell asks that the indices suit the type, and one index suits any.
        let moved = unsafe {
            self.builder.build_gep(self.context.i8_type(), pointer.into_pointer_value(), &[bytes.into_int_value()], "")
        };
        Ok(moved?.into())
    }

    /// The address of one lane of element `position`.
    fn element(&self, buffer: &BufferData, position: Value<'c>, lane: usize, span: Span) -> Outcome<Value<'c>> {
        let ty = self.ty(stored(buffer.dtype.element()), span)?;
        let row = inkwell::types::BasicType::array_type(&ty, buffer.dtype.lanes.count.into());
        let indices = [position.into_int_value(), self.status(lane as i64)];
        // SAFETY: the two indices are those of an array, and of a lane within it.
        Ok(unsafe {
            self.builder.build_in_bounds_gep(row, self.var(&buffer.data)?.into_pointer_value(), &indices, "")
        }?
        .into())
    }

    /// The number of an element, or a vector of them, with `last` in place of the last index.
    fn position(&mut self, access: &Access, last: Option<&Expr>) -> Outcome<Value<'c>> {
        let (buffer, rank) = (&access.buffer, access.indices.len());
        let wide = DType::INT64.with_lanes(last.map_or(DType::INT64, |last| last.dtype).lanes);
        let mut position = self.int(0, wide)?;
        for (axis, index) in access.indices.iter().take(rank.saturating_sub(1)).chain(last).enumerate() {
            let mut index = self.wide_index(index, wide, 1 << 30)?;
            match buffer.strides.get(axis) {
                Some(stride) => {
                    index = self.expr_as(stride, wide).and_then(|stride| self.op(Opcode::Mul, index, stride))?
                }
                None if axis > 0 => {
                    position =
                        self.expr_as(&buffer.shape[axis], wide).and_then(|size| self.op(Opcode::Mul, position, size))?
                }
                None => {}
            }
            position = if axis == 0 { index } else { self.op(Opcode::Add, position, index)? };
        }
        if buffer.elem_offset.as_int() == Some(0) {
            return Ok(position);
        }
        let offset = self.expr_as(&buffer.elem_offset, wide)?;
        self.op(Opcode::Add, position, offset)
    }

    /// `index` as `wide`. A sum that cannot wrap is added up in that type, since LLVM forgets that it cannot when it
    /// regroups the terms, and then extends each address anew in the innermost loop.
    ///
    /// No element is further than `room` before its pointer. So what is left of an index has not wrapped either, when a
    /// term of up to that much is taken from it.
    fn wide_index(&mut self, index: &Expr, wide: DType, room: i128) -> Outcome<Value<'c>> {
        let ExprKind::Binary(op @ (BinOp::Add | BinOp::Sub), a, b) = &index.kind else {
            return self.expr_as(index, wide);
        };
        let term = self.analyzer.rough_bounds(b);
        let is_small = *op == BinOp::Add && term.min >= 0 && term.max <= room;
        if index.dtype != DType::INT32 || wide != DType::INT64 || !is_small && self.analyzer.may_overflow(index) {
            return self.expr_as(index, wide);
        }
        let room = if is_small { room - term.max } else { -1 };
        let (a, b) = (index.descend(|| self.wide_index(a, wide, room))?, self.expr_as(b, wide)?);
        self.op(if *op == BinOp::Add { Opcode::Add } else { Opcode::Sub }, a, b)
    }

    fn locate(&mut self, access: &Access, is_masked: bool, span: Span) -> Outcome<Lanes<'c>> {
        let last = access.indices.last();
        let is_dense = access.buffer.strides.last().is_none_or(|stride| stride.as_int() == Some(1));
        let first = match last.map(|last| (&last.kind, last.dtype.is_scalar())) {
            _ if is_masked => return self.position(access, last).map(Lanes::Scattered),
            None | Some((_, true)) => last,
            Some((ExprKind::Ramp { base, stride }, _)) if is_dense && stride.as_int() == Some(1) => Some(base),
            Some(_) => return self.position(access, last).map(Lanes::Scattered),
        };
        let position = self.position(access, first)?;
        self.element(&access.buffer, position, 0, span).map(Lanes::Adjacent)
    }

    fn scattered(&self, access: &Access, positions: Value<'c>, lane: usize, span: Span) -> Outcome<Value<'c>> {
        let width = usize::from(access.buffer.dtype.lanes.count);
        self.element(&access.buffer, self.lane(positions, lane / width)?, lane % width, span)
    }

    /// Unlike the address of an access, this may be outside its memory.
    pub fn address(&mut self, access: &Access, span: Span) -> Outcome<Value<'c>> {
        let positions = self.position(access, access.indices.last())?;
        self.ty(access.buffer.dtype, span)?;
        self.address_at(&access.buffer, self.lane(positions, 0)?)
    }

    fn address_at(&self, buffer: &BufferData, position: Value<'c>) -> Outcome<Value<'c>> {
        let bytes = self.op(Opcode::Mul, position, self.int(stored(buffer.dtype).bytes(), DType::INT64)?)?;
        self.offset_by(self.var(&buffer.data)?, bytes)
    }

    /// Asks for the cache line at the start of a flat region. No address is wrong for that.
    pub fn prefetch(&mut self, Region { buffer, ranges, span }: &Region) -> Outcome<()> {
        let [Range { min, .. }] = &ranges[..] else { return Ok(()) };
        if crate::tir::effects::effect(min) != crate::tir::builtins::Effect::Pure {
            return Ok(());
        }
        // A hint must not fail, even if it divides by zero.
        let has_checks = std::mem::replace(&mut self.has_checks, false);
        let address = self.address(&crate::tir::emit::element(buffer, min.clone()), *span);
        self.has_checks = has_checks;
        let address = address?;
        // For reading, into the second-level cache, and as data.
        let [mode, level, kind] = [0, 2, 1].map(|value| self.int(value, DType::INT32));
        self.intrinsic("llvm.prefetch", &[address.get_type()], &[address, mode?, level?, kind?]).map(drop)
    }

    pub fn read(&self, address: Value<'c>, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let value = self.builder.build_load(self.ty(stored(dtype), span)?, address.into_pointer_value(), "")?;
        value
            .as_instruction_value()
            .into_iter()
            .for_each(|load| _ = load.set_alignment(dtype.element().bytes() as u32));
        self.cast(value, stored(dtype), dtype, span)
    }

    pub fn write(&self, address: Value<'c>, value: Value<'c>, dtype: DType, span: Span) -> Outcome<()> {
        let store =
            self.builder.build_store(address.into_pointer_value(), self.cast(value, dtype, stored(dtype), span)?)?;
        _ = store.set_alignment(dtype.element().bytes() as u32);
        Ok(())
    }

    pub fn load(&mut self, access: &Access, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let is_inside = |(index, size): (&Expr, &Expr)| {
            let bounds = self.analyzer.rough_bounds(index);
            bounds.min >= 0 && size.as_int().is_some_and(|size| bounds.max < size)
        };
        let is_safe = self.frame.mask.is_none() || access.indices.iter().zip(&access.buffer.shape).all(is_inside);
        let mut mask = if is_safe { None } else { self.active(self.ty(DType::BOOL.with_lanes(dtype.lanes), span)?)? };
        if let Some(predicate) = &access.predicate {
            let own = self.expr_as(predicate, DType::BOOL.with_lanes(dtype.lanes))?;
            mask = Some(mask.map_or(Ok(own), |mask| self.op(Opcode::And, mask, own))?);
        }
        if mask.is_none()
            && let Some(value) = self.load_spaced(access, dtype, span)?
        {
            return Ok(value);
        }
        if let Some(mask) = mask
            && let Some(value) = self.load_masked(access, mask, dtype, span)?
        {
            return Ok(value);
        }
        let positions = match self.locate(access, mask.is_some(), span)? {
            Lanes::Adjacent(address) => return self.read(address, dtype, span),
            Lanes::Scattered(positions) => positions,
        };
        self.by_lanes(self.ty(dtype, span)?, |this, lane| {
            let read = |this: &Self| this.read(this.scattered(access, positions, lane, span)?, dtype.element(), span);
            let Some(mask) = mask else { return read(this) };
            this.branch(this.lane(mask, lane)?, |this, is_on| {
                if is_on { read(this) } else { this.int(0, dtype.element()) }.map(Some)
            })
        })
    }

    /// Reads adjacent lanes with one instruction, which touches no memory for those that `mask` leaves out.
    fn load_masked(
        &mut self,
        access: &Access,
        mask: Value<'c>,
        dtype: DType,
        span: Span,
    ) -> Outcome<Option<Value<'c>>> {
        let Some(ExprKind::Ramp { base, stride }) = access.indices.last().map(|last| &last.kind) else {
            return Ok(None);
        };
        if stride.as_int() != Some(1) || !access.buffer.strides.is_empty() || !access.buffer.dtype.is_scalar() {
            return Ok(None);
        }
        // The first lane may be outside the buffer.
        let (position, size) = (self.position(access, Some(base))?, stored(dtype.element()).bytes());
        let (address, ty) = (self.address_at(&access.buffer, position)?, self.ty(stored(dtype), span)?);
        let args = [address, self.int(size, DType::INT32)?, mask, ty.const_zero()];
        let value = self.intrinsic("llvm.masked.load", &[ty, address.get_type()], &args)?;
        self.cast(value, stored(dtype), dtype, span).map(Some)
    }

    /// Reads lanes that are a few elements apart as one run from the first to the last, and drops those between.
    fn load_spaced(&mut self, access: &Access, dtype: DType, span: Span) -> Outcome<Option<Value<'c>>> {
        let Some(ExprKind::Ramp { base, stride }) = access.indices.last().map(|last| &last.kind) else {
            return Ok(None);
        };
        let is_plain =
            access.buffer.strides.is_empty() && access.buffer.dtype.is_scalar() && !dtype.is_bool() && dtype.bits >= 8;
        let (Some(stride @ 2..=4), 4..=64, true) = (stride.as_int(), dtype.lanes.count, is_plain) else {
            return Ok(None);
        };
        let (count, position) = (i128::from(dtype.lanes.count), self.position(access, Some(base))?);
        let (first, piece) = (self.element(&access.buffer, position, 0, span)?, count * stride / 2);
        // Two halves that overlap end at the last lane, so nothing beyond it is read.
        let (length, half) = (
            (count - 1) * stride + 1,
            dtype.with_lanes(crate::base::dtype::Lanes { count: piece as u16, scalable: false }),
        );
        let second = self.offset_by(first, self.int((length - piece) * dtype.element().bytes(), DType::INT64)?)?;
        let [low, high] = [self.read(first, half, span)?, self.read(second, half, span)?].map(Value::into_vector_value);
        let pick = |lane: i128| if lane * stride < piece { lane * stride } else { lane * stride + 2 * piece - length };
        let picks = Vec::from_iter((0..count).map(|lane| self.status(pick(lane) as i64)));
        Ok(Some(
            self.builder.build_shuffle_vector(low, high, inkwell::types::VectorType::const_vector(&picks), "")?.into(),
        ))
    }

    pub fn store(&mut self, access: &Access, value: &Expr, span: Span) -> Outcome<()> {
        let (dtype, value) = (value.dtype, self.expr(value)?);
        let positions = match self.locate(access, access.predicate.is_some(), span)? {
            Lanes::Adjacent(address) => return self.write(address, value, dtype, span),
            Lanes::Scattered(positions) => positions,
        };
        let mask = access.predicate.as_ref().map(|mask| self.condition(mask)).transpose()?;
        for lane in 0..usize::from(dtype.lanes.count) {
            let write = |this: &Self| {
                this.write(
                    this.scattered(access, positions, lane, span)?,
                    this.lane(value, lane)?,
                    dtype.element(),
                    span,
                )
            };
            match mask {
                Some(mask) => {
                    _ = self.branch(self.lane(mask, lane)?, |this, is_on| {
                        is_on.then(|| write(this)).transpose().map(|_| None)
                    })?
                }
                None => write(self)?,
            }
        }
        Ok(())
    }

    /// Stack space that lasts for the whole call. LLVM keeps in registers only what is reserved at the start.
    pub fn reserve(&self, ty: BasicTypeEnum<'c>) -> Outcome<Value<'c>> {
        let entry =
            self.current()?.0.get_first_basic_block().ok_or_else(|| Error::Internal("no entry block".into()))?;
        let builder = self.context.create_builder();
        match entry.get_first_instruction() {
            Some(first) => builder.position_before(&first),
            None => builder.position_at_end(entry),
        }
        let slot = builder.build_alloca(ty, "")?;
        slot.as_instruction().into_iter().for_each(|alloca| _ = alloca.set_alignment(ALIGNMENT));
        Ok(slot.into())
    }

    pub fn allocate(&mut self, node: &Allocate, span: Span) -> Outcome<()> {
        let element = self.ty(stored(node.dtype.element()), span)?;
        let width = stored(node.dtype).bytes();
        let fixed = node.extents.iter().try_fold(width, |bytes, extent| bytes.checked_mul(extent.as_int()?.max(0)));
        self.frame.unaliased.insert(node.var.clone());
        if let Some(bytes) =
            fixed.filter(|&bytes| bytes <= STACK_LIMITS[0] && self.frame.stack_bytes + bytes <= STACK_LIMITS[1])
        {
            self.frame.stack_bytes += bytes;
            let count = bytes / stored(node.dtype.element()).bytes();
            let slot = self.reserve(inkwell::types::BasicType::array_type(&element, count as u32).into())?;
            self.bind(&node.var, slot);
            return Ok(());
        }
        let (long, zero) = (self.context.i64_type().into(), self.int(0, DType::INT64)?);
        let mut bytes = self.int(width, DType::INT64)?;
        for extent in &node.extents {
            let extent = self.expr_as(extent, DType::INT64)?;
            let extent = self.intrinsic("llvm.smax", &[long], &[extent, zero])?;
            // It saturates, so that a size that overflows is too large and not small.
            bytes = self.intrinsic("llvm.smul.fix.sat", &[long], &[bytes, extent, self.status(0).into()])?;
        }
        let pointer = self.allocate_on_heap(bytes, &format!("`{}`", node.var.name), span)?;
        self.bind(&node.var, pointer);
        Ok(())
    }

    /// Memory that is freed on every way out of the scope.
    pub fn allocate_on_heap(&mut self, bytes: Value<'c>, what: &str, span: Span) -> Outcome<Value<'c>> {
        let allocator = self.external("irc_alloc", Some(self.pointer_type()), &[bytes]);
        self.mark(allocator, AttributeLoc::Return, "noalias", 0);
        self.mark(allocator, AttributeLoc::Return, "align", ALIGNMENT.into());
        let pointer = self.call(allocator, &[bytes])?;
        let fault = Diagnostic::error(Code::LimitExceeded, span, format!("there is not enough memory for {what}"));
        self.fail_if(self.compare(IntPredicate::EQ, pointer, pointer.get_type().const_zero())?, fault)?;
        self.frame.heap.push([pointer, bytes]);
        Ok(pointer)
    }

    /// Frees the live allocations from this one on.
    pub fn free_from(&self, first: usize) -> Outcome<()> {
        self.frame.heap[first..]
            .iter()
            .rev()
            .try_for_each(|block| self.call(self.external("irc_free", None, block), block).map(drop))
    }

    pub fn global_constant(&self, value: Value<'c>, name: &str, alignment: Option<u32>) -> Value<'c> {
        let global = self.module.add_global(value.get_type(), None, &format!("irc_{name}"));
        global.set_initializer(&value);
        global.set_constant(true);
        alignment.into_iter().for_each(|alignment| global.set_alignment(alignment));
        global.set_linkage(Linkage::Private);
        global.as_pointer_value().into()
    }

    pub fn allocate_constants(&mut self, var: &Var, dtype: DType, values: &[Expr], span: Span) -> Outcome<()> {
        let constant = |value: &Expr| match value.as_scalar() {
            Some(number) => {
                self.constant(crate::base::scalar::cast(number, dtype.element()), stored(dtype.element()), span)
            }
            None => refuse("a constant that is not a number", value.span),
        };
        let values = values.iter().map(constant).collect::<Outcome<Vec<_>>>()?;
        let array = match self.ty(stored(dtype.element()), span)? {
            BasicTypeEnum::IntType(ty) => {
                ty.const_array(&values.iter().map(|value| value.into_int_value()).collect::<Vec<_>>())
            }
            BasicTypeEnum::FloatType(ty) => {
                ty.const_array(&values.iter().map(|value| value.into_float_value()).collect::<Vec<_>>())
            }
            _ => return refuse(&format!("constants of type `{dtype}`"), span),
        };
        self.bind(var, self.global_constant(array.into(), "constants", None));
        Ok(())
    }
}
