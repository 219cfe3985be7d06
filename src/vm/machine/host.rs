//! Runs host code. Memory has a copy on the host and one on the device, and is copied only when the other side needs it.

use super::Machine;
use super::invoke::Space;
use crate::base::scalar::{self, Scalar};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span, Tensor, with_stack};
use crate::runtime::device::{self, Argument, Buffer, Grid};
use crate::runtime::pool::Lease;
use crate::runtime::raw;
use crate::runtime::resident::Resident;
use crate::vm::bytecode::{HostInstruction as I, Launch, Register, scalar_of, word_of};
use crate::vm::{Error, Result, item, malformed};

const MAX_CALL_DEPTH: usize = 10_000;
/// The most registers of all the calls that are under way.
const MAX_REGISTERS: usize = 1 << 24;

/// Which copy of an allocation is up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Newest {
    Host,
    Device,
    /// They are equal, or nothing has been written yet.
    Either,
}

struct Allocation {
    size: usize,
    /// Empty until the host first touches it.
    bytes: Vec<u8>,
    on_device: Option<Lease>,
    newest: Newest,
    span: Span,
}

/// One call from a graph into host code.
pub(super) struct HostRun<'r, 'e> {
    machine: &'r mut Machine<'e>,
    place: usize,
    /// The place of that call, if launches are to be timed under it.
    site: Span,
    allocations: Vec<Allocation>,
    depth: usize,
    registers_in_use: usize,
}

impl Space for HostRun<'_, '_> {
    fn address(&mut self, tensor: &Resident) -> u64 {
        let (size, on_device) = (tensor.size(), Some(tensor.lease.clone()));
        word_of(self.add(Allocation { size, bytes: Vec::new(), on_device, newest: Newest::Device, span: self.site }))
    }

    fn hold(&mut self, words: Vec<u64>) -> u64 {
        let bytes = bytemuck::cast_slice(&words).to_vec();
        word_of(self.add(Allocation {
            size: bytes.len(),
            bytes,
            on_device: None,
            newest: Newest::Host,
            span: self.site,
        }))
    }

    fn first_held(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.allocations[0].bytes)
    }
}

fn whole(value: Scalar) -> i128 {
    if let Scalar::Int(value) = value { value } else { 0 }
}

fn misuse(code: Code, message: impl Into<String>) -> Error {
    device::Error::Misuse(code, message.into()).into()
}

struct Registers(Vec<Scalar>);

impl Registers {
    fn get(&self, register: Register) -> Result<Scalar> {
        item(&self.0, register.0, "register").copied()
    }

    fn int(&self, register: Register) -> Result<i128> {
        self.get(register).map(whole)
    }
}

/// What to do after an instruction.
enum Next {
    Continue,
    Set(Register, Scalar),
    Jump(usize),
    Return(Option<Scalar>),
}

impl<'r, 'e> HostRun<'r, 'e> {
    pub fn new(machine: &'r mut Machine<'e>, place: usize, site: Span) -> Self {
        HostRun { machine, place, site, allocations: Vec::new(), depth: 0, registers_in_use: 0 }
    }

    fn add(&mut self, allocation: Allocation) -> Scalar {
        self.allocations.push(allocation);
        raw::pointer(self.allocations.len() - 1)
    }

    /// Calls a function from outside, and leaves what it has written to its tensors on their place.
    pub fn call(&mut self, function: usize, words: &[u64]) -> Result<Option<Scalar>> {
        let params = &item(&self.machine.executable.host_functions, function, "function")?.params;
        let returned =
            self.run(function, words.iter().zip(params).map(|(&word, &dtype)| scalar_of(word, dtype)).collect())?;
        for index in 0..self.allocations.len() {
            if self.allocations[index].on_device.is_some() {
                self.send(index)?;
            }
        }
        Ok(returned)
    }

    fn run(&mut self, function: usize, args: Vec<Scalar>) -> Result<Option<Scalar>> {
        let function = &item(&self.machine.executable.host_functions, function, "function")?.body;
        if self.depth >= MAX_CALL_DEPTH || self.registers_in_use.saturating_add(function.registers) > MAX_REGISTERS {
            return Err(misuse(Code::LimitExceeded, format!("calls are nested more than {} deep here", self.depth)));
        }
        let (mut registers, mut position, allocated) = (Registers(args), 0, self.allocations.len());
        registers.0.resize(function.registers, Scalar::Int(0));
        (self.depth, self.registers_in_use) = (self.depth + 1, self.registers_in_use + function.registers);
        let returned = loop {
            let (instruction, span) = (item(&function.code, position, "jump")?, function.span(position));
            position += 1;
            match self
                .step(instruction, &registers, span)
                .map_err(|error| self.machine.blame(error, span, Code::GpuLimit))?
            {
                Next::Continue => {}
                Next::Set(to, value) => *registers.0.get_mut(to.0).ok_or_else(|| malformed("register"))? = value,
                Next::Jump(target) => position = target,
                Next::Return(value) => break value,
            }
        };
        (self.depth, self.registers_in_use) = (self.depth - 1, self.registers_in_use - function.registers);
        self.allocations.truncate(allocated);
        Ok(returned)
    }

