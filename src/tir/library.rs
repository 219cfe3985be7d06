//! The functions of C's library, of CUDA's and of LLVM that compute what an intrinsic does.

use crate::tir::builtins::{Intrinsic, Returns};
use crate::tir::ir::{Expr, ExprKind};

/// The intrinsic's call in place of one such as `T.call_pure_extern("float32", "expf", x)`, which LowerIntrin writes.
pub fn library_call(call: &Expr) -> Option<Expr> {
    let kinds = [Intrinsic::CallPureExtern, Intrinsic::CallExtern, Intrinsic::CallLlvmPureIntrin];
    let [name, args @ ..] = kinds.into_iter().find_map(|kind| call.as_call_to(kind))? else { return None };
    let ExprKind::Str(name) = &name.kind else { return None };
    let spellings = match name.strip_prefix("llvm.") {
        Some(rest) => [rest.split('.').next(), None, None],
        // CUDA starts the name with `h` for half floats, and with `__` for a fast form.
        None => {
            [Some(name.trim_start_matches('_')), name.trim_start_matches('_').strip_suffix('f'), name.strip_prefix('h')]
        }
    };
    let intrinsic = spellings.into_iter().flatten().find_map(|name| named(name, call.dtype.is_float()))?;
    let count = intrinsic.signature().params.len();
    // Some of LLVM's take the count of their arguments first, and `ctlz` takes a flag last.
    let args = match args {
        [first, rest @ ..]
            if first.as_int() == Some(rest.len() as i128) && rest.len() >= count && first.dtype != rest[0].dtype =>
        {
            &rest[..count]
        }
        [value, _] if intrinsic == Intrinsic::Clz => std::slice::from_ref(value),
        _ => args,
    };
    let fits = args.len() == count && args.iter().all(|arg| arg.dtype == call.dtype);
    fits.then(|| Expr::intrinsic(intrinsic, args.to_vec(), call.dtype, call.span))
}

fn named(name: &str, is_float: bool) -> Option<Intrinsic> {
    match (name, is_float) {
        ("ctpop" | "popc" | "popcll" | "popcount", false) => Some(Intrinsic::Popcount),
        ("ctlz" | "clz", false) => Some(Intrinsic::Clz),
        ("fmuladd", true) => Some(Intrinsic::Fma),
        ("rint" | "roundeven", true) => Some(Intrinsic::Nearbyint),
        ("abs" | "habs", true) => Some(Intrinsic::Fabs),
        // C's `round` takes a tie away from zero, and `T.round` takes it to even.
        ("round" | "sigmoid", _) | (_, false) => None,
        _ => Intrinsic::named(name).filter(|own| own.returns() == Returns::Number),
    }
}
