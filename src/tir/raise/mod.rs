//! Takes the last stages of TVM's own pipeline back to the forms that the interpreter and the back ends know.
//!
//! Those stages call TVM's runtime, which irc does not have. They are read, checked and printed as they are, and
//! raised only to be run or compiled. What they compute, and each check that they make, stays.

mod arguments;
mod launches;
mod workspaces;

pub use arguments::has_ffi_arguments;

use super::builtins::Intrinsic;
use super::ir::*;
use super::library::library_call;
use super::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_function};
use super::visit::{for_each_expr, uses_var};
use crate::base::dtype::Class;
use crate::base::{DType, ScopedMap};

pub fn module(module: &mut Module) {
    // Elsewhere a call to a C function is the user's own choice, which a back end keeps.
    let is_from_tvm = module.functions.iter().any(has_ffi_arguments);
    for function in &mut module.functions {
        if has_ffi_arguments(function) {
            arguments::unpack(function);
        }
        if calls_runtime(function) {
            function.body = launches::raised(&workspaces::raised(&function.body));
        }
        rewrite_function(&mut Leftovers { is_from_tvm, ..Leftovers::default() }, function);
    }
}

fn calls_runtime(function: &Function) -> bool {
    let (mut found, calls) = (false, [Intrinsic::AllocWorkspace, Intrinsic::CallPackedLowered]);
    for_each_expr(&function.body, |expr| found |= calls.iter().any(|&call| expr.as_call_to(call).is_some()));
    found
}

/// Replaces calls that have a plainer form, and sizes that nothing gives a value.
#[derive(Default)]
struct Leftovers {
    is_from_tvm: bool,
    defined: ScopedMap<Var, ()>,
    versions: BufferVersions,
    unbounded: rustc_hash::FxHashMap<Buffer, Buffer>,
}

impl Rewrite for Leftovers {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        if let Some([pointer, offset]) = expr.as_call_to(Intrinsic::AddByteOffset) {
            let byte = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), DType::scalar(Class::UInt, 8), expr.span);
            let [extent, mask] = [0, 3].map(super::emit::int);
            let args = vec![byte, pointer.clone(), offset.clone(), extent, mask];
            return Expr::intrinsic(Intrinsic::AccessPtr, args, DType::HANDLE, expr.span);
        }
        library_call(&expr).filter(|_| self.is_from_tvm).unwrap_or(expr)
    }

    /// A kernel is not given a size that only bounds its buffer. The memory behind the buffer bounds it instead.
    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let buffer = BufferVersions::rewrite(self, |this| &mut this.versions, buffer);
        let Some((first, rest)) = buffer.shape.split_first() else { return buffer };
        if !uses_var(first, |var| !self.defined.contains(var)) {
            return buffer;
        }
        let most: i128 = if first.dtype.bits < 64 { (1 << 31) - (1 << 20) } else { 1 << 40 };
        let rows = rest.iter().filter_map(Expr::as_int).fold(most, |rows, size| rows / size.max(1));
        let shape = [&[Expr::int(rows.min(*first.dtype.int_range().end()), first.dtype)], rest].concat();
        let unbounded = || BufferData { shape, ..BufferData::clone(&buffer) }.into();
        self.unbounded.entry(buffer.clone()).or_insert_with(unbounded).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.match_var(var);
        var.clone()
    }

    fn match_var(&mut self, var: &Var) {
        self.defined.insert(var.clone(), ());
    }

    fn enter(&mut self) {
        self.defined.enter();
    }

    fn leave(&mut self) {
        self.defined.leave();
    }
}
