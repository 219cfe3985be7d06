//! Keeps track of which lanes of a warp are together, so that a kernel can report a call to the tensor cores that
//! only some of them reach. On a GPU such a call hangs or gives wrong values.
//!
//! `__activemask` cannot tell, since lanes that will meet at the call need not have met before it. Instead the lanes
//! vote at each condition on which they may differ.

use super::function::Emitter;
use super::text::Text;
use crate::base::{Code, DType, Diagnostic};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::tensor_cores::{Call, LANES, call_in};
use crate::tir::ir::*;

pub const ALL_LANES: &str = "0xffffffffu";

const PART: &str = "\
unsigned agreeing = __ballot_sync(lanes, holds);
lanes = holds ? agreeing : lanes & ~agreeing;
return holds;";

impl Emitter<'_, '_> {
    /// The condition of a branch or a loop, in a form that notes which lanes go the same way, if that is needed.
    pub fn voted(&mut self, stmt: &Stmt, holds: Text) -> Text {
        let Some(uniformity) = &self.uniformity else { return holds };
        let has_call = || stmt.bodies().any(|body| body.contains(&mut |inner| call_in(inner).is_some()));
        if uniformity.divergence(stmt, &mut self.analyzer).is_none() || !has_call() {
            return holds;
        }
        self.lanes = self.declare("lanes", self.lanes.clone(), DType::UINT32);
        let part = self.library().function("irc_part".into(), "bool", "unsigned& lanes, bool holds", |_| PART.into());
        Text::call(&part, [&self.lanes, &holds])
    }

    /// The test that the whole warp has come to `call`, unless it is sure to have, or nothing is checked.
    pub fn is_whole_warp(&mut self, call: &Call) -> Option<Text> {
        self.uniformity.as_ref()?;
        let is_full = self.block_shape().is_some_and(|shape| shape.iter().product::<i128>() % LANES as i128 == 0);
        let may_leave = self.function.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Return(_)));
        if self.lanes.code == ALL_LANES && is_kernel(self.function) && is_full && !may_leave {
            return None;
        }
        let message = format!("only some lanes of a warp reach this `{}`", call.name());
        let fault = Diagnostic::error(Code::DivergentBarrier, call.span, message)
            .help("all 32 lanes of a warp must make the call together");
        // A lane that has left the kernel, or that the block does not have, casts no vote.
        let present = Text::call("__ballot_sync", [&self.lanes, &Text::name("true")]);
        Some(self.reporting_zero(present.infix("==", &Text::name(ALL_LANES)), DType::BOOL, &fault))
    }
}
