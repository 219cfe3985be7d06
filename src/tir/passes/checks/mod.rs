//! InsertChecks: makes native code test whatever the interpreter would stop at, unless it is proved.
//!
//! An access is checked by a `T.checked` in its predicate. That leaves its indices as later passes need to see
//! them, and lets a GPU's thread skip the access and still reach its barriers.

mod hoist;
mod insert;
mod pointers;
mod ranges;
mod tensor_cores;

use super::convert_ssa;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{Expr, Module};
use crate::tir::parallel;

pub static INSERT_CHECKS: PassOver<Module> = Pass {
    details: "An access that is not proved in bounds gets a `T.checked` as its predicate, and a symbolic size an \
        assertion that it fits. Where one test ahead of a loop nest or a launch can stand for the checks in it, that \
        test picks a copy with none. A private function or a kernel may gain parameters for the sizes of its memory. \
        This pass is irc's own.",
    needs: "no blocks, and buffers that have not been flattened if each dimension is to be checked",
    ..Pass::new("InsertChecks", "Makes native code check its accesses and sizes.", |module, _, _| run(module))
};

pub fn run(module: &mut Module) {
    let bounds = pointers::bounds(module);
    let is_parallel = parallel::is_worthwhile(module.functions.iter());
    parallel::map(module.functions.iter_mut().zip(bounds).collect(), is_parallel, |(function, bounds)| {
        if insert::run(function, &bounds) && hoist::run(function) {
            convert_ssa::function(function);
        }
    });
}

fn checked(condition: Expr, code: Code, message: String, span: Span) -> Expr {
    let args = vec![condition, Expr::string(code.name(), span), Expr::string(message, span)];
    Expr::intrinsic(Intrinsic::Checked, args, DType::BOOL, span)
}

fn wide(value: &Expr) -> Expr {
    crate::tir::build::cast(value.clone(), DType::INT64)
}

fn long(value: i128) -> Expr {
    Expr::int(value, DType::INT64)
}
