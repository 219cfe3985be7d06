//! Writes a module's kernels as CUDA C++ or OpenCL C.
//!
//! A value is a list of scalar C expressions, one for each lane, so an operation is written once for
//! every width and both dialects. Vector types appear where they pay on a GPU: in loads and stores.
//! A 16-bit float is its bits in memory, and a `float` that has been rounded everywhere else.

mod access;
mod arithmetic;
mod calls;
mod convergence;
mod convert;
mod cuda;
mod expr;
mod faults;
mod function;
mod intrinsics;
mod library;
mod memory;
mod opencl;
mod ptx;
mod stmt;
mod survey;
mod syntax;
mod tensor_cores;
mod text;
mod threads;
mod unit;
mod warps;

use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::ir::{Module, Name};
use function::Emitter;
use syntax::Syntax;
use unit::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Cuda,
    OpenCl,
}

/// One file of device code.
#[derive(Clone, Debug)]
pub struct Source {
    pub text: String,
    pub kernels: Vec<Kernel>,
    /// What each number that a kernel may report means, from 1 on.
    pub faults: Vec<Diagnostic>,
    /// The least compute capability that has all its instructions, such as 80, or 0 if any has.
    pub capability: i32,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The function's name in the module.
    pub function: Name,
    /// Its name in the text.
    pub symbol: String,
    /// One for each of the function's parameters, in order.
    pub params: Vec<Parameter>,
    /// Whether a pointer follows those, at which it leaves the number of a check that fails.
    pub may_fail: bool,
    /// The bytes of the arrays that each thread has, with those of the functions that it calls.
    pub private_bytes: u64,
    /// In OpenCL, one more `__local` argument then follows the others.
    pub has_dynamic_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Pointer,
    /// The type in which it is passed: a `bool` as `int8`, and a 16-bit float as `float32`.
    Scalar(DType),
}

type Outcome<T> = Result<T, Diagnostic>;

impl Dialect {
    fn syntax(self) -> &'static dyn Syntax {
        match self {
            Dialect::Cuda => &cuda::Cuda,
            Dialect::OpenCl => &opencl::OpenCl,
        }
    }
}

fn refusal(syntax: &dyn Syntax, what: impl std::fmt::Display, span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, format!("irc cannot generate {} for {what}", syntax.name()))
}

/// The kernels of a lowered module, and the device functions that they call.
pub fn emit(module: &Module, dialect: Dialect, has_checks: bool) -> Result<Source, Vec<Diagnostic>> {
    emit_marked(module, dialect, has_checks, false)
}

/// With `is_linked`, each line has a [`crate::base::links::mark`].
pub fn emit_marked(
    module: &Module,
    dialect: Dialect,
    has_checks: bool,
    is_linked: bool,
) -> Result<Source, Vec<Diagnostic>> {
    let mut unit = Unit::new(module, dialect.syntax(), has_checks);
    unit.is_linked = is_linked;
    let (mut kernels, mut prototypes, mut definitions) = (Vec::new(), String::new(), Vec::new());
    // Writing a function adds those that it calls to the list.
    while definitions.len() < unit.instances.len() {
        let written = Emitter::new(&mut unit, definitions.len()).function();
        match written.kernel {
            Some(kernel) => kernels.push(kernel),
            None => prototypes += &format!("{};\n", written.head),
        }
        definitions.push(format!("{} {{\n{}}}\n", written.head, written.body));
    }
    unit.check_calls(&mut kernels);
    if dialect == Dialect::OpenCl {
        let waiting = convergence::waiting(module);
        let written = unit.instances.keys().map(|(function, _)| &module.functions[*function]);
        let errors: Vec<_> = written.filter_map(|function| convergence::check(function, &waiting)).collect();
        errors.into_iter().for_each(|error| unit.report(error));
    }
    if !unit.errors.is_empty() {
        return Err(unit.errors.into_values().collect());
    }
    let parts = unit.library.into_definitions(&definitions).into_iter().chain([prototypes]).chain(definitions);
    let text = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    let faults = unit.faults.into_iter().flat_map(|faults| faults.into_values()).collect();
    Ok(Source {
        text: format!("{}{text}", dialect.syntax().preamble(&text)),
        kernels,
        faults,
        capability: unit.capability,
    })
}
