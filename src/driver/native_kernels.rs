//! Runs the long kernels of a graph as native code, so that the stages of a whole model can be compared.
//!
//! The graph itself, with the memory that it plans, stays in the interpreter. The native code checks each access that
//! is not proved to be in bounds, so a kernel that a pass has broken gives an error there too.

use super::{Choices, Goal, Job, Module, Runner};
use crate::base::{Diagnostic, SourceFile, Target, Tensor};
use crate::runtime::value::Value;
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::evaluate::evaluate;
use crate::tir::ir::{self as tir, Body, Function, Launch, StmtKind, Var, key};
use crate::vm::{self, Executable, Machine};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// A kernel with fewer statements to run is interpreted sooner than it is compiled. One with more would take minutes.
const STEPS: std::ops::Range<i128> = 1 << 15..1 << 38;

/// The kernels that have been compiled, by their text. Most passes leave most kernels as they are.
#[derive(Default)]
pub struct NativeKernels(Mutex<FxHashMap<String, Option<Arc<Executable>>>>);

/// The most statements that `body` runs, if the extents of its loops follow from `sizes`.
fn steps(body: &Body, sizes: &[(Var, i128)]) -> Option<i128> {
    body.iter().try_fold(0, |total: i128, stmt| {
        let times = match &stmt.kind {
            StmtKind::For(node) => evaluate(&node.range.extent, sizes)?.max(0),
            StmtKind::Launch(Launch { extent, .. }) => evaluate(extent, sizes)?.max(0),
            StmtKind::While { .. } => return None,
            _ => 1,
        };
        let inner = |sum: i128, body| Some(sum.saturating_add(crate::base::with_stack(|| steps(body, sizes))?));
        Some(total.saturating_add(stmt.bodies().try_fold(1, inner)?.saturating_mul(times)))
    })
}

fn compile(module: tir::Module) -> Option<Arc<Executable>> {
    let job = Job::new(Arc::new(SourceFile::generated(String::new())), Choices::at_level(2));
    let (job, mut ignored) = (Job { target: Some(Target::llvm()), ..job }, Vec::new());
    let (mut module, runner) = (Module::from(module), &mut Runner::new(&mut ignored));
    job.schedule(&mut module, Goal::Run, true, runner).ok()?;
    let lowered = job.lower_unchecked(module, runner).ok()?;
    job.executable(&lowered, Goal::Run, runner).ok().map(Arc::new)
}

impl NativeKernels {
    /// The tensor of each parameter when `function` has run on `args`. It gives nothing if the interpreter should run it.
    pub fn call(&self, function: &Function, args: &[Tensor]) -> Option<Result<Vec<Tensor>, Diagnostic>> {
        let buffers = function.params.iter().map(|param| param.buffer.as_ref()).collect::<Option<Vec<_>>>()?;
        let dims = buffers.iter().zip(args).flat_map(|(buffer, tensor)| buffer.shape.iter().zip(tensor.shape()));
        let sizes = Vec::from_iter(dims.filter_map(|(dim, &size)| Some((dim.as_var()?.clone(), size as i128))));
        (STEPS.contains(&steps(&function.body, &sizes)?) && callees(function).is_empty()).then_some(())?;

        let attrs = [(key::GLOBAL_SYMBOL.into(), tir::Value::string("main"))].into();
        let functions = vec![Function { name: "main".into(), attrs, ..function.clone() }];
        let module = tir::Module { functions, ..Default::default() };
        let mut compiled = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let executable =
            compiled.entry(crate::tir::print::module(&module)).or_insert_with(|| compile(module)).clone()?;
        let run = |mut machine: Machine| {
            let sent = machine.send(&Vec::from_iter(args.iter().cloned().map(Value::Tensor)))?;
            machine.run(&sent).and_then(|result| machine.receive(&result))
        };
        match Machine::load(&executable, 0).and_then(run) {
            Ok(result) => Some(Ok(result.tensors().into_iter().map(|(_, tensor)| tensor).collect())),
            Err(vm::Error::Program(errors)) => errors.into_iter().next().map(Err),
            Err(vm::Error::Device(_)) => None,
        }
    }
}
