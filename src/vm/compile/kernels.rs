//! Generates the code of the TIR functions that are invoked, each for its place.

use super::host::HostCode;
use super::{Builder, Options, Wanted};
use crate::base::{DType, Target, diagnostic};
use crate::codegen::c::{self, Dialect, Source};
use crate::relay::passes::shape_function::{bind_sizes, limit_sizes};
use crate::runtime::cuda;
use crate::runtime::device::Image;
use crate::runtime::resident::HOST;
use crate::tir::analysis::calls;
use crate::tir::analysis::signature::{device_type, is_packed, passed_values};
use crate::tir::ir::{Buffer, Expr, Function, Module, Param, Type, Var, key};
use crate::vm::executable::{Body, Convention, DeviceKernel, Driver, Executable, Kernel, Object, Parameter, Word};
use crate::vm::{Error, Result, STACK_BYTES, native};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// The most object files for one target. They are compiled in parallel, and each costs a few milliseconds of its own.
const MAX_OBJECTS: usize = 16;

/// By the number of a kernel, its body and the type of its result.
type Bodies = FxHashMap<usize, (Body, Option<DType>)>;

impl Builder<'_> {
    pub(super) fn finish(mut self) -> Result<Executable> {
        let mut bodies = self.add_objects()?;
        for memory in 0..=self.gpus.len() {
            let source = memory.checked_sub(1).map(|gpu| self.device_source(gpu)).transpose()?;
            let mut host = HostCode::new(self.module, source.as_ref(), &mut self.executable);
            for (number, (&(position, _), wanted)) in self.wanted.iter().enumerate() {
                if wanted.memory == memory && !bodies.contains_key(&number) {
                    let result = wanted.signature.returns.as_ref().map(Type::dtype);
                    bodies.insert(number, (Body::Host(host.function(position)?), result));
                }
            }
            source.into_iter().try_for_each(|source| self.add_images(memory - 1, source))?;
        }
        for (number, ((position, _), wanted)) in std::mem::take(&mut self.wanted).into_iter().enumerate() {
            let (body, result) = bodies.remove(&number).expect("every kernel is on some place");
            let kernel = self.describe(&self.module.functions[position], wanted, body, result)?;
            self.executable.kernels.push(kernel);
        }
        Ok(self.executable)
    }

    fn add_objects(&mut self) -> Result<Bodies> {
        let (Options { has_checks, is_saved }, module) = (self.options, self.module);
        // For each target, the number of each kernel and the position of its function.
        let mut targets: Vec<(Target, Vec<(usize, usize)>)> = Vec::new();
        for (number, (&(position, memory), wanted)) in self.wanted.iter().enumerate() {
            let Some(target) = wanted.place.as_ref().filter(|_| memory == HOST).map(|place| &place.target) else {
                continue;
            };
            match targets.iter_mut().find(|(known, _)| known == target) {
                Some((_, kernels)) => kernels.push((number, position)),
                None => targets.push((target.clone(), vec![(number, position)])),
            }
        }
        let (mut bodies, symbol) = (Bodies::default(), |number: usize| format!("irc_entry_{number}"));
        for (target, kernels) in targets {
            let compile = |kernels: &[(usize, usize)]| {
                let reached = calls::reached(module, kernels.iter().map(|&(_, position)| position));
                let functions = reached.iter().map(|&position| module.functions[position].clone()).collect();
                let entries: Vec<_> =
                    kernels.iter().zip(0..).map(|(&(number, _), own)| (own, symbol(number))).collect();
                let part = Module { functions, ..Module::default() };
                stacker::grow(STACK_BYTES, || native::compile(&part, &entries, &target, has_checks, !is_saved))
            };
            let share = kernels.len().div_ceil(MAX_OBJECTS);
            let objects: Vec<_> = kernels.par_chunks(share).map(compile).collect();
            let cpu = if is_saved { native::requirements(&target)? } else { Default::default() };
            for (compiled, kernels) in objects.into_iter().zip(kernels.chunks(share)) {
                let (native::Object { bytes, results, faults }, object) = (compiled?, self.executable.objects.len());
                let (blob, faults) = (self.executable.add_blob(bytes.into()), self.executable.add_faults(&faults));
                self.executable.objects.push(Object { blob, cpu: cpu.clone(), faults });
                let body = |(&(number, _), result)| (number, (Body::Native { object, symbol: symbol(number) }, result));
                bodies.extend(kernels.iter().zip(results).map(body));
            }
        }
        Ok(bodies)
    }

    /// The device code that the functions which are invoked on a GPU can launch.
    fn device_source(&self, gpu: usize) -> Result<Source> {
        let invoked = self.wanted.keys().filter(|(_, memory)| *memory == gpu + 1).map(|&(position, _)| position);
        let mut reached = Vec::from_iter(calls::reached(self.module, invoked));
        reached.sort();
        let functions = reached.into_iter().map(|position| self.module.functions[position].clone()).collect();
        let dialect = if self.executable.gpus[gpu].driver == Driver::Cuda { Dialect::Cuda } else { Dialect::OpenCl };
        c::emit(&Module { functions, ..Module::default() }, dialect, self.options.has_checks).map_err(|mut errors| {
            diagnostic::sort(&mut errors);
            Error::Program(errors)
        })
    }

    fn add_images(&mut self, gpu: usize, source: Source) -> Result<()> {
        let (number, arch) = (self.gpus[gpu].number, self.gpus[gpu].target.option("arch"));
        let images = match self.executable.gpus[gpu].driver {
            _ if source.kernels.is_empty() => Vec::new(),
            Driver::OpenCl => vec![Image { arch: String::new(), is_machine_code: false, bytes: source.text.into() }],
            Driver::Cuda if self.options.is_saved => {
                cuda::images_to_save(&source.text, source.capability, number, arch)?
            }
            Driver::Cuda => vec![cuda::image_for_device(&source.text, source.capability, number, arch)?],
        };
        let saved = |Image { arch, is_machine_code, bytes }| Image {
            arch,
            is_machine_code,
            bytes: self.executable.add_blob(bytes),
        };
        let (images, faults) = (images.into_iter().map(saved).collect(), self.executable.add_faults(&source.faults));
        let kernel =
            |c::Kernel { symbol, may_fail, private_bytes, .. }| DeviceKernel { symbol, may_fail, private_bytes };
        let own = &mut self.executable.gpus[gpu];
        (own.images, own.faults, own.kernels) = (images, faults, source.kernels.into_iter().map(kernel).collect());
        Ok(())
    }

    fn describe(&mut self, function: &Function, wanted: Wanted, body: Body, result: Option<DType>) -> Result<Kernel> {
        let Wanted { signature, memory, .. } = wanted;
        let parameter = |Param { var, buffer }: &Param| {
            let size = |size: &Expr| size.as_int().and_then(|size| size.try_into().ok());
            let shape = buffer.as_ref().map(|buffer| buffer.shape.iter().map(size).collect());
            Parameter { dtype: buffer.as_ref().map_or(var.dtype(), |buffer| buffer.dtype), shape }
        };
        let (convention, result, guard) = if is_packed(function) {
            let device = device_type(function).unwrap_or(1) as i32;
            (Convention::Packed(device), signature.returns.as_ref().map(Type::dtype), None)
        } else {
            let words = passed_values(function)
                .iter()
                .zip(0..)
                .map(|(var, position)| word(&signature, var, position))
                .collect();
            (Convention::Plain(words), result, self.guard(&signature)?)
        };
        Ok(Kernel {
            name: function.name.to_string(),
            span: function.span,
            place: memory,
            params: signature.params.iter().map(parameter).collect(),
            result: result.filter(|dtype| dtype.is_number()),
            convention,
            body,
            guard,
            is_shape_function: function.flag(key::IS_SHAPE_FUNC),
        })
    }

    /// A host function that takes every scalar and every size, unless the sizes are all known.
    fn guard(&mut self, signature: &Function) -> Result<Option<(usize, Vec<Word>)>> {
        let (span, mut params, mut words) = (signature.span, Vec::new(), Vec::new());
        let (mut arguments, mut buffers): (Vec<usize>, Vec<Buffer>) = Default::default();
        for (argument, Param { var, buffer }) in signature.params.iter().enumerate() {
            match buffer {
                Some(buffer) if buffer.shape.iter().all(|size| size.as_int().is_some()) => {}
                Some(buffer) => (arguments.push(argument), buffers.push(buffer.clone())).0,
                None => (params.push(var.clone()), words.push(Word::Argument(argument))).0,
            }
        }
        if buffers.is_empty() {
            return Ok(None);
        }
        let mut known = params.iter().cloned().collect();
        let actual = |buffer: usize, axis: usize| {
            words.push(Word::Size { argument: arguments[buffer], axis });
            Expr::var(params.push_mut(Var::new("size", Type::Prim(DType::INT64), span)), span)
        };
        let body =
            bind_sizes(&buffers, actual, &mut known, span).into_iter().chain(limit_sizes(&buffers, span)).collect();
        let (name, params) =
            (format!("sizes_of_{}", signature.name).into(), params.into_iter().map(|var| Param { var, buffer: None }));
        let function = Function { name, params: params.collect(), returns: None, body, ..signature.clone() };
        let module = Module { functions: vec![function], ..Module::default() };
        Ok(Some((HostCode::new(&module, None, &mut self.executable).function(0)?, words)))
    }
}

/// Where the value at `position` of a plain call comes from, which is that of `var`.
fn word(signature: &Function, var: &Var, position: usize) -> Word {
    if position < signature.params.len() {
        return Word::Argument(position);
    }
    let buffers =
        || signature.params.iter().zip(0..).filter_map(|(param, argument)| Some((param.buffer.as_ref()?, argument)));
    let axis_in = |parts: &[Expr]| parts.iter().position(|part| part.as_var() == Some(var));
    let size = buffers().find_map(|(buffer, argument)| Some(Word::Size { argument, axis: axis_in(&buffer.shape)? }));
    let stride =
        || buffers().find_map(|(buffer, argument)| Some(Word::Stride { argument, axis: axis_in(&buffer.strides)? }));
    size.or_else(stride).unwrap_or(Word::Zero)
}
