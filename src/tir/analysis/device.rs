//! Which code runs on a device.

use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::ir::*;

/// The tag and the extent of the threads that a statement launches. Virtual threads are not launched.
pub fn threads(stmt: &Stmt) -> Option<(&Name, &Expr)> {
    match &stmt.kind {
        StmtKind::Launch(Launch { tag, extent, .. })
        | StmtKind::For(For { kind: ForKind::Thread(tag), range: Range { extent, .. }, .. }) => {
            (!is_virtual_thread(tag)).then_some((tag, extent))
        }
        _ => None,
    }
}

/// The variable, the tag and the range of a launch or of a loop that is bound to threads, even virtual ones.
pub fn launched(stmt: &Stmt) -> Option<(&Var, &Name, Range, &Body)> {
    match &stmt.kind {
        StmtKind::Launch(node) => Some((&node.var, &node.tag, Range::from_extent(node.extent.clone()), &node.body)),
        StmtKind::For(For { var, range, kind: ForKind::Thread(tag), body, .. }) => {
            Some((var, tag, range.clone(), body))
        }
        _ => None,
    }
}

/// A loop, or a launch as the bound loop that means the same.
pub fn as_loop(stmt: &Stmt) -> Option<For> {
    if let StmtKind::For(node) = &stmt.kind {
        return Some(node.clone());
    }
    let (var, tag, range, body) = launched(stmt)?;
    Some(For {
        var: var.clone(),
        range,
        kind: ForKind::Thread(tag.clone()),
        annotations: Attrs::new(),
        body: body.clone(),
    })
}

/// The target that a statement gives to its body.
pub fn marked_target(stmt: &Stmt) -> Option<&Target> {
    match &stmt.kind {
        StmtKind::Attr(attr) if &*attr.key == key::TARGET => attr.node.as_target(),
        _ => None,
    }
}

/// Whether the statement's body runs on its function's device, wherever the statement itself is.
pub fn enters_device(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Attr(attr) => matches!(&*attr.key, key::DEVICE_SCOPE | key::PIPELINE_EXEC_SCOPE),
        _ => threads(stmt).is_some(),
    }
}

/// Whether the statement's body is device code, by its threads or by its target.
pub fn runs_on_device(stmt: &Stmt) -> bool {
    enters_device(stmt) || marked_target(stmt).is_some_and(|target| target.device().is_gpu())
}

/// Whether all of a function that has its target is device code: a kernel, or something that kernels call.
pub fn is_device_code(function: &Function) -> bool {
    is_kernel(function) || function.target().is_some_and(|target| target.device().is_gpu() && target.host().is_none())
}

/// Whether the whole function has been marked as code for its device.
pub fn is_kernel(function: &Function) -> bool {
    let convention = function.attrs.get(key::CALLING_CONV).and_then(Value::as_int);
    function.flag(key::IS_GLOBAL_FUNC) || convention == Some(DEVICE_KERNEL_LAUNCH.into())
}

/// A function, with where it runs.
pub struct Placed<'m> {
    pub function: &'m Function,
    pub target: Option<&'m Target>,
    /// Whether all of it is device code.
    pub is_on_device: bool,
}

pub fn place<'m>(module: &'m Module, default: Option<&'m Target>) -> impl Iterator<Item = Placed<'m>> {
    // Few modules need this, and it takes a walk over all of one.
    let called = std::cell::LazyCell::new(|| super::calls::called(module));
    module.functions.iter().map(move |function| {
        let target = function.target().or(default.filter(|_| !function.flag(key::IS_HOST_FUNC)));
        let has_host = function.target().map_or(function.global_symbol().is_some(), |target| target.host().is_some());
        Placed { function, target, is_on_device: is_kernel(function) || !has_host && called.contains(&function.name) }
    })
}

/// The error for a loop or a block that needs a GPU's threads, in a function for a CPU.
pub fn no_threads_on_cpu(span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, "a CPU has no threads to bind this to")
        .help("use `--target opencl`, `cuda` or `interp`; on a CPU, write `T.parallel`")
}