    #[inline]
    fn step(&mut self, instruction: &I, registers: &Registers, span: Span) -> Result<Next> {
        Ok(match *instruction {
            I::Constant { to, word, dtype } => Next::Set(to, scalar_of(word, dtype)),
            I::Move { to, from } => Next::Set(to, registers.get(from)?),
            I::Cast { to, from, dtype } if dtype.is_number() => {
                Next::Set(to, scalar::cast(registers.get(from)?, dtype))
            }
            I::Binary { to, op, dtype, a, b } if dtype.bits > 0 => {
                let (a, b) = (registers.get(a)?, registers.get(b)?);
                let by_zero = || misuse(Code::DivisionByZero, format!("this divides {a} by zero"));
                Next::Set(to, scalar::binary(op, dtype, a, b).ok_or_else(by_zero)?)
            }
            I::Cast { .. } | I::Binary { .. } => return Err(malformed("type")),
            I::Intrinsic { to, name, ref args, operand, dtype, lane } => {
                let mut values = [Scalar::Int(0); 4];
                values.iter_mut().zip(args).try_for_each(|(value, &arg)| registers.get(arg).map(|own| *value = own))?;
                let refused =
                    || misuse(Code::Unsupported, format!("`{}` cannot take these values", name.signature().path()));
                Next::Set(to, name.evaluate(values, operand, dtype, lane).ok_or_else(refused)?)
            }
            I::Advance { to, pointer, count, bytes } => {
                Next::Set(to, Scalar::Int(raw::advanced(registers.int(pointer)?, registers.int(count)?, bytes.into())))
            }
            I::Load { to, pointer, dtype } => {
                Next::Set(to, raw::read(self.element(registers.int(pointer)?, dtype, false)?, dtype))
            }
            I::Store { pointer, value, dtype } => {
                raw::write(self.element(registers.int(pointer)?, dtype, true)?, dtype, registers.get(value)?);
                Next::Continue
            }
            I::Allocate { to, ref factors } => {
                let times =
                    |size: i128, &factor| registers.int(factor).map(|factor| size.saturating_mul(factor.max(0)));
                let size = factors.iter().try_fold(1, times)?;
                if size > raw::MAX_SIZE {
                    return Err(misuse(
                        Code::LimitExceeded,
                        format!("this allocates {size} bytes, which no device has"),
                    ));
                }
                let (size, newest) = (size as usize, Newest::Either);
                Next::Set(to, self.add(Allocation { size, bytes: Vec::new(), on_device: None, newest, span }))
            }
            I::Free { pointer } => {
                // The first holds the result, and is never the host code's own.
                self.allocations.truncate(raw::split(registers.int(pointer)?).0.max(1));
                Next::Continue
            }
            I::Call { to, function, ref args } => {
                let args = args.iter().map(|&arg| registers.get(arg)).collect::<Result<_>>()?;
                Next::Set(to, with_stack(|| self.run(function, args))?.unwrap_or(Scalar::Int(0)))
            }
            I::Launch(ref launch) => self.launch(launch, registers, span).map(|()| Next::Continue)?,
            I::Fail { fault, ref shown } => {
                let mut error = Diagnostic::from(item(&self.machine.executable.faults, fault, "fault")?);
                for &(register, span) in shown {
                    error = error.label(span, format!("this is {}", registers.get(register)?));
                }
                return Err(error.into());
            }
            I::Return { value } => Next::Return(value.map(|value| registers.get(value)).transpose()?),
            I::JumpUnless { condition, .. } if registers.int(condition)? != 0 => Next::Continue,
            I::Jump { target } | I::JumpUnless { target, .. } => Next::Jump(target),
        })
    }

