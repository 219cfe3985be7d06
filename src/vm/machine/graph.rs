//! The loop that runs a graph's bytecode. Calls use no native stack.

use super::Machine;
use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::runtime::device;
use crate::runtime::resident;
use crate::runtime::value::{self, Value, limit_calls};
use crate::vm::bytecode::{Callee, Function, Instruction, Register, Sizes};
use crate::vm::{Result, item, malformed};
use std::cell::RefCell;
use std::rc::Rc;

/// The most registers of all the calls that are under way.
const MAX_REGISTERS: usize = 1 << 24;

struct Frame<'e> {
    function: &'e Function<Instruction>,
    next: usize,
    /// Where its registers start.
    base: usize,
    /// The caller's register for its result, and the place of that call.
    result: Register,
    call: Span,
    /// How many tail calls in a row have led to it.
    tail_calls: usize,
}

struct Stack<'e> {
    frame: Frame<'e>,
    callers: Vec<Frame<'e>>,
    registers: Vec<Option<Value>>,
}

impl Stack<'_> {
    fn slot(&mut self, register: Register) -> Result<&mut Option<Value>> {
        self.registers[self.frame.base..].get_mut(register.0).ok_or_else(|| malformed("register"))
    }

    fn span(&self) -> Span {
        self.frame.function.span(self.frame.next.wrapping_sub(1))
    }

    fn get(&mut self, register: Register) -> Result<Value> {
        let value = self.slot(register)?.clone();
        value.ok_or_else(|| {
            Diagnostic::error(Code::UndefinedName, self.span(), "this uses a value that has been killed").into()
        })
    }

    fn all(&mut self, registers: &[Register]) -> Result<Vec<Value>> {
        registers.iter().map(|&register| self.get(register)).collect()
    }

    /// The number of the function to call, and the values of its first registers.
    fn prepare(&mut self, callee: Callee, args: &[Register]) -> Result<(usize, Vec<Value>)> {
        let mut values = self.all(args)?;
        match callee {
            Callee::Function(function) => Ok((function, values)),
            Callee::Closure(register) => {
                let Value::Closure(closure) = self.get(register)? else { return Err(malformed("callee")) };
                values.extend(closure.captured.iter().cloned().chain([Value::Closure(closure.clone())]));
                Ok((closure.function, values))
            }
        }
    }

    /// Gives the newest frame its registers.
    fn enter(&mut self, values: Vec<Value>) -> Result<()> {
        let Frame { function, base, call, tail_calls, .. } = self.frame;
        limit_calls(self.callers.len(), tail_calls, call)?;
        if base.saturating_add(function.registers) > MAX_REGISTERS {
            let message = format!("the calls that are under way here have more than {MAX_REGISTERS} values");
            return Err(Diagnostic::error(Code::LimitExceeded, call, message).into());
        }
        self.registers.truncate(base);
        self.registers.extend(values.into_iter().map(Some));
        self.registers.resize(base + function.registers, None);
        Ok(())
    }
}

