//! A compiled program, as a plain value. Each run has its own state, so threads can share one.
//!
//! A saved executable spells each variant and field by its name here, so renaming one needs a new version of the format.

use super::bytecode::{Function, HostInstruction, Instruction};
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::runtime::device::Image;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Default, Serialize, Deserialize)]
pub struct Executable {
    pub interface: Interface,
    /// The place and the span of each parameter of the entry. A scalar of TIR has none, and stays a tensor on the host.
    pub(super) inputs: Vec<Option<(usize, Span)>>,
    /// The first is the entry.
    pub(super) functions: Vec<Function<Instruction>>,
    pub(super) host_functions: Vec<HostFunction>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) constants: Vec<Constant>,
    /// The places after the host, which is place 0.
    pub(super) gpus: Vec<Gpu>,
    pub(super) objects: Vec<Object>,
    pub(super) faults: Vec<Fault>,
    /// The bytes of the constants and of the machine code. In a file they follow the rest.
    #[serde(skip)]
    pub(super) blobs: Vec<Bytes>,
}

const _: () = {
    const fn can_be_shared<T: Send + Sync>() {}
    can_be_shared::<Executable>();
};

/// What the entry takes, for checking and making up inputs when the program's source is not at hand.
#[derive(Default, Serialize, Deserialize)]
pub struct Interface {
    pub is_graph: bool,
    /// A program of one function, with the entry's parameters and no work to do.
    pub text: String,
    /// The names of those parameters, which a printer may have had to change.
    pub names: Vec<String>,
    /// For each buffer that is read before it is written, the warning to give if it is left as zeros.
    pub needed: Vec<(String, Fault)>,
    /// The positions of the parameters that a call may write. A file that does not say is from an irc whose code took
    /// every buffer to be aligned to 64 bytes, so that code is given copies.
    #[serde(default)]
    pub written: Option<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
pub struct HostFunction {
    pub params: Vec<DType>,
    pub body: Function<HostInstruction>,
}

/// A TIR function, as `Instruction::Invoke` calls it on one place.
#[derive(Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub span: Span,
    pub place: usize,
    pub params: Vec<Parameter>,
    pub result: Option<DType>,
    pub convention: Convention,
    pub body: Body,
    /// A host function, with its arguments, that fails unless symbolic sizes agree. Compiled code takes them on trust.
    pub guard: Option<(usize, Vec<Word>)>,
    pub is_shape_function: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Parameter {
    pub dtype: DType,
    /// For a buffer, each size that is known.
    pub shape: Option<Vec<Option<usize>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Convention {
    Plain(Vec<Word>),
    /// An array of tagged values, in which a tensor is a `DLTensor` with this `DLDeviceType`.
    Packed(i32),
}

/// Where one word of a plain call comes from.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Word {
    /// The address of a tensor, or the value of a scalar.
    Argument(usize),
    Size { argument: usize, axis: usize },
    Stride { argument: usize, axis: usize },
    Zero,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Native { object: usize, symbol: String },
    Host(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Constant {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub place: usize,
    pub blob: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    OpenCl,
    Cuda,
}

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub driver: Driver,
    /// As `irc devices` numbers it.
    pub number: usize,
    /// Each has its bytes in a blob.
    pub images: Vec<Image<usize>>,
    pub kernels: Vec<DeviceKernel>,
    /// What each number that a kernel may report means, from 1 on.
    pub faults: Range<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceKernel {
    pub symbol: String,
    /// Whether a last argument gives it a place for the number of a check that fails.
    pub may_fail: bool,
    /// The bytes of the arrays that each thread has.
    pub private_bytes: u64,
}

/// An object file for a CPU. It calls the C library, `irc_alloc`, `irc_free` and `irc_parallel`.
#[derive(Serialize, Deserialize)]
pub struct Object {
    pub blob: usize,
    pub cpu: Cpu,
    /// What each negative status means, from -1 on.
    pub faults: Range<usize>,
}

/// What machine code needs of the computer that runs it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub triple: String,
    pub features: Vec<String>,
}

/// A diagnostic that a run may give.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    code: Code,
    message: String,
    span: Span,
    help: Option<String>,
}

impl From<&Diagnostic> for Fault {
    fn from(error: &Diagnostic) -> Fault {
        Fault { code: error.code, message: error.message.clone(), span: error.span, help: error.help.clone() }
    }
}

impl From<&Fault> for Diagnostic {
    fn from(fault: &Fault) -> Diagnostic {
        let mut error = Diagnostic::error(fault.code, fault.span, &*fault.message);
        error.help.clone_from(&fault.help);
        error
    }
}

impl Executable {
    /// Gives its position.
    pub(super) fn add_blob(&mut self, bytes: Bytes) -> usize {
        self.blobs.push(bytes);
        self.blobs.len() - 1
    }

    /// Gives their positions.
    pub(super) fn add_faults(&mut self, faults: &[Diagnostic]) -> Range<usize> {
        self.faults.extend(faults.iter().map(Fault::from));
        self.faults.len() - faults.len()..self.faults.len()
    }

    pub(super) fn fault(&self, position: usize) -> super::Error {
        self.faults.get(position).map_or_else(|| super::malformed("fault"), |fault| Diagnostic::from(fault).into())
    }

    pub fn uses_gpu(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// Whether it has code for this kind of target.
    pub fn runs_on(&self, target: &Target) -> bool {
        let has = |driver: Driver| self.gpus.iter().any(|gpu| gpu.driver == driver);
        match target.kind() {
            "opencl" => has(Driver::OpenCl),
            "cuda" => has(Driver::Cuda),
            _ => !self.objects.is_empty() || self.gpus.is_empty(),
        }
    }

    /// Every span that a run or a listing may show.
    pub(super) fn spans(&self) -> impl Iterator<Item = Span> {
        let graphs = self.functions.iter().flat_map(|function| &function.spans);
        let host = self.host_functions.iter().flat_map(|function| &function.body.spans);
        let faults = self.faults.iter().chain(self.interface.needed.iter().map(|(_, fault)| fault));
        let kernels = self.kernels.iter().map(|kernel| kernel.span);
        let inputs = self.inputs.iter().flatten().map(|(_, span)| span);
        graphs.chain(host).chain(inputs).copied().chain(faults.map(|fault| fault.span)).chain(kernels)
    }
}
