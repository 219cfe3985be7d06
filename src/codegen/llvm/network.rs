//! The function that runs a whole network, by calling its kernels.

use super::emitter::{Emitter, Frame, Value};
use super::function::{Interface, passed};
use super::memory::ALIGNMENT;
use super::{Error, Outcome, refuse};
use crate::base::target::DeviceKind;
use crate::base::{DType, Span};
use crate::codegen::network::{Address, Home, Network, Step};
use crate::tir::abi::{self, Tag};
use crate::tir::analysis::signature::{is_packed, signature};
use crate::tir::ir::{Buffer, Expr, Var};
use inkwell::GlobalVisibility;
use inkwell::attributes::AttributeLoc;
use inkwell::module::Linkage;
use inkwell::values::FunctionValue;
use rustc_hash::{FxHashMap, FxHashSet};

/// The memory that the steps work on.
struct Memory<'c, 'n> {
    arguments: Vec<Value<'c>>,
    constants: Vec<Value<'c>>,
    workspace: Value<'c>,
    homes: &'n [Home],
}

impl<'c> Emitter<'c, '_> {
    /// Adds it to the module, which has the kernels already.
    pub fn network(&mut self, network: &Network) -> Outcome<Interface<'c>> {
        let Network { symbol, signature, .. } = network;
        let buffers: Vec<&Buffer> = signature.buffers().collect();
        let ty = self.context.i32_type().fn_type(&vec![self.pointer_type().into(); buffers.len()], false);
        // The packed function that calls it has declared it, if there is one.
        let native = self.module.get_function(symbol).unwrap_or_else(|| self.module.add_function(symbol, ty, None));
        if native.get_type() != ty || native.count_basic_blocks() > 0 {
            return refuse(&format!("this as `{symbol}`, which is the name of another function"), signature.span);
        }
        // Networks often have kernels of the same name, and each must call its own when one process loads several.
        for function in self.interfaces.iter().map(|interface| interface.native).chain([native]) {
            if function.get_linkage() == Linkage::External {
                function.as_global_value().set_visibility(GlobalVisibility::Protected);
            }
        }
        // It only makes calls, and inlining them would compile each kernel again for each layer that uses it.
        ["optnone", "noinline"].into_iter().for_each(|name| self.mark(native, AttributeLoc::Function, name, 0));
        self.builder.position_at_end(self.context.append_basic_block(native, "entry"));
        self.frame = Frame::default();
        let (params, arguments): (Vec<Var>, _) =
            (buffers.iter().map(|buffer| buffer.data.clone()).collect(), native.get_params());
        params.iter().zip(&arguments).for_each(|(var, &given)| self.bind(var, given));
        if self.has_checks {
            let results: FxHashSet<&Var> = params[network.inputs..].iter().collect();
            self.refuse_overlap(signature, |data| results.contains(data))?;
        }
        let bytes = self.int(network.workspace as i128, DType::INT64)?;
        let workspace =
            self.allocate_on_heap(bytes, &format!("the workspace of `{}`", signature.name), signature.span)?;
        let constants = network.constants.iter().map(|tensor| self.data(tensor.bytes())).collect();
        self.steps(&network.steps, &Memory { arguments, constants, workspace, homes: &network.homes })?;
        self.free_from(0)?;
        self.builder.build_return(Some(&self.status(0)))?;
        Ok(Interface { native, symbol: symbol.clone(), params, result: None, returns_status: false })
    }

    /// LLVM keeps a string as its bytes, where an array of numbers would be an object for each.
    fn data(&self, bytes: &[u8]) -> Value<'c> {
        self.global_constant(self.context.const_string(bytes, false).into(), "data", Some(ALIGNMENT))
    }

    fn pointer_to(&self, address: Address, memory: &Memory<'c, '_>) -> Outcome<Value<'c>> {
        let (start, offset) = match address {
            Address::Argument(position) => return Ok(memory.arguments[position]),
            Address::Constant(number) => return Ok(memory.constants[number]),
            Address::Computed { slot, offset } => match memory.homes[slot] {
                Home::Argument(position) => (memory.arguments[position], offset),
                Home::Workspace(start) => (memory.workspace, start + offset),
            },
        };
        self.offset_by(start, self.int(offset as i128, DType::INT64)?)
    }

    fn steps(&mut self, steps: &[Step], memory: &Memory<'c, '_>) -> Outcome<()> {
        let holds = |this: &Self, flag: Address| this.read(this.pointer_to(flag, memory)?, DType::BOOL, Span::NONE);
        // For each open branch, the block in which the next `Else` or `EndIf` goes on, and the one where it ends.
        let (mut branches, mut packed_callers) = (Vec::new(), FxHashMap::default());
        for step in steps {
            match step {
                Step::Call { kernel, args } => {
                    let args = args.iter().map(|&arg| self.pointer_to(arg, memory));
                    let mut args = args.collect::<Outcome<Vec<_>>>()?;
                    let Interface { mut native, result, .. } = self.interfaces[*kernel];
                    if is_packed(&self.source.functions[*kernel]) {
                        native = match packed_callers.get(kernel) {
                            Some(&known) => known,
                            None => *packed_callers.entry(*kernel).or_insert(self.packed_caller(*kernel)?),
                        };
                    } else if let Some(dtype) = result {
                        args.push(self.reserve(self.ty(passed(dtype), Span::NONE)?)?);
                    }
                    self.check(self.call(native, &args)?)?;
                }
                Step::Copy { to, from, bytes } => {
                    let (to, from) = (self.pointer_to(*to, memory)?, self.pointer_to(*from, memory)?);
                    let size = self.context.i64_type().const_int(*bytes as u64, false);
                    self.builder.build_memcpy(to.into_pointer_value(), 1, from.into_pointer_value(), 1, size)?;
                }
                Step::FailIf { condition, fault } => self.fail_if(holds(self, *condition)?, (**fault).clone())?,
                Step::If { condition } => {
                    let [then, otherwise, end] = self.blocks(["then", "else", "endif"])?;
                    self.builder.build_conditional_branch(
                        holds(self, *condition)?.into_int_value(),
                        then,
                        otherwise,
                    )?;
                    self.builder.position_at_end(then);
                    branches.extend([(end, end), (otherwise, end)]);
                }
                Step::Else | Step::EndIf => {
                    let (next, end) = branches.pop().ok_or_else(|| Error::Internal("no branch is open".into()))?;
                    self.builder.build_unconditional_branch(end)?;
                    self.builder.position_at_end(next);
                }
            }
        }
        Ok(())
    }

    /// A function that takes a pointer for each buffer of a packed kernel, and passes them on as `DLTensor`s.
    fn packed_caller(&mut self, kernel: usize) -> Outcome<FunctionValue<'c>> {
        let (params, (_, resume)) = (signature(&self.source.functions[kernel]).params, self.current()?);
        let (pointer, long) = (self.pointer_type(), self.context.i64_type());
        let cpu = DeviceKind::Cpu.code();
        let caller = self.open_task("irc_pack", &vec![pointer; params.len()]);
        let [values, returned] = [params.len(), 2].map(|count| self.reserve(long.array_type(count as u32).into()));
        let (values, returned) = (values?, returned?);
        let word = |start: Value<'c>, index: usize| self.offset_by(start, self.int(index as i128 * 8, DType::INT64)?);
        for (index, (param, data)) in params.iter().zip(caller.get_params()).enumerate() {
            let buffer = param.buffer.as_ref().ok_or_else(|| Error::Internal("a kernel takes a scalar".into()))?;
            let sizes = buffer.shape.iter().filter_map(Expr::as_int).flat_map(|size| (size as i64).to_le_bytes());
            let shape = self.data(&sizes.collect::<Vec<_>>());
            let [_, device, rank, _, strides, offset] = abi::tensor_words(0, cpu, buffer.dtype, buffer.shape.len(), 0)
                .map(|word| long.const_int(word, false).into());
            let tensor = self.reserve(long.array_type(6).into())?;
            for (place, field) in [data, device, rank, shape, strides, offset].into_iter().enumerate() {
                self.builder.build_store(word(tensor, place)?.into_pointer_value(), field)?;
            }
            self.builder.build_store(word(values, index)?.into_pointer_value(), tensor)?;
        }
        let tags = self.data(&(Tag::Tensor as i32).to_le_bytes().repeat(params.len()));
        let count = self.status(params.len() as i64).into();
        let args = [values, tags, count, returned, word(returned, 1)?, pointer.const_zero()];
        self.builder.build_return(Some(&self.call(self.interfaces[kernel].native, &args)?))?;
        self.builder.position_at_end(resume);
        Ok(caller)
    }
}