impl<'e> Machine<'e> {
    fn function(&self, number: usize) -> Result<&'e Function<Instruction>> {
        item(&self.executable.functions, number, "function")
    }

    pub(super) fn call(&mut self, args: &[Value]) -> Result<Value> {
        let frame = Frame {
            function: self.function(0)?,
            next: 0,
            base: 0,
            result: Register(0),
            call: Span::NONE,
            tail_calls: 0,
        };
        let mut stack = Stack { frame, callers: Vec::new(), registers: Vec::new() };
        stack.enter(args.to_vec())?;
        loop {
            let instruction = item(&stack.frame.function.code, stack.frame.next, "jump")?;
            stack.frame.next += 1;
            match self.step(&mut stack, instruction) {
                Ok(None) => {}
                Ok(Some(result)) => return Ok(result),
                Err(error) => return Err(self.blame(error, stack.span(), Code::LimitExceeded)),
            }
        }
    }

    fn sizes(&mut self, stack: &mut Stack, sizes: &Sizes) -> Result<Vec<usize>> {
        match sizes {
            Sizes::Known(sizes) => Ok(sizes.clone()),
            Sizes::In(register) => Ok(resident::sizes(&self.tensor(&stack.get(*register)?)?)?),
        }
    }

    fn size(&mut self, stack: &mut Stack, size: &Sizes) -> Result<usize> {
        match size {
            Sizes::Known(sizes) => Ok(resident::only(sizes)?),
            Sizes::In(_) => Ok(resident::only(&self.sizes(stack, size)?)?),
        }
    }

    fn holds(&mut self, stack: &mut Stack, condition: Register) -> Result<bool> {
        let first = self.tensor(&stack.get(condition)?)?.scalars().next();
        first.map(|value| value != Scalar::Int(0)).ok_or_else(|| malformed("condition"))
    }

    /// Gives the entry's result, once that has returned.
    fn step(&mut self, stack: &mut Stack<'e>, instruction: &'e Instruction) -> Result<Option<Value>> {
        use Instruction::*;
        let wrong_kind = || malformed("operand");
        let (to, value) = match instruction {
            Move { to, from, take } => {
                let value = stack.get(*from)?;
                stack.slot(*from)?.take_if(|_| *take);
                (to, value)
            }
            Constant { to, constant } => (to, item(&self.constants, *constant, "constant")?.clone()),
            AllocStorage { to, size, place } => {
                let size = self.size(stack, size)?;
                (to, self.places.storage(size, *place)?.into())
            }
            AllocTensor { to, storage, offset, shape, dtype } => {
                let Value::Resident(storage) = stack.get(*storage)? else { return Err(wrong_kind()) };
                let (offset, shape) = (self.size(stack, offset)?, self.sizes(stack, shape)?);
                (to, self.places.tensor(&storage, offset, *dtype, shape)?.into())
            }
            Reshape { to, from, shape } => (to, resident::reshaped(&stack.get(*from)?, self.sizes(stack, shape)?)?),
            ShapeOf { to, of, dtype } => {
                let value = stack.get(*of)?;
                let (_, shape) = value.layout().ok_or_else(wrong_kind)?;
                let sizes = Tensor::from_scalars(
                    *dtype,
                    vec![shape.len()],
                    shape.iter().map(|&size| Scalar::Int(size as i128)),
                );
                (to, Value::Tensor(sizes.map_err(|why| device::Error::Misuse(Code::LimitExceeded, why))?))
            }
            Copy { to, from, place } => {
                (to, stack.get(*from)?.map_tensors(&mut |tensor| self.on(tensor, *place).map(Value::Resident))?)
            }
            Invoke { to, kernel, inputs, outputs } => {
                let mut args = Vec::with_capacity(inputs.len() + outputs.len());
                inputs.iter().try_for_each(|&input| stack.get(input).map(|value| value.flatten_into(&mut args)))?;
                let first_output = args.len();
                outputs.iter().try_for_each(|&output| stack.get(output).map(|value| value.flatten_into(&mut args)))?;
                (to, self.invoke(*kernel, args, first_output, stack.span())?)
            }
            Record { to, constructor, fields } => (
                to,
                Value::Record(Rc::new(value::Record { constructor: constructor.clone(), fields: stack.all(fields)? })),
            ),
            Field { to, of, index } => {
                let Value::Record(record) = stack.get(*of)? else { return Err(wrong_kind()) };
                (to, item(&record.fields, *index, "field")?.clone())
            }
            NewRef { to, value } => (to, Value::Ref(Rc::new(RefCell::new(stack.get(*value)?)))),
            ReadRef { to, cell } => {
                let Value::Ref(cell) = stack.get(*cell)? else { return Err(wrong_kind()) };
                (to, cell.borrow().clone())
            }
            WriteRef { to, cell, value } => {
                let Value::Ref(cell) = stack.get(*cell)? else { return Err(wrong_kind()) };
                cell.replace(stack.get(*value)?);
                (to, Value::tuple(Vec::new()))
            }
            Closure { to, function, captured } => {
                (to, Value::Closure(Rc::new(value::Closure { function: *function, captured: stack.all(captured)? })))
            }
            Return { value } => {
                let (value, result) = (stack.get(*value)?, stack.frame.result);
                let Some(caller) = stack.callers.pop() else { return Ok(Some(value)) };
                stack.registers.truncate(std::mem::replace(&mut stack.frame, caller).base);
                *stack.slot(result)? = Some(value);
                return Ok(None);
            }
            _ => return self.control(stack, instruction).map(|()| None),
        };
        *stack.slot(*to)? = Some(value);
        Ok(None)
    }

    /// Runs an instruction that gives no value itself.
    fn control(&mut self, stack: &mut Stack<'e>, instruction: &'e Instruction) -> Result<()> {
        use Instruction::*;
        match instruction {
            Kill { register } => *stack.slot(*register)? = None,
            CheckShape { of, sizes, declared, is_argument } => {
                let span = if *is_argument { stack.frame.call.or(stack.span()) } else { stack.span() };
                stack.get(*of)?.check_shape(sizes.iter().copied(), declared, span)?;
            }
            FailIf { condition, fault } if self.holds(stack, *condition)? => return Err(self.executable.fault(*fault)),
            NoMatch { of } => return Err(stack.get(*of)?.no_match(stack.span()).into()),
            Call { to, callee, args, kills } => {
                let (function, values) = stack.prepare(*callee, args)?;
                kills.iter().try_for_each(|&killed| stack.slot(killed).map(|slot| *slot = None))?;
                let (function, base, call) = (self.function(function)?, stack.registers.len(), stack.span());
                let frame = Frame { function, next: 0, base, result: *to, call, tail_calls: 0 };
                stack.callers.push(std::mem::replace(&mut stack.frame, frame));
                stack.enter(values)?;
            }
            TailCall { callee, args } => {
                let (function, values) = stack.prepare(*callee, args)?;
                let (function, call, tail_calls) = (self.function(function)?, stack.span(), stack.frame.tail_calls + 1);
                stack.frame = Frame { function, next: 0, call, tail_calls, ..stack.frame };
                stack.enter(values)?;
            }
            Jump { target } => stack.frame.next = *target,
            JumpUnless { condition, target } if !self.holds(stack, *condition)? => stack.frame.next = *target,
            JumpUnlessMadeBy { of, constructor, target } => match stack.get(*of)? {
                Value::Record(record) if record.constructor.as_ref() == Some(constructor) => {}
                _ => stack.frame.next = *target,
            },
            _ => {}
        }
        Ok(())
    }
}