    /// The host's bytes for the element at `pointer`, brought up to date.
    fn element(&mut self, pointer: i128, dtype: DType, will_write: bool) -> Result<&mut [u8]> {
        let ((index, offset), bytes) = (raw::split(pointer), dtype.bytes());
        if !raw::is_storable(dtype) || !dtype.is_scalar() {
            return Err(malformed("type"));
        }
        let size = self.allocations.get(index).map_or(0, |allocation| allocation.size);
        if offset < 0 || offset + bytes > size as i128 {
            let (element, held) = (offset.div_euclid(bytes), count(size / bytes as usize, "element"));
            return Err(misuse(
                Code::OutOfBounds,
                format!("element {element} is out of bounds: its memory has {held}"),
            ));
        }
        if self.allocations[index].bytes.len() < size {
            let own = self.allocations.iter().map(|allocation| allocation.bytes.len()).sum::<usize>();
            if size > Tensor::MAX_BYTES || own > 4 * Tensor::MAX_BYTES {
                return Err(misuse(
                    Code::LimitExceeded,
                    format!("the host has no room for the {size} bytes that this touches"),
                ));
            }
            self.allocations[index].bytes =
                crate::base::memory::zeros(size).map_err(|why| misuse(Code::LimitExceeded, why))?;
        }
        let allocation = &mut self.allocations[index];
        if let (Newest::Device, Some(lease)) = (allocation.newest, &allocation.on_device) {
            self.machine.read_report(self.place)?;
            self.machine.places.pool(self.place)?.device.copy_out(lease.buffer, &mut allocation.bytes)?;
            allocation.newest = Newest::Either;
        }
        if will_write {
            allocation.newest = Newest::Host;
        }
        Ok(&mut allocation.bytes[offset as usize..])
    }

    /// The device's copy of an allocation, brought up to date.
    fn send(&mut self, index: usize) -> Result<Buffer> {
        let (allocation, pool) = (&mut self.allocations[index], self.machine.places.pool(self.place)?);
        let (size, span) = (allocation.size, allocation.span);
        let buffer = match (&allocation.on_device, allocation.on_device.is_none().then(|| pool.take(size))) {
            (Some(lease), _) => lease.buffer,
            (_, Some(Ok(lease))) => allocation.on_device.insert(lease).buffer,
            (_, refused) => {
                let error = refused.and_then(|own| own.err()).unwrap_or(device::Error::OutOfMemory);
                return Err(self.machine.blame_allocation(error.into(), span, size));
            }
        };
        if allocation.newest == Newest::Host && size > 0 {
            pool.device.copy_in(buffer, &allocation.bytes)?;
            allocation.newest = Newest::Either;
        }
        Ok(buffer)
    }

    fn argument(&mut self, value: Scalar, dtype: DType) -> Result<Argument> {
        if !dtype.is_handle() {
            let mut bytes = [0; 8];
            raw::write(
                &mut bytes,
                Some(dtype).filter(|&dtype| Tensor::can_hold(dtype)).ok_or_else(|| malformed("type"))?,
                value,
            );
            return Ok(Argument::Scalar { bytes, size: dtype.bytes() as usize });
        }
        let (index, offset) = raw::split(whole(value));
        if index >= self.allocations.len() {
            return Err(misuse(Code::Unsupported, "a kernel cannot be given a pointer to no buffer"));
        }
        if offset != 0 {
            let message = "a kernel cannot be given a pointer into the middle of a buffer: pass its start, and the offset as a number";
            return Err(misuse(Code::Unsupported, message));
        }
        let (buffer, allocation) = (self.send(index)?, &mut self.allocations[index]);
        if allocation.size > 0 {
            allocation.newest = Newest::Device;
        }
        Ok(Argument::Buffer(buffer))
    }

    fn launch(&mut self, launch: &Launch, registers: &Registers, span: Span) -> Result<()> {
        let (place, executable) = (self.place, self.machine.executable);
        let kernel = item(&item(&executable.gpus, place.wrapping_sub(1), "place")?.kernels, launch.kernel, "kernel")?;
        let size = |register: Register| registers.int(register).map(|size| size.clamp(0, u64::MAX.into()) as u64);
        let mut extents = [1; 6];
        for (extent, register) in extents.iter_mut().zip(launch.extents) {
            *extent = register.map_or(Ok(1), size)?;
        }
        if extents.contains(&0) {
            return Ok(());
        }
        let ([a, b, c, x, y, z], shared) = (extents, launch.shared_bytes.map(size).transpose()?);
        let grid = Grid { blocks: [a, b, c], threads: [x, y, z], shared, private: kernel.private_bytes };
        let argument = |&(register, dtype): &(Register, DType)| self.argument(registers.get(register)?, dtype);
        let mut arguments = launch.args.iter().map(argument).collect::<Result<Vec<_>>>()?;
        if kernel.may_fail {
            arguments.push(Argument::Buffer(self.machine.report_buffer(place)?));
        }
        self.machine.timed((&kernel.symbol, self.site.or(span)), place, |machine| {
            machine.places.pool(place)?.device.launch(launch.kernel, &arguments, &grid)?;
            machine.running = Some(span);
            Ok(())
        })
    }
}
