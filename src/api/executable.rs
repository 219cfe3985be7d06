//! Compiling a program, saving it, and calling it on the caller's own memory.

use super::diagnostic::wrap;
use super::{DType, Diagnostic, Error, Program, Tensor, target_of};
use crate::base::scalar::Scalar;
use crate::base::{Code, Sources};
use crate::driver::call::{self, Callable};
use crate::driver::execute::Saved;
use crate::driver::{self, Inputs, Job, Runner};
use crate::runtime::resident::BUFFER_ALIGNMENT;
use crate::vm::{self, Elements, Returned};
use crate::{base, files};
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// How to compile. Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// As for `--target`. Without one it is the program's own, or else `llvm`.
    pub target: Option<String>,
    /// As for `-O`: from 0 to 4, and 2 unless it is set.
    pub level: u8,
    /// The parameters of a graph that become constants, as with `--params`.
    pub params: Vec<(String, Tensor)>,
}

impl Default for Options {
    fn default() -> Options {
        Options { target: None, level: 2, params: Vec::new() }
    }
}

/// One function, compiled. Several threads may call it at once.
pub struct Executable {
    callable: Callable,
    parameters: Vec<Parameter>,
    warnings: Vec<Diagnostic>,
    sources: Arc<Sources>,
}

/// A tensor or a number that an [`Executable`] takes. Each field of a graph's tuple `t` is one, named as in `t.0`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the program.
    pub name: String,
    /// The type of an element.
    pub dtype: DType,
    /// Each size that is fixed. A number has none.
    pub shape: Vec<Option<usize>>,
    /// Whether a call may write it, so that it needs an [`Argument::TensorMut`].
    pub is_written: bool,
}

/// What is given for a [`Parameter`]. A tensor has a type, a shape, and bytes that are compact, row-major and aligned
/// for one element.
#[derive(Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// A tensor that is only read.
    Tensor(DType, &'a [usize], &'a [u8]),
    /// A tensor that may be written.
    TensorMut(DType, &'a [usize], &'a mut [u8]),
    /// A number, which takes its parameter's type if it fits.
    Int(i128),
    /// A number for a parameter that is a float.
    Float(f64),
}

/// What a call gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// A TIR function returns nothing, and has left its results in its buffers.
    Nothing,
    /// What a TIR function returns. A `bool` is 0 or 1.
    Int(i128),
    /// What a TIR function returns.
    Float(f64),
    /// The result of a graph.
    Tensor(Tensor),
    /// The result of a graph.
    Tuple(Vec<Output>),
}

impl Program {
    /// Compiles the entry, as `irc build --emit exe` does.
    ///
    /// ```
    /// # #[cfg(feature = "llvm")] {
    /// let text = "def @main(%x: Tensor[(3), uint8]) { add(%x, %x) }";
    /// let double = irc::Program::parse("double.relay", text)?.compile(&irc::Options::default())?;
    /// let x = irc::Argument::Tensor(double.parameters()[0].dtype, &[3], &[1, 2, 3]);
    /// let irc::Output::Tensor(result) = double.run([x])? else { unreachable!() };
    /// assert_eq!(result.bytes(), [2, 4, 6]);
    /// # }
    /// # Ok::<(), irc::Error>(())
    /// ```
    pub fn compile(&self, options: &Options) -> Result<Executable, Error> {
        let (target, mut found) = (target_of(options.target.as_deref())?, Vec::new());
        if let Some(kind) = target.iter().map(|own| own.kind()).find(|kind| !["llvm", "opencl", "cuda"].contains(kind))
        {
            return Err(Error::Usage(format!("irc cannot run `{kind}` code: it has llvm, opencl and cuda")));
        }
        if options.level > 4 {
            return Err(Error::Usage(format!("the levels are 0 to 4, and not {}", options.level)));
        }
        let mut params = Inputs::default();
        params.add_tensors(options.params.iter().map(|(name, tensor)| (name.clone(), Ok(tensor.0.clone()))));
        let job = Job { target, params: (!options.params.is_empty()).then_some(params), ..self.job(options.level) };
        match job.build(self.for_passes(), &mut Runner::new(&mut found)).and_then(Callable::new) {
            Ok(callable) => Ok(Executable::new(callable, found, self.sources.clone())),
            Err(error) => Err(Error::of(error, found, &self.sources)),
        }
    }
}

