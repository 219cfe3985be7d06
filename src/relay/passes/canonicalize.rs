//! CanonicalizeOps, CanonicalizeCast and FastMath: each gives single calls another form.

use super::KeptOps;
use super::build::{self, Applied, Builder};
use crate::base::pass::{Pass, PassOver, options};
use crate::relay::ir::*;
use crate::relay::ops::Pattern;

options! {
    pub struct Options {
        /// The operators whose calls are left as they are.
        keep: KeptOps = "[]",
    }
}

pub static CANONICALIZE_OPS: PassOver<Module, Options> = Pass {
    level: 3,
    ..Pass::new("CanonicalizeOps", "Writes `nn.bias_add` as `add`.", |module, options, _| ops(module, &options.keep.0))
};

pub static CANONICALIZE_CAST: PassOver<Module> = Pass {
    level: 3,
    details: "Each copy can then be fused with its user, so that only the narrow tensor is stored.",
    ..Pass::new("CanonicalizeCast", "Repeats a widening cast for each elementwise user.", |module, _, _| casts(module))
};

pub static FAST_MATH: PassOver<Module, Options> = Pass {
    level: 4,
    changes_floats: true,
    ..Pass::new(
        "FastMath",
        "Uses the `fast_` forms of `exp`, `erf`, `tanh` and `nn.softmax`, which a back end may approximate.",
        |module, options, _| fast_math(module, &options.keep.0),
    )
};

pub fn ops(module: &mut Module, keep: &[String]) {
    build::rewrite(module, keep, |build, call, _| {
        let bias = (call.name() == "nn.bias_add").then(|| broadcast_bias(build, call))??;
        build.binary("add", call.args[0], bias)
    });
}

/// The bias of a call to `nn.bias_add`, as `add` needs it.
pub(super) fn broadcast_bias(build: &mut Builder, call: &Applied) -> Option<Id> {
    let rank = build.tensor(call.args[0])?.shape.len();
    build.along(call.args[1], call.attrs.axis(rank), rank)
}

/// Gives each elementwise user of a widening cast its own, so that it is the narrow tensor which is stored.
pub fn casts(module: &mut Module) {
    build::edit(module, |old, free, build| {
        let bits = |id: Id| old[id].ty.as_tensor().map(|tensor| tensor.dtype.bits);
        let widens =
            |id: Id| Applied::of(&old[id]).is_some_and(|call| call.name() == "cast" && bits(call.args[0]) < bits(id));
        let mut is_taken = old.per_node(false);
        for id in old.ids().filter(|&id| free[id]) {
            let Some(call) = Applied::of(&old[id]).filter(|call| call.op.pattern() <= Pattern::Broadcast) else {
                continue;
            };
            let own = |arg: Id| match widens(arg) && std::mem::replace(&mut is_taken[arg], true) {
                true => build.graph.push(old[arg].clone()),
                false => arg,
            };
            let args: Ids = call.args.into_iter().map(own).collect();
            build.graph[id].kind.set_operands(args);
        }
    });
}

pub fn fast_math(module: &mut Module, keep: &[String]) {
    build::rewrite(module, keep, |build, call, _| {
        let fast = match call.name() {
            "exp" => "fast_exp",
            "erf" => "fast_erf",
            "tanh" => "fast_tanh",
            "nn.softmax" => "nn.fast_softmax",
            _ => return None,
        };
        build.tensor(call.args[0]).filter(|tensor| tensor.dtype.is_float())?;
        build.changed(fast, call, &call.args, &[])
    });
}
