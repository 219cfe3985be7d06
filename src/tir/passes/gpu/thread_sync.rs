//! ThreadSync: adds the barriers that the memory of one scope needs.

use super::barriers;
use super::hazards::BarrierPolicy;
use super::kernels::map_kernels;
use crate::base::Diagnostic;
use crate::base::pass::{OptionType, Pass, PassOver, must_be, options};
use crate::base::text::listed;
use crate::tir::analysis::memory::Origins;
use crate::tir::ir::*;

options! {
    pub struct Options {
        /// The scope of the memory to guard.
        storage_scope: StorageScope,
    }
}

pub static THREAD_SYNC: PassOver<Function, Options> = Pass {
    details: "Afterwards a block's threads give the results that they would in lock-step. A barrier parts a read from \
        a write unless each thread stays with an element of its own, and parts two writes that different threads may \
        make to one element. A store that reads what another thread overwrites in it is split around a barrier. Under \
        a condition or in a loop on which a block's threads differ, no barrier can go, and one that is really needed \
        there is a `divergent-barrier` error. `T.tvm_thread_invariant` promises that they agree. Two calls that are \
        both handed pointers are parted only if one reads and the other writes. Nothing is added inside \
        `T.attr(0, \"barriers_placed\", 1)`, which irc's own pipelines have.",
    needs: "no blocks inside the kernels that use that memory",
    ..Pass::new("ThreadSync", "Adds the barriers that shared memory needs.", |function, options, diagnostics| {
        run(function, options.storage_scope.0, diagnostics)
    })
};

/// A storage scope whose memory several threads share.
#[derive(Clone, Copy)]
pub struct StorageScope(pub &'static str);

impl OptionType for StorageScope {
    fn read(name: &str, value: &serde_json::Value, _: u8) -> Result<StorageScope, String> {
        const SCOPES: [&str; 3] = ["shared", "shared.dyn", "warp"];
        let scope = SCOPES.into_iter().find(|scope| value == scope);
        scope.map(StorageScope).ok_or_else(|| must_be(name, &listed(SCOPES, "or"), value))
    }
}

fn run(function: &mut Function, scope: &str, diagnostics: &mut Vec<Diagnostic>) {
    let origins = Origins::merging_aliases(function);
    let policy = BarrierPolicy { scope, guards: &|memory| memory.scope() == scope, is_generous: true, merged: None };
    map_kernels(function, |kernel, _| {
        barriers::insert(kernel, &origins, policy)
            .map_err(|errors| diagnostics.extend(errors))
            .unwrap_or(kernel.clone())
    });
}