/// A file's bytes, aligned so that its constants can be used where they are. They are not mapped, since the process
/// would be killed if its own program then wrote over the file.
fn read_aligned(path: &Path) -> std::io::Result<bytes::Bytes> {
    let file = std::fs::File::open(path)?;
    let (size, mut all) = (file.metadata()?.len(), Vec::<u8>::new());
    base::memory::fallibly(|| all.try_reserve_exact(size as usize + BUFFER_ALIGNMENT))?;
    let start = all.as_ptr().addr().wrapping_neg() % BUFFER_ALIGNMENT;
    all.resize(start, 0);
    file.take(size).read_to_end(&mut all)?;
    Ok(bytes::Bytes::from(all).slice(start..))
}

impl Executable {
    fn new(callable: Callable, warnings: Vec<base::Diagnostic>, sources: Arc<Sources>) -> Executable {
        let parameter = |(position, input): (usize, &driver::Input)| Parameter {
            name: input.name.clone(),
            dtype: DType(input.ty.dtype),
            shape: input.ty.shape.iter().map(|dim| dim.known()?.try_into().ok()).collect(),
            is_written: callable.writes(position),
        };
        let parameters = callable.inputs.iter().enumerate().map(parameter).collect();
        Executable { callable, parameters, warnings: wrap(warnings, &sources), sources }
    }

    /// Reads an `.ircx` file. It holds machine code, so load only one that you would trust as a program.
    pub fn load(path: impl AsRef<Path>) -> Result<Executable, Error> {
        let (path, mut sources) = (path.as_ref(), Sources::default());
        let bytes = read_aligned(path).map_err(|error| files::failed("read", path, &error));
        let saved = bytes.and_then(|bytes| Saved::read(&path.display().to_string(), &bytes, &mut sources));
        match (saved.and_then(Callable::new), Arc::new(sources)) {
            (Ok(callable), sources) => Ok(Executable::new(callable, Vec::new(), sources)),
            (Err(error), sources) => Err(Error::of(error, Vec::new(), &sources)),
        }
    }

    /// Writes an `.ircx` file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let bytes = vm::file::write(self.callable.shared.executable(), &self.sources);
        files::replace(path.as_ref(), &bytes).map_err(|error| Error::of(error, Vec::new(), &self.sources))
    }

    /// What it takes, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// What compiling it warned of.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// The error for an argument that the caller cannot make, at the parameter's line. `why` follows its name.
    pub fn refusal(&self, position: usize, why: &str) -> Error {
        let Some(input) = self.callable.inputs.get(position) else {
            return Error::Usage(format!("argument {position} {why}"));
        };
        let error = base::Diagnostic::error(Code::BadArgument, input.span, format!("`{}` {why}", input.name));
        Error::Program(wrap(vec![error], &self.sources))
    }

    /// Calls it, and waits for it. A CPU works on the tensors where they are; for a GPU they are copied there and back.
    ///
    /// The first call links the code and opens the devices, and so does one that is made while all others are running.
    pub fn run<'a>(
        &self,
        args: impl IntoIterator<Item = Argument<'a>, IntoIter: ExactSizeIterator>,
    ) -> Result<Output, Error> {
        let args = args.into_iter().map(|arg| match arg {
            Argument::Tensor(dtype, shape, bytes) => call::Argument::Tensor(dtype.0, shape, Elements::Read(bytes)),
            Argument::TensorMut(dtype, shape, bytes) => {
                call::Argument::Tensor(dtype.0, shape, Elements::Written(bytes))
            }
            Argument::Int(value) => call::Argument::Number(Scalar::Int(value)),
            Argument::Float(value) => call::Argument::Number(Scalar::Float(value)),
        });
        match self.callable.call(args) {
            Ok(returned) if self.callable.is_graph() => Ok(Output::of(returned)),
            Ok(Returned::Tuple(_)) => Ok(Output::Nothing),
            Ok(Returned::Tensor(number)) => Ok(match number.get(0) {
                Scalar::Int(value) => Output::Int(value),
                other => Output::Float(other.as_f64()),
            }),
            Err(vm::Error::Program(errors)) => Err(Error::Program(wrap(errors, &self.sources))),
            Err(vm::Error::Device(error)) => Err(Error::of(error.into(), Vec::new(), &self.sources)),
        }
    }
}

impl Output {
    fn of(returned: Returned) -> Output {
        match returned {
            Returned::Tensor(tensor) => Output::Tensor(Tensor(tensor)),
            Returned::Tuple(fields) => Output::Tuple(base::with_stack(|| fields.into_iter().map(Output::of).collect())),
        }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Executable").field("parameters", &self.parameters).finish_non_exhaustive()
    }
}
