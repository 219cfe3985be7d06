//! An executable as text, for people. Nothing reads it back.

use super::bytecode::{Callee, Function, HostInstruction, Instruction, Launch, Register, Sizes, scalar_of};
use super::executable::{Body, Driver, Executable};
use crate::base::text::{count, printable};
use crate::base::{Diagnostic, Sources};
use std::fmt::{self, Display};

impl Display for Register {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "${}", self.0)
    }
}

impl Display for Sizes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Sizes::Known(sizes) => write!(out, "{sizes:?}"),
            Sizes::In(register) => register.fmt(out),
        }
    }
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

struct Listing<'l> {
    executable: &'l Executable,
    sources: &'l Sources,
    lines: Vec<String>,
}

pub fn text(executable: &Executable, sources: &Sources) -> String {
    let mut listing = Listing { executable, sources, lines: Vec::new() };
    listing.tables();
    for (number, function) in executable.functions.iter().enumerate() {
        listing.function(&format!("function {number}"), function, Listing::instruction);
    }
    for (number, function) in executable.host_functions.iter().enumerate() {
        listing.function(&format!("host function {number}"), &function.body, Listing::host_instruction);
    }
    listing.lines.iter().map(|line| printable(line) + "\n").collect()
}

impl Listing<'_> {
    fn size_of(&self, blob: usize) -> String {
        count(self.executable.blobs.get(blob).map_or(0, |blob| blob.len()), "byte")
    }

    fn place(&self, place: usize) -> String {
        match place.checked_sub(1).and_then(|gpu| self.executable.gpus.get(gpu)) {
            Some(gpu) if gpu.driver == Driver::Cuda => format!("cuda:{}", gpu.number),
            Some(gpu) => format!("opencl:{}", gpu.number),
            None => "host".to_owned(),
        }
    }

    fn tables(&mut self) {
        let Executable { constants, kernels, gpus, objects, .. } = self.executable;
        let mut lines = vec![String::new()];
        for (number, constant) in constants.iter().enumerate() {
            lines.push(format!(
                "constant {number}: {}{:?} on {}",
                constant.dtype,
                constant.shape,
                self.place(constant.place)
            ));
        }
        for (number, object) in objects.iter().enumerate() {
            let (size, needs) = (self.size_of(object.blob), list(&object.cpu.features));
            lines.push(format!("object {number}: {size} for {} with [{needs}]", object.cpu.triple));
        }
        for (gpu, place) in gpus.iter().zip(1..) {
            for image in &gpu.images {
                let form = match gpu.driver {
                    Driver::OpenCl => "OpenCL C".to_owned(),
                    Driver::Cuda => {
                        format!("{} for {}", if image.is_machine_code { "machine code" } else { "PTX" }, image.arch)
                    }
                };
                lines.push(format!("image on {}: {} of {form}", self.place(place), self.size_of(image.bytes)));
            }
            let kernels = gpu.kernels.iter().enumerate();
            lines.extend(kernels.map(|(number, kernel)| format!("  device kernel {number}: {}", kernel.symbol)));
        }
        for (number, kernel) in kernels.iter().enumerate() {
            let body = match &kernel.body {
                Body::Native { object, .. } => format!("object {object}"),
                Body::Host(function) => format!("host function {function}"),
            };
            lines.push(format!("kernel {number}: {} on {}, in {body}", kernel.name, self.place(kernel.place)));
        }
        self.lines.extend(lines);
    }

    fn function<I>(&mut self, title: &str, function: &Function<I>, show: fn(&Self, &I) -> String) {
        self.lines.push(String::new());
        self.lines.push(format!("{title}: {}, with {}", function.name, count(function.registers, "register")));
        let mut previous = None;
        for (position, instruction) in function.code.iter().enumerate() {
            let own = self.sources.absent.get(&function.span(position)).map(|(file, start, _)| (file, start.line));
            let line = format!("{position:5}  {}", show(self, instruction));
            self.lines.push(match own.filter(|_| std::mem::replace(&mut previous, own) != own) {
                Some((file, number)) => format!("{line:72}  // {file}:{number}"),
                None => line,
            });
        }
    }

    fn fault(&self, fault: usize) -> String {
        let error = self.executable.faults.get(fault).map(Diagnostic::from);
        error.map_or(String::new(), |error| format!("{} {:?}", error.code.name(), error.message))
    }

    fn callee(&self, callee: Callee) -> String {
        match callee {
            Callee::Function(number) => {
                format!("@{}", self.executable.functions.get(number).map_or("", |own| &own.name))
            }
            Callee::Closure(register) => register.to_string(),
        }
    }

    fn instruction(&self, instruction: &Instruction) -> String {
        use Instruction::*;
        match instruction {
            Move { to, from, take } => format!("{to} = {} {from}", if *take { "take" } else { "move" }),
            Constant { to, constant } => format!("{to} = constant {constant}"),
            Kill { register } => format!("kill {register}"),
            AllocStorage { to, size, place } => format!("{to} = alloc_storage {size} on {}", self.place(*place)),
            AllocTensor { to, storage, offset, shape, dtype } => {
                format!("{to} = alloc_tensor {dtype} {shape} in {storage} at {offset}")
            }
            Reshape { to, from, shape } => format!("{to} = reshape {from} to {shape}"),
            ShapeOf { to, of, .. } => format!("{to} = shape_of {of}"),
            Copy { to, from, place } => format!("{to} = copy {from} to {}", self.place(*place)),
            Invoke { to, kernel, inputs, outputs } => {
                let name = self.executable.kernels.get(*kernel).map_or("", |kernel| &kernel.name);
                format!("{to} = invoke {name}({}) -> ({})", list(inputs), list(outputs))
            }
            CheckShape { of, declared, .. } => format!("check_shape {of}: {declared}"),
            FailIf { condition, fault } => format!("fail_if {condition} {}", self.fault(*fault)),
            NoMatch { of } => format!("no_match {of}"),
            Record { to, constructor, fields } => {
                format!("{to} = {}({})", constructor.as_deref().unwrap_or("tuple"), list(fields))
            }
            Field { to, of, index } => format!("{to} = {of}.{index}"),
            NewRef { to, value } => format!("{to} = ref {value}"),
            ReadRef { to, cell } => format!("{to} = ref_read {cell}"),
            WriteRef { to, cell, value } => format!("{to} = ref_write {cell}, {value}"),
            Closure { to, function, captured } => format!("{to} = closure of function {function} [{}]", list(captured)),
            Call { to, callee, args, kills } => {
                format!("{to} = call {}({}) killing [{}]", self.callee(*callee), list(args), list(kills))
            }
            TailCall { callee, args } => format!("tail_call {}({})", self.callee(*callee), list(args)),
            Return { value } => format!("return {value}"),
            Jump { target } => format!("jump {target}"),
            JumpUnless { condition, target } => format!("jump {target} unless {condition}"),
            JumpUnlessMadeBy { of, constructor, target } => format!("jump {target} unless {of} is {constructor}"),
        }
    }

    fn host_instruction(&self, instruction: &HostInstruction) -> String {
        use HostInstruction as I;
        match instruction {
            I::Constant { to, word, dtype } => format!("{to} = {dtype} {}", scalar_of(*word, *dtype)),
            I::Move { to, from } => format!("{to} = {from}"),
            I::Cast { to, from, dtype } => format!("{to} = cast {from} to {dtype}"),
            I::Binary { to, op, dtype, a, b } => {
                format!("{to} = {} {dtype} {a}, {b}", format!("{op:?}").to_lowercase())
            }
            I::Intrinsic { to, name, args, .. } => format!("{to} = {}({})", name.signature().name, list(args)),
            I::Advance { to, pointer, count, bytes } => format!("{to} = {pointer} + {count} * {bytes}"),
            I::Load { to, pointer, dtype } => format!("{to} = load {dtype} {pointer}"),
            I::Store { pointer, value, dtype } => format!("store {dtype} {value} at {pointer}"),
            I::Allocate { to, factors } => format!("{to} = allocate [{}]", list(factors)),
            I::Free { pointer } => format!("free {pointer}"),
            I::Call { to, function, args } => format!("{to} = call host function {function} ({})", list(args)),
            I::Launch(Launch { kernel, args, extents, shared_bytes }) => {
                let axes = |axes: &[Option<Register>]| {
                    list(axes.iter().map(|own| own.map_or("1".into(), |own| own.to_string())))
                };
                let (args, blocks, threads) =
                    (list(args.iter().map(|(arg, _)| arg)), axes(&extents[..3]), axes(&extents[3..]));
                let shared = shared_bytes.map_or(String::new(), |bytes| format!(" shared {bytes}"));
                format!("launch device kernel {kernel} ({args}) blocks ({blocks}) threads ({threads}){shared}")
            }
            I::Fail { fault, .. } => format!("fail {}", self.fault(*fault)),
            I::Return { value } => format!("return {}", list(value)).trim_end().to_owned(),
            I::Jump { target } => format!("jump {target}"),
            I::JumpUnless { condition, target } => format!("jump {target} unless {condition}"),
        }
    }
}
